"""Moving the top of a join block, down to a call, onto each of its two incoming edges."""

from hotfold.llvm.ir.attributes import add_attribute, parameter, remove_attribute
from hotfold.llvm.ir.capi import Block, Value, to_bytes
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.debug_records import copy_records
from hotfold.llvm.ir.edit import insert_phi, position_before, split_edge
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import (
    NO_VALUE,
    block_name,
    call_arguments,
    first_non_phi,
    incoming,
    is_musttail,
    name_of,
    operands,
    phis,
    successors,
)
from hotfold.llvm.splitting.triggers import BranchFacts, Fact


def split_call(module: Module, call: Value, sources: list[Block], facts: list[list[Fact]], known: BranchFacts) -> None:
    """The call and the code above it die; with `musttail`, the join does too."""
    join = llvm.GetInstructionParent(call)
    ends_function = is_musttail(call)
    last = llvm.GetBasicBlockTerminator(join) if ends_function else call
    moved = [first_non_phi(join)]
    while moved[-1] != last:
        moved.append(llvm.GetNextInstruction(moved[-1]))

    middles = [_split_edge_with_hint(module, source, join, known) for source in sources]
    known.note_split(join, sources, middles)
    copies = [_copy_into(module, middle, join, moved) for middle in middles]
    for copy_of, edge_facts in zip(copies, facts, strict=True):
        _sharpen(copy_of[call], call_arguments(call), edge_facts)

    if ends_function:
        for middle in middles:
            llvm.InstructionEraseFromParent(llvm.GetBasicBlockTerminator(middle))
        llvm.DeleteBasicBlock(join)
        return

    for original in reversed(moved):
        if llvm.GetFirstUse(original):
            inputs = [(copy_of[original], middle) for copy_of, middle in zip(copies, middles, strict=True)]
            name = "phi.call" if original == call else ""
            merged = insert_phi(module, llvm.GetFirstInstruction(join), llvm.TypeOf(original), inputs, name)
            llvm.InstructionSetDebugLoc(merged, llvm.InstructionGetDebugLoc(original))
            llvm.ReplaceAllUsesWith(original, merged)
        llvm.InstructionEraseFromParent(original)  # Its debug records stay, and describe the merged values or none.
    for phi in reversed(phis(join)):  # New ones too: in a loop's header, an old phi may be their only user.
        if not llvm.GetFirstUse(phi):
            llvm.InstructionEraseFromParent(phi)


def _split_edge_with_hint(module: Module, source: Block, join: Block, known: BranchFacts) -> Block:
    """A loop's hints belong on the branch that goes back to its header, and on no other."""
    branch, kind = llvm.GetBasicBlockTerminator(source), module.metadata_kind("llvm.loop")
    hint = llvm.GetMetadata(branch, kind)
    headers = [target for target in successors(source) if known.is_back_edge(source, target)] if hint else []
    middle = split_edge(module, source, join, f"{block_name(source)}.split")
    if join in headers:
        llvm.SetMetadata(llvm.GetBasicBlockTerminator(middle), kind, hint)
        if len(headers) == 1:
            llvm.SetMetadata(branch, kind, NO_VALUE)
    return middle


def _copy_into(module: Module, middle: Block, join: Block, moved: list[Value]) -> dict[Value, Value]:
    """Returns what each phi and moved instruction of the join stands for in `middle`."""
    copy_of = {phi: value for phi in phis(join) for value, block in incoming(phi) if block == middle}
    position_before(module, llvm.GetBasicBlockTerminator(middle))
    for original in moved:
        copy = llvm.InstructionClone(original)
        llvm.InsertIntoBuilderWithName(module.builder, copy, to_bytes(name_of(original)))
        for index, operand in enumerate(operands(copy)):
            if operand in copy_of:
                llvm.SetOperand(copy, index, copy_of[operand])
        copy_records(module, original, copy, copy_of)
        copy_of[original] = copy
    return copy_of


def _sharpen(copy: Value, original_arguments: list[Value], facts: list[Fact]) -> None:
    for number, argument in enumerate(call_arguments(copy)):
        for fact in facts:
            if fact.value != argument:
                continue
            if fact.gives_nonnull:
                add_attribute(copy, "nonnull", parameter(number))
            elif fact.gives_constant:
                if argument == original_arguments[number]:  # One that was a phi keeps the value of its edge.
                    remove_attribute(copy, "nonnull", parameter(number))
                    llvm.SetOperand(copy, number, fact.constant)
                break
