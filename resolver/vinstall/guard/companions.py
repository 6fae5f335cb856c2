"""Which of the catalog's releases may be added to an environment later, as version bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, replace

from packaging.version import Version

from vinstall.index.cache import remembered
from vinstall.knowledge.base import own_stamps
from vinstall.knowledge.catalog import Entry, shipped_catalog
from vinstall.knowledge.drivers import oldest_capabilities
from vinstall.knowledge.families import families
from vinstall.knowledge.libraries import framework
from vinstall.model import facts
from vinstall.model.plan import Constraint
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.rules.flavor import admits_torch, cuda_major
from vinstall.rules.known import catalog_build, known_build

FORBIDDEN = "<0"
_BUCKET = "companions-1"


def bounds_beside(torch: Build, names: Sequence[str], targets: Sequence[Target]) -> list[Constraint]:
    """The releases that fit this torch. Those newer than the catalog were never judged, so they are out."""

    def bounds(beside: Build) -> Iterator[Constraint]:
        return (_beside(beside, name, targets) for name in names if _entries(name, targets))

    def as_released() -> Iterable[Constraint]:
        stock = _as_released(torch, _first(targets))
        return bounds(replace(stock, version=torch.version)) if stock else ()

    kind = torch.facts and (torch.facts.cuda, torch.facts.cxx11_abi)
    return _cached((str(torch), kind, names), targets, as_released) or list(bounds(torch))


def bounds_for_major(major: int, names: Sequence[str], targets: Sequence[Target]) -> list[Constraint]:
    """The releases whose default build fits some torch of this CUDA major."""

    def bounds() -> Iterator[Constraint]:
        target = _first(targets)
        builds = (catalog_build(framework(), entry, target) for entry in _entries(framework(), targets))
        torches = [build for build in builds if cuda_major(build) == major and _passes(targets, build)]
        for name in names:
            if entries := _entries(name, targets):
                candidates = (catalog_build(name, entry, target) for entry in entries)
                fitting = torches if name == framework() else [b for b in candidates if fits(b, torches)]
                allowed = _range([b.version for b in fitting], entries, major >= max(oldest_capabilities()))
                yield Constraint(name, allowed, f"the releases whose default build fits CUDA {major}")

    def fits(build: Build, torches: list[Build]) -> bool:
        return cuda_major(build) in (None, major) and any(
            _passes(targets, build, torch) for torch in _likeliest_partners(build, torches)
        )

    return _cached((major, names), targets, bounds)


def _first(targets: Sequence[Target]) -> Target:
    return targets[0] if targets else Target(arch="x86_64")


def _entries(name: str, targets: Sequence[Target]) -> Sequence[Entry]:
    return shipped_catalog().entries(name, _first(targets).arch or "x86_64")


def _as_released(torch: Build, target: Target) -> Build | None:
    """The known build of this release and flavor. What fits that can be kept between runs."""
    cuda = torch.facts.cuda if torch.facts else None
    if cuda is None or torch.facts is None or torch.version.local not in (None, cuda.flavor):
        return None
    known = known_build(torch.name, Version(f"{torch.version.public}+{cuda.flavor}"), target)
    if known.facts is None or torch.name not in known.facts.exports:
        return None
    return known if {known.facts.cxx11_abi, torch.facts.cxx11_abi} != {True, False} else None


def _beside(torch: Build, name: str, targets: Sequence[Target]) -> Constraint:
    target, entries = _first(targets), _entries(name, targets)
    candidates = [entry for entry in entries if _pins_admit(entry, torch)]

    def fits(build: Build) -> bool:
        return (
            admits_torch(build, torch.version)
            and not _lacks_symbols(build, torch)
            and _passes(targets, build, torch)
        )

    fitting = [entry.version for entry in candidates if fits(catalog_build(name, entry, target))]
    known_torches = _entries(framework(), targets)
    outdated = not known_torches or Version(torch.version.base_version) > known_torches[0].version
    if fitting:
        return Constraint(name, _range(fitting, entries, outdated), f"the releases that fit {torch}")
    if outdated:
        return Constraint(name, f">{entries[0].version}", f"no release up to this one fits {torch}")
    flavor = torch.facts.cuda.flavor if torch.facts and torch.facts.cuda else None
    if flavor and flavor == torch.version.local and name in families().companions.labelled:
        labelled = (known_build(name, Version(f"{entry.version}+{flavor}"), target) for entry in candidates)
        if build := next(filter(fits, labelled), None):
            return Constraint(name, f"=={build.version}", f"fits {torch}, and comes from the same index")
    return Constraint(name, FORBIDDEN, f"no known release on the default index fits {torch} on this GPU")


def _pins_admit(entry: Entry, torch: Build) -> bool:
    """A cheap first test: most releases pin another torch."""
    lines = (line for line in entry.metadata.requires if line.startswith(torch.name))
    prefix = f"{torch.name}=="
    tight = (line.replace(" ", "").replace("(", "").rstrip(")") for line in lines)
    pins = (
        line.removeprefix(prefix) for line in tight if line.startswith(prefix) and not set(line) & set(";*,")
    )
    return all(Version(pin).public == torch.version.public for pin in pins)


def _lacks_symbols(build: Build, torch: Build) -> bool:
    """A cheap second test: the judge would go on to work out which torch does fit."""
    exports = torch.facts.exports.get(framework()) if torch.facts else None
    sole = (family[0] for family in facts.families(build.modules) if len(family) == 1)
    return exports is not None and any(
        symbol not in exports for module in sole for symbol in module.imports(framework())
    )


def _likeliest_partners(build: Build, torches: Sequence[Build]) -> list[Build]:
    """The last patches of the two minors before it, and of the one after: it was built with one of them."""
    by_minor = {
        torch.version.release[:2]: torch for torch in reversed(torches) if admits_torch(build, torch.version)
    }
    oldest_first = list(by_minor.values())
    earlier = [torch for torch in oldest_first if (torch.uploaded or "") <= (build.uploaded or "~")]
    return [*reversed(earlier[-2:]), *oldest_first[len(earlier) :][:1]]


def _passes(targets: Sequence[Target], build: Build, *others: Build) -> bool:
    from vinstall.rules.judge import passes

    stack = Stack.of([replace(build, requested=True), *others], complete=False, planned=True)
    return passes(targets, stack, build.name)


def _range(fitting: Sequence[Version], entries: Sequence[Entry], open_above: bool) -> str:
    if not fitting:
        return FORBIDDEN
    lowest, highest = min(fitting), max(fitting)
    is_open = open_above and highest == entries[0].version
    if lowest == highest and not is_open:
        return f"=={lowest}"
    gaps = sorted({entry.version for entry in entries if lowest < entry.version < highest} - set(fitting))
    return ",".join([f">={lowest}", *(f"!={gap}" for gap in gaps), *([] if is_open else [f"<={highest}"])])


def _cached(
    question: object, targets: Sequence[Target], answer: Callable[[], Iterable[Constraint]]
) -> list[Constraint]:
    """Judging a few hundred releases takes longer than a whole warm plan."""
    kinds = sorted({repr(replace(target, label="")) for target in targets})
    key = repr((question, kinds, own_stamps()))
    return [Constraint(*fields) for fields in remembered(_BUCKET, key, lambda: list(map(astuple, answer())))]
