"""The releases in which packages gained or lost a name, from `constraints/interfaces.toml`."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from vinstall.knowledge.tables import typed_table


class Interfaces(Struct, frozen=True, forbid_unknown_fields=True):
    added: dict[str, dict[str, tuple[str, ...]]]
    always: frozenset[str]
    removed: dict[str, dict[str, tuple[str, ...]]]


class Change(NamedTuple):
    name: str
    package: str
    release: str
    is_added: bool

    @property
    def bound(self) -> str:
        """What the releases that have the name satisfy."""
        return (">=" if self.is_added else "<") + self.release


def change_of(path: str) -> Change | None:
    """The entry for a dotted name, or else for the nearest module above it."""
    table = typed_table("interfaces", Interfaces)
    changes = (
        Change(name, package, release, packages is table.added)
        for packages in (table.added, table.removed)
        for package, releases in packages.items()
        for release, names in releases.items()
        for name in names
        if f"{path}.".startswith(f"{name}.")
    )
    return max(changes, key=lambda change: len(change.name), default=None)


def is_in_every_release(path: str) -> bool:
    return path in typed_table("interfaces", Interfaces).always
