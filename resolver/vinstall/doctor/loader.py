"""Follow the dynamic loader's search by reading files, to see which copy of a library a process would get."""

from __future__ import annotations

import filecmp
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vinstall.environment.records import read_text
from vinstall.knowledge.doctor import doctor_data
from vinstall.knowledge.libraries import cuda_library, framework, is_torch_library
from vinstall.model.facts import Module
from vinstall.model.findings import Finding
from vinstall.model.loader import Found, Loader, rpath_of
from vinstall.model.stack import Build, Stack
from vinstall.rules.opened import wanted


class _Placed(NamedTuple):
    """A module of an installed build, with the folder below which it lies."""

    build: Build
    module: Module
    site: str

    @property
    def path(self) -> str:
        return os.path.join(self.site, self.module.path)


def _placed(builds: Iterable[Build]) -> list[_Placed]:
    return [
        _Placed(build, module, str(build.installed.root))
        for build in builds
        if build.installed
        for module in build.modules
    ]


def system_libraries(stack: Stack, loader: Loader, inherited: Sequence[str] = ()) -> set[str]:
    """The CUDA and torch libraries that the stack links or opens, and that the loader finds outside it."""
    own = {os.path.realpath(each.path) for each in _placed(stack) if _is_judged(each.module.filename)}
    held = set(map(os.path.basename, own))
    sonames = set()
    for build in stack:
        needs = [
            (module, soname)
            for module, soname, _ in wanted(build, requested=build.requested)
            if "*" not in soname
        ]
        needs += ((m, soname) for m in build.modules for soname in m.linked if is_torch_library(soname))
        for module, soname in needs if build.installed else ():
            found = loader.find(
                soname, module, str(build.installed.root if build.installed else ""), inherited
            )
            # Where a wheel holds it too, the judge must go on checking that copy's symbols.
            if (
                found
                and os.path.realpath(found.path) not in own
                and not (soname in held and soname in module.linked)
            ):
                sonames.add(soname)
    return sonames


def _is_judged(soname: str) -> bool:
    return is_torch_library(soname) or cuda_library(soname) is not None


def shadowed_libraries(builds: Iterable[Build], loader: Loader) -> Iterator[Finding]:
    """Libraries of the environment that lose to another copy when torch and the extensions load."""
    modules = _placed(builds)
    own = {each.module.filename: each for each in modules if _is_judged(each.module.filename)}
    by_path = {os.path.realpath(each.path): each for each in own.values()}
    copies = {os.path.realpath(each.path) for each in modules if each.module.filename in own}
    roots = [
        own[name] if name in own else _named(modules, name) for name in doctor_data().import_order.libraries
    ]
    roots += [each for each in modules if each.module.imports(framework()) or each.module.holds_gpu_code]
    loaded: set[str] = set()
    preloaded = _preloaded_by_torch(modules)
    for root in filter(None, roots):
        if root is not roots[0]:
            loaded.update(soname for soname in own if soname.startswith(preloaded))
        if root.module.filename in own and root.build.name != framework():
            continue  # A library counts only where something loads it.
        waiting: deque[tuple[_Placed, list[str]]] = deque([(root, [])])
        while waiting:
            needer, inherited = waiting.popleft()
            rpath = [*rpath_of(needer.module, needer.site), *inherited]
            for soname in _wanted(needer, own):
                if soname in loaded:
                    continue
                loaded.add(soname)
                found = loader.find(soname, needer.module, needer.site, inherited)
                real = os.path.realpath(found.path) if found else ""
                if found and real not in copies and (finding := _shadow(own[soname], needer, found)):
                    yield finding
                else:
                    waiting.append((by_path.get(real, own[soname]), rpath))


def _preloaded_by_torch(modules: list[_Placed]) -> tuple[str, ...]:
    """The beginnings of the sonames that torch opens by path, right after its first library."""
    order = doctor_data().import_order
    first = _named(modules, order.libraries[0])
    source = read_text(Path(first.path).parents[1] / "__init__.py") if first else ""
    return tuple(re.findall(order.preload, source))


def _named(modules: list[_Placed], filename: str) -> _Placed | None:
    return next((each for each in modules if each.module.filename == filename), None)


def _wanted(needer: _Placed, own: Mapping[str, _Placed]) -> list[str]:
    """What it links, and for cuDNN the parts that it opens by name later."""
    stem, library = needer.module.filename.partition(".")[0], cuda_library(needer.module.filename)
    parts = [name for name in own if name.startswith(f"{stem}_")] if library and library.is_addon else []
    return [soname for soname in (*needer.module.linked, *parts) if soname in own]


def _shadow(own: _Placed, needer: _Placed, found: Found) -> Finding | None:
    with suppress(OSError):
        if filecmp.cmp(own.path, found.path, shallow=False):
            return None
    soname = own.module.filename
    # Packages that do not look in NVIDIA's wheels by themselves are meant to use the system's toolkit.
    if (
        needer.build.name != framework()
        and not cuda_library(needer.module.filename)
        and not is_torch_library(soname)
    ):
        by_default = found.through not in ("LD_LIBRARY_PATH", "LD_PRELOAD")
        if by_default or not needer.module.runpath:
            return None
    numbers = os.path.basename(os.path.realpath(found.path)).partition(".so.")[2]
    theirs = tuple(int(number) for number in re.findall(r"\d+", numbers))
    no_older = len(theirs) > 2 and theirs[:3] >= own.build.version.release[:3]
    folder = os.path.dirname(found.path)
    removable = found.through.startswith("LD_")
    return Finding(
        "library-shadowed",
        "warning" if no_older else "error",
        f"{needer.build} gets {soname} from {found.path}, through {found.through}, instead of the copy in {own.build}.",
        None,
        f"Take {found.path if found.through == 'LD_PRELOAD' else folder} out of {found.through}."
        if removable
        else f"Put {os.path.dirname(own.path)} first on LD_LIBRARY_PATH, or remove the other copy.",
        subjects=(soname,),
    ).among((own.build.name, needer.build.name))
