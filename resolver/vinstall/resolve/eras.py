"""Which packages hold their dependencies to the versions of their own time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta

from packaging.utils import canonicalize_name

from vinstall.model.target import Target
from vinstall.model.versions import days_between
from vinstall.resolve.candidates import Candidate
from vinstall.resolve.preparer import Preparer
from vinstall.rules.flavor import is_known_gpu_name

# Dependencies released this soon after a package were most likely tested with it.
_GRACE = timedelta(days=7)
# A release this many days behind its project's newest is old, and so is a project left alone for twice as long.
_OLD_AFTER = 90
# A project whose last release is this many days behind that of a GPU package that it requires is abandoned.
_ABANDONED_AFTER = 730


class Eras:
    """A GPU package always holds its dependencies. An old release or project does if it leads to one."""

    def __init__(self, preparer: Preparer, *, enabled: bool) -> None:
        self._preparer, self.enabled = preparer, enabled
        self._found: set[Candidate] = set()
        request, policy = preparer.request, preparer.policy
        today = policy.exclude_newer or date.today().isoformat()
        is_old = enabled and not policy.upgrade and days_between(request.project_date, today) > 2 * _OLD_AFTER
        self._earliest = max(map(_first_wheels, preparer.targets))
        self._project = self._not_before_python(request.project_date) if is_old else None
        # Where the project itself is requested, only the lists in its folder are its own.
        is_listed = not any(requirement.url for requirement in request.requirements)
        own = request.names if is_listed else sorted(request.of_project)
        holds_all = self._project and any(map(is_known_gpu_name, own))
        self.of_request: dict[str, str | None] = dict.fromkeys(own if holds_all else (), self._project)
        """The requested packages that keep to another's time, as an old project's requirements do."""

    def of(self, candidate: Candidate) -> str | None:
        """The last day of the time that this build holds its dependencies to; None where it holds none."""
        if not self.enabled or not (candidate.released or candidate.declared is not None):
            return None
        preparer = self._preparer
        if self._is_old(candidate):
            required = (canonicalize_name(requirement.name) for requirement in preparer.requires(candidate))
            if candidate in self._found or any(map(is_known_gpu_name, required)):
                return self._not_before_python(candidate.released) or self._project
        elif self._is_abandoned(candidate):
            return self._not_before_python(candidate.released)
        return _era(candidate.released) if candidate.released and preparer.is_gpu_package(candidate) else None

    def learn(self, chosen: Mapping[str, Candidate], parents: Callable[[str], Iterable[str]]) -> bool:
        """Note the old releases that this resolution shows to lead to the GPU stack. True if one is new."""
        leading = list(filter(is_known_gpu_name, chosen)) if self.enabled else []
        seen = set(leading)
        for name in leading:
            fresh = set(parents(name)) - seen
            seen |= fresh
            leading += fresh
        found = {c for c in map(chosen.__getitem__, seen) if self._is_old(c) and not self.of(c)} - self._found
        self._found |= found
        return bool(found)

    def of_old_library(self, candidate: Candidate) -> str | None:
        """The time of an old requested release that is no GPU package itself, where it holds one."""
        is_library = (
            candidate.released and self._is_old(candidate) and not self._preparer.is_gpu_package(candidate)
        )
        return self.of(candidate) if is_library else None

    def _not_before_python(self, moment: str | None) -> str | None:
        """Dependencies from before the target's Python have no wheels for it, and seldom compile."""
        era = _era(moment)
        return era and max(era, self._earliest)

    def _is_old(self, candidate: Candidate) -> bool:
        if candidate.name not in self._preparer.requested or candidate.name in self._preparer.request.locked:
            return False
        if candidate.direct or not candidate.released:
            return candidate.declared is not None and self._project is not None
        return self._days_behind(candidate, candidate.name) > _OLD_AFTER

    def _is_abandoned(self, candidate: Candidate) -> bool:
        """Only what the request is about counts: a small, finished library must not hold back the others."""
        preparer = self._preparer
        if candidate.name not in preparer.requested or candidate.name in preparer.request.locked:
            return False
        required = {canonicalize_name(r.name) for r in preparer.requires(candidate) if not r.url}
        if not {candidate.name, *required}.issuperset(preparer.requested):
            return False
        of_gpu = list(filter(is_known_gpu_name, required))
        if preparer.client.http.requests:
            preparer.list_ahead(of_gpu)
        return any(self._days_behind(candidate, name) > _ABANDONED_AFTER for name in of_gpu)

    def _days_behind(self, candidate: Candidate, project: str) -> int:
        releases = self._preparer.finder.newest_first(project, lambda version: not version.is_prerelease)
        return days_between(candidate.released, next(releases, candidate).released)


def _first_wheels(target: Target) -> str:
    """About when most projects had wheels for its Python: in the April after 3.x came out, in October of 2011 + x."""
    return f"{2012 + target.python[1]}-04-01" if target.python else ""


def _era(moment: str | None) -> str | None:
    try:
        return (date.fromisoformat((moment or "")[:10]) + _GRACE).isoformat()
    except (ValueError, OverflowError):
        return None
