"""What the output keeps, and what happens to it next."""

import os
import shutil

import pytest
from elftools.elf.elffile import ELFFile
from rewriting import Trained, build, build_text, sections, stripped, symbols, tool

import hotfold
from hotfold.jobs import stand_in

PACKAGING = [
    "strip",
    "strip --strip-debug",
    "strip --strip-unneeded --remove-section=.comment --remove-section=.note",
    "llvm-strip-22",
    "eu-strip",
    "objcopy",
    "objcopy --add-gnu-debuglink=/etc/passwd",
    "llvm-objcopy-22",
]
PATCHELF = [f"patchelf --set-rpath {'/long' * 900}", "patchelf --add-needed libm.so.6"]
LINKS = ["", "-no-pie", "-fuse-ld=lld", "-fuse-ld=mold", "-fuse-ld=gold", "-static", "-static-pie"]


@pytest.fixture(scope="module", params=LINKS)
def linked(request, tmp_path_factory):
    program = build(tmp_path_factory.mktemp("linked") / "tour", "tour.cpp", f"clang++-22 -O2 {request.param}")
    trained = Trained(program, ("300",), (("4000",),))
    return trained, trained.optimize()[0], "static" in request.param


def test_it_survives_packaging(linked, tmp_path):
    trained, output, is_static = linked
    for steps in [[each] for each in PACKAGING] + (
        [] if is_static else [[each] for each in PATCHELF] + [["strip", *PATCHELF]]
    ):
        copy = shutil.copy(output, tmp_path / "packaged")
        for step in steps:
            tool(*step.split(), copy)
        trained.check(copy)
        assert hotfold.original_addresses(copy, [symbols(output)["catcher"][0]])[0].moved, steps


def test_it_keeps_its_protections_and_notes(linked):
    trained, output, _ = linked

    def facts(path):
        with open(path, "rb") as stream:
            segments = list(ELFFile(stream).iter_segments())
            assert not any(each["p_flags"] & 3 == 3 for each in segments)
            notes = {
                note["n_type"]: note["n_descdata"]
                for each in segments
                if each["p_type"] == "PT_NOTE"
                for note in each.iter_notes()
            }
            guards = [
                (each["p_vaddr"], each["p_memsz"], each["p_flags"])
                for each in segments
                if each["p_type"] in ("PT_GNU_STACK", "PT_GNU_RELRO")
            ]
            return notes.pop("NT_GNU_BUILD_ID"), notes, guards

    (old_id, *old), (new_id, *new) = facts(trained.program), facts(output)
    assert old == new and len(old[1]) == 2
    assert old_id != new_id and len(old_id) == len(new_id)


@pytest.mark.parametrize("step", [*PATCHELF, "llvm-strip-22", "eu-strip"])
@pytest.mark.parametrize("link", ["", "-no-pie"])
def test_a_file_that_was_packaged_before_is_taken(step, link, tmp_path):
    program = build(tmp_path / "tour", "tour.cpp", f"g++ -O2 {link}")
    tool(*step.split(), program)
    assert Trained(program, (), (("6000",),)).optimize()[1].executed_covered > 0.95


@pytest.mark.parametrize("mode", [0o755, 0o500, 0o2750])
def test_the_file_mode_is_kept(mode, tour, tmp_path):
    program = shutil.copy(tour.program, tmp_path / "with space")
    os.chmod(program, mode)
    hotfold.optimize(program, tmp_path / "out put", profiles=[tour.profile])
    assert (tmp_path / "out put").stat().st_mode & 0o7777 == mode


def test_the_same_input_gives_the_same_bytes_on_any_number_of_cores(cli, tmp_path):
    trained = Trained(build(tmp_path / "tour", "tour.cpp", "g++ -O2 -static"))
    outputs = []
    for seed, cores in (("1", os.sched_getaffinity(0)), ("2", {min(os.sched_getaffinity(0))})):
        words = "optimize", trained.program, "-o", tmp_path / seed, "--profile", trained.profile
        cli(
            *words,
            env={**os.environ, "PYTHONHASHSEED": seed},
            preexec_fn=lambda cores=cores: os.sched_setaffinity(0, cores),
        )
        outputs.append((tmp_path / seed).read_bytes())
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("link", ["", "-static", "-Wl,-z,max-page-size=0x200000"])
def test_a_tiny_program_stays_tiny(link, tmp_path):
    program = stripped(build_text(tmp_path / "tiny", "int main(void) { return 0; }", f"gcc -O2 {link}"))
    output, result = Trained(program).optimize()
    assert 0 < output.stat().st_size - program.stat().st_size == result.size_after - result.size_before
    assert result.size_after - result.size_before <= (64 << 10) + program.stat().st_size // 5 * (link == "-static")


@pytest.mark.parametrize("command", ["gcc -O2", "clang-22 -O2", "gcc -O2 -fno-omit-frame-pointer -no-pie"])
def test_the_stack_unwinds_from_every_instruction(command, tmp_path):
    trained = Trained(build(tmp_path / "stepping", "stepping.c", f"{command} -Wl,-z,now"))
    assert trained.expected[()][1].endswith(b"stepped 1, lost 0\n")
    for settings in ({}, {"split": "all"}, {"tune": "skylake"}):
        _, result = trained.optimize(**settings)
        assert result.changes["calls_inlined"] and result.changes["calls_promoted"]


def test_gdb_shows_true_names_and_whole_stacks(tour):
    output, _ = tour.optimize(split="all")
    text = tool("gdb", "-batch", "-nx", "-ex", "catch throw", "-ex", "run", "-ex", "backtrace", output)
    names = [line.split()[3].split(".")[0].split("[")[0] for line in text.splitlines() if line.startswith("#")]
    assert names[:4] == ["__cxa_throw", "thrower", "catcher", "main"]
    assert {".hotfold.hot", ".hotfold.cold"} <= sections(output).keys()


def test_exported_functions_that_stay_keep_their_names(tmp_path):
    program = build(tmp_path / "tour", "tour.cpp", "g++ -O2 -rdynamic")
    output, _ = Trained(stripped(program)).optimize(skip=["choose"])
    assert tool("eu-addr2line", "-S", "-e", output, hex(symbols(program)["choose"][0])).split()[0] == "choose"
    assert symbols(output)["catcher"] > symbols(program)["catcher"]


def test_perf_names_moved_code_where_a_large_bss_would_lie_in_the_file(tmp_path):
    source = """
        char large[1 << 20];
        __attribute__((noinline)) void busy(volatile char *bytes) { for (int i = 0; i < 1 << 20; i++) bytes[i]++; }
        int main(void) { for (int round = 0; round < 200; round++) busy(large); }
    """
    output, _ = Trained(stripped(build_text(tmp_path / "busy", source, "gcc -O2 -rdynamic"))).optimize()
    tool("perf", "record", "-qN", "-e", "cpu-clock:u", "-o", tmp_path / "perf.data", output)
    names = tool("perf", "script", "-i", tmp_path / "perf.data", "-F", "ip,sym").split()[1::2]
    assert names.count("busy") > 0.9 * len(names)


@pytest.fixture
def privileged(tour, tmp_path):
    if os.geteuid():
        pytest.skip("only root can give a file an owner and capabilities")
    program = shutil.copy(tour.program, tmp_path / "privileged")
    os.chown(program, 1234, 4321)
    os.chmod(program, 0o2555)
    os.setxattr(program, "user.origin", b"build 7")
    tool("setcap", "cap_net_raw+p", program)
    return program


def test_the_owner_and_extended_attributes_are_kept(privileged, tour, tmp_path):
    result = hotfold.optimize(privileged, tmp_path / "out", profiles=[tour.profile])
    status = (tmp_path / "out").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 4321, 0o2555)
    assert os.getxattr(tmp_path / "out", "user.origin") == b"build 7"
    assert "cap_net_raw=p" in tool("getcap", tmp_path / "out") and not result.notes


def test_what_cannot_be_kept_is_named(privileged, tour, monkeypatch, tmp_path):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", forbidden)
    monkeypatch.setattr(os, "setxattr", forbidden)
    notes = " ".join(hotfold.optimize(privileged, tmp_path / "out", profiles=[tour.profile]).notes)
    assert (tmp_path / "out").stat().st_mode & 0o7777 == 0o555
    assert all(word in notes for word in ("1234:4321", "set-ID", "capabilities", "user.origin"))
    assert "capabilities" in " ".join(hotfold.instrument(privileged, tmp_path / "out", tmp_path / "counts").notes)
    assert "capabilities" in " ".join(stand_in.copy_unchanged(privileged, tmp_path / "out"))
