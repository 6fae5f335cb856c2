"""The generated distribution, installed by real installers and used by a Python that is not activated."""

import os
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from support import stacks, toolkits
from support.binaries import HOST_ARCH, shared_object
from support.commands import run
from support.planning import build, machine
from support.wheels import wheel
from vinstall.environment.installed import read_installed
from vinstall.index.client import IndexClient
from vinstall.index.config.sources import default_index_url
from vinstall.model.facts import WheelFacts
from vinstall.model.index import IndexSettings
from vinstall.model.stack import Build, Stack
from vinstall.model.versions import CudaVersion, Toolkit
from vinstall.runtime.compiler import compiler_need, missing_packages
from vinstall.runtime.distribution import needs_of
from vinstall.runtime.provide import provide, runtime_findings
from vinstall.runtime.toolkit import nvcc_wheel

H100 = [machine()]
JIT = wheel("flashinfer-python", "0.7.0", ["torch"], files={"flashinfer/__init__.py": ""})
NVCC_VERSION = "import flashinfer, subprocess; subprocess.run(['nvcc', '--version'])"


def stack_of(*wheels):
    return Stack.of(map(build, wheels), planned=True)


def installed_stack(venv):
    found = read_installed([venv.site])
    return Stack.of(Build(each.name, each.version, each.facts(), installed=each) for each in found)


def provided(stack, index=None, on=H100, fetch=True, **settings):
    client = IndexClient(IndexSettings(index and index.url, **settings))
    return provide(stack, on, client, Path("generated").absolute(), fetch=fetch)


def set_up(venv, wheels, index=None, installer="uv"):
    runtime = provided(stack_of(*wheels), index)
    venv.put(*wheels).install(installer, "--no-deps", *(each.path for each in runtime.wheels)).check()
    return runtime


def speech(**module):
    files = {
        "speech/__init__.py": "from speech import _ext",
        "speech/_ext.abi3.so": shared_object(needs=["libcublas.so.12"], pyinit="_ext", **module),
    }
    return wheel("speech", files=files)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_library_is_within_reach_until_the_distribution_is_uninstalled(make_venv, installer):
    venv, wheels = make_venv(), [speech(), toolkits.cublas()]
    before = set(venv.put(*wheels).site.iterdir())
    assert [finding.culprit for finding in runtime_findings(installed_stack(venv), H100)] == ["speech"]
    set_up(venv, wheels, installer=installer)
    assert venv.imports("speech")
    assert runtime_findings(installed_stack(venv), H100) == []
    assert provided(installed_stack(venv)).wheels == []
    venv.installer(
        installer, "uninstall", *(["-y"] if installer == "pip" else []), "vinstall-runtime"
    ).check()
    assert set(venv.site.iterdir()) == before
    assert not venv.imports("speech")


def test_a_library_that_torch_loads_is_missed_only_where_torch_need_not_come_first():
    hook = wheel("hook", files={"hook/_ext.abi3.so": shared_object(needs=[stacks.cudart("12.8")])})

    def lacking(*requires):
        app = build(wheel("app", requires=requires), requested=True)
        stack = Stack.of([app, *stack_of(hook, *stacks.torch_stack())], complete=False)
        assert "hook._ext" in needs_of(stack, H100).libraries
        return [finding.culprit for finding in runtime_findings(stack, H100)]

    assert (lacking("hook"), lacking("hook", "torch")) == (["hook"], [])


def test_a_lock_file_fares_as_the_request_behind_it():
    opener = wheel("opener", files={"opener/_ext.abi3.so": shared_object(opens=["libcublas.so.12"])})
    others = [opener, toolkits.cublas(), *(wheel(f"lib{number}") for number in range(4))]

    def lacking(*wheels):
        stack = Stack.of(build(each, requested=True) for each in wheels)
        return [finding.culprit for finding in runtime_findings(stack, H100)]

    assert lacking(*others[:2]) == ["opener"]
    assert lacking(wheel("app", requires=["opener"]), *others) == []


def test_a_distribution_made_from_thinner_facts_is_not_stale(make_venv):
    venv, library = make_venv(), build(toolkits.cublas())
    unread = replace(library, facts=replace(library.facts, modules=()))
    [made] = provided(Stack.of([build(speech()), unread])).wheels
    zipfile.ZipFile(made.path).extractall(venv.put(speech(), toolkits.cublas()).site)
    assert runtime_findings(installed_stack(venv), H100) == []


def test_a_bare_python_loads_no_module_and_changes_no_variable(make_venv):
    venv = make_venv()
    look = "import os, sys; print(*sys.modules, *os.environ.items(), sep='\\n')"
    before = set(venv.run(look).out.splitlines())
    set_up(venv, [speech(), toolkits.cublas()])
    assert set(venv.run(look).out.splitlines()) == before
    entry_point = (venv.site / "vinstall-runtime.start").read_text().strip()
    (venv.site / "vinstall-runtime.pth").unlink()
    venv.run(f"import pkgutil; pkgutil.resolve_name({entry_point!r})(); import speech").check()


def test_the_users_own_library_wins(make_venv, tmp_path):
    venv = make_venv()
    set_up(venv, [speech(), toolkits.cublas()])
    (tmp_path / "libcublas.so.12").write_bytes(shared_object("libcublas.so.12"))
    maps = venv.run("import speech; print(open('/proc/self/maps').read())", env={"LD_LIBRARY_PATH": tmp_path})
    assert f"{tmp_path}/libcublas.so.12" in maps.out
    assert "nvidia/cublas" not in maps.out


def test_nvrtc_is_loaded_after_the_part_that_it_cannot_find():
    names = ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"]
    nvrtc = wheel(
        "nvidia-cuda-nvrtc", "13.0.88", files={f"nvidia/cu13/lib/{n}": shared_object(n) for n in names}
    )
    user = wheel("user", files={"user/__init__.py": "", "user/libuser.so": shared_object(needs=names[1:])})
    [paths] = needs_of(stack_of(user, nvrtc), H100).libraries["user"]
    assert list(map(os.path.basename, paths)) == names


def test_a_stack_that_finds_everything_gets_nothing():
    by_rpath = speech(rpath="$ORIGIN/../nvidia/cublas/lib")
    assert provided(stack_of(by_rpath, toolkits.cublas())).wheels == []
    assert provided(stack_of(*stacks.torch_stack(), stacks.vllm())).wheels == []
    assert provided(stack_of(*stacks.torch_stack(), stacks.extension("undeclared", requires=[]))).wheels == []


def test_the_same_stack_gives_the_same_bytes():
    stack = stack_of(speech(), toolkits.cublas())
    [first] = provided(stack).wheels
    first.path.unlink()
    assert provided(stack).wheels == [first]


def test_a_planned_distribution_counts_only_for_the_stack_that_it_was_made_for():
    wheels = [speech(), toolkits.cublas()]
    [made] = provided(stack_of(*wheels)).wheels
    assert runtime_findings(stack_of(*wheels, wheel(made.name, made.version)), H100) == []
    assert len(runtime_findings(stack_of(*wheels, wheel(made.name, "1+h0")), H100)) == 1


def test_a_fetched_compiler_works_unactivated_and_after_a_move(index, make_venv, tmp_path):
    venv = make_venv(tmp_path / "here")
    wheels = [*stacks.torch_stack("2.11.0", "13.0"), JIT]
    set_up(venv, wheels, toolkits.cuda13_index(index))
    assert runtime_findings(installed_stack(venv), H100) == []
    assert "V13.0.1" in venv.run(NVCC_VERSION).out
    (tmp_path / "here").rename(tmp_path / "there")
    Path("a.c").write_text("#include <cuda_runtime.h>\n#include <curand.h>\n")
    link = "import flashinfer, os; exit(os.system('$CUDA_HOME/bin/nvcc -shared a.c -lcudart') != 0)"
    run(tmp_path / "there/bin/python", "-c", link).check()
    # With no home folder to write to, as under some services.
    run(tmp_path / "there/bin/python", "-c", link, env={"HOME": os.devnull}).check()
    mine = run(
        tmp_path / "there/bin/python",
        "-c",
        "import flashinfer, os; print(os.environ['CUDA_HOME'])",
        env={"CUDA_HOME": "/mine"},
    )
    assert mine.out == "/mine\n"


def test_the_stacks_own_compiler_is_used_only_where_its_parts_agree(index):
    torch = stacks.torch_stack("2.11.0", "13.0")
    toolkits.cuda13_index(index)
    whole = provided(stack_of(*torch, JIT, *toolkits.nvcc_wheels("13.0")), index)
    assert [each.name for each in whole.wheels] == ["vinstall-runtime"]
    mixed = provided(stack_of(*torch, JIT, *toolkits.nvcc_wheels("13.2")), index)
    assert [each.version for each in mixed.wheels][1:] == ["13.0.1+repacked"]


def test_a_plan_completes_the_compiler_on_cuda_13_only():
    def additions(*wheels):
        return {a.requirement for f in missing_packages(stack_of(*wheels), H100) for a in f.actions}

    assert {"nvidia-cuda-nvcc==13.0.*", "ninja"} < additions(*stacks.torch_stack("2.11.0", "13.0"), JIT)
    assert additions(*stacks.torch_stack(), JIT) == {"ninja"}
    assert additions(*stacks.torch_stack("2.11.0", "13.0")) == set()


@pytest.mark.parametrize(
    ("options", "said"),
    [({}, "py-rattler"), ({"offline": True}, "offline"), ({"fetch": False}, "not fetched")],
)
def test_a_compiler_that_cannot_be_had_is_a_warning(index, options, said):
    runtime = provided(stack_of(*stacks.torch_stack(), JIT), index, **options)
    [finding] = runtime.findings
    assert (finding.code, finding.severity, finding.culprit) == ("missing-toolchain", "warning", JIT.name)
    assert said in finding.message
    assert [each.name for each in runtime.wheels] == ["vinstall-runtime"]


def test_a_downloaded_folder_serves_the_compiler_offline(index, monkeypatch, tmp_path):
    stack = stack_of(*stacks.torch_stack("2.11.0", "13.0"), JIT)
    online = provided(stack, toolkits.cuda13_index(index))
    Path("generated").rename("wheelhouse")
    monkeypatch.setenv("VINSTALL_CACHE_DIR", str(tmp_path / "another"))
    assert provided(stack, offline=True, find_links=(str(tmp_path / "wheelhouse"),)) == online


@pytest.mark.parametrize(("gpu", "nvcc"), [("H100", "12.8"), ("RTX 5090", "12.9"), ("B300", "12.9")])
def test_the_compiler_knows_the_gpu(gpu, nvcc):
    assert str(compiler_need(stack_of(*stacks.torch_stack(), JIT), [machine(gpu)]).wanted) == nvcc


@pytest.mark.parametrize(("version", "fits"), [("12.9", True), ("12.8", False), ("13.0", False)])
def test_only_a_fitting_system_toolkit_meets_the_need(version, fits):
    probed = machine("RTX 5090").with_cuda(toolkit=Toolkit("/opt/cuda", CudaVersion.parse(version)))
    assert (provided(stack_of(*stacks.torch_stack(), JIT), on=[probed], fetch=False).findings == []) == fits


def test_who_compiles_without_being_in_the_table():
    torch, plain = list(map(build, stacks.torch_stack())), build(wheel("splats", "1.0", ["torch", "ninja"]))
    assert compiler_need(Stack.of([*torch, plain]), H100) is None
    stack = Stack.of([*torch, replace(plain, facts=WheelFacts({"splats/kernel.cu": ""}))])
    assert [each.name for each in compiler_need(stack, H100).builds] == ["splats"]
    assert compiler_need(stack, [replace(machine(), accelerator=None)]) is None


@pytest.mark.network
def test_cuda_12s_compiler_comes_from_its_channel():
    path = nvcc_wheel(CudaVersion(12, 8), HOST_ARCH, IndexClient(IndexSettings(default_index_url())))
    assert "_vinstall_nvcc/nvvm/bin/cicc" in zipfile.ZipFile(path).namelist()
