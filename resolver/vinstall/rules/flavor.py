"""Which CUDA a module, a build or a stack is for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import Version

from vinstall.knowledge.base import shipped_knowledge
from vinstall.knowledge.drivers import toolkit_of_ptx
from vinstall.knowledge.libraries import (
    cuda_library,
    framework,
    is_torch_library,
    libraries,
    library_package,
    package_families,
    runtime_family,
)
from vinstall.model.actions import Action
from vinstall.model.facts import Module, architecture_order
from vinstall.model.findings import Finding
from vinstall.model.flavor import Flavor
from vinstall.model.stack import Build, Stack


def cuda_needs(module: Module) -> dict[str, int]:
    """The sonames that tie a module to a CUDA major."""
    return _cuda_majors(module.linked)


@cache
def _cuda_majors(needs: tuple[str, ...]) -> dict[str, int]:
    return {name: library.major for name in needs if (library := cuda_library(name)) and library.major}


def static_majors(module: Module) -> tuple[int, ...]:
    """The CUDA majors that may have built a module whose sonames tell none, as with a static runtime."""
    code = module.baseline or next(iter(module.gpu_code or ()), None)
    if code is None or cuda_needs(module):
        return ()
    if code.isa:
        return (toolkit_of_ptx(code.isa).major,)
    for entry in libraries().cubin_formats.majors:
        if entry.format == code.cubin_format and architecture_order(code.sass[0])[0] >= entry.oldest:
            return entry.cuda
    return ()


def links_torch(module: Module) -> bool:
    return bool(module.imports(framework())) or any(map(is_torch_library, module.linked))


def _is_cuda(soname: str) -> bool:
    return soname.startswith("libcuda.so") or cuda_library(soname) is not None


def touches_gpu(module: Module) -> bool:
    is_nvccs = module.launches_kernels or bool(module.gpu_code)
    return is_nvccs or links_torch(module) or any(map(_is_cuda, module.linked))


def is_gpu_build(build: Build) -> bool:
    """Whether its binaries, or its name, show that it belongs to the GPU stack."""
    return bool(library_package(build.name)) or is_torch(build) or any(map(touches_gpu, build.modules))


def is_known_gpu_name(name: str) -> bool:
    """Whether vinstall's data knows it as a GPU package, without reading any of its files."""
    return shipped_knowledge().is_gpu_name(name)


def is_torch(build: Build) -> bool:
    return build.name == framework() or bool(build.facts and framework() in build.facts.exports)


def torch_of(stack: Stack) -> Build | None:
    return stack.get(framework()) or next(filter(is_torch, stack), None)


def used_without_torch(stack: Stack) -> set[Build]:
    """The packages that are wanted for their own sake and do not require torch, with all that they require."""
    roots = (b for b in stack if stack.stands_alone(b) or (stack.complete and b.name not in stack.required))
    torch, closures = torch_of(stack), map(stack.closure_of, roots)
    return {build for closure in closures if torch not in closure for build in closure}


def admits_torch(build: Build, version: Version) -> bool:
    bounds = (r.specifier for r in build.requires if canonicalize_name(r.name) == framework())
    return all(bound.contains(version, prereleases=True) for bound in bounds)


def library_major(build: Build) -> tuple[str, int] | None:
    """The family and CUDA major of one of NVIDIA's library wheels."""
    family, major = library_package(build.name) or ("", None)
    # Names without a suffix were placeholders before CUDA 13, and go on to later majors.
    if major and build.name == family:
        if build.version.release[:2] == (0, 0):
            return None
        majors = (
            library.major
            for library in map(cuda_library, build.facts.libraries if build.facts else ())
            if library
        )
        major = max(filter(None, majors), default=major)
    return (family, major) if major else None


def cuda_major(build: Build) -> int | None:
    """The one CUDA major that a build is for; None for a CPU build, or one that serves several."""
    if build.facts and build.facts.cuda:
        return build.facts.cuda.major
    if library := library_major(build):
        return library[1]
    majors = {major for module in build.modules for major in cuda_needs(module).values()}
    if not majors and not any(module.launches_kernels for module in build.modules):
        majors = {major for module in build.modules for major in static_majors(module)}
    return majors.pop() if len(majors) == 1 else None


def is_runtime(build: Build) -> bool:
    """Whether it is NVIDIA's wheel of the CUDA runtime."""
    return (library_major(build) or ("",))[0] == runtime_family()


def _flavor_setter(stack: Stack) -> Build | None:
    torch = torch_of(stack)
    if torch and cuda_major(torch):
        return torch
    # A package with a static runtime, as CTranslate2 has, takes only cuBLAS from a wheel.
    toolkit = (b for b in stack if (found := library_major(b)) and package_families()[found[0]])
    return max(toolkit, key=is_runtime, default=None)


def build_flavor(build: Build) -> Flavor | None:
    """The CUDA flavor of one build; None for a CPU build, or one that serves several majors."""
    if build.facts and build.facts.cuda:
        return Flavor.of(build.facts.cuda)
    major = cuda_major(build)
    if is_runtime(build) and build.version.major == major:
        return Flavor(major, build.version.minor)
    return Flavor(major) if major else None


def stack_flavor(stack: Stack) -> Flavor | None:
    """torch's flavor, or else that of the toolkit's wheels. It has a minor where torch or the runtime tells one."""
    build = _flavor_setter(stack)
    flavor = build_flavor(build) if build else None
    if flavor is None or flavor.toolkit:
        return flavor
    runtimes = filter(None, map(build_flavor, filter(is_runtime, stack)))
    return next(filter(flavor.agrees_with, runtimes), flavor)


def stack_major(stack: Stack) -> int | None:
    build = _flavor_setter(stack)
    return cuda_major(build) if build else None


def against_flavor(stack: Stack, wanted: Flavor) -> Iterator[Finding]:
    """What --flavor rules out: `cu12` names a major, `cu126` a toolkit. An extension only has to share the major."""
    setter = _flavor_setter(stack)
    # In a partial stack, a torch that is still to come sets the minor, and not its runtime.
    exact = stack_flavor(stack) if setter and (stack.complete or is_torch(setter)) else None
    for build in stack:
        own = build_flavor(build)
        found = exact if exact and build is setter else own and Flavor(own.major)
        if found and (build is setter or build.requested) and not found.agrees_with(wanted):
            message = f"{build} is a {found} build, but --flavor asks for {wanted}."
            fix = "Leave out --flavor, or choose a release that has this flavor."
            yield Finding(
                "mixed-cuda",
                "error",
                message,
                build.name,
                fix,
                build.evidence,
                actions=(Action("pin", build.name),),
            )
