"""GET with credentials, redirects, retries and limits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from vinstall.errors import UnfinishedError
from vinstall.index.network.logins import Logins
from vinstall.index.tasks import Tasks
from vinstall.index.urls import redact, redact_malformed, with_plus_escaped
from vinstall.model.index import IndexSettings

if TYPE_CHECKING:
    import urllib3

    from vinstall.index.network.transport import Transport

T = TypeVar("T")

PAGE_LIMIT = 256 * 1024 * 1024
_CHUNK = 1024 * 1024
_LONGEST_WAIT = 30.0
_LONGEST_PAUSE = 5.0
# 501 is how some stores refuse a kind of range.
_LASTING_SERVER_ERRORS = (501, 505)
_PROXY_LOGIN = "Give the proxy's credentials in its URL."


class NetworkError(UnfinishedError):
    """A server could not be reached, or its answer is unusable."""


class TransientError(NetworkError):
    """Worth another try."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message, "Check the network, the index URL and the proxy, then run it again.")
        self.wait = wait


class OfflineError(NetworkError):
    def __init__(self, url: str) -> None:
        super().__init__(
            f"{redact(url)} is not in the cache",
            "Run it once without --offline, and without uv's `offline` setting.",
        )


class Reply(Struct, frozen=True):
    url: str
    """After redirects, without credentials or a redirect's query."""
    status: int
    headers: Mapping[str, str]
    body: bytes


class Stream:
    """A response whose body has not been read."""

    def __init__(self, http: Http, url: str, raw: urllib3.BaseHTTPResponse) -> None:
        self.url = url
        self.status = raw.status
        self.headers: Mapping[str, str] = raw.headers
        self.length: int | None = raw.length_remaining
        self._http = http
        self._raw = raw

    def chunks(self) -> Iterator[bytes]:
        from vinstall.index.network.transport import FAILURES

        try:
            self._raw.enforce_content_length = True  # type: ignore[attr-defined]
            # Some servers call a .tar.gz file's own compression an encoding.
            for chunk in self._raw.stream(_CHUNK, decode_content=not _is_gzip_file(self.url)):
                self._http.check_open()
                self._http.count(size=len(chunk))
                yield chunk
        except FAILURES as error:
            raise TransientError(f"the answer from {self.url} broke off: {_cause(error)}") from error

    def read(self, limit: int) -> bytes:
        total, parts = 0, []
        if (self.length or 0) <= limit:
            for chunk in self.chunks():
                total += len(chunk)
                if total > limit:
                    break
                parts.append(chunk)
            else:
                return b"".join(parts)
        raise NetworkError(f"{self.url} is over the limit of {limit >> 20} MB", "Check the index URL.")

    def refuse(self) -> NetworkError:
        return self._http.refusal(self.url, self.status)


class Http:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self.requests = 0
        self.bytes_read = 0
        self._lock = threading.Lock()
        self._transport: Transport | None = None
        self._logins = Logins(settings)
        self._closed = threading.Event()
        self._pools: list[Tasks] = []

    def pool(self, threads: int) -> Tasks:
        """Threads for work that makes requests. They end with `close`."""
        self._pools.append(tasks := Tasks(threads))
        return tasks

    def close(self, *, wait: bool = True) -> None:
        """Refuse further requests, break off those under way, and wait for the pools' threads."""
        self._closed.set()
        if self._transport:
            self._transport.close()
        for tasks in self._pools:
            tasks.close(wait=wait)

    def check_open(self) -> None:
        if self._closed.is_set():
            raise UnfinishedError("the session is closed", "Open a new one.")

    def pause(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def learn_login(self, url: str) -> None:
        """Use the URL's credentials for requests to its origin."""
        self._logins.learn(url)

    def has_login(self, url: str) -> bool:
        return self._logins.find(url) is not None

    def refusal(self, url: str, status: int) -> NetworkError:
        if status == 407:
            hint = _PROXY_LOGIN
        elif status not in (401, 403):
            hint = "Check the index URL, or run it again with --refresh."
        elif self.has_login(url):
            hint = "The credentials were refused. Check them in the index URL or in ~/.netrc."
        elif self._logins.uses_keyring:
            hint = (
                "The keyring has no login for it. Name the user in the index URL, or add one to the keyring."
            )
        else:
            hint = "Give credentials in the index URL or in ~/.netrc, or set keyring-provider to subprocess."
        return NetworkError(f"{url} answered HTTP {status}", hint)

    def count(self, *, requests: int = 0, size: int = 0) -> None:
        with self._lock:
            self.requests += requests
            self.bytes_read += size

    def get(self, url: str, headers: Mapping[str, str] | None = None, limit: int = PAGE_LIMIT) -> Reply:
        def attempt() -> Reply:
            encoding = "identity" if _is_gzip_file(url) else "gzip"
            with self.open(url, {"Accept-Encoding": encoding, **(headers or {})}) as stream:
                return Reply(stream.url, stream.status, stream.headers, stream.read(limit))

        return self.retrying(attempt)

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Repeat after a `TransientError`. urllib3's own retries end with the headers, and a body can fail too."""
        for failures in range(self.settings.retries):
            try:
                return attempt()
            except TransientError as error:
                if error.wait is not None and error.wait > _LONGEST_WAIT:
                    message = f"{error.message}, and asks for a wait of {error.wait:.0f} s"
                    raise NetworkError(message, "Run it again after that time.") from error
                pause = min(0.1 * 3 ** min(failures, 9), _LONGEST_PAUSE)
                self.pause(pause if error.wait is None else error.wait)
        return attempt()

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str] | None = None) -> Iterator[Stream]:
        """One try. Failures that may pass are `TransientError`s, for `retrying`."""
        if self.settings.offline:
            raise OfflineError(url)
        self.check_open()
        self.learn_login(url)
        url, raw = self._send(redact(url), headers or {})
        try:
            if raw.status in (408, 429) or (raw.status >= 500 and raw.status not in _LASTING_SERVER_ERRORS):
                wait = _retry_after(raw.headers.get("Retry-After"))
                raise TransientError(f"{url} answered HTTP {raw.status}", wait)
            yield Stream(self, url, raw)
        finally:
            _finish(raw)

    def _send(self, url: str, headers: Mapping[str, str]) -> tuple[str, urllib3.BaseHTTPResponse]:
        from vinstall.index.network.transport import FAILURES, Transport

        with self._lock:
            if not self._transport:
                self._transport = Transport(self.settings, self._logins, partial(self.count, requests=1))
        try:
            response = self._transport.get(with_plus_escaped(url), headers)
        except (*FAILURES, ValueError) as error:
            failed = getattr(getattr(error, "request", None), "url", url)
            # Without its cause, whose text -v would show with the proxy's password in it.
            raise _unreachable(failed.partition("?")[0], error) from None
        # A store's signed link holds its secret in the query.
        return response.url.partition("?")[0] if response.history else url, response.raw


def _is_gzip_file(url: str) -> bool:
    return url.partition("?")[0].endswith((".gz", ".tgz"))


def _finish(raw: urllib3.BaseHTTPResponse) -> None:
    """A body that was read to its end has already given its connection back; any other must not be reused."""
    if raw.length_remaining == 0:
        raw.drain_conn()  # A 304 or a redirect: reading its empty body saves the next request a handshake.
    raw.close()
    raw.release_conn()


def _unreachable(url: str, error: Exception) -> NetworkError:
    cause = _cause(error)
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return NetworkError(
            f"the certificate of {url} is not trusted: {cause}",
            "Pass your organisation's bundle with --cert, or set `cert` in pip's configuration.",
        )
    if type(error).__name__ == "TooManyRedirects":
        return NetworkError(f"{url} redirects more than 30 times", "Check the index URL.")
    if type(error).__name__ == "InvalidSchema" and "SOCKS" not in cause:
        return NetworkError(f"cannot fetch {url}: {cause}", "Use an http, https or file URL.")
    if "SOCKS" in cause and "Missing" in cause:
        return NetworkError(
            f"cannot reach {url}: the proxy is a SOCKS proxy",
            "Install PySocks into vinstall's environment, or pass an HTTP proxy with --proxy.",
        )
    if "Tunnel connection failed: 407" in cause:
        return NetworkError(f"cannot reach {url}: the proxy answered HTTP 407", _PROXY_LOGIN)
    route = " through the proxy" if "Proxy" in type(error).__name__ else ""
    return TransientError(f"cannot reach {url}{route}: {cause}")


def _cause(error: BaseException) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return redact_malformed(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _retry_after(header: str | None) -> float | None:
    import urllib3

    with suppress(urllib3.exceptions.InvalidHeader, OverflowError, ValueError):
        return urllib3.Retry().parse_retry_after(header or "")
    return None
