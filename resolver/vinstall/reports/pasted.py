"""Diagnose a pasted report: judge each environment in it, and join its error lines to the findings."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from vinstall.knowledge.reports import package_of_import, report_knowledge
from vinstall.model.diagnosis import Diagnosis
from vinstall.model.findings import Finding, failing, settle
from vinstall.model.flavor import Flavor
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.repair.offline import offline_remedy
from vinstall.reports import readers
from vinstall.reports.judged import FRAMEWORK, USUAL_SUSPECTS, JudgedReport
from vinstall.reports.missing_names import read_failed_import
from vinstall.reports.parsing.reading import WHAT_TO_PASTE, Report, filled_in, read_reports
from vinstall.reports.parsing.symptoms import Symptom
from vinstall.reports.vendor_advice import with_first_release, with_vendor_advice
from vinstall.rules.flavor import cuda_major
from vinstall.rules.judge import judge
from vinstall.rules.known import known_build
from vinstall.text import listing

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "OSError", "AttributeError")
_LOAD_FAULTS = ("abi-mismatch", "mixed-cuda", "missing-library", "file-collision", "nvml-conflict")
_PYTHON_TAG = re.compile(r"\.cpython-3\d+-\w+-linux-gnu")
_ASK_FOR_MACHINE = "Add the output of `nvidia-smi`, or pass --gpu and --driver."


def diagnose_report(text: str, flags: Target, allow: Collection[str] = ()) -> list[Diagnosis]:
    """One diagnosis for each environment in the text. `flags` fills in what the text leaves out."""
    reports = read_reports(text)
    return [
        _diagnose(
            _with_compatibility(filled_in(report, flags)), _subject(report, number, len(reports)), allow
        )
        for number, report in enumerate(reports, 1)
    ]


def _subject(report: Report, number: int, count: int) -> str:
    author = f" ({report.author})" if report.author else ""
    return f"Environment {number} of {count}{author}" if count > 1 else "Report"


def _diagnose(report: Report, subject: str, allow: Collection[str]) -> Diagnosis:
    stack = Stack.of(_builds(report), complete=False)
    case = JudgedReport(report, stack, settle(_judged(report.target, stack)))
    causes, following = _causes(case)
    told = {cause.code for cause in causes if cause.evidence == "log"}
    others = [
        finding
        for finding in case.judged
        if not any(_stands_for(cause, finding) for cause in causes)
        and not (finding.severity == "note" and finding.code in told)
        # The judge's note on an unknown machine names no package, and `_gaps` asks for the missing line instead.
        and not (finding.code == "unchecked" and not finding.packages)
    ]
    is_advised = not causes and any(finding.severity == "warning" for finding in following)
    if is_advised:
        case.remarks[:] = ["The warning below is the likely cause."]
    errors = [] if causes or is_advised else _open_errors(report.symptoms)
    unexplained = errors[0].line if errors else ""
    # Such an error may well be the environment's fault, in a way that vinstall does not know.
    is_doubtful = is_advised or any(symptom.speaks_of_gpu for symptom in errors)
    is_answered = bool(causes or (case.remarks and not errors))
    gaps = _gaps(report, unexplained, is_answered, is_doubtful)
    others = settle([*_folded(others, case), *following, *gaps], allow)
    causes = settle(causes, allow)
    machine_known = report.target.gpus and report.target.cuda
    diagnosis = Diagnosis(
        subject,
        report.target,
        stack,
        tuple(cause for cause in causes if not cause.allowed),
        (*others, *(cause for cause in causes if cause.allowed)),
        unexplained,
        tuple(dict.fromkeys(case.remarks)),
        thin=is_doubtful
        or not (machine_known and report.listed and FRAMEWORK in stack)
        or "foreign" in report.facts,
    )
    if "foreign" not in report.facts and ("amd" not in report.facts or report.target.gpus):
        remedy = offline_remedy(report.target, stack, diagnosis.findings)
        # The catalog's releases are Linux builds. For Windows, PyPI's torch has no CUDA.
        if not (case.on_windows and remedy and FRAMEWORK in remedy.moves):
            diagnosis = with_vendor_advice(diagnosis.with_remedy(remedy))
    return diagnosis if diagnosis.remedy else with_first_release(diagnosis)


def _judged(target: Target, stack: Stack) -> list[Finding]:
    """A report lists every GPU, also one that only drives the screen. Code for another of them may be enough."""
    # The catalog's wheel stands for those of other Pythons, so its tag would mislead.
    findings = [replace(f, message=_PYTHON_TAG.sub("", f.message)) for f in judge([target], stack)]
    if len(target.gpus) < 2:
        return findings
    alone = (failing(judge([target.with_cuda(gpus=(gpu,))], stack)) for gpu in target.gpus)
    if all(any(fault.code == "gpu-unsupported" for fault in faults) for faults in alone):
        return findings
    hide = "Or hide that GPU with CUDA_VISIBLE_DEVICES."
    return [
        replace(f, severity="warning", fix=f"{f.fix} {hide}")
        if (f.code, f.severity) == ("gpu-unsupported", "error")
        else f
        for f in findings
    ]


def _builds(report: Report) -> Iterator[Build]:
    """The catalog describes PyPI's Linux wheels, and a report can show that its build is another."""
    system, runs_cuda = report.facts.get("foreign"), "framework_runs" in report.facts
    in_use = {*USUAL_SUSPECTS, *(name for symptom in report.symptoms for name in symptom.importers[:1])}
    for name, version in report.versions.items():
        if system == "Windows" and name == FRAMEWORK and not (version.local or runs_cuda):
            version = Version(f"{version}+cpu")  # PyPI has no other for Windows.
        build = known_build(name, version, report.target)
        if name == report_knowledge().server and (flavor := _flavor_of_a_running_server(report, build)):
            build = known_build(name, Version(f"{version}+{flavor}"), report.target)
        contradicted = name == FRAMEWORK and runs_cuda and build.facts and not build.facts.cuda
        if contradicted or (system and not (system == "Windows" and version.local)):
            build = Build(name, version, evidence="declared")
        # What is required only of some Pythons proves nothing where the Python is unknown.
        sure = (r for r in build.requires if report.target.python or "python" not in str(r.marker))
        yield replace(build, requested=name in in_use, requires=tuple(sure))


def _flavor_of_a_running_server(report: Report, stock: Build) -> str:
    """The server's images show no label. One that starts is in the flavor of its framework."""
    framework = report.versions.get(FRAMEWORK)
    if not framework or stock.version.local or "server_runs" not in report.facts or report.shows("library"):
        return ""
    flavor = Flavor.from_label(framework.local)
    return str(flavor) if flavor and flavor.toolkit and cuda_major(stock) not in (None, flavor.major) else ""


def _with_compatibility(report: Report) -> Report:
    """Forward-compatibility libraries on a data-centre GPU count, unless an error says that they failed."""
    target, framework = report.target, report.versions.get(FRAMEWORK)
    usable = target.gpus and all(gpu.datacenter for gpu in target.gpus) and not target.cuda_compat
    if not (framework and usable and "compat" in report.facts) or any(s.signature for s in report.symptoms):
        return report
    facts = known_build(FRAMEWORK, framework, target).facts
    if not (facts and facts.cuda) or target.runs_cuda(facts.cuda.major) is not False:
        return report
    return replace(report, target=target.with_cuda(cuda_compat=facts.cuda))


def _causes(case: JudgedReport) -> tuple[list[Finding], list[Finding]]:
    """The findings that explain the error lines, in the lines' order, and what follows from them."""
    causes: list[Finding] = []
    following: list[Finding] = []
    likely: list[Finding] = []
    symptoms = list(_fatal(case.report.symptoms))
    # A log repeats one fault for each library or worker, so a reader blames each package once.
    blamed: set[tuple[object, str]] = set()
    for weak in (False, True):
        for symptom in symptoms:
            if not symptom.signature or symptom.signature.weak != weak:
                continue
            # A name that is missing after another failure most often follows from that.
            if causes and symptom.signature.reader == "name":
                continue
            found = iter(readers.read(symptom, symptom.signature, case))
            cause = next(found, None)
            if cause is None or any(_same_fault(cause, earlier) for earlier in (*causes, *following)):
                continue
            if cause.severity == "warning" and cause.evidence == "log":
                likely += [cause] if _may_have_stopped(symptom, symptoms) else []
            elif _outlived(symptom, symptoms):
                following += [] if any(_stands_for(cause, judged) for judged in case.judged) else [cause]
            elif (
                key := (symptom.signature.reader or symptom.signature, cause.culprit or cause.message)
            ) not in blamed:
                blamed.add(key)
                causes.append(replace(cause, severity="error"))
                following += found
        if causes:
            break
    causes = causes or list(_failed_imports(case))[:1]
    # Of two lines about one fault, the one that names both packages is enough.
    causes = [
        cause
        for cause in causes
        if not any(
            cause.code == other.code and set() < {*cause.packages} < {*other.packages} for other in causes
        )
    ]
    # A known breakage says more than the installer's own complaint about it.
    drifted = {cause.culprit for cause in causes if cause.code == "dependency-drift"}
    complaints = ("requirement-conflict", "platform-unsupported")
    causes = [c for c in causes if not (c.code in complaints and drifted.intersection(c.packages))]
    likely += [] if case.remarks else read_failed_import(symptoms, case)
    return causes, following if causes else [*likely[:1], *following]


def _fatal(symptoms: Sequence[Symptom]) -> Iterator[Symptom]:
    """Without the complaints that the program lived through, unless a known error follows them."""
    stops = [symptom for symptom in symptoms if not symptom.survived]
    last_known = max((symptom.at for symptom in stops if symptom.signature), default=-1)
    last = max((symptom.at for symptom in stops), default=-1)
    for symptom in symptoms:
        is_weak = symptom.signature and symptom.signature.weak
        if not symptom.survived or symptom.at < last_known or not (is_weak or symptom.at < last):
            yield symptom


def _is_exception(symptom: Symptom) -> bool:
    return symptom.signature is None and symptom.groups["kind"].endswith(("Error", "Exception"))


def _open_errors(symptoms: Sequence[Symptom]) -> list[Symptom]:
    """The errors that are left to explain where no cause was found. Exceptions come first, as they say more."""
    remarked = [each for each in symptoms if each.signature and each.signature.remark]

    def is_open(symptom: Symptom) -> bool:
        if signature := symptom.signature:
            return signature.weak and not (signature.code or signature.reader or symptom.survived)
        return not any(
            0 <= each.at - symptom.at < len(symptom.line) or each.line in symptom.line for each in remarked
        )

    return sorted(filter(is_open, symptoms), key=lambda symptom: not _is_exception(symptom))


def _outlived(symptom: Symptom, symptoms: Sequence[Symptom]) -> bool:
    """Whether it is a warning after which the program went on, and stopped for a reason of another kind."""
    later = [
        other for other in symptoms if other.at > symptom.at + len(symptom.line) and not other.is_warning
    ]
    is_other_kind = (
        _is_exception(other) and not other.speaks_of_gpu and other.groups["kind"] not in _IMPORT_ERRORS
        for other in later
    )
    return symptom.is_warning and bool(later) and all(is_other_kind)


def _may_have_stopped(symptom: Symptom, symptoms: Sequence[Symptom]) -> bool:
    """Whether it is part of an exception, or no exception of another kind ended the program."""
    raised = list(filter(_is_exception, symptoms))
    # Only one of a repeated line is kept, and it may not be the one in the exception.
    if any(
        -len(symptom.line) < symptom.at - each.at < len(each.line) or symptom.line in each.line
        for each in raised
    ):
        return True
    return not any(symptom.is_warning or (each.at > symptom.at and not each.speaks_of_gpu) for each in raised)


def _failed_imports(case: JudgedReport) -> Iterator[Finding]:
    """A package that cannot load explains an import that fails in it, whatever the words."""
    for symptom in case.report.symptoms:
        if symptom.signature is None and symptom.groups["kind"] in _IMPORT_ERRORS:
            quoted = map(package_of_import, re.findall(r"module (?:named )?'(\w+)", symptom.line))
            for name in (*symptom.importers[:1], *quoted):
                finding = case.finding_about(_LOAD_FAULTS, name)
                if finding and finding.severity == "error" and finding.culprit == name:
                    yield finding


def _same_fault(one: Finding, other: Finding) -> bool:
    if one.code != other.code or one.code == "host-fault":
        return one.message == other.message
    return not one.culprit or not other.packages or one.culprit in other.packages


def _stands_for(cause: Finding, judged: Finding) -> bool:
    """A cause is the judge's finding made an error, perhaps with a sentence more."""
    return replace(cause, severity=judged.severity, message=judged.message, fix=judged.fix) == judged


def _folded(findings: list[Finding], case: JudgedReport) -> Iterator[Finding]:
    """The findings, with one note for all the packages whose GPU code was not read."""
    unread = [finding for finding in findings if finding.want == "gpu-code"]
    yield from (finding for finding in findings if finding not in unread)
    if names := tuple(finding.culprit for finding in unread if finding.culprit):
        message = f"The GPU code of {listing(list(map(case.describe, names)), 3)} was not read."
        yield replace(unread[0], message=message, culprit=None, others=names)


def _gaps(report: Report, unexplained: str, explained: bool, is_doubtful: bool) -> Iterator[Finding]:
    """What the report does not tell, and the line that would."""

    def note(message: str, fix: str = "") -> Finding:
        return Finding("unchecked", "note", message, fix=fix, evidence="log")

    if unexplained:
        where = (
            "Look for its cause in the program, its settings or its input, or in a package that was upgraded."
            if report.listed and not is_doubtful
            else ""
        )
        yield note(f"Nothing found in the environment explains `{unexplained}`.", where)
    if system := report.facts.get("foreign"):
        yield note(f"The report is from {system}; only builds for NVIDIA GPUs on Linux were checked.")
    if not report.whole:
        yield note("The log is too long and varied to read every passage.", "Pass the part around the error.")
    if not report.listed and not explained:
        yield note("The report lists no packages.", WHAT_TO_PASTE)
    target = report.target
    missing = " or ".join(
        name for name, known in (("GPU", target.gpus), ("driver", target.cuda)) if not known
    )
    if missing and report.listed and not explained:
        yield note(
            f"The report does not name the {missing}, so not all was checked against the hardware.",
            _ASK_FOR_MACHINE,
        )
