"""Each rule, on compiled wheels. Where the loader can tell, it is asked too."""

from dataclasses import replace

import pytest
from packaging.version import Version

from support import stacks
from support.binaries import Container, shared_object
from support.planning import build, codes, machine
from support.wheels import wheel
from vinstall.knowledge.catalog import shipped_catalog
from vinstall.knowledge.libraries import library_package
from vinstall.model.stack import Stack
from vinstall.model.target import Target
from vinstall.rules.judge import judge
from vinstall.rules.known import known_build

TORCH = stacks.torch_stack("2.10.0", "12.8")


def verdict(*wheels, on=None, beside=TORCH, planned=True):
    """The first wheel is the requested one."""
    builds = [build(archive, requested=archive is wheels[0]) for archive in (*wheels, *beside)]
    return judge([on or machine()], Stack.of(builds, planned=planned))


def native(name, **modules):
    return wheel(name, files={f"{name}/{filename}.so": content for filename, content in modules.items()})


@pytest.mark.parametrize(
    ("built", "errors"),
    [
        ({}, []),
        ({"torch": "2.8.0", "stable": True}, []),
        ({"torch": "2.9.0"}, ["abi-mismatch"]),
        ({"cxx11": False}, ["abi-mismatch"]),
        ({"cuda": "11.8", "sass": (90,)}, ["mixed-cuda"]),
        ({"cuda": None}, []),
    ],
)
def test_the_verdict_is_the_loaders(make_venv, built, errors):
    extension = stacks.extension("ext", requires=["torch"], **built)
    assert codes(verdict(extension)) == errors
    assert make_venv().put(*TORCH, extension).imports("ext") == (not errors)


@pytest.mark.parametrize(
    ("code", "gpu", "driver", "errors"),
    [
        (Container(sass=(80,)), "8.6", "550", []),
        (Container(sass=(86,)), "8.0", "550", ["gpu-unsupported"]),
        (Container(sass=(80,)), "9.0", "550", ["gpu-unsupported"]),
        (Container(sass=(80,)), "8.7", "550", ["gpu-unsupported"]),
        (Container(sass=("100a",)), "10.3", "580", ["gpu-unsupported"]),
        (Container(sass=("100f",)), "10.3", "580", []),
        (Container(ptx=("90a",)), "10.0", "580", ["gpu-unsupported"]),
        (Container(ptx=("100f",)), "12.0", "580", ["gpu-unsupported"]),
        (Container(ptx=(80,), isa=(8, 7)), "12.0", "570.26", []),
        (Container(ptx=(80,), isa=(8, 8)), "12.0", "570.26", ["ptx-too-new"]),
        (Container(ptx=(80,)), "7.5", "580", ["gpu-unsupported"]),
    ],
)
def test_gpu_code(code, gpu, driver, errors):
    package = native("kernels", core=shared_object(needs=["libcudart.so.12"], fatbin=[code]))
    assert codes(verdict(package, on=machine(gpu, driver), beside=[stacks.cuda_runtime("12.8")])) == errors


def test_nvidias_libraries_are_judged_by_their_major_alone():
    per_architecture = shared_object(fatbin=[Container(sass=(50,))] * 2 + [Container(sass=(90,))])
    assert (
        verdict(wheel("nvidia-cufft-cu12", files={"nvidia/libcufft.so.11": per_architecture}), beside=[])
        == []
    )
    on_volta = verdict(stacks.cuda_runtime("13.0"), beside=[], on=machine("V100", "580.65.06"))
    assert codes(on_volta) == ["gpu-unsupported"]


def test_one_module_that_runs_is_enough_without_roles():
    hopper, ampere = (shared_object(fatbin=[Container(sass=(sass,))]) for sass in (90, 80))
    assert verdict(native("kernels", hopper=hopper, ampere=ampere)) == []


@pytest.mark.parametrize(
    ("gpu", "errors", "warnings"),
    [("V100", [], []), ("A100", [], []), ("H100", [], ["ptx-too-new"]), ("RTX 5090", ["ptx-too-new"], [])],
)
def test_the_default_path_depends_on_the_gpu(gpu, errors, warnings):
    findings = verdict(stacks.vllm(cuda="12.9"), on=machine(gpu, "570.133.07"))
    assert (codes(findings), codes(findings, "warning")) == (errors, warnings)


@pytest.mark.parametrize(("driver", "errors"), [("520.61.05", ["driver-too-old"]), ("525.60.13", [])])
def test_the_driver_needs_only_the_majors_floor(driver, errors):
    assert codes(verdict(*TORCH, beside=[], on=machine("A100", driver))) == errors


def test_a_gpu_without_bf16_gets_a_note():
    (note,) = verdict(stacks.vllm(), on=machine("V100", "550"))
    assert (note.code, note.severity, "--dtype half" in note.fix) == ("dtype-unsupported", "note", True)


def test_alternatives_load_if_one_does():
    variants = {f"cuda{major}": shared_object(needs=[f"libcudart.so.{major}"]) for major in (12, 13, 14)}
    assert verdict(native("bits", **variants)) == []
    del variants["cuda12"]
    assert codes(verdict(native("bits", **variants))) == ["mixed-cuda"]
    loose, pinned = (wheel("app", requires=[requirement]) for requirement in ("bits", "bits==1.0"))
    assert codes(verdict(loose, native("bits", **variants))) == ["mixed-cuda"]
    assert codes(verdict(loose, native("bits", **variants), planned=False)) == []
    assert codes(verdict(pinned, native("bits", **variants))) == ["mixed-cuda"]


@pytest.mark.parametrize(
    ("module", "errors"),
    [
        ({"needs": ["libcublas.so.12"]}, ["missing-library"]),
        ({"needs": ["libcudnn.so.9"]}, []),
        ({"needs": ["libcudnn.so.9"], "fatbin": [Container(sass=(90,))]}, ["missing-library"]),
        ({"needs": ["libcudnn.so.9", "libc10.so"]}, ["missing-library"]),
        ({"needs": ["libmpi.so.40", "libcuda.so.1", "libnccl_ep.so.0", "libc10.so"]}, []),
    ],
)
def test_which_missing_libraries_count(module, errors):
    assert codes(verdict(native("pkg", core=shared_object(**module)))) == errors


def test_an_unsuffixed_default_is_one_of_the_alternatives():
    old, new = (shared_object(needs=[f"libcudart.so.{major}"]) for major in (11, 12))
    assert verdict(native("saver", hook=old, hook_cu11=old, hook_cu12=new)) == []


def test_a_guarded_extension_matters_only_where_its_package_is_requested():
    stale = stacks.extension("torchao", torch="2.6.0", requires=[])
    assert codes(verdict(stale)) == codes(verdict(wheel("app", requires=["torchao==1.0"]), stale), "note")
    assert codes(verdict(stale)) == ["abi-mismatch"]


def test_a_renamed_bundled_runtime_serves_only_its_own_wheel():
    renamed = "libcudart-1a2b3c4d.so.13"
    files = {
        "video/core.so": shared_object(needs=[renamed]),
        f"video.libs/{renamed}": shared_object("libcudart.so.13"),
    }
    assert verdict(wheel("video", files=files)) == []
    other = native("other", core=shared_object(needs=["libcudart.so.13"]))
    assert codes(verdict(other, wheel("video", files=files), beside=[])) == ["missing-library"]


def test_a_renamed_runtime_that_torch_loads_serves_its_extensions():
    renamed = "libcudart-1a2b3c4d.so.12"
    files = {
        "torch/lib/libtorch_cuda.so": shared_object("libtorch_cuda.so", needs=[renamed]),
        f"torch/lib/{renamed}": shared_object("libcudart.so.12"),
    }
    torch = [wheel("torch", "2.1.0", files=files)]
    extension = native("ext", core=shared_object(needs=["libtorch_cuda.so", "libcudart.so.12"]))
    assert codes(verdict(extension, beside=torch)) == []
    apart = native("apart", core=shared_object(needs=["libcudart.so.12"]))
    assert codes(verdict(apart, beside=torch)) == ["missing-library"]


def test_a_module_for_another_processor_is_ignored_unless_it_is_the_only_one():
    other = "aarch64" if machine().arch == "x86_64" else "x86_64"
    foreign = shared_object(needs=["libcublas.so.12"], arch=other)
    assert verdict(native("pkg", foreign=foreign, own=shared_object())) == []
    assert codes(verdict(native("pkg", foreign=foreign))) == ["platform-unsupported"]


@pytest.mark.parametrize(
    ("first", "second", "severity"),
    [
        ({"a/__init__.py": "1"}, {"a/__init__.py": "1"}, None),
        ({"ns/a/__init__.py": "1"}, {"ns/b/__init__.py": "2"}, None),
        ({"a/x.h": "1"}, {"a/x.h": "2"}, None),
        ({"a/__init__.py": "", "a/core.py": "1"}, {"a/__init__.py": "", "a/core.py": "2"}, "error"),
        ({"a.py": ""}, {"a/__init__.py": ""}, "error"),
        ({"ns/a.py": ""}, {"ns/a/__init__.py": ""}, "error"),
        ({"a.py": ""}, {"a/b.py": ""}, "error"),
        ({"a/_C.abi3.so": "a link"}, {"a/_C.cpython-311-x86_64-linux-gnu.so": "a link"}, "error"),
        ({"ns/__init__.py": "1" * 400, "ns/a/x.py": ""}, {"ns/__init__.py": "", "ns/b/x.py": ""}, "error"),
        ({"build_backend.py": "1"}, {"build_backend.py": "2"}, "note"),
        ({"tests/__init__.py": "1"}, {"tests/__init__.py": "2"}, "note"),
        ({"ns/__init__.py": "1", "ns/a/x.py": ""}, {"ns/__init__.py": "2", "ns/b/x.py": ""}, "note"),
    ],
)
def test_file_collisions(first, second, severity):
    findings = verdict(wheel("one", files=first), wheel("two", files=second))
    assert [(f.code, f.severity) for f in findings] == ([("file-collision", severity)] if severity else [])


@pytest.mark.parametrize(
    ("wheels", "errors"),
    [
        ((stacks.pynvml("11.5.3"),), []),
        ((stacks.pynvml("12.0.0"), stacks.nvidia_ml_py()), []),
        ((stacks.pynvml("11.5.3"), stacks.nvidia_ml_py()), ["nvml-conflict"]),
        ((stacks.nvidia_ml_py3(), stacks.nvidia_ml_py()), ["nvml-conflict"]),
        ((wheel("unheard-of", files={"pynvml.py": ""}), stacks.nvidia_ml_py()), ["nvml-conflict"]),
    ],
)
def test_nvml_providers(wheels, errors):
    assert codes(verdict(*wheels)) == errors


def test_a_second_major_is_refused_in_a_plan_and_a_warning_on_disk():
    leftover = stacks.cuda_runtime("11.8")
    assert codes(verdict(leftover)) == codes(verdict(leftover, planned=False), "warning") == ["mixed-cuda"]
    assert verdict(wheel("nvidia-cutlass-dsl-libs-cu13", "13.0")) == []


def test_what_is_unknown_is_unchecked():
    assert codes(verdict(stacks.vllm(), on=Target()), "note") == ["unchecked"]
    assert codes(verdict(native("pkg", core=shared_object()[:200])), "note") == ["unchecked"]


@pytest.mark.parametrize(
    ("modules", "errors"),
    [
        ({"core": {"imports": [stacks.EVERY_RELEASE]}}, ["missing-library"]),
        ({"core": {"needs": ["libnvjpeg.so.12"]}}, ["missing-library"]),
        ({"core": {"needs": ["libcudart.so.12", "libcublas.so.11"]}}, ["missing-library", "mixed-cuda"]),
        ({"core": {"fatbin": [Container(sass=(90,), ptx=(90,), isa=(9, 0))]}}, ["driver-too-old"]),
        (
            {
                "core": {"fatbin": [Container(sass=(80,))]},
                "libcublas-1a2b3c4d": {"fatbin": [Container(sass=(90,))]},
            },
            ["gpu-unsupported"],
        ),
        (
            {
                "variant12": {"needs": ["libcudart.so.12"], "fatbin": [Container(sass=(80,))]},
                "variant13": {"needs": ["libcudart.so.13"], "fatbin": [Container(sass=(90,))]},
            },
            ["gpu-unsupported"],
        ),
    ],
)
def test_faults_without_torch(modules, errors):
    package = native("pkg", **{name: shared_object(**options) for name, options in modules.items()})
    assert (
        codes(verdict(package, beside=[stacks.cuda_runtime("12.8")], on=machine("H100", "550.78"))) == errors
    )


def test_a_toolkit_that_is_only_recorded_counts_against_the_driver():
    files = {"torch/version.py": "cuda = '13.0'", "torch/lib/libtorch_cuda.so": shared_object()}
    assert codes(verdict(wheel("torch", files=files), beside=[], on=machine("H100", "550.78"))) == [
        "driver-too-old"
    ]


def test_a_bundled_runtime_under_its_own_name_meets_torchs():
    files = {"ext/libcudart.so.11.0": shared_object("libcudart.so.11.0")}
    assert codes(verdict(stacks.extension("ext", cuda="11.8", sass=(90,), files=files))) == ["mixed-cuda"]


def test_a_provider_may_lie_deep_and_have_any_name():
    provider = wheel("acme", files={"acme/libcublas.so.12": shared_object(), "acme/_C.so": shared_object()})
    user = wheel("pkg", requires=["meta"], files={"pkg/core.so": shared_object(needs=["libcublas.so.12"])})
    assert verdict(user, wheel("meta", requires=["acme"]), provider) == []
    assert codes(verdict(user, wheel("meta"), provider)) == ["missing-library"]


@pytest.mark.parametrize("content", [b"", b"\x7fEL", bytes(5000), b"\x7fELF\x09" + bytes(200)])
def test_a_module_that_is_no_library_is_unchecked(content):
    assert codes(verdict(native("pkg", core=content)), "note") == ["unchecked"]


def test_an_extension_of_unknown_date_is_not_passed_in_silence():
    assert codes(verdict(stacks.extension("ext", requires=["torch"])), "note") == ["unchecked"]
    assert verdict(stacks.extension("ext", requires=["torch==2.10.*"])) == []


def by_name(*pins, on=None):
    on = on or machine(arch="x86_64")
    pairs = (pin.split("==") for pin in pins)
    return judge([on], Stack.of((known_build(name, Version(v), on) for name, v in pairs), complete=False))


@pytest.mark.parametrize(
    ("pins", "errors"),
    [
        ("torch==2.1.2 vllm==0.2.5", []),
        ("torch==2.2.1 vllm==0.2.5", ["abi-mismatch"]),
        ("torch==2.12.0 torchaudio==2.11.0", []),
        ("torch==2.12.0+cu132 torchaudio==2.11.0", ["mixed-cuda"]),
        ("torch==2.16.0 torchaudio==2.11.1", []),
        ("torch==2.11.0+cu129 vllm==0.22.0", ["mixed-cuda"]),
        ("torch==2.11.0+cu129 vllm==0.22.0+cu129", []),
        ("torch==2.6.0+cu126 torchvision==0.21.0+cu126", []),
        ("torch==2.8.0 flash-attn==2.8.3+cu12torch2.8cxx11abiTRUE", []),
        ("torch==2.8.0 flash-attn==2.8.3+cu12torch2.7cxx11abiTRUE", ["abi-mismatch"]),
        ("torch==2.8.0 flash-attn==2.8.3+cu12torch2.8cxx11abiFALSE", ["abi-mismatch"]),
        ("torch==2.13.0+cpu", ["cpu-build"]),
        ("torch==2.5.1 torchvision==0.19.0+cpu", ["requirement-conflict"]),
        ("flashinfer-python==0.5.3 flashinfer-cubin==0.6.1", ["abi-mismatch"]),
        ("vllm==0.9.2 transformers==4.54.0", ["dependency-drift"]),
    ],
)
def test_released_builds_by_name_and_version(pins, errors):
    assert codes(by_name(*pins.split())) == errors


def test_a_symbol_mismatch_names_the_symbol_and_the_torch_that_fits():
    message = by_name("torch==2.2.1", "vllm==0.2.5")[0].message
    assert "at::_ops::" in message
    assert "fits torch 2.1" in message


def test_every_released_torch_loads_with_the_libraries_that_it_links():
    """A module that needs what no NVIDIA wheel has would be a false alarm on a stock install."""
    catalog, on = shipped_catalog(), machine(arch="x86_64")
    provided = {
        soname
        for name in filter(library_package, catalog.projects)
        for entry in catalog.entries(name)
        for soname in entry.facts.libraries
    }
    for entry in catalog.entries("torch", "x86_64"):
        stack = Stack.of([known_build("torch", entry.version, on)], system_libraries=provided)
        assert "missing-library" not in codes(judge([on], stack)), entry.version


def test_an_images_own_builds_are_leftovers_only_once_its_torch_is_gone():
    assert codes(by_name("torch==2.4.0", "torch-tensorrt==2.3.0a0"), "warning") == ["abi-mismatch"]
    assert codes(by_name("torch==2.3.0a0+6ddf5cf85e.nv24.4", "torch-tensorrt==2.3.0a0"), "warning") == []


def test_a_vendor_flavor_is_judged_by_its_documented_code():
    pascal = machine("GTX 1080", "580.65.06", arch="x86_64")
    assert codes(by_name("torch==2.14.0+cu126", on=pascal)) == []
    assert codes(by_name("torch==2.10.0+cu130", on=pascal)) == ["gpu-unsupported"]


@pytest.mark.parametrize(
    ("version", "gpu", "errors"),
    [
        ("9.11.0.98", "V100", ["gpu-unsupported"]),
        ("9.29.0.40", "GTX 1080", ["gpu-unsupported"]),
        ("9.10.2.21", "V100", []),
        ("9.29.0.40", "T4", []),
    ],
)
def test_cudnn_drops_old_gpus_within_a_cuda_major(version, gpu, errors):
    wheels = wheel("app", requires=["nvidia-cudnn-cu12"]), wheel("nvidia-cudnn-cu12", version)
    assert codes(verdict(*wheels, on=machine(gpu), beside=())) == errors
    assert codes(verdict(*wheels, on=machine(gpu), beside=(), planned=False), "warning") == errors


@pytest.mark.parametrize(
    ("links", "errors"),
    [("libsycl.so.8", []), ("libamdhip64.so.6", []), ("libm.so.6", ["platform-unsupported"])],
)
def test_a_module_for_another_makers_gpu_does_not_count(links, errors):
    cuda = stacks.extension_module("cuda", torch="2.10.0", cuda="12.8")
    assert (
        codes(verdict(native("ext", cuda=cuda, other=shared_object(needs=[links], glibc="2.38")))) == errors
    )


@pytest.mark.parametrize(
    ("release", "torch", "gpu", "errors"),
    [
        ("0.45.0", "2.6.0", "A100", []),
        ("0.45.0", "2.8.0", "A100", ["mixed-cuda"]),
        ("0.45.5", "2.8.0", "A100", []),
        ("0.46.1", "2.7.1", "V100", []),
        ("0.46.1", "2.8.0", "V100", ["gpu-unsupported"]),
        ("0.47.0", "2.8.0", "V100", []),
        ("0.42.0", "2.2.1", "V100", []),
        ("0.49.2", "2.16.0", "H100", ["mixed-cuda"]),
        ("0.50.2", "2.16.0", "H100", []),
        ("0.50.2", "2.8.0+cu129", "H100", []),
    ],
)
def test_bitsandbytes_loads_the_library_for_torchs_cuda(release, torch, gpu, errors):
    on = machine(gpu, arch="x86_64")
    builds = [known_build("bitsandbytes", Version(release), on), known_build("torch", Version(torch), on)]
    assert codes(judge([on], Stack.of(builds, complete=False, planned=True))) == errors


@pytest.mark.parametrize(
    ("label", "torch", "errors"),
    [("pt21cu121", "2.4.0", ["abi-mismatch"]), ("pt24cu121", "2.4.0", []), ("pt210cu128", "2.10.0", [])],
)
def test_pygs_label_names_its_torch(label, torch, errors):
    on = machine(arch="x86_64")
    builds = [
        known_build("torch-scatter", Version(f"2.1.2+{label}"), on),
        known_build("torch", Version(torch), on),
    ]
    assert codes(judge([on], Stack.of(builds, complete=False))) == errors


@pytest.mark.parametrize(("driver", "goes"), [("570.86", "cu13"), ("580.65", "cu12")])
def test_of_two_clashing_libraries_the_one_that_the_driver_runs_stays(driver, goes):
    findings = verdict(
        wheel("app"), stacks.nccl("12.8"), stacks.nccl("13.0"), on=machine(driver=driver), beside=()
    )
    assert f"remove nvidia-nccl-{goes}" in findings[0].fix


@pytest.mark.parametrize(("planned", "severity"), [(True, "error"), (False, "warning")])
def test_a_side_module_for_a_newer_glibc_only_warns_once_installed(planned, severity):
    vllm = stacks.vllm(files={"vllm/_moe_C.abi3.so": shared_object(glibc="2.38")})
    assert [f.severity for f in verdict(vllm, planned=planned) if f.code == "platform-unsupported"] == [
        severity
    ]


@pytest.mark.parametrize(
    ("name", "version", "errors"),
    [("flashinfer-python", "0.7.8", []), ("bitsandbytes", "0.42.0", ["platform-unsupported"])],
)
def test_a_wheel_for_any_processor_may_hold_a_side_module_for_one(name, version, errors):
    on = machine("GH200", arch="aarch64")
    assert codes(judge([on], Stack.of([known_build(name, Version(version), on)], complete=False))) == errors


def test_one_fault_of_a_build_is_told_once():
    on = machine("A100", "570.172.08", arch="x86_64")
    builds = [known_build("vllm", Version("0.21.0"), on), known_build("torch", Version("2.11.0+cu128"), on)]
    builds[0] = replace(builds[0], requested=True)
    errors = [f.code for f in judge([on], Stack.of(builds, complete=False)) if f.severity == "error"]
    assert sorted(errors) == ["driver-too-old", "mixed-cuda"]
