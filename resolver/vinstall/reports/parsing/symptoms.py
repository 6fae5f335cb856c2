"""Find the error lines of a report: those in `constraints/signatures.toml`, known breakages, and the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from packaging.version import Version

from vinstall.knowledge.breakages import Breakage, breakages
from vinstall.knowledge.libraries import framework, libraries
from vinstall.knowledge.reports import package_of_import, report_knowledge
from vinstall.knowledge.signatures import Signature, error_lines

_KNOWN = report_knowledge()
# Enough for every worker of a large job to repeat a line, and for a long thread.
_MOST_MATCHES = 400
_TRACEBACK_REACH = 4000
_START_UP_REACH = 20_000
_TRACEBACK = "Traceback (most recent call last)"
_FRAME = re.compile(rf"(?:site|dist)-packages[/\\]+(?!{_KNOWN.tracebacks.passing})(\w+)|File \"(\w+)/")
_FILE_BEFORE = re.compile(r"([^\s'\"(]*\.so(?:\.[\d.]+)?):? ?$")
_FILE_AFTER = re.compile(r" \((?:required by )?(?=[^\s()]*[/.])([^\s()]{1,500})\)")
_LOOSE_EXTENSION = re.compile(r"-packages/(\w+)\.[\w.-]*so$")
_FAILED_IMPORT = re.compile(
    r"(?:from ([A-Za-z]\w*)[\w.]* import \S+|import ([A-Za-z]\w*)\S*)(?: as \w+)? ImportError: \S*$"
)
_OWN_FRAME = re.compile(r'File "([^"]{1,500})", line \d')
_RAISING = re.compile(r"""line \d+, in \S+ raise \w+\( ?f?["'][^"']{0,60}$""")
# The file in which an earlier error missed a name is no frame.
_ORIGIN = re.compile(r"(?<=' \()\S{1,300}\.py")
_INSTALLED = re.compile(r"(?:site|dist)-packages/+(\w+)")
# As Python and IPython show it. A program that is run with -m is not being imported.
_IMPORTING = re.compile(
    rf'{_INSTALLED.pattern}(?:/\S{{0,200}})?/__init__\.py(?:", line \d+, in <module>| in <module>|:\d+(?!\d|,))'
)
_SPEAKER = re.compile(_KNOWN.tracebacks.speakers)
_GPU_WORDS = re.compile(_KNOWN.tracebacks.gpu_words)
# An error that a compiler or a library prints, and that is no Python exception.
_COMPLAINT = re.compile(
    r"(?<![\w.])(?P<kind>error|ERROR|fatal|[Ff]ailed to|Could not(?! collect)|Unable to)(?::| (?=[a-z]))"
    rf"(?=.{{0,60}}?(?:{_GPU_WORDS.pattern}))(?=(?P<text>.{{0,160}}))"
)
_WARNING = re.compile(r"(?:Warning|WARNING)[:\]]+(?:(?!Error).){0,100}$")
_TIED = re.compile(
    rf"(?i:\b(?:with|on|under) (?:py)?{framework()} ?(?:==|v)?)(\d\.\d{{1,2}})[\w.+]*,? "
    r"[^.!?]{0,60}\b(?:get|got|see|fails?|raises?|gives?|throws?)\b[^.!?]{0,40}$"
)
_EXCEPTION = re.compile(
    r"(?<![A-Za-z])(?P<kind>[A-Z][A-Za-z]{1,40}(?:Error|Exception)(?=: \S)|(?<!except )(?<!raise )StopIteration)"
    r"(?:: )?(?=(?P<text>.{0,160}))"
)


class Facts(NamedTuple):
    """What an error line states. A pattern's groups of these names fill it; what the line leaves out is empty."""

    soname: str = ""
    symbol: str = ""
    package: str = ""
    found: str = ""
    """The version that was found."""
    wanted: str = ""
    """The version or the specifier that was wanted."""
    needer: str = ""
    """Who wanted it."""


@dataclass(frozen=True)
class Symptom:
    at: int
    signature: Signature | None
    """None for an exception that no signature knows."""
    line: str
    groups: Mapping[str, str] = field(default_factory=dict)
    file: str = ""
    """The library that the line is about."""
    frames: tuple[tuple[int, str], ...] = ()
    """The packages of the traceback and of that file, each with its place in the text."""
    in_own_code: bool = False
    """Its traceback runs through no installed package."""
    in_script: bool = False
    """Its whole traceback is one line of the reporter's own."""
    survived: bool = False
    """It was logged, not raised, and the log goes on to show the GPU at work."""
    is_warning: bool = False
    framework: Version | None = None
    """The release of the framework that the sentence before it ties it to."""
    last_file: str = ""
    """The file of its traceback's innermost frame."""
    is_raised: bool = False
    """It is the text of an exception."""
    innermost: str = ""
    """The installed module in which its traceback ends; empty where that ends in the reporter's own code."""
    imported: str = ""
    """The innermost installed module that was being imported."""

    @property
    def facts(self) -> Facts:
        stated = Facts(*(self.groups.get(name, "") for name in Facts._fields))
        # A line may call a library by its product name, such as cuDNN.
        stems = {stem.lower(): stem for stem in (*libraries().toolkit, *libraries().addon)}
        stem = stems.get(self.groups.get("library", "").lower())
        return stated._replace(
            soname=f"lib{stem}.so" if stem else stated.soname,
            package=stated.package and package_of_import(stated.package.lower()),
            needer=stated.needer and package_of_import(stated.needer.lower()),
        )

    @property
    def speaks_of_gpu(self) -> bool:
        """Whether its words, or the package that raised it, are of CUDA, a library or a build."""
        return bool(_GPU_WORDS.search(f"{self.line} {self.innermost}"))

    @property
    def importers(self) -> tuple[str, ...]:
        """Innermost first."""
        return tuple(dict.fromkeys(name for _, name in reversed(self.frames)))

    def after(self, start: int) -> Symptom:
        """Without the frames that belong to an earlier post."""
        return replace(self, frames=tuple(frame for frame in self.frames if frame[0] >= start))

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for repeats of one error."""
        return self.signature, self.line, self.file.rpartition("/")[2]


def _breakage(entry: Breakage) -> Signature:
    dependency, bound = entry.dependency, entry.bound
    reason = entry.reason.replace("{", "{{").replace("}", "}}").rstrip(".")
    return Signature(
        pattern=entry.symptom,
        explained_by=("dependency-drift",),
        code="dependency-drift",
        packages=(dependency, entry.package),
        message=f"This {dependency} is the wrong release for {{culprit}}. "
        f"Known from {entry.package} {entry.releases}: {reason}.",
        fix=f"pip install '{dependency}{bound}'" if bound else f"Move to a newer {entry.package}.",
        actions=(f"pin {dependency}{bound}" if bound else f"pin {entry.package}",),
        source=entry.source,
    )


@cache
def signatures() -> tuple[Signature, ...]:
    return (*(_breakage(each) for each in breakages().breakage if each.symptom), *error_lines().signature)


def read_symptoms(text: str, flat: str) -> Iterator[Symptom]:
    """Each known line, and each other error that is not part of one."""
    taken: set[int] = set()
    for signature in signatures():
        for match in islice(re.finditer(signature.expression, flat), _MOST_MATCHES):
            if not _is_harmless(match):
                yield _symptom(signature, match, flat)
            taken.update(range(match.start() - 160, match.end() + 160))
    for pattern in (_EXCEPTION, _COMPLAINT):
        for match in islice(pattern.finditer(flat), _MOST_MATCHES):
            if pattern is _EXCEPTION or not (match.start() in taken or _is_harmless(match)):
                line = text[match.start() : match.end("text")].partition("\n")[0]
                yield replace(_symptom(None, match, flat), line=line)
                taken.update(range(match.start(), match.end("text")))


def _is_harmless(match: re.Match[str]) -> bool:
    harmless, before = _KNOWN.harmless, match.string[max(0, match.start() - 160) : match.start()]
    is_plug_in = re.match(harmless.libraries, match.groupdict().get("soname") or "")
    if _RAISING.search(before) and not _EXCEPTION.search(match.string, match.end()):
        return False  # The paste ends before the exception's own line.
    return bool(is_plug_in) or any(re.search(f"(?:{lead})$", before) for lead in harmless.before)


def _symptom(signature: Signature | None, match: re.Match[str], flat: str) -> Symptom:
    before = flat[max(0, match.start() - _TRACEBACK_REACH) : match.start()]
    before = _ORIGIN.sub(lambda origin: "." * len(origin[0]), before)
    sentence, traced, before = before.rpartition(_TRACEBACK)
    tied = _TIED.search(re.sub(r"\w+Error: \S* ?$", "", (sentence if traced else before)[-400:]))
    words = before.rsplit(" ", 2)[-2:]
    groups = {name: value for name, value in match.groupdict().items() if value}
    if named := _FILE_BEFORE.match(words[-1] or words[0].rpartition("'")[2]):
        file = named[1]
    else:
        folder = words[-1].rpartition("'")[2]
        file = folder + match[0].partition(":")[0] if "/" in folder and "soname" in groups else ""
    needed_by = _FILE_AFTER.match(flat, match.end())
    offset = match.start() - len(before)
    near = max(0, len(before) - 300)
    said = [*_FRAME.finditer(before), *_SPEAKER.finditer(before, near)] or _FAILED_IMPORT.finditer(
        before, near
    )
    names = [(offset + each.start(), next(filter(None, each.groups()))) for each in said]
    # A line about a missing or an old library begins with that library, not with the file that needs it.
    failing = needed_by[1] if needed_by else "" if "soname" in groups and "symbol" not in groups else file
    names = _without_loose_extension([*names, (match.start(), _top_name(failing))], failing)
    frames = tuple((at, package_of_import(name)) for at, name in names if name)
    in_own_code = not _FRAME.search(before) and bool(_OWN_FRAME.search(before, near))
    in_script = in_own_code and bool(traced) and len(_OWN_FRAME.findall(before)) == 1
    survived = bool(signature) and not _EXCEPTION.search(before[near:] + match[0]) and _went_on(match)
    is_warning = bool(signature and (signature.warning or _WARNING.search(before, near)))
    return Symptom(
        match.start(),
        signature,
        match[0],
        groups,
        file,
        frames,
        in_own_code,
        in_script,
        survived,
        is_warning,
        tied and Version(tied[1]),
        "".join(_OWN_FRAME.findall(before)[-1:]),
        before.endswith("Error: "),
        _innermost(before),
        "".join(_IMPORTING.findall(before)[-1:]),
    )


def _innermost(traceback: str) -> str:
    last_file = max((frame.start() for frame in _OWN_FRAME.finditer(traceback)), default=0)
    return "".join(_INSTALLED.findall(traceback, last_file)[-1:])


def _without_loose_extension(names: list[tuple[int, str]], path: str) -> list[tuple[int, str]]:
    """An extension that lies beside the packages, under a name of its own, belongs to the one that imports it."""
    loose = _LOOSE_EXTENSION.search(path)
    if not loose or loose[1] in _KNOWN.imports:
        return names
    importers = [(at, name) for at, name in names if name != loose[1]]
    return importers if importers and importers[-1][1] != framework() else names


def _went_on(match: re.Match[str]) -> bool:
    following = match.string[match.end() : match.end() + _START_UP_REACH].partition(_TRACEBACK)[0]
    return bool(re.search(_KNOWN.harmless.went_on, following))


def _top_name(path: str) -> str:
    """The import name of an extension, from a path that may be cut short or lie in a source tree."""
    if inside := _FRAME.search(path):
        return inside[1]
    *folders, name = path.split("/")
    if not name.startswith(("_", "lib")):
        return name.partition(".")[0]
    if folders and folders[-1] == "lib":
        return folders[-2] if len(folders) > 1 and folders[-2].startswith(framework()) else ""
    return folders[-1] if folders and name.startswith("_") else ""
