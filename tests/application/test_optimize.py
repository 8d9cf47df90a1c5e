"""`app optimize`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from application.deployed import put
from confinement import CONTAINER, PTRACE, denying
from rewriting import build, symbols, tool

import hotfold
from hotfold.application import status
from hotfold.application.manifest import contents_of, output_path, profile_path, read_manifest
from hotfold.jobs.app import choice, engine, steps
from hotfold.jobs.app.choice import matches
from hotfold.profile.storage import read_profile

SOURCE = Path(__file__).with_name("programs") / "suite.c"
LIBRARY, PLUGIN, HELPER = BUSY = ("libwork.so.1.0", "plug in.so", "helper")
SYSTEM = ["/usr/*", "/lib*"]


def build_library(path, flags=""):
    return build(path, SOURCE, f"gcc -O2 -shared -fPIC -DLIBRARY -Wl,-soname,libwork.so.1 {flags}")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "libwork.so.1").symlink_to(build_library(folder / LIBRARY).name)
    build(folder / PLUGIN, SOURCE, "gcc -O2 -shared -fPIC -DPLUGIN")
    build(folder / HELPER, SOURCE, "gcc -O2 -DHELPER")
    build(folder / "launcher", SOURCE, f"gcc -O2 -Wl,-rpath,$ORIGIN {folder}/libwork.so.1")
    return folder


@pytest.fixture
def suite(built, tmp_path, monkeypatch):
    folder = shutil.copytree(built, tmp_path / "my app", symlinks=True)
    monkeypatch.chdir(folder)
    return folder


def optimize(script="./launcher", exclude=(), **options):
    """The result, its files by name, and how often the command ran."""
    Path("runs").write_text("")
    command = ["sh", "-c", f"echo >>runs; {script}"]
    result = hotfold.optimize_app("../fast", command, exclude=[*SYSTEM, *exclude], stdout=subprocess.DEVNULL, **options)
    assert result.check.runs == len(Path("runs").read_text())
    return result, {Path(file.path).name: file for file in result.files}


def sources(files):
    return {name: file.source for name, file in files.items() if file.state == "optimized" and name != "launcher"}


def moved(path):
    """The functions that lie past the original's end."""
    end = max(address for address, _ in symbols(path).values())
    return {name for name, (address, _) in symbols(output_path("../fast", str(path))).items() if address > end}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("denied", [set(), CONTAINER], ids=["host", "container"])
def test_libraries_plugins_and_children_are_found_rewritten_and_checked(suite, cli, denied):
    before, expected = contents(suite), tool("./launcher", input="x")
    excluded = [word for pattern in SYSTEM for word in ("--exclude", pattern)]
    words = ["app", "optimize", "-o", "../fast", "--json", *excluded, "--", "./launcher"]
    run = cli(*words, input="x", preexec_fn=denying(denied))
    result = json.loads(run.stdout)
    states = {file["path"]: file["state"] for file in result["files"]}
    assert all(states[str(suite / name)] == "optimized" for name in BUSY)
    assert all(file["reason"] for file in result["files"] if file["state"] == "skipped")
    assert run.stderr.startswith("hotfold: This runs the command at most 6 times") and result["check"]["runs"] <= 6
    assert run.stderr.count(expected) == 1 and result["check"]["compared"] == ["exit status", "standard output"]
    assert contents(suite) == before
    assert "usual" in moved(suite / LIBRARY) and "plugin" in moved(suite / PLUGIN) and "helper" in moved(suite / HELPER)
    for name in BUSY:
        assert hotfold.verify(suite / name, output_path("../fast", str(suite / name))).functions_verified
    assert cli("app", "run", "../fast", "--", "./launcher", input="x").stdout == expected
    assert LIBRARY in Path("../fast/report.html").read_text()


def counted(path):
    return set(read_profile(profile_path("../fast", str(path))).shapes.names)


def test_only_functions_that_run_get_counters_and_all_where_that_is_unknown(suite, monkeypatch):
    monkeypatch.setattr(engine, "_COUNTING_SECONDS_PER_BYTE", 1)
    optimize(exclude=[PLUGIN, HELPER])
    assert {"usual", "library"} <= counted(suite / LIBRARY) and not {"unusual", "idle_aa0"} & counted(suite / LIBRARY)
    first = output_path("../fast", str(suite / LIBRARY)).read_bytes()
    shutil.rmtree("../fast")
    monkeypatch.setattr(engine, "can_trace", lambda: False)
    result, _ = optimize(exclude=[PLUGIN, HELPER])
    assert {"usual", "unusual", "idle_aa0"} <= counted(suite / LIBRARY) and "could not be traced" in result.notes[0]
    assert output_path("../fast", str(suite / LIBRARY)).read_bytes() == first


def test_a_refusal_a_fault_or_a_killed_step_costs_only_that_file(suite, monkeypatch):
    with open(PLUGIN, "ab") as stream:
        stream.write(b"a signature of some length")
    real = steps.build

    def failing(subject, *rest):
        if subject.path.endswith(HELPER):
            os.kill(os.getpid(), 9)
        return 1 / 0 if subject.path.endswith("launcher") else real(subject, *rest)

    monkeypatch.setattr(steps, "build", failing)
    _, files = optimize(include=["launcher"])
    assert sources(files) == {LIBRARY: "training"}
    assert files[PLUGIN].reason.startswith("it is signed") and files[PLUGIN].refused
    assert "killed" in files[HELPER].reason and "ZeroDivisionError" in files["launcher"].reason
    assert "--exclude" in files["libc.so.6"].reason and not files["libc.so.6"].refused


@pytest.mark.parametrize("is_refresh", [False, True], ids=["while counting", "while checking"])
def test_a_function_that_makes_a_difference_stays_and_the_rest_move(suite, monkeypatch, is_refresh):
    monkeypatch.setenv("MISCHIEF", "function")
    script = "./launcher"
    if is_refresh:
        script = "./launcher >out; if [ -e strict ]; then cat out; fi"
        optimize(script)
        assert "was_moved" in moved(suite / LIBRARY)
        Path("strict").touch()
    result, files = optimize(script)
    assert result.check.blamed == ["was_moved"] and sources(files).keys() == set(BUSY)
    assert "usual" in moved(suite / LIBRARY) and "was_moved" not in moved(suite / LIBRARY)


def test_a_file_that_cannot_be_made_right_is_left_out(suite):
    _, files = optimize("./launcher; wc -c <helper >size", check_files=["size"])
    assert sources(files).keys() == {LIBRARY, PLUGIN} and "the check found a difference" in files[HELPER].reason
    assert not output_path("../fast", str(suite / HELPER)).exists()
    assert int(Path("size").read_text()) == Path(HELPER).stat().st_size


def test_output_that_varies_is_not_held_against_any_file(suite):
    result, files = optimize("./launcher; wc -c runs")
    assert sources(files).keys() == set(BUSY) and result.check.only_status and result.check.runs <= 6


def test_a_refresh_reuses_what_is_unchanged_and_profiles_that_still_fit(suite, monkeypatch):
    optimize()
    Path("../fast/notes.txt").write_text("mine")
    before, identity = contents("../fast/root"), read_manifest("../fast").identity
    result, files = optimize()
    assert sources(files) == dict.fromkeys(BUSY, "stored output") and contents("../fast/root") == before
    assert result.check.runs == 3

    (suite / LIBRARY).unlink()
    (suite / "libwork.so.1").unlink()
    (suite / "libwork.so.1").symlink_to(build_library(upgraded := suite / "libwork.so.1.1", "-DEDITION=2").name)
    result, files = optimize(exclude=[HELPER])
    assert sources(files) == {upgraded.name: "stored profile", PLUGIN: "stored output"} and result.check.runs == 3
    assert "usual" in moved(upgraded)
    assert {path.name for path in contents("../fast/root")} - {"launcher"} == {upgraded.name, PLUGIN}

    monkeypatch.setenv("UNUSUAL", "1")  # The same words now do other work.
    assert sources(optimize(exclude=[HELPER])[1]) == {upgraded.name: "training", PLUGIN: "stored output"}
    assert {"usual", "unusual"} & moved(upgraded) >= {"unusual"}
    assert read_manifest("../fast").identity == identity and Path("../fast/notes.txt").read_text() == "mine"


def test_another_command_adds_to_the_folder_and_other_settings_rebuild_it(suite):
    optimize(exclude=[HELPER])
    _, files = optimize("./helper")
    assert sources(files) == {HELPER: "training", LIBRARY: "stored output", PLUGIN: "stored output"}
    assert sources(optimize("./helper", settings=hotfold.Settings(align=False))[1])[HELPER] == "stored profile"
    assert sources(optimize("UNUSUAL=1 ./launcher")[1])[LIBRARY] == "training"
    assert {"usual", "unusual"} <= moved(suite / LIBRARY)


def test_a_refresh_keeps_the_work_on_a_file_that_another_folder_has_installed(suite, monkeypatch):
    optimize("./helper")
    original, before = contents_of(HELPER), [contents(f"../fast/{name}") for name in ("root", "profiles")]
    put(suite / HELPER, output_path("../fast", str(suite / HELPER)).read_bytes() + b"another")
    monkeypatch.setattr(status, "original_behind", lambda *_: original)
    assert sources(optimize("./helper")[1]) == {HELPER: "stored output"}
    assert [contents(f"../fast/{name}") for name in ("root", "profiles")] == before


def test_a_file_that_is_upgraded_during_the_job_is_stale(suite):
    def upgrade(step, *_):
        if step == "Writing":
            put(suite / HELPER, b"newer")

    helper = optimize("./helper", progress=upgrade)[1][HELPER]
    assert (helper.state, helper.reason) == ("stale", "it has changed since it was optimized")


def test_a_refresh_follows_a_file_that_moved(suite):
    def outputs(script):
        optimize(script)
        return {str(path.relative_to(f"../fast/root{suite}")) for path in contents("../fast/root")}

    outputs("./helper")
    os.renames(Path(HELPER).rename("moved"), "helper/main")
    assert outputs("helper/main") == {"helper/main"}
    Path("helper/main").rename("moved")
    Path("helper/main").symlink_to("../moved")
    assert outputs("helper/main") == {"moved"}


def test_a_refresh_mends_the_lost_output_of_an_installed_file(suite):
    optimize("./helper")
    (output := output_path("../fast", str(suite / HELPER))).replace(HELPER)
    assert optimize("./helper")[1][HELPER].state == "installed"
    assert output.read_bytes() == Path(HELPER).read_bytes()


def test_what_the_command_builds_or_copies_is_left_as_it_would_be(suite):
    _, files = optimize("rm -f staged; cp helper staged; ./staged; ./helper")
    assert sources(files) == {HELPER: "training"} and "the command writes it" in files["staged"].reason
    assert Path("staged").read_bytes() == Path(HELPER).read_bytes()


def test_hard_links_share_one_output(suite):
    os.link(HELPER, "twin")
    assert sources(optimize("./helper; ./twin")[1]).keys() == {HELPER, "twin"}
    assert len({output_path("../fast", str(suite / name)).read_bytes() for name in (HELPER, "twin")}) == 1


def test_hard_links_are_chosen_by_their_time_together(suite, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_SHARE", 0.4)
    names = [HELPER, *(f"twin{number}" for number in range(5))]
    for name in names[1:]:
        os.link(HELPER, name)
    assert sources(optimize("; ".join(f"./{name}" for name in names))[1]).keys() == set(names)


@pytest.mark.parametrize("script", ["./helper; ./twin", "./twin"])
def test_excluding_a_hard_link_excludes_its_file(suite, script):
    os.link(HELPER, "twin")
    optimize("./helper")
    assert not sources(optimize(script, exclude=["twin"])[1])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("./launcher; exit 3", "failed with status 3, so nothing was written"),
        ("./launcher; mkdir once", "status 1 when it was run a second time"),
        ("if mkdir once; then ./launcher; fi", "never ran .* again"),
    ],
)
def test_a_command_that_fails_or_does_not_repeat_writes_nothing(suite, script, message):
    with pytest.raises(hotfold.HotfoldError, match=message):
        optimize(script)
    assert not Path("../fast").exists()


def test_a_folder_of_other_files_is_refused_before_any_run(suite, cli):
    run = cli("app", "optimize", "-o", ".", "--", "touch", "ran", status=1)
    assert "name a new or empty folder" in run.stderr and not Path("ran").exists()


def test_the_summary_lists_each_file_and_says_what_was_compared(suite, cli):
    words = ["app", "optimize", "-o", "../fast", "--exclude", "/usr/*", "--include", "libtypo*", "--", "./helper"]
    text = cli(*words, preexec_fn=denying(PTRACE)).stdout
    assert f"{suite / HELPER}: optimized" in text and "Checked:  exit status, standard output" in text
    assert "libtypo* matches no file" in text and "hotfold app bench ../fast -- COMMAND" in text


def test_patterns_name_a_file_or_a_path_through_links(tmp_path):
    (tmp_path / "link").symlink_to("real")
    path = str(tmp_path / "real" / "deep" / "libz.so.1")
    assert all(matches(path, pattern) for pattern in ("libz*", "*/deep/*", "*", f"{tmp_path}/link/*"))
    assert not any(matches(path, pattern) for pattern in ("libz", "deep", "/deep/*"))
