"""For machines that differ: who holds the others back, or how to split them where no one plan exists."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache

from msgspec import Struct
from packaging.version import Version

from vinstall.errors import UnfinishedError
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.roles import has_role
from vinstall.model.plan import Plan
from vinstall.model.target import Target

Targets = tuple[Target, ...]
PlanFor = Callable[[Targets], Plan]
_ABSENT = Version("0")


class Fleet(Struct, frozen=True):
    laggards: Targets = ()
    without_them: Plan | None = None
    """What the other machines would get."""
    split: tuple[Plan, ...] = ()
    """Where no one plan exists: one for each part of the fleet, then a failed one for each kind that has none."""
    unfinished: str = ""
    """Why the parts could not be planned."""


def study_fleet(plan: Plan, plan_for: PlanFor) -> Fleet:
    """`plan_for` plans the same request for some of the machines. It runs a few times for each kind."""
    kinds = _kinds(plan.targets)
    if len(kinds) < 2 or (plan.ok and not plan.rejected):
        return Fleet()
    remembered = cache(plan_for)

    def for_kinds(chosen: Iterable[Targets]) -> Plan:
        members = {target for kind in chosen for target in kind}
        targets = tuple(target for target in plan.targets if target in members)
        return plan if targets == plan.targets else remembered(targets)

    try:
        return _laggards(plan, kinds, for_kinds) if plan.ok else Fleet(split=_split(kinds, for_kinds))
    except UnfinishedError as error:
        # The fleet's own verdict stands without the comparison.
        return Fleet(unfinished=error.message)


def _kinds(targets: Targets) -> list[Targets]:
    """The number of GPUs, their names and a driver's patch level change no verdict."""
    kinds: dict[Hashable, list[Target]] = {}
    for m in targets:
        hardware = frozenset(gpu.capability for gpu in m.gpus), m.cuda, frozenset(m.cuda_majors)
        kinds.setdefault((hardware, m.python, m.free_threaded, m.glibc, m.arch), []).append(m)
    return list(map(tuple, kinds.values()))


def _newness(plan: Plan) -> tuple[Version, ...]:
    """The releases of the packages with a role, then of the other requested ones. Empty without a plan."""
    if not (plan.ok and plan.stack):
        return ()
    # torch comes last: it follows from the packages that pin it.
    names = sorted(
        {*plan.names, framework()}, key=lambda name: (name == framework(), not has_role(name), name)
    )
    builds = map(plan.stack.get, names)
    return tuple(Version(build.version.public) if build else _ABSENT for build in builds)


def _laggards(plan: Plan, kinds: Sequence[Targets], for_kinds: Callable[[Iterable[Targets]], Plan]) -> Fleet:
    """First those that would do no better alone. Else two kinds pull apart, and leaving one out helps."""
    together = _newness(plan)
    slowest = [kind for kind in kinds if _newness(for_kinds([kind])) <= together]
    if len(slowest) == len(kinds):
        return Fleet()
    candidates = [slowest] if slowest else []
    candidates += (
        [*slowest, kind] for kind in kinds if kind not in slowest and len(kinds) > len(slowest) + 1
    )
    best = Fleet()
    for left_out in candidates:
        rest = for_kinds(kind for kind in kinds if kind not in left_out)
        if _newness(rest) > _newness(best.without_them or plan):
            best = Fleet(tuple(target for kind in left_out for target in kind), rest)
            if left_out is slowest:
                break
    return best


def _split(kinds: Sequence[Targets], for_kinds: Callable[[Iterable[Targets]], Plan]) -> tuple[Plan, ...]:
    """Few parts. Each kind joins the first that can take it, so the most advanced stay together."""
    alone = {kind: for_kinds([kind]) for kind in kinds}
    parts: list[list[Targets]] = []
    for kind in sorted((k for k in kinds if alone[k].ok), key=lambda k: _newness(alone[k]), reverse=True):
        if part := next((part for part in parts if for_kinds([*part, kind]).ok), None):
            part.append(kind)
        else:
            parts.append([kind])
    return (*map(for_kinds, parts), *(plan for plan in alone.values() if not plan.ok)) if parts else ()
