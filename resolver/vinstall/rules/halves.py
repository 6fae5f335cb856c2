"""Whether a package has its GPU half: the libraries that it opens, its plugin, or its sibling project."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from vinstall.knowledge.drivers import oldest_capabilities
from vinstall.knowledge.libraries import is_nvidias
from vinstall.model.actions import Action
from vinstall.model.findings import Finding, Severity
from vinstall.model.stack import Build
from vinstall.rules.case import Case
from vinstall.rules.driver import driver_too_old
from vinstall.rules.flavor import cuda_major, library_major, links_torch
from vinstall.rules.opened import Opened
from vinstall.rules.supply import missing_library, mixed_majors
from vinstall.text import listing


def chosen_major(case: Case, options: Collection[int]) -> int | None:
    """The stack's own major if it is an option, else the newest that the targets run, else the oldest."""
    libraries = (found[1] for found in map(library_major, case.gpu_builds) if found)
    wish = case.stack.flavor.major if case.stack.flavor else None
    runnable = [
        major
        for major in sorted(options, reverse=True)
        if all(target.cuda is None or major in target.cuda_majors for target in case.targets)
    ]
    preferred = (case.major, *(major for major in (wish, *libraries) if major in runnable), *runnable)
    return next((major for major in preferred if major in options), min(options, default=None))


def run_time_needs(case: Case, build: Build) -> Iterator[Finding]:
    """The findings about what one build opens, and about the packages that data says it needs."""
    opened = case.opened(build)
    if opened is None or not (opened.halves or build.modules):
        return
    yield from _unknown(case, build, opened)
    if not (opened.halves or opened.choices):
        return
    # Where the libraries of one major are installed, that one is in use.
    met = [] if case.stack.planned else [m for m in opened.majors if not any(_lacks(case, build, opened, m))]
    major = (
        chosen_major(case, met or opened.majors)
        or cuda_major(build)
        or chosen_major(case, oldest_capabilities())
    )
    lacks = list(_lacks(case, build, opened, major))
    findings: list[Finding] = []
    if major and opened.majors:
        findings += filter(None, (driver_too_old(build, major, target) for target in case.targets))
    # An existing environment can run two majors side by side.
    if major and opened.majors and case.major not in (None, major) and (lacks or case.stack.planned):
        module, names = next(opened.sonames(build, major), (None, ("",)))
        findings.append(mixed_majors(case, build, major, module, names[-1], is_absent=bool(lacks)))
    elif case.knows_absence:
        findings += lacks
    severity = _severity(case, opened)
    evidence = "documented" if opened.halves else build.evidence
    yield from (replace(finding, severity=severity, evidence=evidence) for finding in findings)


def _severity(case: Case, opened: Opened) -> Severity:
    falls_back = any(half.runs_on_cpu for half in opened.halves.values())
    return case.hazard if falls_back and case.torch else "error"


def _lacks(case: Case, build: Build, opened: Opened, major: int | None) -> Iterator[Finding]:
    sonames, reachable = list(opened.sonames(build, major)), case.libraries_for(build)
    absent = [(module, names[-1]) for module, names in sonames if reachable.isdisjoint(names)]
    yield from (missing_library(case, build, module, soname, major) for module, soname in absent)
    if not (major and (half := opened.halves.get(major))):
        return
    has_toolkit = all(not case.system_libraries.isdisjoint(names) for _, names in sonames)
    packages = (name.format(cuda=major) for name in (*half.needs, *(() if has_toolkit else half.tools)))
    for name in packages:
        if name not in case.stack:
            is_tool = name in half.tools
            yield Finding(
                "missing-library" if is_tool else "cpu-build",
                "error",
                f"{build} needs {name} to {'compile its kernels' if is_tool else 'use the GPU'}.",
                build.name,
                f"Install {name} too.",
                subjects=(name,),
                others=(name,),
                actions=(Action("install", name),),
            )


def _unknown(case: Case, build: Build, opened: Opened) -> Iterator[Finding]:
    unread = [m for m in build.modules if m.opened is None and m.holds_gpu_code and not links_torch(m)]
    if opened.halves or not (opened.unknown or unread) or not case.knows_absence:
        return
    if not (build.requested or build in case.leading):
        return
    present = {soname.partition(".")[0] for soname in case.libraries_for(build)}
    names = sorted({name for _, name in opened.unknown if name.partition(".")[0] not in present})
    if names:
        message = f"{build} may open {listing(names)} at run time, in a version that it does not name."
        fix = f"If it fails, see which CUDA libraries the documentation of {build.name} asks for."
        is_likely = any(module.holds_gpu_code for module, _ in opened.unknown)
        yield Finding(
            "unchecked", "warning" if is_likely else "note", message, build.name, fix, subjects=tuple(names)
        )
    elif unread and build.evidence == "binary" and not (case.torch or is_nvidias(build.name)):
        message = f"Which libraries {unread[0].filename} in {build} opens at run time was not read."
        yield Finding("unchecked", "note", message, build.name, evidence="declared")


def siblings(case: Case) -> Iterator[Finding]:
    """A requested project whose wheels have another name for each CUDA major."""
    if not (case.wants_gpu and case.stack.planned):
        return
    halves = case.knowledge.halves
    for build in filter(case.stack.stands_alone, case.stack):
        names = {} if build.installed or build.modules else halves.siblings(build.name)
        if (major := chosen_major(case, names)) and not any(name in case.stack for name in names.values()):
            yield Finding(
                "cpu-build",
                "error",
                f"The wheels of {build.name} for CUDA {major} are published as {names[major]}.",
                build.name,
                f"Ask for {names[major]} in its place.",
                "documented",
                actions=(Action("remove", build.name), Action("install", names[major])),
            )


def cpu_only(case: Case) -> Iterator[Finding]:
    """Releases that have no GPU half to add."""
    for entry in case.knowledge.halves.cpu_only if case.wants_gpu and case.stack.planned else ():
        for build in entry.builds_in(case.stack):
            if (
                case.is_on(entry.arch)
                and not build.version.local
                and (build.requested or build in case.leading)
            ):
                yield Finding(
                    "cpu-build",
                    "warning",
                    f"{build} runs only on the CPU.",
                    build.name,
                    entry.fix,
                    "documented",
                )
