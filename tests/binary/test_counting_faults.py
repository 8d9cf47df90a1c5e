"""Counting copies in sandboxes, and with profiles that go wrong."""

import os
import pty
import struct
import subprocess
from pathlib import Path

import pytest
from rewriting import behaviour, build, build_text, entries, tool

import hotfold
from hotfold.profile import places, storage

pytestmark = pytest.mark.usefixtures("spares")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.mark.parametrize(("link", "only"), [("-pie", []), ("-no-pie", ["work"]), ("-static", ["work"])])
def test_a_filter_kills_neither_a_child_nor_a_first_count(link, only, tmp_path):
    program = build(tmp_path / "app", "sandbox.c", f"gcc -O2 -DWHOLE {link}")
    hotfold.instrument(program, tmp_path / "counting", tmp_path / "counts", only=only)
    assert behaviour(tmp_path / "counting") == behaviour(program) == (0, b"", b"")
    assert entries(tmp_path / "counts", program)["work"] == 2


@pytest.mark.parametrize("link", ["", "-nostartfiles"])
def test_a_library_counts_though_it_first_runs_under_its_hosts_filter(link, tmp_path):
    library = build(tmp_path / "original.so", "sandbox.c", f"gcc -O2 -DLIBRARY -shared -fPIC {link}")
    hotfold.instrument(library, tmp_path / "libwork.so", tmp_path / "counts", only=["work"])
    host = build(tmp_path / "host", "sandbox.c", f"gcc -O2 {tmp_path / 'libwork.so'}")
    assert behaviour(host) == (0, b"", b"")
    assert entries(tmp_path / "counts", library)["work"] == 2


@pytest.fixture
def pair(tmp_path):
    """A program that calls its library once for each line, and the counting copies of both."""
    library = build(tmp_path / "original.so", "sandbox.c", "gcc -O2 -DLIBRARY -shared -fPIC")
    hotfold.instrument(library, tmp_path / "libwork.so", tmp_path / "library counts")
    source = """#include <stdio.h>
        void work(void);
        int main(void) { while (getchar() > 0) work(), puts("done"), fflush(stdout); }
    """
    program = build_text(tmp_path / "app", source, f"gcc -O2 {tmp_path / 'libwork.so'}")
    hotfold.instrument(program, tmp_path / "counting", tmp_path / "counts")
    return program, library


def test_two_copies_in_a_process_both_count_under_one_name(pair, tmp_path):
    (program, library), shared = pair, tmp_path / "both [1]"
    for runs in (1, 2):
        tool(tmp_path / "counting", input="\n\n\n", env={"HOTFOLD_PROFILE": shared})
        assert (entries(shared, program)["main"], entries(shared, library)["work"]) == (runs, 3 * runs)
    assert hotfold.optimize(program, tmp_path / "fast", profiles=[shared]).profile_matched == 1
    hotfold.reset_profile(shared)
    assert [storage.read_profile(path).total for path in tmp_path.glob("both*")] == [0, 0]


def test_emptying_live_profiles_ends_nothing_and_the_next_run_fills_them(pair, tmp_path):
    with subprocess.Popen([tmp_path / "counting"], **PIPES) as server:
        for name in ("library counts", "counts", "counts"):
            print(file=server.stdin, flush=True)
            assert server.stdout.readline() == "done\n"
            os.truncate(tmp_path / name, 0)
    assert server.returncode == 0
    with pytest.raises(hotfold.HotfoldError, match="is empty"):
        entries(tmp_path / "counts", pair[0])
    tool(tmp_path / "counting", input="\n")
    assert entries(tmp_path / "counts", pair[0])["main"] == 1


def test_on_a_full_disk_the_counts_go_to_a_spare_file(counting, ticks, spares, tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=24k none small && HOTFOLD_PROFILE=small/counts "$0" fork 1 && wc -c <small/counts'
    assert tool("unshare", "-rm", "sh", "-c", script, counting, cwd=tmp_path) == "4096\n"
    assert [ticks(spare) for spare in spares()] == [5000]


def test_a_spare_file_is_named_on_a_terminal_and_by_whatever_reads_the_profile(
    counting, processes, spares, cli, tmp_path
):
    ours, theirs = pty.openpty()
    subprocess.run([counting], stderr=theirs, env={"HOTFOLD_PROFILE": "/nowhere/counts"}, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        said = b""
        while not said.endswith(b"\n"):
            said += terminal.read(4096)
    (spare,) = map(str, spares())
    assert said.decode().rstrip().endswith(f"counts into {spare}")
    assert spare in cli("profile", "show", "/nowhere/counts", "--binary", processes, status=1).stderr
    tool(counting)
    assert spare in cli("profile", "show", tmp_path / "counts", "--binary", processes).stderr
    assert spare in "".join(hotfold.optimize(processes, tmp_path / "fast", profiles=[tmp_path / "counts"]).notes)


def test_a_link_at_the_spare_path_is_not_followed(counting, tmp_path):
    tool(counting)
    spare = places.spare_path(storage.stored_code_id(tmp_path / "counts"), bytes(tmp_path / "counts"), os.geteuid())
    Path(spare).symlink_to(tmp_path / "target")
    assert behaviour(counting, env={"HOTFOLD_PROFILE": "/nowhere/counts"}) == (0, b"", b"")
    assert not (tmp_path / "target").exists()


@pytest.mark.parametrize(
    ("vector", "used"),
    [([6, 4096, 23, 0, 0, 0], "chosen"), ([6, 23, 23, 1, 0, 0], "counts"), ([6, 4096, 0, 0], "counts"), ([], "counts")],
)
def test_the_variable_is_obeyed_only_where_at_secure_is_seen_to_be_zero(vector, used, counting, ticks, tmp_path):
    """A stand-in for /proc, since only root can give a file capabilities."""
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/environ").write_bytes(b"HOTFOLD_PROFILE=chosen\0")
    if vector:
        (tmp_path / "proc/self/auxv").write_bytes(struct.pack(f"<{len(vector)}Q", *vector))
    tool("unshare", "-rm", "sh", "-c", 'mount --bind proc /proc && exec "$0"', counting, cwd=tmp_path)
    assert ticks(used) == 1000
    assert sorted(os.listdir(tmp_path)) == sorted(["counting", "proc", used])


@pytest.mark.parametrize("bit", [61, 62, 63])
def test_an_absurd_counter_is_damage(bit, counting, processes, tmp_path):
    tool(counting)
    data, offset = bytearray((tmp_path / "counts").read_bytes()), storage.PAGE_BYTES
    while (header := storage.RECORD.unpack_from(data, offset))[0] != storage.SLOT:
        offset += header[2]
    data[offset + storage.RECORD.size + 7] |= 1 << bit - 56
    (tmp_path / "live").write_bytes(data)
    profile = storage.read_profile(tmp_path / "counts")
    profile.edges["count"].view("<u8")[0] |= 1 << bit
    (tmp_path / "kept").write_bytes(storage.encode_profile(profile))
    for name in ("live", "kept"):
        with pytest.raises(hotfold.HotfoldError, match=f"{name} is damaged"):
            hotfold.show_profile(tmp_path / name, processes)


def test_the_largest_counts_give_sound_shares_and_do_not_merge_past_the_limit(counting, processes, tmp_path):
    tool(counting)
    profile, large = storage.read_profile(tmp_path / "counts"), tmp_path / "large"
    profile.edges["count"] *= (1 << 60) // profile.total - 1
    large.write_bytes(storage.encode_profile(profile))
    result = hotfold.optimize(processes, tmp_path / "fast", profiles=[large])
    usual = hotfold.optimize(processes, tmp_path / "fast", profiles=[tmp_path / "counts"])
    assert result.executed_covered == pytest.approx(usual.executed_covered) and result.profile_matched == 1
    assert result.taken_branches_before >= result.taken_branches_after > 0
    with pytest.raises(hotfold.HotfoldError, match="damaged"):
        hotfold.merge_profiles([large, large], tmp_path / "sum")
