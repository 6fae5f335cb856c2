"""GPU names as people and tools write them, from `constraints/gpus.toml`."""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from itertools import combinations

from msgspec import Struct

from vinstall.errors import InputError
from vinstall.knowledge.tables import typed_table
from vinstall.model.platform import SCOPE
from vinstall.model.target import Gpu
from vinstall.model.versions import Capability, CudaVersion
from vinstall.text import listing

_LONGEST_NAME = 120
_CAPABILITY = re.compile(r"(?:sm|compute|cc)?[ _-]?(\d{1,2})\.?(\d)[af]?(?:\+ptx)?")
# Counts, MIG profiles and the UUID of `nvidia-smi -L` stand around a name without being part of it.
_SURROUNDINGS = re.compile(
    r"^gpu \d+:|\(uuid:.*|^\d{1,3} ?[x*\u00d7] ?|(?:(?<!tegra) x|[*\u00d7:]) ?\d{1,2}$"
    r"|\b(?:\dc\.)?\dg\.\d+gb(?:\+me)?|\b\d{1,3} gi?b\b"
)
_GLUED_SUFFIX = re.compile(r"(?<=\d)(ti|super|sxm\d?|pcie|nvl|ada)")
_GLUED_D = re.compile(r"(?<=[45]090|a100)d\b")
_HABITS = (
    (r"^\d +(?=[a-z])|(?<=\d\d)x\d$", ""),  # 8 H100, 3090x2
    (r"(?<=\d{3})[ _-](?:16|24|32|40|48|80|94|96|141)$", ""),  # A100-80
    (r"(?<=[\da-z])-(?:[1-7]-)?\d{1,2}$", ""),  # A10-4, a vGPU profile for gaming
    (r"(\d{3,4}) ?pro\b", r"pro \1"),  # RTX 6000 Pro
    (r"quadro (?=(?:rtx ?)?a\d)", ""),  # Quadro A6000
    (r"\bgtx(?= ?[2-5]0[5-9]0)|\brtx(?= ?1[06][3-8]0)", ""),  # GTX 3090, RTX 1080
)


class _Words(Struct, forbid_unknown_fields=True):
    ignored: list[str]
    decorations: list[str]
    optional: list[str]
    foreign: str


class _Generation(Struct, forbid_unknown_fields=True):
    generation: str
    first_toolkit: str
    datacenter: tuple[str, ...] = ()
    workstation: tuple[str, ...] = ()
    consumer: tuple[str, ...] = ()
    jetson: tuple[str, ...] = ()
    arm_only: tuple[str, ...] = ()
    shares_code_from: str = ""
    source: str = ""


class _Gpus(Struct, forbid_unknown_fields=True):
    source: str
    words: _Words
    capability: dict[str, _Generation]
    other_names: dict[str, str]
    instance_types: dict[str, str]


@cache
def _table() -> _Gpus:
    return typed_table("gpus", _Gpus)


class _Model(Struct, frozen=True):
    name: str
    capability: Capability
    market: str
    arm_only: bool

    def gpu(self, name: str) -> Gpu:
        return Gpu(name, self.capability, self.market == "datacenter")


def parse_capability(text: str) -> Capability | None:
    """From `8.6`, `sm_86` or `compute_90a`, whether or not such a GPU exists."""
    match = _CAPABILITY.fullmatch(text.strip().lower())
    return Capability(int(match[1]), int(match[2])) if match else None


@cache
def generations() -> dict[Capability, str]:
    """Every known capability, oldest first, with its generation's name."""
    return {
        Capability(*map(int, text.split("."))): entry.generation
        for text, entry in _table().capability.items()
    }


@cache
def _models() -> list[_Model]:
    return [
        _Model(name, capability, market, market == "jetson" or name in entry.arm_only)
        for capability, entry in zip(generations(), _table().capability.values(), strict=True)
        for market in ("datacenter", "workstation", "consumer", "jetson")
        for name in getattr(entry, market)
    ]


@cache
def _ignored() -> re.Pattern[str]:
    return re.compile("|".join(_table().words.ignored))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _model_words(text: str) -> list[str]:
    bare = _SURROUNDINGS.sub(" ", text.lower())
    for pattern, name in _table().other_names.items():
        bare = re.sub(rf"\b(?:{pattern})\b", name.lower(), bare)
    spaced = _GLUED_D.sub(" d", _GLUED_SUFFIX.sub(r" \1 ", bare))
    return [word for word in _words(spaced) if not _ignored().fullmatch(word)]


@cache
def _spellings() -> dict[str, list[_Model]]:
    """Each name without its spaces, and with any of its optional words left out."""
    optional = _table().words.optional
    spellings: dict[str, list[_Model]] = {}
    for model in _models():
        words = [word for word in _words(model.name) if word != "dgx"]
        droppable = [word for word in words if word in optional]
        for count in range(len(droppable) + 1):
            for dropped in combinations(droppable, count):
                spelling = "".join(word for word in words if word not in dropped)
                spellings.setdefault(spelling, []).append(model)
    return spellings


def _listed(name: str) -> _Model | None:
    """Most people write a name as the table has it, and then no pattern needs compiling."""
    return next((model for model in _models() if model.name == name), None)


def _matches(name: str) -> list[_Model]:
    if not name.endswith("..."):
        return _spellings().get("".join(_model_words(name)), [])
    # nvidia-smi cuts long names, so the last word may be the start of a model's word or of an ignored one.
    head, last = re.split(r"[ -](?=[^ -]*$)", f" {name.rstrip('.').lower()}", maxsplit=1)
    start = "".join(_model_words(head))
    if not start and (not last or _ignored().fullmatch(last)):
        return []
    longer = [
        m for spelling, models in _spellings().items() if spelling.startswith(start + last) for m in models
    ]
    return [*_spellings().get(start, []), *longer]


def _tidy(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text.replace("\u2122", " ").replace("\u00ae", " "))
    return " ".join(plain.split()).strip("\"'\u201c\u201d")


def _model_of(name: str) -> _Model | None:
    if model := _listed(name):
        return model
    models = _matches(name) if len(name) <= _LONGEST_NAME else []
    return models[0] if len({model.capability for model in models}) == 1 else None


def gpu_of_capability(capability: Capability, name: str = "") -> Gpu:
    """A GPU whose capability is known at first hand; its name only tells its market."""
    model = _model_of(_tidy(name))
    if model and model.capability == capability:
        return model.gpu(name)
    markets = {model.market for model in _models() if model.capability == capability}
    return Gpu(name or capability.sm, capability, markets == {"datacenter"})


def find_gpu(text: str) -> Gpu | None:
    """None where the text names no known GPU, or could mean several capabilities."""
    name = _tidy(text)
    if model := _listed(name):
        return model.gpu(name)
    capability = parse_capability(name)
    if capability in generations() and capability:
        return gpu_of_capability(capability)
    model = _model_of(name)
    if model is None:
        return None
    # `rtx3090` is only another spelling, but `RTX 3090 Ti` says more than the table's name.
    return model.gpu(model.name if model in _spellings().get("".join(_words(name)), []) else name)


def _undecorated(name: str) -> str:
    """Liberties that are safe in a flag, where the text is surely a GPU's name, and not in a report's prose."""
    bracketed = re.search(r"\[([^\]]*[ g-z][^\]]*)\]", name := name.lower())  # As lspci has it.
    bare = re.sub(
        rf"\b(?:{'|'.join(_table().words.decorations)})\b",
        " ",
        bracketed[1] if bracketed else name,
    )
    for habit, meant in _HABITS:
        bare = re.sub(habit, meant, bare.strip(" -"))
    return bare


def parse_gpu(text: str) -> Gpu:
    """The GPU that a name, a compute capability or a cloud's instance type means. Raises `InputError`."""
    rented = (
        gpu for pattern, gpu in _table().instance_types.items() if re.fullmatch(pattern, _tidy(text).lower())
    )
    if gpu := find_gpu(text if _listed(text) else next(rented, text)):
        return gpu
    name = _tidy(text)[:_LONGEST_NAME]
    if model := _model_of(_undecorated(name)):
        return model.gpu(model.name)
    if re.search(_table().words.foreign, name.lower()):
        raise InputError(f"{name!r} is not an NVIDIA GPU", SCOPE)
    if parse_capability(name) and not name.isdigit():
        known = ", ".join(map(str, generations()))
        raise InputError(f"no known GPU has the compute capability {name!r}", f"Known capabilities: {known}.")
    by_number = "give its compute capability, as in --gpu 8.6 (`vinstall probe` shows it)."
    if family := [str(each) for each, title in generations().items() if title.lower() == name.lower()]:
        raise InputError(
            f"{name!r} is a generation of GPUs",
            f"Name the GPU, or its compute capability: {', '.join(family)}.",
        )
    if meanings := _matches(name) or _matches(_undecorated(name)):
        choices = list(dict.fromkeys(f"{model.name} ({model.capability})" for model in meanings))
        raise InputError(
            f"the GPU name {name!r} is ambiguous", f"It fits {listing(choices)}. Pick one, or {by_number}"
        )
    near = ", ".join(_suggestions(name))
    hint = (
        f"Did you mean {near}? Or {by_number}" if near else f"Name it like H100 or 'RTX 3090', or {by_number}"
    )
    raise InputError(f"unknown GPU {name!r}", hint)


def _suggestions(name: str) -> list[str]:
    from difflib import get_close_matches

    close = get_close_matches("".join(_model_words(name)), _spellings(), n=12, cutoff=0.6)
    return list(dict.fromkeys(model.name for spelling in close for model in _spellings()[spelling]))[:5]


def is_consumer(gpu: Gpu) -> bool:
    """Whether it is surely a GeForce or TITAN card, which forward compatibility never supports."""
    model = _model_of(_tidy(gpu.name))
    return model.market == "consumer" if model else "geforce" in gpu.name.lower()


def is_arm_only(gpu: Gpu) -> bool:
    model = _model_of(_tidy(gpu.name))
    return bool(model and model.arm_only)


def is_jetson(gpu: Gpu) -> bool:
    """Whether it is part of a Jetson module, whose driver comes with JetPack."""
    entry = _table().capability.get(str(gpu.capability))
    return bool(entry and entry.jetson)


def first_toolkit(capability: Capability) -> CudaVersion | None:
    """The oldest toolkit whose nvcc and NVRTC know this capability; None for one that is not in the table."""
    entry = _table().capability.get(str(capability))
    return CudaVersion.parse(entry.first_toolkit) if entry else None


def runs_older_code(capability: Capability, toolkit: CudaVersion | None) -> bool:
    """Whether it runs machine code that `toolkit` made for a lower minor of its major, as all but Jetsons do."""
    entry = _table().capability.get(str(capability))
    if not entry or not entry.jetson:
        return True
    return bool(toolkit and entry.shares_code_from and toolkit >= CudaVersion.parse(entry.shares_code_from))
