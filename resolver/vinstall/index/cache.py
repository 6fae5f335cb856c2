"""A cache of small records, one file each.

Files are replaced by rename and carry a checksum, so no lock is needed, on NFS or with many runs at once.
A cache that is missing, read-only, damaged or of another format only costs time.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
_FORMAT = "records-v1"
_OWN_FOLDER = re.compile(r"(records|toolkits|builds)-v\d+|repair-[0-9a-f]{12}")
_MARSHAL_VERSION = 4


def cache_directory() -> Path | None:
    """None where there is no home directory to keep one in."""
    if chosen := os.environ.get("VINSTALL_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "vinstall") if os.path.isabs(base) else None


def own_folders(directory: Path) -> list[Path]:
    """What vinstall keeps in a cache directory, in any format. The directory may hold other things too."""
    return sorted(path for path in directory.glob("*") if _OWN_FOLDER.fullmatch(path.name) and path.is_dir())


class Cache:
    def __init__(self, directory: Path | None) -> None:
        self._root = str(directory / _FORMAT) if directory else None
        self.checksums: dict[str, bytes] = {}
        """Of each record that was read or written, by its path."""

    def get(self, bucket: str, key: str) -> Any:
        """The stored value, or None."""
        if self._root is None:
            return None
        try:
            with open(path := self._path(bucket, key), "rb") as file:
                checksum, body = file.read(4), file.read()
            self.checksums[path] = checksum
            return marshal.loads(body) if checksum == _checksum(body) else None
        except (OSError, ValueError, EOFError, TypeError):
            return None

    def put(self, bucket: str, key: str, value: Any) -> None:
        """`value` is made of built-in types only."""
        if self._root is None:
            return
        path = self._path(bucket, key)
        scratch = f"{path}.{os.urandom(4).hex()}.tmp"
        body = marshal.dumps(value, _MARSHAL_VERSION)
        self.checksums[path] = checksum = _checksum(body)
        try:
            if not os.path.isdir(os.path.dirname(path)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(scratch, "wb") as file:
                file.write(checksum + body)
            os.replace(scratch, path)
        except OSError:
            with suppress(OSError):
                os.unlink(scratch)

    def _path(self, bucket: str, key: str) -> str:
        return f"{self._root}/{bucket}/{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:32]}"


def remembered(bucket: str, key: str | None, work: Callable[[], _T]) -> _T:
    """The result of `work`, which is done once for each key. It is made of built-in types only."""
    if key is None:
        return work()
    cache = Cache(cache_directory())
    result: _T | None = cache.get(bucket, key)
    if result is None:
        cache.put(bucket, key, result := work())
    return result


def are_unchanged(checksums: Mapping[str, bytes]) -> bool:
    """Whether these records are still stored as they were. It reads only their first bytes."""
    try:
        for path, checksum in checksums.items():
            with open(path, "rb", buffering=0) as file:
                if file.read(4) != checksum:
                    return False
    except OSError:
        return False
    return True


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
