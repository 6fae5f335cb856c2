"""Give a stack what it needs at run time, or say what an environment still lacks."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from packaging.utils import parse_wheel_filename

from vinstall.errors import VinstallError
from vinstall.knowledge.runtime import NVCC, RUNTIME
from vinstall.model.actions import Action
from vinstall.model.findings import Finding
from vinstall.model.stack import Stack
from vinstall.model.target import Target
from vinstall.runtime.compiler import (
    CompilerNeed,
    compiler_need,
    has_generated_nvcc,
    prebuilt_kernels,
    system_toolkit,
    without_toolkit,
)
from vinstall.runtime.distribution import (
    FROM_GENERATED,
    Needs,
    installed_needs,
    is_made_for,
    needs_of,
    wheel_of,
)
from vinstall.runtime.libraries import preloads
from vinstall.runtime.wheelfile import sha256_of, write_wheel
from vinstall.text import listing

if TYPE_CHECKING:
    from vinstall.index.client import IndexClient

_DOCTOR = "Run `vinstall doctor --fix` in the environment."


class GeneratedWheel(NamedTuple):
    name: str
    version: str
    path: Path
    sha256: str


class Runtime(Struct):
    wheels: list[GeneratedWheel] = []
    """To install beside the stack."""
    removals: tuple[str, ...] = ()
    """Generated distributions that the stack holds, and no longer needs."""
    findings: list[Finding] = []
    """What the environment will lack all the same."""


def provide(
    stack: Stack, targets: Sequence[Target], client: IndexClient, folder: Path, *, fetch: bool = True
) -> Runtime:
    """Write into `folder` the generated wheels that this stack needs and does not hold yet.

    No environment is needed. Without `fetch`, no compiler is fetched. One that cannot be had gives a warning.
    """
    needs, need = needs_of(stack, targets), compiler_need(stack, targets)
    used = {RUNTIME: bool(needs), NVCC: needs.nvcc == FROM_GENERATED}
    runtime = Runtime(removals=tuple(name for name in used if name in stack and not used[name]))
    if needs:
        version, filename, members = wheel_of(needs)
        present = stack.get(RUNTIME)
        if not (present and str(present.version) == version and installed_needs(present) == needs):
            write_wheel(folder / filename, members)
            runtime.wheels.append(_described(folder / filename))
    if need is None:
        return runtime
    if not need.accepts(need.wanted):
        runtime.findings.append(_wrong_major(need))
    elif used[NVCC] and not has_generated_nvcc(stack, need):
        try:
            if fetch:
                runtime.wheels.append(_compiler(need, targets[0].arch or "x86_64", client, folder))
            else:
                runtime.findings.append(_no_compiler(stack, need, "it was not fetched", _DOCTOR))
        except VinstallError as error:
            runtime.findings.append(_no_compiler(stack, need, error.message, error.hint))
        except OSError as error:
            runtime.findings.append(_no_compiler(stack, need, str(error), f"Check the disk. {_DOCTOR}"))
    return runtime


def _compiler(need: CompilerNeed, arch: str, client: IndexClient, folder: Path) -> GeneratedWheel:
    from vinstall.runtime.toolkit import nvcc_wheel

    source = nvcc_wheel(need.wanted, arch, client)
    path = folder / source.name
    if not (path.exists() and path.samefile(source)):
        scratch = path.with_name(f".{os.urandom(4).hex()}.tmp")
        try:
            os.link(source, scratch)
        except OSError:
            shutil.copyfile(source, scratch)
        scratch.replace(path)
    return _described(path)


def _described(path: Path) -> GeneratedWheel:
    name, version, *_ = parse_wheel_filename(path.name)
    return GeneratedWheel(name, str(version), path, sha256_of(path))


def _wrong_major(need: CompilerNeed) -> Finding:
    build = need.builds[0]
    message = f"{build} compiles while it runs, and CUDA {need.wanted.major}'s nvcc does not know this GPU."
    fix = f"Plan with --flavor cu{need.oldest.major}."
    return Finding("missing-toolchain", "warning", message, build.name, fix, "documented")


def _no_compiler(stack: Stack, need: CompilerNeed, reason: str, fix: str) -> Finding:
    build = need.builds[0]
    if prebuilt := prebuilt_kernels(stack):
        fix += f" Most kernels also come ready made, in {listing([each.requirement for each in prebuilt])}."
    message = f"{build} compiles kernels while it runs and needs nvcc {need.wanted}, but {reason}."
    actions = (Action("install", RUNTIME),)
    return Finding("missing-toolchain", "warning", message, build.name, fix, "documented", actions=actions)


def runtime_findings(stack: Stack, targets: Sequence[Target]) -> list[Finding]:
    """What `provide` would mend in a stack, installed or planned."""
    generated = stack.get(RUNTIME)
    present = installed_needs(generated)
    if generated and not generated.installed:
        # A lock file names it. That may have been written without a look at this machine's toolkit.
        options = (needs_of(stack, targets), needs_of(stack, list(map(without_toolkit, targets))))
        present = next((needs for needs in options if is_made_for(generated, needs)), present)
    return [*_out_of_reach(stack, present), *_without_compiler(stack, targets, present)]


def _out_of_reach(stack: Stack, present: Needs) -> Iterator[Finding]:
    lacking: dict[str, dict[str, None]] = {}
    for each in preloads(stack):
        # What comes before a library depends on whether its own modules were read, so only the last file counts.
        lasts = ([paths[-1] for paths in present.libraries.get(name, ())] for name in each.imports)
        is_loaded = all(each.paths[-1] in loaded for loaded in lasts)
        if each.required and not is_loaded and each.soname not in stack.system_libraries:
            lacking.setdefault(each.build.name, {})[each.soname] = None
    for name, sonames in lacking.items():
        message = f"{stack.get(name)} needs {listing(list(sonames))}, installed where it does not look."
        actions = (Action("install", RUNTIME),)
        yield Finding(
            "missing-library", "warning", message, name, _DOCTOR, "binary", tuple(sonames), (), actions
        )


def _without_compiler(stack: Stack, targets: Sequence[Target], present: Needs) -> Iterator[Finding]:
    need = compiler_need(stack, targets)
    if need is None or system_toolkit(need, targets):
        return
    needs = needs_of(stack, targets)
    is_set_up = set(needs.compilers) <= set(present.compilers) and needs.nvcc == present.nvcc
    if not need.accepts(need.wanted):
        yield _wrong_major(need)
    elif needs.nvcc == FROM_GENERATED and not has_generated_nvcc(stack, need):
        yield _no_compiler(stack, need, "there is none", _DOCTOR)
    elif not is_set_up or needs.cuda_major != present.cuda_major:
        yield _no_compiler(stack, need, "it does not look where that is installed", _DOCTOR)
