"""The constraints that hold an installer to a plan, now and in later installs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from vinstall.guard.companions import FORBIDDEN, bounds_beside, bounds_for_major
from vinstall.index.vendors.sources import sources_of
from vinstall.knowledge.breakages import breakages
from vinstall.knowledge.drivers import oldest_capabilities
from vinstall.knowledge.families import families
from vinstall.knowledge.libraries import package_families, package_for
from vinstall.model.plan import Constraint, Guard, Plan
from vinstall.model.specifiers import UNKNOWN_VERSION, specifier
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.rules.flavor import is_gpu_build, stack_major, torch_of
from vinstall.rules.hardware import dropped_gpus

Pin = Literal["all", "gpu"]
_FLAVORED_WHEEL = re.compile(r"https?://\S*(/|\+|%2[Bb])cu\d\d\S*\.whl")


def guard_for(plan: Plan, pin: Pin = "all") -> Guard:
    """Pins for the plan's builds, or only its GPU builds, and bounds and bans for what may be added later."""
    stack = plan.stack or Stack()
    # These belong to the GPU stack whatever their files hold. No index has a vendor's build.
    chosen = {b.name for b in stack if b.file and b.file.vendor}
    chosen |= {each.name for each in plan.added} | {each.name for each in plan.source_builds}
    pinned = (b for b in stack if pin == "all" or is_gpu_build(b) or b.name in chosen)
    pins = tuple(filter(None, (pin_for(plan, build) for build in pinned)))
    major, torch = stack_major(stack), torch_of(stack)
    rules = [
        *_breakage_bounds(stack),
        *_sibling_bounds(stack),
        *_nvml_rules(stack),
        *_exclusive_bans(stack, major),
        *_library_bounds(plan.targets),
    ]
    if major:
        absent = [name for name in families().companions.packages if name not in stack]
        targets = plan.targets
        rules += bounds_beside(torch, absent, targets) if torch else bounds_for_major(major, absent, targets)
        rules += _library_bans(major)
    # What the plan holds is settled, even where --allow let it pass a rule.
    names = {constraint.name for constraint in pins}
    # Nor is anything forbidden that would end a finding.
    cures = {action.package for f in plan.findings for action in f.actions if action.kind == "install"}
    rules = [rule for rule in rules if not (rule.specifier == FORBIDDEN and rule.name in cures)]
    return _guard(pins, [rule for rule in rules if rule.name not in names and not _rules_out(rule, stack)])


def flavor_guard(major: int, targets: Sequence[Target] = ()) -> Guard:
    """For an environment with nothing in it yet: only builds of one CUDA major, that run on the targets."""
    rules = [*_nvml_rules(Stack()), *_exclusive_bans(Stack(), major), *_library_bans(major)]
    return _guard(
        (),
        [
            *rules,
            *_library_bounds(targets),
            *bounds_for_major(major, families().companions.packages, targets),
        ],
    )


def _guard(pins: tuple[Constraint, ...], rules: list[Constraint]) -> Guard:
    ordered = sorted(dict.fromkeys(rules), key=lambda rule: rule.name)
    bans = {rule.name: rule for rule in ordered if rule.specifier == FORBIDDEN}
    return Guard(
        pins,
        tuple(rule for rule in ordered if rule.name not in bans and rule.specifier),
        tuple(bans.values()),
    )


def _rules_out(rule: Constraint, stack: Stack) -> bool:
    build = stack.get(rule.name)
    return build is not None and not specifier(rule.specifier).contains(build.version, prereleases=True)


def pin_for(plan: Plan, build: Build) -> Constraint | None:
    """The constraint that selects just this build; None where only the request can."""
    if build.name in plan.request.editable or build.version is UNKNOWN_VERSION:
        return None
    if build.name in plan.by_url and build.file:
        digest = f"#sha256={build.file.sha256}" if build.file.sha256 else ""
        return Constraint(build.name, f" @ {build.file.url}{digest}")
    if address := _installed_from_vendor(build):
        return Constraint(build.name, f" @ {address}")
    rivals = "".join(f",!={version}" for version in plan.rivals.get(build.name, ()))
    return Constraint(build.name, f"=={build.version}{rivals}")


def _installed_from_vendor(build: Build) -> str | None:
    """The version alone would fetch another build, or none, into a fresh environment."""
    record = (build.installed.direct_url if build.installed and sources_of(build.name) else None) or {}
    url, archive = str(record.get("url")), record.get("archive_info")
    if not (isinstance(archive, dict) and _FLAVORED_WHEEL.fullmatch(url)):
        return None
    digest = build.installed and build.installed.archive_sha256
    return f"{url}#sha256={digest}" if digest else url


def _breakage_bounds(stack: Stack) -> Iterator[Constraint]:
    for build, entry in breakages().of(stack):
        reason = f"for {build}: {entry.reason}"
        if entry.workaround and entry.is_worked_around(stack):
            yield Constraint(entry.workaround.name, str(entry.workaround.specifier), reason)
        else:
            yield Constraint(entry.dependency, entry.bound, reason)


def _sibling_bounds(stack: Stack) -> Iterator[Constraint]:
    for entry in families().same_version:
        if leader := stack.get(entry.leader):
            for name in entry.followers:
                yield Constraint(name, entry.bound(leader.version), f"must match {leader}")


def _nvml_rules(stack: Stack) -> Iterator[Constraint]:
    nvml = families().nvml
    official = nvml.providers[0]
    keeper = next((entry for entry in nvml.providers if any(entry.builds_in(stack))), official)
    for entry in nvml.providers:
        if entry is not keeper:
            # `<12` names the harmful releases, so `>=12` is what may stay. Those depend on NVIDIA's own.
            allowed = entry.releases.replace("<", ">=") if keeper is official else ""
            reason = entry.harm or f"{keeper.package} provides {nvml.module}"
            yield Constraint(entry.package, allowed or FORBIDDEN, reason)


def _exclusive_bans(stack: Stack, major: int | None) -> Iterator[Constraint]:
    for entry in families().exclusive:
        present = next((name for name in entry.packages if name in stack), None)
        for name in entry.packages:
            if major and entry.cuda.get(name, major) != major:
                yield _other_major(name, entry.cuda[name], major)
            elif present and name != present and not entry.interchangeable:
                yield Constraint(name, FORBIDDEN, f"would overwrite the files of {present}")


def _other_major(name: str, own: int, major: int) -> Constraint:
    return Constraint(name, FORBIDDEN, f"for CUDA {own}, and this environment is CUDA {major}")


def _library_bounds(targets: Sequence[Target]) -> Iterator[Constraint]:
    for entry, gpu in dropped_gpus(gpu for target in targets for gpu in target.gpus):
        yield Constraint(entry.package, entry.kept, f"later releases do not support {gpu.capability.sm}")


def _library_bans(major: int) -> Iterator[Constraint]:
    for other in oldest_capabilities():
        for family in package_families():
            if (name := package_for(family, other)) != package_for(family, major):
                yield _other_major(name, other, major)
