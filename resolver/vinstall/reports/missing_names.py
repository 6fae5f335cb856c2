"""Why Python finds no module or name: the package is absent, of another time, damaged, or hidden by a checkout."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from vinstall.knowledge.catalog import shipped_catalog
from vinstall.knowledge.gpus import parse_capability
from vinstall.knowledge.interfaces import change_of, is_in_every_release
from vinstall.knowledge.reports import package_of_import, report_knowledge
from vinstall.model.findings import Finding
from vinstall.model.specifiers import within
from vinstall.reports.judged import JudgedReport
from vinstall.reports.parsing.symptoms import Symptom

_SKEWS = ("dependency-drift", "requirement-conflict", "file-collision")
_KERNELS = re.compile(r"_C\w*|_?ext|cuda_\w+|[a-z]\w*_(?:cuda|ext|extensions|bindings|ops|kernels)")
_FAILURES = ("Error", "StopIteration")
_COMPILED = re.compile(r"_C\w*|_?core|_?ext|\w+_(?:cuda|cpu|ext)")


def read_name(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    module, name, origin = (symptom.groups.get(group, "") for group in ("module", "name", "origin"))
    path, top = f"{module}.{name}".rstrip("."), module.partition(".")[0]
    package = package_of_import(top)
    caller = _caller(symptom, package)
    words = {"path": path, "caller": case.describe(caller) or "The program", "origin": origin}
    if top in sys.stdlib_module_names or top in report_knowledge().of_some_pythons:
        return [_of_python(path, symptom, case)] if symptom.is_raised and not symptom.in_script else []
    is_file = "plain_file" in symptom.groups or re.search(
        rf"(?<!-packages)/{top}\.py$", origin or symptom.last_file
    )
    if is_file and ("plain_file" in symptom.groups or is_known_module(top, case)):
        return [case.explain("file_hides", symptom, [package], top=top)]
    change = change_of(path)
    listed = case.stack.get(change.package) if change else None
    if change and not (listed and within(listed.version, change.bound)):
        cause = "name_added" if change.is_added else "name_removed"
        held = f", and {listed} is installed" if listed else ""
        stems = [change.package, caller]
        return [
            case.explain(
                cause, symptom, stems, release=change.release, bound=change.bound, held=held, **words
            )
        ]
    if path == top:
        return [] if "building" in case.report.facts else _absent(top, symptom, case)
    if (judged := case.finding_about(_SKEWS, package)) and judged.severity != "note":
        return [judged]
    is_known = "-packages" in origin or is_known_module(top, case)
    if is_known and ((origin == "unknown location" and module == top) or is_in_every_release(path)):
        return [case.explain("folder_hides", symptom, [package], top=top)]
    is_attribute = symptom.line.startswith("module '")
    # A name that the reporter's own script gets wrong may be a slip.
    if (symptom.in_script and "-packages" not in origin) or (symptom.in_own_code and is_attribute):
        return []
    runs_checkout = not symptom.innermost and f"/{top}/" in symptom.last_file
    is_elsewhere = origin.startswith("/") and "-packages" not in origin
    if (runs_checkout or is_elsewhere) and _COMPILED.fullmatch(path.rpartition(".")[2]):
        return [case.explain("checkout_hides", symptom, [package], **words)] if is_known else []
    if is_known and (
        _COMPILED.fullmatch(path.rpartition(".")[2]) or (module == top and _KERNELS.fullmatch(name))
    ):
        return [case.explain("not_compiled", symptom, [package], **words)]
    if is_known and is_attribute and _KERNELS.fullmatch(module.partition(".")[2]):
        return [case.explain("stale_extension", symptom, [package], **words)]
    if runs_checkout or not (is_known or (symptom.is_raised and not is_elsewhere)):
        return []
    # A package's `__getattr__` raises for its callers, so only a failed import is its own.
    if symptom.innermost == top and not is_attribute and "partially" not in symptom.line:
        return [case.explain("mixed_files", symptom, [package], **words)]
    if not is_known:
        return [case.explain("name_skew_or_namesake", symptom, [package, caller], **words)]
    skew = case.explain("name_skew", symptom, [package, caller], **words)
    # A module in another folder may be a checkout.
    return [replace(skew, severity="warning") if is_elsewhere or symptom.in_script else skew]


def _caller(symptom: Symptom, package: str) -> str:
    return next((each for each in symptom.importers if each != package), "")


def _of_python(path: str, symptom: Symptom, case: JudgedReport) -> Finding:
    """A name of the standard library is missing: this Python is another release, or was built without it."""
    caller = case.describe(next(iter(symptom.importers), "")) or "The program"
    cause = "python_incomplete" if path.startswith(("_", "tkinter")) else "other_python"
    return case.explain(cause, symptom, symptom.importers[:1], path=path, caller=caller)


def is_known_module(module: str, case: JudgedReport) -> bool:
    """Whether it is surely a package of the index, and no part of the reporter's program."""
    known, package = report_knowledge(), package_of_import(module)
    is_named = module in known.well_known or module in known.imports or package in case.stack
    return is_named or bool(shipped_catalog().entries(package))


def _absent(module: str, symptom: Symptom, case: JudgedReport) -> list[Finding]:
    package, is_known = package_of_import(module), is_known_module(module, case)
    if repository := report_knowledge().only_in_git.get(module):
        return (
            [case.explain("absent_from_git", symptom, [package], repository=repository)]
            if symptom.is_raised
            else []
        )
    # A known package may itself have such a name.
    is_part = not is_known or module in report_knowledge().imports
    if is_part and (symptom.is_raised or is_known) and (module.startswith("_") or _KERNELS.fullmatch(module)):
        return [case.explain("extension_absent", symptom, path=module)]
    if is_known and (symptom.is_raised or symptom.frames):
        published = report_knowledge().misnamed.get(package, package)
        return [_cannot_run(package, symptom, case) or case.explain("package_absent", symptom, [published])]
    # Programs log the optional modules that they miss, and an unknown one may be the program's own.
    return [case.explain("module_absent", symptom, path=module)] if is_known or symptom.is_raised else []


def read_failed_import(symptoms: Sequence[Symptom], case: JudgedReport) -> list[Finding]:
    """Whatever its words, an error while an installed package is imported is seldom the program's own fault."""
    raised = [each for each in symptoms if not each.signature and each.groups["kind"].endswith(_FAILURES)]
    failed = next((each for each in raised if each.imported and each.innermost), None)
    if failed is None:
        return []
    package = package_of_import(failed.imported)
    others = [name for name in failed.importers[:1] if name != package]
    partner = case.describe(others[0]) if others else "one of its dependencies"
    words = {"failing": case.describe(package), "partner": partner, "line": failed.line}
    return [case.explain("fails_at_import", failed, [package, *others], **words)]


def _cannot_run(package: str, symptom: Symptom, case: JudgedReport) -> Finding | None:
    """Why installing an absent package would not help on this machine."""
    if case.lacks_on_windows(package):
        return case.explain("linux_only", symptom, [package])
    floor, gpus = parse_capability(report_knowledge().gpu_floors.get(package, "")), case.report.target.gpus
    if floor and gpus and all(gpu.capability < floor for gpu in gpus):
        return case.explain("absent_and_unsupported", symptom, [package], floor=floor)
    return None


def read_request(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A program stops and asks for a package that it did not find."""
    package, wanted = symptom.facts.package, symptom.facts.wanted.replace(" ", "")
    if not ("command" in symptom.groups or is_known_module(package.replace("-", "_"), case)):
        return []
    if useless := _cannot_run(package, symptom, case):
        return [useless]
    caller = case.describe(_caller(symptom, package)) or "The program"
    if "by_name" in symptom.groups and (typed := symptom.groups["package"]) in report_knowledge().aliases:
        return [case.explain("asks_by_old_name", symptom, [package], caller=caller, typed=typed)]
    listed = case.stack.get(package)
    is_met = listed and not wanted.startswith("[") and within(listed.version, wanted)
    cause = "request_met" if is_met else "request_unmet"
    return [case.explain(cause, symptom, [package], caller=caller, wanted=wanted, listed=listed)]


def read_interface(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A well-known class or function lacks the argument or the attribute that its caller uses."""
    callee = symptom.groups["callee"]
    package = next(name for name, owned in report_knowledge().owners.items() if re.fullmatch(owned, callee))
    caller = _caller(symptom, package)
    words = {"caller": case.describe(caller) or "The program", "path": f"{callee}'s {symptom.groups['name']}"}
    finding = case.explain("name_skew", symptom, [package, caller], **words)
    # In the reporter's own code, it may be a slip.
    return [replace(finding, severity="warning") if symptom.in_own_code or not symptom.frames else finding]


def read_call(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A function refuses the arguments that an installed package passes, or a compiled one refuses any caller's."""
    if judged := case.finding_about(["file-collision"], case.culprit(symptom)):
        return [judged]
    if not (symptom.innermost or "compiled" in symptom.groups):
        return []
    caller = package_of_import(symptom.innermost)
    return [case.explain("call_skew", symptom, [caller], caller=case.describe(caller) or "The program")]


def read_undefined_name(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A released package seldom misspells a name: an import that it guards has failed."""
    if not symptom.innermost:
        return []
    package = package_of_import(symptom.innermost)
    return [case.explain("guarded_import", symptom, [package], caller=case.describe(package))]


def read_program(symptom: Symptom, case: JudgedReport) -> list[Finding]:
    """A command is not on PATH: one of the system's, or one that a package installs."""
    tool = next(text for group, text in symptom.groups.items() if group.startswith("tool")).removesuffix(
        ".exe"
    )
    if system_package := report_knowledge().system_programs.get(tool):
        return [case.explain("system_program_absent", symptom, tool=tool, system_package=system_package)]
    if re.fullmatch(r"python[\d.]*", tool):
        return [case.explain("python_absent", symptom, tool=tool)]
    # Where a program opens a name, it may be that of a data file.
    return [] if "tool_opened" in symptom.groups else [case.explain("script_absent", symptom, tool=tool)]
