"""Why the newer releases lost, and what stepping back costs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, takewhile

from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.knowledge.advisories import Advisory, advisories_of
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.roles import has_role
from vinstall.model.findings import HARDWARE, Finding
from vinstall.model.plan import Rejection
from vinstall.model.stack import Build, Stack
from vinstall.model.versions import DriverVersion, days_between
from vinstall.resolve.candidates import Candidate
from vinstall.resolve.choices import Bounds, Choices
from vinstall.resolve.promises import Losers, admitting_driver
from vinstall.resolve.provider import era_of
from vinstall.resolve.search import Resolution, Solution
from vinstall.resolve.solve import Closure
from vinstall.rules.flavor import is_gpu_build, is_known_gpu_name, links_torch
from vinstall.text import listing

_OLD_AFTER_DAYS = 548  # 18 months


def _bounds(choices: Choices, closure: Closure, name: str) -> Bounds:
    return choices.bounds(name, (edge.specifier for edge in closure.edges[name] if not edge.is_breakage))


def all_losers(choices: Choices, solution: Solution, of_request: Losers) -> Losers:
    """The builds that lost to a chosen one that is no newer, with the reasons."""
    closure = solution.closure
    uncompiled = {c: why for c, why in _without_wheels(choices, closure).items() if c not in of_request}
    return {
        candidate: reasons
        for candidate, reasons in {**uncompiled, **of_request, **_passed_over(choices, closure)}.items()
        if not (chosen := closure.candidates.get(candidate.name))
        or Version(candidate.version.public) >= Version(chosen.version.public)
    }


def at_odds(choices: Choices, resolution: Resolution) -> Iterator[Finding]:
    """Name the requested packages that conflict, where the leading reason speaks only of their dependencies."""
    names = [name for name in choices.requested if name in resolution.at_odds]
    first = resolution.reasons[0]
    if len(names) > 1 and first.code == "requirement-conflict" and not set(names) <= set(first.packages):
        message = f"{listing(names, 6)} cannot be installed together, in any of the releases that the request admits."
        fix = "Loosen the bounds on one of them, or give each its own environment."
        yield Finding(
            "requirement-conflict", "error", message, names[0], fix, "declared", others=tuple(names[1:])
        )


def _passed_over(choices: Choices, closure: Closure) -> dict[Candidate, Sequence[Finding]]:
    """The newer builds of dependencies that the judge refused beside the rest of the plan."""
    losers: dict[Candidate, Sequence[Finding]] = {}
    for name, chosen in closure.candidates.items():
        groups = [group for group in choices.groups_of(name) if all(map(closure.candidates.get, group))]
        if name in choices.requested or chosen.installed or not (groups or is_known_gpu_name(name)):
            continue
        # Another release would bring its own in place of these, so a clash with them explains nothing.
        own = {
            member
            for group in groups
            for member in group
            if all(edge.parent and edge.parent.candidate is chosen for edge in closure.edges[member])
        }
        era = era_of(closure.edges[name])
        for candidate in choices.ordered(_bounds(choices, closure, name), era):
            if candidate is chosen:
                break
            if candidate.obstacle:
                continue
            sets = (
                [candidate if member == name else closure.candidates[member] for member in group]
                for group in groups
                if own.isdisjoint(group)
            )
            known = choices.conflicts.known if choices.conflicts else choices.clash
            reasons = choices.unfit(candidate) or next(filter(None, map(known, sets)), ())
            if own and choices.conflicts and not reasons:
                reasons = choices.conflicts.learned_about(candidate)
            if reasons:
                losers[candidate] = reasons
    return losers


def _without_wheels(choices: Choices, closure: Closure) -> dict[Candidate, Sequence[Finding]]:
    """The newer releases of requested packages that would have had to be compiled."""
    finder, losers = choices.finder, dict[Candidate, Sequence[Finding]]()
    for chosen in (closure.candidates[name] for name in choices.requested):
        candidates = (
            ()
            if chosen.installed or chosen.direct
            else finder.newest_first(chosen.name, _bounds(choices, closure, chosen.name))
        )
        for candidate in candidates:
            if candidate.version <= chosen.version:
                break
            if candidate.last_resort and not candidate.version.is_prerelease:
                losers[candidate] = [
                    finder.platform.wheel_obstacle(
                        str(candidate), candidate.name, finder.wheels_of(candidate)
                    )
                ]
    return losers


def held_back(choices: Choices, closure: Closure) -> tuple[str, ...]:
    def is_held(name: str, chosen: Candidate) -> bool:
        if chosen.installed or chosen.direct or not any(edge.era for edge in closure.edges[name]):
            return False
        bounds = _bounds(choices, closure, name)
        if bounds.is_pinned or choices.is_exempt(name):
            return False
        newer = takewhile(lambda candidate: candidate.version > chosen.version, choices.listed(bounds, None))
        return not all(map(choices.unfit, newer))

    return tuple(sorted(name for name, chosen in closure.candidates.items() if is_held(name, chosen)))


def rejections(losers: Losers) -> tuple[Rejection, ...]:
    def cause(candidate: Candidate) -> tuple[str, list[str], str]:
        return (
            candidate.name,
            sorted({finding.code for finding in losers[candidate]}),
            admitting_driver(losers[candidate]),
        )

    groups = ((driver, list(candidates)) for (_, _, driver), candidates in groupby(losers, key=cause))
    return tuple(
        Rejection(
            candidates[0].name,
            tuple(candidate.version for candidate in candidates),
            tuple(losers[candidates[0]]),
            driver,
        )
        for driver, candidates in groups
    )


def costs_of_stepping_back(
    choices: Choices, solution: Solution, losers: Losers, held: Collection[str]
) -> Iterator[Finding]:
    """The warnings about releases that vinstall stepped back to. What a pin or a bound rules out never lost."""
    stack = solution.stack
    chosen_ones = solution.closure.candidates
    by_name: dict[str, dict[Candidate, Sequence[Finding]]] = {}
    for candidate in sorted(losers, key=lambda candidate: candidate.version):
        if candidate.name in chosen_ones and candidate.version > chosen_ones[candidate.name].version:
            by_name.setdefault(candidate.name, {})[candidate] = losers[candidate]
    bound = _bound_by_user(choices, stack, by_name) if by_name else {}
    for name, chosen in chosen_ones.items():
        if not (name in choices.requested or has_role(name)):
            continue
        if newer := by_name.get(name):
            # Past a release that the user's own bounds rule out, the machine no longer matters.
            ours = takewhile(
                lambda c: not _is_users_doing(choices.preparer.glance(c), losers[c], bound), newer
            )
            yield from _old_release(chosen, {candidate: losers[candidate] for candidate in ours})
            yield from _vulnerabilities(chosen, newer)
            yield from _sheds_the_gpu(choices, stack.builds[name], stack, newer)
        elif held:
            yield from _vulnerable_for_its_time(choices, solution, chosen, held)


def _vulnerable_for_its_time(
    choices: Choices, solution: Solution, chosen: Candidate, held: Collection[str]
) -> Iterator[Finding]:
    """The warnings about a release that was kept to its users' time, although their bounds admit a mended one."""
    name, builds = chosen.name, solution.stack.builds
    edges = solution.closure.edges[name]
    # A companion that is itself held, as torchaudio may be, pins it only for as long as it stays.
    firm = [edge for edge in edges if not (edge.parent and edge.parent.key in held)]
    if name not in held and (chosen.installed or len(firm) == len(edges)):
        return
    bounds = choices.bounds(name, (edge.specifier for edge in firm if not edge.is_breakage))
    parents = (builds[edge.parent.candidate.name] for edge in firm if edge.parent and edge.parent.candidate)
    extension = next((b for b in parents if name == framework() and any(map(links_torch, b.modules))), None)
    for advisory in advisories_of(name):
        if advisory.affects(chosen.version) and bounds(Version(advisory.fixed)):
            way = f"It keeps to the time of what requires it: to move it, request '{name}>={advisory.fixed}'."
            if extension:
                way = f"{extension} is compiled for it, so it moves only with a newer {extension.name}."
            yield _vulnerability(chosen, advisory, way)


def _bound_by_user(choices: Choices, stack: Stack, newer: Mapping[str, Losers]) -> dict[str, Version]:
    """What the user pinned, capped or gave by URL, what that holds back, and all that these require."""
    rules = (*choices.requirements, *choices.preparer.request.constraints)
    capped = (
        r for r in rules if r.url or any(bound.operator not in (">", ">=", "!=") for bound in r.specifier)
    )
    builds = [build for rule in capped if (build := stack.get(canonicalize_name(rule.name)))]
    bound: dict[str, Version] = {}
    next_up = {name: next(iter(losers.items())) for name, losers in newer.items()}
    while builds:
        bound.update((build.name, build.version) for build in stack.closure_of(*builds))
        builds = [
            stack.builds[name]
            for name, (loser, reasons) in next_up.items()
            if name not in bound and _is_users_doing(choices.preparer.glance(loser), reasons, bound)
        ]
    return bound


def _is_users_doing(loser: Build, reasons: Sequence[Finding], bound: Mapping[str, Version]) -> bool:
    """Whether a release cannot stand beside something that the user holds, whatever the machine."""
    clashes = (finding for finding in reasons if finding.code not in (*HARDWARE, "platform-unsupported"))
    others = [name for finding in clashes for name in finding.packages]
    for requirement in loser.requires:
        name = canonicalize_name(requirement.name)
        if name in bound and not requirement.specifier.contains(bound[name], prereleases=True):
            others.append(name)
    return any(name in bound for name in others if name != loser.name)


def _sheds_the_gpu(choices: Choices, chosen: Build, stack: Stack, newer: Losers) -> Iterator[Finding]:
    """Warn where a release fits only because it lacks the GPU dependency of its later releases."""
    lost = (f for reasons in newer.values() for f in reasons if f.code in (*HARDWARE, "cpu-build"))
    dependency = next((f.culprit for f in lost if f.culprit not in (None, chosen.name)), None)
    if any(map(is_gpu_build, stack.closure_of(chosen))):
        return
    if dependency is None and is_known_gpu_name(chosen.name):
        # A conflict with another request has the same effect: the old release asks for nothing that could clash.
        newest = max(newer, key=lambda candidate: candidate.version)
        required = () if newest.is_source else choices.preparer.requires(newest)
        if any(canonicalize_name(requirement.name) == framework() for requirement in required):
            message = (
                f"{chosen} fits only for lack of the GPU dependencies of {newest}, so it may not use the GPU."
            )
            fix = f"Give {chosen.name} an environment of its own."
            yield Finding("cpu-build", "warning", message, chosen.name, fix, "declared")
    elif dependency and dependency not in stack:
        message = f"{chosen} fits only because it does without {dependency}, so it may not use the GPU."
        fix = (
            _way_forward(newer, chosen.version)
            or f"Use an index that has a build of {dependency} for this machine."
        )
        yield Finding("cpu-build", "warning", message, chosen.name, fix, "declared")


def _way_forward(newer: Losers, least: Version) -> str:
    admitted = [
        (driver, o) for o, why in newer.items() if o.version >= least and (driver := admitting_driver(why))
    ]
    if not admitted:
        return ""
    driver, candidate = min(admitted, key=lambda pair: DriverVersion.parse(pair[0]))
    return f"Driver {driver} or later would admit {candidate}."


def _old_release(chosen: Candidate, newer: Losers) -> Iterator[Finding]:
    newest = max((c for c in newer if c.released), key=lambda candidate: candidate.version, default=None)
    if newest and (days := days_between(chosen.released, newest.released)) > _OLD_AFTER_DAYS:
        message = f"{chosen}, the newest that fits, is {days * 12 // 365} months older than {newest}."
        fix = (
            f"{_way_forward(newer, chosen.version)} To install it as it is, pass --allow old-release.".strip()
        )
        yield Finding("old-release", "warning", message, chosen.name, fix, "declared")


def _vulnerabilities(chosen: Candidate, newer: Losers) -> Iterator[Finding]:
    advisories = [
        advisory
        for advisory in advisories_of(chosen.name)
        if advisory.affects(chosen.version) and not all(advisory.affects(other.version) for other in newer)
    ]
    for advisory in advisories:
        way = (
            _way_forward(newer, Version(advisory.fixed))
            or "No fixed release fits this machine and this request."
        )
        yield _vulnerability(chosen, advisory, way)


def _vulnerability(chosen: Candidate, advisory: Advisory, way: str) -> Finding:
    message = f"{chosen} has {advisory.id}: {advisory.summary}. It is fixed in {advisory.fixed}."
    fix = f"{way} For a full audit, run pip-audit."
    return Finding("known-vulnerability", "warning", message, chosen.name, fix, "documented", (advisory.id,))
