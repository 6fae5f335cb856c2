"""From a report's text to one `Report` for each environment in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from vinstall.errors import InputError
from vinstall.knowledge import gpus
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.reports import report_knowledge
from vinstall.model.flavor import Flavor
from vinstall.model.target import Cuda, Gpu, Target
from vinstall.model.versions import CudaVersion, DriverVersion
from vinstall.reports.parsing.cleaning import clean
from vinstall.reports.parsing.clues import Field, Listing, same_build
from vinstall.reports.parsing.fields import read_fields
from vinstall.reports.parsing.listings import read_listings
from vinstall.reports.parsing.sifting import sift
from vinstall.reports.parsing.symptoms import Symptom, read_symptoms, signatures
from vinstall.reports.parsing.threads import Clue, Part, split_thread

MOST_ENVIRONMENTS = 100
WHAT_TO_PASTE = report_knowledge().what_to_paste
_TRUST = ("list", "relevant", "filtered", "untitled", "field", "log", "conda")


@dataclass(frozen=True)
class Report:
    """One environment, as far as the text tells. Nothing in it comes from the reader's machine."""

    target: Target
    versions: Mapping[str, Version]
    removed: Mapping[str, Version]
    """What an installer's output shows being taken away."""
    symptoms: tuple[Symptom, ...]
    facts: Mapping[str, str]
    """Every field by its name, such as `library_path`."""
    listed: bool
    """It holds a list of packages, not only what a few say of themselves."""
    marks: tuple[tuple[int, str], ...] = ()
    """Where the text speaks of one of the programs that load CUDA libraries themselves."""
    author: str = ""
    whole: bool = True
    """False where the log was too long and too varied to read every telling passage."""

    def shows(self, reader: str) -> bool:
        """Whether it has an error line that this reader looks up."""
        return any(symptom.signature and symptom.signature.reader == reader for symptom in self.symptoms)


def read_reports(raw: str) -> list[Report]:
    passages, whole = sift(raw, (word for signature in signatures() for word in signature.word))
    text = clean(passages)
    flat = text.replace("\n", " ")
    clues: list[Clue] = [*read_fields(flat), *read_listings(text, flat), *read_symptoms(text, flat)]
    reports: list[Report] = []
    for report in (
        each for part in split_thread(text, flat, clues) for each in _untied(_report(part, whole))
    ):
        if _says_something(report) and not any(_adds_nothing(report, earlier) for earlier in reports):
            reports.append(report)
        if len(reports) > MOST_ENVIRONMENTS:
            raise InputError(
                f"the report is over the limit of {MOST_ENVIRONMENTS} environments",
                "Pass a part of the thread.",
            )
    if not reports:
        raise InputError(
            "found nothing to judge: no package versions, GPU, driver or known error", WHAT_TO_PASTE
        )
    return reports


def _says_something(report: Report) -> bool:
    known_error = any(symptom.signature or symptom.imported for symptom in report.symptoms)
    named_gpu = any(name.startswith("gpu") for name in report.facts)
    return bool(report.versions or known_error or named_gpu or report.target.driver)


def _adds_nothing(report: Report, earlier: Report) -> bool:
    """Whether it is a quotation or a repeat of an earlier environment."""
    target, known = report.target, earlier.target
    return (
        report.versions.items() <= earlier.versions.items()
        and {s.key for s in report.symptoms if s.signature} <= {s.key for s in earlier.symptoms}
        and all(
            getattr(target, name) in (None, (), getattr(known, name)) for name in ("gpus", "driver", "python")
        )
    )


def _report(part: Part, whole: bool) -> Report:
    fields = sorted(
        (clue for clue in part.clues if isinstance(clue, Field)), key=lambda field: not field.firm
    )
    facts = {field.name: field.value for field in reversed(fields)}
    listings = [clue for clue in part.clues if isinstance(clue, Listing)]
    versions = _with_framework_flavor(_versions(listings), facts)
    removed = {name: v for x in listings if x.kind == "removed" for name, v in x.versions.items()}
    return Report(
        _machine(fields, facts),
        {name: version for name, version in versions.items() if removed.get(name) != version},
        removed,
        _distinct([clue for clue in part.clues if isinstance(clue, Symptom)]),
        facts,
        any(listing.is_list or listing.kind == "loose" for listing in listings),
        tuple((field.at, field.value) for field in fields if field.name == "program"),
        part.author,
        whole,
    )


def _untied(report: Report) -> Iterator[Report]:
    """An error that its reporter ties to another release of the framework is not of the environment that they list."""
    listed = report.versions.get(framework())
    elsewhere = [
        s for s in report.symptoms if listed and s.framework and s.framework.release != listed.release[:2]
    ]
    for version in dict.fromkeys(symptom.framework for symptom in elsewhere if symptom.framework):
        symptoms = tuple(symptom for symptom in elsewhere if symptom.framework == version)
        yield replace(report, versions={framework(): version}, symptoms=symptoms, listed=False)
    yield replace(report, symptoms=tuple(symptom for symptom in report.symptoms if symptom not in elsewhere))


def _distinct(symptoms: list[Symptom]) -> tuple[Symptom, ...]:
    """A title repeats the error without its traceback, which tells whose it is."""
    traced = {(each.signature, each.line) for each in symptoms if each.frames}
    telling = [each for each in symptoms if each.frames or (each.signature, each.line) not in traced]
    telling.sort(key=lambda each: (each.is_raised, bool(each.imported), -each.at))
    best = {each.key: each for each in telling}
    return tuple(sorted(best.values(), key=lambda symptom: symptom.at))


def _versions(listings: list[Listing]) -> dict[str, Version]:
    # What a sentence names may have been tried, or wished for; it counts only where nothing better does.
    trusted = _TRUST if any(listing.is_list for listing in listings) else (*_TRUST, "loose")
    versions: dict[str, Version] = {}
    for kind in trusted:
        for listing in (listing for listing in listings if listing.kind == kind):
            for name, version in listing.versions.items():
                known = versions.setdefault(name, version)
                if kind != "conda" and version.local and not known.local and same_build(known, version):
                    versions[name] = version
    if any(listing.is_list for listing in listings):
        return versions
    mentions = {pair for x in listings if x.kind == "prose" for pair in x.versions.items()}
    names = [name for name, _ in mentions]
    return {name: version for name, version in sorted(mentions) if names.count(name) == 1} | versions


def _with_framework_flavor(versions: dict[str, Version], facts: Mapping[str, str]) -> dict[str, Version]:
    version, cuda = versions.get(framework()), facts.get("framework_cuda")
    if version is None or version.local or cuda is None:
        return versions
    label = Flavor.of(CudaVersion.parse(cuda)) if cuda[0].isdigit() else "cpu"
    return versions | {framework(): Version(f"{version}+{label}")}


def _machine(fields: list[Field], facts: Mapping[str, str]) -> Target:
    found = _gpus(fields, facts)
    python = facts.get("python") or ("python_tag" in facts and f"3.{facts['python_tag']}")
    code = int(facts.get("driver_code", 0))
    cuda = CudaVersion.parse(facts["driver_cuda"]) if "driver_cuda" in facts else None
    arch = facts.get("arch") or ("aarch64" if any(map(gpus.is_arm_only, found)) else None)
    return Target(
        Cuda(
            gpus=found,
            driver=DriverVersion.parse(facts["driver"]) if "driver" in facts else None,
            driver_cuda=cuda or (CudaVersion(code // 1000, code % 1000 // 10) if code else None),
        ),
        python=tuple(map(int, python.split("."))) if python else None,
        glibc=(2, int(facts["glibc"][2:])) if "glibc" in facts else None,
        arch="aarch64" if arch == "arm64" else arch,
        wsl="wsl" in facts,
        container="container" in facts,
    )


def _gpus(fields: list[Field], facts: Mapping[str, str]) -> tuple[Gpu, ...]:
    named = [field for field in fields if field.name.startswith("gpu")]
    names = [field.value for field in named if field.firm] or [field.value for field in named]
    found = [gpu for gpu in map(gpus.find_gpu, names) if gpu]
    if not found and (capability := gpus.parse_capability(facts.get("capability", ""))):
        found = [gpus.gpu_of_capability(capability)]
    if not found and (gpu := gpus.find_gpu(facts.get("prose_gpu", ""))):
        found = [gpu]
    return tuple({gpu.capability: gpu for gpu in reversed(found)}.values())[::-1]


def filled_in(report: Report, flags: Target) -> Report:
    """Flags give what the report leaves out."""
    said = report.target
    target = replace(
        said.with_cuda(
            gpus=said.gpus or flags.gpus,
            driver=said.driver or flags.driver,
            driver_cuda=said.driver_cuda or (None if said.driver else flags.driver_cuda),
            cuda_compat=flags.cuda_compat,
        ),
        python=said.python or flags.python,
        glibc=said.glibc or flags.glibc,
        arch=said.arch or flags.arch,
    )
    return replace(report, target=target)
