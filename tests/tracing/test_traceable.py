"""Each tracer counts the same calls in an output of `--traceable` as in its input."""

import json
import re
from collections import Counter

import pytest
from rewriting import Trained, build, build_text, reasons, stripped, symbols, tool
from tracing.tracers import CALLS, ltrace_calls, uftrace_calls, uprobe_hits

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify import Verifier

MOVABLE = ["main", "inlinable", "quick_exit_first", "tail_called", "tail_caller", "tail_to_import", "pointed_at"]
MOVABLE += ["recursive", "loops_to_entry", "branches_on"]
FUNCTIONS = [*MOVABLE, "rarely", "branched_to", "tiny"]
RISKY = {"redirect_pointers": True, "promote_exports": True, "tail_duplication": "aggressive"}


def moved(output):
    return {name.removesuffix(".hot") for name in symbols(output) if name.endswith(".hot")}


def traceable(folder, command, **settings):
    trained = Trained(build(folder / "program", CALLS, command), (), (("rare",),))
    return trained, *trained.optimize(traceable=True, **settings)


@pytest.fixture(scope="module", params=["gcc -O2 -g", "clang-22 -O2 -g -no-pie -fcf-protection -Wl,-z,now"])
def plain(request, tmp_path_factory):
    trained, output, result = traceable(tmp_path_factory.mktemp("plain"), request.param, **RISKY)
    assert moved(output) >= set(MOVABLE)
    assert not {"calls_inlined", "calls_promoted", "plt_calls_bypassed"} & {k for k, n in result.changes.items() if n}
    assert "no room for a jump" in reasons(result)["tiny"]
    return trained, output, trained.optimize()[0]


def test_ltrace(plain):
    trained, output, default = plain
    words = [word for name in ("inlinable", "pointed_at", "branched_to") for word in ("-x", name)]
    calls = ltrace_calls(trained.program, "rare", options=[*words, "-e", "getenv+printf"])
    assert calls["getenv"] == 162 and calls["printf"] == 5 and calls["pointed_at"] == 200
    assert ltrace_calls(output, "rare", options=[*words, "-e", "getenv+printf"]) == calls
    assert ltrace_calls(default, "rare")["getenv"] < calls["getenv"]


def test_uftrace_hooks_old_entries(plain):
    trained, output, _ = plain
    calls = uftrace_calls(trained.program, "rare", options=["-P", "."])
    assert calls.keys() >= {"main", "inlinable", "pointed_at", "recursive", "rarely", "getenv"}
    traced = uftrace_calls(output, "rare", options=["-P", "."])
    assert {name: traced[name] for name in calls} == calls


def test_uprobes_at_the_inputs_addresses(plain, tmp_path):
    trained, output, default = plain
    addresses = {name: symbols(trained.program)[name][0] for name in FUNCTIONS}

    def hits(program):
        offsets = map(ElfFile.open(program).file_offset, addresses.values())
        return dict(zip(addresses, uprobe_hits(program, offsets, "rare"), strict=True))

    expected = hits(trained.program)
    assert all(expected.values()) and expected["loops_to_entry"] == 450
    assert hits(output) == hits(stripped(output)) == expected
    assert hits(default)["inlinable"] < expected["inlinable"]


@pytest.mark.parametrize("has_debug_data", [True, False])
def test_uprobes_where_perf_finds_a_name(plain, has_debug_data, tmp_path):
    """By debug data it finds the copy too."""

    def hits(program):
        if not has_debug_data:
            tool("strip", "--strip-debug", program, "-o", program := tmp_path / program.name)
        text = tool("perf", "--buildid-dir", tmp_path, "probe", "-x", program, "-D", "recursive", "-D", "pointed_at")
        places = re.findall(r"/(recursive|pointed_at)\w* \S+:(0x\w+)", text)
        found = Counter()
        for (name, _), count in zip(places, uprobe_hits(program, (int(at, 16) for _, at in places)), strict=True):
            found[name] += count
        return found

    trained, output, _ = plain
    expected = hits(trained.program)
    assert expected["pointed_at"] == 200 and expected["recursive"] >= 200
    assert hits(output) == expected


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("gcc -O2 -finstrument-functions", []),
        ("gcc -O2 -fpatchable-function-entry=5", ["-P", "."]),
        ("clang-22 -O2 -fpatchable-function-entry=5", ["-P", "."]),
    ],
)
def test_uftrace_on_builds_made_for_it(command, options, tmp_path):
    trained, output, _ = traceable(tmp_path, command)
    calls = uftrace_calls(trained.program, options=options)
    assert moved(output) >= set(MOVABLE) and calls["pointed_at"] == 200 and calls["inlinable"] == 358
    assert uftrace_calls(output, options=options) == calls


@pytest.mark.parametrize("flags", ["-pg", "-pg -mfentry -no-pie", "-pg -static"])
def test_gprof(flags, tmp_path, monkeypatch):
    """Some of the program is not built for it. Calls from there count too."""
    monkeypatch.chdir(tmp_path)
    source = """
        #define UNPROFILED __attribute__((noipa, no_instrument_function))
        __attribute__((noipa)) int counted(int x) { return x + 1000; }
        UNPROFILED int leaf(int x) { return x * x + 1000; }
        UNPROFILED int between(int x) { return counted(x) + leaf(x); }
        int main(void) { int sum = 0; for (int i = 0; i < 300; i++) sum += between(i) + counted(i); return !sum; }
    """
    trained = Trained(build_text(tmp_path / "program", source, f"gcc -O2 {flags}"))

    def arcs(program):
        tool(program)
        return sorted(re.findall(r"(\d+)/\d+ +(\w+) \[", tool("gprof", "-bq", program)))

    for traceable in (False, True):
        output, result = trained.optimize(traceable=traceable)
        assert "gprof would drop" in reasons(result)["between"] and result.functions_rewritten
        assert arcs(output) == arcs(trained.program) and ("300", "between") in arcs(output)
    assert "leaf" in moved(output)
    if "static" not in flags:
        assert uftrace_calls(output) == uftrace_calls(trained.program) == {**uftrace_calls(output), "counted": 600}


def test_a_library_calls_its_own_exports_through_its_plt(tmp_path):
    source = "int inner(int x) { return x * x + 1000; } int outer(int x) { return inner(x) + inner(x + 1); }"
    library = build_text(tmp_path / "libown.so", source, "gcc -O2 -shared -fPIC")
    main = "int outer(int); int main(void) { int sum = 0; for (int i = 0; i < 100; i++) sum += outer(i); return !sum; }"
    program = build_text(tmp_path / "main", main, f"gcc -O2 -L{tmp_path} -lown -Wl,-rpath,{tmp_path}")
    options = ["-e", "inner@libown.so"]
    expected = ltrace_calls(program, options=options)
    hotfold.optimize(library, tmp_path / "out", [program], settings=hotfold.Settings(traceable=True, **RISKY))
    (tmp_path / "out").replace(library)
    assert moved(library) >= {"inner", "outer"}
    assert ltrace_calls(program, options=options) == expected == {"inner": 200}


@pytest.fixture(scope="module")
def torn(tmp_path_factory):
    """The patch ends inside the second instruction, whose rest reads as a jump out of the function."""
    source = r"""
        int subject(int);
        __asm__(".text; .globl subject; .type subject, @function; .p2align 4; subject: .cfi_startproc\n"
                "lea 1(%rdi), %eax; add $0x907f00, %eax; ret; .cfi_endproc; .size subject, . - subject");
        int main(void) { int sum = 0; for (int i = 0; i < 100; i++) sum ^= subject(i); return sum == -1; }
    """
    trained = Trained(build_text(tmp_path_factory.mktemp("torn") / "program", source))
    return trained.program, trained.optimize(traceable=True)[0]


def test_uftrace_finds_no_stray_jump_after_a_patch(torn):
    assert "subject" in moved(torn[1])
    assert [uftrace_calls(each, options=["-P", "."])["subject"] for each in torn] == [100, 100]


@pytest.mark.parametrize(("skip", "data"), [(5, b"\x90\x90\x90"), (6, b"\x90"), (8, b"\xcc")])
def test_the_verifier_allows_only_traps_in_the_torn_instruction(torn, skip, data):
    old, new = map(ElfFile.open, torn)
    offset = new.file_offset(symbols(torn[0])["subject"][0])
    assert new.data[offset + 5 : offset + 9] == b"\xcc\xcc\xcc\xc3"
    damaged = new.data[: offset + skip] + data + new.data[offset + skip + len(data) :]
    assert "other than a jump" in Verifier(old, ElfFile("damaged", damaged)).failures()[0].cause


def test_traps_must_not_cover_what_the_program_names(torn, tmp_path):
    address = symbols(torn[0])["subject"][0]
    tool("objcopy", f"--add-symbol=inside=.text:{address + 6 - ElfFile.open(torn[0]).section('.text').address}",
         torn[0], named := tmp_path / "named")  # fmt: skip
    assert "covers a symbol" in Verifier(ElfFile.open(named), ElfFile.open(torn[1])).failures()[0].cause
    output, _ = Trained(named).optimize(traceable=True)
    assert "subject" in moved(output) and ElfFile.open(output).read(address + 5, 3) == b"\x7f\x90\0"


def test_the_flag_of_both_commands(cli, tmp_path):
    source = "#include <stdlib.h>\nint main(int count, char **words) { long n = atol(words[1]), found = 0;"
    source += 'for (long i = 0; i < n; i++) found += i % 1000000 == 0 && getenv("NO_SUCH"); return found; }'
    program = build_text(tmp_path / "program", source)
    result = json.loads(cli("optimize", program, "-o", tmp_path / "out", "--traceable", "--json", "--", "{}", 9).stdout)
    assert result["functions_rewritten"] and "plt_calls_bypassed" not in result["changes"]
    cli("app", "optimize", "-o", tmp_path / "fast", "--traceable", "--include", program, "--", program, 30_000_000)
    for output in (tmp_path / "out", tmp_path / "fast" / "root" / program.relative_to("/")):
        assert "main" in moved(output) and ltrace_calls(output, "3000000")["getenv"] == 3


def test_uftrace_hooks_a_function_with_a_jump_that_hotfold_cannot_follow(tmp_path):
    body = """(int x) {
        static void *labels[] = {&&odd, &&even};
        void *volatile next = labels[x & 1];
        if (x < 1000) return x * x;
        goto *next;
        odd: sink = x * 77; return 1000;
        even: sink = x * 99; return 2000;
    }"""
    source = "volatile int sink;" + "".join(f"__attribute__((noipa)) int {name}{body}" for name in ("never", "often"))
    source += """int main(int count) {
        for (int i = 0; i < 100; i++) sink += never(i + 1000 * (count - 1)) + often(i + 1000);
        return __builtin_printf("%d", sink) < 0;
    }"""
    trained = Trained(build_text(tmp_path / "program", source), (), (("jump",),))
    output, result = trained.optimize(traceable=True)
    assert "never" in moved(output) and "none leads back" in reasons(result)["often"]
    for program in (trained.program, output):
        calls = uftrace_calls(program, "jump", options=["-P", "."])
        assert calls["never"] == calls["often"] == 100


def test_a_busy_function_stays_where_the_jump_would_only_slow_it(tmp_path):
    source = """
        __attribute__((noipa)) int straight(int x) { return x * x + 1000; }
        int main(void) { int sum = 0; for (int i = 0; i < 20000; i++) sum ^= straight(i); return sum == -1; }
    """
    trained = Trained(build_text(tmp_path / "program", source))
    output, result = trained.optimize(traceable=True)
    assert "main" in moved(output) and "would cost more" in reasons(result)["straight"]
    assert moved(trained.optimize(traceable=True, only=["straight"])[0]) == {"straight"}
