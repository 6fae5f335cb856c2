"""Why the loader does not find a library: it is absent, out of reach, or meant for another build."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from packaging.version import Version

from vinstall.cuda import faults
from vinstall.knowledge.libraries import (
    CudaLibrary,
    cuda_library,
    is_driver_library,
    is_torch_library,
    library_package,
    package_for,
    releases_with,
    soname_for,
)
from vinstall.knowledge.reports import report_knowledge
from vinstall.model.findings import Finding
from vinstall.model.flavor import Flavor
from vinstall.reports.judged import FRAMEWORK, JudgedReport, is_of
from vinstall.reports.needs import Series, requirement_for_major, requirement_where, series_of, soname_number
from vinstall.reports.parsing.symptoms import Symptom

_CLASHES = ("file-collision", "mixed-cuda")
_NVML_LIBRARY_NOT_FOUND = 12
# NVIDIA publishes no wheels for anything older.
_FIRST_MAJOR_WITH_WHEELS = 11
_FIRST_SHARED_FOLDER = 13
_COMMONEST_MAJOR = 12


def read_library(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """The cause of a library that the loader does not find, then what follows from it."""
    soname = symptom.facts.soname
    needer = case.needing(soname, symptom)
    if is_driver_library(soname):
        fault = faults.explain("nvml", _NVML_LIBRARY_NOT_FOUND, case.report.target)
        message = f"The driver's library {soname} is not found. No wheel fixes this."
        return (
            [case.on_other_gpu(symptom) or replace(fault, message=message, evidence="log")] if fault else []
        )
    judged = case.finding_about((*_CLASHES, "missing-library", "cpu-build", "abi-mismatch"), subject=soname)
    if judged and (judged.severity != "note" or needer in judged.packages):
        return [judged]
    if is_torch_library(soname):
        # An import without the framework fails so, and the undefined symbol that follows is the real complaint.
        if soname == "libc10.so" and case.report.shows("symbol"):
            return []
        return [_framework_library(soname, needer, symptom, case)]
    if library := cuda_library(soname):
        return _Missing(case, symptom, library, needer).causes()
    for known in (each for each in report_knowledge().system_libraries if re.match(each.sonames, soname)):
        if known.tried_by and (needer == known.tried_by or case.report.shows("symbol")):
            return []
        own = case.explain(
            known.cause, symptom, [known.package or needer], needer=case.describe(needer) or "A module"
        )
        return [(known.collides and case.finding_about(["file-collision"], known.collides)) or own]
    if symptom.survived and all(each.survived for each in case.report.symptoms if each.signature):
        return []
    stem = re.split(r"[_.]", soname.removeprefix("lib"))[0]
    cause = "own_library" if any(word.endswith(stem) for word in needer.split("-")) else "system_library"
    return [case.explain(cause, symptom, [needer], needer=case.describe(needer) or "A module")]


def read_damaged(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """The cause of a library that is empty or cut short."""
    soname = symptom.facts.soname
    path, library = symptom.file or soname, cuda_library(soname)
    if is_driver_library(soname):
        return [case.explain("damaged_driver", symptom, path=path)]
    owner = library.package if library else FRAMEWORK if is_torch_library(soname) else case.culprit(symptom)
    named = next(iter(case.packages([owner])), "its package")
    return [case.explain("damaged_library", symptom, [owner], path=path, owner=named)]


def _framework_library(soname: str, name: str, symptom: Symptom, case: JudgedReport) -> Finding:
    needer = case.describe(name) if name not in ("", FRAMEWORK) else "An extension"
    if soname.endswith("_cuda.so"):
        own = case.explain("framework_without_cuda", symptom, [FRAMEWORK, name], needer=needer)
        return case.finding_about(["cpu-build"]) or own
    if "_cuda_c" in soname or "hip" in soname:
        own = case.explain("framework_lacks_library", symptom, [name, FRAMEWORK], needer=needer)
        return case.finding_about(["abi-mismatch"], name) or own
    return case.explain("framework_not_imported", symptom, [name, FRAMEWORK], needer=needer)


@dataclass
class _Missing:
    """One of NVIDIA's libraries that `needer` does not find."""

    case: JudgedReport
    symptom: Symptom
    library: CudaLibrary
    needer: str

    def causes(self) -> list[Finding]:
        case, library = self.case, self.library
        if removed := [name for name in case.report.removed if is_of(name, library.package)]:
            return [self._explain("library_removed", removed[0], self.needer)]
        if clash := self._clash():
            return [clash]
        if old := self._before_wheels():
            return [self._explain("library_of_old_cuda", self.needer, wanted=old)]
        if library.major and (present := case.present_cuda) and present.major != library.major:
            message = f"No package of the stack holds {self.symptom.facts.soname}."
            absent = Finding("missing-library", "warning", message, evidence="log").among(
                case.packages([self.needer])
            )
            return [self._other_major(library.major, present.major, present.source), absent]
        return [self._other_release() or self._absent()]

    @property
    def _series(self) -> list[Series]:
        """The needer's releases that the report may be about: those of its version, else those with this soname."""
        build, number = self.case.stack.get(self.needer), soname_number(self.symptom.facts.soname)
        return [
            series
            for series in series_of(self.needer)
            if (
                series.holds(build.version)
                if build
                else number in (None, series.numbers.get(self.library.stem))
            )
        ]

    @property
    def _major(self) -> int | None:
        """The CUDA major of the wheel that would hold the library."""
        present = self.case.present_cuda.major if self.case.present_cuda else None
        usable = {major for series in self._series for major in series.majors}
        fitting = (major for major in (present, _COMMONEST_MAJOR, *sorted(usable)) if major in usable)
        return self.library.major or next(fitting, present)

    @property
    def _wheel(self) -> str:
        listed = [
            name
            for name in self.case.report.versions
            if (library_package(name) or ("",))[0] == self.library.package
        ]
        return package_for(self.library.package, self._major) if self._major else next(iter(listed), "")

    def _explain(self, cause: str, *stems: str, **words: object) -> Finding:
        major, library = self._major, self.library
        is_shared = major and major >= _FIRST_SHARED_FOLDER and not library.is_addon
        known = {
            "needer": self.case.describe(self.needer) or "A module",
            "owner": self.needer or "the package that needs it",
            "stem": library.stem,
            "wheel": (self._wheel or package_for(library.package, _COMMONEST_MAJOR))
            + releases_with(self.symptom.facts.soname),
            "folder": f"cu{major}"
            if is_shared
            else library.package.removeprefix("nvidia-").replace("-", "_"),
        }
        return self.case.explain(cause, self.symptom, stems, **(known | words))

    def _before_wheels(self) -> str:
        """The library's CUDA, if no wheel is that old. NVRTC's name changed with each minor until 11.2."""
        major, number = self.library.major, self.symptom.facts.soname.partition(".so.")[2]
        if not major or major < _FIRST_MAJOR_WITH_WHEELS:
            return str(major or "")
        in_wheels = soname_for(self.library.stem, major).partition(".so.")[2]
        return number if re.fullmatch(r"\d+\.\d+", number) and Version(number) < Version(in_wheels) else ""

    def _clash(self) -> Finding | None:
        """Where two builds write one module, the copy on disk may be the other CUDA major's."""
        case = self.case
        flavored = [
            name for name in case.report.versions if Flavor.from_name(name) and not library_package(name)
        ]
        clashes = (
            case.finding_about(_CLASHES, suspect) for suspect in self.symptom.importers[:1] or flavored
        )
        grave = (finding for finding in clashes if finding and finding.severity != "note")
        return case.finding_about(_CLASHES, self.library.package) or next(grave, None)

    def _other_major(self, wanted: int, major: int, source: str) -> Finding:
        other = requirement_for_major(self.needer, major) if self.needer else ""
        words = {"wanted": wanted, "major": major, "source": source, "other": other}
        # A package that does not link the framework can have its own CUDA libraries beside it.
        if not any(is_of(self.needer, name) for name in report_knowledge().programs):
            return self._explain("library_of_other_major", self.needer, FRAMEWORK, **words)
        words["replaced"] = requirement_for_major(self.needer, wanted) if other else ""
        is_sibling = other and not other.startswith((f"{self.needer}<", f"{self.needer}>"))
        cause = (
            "sibling_of_other_major"
            if is_sibling
            else "release_of_other_major"
            if other
            else "program_of_other_major"
        )
        return self._explain(cause, self.needer, **words)

    def _other_release(self) -> Finding | None:
        """An add-on's soname has its own number, and the report may show another."""
        stem, wanted = self.library.stem, soname_number(self.symptom.facts.soname)
        held = self.case.stack.get(self._wheel)
        stated = self.case.report.facts.get(stem)
        found = held.version.major if held else Version(stated).major if stated else None
        if not (self.library.is_addon and wanted and found) or found == wanted:
            return None
        other = requirement_where(self.needer, lambda each: each.numbers.get(stem, found) == found)
        words = {"held": held or f"lib{stem} {stated}", "found": found, "wanted": wanted, "other": other}
        cause = "release_for_other_library" if other else "library_of_other_release"
        return self._explain(cause, self.needer, self._wheel, **words)

    def _absent(self) -> Finding:
        case, needer, wheel = self.case, self.needer, self._wheel
        extra = self._series[-1].extra if self._series else ""
        brought = case.stack.get(FRAMEWORK)
        requires = [r for r in (brought.requires if brought else ()) if r.name == wheel]
        listed = case.stack.get(wheel)
        pinned = (
            f"{wheel}=={listed.version}" if listed else next((f"{wheel}{r.specifier}" for r in requires), "")
        )
        # cuDNN opens its own parts by name, so no traceback shows who asked.
        is_foreign = needer != FRAMEWORK and (needer or "_" in self.symptom.facts.soname)
        if listed and not soname_number(self.symptom.facts.soname) and extra:
            return self._explain("library_hidden", needer, wheel, held=listed)
        # The framework's own search ends the name with a wildcard.
        if self.symptom.groups.get("soname", "").endswith(".so") and ".so.*" not in self.symptom.line:
            return self._explain("library_unnumbered", needer, wheel, major=self._major or _COMMONEST_MAJOR)
        if "split_site" in case.report.facts:
            return self._explain("library_in_other_site", needer, wheel)
        if is_foreign and (pinned or (self.library.major and case.cuda_major)):
            return self._explain("library_out_of_reach", needer, wheel, wheel=wheel)
        if pinned:
            return self._explain("library_lost", needer, wheel, wheel=pinned)
        if extra and self._major:
            version = f"=={build.version}" if (build := case.stack.get(needer)) else ""
            other = f"{needer}[{extra.format(cuda=self._major)}]{version}"
            return self._explain("extra_absent", needer, wheel, other=other)
        # Without a flavor to go by, each major's wheel may be the one.
        wheels = [wheel] if wheel else [package_for(self.library.package, each) for each in (12, 13)]
        return self._explain(
            "library_absent_or_out_of_reach" if is_foreign else "library_absent", needer, *wheels
        )
