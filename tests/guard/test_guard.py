"""What a guard lets real installers add later."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from support import commands, stacks
from support.wheels import wheel
from vinstall.guard import companions
from vinstall.guard.constraints import flavor_guard, guard_for
from vinstall.knowledge.gpus import parse_gpu
from vinstall.model.actions import Action
from vinstall.model.findings import Finding
from vinstall.model.plan import Addition, Plan, Policy, Request, SourceBuild
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Cuda, Target
from vinstall.model.versions import DriverVersion
from vinstall.rules.known import known_build

ROOT = Path(__file__).parents[2]
TARGET = ("--gpu", "RTX 3090", "--driver", "550.78")
REFUSED = ("nvidia-nccl-cu11", "nvidia-cuda-runtime", "nvidia-ml-py3", "pynvml==11.5.3", "torchaudio==2.11.0")


def machine(gpu="RTX 3090", driver="550.78"):
    return Target(
        Cuda((parse_gpu(gpu),), DriverVersion.parse(driver)), python=(3, 11), glibc=(2, 35), arch="x86_64"
    )


def guard_beside(torch, target=None):
    target = target or machine()
    return guard_for(
        Plan(Request(), Policy(), (target,), Stack.of([known_build("torch", Version(torch), target)]))
    )


def admits(guard, name, version):
    return all(SpecifierSet(c.specifier).contains(version) for c in guard.constraints if c.name == name)


def test_installers_choose_the_plan_and_refuse_what_would_break_it(index, vinstall, venv, installer):
    index.add(
        *stacks.torch_stack("2.10.0", "12.8"), *stacks.torch_stack("2.11.0", "13.0"), stacks.nccl("11.8")
    )
    index.add(stacks.vllm("0.19.1"), stacks.vllm("0.20.0", torch="2.11.0", cuda="13.0"), wheel("six"))
    index.add(stacks.nvidia_ml_py3(), stacks.pynvml("11.5.3"))
    for version, torch, cuda in (("0.0.34", "2.10.0", "12.8"), ("0.0.99", "2.11.0", "13.0")):
        index.add(stacks.extension("xformers", version, torch=torch, cuda=cuda))
        index.add(stacks.extension("torchaudio", torch, torch=torch, cuda=cuda, requires=[]))
    planned = {
        p["name"]: p["version"] for p in vinstall("plan", "vllm", *TARGET, "--json").check().json["packages"]
    }
    venv.install(installer, "-c", "constraints.txt", "vllm").check()
    assert venv.installed() == planned
    for requirement in REFUSED:
        assert venv.install(installer, "-c", "constraints.txt", requirement).code, requirement
    venv.install(installer, "-c", "constraints.txt", "xformers", "torchaudio", "six").check()
    assert venv.installed() == {**planned, "xformers": "0.0.34", "torchaudio": "2.10.0", "six": "1.0"}


def test_companions_follow_the_torch_and_the_gpu():
    guard = guard_beside("2.10.0")
    assert admits(guard, "torchvision", "0.25.0") and admits(guard, "vllm", "0.19.1")
    assert not admits(guard, "torchvision", "0.24.0") and not admits(guard, "torchaudio", "2.11.0")
    assert not admits(guard_beside("2.10.0", machine("RTX 5090", "570.133.07")), "vllm", "0.19.1")


def test_beside_a_vendors_torch_its_own_companions_stay_installable():
    guard = guard_beside("2.11.0+cu126")
    assert admits(guard, "torchvision", "0.26.0+cu126")
    assert not admits(guard, "torchvision", "0.26.0")


def test_a_torch_newer_than_the_catalog_forbids_no_companion():
    guard = guard_beside("9.0.0+cu130", machine("H100", "595.45.04"))
    assert admits(guard, "torchvision", "9.0")
    assert not admits(guard, "torchvision", "0.25.0")


def test_bounds_are_judged_once_for_each_machine(monkeypatch):
    first, judged = guard_beside("2.1.2"), []
    monkeypatch.setattr(companions, "_passes", lambda *case: judged.append(case) or True)
    assert (guard_beside("2.1.2"), judged) == (first, [])
    guard_beside("2.1.2", machine("V100"))
    assert judged


def test_a_flavor_guard_knows_the_gpu():
    guard = flavor_guard(12, [machine("GTX 1080")])
    assert admits(guard, "torch", "2.7.1")
    assert not admits(guard, "torch", "2.8.0") and not admits(guard, "vllm", "0.9.2")


def test_the_ready_made_guards_are_in_step_with_the_data(tmp_path):
    check = (sys.executable, ROOT / "scripts" / "build_guards.py", "--check")
    commands.run(*check).check()
    for path in (ROOT / "constraints").glob("cu*.txt"):
        shutil.copy(path, tmp_path)
    Path("cu12.txt").write_text("torch<2.11\n")
    stale = commands.run(*check, "--directory", tmp_path)
    assert (stale.code, re.findall(r"cu\d+\.txt", stale.out)) == (1, ["cu12.txt"])


def compiled(constraints, *requirements):
    platform = ("--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_35")
    arguments = ("pip", "compile", "-", "-c", constraints, "--python", sys.executable, *platform)
    result = commands.run(commands.UV, *arguments, stdin="\n".join(requirements), timeout=600)
    assert result.code == 0 or "No solution found" in result.err, result
    return dict(re.findall(r"^([\w.-]+)==(\S+)", result.out, re.MULTILINE))


@pytest.mark.network
def test_the_rtx_3090s_guard_on_the_real_index(vinstall):
    platform = ("--python-version", "3.11", "--glibc", "2.35", "--exclude-newer", "2026-12-24")
    packages = vinstall("plan", "vllm", *TARGET, *platform, "--json").check().json["packages"]
    assert compiled("constraints.txt", "vllm") == {each["name"]: each["version"] for each in packages}
    for requirement in REFUSED:
        assert compiled("constraints.txt", requirement) == {}, requirement
    assert compiled("constraints.txt", "xformers")["torch"] == "2.10.0"


@pytest.mark.network
@pytest.mark.parametrize(
    ("flavor", "expected"), [("cu11", ["2.0.1", "0.15.2", "2.0.2"]), ("cu12", ["2.10.0", "0.25.0", "2.10.0"])]
)
def test_the_ready_made_guards_on_the_real_index(flavor, expected):
    names = ("torch", "torchvision", "torchaudio")
    chosen = compiled(ROOT / "constraints" / f"{flavor}.txt", *names)
    assert [chosen[name] for name in names] == expected


def test_a_guard_keeps_cudnn_to_the_releases_that_know_the_gpu():
    for guard in (guard_beside("2.10.0", machine("V100")), flavor_guard(12, [machine("V100")])):
        assert [admits(guard, "nvidia-cudnn-cu12", version) for version in ("9.10.2", "9.11.0")] == [
            True,
            False,
        ]
    assert admits(guard_beside("2.10.0"), "nvidia-cudnn-cu12", "9.11.0")


def test_additions_and_source_builds_are_pinned_and_no_cure_is_forbidden():
    target, cure = machine("H100", "595.45.04"), "nvidia-cublas-cu12"
    plain = [Build(name, Version("1")) for name in ("ninja", "ext", "six")]
    plan = Plan(
        Request(),
        Policy(),
        (target,),
        Stack.of([known_build("torch", Version("2.11.0"), target), *plain]),
        added=(Addition("ninja", "ext", "it compiles"),),
        source_builds=(SourceBuild("ext", Version("1"), Version("2.11.0"), None, ()),),
    )
    guard = guard_for(plan, "gpu")
    assert {pin.name for pin in guard.pins} == {"torch", "ninja", "ext"} and not admits(guard, cure, "12.8")
    lacking = Finding("missing-library", "warning", "", "ext", actions=(Action("install", cure),))
    assert admits(guard_for(replace(plan, findings=(lacking,))), cure, "12.8")
