"""Builds for another processor than the GPU, and NVIDIA's library wheels of several CUDA majors."""

from __future__ import annotations

from collections.abc import Iterator

from vinstall.knowledge.libraries import cuda_library, framework, package_families
from vinstall.model.actions import Action
from vinstall.model.findings import Finding
from vinstall.model.flavor import Flavor
from vinstall.model.stack import Build
from vinstall.rules.case import Case
from vinstall.rules.driver import driver_too_old
from vinstall.rules.flavor import cuda_major, is_runtime, is_torch, library_major, touches_gpu
from vinstall.text import listing


def cpu_builds(case: Case) -> Iterator[Finding]:
    if not case.wants_gpu:
        return
    for build in case.stack:
        flavor = Flavor.from_label(build.version.local)
        kind = flavor.kind if flavor and not flavor.is_cuda else None
        if kind or _lacks_cuda(build):
            yield Finding(
                "cpu-build",
                "error" if is_torch(build) or case.roles.core_modules(build) else case.hazard,
                f"{build} is a {(kind or 'cpu').upper()} build, so it cannot use an NVIDIA GPU.",
                build.name,
                f"Use a CUDA build of {build.name}, such as a +cu one from its vendor's index.",
                "declared" if kind else build.evidence,
                actions=(Action("pin", build.name),),
            )


def _lacks_cuda(build: Build) -> bool:
    facts = build.facts
    if not (is_torch(build) and facts and framework() in facts.exports) or facts.unreadable:
        return False
    has_cuda_library = any("cuda" in name for name in facts.libraries)
    return not (has_cuda_library or cuda_major(build) or any(m.holds_gpu_code for m in build.modules))


def library_wheels(case: Case) -> Iterator[Finding]:
    libraries = [(build, *found) for build in case.gpu_builds if (found := library_major(build))]
    linked = _linked_by_torch(case)
    strangers = [
        (b, major) for b, family, major in libraries if family in linked and major != case.torch_major
    ]
    if case.torch and case.torch_major and strangers:
        # A plan needs each culprit alone; an existing environment reads better with one line for all.
        for group in ([pair] for pair in strangers) if case.stack.planned else [strangers]:
            names = [build.name for build, _ in group]
            yield Finding(
                "mixed-cuda",
                case.hazard,
                f"{listing(names)} {'is' if len(names) == 1 else 'are'} for CUDA {group[0][1]}, "
                f"beside {case.torch}, which loads the CUDA {case.torch_major} copies of the same libraries.",
                None,
                f"Leave out {listing(names)}.",
                "declared",
                actions=tuple(Action("remove", name) for name in names),
            ).among((*names, case.torch.name))
    runtimes = [(build, major) for build, _, major in libraries if is_runtime(build)]
    if not case.torch_major and len({major for _, major in runtimes}) > 1:
        names = [build.name for build, _ in runtimes]
        message = f"{listing(names)} are runtimes of different CUDA majors."
        older = sorted(runtimes, key=lambda runtime: runtime[1])[:-1]
        actions = tuple(Action("remove", build.name) for build, _ in older)
        yield Finding(
            "mixed-cuda", case.hazard, message, None, "Keep one of them.", "declared", actions=actions
        ).among(names)
    for build, _, major in libraries:
        # Where torch is present, it is the one to blame.
        if not case.torch_major and (is_runtime(build) or case.stack.stands_alone(build)):
            yield from filter(None, (driver_too_old(build, major, target) for target in case.targets))


def _linked_by_torch(case: Case) -> set[str]:
    torch = case.torch
    if torch is None or torch.evidence != "binary" or not any(map(touches_gpu, torch.modules)):
        return set(package_families())
    needs = (cuda_library(soname) for module in torch.modules for soname in module.linked)
    declared = (library_major(build) for build in case.gpu_builds if _requires(case, torch, build))
    return {library.package for library in needs if library} | {found[0] for found in declared if found}


def _requires(case: Case, parent: Build, build: Build) -> bool:
    return any(requirer is parent for requirer, _ in case.stack.required.get(build.name, ()))


def vendor_flavors(case: Case) -> Iterator[Finding]:
    """A vendor builds each flavor's packages for the same GPUs and against each other, so a plan takes one."""
    stack, torch = case.stack, case.torch
    if torch is None:
        return
    host, _, flavor = ((torch.file and torch.file.vendor) or "").partition("/")
    for build in stack if flavor else ():
        own_host, _, own = ((build.file and build.file.vendor) or "").partition("/")
        if own_host == host and own != flavor:
            message = f"{build} is from the {own} builds on {host}, but {torch} is from the {flavor} builds."
            fix = f"Take torch and {build.name} in the same CUDA flavor."
            yield Finding(
                "mixed-cuda",
                "error",
                message,
                build.name,
                fix,
                "declared",
                others=(torch.name,),
                actions=(Action("pin", build.name),),
            )
