"""Replace a file that vinstall wrote, without losing what somebody added to it."""

from __future__ import annotations

import hashlib
import os
from itertools import count
from pathlib import Path

from vinstall.files import decode_text, write_atomic
from vinstall.signature import written_by_vinstall

_MARK = "# Checksum of the lines above: "


def write_keeping_edits(path: Path, text: str) -> Path | None:
    """Write `text` and its checksum. Where the old file may have been edited, return the copy that is kept of it."""
    old = path.read_bytes() if path.is_file() else b""
    new, kept = f"{text}{_MARK}{_checksum(text)}\n".encode(), None
    if old == new:
        path.touch()
        return None
    if old and _may_be_edited(decode_text(old), text):
        names = (path.with_name(f"{path.name}.edited{number or ''}") for number in count())
        kept = next(name for name in names if not os.path.lexists(name))
        kept.write_bytes(old)
    write_atomic(path, new)
    return kept


def _may_be_edited(old: str, new: str) -> bool:
    """A file of an earlier release, or one saved from `-o -`, has no checksum to tell by."""
    body, _, recorded = old.rpartition(_MARK)
    return (
        written_by_vinstall(old) and recorded.strip() != _checksum(body) and _checksum(old) != _checksum(new)
    )


def _checksum(text: str) -> str:
    """Git's and editors' changes to line ends are no edit."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:12]
