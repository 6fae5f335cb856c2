import pytest
from msgspec.structs import replace

from support import stacks
from support.binaries import shared_object
from support.planning import build, machine
from support.wheels import wheel
from vinstall.environment.interpreter import describe
from vinstall.model.stack import Stack
from vinstall.runtime.host import host_findings

JIT = [*stacks.torch_stack(), wheel("deepspeed", "0.20.3", ["torch"])]


@pytest.fixture
def environment(make_venv):
    return describe(make_venv().python)


def lacking(environment, *wheels):
    findings = host_findings(Stack.of(map(build, wheels)), environment, [machine()])
    return {finding.actions[0].tool: finding for finding in findings}


def test_a_compiler_and_the_headers_are_named_with_their_packages(environment, monkeypatch, tmp_path):
    assert lacking(environment, *JIT) == {}
    monkeypatch.setenv("CXX", "no-such-compiler")
    found = lacking(replace(environment, include=tmp_path), *JIT)
    assert {tool: each.severity for tool, each in found.items()} == {"g++": "warning", "Python.h": "warning"}
    assert "python{}.{}-dev".format(*environment.version) in found["Python.h"].fix


def test_a_gcc_that_nvcc_refuses(environment, monkeypatch, tmp_path):
    (tmp_path / "g++").write_text("#!/bin/sh\necho 15.2.0\n")
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    assert "refuses gcc 15" in lacking(environment, *JIT)["g++"].message


def test_any_one_of_the_ffmpegs_will_do(environment, monkeypatch, tmp_path):
    modules = {
        f"torchcodec/libtorchcodec_core{n}.so": shared_object(needs=[f"libavcodec.so.90{n}"]) for n in (6, 7)
    }
    assert list(lacking(environment, wheel("torchcodec", files=modules))) == ["FFmpeg"]
    assert lacking(environment, wheel("torchaudio", files=modules)) == {}
    (tmp_path / "libavcodec.so.906").write_bytes(shared_object("libavcodec.so.906"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert lacking(environment, wheel("torchcodec", files=modules)) == {}
