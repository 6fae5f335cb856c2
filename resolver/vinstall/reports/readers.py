"""Read one error line against a stack and a machine. Each reader gives its cause, then anything that follows."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name

from vinstall.cuda import faults
from vinstall.knowledge.gpus import parse_capability
from vinstall.knowledge.libraries import cuda_library
from vinstall.knowledge.reports import report_knowledge
from vinstall.knowledge.signatures import Signature
from vinstall.model.findings import Finding
from vinstall.reports.failed_installs import (
    read_extension_build,
    read_isolated_build,
    read_no_distribution,
    read_source_build,
)
from vinstall.reports.idle_gpu import read_idle_gpu, read_idle_plugin
from vinstall.reports.judged import FRAMEWORK, JudgedReport, is_of
from vinstall.reports.missing_libraries import read_damaged, read_library
from vinstall.reports.missing_names import (
    is_known_module,
    read_call,
    read_interface,
    read_name,
    read_program,
    read_request,
    read_undefined_name,
)
from vinstall.reports.parsing.symptoms import Symptom
from vinstall.reports.undefined_symbols import read_symbol

_NUMBERED = re.compile(r"n(\d+)")
_SYMBOL_NOT_FOUND = 500
_DEPENDENCY = re.compile(
    r"(?<![\w.-])([A-Za-z][\w.-]*)(?:\[[\w,-]*\])?(?:(?: \d|[=<>])\S*)? (?:depends on|requires?) ([\w.-]*\w)"
)
_REQUESTED = re.compile(r"user requested (?:\(constraint\) )?([\w.-]*\w)")
# A program's own mistake gives these as often as a wrong library does.
_OF_ANY_CAUSE = ("EXECUTION_FAILED", "MAPPING_ERROR")
# Other signatures read these.
_OF_THE_PLATFORM = re.compile(r"has no wheels with a matching|does not satisfy Python")


def read(symptom: Symptom, signature: Signature, case: JudgedReport) -> list[Finding]:
    """The line's cause, then what follows from it; nothing where the line is no fault of the environment."""
    if signature.remark:
        case.remarks.append(signature.remark)
    return (
        _READERS[signature.reader](symptom, case) if signature.reader else _by_data(symptom, signature, case)
    )


def _by_data(symptom: Symptom, signature: Signature, case: JudgedReport) -> list[Finding]:
    words = defaultdict(lambda: "?", case.words(symptom))
    words["culprit"] = case.culprit(symptom, canonicalize_name(words.get("package", "")))
    stems: list[str] = [canonicalize_name(template.format_map(words)) for template in signature.packages]
    stems = [stem for stem in stems if stem not in ("", "?")]
    found = (case.finding_about(signature.explained_by, stem) for stem in signature.suspects or stems[:1])
    judged = next(filter(None, found), None)
    # A CUDA error surfaces in whichever call comes next, so the traceback's package is only a guess.
    if not judged and (
        not signature.packages or (signature.packages[0] == "{culprit}" and not signature.weak)
    ):
        judged = case.finding_about(signature.explained_by)
    own = case.explain(
        signature, symptom, stems, culprit=case.describe(words["culprit"]) or "the failing package"
    )
    if judged:
        return [replace(judged, fix=judged.fix or own.fix)]
    return [own] if _applies(signature, symptom, case) else []


def _applies(signature: Signature, symptom: Symptom, case: JudgedReport) -> bool:
    """Whether the line is a fault by itself, where the judge finds none."""
    floor, gpus = parse_capability(signature.below), case.report.target.gpus
    if floor and gpus and all(gpu.capability >= floor for gpu in gpus):
        return False
    # A name that the reporter's own script gets wrong may be a slip.
    is_slip = symptom.in_script or (symptom.in_own_code and symptom.line.startswith("module '"))
    if is_slip and signature.weak and signature.code in ("dependency-drift", "platform-unsupported"):
        return False
    facts = case.facts
    return bool(signature.code) and signature.needs in ("", *facts) and signature.unless not in facts


def _numbered(kind: faults.Library) -> Callable[[Symptom, JudgedReport], list[Finding]]:
    def read_number(symptom: Symptom, case: JudgedReport) -> list[Finding]:
        named = (match[1] for name in symptom.groups if (match := _NUMBERED.fullmatch(name)))
        number = int(symptom.groups.get("number") or next(named))
        if number == _SYMBOL_NOT_FOUND and case.report.shows("gpu_warning"):
            return []  # The symbol is a kernel that was not compiled for this GPU.
        finding = faults.explain(kind, number, case.report.target)
        # The framework says so also where there is no NVIDIA GPU at all.
        if "Found no NVIDIA driver" in symptom.line and (case.on_windows or not case.report.target.gpus):
            finding = case.explain("no_driver_on_windows" if case.on_windows else "no_driver", symptom)
        if finding is None or finding.code == "host-fault":
            return [case.on_other_gpu(symptom) or finding] if finding else []
        packages = case.packages([case.culprit(symptom)])
        return [case.finding_about([finding.code]) or finding.among(packages)]

    return read_number


def _gpu_warning(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """The framework's own check of the GPU, which has been wrong about later minors of an architecture it has."""
    gpu = case.words(symptom)["gpu"]
    lowest, highest = (parse_capability(symptom.groups.get(end, "")) for end in ("lowest", "highest"))
    if lowest and highest:
        named = parse_capability(case.report.facts.get("capability", ""))
        capabilities = [named] if named else [each.capability for each in case.report.target.gpus]
        if all(lowest <= each and each.major <= highest.major for each in capabilities):
            case.remarks.append(f"{FRAMEWORK}'s warning is harmless: its {highest.sm} kernels run on {gpu}.")
            return []
    own = case.explain("no_kernels", symptom, [FRAMEWORK])
    return [case.finding_about(["gpu-unsupported"], FRAMEWORK) or own]


def _versions(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A package refuses the version of another that it found."""
    facts = symptom.facts
    if "loose" in symptom.groups and not is_known_module(facts.package.replace("-", "_"), case):
        return []
    needer = facts.needer or case.culprit(symptom, facts.package)
    judged = case.finding_about(["abi-mismatch", "requirement-conflict", "dependency-drift"], facts.package)
    if judged and judged.severity != "note" and needer in judged.packages:
        return [judged]
    least = symptom.groups.get("least")
    wanted = f">={least}" if least else facts.wanted.replace(" ", "").rstrip(".,")
    wanted = f"=={wanted}" if wanted[:1].isdigit() else wanted
    words = {"needer": needer or "The program", "found": facts.found or "the installed one", "wanted": wanted}
    return [
        case.explain(
            "wrong_version" if wanted else "refused_version", symptom, [facts.package, needer], **words
        )
    ]


def _gpu_floor(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A package states the oldest GPU that it runs on."""
    floor = parse_capability(
        next(text for group, text in symptom.groups.items() if group.startswith("floor"))
    )
    culprit, gpus = case.culprit(symptom), case.report.target.gpus
    is_met = floor and gpus and all(gpu.capability >= floor for gpu in gpus)
    cause = "compiled_for_older_gpu" if is_met else "gpu_below_floor"
    return [case.explain(cause, symptom, [culprit], floor=floor)] if floor else []


def _library_version(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A program finds an older CUDA library than it was built with."""
    library = cuda_library(symptom.facts.soname or "libcudart.so")
    assert library
    judged = case.finding_about(["file-collision", "mixed-cuda", "library-shadowed"], library.package)
    needer = case.needing(symptom.facts.soname, symptom)
    own = case.explain(
        "old_library",
        symptom,
        [library.package, needer],
        needer=case.describe(needer) or "The program",
        wheel=library.package,
    )
    return [judged or own]


def _lost_module(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """These modules have several providers, and removing one takes the others' files along."""
    stem, code = report_knowledge().shared_modules[symptom.groups["module"]]
    listed = [name for name in case.report.versions if is_of(name, stem)]
    if not listed:
        return []
    return [replace(case.explain("lost_module", symptom, listed, listed=case.describe(listed[0])), code=code)]


def _status(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A CUDA library fails with a status that has several causes. The report's other facts choose."""
    library, status = symptom.groups.get("status_of", "cudnn").lower(), symptom.groups.get("status")
    clashes = ("file-collision", "mixed-cuda", "library-shadowed")
    judged = case.finding_about(clashes, f"nvidia-{library}") or case.finding_about(["gpu-unsupported"])
    if judged:
        return [judged]
    culprit = case.culprit(symptom)
    if major := case.major_before_gpu(culprit):
        return [case.explain("cuda_predates_gpu", symptom, [culprit], major=major)]
    if "old_framework" in case.facts and not ("kernel_failed" in case.facts or case.old_build(FRAMEWORK)):
        return [case.explain("old_framework", symptom, [FRAMEWORK])]
    if "kernel_failed" in case.facts or "vague" in symptom.groups or status in _OF_ANY_CAUSE:
        return []
    return [case.explain("library_does_not_start", symptom, [culprit], name=f"cu{library[2:].upper()}")]


def _conflict(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    reasons = symptom.groups.get("reasons", "")
    if _OF_THE_PLATFORM.search(reasons):
        return []
    pairs = [(needer, needed) for needer, needed in _DEPENDENCY.findall(reasons) if needer != "you"]
    names = _distinct([*(name for pair in pairs for name in pair), *_REQUESTED.findall(reasons)])
    said = _distinct(f"{canonicalize_name(needer)} needs {needed}" for needer, needed in pairs)[:4]
    finding = case.explain("no_solution", symptom, said=f": {'; '.join(said)}" if said else "")
    return [finding.among(_distinct(map(canonicalize_name, names))[:8])]


def _distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


_READERS: dict[str, Callable[[Symptom, JudgedReport], list[Finding]]] = {
    "symbol": read_symbol,
    "library": read_library,
    "damaged": read_damaged,
    "name": read_name,
    "lost_module": _lost_module,
    "cuda_error": _numbered("cuda"),
    "nvml_error": _numbered("nvml"),
    "gpu_warning": _gpu_warning,
    "no_distribution": read_no_distribution,
    "source_build": read_source_build,
    "extension_build": read_extension_build,
    "status": _status,
    "no_gpu": read_idle_gpu,
    "no_plugin": read_idle_plugin,
    "request": read_request,
    "interface": read_interface,
    "call": read_call,
    "program": read_program,
    "undefined_name": read_undefined_name,
    "gpu_floor": _gpu_floor,
    "conflict": _conflict,
    "versions": _versions,
    "library_version": _library_version,
    "isolated_build": read_isolated_build,
}
