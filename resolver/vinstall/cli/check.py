"""`vinstall check`: judge what an installer that knows nothing of GPUs would pick. It writes nothing."""

from __future__ import annotations

import argparse

from vinstall.cli import planning
from vinstall.guard.constraints import pin_for
from vinstall.model.findings import failing
from vinstall.model.plan import Plan
from vinstall.output import summary
from vinstall.output.console import Console
from vinstall.output.constraints import constraint_text
from vinstall.repair.request import RequestRepair
from vinstall.text import listing
from vinstall.workflows.checking import check


def configure(parser: argparse.ArgumentParser) -> None:
    planning.add_arguments(parser, output=False)
    parser.add_argument("--installed", action="store_true", help="count what the environment has already")


def run(args: argparse.Namespace, console: Console) -> int:
    job = planning.prepare(args, console, fresh=True, earlier_plan=True)
    with console.progress() as progress:
        picked, repair = check(job, progress, installed=args.installed)
    planning.report_traffic(job, console)
    _show(picked, repair, console, searched=not args.installed)
    fields = {"pins": _pins(repair) if repair else [], "remove": list(repair.dropped) if repair else []}
    fields["add"] = [str(addition.requirement) for addition in repair.plan.added] if repair else []
    console.json(picked.ok, {**summary.plan_json(picked), **fields})
    return 0 if picked.ok else 1


def _pins(repair: RequestRepair) -> list[str]:
    return [constraint_text(pin) for build in repair.pins if (pin := pin_for(repair.plan, build))]


def _show(picked: Plan, repair: RequestRepair | None, console: Console, *, searched: bool) -> None:
    summary.show_machines(picked.targets, console)
    console.say(
        f"pip and uv would pick {summary.headline(picked)}." if picked.stack else "pip and uv would fail."
    )
    console.say()
    summary.show_findings(picked, console)
    if picked.ok:
        is_unchecked = any(finding.code == "unchecked" for finding in picked.findings)
        console.say("No fault was found in what could be checked." if is_unchecked else "It fits.", "good")
    elif repair:
        console.say()
        if added := [str(addition.requirement) for addition in repair.plan.added]:
            console.paragraph(f"To mend it, also request {listing(added, 20)}.")
        if repair.dropped:
            console.paragraph(f"To mend it, take {listing(repair.dropped, 20)} out of the request.")
        if repair.pins:
            console.say(
                "These pins mend it"
                + (", in place of the request's own:" if repair.overrides_request else ":")
            )
        for pin in _pins(repair):
            console.say(f"  {pin}")
    elif picked.request.locked:
        console.say(
            "\nChange the requirements and lock them again. `vinstall plan -r` on them shows what fits."
        )
    elif picked.stack and searched and not failing(picked.request.findings):
        console.say("\nNo pins were found that mend it.")
