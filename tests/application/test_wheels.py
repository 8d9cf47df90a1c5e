"""`optimize`, `verify` and `bench` on wheels."""

import json
import sys
from collections import Counter
from dataclasses import fields
from pathlib import Path

import pytest
from application.wheels import INFO, NAME, RECORD, assert_recorded, complete, contents, headers, pack
from rewriting import build_text, tool

import hotfold

CORE, BUNDLED, IDLE = "demo-1.0.data/platlib/demo/core.so", "demo.libs/libstep-1a2b.so.1", "demo/idle.so"
TOOL = "demo-1.0.data/scripts/tool"
STEP = "long hop(long n) { return n % 16 == 0 ? n / 7 + 3 : n & 1 ? 3 * n + 1 : n / 2 + 5; }\n"
WORK = "long hop(long); long work(long n) { long s = 0; while (n--) s += n % 5 ? hop(n) : hop(s & 255); return s; }"
PACKAGE = b"""import ctypes, os
work = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "core.so")).work
"""
PYTHON = [sys.executable, "-S", "-c"]
TRAIN = ["env", "PYTHONPATH={}", *PYTHON, "import demo; print(demo.work(100000))"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A module in `.data`, a library that it finds by `$ORIGIN`, one that nothing loads, and a program."""
    folder, shared = tmp_path_factory.mktemp("build"), "gcc -O2 -shared -fPIC"
    library = build_text(folder / "step", STEP, f"{shared} -Wl,-soname,{Path(BUNDLED).name}")
    core = build_text(folder / "core", WORK, f"{shared} {library} -Wl,-rpath,$ORIGIN/../demo.libs")
    program = build_text(folder / "tool", STEP + WORK + "int main(int n) { return work(n * 999) < 0; }")
    built = {CORE: core, BUNDLED: library, IDLE: library, TOOL: program}
    return complete({"demo/": b"", "demo/__init__.py": PACKAGE} | {name: built[name].read_bytes() for name in built})


@pytest.fixture(scope="module")
def wheel(files, tmp_path_factory):
    return pack(tmp_path_factory.mktemp("my wheels") / NAME, files, {CORE: {"external_attr": 0o100755 << 16}})


@pytest.fixture(scope="module")
def optimized(cli, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast wheels")
    return folder / NAME, json.loads(cli("optimize", wheel, "-o", folder, "--json", "--", *TRAIN).stdout)


def install(wheel, site):
    tool(sys.executable, "-m", "pip", "install", "--isolated", "--no-index", "--no-compile", "-t", site, wheel)
    return site


def test_settings_reach_its_files(cli, wheel, optimized, tmp_path):
    result = json.loads(cli("optimize", wheel, "-o", tmp_path, "--traceable", "--json", "--", *TRAIN).stdout)
    assert b"work.hot\0" in contents(tmp_path / NAME)[CORE]
    assert optimized[1]["changes"]["plt_calls_bypassed"] and not result["changes"].get("plt_calls_bypassed")


def test_only_the_files_that_ran_are_rewritten(wheel, files, optimized):
    output, result = optimized
    after = contents(output)
    assert headers(output) == headers(wheel)
    assert {name for name in files if files[name] != after[name]} == {CORE, BUNDLED, RECORD}
    assert_recorded(output)
    states = {file["path"]: (file["state"], file["functions_rewritten"] > 0) for file in result["files"]}
    assert states == {CORE: ("optimized", 1), BUNDLED: ("optimized", 1), IDLE: ("skipped", 0), TOOL: ("skipped", 0)}
    assert result.keys() >= {field.name for field in fields(hotfold.Optimized)}
    assert result["functions_rewritten"] == sum(file["functions_rewritten"] for file in result["files"])
    assert (result["output"], result["size_after"]) == (str(output), output.stat().st_size)
    assert result["check"]["compared"] == ["exit status", "standard output"]
    assert hotfold.verify(wheel, output).functions_verified == result["functions_rewritten"]


def test_pip_installs_it_and_it_gives_the_same_results(wheel, optimized, tmp_path):
    code = "import demo; print(demo.work(777777))"
    sites = [install(each, tmp_path / str(number)) for number, each in enumerate([wheel, optimized[0]])]
    assert (sites[1] / "demo/core.so").read_bytes() == contents(optimized[0])[CORE]
    assert tool(*PYTHON, code, cwd=sites[0]) == tool(*PYTHON, code, cwd=sites[1])


def test_the_same_training_gives_the_same_bytes_whatever_it_leaves_in_the_folder(wheel, optimized, tmp_path):
    command = [*TRAIN[:-1], TRAIN[-1] + "; open(demo.__file__, 'a').write('#'); open(demo.__path__[0] + '/new', 'w')"]
    result = hotfold.optimize(wheel, tmp_path / "fast.whl", command)
    assert (tmp_path / "fast.whl").read_bytes() == optimized[0].read_bytes()
    assert isinstance(result, hotfold.WheelOptimized) and any(f"name it {NAME}" in note for note in result.notes)


def test_a_program_of_a_signed_wheel_with_settings_and_check_files(cli, files, tmp_path):
    wheel = pack(tmp_path / "DEMO.WHL", {**files, f"{INFO}/RECORD.jws": b"{}"})
    options = ["--exact", "--ignore-failure", "--check-file", "status", "--split", "all"]
    command = ["sh", "-c", "{}/bin/tool; echo $? > status; exit 3"]
    text = cli("optimize", wheel, "-o", "out-1.0/", *options, "--", *command, cwd=tmp_path).stdout
    assert f"{TOOL}: optimized" in text and "3 native files that the command did not load" in text
    assert "RECORD.jws was left out" in text and "file status" in text and "functions split" in text
    assert contents(tmp_path / "out-1.0" / NAME).keys() == files.keys()


def test_a_file_that_cannot_be_rewritten_stays_and_does_not_stop_the_rest(files, tmp_path):
    own = {name: data for name, data in files.items() if INFO not in name}
    wheel = pack(tmp_path / NAME, complete({**own, BUNDLED: own[BUNDLED] + b"a signature" * 9}))
    result = hotfold.optimize(wheel, output := tmp_path / "fast.whl", TRAIN)
    assert [(file.path, "is signed" in file.reason) for file in result.files if file.refused] == [(BUNDLED, True)]
    assert contents(output)[BUNDLED] == contents(wheel)[BUNDLED] and contents(output)[CORE] != files[CORE]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ([], {}, "needs a command with {}"),
        (TRAIN[2:], {}, "needs a command with {}"),
        (TRAIN[1:], {}, "put `env` before"),
        (["ls", "{}", "{}/demo"], {}, "loaded no native file"),
        (["sh", "-c", "{}/bin/tool; exit 3"], {}, "failed with status 3"),
        (["sh", "-c", "{}/bin/tool; touch {}/bin/tool"], {}, f"{TOOL}: the command writes it"),
        (TRAIN, {"profiles": "counts"}, "--profile is for a single program"),
        (TRAIN, {"autotune": True}, "--autotune is for"),
        (TRAIN, {"skip": "work"}, "--skip is for"),
        (TRAIN, {"only": "work"}, "--only is for"),
        (TRAIN, {"debug_file": "core.debug"}, "--debug-file is for"),
        (TRAIN, {"check_files": "out.whl"}, "own inputs or outputs"),
    ],
)
def test_a_refusal_leaves_the_output_as_it_was(wheel, tmp_path, monkeypatch, command, options, cause):
    monkeypatch.chdir(tmp_path)
    (output := tmp_path / "out.whl").write_bytes(b"earlier")
    with pytest.raises(hotfold.HotfoldError) as refusal:
        hotfold.optimize(wheel, output, command, **options)
    assert cause in str(refusal.value)
    assert output.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [output]


def test_advice_names_only_options_that_wheels_have(wheel, tmp_path):
    second_run_writes = f"{{}}/bin/tool; mkdir {tmp_path}/ran || echo >> {{}}/bin/tool"
    with pytest.raises(hotfold.HotfoldError, match=r"tried to write \{\}/demo-1.0.data/.*nothing was written\.$"):
        hotfold.optimize(wheel, tmp_path / "new", ["sh", "-c", second_run_writes])
    assert not (tmp_path / "new").exists()


def test_an_installed_copy_that_hides_the_wheel_is_named(wheel, tmp_path):
    command = ["env", f"PYTHONPATH={install(wheel, tmp_path / 'site')}:{{}}", *TRAIN[2:]]
    with pytest.raises(hotfold.HotfoldError, match=f"loaded {tmp_path}/site/demo.* instead of the one in"):
        hotfold.optimize(wheel, tmp_path / "out.whl", command)


def test_inputs_that_are_no_originals(cli, wheel, optimized, tmp_path):
    (text := tmp_path / "text.whl").write_text("<html>Not found</html>")
    assert "not a zip archive" in cli("optimize", text, "-o", tmp_path / NAME, "--", *TRAIN, status=1).stderr
    for source, output, cause in [
        (wheel, wheel.parent, "is the input"),
        (tmp_path / "none.whl", tmp_path, "Cannot read"),
        (optimized[0], tmp_path, "was written by hotfold"),
    ]:
        with pytest.raises(hotfold.HotfoldError, match=cause):
            hotfold.optimize(source, output, TRAIN)
    assert list(tmp_path.iterdir()) == [text]


def test_bench_runs_each_wheel_from_its_own_folder(wheel, files, optimized, tmp_path):
    options = {"rounds": 2, "mode": "elapsed", "stdin": "/dev/null"}
    script = f"{{}}/bin/tool; echo {{}}; wc -c < {{}}/demo/core.so >> {tmp_path}/sizes"
    assert hotfold.bench(wheel, optimized[0], ["sh", "-c", script], **options).outputs == "same"
    sizes = Counter(map(int, (tmp_path / "sizes").read_text().split()))
    assert [size for size, _ in sizes.most_common()] == [len(files[CORE]), len(contents(optimized[0])[CORE])]
    with pytest.raises(hotfold.HotfoldError, match="loaded no native file"):
        hotfold.bench(wheel, optimized[0], ["ls", "{}"], **options)


def test_verify_finds_other_changes(wheel, optimized, tmp_path):
    own = {name: data for name, data in contents(optimized[0]).items() if INFO not in name}
    executable = {CORE: {"external_attr": 0o100755 << 16}}
    for changes, attributes, cause in [
        ({"demo/__init__.py": b""}, executable, "'demo/__init__.py' differs"),
        ({"demo/new.py": b""}, executable, "'demo/new.py' is in only one"),
        ({}, {}, "has another mode"),
        ({BUNDLED: own[CORE]}, executable, f"{BUNDLED} in "),
    ]:
        with pytest.raises(hotfold.HotfoldError, match=cause):
            hotfold.verify(wheel, pack(tmp_path / NAME, complete(own | changes), attributes))
    with pytest.raises(hotfold.HotfoldError, match="holds the same files"):
        hotfold.verify(wheel, wheel)
