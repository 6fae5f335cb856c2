"""constraints.txt, and the care that every written file takes with comments and with what it replaces."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from vinstall.errors import InputError
from vinstall.files import decode_text
from vinstall.index.secrets import hide_secrets, public_url
from vinstall.model.plan import Constraint, Guard
from vinstall.signature import SIGNATURE, written_by_vinstall
from vinstall.text import one_line


def comment(text: str) -> str:
    """One line, in ASCII since old pip decodes by locale. A last backslash would swallow the next line."""
    line = one_line(hide_secrets(text)).encode("ascii", "backslashreplace").decode().rstrip()
    return f"# {line}." if line.endswith("\\") else f"# {line}".rstrip()


def header(lines: Iterable[str]) -> list[str]:
    # pip obeys a `coding:` in the first two lines, so no outside text may stand there.
    return [SIGNATURE, "# The next run replaces this file.", *map(comment, lines)]


def constraint_text(constraint: Constraint) -> str:
    specifier = constraint.specifier.strip()
    if specifier.startswith("@"):
        return f"{constraint.name} @ {public_url(specifier[1:].strip())}"
    return constraint.name + "".join(specifier.split())


def render_guard(guard: Guard, header_lines: Iterable[str]) -> str:
    sections = {
        "The plan": list(map(_line, guard.pins)),
        "Bounds, so that a later install gets builds that fit": list(map(_line, guard.bounds)),
        "Forbidden: no version is below 0": list(map(_line, guard.bans)),
    }
    lines = header(header_lines)
    for title, entries in sections.items():
        if entries:
            lines += ["", comment(title), *entries]
    return "\n".join([*lines, ""])


def _line(constraint: Constraint) -> str:
    text = constraint_text(constraint)
    return f"{text}  {comment(constraint.reason)}" if constraint.reason else text


def check_replaceable(path: Path, *, force: bool) -> None:
    """Refuse to lose somebody else's file. Call it before slow work too, to fail early."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder", "Give -o a file name.")
    if not os.path.isdir(path.parent):
        raise InputError(f"the folder of {path} does not exist", "Create it, or give -o another place.")
    if force or not os.path.isfile(path):
        return
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        start = b"unreadable"
    if start.startswith(SIGNATURE.encode()):
        return
    if (beginning := decode_text(start)) and not written_by_vinstall(beginning):
        raise InputError(
            f"{path} exists, and vinstall did not write it",
            "Give -o another name, or --force to replace it. To obey it as well, add -c with its name.",
        )
