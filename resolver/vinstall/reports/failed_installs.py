"""Why pip found no release of a package, or could not build one."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from vinstall.knowledge.catalog import shipped_catalog
from vinstall.knowledge.halves import halves
from vinstall.knowledge.reports import report_knowledge
from vinstall.model.findings import Finding
from vinstall.reports.judged import FRAMEWORK, JudgedReport
from vinstall.reports.missing_names import is_known_module
from vinstall.reports.parsing.symptoms import Symptom
from vinstall.text import listing


def _archive(case: JudgedReport) -> tuple[str, str]:
    """The name and the release of the source archive whose build failed; empty where the log shows none."""
    facts = case.report.facts
    name, _, release = facts.get("failed_build", facts.get("source_build", "")).rpartition("-")
    return canonicalize_name(name), release


def read_isolated_build(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A `setup.py` imports what the build's environment lacks."""
    facts = case.report.facts
    if "building" not in facts:
        return []
    built = _archive(case)[0] or canonicalize_name(facts.get("requested", ""))
    cause = (
        "isolated_build"
        if symptom.facts.package == FRAMEWORK and "not_isolated" not in facts
        else "build_tool_absent"
    )
    return [case.explain(cause, symptom, [built], built=built or "The package")]


def read_no_distribution(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    if "no_network" in case.report.facts:
        case.remarks.append("pip could not reach its index, which is why it found no release.")
        return []
    name = symptom.facts.package
    wanted = name + symptom.facts.wanted
    if elsewhere := _published_elsewhere(name, symptom, case):
        return elsewhere
    if label := re.search(r"\+(cu\d+|cuda\d+|cpu)", wanted):
        return [case.explain("vendor_build_not_found", symptom, [name], wanted=wanted, label=label[1])]
    offered = re.findall(r"\d[\w.]*\+(cu\d+|cpu)", symptom.groups.get("offered", ""))
    newest = symptom.groups.get("offered", "").rpartition(" ")[2].partition("+")[0]
    archive, release = _archive(case)
    built = archive or name
    with suppress(InvalidVersion):
        if (offered or built == name) and Version(newest) < Version(symptom.facts.wanted.lstrip("=>")):
            words = {"wanted": wanted, "label": "".join(offered[-1:]), "newest": newest}
            cause = "flavor_ends_earlier" if offered else "index_ends_earlier"
            return [case.explain(cause, symptom, [name], **words)]
    if (
        built == name
        and symptom.groups.get("offered", "none") == "none"
        and "other_python" not in case.report.facts
    ):
        if "dependent" in symptom.groups and "own_index" in case.report.facts:
            return [case.explain("index_replaced", symptom, [name], wanted=wanted)]
        if not (is_known_module(name.replace("-", "_"), case) or name in report_knowledge().imports.values()):
            return [case.explain("not_on_index", symptom, [name], wanted=wanted)]
    stems = [built, name, canonicalize_name(case.report.facts.get("requested", ""))]
    fallback = ""
    if built != name:
        fallback = f"pip found no wheel of {built} {release} and fell back to its source archive, whose "
    return [case.explain("no_wheel", symptom, stems, wanted=wanted, built=built, fallback=fallback)]


def _published_elsewhere(name: str, symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """The package's wheels have another name, or are not for this system."""
    if case.lacks_on_windows(name):
        return [case.explain("linux_only", symptom, [name])]
    typed = symptom.groups.get("package", name)
    if real := report_knowledge().misnamed.get(typed):
        return [case.explain("other_name", symptom, [real], typed=typed)]
    if siblings := halves().siblings(name):
        fitting = siblings.get(case.present_cuda.major) if case.present_cuda else None
        choice = fitting or f"the one for your CUDA major, of {listing(list(siblings.values()))}"
        return [case.explain("wheels_in_sibling", symptom, [name], choice=choice)]
    return []


def read_source_build(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A failed build is the platform's fault where the release has wheels for other platforms."""
    if case.report.shows("isolated_build"):
        return []
    archive, release = _archive(case)
    name = canonicalize_name(symptom.groups.get("package", archive))
    if elsewhere := _published_elsewhere(name, symptom, case):
        return elsewhere
    if name != archive:
        release = symptom.groups.get("release", "")
        # A checkout is built on purpose.
        if not release and "checkout" in case.report.facts:
            return []
    has_wheels = any(release in ("", str(entry.version)) for entry in shipped_catalog().entries(name))
    if case.report.shows("no_distribution"):
        return []
    if release and re.fullmatch(report_knowledge().placeholders, name):
        return [case.explain("placeholder", symptom, [name], built=f"{name} {release}")]
    is_sure = has_wheels or "python" in symptom.groups
    if not is_sure and re.fullmatch(report_knowledge().compiled, name):
        return read_extension_build(symptom, case)
    if not (is_sure or (name and name == archive)):
        return []
    requested = canonicalize_name(case.report.facts.get("requested", "")) or name
    python = f" It refuses Python {symptom.groups['python']}." if "python" in symptom.groups else ""
    words = {"built": f"{name} {release}".strip() or "a dependency", "requested": requested or "REQ"}
    finding = case.explain("build_failed", symptom, [name, requested], refusal=python, **words)
    # Of another project, it is not known whether it has wheels for any platform.
    return [finding if is_sure else replace(finding, severity="warning")]


def read_extension_build(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A CUDA extension failed to compile, and no line says why."""
    name = canonicalize_name(symptom.groups.get("package", ""))
    toolkit, major = case.report.facts.get("toolkit"), case.cuda_major
    if toolkit and major and not toolkit.startswith(f"{major}."):
        return [
            case.explain("toolkit_of_other_major", symptom, [FRAMEWORK, name], toolkit=toolkit, major=major)
        ]
    if not (symptom.signature and symptom.signature.weak):
        return []
    return [case.explain("extension_build_failed", symptom, [name], built=name or "The extension")]
