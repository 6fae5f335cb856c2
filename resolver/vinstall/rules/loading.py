"""Whether each native module loads: its libraries, its torch symbols, the driver and glibc."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vinstall.knowledge import drivers
from vinstall.knowledge.libraries import CudaLibrary, cuda_library, framework, is_torch_library
from vinstall.knowledge.providers import is_surely_of
from vinstall.knowledge.symbols import readable
from vinstall.model.actions import Action
from vinstall.model.facts import Module, families
from vinstall.model.findings import Finding, Severity, failing
from vinstall.model.platform import dotted
from vinstall.model.stack import Build
from vinstall.rules import abi
from vinstall.rules.case import Case, is_unlisted
from vinstall.rules.driver import driver_too_old
from vinstall.rules.flavor import (
    cuda_major,
    cuda_needs,
    is_torch,
    library_major,
    links_torch,
    static_majors,
    touches_gpu,
)
from vinstall.rules.halves import chosen_major, run_time_needs
from vinstall.rules.supply import as_one_addition, missing_library, mixed_majors
from vinstall.rules.symbols import library_symbols
from vinstall.text import listing

# Of the bytes of a wheel's modules. In torchcodec and torchvision over 40% link torch, in cuda-core 1%.
_BRIDGE_SHARE = 0.1


def modules_load(case: Case) -> Iterator[Finding]:
    for build in case.stack:
        if case.only not in (None, build.name):
            continue
        findings = list(_build_problems(case, build)) if build.modules else []
        is_extension = build.modules and not _bridges(build)
        if is_extension and all(f.severity != "error" or f.code == "driver-too-old" for f in findings):
            findings += filter(None, [abi.built_for_other_torch(case, build)])
        findings += run_time_needs(case, build)
        if findings and case.does_without_modules(build):
            yield from (
                _optional(case, build, f) for f in _first_of_each_kind(findings) if f.code != "unchecked"
            )
        elif findings:
            yield from as_one_addition(case, build, list(_first_of_each_kind(findings)))


def _optional(case: Case, build: Build, finding: Finding) -> Finding:
    """It refuses nothing. It asks for a release whose modules run, unless a fallback does the same work."""
    return replace(
        finding,
        severity="warning" if case.stack.stands_alone(build) else "note",
        message=f"{finding.message} {build.name} goes on without its extension.",
        actions=() if case.roles.of(build.name).has_fallback else (Action("pin", build.name),),
    ).among((build.name, *finding.packages))


def load_errors(case: Case, build: Build, modules: Iterable[Module]) -> dict[Module, list[Finding]]:
    return {module: failing(_problems(case, build, module)) for module in modules}


def _only_for_other_pythons(case: Case, build: Build) -> Module | None:
    """A warning at most: a package may open its module by path, whatever the name."""
    python = case.python
    if not (python and build.file and "-none-" in build.file.filename and "-cp3" not in build.file.filename):
        return None
    extensions = [module for module in build.modules if not module.filename.startswith("lib")]
    tags = [re.search(r"\.cpython-(\d+)", module.filename) for module in extensions]
    return (
        extensions[0] if tags and all(tag and tag[1] != f"{python[0]}{python[1]}" for tag in tags) else None
    )


def _bridges(build: Build) -> list[Module]:
    """The modules that link torch, where they are a small part of a package that works without it."""
    if build.facts is None or any(requirement.name == framework() for requirement in build.requires):
        return []
    torchs, size_of = list(filter(links_torch, build.modules)), build.facts.size_of
    own = [module for module in build.modules if not cuda_library(module.filename)]
    part, whole = (sum(size_of(module.path) for module in modules) for modules in (torchs, own))
    return torchs if part < _BRIDGE_SHARE * whole else []


def _serves_the_gpu_part(build: Build, module: Module) -> bool:
    """Whether it holds GPU code or links torch, or a module of its wheel that does cannot load without it."""
    users = [module]
    for used in users:
        if used.holds_gpu_code or links_torch(used):
            return True
        users += [m for m in build.modules if used.filename in m.linked and m not in users]
    return False


def _first_of_each_kind(findings: Iterable[Finding]) -> Iterable[Finding]:
    """A build's modules mostly fail alike, and one example says it."""
    kinds: dict[tuple[object, tuple[str, ...]], Finding] = {}
    for finding in findings:
        kind = (finding.code, finding.severity, finding.driver, finding.want)
        # A fault among fewer packages covers one that names more.
        covering = (p for k, p in kinds if k == kind and set(p) <= set(finding.packages))
        key = kind, next(covering, finding.packages)
        first = kinds.setdefault(key, finding)
        kinds[key] = replace(first, subjects=tuple(dict.fromkeys(first.subjects + finding.subjects)))
    return kinds.values()


def _build_problems(case: Case, build: Build) -> Iterator[Finding]:
    arch, native = case.arch, case.native_modules(build)
    if build.facts and build.facts.cuda and (is_torch(build) or case.stack.stands_alone(build)):
        # A static runtime shows in no soname.
        yield from _driver(case, build, build.facts.cuda.major)
    if not native and any(
        touches_gpu(m) and m not in case.roles.optional_modules(build) for m in build.modules
    ):
        yield Finding(
            "platform-unsupported",
            "error",
            f"{build} holds modules for {build.modules[0].arch} only, and the machine is {arch}.",
            build.name,
            f"Use a build for {arch}.",
            actions=(Action("pin", build.name),),
        )
    if case.stack.stands_alone(build) and (stranded := _only_for_other_pythons(case, build)):
        message = f"{build} is tagged for any Python, but {stranded.filename} imports only in another one."
        fix = "Use the Python that it was built for."
        yield Finding("platform-unsupported", "warning", message, build.name, fix)
    bridges = [module for module in _bridges(build) if module in native]
    yield from _load(case, build, [module for module in native if module not in bridges])
    for finding in failing(_load(case, build, bridges if case.torch else [])):
        message = f"{finding.message} Only its use together with {case.torch} is affected."
        yield replace(finding, severity="warning" if build.requested else "note", message=message, actions=())


def _load(case: Case, build: Build, modules: list[Module]) -> Iterator[Finding]:
    for family in families(modules):
        failures = []
        for module in family:
            failures.append(list(_problems(case, build, module)))
            if all(finding.severity != "error" for finding in failures[-1]):
                yield from failures[-1]
                break
        else:
            yield from failures[0] if len(family) == 1 else _no_alternative(case, build, failures)


def _no_alternative(case: Case, build: Build, failures: list[list[Finding]]) -> Iterator[Finding]:
    parent = None if case.stack.stands_alone(build) else case.pinned_by(build)
    # A deep dependency may lie unused in an environment that exists.
    severity: Severity = "error" if case.stack.stands_alone(build) or parent or case.stack.planned else "note"
    # The variant that comes closest explains most, and each may have failed over another package.
    involved = [name for problems in failures for finding in problems for name in finding.packages]
    packages = tuple(dict.fromkeys([*involved, *([parent.name] if parent else [])]))
    for finding in min(reversed(failures), key=len):
        message = f"None of {len(failures)} alternative modules loads. {finding.message}"
        if finding.severity == "error":
            yield replace(finding, message=message, severity=severity).among(packages)


def _problems(case: Case, build: Build, module: Module) -> Iterator[Finding]:
    yield from _glibc(case, build, module)
    yield from library_symbols(case, build, module)
    # NVIDIA's wheels declare what they need, and are judged by their CUDA major.
    if not library_major(build):
        yield from _linked_libraries(case, build, module)
        yield from filter(None, [abi.missing_symbols(case, build, module)])


def _glibc(case: Case, build: Build, module: Module) -> Iterator[Finding]:
    for target in case.targets:
        if module.glibc and target.glibc and module.glibc > target.glibc:
            needed, present = dotted(module.glibc), dotted(target.glibc)
            # vLLM starts without its other modules, and only some models miss them.
            is_aside = (core := case.roles.core_modules(build)) and module not in core
            yield Finding(
                "platform-unsupported",
                case.hazard if is_aside else "error",
                f"{build} needs glibc {needed} for {module.filename}, and the machine has {present}.",
                build.name,
                f"Use a distribution or a container with glibc {needed} or later.",
                build.evidence,
                (f"GLIBC_{needed}",),
            )


def _linked_libraries(case: Case, build: Build, module: Module) -> Iterator[Finding]:
    own = build.facts.libraries if build.facts else frozenset()
    # A package that brings its own runtime for a side feature does not stop the stack.
    is_central = links_torch(module) or is_torch(build) or case.stack.stands_alone(build)
    for soname, major in cuda_needs(module).items():
        if is_central or module.holds_gpu_code or soname not in own:
            yield from _driver(case, build, major)
    if is_central and (majors := static_majors(module)):
        yield from _static_runtime(case, build, module, majors)
    if case.torch is None and case.stack.complete:
        symbol = next((s for s in module.imports(framework()) if is_surely_of(framework(), s)), None)
        if symbol and not any(map(is_torch_library, module.linked)):
            yield missing_library(case, build, module, readable(symbol), None)
    if (
        case.major is None
        and len(shared := {m: s for s, m in cuda_needs(module).items() if s not in own}) > 1
    ):
        message = (
            f"{module.filename} in {build} needs {listing(list(shared.values()))}, of different CUDA majors."
        )
        yield Finding(
            "mixed-cuda",
            "error",
            message,
            build.name,
            "Use another build.",
            build.evidence,
            actions=(Action("pin", build.name),),
        )
    for soname in module.linked:
        library = cuda_library(soname)
        # Only a renamed copy stays apart from torch's own.
        if soname not in own or (library and not library.renamed and links_torch(module)):
            yield from filter(None, [_need(case, build, module, soname)])


def _driver(case: Case, build: Build, major: int) -> Iterator[Finding]:
    return filter(None, (driver_too_old(build, major, target) for target in case.targets))


def _static_runtime(case: Case, build: Build, module: Module, majors: tuple[int, ...]) -> Iterator[Finding]:
    too_old = list(_driver(case, build, majors[0]))
    yield from too_old
    if not too_old and case.major not in majors and any(_driver(case, build, majors[-1])):
        message = (
            f"{module.filename} in {build} does not show whether it was built with CUDA {majors[0]} "
            f"or {majors[-1]}. The driver cannot run CUDA {majors[-1]}."
        )
        yield Finding("unchecked", "note", message, build.name, evidence="declared")


def _need(case: Case, build: Build, module: Module, soname: str) -> Finding | None:
    library = cuda_library(soname)
    if library is None and not is_torch_library(soname):
        return None
    provided = soname in case.libraries_for(build) or (links_torch(module) and soname in case.loaded_by_torch)
    # An existing environment can run two majors side by side, as long as they never meet in torch.
    apart = provided and not case.stack.planned and not links_torch(module)
    is_foreign = library and case.major not in (None, library.major) and case.anchor is not build
    if library and library.major and is_foreign and not apart:
        return mixed_majors(case, build, library.major, module, soname, is_absent=not provided)
    if provided or not _absence_is_known(case, library):
        return None
    is_torchs = is_torch(build) or links_torch(module)
    if library and library.is_addon and not (is_torchs or _serves_the_gpu_part(build, module)):
        return None
    major = cuda_major(build) or case.major or chosen_major(case, drivers.oldest_capabilities())
    missing = missing_library(case, build, module, soname, major)
    if library and case.has_no_gpu and not is_torchs:
        # Only work on a GPU is likely to load it, so nothing is added for it.
        return replace(missing, severity="warning", others=(), actions=())
    return missing


def _absence_is_known(case: Case, library: CudaLibrary | None) -> bool:
    if library:
        return case.knows_absence
    return not is_unlisted(case.torch) if case.torch else case.stack.complete
