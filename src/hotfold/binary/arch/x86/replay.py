"""Run a few instructions on from a sample's registers, to see where its next branches went.

Of memory, only the constants in the file are known. The results only steer the layout: a wrong one costs speed alone.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

from iced_x86 import Instruction, MemorySizeExt, Mnemonic, OpKind, Register

from hotfold.binary.arch.kinds import STRAIGHT, Kind
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.reader import CodeReader, Memory
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import folding
from hotfold.binary.arch.x86 import instructions as x86

_PERF_NUMBERS = (0, 2, 3, 1, 7, 6, 4, 5, *range(16, 24), 9)  # Of rax to r15 in our order, and then of the flags.
_MAX_STEPS = 24
_DECIDED = (Kind.BRANCH, Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP)
_COPIES = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.LEA)
_SIGN_EXTENSIONS = (Mnemonic.MOVSX, Mnemonic.MOVSXD)
_AS_COMPARISON: dict[int, int] = {
    Mnemonic.CMP: Mnemonic.CMP,
    Mnemonic.SUB: Mnemonic.CMP,
    Mnemonic.TEST: Mnemonic.TEST,
    Mnemonic.AND: Mnemonic.TEST,
}
_ZERO_AND_SIGN = (2, 4)  # Conditions, without the bit that inverts them.


class _State:
    def __init__(self, registers: Mapping[int, int], bias: int) -> None:
        *self.values, flags = map(registers.get, _PERF_NUMBERS)
        self.bias = bias
        self.holds: Callable[[int], bool | None] | None = None if flags is None else partial(folding.flags_say, flags)


_Reader = Callable[[_State], int | None]


class Replay:
    def __init__(self, reader: CodeReader, memory: Memory) -> None:
        self._reader, self._memory = reader, memory
        self._prepared = cache(self._prepare)

    def transfers(self, address: int, bias: int, registers: Mapping[int, int]) -> set[tuple[int, int]]:
        """The conditional and indirect ones from `address` on, each with its target.

        The file was loaded `bias` higher. `registers` go by perf's numbers.
        """
        state, found = _State(registers, bias), set()
        for _ in range(_MAX_STEPS):
            kind, following, target, step = self._prepared(address)
            result = step(state)
            if kind in _DECIDED and result is not None:
                following = (target if result else following) if kind == Kind.BRANCH else result - bias
                found.add((address, following))
            elif kind in (Kind.CALL, Kind.JUMP):
                following = target
            elif kind not in STRAIGHT:
                break
            address = following
        return found

    def _prepare(self, address: int) -> tuple[Kind, int, int, _Reader]:
        instruction: Decoded = self._reader.at(address)
        kind = x86.KIND[instruction.code]
        return kind, instruction.next_ip, instruction.near_branch_target, self._step(instruction, kind)

    def _step(self, instruction: Instruction, kind: Kind) -> _Reader:
        """It returns whether a branch is taken, or where an indirect transfer goes."""
        if kind == Kind.BRANCH:
            condition = x86.condition_of(instruction)
            return lambda state: state.holds and state.holds(condition)
        if kind in (Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP):
            return self._operand(instruction, 0)
        writes = x86.effects(instruction).writes
        lost = [number for number in range(len(x86.REGISTER_NAMES)) if writes >> number & 1]
        compute = self._computation(instruction)

        def step(state: _State) -> None:
            if writes & x86.FLAGS:
                state.holds = None
            result = compute and compute(state)
            for number in lost:
                state.values[number] = result

        return step

    def _computation(self, instruction: Instruction) -> _Reader | None:
        """It returns the new value of the first operand, and sets the flags if it can."""
        if instruction.op_count != 2 or not (x86.is_arithmetic(instruction) and _bits(instruction, 0)):
            return None
        mnemonic, bits = instruction.mnemonic, _bits(instruction, 0)
        first, second = self._operand(instruction, 0), self._operand(instruction, 1)
        if mnemonic in _COPIES:
            return partial(_copied, second, bits, 0)
        if mnemonic in _SIGN_EXTENSIONS:
            return partial(_copied, second, bits, _bits(instruction, 1))
        if mnemonic == Mnemonic.XOR and instruction.op0_register == instruction.op1_register != Register.NONE:
            first = second = lambda _: 0
        return partial(_computed, mnemonic, bits, first, second)

    def _operand(self, instruction: Instruction, position: int) -> _Reader:
        kind = instruction.op_kind(position)
        if kind == OpKind.REGISTER:
            return _register(instruction.op_register(position))
        if kind in x86.IMMEDIATES:
            number = instruction.immediate(position)
            return lambda _: number
        if kind != OpKind.MEMORY:
            return lambda _: None
        address = _address(instruction)
        if x86.takes_address(instruction):
            return address
        return partial(self._loaded, address, _bits(instruction, position) // 8)

    def _loaded(self, address: _Reader, size: int, state: _State) -> int | None:
        place = address(state)
        return None if place is None else self._memory(place - state.bias, size, state.bias)


def _bits(instruction: Instruction, position: int) -> int:
    if instruction.op_kind(position) == OpKind.MEMORY:
        return 8 * MemorySizeExt.size(instruction.memory_size)
    return x86.BITS.get(instruction.op_register(position), 0)


def _register(register: int) -> _Reader:
    if register not in x86.NUMBER:
        return lambda _: None
    number, shift, mask = x86.NUMBER[register], 8 * (register in x86.HIGH_BYTES), (1 << x86.BITS[register]) - 1
    return lambda state: None if (value := state.values[number]) is None else value >> shift & mask


def _address(instruction: Instruction) -> _Reader:
    segment, base, index, scale, displacement = x86.memory_operand(instruction)
    if base == Register.RIP:
        return lambda state: displacement + state.bias
    terms = [(_register(each), factor) for each, factor in ((segment, 1), (base, 1), (index, scale)) if each]

    def address(state: _State) -> int | None:
        total = displacement
        for term, factor in terms:
            if (value := term(state)) is None:
                return None
            total += value * factor
        return total % (1 << 64)

    return address


def _copied(source: _Reader, bits: int, signed_bits: int, state: _State) -> int | None:
    value = source(state)
    if value is None or bits < 32:
        return None
    return (as_signed(value, signed_bits) if signed_bits else value) % (1 << bits)


def _computed(mnemonic: int, bits: int, first: _Reader, second: _Reader, state: _State) -> int | None:
    left, right = first(state), second(state)
    if left is None or right is None:
        return None
    right %= 1 << bits
    result = folding.result(mnemonic, bits, (left, right))
    if comparison := _AS_COMPARISON.get(mnemonic):
        state.holds = lambda condition: folding.holds(condition, comparison, bits, left, right)
    elif result is not None and right % bits:  # A shift by nothing leaves the flags alone.
        state.holds = lambda condition: (
            folding.holds(condition, Mnemonic.TEST, bits, result, result) if condition >> 1 in _ZERO_AND_SIGN else None
        )
    return result
