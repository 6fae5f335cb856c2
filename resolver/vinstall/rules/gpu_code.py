"""Whether the modules that matter hold code that each GPU can run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Literal

from vinstall.knowledge import drivers
from vinstall.knowledge.gpus import runs_older_code
from vinstall.knowledge.libraries import cuda_library
from vinstall.model.actions import Action
from vinstall.model.facts import Module, families
from vinstall.model.findings import Finding, Severity
from vinstall.model.specifiers import within
from vinstall.model.stack import Build
from vinstall.model.target import Gpu, Target
from vinstall.model.versions import Capability, CudaVersion
from vinstall.rules.case import Case
from vinstall.rules.driver import describe_driver, upgrade
from vinstall.rules.flavor import cuda_major, is_runtime, is_torch, library_major, touches_gpu
from vinstall.rules.hardware import dropped_gpus
from vinstall.rules.loading import load_errors

Fit = Literal["runs", "ptx-too-new", "no-code"]
# A module that shows no sign of CUDA is searched for GPU code all the same, up to this size.
_CHEAP_TO_READ = 4 * 1024 * 1024
_FIRST_WITH_BF16 = Capability(8, 0)


def _serves(architecture: str, gpu: Capability, *, is_ptx: bool) -> bool:
    target = Capability(*divmod(int(architecture.rstrip("af")), 10))
    if architecture.endswith("a"):
        return gpu == target
    return gpu >= target and (gpu.major == target.major or (is_ptx and not architecture.endswith("f")))


def fit(module: Module, gpu: Gpu, machine: Target, toolkit: CudaVersion | None = None) -> Fit:
    """How a module whose GPU code was read fares on a GPU. `toolkit` is the CUDA that it was built with."""
    code, capability = module.baseline, gpu.capability
    if code is None:
        return "runs"
    exact_only = not runs_older_code(capability, toolkit)
    sass = [a for a in code.sass if not exact_only or f"sm_{a}" == capability.sm]
    if any(_serves(architecture, capability, is_ptx=False) for architecture in sass):
        return "runs"
    if not any(_serves(architecture, capability, is_ptx=True) for architecture in code.ptx):
        return "no-code"
    too_new = code.isa and machine.cuda and drivers.toolkit_of_ptx(code.isa) > machine.cuda
    return "ptx-too-new" if too_new else "runs"


def gpu_code(case: Case) -> Iterator[Finding]:
    for build in dict.fromkeys([*case.gpu_builds, *filter(case.stack.stands_alone, case.stack)]):
        if case.only not in (None, build.name) or case.does_without_modules(build):
            continue
        core = case.roles.core_modules(build)
        family = (library_major(build) or ("",))[0]
        if not (core or case.stack.stands_alone(build) or is_torch(build) or is_runtime(build)):
            continue
        for machine, gpu in case.gpus:
            findings = list(_with_roles(case, build, core, machine, gpu) if core else [])
            # cuFFT and its like keep each architecture in containers of its own, so they have no baseline.
            if not core and case.stack.stands_alone(build) and not family:
                findings += _without_roles(case, build, machine, gpu)
            dropped = _dropped_by_toolkit(build, gpu)
            proven = any(finding.code == "gpu-unsupported" for finding in findings)
            yield from [dropped] if dropped and not proven else findings


def _toolkit(case: Case, build: Build) -> CudaVersion | None:
    """The CUDA that it records, or else torch's where they share the major."""
    own, torchs = (each.facts.cuda if each and each.facts else None for each in (build, case.torch))
    return own or (torchs if torchs and torchs.major == cuda_major(build) else None)


def _with_roles(case: Case, build: Build, core: list[Module], machine: Target, gpu: Gpu) -> Iterator[Finding]:
    toolkit, paths = _toolkit(case, build), list(case.roles.default_paths(build))
    for module in core:
        if module.gpu_code and (result := fit(module, gpu, machine, toolkit)) != "runs":
            yield failure(build, module, module.filename, result, machine, gpu, "error")
            return
    for module, path in paths:
        result = fit(module, gpu, machine, toolkit) if module.gpu_code else "runs"
        is_default = gpu.capability.major in path.on
        if result == "ptx-too-new" or (result == "no-code" and is_default):
            yield failure(
                build, module, path.name, result, machine, gpu, "error" if is_default else "warning"
            )
    unread = [module for module in (*core, *(module for module, _ in paths)) if module.gpu_code is None]
    if unread:
        yield unread_code(build, unread)


def _own_modules(case: Case, build: Build) -> list[Module]:
    # A bundled cuBLAS runs almost anywhere, which says nothing of the package's own kernels.
    optional = case.roles.optional_modules(build)
    return [m for m in case.native_modules(build) if not cuda_library(m.filename) and m not in optional]


def _sidelined(
    case: Case, build: Build, modules: list[Module], machine: Target
) -> dict[Module, list[Finding]]:
    """The variants that give way to one that loads, with the reasons. Their code is of no use."""
    groups = [family for family in families(modules) if len(family) > 1 and any(map(touches_gpu, family))]
    if not groups:
        return {}
    errors = load_errors(Case([machine], case.stack, case.knowledge, only=build.name), build, chain(*groups))
    with_a_winner = (family for family in groups if not all(map(errors.get, family)))
    return {module: errors[module] for module in chain(*with_a_winner) if errors[module]}


def _without_roles(case: Case, build: Build, machine: Target, gpu: Gpu) -> Iterator[Finding]:
    toolkit, own = _toolkit(case, build), _own_modules(case, build)
    sidelined = _sidelined(case, build, own, machine)
    modules = [module for module in own if module not in sidelined]
    results = {module: fit(module, gpu, machine, toolkit) for module in modules if module.baseline}
    if "runs" in results.values() or build.facts is None:
        return
    size_of = build.facts.size_of
    unread = [
        m for m in modules if m.gpu_code is None and (touches_gpu(m) or size_of(m.path) < _CHEAP_TO_READ)
    ]
    if unread:
        # One module that runs settles it, so read one at a time, the likeliest and smallest first.
        yield unread_code(
            build, [min(unread, key=lambda module: (not module.holds_gpu_code, size_of(module.path)))]
        )
    elif results:
        module = max(results, key=lambda module: (results[module] == "ptx-too-new", len(module.sass)))
        finding = failure(build, module, module.filename, results[module], machine, gpu, "error")
        hopeful = (m for m in sidelined if m.holds_gpu_code and fit(m, gpu, machine, toolkit) == "runs")
        yield _with_causes(finding, [reason for variant in hopeful for reason in sidelined[variant]])


def _with_causes(finding: Finding, causes: list[Finding]) -> Finding:
    """Name what keeps a better variant from loading, so that the search may change that instead."""
    if not causes:
        return finding
    return replace(
        finding,
        message=f"{finding.message} Another variant does not load: {causes[0].message}",
        others=tuple(name for found in (finding, *causes) for name in found.packages),
        fix=causes[0].fix,
        actions=causes[0].actions
        if not finding.driver and all(c.driver for c in causes)
        else finding.actions,
    )


def unread_code(build: Build, modules: list[Module]) -> Finding:
    return Finding(
        "unchecked",
        "note",
        f"The GPU code of {build} was not read.",
        build.name,
        evidence="declared",
        subjects=tuple(module.path for module in modules),
        want="gpu-code",
    )


def failure(
    build: Build, module: Module, name: str, result: Fit, machine: Target, gpu: Gpu, severity: Severity
) -> Finding:
    code = module.baseline
    assert code
    if result == "no-code" or not code.isa:
        held = ", ".join([f"sm_{a}" for a in code.sass] + [f"compute_{a}" for a in code.ptx])
        message = f"{build} has no code for the {gpu}: {name} is built for {held}."
        fix = f"Use a release or a flavor of {build.name} that has {gpu.capability.sm}."
        return Finding(
            "gpu-unsupported",
            severity,
            message,
            build.name,
            fix,
            build.evidence,
            (module.path,),
            actions=(Action("pin", build.name),),
        )
    toolkit = drivers.toolkit_of_ptx(code.isa)
    fix, action = upgrade(machine, toolkit, drivers.paired_driver(toolkit))
    reach = "" if severity == "error" else " Only some models use it on this GPU."
    return Finding(
        "ptx-too-new",
        severity,
        f"On the {gpu}, {name} in {build} runs only from PTX of CUDA {toolkit}, "
        f"which {describe_driver(machine)} (CUDA {machine.cuda}) cannot compile.{reach}",
        build.name,
        fix,
        build.evidence,
        (module.path,),
        actions=(action,),
    )


def _dropped_by_toolkit(build: Build, gpu: Gpu) -> Finding | None:
    major = cuda_major(build)
    floors = drivers.oldest_capabilities()
    oldest = max((floor for since, floor in floors.items() if since <= (major or 0)), default=None)
    if oldest is None or gpu.capability >= oldest:
        return None
    return Finding(
        "gpu-unsupported",
        "error",
        f"{build} is built for CUDA {major}, which does not support the {gpu}: it starts at {oldest.sm}.",
        build.name,
        "Use a build for an older CUDA major.",
        "documented",
        actions=(Action("pin", build.name),),
    )


def dropped_by_libraries(case: Case) -> Iterator[Finding]:
    for entry, gpu in dropped_gpus(gpu for _, gpu in case.gpus):
        if (build := case.stack.get(entry.package)) and not within(build.version, entry.kept):
            message = f"{build} does not support the {gpu}: it starts at {Capability(*entry.oldest).sm}."
            pin = Action("pin", build.name, entry.kept)
            fix = f"Install {pin.requirement}."
            yield Finding(
                "gpu-unsupported", case.hazard, message, build.name, fix, "documented", actions=(pin,)
            )


def dtypes(case: Case) -> Iterator[Finding]:
    for name, role in case.roles.packages.items():
        for _, gpu in case.gpus if role.half_flag and name in case.stack else ():
            if gpu.capability < _FIRST_WITH_BF16:
                message = f"The {gpu} has no bf16, which most models default to."
                fix = f"Pass {role.half_flag} to {name}."
                yield Finding("dtype-unsupported", "note", message, name, fix, "documented")
