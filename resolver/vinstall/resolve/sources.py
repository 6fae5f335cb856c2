"""Where the candidates of a search come from."""

from __future__ import annotations

from typing import Protocol

from packaging.version import Version

from vinstall.index import listing
from vinstall.index.client import IndexClient
from vinstall.index.listing import Release
from vinstall.model.index import IndexFile
from vinstall.model.plan import Request


class CandidateSource(Protocol):
    """Where builds come from: the user's indexes, the vendors' or the catalog."""

    def listing(self, name: str) -> list[Release]:
        """A project's releases, the most preferred first."""


class VendorBuilds(CandidateSource, Protocol):
    def builds(self, name: str, version: Version) -> list[IndexFile]:
        """What they keep under one release's own address. Asked only when the other builds have lost."""


class UserIndexes:
    """The user's indexes as a `CandidateSource`, with a lock's files and each package's own index in their place."""

    def __init__(self, client: IndexClient, request: Request) -> None:
        self._client, self._request = client, request
        self.seen: dict[str, list[Release]] = {}
        """Every listing that was asked for."""

    def listing(self, name: str) -> list[Release]:
        if name in self._request.files:
            return listing.group(name, self._request.files[name])
        index = self._request.indexes.get(name)
        self.seen[name] = self._client.listing_at(index, name) if index else self._client.listing(name)
        return self.seen[name]
