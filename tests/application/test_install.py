"""`app install`, `uninstall` and `status`, always under a root of the test's own."""

import fcntl
import itertools
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from application.deployed import make_folder, put, snapshot, states
from confinement import CONTAINER, denying
from fit import tools

import hotfold
from hotfold import HotfoldError, app_status, install_app, uninstall_app
from hotfold.application.contents import contents_of
from hotfold.application.record import saved_original

TOOL, LINK, LIBRARY = "/usr/bin/tool", "/usr/lib/tool-core/tool", "/usr/lib/libtool.so.1"
OUTPUTS = {TOOL: b"fast tool", LIBRARY: b"fast library"}
ORIGINALS = {TOOL: b"tool", LINK: b"tool", LIBRARY: b"library"}
INSTALLED = {**OUTPUTS, LINK: b"fast tool"}
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
STORE = "var/lib/hotfold"


def access_list(user):
    rows = (1, 7, -1), (2, 5, user), (4, 5, -1), (0x10, 5, -1), (0x20, 5, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *row) for row in rows)


def make_root(root):
    tool, _ = put(root / TOOL[1:], b"tool"), put(root / LIBRARY[1:], b"library", 0o644)
    for folder in ("usr/lib/tool-core", "var/lib"):
        (root / folder).mkdir(parents=True)
    os.link(tool, root / LINK[1:])
    return root


@pytest.fixture
def root(tmp_path):
    return make_root(tmp_path / "my root")


@pytest.fixture
def folder(tmp_path, root):
    return make_folder(tmp_path / "my app", OUTPUTS, root)


def held(root):
    return {name: (root / name[1:]).read_bytes() for name in ORIGINALS if (root / name[1:]).exists()}


def refreshed(folder, root, outputs, **options):
    originals = {name: contents_of(saved_original(name, root)) for name in outputs}
    return make_folder(folder, outputs, root, originals=originals, **options)


def test_a_round_trip_keeps_everything_but_the_bytes(cli, root, folder):
    tool = root / TOOL[1:]
    if os.geteuid() == 0:
        os.chown(tool, 12, 34)
        os.setxattr(tool, "security.capability", CAPABILITY)
    os.setxattr(tool, "user.origin", b"\0\xff")
    os.setxattr(tool, "system.posix_acl_access", access_list(os.geteuid()))
    os.setxattr(root / "usr/lib", "system.posix_acl_default", access_list(os.geteuid()))
    tool.chmod(0o6755)
    before, folder_before = snapshot(root), snapshot(folder)

    def command(name):
        options = {"cwd": folder.parent, "preexec_fn": denying(CONTAINER)}
        return json.loads(cli("app", name, folder.name, "--root", root.name, "--json", **options).stdout)

    assert command("install")["replaced"] == [TOOL, LINK, LIBRARY]
    after = snapshot(root)
    for name, data in INSTALLED.items():
        assert after[name[1:]] == [*before[name[1:]][:3], data, *before[name[1:]][4:]]
    saved = list((root / STORE).iterdir())
    assert len(saved) == 3 and not any(path.stat().st_mode & 0o7111 or ".so" in path.name for path in saved)
    assert [file["state"] for file in command("status")["files"]] == ["skipped", "installed", "installed"]
    assert install_app(folder, root).replaced == [] and snapshot(root) == after
    assert command("uninstall")["restored"] == [TOOL, LINK, LIBRARY]
    assert uninstall_app(folder, root).restored == []
    assert (snapshot(root), snapshot(folder)) == (before, folder_before)


def test_a_root_without_var_is_left_as_it_was(root, folder):
    shutil.rmtree(root / "var")
    before = snapshot(root)
    install_app(folder, root)
    assert held(root) == INSTALLED
    uninstall_app(folder, root)
    assert snapshot(root) == before


def test_the_saved_copy_of_a_private_file_is_private(root, folder):
    (root / "usr/bin").chmod(0o700)
    install_app(folder, root)
    assert [saved_original(name, root).stat().st_mode & 0o777 for name in (TOOL, LIBRARY)] == [0o600, 0o644]


def test_links_never_lead_out_of_the_root(tmp_path, root):
    outside = put(tmp_path / "outside/lib.so", b"library")
    inside = put(root / str(outside)[1:], b"library")
    (root / "lib").symlink_to(outside.parent)
    (root / "up").symlink_to(f"../../../../../../../../../..{outside.parent}")
    shutil.rmtree(root / "var/lib")
    (root / "var/lib").symlink_to(outside.parent)
    before = snapshot(outside.parent)
    for name in ("/lib/lib.so", "/up/lib.so"):
        folder = make_folder(tmp_path / "app", {name: b"fast"}, root)
        install_app(folder, root)
        assert inside.read_bytes() == b"fast" and snapshot(outside.parent) == before
        uninstall_app(folder, root)
        assert inside.read_bytes() == b"library"


def test_a_stale_file_is_not_installed_even_with_its_size_and_time(cli, root, folder):
    library = root / LIBRARY[1:]
    status = library.stat()
    library.write_bytes(b"LIBRARY")
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert f"stale      {LIBRARY}: it has changed" in cli("app", "status", folder, "--root", root, status=1).stdout
    assert f"{LIBRARY} is stale and was left out" in cli("app", "install", folder, "--root", root).stderr
    assert held(root) == {**INSTALLED, LIBRARY: b"LIBRARY"}
    library.unlink()
    assert states(install_app(folder, root)) == {TOOL: "installed", LIBRARY: "stale"} and not library.exists()


@pytest.mark.parametrize("name", ORIGINALS)
@pytest.mark.parametrize("removed", [False, True])
def test_an_upgrade_wins_over_uninstall(root, folder, name, removed):
    install_app(folder, root)
    put(root / name[1:], b"newer")
    expected = {**ORIGINALS, name: b"newer"}
    if removed:
        (root / name[1:]).unlink()
        del expected[name]
    assert uninstall_app(folder, root).changed == [name]
    assert held(root) == expected and not (root / STORE).exists()


def test_uninstall_keeps_a_later_chmod_and_a_later_link(root, folder):
    install_app(folder, root)
    (root / TOOL[1:]).chmod(0o700)
    os.link(root / TOOL[1:], root / "later")
    uninstall_app(folder, root)
    assert (root / "later").samefile(root / LINK[1:]) and (root / "later").stat().st_mode & 0o777 == 0o700
    assert held(root) == ORIGINALS


def test_hard_links_that_each_have_an_output_stay_one_file(tmp_path, root):
    folder, before = make_folder(tmp_path / "app", {TOOL: b"first", LINK: b"second"}, root), snapshot(root)
    assert states(install_app(folder, root)) == {TOOL: "installed", LINK: "installed"}
    assert (root / TOOL[1:]).samefile(root / LINK[1:])
    uninstall_app(folder, root)
    assert snapshot(root) == before


def test_a_refreshed_folder_replaces_its_older_install(root, folder):
    before = snapshot(root)
    install_app(folder, root)
    refreshed(folder, root, {TOOL: b"faster tool"})
    assert states(app_status(folder, root)) == {TOOL: "optimized"}
    assert install_app(folder, root).restored == [LIBRARY]
    assert held(root) == {TOOL: b"faster tool", LINK: b"faster tool", LIBRARY: b"library"}
    uninstall_app(folder, root)
    assert snapshot(root) == before


def test_uninstall_after_a_refresh_or_the_loss_of_the_folder(cli, root, folder):
    before = snapshot(root)
    install_app(folder, root)
    uninstall_app(make_folder(folder, {}, root), root)
    assert snapshot(root) == before
    install_app(make_folder(folder, OUTPUTS, root), root)
    shutil.rmtree(folder)
    cli("app", "uninstall", "--root", root, status=2)
    cli("app", "uninstall", "--all", "--root", root)
    assert snapshot(root) == before


def test_an_upgrade_can_be_optimized_and_installed_in_its_turn(root, folder):
    install_app(folder, root)
    put(root / LIBRARY[1:], b"library 2", 0o644)
    make_folder(folder, {LIBRARY: b"fast library 2"}, root)
    assert install_app(folder, root).replaced == [LIBRARY]
    assert len(list((root / STORE).glob("*.original"))) == 1
    uninstall_app(folder, root)
    assert held(root) == {**ORIGINALS, LIBRARY: b"library 2"}


@pytest.mark.parametrize("output", [b"fast library", b"another library"])
@pytest.mark.parametrize("order", [1, -1])
def test_two_folders_share_a_file(tmp_path, root, folder, output, order):
    other, before = make_folder(tmp_path / "other", {LIBRARY: output}, root, identity="two"), snapshot(root)
    install_app(folder, root)
    install_app(other, root)
    assert held(root) == {**INSTALLED, LIBRARY: output}
    for each in (folder, other)[::order]:
        assert "installed" not in states(uninstall_app(each, root)).values()
    assert snapshot(root) == before


def test_a_damaged_output_is_never_installed_or_exported(tmp_path, root, folder):
    before = snapshot(root)
    (folder / "root" / LIBRARY[1:]).write_bytes(b"fast librarx")
    for attempt in (lambda: install_app(folder, root), lambda: hotfold.export_app(folder, tmp_path / "layer", root)):
        with pytest.raises(HotfoldError, match=r"libtool\.so\.1 is missing or damaged"):
            attempt()
    assert snapshot(root) == before and not (tmp_path / "layer").exists()
    assert states(app_status(folder, root))[LIBRARY] == "stale"


def test_a_damaged_original_is_never_restored(root, folder):
    install_app(folder, root)
    saved_original(TOOL, root).write_bytes(b"too")
    with pytest.raises(HotfoldError, match="reinstall its package"):
        uninstall_app(folder, root)
    assert held(root) == {**INSTALLED, LIBRARY: b"library"}


def test_uninstall_says_that_a_layer_saved_no_originals(root, folder):
    put(root / LIBRARY[1:], b"fast library")
    with pytest.raises(HotfoldError, match="came from a layer"):
        uninstall_app(folder, root)


def test_uninstalling_all_does_not_pass_over_another_users_install(cli, root, folder):
    install_app(folder, root)
    (root / "var/lib/hotfold").chmod(0o555)
    run = cli("app", "uninstall", "--all", "--root", root, status=1, preexec_fn=denying((), unprivileged=True))
    assert f"is still installed; uninstall as the user who owns {root}/var/lib/hotfold." in run.stderr


def test_a_record_of_version_1_still_uninstalls(root, folder):
    before = snapshot(root)
    install_app(folder, root)
    shutil.copy(Path(__file__).with_name("samples") / "installed.json", root / STORE)
    uninstall_app(None, root)
    assert snapshot(root) == before


def test_the_default_root(root, folder):
    shutil.copytree(folder, root / "app")
    script = """import os
from hotfold import install_app
from hotfold.application.record import saved_original
os.chroot(".")
install_app("/app")
print(saved_original("/usr/bin/tool").read_text(), saved_original("/app/manifest.json"))"""
    assert tools.run("unshare", "-r", sys.executable, "-c", script, cwd=root).stdout == "tool None\n"
    assert held(root) == INSTALLED


def test_a_running_program_can_be_replaced(tmp_path, root):
    data = Path(shutil.which("cat")).read_bytes()
    folder = make_folder(tmp_path / "app", {"/cat": data + b"fast"}, put(root / "cat", data).parent)
    with subprocess.Popen([root / "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert install_app(folder, root).replaced == ["/cat"]
        assert process.communicate(b"alive")[0] == b"alive"


def test_a_full_disk_changes_nothing(tmp_path, root):
    make_folder(tmp_path / "app", {TOOL: b"fast tool", LIBRARY: bytes(1 << 20)}, root)
    (tmp_path / "small").mkdir()
    script = """mount -t tmpfs -o size=256k none small; cp -a 'my root'/. small
        hotfold app install app --root small && exit 1; cp -a small after"""
    result = tools.run("unshare", "-rm", "sh", "-ec", script, cwd=tmp_path)
    assert "No space left on device" in result.stderr and snapshot(tmp_path / "after") == snapshot(root)


def killed_at(step, action):
    """Runs `action` in a child, which is killed just before its change number `step`. Returns whether it was."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    steps = itertools.count()
    changes = {f"os.{name}" for name in ("rename", "link", "remove", "mkdir", "rmdir", "chmod", "utime")}

    def watch(event, arguments):
        if (event in changes or (event == "open" and arguments[2] & os.O_CREAT)) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize(
    ("job", "then"),
    [("install", "install"), ("install", "upgrade"), ("uninstall", "uninstall"), ("refresh", "uninstall")],
)
def test_a_kill_at_any_step_loses_nothing(tmp_path, monkeypatch, job, then):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # A kill loses no cached write.
    seen = set()
    for step in itertools.count():
        root = make_root(tmp_path / f"root{step}")
        folder, before = make_folder(tmp_path / f"app{step}", OUTPUTS, root), snapshot(root)
        if job != "install":
            install_app(folder, root)
        if job == "refresh":
            refreshed(folder, root, {TOOL: b"faster tool"})
        action = uninstall_app if job == "uninstall" else install_app
        if not killed_at(step, lambda: action(folder, root)):  # noqa: B023
            break
        assert all(held(root)[name] in (ORIGINALS[name], INSTALLED[name], b"faster tool") for name in ORIGINALS)
        seen.add(tuple(held(root).values()))
        if then == "install":
            install_app(folder, root)
            assert held(root) == INSTALLED and (root / TOOL[1:]).samefile(root / LINK[1:])
            assert {name for name in snapshot(root) if not name.startswith(STORE)} == set(before)
        if then == "upgrade":
            put(root / LINK[1:], b"newer")
            before[LINK[1:]] = snapshot(root)[LINK[1:]]
        uninstall_app(folder, root)
        assert snapshot(root) == before, step
    assert len(seen) == 4  # Before, between and after the three renames.


def test_everything_is_on_disk_before_a_file_is_replaced(root, folder, monkeypatch):
    synced, replaced, rename = set(), [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))

    def checked_rename(source, target):
        assert os.stat(source).st_ino in synced
        if Path(target).parent != root / STORE:
            assert {path.stat().st_ino for path in (root / STORE, root / "var/lib", Path(target).parent)} <= synced
            replaced.append(target)
        rename(source, target)
        synced.discard(Path(target).parent.stat().st_ino)

    monkeypatch.setattr(os, "replace", checked_rename)
    install_app(folder, root)
    assert len(replaced) == 3 and {Path(path).parent.stat().st_ino for path in replaced} <= synced


def test_the_root_is_locked_while_files_change(root, folder, monkeypatch):
    refused, lock = [], os.open(root, os.O_RDONLY)

    def try_the_lock(_):
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        refused.append(True)

    monkeypatch.setattr(os, "fsync", try_the_lock)
    install_app(folder, root)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(lock)
    assert refused


@pytest.mark.parametrize("name", ["", "nowhere"])
def test_the_root_must_be_a_folder(cli, folder, name):
    assert "is not a folder" in cli("app", "status", folder, "--root", name, status=1).stderr
