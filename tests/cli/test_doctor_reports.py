"""`vinstall doctor FILE`: its flags, exit codes and outputs."""

import re

from support.reports import report


def test_the_command_line(vinstall, tmp_path):
    (tmp_path / "report.txt").write_bytes(report("torch==2.12.0").encode("utf-16"))
    readers_own = {"VINSTALL_GPU": "P100", "VINSTALL_DRIVER": "470.57.02", "LD_LIBRARY_PATH": tmp_path}
    unknown = vinstall("doctor", "report.txt", "--json", env=readers_own).check().json
    assert unknown["machines"] == [{"gpus": [], "driver": None, "python": None, "glibc": None, "arch": None}]

    filled = vinstall("doctor", "-", "--driver", "550.78", "--json", stdin=report("torch==2.12.0"))
    assert (filled.code, filled.json["findings"][0]["code"]) == (1, "driver-too-old")
    vinstall("doctor", "-", "--driver", "550.78", stdin=report("torch==2.12.0", driver="590.44.01")).check()
    vinstall("doctor", "report.txt", "--driver", "550.78", "--allow", "driver-too-old").check()

    nothing = vinstall("doctor", "-", stdin="it does not work")
    assert nothing.code == 2
    assert "pip list" in nothing.err
    assert vinstall("doctor", "report.txt", "--fix").code == 2


def test_a_thread_gives_each_environment(vinstall):
    thread = report("torch==2.10.0", gpu="L4", driver="570.26") + report(
        "torch==2.12.0", gpu="T4", driver="535.54.03"
    )
    result = vinstall("doctor", "-", "--json", stdin=thread)
    assert result.code == 1
    assert [each["verdict"] for each in result.json["environments"]] == ["healthy", "faulty"]
    assert {finding["environment"] for finding in result.json["findings"]} == {1}


def test_markdown_leaves_out_homes_and_tokens_and_stays_text(vinstall):
    token = "hf_" + "aB3" * 12
    error = (
        f"ValueError: /home/ann/x C:\\Users\\ann\\y {token} api_key=s3cr3tvalue "
        "https://ann:pw@example.org/a?sig=abc @bob #12 <img src=x> ![a]"
    )
    reply = vinstall("doctor", "-", "--markdown", stdin=report("nvidia-ml-py==12.1 pynvml==11.5.0", error))
    assert reply.code == 1
    assert "nvml-conflict" in reply.out and "pip uninstall --yes pynvml" in reply.out
    for secret in ("ann/", "ann\\", "ann:", token, "s3cr3t", "sig="):
        assert secret not in reply.out
    outside_code = re.sub("`[^`]*`", "", reply.out)
    assert not re.search(r"@bob|#12|(?<!\\)<", outside_code)
