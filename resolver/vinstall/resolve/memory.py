"""Plans that were made before, for as long as everything that they came from is unchanged."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from datetime import date
from functools import cache, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from packaging.version import Version

from vinstall.errors import VinstallError
from vinstall.index.client import IndexClient
from vinstall.index.listing import Release
from vinstall.knowledge.base import own_stamps
from vinstall.knowledge.recipes import has_recipe
from vinstall.model.facts import WheelFacts
from vinstall.model.findings import Evidence, Finding
from vinstall.model.flavor import Flavor
from vinstall.model.index import IndexFile
from vinstall.model.metadata import DeferredRequirement, Metadata
from vinstall.model.plan import Addition, Plan, Policy, Rejection, Request, SourceBuild
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.resolve.sources import UserIndexes
from vinstall.rules.flavor import is_known_gpu_name

if TYPE_CHECKING:
    from vinstall.environment.installed import InstalledDistribution
    from vinstall.resolve.preparer import Preparer

# Its name changes with the shape of its records.
_BUCKET = "plans-3"


class _Chosen(msgspec.Struct, array_like=True):
    name: str
    version: Version
    file: IndexFile | None
    uploaded: str | None
    requested: bool
    extras: frozenset[str]
    is_installed: bool
    facts: WheelFacts | None
    providers: list[str]
    """Those whose exports the facts had."""
    evidence: Evidence
    metadata: Metadata | None
    requires: list[tuple[str, str]]
    """Each requirement that applies: the name, and the whole line."""


class _Record(msgspec.Struct):
    """After the first four, the fields are those of a `Plan`."""

    origin: str
    listings: dict[str, int]
    chosen: list[_Chosen]
    stack_flavor: Flavor | None
    findings: tuple[Finding, ...]
    flavor: str | None
    rejected: tuple[Rejection, ...]
    held_back: tuple[str, ...]
    companions: tuple[str, ...]
    removals: tuple[str, ...]
    reinstalls: tuple[str, ...]
    by_url: frozenset[str]
    rivals: dict[str, tuple[Version, ...]]
    added: tuple[Addition, ...]
    source_builds: tuple[SourceBuild, ...]


_OF_THE_PLAN = [
    each.name for each in fields(Plan) if each.name not in ("request", "policy", "targets", "stack")
]


class Question(NamedTuple):
    request: Request
    targets: tuple[Target, ...]
    policy: Policy
    installed: list[InstalledDistribution]


class Memory:
    """One question's plan in the cache. The key holds the question, and vinstall's own code and data."""

    def __init__(self, client: IndexClient, question: Question) -> None:
        self._client, self._question = client, question
        self._key = None if client.settings.refresh else _key(question)

    def recall(self, preparer: Callable[[], Preparer]) -> Plan | None:
        """The plan that a search would find, if it was found before from the same listings.

        `preparer` is asked only for what is not stored with a plan.
        """
        if not (stored := self._key and self._client.cache.get(_BUCKET, self._key)):
            return None
        record = msgspec.json.decode(stored, type=_Record, dec_hook=lambda kind, text: kind(text))
        try:
            if not self._are_unchanged(record.listings):
                return None
            builds = [self._build(chosen, preparer) for chosen in record.chosen]
        except VinstallError:
            return None  # The search may not need what failed, and reports it if it does.
        request, targets, policy, _ = self._question
        stack = Stack.of(
            builds,
            complete=not policy.no_deps,
            planned=True,
            torch_history=lambda: preparer().torch_history(),
            flavor=record.stack_flavor,
        ).with_origin(record.origin)
        return Plan(request, policy, targets, stack, **{name: getattr(record, name) for name in _OF_THE_PLAN})

    def keep(self, plan: Plan, source: UserIndexes) -> Plan:
        """Store a plan that a search found in the listings of `source`, and give it as `recall` would."""
        # A recipe's requirements follow the major, which only a search settles.
        if not (self._key and plan.stack) or any(map(_is_built_by_recipe, plan.stack)):
            return plan
        listings = {name: _digest(releases) for name, releases in source.seen.copy().items()}
        rest: dict[str, Any] = {name: getattr(plan, name) for name in _OF_THE_PLAN}
        record = _Record(
            os.urandom(12).hex(), listings, list(map(_chosen, plan.stack)), plan.stack.flavor, **rest
        )
        if encoded := _json(record):
            self._client.cache.put(_BUCKET, self._key, encoded)
            self._client.vouch(self._claim(listings))
        return replace(plan, stack=plan.stack.with_origin(record.origin))

    def _claim(self, listings: dict[str, int]) -> str:
        return repr((sorted(listings.items()), sorted(self._question.request.indexes.items())))

    def _are_unchanged(self, listings: dict[str, int]) -> bool:
        client, request = self._client, self._question.request
        # Reading a package's own index also learns its login, which the downloads need.
        if not request.indexes and client.still_holds(self._claim(listings)):
            return True
        source, ahead = UserIndexes(client, request), iter(listings)
        for name, digest in listings.items():
            # Threads only cost time for as long as every listing comes from the cache.
            for each in ahead if client.http.requests else ():
                client.tasks.start(("recall", self, each), partial(source.listing, each))
            if _digest(source.listing(name)) != digest:
                return False
        client.vouch(self._claim(listings))
        return True

    def _build(self, chosen: _Chosen, preparer: Callable[[], Preparer]) -> Build:
        present = (each for each in self._question.installed if each.name == chosen.name)
        installed = next(present) if chosen.is_installed else None

        @cache
        def read() -> Build:
            from vinstall.resolve.candidates import Candidate

            candidate = Candidate(chosen.name, chosen.version, chosen.file, installed, chosen.uploaded)
            return preparer().build(candidate, chosen.extras, requested=chosen.requested)

        if installed:
            return replace(read(), file=chosen.file)
        exports = {provider: _DeferredExports(read, provider) for provider in chosen.providers}
        return Build(
            chosen.name,
            chosen.version,
            chosen.facts and replace(chosen.facts, exports=exports),
            chosen.evidence,
            tuple(starmap(DeferredRequirement, chosen.requires)),
            chosen.requested,
            chosen.uploaded,
            chosen.file,
            extras=chosen.extras,
            metadata=chosen.metadata,
        )


class _DeferredExports(msgspec.Struct, frozen=True):
    """A provider's symbols are too many to store with each plan, and only the judge asks for them."""

    read: Callable[[], Build]
    provider: str

    def __contains__(self, symbol: object) -> bool:
        facts = self.read().facts
        return facts is not None and symbol in facts.exports.get(self.provider, ())


def _chosen(build: Build) -> _Chosen:
    facts = None if build.installed else build.facts
    return _Chosen(
        build.name,
        build.version,
        build.file,
        build.uploaded,
        build.requested,
        build.extras,
        build.installed is not None,
        facts and facts.without_exports(),
        list(facts.exports if facts else ()),
        build.evidence,
        build.metadata,
        [(requirement.name, str(requirement)) for requirement in build.requires],
    )


def _is_built_by_recipe(build: Build) -> bool:
    return bool(build.file and not build.file.is_wheel and has_recipe(build.name))


def _key(question: Question) -> str | None:
    """None where native packages are installed: only reading them would show that they are unchanged."""
    request, targets, policy, installed = question
    if any(is_known_gpu_name(each.name) for each in installed) or any(
        each.facts().library_paths for each in installed
    ):
        return None
    present = [
        (each.name, each.version, each.metadata, each.direct_url, each.facts().files) for each in installed
    ]
    today = date.today() if request.project_date else None
    return _json((request, policy, targets, present, today, own_stamps()))


def _json(value: object) -> str | None:
    """The same text for equal values. None where it holds a file name that is no valid text."""
    try:
        return msgspec.json.encode(value, enc_hook=str, order="deterministic").decode()
    except UnicodeEncodeError:
        return None


def _digest(releases: Iterable[Release]) -> int:
    digest = 0
    for release in releases:
        digest = zlib.crc32(release.packed, digest)
    return digest
