"""Requests to the vendors' hosts. They are optional, so a failure is recorded, and a dead host is cut short."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from vinstall.errors import VinstallError
from vinstall.index.cache import Cache
from vinstall.index.network.http import Http, NetworkError, OfflineError, Reply, TransientError
from vinstall.index.network.integrity import content_range
from vinstall.index.tasks import Tasks
from vinstall.index.urls import local_path, origin, redact
from vinstall.model.index import IndexFile

T = TypeVar("T")

# How long a server may stay silent before its first answer. After that it gets the usual timeout and retries.
PATIENCE = 4.5
_LIFETIME = 600
_PAGE_LIMIT = 32 * 1024 * 1024
# A storage bucket answers 403 for what it does not hold.
_ABSENT = (403, 404, 410)
# One bad page must not cost the others, but a server that fails this often in a row is down.
_MOST_FAILURES = 8
_CONNECTIONS = 5
_BUCKET = "vendors-2"


class Answer(NamedTuple):
    status: int
    content: Any = None

    @property
    def found(self) -> bool:
        return self.status not in _ABSENT


class _Server(Struct):
    first_asked: float
    has_answered: bool = False
    is_dead: bool = False
    failures: int = 0
    """Since its last answer."""


class VendorAccess:
    """Safe to call from several threads."""

    def __init__(self, http: Http, cache: Cache) -> None:
        self._http, self._cache = http, cache
        self.tasks = Tasks()
        self._requests = http.pool(64)
        self._queues: dict[str, Tasks] = {}
        self._servers: dict[object, _Server] = {}
        self.failed_files: dict[IndexFile, str] = {}
        """Listed files that could not be read, with the reasons."""

    def queue(self, host: str) -> Tasks:
        """Each host has its own threads, so that a silent one keeps no other waiting."""
        return self._queues.get(host) or self._queues.setdefault(host, self._http.pool(_CONNECTIONS))

    def page(self, url: str, digest: Callable[[Reply], Any], accept: str = "*/*") -> Answer:
        """`digest` makes what is kept of a page, from built-in types. Raises `NetworkError`."""

        def fetch() -> Answer:
            with self._http.open(url, {"Accept": accept, "Accept-Encoding": "gzip"}) as stream:
                if stream.status in _ABSENT:
                    return Answer(stream.status)
                if stream.status != 200:
                    raise stream.refuse()
                return Answer(200, Reply(stream.url, 200, stream.headers, stream.read(_PAGE_LIMIT)))

        def read() -> Answer:
            answer = _local_page(path) if (path := local_path(url)) else self._ask(url, fetch)
            try:
                return Answer(200, digest(answer.content)) if answer.found else answer
            except ValueError as error:
                raise NetworkError(f"{redact(url)} is not a listing: {error}") from error

        return self.tasks.get(("page", url), partial(self.remembered, url, read))

    def size(self, url: str) -> Answer:
        """Whether a file is there, with its size where the server gives it. Raises `NetworkError`."""

        def fetch() -> Answer:
            with self._http.open(url, {"Range": "bytes=0-1"}) as stream:
                if stream.status in _ABSENT:
                    return Answer(stream.status)
                if stream.status not in (200, 206):
                    raise stream.refuse()
                if stream.status == 200:
                    is_page = "html" in stream.headers.get("Content-Type", "")
                    return Answer(404) if is_page else Answer(200, stream.length)
                stream.read(2)
                total = content_range(stream)[2]
                return Answer(200, total if total > 0 else None)

        def read() -> Answer:
            if path := local_path(url):
                return _local_size(path)
            return self._ask(url, fetch)

        return self.tasks.get(("size", url), partial(self.remembered, url, read))

    def confirm(self, file: IndexFile) -> IndexFile:
        """A listed file with its size, once it has answered. Raises `NetworkError`."""
        with self._blamed_on(file):
            answer = self.size(file.url)
            if not answer.found:
                raise NetworkError(f"{file.url} answered HTTP {answer.status}")
            return file._replace(size=file.size or answer.content)

    @contextmanager
    def reading(self, file: IndexFile, source: AbstractContextManager[T]) -> Iterator[T]:
        """Whatever goes wrong with this file, also in its reader, is recorded against it."""
        self.confirm(file)
        with self._blamed_on(file), source as opened:
            yield opened

    @contextmanager
    def _blamed_on(self, file: IndexFile) -> Iterator[None]:
        try:
            yield
        except VinstallError as error:
            named = file.url in error.message
            self.failed_files.setdefault(
                file, error.message if named else f"{file.filename}: {error.message}"
            )
            raise

    def remembered(self, url: str, read: Callable[[], Answer]) -> Answer:
        """What `read` gives, kept for ten minutes. Offline, an older answer will do, and none is an error."""
        if local_path(url):
            return read()
        settings, key = self._http.settings, redact(url)
        expires, stored = self._cache.get(_BUCKET, key) or (0.0, None)
        if stored and (settings.offline or (0 < expires - time.time() <= _LIFETIME and not settings.refresh)):
            return Answer(*stored)
        if settings.offline:
            raise OfflineError(url)
        answer = read()
        self._cache.put(_BUCKET, key, (time.time() + _LIFETIME, tuple(answer)))
        return answer

    def _ask(self, url: str, fetch: Callable[[], Answer]) -> Answer:
        server = self._servers.setdefault(origin(url), _Server(time.monotonic()))
        if server.is_dead or server.failures >= _MOST_FAILURES:
            raise NetworkError(f"{redact(url)} was not asked, as its server has stopped answering")
        tries, ended = count(), threading.Event()

        def attempt() -> Answer:
            try:
                return fetch()
            except TransientError as error:
                # A blocked host fails at once, and every time.
                if next(tries) and not server.has_answered and error.wait is None:
                    raise NetworkError(error.message) from None
                raise

        def request() -> Answer:
            try:
                answer = self._http.retrying(attempt)
                server.has_answered, server.failures = True, 0
                return answer
            except NetworkError:
                server.failures += 1
                raise
            finally:
                ended.set()

        # A socket's timeout covers neither a name lookup nor an answer that drips, so a thread does the waiting.
        self._requests.start(request, request)
        settings = self._http.settings
        limit = time.monotonic() + PATIENCE + settings.timeout * (settings.retries + 1)
        while not ended.wait(0.05):
            self._http.check_open()
            if not server.has_answered and time.monotonic() > server.first_asked + PATIENCE:
                server.is_dead = True
            if server.is_dead or time.monotonic() > limit:
                raise NetworkError(f"{redact(url)} did not answer in time")
        return self._requests.get(request, request)


def vendor_host(file: IndexFile) -> str:
    """`IndexFile.vendor` is the host's title, then `/cu126` where only the page tells the flavor."""
    return (file.vendor or "").partition("/")[0]


def _local_size(path: Path) -> Answer:
    try:
        return Answer(200, path.stat().st_size)
    except OSError:
        return Answer(404)


def _local_page(path: Path) -> Answer:
    """A mirror on disk: the page, its folder's index.html, or else that folder's files."""
    from html import escape

    path = path.absolute()
    page = path if path.is_file() else path / "index.html"
    try:
        if page.is_file():
            body = page.read_bytes()
        else:
            body = "".join(f'<a href="{escape(each.as_uri())}">' for each in sorted(path.iterdir())).encode()
    except (FileNotFoundError, NotADirectoryError):
        return Answer(404)
    except OSError as error:
        raise NetworkError(f"cannot read {path}: {error.strerror}") from error
    return Answer(200, Reply(page.as_uri(), 200, {}, body))
