"""A plan as a short text, and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from packaging.utils import canonicalize_name

from vinstall.cuda.machine_files import machine_json
from vinstall.knowledge.roles import has_role
from vinstall.model.findings import Finding, findings_json
from vinstall.model.plan import Plan, Rejection
from vinstall.model.platform import dotted
from vinstall.model.stack import Build
from vinstall.model.target import Target
from vinstall.output.console import Console, as_one
from vinstall.rules.flavor import is_gpu_build, is_torch, library_major
from vinstall.text import counted, listing, size

_MOST_REJECTIONS = 6
_MOST_IN_HEADLINE = 8
_AMONG_PACKAGES = frozenset({"requirement-conflict", "abi-mismatch", "mixed-cuda"})


def describe_machine(target: Target) -> str:
    gpus = [
        f"{n} x {gpu}" if (n := target.gpus.count(gpu)) > 1 else str(gpu)
        for gpu in dict.fromkeys(target.gpus)
    ]
    compat = " through compatibility libraries" if target.cuda_compat else ""
    parts = (
        *gpus,
        target.accelerator is None and "no GPU",
        target.driver and f"driver {target.driver} (CUDA {target.cuda}{compat})",
        target.python and f"Python {dotted(target.python[:2])}{'t' if target.free_threaded else ''}",
        target.glibc and f"glibc {dotted(target.glibc)}",
        target.arch,
    )
    return ", ".join(str(part) for part in parts if part)


def show_machines(targets: Sequence[Target], console: Console) -> None:
    for target in targets:
        console.paragraph(f"Machine: {describe_machine(target)}")


def header_lines(plan: Plan) -> tuple[str, ...]:
    """What a written file says it is for."""
    return (
        f"Request: {listing(list(map(str, plan.request.requirements)), 12)}",
        *(f"Target: {describe_machine(target)}" for target in plan.targets),
        f"Flavor: {plan.flavor or 'none'}",
    )


def headline(plan: Plan) -> str:
    """What was requested, a project's GPU packages, and torch. Of a long request, the GPU stack comes first."""
    projects = (b for b in plan.builds if b.name in plan.request.projects)
    direct = {canonicalize_name(requirement.name) for build in projects for requirement in build.requires}
    named = (b for b in plan.builds if b.requested or is_torch(b) or (b.name in direct and has_role(b.name)))
    main = sorted(named, key=lambda b: (is_torch(b), b.name))
    if len(main) > _MOST_IN_HEADLINE:
        main.sort(
            key=lambda b: (
                not is_torch(b),
                not has_role(b.name),
                bool(library_major(b)) or not is_gpu_build(b),
            )
        )
    # A lock lists every package, and the first few of the alphabet tell nothing.
    of_gpu = sum(is_torch(b) or has_role(b.name) for b in main) if plan.request.locked else 0
    shown = min(of_gpu, _MOST_IN_HEADLINE) if of_gpu and len(main) > _MOST_IN_HEADLINE else _MOST_IN_HEADLINE
    flavor = f" ({plan.flavor})" if plan.flavor else ""
    return (listing(list(map(str, main)), shown) or "nothing to install") + flavor


def show_plan(plan: Plan, console: Console) -> None:
    show_machines(plan.targets, console)
    if plan.stack is None:
        console.say("No plan exists.", "error")
    else:
        console.say(f"Plan:    {headline(plan)}", "heading")
        console.say(f"         {_amounts(plan)}")
        if origins := _vendor_origins(plan):
            console.paragraph(origins, 9)
    # With no plan, the findings below are these same reasons.
    if plan.rejected and (plan.stack or console.verbose):
        _show_rejections(plan, console)
    if plan.added:
        _show_additions(plan, console)
    if plan.held_back:
        console.say()
        held = listing(_held_back(plan), len(plan.held_back) if console.verbose else 3)
        console.paragraph(f"Held back to the release's own time: {held}. `--deps newest` turns that off.")
    if any(finding.always_shown or console.verbose for finding in plan.findings):
        console.say()
    show_findings(plan, console)
    if console.verbose and plan.stack:
        console.say()
        for build in plan.builds:
            console.say(f"  {build.name}=={build.version}{' (installed)' if build.installed else ''}")
    console.say()


def show_findings(plan: Plan, console: Console) -> None:
    console.findings(plan.findings if console.verbose else _said_once(plan))


def _said_once(plan: Plan) -> list[Finding]:
    """Findings that differ only in their culprit's name go together."""
    groups: dict[object, list[Finding]] = {}
    for finding in plan.findings:
        build = plan.stack.get(finding.culprit) if plan.stack and finding.culprit else None
        said = finding.message.replace(str(build), "") if build else finding.message
        groups.setdefault((finding.code, finding.severity, finding.fix, said), []).append(finding)
    return list(map(as_one, groups.values()))


def _show_additions(plan: Plan, console: Console) -> None:
    console.say()
    console.say("Added, so that it works at first use (`--as-requested` adds nothing)", "heading")
    for addition in plan.added:
        console.paragraph(f"{addition.requirement}: {addition.reason}", 2)


def _vendor_origins(plan: Plan) -> str:
    names: dict[str, list[str]] = {}
    for build in plan.downloads:
        if build.file and build.file.vendor:
            names.setdefault(build.file.vendor.partition("/")[0], []).append(build.name)
    return "; ".join(f"{listing(group, 6)} from {host}" for host, group in names.items())


def _held_back(plan: Plan) -> list[str]:
    """Largest first: those are the ones that people know."""
    builds = (build for build in plan.builds if build.name in plan.held_back)
    return [str(build) for build in sorted(builds, key=lambda build: -_size(build))]


def _size(build: Build) -> int:
    return (build.file.size if build.file else None) or 0


def _amounts(plan: Plan) -> str:
    count, downloads = len(plan.builds), plan.downloads
    text = counted(count, "package")
    if len(downloads) < count:
        text += f", {count - len(downloads)} already installed"
    if total := sum(map(_size, downloads)):
        text += f", {'' if all(map(_size, downloads)) else 'over '}{size(total)} to download"
    return text


def _show_rejections(plan: Plan, console: Console) -> None:
    console.say()
    console.say("Newer releases that lost" if plan.stack else "Releases that were tried", "heading")
    shown = plan.rejected if console.verbose else plan.rejected[:_MOST_REJECTIONS]
    for before, rejection in zip((None, *shown), shown, strict=False):
        console.paragraph(f"{rejection.name} {_span(rejection)}: {', '.join(rejection.codes)}", 2)
        if before and before.driver and not console.verbose and _cause(before) == _cause(rejection):
            continue  # torch and its companions lose to the driver together.
        for finding in rejection.findings if console.verbose else rejection.findings[:2]:
            console.paragraph(finding.message, 4)
        if remedy := _remedy(rejection, succeeded=plan.ok):
            console.paragraph(remedy, 4)
    if hidden := sum(len(rejection.versions) for rejection in plan.rejected[len(shown) :]):
        console.say(f"  and {hidden} more; -v lists them")


def _cause(rejection: Rejection) -> tuple[str, list[str]]:
    return rejection.driver, rejection.codes


def _span(rejection: Rejection) -> str:
    newest, oldest = rejection.versions[0], rejection.versions[-1]
    return str(newest) if newest == oldest else f"{oldest} to {newest}"


def _remedy(rejection: Rejection, *, succeeded: bool = False) -> str:
    if rejection.driver:
        actions = (action for finding in rejection.findings for action in finding.actions)
        compat = next(action.compat for action in actions if action.driver == rejection.driver)
        them = "it" if len(rejection.versions) == 1 else "them"
        other_way = (
            f"; or install NVIDIA's cuda-compat-{compat.replace('.', '-')} and pass --cuda-compat {compat}"
        )
        return f"Driver {rejection.driver} or later would admit {them}{other_way if compat else ''}."
    if "gpu-unsupported" in rejection.codes:
        return "No driver changes that."
    if succeeded and not _AMONG_PACKAGES.isdisjoint(rejection.codes):
        return ""  # The search has tried the other releases, and the user has nothing to loosen.
    return rejection.findings[0].fix if rejection.findings else ""


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "machines": list(map(machine_json, plan.targets)),
        "flavor": plan.flavor,
        "packages": [
            {
                "name": build.name,
                "version": str(build.version),
                "filename": build.file and build.file.filename,
                "sha256": build.file and build.file.sha256,
                "size": build.file and build.file.size,
                "installed": build.installed is not None,
                **({"url": build.file.url} if build.file and build.name in plan.by_url else {}),
            }
            for build in plan.builds
        ],
        "rejected": [
            {
                "name": rejection.name,
                "versions": list(map(str, rejection.versions)),
                "codes": rejection.codes,
                "message": " ".join(
                    [*(finding.message for finding in rejection.findings), _remedy(rejection)]
                ).strip(),
                "driver": rejection.driver or None,
            }
            for rejection in plan.rejected
        ],
        "added": [addition.to_json() for addition in plan.added],
        "builds": [build.to_json() for build in plan.source_builds],
        "held_back": list(plan.held_back),
        "removals": list(plan.removals),
        "findings": findings_json(plan.findings),
    }
