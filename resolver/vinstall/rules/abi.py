"""Whether an extension fits the torch beside it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.knowledge.catalog import Catalog, Entry, shipped_catalog
from vinstall.knowledge.libraries import framework, is_known_library
from vinstall.knowledge.symbols import readable
from vinstall.model.actions import Action
from vinstall.model.facts import Module, WheelFacts, families
from vinstall.model.findings import Evidence, Finding, Severity
from vinstall.model.platform import dotted
from vinstall.model.stack import Build, TorchRelease
from vinstall.model.versions import days_between
from vinstall.rules.case import Case
from vinstall.rules.flavor import admits_torch, cuda_major, cuda_needs, is_torch, library_major
from vinstall.text import listing

Minor = tuple[int, ...]
_MOST_DAYS_BEHIND = 365


def catalog_history(arch: str | None, catalog: Catalog | None = None) -> list[TorchRelease]:
    def release(entry: Entry) -> TorchRelease:
        return TorchRelease(entry.version, entry.uploaded, lambda: entry.facts)

    return [release(entry) for entry in (catalog or shipped_catalog()).entries(framework(), arch or "x86_64")]


def loads_with(modules: Iterable[Module], torch: WheelFacts | None) -> bool:
    """Whether torch has every symbol that these modules import, and their CUDA major."""
    if torch is None or (exports := torch.exports.get(framework())) is None:
        return False
    for module in modules:
        shared = (major for soname, major in cuda_needs(module).items() if "cudart.so" in soname)
        if torch.cuda and any(major != torch.cuda.major for major in shared):
            return False
        if not all(symbol in exports for symbol in module.imports(framework())):
            return False
    return True


def describe_releases(versions: Iterable[Version]) -> str:
    """`2.1`, or `2.10 to 2.12`."""
    minors = sorted({version.release[:2] for version in versions})
    names = [dotted(minor) for minor in minors]
    is_run = (
        len(minors) > 2 and minors[0][0] == minors[-1][0] and minors[-1][1] - minors[0][1] == len(minors) - 1
    )
    return f"{names[0]} to {names[-1]}" if is_run else listing(names, 6)


def missing_symbols(case: Case, build: Build, module: Module) -> Finding | None:
    torch = case.torch
    exports = torch.facts.exports.get(framework()) if torch and torch.facts else None
    if torch is None or exports is None:
        return None
    missing = [symbol for symbol in module.imports(framework()) if symbol not in exports]
    if missing and (
        (build.facts and build.facts.unreadable) or _links_another_extension(case, build, module)
    ):
        # A library that was not read, or is another wheel's, may define symbols in torch's namespaces.
        missing = [symbol for symbol in missing if case.knowledge.catalog.ever_exported(framework(), symbol)]
    if not missing:
        return None
    fitting = [] if case.only else _fitting_torches(case, build, module)
    first, more = readable(missing[0]), f" and {len(missing) - 1} more" if len(missing) > 1 else ""
    message = (
        f"{build} does not load with {torch}: {module.filename} needs {first}{more}, which this torch lacks"
    )
    message += "." if first == missing[0] else f" ({missing[0]})."
    if _other_cxx_abi(build, torch):
        message += " The two were built with different C++11 ABI settings."
    fix = f"Use the {build.name} release that was built for {torch}."
    action = Action("pin", build.name)
    if fitting:
        action = _pin_minor(torch, max(fitting).release[:2])
        message += f" It fits torch {describe_releases(fitting)}."
        fix = (
            f"Use torch {describe_releases(fitting)}, or the {build.name} release that was built for {torch}."
        )
    evidence = _weakest(build.evidence, torch.evidence)
    return Finding(
        "abi-mismatch", "error", message, build.name, fix, evidence, tuple(missing), (torch.name,), (action,)
    )


def _pin_minor(build: Build, minor: Minor) -> Action:
    return Action("pin", build.name, f"=={dotted(minor)}.*")


def _fitting_torches(case: Case, build: Build, module: Module) -> list[Version]:
    fitting = [
        release
        for release in catalog_history(case.arch, case.knowledge.catalog)
        if admits_torch(build, release.version)
        and release.facts
        and loads_with([module], torch := release.facts())
        and not _fails_cuda_check(case, build, Build(framework(), release.version, torch))
    ]
    earlier = [r.version for r in fitting if r.uploaded and r.uploaded <= (build.uploaded or "")[:10]]
    if module.uses_cxx_abi and earlier:
        return [
            release.version for release in fitting if release.version.release[:2] == earlier[0].release[:2]
        ]
    return [release.version for release in fitting]


def _links_another_extension(case: Case, build: Build, module: Module) -> bool:
    others = (
        other for other in case.stack if other is not build and not (is_torch(other) or library_major(other))
    )
    if any(other.facts and not other.facts.libraries.isdisjoint(module.linked) for other in others):
        return True
    # Part of a stack may lack the dependency that holds it.
    own = build.facts.libraries if build.facts else ()
    return (
        not case.stack.complete
        and any(soname not in own and not is_known_library(soname) for soname in module.linked)
        and any(canonicalize_name(requirement.name) not in case.stack for requirement in build.requires)
    )


def _other_cxx_abi(build: Build, torch: Build) -> bool:
    settings = {facts.cxx11_abi for facts in (build.facts, torch.facts) if facts}
    return settings == {True, False}


def _weakest(*evidence: Evidence) -> Evidence:
    return max(evidence, key=["binary", "documented", "declared", "log"].index)


def built_for_other_torch(case: Case, build: Build) -> Finding | None:
    """Symbols that resolve are not enough for the C++ interface: its layouts change with each minor."""
    torch, facts = case.torch, build.facts
    if torch is None or facts is None or build is torch:
        return None
    tied = [only for only, *others in families(build.modules) if not others and only.uses_cxx_abi]
    from_label = build.evidence == "declared"
    if not (tied or from_label):
        return None
    if from_label and _other_cxx_abi(build, torch):
        message = f"{build} and {torch} were built with different C++11 ABI settings."
        fix = f"Use the {build.name} wheel with the other cxx11abi tag."
        return Finding(
            "abi-mismatch",
            "error",
            message,
            build.name,
            fix,
            "declared",
            others=(torch.name,),
            actions=(Action("pin", build.name),),
        )
    own = torch.version.release[:2]
    if not any(
        admits_torch(build, Version(f"{own[0]}.{own[-1] + step}")) for step in (-1, 1) if own[-1] + step >= 0
    ):
        return None  # Its own bounds hold it to one minor.
    recorded = re.match(r"(\d+)\.(\d+)", facts.built_for.get(framework(), ""))
    minor = (int(recorded[1]), int(recorded[2])) if recorded else _infer_minor(case, build, tied)
    if isinstance(minor, Version):
        message = f"{build} may have been built for {torch.name} {minor}, which was not read."
        return Finding(
            "unchecked", "note", message, build.name, "", "declared", (str(minor),), want="torch-release"
        )
    if minor is None and tied and case.stack.planned:
        message = (
            f"{build} uses torch's C++ interface, and the torch that it was built for could not be told. "
            f"Only its symbols were checked against {torch}."
        )
        return Finding("unchecked", "note", message, build.name, evidence="declared")
    # An upper bound vouches for the releases up to the wheel's own time, but not for later ones.
    is_bounded = not admits_torch(build, Version(f"{torch.version.major}.999"))
    if minor is None or minor == own or (is_bounded and not recorded and own < minor):
        return None
    name = dotted(minor)
    severity: Severity = "error" if recorded else case.hazard
    basis = "" if recorded else ", going by its date and symbols"
    return Finding(
        "abi-mismatch",
        severity,
        f"{build} was built for torch {name}{basis}, and uses torch's C++ interface, which differs in {torch}.",
        build.name,
        f"Use torch {name}, or the {build.name} release that was built for {torch}.",
        build.evidence if recorded else "declared",
        others=(torch.name,),
        actions=(_pin_minor(torch, minor),),
    )


def _infer_minor(case: Case, build: Build, tied: Sequence[Module]) -> Minor | Version | None:
    """The torch minor that these modules were built for, or the release that must be read to tell it."""
    if not (tied and build.uploaded):
        return None
    history = (
        case.stack.torch_history()
        if case.stack.torch_history
        else catalog_history(case.arch, case.knowledge.catalog)
    )
    for release in history:
        earlier = release.uploaded is not None and release.uploaded[:10] <= build.uploaded[:10]
        if earlier and admits_torch(build, release.version):
            if release.facts is None:
                # Each costs a gigabyte to read, and hardly anyone builds for a torch that old.
                is_recent = days_between(release.uploaded, build.uploaded) <= _MOST_DAYS_BEHIND
                return release.version if is_recent else None
            if loads_with(tied, release.facts()):
                return release.version.release[:2]
    return None


def image_leftovers(case: Case) -> Iterator[Finding]:
    """Extensions that a vendor's image built for its own torch, which a release has since replaced."""
    entry, torch = case.knowledge.families.image_builds, case.torch
    if torch is None or torch.version.is_prerelease or re.search(entry.version, str(torch.version)):
        return
    left = [
        build
        for build in case.stack
        if build.facts is None
        and re.search(entry.name, build.name)
        and re.search(entry.version, str(build.version))
    ]
    if left:
        yield Finding(
            "abi-mismatch",
            "warning",
            f"Going by the version, {listing(list(map(str, left)))} came with an image's own torch, "
            f"which {torch} has replaced.",
            None,
            "Remove them, or install their releases for this torch.",
            "declared",
            actions=tuple(Action("remove", build.name) for build in left),
        ).among((*(build.name for build in left), torch.name))


def _fails_cuda_check(case: Case, build: Build, torch: Build) -> bool:
    check = next((c for c in case.knowledge.families.cuda_check if c.covers(build.name, build.version)), None)
    if check is None or not (build.facts and torch.facts):
        return False
    if check.compares == "minor" and build.facts.cuda and torch.facts.cuda:
        return build.facts.cuda != torch.facts.cuda
    return len({cuda_major(build), cuda_major(torch)} - {None}) > 1


def _cuda_of(build: Build) -> str:
    return str((build.facts and build.facts.cuda) or cuda_major(build))


def import_checks(case: Case) -> Iterator[Finding]:
    """The checks that packages make in Python, which no binary shows."""
    torch = case.torch
    for build in case.gpu_builds:
        if torch and _fails_cuda_check(case, build, torch):
            yield Finding(
                "mixed-cuda",
                "error",
                f"{build} is built for CUDA {_cuda_of(build)} and refuses to import beside {torch}, "
                f"which is built for CUDA {_cuda_of(torch)}.",
                build.name,
                f"Take torch and {build.name} in the same CUDA flavor.",
                "documented",
                others=(torch.name,),
                actions=(Action("pin", build.name),),
            )


def sibling_versions(case: Case) -> Iterator[Finding]:
    """Packages that are released together, and work only with each other's matching release."""
    for entry in case.knowledge.families.same_version:
        leader = case.stack.get(entry.leader)
        for follower in filter(None, map(case.stack.get, entry.followers)):
            if leader and not entry.matches(leader.version, follower.version):
                pin = Action("pin", follower.name, entry.bound(leader.version))
                yield Finding(
                    "abi-mismatch",
                    case.hazard if entry.minor else "error",
                    f"{follower} does not match {leader}, which {entry.effect}.",
                    follower.name,
                    f"Install {pin.requirement}.",
                    "documented",
                    others=(leader.name,),
                    actions=(pin,),
                )
