"""One reported environment with the judge's findings: what an error line is read against."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter
from typing import NamedTuple, cast

from vinstall.knowledge.gpus import first_toolkit
from vinstall.knowledge.libraries import framework, library_package, package_families, package_for
from vinstall.knowledge.reports import OldBuild, report_knowledge
from vinstall.knowledge.signatures import Cause, error_lines
from vinstall.model.actions import Action, ActionKind
from vinstall.model.findings import Finding
from vinstall.model.flavor import Flavor
from vinstall.model.platform import dotted
from vinstall.model.specifiers import within
from vinstall.model.stack import Stack
from vinstall.model.versions import CudaVersion
from vinstall.reports.parsing.reading import Report
from vinstall.reports.parsing.symptoms import Symptom
from vinstall.rules.flavor import stack_major
from vinstall.text import listing

FRAMEWORK = framework()
USUAL_SUSPECTS = report_knowledge().suspects
_ACTION = re.compile(r"(\S+) ?([\w.+-]*)(?:\[(.+)\])?([<>=!~].*)?")
# Somebody who lists this few packages has picked those that matter.
_SHORT_LIST = 6
# The length of a log line, within which a program names itself before its complaint.
_NEAR = 400


def is_of(package: str, stem: str) -> bool:
    """Whether `package` is `stem` or a variant: `pytorch-triton` of `triton`, `cupy-cuda12x` of `cupy`."""
    return package == stem or (
        stem != FRAMEWORK and (package.startswith(f"{stem}-") or package.endswith(f"-{stem}"))
    )


class PresentCuda(NamedTuple):
    major: int
    source: str
    """What has it, such as `torch 2.9.1`."""


@dataclass
class JudgedReport:
    report: Report
    stack: Stack
    judged: list[Finding]
    remarks: list[str] = field(default_factory=list)

    @property
    def cuda_major(self) -> int | None:
        return stack_major(self.stack)

    @cached_property
    def present_cuda(self) -> PresentCuda | None:
        """The CUDA major whose libraries the report shows: by its packages, else by its paths or words."""
        facts = self.report.facts
        if major := self.cuda_major:
            return PresentCuda(
                major, self.describe(FRAMEWORK) if FRAMEWORK in self.stack else "the environment"
            )
        stated = facts.get("wheel_cuda") or facts.get("toolkit", "").partition(".")[0]
        return (
            PresentCuda(int(stated), "the environment" if "wheel_cuda" in facts else "the machine")
            if stated
            else None
        )

    @cached_property
    def facts(self) -> set[str]:
        """The names that a signature's `needs` and `unless` test: the report's fields, and what follows from them."""
        target, stated = self.report.target, self.report.facts
        facts = set(stated)
        firsts = [first for gpu in target.gpus if (first := first_toolkit(gpu.capability))]
        if (
            target.gpus
            and "toolkit" in stated
            and all(first <= CudaVersion.parse(stated["toolkit"]) for first in firsts)
        ):
            facts.add("toolkit_knows_gpu")
        if any(str(Flavor.of(first)) in report_knowledge().first_releases for first in firsts):
            facts.add("recent_gpu")
        if target.gpus and all(gpu.capability.major < 8 for gpu in target.gpus):
            facts.add("before_ampere")
        return facts

    def old_build(self, stem: str) -> OldBuild | None:
        """What the listed release of this package was built for, where it is older than the catalog."""
        own = [self.report.versions[name] for name in (stem, f"{stem}-gpu") if name in self.report.versions]
        return next(
            (
                build
                for build in report_knowledge().old_builds
                if build.package == stem and any(within(version, build.releases) for version in own)
            ),
            None,
        )

    def major_before_gpu(self, name: str) -> int | None:
        """The CUDA major that this package runs on, if that is older than one of the GPUs."""
        old, present = self.old_build(name), self.present_cuda
        major = self.cuda_major or (CudaVersion.parse(old.cuda).major if old else present and present.major)
        firsts = filter(None, (first_toolkit(gpu.capability) for gpu in self.report.target.gpus))
        return major if major and any(major < first.major for first in firsts) else None

    @property
    def on_windows(self) -> bool:
        return "windows" in self.report.facts and "wsl" not in self.report.facts

    def lacks_on_windows(self, package: str) -> bool:
        return self.on_windows and bool(re.fullmatch(report_knowledge().linux_only, package))

    def on_other_gpu(self, symptom: Symptom) -> Finding | None:
        """The cause of a complaint about NVIDIA's driver on a machine that has only another maker's GPU."""
        target = self.report.target
        if "amd" not in self.report.facts or "foreign" in self.report.facts or target.gpus or target.driver:
            return None
        return self.explain("other_gpu", symptom, [self.program(symptom) or FRAMEWORK])

    def program(self, symptom: Symptom) -> str:
        """The program that speaks last before the line, or else first after it, of those that load CUDA themselves."""
        end = symptom.at + len(symptom.line)
        before = [name for at, name in sorted(self.report.marks) if at < end]
        return before[-1] if before else min(self.report.marks, default=(0, ""))[1]

    def culprit(self, symptom: Symptom, besides: str = "") -> str:
        listed = (name for name in USUAL_SUSPECTS if name in self.stack)
        program = [] if self.report.listed and FRAMEWORK in self.stack else [self.program(symptom)]
        hinted = {"server_named": report_knowledge().server, "framework_runs": FRAMEWORK}
        spoken_of = (name for fact, name in hinted.items() if fact in self.report.facts)
        suspects = (*symptom.importers, *program, *listed, *spoken_of)
        return next((name for name in suspects if name not in ("", besides)), "")

    def needing(self, soname: str, symptom: Symptom) -> str:
        """Who needs a library: the traceback's package, the program that speaks, or one known to link it."""
        linking = (
            build.name for build in self.stack if any(soname in module.linked for module in build.modules)
        )
        order = {name: rank for rank, name in enumerate(USUAL_SUSPECTS)}
        is_short = len(self.stack.builds) <= _SHORT_LIST
        unread = (
            b.name for b in self.stack if is_short and b.evidence != "binary" and not library_package(b.name)
        )
        near = [
            name for at, name in sorted(self.report.marks) if 0 <= symptom.at + len(symptom.line) - at < _NEAR
        ]
        suspects = (
            *(symptom.importers or near[-1:]),
            *sorted(linking, key=lambda name: order.get(name, len(order))),
            self.program(symptom),
            *unread,
            FRAMEWORK if is_short and FRAMEWORK in self.stack and "_" not in soname else "",
        )
        name = _program_of(next(filter(None, suspects), ""))
        return next(
            (
                each
                for each in self.stack.builds
                if name not in self.stack and each.startswith(f"{name}-cuda")
            ),
            name,
        )

    def packages(self, stems: Iterable[str]) -> tuple[str, ...]:
        """The report's own names for these packages."""
        listed = [*self.report.versions, *self.report.removed]
        names: list[str] = []
        for stem in filter(None, stems):
            variants = [stem] if stem in listed else [name for name in listed if is_of(name, stem)]
            if not variants and stem in package_families():
                variants = [package_for(stem, major)] if (major := self.cuda_major) else []
                names += variants
            else:
                names += variants or [stem]
        return tuple(dict.fromkeys(names))

    def finding_about(self, codes: Collection[str], stem: str = "", subject: str = "") -> Finding | None:
        """The judge's gravest finding of these codes that names the subject, or else the package.

        With neither, any error or warning of these codes.
        """
        found = [finding for finding in self.judged if finding.code in codes]
        matching = [f for f in found if subject and subject in f.subjects and (not stem or _names(f, stem))]
        if stem:
            at_fault = [f for f in found if f.culprit and is_of(f.culprit, stem)]
            matching += at_fault + [f for f in found if _names(f, stem) and f.severity != "note"]
        elif not subject:
            matching = [finding for finding in found if finding.severity != "note"]
        return next(iter(matching), None)

    def describe(self, name: str) -> str:
        build = self.stack.get(name)
        return str(build) if build else name

    def words(self, symptom: Symptom) -> dict[str, str]:
        """What a signature's message may refer to."""
        target, path = self.report.target, self.report.facts.get("library_path")
        gpus = [f"{gpu} GPU" if str(gpu) == gpu.capability.sm else str(gpu) for gpu in target.gpus]
        python = f"Python {dotted(target.python[:2])}" if target.python else "this Python"
        glibc = f" with glibc {dotted(target.glibc)}" if target.glibc else ""
        return {
            "culprit": self.culprit(symptom, symptom.facts.package) or "the failing package",
            "file": symptom.file or "its path is not shown",
            "gpu": f"the {listing(gpus)}" if gpus else "this GPU",
            "driver": f"driver {target.driver}" if target.driver else "the driver",
            "framework": self.describe(FRAMEWORK),
            FRAMEWORK: self.describe(FRAMEWORK) if FRAMEWORK in self.stack else f"the installed {FRAMEWORK}",
            "capability": ";".join(str(gpu.capability) for gpu in target.gpus) or "the GPU's capability",
            "platform": f"{python} on {target.arch or 'this platform'}{glibc}",
            "search_path": f" (LD_LIBRARY_PATH is {path[:300]})" if path else "",
            **symptom.groups,
            **{name: fact for name, fact in symptom.facts._asdict().items() if fact},
        }

    def explain(
        self, cause: Cause | str, symptom: Symptom, stems: Iterable[str] = (), **words: object
    ) -> Finding:
        """The error that a cause describes, about the packages `stems`. A name stands for an entry of `[causes]`."""
        cause = error_lines().causes[cause] if isinstance(cause, str) else cause
        packages = self.packages(stems)
        known = defaultdict(lambda: "?", {**self.words(symptom), **words})
        message, fix = (_filled(text, packages, known, "the package") for text in (cause.message, cause.fix))
        actions = _actions(_filled(text, packages, known, "?") for text in cause.actions)
        message = re.sub("^th(?=e |is )", "Th", message)
        return Finding(cause.code, cause.severity, message, None, fix, "log", actions=tuple(actions)).among(
            packages
        )


def _program_of(name: str) -> str:
    """The package that loads the CUDA libraries for `name`, as ctranslate2 does for faster-whisper."""
    return next(
        (each for each, program in report_knowledge().programs.items() if name in program.fronts), name
    )


def _filled(template: str, packages: Sequence[str], words: Mapping[str, object], unknown: str) -> str:
    return Formatter().vformat(template, (*packages, unknown, unknown), words)


def _actions(steps: Iterable[str]) -> Iterator[Action]:
    """The steps of which the report told every word."""
    for step in filter(None, map(_ACTION.fullmatch, steps)):
        kind, name, extra, specifier = cast(ActionKind, step[1]), step[2], step[3] or "", step[4] or ""
        if kind == "provide-tool":
            yield Action(kind, tool=name)
        elif "?" not in specifier:
            yield Action(kind, name or None, specifier, extra)


def _names(finding: Finding, stem: str) -> bool:
    return any(is_of(package, stem) for package in finding.packages)
