"""`app bench`."""

import json
import shutil

import pytest
from application.deployed import make_folder, put
from confinement import CONTAINER, denying

import hotfold
from hotfold.jobs.app import benching


@pytest.fixture
def tool(burners, tmp_path):
    return shutil.copy(burners[0], tmp_path / "tool")


@pytest.fixture
def folder(burners, tool, tmp_path):
    return make_folder(tmp_path / "my app", {tool: burners[1].read_bytes()})


@pytest.mark.parametrize("denied", [set(), CONTAINER], ids=["namespaces", "container"])
@pytest.mark.parametrize("is_server", [False, True], ids=["command", "server"])
def test_each_side_runs_its_own_files(folder, denied, is_server, cli):
    served = "--server", "./tool serve", "--ready", "./tool ready", "--", "./tool", "ask"
    words = served if is_server else ("--", "sh", "-c", "./tool; true")
    result = json.loads(cli("app", "bench", folder, "--rounds", 2, "--json", *words, preexec_fn=denying(denied)).stdout)
    assert result["mode"] == "interleaved" and result["seconds"] == pytest.approx([0.065, 0.025], abs=0.015)
    assert result["low"] <= result["speedup"] <= result["high"] and result["outputs"] == "same"
    assert any("ptrace" in note for note in result["notes"]) == bool(denied)


def test_input_check_files_and_min_speedup(cli, tmp_path):
    tool = put(tmp_path / "tool", b"#!/bin/sh\ncat > out\n")
    (tmp_path / "in").write_text("a\n")
    words = "--rounds", 2, "--stdin", "in", "--check-file", "out", "--min-speedup", 1000, "--", tool
    for line, error in ((b"tr b c", "does not reach a speed-up of 1000"), (b"tr a b", "differ")):
        folder = make_folder(tmp_path / "app", {tool: b"#!/bin/sh\n%s > out\n" % line})
        assert error in cli("app", "bench", folder, *words, status=1).stderr
        assert (tmp_path / "out").read_text() == "a\n"


def test_an_installed_file_is_compared_with_its_saved_original(tmp_path, monkeypatch):
    tool = put(tmp_path / "tool", b"#!/bin/sh\necho slow >> log\n")
    folder = make_folder(tmp_path / "app", {tool: b"#!/bin/sh\necho fast >> log\n"})
    saved = tool.rename(tmp_path / "saved")
    saved.chmod(0o600)
    put(tool, b"#!/bin/sh\necho fast >> log\n")
    monkeypatch.setattr(benching, "saved_original", {str(tool): saved}.get)
    hotfold.bench_app(folder, [tool], rounds=2)
    assert sorted((tmp_path / "log").read_text().split()[-3:]) == ["fast", "slow", "slow"]


def test_stale_and_unused_files_are_named(tmp_path):
    used, unused, stale = (put(tmp_path / name, b"#!/bin/sh\necho 1\n") for name in ("used", "unused", "stale"))
    folder = make_folder(tmp_path / "app", dict.fromkeys((used, unused, stale), b"#!/bin/sh\necho 2\n"))
    put(stale, b"#!/bin/sh\necho newer\n")
    result = hotfold.bench_app(folder, ["sh", "-c", "./used >/dev/null; ./stale"], rounds=2)
    assert result.outputs == "same" and f"{stale} is stale" in result.notes[0]
    assert result.notes[-1] == f"The command never used {unused}."
    with pytest.raises(hotfold.HotfoldError, match="used none of the files"):
        hotfold.bench_app(folder, ["true"])
    for path in (used, unused):
        put(path, b"newer")
    with pytest.raises(hotfold.HotfoldError, match="no file to compare"):
        hotfold.bench_app(folder, ["true"])
