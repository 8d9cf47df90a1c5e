"""What an instruction hints at: how long it takes, and which way the branch after it goes.

The model of samples was trained on these answers, so a change here needs `make sample-model`.
"""

from collections.abc import Iterable
from typing import Any

from iced_x86 import Instruction, MemorySizeExt, Mnemonic, OpCodeInfo, OpKind, Register

from hotfold.binary.arch.kinds import Kind, Trait
from hotfold.binary.arch.x86 import instructions as x86

_BY_KIND = {
    Kind.NOP: Trait.NOP,
    Kind.CALL: Trait.CALL,
    Kind.INDIRECT_CALL: Trait.INDIRECT_CALL,
    Kind.BRANCH: Trait.BRANCH,
    Kind.JUMP: Trait.JUMP,
    Kind.INDIRECT_JUMP: Trait.INDIRECT_JUMP,
    Kind.RETURN: Trait.RETURN,
    Kind.TRAP: Trait.TRAP,
}
_SLOW = "DIV IDIV DIVSD DIVSS SQRTSD XADD CMPXCHG XCHG MOVSB MOVSQ STOSB STOSQ SYSCALL"
_BY_MNEMONIC = {
    Mnemonic.LEA: Trait.ADDRESS,
    Mnemonic.PUSH: Trait.PUSH,
    Mnemonic.POP: Trait.POP,
    **{getattr(Mnemonic, name): Trait.SLOW for name in _SLOW.split()},
}
_COMPARISONS = (Mnemonic.CMP, Mnemonic.TEST)
_SMALL = 16


def _traits_of_form(code: Any, has_number: bool) -> tuple[Trait, Trait, Trait]:
    """Without a memory operand, with one in the first place, and in the second."""
    mnemonic = OpCodeInfo(code).mnemonic
    if (trait := _BY_KIND.get(x86.KIND[code], _BY_MNEMONIC.get(mnemonic))) is not None:
        return trait, trait, trait
    plain = Trait.PLAIN if mnemonic != Mnemonic.MOV else Trait.NUMBER if has_number else Trait.COPY
    return plain, Trait.STORE if x86.WRITES_FIRST_OPERAND[code] else Trait.LOAD, Trait.LOAD


_TRAITS = [_traits_of_form(*form) for form in enumerate(x86.with_operand("IMM"))]


def traits_of(instructions: Iterable[Instruction]) -> list[Trait]:
    memory = OpKind.MEMORY
    return [
        _TRAITS[each.code][1 if each.op0_kind == memory else 2 * (each.op1_kind == memory)] for each in instructions
    ]


def comparison_facts(setter: Instruction) -> int:
    """Sixteen bits about the instruction that sets the flags for a branch."""
    base, has_memory = setter.memory_base, OpKind.MEMORY in (setter.op0_kind, setter.op1_kind)
    bits = x86.BITS.get(setter.op0_register) or 8 * MemorySizeExt.size(setter.memory_size)
    number = x86.immediate_operand(setter)
    facts = (
        *(setter.mnemonic == mnemonic for mnemonic in _COMPARISONS),
        *(bits == width for width in (8, 16, 32, 64)),
        not has_memory and setter.op0_register == setter.op1_register,
        x86.NUMBER.get(setter.op0_register) == x86.RESULT,
        number is not None,
        number == 0,
        number is not None and number < _SMALL,
        number is not None and bool(number >> max(min(bits, 32) - 1, 0)),
        has_memory,
        has_memory and base in (Register.RIP, Register.NONE),
        has_memory and base == Register.RSP,
        setter.segment_prefix == Register.FS,
    )
    return sum([fact << position for position, fact in enumerate(facts)])
