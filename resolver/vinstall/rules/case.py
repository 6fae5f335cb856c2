"""The machines and the stack before the judge, with what several rules derive from them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vinstall.knowledge.base import Knowledge
from vinstall.knowledge.halves import Half
from vinstall.knowledge.libraries import is_for_other_gpus
from vinstall.model.facts import Module
from vinstall.model.findings import Severity
from vinstall.model.platform import marker_environment
from vinstall.model.specifiers import pins_exactly
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Gpu, Target
from vinstall.rules.flavor import (
    cuda_major,
    cuda_needs,
    is_gpu_build,
    is_torch,
    library_major,
    links_torch,
    torch_of,
    touches_gpu,
    used_without_torch,
)
from vinstall.rules.known import applicable
from vinstall.rules.opened import Opened, must_open


class Case:
    def __init__(
        self, targets: Sequence[Target], stack: Stack, knowledge: Knowledge, *, only: str | None = None
    ) -> None:
        self.knowledge, self.roles = knowledge, knowledge.roles
        self.only = only
        """All that is asked is whether this package passes, so the costly rules may skip the rest."""
        self.targets = targets
        self.stack = stack
        self.torch = torch_of(stack)
        self.torch_major = cuda_major(self.torch) if self.torch else None
        self.arch = next((target.arch for target in targets if target.arch), None)
        self.python = next((target.python for target in targets if target.python), None)
        self.hazard: Severity = "error" if stack.planned else "warning"
        """For what may well run, but what nobody should install on purpose."""
        self.wants_gpu = any(target.gpus or target.driver for target in targets)
        self.has_no_gpu = all(target.accelerator is None for target in targets)
        self._opened: dict[Build, Opened | None] = {}
        self._libraries: dict[Build, frozenset[str]] = {}

    @cached_property
    def gpus(self) -> list[tuple[Target, Gpu]]:
        return [(target, gpu) for target in self.targets for gpu in dict.fromkeys(target.gpus)]

    @cached_property
    def gpu_builds(self) -> list[Build]:
        return list(filter(is_gpu_build, self.stack))

    @cached_property
    def leading(self) -> set[Build]:
        return used_without_torch(self.stack)

    def opened(self, build: Build) -> Opened | None:
        """What a build must open at run time; None where nobody is likely to use the GPU through it."""
        if build not in self._opened:
            opened = must_open(build, self.knowledge, requested=self.stack.stands_alone(build))
            applies = all(self._applies(half, build) for half in opened.halves.values())
            self._opened[build] = opened if self.wants_gpu and applies else None
        return self._opened[build]

    def _applies(self, half: Half, build: Build) -> bool:
        if not self.is_on(half.arch) or half.unless & build.extras:
            return False
        return (
            self.stack.stands_alone(build)
            or half.when == "always"
            or (half.when == "leading" and build in self.leading)
        )

    def is_on(self, arch: str) -> bool:
        """Whether an entry for this processor, or for any, applies. An unknown processor is taken as x86_64."""
        return arch in ("", self.arch or "x86_64")

    def does_without_modules(self, build: Build) -> bool:
        """Whether it goes on where its GPU modules cannot run, and that is enough for whoever wants it."""
        optional = self.roles.optional_modules(build)
        covered = optional and all(module in optional for module in filter(touches_gpu, build.modules))
        return bool(covered) and (
            self.roles.of(build.name).has_fallback or not self.stack.stands_alone(build)
        )

    @cached_property
    def anchor(self) -> Build | None:
        """The build whose CUDA major is the stack's: torch, or else a user of shared libraries."""
        if self.torch_major:
            return self.torch
        return min(
            filter(self._shared_major, self.stack),
            key=lambda build: not self.stack.stands_alone(build),
            default=None,
        )

    @cached_property
    def major(self) -> int | None:
        return self.torch_major or (self._shared_major(self.anchor) if self.anchor else None)

    def _shared_major(self, build: Build) -> int | None:
        """The one CUDA major whose libraries it takes from other wheels."""
        own = build.facts.libraries if build.facts else ()
        if not library_major(build) and any(s not in own for m in build.modules for s in cuda_needs(m)):
            return cuda_major(build)
        opened = self.opened(build)
        is_fixed = opened and len(opened.majors) == 1 and not self.does_without_modules(build)
        return min(opened.majors) if opened and is_fixed else None

    @cached_property
    def system_libraries(self) -> frozenset[str]:
        """The sonames that the loader finds outside the builds, on every target."""
        probed = [
            target.accelerator.libraries if target.accelerator else frozenset() for target in self.targets
        ]
        return self.stack.system_libraries.union(frozenset.intersection(*probed) if probed else ())

    @cached_property
    def _shared_libraries(self) -> frozenset[str]:
        # A copy beside some other package's extension is out of the loader's reach.
        shared = (
            b for b in self.stack if is_torch(b) or self.stack.stands_alone(b) or _holds_only_libraries(b)
        )
        return self.system_libraries.union(*(b.facts.libraries for b in shared if b.facts))

    @cached_property
    def loaded_by_torch(self) -> frozenset[str]:
        """The sonames of the copies that torch bundles and links. Once loaded, a renamed one answers to its soname."""
        modules = self.torch.modules if self.torch else ()
        linked = {soname for module in modules for soname in module.linked}
        return frozenset(module.soname for module in modules if module.soname and module.filename in linked)

    def libraries_for(self, build: Build) -> frozenset[str]:
        """The sonames that count as provided to a build."""
        if build not in self._libraries:
            required = (other.facts.libraries for other in self.stack.closure_of(build) if other.facts)
            self._libraries[build] = self._shared_libraries.union(*required)
        return self._libraries[build]

    @cached_property
    def library_wheels(self) -> dict[str, Build]:
        """Which of NVIDIA's wheels has each soname. One that several have is left out."""
        holders: dict[str, list[Build]] = {}
        for build in filter(library_major, self.stack):
            for soname in build.facts.libraries if build.facts else ():
                holders.setdefault(soname, []).append(build)
        return {soname: build for soname, (build, *others) in holders.items() if not others}

    @cached_property
    def knows_absence(self) -> bool:
        """Whether a CUDA library that no build shows is surely absent."""
        unlisted = filter(is_unlisted, self.stack)
        return self.stack.complete and not any(is_torch(build) or library_major(build) for build in unlisted)

    def extras_of(self, build: Build, *names: str) -> dict[str, list[Requirement]]:
        """What each of a build's extras, or each of those named, would add on the first target."""
        if build.metadata is None:
            return {}
        lines, markers = build.metadata.requires, marker_environment(self.targets[0])
        always = applicable(lines, markers)
        return {
            extra: [line for line in applicable(lines, markers, [extra]) if line not in always]
            for extra in map(canonicalize_name, names or build.metadata.extras)
        }

    def native_modules(self, build: Build) -> list[Module]:
        """Those for the target's processor, Python and make of GPU."""
        arch, python = self.arch, self.python
        own_tag = f".cpython-{python[0]}{python[1]}" if python else ".cpython-"
        modules = [
            m for m in build.modules if m.arch in (arch, "any") or (arch is None and m.arch != "other")
        ]
        foreign = [module for module in modules if any(map(is_for_other_gpus, module.linked))]
        if foreign and any(map(cuda_needs, modules)):
            modules = [module for module in modules if module not in foreign]
        # The catalog may have read another Python's wheel, so other tags go only where this one is present.
        if any(own_tag in module.path for module in modules):
            return [module for module in modules if own_tag in module.path or ".cpython-" not in module.path]
        return modules

    def pinned_by(self, build: Build) -> Build | None:
        parents = self.stack.required.get(build.name, ())
        return next((parent for parent, requirement in parents if pins_exactly(requirement.specifier)), None)


def is_unlisted(build: Build) -> bool:
    """Whether its files are unknown, so that it may provide anything."""
    return build.evidence != "binary" or not (
        build.facts and (build.facts.files or not build.facts.unreadable)
    )


def _holds_only_libraries(build: Build) -> bool:
    return all(module.filename.startswith("lib") and not links_torch(module) for module in build.modules)
