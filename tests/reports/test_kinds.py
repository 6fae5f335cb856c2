"""Faults that are told by their kind, whichever package they are in."""

import pytest

from support.reports import SITE, diagnose
from vinstall.model.findings import failing


def traceback(*files, error):
    frames = "".join(f'  File "{file}", line 3, in <module>\n    go()\n' for file in files)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def told(*args, **options):
    first, *_ = failing(diagnose(*args, **options).findings, strict=True)
    return first.severity, f"{first.message} {first.fix}"


LOST = f"ImportError: cannot import name 'fuse' from 'zed.ops' ({SITE}/zed/ops.py)"
NOT_FOUND = "ERROR: Could not find a version that satisfies the requirement"
FAILED = "Preparing metadata (setup.py) ... error\nerror: subprocess-exited-with-error"
ARGUMENT = "TypeError: load() got an unexpected keyword argument 'fast'"


@pytest.mark.parametrize(
    ("error", "severity", "words"),
    [
        (traceback("/app/a.py", f"{SITE}/zed/__init__.py", error=LOST), "error", "files of two releases"),
        (traceback(f"{SITE}/zed/api.py", "/app/node.py", error=LOST), "error", "which the installed zed"),
        (f"from zed.ops import fuse\n{LOST}", "error", "which the installed zed"),
        ("ImportError: cannot import name 'fuse' from 'zed'", "warning", "which the installed zed"),
        (
            "ModuleNotFoundError: No module named 'vllm.engine'; 'vllm' is not a package",
            "error",
            "named vllm.py",
        ),
        (
            traceback("/app/jax.py", error="AttributeError: module 'jax' has no attribute 'numpy'"),
            "error",
            "jax.py",
        ),
        ("AttributeError: module 'torch' has no attribute 'Tensor'", "error", "a folder named torch"),
        ("ModuleNotFoundError: No module named 'apex'", "error", "github.com/NVIDIA/apex"),
        (
            "ModuleNotFoundError: No module named 'torch_scatter.scatter_cpu'",
            "error",
            "lacks its compiled module",
        ),
        (
            traceback("/tmp/pip-build-env-a/b.py", error="ModuleNotFoundError: No module named 'torch'"),
            "error",
            "isolated",
        ),
        (
            "RuntimeError: It is empty. Reinstall using 'pip3 install zed[torch]'",
            "error",
            "vinstall 'zed[torch]'",
        ),
        (
            "ptxas application ptx input, line 9; fatal : Unsupported .version 8.1; current version is",
            "error",
            "the driver",
        ),
        ("ValueError: Unsupported CUDA architecture: sm61", "error", "release of the package"),
        ("ModuleNotFoundError: No module named 'sklearn'", "error", "vinstall scikit-learn"),
        ("ImportError: cannot import name 'Mapping' from 'collections'", "error", "standard library"),
        ("ModuleNotFoundError: No module named 'audioop'", "error", "standard library"),
        ("ModuleNotFoundError: No module named '_bz2'", "error", "built or packaged without _bz2"),
        (traceback("/a.py", f"{SITE}/zed/__init__.py", error="TypeError: odd"), "warning", "zed fails while"),
        (traceback("/a.py", f"{SITE}/zed/run.py", error=ARGUMENT), "warning", "zed calls load()"),
        ("ImportError: Speech needs it. Please run `pip install zed-audio`", "error", "vinstall 'zed-audio'"),
        ("RuntimeError: This node requires PyTorch 2.4 or later", "error", "torch>=2.4"),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: 'ffprobe'",
            "error",
            "apt-get install ffmpeg",
        ),
        (
            "'zed-cli' is not recognized as an internal or external command",
            "warning",
            "zed-cli is not on PATH",
        ),
        (
            "a.cpp(2): fatal error C1083: Cannot open include file: 'zed/a.h': No such file",
            "error",
            "zed/a.h",
        ),
        (f"{NOT_FOUND} zed-ops (from versions: none)", "error", "never have been published"),
        (f"{NOT_FOUND} torch (from versions: none)", "error", "Use a Python"),
        (
            f"$ pip install --no-index a\n{NOT_FOUND} zed (from a) (from versions: none)",
            "error",
            "from PyPI first",
        ),
        (f'{NOT_FOUND} zed>=3; extra == "a" (from b[a]) (from versions: 1.0, 2.1)', "error", "is 2.1, so"),
        ("ImportError: libnvrtc.so.11.1: cannot open shared object file", "error", "built for CUDA 11.1"),
        ("ImportError: libnvrtc.so.11.2: cannot open shared object file", "error", "nvidia-cuda-nvrtc-cu11"),
        ("No package metadata was found for The 'sglang>=0.4.5' distribution", "error", "sglang>=0.4.5"),
        (
            "No module named 'zed' on start\nModuleNotFoundError: No module named 'zed'",
            "warning",
            "no module zed",
        ),
        (
            "E   Outdated cuDNN installation found.\nE   Minimum supported: 9100\nE   Installed version: 8907",
            "error",
            "cuDNN 9100",
        ),
        (
            'File "/a.py", line 3, in go\n raise RuntimeError("Failed to find C compiler. Please',
            "error",
            "Install gcc",
        ),
        (traceback("/a.py", f"{SITE}/zed/__init__.py", error="StopIteration"), "warning", "zed fails while"),
        ("pip install cuml-cu11\nlibcudart.so: cannot open shared object file", "error", "link libcudart.so"),
        (f"Using cached cuml-cu12-25.2.0.tar.gz\n{FAILED}", "error", "is a placeholder"),
        ("ModuleNotFoundError: No module named 'zed.models'", "warning", "git submodule"),
        ("ModuleNotFoundError: No module named '_zedmind'", "warning", "name of a compiled module"),
        ("ERROR:zed.loader:Failed: libcusparse.so.11: cannot open shared object file", "error", "zed needs"),
        (f"{NOT_FOUND} autoawq (from versions: none)", "error", "Use a Python"),
        ("importlib.metadata.PackageNotFoundError: flashinfer", "error", "published as flashinfer-python"),
        ("importlib.metadata.PackageNotFoundError: bitsandbytes", "error", "vinstall 'bitsandbytes'"),
        ("AttributeError: module 'vllm.cache_ops' has no attribute 'gather'", "error", "build again"),
        ("ImportError: cannot import name 'cache_ops' from 'vllm'", "error", "lacks its compiled module"),
        (f"{LOST}\nPlease help.\n{LOST}".replace(")", ""), "warning", "which the installed zed"),
        ("Cannot import name 'shard' from 'transformers.utils'", "error", "which the installed transformers"),
        ("ModuleNotFoundError: No module named 'tensorrt_bindings'", "warning", "maker's index"),
        ("ModuleNotFoundError: No module named 'cupy.cuda'", "error", "a folder named cupy"),
        ("bash: python3.8: command not found", "error", "Install that Python"),
        ("RuntimeError: Expected is_sm90 || is_sm8x || is_sm75 to be true", "error", "another attention"),
        (
            "ImportError: Loading it requires auto-awq library (pip install autoawq)",
            "error",
            "vinstall 'autoawq'",
        ),
        (
            traceback(f"{SITE}/zed/a.py", error="OSError: libzed.so.0: cannot open shared object file"),
            "error",
            "its own files",
        ),
        (
            traceback(f"{SITE}/zed/a.py", error="NameError: name 'Unpack' is not defined"),
            "warning",
            "zed uses Unpack",
        ),
        (
            traceback(f"{SITE}/a/__init__.py", f"{SITE}/zed/__init__.py", error="TypeError: odd"),
            "warning",
            "one of its dependencies",
        ),
        ("/bin/sh: 1: zed-cli: not found", "warning", "zed-cli is not on PATH"),
        ("No such file or directory: '/usr/local/cuda:/opt/cuda/bin/nvcc'", "error", "a colon"),
        (
            "TypeError: memory_efficient_attention() got an unexpected keyword argument 'a'",
            "warning",
            "installed xformers",
        ),
        ("Loading the model\nIllegal instruction\nOS: Zorin", "warning", "AVX"),
        (
            'ptxas does not support CC 8.6\nPTX kernel "a" from module: CUDA_ERROR_NOT_FOUND: named symbol not found',
            "error",
            "no ptxas",
        ),
        ("ModuleNotFoundError: No module named 'faiss'", "error", "vinstall faiss-gpu"),
        ("ValueError: libcublas.so.*[0-9] not found in the system path", "error", "--force-reinstall"),
        ("Failed to load libnvrtc.so.11..1", "error", "nvidia-cuda-nvrtc-cu11"),
        (
            "AttributeError: module 'vllm._custom_ops' has no attribute 'a'",
            "error",
            "which the installed vllm",
        ),
        (f"{NOT_FOUND} cv2 (from versions: none)", "error", "Install opencv-python"),
        (
            f"Using cached a-1.0.tar.gz\nCollecting zed\nUsing cached zed-2.0.tar.gz\n{FAILED}",
            "warning",
            "of zed 2.0",
        ),
    ],
)
def test_a_kind_of_fault(error, severity, words):
    found, text = told(error=error)
    assert (found, words in text) == (severity, True), text


@pytest.mark.parametrize(
    "error",
    [
        traceback("/app/a.py", "/app/b.py", error=ARGUMENT),
        traceback(f"{SITE}/zed/__init__.py", "/app/plugin.py", error="TypeError: odd"),
        traceback(f"{SITE}/zed/__main__.py", f"{SITE}/zed/cli.py", error="ValueError: bad --size"),
        "FileNotFoundError: [Errno 2] No such file or directory: 'weights'",
        "ValueError: the schedule requires warmup 0.5 or higher",
        "RuntimeError: Failed to build TensorRT engine",
        "RuntimeError: It requires a mask. I tried pip install torch again",
        "RuntimeError: CUDA error: Illegal instruction was encountered",
        traceback("/app/a.py", error="NameError: name 'Modle' is not defined"),
        "Weights only load failed. In PyTorch 2.6, we changed it. WeightsUnpickler error: Unsupported operand 60",
    ],
)
def test_a_programs_own_mistake_blames_no_package(error):
    assert not failing(diagnose("torch==2.9.1", error).findings, strict=True)


def test_the_gpu_decides_what_a_line_means():
    floor = "error : Feature 'cp.async' requires .target sm_80 or higher"
    assert "which the T4 (sm_75) lacks" in told(error=floor, gpu="T4")[1]
    assert "TORCH_CUDA_ARCH_LIST to 8.9" in told(error=floor, gpu="L4")[1]
    crash = traceback(f"{SITE}/triton/compiler.py", error="IndexError: map::at")
    assert "Triton cannot compile" in told(error=crash, gpu="T4")[1]
    assert diagnose("torch==2.9.1", crash, "L4", "580.65.06").verdict == "unknown"


def test_an_extension_that_the_program_calls_is_blamed_for_its_kernel():
    error = "y = causal_conv1d_cuda.fwd(x)\nRuntimeError: CUDA error: no kernel image is available"
    assert diagnose(error=error).causes[0].culprit == "causal-conv1d"


def test_a_windows_report_gets_no_command_for_pypis_torch():
    linux = diagnose("torch==2.6.0+cu124", gpu="RTX 5060", driver="580.88")
    windows = diagnose("torch==2.6.0+cu124", 'File "C:\\app\\run.py"', "RTX 5060", "580.88")
    assert "torch" in linux.remedy.moves
    assert (windows.remedy, failing(windows.findings)[0].code) == (None, "gpu-unsupported")


def test_a_long_windows_path_is_read_like_another():
    command = r"Command '['D:\\tcc\\tcc.exe', '\\\\?\\C:\\Temp\\tmp1\\cuda_utils.c']' returned non-zero exit status 1."
    assert "include and libs" in told(error=command)[1]


def test_the_cuda_that_compiled_torch_is_not_torchs_version():
    error = (
        "The detected CUDA version (12.0) mismatches the version that was used to compile\nPyTorch (11.7)."
    )
    assert "torch" not in diagnose(error=error).stack


def test_a_vague_title_belongs_to_the_error_below_it():
    text = "torch.cuda.is_available() is False\nI see the same error on an A100.\nError 802: system not yet initialized"
    assert "Fabric Manager" in told(error=text)[1]


def test_a_machine_that_names_no_nvidia_gpu_is_not_told_to_load_the_driver():
    error = "RuntimeError: Found no NVIDIA driver on your system."
    assert "run on the CPU" in told(error=error)[1]
    assert "modprobe" in told(error=error, gpu="T4")[1]


def test_a_kernel_that_is_not_found_on_a_new_gpu_is_not_the_hosts_fault():
    warning = "NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch"
    causes = diagnose(error=f"NCCL WARN Cuda failure 'named symbol not found'\n{warning}").causes
    assert [cause.code for cause in causes] == ["gpu-unsupported"]


def test_a_quoted_path_is_told_without_its_quote():
    assert told(error="failed with ImportError('/usr/lib/libcuda.so.1: file too short')")[1].startswith(
        "/usr/lib/"
    )
