"""What a package needs beyond its metadata: opened libraries, its GPU half, symbols, and Python-level bounds."""

from dataclasses import replace

import pytest
from packaging.version import Version

from support import stacks
from support.binaries import Container, shared_object
from support.planning import build, codes, machine, plan, versions
from support.wheels import wheel
from vinstall.knowledge.catalog import shipped_catalog
from vinstall.model.facts import Program, WheelFacts
from vinstall.model.findings import failing
from vinstall.model.metadata import Metadata
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.rules.judge import judge
from vinstall.rules.known import applicable, catalog_build
from vinstall.rules.opened import wanted

OLD, NEW = machine("A100", "550.54.15"), machine("H100", "595.45.04")
TORCH_12, TORCH_13 = stacks.torch_stack("2.10.0", "12.8"), stacks.torch_stack("2.11.0", "13.0")
KERNELS = [Container(sass=(80, 90))]


def opener(*sonames, name="engine", fatbin=KERNELS, **options):
    return wheel(name, files={f"{name}/core.so": shared_object(opens=sonames, fatbin=fatbin)}, **options)


def library(name, version, soname, **module):
    return wheel(name, version, files={f"nvidia/{name}/lib/{soname}": shared_object(soname, **module)})


def cublas():
    return library("nvidia-cublas-cu12", "12.8.4", "libcublas.so.12")


def verdict(*wheels, on=OLD, planned=True, **stack):
    """The first wheel is the requested one."""
    builds = [build(archive, requested=archive is wheels[0]) for archive in wheels]
    return judge([on], Stack.of(builds, planned=planned, **stack))


def to_install(findings):
    return [a.requirement for finding in findings for a in finding.actions if a.kind == "install"]


@pytest.mark.parametrize(
    ("opens", "on", "additions"),
    [
        (["libcublas.so.12"], OLD, ["nvidia-cublas-cu12==12.*"]),
        (["libcufft.so.12"], NEW, ["nvidia-cufft==12.*"]),
        (["libcublas.so.12", "libcublas.so.13"], OLD, ["nvidia-cublas-cu12==12.*"]),
        (["libcublas.so.12", "libcublas.so.13"], NEW, ["nvidia-cublas==13.*"]),
        (["libcublas.so.12", "libcublas.so.13"], machine("V100", "580.65.06"), ["nvidia-cublas-cu12==12.*"]),
        (["libcublas.so.12", "libcudnn.so.8"], NEW, ["nvidia-cublas-cu12==12.*", "nvidia-cudnn-cu12==8.*"]),
        (["libnvrtc.so.12"], OLD, ["nvidia-cuda-nvrtc-cu12==12.*,<12.5"]),
        (["libnvrtc.so.12"], NEW, ["nvidia-cuda-nvrtc-cu12==12.*"]),
        (["libcudnn.so.9"], OLD, ["nvidia-cudnn-cu12==9.*"]),
        (["libnccl.so.2", "libcupti.so.12", "libcufile.so.0", "libcuda.so.1", "libmpi.so.40"], OLD, []),
        (["libcublas.so.12"], Target(None, (3, 11)), []),
    ],
)
def test_what_is_added_for_an_opened_library(opens, on, additions):
    assert to_install(verdict(opener(*opens, fatbin=()), on=on)) == additions


def test_a_library_that_is_there_or_on_the_system_is_enough():
    engine = opener("libcublas.so.12")
    assert verdict(engine, cublas()) == verdict(engine, system_libraries=["libcublas.so.12"]) == []


def test_a_probed_toolkit_counts_only_if_every_machine_has_it():
    stack = Stack.of([build(opener("libcublas.so.12"), requested=True)], planned=True)
    with_toolkit = OLD.with_cuda(libraries=frozenset({"libcublas.so.12"}))
    assert judge([with_toolkit], stack) == []
    assert codes(judge([with_toolkit, OLD], stack)) == ["missing-library"]


def test_a_name_without_a_number_is_unchecked():
    assert [(f.code, f.subjects) for f in verdict(opener("libcublas.so"))] == [
        ("unchecked", ("libcublas.so",))
    ]
    assert verdict(opener("libcublas.so"), cublas()) == []


def test_a_dependency_counts_where_it_holds_kernels():
    engine = opener("libcublas.so.12")
    assert to_install(verdict(wheel("app", requires=["engine"]), engine)) == ["nvidia-cublas-cu12==12.*"]
    assert codes(verdict(wheel("app", requires=["engine", "torch"]), engine, *TORCH_13, on=NEW)) == [
        "mixed-cuda"
    ]
    assert verdict(wheel("app", requires=["engine"]), opener("libcublas.so.12", fatbin=())) == []


def test_an_opened_library_steers_the_flavor(index):
    engine = opener("libcublas.so.12")
    assert codes(verdict(engine, *TORCH_13, on=NEW)) == ["mixed-cuda"]
    assert codes(verdict(opener("libcublas.so.13"))) == ["driver-too-old", "missing-library"]
    index.add(engine, cublas(), *TORCH_12, *TORCH_13)
    result = plan(index, "engine", "torch", on=NEW)
    assert versions(result, "torch", "nvidia-cublas-cu12") == {
        "torch": "2.10.0",
        "nvidia-cublas-cu12": "12.8.4",
    }


def test_an_existing_environment_may_hold_both_majors():
    findings = verdict(opener("libcublas.so.12"), cublas(), *TORCH_13, on=NEW, planned=False)
    assert failing(findings) == []


@pytest.mark.parametrize(
    ("extras", "additions"),
    [
        ({"gpu": ["nvidia-cublas-cu12", "nvidia-cufft-cu12"]}, ["engine[gpu]"]),
        (
            {"ctk": ["cuda-toolkit[cublas,cufft]==12.*"], "next": ["cuda-toolkit[cublas,cufft]==13.*"]},
            ["engine[ctk]"],
        ),
        ({"blas": ["nvidia-cublas-cu12"]}, ["engine[blas]", "nvidia-cufft-cu12==11.*"]),
        (
            {"dev": ["nvidia-cublas-cu12", "pytest"], "both": ["nvidia-cublas-cu12", "nvidia-cublas"]},
            ["nvidia-cublas-cu12==12.*", "nvidia-cufft-cu12==11.*"],
        ),
    ],
)
def test_the_packages_own_extra_is_preferred(extras, additions):
    engine = build(opener("libcublas.so.12", "libcufft.so.11"), requested=True)
    lines = tuple(f'{line}; extra == "{extra}"' for extra, each in extras.items() for line in each)
    engine = replace(engine, metadata=Metadata(requires=lines, extras=tuple(extras)))
    (finding,) = judge([OLD], Stack.of([engine], planned=True))
    assert to_install([finding]) == additions
    in_use = replace(engine, requires=tuple(applicable(lines, {}, extras)))
    assert not any("[" in name for name in to_install(judge([OLD], Stack.of([in_use]))) if "engine" in name)


def test_an_extra_is_not_set_against_the_libraries_that_torch_pins():
    lines = ('nvidia-cuda-runtime-cu12; extra == "gpu"', 'nvidia-cufft-cu12; extra == "gpu"')
    engine = build(opener("libcufft.so.11"), requested=True)
    engine = replace(engine, metadata=Metadata(requires=lines, extras=("gpu",)))
    stack = Stack.of([engine, *map(build, TORCH_12)], planned=True)
    assert to_install(judge([OLD], stack)) == ["nvidia-cufft-cu12==11.*"]


@pytest.mark.parametrize(
    ("version", "beside", "on", "expected"),
    [
        ("0.9.2", [], OLD, ["jax[cuda12]"]),
        ("0.9.2", [], NEW, ["jax[cuda13]"]),
        ("0.6.2", [], NEW, ["jax[cuda12]"]),
        ("0.9.2", TORCH_12, NEW, ["jax[cuda12]"]),
        ("0.9.2", [wheel("ctranslate2", "4.7.1"), cublas()], NEW, ["jax[cuda12]"]),
        ("0.9.2", [], Target(None, (3, 11)), []),
    ],
)
def test_the_gpu_half_follows_the_stack_or_the_target(version, beside, on, expected):
    assert to_install(verdict(wheel("jax", version), *beside, on=on)) == expected


def test_no_half_is_added_where_none_exists_or_another_device_was_asked_for():
    def outcome(name, version, on=OLD, **fields):
        package = replace(build(wheel(name, version), requested=True), **fields)
        return [(f.severity, f.code, f.actions) for f in judge([on], Stack.of([package], planned=True))]

    on_arm = machine("GH200", arch="aarch64")
    assert (
        outcome("jax", "0.4.23") == outcome("tensorflow", "2.20.0", on_arm) == [("warning", "cpu-build", ())]
    )
    assert outcome("jax", "0.9.2", extras=frozenset({"cpu"})) == []


def test_a_half_for_another_major_than_torchs():
    tensorflow = wheel("tensorflow", "2.20.0")
    assert codes(verdict(tensorflow, *TORCH_13, on=NEW)) == ["mixed-cuda"]
    assert codes(verdict(tensorflow, *TORCH_13, on=NEW, planned=False), "warning") == ["mixed-cuda"]
    assert verdict(wheel("app", requires=["tensorflow", "torch"]), tensorflow, *TORCH_13, on=NEW) == []


@pytest.mark.parametrize(("on", "sibling"), [(OLD, "cupy-cuda12x"), (NEW, "cupy-cuda13x")])
def test_a_sibling_takes_the_place_of_a_bare_name(on, sibling):
    stack = Stack.of([Build("cupy", Version("14"), requested=True)], planned=True, complete=False)
    (error,) = failing(judge([on], stack))
    assert [(a.kind, a.package) for a in error.actions] == [("remove", "cupy"), ("install", sibling)]


def test_wanted_tells_required_from_tried():
    needs = wanted(build(opener("libcublas.so.12", "libnccl.so.2", "libmpi.so.40")), requested=True)
    assert {soname: required for _, soname, required in needs} == {
        "libcublas.so.12": True,
        "libnccl.so.2": False,
    }


@pytest.mark.parametrize(("minor", "errors"), [(9, []), (1, ["abi-mismatch"])])
def test_symbols_between_nvidias_libraries(minor, errors):
    soname = "libnvJitLink.so.12"
    user = library(
        "nvidia-cusparse-cu12",
        "12.5.10",
        "libcusparse.so.12",
        versioned={soname: {"JIT_12": ["__nvJitLinkCreate_12_9"]}},
    )
    linker = library(
        "nvidia-nvjitlink-cu12", f"12.{minor}.0", soname, exports=[f"__nvJitLinkCreate_12_{minor}"]
    )
    assert codes(verdict(wheel("app"), user, linker)) == errors


def test_a_dependencys_module_for_several_gpus_does_not_refuse_a_plan():
    module = shared_object(
        versioned={"libnccl.so.2": {"NCCL_2": ["ncclCommQueryProperties"]}}, fatbin=KERNELS
    )
    experts = wheel("experts", files={"experts/libep.so": module})
    assert codes(verdict(experts, *TORCH_12)) == ["abi-mismatch"]
    assert failing(verdict(wheel("app", requires=["experts"]), experts, *TORCH_12), strict=True) == []
    cutensor = wheel("cutensor-cu12", files={"cutensor/lib/libcutensorMp.so.2": module})
    assert failing(verdict(cutensor, *TORCH_12), strict=True) == []


def test_no_torch_in_the_catalog_is_faulted_beside_the_libraries_that_it_pins():
    catalog, target, judged = shipped_catalog(), machine("A100", "620", arch="x86_64"), 0
    for entry in catalog.entries("torch", "x86_64"):
        torch = replace(catalog_build("torch", entry, target), requested=True)
        pins = (r for r in torch.requires if r.name.startswith("nvidia-"))
        pinned = [
            catalog_build(r.name, each, target)
            for r in pins
            for each in [e for e in catalog.entries(r.name, "x86_64") if e.version in r.specifier][:1]
        ]
        if not pinned:
            continue
        judged += len(pinned)
        assert failing(judge([target], Stack.of([torch, *pinned], complete=False)), strict=True) == [], torch
    assert judged > 100


def test_a_small_bridge_to_torch_does_not_ask_for_torch():
    bridge = shared_object(imports=["aoti_torch_get_dim"])
    files = {"kit/bridge.so": bridge, "kit/core.so": shared_object() + bytes(20 * len(bridge))}
    assert verdict(wheel("kit", files=files)) == []
    old_torch = stacks.torch_stack("2.1.0", "12.8")
    assert [(f.severity, f.code) for f in verdict(wheel("kit", files=files), *old_torch)] == [
        ("warning", "abi-mismatch")
    ]
    assert to_install(verdict(wheel("kit", files={"kit/bridge.so": bridge}))) == ["torch"]


@pytest.mark.parametrize("reach", ["needs", "opens"])
def test_a_package_with_a_fallback_is_never_refused(reach):
    module = shared_object(**{reach: ["libcublasLt.so.13"]}, fatbin=KERNELS)
    kitchen = wheel("comfy-kitchen", files={"comfy_kitchen/backends/cuda/_C.abi3.so": module})
    findings = verdict(kitchen, *TORCH_12)
    assert {(f.severity, f.culprit, f.actions) for f in findings} == {("warning", "comfy-kitchen", ())}


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("jaxlib==0.9.0.1 jax-cuda12-plugin==0.9.2", ["jax-cuda12-plugin==0.9.0.1"]),
        ("jaxlib==0.9.2 jax-cuda12-plugin==0.9.2", []),
        ("jaxlib==0.9.2.dev1 jax-cuda12-plugin==0.9.2.dev2", []),
        ("fbgemm-gpu==1.5.0 torchrec==1.9.2", ["torchrec==1.5.*"]),
        ("fbgemm-gpu==1.5.0 torchrec==1.5.1", []),
        ("pyannote-audio==3.3.2 torchaudio==2.10.0", ["torchaudio<2.9"]),
        ("peft==0.17.1 accelerate==0.21.0", ["accelerate>=0.32"]),
        ("peft==0.13.2 accelerate==0.21.0", []),
    ],
)
def test_skew_between_python_packages(pins, expected):
    builds = (Build(name, Version(version)) for name, version in (pin.split("==") for pin in pins.split()))
    errors = failing(judge([OLD], Stack.of(builds, complete=False, planned=True)))
    assert [action.requirement for error in errors for action in error.actions] == expected


@pytest.mark.parametrize(
    ("name", "bound", "severities"),
    [("transformers", ">=2.11", ["error"]), ("other", ">=2.11", ["warning"]), ("other", ">=2,<2.9", [])],
)
def test_a_bound_on_torch_in_an_extra_that_was_not_asked_for(name, bound, severities):
    metadata = Metadata(requires=(f'torch{bound}; extra == "torch"',), extras=("torch",))
    package = replace(build(wheel(name, "9.0"), requested=True), metadata=metadata)
    findings = judge([OLD], Stack.of([package, *map(build, TORCH_12)], planned=True))
    assert [finding.severity for finding in findings] == severities


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [("H100", []), ("B200", []), ("B300", ["gpu-unsupported"]), ("RTX 5090", ["gpu-unsupported"])],
)
def test_the_ptxas_that_triton_would_use_must_know_the_gpu(gpu, expected):
    programs = (
        Program("bin/ptxas", targets=("90a", "120a")),
        Program("bin/ptxas-blackwell", targets=("100a",)),
    )
    triton = Build("triton", Version("3.6.0"), WheelFacts(modules=(), programs=programs))
    assert [finding.code for finding in judge([machine(gpu)], Stack.of([triton]))] == expected


@pytest.mark.parametrize(
    ("version", "lacking"),
    [("3.5.1", ["10.3", "11.0", "12.1"]), ("3.6.0+git9844da95", ["11.0"]), ("3.9.0", [])],
)
def test_tritons_ptxas_by_the_catalog(version, lacking):
    stack = Stack.of([Build("pytorch-triton", Version(version))])
    gpus = ("9.0", "10.0", "10.3", "11.0", "12.0", "12.1")
    assert [gpu for gpu in gpus if codes(judge([machine(gpu)], stack), "warning")] == lacking


@pytest.mark.parametrize(("version", "warnings"), [("12.8.93", ["gpu-unsupported"]), ("12.9.86", [])])
def test_nvrtc_must_know_the_gpu(version, warnings):
    findings = verdict(
        library("nvidia-cuda-nvrtc-cu12", version, "libnvrtc.so.12"), on=machine("B300", "575.57.08")
    )
    assert codes(findings, "warning") == warnings


def test_jetson_orin():
    def on_orin(cuda, driver):
        return failing(verdict(*stacks.torch_stack("2.15.0", cuda), on=machine("8.7", driver)))

    assert codes(on_orin("13.0", "595.45.04")) == ["gpu-unsupported"]
    assert on_orin("13.2", "595.45.04") == []
    (too_old,) = on_orin("13.2", "540.4.0")
    assert "JetPack" in too_old.fix and not too_old.actions[0].compat


def test_a_machine_without_a_gpu_takes_cpu_builds():
    no_gpu = replace(OLD, accelerator=None)
    assert verdict(stacks.torch("2.10.0+cpu", None), on=no_gpu) == verdict(*TORCH_13, on=no_gpu) == []
    linked = wheel("kit", files={"kit/fft.so": shared_object(needs=["libcufft.so.11"])})
    assert [(f.severity, f.actions) for f in verdict(linked, on=no_gpu)] == [("warning", ())]
