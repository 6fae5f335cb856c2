"""Find what a report says of the machine: collect_env in each layout, nvidia-smi, check_env and logs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice

from vinstall.knowledge.gpus import find_gpu
from vinstall.knowledge.reports import report_knowledge
from vinstall.reports.parsing.clues import Field, is_elsewhere

_SYSTEMS = {"": "ROCm", "nt": "Windows", "win32": "Windows"}
_MOST_MARKS = 400
_VERSIONS = {
    "<DRIVER>": r"[Rr]?(\d{3}(?:\.\d{1,3}){0,2})(?!\d)",
    "<DOTTED>": r"(\d{1,2}\.\d{1,2})",
    "<PYTHON>": r"(?:Python )?(3\.\d{1,2}(?:\.\d{1,2})?)",
}
# No line end need follow a GPU's name, so this takes too much, and `_named_gpu` finds where the name ends.
_GPU = r"(?=(?P<value>\w(?:(?!GPU ?\d|Nvidia driver| with | has | which )[\w .()-]){1,70}))"
_GPU_LABEL = (
    r"(?i:GPUs?(?:\(s\))?(?: models?| type| name)?(?: and configuration)?|Product Name|Hardware"
    r"|(?:graphics|video) card|device name)"
)
_COUNT = r"\d{1,2} ?[x*\u00d7] ?"
_GEFORCE = r"[1-5]0[6-9]0"
_BUS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"

_GPUS = (
    ("gpu", rf"GPU (?P<index>\d{{1,2}})(?:,\d{{1,2}}){{0,15}}(?: \(CUDA order\))? ?: ?{_GPU}"),
    ("gpu", rf"(?<!\S)(?P<index>\d{{1,2}}) (?P<value>[A-Z][\w .()-]{{1,40}}?) (?:On|Off|TCC|WDDM) {_BUS}"),
    ("gpu", rf"{_GPU_LABEL} ?: ?(?:{_COUNT})?{_GPU}"),
    ("gpu", rf"(?:Found GPU ?|\bcuda:)\d{{1,2}} {_GPU}"),
    (
        "gpu",
        rf"(?:GPU model and memory|device info|Device \d Name|(?:device: \d,|pciBusID: \S+) name) ?:? {_GPU}",
    ),
    ("gpu", rf"Your {_GPU}.{{1,60}}? has compute"),
    ("gpu", rf"(?=NVIDIA|GeForce|Tesla){_GPU}[\w -]{{1,60}}?(?: with CUDA capability|, \d+(?:\.\d| MiB))"),
    # A GPU in a sentence counts only where the report names no other.
    ("prose_gpu", rf"\b(?:on|with|using|have|got) (?:an? |my |our |the |one |two )?(?=[A-Z]){_GPU}"),
    ("prose_gpu", rf"\b(?=(?i:(?:rtx|gtx)[ -]?a?|nvidia [a-z])\d){_GPU}"),
    ("prose_gpu", rf"{_GPU_LABEL} (?:[-=]|is(?: an?)?) {_GPU}"),
    ("prose_gpu", rf"(?<![\w.-])(?={_GEFORCE} ?(?i:ti|super|gpu|graphics|card)\b){_GPU}"),
    ("prose_gpu", rf"\b(?i:my|nvidia|gpu is|on an?|with an?) (?={_GEFORCE}\b(?![.:/-]\d)){_GPU}"),
    ("prose_gpu", rf"(?<=[-*:] ){_COUNT}(?=[A-Z]){_GPU}"),
)
_NAME_END = re.compile(r"(?=[ (.]|$|-\d$)|(?<=\w)(?=GPU|[A-Z][a-z]{2})")
_CAPABILITIES = (
    r"GPU [\d,]+ Compute Capability: (\d{1,2})\.(\d)",
    r"(?:is of|has) (?:cuda|compute) capability (?:\(CC\) )?(\d{1,2})\.(\d)",
    r"with CUDA capability sm_(\d{1,2})(\d)\b",
    r"(?i:compute ?capability):? ?(\d{1,2})\.(\d)[)a,]",
    r"(?:Compute Capability ?|Compute capability): (\d{1,2})\.?(\d)\b",
    r"Compiling entry function '\w{1,200}' for 'sm_(\d{1,2})(\d)[af]?'",
    r"Current capability: (\d{1,2})(\d)\b",
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub("<[A-Z]+>", lambda name: _VERSIONS[name[0]], pattern), re.ASCII)


def read_fields(flat: str) -> Iterator[Field]:
    for kind, patterns in report_knowledge().fields.items():
        for name, pattern in patterns:
            for match in _compiled(pattern).finditer(flat):
                if kind != "in_sentences" or ":" in match[0] or not _is_elsewhere(match):
                    value = _SYSTEMS.get(match.groups()[-1], match.groups()[-1])
                    yield Field(match.start(), name, value, pattern, kind == "firm")
    for name, program in report_knowledge().programs.items():
        for match in islice(_compiled(program.marks).finditer(flat), _MOST_MARKS):
            yield Field(match.start(), "program", name, firm=False)
    for name, pattern in _GPUS:
        for match in _compiled(pattern).finditer(flat):
            index = match.groupdict().get("index") or ""
            if (gpu := _named_gpu(match["value"])) and not (name == "prose_gpu" and _is_elsewhere(match)):
                yield Field(match.start(), name + index, gpu, pattern, firm=bool(index))
    for pattern in _CAPABILITIES:
        for match in _compiled(pattern).finditer(flat):
            yield Field(match.start(), "capability", f"{match[1]}.{match[2]}", pattern, firm=False)


def _is_elsewhere(match: re.Match[str]) -> bool:
    start, end = match.span()
    return is_elsewhere(match.string[max(0, start - 80) : start], match.string[end : end + 60])


@lru_cache(maxsize=1024)
def _named_gpu(text: str) -> str | None:
    """The longest start of `text` that names a GPU. A name that nvidia-smi cut short has no shorter reading."""
    ends = [len(text)] if text.endswith("...") else [end.start() for end in _NAME_END.finditer(text)]
    names = (text[:end].strip() for end in reversed(ends))
    whole = (name for name in names if name.count("(") == name.count(")") and not re.search(r"\w\.$", name))
    return next((name for name in whole if not re.fullmatch(r"[\d.]{1,3}", name) and find_gpu(name)), None)
