"""What to try in an environment, for the packages of a plan."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

from packaging.utils import canonicalize_name

from vinstall.environment.interpreter import Environment
from vinstall.environment.loader import host_loader
from vinstall.install.verification.running import Step
from vinstall.knowledge.base import shipped_knowledge
from vinstall.knowledge.libraries import framework, library_package
from vinstall.knowledge.runtime import runtime_needs
from vinstall.knowledge.verification import verification_data
from vinstall.model.facts import Module, families
from vinstall.model.findings import Severity
from vinstall.model.plan import Plan
from vinstall.model.stack import Build, Stack
from vinstall.rules.case import Case
from vinstall.rules.collisions import nvml_providers
from vinstall.rules.flavor import is_gpu_build, links_torch, touches_gpu
from vinstall.rules.opened import wanted
from vinstall.runtime.compiler import compiler_need, compiling
from vinstall.runtime.libraries import import_names, is_extension

_MOST_IMPORTS = 3
_MOST_MODULES = 40


class Steps:
    """`present` is the stack on disk, whose paths are those of this Python's wheels."""

    def __init__(self, environment: Environment, plan: Plan, present: Stack) -> None:
        self._environment, self._plan, self._present = environment, plan, present
        self._planned = plan.stack or Stack()
        self._on_disk = Case(plan.targets, present, shipped_knowledge())
        self._roles, self._data = shipped_knowledge().roles, verification_data()
        self._compiler = compiler_need(present, plan.targets)

    def by_process(self, *, kernels: bool) -> Iterator[list[Step]]:
        """Each GPU package alone, so that it cannot lean on another's libraries; dependencies come first."""
        builds = [build for planned in self._plan.builds if (build := self._present.get(planned.name))]
        together = []
        for build in sorted(builds, key=lambda build: len(self._present.closure_of(build))):
            steps = [*self._of(build), *(self._kernel(build) if kernels else ())]
            if is_gpu_build(build) or any(step.kind != "import" for step in steps):
                yield steps
            else:
                together += steps
        yield together

    def nvml(self) -> list[Step]:
        nvml = shipped_knowledge().families.nvml
        names = [build.name for build, _ in nvml_providers(self._present, nvml)]
        return [_import(nvml.module, name) for name in names if name in self._planned][:1]

    def _is_asked_for(self, build: Build) -> bool:
        planned = self._planned.builds[build.name]
        return self._planned.stands_alone(planned) or build.name in self._plan.companions

    def _of(self, build: Build) -> Iterator[Step]:
        if library_package(build.name):
            return
        core, opens = self._roles.core_modules(build), list(self._opened(build))
        compiles = self._compiler is not None and self._compiler.builds[0] is build
        asked = self._is_asked_for(build)
        if not (asked or core or opens or compiles or build.name == framework()):
            return
        names = self._own_names(build)
        # Of several that bear other names than the package's, some may be optional.
        severity: Severity = (
            "error" if len(names) == 1 and (asked or core or build.name == framework()) else "warning"
        )
        # Many extensions count on their user to have imported torch.
        first = (framework(),) if build.name != framework() and any(map(links_torch, build.modules)) else ()
        first = first if framework() in self._present else ()
        for name in names:
            yield Step(f"import {name}", "import", (name,), build.name, first, severity)
        after = (*first, *names[:1])
        # These come before the entry points, which might load the same libraries in some other way.
        for module, soname, path in opens:
            loaded = (*after, _dotted(module)) if is_extension(module) else after
            yield Step(f"open {soname}", "open", (path,), build.name, loaded, "warning")
        for module in core:
            if not module.filename.startswith("lib"):
                yield _import(_dotted(module), build.name, after)
        for module in (
            self._gpu_modules(build, core)[:_MOST_MODULES] if asked and build.name != framework() else ()
        ):
            if "/" not in module.path:
                yield from (
                    [_import(_dotted(module), build.name, after)] if _dotted(module) not in names else []
                )
            elif build.installed:
                path = str(build.installed.root / module.path)
                yield Step(f"load {_dotted(module)}", "load", (path,), build.name, after, "warning")
        use = self._data.of(build.name)
        if asked and build.facts and (not use.needs or use.needs in self._present):
            present = (name for name in use.entry_points if name.replace(".", "/") in build.facts.importable)
            yield from (_import(name, build.name, after) for name in present)
        if compiles:
            gpus = [gpu.capability.sm for target in self._plan.targets for gpu in target.gpus]
            modules = compiling(self._present)[build].imports[:1] or after
            yield Step("compile", "compile", ("".join(gpus[:1]),), build.name, tuple(modules), "warning")

    def _own_names(self, build: Build) -> list[str]:
        """The modules that people import from it: the one with its name, else its public ones."""
        if not (build.installed and build.facts):
            return []
        own = build.name.replace("-", "_")
        if build.installed.editable:
            root = build.installed.root
            return [own] if (root / own / "__init__.py").exists() else []
        stray = shipped_knowledge().families.stray
        unwanted = {*stray.folders, *stray.modules}
        names = [
            name
            for name in import_names(build)
            if name.replace(".", "/") in build.facts.importable and name.partition(".")[0] not in unwanted
        ]
        if named := [name for name in names if name.lower().replace(".", "_") == own]:
            return named[:1]
        public = [name for name in names if not name.startswith(("_", "lib"))]
        packages = [name for name in public if f"{name.replace('.', '/')}/__init__.py" in build.facts.files]
        # A project's loose files are often scripts, which start to work when they are imported.
        is_project = build.installed.direct_url is not None
        return packages[:_MOST_IMPORTS] or (public if len(public) == 1 and not is_project else [])

    def _gpu_modules(self, build: Build, core: list[Module]) -> list[Module]:
        """Those that must load: not the optional ones, nor alternatives of which the package picks one."""
        passed_over = [*core, *self._roles.optional_modules(build)]
        single = (family[0] for family in families(self._on_disk.native_modules(build)) if len(family) == 1)
        modules = (m for m in single if touches_gpu(m) and not m.filename.startswith("lib"))
        return [module for module in modules if module not in passed_over]

    def _opened(self, build: Build) -> Iterator[tuple[Module, str, str]]:
        """Each of the stack's libraries that it must open while it runs, with what its module would pass to dlopen."""
        torch = self._present.get(framework())
        # torch has its own ways to its libraries, and so do the packages that it brings.
        if not build.installed or (torch and build in self._present.closure_of(torch)):
            return
        loader, held = host_loader(self._environment.arch, os.environ), dict(self._libraries)
        searches = any(canonicalize_name(r.name) in runtime_needs().library_finders for r in build.requires)
        for module, soname, required in wanted(build, requested=self._is_asked_for(build)):
            if required and soname not in module.linked and (path := held.pop(soname, None)):
                # A package that looks through site-packages by itself needs no help of the loader's.
                if module.filename and not searches:
                    found = loader.find(soname, module, str(build.installed.root))
                    path = found.path if found and found.through.endswith("PATH") else soname
                yield module, soname, path

    @cached_property
    def _libraries(self) -> dict[str, str]:
        return {
            os.path.basename(path): str(build.installed.root / path)
            for build in self._present
            if build.installed and build.facts and library_package(build.name)
            for path in build.facts.library_paths
        }

    def _kernel(self, build: Build) -> Iterator[Step]:
        source = self._data.of(build.name).kernel
        if source and (self._is_asked_for(build) or is_gpu_build(build) or build.name == framework()):
            name = "kernel" if build.name == framework() else f"kernel in {build.name}"
            yield Step(name, "kernel", (source,), build.name, tuple(self._own_names(build)[:1]))


def _import(module: str, package: str, after: tuple[str, ...] = ()) -> Step:
    return Step(f"import {module}", "import", (module,), package, after)


def _dotted(module: Module) -> str:
    return module.path.partition(".")[0].replace("/", ".")
