"""One request's searches, and the choice among their plans."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.errors import UnfinishedError
from vinstall.index.client import IndexClient
from vinstall.knowledge.libraries import framework
from vinstall.model.findings import CODES, Finding, failing
from vinstall.model.flavor import Flavor
from vinstall.model.plan import Plan, Policy, Request
from vinstall.model.platform import marker_environment
from vinstall.model.stack import Stack
from vinstall.model.target import Target, common_majors
from vinstall.model.versions import DriverVersion
from vinstall.resolve.additions import siblings, with_siblings
from vinstall.resolve.archives import NEEDS_CONSENT, asking_consent
from vinstall.resolve.candidates import Candidate, Platform
from vinstall.resolve.clock import Clock
from vinstall.resolve.finder import PackageFinder
from vinstall.resolve.preparer import Preparer
from vinstall.resolve.sources import UserIndexes, VendorBuilds
from vinstall.rules.flavor import is_known_gpu_name, stack_major
from vinstall.rules.installed import installed_build
from vinstall.text import listing
from vinstall.wheels.store import FactStore

if TYPE_CHECKING:
    from vinstall.environment.installed import InstalledDistribution


@dataclass
class Job:
    client: IndexClient
    store: FactStore
    request: Request
    targets: tuple[Target, ...]
    policy: Policy
    installed: list[InstalledDistribution]
    source: UserIndexes
    preparers: list[Preparer] = field(default_factory=list)
    """Of every search so far, also those for a changed request or policy."""

    is_trial: bool = False
    """It only answers a question of another job, which needs no explanation of its plan."""

    def __post_init__(self) -> None:
        self._with_driver = cache(self._stack_with_driver)
        self._platform, self._clock = Platform(self.targets), Clock()
        self._chose_major = self._passed_prereleases = False

    @cached_property
    def first_preparer(self) -> Preparer:
        """One like that of the first search, to read more of a plan that was recalled."""
        return self._preparer(self.request, None, self._first_flavor)

    @property
    def is_repeatable(self) -> bool:
        """Whether the same listings would lead its searches so far to the same plans."""
        return all(each.is_repeatable for each in self.preparers)

    def best(self, vendors: VendorBuilds | None) -> Plan:
        """The best plan over these sources.

        Where packages were added for one CUDA major and the plan suffered, the other major is tried. With --strict,
        a plan with fewer warnings and no new one wins.
        """
        flavor = self._first_flavor or self._flavor_of_the_rest(vendors)
        plan = self._search(vendors, flavor)
        if self._chose_major and not self.policy.flavor and _is_held_back(plan):
            tried = stack_major(plan.stack) if plan.stack else flavor and flavor.major
            majors = sorted(common_majors(self.targets))[-2:]
            for major in set(majors) - {tried or max(majors, default=None)}:
                other = self._search(vendors, Flavor(major))
                if _merit(other) > _merit(plan):
                    plan, flavor = other, Flavor(major)
        if not (self.policy.strict and plan.stack and _warnings(plan)):
            return plan
        stricter = self._search(vendors, flavor, fatal=CODES)
        return stricter if stricter.stack and _warnings(stricter) < _warnings(plan) else plan

    def blind(self) -> Plan:
        """What an installer that knows nothing of GPUs would pick."""
        return self._search(None, self.policy.flavor, blind=True)

    def with_advice(self, plan: Plan) -> Plan:
        """The plan; where it failed, with the flags that searches have shown to give one."""
        if plan.stack is not None:
            return plan
        if _needs_consent(plan):
            return self._with_every_archive(plan)
        if not self._passed_prereleases or not (other := self._under(pre=True)).ok:
            return plan
        early = [str(build) for build in other.builds if build.requested and build.version.is_prerelease]
        first, *rest = plan.findings
        fix = f"Pass --pre, which gives {listing(early) if early else 'a plan'}."
        return replace(plan, findings=(replace(first, fix=fix), *rest))

    def _with_every_archive(self, plan: Plan) -> Plan:
        """Allow one archive after the other, so that one run names them all."""
        needed: dict[str, Finding] = {}
        last = plan
        while (finding := _needs_consent(last)) and finding.culprit and finding.culprit not in needed:
            needed[finding.culprit] = finding
            last = self._under(allow_source=self.policy.allow_source.union(needed))
        rest = failing(last.findings) if last.stack is None else []
        kept = (finding for finding in plan.findings if finding.severity != "error")
        return replace(
            plan, findings=tuple(dict.fromkeys([*asking_consent(list(needed.values())), *rest, *kept]))
        )

    def _under(self, **rules: Any) -> Plan:
        return replace(self, policy=replace(self.policy, strict=False, **rules), is_trial=True).best(None)

    def _stack_with_driver(self, text: str) -> Stack | None:
        driver = DriverVersion.parse(text)
        targets = tuple(
            target.with_cuda(driver=driver, driver_cuda=None)
            if target.driver and not target.driver.at_least(driver)
            else target
            for target in self.targets
        )
        try:
            return replace(self, targets=targets)._under().stack
        except UnfinishedError:
            self.preparers[-1].is_repeatable = False
            return None

    @cached_property
    def _first_flavor(self) -> Flavor | None:
        """--flavor, or else the CUDA major of what is installed, so that an addition does not upset it."""
        markers = marker_environment(self.targets[0])
        present = (installed_build(each, markers) for each in self.installed if is_known_gpu_name(each.name))
        major = None if self.policy.flavor else stack_major(Stack.of(present))
        return Flavor(major) if major in common_majors(self.targets) else self.policy.flavor

    def _flavor_of_the_rest(self, vendors: VendorBuilds | None) -> Flavor | None:
        """The major that the other requirements come to, where a sibling project has to be chosen to suit them."""
        swapped = {swap.replaces for swap in siblings(self.request, self.policy, self.targets, None)}
        rest = tuple(r for r in self.request.requirements if canonicalize_name(r.name) not in swapped)
        if not (swapped and rest):
            return None
        stack = (
            replace(self, request=replace(self.request, requirements=rest), is_trial=True).best(vendors).stack
        )
        major = stack_major(stack) if stack else None
        return Flavor(major) if major else None

    def _search(
        self,
        vendors: VendorBuilds | None,
        flavor: Flavor | None,
        *,
        fatal: Collection[str] = (),
        blind: bool = False,
    ) -> Plan:
        # Imported here, since a remembered plan needs no solver.
        from vinstall.resolve.assemble import assemble
        from vinstall.resolve.choices import Choices
        from vinstall.resolve.conflicts import Conflicts
        from vinstall.resolve.search import Search

        swaps = () if blind else tuple(siblings(self.request, self.policy, self.targets, flavor))
        preparer = self._preparer(with_siblings(self.request, swaps), vendors, flavor, blind=blind)
        present = (Candidate(each.name, each.version, installed=each) for each in self.installed)
        choices = Choices(preparer, None if blind else Conflicts(preparer, fatal), present)
        plan = assemble(
            Search(choices, self._clock),
            self.installed,
            None if blind or self.is_trial else self._with_driver,
        )
        self._chose_major |= preparer.chose_major or bool(swaps)
        self._passed_prereleases |= choices.passed_prereleases
        return replace(plan, request=self.request, added=(*swaps, *plan.added))

    def _preparer(
        self, request: Request, vendors: VendorBuilds | None, flavor: Flavor | None, *, blind: bool = False
    ) -> Preparer:
        torch = next((each.version for each in self.installed if each.name == framework()), None)
        finder = PackageFinder(
            self.source, self._platform, request, self.policy, vendors=vendors, as_pip=blind, torch=torch
        )
        self.preparers.append(
            Preparer(self.client, self.store, finder, self.targets, self.policy, request, flavor)
        )
        return self.preparers[-1]


def _needs_consent(plan: Plan) -> Finding | None:
    """The leading reason why there is no plan, if --allow-source would end it."""
    first = plan.findings[0] if plan.stack is None and plan.findings else None
    return first if first and NEEDS_CONSENT in first.subjects else None


def _is_held_back(plan: Plan) -> bool:
    """Whether another CUDA major might do better. It would not where only the driver stands in the way."""
    lost = any(rejection.name in plan.names and not rejection.driver for rejection in plan.rejected)
    return plan.stack is None or lost or bool(_without_gpu(plan.findings))


def _without_gpu(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in failing(findings, strict=True) if finding.code == "cpu-build"]


def _merit(plan: Plan) -> tuple[bool, int, list[Version]]:
    builds = filter(None, map(plan.stack.get, plan.names)) if plan.stack else ()
    return (
        plan.stack is not None,
        -len(_without_gpu(plan.findings)) if plan.stack else 0,
        [b.version for b in builds],
    )


def _warnings(plan: Plan) -> set[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    return {(f.code, f.packages, f.subjects) for f in failing(plan.findings, strict=True)}
