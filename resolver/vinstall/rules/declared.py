"""Requirements that packages declare, and the bounds that they should have declared."""

from __future__ import annotations

from collections.abc import Iterator

from vinstall.model.actions import Action
from vinstall.model.findings import Finding, Severity
from vinstall.model.specifiers import UNKNOWN_VERSION, within
from vinstall.model.stack import Build
from vinstall.rules.case import Case
from vinstall.rules.flavor import is_torch, links_torch


def requirements_hold(case: Case) -> Iterator[Finding]:
    for name, parents in case.stack.required.items():
        build = case.stack.get(name)
        for parent, requirement in parents:
            if build is None and not case.stack.complete:
                continue
            if build and (
                build.version == UNKNOWN_VERSION
                or requirement.specifier.contains(build.version, prereleases=True)
            ):
                continue
            wanted = f"{name}{requirement.specifier}"
            yield Finding(
                "requirement-conflict",
                _severity(case, parent, build),
                f"{parent} requires {wanted}, "
                + (f"but {build} is present." if build else "which is absent."),
                parent.name,
                f"Install {wanted}, or another release of {parent.name}.",
                "declared",
                others=(name,),
                actions=(Action("pin" if build else "install", name, str(requirement.specifier)),),
            )


def _severity(case: Case, parent: Build, build: Build | None) -> Severity:
    """Most broken bounds in an existing environment do no harm. Another torch minor under an extension does."""
    if build and is_torch(build) and not build.version.is_prerelease:
        bounds = [r.specifier for other, r in case.stack.required[build.name] if other is parent]
        patches = [f"{build.version.major}.{build.version.minor}.{patch}" for patch in range(4)]
        same_minor = any(all(bound.contains(patch) for bound in bounds) for patch in patches)
        if not same_minor and (any(map(links_torch, parent.modules)) or _is_unread_extension(case, parent)):
            return "error"
    return case.hazard


def _is_unread_extension(case: Case, build: Build) -> bool:
    return build.evidence != "binary" and case.knowledge.is_gpu_name(build.name)


def torch_extras(case: Case) -> Iterator[Finding]:
    """A package that leaves torch to the user still names the oldest that it works with, in an extra."""
    torch = case.torch
    if torch is None:
        return
    for build in case.stack:
        is_enforced = build.name in case.knowledge.families.torch_extra.enforced_by
        if not (
            build.metadata
            and torch.name in build.metadata.extras
            and (is_enforced or case.stack.stands_alone(build))
        ):
            continue
        lines = (
            r
            for r in case.extras_of(build, torch.name)[torch.name]
            if r.name == torch.name and r not in build.requires
        )
        # An upper bound there is mostly caution.
        floor = ",".join(str(bound) for line in lines for bound in line.specifier if bound.operator[0] == ">")
        if not within(torch.version, floor):
            yield Finding(
                "dependency-drift",
                "error" if is_enforced else "warning",
                f"{build} works with {torch.name}{floor}, as its {torch.name} extra says, but {torch} is present.",
                build.name,
                f"Use an older {build.name}, or install {torch.name}{floor}.",
                "declared",
                others=(torch.name,),
                actions=(Action("pin", build.name),),
            )


def undeclared_imports(case: Case) -> Iterator[Finding]:
    """Only a note, and only for a plan: a lock or a list may leave out what its environment has."""
    stack = case.stack
    for entry in case.knowledge.breakages.undeclared if stack.planned and stack.complete else ():
        for build in entry.builds_in(stack) if entry.dependency not in stack else ():
            yield Finding(
                "dependency-drift",
                "note",
                f"{build} imports {entry.dependency} without requiring it, and {entry.reason}.",
                build.name,
                f"Install {entry.dependency} too.",
                "documented",
                actions=(Action("install", entry.dependency),),
            )


def known_breakages(case: Case) -> Iterator[Finding]:
    stack = case.stack
    for build, entry in case.knowledge.breakages.of(stack):
        dependency, workaround = stack.get(entry.dependency), entry.workaround
        if dependency is None or within(dependency.version, entry.bound) or entry.is_worked_around(stack):
            continue
        # A partial list may leave out the package that avoids it.
        may_be_avoided = workaround is not None and workaround.name not in stack and not stack.complete
        if may_be_avoided and stack.planned:
            continue
        yield Finding(
            "dependency-drift",
            case.hazard if entry.partial or may_be_avoided else "error",
            f"{dependency} is too {'old' if entry.is_floor else 'new'} for {build}: {entry.reason}.",
            dependency.name,
            f"Install {dependency.name}{entry.bound}{f', or install {workaround}' if workaround else ''}.",
            "documented",
            others=(build.name, *([workaround.name] if workaround and workaround.name in stack else [])),
            actions=(Action("pin", dependency.name, entry.bound),),
        )
