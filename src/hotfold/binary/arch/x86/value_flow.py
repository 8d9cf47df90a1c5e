"""Follow one address forwards through registers, stack slots and direct calls, and note what the code does with it.

Each place that holds the value is followed by itself, so a step needs no state but that place and the value's offset
from the address. The search is bounded: it finds uses, and does not prove that there are no others.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import islice

from iced_x86 import Code, Instruction, MemorySizeExt, Mnemonic, OpKind, Register

from hotfold.binary.arch.evidence import IndexedCode, Offset, Place, Use, Uses
from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, ENDS_BLOCK, NO_FALL_THROUGH, Kind
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import apx
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, KIND, NUMBER, RAX, RDI, RDX, RSI, RSP

_INTERRUPTED_ADDRESS = (168, 8)  # Its offset and size in a `ucontext_t`.
_TRANSFERS = ENDS_BLOCK | CALLS
_MAX_STEPS = 120
_LOWEST_ADDRESS = 0x10000
_MAX_CALL_DEPTH = 4
_MAX_STEPS_TO_BRANCH = 64
_WITHOUT_ORIGIN = -(1 << 40)  # The offset of a distance from the GOT, until a register is added to it.
_ARGUMENTS = (RDI, RSI, RDX, x86.RCX, 8, 9)
# The C library's functions that read or write bytes, and the arguments through which they do. The unnamed one stands
# for any that a static program picks at start-up.
BYTE_ARGUMENTS = {
    **dict.fromkeys(("memcpy", "memmove", "memcmp", "bcmp", "__memcpy_chk", "__memmove_chk", ""), (RDI, RSI)),
    **dict.fromkeys(("memchr", "memrchr", "memmem", "memset", "fwrite"), (RDI,)),
    **dict.fromkeys(("write", "pwrite", "pwrite64"), (RSI,)),
}
_CONDITIONAL_MOVES = frozenset(value for name, value in vars(Mnemonic).items() if name.startswith("CMOV"))
_ZERO_FLAG_ONLY = x86.flag_effects(x86.decode(b"\x74\x00")[0])[0]


RETURN_ADDRESS = Place(RSP, 0)
"""At a function's entry."""
Holders = list[tuple[Place, Offset]]


class ValueFlow:
    def __init__(
        self,
        reader: CodeReader,
        bound_to: Callable[[int], str | int | None],
        returns: Callable[[Instruction], bool],
        of_tables: bool = False,
        plain_forms: Callable[[int], Mapping[int, Decoded]] = lambda address: {},
    ) -> None:
        """`bound_to` gives the function in a slot: its address, or else its name.

        `returns` tells whether a call may. A flow `of_tables` takes every index for 0, and notes the `loads`."""
        self._of_tables, self._plain_forms = of_tables, plain_forms
        self._reader, self._bound_to, self._returns = reader, bound_to, returns
        self._summaries: dict[tuple[int, int, int], Uses] = {}
        self._decoded = lru_cache(maxsize=1 << 12)(self._decode)

    @classmethod
    def through(cls, code: IndexedCode, of_tables: bool = False) -> "ValueFlow":
        def returns(call: Instruction) -> bool:
            part = code.part_at(call.ip)
            return (part is None or call.next_ip < part.end) and code.may_return_from(call)

        @cache
        def bound_to(slot: int) -> str | int | None:
            """The C and C++ runtimes only call the functions that they are given."""
            name = code.relocations.import_at(slot)
            if name and (address := code.relocations.binding_at(slot)):
                return address
            return None if name in code.relocations.runtime_imports and name not in BYTE_ARGUMENTS else name

        return cls(code.reader, bound_to, returns, of_tables, code.references.plain_forms)

    def from_return_address(self, entry: int) -> Uses:
        return self.from_place(entry, RETURN_ADDRESS)

    def reads_interrupted_address(self, handler: int) -> bool:
        """Whether the function, as a signal handler, reads the program counter from its context."""
        return _INTERRUPTED_ADDRESS in self.from_place(handler, Place(RDX)).accessed

    def from_place(self, address: int, place: Place) -> Uses:
        """The uses of what `place` holds before the instruction at `address`."""
        return self._follow(Uses(), address, [(place, 0)], 0)

    def from_constant(self, instruction: Instruction) -> Uses:
        """The uses of the address that an instruction has as its last operand."""
        uses = Uses()
        return self._follow(uses, instruction.next_ip, self._consume(uses, instruction, 0), 0)

    def from_distance(self, instruction: Instruction) -> Uses:
        """The uses of the address whose distance from the GOT an instruction loads."""
        uses = Uses()
        return self._follow(uses, instruction.next_ip, self._consume(uses, instruction, _WITHOUT_ORIGIN), 0)

    def from_memory(self, instruction: Instruction) -> Uses:
        """The uses of the word that an instruction reads from memory."""
        uses, is_compare = Uses(), instruction.mnemonic == Mnemonic.CMP
        if instruction.op_kind(instruction.op_count - 1) == OpKind.MEMORY:
            return self.from_constant(instruction)
        if is_compare and instruction.op1_kind == OpKind.REGISTER:
            uses.add(self._comparison(instruction))
        return uses

    def _decode(self, address: int) -> tuple[Instruction, int, int]:
        """The instruction, the registers that it uses, and those that it writes. A transfer uses all."""
        instruction: Decoded = self._reader.at(address)
        if not instruction.len:
            instruction.ip = address
        if KIND[instruction.code] == Kind.CALL:
            instruction = self._without_thunk(instruction)
        if KIND[instruction.code] in _TRANSFERS:
            return instruction, x86.REGISTERS, 0
        reads, writes, _ = x86.effects(instruction)
        return instruction, reads | writes, writes

    def _without_thunk(self, call: Instruction) -> Instruction:
        """The return, jump or call that it stands for."""
        own = self._reader.thunk_at(call.ip)
        thunk = own or self._reader.thunk_at(call.near_branch_target)
        if not thunk:
            return call
        (plain,) = x86.decode(thunk.instead_of)
        if not own and plain.code == Code.JMP_RM64:
            plain.code = Code.CALL_RM64
        plain.len, plain.next_ip = call.len, call.next_ip
        return plain if own or plain.code == Code.CALL_RM64 else call

    def _follow(self, uses: Uses, address: int, holders: Holders, depth: int) -> Uses:
        pending = deque((address, place, offset) for place, offset in holders)
        offsets: dict[tuple[int, Place], Offset] = {}
        for _ in range(_MAX_STEPS):
            if not pending:
                break
            address, place, offset = pending.popleft()
            if (address, place) in offsets:
                if offsets[address, place] in (offset, None):
                    continue
                offset = None
            offsets[address, place] = offset
            instruction, used, written = self._decoded(address)
            while not used >> place.register & 1:
                instruction, used, written = self._decoded(instruction.next_ip)
            kind = KIND[instruction.code]
            if kind not in _TRANSFERS:
                holders = self._step(uses, instruction, place, offset, bool(written >> place.register & 1))
            else:
                holders = self._transfer(uses, instruction, place, offset, depth)
            if kind not in NO_FALL_THROUGH:
                pending += [(instruction.next_ip, *holder) for holder in holders]
            if kind in DIRECT_JUMPS:
                pending.append((instruction.near_branch_target, place, offset))
        return uses

    def _step(self, uses: Uses, instruction: Instruction, place: Place, offset: Offset, is_written: bool) -> Holders:
        """Where the value is after an instruction that uses the register of its place."""
        is_slot = place.displacement is not None
        if _tests_lowest_bit(instruction, place):
            return []  # A C++ pointer to a member is a function's address only where that bit is clear.
        holders = [] if is_slot else self._as_address(uses, instruction, place.register, offset)
        operands = [_place_of(instruction, number) for number in range(min(instruction.op_count, 2))]
        if instruction.code == Code.POP_R64 and place == RETURN_ADDRESS and operands[0]:
            return [(operands[0], offset)]
        if operands[-1:] == [place] and instruction.mnemonic not in (Mnemonic.LEA, Mnemonic.POP):
            holders += self._consume(uses, instruction, offset)
        if operands[:1] == [place] and instruction.mnemonic not in (Mnemonic.PUSH, Mnemonic.TEST):
            return holders + self._as_destination(uses, instruction, place, offset)
        if is_slot:
            return holders + [(each, offset) for each in _slots_after(instruction, place, is_written)]
        return holders if is_written else [*holders, (place, offset)]

    def _as_address(self, uses: Uses, instruction: Instruction, register: int, offset: Offset) -> Holders:
        if instruction.is_string_instruction and register in (RSI, RDI):
            uses.add(Use.SCANNED)
        base, index = NUMBER.get(instruction.memory_base), NUMBER.get(instruction.memory_index)
        if register not in (base, index):
            return []
        offset = offset if index is None else self._indexed(offset)
        distance = None if offset is None else offset + as_signed(instruction.memory_displacement)
        if instruction.mnemonic == Mnemonic.LEA:
            return [(Place(NUMBER[instruction.op0_register]), distance)]
        is_word = MemorySizeExt.size(instruction.memory_size) == 8
        is_virtual_call = is_word and distance is None and as_signed(instruction.memory_displacement) == -1  # C++.
        if self._of_tables and is_word and distance is not None:
            uses.loads.add((distance, instruction.ip))
        if KIND[instruction.code] != Kind.NOP and not is_virtual_call:
            uses.access(distance, MemorySizeExt.size(instruction.memory_size))
            uses.add(Use.EXPOSED if x86.writes_memory(instruction) else Use.NONE)
        return []

    def _indexed(self, offset: Offset) -> Offset:
        """After a register is added."""
        return 0 if offset == _WITHOUT_ORIGIN else offset if self._of_tables else None

    def _plain_form(self, instruction: Instruction) -> Decoded:
        return self._plain_forms(instruction.ip).get(instruction.ip, instruction)

    def _consume(self, uses: Uses, instruction: Instruction, offset: Offset) -> Holders:
        """The value is the instruction's last operand."""
        mnemonic, target = instruction.mnemonic, _place_of(instruction, 0)
        if mnemonic == Mnemonic.PUSH:
            return [(RETURN_ADDRESS, offset)]
        if mnemonic in (Mnemonic.SUB, Mnemonic.NEG):
            uses.add(Use.MEASURED | Use.LOWER_BOUND)
        elif mnemonic == Mnemonic.CMP:
            uses.add(self._comparison(instruction))
        elif target and (mnemonic in (Mnemonic.MOV, Mnemonic.XCHG) or mnemonic in _CONDITIONAL_MOVES):
            return [(target, offset)]
        elif target and mnemonic == Mnemonic.LEA:
            has_register = instruction.memory_base in NUMBER or instruction.memory_index
            return [(target, self._indexed(offset) if has_register else offset)]
        elif target and mnemonic == Mnemonic.ADD:
            return [(target, self._indexed(offset))]
        elif mnemonic == Mnemonic.MOV:
            uses.add(Use.EXPOSED)
            instruction = self._plain_form(instruction)
            is_variable = instruction.memory_base not in NUMBER and not instruction.memory_index
            uses.stored_at.update(
                [instruction.memory_displacement] if is_variable and instruction.op0_kind == OpKind.MEMORY else ()
            )
        return []

    def _as_destination(self, uses: Uses, instruction: Instruction, place: Place, offset: Offset) -> Holders:
        """The value is the instruction's first operand."""
        mnemonic, constant = instruction.mnemonic, x86.immediate_operand(instruction)
        if constant is not None and _LOWEST_ADDRESS <= constant < 1 << 31 and mnemonic in (Mnemonic.CMP, Mnemonic.SUB):
            constant = None  # It may be another address.
        if mnemonic == Mnemonic.CMP:
            # A small constant is a sentinel, such as `SIG_IGN`.
            uses.add(self._comparison(instruction) if constant is None else Use.NONE)
            return [(place, offset)]
        if mnemonic in _CONDITIONAL_MOVES:
            return [(place, offset)]
        sign = {Mnemonic.ADD: 1, Mnemonic.INC: 1, Mnemonic.SUB: -1, Mnemonic.DEC: -1}.get(mnemonic)
        amount = 1 if instruction.op_count == 1 else constant
        if sign == -1 and amount is None:
            uses.add(Use.MEASURED)
        elif mnemonic == Mnemonic.AND:
            uses.add(Use.EXPOSED)
        elif sign and amount is not None:
            return [(place, None if offset is None else offset + sign * as_signed(amount, 32))]
        elif sign:
            return [(place, self._indexed(offset))]
        return []

    def _comparison(self, compare: Instruction) -> Use:
        """A scheduler may put many moves between a comparison and the instruction that reads its result."""
        following: Iterator[Decoded] = islice(self._reader.following(compare.next_ip), _MAX_STEPS_TO_BRANCH)
        for each in following:
            reads, kills = x86.flag_effects(each)
            if reads == _ZERO_FLAG_ONLY:
                return Use.COMPARED
            if reads or kills or KIND[each.code] in _TRANSFERS:
                break
        return Use.MEASURED | Use.LOWER_BOUND

    def _transfer(self, uses: Uses, instruction: Instruction, place: Place, offset: Offset, depth: int) -> Holders:
        """Where the value is at the next instruction, after a branch or call."""
        kind, is_register = KIND[instruction.code], place.displacement is None
        # Optimized code keeps no constant on the stack across a call, and the callee may well overwrite the slot.
        is_kept = x86.CALLEE_SAVED >> place.register & 1 and place.register != RSP
        holders = [(place, offset)] if is_kept else []
        if kind == Kind.INVALID and apx.extension_of(self._reader.bytes_at(instruction.ip, x86.LONGEST_BYTES)):
            uses.add(Use.UNSEEN)
        if kind == Kind.RETURN:
            uses.add(Use.JUMPED_PAST if place == RETURN_ADDRESS and offset != 0 else Use.NONE)
            uses.add(Use.RETURNED if place == Place(RAX) else Use.NONE)
            uses.returned_in.update([place.register] if is_register else ())
        elif kind in (Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP):
            uses.add(Use.JUMPED_PAST if _place_of(instruction, 0) == place and offset != 0 else Use.NONE)
        if kind in (Kind.CALL, Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP) and is_register and place.register in _ARGUMENTS:
            holders += self._pass_to_callee(uses, self._plain_form(instruction), place, offset, depth)
        if kind == Kind.BRANCH:
            return [(place, offset)]
        return holders if holders and kind not in ENDS_BLOCK and self._returns(instruction) else []

    def _pass_to_callee(self, uses: Uses, call: Instruction, place: Place, offset: Offset, depth: int) -> Holders:
        callee = (
            self._bound_to(call.memory_displacement)
            if call.is_ip_rel_memory_operand
            else call.near_branch_target or None
        )
        if isinstance(callee, str):
            uses.add(Use.SCANNED if place.register in BYTE_ARGUMENTS.get(callee, ()) else Use.HANDED_OUT, call.ip)
        if not isinstance(callee, int) or depth == _MAX_CALL_DEPTH:
            return []
        key = callee, place.register, depth
        if key not in self._summaries:
            self._summaries[key] = self._follow(Uses(), callee, [(place, 0)], depth + 1)
        summary = self._summaries[key]
        uses.add(summary.kinds & ~Use.RETURNED, call.ip)
        uses.stored_at |= summary.stored_at
        uses.loads.update([] if offset is None else [(offset + distance, load) for distance, load in summary.loads])
        for distance, size in summary.accessed:
            uses.access(None if offset is None else offset + distance, size, call.ip)
        # GCC keeps a value across a call in any register that the callee leaves alone.
        return [(Place(register), offset) for register in sorted(summary.returned_in & {RAX, place.register})]


def _place_of(instruction: Instruction, operand: int) -> Place | None:
    kind = instruction.op_kind(operand) if operand < instruction.op_count else None
    if kind == OpKind.REGISTER:
        register = instruction.op_register(operand)
        return Place(NUMBER[register]) if BITS.get(register, 0) >= 32 else None
    if kind == OpKind.MEMORY and instruction.memory_base in (Register.RSP, Register.RBP):
        displacement = as_signed(instruction.memory_displacement)
        return None if instruction.memory_index else Place(NUMBER[instruction.memory_base], displacement)
    return None


def _tests_lowest_bit(instruction: Instruction, place: Place) -> bool:
    if instruction.mnemonic != Mnemonic.TEST or x86.immediate_operand(instruction) != 1:
        return False
    return place in (Place(NUMBER.get(instruction.op0_register, -1)), _place_of(instruction, 0))


def _overwrites(instruction: Instruction, slot: Place) -> bool:
    """As a vector store that starts below the slot does."""
    target = _place_of(instruction, 0)
    if not target or target.displacement is None or slot.displacement is None or target.register != slot.register:
        return False
    is_inside = 0 < slot.displacement - target.displacement < MemorySizeExt.size(instruction.memory_size)
    return is_inside and x86.writes_memory(instruction)


def _slots_after(instruction: Instruction, slot: Place, is_base_written: bool) -> list[Place]:
    """The names that a stack slot has after an instruction that uses its base register."""
    assert slot.displacement is not None
    target, source = (NUMBER.get(x86.register_operand(instruction, number)) for number in (0, 1))
    if instruction.mnemonic == Mnemonic.MOV and (target, source) == (x86.RBP, slot.register):
        return [slot, Place(x86.RBP, slot.displacement)]
    if not is_base_written:
        return [] if _overwrites(instruction, slot) else [slot]
    if slot.register != RSP:
        return []
    change, constant = instruction.stack_pointer_increment, x86.immediate_operand(instruction)
    if instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and constant is not None:
        change = as_signed(constant) * (1 if instruction.mnemonic == Mnemonic.ADD else -1)
    return [Place(RSP, slot.displacement - change)] if change else []
