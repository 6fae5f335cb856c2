"""Split a thread into the environments in it, so that no two people's packages are judged together."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field

from packaging.version import Version

from vinstall.knowledge.gpus import find_gpu
from vinstall.knowledge.reports import report_knowledge
from vinstall.reports.parsing.clues import Field, Listing, same_build
from vinstall.reports.parsing.symptoms import Symptom

Clue = Field | Listing | Symptom
_HANDLE = r"(?<![\w-])@?([A-Za-z][\w-]{0,38})"
_NEW_POST = re.compile(
    rf"{_HANDLE}(?: \(?(?:Author|Contributor|Member|Collaborator)\)?)? (?:commented|wrote|replied)"
    r"(?: on\b| ?:| \d| [A-Z][a-z]{2} \d| last| yesterday|(?= ?\n))"
    rf"|{_HANDLE} \u00b7 (?:comment|description) \u00b7"
    rf"|(?:[Cc]omment|[Rr]eply|[Pp]osted) (?:by|from) {_HANDLE}|\bauthor: {_HANDLE}"
    r"|(?<!\S)@([\w-]{1,39})(?: said| says| writes)?:"
    r"|(?:^|\n)(?:#+ )?((?:User|Person|Reporter|Comment|Reply|Machine|Environment|Report) #?(?:\d+|[A-Z]))\b"
)
_ANOTHER_PERSON = re.compile(
    r"(?i:\bsame (?:here|(?:issue|problem|error|bug|thing) (?:here|for me|on|with))|\bme too\b"
    r"|\b(?:I|we)(?:'m|'re| am| are)? (?:also|too) (?:see|get|hit|hav|run|fac)|\bworks (?:fine )?for me\b"
    r"|\bI (?:have|get|see|hit|got) the same\b|\bhere(?: is|'s) mine\b|\bmine (?:is|works)\b)|(?<!\S)\+1(?![\w.])"
)
_RULE = re.compile(
    r"(?<!\S)(?:-{3,5}|\*{3}|_{3})(?!\S)|(?<!\S)#{2,4} (?=Your current env|Versions|System Info|Env)"
)
_WHOLE = ("list", "relevant", "untitled")
# The gap between neighbouring lines of one collect_env, whose lines doctor mostly skips.
_ADJACENT = 400


@dataclass
class Part:
    """The clues of one environment."""

    clues: list[Clue] = field(default_factory=list)
    author: str = ""
    _firm: dict[str, tuple[int, str | Version]] = field(default_factory=dict)
    _said: set[tuple[str, str]] = field(default_factory=set)
    _lists: list[Listing] = field(default_factory=list)

    @classmethod
    def of(cls, clues: list[Clue], author: str) -> Part:
        part = cls(author=author)
        for clue in clues:
            part.add(clue)
        return part

    def add(self, clue: Clue) -> None:
        self.clues.append(clue)
        if isinstance(clue, Field) and clue.firm:
            self._firm[clue.name] = clue.at, clue.value
        elif isinstance(clue, Listing) and clue.firm and clue.kind != "conda":
            self._firm.update({f"package {name}": (clue.at, v) for name, v in clue.versions.items()})
            if clue.kind in _WHOLE:
                self._lists.append(clue)
        self._said.update(_statements(clue))

    def contradicted_at(self, clue: Clue) -> int | None:
        """Where this environment last said something that `clue` cannot stand beside."""
        places = []
        if isinstance(clue, Field) and clue.firm and clue.name in self._firm:
            at, value = self._firm[clue.name]
            if _differ(clue.name, str(value), clue.value):
                places.append(at)
        elif isinstance(clue, Listing) and clue.firm and clue.kind != "conda":
            for name, version in clue.versions.items():
                at, known = self._firm.get(f"package {name}", (0, version))
                if isinstance(known, Version) and not same_build(known, version):
                    places.append(at)
            if clue.kind in _WHOLE and self._lists and not _compatible(self._lists[-1], clue):
                places.append(self._lists[-1].at)
        return max(places, default=None)

    def repeats(self, clue: Clue, before: int) -> bool:
        statements = _statements(clue)
        return bool(statements & self._said) and any(
            statements & _statements(other) for other in self.clues if other.at < before
        )

    @property
    def packages(self) -> set[str]:
        return {
            name for x in self.clues if isinstance(x, Listing) and x.kind != "prose" for name in x.versions
        }

    @property
    def has_list(self) -> bool:
        return any(isinstance(clue, Listing) and clue.is_list for clue in self.clues)

    @property
    def is_bare(self) -> bool:
        """It names no package, GPU or driver."""
        fields = (clue.name for clue in self.clues if isinstance(clue, Field))
        return not (self.packages or any(name.startswith(("gpu", "driver")) for name in fields))

    @property
    def is_title(self) -> bool:
        """It holds only a complaint of many causes, which the text below it may spell out."""
        symptoms = [clue for clue in self.clues if isinstance(clue, Symptom)]
        return self.is_bare and all(s.signature and s.signature.weak and not s.is_raised for s in symptoms)

    @property
    def has_error(self) -> bool:
        return any(isinstance(clue, Symptom) for clue in self.clues)


def _statements(clue: Clue) -> set[tuple[str, str]]:
    if isinstance(clue, Field):
        return {(clue.name, clue.layout)} if clue.firm or clue.name in ("gpu", "driver") else set()
    if isinstance(clue, Listing) and clue.kind != "prose":
        return {(name, clue.kind) for name in clue.versions}
    return set()


def _compatible(one: Listing, other: Listing) -> bool:
    """Two whole lists of one environment, as `pip list` and `pip freeze`, name nearly the same packages."""
    first, second = (set(x.versions) - {"pip", "setuptools", "wheel"} for x in (one, other))
    kinds = {one.kind, other.kind}
    if "untitled" in kinds and (not first & second or "relevant" in kinds):
        return True
    if kinds == {"list", "relevant"}:
        return bool(first & second)
    return first <= second or second <= first or len(first & second) > 0.8 * len(first | second)


def _differ(name: str, old: str, new: str) -> bool:
    if name.startswith("gpu"):
        return len({gpu.capability for gpu in map(find_gpu, (old, new)) if gpu}) > 1
    if name == "python":
        return old.split(".")[:2] != new.split(".")[:2]
    return name == "start" or not (old.startswith(new) or new.startswith(old))


def split_thread(text: str, flat: str, clues: list[Clue]) -> list[Part]:
    posts = {m.start(): next(filter(None, m.groups())) for m in _NEW_POST.finditer(text)}
    people = {*posts, *(match.start() for match in _ANOTHER_PERSON.finditer(flat))}
    starts = sorted({0, *people, *(match.start() for match in _RULE.finditer(flat))})
    sections: dict[int, list[Clue]] = {}
    for clue in sorted(clues, key=lambda clue: clue.at):
        sections.setdefault(bisect_right(starts, clue.at) - 1, []).append(clue)
    parts: list[Part] = []
    author, since, new_person = "", 0, False
    for number, start in enumerate(starts):
        if start in people:
            author, since, new_person = posts.get(start, author), start, True
        if number not in sections:
            continue
        first, *others = _split_section(_from(since, sections[number]), author)
        if owner := _continued(parts, first, new_person):
            for clue in first.clues:
                owner.add(clue)
        else:
            parts.append(Part.of(_from(start, first.clues), author) if parts else first)
        parts += others
        new_person = False
    return parts


def _from(start: int, clues: list[Clue]) -> list[Clue]:
    return [clue.after(start) if isinstance(clue, Symptom) else clue for clue in clues]


def _continued(parts: list[Part], section: Part, new_person: bool) -> Part | None:
    """The earlier environment that a section adds to: its author's, or the last where they complete each other."""
    if not parts:
        return None
    own = next((part for part in reversed(parts) if section.author and part.author == section.author), None)
    part = own or parts[-1]
    if any(part.contradicted_at(clue) is not None for clue in section.clues):
        return None
    if own:
        return own
    if part.author and section.author:
        return None
    both_fail = part.has_error and section.has_error and not part.is_title
    if not new_person:
        unrelated = part.packages and section.packages and not part.packages & section.packages
        return None if unrelated and (both_fail or (part.has_list and section.has_list)) else part
    # An opening post may hold only the error, and a phrase such as "the same error" may be its author's own.
    error_follows = section.is_bare and section.has_error and not section.author
    return part if (part.is_bare or error_follows) and not both_fail else None


def _split_section(clues: list[Clue], author: str) -> list[Part]:
    parts, start = [Part(author=author)], 0
    for position, clue in enumerate(clues):
        said_at = parts[-1].contradicted_at(clue)
        if said_at is not None:
            held = parts[-1].clues
            cut = _cut(parts[-1], said_at, clue, clues[position : position + 60])
            start = held[cut - 1].at if cut else start
            parts[-1:] = [Part.of(held[:cut], author), Part.of(_from(start, held[cut:]), author)]
        parts[-1].add(clue.after(start) if isinstance(clue, Symptom) else clue)
    return parts


def _cut(part: Part, said_at: int, clue: Clue, coming: list[Clue]) -> int:
    """How many of the clues so far stay, now that `clue` shows that another environment has begun."""
    held = part.clues
    earliest = next((n for n, other in enumerate(held) if other.at > said_at), len(held))

    # The server's version ends a collect_env, all of which is the new environment's.
    if isinstance(clue, Listing) and clue.kind == "field" and report_knowledge().server in clue.versions:
        cut = len(held)
        while cut > earliest and _may_be_collect_env(held[cut - 1]):
            cut -= 1
        return next((n for n in range(cut, len(held)) if _statements(held[n])), len(held))

    # The lines just before `clue` that describe a machine, or say again what was said, may be the new one's.
    start = len(held)
    while start > earliest and not _ends_part(part, held[start - 1]):
        start -= 1
    cut = next((n for n in range(start, len(held)) if part.repeats(held[n], held[n].at)), len(held))
    said_later = set[tuple[str, str]]().union(*map(_statements, coming))
    follows = (held[cut] if cut < len(held) else clue).at
    opens_with_machine = start > earliest or any(isinstance(other, Listing) for other in held[:start])
    while opens_with_machine and cut > start and not (isinstance(clue, Field) and clue.name == "start"):
        previous = held[cut - 1]
        if follows - previous.at > _ADJACENT or _statements(previous) & said_later:
            break
        cut, follows = cut - 1, previous.at

    # Where the first environment came after its error, so does the next.
    telling = [other for other in held if not isinstance(other, Field) or other.firm]
    if telling and isinstance(telling[0], Symptom):
        while cut > earliest and not _statements(held[cut - 1]):
            cut -= 1
    return cut


def _ends_part(part: Part, clue: Clue) -> bool:
    if isinstance(clue, Listing):
        return clue.kind != "prose" and not part.repeats(clue, clue.at)
    return isinstance(clue, Symptom)


def _may_be_collect_env(clue: Clue) -> bool:
    if isinstance(clue, Listing):
        return clue.kind in ("relevant", "conda", "field", "prose")
    return isinstance(clue, Field)
