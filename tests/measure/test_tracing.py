"""Commands under ptrace: breakpoints at function starts, and stand-ins where namespaces are denied."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from confinement import CONTAINER, MOUNT, NAMESPACES, PTRACE, denying
from elftools.elf.elffile import ELFFile
from rewriting import build_text, tool

from hotfold.measure import namespace
from hotfold.measure.keeper import Kept
from hotfold.measure.launch import Launch
from hotfold.measure.tracing.traps import EntryTraps
from hotfold.support.errors import HotfoldError

PROGRAMS = Path(__file__).parent / "programs"
LIBRARY = ("-shared", "-fPIC", "-DLIBRARY")


def compiled(output, source, *flags):
    tool("gcc", "-O2", PROGRAMS / source, "-o", output, *flags)
    return output


def run(launch, folder):
    with open(folder / "printed", "w+") as output:
        with Kept(launch, subprocess.DEVNULL, output, None, own_group=True) as child:
            status = child.wait().status
        output.seek(0)
        return status, output.read()


def function_offsets(path):
    with open(path, "rb") as stream:
        file = ELFFile(stream)
        table = file.get_section_by_name(".symtab") or file.get_section_by_name(".dynsym")
        functions = [each for each in table.iter_symbols() if each["st_info"]["type"] == "STT_FUNC" and each["st_size"]]
        return {each.name: next(file.address_offsets(each["st_value"])) for each in functions}


def armed(traps, path, folder):
    stand_in, offsets = folder / f"armed-{path.name}", function_offsets(path)
    stand_in.write_bytes(traps.arm(path, stand_in, path.read_bytes(), offsets.values()))
    stand_in.chmod(0o755)
    return stand_in, offsets


@pytest.fixture(params=["namespace", "ptrace"])
def either_way(request, monkeypatch):
    assert namespace.can_enter_namespace()
    monkeypatch.setattr(namespace, "can_enter_namespace", lambda: request.param == "namespace")


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    return compiled(folder / "entries", "entries.c"), compiled(folder / "plugin.so", "entries.c", *LIBRARY)


def test_breakpoints_find_what_ran_and_change_nothing(entries, either_way, tmp_path):
    libc = Path(tool("gcc", "-print-file-name=libc.so.6").strip()).resolve()
    traps = EntryTraps()
    files = {str(path): armed(traps, path, tmp_path) for path in (*entries, libc)}
    covers = {path: stand_in for path, (stand_in, _) in files.items()}
    assert run(Launch(list(map(str, entries)), covers=covers, watcher=traps), tmp_path) == (0, tool(*entries))
    ran = {name for path, (_, at) in files.items() for name, offset in at.items() if offset in traps.result()[path]}
    assert {"in_threads", "in_children", "in_library", "after_exec", "on_trap", "pthread_create", "execl"} <= ran
    assert not {"never", "never_in_library", "getpwnam"} & ran


def test_a_stand_in_that_the_command_copies_and_removes_still_runs(entries, tmp_path):
    traps = EntryTraps()
    stand_in, offsets = armed(traps, entries[0], tmp_path)
    script = f"cp {stand_in} copy && exec 3<copy && rm copy && /proc/self/fd/3"
    assert run(Launch(["sh", "-c", script], folder=tmp_path, watcher=traps), tmp_path) == (0, tool(entries[0]))
    assert offsets["after_exec"] in traps.result()[str(entries[0])]


@pytest.mark.parametrize("link", ["-pie", "-no-pie", "-static", "-static-pie"])
def test_a_covered_program_keeps_its_own_path(link, either_way, tmp_path):
    (folder := tmp_path / "a b").mkdir()
    is_static = "static" in link
    covers = {folder / "libwho.so": tmp_path / "2.so", folder / "who": tmp_path / "2"}
    for number, (library, program) in enumerate([covers, covers.values()], 1):
        compiled(library, "whoami.c", *LIBRARY, f"-DBUILD={number}")
        linking = [] if is_static else ["-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{folder}", "-lwho"]
        compiled(program, "whoami.c", link, f"-DBUILD={number}", *linking)
    (folder / "script").write_text("#!./link\n")
    (folder / "script").chmod(0o755)
    (folder / "link").symlink_to("who")
    command, before = ["sh", "-c", "./who 'x y'; ./script"], {path: path.read_bytes() for path in covers}
    plain = tool(*command, cwd=folder)
    old, new = ("1 0 1|", "2 0 1|") if is_static else ("1 1 1|", "2 2 1|")
    assert plain.count(old) == 2
    launch = Launch(command, folder=folder, covers={str(path): each for path, each in covers.items()})
    assert run(launch, tmp_path) == (0, plain.replace(old, new))
    assert {path: path.read_bytes() for path in covers} == before


def test_signals_statuses_and_stops_pass_through(tmp_path):
    script = """
        trap 'echo caught' USR1; kill -USR1 $$
        sh -c 'kill -STOP $$; echo continued' &
        until grep -qi '^State:.t' /proc/$!/status && sleep 0.05 && grep -qi '^State:.t' /proc/$!/status; do :; done
        echo stopped
        while kill -CONT $! 2>/dev/null; do sleep 0.01; done
        yes | head -1
        kill -TERM $$
    """
    printed = "caught\nstopped\ncontinued\ny\n"
    assert run(Launch(["sh", "-c", script], watcher=EntryTraps()), tmp_path) == (-signal.SIGTERM, printed)


def test_an_ignored_signal_does_not_interrupt_a_wait(tmp_path):
    text = """
        #include <sys/epoll.h>
        #include <unistd.h>
        int main(void) {
            struct epoll_event event;
            if (!fork()) return usleep(20000);
            return epoll_wait(epoll_create(1), &event, 1, 200);
        }"""
    build_text(tmp_path / "waits", text)
    assert run(Launch([str(tmp_path / "waits")], watcher=EntryTraps()), tmp_path) == (0, "")


def test_a_traced_command_that_cannot_start_is_named(tmp_path):
    with pytest.raises(HotfoldError, match=r"Cannot run .*missing: No such file"):
        run(Launch([str(tmp_path / "missing")], watcher=EntryTraps()), tmp_path)


def test_closing_ends_traced_daemons(tmp_path):
    note = tmp_path / "pid"
    script = f"setsid sh -c 'echo $$ > {note}.new; mv {note}.new {note}; exec sleep 600' & wait"
    with Kept(Launch(["sh", "-c", script], watcher=EntryTraps()), subprocess.DEVNULL, None, None, own_group=True):
        while not note.exists():
            time.sleep(0.01)
    assert not os.path.exists(f"/proc/{note.read_text().strip()}")


@pytest.mark.parametrize(("denied", "unprivileged"), [(CONTAINER, True), (MOUNT, False)])
def test_optimize_needs_no_namespace(denied, unprivileged, entries, cli, tmp_path):
    program = Path(shutil.copy(entries[0], tmp_path))
    # As a build tool does, the command links the program anew.
    command = ["sh", "-c", "cp entries new && mv new entries && ./entries"]
    options = {"cwd": tmp_path, "preexec_fn": denying(denied, unprivileged)}
    assert "Checked:" in cli("optimize", program, "-o", "fast", "--check", "--", *command, **options).stdout
    assert program.read_bytes() == entries[0].read_bytes()


def test_without_namespaces_and_ptrace_the_way_out_is_named(entries, cli, tmp_path):
    options = {"status": 1, "preexec_fn": denying(NAMESPACES | PTRACE)}
    result = cli("optimize", entries[0], "-o", tmp_path / "fast", "--", entries[0], **options)
    assert "denies both" in result.stderr and "{}" in result.stderr
