"""From what a user gave to a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from vinstall.environment.installed import InstalledDistribution, read_installed
from vinstall.index.config.rules import InstallerRules
from vinstall.index.config.sources import Sources
from vinstall.knowledge.families import families
from vinstall.model.findings import Finding, settle
from vinstall.model.index import IndexSettings
from vinstall.model.plan import Plan, Policy, Request
from vinstall.model.platform import marker_environment
from vinstall.model.stack import Stack
from vinstall.model.target import Target
from vinstall.progress import Progress
from vinstall.resolve.fleet import Fleet, study_fleet
from vinstall.rules.installed import installed_stack
from vinstall.rules.known import applicable
from vinstall.workflows.joining import plan_beside_earlier
from vinstall.workflows.memory import Memory
from vinstall.workflows.removal import check_removable, without
from vinstall.workflows.targets import Targets

if TYPE_CHECKING:
    from vinstall.resolve.planner import Planner
    from vinstall.runtime.provide import Runtime


@dataclass
class Job:
    """A request with everything that its plan depends on."""

    request: Request
    policy: Policy
    settings: IndexSettings
    found: Targets
    joins_threads: bool = False
    """A process that is about to end need not wait for a prefetch from a dead host."""
    rules: InstallerRules = field(default_factory=InstallerRules)
    memory: Memory = field(default_factory=Memory)
    """The environment's earlier requests, which a plan for it keeps."""
    remove: frozenset[str] = frozenset()
    """The requests to take back."""
    given: Request = field(default_factory=Request)
    """The request without what pip's and uv's configuration adds to it."""
    given_sources: Sources = field(default_factory=Sources)
    """The indexes that the flags and the files named."""
    plain_files: tuple[str, ...] = ()
    """The files of -r, where they are the whole request and pip and uv read them as vinstall did."""
    installed: list[InstalledDistribution] = field(default_factory=list)
    """As `plan` found it."""
    displaced: list[str] = field(default_factory=list)
    """The earlier requests that `plan` could not keep beside this one."""
    fleet: Fleet = field(default_factory=Fleet)
    traffic: tuple[int, int] = (0, 0)
    """The requests made and the bytes read so far."""

    @contextmanager
    def planner(self, progress: Progress) -> Iterator[Planner]:
        from vinstall.resolve.planner import Planner

        planner = Planner(self.settings, progress)
        try:
            yield planner
        finally:
            requests, read = self.traffic
            self.traffic = requests + planner.client.http.requests, read + planner.client.http.bytes_read
            planner.close(wait=self.joins_threads)

    def plan(self, progress: Progress, *, lock: bool = False, absent: Collection[str] = ()) -> Plan:
        """The best plan. A `lock` is for a fresh environment, whatever this one holds, and has every hash.

        The installed packages in `absent` count as missing.
        """
        if lock:
            self.found = self.found.for_other_hosts()
        environment, request = self.found.environment, self.request
        present = (
            read_installed(environment.site_dirs)
            if environment and self.found.installed_applies and not lock
            else []
        )
        self.installed = [package for package in present if package.name not in absent]
        check_removable(self.remove, present, self.memory)
        if environment and environment.holds_vinstall:
            request = replace(request, constraints=(*request.constraints, *self._own_requirements()))
        earlier = self.memory.without({*request.names, *self.remove}).standing(present)
        with self.planner(progress) as planner:
            plan, self.displaced = plan_beside_earlier(
                request,
                earlier,
                self.memory.under(self.policy) if earlier.requirements else self.policy,
                lambda asked, policy: planner.plan(asked, self.found.targets, policy, self.installed),
            )
            self.fleet = study_fleet(plan, partial(self._replan, planner, plan))
            if plan.stack is not None and self.remove:
                plan = without(plan, self.remove, self.installed, self.memory)
            if plan.stack and lock:
                from vinstall.output.locked import with_every_hash

                plan = with_every_hash(plan, planner.client)
        return self.with_findings(self.rules.with_exact_files(plan), self.found.findings)

    def _replan(self, planner: Planner, plan: Plan, targets: Sequence[Target]) -> Plan:
        return planner.plan(plan.request, targets, plan.policy, self.installed)

    def with_findings(self, plan: Plan, findings: Iterable[Finding]) -> Plan:
        return replace(plan, findings=tuple(settle([*settle(findings, self.policy.allow), *plan.findings])))

    def runtime(self, plan: Plan, folder: Path, progress: Progress, *, fetch: bool = True) -> Runtime:
        """Write the generated wheels that the plan needs beside what else is installed. Without `fetch`, no nvcc."""
        from vinstall.runtime.provide import Runtime, provide, runtime_findings

        planned = {*plan.removals, *(build.name for build in plan.builds)}
        others = (package for package in self.installed if package.name not in planned)
        stack = Stack.of([*plan.builds, *installed_stack(others, marker_environment(plan.targets[0]))])
        if plan.stack and plan.stack.origin:
            # It covers what was installed too, since a plan is made for that.
            stack = stack.with_origin(f"{plan.stack.origin} {list(map(str, stack))}")
        if plan.policy.as_requested:
            return Runtime(findings=runtime_findings(stack, plan.targets))
        with self.planner(progress) as planner:
            return provide(stack, plan.targets, planner.client, folder, fetch=fetch)

    def _own_requirements(self) -> list[Requirement]:
        """vinstall must go on working in an environment that it shares. Its probe needs no particular pynvml."""
        lines = next((each.requires for each in self.installed if each.name == "vinstall"), ())
        requirements = applicable(lines, marker_environment(self.found.targets[0]))
        nvml = {provider.package for provider in families().nvml.providers}
        return [requirement for requirement in requirements if requirement.name not in nvml]
