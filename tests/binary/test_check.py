"""`optimize --check`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rewriting import behaviour, build, reasons

import hotfold
from hotfold.jobs import autotune
from hotfold.jobs.blame import culprits
from hotfold.measure import trials


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return build(tmp_path_factory.mktemp("self aware") / "app", "self_aware.c")


@pytest.fixture(scope="module")
def profile(app):
    hotfold.record(app, app.with_name("profile"), ["{}", "none"])
    return app.with_name("profile")


@pytest.fixture
def check(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *command, **options: hotfold.optimize(app, tmp_path / "fast", command, check=True, **options)


@given(st.integers(1, 60), st.lists(st.sets(st.integers(0, 59), min_size=1, max_size=3), min_size=1, max_size=5))
def test_bisection_blames_only_members_of_bad_sets_until_none_is_whole(size, bad_sets):
    bad_sets, tried = [{member % size for member in each} for each in bad_sets], []

    def fails_without(left):
        tried.append(left)
        return any(not each & left for each in bad_sets)

    blamed = set(culprits(range(size), fails_without))
    assert len(tried) <= len(blamed) * (size.bit_length() + 1)
    assert not fails_without(blamed) and blamed <= set(map(max, bad_sets))


@pytest.mark.parametrize("has_profile", [False, True])
@pytest.mark.parametrize(
    ("mischief", "choices"),
    [
        ("none", [set()]),
        ("path", [set()]),
        ("one", [{"second"}]),
        ("two", [{"first", "third"}]),
        ("pair", [{"first"}, {"third"}]),
        ("crash", [{"second"}]),
        ("flood", [{"second"}]),
    ],
)
def test_the_functions_to_blame_stay_and_the_rest_move(mischief, choices, has_profile, app, profile, check, tmp_path):
    result = check("{}", mischief, profiles=[profile] * has_profile)
    blamed = {name for name, reason in reasons(result).items() if reason.startswith("--check found")}
    assert blamed in choices and blamed == set(result.check.blamed)
    assert result.functions_rewritten >= 5 - len(blamed)
    assert mischief == "path" or behaviour(tmp_path / "fast", mischief) == behaviour(app, mischief)


def test_a_counting_copy_that_skips_the_work_is_not_believed(check):
    result = check("{}", "idle")
    assert result.check.blamed == ["second"] and not result.notes
    assert result.functions_rewritten == check("{}", "none", skip="second").functions_rewritten


def test_output_that_every_counting_copy_changes_blames_no_function(check):
    result = check("sh", "-c", "{} none; grep -c hotfold_attach {}; true")
    assert not result.check.blamed and "any counting copy" in result.notes[0]


def test_a_copy_that_hangs_is_ended_with_its_children(check, monkeypatch):
    monkeypatch.setattr(trials, "_SLACK_SECONDS", 1.5)
    result = check("sh", "-c", "echo $$ >>groups; exec {} hang", only=["second", "step"])
    assert "counted the command did not end" in reasons(result)["second"] and result.functions_rewritten == 1
    started = Path("groups").read_text().split()
    assert len(started) == result.check.runs
    for group in started:
        with pytest.raises(ProcessLookupError):
            os.killpg(int(group), 0)


def test_a_library_is_checked_through_its_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = build(tmp_path / "libaware.so", "self_aware.c", "gcc -O2 -fPIC -shared -Dmain=run")
    (tmp_path / "host.c").write_text("int run(int, char **); int main(int n, char **w) { run(n, w); }")
    host = build(tmp_path / "host", tmp_path / "host.c", f"gcc {library}")
    result = hotfold.optimize(library, tmp_path / "fast.so", [host, "one"], check=True)
    assert result.check.blamed == ["second"]
    with pytest.raises(hotfold.HotfoldError, match=r"never ran .*libaware.so \(status 0"):
        hotfold.optimize(library, tmp_path / "fast.so", ["true"], check=True)


def test_each_run_finds_a_check_file_as_the_user_had_it(app, check, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    result = check("{}", "one", "log", check_files="log")
    assert result.check.blamed == ["second"] and "file log" in result.check.compared and not result.check.only_status
    assert (tmp_path / "log").read_bytes() == b"earlier\n" + behaviour(app, "one")[1]


def test_a_stale_check_file_never_matches(profile, check, tmp_path):
    assert check("{}", "mute", "log", check_files=["log"], profiles=profile).check.blamed == ["second"]
    before = (tmp_path / "log").read_bytes()
    with pytest.raises(hotfold.HotfoldError, match="did not write log"):
        check("{}", "none", check_files=["log"])
    assert (tmp_path / "log").read_bytes() == before


def test_what_varies_is_left_out_and_the_rest_is_still_compared(check):
    result = check("sh", "-c", "echo $$; echo $$ >pid; {} one log", check_files=["pid", "log"]).check
    assert (result.varying, result.compared) == (["standard output", "file pid"], ["exit status", "file log"])
    assert result.blamed == ["second"]


@pytest.mark.parametrize("steady_runs", [2, 3, 5])
def test_output_that_starts_to_vary_later_blames_no_function(steady_runs, check):
    result = check("sh", "-c", f"echo >>runs; {{}} none; [ $(wc -l <runs) -le {steady_runs} ] || echo late").check
    assert not result.blamed and result.varying == (["standard output"] if steady_runs < 4 else [])


@pytest.mark.parametrize("script", ["{} none; echo $$", "{} none >/dev/null"])
def test_the_summary_says_when_only_the_status_was_compared(script, app, cli, tmp_path):
    assert (
        "only the exit status" in cli("optimize", app, "-o", tmp_path / "o", "--check", "--", "sh", "-c", script).stdout
    )


@pytest.mark.parametrize("source", ["file", "pipe", "endless pipe"])
def test_every_run_gets_the_same_input(source, app, cli, tmp_path):
    (tmp_path / "input").write_text("skipped, then some text")
    with (tmp_path / "input").open("rb", buffering=0) as file, subprocess.Popen("yes", stdout=subprocess.PIPE) as yes:
        file.seek(9)
        options = {"file": {"stdin": file}, "pipe": {"input": "text"}, "endless pipe": {"stdin": yes.stdout}}[source]
        result = cli("optimize", app, "-o", tmp_path / "o", "--check", "--json", "--", "{}", "input", **options)
    report = json.loads(result.stdout)["check"]
    assert report["blamed"] == ["second"] and not report["varying"] and len(result.stderr.split()) == 1


@pytest.mark.parametrize(
    ("script", "has_profile", "cause"),
    [
        ("true", False, "never ran"),
        ("cat {} >/dev/null", False, "never ran"),
        ("cat {} >/dev/null", True, "never ran"),
        ("[ -e done ] || {} none >done", True, "never ran .* again"),
        ("{} none; exit 3", False, "status 3 with .* itself"),
        ("{} none; cksum <{}", True, "Whichever function"),
    ],
)
def test_what_cannot_be_checked_is_not_written(script, has_profile, cause, profile, check, tmp_path):
    with pytest.raises(hotfold.HotfoldError, match=cause):
        check("sh", "-c", script, profiles=[profile] * has_profile)
    assert not (tmp_path / "fast").exists()


def test_past_the_bound_on_runs_nothing_is_written(check, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "MAX_RUNS", 7)
    with pytest.raises(hotfold.HotfoldError, match="still behaves differently"):
        check("sh", "-c", "echo >>runs; {} two")
    assert (tmp_path / "runs").read_text() == "\n" * 7 and not (tmp_path / "fast").exists()


def test_autotuning_and_an_expected_failure_keep_the_blame(app, check, tmp_path, monkeypatch):
    monkeypatch.setattr(autotune, "_ROUNDS", 2)
    result = check("sh", "-c", "{} one; exit 3", autotune=True, ignore_failure=True)
    assert result.check.blamed == ["second"] and result.notes[0].startswith("Autotuning kept")
    assert behaviour(tmp_path / "fast", "one") == behaviour(app, "one")


@pytest.mark.parametrize("command", [["{}", "crash"], ["sh", "-c", "{} crash; exit $?"]])
def test_a_signal_in_plain_training_points_to_the_check(command, app, tmp_path):
    with pytest.raises(hotfold.HotfoldError, match=r"SIGABRT.*hotfold.* may be the cause.*--check"):
        hotfold.optimize(app, tmp_path / "fast", command)
