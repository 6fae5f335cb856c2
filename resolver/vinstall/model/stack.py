"""What the judge looks at: a set of builds, wherever they came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.model.facts import Module, WheelFacts
from vinstall.model.findings import Evidence
from vinstall.model.flavor import Flavor
from vinstall.model.index import IndexFile
from vinstall.model.metadata import Metadata
from vinstall.model.specifiers import UNKNOWN_VERSION

if TYPE_CHECKING:
    from vinstall.environment.installed import InstalledDistribution

# The smallest lock file of a GPU stack, that of torch, is five times as long.
LONGEST_PLAIN_REQUEST = 5


@dataclass(frozen=True, eq=False)
class Build:
    name: str
    """Normalised."""
    version: Version
    facts: WheelFacts | None = None
    """None where nothing is known but the name and the version."""
    evidence: Evidence = "binary"
    """Where `facts` came from."""
    requires: tuple[Requirement, ...] = ()
    """The declared requirements that apply on the target, with the extras in use."""
    requested: bool = False
    uploaded: str | None = None
    file: IndexFile | None = None
    installed: InstalledDistribution | None = None
    """Set where the build is the one on disk."""
    extras: frozenset[str] = frozenset()
    """Those that were asked for, where that is known."""
    metadata: Metadata | None = None
    """All that it declares, for the extras that are not in use."""

    def __str__(self) -> str:
        return self.name if self.version == UNKNOWN_VERSION else f"{self.name} {self.version}"

    @property
    def modules(self) -> tuple[Module, ...]:
        return (self.facts.modules if self.facts else None) or ()


class TorchRelease(NamedTuple):
    version: Version
    uploaded: str | None
    facts: Callable[[], WheelFacts | None] | None
    """Decodes facts that are at hand. None where the wheel has not been read: the judge then asks for it."""


@dataclass(frozen=True, eq=False)
class Stack:
    builds: dict[str, Build] = field(default_factory=dict)
    complete: bool = True
    """False where packages may be present without being listed, so that an absence proves nothing."""
    system_libraries: frozenset[str] = frozenset()
    """Sonames that the loader finds outside the builds, such as conda's or a system toolkit's."""
    planned: bool = False
    """Not installed yet, so a mere hazard is refused. In an environment that exists, it is a warning."""
    torch_history: Callable[[], Iterable[TorchRelease]] | None = None
    """Lists the torch releases that an extension may have been built for, newest first; by default the catalog's."""
    flavor: Flavor | None = None
    """The CUDA that additions should be for, where the builds leave that open."""
    origin: str | None = field(default=None, init=False)
    """Names this very content, as a key for what is derived from it. A changed copy has none."""

    @classmethod
    def of(
        cls,
        builds: Iterable[Build],
        *,
        complete: bool = True,
        system_libraries: Iterable[str] = (),
        planned: bool = False,
        torch_history: Callable[[], Iterable[TorchRelease]] | None = None,
        flavor: Flavor | None = None,
    ) -> Stack:
        by_name = {build.name: build for build in sorted(builds, key=lambda build: build.name)}
        return cls(by_name, complete, frozenset(system_libraries), planned, torch_history, flavor)

    def with_origin(self, origin: str) -> Stack:
        named = replace(self)
        object.__setattr__(named, "origin", origin)
        return named

    def __iter__(self) -> Iterator[Build]:
        return iter(self.builds.values())

    def __contains__(self, name: str) -> bool:
        return name in self.builds

    def get(self, name: str) -> Build | None:
        return self.builds.get(name)

    @cached_property
    def required(self) -> dict[str, list[tuple[Build, Requirement]]]:
        """Who requires each name, and how."""
        parents: dict[str, list[tuple[Build, Requirement]]] = {}
        for build in self:
            for requirement in build.requires:
                if (name := canonicalize_name(requirement.name)) != build.name:
                    parents.setdefault(name, []).append((build, requirement))
        return parents

    @cached_property
    def _is_lock_file(self) -> bool:
        return sum(build.requested for build in self) > max(LONGEST_PLAIN_REQUEST, 0.9 * len(self.builds))

    def stands_alone(self, build: Build) -> bool:
        """Whether it is wanted for its own sake. A lock file requests everything, even mere dependencies."""
        return build.requested and not (self._is_lock_file and build.name in self.required)

    def closure_of(self, *builds: Build) -> list[Build]:
        """These builds, and all that they require, however indirectly."""
        reached, seen = list(builds), {build.name for build in builds}
        for member in reached:
            for name in map(canonicalize_name, (requirement.name for requirement in member.requires)):
                if name in self.builds and name not in seen:
                    seen.add(name)
                    reached.append(self.builds[name])
        return reached
