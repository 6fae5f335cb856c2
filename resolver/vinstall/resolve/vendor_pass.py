"""Plan again with the vendors' builds, where that can give a better plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from vinstall.errors import VinstallError
from vinstall.index.client import IndexClient
from vinstall.index.network.http import NetworkError
from vinstall.index.vendors.sources import allowed_hosts, sources_of
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.recipes import recipe_for
from vinstall.knowledge.roles import has_role
from vinstall.model.findings import Finding, settle
from vinstall.model.flavor import Flavor
from vinstall.model.index import IndexFile
from vinstall.model.plan import Plan, Rejection
from vinstall.model.stack import Build, Stack
from vinstall.model.target import common_majors
from vinstall.resolve.sources import VendorBuilds
from vinstall.rules.flavor import cuda_major, stack_flavor
from vinstall.runtime.compiler import prebuilt_kernels, prebuilt_note
from vinstall.text import listing

if TYPE_CHECKING:
    from vinstall.index.vendors.builds import BuildFilter, Vendors

Replan = Callable[[VendorBuilds], Plan]

# What another build of the same release may be free of.
_OF_THE_BUILD = (
    *("cpu-build", "driver-too-old", "gpu-unsupported", "missing-library", "mixed-cuda"),
    *("platform-unsupported", "ptx-too-new"),
)
_OF_THE_VERSION = ("abi-mismatch", "requirement-conflict")
_ABOUT_VENDORS = ("vendor-indexes",)


def with_vendor_builds(plan: Plan, client: IndexClient, replan: Replan) -> Plan:
    """The better of this plan and one that may use the vendors' builds, with notes on what they could not give."""
    plan = _best_of_both(plan, client, replan)
    return _with_notes(plan, _prebuilt_kernels(plan, client))


def _prebuilt_kernels(plan: Plan, client: IndexClient) -> list[Finding]:
    if not (
        plan.stack and plan.policy.vendor_indexes is not False and (wanted := prebuilt_kernels(plan.stack))
    ):
        return []
    from vinstall.index.vendors.prebuilt import published

    found = published(wanted, plan.targets[0], stack_flavor(plan.stack), client, plan.policy.vendor_indexes)
    return prebuilt_note(plan.stack, found.__contains__)


def _best_of_both(plan: Plan, client: IndexClient, replan: Replan) -> Plan:
    names = [] if plan.policy.vendor_indexes is False else _held_back_by_the_index(plan)
    if not names:
        return plan
    allowed = allowed_hosts(plan.policy.vendor_indexes, client.settings)
    unasked = [name for name in names if not any(source.host in allowed for source in sources_of(name))]
    gain = "a newer release" if any(target.accelerator for target in plan.targets) else "a build without CUDA"
    notes = [_not_asked(unasked, gain)] if unasked and client.settings.index_url else []
    if len(unasked) == len(names):
        return _with_notes(plan, notes)

    from vinstall.index.vendors.builds import Vendors

    client.progress.step("asking the vendors' indexes")
    vendors = Vendors(client, allowed, _build_filter(plan))
    for name in dict.fromkeys([*names, framework(), *(build.name for build in plan.builds)]):
        vendors.start(name, _newest_wanted(plan, name))
    other = _search(client, vendors, replan, unchecked_will_do=plan.stack is None)
    chosen = _tidied(other) if other and _is_better(other, plan) else plan
    return _with_notes(chosen, [*notes, *_not_tried(vendors, _held_back_by_the_index(chosen), gain)])


def _is_main(name: str, requested: Collection[str]) -> bool:
    return name in requested or has_role(name)


def _held_back_by_the_index(plan: Plan) -> list[str]:
    """The vendors' packages whose builds on the user's indexes cost the plan something."""
    requested = set(plan.names)
    lost = [f for r in plan.rejected if _is_main(r.name, requested) for f in r.findings]
    if not plan.ok:
        lost += [finding for finding in plan.findings if finding.severity != "note"]
    names = [b.name for b in plan.builds if _is_source(b) and b.name not in plan.by_url and _compiles(b)]
    if not any(target.accelerator for target in plan.targets):
        names += (build.name for build in _cuda_downloads(plan))
    for finding in lost:
        if finding.code in _OF_THE_BUILD or (finding.code in _OF_THE_VERSION and plan.stack is None):
            names += finding.packages
        elif finding.code in _OF_THE_VERSION:
            names += (name for name in finding.packages if any(s.complete for s in sources_of(name)))
    fixed = {*plan.request.files, *plan.request.indexes}
    return [name for name in dict.fromkeys(names) if sources_of(name) and name not in fixed]


def _cuda_downloads(plan: Plan) -> list[Build]:
    return [
        build
        for build in plan.builds
        if cuda_major(build) and not (build.installed or build.name in plan.by_url)
    ]


def _is_source(build: Build) -> bool:
    return build.file is not None and not (build.file.is_wheel or build.installed)


def _compiles(build: Build) -> bool:
    recipe = recipe_for(build.name, build.version)
    return recipe is None or recipe.compiles


def _build_filter(plan: Plan) -> BuildFilter:
    from vinstall.index.vendors.builds import BuildFilter

    target, flavor = plan.targets[0], plan.policy.flavor
    if not any(each.accelerator for each in plan.targets):
        flavor = Flavor(kind="cpu")
    majors = common_majors(plan.targets)
    if {code.partition(":")[0] for code in plan.policy.allow} & {"driver-too-old", "gpu-unsupported"}:
        majors = set()
    bounds = (bound for r in (*plan.request.requirements, *plan.request.constraints) for bound in r.specifier)
    return BuildFilter(
        python="cp" + "".join(map(str, (target.python or ())[:2])),
        arch=target.arch or "x86_64",
        majors=frozenset([flavor.major] if flavor and flavor.major else majors),
        toolkit=flavor if flavor and (flavor.toolkit or not flavor.is_cuda) else None,
        named=frozenset(
            filter(None, (Flavor.from_label(bound.version.partition("+")[2]) for bound in bounds))
        ),
    )


def _newest_wanted(plan: Plan, name: str) -> Version | None:
    versions = [version for r in plan.rejected if r.name == name for version in r.versions]
    versions += [build.version for build in plan.builds if build.name == name]
    return Version(max(versions).public) if versions else None


def _search(client: IndexClient, vendors: Vendors, replan: Replan, *, unchecked_will_do: bool) -> Plan | None:
    """Search until the plan's vendor files have all answered and were read. Each round withdraws some file."""
    unchecked: Plan | None = None
    vendors.withdraw()
    while True:
        try:
            plan = replan(vendors)
        except VinstallError:
            if vendors.withdraw():
                continue
            raise
        confirmed = _confirmed(client, plan)
        unread = list(_unread(plan))
        if confirmed and not unread:
            vendors.withdraw()
            return unchecked if unchecked and plan.stack is None else confirmed
        if (
            unchecked_will_do
            and confirmed
            and not unchecked
            and all(b.facts and b.facts.over_budget for b in unread)
        ):
            unchecked = confirmed
        if not vendors.withdraw((build.file, _why_unread(build)) for build in unread if build.file):
            return unchecked


def _vendor_files(plan: Plan) -> Iterator[tuple[Build, IndexFile]]:
    return ((b, b.file) for b in plan.builds if b.file and b.file.vendor and not b.installed)


def _confirmed(client: IndexClient, plan: Plan) -> Plan | None:
    """With the sizes of its vendor files. None if one does not answer: its facts may have come from the cache."""
    if plan.stack is None:
        return plan
    builds = dict(plan.stack.builds)
    with suppress(NetworkError):
        for build, file in _vendor_files(plan):
            builds[build.name] = replace(build, file=client.vendor_access.confirm(file))
        return replace(plan, stack=replace(plan.stack, builds=builds))
    return None


def _unread(plan: Plan) -> Iterator[Build]:
    """The vendors' builds that could not be judged in full."""
    lacks_code = {finding.culprit for finding in plan.findings if finding.want == "gpu-code"}
    for build, _ in _vendor_files(plan):
        if (
            not build.facts
            or build.facts.unreadable
            or build.evidence != "binary"
            or build.name in lacks_code
        ):
            yield build


def _why_unread(build: Build) -> str:
    reasons = build.facts.unreadable if build.facts else ()
    return f"{build.file and build.file.filename}: {reasons[0] if reasons else 'it could not be read'}"


def _is_better(other: Plan, plan: Plan) -> bool:
    """The search with vendors sees more builds and prefers by the same order, so it never goes back."""
    if plan.stack is None or other.stack is None:
        return plan.stack is None
    if plan.ok != other.ok:
        return other.ok
    if not any(target.accelerator for target in plan.targets) and _cuda_downloads(plan):
        return len(_cuda_downloads(other)) < len(_cuda_downloads(plan))
    requested = set(plan.names)
    return any(
        _gains(old, new, _is_main(old.name, requested)) for old, new in _pairs(plan.stack, other.stack)
    )


def _pairs(first: Stack, second: Stack) -> Iterator[tuple[Build, Build]]:
    return ((build, other) for build in first if (other := second.get(build.name)))


def _gains(old: Build, new: Build, is_main: bool) -> bool:
    is_newer = Version(new.version.public) > Version(old.version.public)
    stays = new.installed is not None and old.installed is None
    return (is_main and (is_newer or stays)) or (_is_source(old) and not _is_source(new))


def _tidied(plan: Plan) -> Plan:
    """Other builds of the chosen release are no newer releases, and a release's flavors lose side by side."""
    chosen = {(build.name, build.version.public) for build in plan.builds}
    merged: dict[object, Rejection] = {}
    for rejection in plan.rejected:
        versions = tuple(v for v in rejection.versions if (rejection.name, v.public) not in chosen)
        if versions:
            key = (rejection.name, frozenset(rejection.codes), rejection.driver)
            first = merged.get(key) or replace(rejection, versions=())
            merged[key] = replace(first, versions=tuple(dict.fromkeys(first.versions + versions)))
    return replace(plan, rejected=tuple(merged.values()))


def _with_notes(plan: Plan, notes: Sequence[Finding]) -> Plan:
    return (
        replace(plan, findings=tuple(settle([*plan.findings, *notes], plan.policy.allow))) if notes else plan
    )


def _not_asked(names: Sequence[str], gain: str) -> Finding:
    return Finding(
        "unchecked",
        "note",
        f"An index of your own is configured, so the vendors' builds of {listing(names)} were not tried. "
        f"--vendor-indexes may give {gain}.",
        None,
        "Pass --vendor-indexes to try them, or --no-vendor-indexes to drop this note.",
        "declared",
        _ABOUT_VENDORS,
        others=tuple(names),
    )


def _not_tried(vendors: Vendors, held_back: Collection[str], gain: str) -> Iterator[Finding]:
    """Say which vendors did not answer. It is a warning where the plan may be the worse for it."""
    troubles = vendors.troubles()
    matters = any(name in held_back for names, _ in troubles.values() for name in names or held_back)
    causes = [
        f"{f'{listing(names)} on ' if names else ''}{host} could not be tried: {reason}."
        for host, (names, reason) in troubles.items()
    ]
    if causes:
        yield Finding(
            "unchecked",
            "warning" if matters else "note",
            " ".join([f"A vendor's build may give {gain}.", *causes]),
            None,
            "Run it again when those hosts answer, or pass --no-vendor-indexes.",
            "declared",
            _ABOUT_VENDORS,
            others=tuple(sorted({name for names, _ in troubles.values() for name in names})),
        )
