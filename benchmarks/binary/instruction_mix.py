"""Sort the instructions that a subject runs by kind, to show what a transformation could remove at most.

Shares are of all that the variant runs, in one pass of each workload that it is judged on, after the first training.
"""

import argparse
from collections import Counter

from callgrind import counts, executable_segments
from harness import heading, row
from iced_x86 import Decoder, FlowControl, Mnemonic, OpKind, Register
from rebuilds import with_flags
from sources import SOURCE_SUBJECTS
from variants import VARIANTS, Training

KINDS = FRAMES, CALLS, COPIES, STACK, BRANCHES, JUMPS, PADDING, REST, LIBRARIES = (
    "push, pop, moving rsp",
    "calls and returns",
    "register copies",
    "stack loads and stores",
    "conditional branches",
    "jumps",
    "padding",
    "the rest",
    "in libraries",
)
_FLOW = {
    FlowControl.CALL: CALLS,
    FlowControl.INDIRECT_CALL: CALLS,
    FlowControl.RETURN: CALLS,
    FlowControl.CONDITIONAL_BRANCH: BRANCHES,
    FlowControl.UNCONDITIONAL_BRANCH: JUMPS,
    FlowControl.INDIRECT_BRANCH: JUMPS,
}
_MOVES = {Mnemonic.MOV, Mnemonic.MOVAPS, Mnemonic.MOVAPD, Mnemonic.MOVUPS, Mnemonic.MOVDQA, Mnemonic.MOVDQU}


def kind(instruction):
    """The stack is what is addressed from rsp. Slots that a frame pointer reaches count among the rest."""
    mnemonic, operands = instruction.mnemonic, [instruction.op_kind(each) for each in range(instruction.op_count)]
    if instruction.flow_control in _FLOW:
        return _FLOW[instruction.flow_control]
    if mnemonic == Mnemonic.NOP:
        return PADDING
    if instruction.is_stack_instruction or mnemonic == Mnemonic.LEAVE or instruction.op0_register == Register.RSP:
        return FRAMES
    if mnemonic in _MOVES and operands == [OpKind.REGISTER, OpKind.REGISTER]:
        return COPIES
    if OpKind.MEMORY in operands and instruction.memory_base == Register.RSP and mnemonic != Mnemonic.LEA:
        return STACK
    return REST


def mix(subject, program):
    segments, found = sorted(executable_segments(program).items(), reverse=True), Counter()
    for workload in subject.judges:
        total, by_address, _ = counts(subject, program, workload)
        found[LIBRARIES] += total - sum(count for _, count in by_address)
        for address, count in by_address:
            code = next(data[address - start : address - start + 15] for start, data in segments if start <= address)
            found[kind(Decoder(64, code).decode())] += count
    return found


def main():
    subjects = {subject.name: subject for subject in SOURCE_SUBJECTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(subjects)}")
    parser.add_argument("--variants", default="hotfold,clang", help=f"beside the input, of {', '.join(VARIANTS)}")
    parser.add_argument("--levers", help="also hotfold's outputs with each of these flags, separated by commas")
    arguments = parser.parse_args()
    variants = arguments.variants.split(",")
    if unknown := sorted({*arguments.subjects} - {*subjects} | {*variants} - {*VARIANTS, "input"}):
        parser.error(f"no such subject or variant: {', '.join(unknown)}")
    variants = with_flags(dict.fromkeys(["input", *variants]), arguments.levers.split(",") if arguments.levers else [])
    heading("subject", "variant", "instructions run", *KINDS)
    for name in arguments.subjects or subjects:
        subject = subjects[name]
        for variant in variants:
            found = mix(subject, Training(subject, next(iter(subject.trainings))).program(variant))
            shares = (f"{100 * found[each] / found.total():.1f} %" for each in KINDS)
            row([name, variant, f"{found.total() / 1e6:.1f} M", *shares])


if __name__ == "__main__":
    main()
