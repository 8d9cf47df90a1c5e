import re

import pytest
from generated_ir import generate, seeds
from llvm_tools import REAL_CODE, canonical, early_ir, tool

from hotfold.ir_passes import run_ir_passes
from hotfold.llvm.ir import values
from hotfold.llvm.ir.module import read_module
from hotfold.llvm.splitting.cost import CostModel


def splits(remarks):
    return [remark for remark in remarks if remark.name == "Split"]


def without_loop_hints(lines):
    """LLVM copies them to branches that they do not describe. Metadata numbers follow the order of first use."""
    return [re.sub(r"![0-9]+", "!", re.sub(r", !llvm.loop !\d+", "", line)) for line in lines]


def records_by_instruction(lines):
    """Each line of code, with the records of variables that stand before it."""
    found, records = [], []
    for line in without_loop_hints(lines):
        if "#dbg_" not in line:
            found.append((line, records))
            records = []
        elif "#dbg_label" not in line:
            records.append(line)
    return found


# In 29 and 39, a result is used only by a phi that the split removes.
@pytest.mark.parametrize("seed", sorted({*seeds(10), 29, 39}))
def test_generated_ir_splits_as_in_llvm_and_computes_the_same(tmp_path, seed):
    source, ours = tmp_path / "in.ll", tmp_path / "ours.ll"
    source.write_text(generate(seed))
    assert len(splits(run_ir_passes(source, ours, ["callsite-splitting"]))) >= 10
    assert canonical(ours) == canonical(source, "function(callsite-splitting)")
    before, after = (tool("lli", "-O0", path).split() for path in (source, ours))
    assert len(before) == 40
    assert after == before


@pytest.mark.parametrize(("name", "at_least"), [("duktape", 15), ("stb", 1), ("json", 0)])
def test_real_code_splits_as_in_llvm_down_to_its_debug_records(tmp_path, name, at_least):
    source = early_ir(REAL_CODE[name], tmp_path / "in.bc", "-g")
    remarks = run_ir_passes(source, tmp_path / "ours.bc", ["callsite-splitting"])
    assert len(splits(remarks)) >= at_least
    assert all(remark.line and remark.file for remark in remarks)
    ours, theirs = canonical(tmp_path / "ours.bc"), canonical(source, "function(callsite-splitting)")
    previous = ""
    for (line, records), (expected_line, expected) in zip(*map(records_by_instruction, (ours, theirs)), strict=True):
        assert line == expected_line
        # LLVM erases the records that it copied. Ours stay at the top of the join.
        starts_block = previous.endswith(":") or " = phi " in previous
        assert (records[len(records) - len(expected) :] if starts_block else records) == expected
        previous = line


def test_costs_are_llvms_for_scalar_code(tmp_path):
    source = early_ir(REAL_CODE["stb"], tmp_path / "in.bc", "-DSTBI_NO_SIMD")
    printed = tool(
        "opt", "-passes=print<cost-model>", "-cost-kind=code-size", "-disable-output", source, stream="stderr"
    )
    expected = re.findall(r"cost of (\d+) for instruction: +(.*)", printed)
    with read_module(source) as module:
        model = CostModel(module)
        blocks = [values.instructions(block) for each in module.definitions() for block in values.blocks(each)]
        found = [None if each == block[-1] else model.cost(each) for block in blocks for each in block]
    assert len(found) > 10_000
    # Terminators and the entry's allocas never stand above a split call.
    pairs = [(cost, want, text) for cost, (want, text) in zip(found, expected, strict=True) if " alloca " not in text]
    assert [text for cost, want, text in pairs if cost not in (None, int(want))] == []
