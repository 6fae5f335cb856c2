"""Builds that overwrite each other's files, or shadow each other's import names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations, product

from vinstall.knowledge.families import Nvml, NvmlProvider, Stray
from vinstall.knowledge.libraries import package_families
from vinstall.model.actions import Action
from vinstall.model.facts import WheelFacts, is_library, same_content
from vinstall.model.findings import Evidence, Finding, Severity
from vinstall.model.stack import Build, Stack
from vinstall.rules.case import Case
from vinstall.rules.flavor import cuda_major, library_major

_NAMESPACE_BOILERPLATE = 300  # bytes


def nvml_providers(stack: Stack, nvml: Nvml) -> list[tuple[Build, NvmlProvider]]:
    """The builds that provide NVML's Python module, by name or by their files. The one to keep comes first."""
    providers = {build: entry for entry in nvml.providers for build in entry.builds_in(stack)}
    for build in stack:
        if build.facts and any(path in build.facts.files for path in nvml.paths):
            providers.setdefault(build, NvmlProvider(harm="ships a copy of its own"))
    return list(providers.items())


def nvml_conflicts(stack: Stack, nvml: Nvml) -> Iterator[Finding]:
    """A finding for each provider beyond the first, or for a broken one that stands alone."""
    providers = nvml_providers(stack, nvml)
    for build, entry in reversed(providers):
        keeper, remove = providers[0][0], Action("remove", build.name)
        if build is not keeper:
            overwrites = entry.broken or (build.facts and nvml.paths[0] in build.facts.files)
            yield Finding(
                "nvml-conflict",
                "error",
                f"{build} and {keeper} both provide the {nvml.module} module: {build.name} {entry.harm}.",
                build.name,
                f"Remove {build.name}{f', then reinstall {keeper.name}' if overwrites else ''}.",
                "documented",
                (nvml.module,),
                (keeper.name,),
                (remove, Action("reinstall", keeper.name)) if overwrites else (remove,),
            )
        elif entry.broken and len(providers) == 1:
            yield Finding(
                "nvml-conflict",
                "warning",
                f"{build} provides a {nvml.module} module that lacks most of today's functions.",
                build.name,
                f"Use {nvml.providers[0].package} in its place.",
                "documented",
                (nvml.module,),
                actions=(remove, Action("install", nvml.providers[0].package)),
            )


def one_nvml_provider(case: Case) -> Iterator[Finding]:
    return nvml_conflicts(case.stack, case.knowledge.families.nvml)


def file_collisions(case: Case) -> Iterator[Finding]:
    claims: dict[str, list[Build]] = {}
    for build in case.stack:
        for name in build.facts.top_level_names if build.facts else ():
            claims.setdefault(name, []).append(build)
    families = case.knowledge.families
    claims.pop(families.nvml.module, None)
    contested = ((name, builds) for name, builds in sorted(claims.items()) if len(builds) > 1)
    for first, second in dict.fromkeys(
        pair for name, builds in contested for pair in _suspects(name, builds, families.stray)
    ):
        yield from _compare(case, first, second)
    yield from _documented(case)


def _suspects(name: str, builds: list[Build], stray: Stray) -> Iterator[tuple[Build, Build]]:
    """Of the builds that write below one top-level name, the pairs that may clash. Hundreds may share a namespace."""
    holders: dict[str, dict[object, list[Build]]] = {}
    for build in builds:
        facts = build.facts or WheelFacts()
        # A partial list may hide anything, and a module shadows a folder of its name.
        if not facts.all_files or any("/" not in path for path in facts.importable.get(name, ())):
            holders.setdefault("", {})[build] = [build]
        for path, digest in facts.files.items():
            if path.startswith(name):
                holders.setdefault(path, {}).setdefault(digest or build, []).append(build)
        for module, paths in facts.importable.items():
            if module.startswith(name):
                holders.setdefault(f"{module}/", {}).setdefault(frozenset(paths), []).append(build)
    wild = [build for (build,) in holders.pop("", {}).values()]
    pairs = [(build, other) for build in wild for other in builds if other is not build]
    pairs += (
        pair for ways in holders.values() for two in combinations(ways.values(), 2) for pair in product(*two)
    )
    if name in stray.folders | stray.modules:
        # One note is enough for what is stray, but a library counts wherever it lies.
        pairs = pairs[:1] + [pair for pair in pairs if all(b.facts and b.facts.library_paths for b in pair)]
    return ((a, b) if a.name < b.name else (b, a) for a, b in pairs)


def _compare(case: Case, first: Build, second: Build) -> Iterator[Finding]:
    assert first.facts and second.facts
    ours, theirs = first.facts.files, second.facts.files
    shared = sorted(ours.keys() & theirs.keys())
    differing = [path for path in shared if not same_content(ours[path], theirs[path])]
    shadowed = _shadowed(first.facts, second.facts)
    stray, nvml = case.knowledge.families.stray, case.knowledge.families.nvml.module
    clashes = [path for path in differing + shadowed if not path.startswith((f"{nvml}.", f"{nvml}/"))]
    harmful = [path for path in clashes if not _is_stray(path, stray, first.facts, second.facts)]
    if harmful:
        harmful.sort(key=lambda path: not is_library(path))
        clash = f"write different content to {harmful[0]}"
        if harmful[0] in shadowed:
            clash = f"claim the import name {harmful[0][:-1].replace('/', '.')}"
        more = f" and {len(harmful) - 1} more" if len(harmful) > 1 else ""
        yield _collision(case, first, second, f"both {clash}{more}", harmful, "binary")
        return
    if clashes:
        message = f"{first} and {second} both ship {clashes[0]}, a stray file that neither needs."
        yield Finding(
            "file-collision", "note", message, first.name, subjects=tuple(clashes), others=(second.name,)
        )
    # Outlines list a package by its `__init__.py`; what lies below may still differ.
    for build, own, other in ((first, ours, theirs), (second, theirs, ours)):
        if build.facts and not build.facts.all_files and _reaches_into(own, other):
            message = f"Not all files of {build} were compared with those of its neighbours."
            yield Finding("unchecked", "note", message, build.name, evidence="declared", want="files")


def _shadowed(first: WheelFacts, second: WheelFacts) -> list[str]:
    """Python imports only one of the modules, packages and namespace folders that have the same name."""
    ours, theirs = first.importable, second.importable
    names = [name for name in ours.keys() & theirs.keys() if ours[name].isdisjoint(theirs[name])]
    for modules, other in ((ours, second), (theirs, first)):
        folders = (name for name in other.top_level_names - other.importable.keys() if name in modules)
        names += (name for name in folders if f"{name}/__init__.py" not in modules[name])
    return [f"{name}/" for name in sorted(names)]


def _reaches_into(own: Mapping[str, str], other: Mapping[str, str]) -> bool:
    packages = tuple(path.removesuffix("__init__.py") for path in own if path.endswith("/__init__.py"))
    return any(path.startswith(packages) for path in other)


def _is_stray(path: str, stray: Stray, *owners: WheelFacts) -> bool:
    top, inside, _ = path.partition("/")
    if (inside and top in stray.folders) or path.removesuffix(".py").rstrip("/") in stray.modules:
        return not is_library(path)
    folder, _, filename = path.rpartition("/")
    if filename != "__init__.py":
        return False
    return folder in stray.namespaces or all(_holds_only_packages(folder, facts) for facts in owners)


def _holds_only_packages(folder: str, facts: WheelFacts) -> bool:
    """As a shared namespace does, whose `__init__.py` is a formality."""
    inside = [path[len(folder) + 1 :] for path in facts.files if path.startswith(folder + "/")]
    is_small = facts.size_of(f"{folder}/__init__.py") < _NAMESPACE_BOILERPLATE
    return is_small and len(inside) > 1 and all("/" in path or path == "__init__.py" for path in inside)


def _documented(case: Case) -> Iterator[Finding]:
    """Clashes that are known by name, for builds whose files were not read."""
    groups = [
        ([build for name in entry.packages if (build := case.stack.get(name))], entry.path)
        for entry in case.knowledge.families.exclusive
    ]
    addons: dict[str, list[Build]] = {}
    for build in case.gpu_builds:
        if (found := library_major(build)) and package_families()[found[0]] is None:
            addons.setdefault(found[0], []).append(build)
    groups += [(builds, f"the libraries of {family}") for family, builds in addons.items()]
    for builds, path in groups:
        for first, second in combinations(builds, 2):
            if not all(
                build.facts and build.facts.files and build.evidence == "binary" for build in (first, second)
            ):
                yield _collision(case, first, second, f"both write {path}", [path], "documented")


def _collision(
    case: Case, first: Build, second: Build, clash: str, paths: list[str], evidence: Evidence
) -> Finding:
    if _belongs(case, first) > _belongs(case, second):
        first, second = second, first
    names = {first.name, second.name}
    severity: Severity = "error"
    fix = f"Keep only one. Where both are installed, remove {first.name}, then reinstall {second.name}."
    actions: tuple[Action, ...] = (Action("remove", first.name), Action("reinstall", second.name))
    families = case.knowledge.families
    if any(entry.interchangeable and names <= set(entry.packages) for entry in families.exclusive):
        severity = "warning" if families.tolerates(names) else case.hazard
    if forced := families.forced_clash_of(names):
        severity, fix = "warning", forced.remedy.format(version=first.version)
        actions = (Action("reinstall", second.name),)
    subjects = (*paths[:50], *(path.rpartition("/")[2] for path in paths[:50] if is_library(path)))
    message = f"{first} and {second} {clash}."
    return Finding(
        "file-collision", severity, message, first.name, fix, evidence, subjects, (second.name,), actions
    )


def _belongs(case: Case, build: Build) -> tuple[bool, bool, bool, int]:
    """Of two that clash, the lesser is the one to remove."""
    major = cuda_major(build)
    runs = not major or all(target.runs_cuda(major) is not False for target in case.targets)
    return major == case.torch_major, runs, build.name in case.stack.required, major or 0
