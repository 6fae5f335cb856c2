"""The releases of a project on the user's indexes."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from vinstall.errors import InputError
from vinstall.index import links, listing
from vinstall.index.cache import Cache, are_unchanged, cache_directory
from vinstall.index.config.uv import ranked_index
from vinstall.index.hashes import with_url_hash
from vinstall.index.listing import Release
from vinstall.index.network.http import Http, NetworkError, Reply
from vinstall.index.network.remote import Budget, Bytes, open_bytes
from vinstall.index.network.vendor_access import VendorAccess
from vinstall.index.urls import local_path, redact
from vinstall.model.index import ABSENT, FIRST_MATCH, IndexFile, IndexSettings, RankedIndex
from vinstall.progress import Progress

Rows = list[tuple[Any, ...]]

# PyPI's own lifetime for a listing; a server may ask for less.
_LIFETIME = 600
# Each name changes with the shape of its records.
_LISTINGS, _CLAIMS = "listings", "claims-1"


class IndexClient:
    def __init__(self, settings: IndexSettings, progress: Progress | None = None) -> None:
        self.settings = settings
        self.progress = progress or Progress()
        self.http = Http(settings)
        self.cache = Cache(cache_directory())
        self.tasks = self.http.pool(12)
        self.vendor_access = VendorAccess(self.http, self.cache)
        self.budget = Budget(settings.scan_budget)
        self.used_stored_listing = False
        """Some listing came from the cache unchecked, so it may lack the latest upload."""
        self._pages = Cache(cache_directory())
        self._expiries: list[float] = []
        """Of every page that was read. A folder may change at any moment, so it counts as expired."""

    def __enter__(self) -> IndexClient:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self, *, wait: bool = True) -> None:
        """End every thread and connection. Without `wait`, the threads end by themselves a moment later."""
        self.http.close(wait=wait)

    def listing(self, name: str) -> list[Release]:
        """A project's releases, newest first; under uv's unsafe-first-match, one index after the other.

        An unreachable source is an error, not an absence.
        """
        return self.tasks.get(("listing", name), lambda: self._listing(name))

    def listing_at(self, index: str, name: str) -> list[Release]:
        """A project's releases on this one index, as for `[tool.uv.sources]`. It may be a page or folder of files."""

        def read() -> list[Release]:
            self.http.learn_login(index)
            path = local_path(index)
            if index.endswith((".html", ".htm")) or (path and not (path / name).is_dir()):
                return self._linked_releases(index, name) or []
            return self._project_page(index, name, ranked_index(index).absent) or []

        return self.tasks.get(("listing", name, index), read)

    def vouch(self, claim: str) -> None:
        """Record that `claim` is true of the listings that were read so far."""
        if self._expiries and (expires := min(self._expiries)):
            self.cache.put(_CLAIMS, f"{claim} {self.settings}", (expires, self._pages.checksums.copy()))

    def still_holds(self, claim: str) -> bool:
        """Whether it was vouched for, and the same listings would be used again. This is faster than reading them."""
        expires, checksums = self.cache.get(_CLAIMS, f"{claim} {self.settings}") or (0.0, {})
        return bool(checksums) and self._may_use(expires) and are_unchanged(checksums)

    def _may_use(self, expires: float) -> bool:
        return self.settings.offline or (0 < expires - time.time() <= _LIFETIME and not self.settings.refresh)

    def open(self, file: IndexFile) -> AbstractContextManager[Bytes]:
        source = open_bytes(self.http, file, self.budget, self.progress)
        return self.vendor_access.reading(file, source) if file.vendor else source

    def served_metadata(self, file: IndexFile, limit: int) -> bytes | None:
        """A wheel's `.metadata`. None where it is missing or damaged, so that the wheel must be read."""
        if not file.has_metadata or local_path(file.url):
            return None
        address, mark, query = file.url.partition("?")
        url, body = f"{address}.metadata{mark}{query}", b""
        if file.vendor:
            with suppress(NetworkError):  # Reading the wheel then shows whether the vendor is down.
                body = self.vendor_access.page(url, lambda reply: reply.body[: limit + 1]).content or b""
        elif (reply := self.http.get(url, limit=limit)).status == 200:
            body = reply.body
        is_sound = hashlib.sha256(body).hexdigest().startswith((file.metadata_digest or "").lower())
        return body if 0 < len(body) <= limit and is_sound else None

    def _listing(self, name: str) -> list[Release]:
        settings = self.settings
        holders = self._holders(name)
        pooled_links = [
            link for link in settings.find_links if RankedIndex(link, flat=True) not in settings.ranked
        ]
        pooled = [
            next(holders, []),
            *(self._project_page(index, name) or [] for index in settings.pooled_extras),
            *(self._linked_releases(link, name) or [] for link in pooled_links),
        ]
        releases = listing.merge(name, pooled)
        return listing.in_turn(releases, holders) if settings.strategy == FIRST_MATCH else releases

    def _holders(self, name: str) -> Iterator[list[Release]]:
        """The ranked indexes that know the name, then the main one. Each is asked only in its turn."""
        for url, flat, absent in self.settings.ranked:
            releases = self._linked_releases(url, name) if flat else self._project_page(url, name, absent)
            if releases is not None:
                yield releases
        if self.settings.index_url:
            yield self._project_page(self.settings.index_url, name) or []

    def _project_page(
        self, index: str, name: str, absent: tuple[int, ...] | None = None
    ) -> list[Release] | None:
        """None where the index does not know the name. A page with no usable file does know it."""
        if root := local_path(index):
            if not root.is_dir() and index == self.settings.index_url:
                raise NetworkError(f"the index {index} does not exist", "Check --index-url.")
            rows = self._folder(root / name)
            return listing.group(name, rows) if rows or (root / name).is_dir() else None
        stored = self._page(f"{index.rstrip('/')}/{name}/", name, absent)
        return None if stored is None else list(map(Release._make, stored))

    def _linked_releases(self, location: str, name: str) -> list[Release] | None:
        def read() -> Rows:
            if path := local_path(location):
                return self._folder(path, prefer_page=False)
            if links.filename_of(location).endswith(links.ARCHIVE_SUFFIXES):
                file = IndexFile(links.filename_of(location), links.absolute(location, ""))
                return [tuple(with_url_hash(file, location))]
            return self._page(location, None, ()) or []

        files = self.tasks.get(("links", location), lambda: listing.by_project(read()))
        return listing.group(name, files.get(name, ())) or None

    def _folder(self, path: Path, *, prefer_page: bool = True) -> Rows:
        self._expiries.append(0.0)
        return _local_rows(path, prefer_page=prefer_page)

    def _page(self, url: str, project: str | None, absent: tuple[int, ...] | None) -> Rows | None:
        """A project's releases, or a page of links' files.

        None for a status in `absent`. Without that list, for whatever seems to say "not here".
        """
        key = f"{redact(url)} {absent}"
        record = self._pages.get(_LISTINGS, key)
        expires, etag, stored = record or (0.0, None, None)
        content: Rows | None = stored
        if record and self._may_use(expires):
            self._expiries.append(expires)
            self.used_stored_listing = True
            return content
        reply = self.http.get(url, {"Accept": listing.ACCEPT, **({"If-None-Match": etag} if etag else {})})
        if self._seems_absent(url, reply) if absent is None else reply.status in absent:
            content = None
        elif reply.status == 200:
            content = _content(reply, project)
        elif reply.status != 304 or not record:
            raise self.http.refusal(reply.url, reply.status)
        etag = reply.headers.get("ETag", etag if reply.status == 304 else None)
        self._expiries.append(expires := time.time() + _lifetime(reply.headers))
        self._pages.put(_LISTINGS, key, (expires, etag, content))
        return content

    def _seems_absent(self, url: str, reply: Reply) -> bool:
        """A storage bucket, such as PyTorch's, answers 403 for a name that it does not hold."""
        if reply.status != 403 or self.http.has_login(url):
            return reply.status in ABSENT
        is_extra = any(url.startswith(f"{index.rstrip('/')}/") for index in self.settings.extra_index_urls)
        return is_extra or b"<Code>AccessDenied</Code>" in reply.body


def _content(reply: Reply, project: str | None) -> Rows:
    try:
        rows = listing.parse_page(reply.body, reply.headers.get("Content-Type", ""), reply.url, project)
    except links.NotAListingError as error:
        raise NetworkError(
            f"{reply.url} is not a package listing: {error}",
            "Check the index URL, its credentials and the proxy.",
        ) from error
    return rows if project is None else list(map(tuple, listing.group(project, rows)))


def _lifetime(headers: Mapping[str, str]) -> int:
    control = headers.get("Cache-Control", "")
    if "no-cache" in control or "no-store" in control:
        return 0
    asked = re.search(r"max-age=(\d{1,9})", control)
    return min(int(asked[1]), _LIFETIME) if asked else _LIFETIME


def _local_rows(path: Path, *, prefer_page: bool = True) -> Rows:
    path = path.absolute()
    page = path / "index.html" if prefer_page else path
    try:
        if page.suffix in (".html", ".htm"):
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                return listing.parse_page(page.read_bytes(), "text/html", page.as_uri())
        return listing.local_rows(path)
    except (OSError, links.NotAListingError) as error:
        raise InputError(f"cannot list the packages in {path}: {error}", "Check the path.") from error
