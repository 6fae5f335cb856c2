"""How far a plan goes back, whose time it keeps to, and whether what it says about that is true."""

import random
from pathlib import Path

import pytest

from support import stacks
from support.binaries import shared_object
from support.commands import run
from support.planning import codes, machine, plan, request, versions
from support.wheels import sdist, wheel
from vinstall.inputs.request import read_request

A100 = machine("A100", "550.54.15")
OLD, NEW = "2023-01-01", "2025-06-01"


@pytest.fixture
def two_times(index):
    """`app` leads to torch through `middle`, and `tool` does not."""
    for version, uploaded in (("1", OLD), ("2", NEW)):
        packages = {"app": ["middle"], "middle": ["torch", "lib"], "tool": ["lib"], "lib": []}
        index.add(*(wheel(name, version, requires) for name, requires in packages.items()), uploaded=uploaded)
    index.add(stacks.torch("2.6.0"), stacks.cuda_runtime(), stacks.nccl(), uploaded=OLD)
    index.add(stacks.torch("2.10.0"), uploaded=NEW)
    return index


@pytest.mark.parametrize(
    ("wanted", "lib"), [("app==1", "1"), ("middle<2", "1"), ("app", "2"), ("app==2", "2"), ("tool==1", "2")]
)
def test_an_old_release_that_leads_to_the_gpu_keeps_its_own_time(two_times, wanted, lib):
    assert versions(plan(two_times, wanted))["lib"] == lib


def test_a_dependency_that_is_decided_early_still_keeps_its_time(two_times):
    two_times.add(wheel("old", "1", ["torch==2.6.0", "lib"]), uploaded=OLD)
    two_times.add(
        wheel("top", "1", ["lib", "one"]),
        wheel("one", "1", ["two"]),
        wheel("two", "1", ["old"]),
        uploaded=NEW,
    )
    assert versions(plan(two_times, "top"))["lib"] == "1"


def test_no_time_is_kept_from_before_the_targets_python(index):
    index.add(
        *stacks.torch_stack("2.6.0"),
        wheel("app", "1", ["torch", "lib"]),
        wheel("lib", "1"),
        uploaded="2021-01-01",
    )
    index.add(wheel("lib", "2"), uploaded=OLD)
    index.add(wheel("app", "2"), wheel("lib", "3"), uploaded=NEW)
    assert versions(plan(index, "app==1"))["lib"] == "2"


def test_a_later_wheel_goes_before_an_early_archive_or_placeholder(index):
    index.add(
        *stacks.torch_stack("2.6.0", requires=["a", "b"]),
        sdist("a", "0.5"),
        wheel("b", "0.0.0"),
        uploaded=OLD,
    )
    index.add(wheel("a", "1"), wheel("b", "1"), uploaded=NEW)
    assert versions(plan(index, "torch"), "a", "b") == {"a": "1", "b": "1"}


@pytest.mark.parametrize(("later", "tool"), [("2", "1"), ("1.9", "2")])
def test_a_request_gives_way_where_it_forces_a_new_major_on_an_old_release(index, later, tool):
    index.add(*stacks.torch_stack("2.6.0"), wheel("app", "1", ["torch", "hub"]), uploaded=OLD)
    index.add(wheel("hub", "1"), wheel("tool", "1", ["hub"]), uploaded=OLD)
    index.add(wheel("app", "2"), wheel("hub", later), wheel("tool", "2", [f"hub>={later}"]), uploaded=NEW)
    result = plan(index, "app==1", "tool")
    assert (versions(result)["tool"], "tool" in result.held_back) == (tool, tool == "1")
    assert versions(plan(index, "app==1", "tool>=2"))["tool"] == "2"


def test_a_request_is_not_held_to_a_time_before_its_first_release(index):
    index.add(*stacks.torch_stack("2.6.0"), wheel("app", "1", ["torch", "hub"]), uploaded=OLD)
    index.add(wheel("hub", "1"), uploaded=OLD)
    index.add(wheel("app", "2"), wheel("hub", "2"), wheel("tool", "0.0.1"), uploaded=NEW)
    index.add(wheel("tool", "2", ["hub>=2"]), uploaded=NEW)
    assert versions(plan(index, "app==1", "tool"))["tool"] == "2"


def test_what_was_asked_for_stays_current_beside_an_old_torch(two_times):
    assert versions(plan(two_times, "middle", "tool", "torch==2.6.0"), "middle", "tool") == {
        "middle": "2",
        "tool": "2",
    }


@pytest.mark.parametrize(("changed", "lib"), [(OLD, "1"), ("2025-05-01", "2")])
def test_an_old_project_keeps_its_own_time(two_times, changed, lib):
    result = plan(two_times, request("torch", "lib", project_date=changed), exclude_newer="2025-07-01")
    assert versions(result)["lib"] == lib


def test_an_abandoned_package_keeps_its_time_unless_it_is_one_among_others(index):
    index.add(wheel("app", "1", ["torch", "lib"]), wheel("lib", "1"), uploaded=OLD)
    index.add(wheel("recent", "1", ["torch", "lib"]), uploaded="2024-01-01")
    index.add(*stacks.torch_stack("2.10.0"), wheel("lib", "2"), wheel("tool", "1", ["lib"]), uploaded=NEW)
    for asked, lib in (("app", "1"), ("app torch", "1"), ("app tool", "2"), ("recent", "2")):
        assert versions(plan(index, *asked.split()))["lib"] == lib, asked


def test_an_old_project_that_is_requested_holds_only_its_own_lists(two_times):
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text("[project]\nname = 'app'\nversion = '1'")
    for file in ("app/requirements.txt", "mine.txt"):
        Path(file).write_text("torch\nlib\n-e ./app")
    git = ("git", "-C", "app", "-c", "user.name=a", "-c", "user.email=a@a.invalid")
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *words, env={"GIT_COMMITTER_DATE": f"{OLD}T12:00:00Z"}).check()
    for file, lib in (("app/requirements.txt", "1"), ("mine.txt", "2")):
        asked, _ = read_request((), [file])
        assert versions(plan(two_times, asked, exclude_newer="2025-07-01"))["lib"] == lib


def test_a_vulnerable_release_kept_for_its_time_is_a_warning(index):
    index.add(wheel("app", "1", ["torch"]), *stacks.torch_stack("2.4.0"), uploaded=OLD)
    index.add(wheel("app", "2", ["torch"]), stacks.torch("2.10.0"), uploaded=NEW)
    (warning,) = plan(index, "app==1").findings
    assert (warning.code, "'torch>=2.6.0'" in warning.fix) == ("known-vulnerability", True)
    assert not plan(index, "app==1", "torch>=2.6.0").findings


def test_no_newer_torch_is_advised_under_an_extension_that_is_compiled_for_the_old_one(index):
    extension = stacks.extension("app", "1", torch="2.4.0", requires=["torch"])
    index.add(extension, *stacks.torch_stack("2.4.0"), uploaded=OLD)
    index.add(wheel("app", "2", ["torch"]), stacks.torch("2.10.0"), uploaded=NEW)
    (warning,) = plan(index, "app==1").findings
    assert "only with a newer app" in warning.fix
    assert "torch>=" not in warning.fix


def test_a_vulnerable_release_that_a_held_companion_pins_is_a_warning_too(index):
    index.add(wheel("app", "1", ["torch", "audio"]), wheel("audio", "1", ["torch==2.4.0"]), uploaded=OLD)
    index.add(*stacks.torch_stack("2.4.0"), uploaded=OLD)
    index.add(wheel("audio", "2", ["torch==2.10.0"]), stacks.torch("2.10.0"), uploaded=NEW)
    assert codes(plan(index, "app").findings, "warning") == ["known-vulnerability"]
    assert not plan(index, "app", "torch>=2.6.0").findings
    assert not plan(index, "app", "audio==1").findings


def test_a_release_that_the_users_own_bound_forces_is_not_called_old(index):
    index.add(wheel("app", "1", ["lib"]), wheel("lib", "1"), wheel("other", "1", ["lib<2"]), uploaded=OLD)
    index.add(wheel("app", "2", ["lib>=2"]), wheel("lib", "2"), uploaded=NEW)
    assert codes(plan(index, "lib<2", "app").findings, "warning") == []
    assert codes(plan(index, "other", "app").findings, "warning") == ["old-release"]


def test_what_the_users_bound_holds_through_another_package_is_not_called_old(index):
    for version, uploaded in (("1", OLD), ("2", NEW)):
        app = wheel("app", version, [f"lib=={version}", f"core=={version}"])
        index.add(app, wheel("lib", version), wheel("core", version), uploaded=uploaded)
    index.add(wheel("other", "1", ["lib<2"]), uploaded=OLD)
    assert codes(plan(index, "lib<2", "app", "core").findings, "warning") == []
    assert "old-release" in codes(plan(index, "other", "app", "core").findings, "warning")


def test_a_pinned_torch_explains_an_old_extension_whatever_else_the_newest_lack(index):
    index.add(*stacks.torch_stack("2.6.0"), stacks.extension("kernels", "1", torch="2.6.0"), uploaded=OLD)
    index.add(stacks.torch("2.10.0"), stacks.extension("kernels", "2", requires=["torch"]), uploaded=OLD)
    index.add(*stacks.torch_stack("2.11.0", "13.0"), uploaded=NEW)
    index.add(stacks.extension("kernels", "3", torch="2.11.0", cuda="13.0"), uploaded=NEW)
    assert codes(plan(index, "torch==2.6.0", "kernels", on=A100).findings, "warning") == []
    assert codes(plan(index, "kernels", on=A100).findings, "warning") == ["old-release"]


@pytest.mark.parametrize("wanted", ["engine", "app"])
def test_a_placeholder_is_no_way_out(index, wanted):
    index.add(wheel("app", requires=["engine"]), wheel("engine", "0.0.0"), wheel("engine", "2", ["absent"]))
    assert plan(index, wanted).stack is None
    assert plan(index, wanted, "engine==0.0.0").ok


@pytest.mark.parametrize("wanted", ["kernels", "wrapper", "app"])
@pytest.mark.parametrize(("uploaded", "ok"), [(OLD, False), ("2025-05-01", True)])
def test_no_plan_goes_back_years_to_avoid_a_build(index, wanted, uploaded, ok):
    index.add(wheel("kernels", "1"), wheel("wrapper", "1"), uploaded=uploaded)
    index.add(sdist("kernels", "2", files={"k.cu": "", "setup.py": "import nvcc"}), uploaded=NEW)
    index.add(wheel("wrapper", "2", ["kernels>=2"]), wheel("app", "1", ["kernels"]), uploaded=NEW)
    result = plan(index, wanted)
    assert result.ok == ok
    assert ok or "--allow-source kernels" in result.findings[0].fix


def test_no_driver_is_promised_where_another_package_stands_in_the_way(index):
    index.add(*stacks.torch_stack("2.10.0"), *stacks.torch_stack("2.11.0", "13.0"))
    index.add(stacks.extension("kernels", torch="2.10.0", requires=["torch"]))
    assert [r.driver for r in plan(index, "torch", on=A100).rejected] == ["580"]
    assert [r.driver for r in plan(index, "torch", "kernels", on=A100).rejected] == [""]
    assert versions(plan(index, "torch", "kernels"))["torch"] == "2.10.0"


def test_no_upgrade_is_advised_for_a_release_that_a_pin_rules_out(index):
    for torch, cuda, vision in (("2.10.0", "12.8", "1"), ("2.11.0", "13.0", "2")):
        index.add(*stacks.torch_stack(torch, cuda))
        index.add(stacks.extension("vision", vision, torch=torch, cuda=cuda, requires=[f"torch=={torch}"]))
    index.add(wheel("app", requires=["torch==2.10.0"]))
    fixes = [f.fix for r in plan(index, "vision", "app", on=A100).rejected for f in r.findings[:1]]
    assert fixes
    assert not any("Upgrade the driver" in fix for fix in fixes)


def test_an_older_release_is_not_said_to_have_lost(index):
    index.add(*stacks.torch_stack("2.6.0", sass=[70]), wheel("app", "1", ["torch"]), uploaded=OLD)
    index.add(stacks.torch("2.10.0"), wheel("app", "2", ["torch"]), uploaded=NEW)
    result = plan(index, "app==1")
    assert (versions(result)["torch"], result.rejected) == ("2.10.0", ())


def test_requests_that_conflict_far_down_are_both_named(index):
    index.add(wheel("a", "1", ["left"]), wheel("left", "1", ["lib<2"]), wheel("lib", "1"), wheel("lib", "2"))
    index.add(wheel("b", "1", ["right"]), wheel("right", "1", ["lib>=2"]), wheel("bystander"))
    assert plan(index, "a", "bystander", "b").findings[0].packages == ("a", "b")


def test_pre_is_named_only_where_it_gives_a_plan(index):
    index.add(wheel("a", "1", ["lib<2"]), wheel("b", "1", ["lib>=2"]), wheel("lib", "1"), wheel("lib", "2"))
    index.add(wheel("a", "2a1", ["lib<2"]))
    assert "--pre" not in plan(index, "a", "b").findings[0].fix
    index.add(wheel("a", "2rc1", ["lib"]))
    assert plan(index, "a", "b").findings[0].fix == "Pass --pre, which gives a 2rc1."


def test_the_driver_is_named_before_the_python(index):
    index.add(*stacks.torch_stack("2.11.0", "13.0"), stacks.torch("2.12.0", "13.0", requires_python=">=3.12"))
    assert plan(index, "torch", on=A100).findings[0].code == "driver-too-old"


def test_a_release_that_the_request_rules_out_is_not_read(index):
    files = {"app/core.so": shared_object(pyinit="core") + random.Random(0).randbytes(300_000)}
    index.add(wheel("app", "2", ["lib>=2"], files=files), wheel("app", "1", ["lib"]))
    index.add(wheel("lib", "1"), wheel("lib", "2"))
    assert versions(plan(index, "lib<2", "app")) == {"app": "1", "lib": "1"}
    assert index.requests("/files/app-2-*.whl") == []


def test_a_known_breakage_bounds_the_search_and_keeps_its_own_words(index):
    index.add(wheel("diffusers", "0.25.0", ["huggingface-hub"]), wheel("tool", "1", ["huggingface-hub"]))
    index.add(*(wheel("huggingface-hub", f"0.{minor}") for minor in range(25, 31)))
    index.add(wheel("tool", "2", ["huggingface-hub>=0.26"]))
    assert versions(plan(index, "diffusers", "tool"))["tool"] == "1"
    assert index.requests("/files/huggingface_hub-0.28*") == []
    assert codes(plan(index, "diffusers", "tool==2").findings) == ["dependency-drift"]
    assert plan(index, "diffusers", "tool==2", allow={"dependency-drift:huggingface-hub"}).ok


def test_a_package_is_not_walked_back_to_suit_its_own_dependency(index):
    index.add(wheel("app", requires=["api", "ui"]), wheel("base", "1"), wheel("base", "2"))
    index.add(wheel("api", "1", ["base"]), wheel("api", "2", ["base>=2"]), wheel("ui", "1", ["api"]))
    index.add(*(wheel("ui", str(version), ["api", "base<2"]) for version in range(2, 10)))
    assert versions(plan(index, "app")) == {"app": "1.0", "api": "1", "base": "1", "ui": "9"}


def test_two_builds_of_one_project_are_refused_at_once_with_a_way_out(index):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        index.add(
            *(wheel(name, v, files={"onnxruntime/__init__.py": name + v}) for v in ("0.1", "0.2", "0.3"))
        )
    index.add(wheel("app", "1"), wheel("app", "2", ["onnxruntime"]))
    (finding,) = plan(index, "app", "onnxruntime-gpu").findings
    assert finding.code == "file-collision" and "comes with app" in finding.fix
    assert not index.requests("*onnxruntime*-0.1-*")
    overrides = [finding.fix.partition("line: ")[2]]
    result = plan(index, request("app", "onnxruntime-gpu", overrides=overrides))
    assert versions(result) == {"app": "2", "onnxruntime-gpu": "0.3"}


def test_a_release_that_fits_only_for_lack_of_gpu_dependencies_draws_a_warning(index):
    index.add(*stacks.torch_stack(), wheel("app", requires=["torch", "lib<2"]), wheel("lib", "1"))
    index.add(wheel("sglang", "0.1.0.9"), wheel("sglang", "9", ["torch", "lib>=2"]))
    result = plan(index, "app", "sglang")
    assert versions(result)["sglang"] == "0.1.0.9"
    assert "cpu-build" in codes(result.findings, "warning")


@pytest.mark.parametrize("as_requested", [False, True])
def test_an_undeclared_import_is_added(index, as_requested):
    index.add(wheel("triton", "2.1.0.1"), wheel("setuptools"))
    result = plan(index, "triton", as_requested=as_requested)
    assert [addition.name for addition in result.added] == ([] if as_requested else ["setuptools"])
    assert result.ok and not codes(result.findings, "warning")


def test_a_part_of_a_long_request_is_tried_within_the_users_bounds(index):
    fillers = [f"filler{number}" for number in range(8)]
    index.add(*map(wheel, fillers), wheel("app", "1"), wheel("app", "2", ["lib", "mid"]))
    index.add(wheel("mid", requires=["absent"]), wheel("lib", "1"))
    index.add(*(wheel("lib", version, ["absent"]) for version in "234"))
    assert versions(plan(index, *fillers, "app", "lib<2"))["app"] == "1"
    assert not index.requests("*lib-2-*")
