"""Find the Python environment that a command is about, and describe it."""

from __future__ import annotations

import ast
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from vinstall.errors import InputError

Origin = Literal["--python", "VIRTUAL_ENV", "CONDA_PREFIX", "./.venv", "PATH"]
# Generous, since a cold network file system can take this long to start Python.
_TIMEOUT = 60
_NEXT_STEP = "Pass --python with an interpreter or an environment's folder."
_TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")
_MARK = "vinstall-environment:"
# Runs in the target, so it keeps to old syntax and to modules that load quickly.
_DESCRIBE = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import os, site, sysconfig
paths = sysconfig.get_paths()
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
except (AttributeError, OSError, ValueError):
    libc = ""
sites = getattr(site, "getsitepackages", list)() + [site.USER_SITE, paths["purelib"], paths["platlib"]]
print("\\n{_MARK}" + ascii(dict(
    python=sys.executable, prefix=sys.prefix, paths=paths, libc=libc, system=sys.platform,
    venv=sys.prefix != sys.base_prefix or hasattr(sys, "real_prefix"),
    sites=[entry for entry in sys.path if entry in sites],
    version=tuple(sys.version_info[:3]), implementation=sys.implementation.name,
    free_threaded="t" in getattr(sys, "abiflags", ""),
    arch=os.uname()[4] if hasattr(os, "uname") else "",
)))
"""


class Environment(Struct, frozen=True):
    python: Path
    prefix: Path
    site_dirs: tuple[Path, ...]
    """In import order; the user's and the system's may be among them."""
    purelib: Path
    """Where installers put packages."""
    stdlib: Path
    include: Path
    """Where `Python.h` belongs."""
    kind: Literal["venv", "conda", "system"]
    externally_managed: bool
    has_pip: bool
    holds_vinstall: bool
    version: tuple[int, ...]
    free_threaded: bool
    implementation: str
    system: str
    """As `sys.platform`."""
    arch: str
    glibc: tuple[int, int] | None
    origin: Origin

    @property
    def is_shared(self) -> bool:
        """The system's Python, or a conda one that merely lies on PATH, as an image's or conda's own does."""
        return self.kind == "system" or (self.kind == "conda" and self.origin == "PATH")


def find_environment(python: str | None) -> Environment:
    """`python`, else the active environment, else `./.venv`, else `python3` on PATH."""
    if python is not None:
        return describe(_interpreter_named(python), "--python")
    variables: tuple[Origin, ...] = ("VIRTUAL_ENV", "CONDA_PREFIX")
    for variable in variables:
        prefix = os.environ.get(variable)
        if prefix and not _is_own_tool_environment(Path(prefix)):
            return describe(_interpreter_in(Path(prefix)), variable)
    if os.path.exists(".venv/pyvenv.cfg") or os.path.lexists(".venv/bin/python"):
        return describe(_interpreter_in(Path(".venv")), "./.venv")
    for interpreter in _on_path("python3"):
        if not _is_own_tool_environment(interpreter.parent.parent):
            return describe(interpreter, "PATH")
    raise InputError("found no Python environment: none is active, and python3 is not on PATH", _NEXT_STEP)


def describe(interpreter: Path, origin: Origin = "--python") -> Environment:
    """Ask the interpreter about itself, in one subprocess."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    named = f"{interpreter} (from {origin})"
    try:
        answer = subprocess.run(
            [os.path.abspath(interpreter), "-B", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=variables,
            timeout=_TIMEOUT,
        )
    except OSError as error:
        raise InputError(f"cannot run the Python {named}: {error.strerror}", _NEXT_STEP) from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"the Python {named} did not answer in {_TIMEOUT} s", _NEXT_STEP) from error
    try:
        facts = ast.literal_eval(
            answer.stdout.decode("ascii", "replace").split(f"\n{_MARK}")[1].splitlines()[0]
        )
    except (IndexError, SyntaxError, ValueError) as error:
        last_words = "".join(answer.stderr.decode(errors="replace").strip().splitlines()[-1:])
        problem = f"{named} is not a working Python 3" + (f": {last_words[:200]}" if last_words else "")
        raise InputError(problem, _NEXT_STEP) from error

    prefix, paths = Path(facts["prefix"]), facts["paths"]
    sites = [Path(site) for site in (*facts["sites"], paths["purelib"], paths["platlib"])]
    # lib64 is often a link to lib.
    site_dirs = {os.path.realpath(site): site for site in reversed(sites)}.values()
    libc, _, libc_version = facts["libc"].partition(" ")
    return Environment(
        python=Path(facts["python"] or interpreter),
        prefix=prefix,
        site_dirs=tuple(sorted(site_dirs, key=sites.index)),
        purelib=Path(paths["purelib"]),
        stdlib=Path(paths["stdlib"]),
        include=Path(paths["include"]),
        kind="venv" if facts["venv"] else "conda" if (prefix / "conda-meta").is_dir() else "system",
        externally_managed=not facts["venv"] and os.path.isfile(f"{paths['stdlib']}/EXTERNALLY-MANAGED"),
        has_pip=any(os.path.isfile(site / "pip" / "__main__.py") for site in sites),
        holds_vinstall=_is_own(prefix),
        version=facts["version"],
        free_threaded=facts["free_threaded"],
        implementation=facts["implementation"],
        system=facts["system"],
        arch=facts["arch"],
        glibc=(2, int(libc_version.split(".")[1].partition("-")[0])) if libc == "glibc" else None,
        origin=origin,
    )


def _interpreter_named(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    # A folder named `env` is meant, not /usr/bin/env.
    is_environment = any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "bin/python", "bin/python3"))
    if name and os.sep not in name and not is_environment and (found := next(_on_path(name), None)):
        return found
    return _interpreter_in(path) if name and path.is_dir() else path


def _interpreter_in(prefix: Path) -> Path:
    candidates = [prefix / "bin" / "python", prefix / "bin" / "python3"]
    return next((path for path in candidates if os.path.exists(path)), candidates[0])


def _on_path(name: str) -> Iterator[Path]:
    for folder in os.get_exec_path():
        candidate = os.path.join(folder, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            yield Path(os.path.abspath(candidate))


def _is_own(prefix: Path) -> bool:
    return os.path.realpath(prefix) == os.path.realpath(sys.prefix)


def _is_own_tool_environment(prefix: Path) -> bool:
    """Whether pipx or uv made it just to run vinstall. `uvx` keeps those in its cache."""
    if not _is_own(prefix) or sys.prefix == sys.base_prefix:
        return False
    in_cache = any(os.path.exists(parent / "CACHEDIR.TAG") for parent in prefix.parents)
    return in_cache or any(os.path.exists(prefix / receipt) for receipt in _TOOL_RECEIPTS)
