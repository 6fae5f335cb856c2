"""The builds that could be installed under each name, and the order in which to try them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from packaging.version import Version

from vinstall.index import listing
from vinstall.index.listing import Release
from vinstall.knowledge.recipes import has_recipe
from vinstall.model.findings import Finding
from vinstall.model.flavor import parse_label
from vinstall.model.index import IndexFile
from vinstall.model.plan import Policy, Request
from vinstall.resolve.candidates import Candidate, Platform
from vinstall.resolve.sources import CandidateSource, VendorBuilds

# One public version with its local builds, such as 2.10.0 and 2.10.0+cu126.
Slot = Sequence[Release]
Admits = Callable[[Version], bool]
_DIGITS = re.compile(r"\d+")
_NO_REQUEST, _NO_POLICY = Request(), Policy()


class PackageFinder:
    def __init__(
        self,
        source: CandidateSource,
        platform: Platform,
        request: Request = _NO_REQUEST,
        policy: Policy = _NO_POLICY,
        *,
        vendors: VendorBuilds | None = None,
        as_pip: bool = False,
        torch: Version | None = None,
    ) -> None:
        """`torch` is the installed one: among a release's builds, those made for it come first."""
        self.platform, self._torch = platform, torch
        self._source, self._vendors, self._as_pip = source, vendors, as_pip
        self._request, self._policy = request, policy
        self._slots: dict[str, list[Slot]] = {}
        self._candidates: dict[tuple[str, str, bool], list[Candidate]] = {}

    def slots(self, name: str) -> list[Slot]:
        """Newest first."""
        if name not in self._slots:
            releases = self._source.listing(name)
            if vendors := self._vendors_of(name):
                releases = listing.merge(name, [releases, vendors.listing(name)])
            slots: list[Slot] = [(release,) for release in releases]
            if any("+" in release.text for release in releases):
                slots = [list(slot) for _, slot in groupby(releases, key=lambda r: Version(r.version.public))]
            self._slots.setdefault(name, slots)
        return self._slots[name]

    def newest_first(self, name: str, admits: Admits) -> Iterator[Candidate]:
        return self._builds(name, self.slots(name), admits)

    def by_era(self, name: str, admits: Admits, cutoff: str) -> Iterator[Candidate]:
        """First the newest version of that time with its later patches, then older ones, then the next newer."""
        slots = self.slots(name)
        for anchor, slot in enumerate(slots):  # noqa: B007
            of_its_time = (slot[-1].uploaded or "~")[:10] <= cutoff
            if of_its_time and any(map(_is_plain_choice, self._builds(name, [slot], admits))):
                break
        else:
            anchor = len(slots) if any(slot[-1].uploaded for slot in slots) else 0
        series = _series(slots[anchor][-1].version) if anchor < len(slots) else None
        while anchor and _series(slots[anchor - 1][-1].version) == series:
            anchor -= 1
        # Early releases are often placeholders or come only as source. They wait until the later wheels were tried.
        early: list[Candidate] = []
        for candidate in self._builds(name, slots[anchor:], admits):
            is_stub = not any(candidate.version.release)
            if is_stub or (candidate.is_source and any(file.is_wheel for file in slots[0][-1].files)):
                early.append(candidate)
            else:
                yield candidate
        # Among newer ones too, a series' last patch is its best.
        for _, later in groupby(reversed(slots[:anchor]), key=lambda slot: _series(slot[-1].version)):
            yield from self._builds(name, reversed(list(later)), admits)
        yield from early

    def _has_own_source(self, name: str) -> bool:
        return name in self._request.files or name in self._request.indexes

    def _vendors_of(self, name: str) -> VendorBuilds | None:
        return (
            None
            if self._has_own_source(name) or self._policy.only_format(name) == "source"
            else self._vendors
        )

    def _builds(self, name: str, slots: Iterable[Slot], admits: Admits) -> Iterator[Candidate]:
        has_vendors = self._vendors_of(name) is not None
        for slot in slots:
            version = slot[-1].version
            listed = self._listed(name, slot) if len(slot) > 1 or admits(version) else []
            # `==1.0+cu129` admits no build of the user's index, yet a vendor may have it.
            if has_vendors and (admits(version) or getattr(admits, "pins_build_of", None) == version.public):
                # A vendor's wheel comes before compiling, and its CPU build before CUDA's downloads.
                first = [c for c in listed if not c.is_source and (self.platform.has_gpu or _is_for_cpu(c))]
                yield from (candidate for candidate in first if admits(candidate.version))
                listed = [*self._unlisted(name, slot), *(c for c in listed if c not in first)]
            yield from (candidate for candidate in listed if admits(candidate.version))

    def _listed(self, name: str, slot: Slot) -> list[Candidate]:
        key = (name, slot[0].text, False)
        if key not in self._candidates:
            self._candidates.setdefault(key, self._make_candidates(name, slot, slot[-1].uploaded))
        return self._candidates[key]

    def _unlisted(self, name: str, slot: Slot) -> list[Candidate]:
        key = (name, slot[0].text, True)
        if key not in self._candidates and self._vendors:
            # A release that is past --exclude-newer, or yanked, is so in every flavor.
            own = any(listed.yanked is None for listed in self._listed(name, slot))
            files = self._vendors.builds(name, Version(slot[-1].version.public)) if own else []
            self._candidates.setdefault(
                key, self._make_candidates(name, listing.group(name, files), slot[-1].uploaded)
            )
        return self._candidates[key]

    def _make_candidates(self, name: str, releases: Slot, released: str | None) -> list[Candidate]:
        candidates = []
        limit = self._policy.exclude_newer_package.get(name, self._policy.exclude_newer)
        for release in releases:
            files = release.files
            if limit and name not in self._request.files:
                files = [file for file in files if (file.uploaded or released or "") <= limit]
            # Without a label, only its origin tells one flavor from another.
            groups: dict[object, list[IndexFile]] = {}
            for file in files:
                groups.setdefault(bool(file.vendor) if "+" in release.text else file.vendor, []).append(file)
            for group in groups.values():
                candidates.append(self._best(name, release.version, group, release.uploaded or released))
        # Another platform's vendor builds are no news worth reporting.
        candidates = [candidate for candidate in candidates if not (candidate.obstacle and candidate.vendor)]
        return candidates if self._as_pip else sorted(candidates, key=self._flavor_order)

    def _best(self, name: str, version: Version, files: list[IndexFile], released: str | None) -> Candidate:
        """The file that pip would take, or one with the reason why it would take none."""
        platform, only = self.platform, self._policy.only_format(name)
        unfit = Candidate(name, version, files[0], released=released)
        wheels = [file for file in files if file.is_wheel]
        fitting = [file for file in files if not file.is_wheel or platform.file_rank(file) is not None]
        usable = [file for file in fitting if platform.accepts_python(file.requires_python)]
        if not fitting:
            return replace(unfit, obstacle=platform.wheel_obstacle(str(unfit), name, wheels))
        if not usable:
            return replace(
                unfit, obstacle=platform.python_obstacle(str(unfit), name, fitting[0].requires_python)
            )
        if only and not (usable := [file for file in usable if file.is_wheel == (only == "wheel")]):
            return replace(unfit, obstacle=_forbidden_format(unfit, only))
        hashes = self._request.hashes.get(name)
        if hashes and not (usable := [file for file in usable if not file.sha256 or file.sha256 in hashes]):
            message = f"No file of {unfit} for this target has one of the hashes that the requirements list."
            return replace(unfit, obstacle=unfit.refusal(message, "Lock it again."))
        best = max(usable, key=self._preference) if len(usable) > 1 else usable[0]
        if not best.is_wheel:
            has_alternative = bool(wheels) and not (self._as_pip or has_recipe(name))
            is_last = not only and (has_alternative or self._policy.prefer_binary)
            by_url = self._has_own_source(name) or bool(best.vendor or (only and wheels))
            return replace(unfit, file=best, last_resort=is_last, by_url=by_url)
        pure = next((f for f in usable if f is not best and f.yanked is None and _is_pure(f)), None)
        twin = replace(unfit, file=pure, by_url=True) if pure and not _is_pure(best) else None
        return replace(unfit, file=best, by_url=self._has_own_source(name) or bool(best.vendor), pure=twin)

    def _flavor_order(self, candidate: Candidate) -> tuple[object, ...]:
        """A wheel before an archive, the user's index before a vendor, the unlabelled build before the others.

        Then the builds for the installed torch, and the newest CUDA and torch. Without a GPU, CPU builds lead.
        """
        local, torch = candidate.version.local or "", self._torch
        label = parse_label(local)
        suits_torch = torch and (
            local == torch.local or (label and label.torch == f"{torch.major}.{torch.minor}")
        )
        return (
            candidate.is_source or bool(candidate.obstacle),
            not (self.platform.has_gpu or _is_for_cpu(candidate)),
            bool(candidate.vendor),
            bool(local),
            not suits_torch,
            [-int(number) for number in _DIGITS.findall(local)] or [0],
        )

    def _preference(self, file: IndexFile) -> tuple[bool, bool, int, int]:
        if not file.is_wheel:
            return file.yanked is None, False, 0, 0
        parts = file.filename.split("-")
        build_tag = _DIGITS.match(parts[2]) if len(parts) == 6 else None
        return (
            file.yanked is None,
            True,
            -(self.platform.file_rank(file) or 0),
            int(build_tag[0]) if build_tag else -1,
        )

    def wheels_of(self, candidate: Candidate) -> list[IndexFile]:
        """A release's wheels, for whatever platform."""
        slot = next(
            (slot for slot in self.slots(candidate.name) if slot[-1].version == candidate.version), ()
        )
        return [file for release in slot for file in release.files if file.is_wheel]

    def rivals(self, name: str, version: Version) -> tuple[Version, ...]:
        """The local builds on the user's indexes that `==version` admits too, and that pip would prefer."""
        builds = (r.version for r in self._source.listing(name) if "+" in r.text and not version.local)
        return tuple(build for build in builds if Version(build.public) == version)


def _is_plain_choice(candidate: Candidate) -> bool:
    yanked = candidate.yanked is not None
    return not (candidate.obstacle or candidate.last_resort or yanked or candidate.version.is_prerelease)


def _series(version: Version) -> tuple[int, ...]:
    """What patch releases share. Below 0.1, every release may break the last."""
    return (*version.release, 0, 0)[: 3 if version.major == version.minor == 0 else 2]


def _is_for_cpu(candidate: Candidate) -> bool:
    label = parse_label(candidate.version.local)
    return label is not None and label.flavor.kind == "cpu"


def _is_pure(file: IndexFile) -> bool:
    return file.filename.endswith("-none-any.whl")


def _forbidden_format(candidate: Candidate, only: str) -> Finding:
    if only == "wheel":
        message = f"{candidate} has no wheel for this target, and only wheels are allowed."
        fix = f"Use a release that has a wheel, or take {candidate.name} out of only-binary or no-build."
    else:
        message = f"{candidate} has no source archive, and its wheels are not allowed."
        fix = f"Take {candidate.name} out of no-binary."
    return Finding("platform-unsupported", "error", message, candidate.name, fix, "declared")
