"""Call-frame instructions (CFI): from a program to the state at each address, and from two states to a program."""

from collections.abc import Hashable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from hotfold.binary.formats.unwind.eh_frame import Common, Frame
from hotfold.binary.formats.unwind.encoding import Cursor, UnwindError
from hotfold.support.leb128 import sleb, uleb

STACK_POINTER, RETURN_ADDRESS = 7, 16  # DWARF's register numbers.
DATA_ALIGN = -8

_ADVANCE, _OFFSET, _RESTORE = 0x40, 0x80, 0xC0
(
    _NOP, _SET_LOC, _ADVANCE1, _ADVANCE2, _ADVANCE4, _OFFSET_EXTENDED, _RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE,
    _REGISTER, _REMEMBER_STATE, _RESTORE_STATE, _DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION,
    _EXPRESSION, _OFFSET_EXTENDED_SF, _DEF_CFA_SF, _DEF_CFA_OFFSET_SF, _VAL_OFFSET, _VAL_OFFSET_SF, _VAL_EXPRESSION,
) = range(0x17)  # fmt: skip
_ARGS_SIZE = 0x2E
_OP_BREG0 = 0x70
_MAX_REGISTER = 255


class State:
    """How to find the caller's frame. Equal states are one object, so compare them with `is`.

    The frame address (CFA) is `register + offset`, unless `expression` is given. Each of `saved` is a register and the
    one instruction that says where it is.
    """

    __slots__ = ("args_size", "expression", "offset", "register", "saved")

    def __init__(
        self, register: int, offset: int, expression: bytes, saved: tuple[tuple[int, bytes], ...], args_size: int
    ) -> None:
        self.register, self.offset, self.expression = register, offset, expression
        self.saved, self.args_size = saved, args_size

    def __repr__(self) -> str:
        frame = self.expression.hex() or f"r{self.register}{self.offset:+}"
        return f"<CFA {frame}, saved {[(register, rule.hex()) for register, rule in self.saved]}, {self.args_size}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self.register, self.offset, self.expression, self.saved, self.args_size)

    def has_frame_of(self, other: "State") -> bool:
        return (self.register, self.offset, self.expression) == (other.register, other.offset, other.expression)


state_of = cache(State)


def _unpickled(*fields: Hashable) -> State:
    return state_of(*fields)


def _saved_at(register: int, offset: int) -> bytes:
    factor = _factored(offset)
    if register < 64 and factor >= 0:
        return bytes([_OFFSET | register]) + uleb(factor)
    return bytes([_OFFSET_EXTENDED_SF]) + uleb(register) + sleb(factor)


def _factored(offset: int) -> int:
    if offset % DATA_ALIGN:
        raise UnwindError("a register is saved at an odd offset")
    return offset // DATA_ALIGN


ENTRY = state_of(STACK_POINTER, 8, b"", ((RETURN_ADDRESS, _saved_at(RETURN_ADDRESS, -8)),), 0)
"""The state right after a call."""
UNDESCRIBED = state_of(-1, 0, b"", (), 0)
"""The state of code that has no unwind entry. Its copy gets none either."""
ENTRY_INSTRUCTIONS = bytes([_DEF_CFA, STACK_POINTER, 8]) + ENTRY.saved[0][1]


def plain_state(register: int, offset: int, saves: Mapping[int, int]) -> State:
    """`saves` gives each saved register's offset from the frame address."""
    rules = {number: _saved_at(number, slot) for number, slot in saves.items()}
    return state_of(register, offset, b"", tuple(sorted([*rules.items(), *ENTRY.saved])), 0)


@cache
def is_plain(state: State) -> bool:
    return state is not UNDESCRIBED and plain_state(state.register, state.offset, saves_of(state)) is state


def with_saves(state: State, saves: Mapping[int, int]) -> State:
    """More registers are saved, at these offsets from the stack pointer."""
    rules = {
        number: _saved_at(number, offset - state.offset)
        if state.register == STACK_POINTER
        else _saved_by_stack(number, offset)
        for number, offset in saves.items()
    }
    return state_of(state.register, state.offset, b"", tuple(sorted((dict(state.saved) | rules).items())), 0)


def _saved_by_stack(register: int, offset: int) -> bytes:
    expression = bytes([_OP_BREG0 + STACK_POINTER]) + sleb(offset)
    return bytes([_EXPRESSION]) + uleb(register) + uleb(len(expression)) + expression


def stack_slot_of(rule: bytes) -> int | None:
    """The offset from the stack pointer at which a register is saved, if that is what its rule says."""
    offset = Cursor(rule[4:]).sleb() if rule[0] == _EXPRESSION and len(rule) > 4 and rule[-1] < 0x80 else 0
    return offset if rule == _saved_by_stack(rule[1], offset) else None


def slot_of(rule: bytes) -> int | None:
    """The offset from the frame address at which a register is saved, if that is what its rule says."""
    return Cursor(rule[1:]).uleb() * DATA_ALIGN if _OFFSET <= rule[0] < _RESTORE else None


def saves_of(state: State) -> dict[int, int]:
    """The slots of its registers, without the return address."""
    slots = ((register, slot_of(rule)) for register, rule in state.saved if register != RETURN_ADDRESS)
    return {register: slot for register, slot in slots if slot is not None}


class Rows(NamedTuple):
    """`states[i]` holds from `offsets[i]` bytes into the entry's range, up to the next offset."""

    offsets: list[int]
    states: list[State]


def rows_of(frame: Frame) -> Rows:
    return _interpret(frame.common, frame.instructions)


def first_state(frame: Frame) -> State:
    starts_with_advance = frame.instructions and _ADVANCE < frame.instructions[0] < _OFFSET
    return _interpret(frame.common, b"" if starts_with_advance else frame.instructions).states[0]


@lru_cache(maxsize=1 << 14)
def _interpret(common: Common, instructions: bytes) -> Rows:
    if common.return_column != RETURN_ADDRESS or common.is_signal_frame:
        raise UnwindError("it is not an ordinary call frame")
    machine = _Machine(common)
    machine.run(common.instructions)
    machine.initial = dict(machine.saved)
    machine.run(instructions)
    machine.advance(1)
    return machine.rows


class _Machine:
    def __init__(self, common: Common) -> None:
        self.code_align, self.data_align = common.code_align, common.data_align
        self.rows = Rows([], [])
        self.location = self.register = self.offset = self.args_size = 0
        self.expression = b""
        self.saved: dict[int, bytes] = {}
        self.initial: dict[int, bytes] = {}
        self.remembered: list[tuple[int, int, bytes, dict[int, bytes]]] = []

    def advance(self, distance: int) -> None:
        if distance:
            register, offset = (0, 0) if self.expression else (self.register, self.offset)
            state = state_of(register, offset, self.expression, tuple(sorted(self.saved.items())), self.args_size)
            if not self.rows.states or self.rows.states[-1] is not state:
                self.rows.offsets.append(self.location)
                self.rows.states.append(state)
            self.location += distance

    def run(self, instructions: bytes) -> None:
        cursor = Cursor(instructions)
        while cursor.position < cursor.end:
            opcode = cursor.byte()
            if opcode >= _RESTORE:
                self._restore(opcode - _RESTORE)
            elif opcode >= _OFFSET:
                self.saved[opcode - _OFFSET] = _saved_at(opcode - _OFFSET, cursor.uleb() * self.data_align)
            elif opcode >= _ADVANCE:
                self.advance((opcode - _ADVANCE) * self.code_align)
            elif opcode == _DEF_CFA_OFFSET:
                self.offset = cursor.uleb()
            elif opcode != _NOP:
                self._run_rare(opcode, cursor)

    def _run_rare(self, opcode: int, cursor: Cursor) -> None:
        if _ADVANCE1 <= opcode <= _ADVANCE4:
            self.advance(cursor.fixed(1 << opcode - _ADVANCE1) * self.code_align)
        elif opcode == _REMEMBER_STATE:
            self.remembered.append((self.register, self.offset, self.expression, dict(self.saved)))
        elif opcode == _RESTORE_STATE and self.remembered:
            self.register, self.offset, self.expression, self.saved = self.remembered.pop()
        elif opcode in (_DEF_CFA, _DEF_CFA_SF, _DEF_CFA_REGISTER):
            self.register, self.expression = cursor.uleb(), b""
            if opcode != _DEF_CFA_REGISTER:
                self.offset = cursor.uleb() if opcode == _DEF_CFA else cursor.sleb() * self.data_align
        elif opcode == _DEF_CFA_OFFSET_SF:
            self.offset = cursor.sleb() * self.data_align
        elif opcode == _DEF_CFA_EXPRESSION:
            self.expression = cursor.take(cursor.uleb())
        elif opcode == _ARGS_SIZE:
            self.args_size = cursor.uleb()
        else:
            self._run_register_rule(opcode, cursor)

    def _run_register_rule(self, opcode: int, cursor: Cursor) -> None:
        register = cursor.uleb()
        if register > _MAX_REGISTER:
            raise UnwindError(f"register {register}")
        start = bytes([opcode]) + uleb(register)
        if opcode == _RESTORE_EXTENDED:
            self._restore(register)
        elif opcode in (_OFFSET_EXTENDED, _OFFSET_EXTENDED_SF):
            factor = cursor.uleb() if opcode == _OFFSET_EXTENDED else cursor.sleb()
            self.saved[register] = _saved_at(register, factor * self.data_align)
        elif opcode in (_VAL_OFFSET, _VAL_OFFSET_SF):
            factor = cursor.uleb() if opcode == _VAL_OFFSET else cursor.sleb()
            self.saved[register] = bytes([_VAL_OFFSET_SF]) + uleb(register) + sleb(_factored(factor * self.data_align))
        elif opcode in (_UNDEFINED, _SAME_VALUE):
            self.saved[register] = start
        elif opcode == _REGISTER:
            self.saved[register] = start + uleb(cursor.uleb())
        elif opcode in (_EXPRESSION, _VAL_EXPRESSION):
            expression = cursor.take(cursor.uleb())
            self.saved[register] = start + uleb(len(expression)) + expression
        else:
            raise UnwindError(f"call-frame instruction {opcode:#x}")

    def _restore(self, register: int) -> None:
        if register in self.initial:
            self.saved[register] = self.initial[register]
        else:
            self.saved.pop(register, None)


@cache
def uses_register(state: State, register: int) -> bool:
    """Whether a rule of the state may read `register`. An operand that looks like such a read counts too."""
    expressions = [
        state.expression,
        *(rule[3:] for _, rule in state.saved if rule[0] in (_EXPRESSION, _VAL_EXPRESSION)),
    ]
    is_holder = any(rule[0] == _REGISTER and rule[-1] == register for _, rule in state.saved)
    return is_holder or any(_reads_register(expression, register) for expression in expressions)


@cache
def registers_read(state: State, numbers: tuple[int, ...], callee_saved: int) -> int:
    """Those that unwinding depends on, as a mask in a target's order. `numbers` are DWARF's for them."""
    saved = {number for number, rule in state.saved if slot_of(rule) is not None}
    return sum(
        1 << register
        for register, number in enumerate(numbers)
        if number == state.register
        or uses_register(state, number)
        or (callee_saved >> register & 1 and number not in saved)
    )


def _reads_register(expression: bytes, register: int) -> bool:
    cursor = Cursor(expression)
    if expression and _OP_BREG0 <= expression[0] < _OP_BREG0 + 32 and expression[0] != _OP_BREG0 + register:
        cursor.byte()
        cursor.sleb()  # The usual start is a register plus an offset, whose bytes are no operation.
    return _OP_BREG0 + register in expression[cursor.position :]


@cache
def with_deeper_stack(state: State, extra_bytes: int) -> State:
    """The state while added code holds the stack pointer `extra_bytes` lower."""
    if state is UNDESCRIBED:
        return state
    if extra_bytes and uses_register(state, STACK_POINTER):
        raise UnwindError("an expression reads the stack pointer")
    if state.expression or state.register != STACK_POINTER:
        return state
    return state_of(state.register, state.offset + extra_bytes, b"", state.saved, state.args_size)


@cache
def advance(distance: int) -> bytes:
    if distance < 0x40:
        return bytes([_ADVANCE | distance]) if distance else b""
    opcode, size = (_ADVANCE1, 1) if distance < 1 << 8 else (_ADVANCE2, 2) if distance < 1 << 16 else (_ADVANCE4, 4)
    return bytes([opcode]) + distance.to_bytes(size, "little")


@cache
def transition(old: State, new: State) -> bytes:
    """Instructions that turn `old` into `new`, under a common part that starts in `ENTRY`."""
    program = b"" if new.has_frame_of(old) else _define_frame(old, new)
    old_saved, new_saved = dict(old.saved), dict(new.saved)
    for register in sorted(old_saved.keys() | new_saved.keys()):
        if register not in new_saved:
            program += bytes([_RESTORE | register]) if register < 64 else bytes([_RESTORE_EXTENDED]) + uleb(register)
        elif old_saved.get(register) != new_saved[register]:
            program += new_saved[register]
    if new.args_size != old.args_size:
        program += bytes([_ARGS_SIZE]) + uleb(new.args_size)
    return program


def _define_frame(old: State, new: State) -> bytes:
    if new.expression:
        return bytes([_DEF_CFA_EXPRESSION]) + uleb(len(new.expression)) + new.expression
    if new.offset < 0:
        return bytes([_DEF_CFA_SF]) + uleb(new.register) + sleb(_factored(new.offset))
    if not old.expression and old.register == new.register:
        return bytes([_DEF_CFA_OFFSET]) + uleb(new.offset)
    return bytes([_DEF_CFA]) + uleb(new.register) + uleb(new.offset)
