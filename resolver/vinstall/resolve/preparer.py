"""Turn candidates into builds for the judge, reading no more of each than its verdict needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vinstall.errors import InputError
from vinstall.index.client import IndexClient
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.recipes import recipe_for
from vinstall.knowledge.roles import has_role
from vinstall.model.facts import WheelFacts
from vinstall.model.findings import Finding, Want, failing, settle
from vinstall.model.flavor import Flavor
from vinstall.model.metadata import Metadata
from vinstall.model.plan import Policy, Request
from vinstall.model.platform import marker_environment
from vinstall.model.specifiers import pins_exactly
from vinstall.model.stack import LONGEST_PLAIN_REQUEST, Build, Stack, TorchRelease
from vinstall.model.target import Target, common_majors
from vinstall.resolve.archives import Archives, unsupported_gpus
from vinstall.resolve.candidates import Candidate
from vinstall.resolve.finder import PackageFinder
from vinstall.rules.flavor import against_flavor, is_gpu_build, is_known_gpu_name
from vinstall.rules.installed import installed_build
from vinstall.rules.judge import judge
from vinstall.rules.known import applicable, known_build, labelled_build
from vinstall.wheels.store import FactStore

# Before reading a labelled wheel of this size, ask the documented data whether it can fit at all.
_LARGE = 64 * 1024 * 1024


class Preparer:
    """Reads what a candidate declares and holds, and asks the judge about it."""

    def __init__(
        self,
        client: IndexClient,
        store: FactStore,
        finder: PackageFinder,
        targets: Sequence[Target],
        policy: Policy,
        request: Request,
        flavor: Flavor | None = None,
    ) -> None:
        """`flavor` has the CUDA major to add packages for, where the stack has none of its own."""
        self.targets, self.policy, self.request = targets, policy, request
        self.requested = set(request.names)
        self.named = self.requested if len(self.requested) <= LONGEST_PLAIN_REQUEST else set()
        """Requested for their own sake. A longer request may be a lock file, which only the whole stack shows."""
        self.client, self._store, self.finder = client, store, finder
        self._markers = list({str(markers): markers for markers in map(marker_environment, targets)}.values())
        self.archives, self._flavor = Archives(finder, store, policy), flavor or policy.flavor
        self.chose_major = False
        """Whether some requirement depends on a CUDA major that was chosen for it."""
        self.is_repeatable = True
        """False once it has met a file that has no hash, or that could not be read."""
        self._overrides: dict[str, list[Requirement]] = {}
        for override in request.overrides:
            self._overrides.setdefault(canonicalize_name(override.name), []).extend(
                filter(self.applies, [override])
            )
        self._asked_releases: set[str] = set()
        self._requires: dict[tuple[Candidate, frozenset[str]], tuple[Requirement, ...]] = {}

    def applies(self, requirement: Requirement) -> bool:
        marker = requirement.marker
        try:
            return not marker or any(marker.evaluate({**markers, "extra": ""}) for markers in self._markers)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"cannot evaluate the marker of `{requirement}`: {error}", "Correct it."
            ) from error

    def metadata(self, candidate: Candidate) -> Metadata:
        if candidate.installed:
            return candidate.installed.metadata
        self.is_repeatable &= bool(candidate.file and candidate.file.sha256 and not candidate.direct)
        if candidate.declared is not None:
            return candidate.declared
        with candidate.reading() as artifact:
            return self._store.metadata(artifact)

    def requires(self, candidate: Candidate, extras: Iterable[str] = ()) -> tuple[Requirement, ...]:
        """What it requires on the targets with these extras, after its recipe and the user's overrides."""
        key = (candidate, frozenset(extras))
        if key not in self._requires:
            lines: Sequence[str] = self.metadata(candidate).requires
            if candidate.is_source and (recipe := recipe_for(candidate.name, candidate.version)):
                declared, lines = lines, recipe.requirements(lines, candidate.version, self._cuda_major())
                self.chose_major |= lines != recipe.requirements(declared, candidate.version, None)
            found = (r for markers in self._markers for r in applicable(lines, markers, key[1]))
            self._requires[key] = self.overridden(found)
        return self._requires[key]

    def overridden(self, requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
        """These requirements, each once, with the user's overrides in the place of those on the same names."""
        if self._overrides:
            requirements = (
                o for r in requirements for o in self._overrides.get(canonicalize_name(r.name), [r])
            )
        return tuple({id(requirement): requirement for requirement in requirements}.values())

    def _cuda_major(self) -> int | None:
        return self._flavor.major if self._flavor else max(common_majors(self.targets), default=None)

    def is_gpu_package(self, candidate: Candidate) -> bool:
        """By its name or its binaries, or because it is made for one torch."""
        if is_known_gpu_name(candidate.name):
            return True
        torch = (r for r in self.requires(candidate) if canonicalize_name(r.name) == framework())
        return any(pins_exactly(r.specifier) for r in torch) or is_gpu_build(self.build(candidate))

    def glance(self, candidate: Candidate) -> Build:
        """What is known of a candidate without any request."""
        if candidate.installed:
            return self.build(candidate)
        entry = self._store.entry(candidate.artifact) if candidate.declared is None else None
        if entry is None:
            return replace(labelled_build(candidate.name, candidate.version), file=candidate.file)
        return Build(
            candidate.name,
            candidate.version,
            entry.facts,
            requires=self.overridden(applicable(entry.metadata.requires, self._markers[0])),
            uploaded=self._date(candidate),
            file=candidate.file,
            metadata=entry.metadata,
        )

    def documented(self, candidate: Candidate) -> Build | None:
        """A stand-in for a large labelled wheel that the catalog lacks."""
        if (
            candidate.is_source
            or candidate.installed
            or not candidate.version.local
            or self._store.entry(candidate.artifact)
        ):
            return None
        if not has_role(candidate.name) or self._store.size(candidate.artifact) < _LARGE:
            return None
        return known_build(candidate.name, candidate.version, self.targets[0])

    def build(self, candidate: Candidate, extras: Iterable[str] = (), *, requested: bool = False) -> Build:
        extras = frozenset(extras)
        requires = self.requires(candidate, extras)
        if candidate.installed:
            known = installed_build(candidate.installed, self._markers[0])
            return replace(known, requires=requires, requested=requested, extras=extras)
        facts = self._facts(candidate)
        known = Build(candidate.name, candidate.version, facts)
        if facts is None or facts.modules is None:
            labelled = labelled_build(candidate.name, candidate.version)
            known = labelled if labelled.facts else known
        elif candidate.version.local and (label := labelled_build(candidate.name, candidate.version).facts):
            # The label knows what the binaries do not record.
            facts = replace(facts, cuda=facts.cuda or label.cuda)
            for provider, version in {**label.built_for, **facts.built_for}.items():
                facts = facts.with_built_for(provider, version)
            known = replace(known, facts=facts)
        return replace(
            known,
            requires=requires,
            requested=requested,
            uploaded=self._date(candidate),
            file=candidate.file,
            metadata=self.metadata(candidate),
            extras=extras,
        )

    def _facts(self, candidate: Candidate) -> WheelFacts | None:
        if candidate.declared is not None:
            return None
        facts = self._store.facts(candidate.artifact, may_skip=candidate.name not in self.named)
        self.is_repeatable &= not (facts and facts.unreadable)
        return facts

    def is_cheap(self, candidate: Candidate) -> bool:
        """Whether its facts may be read on a guess."""
        small = candidate.file is not None and 0 < (candidate.file.size or 0) < _LARGE
        return small or candidate.installed is not None or self._store.entry(candidate.artifact) is not None

    def prefetch(self, candidate: Candidate) -> None:
        if self.client.http.requests:
            self.client.tasks.start(("build", candidate), partial(self.build, candidate))

    def list_ahead(self, names: Iterable[str]) -> None:
        """Read these projects' listings side by side, for a caller that will ask for them one by one."""
        for name in names:
            self.client.tasks.start(("slots", self.finder, name), partial(self.finder.slots, name))

    def stack(self, builds: Iterable[Build], *, complete: bool) -> Stack:
        complete = complete and not self.policy.no_deps
        return Stack.of(
            builds, complete=complete, planned=True, torch_history=self.torch_history, flavor=self._flavor
        )

    def judge(self, builds: Iterable[Build], *, complete: bool) -> tuple[Stack, list[Finding]]:
        """The builds as a stack, and the findings on it after --flavor and --allow."""
        stack = self.stack(builds, complete=complete)
        findings = judge(self.targets, stack)
        # A whole torch is not read for a stack that is refused anyway.
        while not failing(settle(findings, self.policy.allow)) and (
            unread := self._unread_releases(findings)
        ):
            self._asked_releases |= unread
            for candidate in self._torch_wheels():
                if str(candidate.version) in unread:
                    self._facts(candidate)
            findings = judge(self.targets, stack)
        findings += unsupported_gpus(stack, self.targets)
        if self.policy.flavor:
            findings += against_flavor(stack, self.policy.flavor)
        return stack, settle(findings, self.policy.allow)

    def assess(
        self,
        candidates: Mapping[Candidate, Collection[str]],
        requested: Collection[str],
        refusals: Callable[[list[Finding]], object],
    ) -> tuple[Stack, list[Finding]]:
        """Judge a whole stack, given with its extras. Reading ends as soon as `refusals` finds one."""
        by_name = {candidate.name: candidate for candidate in candidates}
        for candidate in candidates:
            self.prefetch(candidate)
        tried: set[object] = set()
        while True:
            builds = (
                self.build(candidate, extras, requested=candidate.name in requested)
                for candidate, extras in candidates.items()
            )
            stack, findings = self.judge(builds, complete=True)
            wants = {(f.culprit, f.want, f.subjects): f for f in findings if f.want in ("gpu-code", "files")}
            pending = [finding for key, finding in wants.items() if key not in tried]
            if not pending or refusals(findings):
                return stack, findings
            tried.update(wants)
            for finding in pending:
                self.deepen(by_name[finding.culprit or ""], finding.want, finding.subjects)

    def deepen(self, candidate: Candidate, want: Want | None, modules: Collection[str]) -> None:
        """Read a wheel's whole list of files, or the GPU code of these modules."""
        if candidate.installed or candidate.is_source or not (candidate.file and candidate.file.url):
            return
        if want == "files":
            self._store.read_all_files(candidate.artifact)
            facts = self._facts(candidate)
            self.is_repeatable &= bool(facts and facts.all_files)
        else:
            self._store.read_gpu_code(candidate.artifact, modules)

    def _unread_releases(self, findings: Iterable[Finding]) -> set[str]:
        return {f.subjects[0] for f in findings if f.want == "torch-release"} - self._asked_releases

    def _torch_wheels(self) -> Iterator[Candidate]:
        """The index's own torch releases: a private index may hold other ones than the catalog."""
        candidates = self.finder.newest_first(framework(), lambda version: not version.is_prerelease)
        # Reading a vendor's torch only to date an extension is not worth a gigabyte.
        return (candidate for candidate in candidates if not (candidate.is_source or candidate.vendor))

    def torch_history(self) -> Iterator[TorchRelease]:
        for candidate in self._torch_wheels():
            at_hand = str(candidate.version) in self._asked_releases or self._store.entry(candidate.artifact)
            facts = partial(self._store.facts, candidate.artifact) if at_hand else None
            yield TorchRelease(candidate.version, self._date(candidate), facts)

    def _date(self, candidate: Candidate) -> str | None:
        """A folder or a mirror may not know when a file was published, while the catalog does."""
        entry = (
            None
            if candidate.released or candidate.declared is not None
            else self._store.entry(candidate.artifact)
        )
        return entry.uploaded if entry else candidate.released
