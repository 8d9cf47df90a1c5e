"""`app run`."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from application.deployed import make_folder, put, snapshot
from confinement import MOUNT, NAMESPACES, denying
from fit import tools

import hotfold
from hotfold.application import contents
from hotfold.application.status import find_covers, write_stamps

HOTFOLD = [sys.executable, "-m", "hotfold"]
AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
SLOW, FAST = b"#!/bin/sh\necho slow\n", b"#!/bin/sh\necho fast\n"


@pytest.fixture
def tool(tmp_path):
    return put(tmp_path / "bin/tool", SLOW)


@pytest.fixture
def folder(tmp_path, tool):
    return make_folder(tmp_path / "my app", {tool: FAST})


def run(folder, *command, before=(), **options):
    return tools.run(*before, *HOTFOLD, "app", "run", folder, "--", *command, **options)


@pytest.mark.parametrize("before", [[], AS_A_USER])
def test_only_the_command_sees_the_files_by_any_of_their_names(tmp_path, tool, before):
    os.link(tool, tmp_path / "link")
    folder = make_folder(tmp_path / "made", {tool: FAST}).rename(tmp_path / "my app")
    unchanged = snapshot(tmp_path)
    result = run(folder.name, "sh", "-c", "bin/tool; ./link; echo x >> bin/tool", before=before, cwd=tmp_path, status=2)
    assert result.stdout == "fast\nfast\n" and "Read-only" in result.stderr
    assert snapshot(tmp_path) == unchanged


def test_the_command_starts_as_it_would_alone(folder):
    # In the C locale Python changes its environment.
    script = "cat /proc/$$/environ; grep ^Sig[IB] /proc/self/status; ls /proc/$$/fd; echo $PPID; printf '%s|' \"$@\""
    command = ["sh", "-c", script, "sh", "--", "--help", "", b"\xff"]

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.close(0)

    with open(os.devnull) as extra:
        environment = {b"PATH": os.environb[b"PATH"], b"ODD": b"\xff\n"}
        options = {"env": environment, "preexec_fn": prepare, "pass_fds": [extra.fileno()]}
        alone = subprocess.check_output(command, **options)
        assert subprocess.check_output([*HOTFOLD, "app", "run", folder, "--", *command], **options) == alone


def test_status_signals_and_terminal_pass_through(folder):
    run(folder, "sh", "-c", "exit 42", status=42)
    run(folder, "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    ours, theirs = pty.openpty()
    assert run(folder, "tty", stdin=theirs).stdout.strip() == os.ttyname(theirs)
    os.close(ours)
    os.close(theirs)


def test_a_command_that_cannot_run(cli, tmp_path, folder):
    assert run(folder, "no-such", status=127).stderr == "hotfold: Cannot run no-such: No such file or directory.\n"
    assert "Permission denied" in run(folder, put(tmp_path / "text", b"", 0o644), status=126).stderr
    assert "has no manifest.json" in run(tmp_path, "true", status=1).stderr
    cli("app", "run", folder, "--", status=2)


def test_the_dashes_may_be_left_out(cli, folder, tool):
    assert cli("app", "run", folder, tool).stdout == "fast\n"


def test_the_start_loads_no_large_package(folder):
    loaded = run(folder, "true", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "hotfold.application.covering" in loaded and not {"typer", "rich", "numpy"} & set(loaded)


@pytest.mark.parametrize("changed", ["original", "output"])
def test_a_change_that_keeps_size_and_time_is_seen(folder, tool, changed):
    write_stamps(folder)
    path = tool if changed == "original" else folder / "root" / str(tool)[1:]
    status = path.stat()
    path.write_bytes(b"#!/bin/sh\necho next\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    result = run(folder, tool)
    assert result.stdout == {"original": "next\n", "output": "slow\n"}[changed]
    assert f"{tool} is stale and was left out" in result.stderr


def test_unchanged_files_are_read_once(tmp_path, tool, monkeypatch):
    folder, hashed, real_hash = make_folder(tmp_path / "app", {tool: bytes(5 << 20)}), [], contents.Digests._hash
    write_stamps(folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    monkeypatch.setattr(contents.Digests, "_hash", lambda self, path: hashed.append(path) or real_hash(self, path))
    monkeypatch.setattr(contents, "SETTLED_NS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert find_covers(folder).usable and not hashed
    assert find_covers(copy).usable and find_covers(copy).usable and len(hashed) == 1
    (folder / "stamps.json").write_text('{"damaged": 1}')
    assert find_covers(folder).usable


def test_a_file_that_was_just_written_gets_no_stamp(tool, monkeypatch):
    monkeypatch.setattr(contents.time, "time_ns", lambda: tool.stat().st_ctime_ns + 1_000_000)
    digests = contents.Digests()
    assert digests.of(tool) == digests.of(tool) and digests.hashed_bytes == 2 * len(SLOW)


@pytest.mark.parametrize("before", [[], AS_A_USER])
def test_a_folder_that_lost_its_modes_or_is_mounted_noexec(tmp_path, folder, tool, before):
    (tmp_path / "mount").mkdir()
    script = f"""mount -t tmpfs -o noexec,nosuid none mount; cp -a 'my app' mount/app
        {" ".join(before)} hotfold app run mount/app -- bin/tool"""
    assert tools.run("unshare", "-rm", "sh", "-ec", script, cwd=tmp_path).stdout == "fast\n"
    (folder / "root" / str(tool)[1:]).chmod(0o600)
    script = 'bin/tool; stat -c %a bin/tool; ls "my app/root$PWD/bin"'
    assert run(folder, "sh", "-c", script, before=before, cwd=tmp_path).stdout == "fast\n755\ntool\n"


def test_set_id_files(folder, tool):
    tool.chmod(0o4755)
    script = f"{tool}; stat -c %a {tool}"
    assert run(folder, "sh", "-c", script, before=["unshare", "-r"]).stdout == "fast\n4755\n"
    assert "is set-ID or has capabilities" in run(folder, tool, before=AS_A_USER, status=1).stderr


def test_runs_nest(tmp_path, folder, tool):
    other = make_folder(tmp_path / "other", {put(tmp_path / "second", SLOW): FAST})
    inner = [*HOTFOLD, "app", "run", folder, "--", *HOTFOLD, "app", "run", other, "--"]
    result = run(folder, *inner, "sh", "-c", "bin/tool; ./second", cwd=tmp_path, before=AS_A_USER)
    assert (result.stdout, result.stderr) == ("fast\nfast\n", "")


def test_uninstall_does_not_take_a_cover_for_an_upgrade(tmp_path, folder, tool):
    installed = make_folder(tmp_path / "installed", {"/tool": b"other"}, tool.parent)
    hotfold.install_app(installed, tool.parent)
    make_folder(folder, {tool: FAST})
    result = run(folder, *HOTFOLD, "app", "uninstall", installed, "--root", tool.parent, status=1)
    assert "is a mount point" in result.stderr
    hotfold.uninstall_app(installed, tool.parent)
    assert tool.read_bytes() == SLOW


def test_later_mounts_come_in_and_ours_stay_in(tmp_path, folder):
    script = """mount --make-rshared /; mkdir later; mkfifo started mounted
        hotfold app run 'my app' -- sh -c 'echo > started; cat mounted later/file; bin/tool' &
        cat started; bin/tool; mount -t tmpfs none later; echo seen > later/file; echo > mounted; wait"""
    assert tools.run("unshare", "-rm", "sh", "-ec", script, cwd=tmp_path).stdout.split() == ["slow", "seen", "fast"]


@pytest.mark.parametrize("calls", [NAMESPACES, MOUNT])
def test_without_namespaces_it_says_what_works(folder, tool, calls):
    result = run(folder, tool, preexec_fn=denying(calls), status=1)
    assert result.stdout == "" and "app install" in result.stderr and "app export" in result.stderr


def test_the_python_function_leaves_its_caller_alone(tmp_path, folder, tool):
    namespace = os.readlink("/proc/self/ns/mnt")
    with open(tmp_path / "output", "w") as output:
        result = hotfold.run_app(folder, ["sh", "-c", f"{tool}; exit 3"], stdout=output)
    assert (result.status, result.stale, (tmp_path / "output").read_text()) == (3, [], "fast\n")
    assert os.readlink("/proc/self/ns/mnt") == namespace and tool.read_bytes() == SLOW
    with pytest.raises(hotfold.HotfoldError, match="Cannot run no-such"):
        hotfold.run_app(folder, ["no-such"])
    script = f"import hotfold\ntry: hotfold.run_app({str(folder)!r}, ['true'])\nexcept Exception as error: print(error)"
    assert "app install" in tools.run(sys.executable, "-c", script, preexec_fn=denying(NAMESPACES)).stdout
