"""The pip and uv commands that install exactly a plan."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.index.config.pip import read_pip_config
from vinstall.index.config.settings import pip_sources
from vinstall.index.config.sources import Sources, default_index_url
from vinstall.index.config.uv import read_uv_sources
from vinstall.index.secrets import VARIABLE, hide_secrets, public_url
from vinstall.index.urls import local_path, redact_malformed
from vinstall.model.index import BEST_MATCH, IndexSettings
from vinstall.model.plan import Guard, Plan
from vinstall.model.stack import Stack
from vinstall.text import one_line

if TYPE_CHECKING:
    from vinstall.environment.interpreter import Environment
    from vinstall.runtime.provide import GeneratedWheel

Installer = Literal["pip", "uv"]
INSTALLERS: tuple[Installer, ...] = ("pip", "uv")
Command = list[str]
GENERATED_FOLDER = "vinstall-wheels"


class Context(Struct, frozen=True):
    """What an output needs to know besides the plan."""

    settings: IndexSettings
    path: str = "constraints.txt"
    """The written file, as commands name it."""
    header: tuple[str, ...] = ()
    """The request, the target, the flavor, and the command that makes the file again."""
    environment: Environment | None = None
    installed: Mapping[str, Version] = {}
    generated: tuple[GeneratedWheel, ...] = ()
    plain_files: tuple[str, ...] = ()
    """The files of -r, where an installer can be given them in place of their lines."""

    @property
    def prefix(self) -> Path | None:
        return self.environment.prefix if self.environment else None


def install_commands(plan: Plan, guard: Guard, context: Context) -> dict[str, list[Command]]:
    """For each installer, the commands to run in turn once the guard is written. No credentials.

    None for pip where indexes are ranked: it would pool them, and could take a public namesake.
    """
    return {
        installer: [
            [*program(installer, verb, context.environment), *arguments]
            for verb, *arguments in install_steps(installer, plan, guard, context)
            if installer == "uv" or not context.settings.ranked
        ]
        for installer in INSTALLERS
    }


def install_steps(installer: Installer, plan: Plan, guard: Guard, context: Context) -> list[Command]:
    """What follows `pip` or `uv pip` in each command."""
    install = ["install", "-c", file_argument(installer, context.path), *index_flags(installer, context)]
    again = [*install, "--no-deps", "--force-reinstall" if installer == "pip" else "--reinstall"]
    steps = [
        (["uninstall", "--yes"] if installer == "pip" else ["uninstall"], plan.removals),
        (again, _mistaken_for_installed(plan, context.installed)),
        (install, [*install_arguments(installer, plan, guard, context), *_unrequested(plan)]),
        (again, plan.reinstalls),
    ]
    return [[*step, *names] for step, names in steps if names]


def install_arguments(installer: Installer, plan: Plan, guard: Guard, context: Context) -> list[str]:
    """What to name in an install command beside the guard: the request, its additions and the generated wheels."""
    generated = [file_argument(installer, str(wheel.path)) for wheel in context.generated]
    request, words = plan.request, requested(plan, guard)
    if request.overrides or request.locked or plan.policy.no_deps:
        # Resolving again would give another result, or none.
        named = {canonicalize_name(requirement.name) for requirement in plan.requirements}
        return ["--no-deps", *words, *(b.name for b in plan.builds if b.name not in named), *generated]
    if context.plain_files and not any(addition.replaces for addition in plan.added):
        words = [word for path in context.plain_files for word in ("-r", file_argument(installer, path))]
        words += (str(addition.requirement) for addition in plan.added)
    return [*words, *generated]


def program(installer: Installer, verb: str, environment: Environment | None) -> Command:
    """The beginning of a command. It names the environment unless the installer finds that by itself."""
    if environment is None or environment.origin == "PATH":
        return ["python", "-m", "pip", verb] if installer == "pip" else ["uv", "pip", verb]
    active = environment.origin == "VIRTUAL_ENV"
    python = str(environment.python)
    if installer == "uv":
        return ["uv", "pip", verb, *([] if active else ["--python", python])]
    if not environment.has_pip:
        return [sys.executable, "-m", "pip", "--python", python, verb]
    return ["python" if active else python, "-m", "pip", verb]


def requested(plan: Plan, guard: Guard) -> list[str]:
    """The request as arguments. Files are spelled out, since hashes in them would clash with the guard."""
    located = {pin.name: pin.specifier.split("@", 1)[1].strip() for pin in guard.pins if "@" in pin.specifier}
    words: list[str] = []
    for requirement in plan.requirements:
        name = canonicalize_name(requirement.name)
        if plan.stack is None or name not in plan.stack:
            continue  # Its marker excludes it.
        if requirement.url and name in plan.request.editable:
            words += ["-e", editable_location(requirement)]
            continue
        # The guard supplies a URL, but pip 23 crashes on that for a requirement with extras.
        url = requirement.url if name not in located else located[name] if requirement.extras else None
        wanted = f" @ {public_url(url)}" if url else str(requirement.specifier)
        text = requirement.name + _extras(requirement) + wanted
        words.append(f"{text} ; {requirement.marker}" if requirement.marker else text)
    return words


def _extras(requirement: Requirement) -> str:
    return f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""


def editable_location(requirement: Requirement) -> str:
    url = public_url(requirement.url or "")
    if url.startswith("file:"):
        return url + _extras(requirement)
    return f"{url}{'&' if '#' in url else '#'}egg={requirement.name}{_extras(requirement)}"


def _unrequested(plan: Plan) -> list[str]:
    """What the plan changes although the request does not lead to it. A constraint alone installs nothing."""
    names = (*(requirement.name for requirement in plan.requirements), *plan.companions)
    stack = plan.stack or Stack()
    roots = filter(None, (stack.get(canonicalize_name(name)) for name in names))
    reached = {build.name for build in stack.closure_of(*roots)}
    others = [build.name for build in plan.builds if build.name not in reached and not build.installed]
    return [*plan.companions, *others]


def _mistaken_for_installed(plan: Plan, installed: Mapping[str, Version]) -> list[str]:
    """`torch==2.10.0` is satisfied by an installed 2.10.0+cpu, and by another build of 2.10.0."""
    return [
        build.name
        for build in plan.builds
        if not build.installed
        and build.name not in plan.request.editable
        and (present := installed.get(build.name))
        and build.version in (present, Version(present.public))
    ]


def index_flags(installer: Installer, context: Context) -> list[str]:
    """The sources that this installer is not configured with. Repeating one would hide its password."""
    settings = context.settings
    config = read_pip_config(context.prefix)
    known = pip_sources(config) if installer == "pip" else read_uv_sources()
    flags = []
    if settings.index_url is None:
        flags += [] if known.no_index else ["--no-index"]
    elif settings.index_url != (known.index_url or default_index_url()):
        # uv ranks a configured default index above --index-url.
        flag = "--default-index" if installer == "uv" and known.index_url else "--index-url"
        flags += [flag, public_url(settings.index_url)]
    extras, configured_extras = _present(settings.extra_index_urls), known.extra_index_urls
    if installer == "uv" and not set(extras) <= set(configured_extras):
        # For uv the flag replaces the variable.
        replaced = [url.rstrip("/") for url in os.environ.get("UV_EXTRA_INDEX_URL", "").split()]
        configured_extras = tuple(url for url in configured_extras if url not in replaced)
    repeatable = {
        "--extra-index-url": (extras, configured_extras),
        "--find-links": (_present(settings.find_links), known.find_links),
        "--trusted-host": (settings.trusted_hosts, known.trusted_hosts),
    }
    for flag, (wanted, configured) in repeatable.items():
        for place in (place for place in wanted if place not in configured):
            flags += [flag, file_argument(installer, place) if os.path.isabs(place) else _public_place(place)]
    if installer == "uv":
        return flags + _pooling(settings, known)
    singles = {"proxy": settings.proxy, "cert": settings.cert, "client-cert": settings.client_cert}
    for name, value in singles.items():
        if value and value != os.path.expanduser(config.text(name) or ""):
            flags += [f"--{name}", redact_malformed(value)]
    return flags


def _public_place(place: str) -> str:
    """A trusted host is no URL."""
    return public_url(place) if "://" in place else place


def _present(locations: Sequence[str]) -> list[str]:
    """pip passes over a folder that does not exist; uv fails on it."""
    return [each for each in locations if (path := local_path(each)) is None or os.path.exists(path)]


def file_argument(installer: Installer, path: str) -> str:
    return Path(os.path.abspath(path)).as_uri() if misreads(installer, path) else plain_argument(path)


def misreads(installer: Installer, path: str) -> bool:
    """uv splits a path at spaces and commas and cuts it at a #, but reads file: URLs."""
    return installer == "uv" and re.search(r"[\s,#]", path) is not None


def plain_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _pooling(settings: IndexSettings, known: Sources) -> list[str]:
    """uv stops at the first index that has a name, while the plan may have pooled several, like pip."""
    if settings.ranked:
        return ["--index-strategy", settings.uv_strategy] if settings.pooled_extras else []
    several = settings.index_url and (_present(settings.extra_index_urls) or known.extra_index_urls)
    return ["--index-strategy", BEST_MATCH] if several else []


def shell_form(command: Sequence[str]) -> str:
    """One line that a shell splits into exactly these words."""
    return " ".join(map(_quoted, command))


def _quoted(word: str) -> str:
    pieces = VARIABLE.split(hide_secrets(word))
    if len(pieces) > 1 and "://" in word:
        # A variable in a URL stands for a secret, which the shell has to fill in.
        return "".join(f'"${{{p}}}"' if at % 2 else _literal(p) for at, p in enumerate(pieces) if p)
    return _literal(word)


def _literal(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    plain = re.compile(rb"[ -&(-\[\]-~]")
    pieces = (bytes([byte]) for byte in os.fsencode(word))
    return "$'" + "".join(p.decode() if plain.match(p) else f"\\{p[0]:03o}" for p in pieces) + "'"
