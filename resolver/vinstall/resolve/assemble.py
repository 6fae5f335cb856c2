"""Run one search, and make a `Plan` of its result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from vinstall.errors import UnfinishedError
from vinstall.model.findings import settle
from vinstall.model.plan import Plan
from vinstall.model.stack import Build, Stack
from vinstall.resolve import caveats, explain
from vinstall.resolve.additions import in_effect
from vinstall.resolve.archives import build_warning
from vinstall.resolve.choices import Choices
from vinstall.resolve.improve import with_compiler, with_working_modules
from vinstall.resolve.neighbours import Settlement, reinstalls, settle_neighbours
from vinstall.resolve.promises import Losers, WithDriver, with_true_promises
from vinstall.resolve.search import Search
from vinstall.rules.flavor import stack_flavor

if TYPE_CHECKING:
    from vinstall.environment.installed import InstalledDistribution


def assemble(
    search: Search, installed: Sequence[InstalledDistribution], with_driver: WithDriver | None
) -> Plan:
    """The plan that this search finds, and all that there is to say of it. `with_driver` tries a newer driver."""
    choices, preparer = search.choices, search.choices.preparer
    request, policy, targets = preparer.request, preparer.policy, tuple(preparer.targets)
    resolution = search.run()
    given = settle([*request.findings, *caveats.namesakes(request)], policy.allow)
    if resolution.solution is None:
        reasons = [*explain.at_odds(choices, resolution), *resolution.reasons]
        errors = dict.fromkeys(replace(finding, severity="error") for finding in reasons)
        losers: Losers = resolution.losers
        if with_driver:
            losers = with_true_promises(losers, Stack.of([]), preparer, with_driver)
        return Plan(request, policy, targets, None, (*errors, *given), rejected=explain.rejections(losers))

    is_blind, settled = choices.conflicts is None, Settlement(resolution.solution)
    if not (is_blind or policy.no_deps):
        settled = settle_neighbours(search, resolution.solution, installed)
        for improved in (with_working_modules, with_compiler):
            settled.solution = improved(search, settled.solution, settled.companions)
    solution = settled.solution
    closure, stack, chosen = solution.closure, solution.stack, solution.closure.candidates.values()
    losers = explain.all_losers(choices, solution, resolution.losers)
    if with_driver:
        losers = with_true_promises(losers, stack, preparer, with_driver)
    source_builds = tuple(preparer.archives.builds(chosen, stack, targets))
    held_back = explain.held_back(choices, closure)
    findings = [*solution.findings, *settled.findings, *given, *caveats.caveats(choices, closure)]
    findings += map(build_warning, source_builds)
    if not is_blind:
        findings += explain.costs_of_stepping_back(choices, solution, losers, held_back)
    again = reinstalls(stack, installed, settled.removals)
    if policy.force_reinstall:
        again += (
            each.name for each in installed if (b := stack.get(each.name)) and b.version == each.version
        )
    by_url = frozenset(c.name for c in chosen if c.by_url or _is_labelled_only_in_name(stack.builds[c.name]))
    listed = (candidate for candidate in chosen if not (candidate.name in by_url or candidate.installed))
    return Plan(
        request,
        policy,
        targets,
        _with_files(stack, choices),
        tuple(settle(findings, policy.allow)),
        flavor=str(stack_flavor(stack) or "") or None,
        rejected=explain.rejections(losers),
        held_back=held_back,
        companions=tuple(settled.companions),
        removals=tuple(settled.removals),
        reinstalls=tuple(filter(stack.__contains__, dict.fromkeys(again))),
        by_url=by_url,
        rivals={c.name: rivals for c in listed if (rivals := choices.finder.rivals(c.name, c.version))},
        added=in_effect(solution.added, stack, set(chosen)),
        source_builds=source_builds,
    )


def _is_labelled_only_in_name(build: Build) -> bool:
    """pip discards such a wheel from a listing, as with flash-attn's, and takes it only by its URL."""
    declared = build.metadata.version if build.metadata and not build.installed else ""
    return bool(build.version.local and declared and "+" not in declared)


def _with_files(stack: Stack, choices: Choices) -> Stack:
    """Name the index's file for each installed build too: lock files and reinstalls need it."""
    finder, builds = choices.finder, dict(stack.builds)
    present = [build for build in stack if build.installed and not build.installed.direct_url]
    choices.preparer.list_ahead(build.name for build in present)
    # What is installed needs no index, so an unreachable one is no failure here.
    with suppress(UnfinishedError):
        for build in present:
            files = (c.file for c in finder.newest_first(build.name, build.version.__eq__) if not c.obstacle)
            builds[build.name] = replace(build, file=next(files, None))
    return replace(stack, builds=builds)
