"""Training leaves the user's files and processes as a plain run would, and keeps its counts."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from rewriting import behaviour, build_text, entries, reasons, tool

import hotfold
from hotfold.jobs import autotune
from hotfold.measure.keeper import Kept

SOURCE = """
#include <stdlib.h>
__attribute__((noipa)) int work(int x) { return x % 3 ? x : 0; }
int main(int count, char **words) { return work(count > 1 ? atoi(words[1]) : 0); }
"""
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_text(tmp_path_factory.mktemp("built") / "app", SOURCE)


@pytest.fixture
def app(built, tmp_path, monkeypatch):
    (tmp_path / "my build").mkdir()
    monkeypatch.chdir(tmp_path / "my build")
    return Path(shutil.copy2(built, "app")).resolve()


def calls(app, script):
    result = hotfold.record(app, app.parents[1] / "counts", ["sh", "-ec", script])
    assert result.training_status == 0
    return entries(result.profile, app)["work"]


def tree(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("temporary", ["/tmp", "/dev/shm"])
@pytest.mark.parametrize(
    "edits",
    [
        "echo new >fresh; echo more >>a; mkdir -p made/deep; echo x >made/deep/x; ln -s a link; echo up >../above",
        "echo new >part; mv part a",
        "mv b c; mv a b; echo new >a",
        "mv a t; mv b a; mv t b",
        "mv a old/a.1; echo new >a",
        "mkdir made; mv a old made; mkdir old",
    ],
)
def test_edits_beside_the_program_reach_the_real_folder(edits, temporary, built, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", temporary)
    plain, trained = (tmp_path / name / "bin" for name in ("plain", "trained"))
    for folder in (plain, trained):
        (folder / "old").mkdir(parents=True)
        shutil.copy(built, folder)
        for name in ("a", "b", "old/kept"):
            (folder / name).write_text(name)
    tool("sh", "-ec", edits, cwd=plain)
    hotfold.record(trained / "app", tmp_path / "counts", ["sh", "-ec", f'{{}}; cd "$(dirname {{}})"; {edits}'])
    assert tree(trained.parent) == tree(plain.parent)


def test_timed_copies_keep_what_they_write_beside_themselves(app, monkeypatch):
    monkeypatch.setattr(autotune, "_ROUNDS", 2)
    command = ["sh", "-c", '"$0"; cd "${0%/*}"; mktemp result.XXXXXX >>log', "{}"]
    hotfold.record(app, "counts", ["{}"])
    for runs, job in (
        (7 + 2 * 7, lambda: hotfold.optimize(app, "fast", command, profiles="counts", autotune=True)),
        (3 + 2 * 3, lambda: hotfold.bench(app, "fast", command, rounds=2)),
    ):
        job()
        written = Path("log").read_text().split()
        assert len(written) == runs and all(map(os.path.exists, written))
        os.unlink("log")


@pytest.mark.parametrize(
    "replacing",
    [
        "rm app; ln saved app",
        "ln -f saved app",
        "rm app; cp saved app",
        "cp saved app",
        "cp app new; mv new app",
        "install saved app",
        "mv app away; mv away app",
    ],
)
def test_a_command_may_replace_the_program_by_the_same(replacing, app, built):
    shutil.copy2(app, "saved")
    assert calls(app, f"./app; {replacing}; ./app; ./app") == 3
    assert app.read_bytes() == Path("saved").read_bytes() == built.read_bytes()


@pytest.mark.parametrize("replacing", ["cp /bin/true app", "rm app; cp /bin/true app"])
def test_a_rebuild_is_kept_and_nothing_stale_is_written(replacing, app):
    with pytest.raises(hotfold.HotfoldError, match="rebuilt"):
        hotfold.optimize(app, "fast", ["sh", "-ec", f"./app; {replacing}; ./app"])
    assert app.read_bytes() == Path("/bin/true").read_bytes() and not os.path.exists("fast")


@pytest.mark.parametrize("is_library", [False, True])
def test_a_command_that_only_runs_the_program_is_under_no_filter(is_library, tmp_path):
    source = "#include <sys/prctl.h>\nint NAME(void) { return prctl(PR_GET_SECCOMP); }"
    binary = host = build_text(tmp_path / "app", source.replace("NAME", "main"))
    if is_library:
        binary = build_text(tmp_path / "libmode.so", source.replace("NAME", "mode"), "gcc -O2 -shared -fPIC")
        host = build_text(tmp_path / "host", "int mode(void); int main(void) { return mode(); }", f"gcc {binary}")
    assert hotfold.record(binary, tmp_path / "counts", [host]).training_status == behaviour(host)[0]
    assert hotfold.record(binary, tmp_path / "counts", ["sh", "-c", host]).training_status == 2


def test_no_counting_copy_stays_among_the_users_files(app):
    Path("made").touch()
    assert calls(app, "[ made -nt app ]; install -D app stage/bin/app; install -s app small; stage/bin/app") == 1
    assert Path("stage/bin/app").read_bytes() == Path("small").read_bytes() == app.read_bytes()


def test_a_failed_recording_replaces_no_profile(app):
    hotfold.record(app, "counts", ["{}"])
    good = Path("counts").read_bytes()
    assert [hotfold.record(app, "counts", ["{}", "1"]).profile for _ in "12"] == ["counts.failed", "counts.failed2"]
    assert Path("counts").read_bytes() == good and entries("counts.failed", app)["work"] == 1


def test_an_interrupted_recording_keeps_the_earlier_profile_too(app, cli):
    Path("counts").write_text("earlier")
    script = "{}; kill -INT $PPID; exec sleep 60"
    cli("record", app, "-o", "counts", "--", "sh", "-c", script, status=130)
    assert Path("counts.previous").read_text() == "earlier" and entries("counts", app)["work"] == 1


def test_an_interrupt_while_the_command_starts_loses_no_counts(app, monkeypatch):
    def interrupted(_):
        eventually(Path("ran").exists)
        raise KeyboardInterrupt

    monkeypatch.setattr(Kept, "_receive", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hotfold.record(app, "counts", ["sh", "-c", "{}; touch ran; exec sleep 60"])
    assert entries("counts", app)["work"] == 1


def test_lone_strings_and_iterators_are_taken_as_meant(app):
    hotfold.record(app, "counts", iter(["{}"]))
    assert "--skip" in reasons(hotfold.optimize(app, "fast", profiles="counts", skip="work"))["work"]
    assert hotfold.optimize(app, "fast", profiles=Path().glob("count*"), only="work").functions_rewritten == 1
    assert hotfold.merge_profiles(iter(["counts"]), "sum") == hotfold.merge_profiles("counts", "sum") == []
    assert hotfold.write_report(app, "sum", "page.html").functions_rewritten
    with pytest.raises(hotfold.HotfoldError, match="words separately"):
        hotfold.record(app, "counts", "{} 3")


def on_small_disk(options, app):
    script = f'mkdir small; mount -t tmpfs -o {options} none small; TMPDIR=$PWD/small exec "$@"'
    words = sys.executable, "-m", "hotfold", "record", app, "-o", "counts", "--", "{}"
    return behaviour("unshare", "-rm", "sh", "-ec", script, "sh", *words)


def test_a_temporary_folder_where_nothing_may_run_is_passed_over(app):
    assert on_small_disk("noexec", app)[0] == 0 and entries("counts", app)["work"] == 1


def test_a_full_temporary_folder_is_named_as_the_cause(app):
    hotfold.instrument(app, "counting", "unused")
    status, _, error = on_small_disk(f"size={os.path.getsize('counting') + 12000}", app)
    assert status == 1 and b"set TMPDIR to a folder with room" in error


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's commands can change user")
@pytest.mark.parametrize("has_placeholder", [True, False])
def test_a_command_that_changes_user_is_counted_and_gains_no_rights(has_placeholder, built, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        app = shutil.copy(built, folder)
        script = (
            '"$0"; test ! -w "$0"; test ! -w "${0%/*}"; for each in /tmp/hotfold-????????; do test ! -r $each; done'
        )
        command = [*NOBODY.split(), "sh", "-ec", script, "{}" if has_placeholder else app]
        assert hotfold.record(app, tmp_path / "counts", command).training_status == 0
    assert entries(tmp_path / "counts", built)["work"] == 1


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("flags", [[], ["--check"]])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_commands_processes_end_with_hotfold(number, flags, app, tmp_path):
    script = "{}; setsid sleep 300 & echo $$ $! >part; mv part started; sleep 300"
    words = sys.executable, "-m", "hotfold", "optimize", app, "-o", "fast", *flags, "--", "sh", "-c", script
    with subprocess.Popen(words, env={**os.environ, "TMPDIR": str(tmp_path)}) as job:
        eventually(Path("started").exists)
        job.send_signal(number)
    eventually(lambda: not any(os.path.exists(f"/proc/{each}") for each in Path("started").read_text().split()))
    assert number == signal.SIGKILL or not list(tmp_path.glob("hotfold-*"))
