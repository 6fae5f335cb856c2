"""A remembered plan is the one that a search would find."""

import time
from dataclasses import replace

import pytest

from support import stacks
from support.planning import machine, request, versions
from support.wheels import wheel
from vinstall.environment.installed import read_installed
from vinstall.index.client import IndexClient
from vinstall.knowledge import codec
from vinstall.model.index import IndexSettings
from vinstall.model.plan import Policy
from vinstall.output.summary import plan_json
from vinstall.progress import Progress
from vinstall.resolve.planner import Planner

A100 = machine("A100", "550.54.15")


class _Steps(Progress):
    searched = False

    def step(self, text):
        self.searched |= text.startswith("trying")


@pytest.fixture
def ask(index, monkeypatch):
    """Gives the plan, and whether it took a search."""
    monkeypatch.setattr("vinstall.index.client._LIFETIME", 0)
    index.add(*stacks.torch_stack("2.10.0", "12.8"), stacks.vllm("0.19.1", torch="2.10.0", cuda="12.8"))
    index.add(*stacks.torch_stack("2.11.0", "13.0"), stacks.vllm("0.22.0", torch="2.11.0", cuda="13.0"))
    index.add(wheel("app", extras={"gpu": ["vllm", "lib"]}), wheel("lib", "1"), wheel("lib", "2"))

    def ask(on=A100, venv=None, links=None, **policy):
        steps, installed = _Steps(), read_installed([venv.site]) if venv else ()
        planner = Planner(IndexSettings(index.url, find_links=(str(links),) if links else ()), steps)
        return planner.plan(
            request("app[gpu]"), [on], Policy(vendor_indexes=False, **policy), installed
        ), steps.searched

    return ask


def _facts(build):
    return build.installed is None, build.facts and (codec.encode(build.facts), list(build.facts.exports))


def _whole(plan):
    builds = [
        (b.file, b.requires, b.requested, b.uploaded, b.metadata, b.evidence, _facts(b)) for b in plan.builds
    ]
    return plan_json(plan), builds, plan.findings, plan.rejected, plan.requirements


def test_the_same_question_gets_the_same_plan_without_a_search(ask, venv):
    venv.put(wheel("lib", "1"))
    (first, searched), (second, searched_again) = ask(venv=venv), ask(venv=venv)
    assert (searched, searched_again) == (True, False)
    assert _whole(first) == _whole(second)
    assert first.rejected


def test_a_remembered_plan_still_knows_what_torch_exports(ask):
    plans = [ask()[0], ask()[0]]
    for plan in plans:
        exported = plan.stack.get("torch").facts.exports["torch"]
        wanted = [s for m in plan.stack.get("vllm").modules for need in m.needs for s in need.symbols or ()]
        assert any(symbol in exported for symbol in wanted)
        assert "_ZN2at7unknownEv" not in exported


def test_whatever_could_change_the_plan_takes_a_new_search(ask, index, venv):
    assert versions(ask()[0], "vllm", "lib") == {"vllm": "0.19.1", "lib": "2"}
    assert versions(ask(on=machine())[0])["vllm"] == "0.22.0"
    assert versions(ask(allow=frozenset(["driver-too-old"]))[0])["vllm"] == "0.22.0"
    assert versions(ask(venv=venv.put(wheel("lib", "1")))[0])["lib"] == "1"
    index.add(wheel("lib", "3"))
    assert versions(ask()[0])["lib"] == "3"


def test_fresh_listings_are_not_read_again_until_one_is_replaced(ask, index, monkeypatch):
    monkeypatch.setattr("vinstall.index.client._LIFETIME", 600)
    read, real = [], IndexClient.listing
    monkeypatch.setattr(IndexClient, "listing", lambda self, name: read.append(name) or real(self, name))
    first = ask()[0]
    read.clear()
    assert _whole(ask()[0]) == _whole(first)
    assert not read
    index.add(wheel("lib", "3"))
    with IndexClient(IndexSettings(index.url, refresh=True)) as client:
        client.listing("lib")
    assert versions(ask()[0])["lib"] == "3"


def test_a_listing_that_has_expired_is_asked_for_again(ask, index, monkeypatch):
    monkeypatch.setattr("vinstall.index.client._LIFETIME", 600)
    ask()
    index.add(wheel("lib", "3"))
    later = time.time() + 601
    monkeypatch.setattr("time.time", lambda: later)
    assert versions(ask()[0])["lib"] == "3"


def test_a_folder_or_another_index_is_always_looked_at(ask, index, tmp_path, monkeypatch):
    monkeypatch.setattr("vinstall.index.client._LIFETIME", 600)
    (folder := tmp_path / "links").mkdir()
    ask()
    assert versions(ask(links=folder)[0])["lib"] == "2"
    newer = wheel("lib", "3")
    (folder / newer.filename).write_bytes(newer.content)
    assert versions(ask(links=folder)[0])["lib"] == "3"
    assert versions(ask()[0])["lib"] == "2"


def test_only_the_very_same_stack_has_the_same_origin(ask):
    first, again, other = ask()[0].stack, ask()[0].stack, ask(on=machine())[0].stack
    assert first.origin == again.origin != other.origin
    assert replace(first, builds={}).origin is None


def test_files_without_hashes_are_judged_every_time(ask, index):
    index.hashes = False
    assert [ask()[1], ask()[1]] == [True, True]
