"""`vinstall plan` as a user meets it, with real installers reading what it writes."""

import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import stacks
from support.commands import VINSTALL, run
from support.wheels import sdist, wheel

RTX_3090 = ("--gpu", "RTX 3090", "--driver", "550.78")


@pytest.fixture
def releases(index):
    index.add(*stacks.torch_stack("2.10.0", "12.8"), stacks.vllm("0.30.0", requires=["torch==2.10.0", "lib"]))
    index.add(*stacks.torch_stack("2.14.0", "13.0"), stacks.vllm("0.35.0", torch="2.14.0", cuda="13.0"))
    index.add(wheel("lib", "1"))
    index.add(wheel("lib", "2"), uploaded="2026-01-01")
    return index


def test_the_summary(releases, vinstall):
    lines = vinstall("plan", "vllm", *RTX_3090, "--glibc", "2.35").check().out.splitlines()
    assert lines[0].startswith("Machine: RTX 3090 (sm_86), driver 550.78 (CUDA 12.4), Python 3.")
    assert lines[1] == "Plan:    vllm 0.30.0 and torch 2.10.0 (cu128)"
    assert lines[2].split()[:2] == ["5", "packages,"]
    assert lines[3:] == [
        "",
        "Newer releases that lost",
        "  vllm 0.35.0: driver-too-old",
        "    vllm 0.35.0 is built for CUDA 13, and driver 550.78 stops at CUDA 12.4.",
        "    Driver 580 or later would admit it.",
        "",
        "Held back to the release's own time: lib 1. `--deps newest` turns that off.",
        "",
        "Wrote constraints.txt.",
        "With pip:",
        "  python -m pip install -c constraints.txt vllm",
        "With uv:",
        "  uv pip install -c constraints.txt vllm",
    ]


@pytest.mark.parametrize("command", ["plan", "check"])
def test_a_note_about_several_packages_is_said_once(index, vinstall, command):
    index.add(*(sdist(name) for name in "abc"))
    asked = (command, *"abc", "--gpu", "H100", "--driver", "595.45.04")
    said = vinstall(*asked).check().out
    assert said.count("note[unchecked]") == 1 and "The same goes for b and c." in said
    assert len(vinstall(*asked, "--json").json["findings"]) == 3


def test_the_json(releases, vinstall):
    result = vinstall("plan", "VLLM", *RTX_3090, "--json").check()
    answer = result.json
    assert (answer["schema"], answer["ok"], answer["flavor"], result.err) == (1, True, "cu128", "")
    assert answer["machines"][0]["gpus"][0]["capability"] == "8.6"
    lib = wheel("lib", "1")
    expected = {
        "name": "lib",
        "version": "1",
        "filename": lib.filename,
        "sha256": lib.sha256,
        "size": len(lib.content),
    }
    assert expected.items() <= answer["packages"][0].items()
    assert [(each["versions"], each["codes"]) for each in answer["rejected"]] == [
        (["0.35.0"], ["driver-too-old"])
    ]
    assert answer["commands"]["pip"] == [["python", "-m", "pip", "install", "-c", "constraints.txt", "VLLM"]]


def test_installers_take_exactly_the_plan_and_it_loads(releases, vinstall, venv, installer):
    answer = vinstall("plan", "vllm", *RTX_3090, "--python", venv.python, "--json").check().json
    venv.install(installer, "-c", "constraints.txt", "vllm").check()
    assert venv.installed() == {package["name"]: package["version"] for package in answer["packages"]}
    assert venv.imports("vllm")


def test_the_headers_command_makes_the_same_bytes(releases, vinstall):
    vinstall("plan", "vllm>0.1", "--gpu", "rtx 3090", "--driver", "550.78", "--deps", "newest", "-q").check()
    first = Path("constraints.txt").read_text()
    command = next(line for line in first.splitlines() if "again: " in line).partition("again: ")[2]
    vinstall(*shlex.split(command)[1:], "-o", "again.txt").check()
    assert Path("again.txt").read_text() == first


def test_a_foreign_file_is_kept_unless_forced(releases, vinstall):
    Path("constraints.txt").write_text("mine==1\n")
    refused = vinstall("plan", "vllm", *RTX_3090)
    assert (refused.code, "--force" in refused.err, Path("constraints.txt").read_text()) == (
        2,
        True,
        "mine==1\n",
    )
    vinstall("plan", "vllm", *RTX_3090, "--force").check()
    assert "vllm==0.30.0" in Path("constraints.txt").read_text()


def test_an_images_constraints_bind_the_plan_but_the_guard_that_they_include_does_not(releases, vinstall):
    vinstall("plan", "vllm", *RTX_3090, "-o", "guard.txt").check()
    Path("image.txt").write_text("nvidia-nccl-cu13<3\n-c guard.txt\n")
    h100 = ("plan", "vllm", "--gpu", "H100", "--driver", "595.45.04", "-o", "-")
    assert "vllm==0.35.0" in vinstall(*h100, env={"PIP_CONSTRAINT": "image.txt"}).check().out
    Path("image.txt").write_text("vllm<0.35\n-c guard.txt\n")
    capped = vinstall(*h100, env={"PIP_CONSTRAINT": "image.txt"}).check()
    assert ("vllm==0.30.0" in capped.out, "constrains the request: vllm<0.35" in capped.err) == (True, True)


def test_no_plan_is_exit_1_with_reasons_and_no_file(releases, vinstall, tmp_path):
    result = vinstall("plan", "vllm", "--gpu", "P100", "--driver", "550.78", "--json")
    assert (result.code, result.json["ok"], result.json["packages"]) == (1, False, [])
    assert result.json["findings"][0]["code"] == "gpu-unsupported"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["vllm=0.3"], "vllm=0.3"),
        (["vllm", "--gpu", "RTX 3099"], "RTX 3099"),
        (["vllm", "--driver", "12.4"], "12.4"),
        (["-r", "absent.txt"], "absent.txt"),
        (["vllm", "--allow", "everything"], "everything"),
        (["vllm", "--flavor", "mint"], "mint"),
        (["vllm", "--exclude-newer", "yesterday"], "yesterday"),
        (["vllm", "--scan-budget", "lots"], "lots"),
        (['vllm; python_version ~= "abc"'], "abc"),
        (["vllm", "--bogus"], "--bogus"),
        ([], "nothing was requested"),
    ],
)
def test_bad_input_is_exit_2_and_is_named(releases, vinstall, tmp_path, arguments, named):
    result = vinstall("plan", *RTX_3090, *arguments, "--json")
    assert (result.code, result.json["ok"]) == (2, False)
    assert named in result.err
    assert "Traceback" not in result.err
    assert list(tmp_path.iterdir()) == []


def test_a_command_after_a_flag_is_not_taken_for_a_package(releases, vinstall):
    result = vinstall(*RTX_3090, "plan", "vllm")
    assert (result.code, "has to come first" in result.err, releases.log) == (2, True, [])


def test_an_unreachable_index_is_exit_3(releases, vinstall, tmp_path):
    releases.close()
    result = vinstall("plan", "vllm", *RTX_3090, "--retries", "0")
    assert (result.code, "cannot reach" in result.err, list(tmp_path.iterdir())) == (3, True, [])


def test_a_warm_plan_asks_nothing_but_a_new_release_is_still_found(releases, vinstall):
    first = vinstall("plan", "vllm", *RTX_3090, "--json").check().out
    releases.log.clear()
    assert vinstall("plan", "vllm", *RTX_3090, "--json").out == first
    assert releases.log == []
    releases.add(wheel("lib", "3"))
    vinstall("plan", "lib==3", *RTX_3090).check()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_plan_leaves_the_old_file_and_a_usable_cache(releases, vinstall, tmp_path, number, code):
    vinstall("plan", "lib", *RTX_3090).check()
    before = Path("constraints.txt").read_bytes()
    releases.fail("*/torch/", "stall")
    with subprocess.Popen(
        [*VINSTALL, "plan", "vllm", *RTX_3090], stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not any("/torch/" in request.path for request in releases.log):
            time.sleep(0.02)
        process.send_signal(number)
        assert ("Traceback" in process.stderr.read(), process.wait()) == (False, code)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    releases.heal()
    vinstall("plan", "vllm", *RTX_3090).check()


def test_a_closed_pipe_is_no_traceback(releases, tmp_path):
    command = shlex.join([*VINSTALL, "plan", "vllm", *RTX_3090, "-v"])
    assert "Error" not in run("sh", "-c", f"{command} | true").err


def test_the_cache_is_shown_and_emptied_without_touching_its_neighbours(releases, vinstall):
    vinstall("plan", "lib", *RTX_3090).check()
    directory = Path(vinstall("cache", "dir").check().out.strip())
    (directory / "mine").touch()
    vinstall("cache", "clear").check()
    assert [path.name for path in directory.iterdir()] == ["mine"]
