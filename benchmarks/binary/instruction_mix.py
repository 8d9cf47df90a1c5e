"""Sort the instructions that a subject runs by kind, to show what a transformation could remove at most.

Shares are of all that the variant runs, in one pass of each workload that it is judged on, after the first training.
"""

import argparse
from collections import Counter

from callgrind import counts, executable_segments
from elftools.elf.elffile import ELFFile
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
CHANCES = CMOVS, SKIPS, LOOPS, COPIES_CALLED = (
    "`cmov`",
    "rarer way of a branch over up to 3 register operations",
    "further turns of loops of up to 9 instructions",
    "calls of `memcpy` and `memcmp`",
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


def executed(subject, program):
    """By address, each instruction with its count; and the count of those in libraries."""
    segments, runs, in_libraries = sorted(executable_segments(program).items(), reverse=True), Counter(), 0
    for workload in subject.judges:
        total, by_address, _ = counts(subject, program, workload)
        in_libraries += total - sum(count for _, count in by_address)
        runs.update(dict(by_address))

    def decoded(address):
        code = next(data[address - start : address - start + 15] for start, data in segments if start <= address)
        return Decoder(64, code, ip=address).decode()

    return {address: (decoded(address), count) for address, count in runs.items()}, in_libraries


def mix(own, in_libraries):
    found = Counter({LIBRARIES: in_libraries})
    for instruction, count in own.values():
        found[kind(instruction)] += count
    return found


def _straight(own, start, end, limit):
    """The instructions between two addresses, if they all ran, are few and do not branch."""
    found = []
    while start < end and start in own and len(found) < limit and own[start][0].flow_control == FlowControl.NEXT:
        found.append(own[start][0])
        start = own[start][0].next_ip
    return found if start == end else None


def chances(own, program):
    """The most that each of `CHANCES` could touch."""
    found, copiers = Counter(), _slots_of(program, {"memcpy", "memmove", "memcmp", "bcmp"})
    for each, count in own.values():
        found[CMOVS] += count * str(each).startswith("cmov")
        found[COPIES_CALLED] += count * (each.is_ip_rel_memory_operand and each.memory_displacement in copiers)
        if kind(each) == BRANCHES:
            following = own.get(each.next_ip, (None, 0))[1]
            skipped = _straight(own, each.next_ip, each.near_branch_target, 3)
            if skipped and all(OpKind.MEMORY not in map(one.op_kind, range(one.op_count)) for one in skipped):
                found[SKIPS] += min(following, max(count - following, 0))
            if _straight(own, each.near_branch_target, each.ip, 8):
                found[LOOPS] += max(count - following, 0)
    return found


def _slots_of(program, names):
    with program.open("rb") as stream:
        file = ELFFile(stream)
        symbols = file.get_section_by_name(".dynsym")
        rows = (row for section in file.iter_sections("SHT_RELA") for row in section.iter_relocations())
        return {
            row["r_offset"] for row in rows if row["r_info_sym"] and symbols.get_symbol(row["r_info_sym"]).name in names
        }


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
    later = []
    for name in arguments.subjects or subjects:
        subject = subjects[name]
        for variant in variants:
            program = Training(subject, next(iter(subject.trainings))).program(variant)
            own, in_libraries = executed(subject, program)
            found, more = mix(own, in_libraries), chances(own, program)
            later.append([name, variant, *(f"{100 * more[each] / found.total():.2f} %" for each in CHANCES)])
            shares = (f"{100 * found[each] / found.total():.1f} %" for each in KINDS)
            row([name, variant, f"{found.total() / 1e6:.1f} M", *shares])
    print()
    heading("subject", "variant", *CHANCES)
    for cells in later:
        row(cells)


if __name__ == "__main__":
    main()
