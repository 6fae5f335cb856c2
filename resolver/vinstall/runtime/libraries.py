"""Which of the stack's libraries to load before which import, because the loader would not find them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching
from typing import NamedTuple

from packaging.utils import canonicalize_name

from vinstall.knowledge.libraries import library_package
from vinstall.knowledge.recipes import recipe_for
from vinstall.knowledge.runtime import runtime_needs
from vinstall.model.facts import Module
from vinstall.model.loader import Loader
from vinstall.model.stack import Build, Stack
from vinstall.rules.flavor import links_torch, torch_of, used_without_torch
from vinstall.rules.opened import wanted

_SITE = "/site"


class Preload(NamedTuple):
    build: Build
    soname: str
    imports: tuple[str, ...]
    """The Python modules before which it must be loaded."""
    paths: tuple[str, ...]
    """Below site-packages: what the library itself would not find, then the library."""
    required: bool
    """The package is known to fail without it."""


class _Libraries:
    """NVIDIA's libraries in a stack."""

    def __init__(self, stack: Stack, providers: Iterable[Build]) -> None:
        everywhere = set[str]().union(*(build.facts.files for build in stack if build.facts))
        self._loader = Loader(lambda path: posixpath.normpath(path).removeprefix(f"{_SITE}/") in everywhere)
        self._modules = {module.path: module for build in providers for module in build.modules}
        paths = (path for build in providers if build.facts for path in build.facts.library_paths)
        self._paths = {posixpath.basename(path): path for path in paths if "/stubs/" not in path}

    def unreached(self, module: Module, sonames: Iterable[str]) -> Iterator[str]:
        """Those of these names or patterns that the stack has, and that the module does not find."""
        for pattern in sonames:
            for soname in matching(self._paths, pattern):
                if not self._loader.find(soname, module, _SITE):
                    yield soname

    def in_order(self, soname: str, seen: set[str]) -> Iterator[str]:
        if soname not in seen:
            seen.add(soname)
            module = self._modules.get(self._paths[soname]) or Module(self._paths[soname])
            parts = runtime_needs().parts.get(soname.rstrip(".0123456789"), ())
            for needed in self.unreached(module, (*module.linked, *parts)):
                yield from self.in_order(needed, seen)
            yield self._paths[soname]


def preloads(stack: Stack) -> Iterator[Preload]:
    """Every library of NVIDIA's that the stack holds, and that a module wants but cannot find."""
    torch = torch_of(stack)
    # torch finds its own libraries, and has loaded those that it links before its dependents need them.
    torchs = stack.closure_of(torch) if torch else []
    loaded = {soname for module in (torch.modules if torch else ()) for soname in module.linked}
    providers = [build for build in stack if library_package(build.name)]
    libraries, torchless = _Libraries(stack, providers), used_without_torch(stack)
    for build in stack:
        if build.facts is None and (recipe := recipe_for(build.name, build.version)):
            # It is still to be compiled, so only its recipe tells what it will link.
            for soname in libraries.unreached(Module(""), (f"lib{stem}.so.*" for stem in recipe.libraries)):
                yield Preload(build, soname, recipe.imports, tuple(libraries.in_order(soname, set())), True)
        if not build.facts or build in torchs or build in providers:
            continue
        if not (wants := wanted(build, requested=stack.stands_alone(build))):
            continue
        after_torch = torch in stack.closure_of(build) or any(map(links_torch, build.modules))
        at_hand = build.facts.libraries | (loaded if after_torch else set())
        required = {canonicalize_name(requirement.name) for requirement in build.requires}
        searches = not required.isdisjoint(runtime_needs().library_finders)
        for module, name, must in wants:
            if searches and name not in module.linked:
                continue
            # Where data names no module, or the package has a search of its own, it may well find the library.
            is_sure = must and bool(module.filename) and not searches
            for soname in libraries.unreached(module, [name]):
                if soname not in at_hand:
                    paths = tuple(libraries.in_order(soname, set()))
                    # Where only packages that have torch use it, they have as a rule imported torch first.
                    fails = is_sure and (build in torchless or soname not in loaded)
                    yield Preload(build, soname, _importers(build, module), paths, fails)


def _importers(build: Build, module: Module) -> tuple[str, ...]:
    """An extension module's own name. A plain library can be loaded by any part of its package."""
    if is_extension(module):
        return (module.path.partition(".")[0].replace("/", "."),)
    names = import_names(build)
    return tuple(name for name in names if module.path.startswith(f"{name.replace('.', '/')}/")) or names


def is_extension(module: Module) -> bool:
    return ".cpython-" in module.filename or ".abi3." in module.filename


def import_names(build: Build) -> tuple[str, ...]:
    """The outermost packages and modules of a build. A namespace that others share is not one of them."""
    paths = [path for path in (build.facts.importable if build.facts else ()) if path]
    dotted = {path.replace("/", ".") for path in paths if all(map(str.isidentifier, path.split("/")))}
    names = sorted(name for name in dotted if dotted.isdisjoint(_parents(name)))
    return tuple(names) or (build.name.replace("-", "_"),)


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
