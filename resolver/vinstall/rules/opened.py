"""Which CUDA libraries a build opens at run time, and which of them it cannot do without."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from vinstall.knowledge.base import Knowledge, shipped_knowledge
from vinstall.knowledge.halves import Half
from vinstall.knowledge.libraries import cuda_library, is_only_tried, soname_for
from vinstall.knowledge.roles import matching
from vinstall.model.facts import Module, families
from vinstall.model.stack import Build
from vinstall.rules.flavor import cuda_major, is_torch, library_major


class Opened(Struct, frozen=True):
    """What a build must open. Where it has `halves`, they say it; otherwise its modules' strings do."""

    halves: Mapping[int, Half] = {}
    choices: tuple[tuple[Module, tuple[str, ...]], ...] = ()
    """For each library, the sonames of which one will do, oldest first."""
    unknown: tuple[tuple[Module, str], ...] = ()
    """Libraries whose names lack the number, so that the wheel to add cannot be told."""

    @property
    def majors(self) -> set[int]:
        """The CUDA majors that can serve it; empty where it names none."""
        each = [majors for _, sonames in self.choices if (majors := set(filter(None, map(_major, sonames))))]
        return set(self.halves) or (set.intersection(*each) if each else set())

    def sonames(self, build: Build, major: int | None) -> Iterator[tuple[Module, tuple[str, ...]]]:
        """What it opens under one CUDA major: for each library, the sonames of which one will do."""
        if major and (half := self.halves.get(major)):
            module = next(iter(matching(build, [half.module])), Module(f"{build.name}/", "any"))
            yield from ((module, (soname_for(library, major),)) for library in half.opens)
        for module, sonames in self.choices:
            if usable := tuple(soname for soname in sonames if _major(soname) in (None, major)):
                yield module, usable


def _major(soname: str) -> int | None:
    library = cuda_library(soname)
    return library.major if library else None


def must_open(build: Build, knowledge: Knowledge, *, requested: bool) -> Opened:
    """What a build must open to use a GPU. Of a dependency, only the modules that hold kernels count."""
    if halves := knowledge.halves.of(build.name, build.version):
        return Opened(halves)
    openers = [module for module in build.modules if module.opened and (requested or module.holds_gpu_code)]
    if not any(map(_by_library, openers)) or is_torch(build) or library_major(build):
        return Opened()
    return _from_strings(build, openers, knowledge)


def _from_strings(build: Build, openers: list[Module], knowledge: Knowledge) -> Opened:
    # What a fallback replaces is judged all the same, so that the user hears of it.
    optional = [] if knowledge.roles.of(build.name).has_fallback else knowledge.roles.optional_modules(build)
    own_major = cuda_major(build)
    bundled = {library.stem for module in build.modules if (library := cuda_library(module.filename))}
    choices, unknown = [], []
    # Which of several alternative modules runs is not known.
    for module, *variants in families(openers):
        if variants or module in optional or cuda_library(module.filename):
            continue
        at_hand = bundled | {library.stem for library in map(cuda_library, module.linked) if library}
        for stem, names in _by_library(module).items():
            numbered = sorted(name for name in names if name[-1].isdigit())
            # A name for another major than the build's own is a guess that it makes in passing.
            usable = tuple(name for name in numbered if not own_major or _major(name) in (None, own_major))
            if stem in at_hand or is_only_tried(stem, has_kernels=module.holds_gpu_code):
                continue
            if usable:
                choices.append((module, usable))
            elif not numbered:
                unknown.append((module, f"lib{stem}.so"))
    return Opened(choices=tuple(choices), unknown=tuple(unknown))


def _by_library(module: Module) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for soname in module.opened or ():
        if library := cuda_library(soname.removesuffix(".*")):
            names.setdefault(library.stem, []).append(soname)
    return names


def wanted(build: Build, *, requested: bool) -> list[tuple[Module, str, bool]]:
    """Each CUDA library that a build links or may open: the module, the soname, and whether it is required.

    A name that the module puts together is a pattern, such as `libcudnn.so.*`. Where data names a library and no
    module, the module is a stand-in whose path is the package's name and a slash.
    """
    knowledge = shipped_knowledge()
    opened = must_open(build, knowledge, requested=requested)
    required = [(module, soname) for module in build.modules for soname in module.linked]
    for major in sorted(opened.majors) or [0]:
        required += ((module, name) for module, names in opened.sonames(build, major) for name in names)
    tried = ((module, soname) for module in build.modules for soname in module.opened or ())
    needs = dict.fromkeys(tried, False) | dict.fromkeys(
        required, not knowledge.roles.of(build.name).has_fallback
    )
    return [
        (module, name, must)
        for (module, name), must in needs.items()
        if cuda_library(name.removesuffix(".*"))
    ]
