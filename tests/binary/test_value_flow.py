"""The searches behind the analysis of observers, on generated code."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from iced_x86 import Mnemonic, OpKind

from hotfold.binary.arch.evidence import Place, Use
from hotfold.binary.arch.liveness import plainly_reads_flags
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import apx
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import assemble
from hotfold.binary.arch.x86.columns import Columns
from hotfold.binary.arch.x86.value_flow import ValueFlow
from hotfold.binary.program import Program
from hotfold.support.sorted_addresses import distinct

START = 0x1000
REGISTERS = ["rax", "rcx", "rdx", "rbx", "rsi", "r8", "r12"]


class Code:
    isa = x86

    """Stands in for a file and its reader."""

    def __init__(self, data):
        self.data, self.probes = data, set()

    def read(self, address, size):
        return self.data[address - START :][:size] if address >= START else b""

    bytes_at = read

    def thunk_at(self, address):
        return None

    def following(self, address):
        return iter(x86.decode(self.read(address, len(self.data)), address))

    def at(self, address):
        return next(self.following(address), x86.decode(b"\x06")[0])


def uses_of_rdi(data):
    return ValueFlow(Code(data), lambda slot: None, lambda call: True).from_place(START, Place(x86.RDI))


def encoded(lines):
    return b"".join(assemble(line).data for line in lines)


HOPS = st.tuples(
    st.sampled_from(["mov", "lea", "add", "spill", "push"]), st.sampled_from(REGISTERS), st.integers(1, 99)
)


@given(st.lists(HOPS, max_size=8), st.booleans())
def test_an_address_is_followed_with_its_offset_until_it_is_overwritten(hops, is_overwritten):
    lines, holder, offset = [], "rdi", 0
    for how, target, amount in hops:
        lines += {
            "mov": [f"mov {target}, {holder}"],
            "lea": [f"lea {target}, [{holder}+{amount}]"],
            "add": [f"add {holder}, {amount}", f"mov {target}, {holder}"],
            "spill": [f"mov qword [rsp+8], {holder}", "sub rsp, 24", f"mov {target}, qword [rsp+32]", "add rsp, 24"],
            "push": [f"push {holder}", f"pop {target}"],
        }[how]
        holder, offset = target, offset + amount * (how in ("lea", "add"))
    lines += [f"mov {holder}, 1"] * is_overwritten + [f"movzx r9d, byte [{holder}+3]", "ret"]
    assert uses_of_rdi(encoded(lines)).accessed == (set() if is_overwritten else {(offset + 3, 1)})


@given(st.binary(min_size=1, max_size=200))
def test_any_bytes_end_the_search_and_keep_what_it_found(data):
    assert Use.MEASURED in uses_of_rdi(encoded(["sub rax, rdi"]) + data).kinds


FLAG_CODE = [*map(encoded, (["inc eax"], ["cmp eax, 1"], ["sete al"], ["adc eax, 1"], ["mov eax, 1"], ["ret"]))]


@given(st.lists(st.sampled_from([*FLAG_CODE, b"\xeb\x02\x31\xc0", b"\x72\x00"]), min_size=1, max_size=20))
def test_the_quick_search_misses_no_read_of_the_flags(pieces):
    code = Code(b"".join(pieces) + b"\xc3")
    columns = Columns(SimpleNamespace(read=code.read), [(START, START + len(code.data))])
    for address, may_read in zip(columns.addresses.tolist(), columns.may_read_flags(), strict=True):
        assert may_read or not plainly_reads_flags(code, address)


@given(st.randoms(use_true_random=True))
def test_columns_skip_no_instruction_that_has_the_operand(random):
    data = random.randbytes(20_000)
    columns, instructions = Columns(Code(data), [(START, START + len(data))]), apx.decode_with_stand_ins(data, START)[0]
    assert columns.branch_targets.view(np.uint64).tolist() == [each.near_branch_target for each in instructions]
    for row, each in enumerate(instructions):
        kinds = set(map(each.op_kind, range(each.op_count)))
        if OpKind.MEMORY in kinds:
            assert columns.displacements[row] == as_signed(each.memory_displacement)
        if kinds & x86.IMMEDIATES:
            assert columns.constants[row] == each.immediate32
    accesses = [each for each in instructions if each.is_ip_rel_memory_operand and each.mnemonic != Mnemonic.LEA]
    assert accesses and {as_signed(each.memory_displacement) for each in accesses} <= set(columns.accessed.tolist())


@given(st.lists(st.lists(st.integers(-5, 5)), min_size=1))
def test_distinct_addresses_are_the_sorted_union(parts):
    assert distinct(*(np.array(part, np.int64) for part in parts)).tolist() == sorted(set().union(*parts))


def test_only_addresses_inside_a_function_have_one(tour):
    program = Program.open(tour.program)
    edges = [edge + skip for part in program.parts for edge in part[:2] for skip in (-1, 0)]
    addresses = [-(1 << 31), -1, 0, *edges, 1 << 40]
    expected = [part.start if (part := program.part_at(each)) else 0 for each in addresses]
    assert program.parts_holding(np.array(addresses)).tolist() == expected
