"""From a request to a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from vinstall.index.client import IndexClient
from vinstall.model.index import IndexSettings
from vinstall.model.plan import Plan, Policy, Request
from vinstall.model.target import Target
from vinstall.progress import Progress
from vinstall.resolve.memory import Memory, Question
from vinstall.resolve.sources import UserIndexes
from vinstall.resolve.vendor_pass import with_vendor_builds
from vinstall.rules.installed import built_here

if TYPE_CHECKING:
    from vinstall.environment.installed import InstalledDistribution
    from vinstall.resolve.job import Job
    from vinstall.wheels.store import FactStore


class Planner:
    """One planner shares what it has read among any number of plans."""

    def __init__(self, settings: IndexSettings, progress: Progress | None = None) -> None:
        self.client = IndexClient(settings, progress)
        self._stores: dict[str, FactStore] = {}

    def plan(
        self,
        request: Request,
        targets: Sequence[Target],
        policy: Policy,
        installed: Iterable[InstalledDistribution] = (),
    ) -> Plan:
        """The newest plan that the judge passes, or one without a stack that says why there is none."""
        question = _question(request, targets, policy, installed)
        unstarted = cache(partial(self._job, question))
        if plan := Memory(self.client, question).recall(lambda: unstarted().first_preparer):
            return with_vendor_builds(plan, self.client, lambda vendors: unstarted().best(vendors))
        job, plan = self._run(lambda job: job.best(None), question)
        if job.is_repeatable:
            plan = Memory(self.client, question).keep(plan, job.source)
        return job.with_advice(with_vendor_builds(plan, self.client, job.best))

    def plan_blindly(
        self,
        request: Request,
        targets: Sequence[Target],
        policy: Policy,
        installed: Iterable[InstalledDistribution] = (),
    ) -> Plan:
        """What pip or uv would pick, with the judge's findings on it."""
        return self._run(lambda job: job.blind(), _question(request, targets, policy, installed))[1]

    def close(self, *, wait: bool = True) -> None:
        """End the connections and the background threads; with `wait`, return only when they have ended."""
        self.client.close(wait=wait)

    def store(self, arch: str | None) -> FactStore:
        from vinstall.wheels.store import FactStore

        arch = arch or "x86_64"
        return self._stores.setdefault(arch, FactStore(self.client, arch))

    def _job(self, question: Question) -> Job:
        # A plan that is recalled needs neither the search nor the wheel readers, which are slow to import.
        from vinstall.resolve.job import Job

        request, targets, policy, installed = question
        store, source = self.store(targets[0].arch), UserIndexes(self.client, request)
        return Job(self.client, store, request, targets, policy, installed, source)

    def _run(self, search: Callable[[Job], Plan], question: Question) -> tuple[Job, Plan]:
        while True:
            job = self._job(question)
            if not self._may_be_stale(plan := search(job)):
                return job, plan

    def _may_be_stale(self, plan: Plan) -> bool:
        """If a version seems not to exist, it may be newer than a cached listing: start over with fresh ones."""
        settings = self.client.settings
        missing = plan.stack is None and any(
            finding.code == "requirement-conflict" for finding in plan.findings
        )
        if not (missing and self.client.used_stored_listing) or settings.offline:
            return False
        self.close()
        self.client, self._stores = IndexClient(replace(settings, refresh=True), self.client.progress), {}
        return True


def _question(
    request: Request, targets: Sequence[Target], policy: Policy, installed: Iterable[InstalledDistribution]
) -> Question:
    present = list(installed)
    policy = replace(policy, allow_source=policy.allow_source.union(built_here(present)))
    return Question(request, tuple(targets), policy, present)
