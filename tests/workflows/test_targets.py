import json
import sys

import pytest
from msgspec.structs import replace

from support.driver import stand_in_driver
from vinstall.cuda.machine_files import machine_json, read_machines
from vinstall.environment.interpreter import find_environment
from vinstall.errors import InputError

HARDWARE = ("--gpu", "H100", "--driver", "580.65.06")
NODE = {
    "gpus": [{"name": "Tesla V100-SXM2-32GB", "capability": "7.0"}],
    "driver": "550.54.15",
    "python": "3.10",
    "glibc": "2.35",
    "arch": "x86_64",
}
DOCUMENT = json.dumps({"schema": 1, "ok": True, "machines": [NODE], "findings": []}, indent=2)


@pytest.fixture
def node(tmp_path):
    path = tmp_path / "node.json"
    path.write_text(DOCUMENT)
    return path


def test_each_gpu_is_a_labelled_machine(resolve):
    found = resolve("--gpu", "v100", "--gpu", "H100", "--gpu", "V100", "--driver", "470", "--driver", "580")
    assert [(m.label, str(m.driver)) for m in found.targets] == [("V100", "580"), ("H100", "580")]
    assert (found.local_gpu, found.findings, found.mismatch, found.installed_applies) == (False, (), "", True)


def test_flags_beat_files_and_files_beat_variables(resolve, node, monkeypatch):
    monkeypatch.setenv("VINSTALL_GPU", "T4, A10G")
    monkeypatch.setenv("VINSTALL_DRIVER", "535")
    monkeypatch.setenv("CUDA_VERSION", "13.0.0")
    assert [(m.label, str(m.cuda)) for m in resolve().targets] == [("T4", "12.2"), ("A10G", "12.2")]
    assert machine_json(resolve("--machine", node).targets[0]).items() >= NODE.items()
    (changed,) = resolve("--machine", node, "--driver", "580", "--glibc", "2.28").targets
    assert (changed.gpus[0].name, str(changed.driver), changed.glibc) == (
        "Tesla V100-SXM2-32GB",
        "580",
        (2, 28),
    )


def test_what_flags_leave_out_is_probed(resolve, tmp_path, monkeypatch):
    for name, value in stand_in_driver(tmp_path / "lib").items():
        monkeypatch.setenv(name, value)
    assert str(resolve("--gpu", "T4").targets[0].driver) == "550.78"
    (machine,) = resolve("--driver", "580").targets
    assert (machine.gpus[0].name, str(machine.cuda)) == ("NVIDIA GeForce RTX 3090", "13.0")


def test_a_named_target_leaves_a_broken_local_driver_alone(resolve, tmp_path, monkeypatch, node):
    for name, value in stand_in_driver(tmp_path / "lib", nvml=18, cuinit=803).items():
        monkeypatch.setenv(name, value)
    assert resolve(*HARDWARE).findings == resolve("--machine", node).findings == ()


def test_with_no_gpu_nothing_is_guessed(resolve, no_real_driver):
    with pytest.raises(InputError, match="no NVIDIA GPU") as raised:
        resolve()
    assert "--gpu" in raised.value.hint and "--driver" in raised.value.hint
    assert resolve(need_gpu=False).targets[0].gpus == ()


@pytest.mark.parametrize(
    "flags",
    [("--python-version", "3.8"), ("--arch", "arm64" if "x86" in sys.implementation._multiarch else "amd64")],
)
def test_another_platform_disowns_the_environment(resolve, flags):
    found = resolve(*HARDWARE, *flags)
    assert not found.installed_applies and "the target" in found.mismatch


def test_full_flags_need_no_environment(resolve, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    found = resolve(*HARDWARE, "--python-version", "3.12")
    assert (found.environment, found.installed_applies, found.targets[0].python) == (None, False, (3, 12))
    with pytest.raises(InputError, match="no Python environment"):
        resolve(*HARDWARE)


def test_macos_can_plan_only_for_linux(resolve, monkeypatch, node):
    mac = replace(find_environment(None), system="darwin", glibc=None, arch="arm64")
    monkeypatch.setattr("vinstall.workflows.targets.find_environment", lambda python: mac)
    with pytest.raises(InputError, match="darwin, not Linux"):
        resolve(*HARDWARE)
    assert not resolve("--machine", node).installed_applies


def test_forward_compatibility_counts_only_where_it_can_work(resolve):
    found = resolve("--gpu", "A100", "--gpu", "RTX 3090", "--driver", "550", "--cuda-compat", "13.0")
    assert [machine.runs_cuda(13) for machine in found.targets] == [True, False]
    assert ["RTX 3090" in finding.message for finding in found.findings] == [True]


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--driver", "12.4"),
        ("--driver", ""),
        ("--gpu", "H1000"),
        ("--glibc", "musl"),
        ("--arch", "win_amd64"),
        ("--python-version", "3.7"),
        ("--python-version", "three"),
        ("--cuda-compat", "yes"),
        ("--machine", "absent.json"),
    ],
)
def test_a_bad_value_is_named(resolve, flag, value):
    with pytest.raises(InputError) as raised:
        resolve(*HARDWARE, flag, value)
    assert value in raised.value.message and raised.value.hint


@pytest.mark.parametrize(
    ("flag", "typed", "meant"),
    [
        ("--driver", "v550.54.15", "550.54.15"),
        ("--driver", "Driver Version: 550.54.15", "550.54.15"),
        ("--driver", "550.54.15-0ubuntu1", "550.54.15"),
        ("--driver", "nvidia-driver-550-server", "550"),
        ("--driver", "550.x", "550"),
        ("--cuda-compat", "cuda-compat-13-2", "13.2"),
        ("--glibc", "2.35-0ubuntu3.8", "2.35"),
        ("--glibc", "manylinux_2_28", "2.28"),
        ("--python-version", "3.9.x", "3.9"),
    ],
)
def test_a_value_as_other_tools_write_it(resolve, flag, typed, meant):
    assert resolve(*HARDWARE, flag, typed).targets == resolve(*HARDWARE, flag, meant).targets


@pytest.mark.parametrize(
    ("gpu", "driver", "needed"),
    [("RTX 5090", "550.78", "570 or later"), ("V100", "595", "580 or earlier"), ("V100", "580.65.06", None)],
)
def test_a_driver_that_does_not_know_the_gpu_is_named(resolve, gpu, driver, needed):
    findings = resolve("--gpu", gpu, "--driver", driver).findings
    assert [(f.code, needed in f.fix) for f in findings] == ([("host-fault", True)] if needed else [])


def test_a_fleet_of_files_is_a_few_kinds(resolve, tmp_path):
    for number in range(1000):
        machine = {**NODE, "driver": ["550.54.15", "580.65.06"][number % 2], "label": number}
        (tmp_path / f"n{number:03}.json").write_text(json.dumps(machine))
    (tmp_path / "README.md").write_text("notes")
    found = resolve("--machine", tmp_path)
    assert found.targets[1].label == "n001.json, n003.json, n005.json and 497 more"
    assert [len(found.labels[machine]) for machine in found.targets] == [500, 500]


@pytest.mark.parametrize(
    "saved",
    [
        DOCUMENT.replace("\n", "\r\n").encode("utf-8-sig"),
        DOCUMENT.encode("utf-16"),
        f"srun: job 7 queued and waiting for resources\n{DOCUMENT}\nConnection to gpu7 closed.\n".encode(),
        f"```json\n{DOCUMENT}\n```".encode(),
        json.dumps([NODE]).encode(),
        json.dumps(NODE).replace('"3.10"', "3.10").replace('"7.0"', "7.0").encode(),
        DOCUMENT.replace('"python"', '"python-version"').replace('"driver"', '"Driver Version"').encode(),
    ],
    ids=["bom-crlf", "utf-16", "srun", "fenced", "list", "numbers", "keys"],
)
def test_a_file_as_people_save_it(node, saved):
    expected = read_machines([str(node)])
    node.write_bytes(saved)
    assert read_machines([str(node)]) == expected


def test_several_nodes_in_one_file(node):
    node.write_text(f"{DOCUMENT}\n{DOCUMENT.replace('550.54.15', '580.65.06')}")
    assert [str(machine.driver) for machine in read_machines([str(node)])] == ["550.54.15", "580.65.06"]


def test_labelled_lines_of_several_nodes_may_be_mixed(node):
    pairs = zip(DOCUMENT.splitlines(), DOCUMENT.replace("550.54.15", "580.65.06").splitlines(), strict=True)
    node.write_text("srun: job 7 queued\n" + "".join(f" 9: {one}\n10: {other}\n" for one, other in pairs))
    assert [str(machine.driver) for machine in read_machines([str(node)])] == ["550.54.15", "580.65.06"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no machine"),
        (DOCUMENT[:90], "invalid JSON at line"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"name": "package"}', "no machine"),
        (DOCUMENT.replace('"schema": 1', '"schema": 2'), "schema 2"),
        (DOCUMENT.replace("7.0", "seven"), "seven"),
        (DOCUMENT.replace('"python"', '"pyhton"'), "pyhton"),
        (json.dumps({**NODE, "driver": ["550"]}), '"driver" is not a string'),
        (json.dumps({**NODE, "gpus": []}), "names no GPU"),
        (json.dumps({**NODE, "os": "windows"}), "cannot plan for windows"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_named_with_its_fault(resolve, node, text, cause):
    node.write_text(text)
    with pytest.raises(InputError, match=rf"node\.json.*{cause}"):
        resolve("--machine", node)
