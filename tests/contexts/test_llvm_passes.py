"""The four passes of LLVM's contextual profiling, against LLVM's own."""

import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvm_tools import REAL_CODE, canonical, early_ir, tool

from hotfold import HotfoldError
from hotfold.ir_passes import run_ir_passes
from hotfold.llvm.contexts.flow import EXIT, derive_counts, edges_to_count

PROGRAMS = Path(__file__).with_name("programs")
MARK = ("assign-guid", "ctx-instr-gen")


def opt(source, output, *passes):
    tool("opt", f"-passes={','.join(passes)}", "-profile-context-root=root", source, "-S", "-o", output)
    return output


def ours(source, output, *passes):
    run_ir_passes(source, output, passes, context_roots=["root", "unknown", "qsort"])
    return output


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    sources = {"rooted": PROGRAMS / "rooted.c", "json": REAL_CODE["json"]}
    return {name: early_ir(source, folder / f"{name}.bc") for name, source in sources.items()}


@pytest.mark.parametrize(("name", "added"), [("assign-guid", "!guid"), ("noinline-nonprevailing", "noinline")])
def test_simple_passes_give_the_same_text(inputs, tmp_path, name, added):
    mine, theirs = (run(inputs["json"], tmp_path / "out.ll", name).read_text() for run in (ours, opt))
    assert mine.splitlines() == theirs.splitlines()
    assert mine.count(added) > tool("llvm-dis", inputs["json"], "-o", "-").count(added)


def test_marks_are_as_many_as_llvms(inputs, tmp_path):
    def totals(run):
        text = run(inputs["rooted"], tmp_path / "out.ll", *MARK).read_text()
        return sorted(re.findall(r"call void @llvm.instrprof.([\w.]+)\(ptr (@\w+), i64 \d+, i32 (\d+)", text))

    assert totals(ours) == totals(opt) != []


@pytest.mark.parametrize("name", ["rooted", "json"])
def test_lowering_gives_llvms_code_but_for_its_overlapping_slots(inputs, tmp_path, name):
    marked = opt(inputs[name], tmp_path / "marked.ll", *MARK)
    theirs = opt(marked, tmp_path / "theirs.ll", "ctx-instr-lower")
    slot = r"(@__llvm_ctx_profile_callsite\)\n.* = getelementptr )i32"
    repaired, repairs = re.subn(slot, r"\1ptr", theirs.read_text())
    theirs.write_text(repaired)
    mine = canonical(ours(marked, tmp_path / "ours.ll", "ctx-instr-lower"))
    assert repairs > 0
    assert [re.sub(r"#\d+", "", line) for line in mine] == [re.sub(r"#\d+", "", line) for line in canonical(theirs)]


def test_lowered_code_gives_the_same_tree_on_llvms_runtime(inputs, tmp_path):
    runtime = Path(tool("clang", "-print-resource-dir").strip()) / "lib/linux/libclang_rt.ctx_profile-x86_64.a"
    tool("clang++", "-I/usr/lib/llvm-22/include", "-c", PROGRAMS / "llvm_writer.cpp", "-o", tmp_path / "writer.o")

    def tree(mark, lower):
        lowered = lower(
            mark(inputs["rooted"], tmp_path / "marked.ll", *MARK), tmp_path / "lowered.ll", "ctx-instr-lower"
        )
        tool("clang++", "-O1", lowered, tmp_path / "writer.o", runtime, "-o", tmp_path / "app")
        return sorted(
            subprocess.run([tmp_path / "app"], capture_output=True, text=True, check=True).stdout.splitlines()
        )

    expected = tree(opt, opt)
    assert expected[0].startswith("5800840261926955363 2 ") and len(expected) == 7
    assert tree(opt, ours) == expected
    assert [line.split()[:2] for line in tree(ours, ours)] == [line.split()[:2] for line in expected]


def test_remarks_name_roots_other_functions_and_those_without_counters(inputs, tmp_path):
    remarks = run_ir_passes(inputs["rooted"], tmp_path / "out.ll", [*MARK, "ctx-instr-lower"], context_roots=["root"])
    regular = dict.fromkeys(("leaf", "compare", "replaceable", "jumps"), "RegularFunction")
    assert {remark.function: remark.name for remark in remarks} == {
        "root": "Entrypoint",
        "unwatched": "Skip",
        **regular,
    }


@pytest.mark.parametrize(("root", "reason"), [("spins", "does not return"), ("jumps", "musttail")])
def test_unsupported_root_is_an_error(inputs, tmp_path, root, reason):
    with pytest.raises(HotfoldError, match=f"{root} .*{reason}"):
        run_ir_passes(inputs["rooted"], tmp_path / "out.ll", [*MARK, "ctx-instr-lower"], context_roots=[root])
    assert not (tmp_path / "out.ll").exists()


@given(st.lists(st.lists(st.integers(0, 7), max_size=12), min_size=1, max_size=5), st.randoms())
def test_counts_of_all_edges_follow_from_those_outside_the_tree(walks, rng):
    counts = {}
    for walk in walks:
        for edge in zip([0, *walk], [*walk, EXIT], strict=True):
            counts[edge] = counts.get(edge, 0) + 1
    edges = rng.sample(list(counts), len(counts))
    counted = edges_to_count(8, edges)
    assert len(counted) == len(edges) - len({source for source, _ in edges})
    assert derive_counts(edges, {edge: counts[edge] for edge in counted}, len(walks)) == counts
