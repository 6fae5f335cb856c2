"""Diagnoses of pasted reports, against the shipped catalog."""

import re

import pytest

from support.reports import SITE, diagnose, raised
from vinstall.knowledge.signatures import loader_error
from vinstall.model.actions import Action
from vinstall.model.findings import CODES, failing
from vinstall.reports.parsing.reading import read_reports
from vinstall.reports.parsing.symptoms import signatures

NO_FILE = "cannot open shared object file: No such file or directory"
OLD_OPTIONAL = (
    "_ZN2at4_ops5zeros4callEN3c108ArrayRefINS2_6SymIntEEENS2_8optionalINS2_10ScalarTypeEEENS6_INS2_6LayoutEEE"
    "NS6_INS2_6DeviceEEENS6_IbEE"
)


@pytest.mark.parametrize(
    ("signature", "example"),
    [pytest.param(each, example, id=example[:40]) for each in signatures() for example in each.example],
)
def test_each_signature_matches_its_examples(signature, example):
    assert signature.source
    assert any(word.lower() in example.lower() for word in signature.word)
    assert {signature.code, *signature.explained_by} <= {"", *CODES}
    (read,) = read_reports(example)
    assert signature in [symptom.signature for symptom in read.symptoms]
    for finding in diagnose(error=example).findings:
        assert not re.search(r"[{}]|\?", finding.message + finding.fix)


@pytest.mark.parametrize(
    ("case", "code", "package", "words"),
    [
        (
            {
                "packages": "torch==2.3.0 flash-attn==2.5.0",
                "error": f"flash_attn_2_cuda.so: undefined symbol: {OLD_OPTIONAL}",
            },
            "abi-mismatch",
            "flash-attn",
            "2.1.2",
        ),
        (
            {
                "packages": "torch==2.5.1",
                "error": "libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4",
            },
            "library-shadowed",
            "nvidia-nvjitlink-cu12",
            "LD_LIBRARY_PATH",
        ),
        (
            {
                "packages": "nvidia-nccl-cu11==2.14.3 nvidia-nccl-cu12==2.19.3",
                "error": "undefined symbol: ncclCommRegister",
            },
            "file-collision",
            "nvidia-nccl-cu11",
            "ncclCommRegister",
        ),
        (
            {
                "packages": "torch==2.4.0",
                "error": f"{SITE}/sgl_kernel/x.so: undefined symbol: cuGreenCtxDestroy",
            },
            "driver-too-old",
            "sgl-kernel",
            "cuGreenCtxDestroy",
        ),
        (
            {
                "packages": "torch==2.12.0",
                "error": raised("ctranslate2", f"OSError: libcublas.so.12: {NO_FILE}"),
            },
            "mixed-cuda",
            "ctranslate2",
            "CUDA 13",
        ),
        (
            {
                "packages": "torch==2.9.0+cpu vllm==0.11.2",
                "error": raised("vllm", f"ImportError: libtorch_cuda.so: {NO_FILE}"),
            },
            "cpu-build",
            "torch",
            "CUDA build",
        ),
        (
            {
                "error": "$ uv sync\n - nvidia-nccl-cu13==2.28.9\n - triton==3.6.0\nImportError: libnccl.so.2: "
                + NO_FILE
            },
            "missing-library",
            "nvidia-nccl-cu13",
            "removed",
        ),
        ({"error": raised("vllm", f"ImportError: libcuda.so.1: {NO_FILE}")}, "host-fault", None, "No wheel"),
        (
            {"error": "WSL2\nError 500: named symbol not found", "driver": "560.70"},
            "host-fault",
            None,
            "Docker Desktop",
        ),
        (
            {"error": "Failed to initialize NVML: Driver/library version mismatch"},
            "host-fault",
            None,
            "Reboot",
        ),
        (
            {
                "packages": "torch==2.5.1",
                "gpu": "RTX 5080",
                "error": "RuntimeError: CUDA error: no kernel image is available",
            },
            "gpu-unsupported",
            "torch",
            "sm_120",
        ),
        (
            {
                "packages": "torch==2.13.0",
                "error": "The NVIDIA driver on your system is too old (found version 12040)",
            },
            "driver-too-old",
            "torch",
            "12.4",
        ),
        (
            {
                "packages": "vllm==0.15.1",
                "gpu": "H200",
                "driver": "550.90.07",
                "error": "cudaErrorUnsupportedPtxVersion",
            },
            "ptx-too-new",
            "vllm",
            "550.90.07",
        ),
        (
            {
                "gpu": "Tesla T4",
                "error": "ValueError: Bfloat16 is only supported on GPUs with compute capability of",
            },
            "dtype-unsupported",
            None,
            "--dtype half",
        ),
        (
            {
                "packages": "vllm==0.9.1",
                "error": "ValueError: 'aimv2' is already used by a Transformers config",
            },
            "dependency-drift",
            "transformers",
            "<4.54",
        ),
        (
            {
                "packages": "nvidia-ml-py==12.1 nvidia-ml-py3==7.352.0 pynvml==11.5.0",
                "error": "AttributeError: module 'pynvml' has no attribute 'nvmlDeviceGetUUID'",
            },
            "nvml-conflict",
            "nvidia-ml-py3",
            "overwrites",
        ),
        (
            {
                "error": "Python version: 3.14\nUsing cached xformers-0.0.28.tar.gz\n"
                "No matching distribution found for torch==2.4.1"
            },
            "platform-unsupported",
            "xformers",
            "Python 3.14",
        ),
        (
            {
                "error": "$ pip install vllm\nUsing cached numba-0.61.0.tar.gz\nCannot install on Python version 3.14.0"
            },
            "platform-unsupported",
            "vllm",
            "numba",
        ),
        (
            {
                "packages": "torch==2.4.0 torchaudio==2.6.0",
                "error": "AttributeError: module 'torchaudio' has no lib",
            },
            "abi-mismatch",
            "torchaudio",
            "2.4.0",
        ),
        (
            {"error": "main.c:5:10: fatal error: Python.h: No such file or directory"},
            "missing-toolchain",
            None,
            "-dev",
        ),
        (
            {"error": f"from kernels import fused\nImportError: libcublas.so.11: {NO_FILE}"},
            "missing-library",
            "kernels",
            "nvidia-cublas-cu11",
        ),
        (
            {"packages": "nvidia-ml-py==12.1", "error": "ModuleNotFoundError: No module named 'pynvml'"},
            "nvml-conflict",
            "nvidia-ml-py",
            "--force-reinstall",
        ),
        (
            {
                "packages": "torch==2.9.0",
                "error": f"OSError: {SITE}/nvidia/nccl/lib/libnccl.so.2: file too short",
            },
            "missing-library",
            "nvidia-nccl-cu12",
            "free space",
        ),
        (
            {
                "error": f"# OSError: libtorch_hip.so: {NO_FILE}\n"
                + raised("torchaudio", f"OSError: libtorch_hip.so: {NO_FILE}")
            },
            "abi-mismatch",
            "torchaudio",
            "libtorch_hip.so",
        ),
        (
            {"error": "Architecture: aarch64\nFailed to build `vllm==0.8.4`"},
            "platform-unsupported",
            "vllm",
            "aarch64",
        ),
        (
            {"error": "numpy 2.0.1 torch 2.1.2\nRuntimeError: Numpy is not available"},
            "dependency-drift",
            "numpy",
            "2.0.1",
        ),
        ({"error": "/usr/lib/libcuda.so.1: file too short"}, "host-fault", None, "image"),
        (
            {"gpu": "Tesla P100", "error": "Error named symbol not found at line 9 in file ops.cu"},
            "gpu-unsupported",
            "bitsandbytes",
            "sm_60",
        ),
        ({"gpu": "V100", "error": "FlashInfer requires sm75+"}, "gpu-unsupported", None, "sm_70"),
        ({"gpu": "RTX 5080", "error": "FlashInfer requires sm75+"}, "missing-toolchain", None, "nvcc"),
        (
            {
                "packages": "triton==3.0.0 pytorch-triton==3.1.0",
                "error": "ImportError: cannot import name 'key' from 'triton.compiler'",
            },
            "file-collision",
            "pytorch-triton",
            "Keep only one",
        ),
    ],
)
def test_the_cause_of_an_error(case, code, package, words):
    diagnosis = diagnose(**case)
    cause = diagnosis.findings[0]
    assert (cause.code, cause.severity) == (code, "error")
    assert diagnosis.causes == (cause,)
    assert package is None or package in cause.packages
    assert words in cause.message + cause.fix


@pytest.mark.parametrize(
    "line",
    [
        'raise AssertionError("Torch not compiled with CUDA enabled")',
        f"Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: {NO_FILE}",
        f"UserWarning: Failed to load image Python extension: 'libjpeg.so.9: {NO_FILE}'",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        f"NCCL INFO NET/Plugin: Failed to find libnccl-net.so: {NO_FILE}",
        'if "no kernel image is available" in str(error):',
        "File \"/home/me/train.py\", line 4, in <module>\nAttributeError: module 'torch' has no attribute 'tesnor'",
        "AttributeError: 'Qwen2TokenizerFast' object has no attribute 'image_token'",
        "LD_LIBRARY_PATH=/usr/local/nvidia/lib64\nCUBLAS_STATUS_INVALID_VALUE when calling cublasGemmEx",
        "$ pip install .\nERROR: Failed building wheel for vllm",
        "RuntimeError: NCCL error: unhandled cuda error",
        "openai.InternalServerError: Error code: 500 - Internal Server Error",
        "I hit a CUDA error 3 times today",
        "I do not get any 'no kernel image is available' message",
        "except pynvml.NVMLError_LibraryNotFound:",
        "NCCL INFO TUNER/Plugin: /opt/net/plugin.so: undefined symbol: ncclTunerPlugin_v4",
        f"libibverbs: Warning: libbnxt_re-rdmav34.so: {NO_FILE}",
        raised("torio", f"OSError: libavutil.so.57: {NO_FILE}"),
        "Failed to import Triton kernels. Check the version. Error: No module named 'triton.tools.ragged_tma'",
        "Could not load the custom kernel for RWKV: Ninja is required to load C++ extensions",
        "_CUDA_COMPAT_STATUS=System has unsupported display driver / cuda driver combination "
        "(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) cuInit()=803",
        "sh: nvcc: not found\nninja 1.13.0",
        "torchmetrics 1.3.0 requires packaging>17.1, but you have packaging 17.0 which is incompatible.",
        "LD_LIBRARY_PATH=/usr/local/cuda/lib64\nCUDA error: device-side assert triggered\n"
        "CUBLAS_STATUS_NOT_INITIALIZED when calling cublasSgemm",
        'Traceback (most recent call last):\n  File "go.py", line 1\n'
        "ImportError: cannot import name 'AutoTokeniser' from 'transformers'",
        "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1. "
        "Minimum and Maximum cuda capability supported by this version of PyTorch is (8.0) - (12.0)",
    ],
)
def test_lines_that_are_no_fault_of_the_environment(line):
    assert not failing(diagnose("torch==2.9.1", line).findings, strict=True)


@pytest.mark.parametrize(
    ("complaint", "ending", "verdict"),
    [
        (f"Skipping a plug-in: libextra.so.1: {NO_FILE}", "KeyError: 'messages'", "healthy"),
        (f"ImportError: libextra.so.1: {NO_FILE}", "KeyError: 'messages'", "explained"),
        (
            f"Skipping a plug-in: libextra.so.1: {NO_FILE}",
            "AttributeError: '_OpNamespace' '_C' object has no attribute 'silu'",
            "explained",
        ),
    ],
)
def test_a_complaint_that_the_program_outlives_is_no_cause(complaint, ending, verdict):
    log = f"{complaint}\nModel loading took 3.1 GiB\n{raised('vllm', ending)}"
    assert diagnose("torch==2.8.0 vllm==0.11.0", log, "L4", "570.86.15").verdict == verdict


@pytest.mark.parametrize(
    ("packages", "error", "first", "words"),
    [
        ("torch==2.7.1", raised("torch", f"libnccl.so.2: {NO_FILE}"), "torch", "nvidia-nccl-cu12==2.26.2"),
        (
            "torch==2.6.0 nvidia-cudnn-cu12==9.1.0.70",
            raised("ctranslate2", f"libcudnn_ops_infer.so.8: {NO_FILE}"),
            "ctranslate2",
            "ctranslate2>=4.5",
        ),
        (
            "torch==2.6.0 nvidia-cudnn-cu12==9.1.0.70",
            "Unable to load any of {libcudnn_adv.so.9.1.0, libcudnn_adv.so.9}",
            "nvidia-cudnn-cu12",
            "nvidia/cudnn/lib to LD_LIBRARY_PATH",
        ),
        (
            "opencv-python==4.9.0.80 opencv-python-headless==4.9.0.80",
            raised("cv2", f"libglib-2.0.so.0: {NO_FILE}"),
            "opencv-python",
            "remove opencv-python",
        ),
        (
            "torch==2.6.0 cupy-cuda11x==13.4.1 cupy-cuda12x==13.4.1",
            raised("cupy", f"libcudart.so.11.0: {NO_FILE}"),
            "cupy-cuda11x",
            "Remove cupy-cuda11x.",
        ),
        (
            "torch==2.3.0 apex==0.1",
            raised("apex", f"{SITE}/amp_C.cpython-311-x86_64-linux-gnu.so: undefined symbol: {OLD_OPTIONAL}"),
            "apex",
            "a build of apex",
        ),
        (
            "torch==2.1.2",
            raised("apex", f"{SITE}/apex/_C.so: undefined symbol: {OLD_OPTIONAL}"),
            "apex",
            "the torch that loads is another build",
        ),
        (
            "torch==2.6.0",
            raised("scipy", "/opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found"),
            "scipy",
            "conda install",
        ),
        ("torch==2.6.0+cpu", ">>> torch.cuda.is_available()\nFalse", "torch", "CPU build"),
        ("torch==2.6.0", raised("librosa", "No module named 'pkg_resources'"), "setuptools", "for librosa"),
    ],
)
def test_the_one_cause_names_its_package_and_a_fix_that_suits_it(packages, error, first, words):
    (cause,) = diagnose(packages, error, "L4", "570.86.15").causes
    assert cause.packages[0] == first
    assert words in f"{cause.message} {cause.fix}"


def test_a_fault_that_does_not_explain_the_error_is_kept_apart():
    diagnosis = diagnose("nvidia-ml-py==12.1 pynvml==11.5.0", "KeyError: 'rope_type'")
    assert not diagnosis.causes
    assert diagnosis.findings[0].code == "nvml-conflict"
    assert "does not explain the KeyError" in diagnosis.summary


@pytest.mark.parametrize(
    ("case", "evidence"),
    [
        ({"packages": "torch==2.11.0+cu129 vllm==0.21.0"}, "VLLM_USAGE_SOURCE=production-docker-image"),
        (
            {"packages": "torch==2.11.0", "gpu": "H100", "driver": "570.26"},
            "VLLM_ENABLE_CUDA_COMPATIBILITY=1",
        ),
    ],
)
def test_a_report_can_show_what_its_versions_do_not(case, evidence):
    assert failing(diagnose(**case).findings)
    assert not failing(diagnose(**case, error=evidence).findings)


def test_a_gpu_that_only_drives_the_screen_is_a_warning_until_a_kernel_fails():
    case = {"packages": "torch==2.9.0", "gpu": "RTX 4090\nGPU 1: Quadro P400"}
    (warning,) = failing(diagnose(**case).findings, strict=True)
    assert (warning.severity, "CUDA_VISIBLE_DEVICES" in warning.fix) == ("warning", True)
    (cause,) = diagnose(**case, error="no kernel image is available").causes
    assert "P400" in cause.message
    assert failing(diagnose("torch==2.9.0", gpu="GTX 980\nGPU 1: Quadro P400").findings)


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        (
            {"packages": "torch==2.11.0 vllm==0.21.0", "gpu": "RTX 3090", "driver": "550.78"},
            "vllm --gpu sm_86 --driver 550.78",
        ),
        ({"packages": "torch==2.12.0", "gpu": "GTX 1080"}, "torch --gpu sm_61"),
        (
            {"packages": "torch==2.9.0+cu126 flash-attn==2.8.3+cu12torch2.8cxx11abitrue"},
            "flash-attn torch==2.9.0+cu126",
        ),
        (
            {"packages": "flashinfer-python==0.6.6 flashinfer-jit-cache==0.6.3+cu129"},
            "flashinfer-jit-cache flashinfer-python==0.6.6",
        ),
        ({"packages": "torch==2.7.1 torchaudio==2.9.0"}, None),
        ({"packages": "nvidia-ml-py==12.1 pynvml==11.5.0"}, None),
    ],
)
def test_a_fix_points_to_the_vendors_builds_where_they_may_help(case, arguments):
    fixes = " ".join(finding.fix for finding in diagnose(**case).findings)
    assert re.findall("`vinstall plan (.*?) --vendor-indexes`", fixes) == [arguments] * bool(arguments)


def test_a_clashs_fix_removes_the_side_that_the_set_removes():
    diagnosis = diagnose("nvidia-nccl-cu12==2.27.5 nvidia-nccl-cu13==2.28.9", driver="570.26")
    assert diagnosis.remedy.steps[0] == "remove nvidia-nccl-cu13"
    (clash,) = (finding for finding in diagnosis.findings if finding.code == "file-collision")
    assert "remove nvidia-nccl-cu13, then reinstall nvidia-nccl-cu12" in clash.fix


def test_no_command_asks_the_default_index_for_a_vendors_package():
    assert diagnose("flashinfer-python==0.6.6 flashinfer-jit-cache==0.6.3+cu129").remedy is None


def test_notes_that_differ_only_in_their_package_are_one():
    findings = diagnose(
        "torch==2.7.0.dev1+cu130 vllm==0.1.dev1+cu130", "Architecture: aarch64", gpu="GH200"
    ).findings
    (unread,) = (finding for finding in findings if "GPU code" in finding.message)
    assert unread.packages == ("torch", "vllm")


def test_healthy_and_thin_reports_are_told_apart():
    assert diagnose("torch==2.10.0", gpu="L4", driver="570.26").verdict == "healthy"
    thin = diagnose("torch==2.10.0", gpu="L4")
    assert thin.verdict == "unknown"
    assert any("nvidia-smi" in finding.fix for finding in thin.findings)


def test_windows_is_not_judged_by_linux_wheels():
    diagnosis = diagnose("torch==2.12.0", "OS: Microsoft Windows 11 Pro", driver="551.61")
    assert [finding.code for finding in failing(diagnosis.findings)] == ["cpu-build"]
    assert any("Windows" in finding.message for finding in diagnosis.findings)


@pytest.mark.parametrize(
    ("case", "moves"),
    [
        ({"packages": "torch==2.4.0 torchvision==0.20.1 vllm==0.6.0"}, {"torchvision": "0.19.0"}),
        ({"packages": "torch==2.7.1 torchaudio==2.9.0"}, {"torchaudio": "2.7.1"}),
        (
            {"packages": "torch==2.12.0 torchvision==0.27.0", "driver": "550.78"},
            {"torch": "2.10.0", "torchvision": "0.25.0"},
        ),
        ({"packages": "torch==2.11.0 vllm==0.20.0", "gpu": "V100"}, {"torch": "2.10.0", "vllm": "0.19.1"}),
    ],
)
def test_the_named_set_fits(case, moves):
    diagnosis = diagnose(**case)
    (command,) = diagnosis.remedy.commands
    fixes = " ".join(finding["fix"] for finding in diagnosis.findings_json())
    assert all(f"{name} {version}" in fixes for name, version in moves.items())
    assert dict(word.split("==") for word in command if "==" in word) == moves
    mended = dict(word.split("==") for word in case["packages"].split()) | moves
    after = diagnose(**case | {"packages": " ".join(map("==".join, mended.items()))})
    assert not failing(after.findings)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"ImportError: libcudnn.so.9: {NO_FILE}", ("missing-library", "libcudnn.so.9")),
        ("x.so: undefined symbol: __nvJitLinkAdd, version libnvJitLink.so.12", ("abi-mismatch", "")),
        ("/lib64/libc.so.6: version `GLIBC_2.32' not found", ("platform-unsupported", "")),
        ("/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found", ("library-shadowed", "")),
        ("ImportError: cannot import name 'x' from 'transformers'", None),
    ],
)
def test_a_loader_error_has_a_code(text, expected):
    assert loader_error(text) == expected


def test_a_fix_that_changes_packages_has_actions():
    (cause,) = diagnose(error="ImportError: Numba needs NumPy 2.2 or less. Got NumPy 2.3.").causes
    assert cause.actions == (Action("pin", "numpy", "==2.2.*"),)
