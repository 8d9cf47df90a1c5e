"""The symbols of moved code, as tracers need them.

`uftrace record -P` writes a call over the start of each function symbol, but makes only the first segment of code
writable, and so would fault in ours. It leaves alone a function that jumps to where no symbol is. So each symbol ends
with such a jump, which never runs.
"""

from hotfold.binary.arch.target import Target
from hotfold.binary.emit.unit import Chunk, Unit
from hotfold.binary.formats.elf.symbols import Symbol
from hotfold.binary.mir.fragments import CODE_SECTIONS, Section
from hotfold.binary.program import Program


def fence_after(chunk: Chunk, target: Target) -> bytes:
    """A jump to the trap that follows it."""
    is_code = chunk.section in CODE_SECTIONS
    return (target.snippets.jump(None, is_short=True) + b"\0" + target.isa.TRAP_BYTE) * is_code


def chunk_symbol(program: Program, unit: Unit, chunk: Chunk, address: int, suffix: str) -> Symbol:
    end = address + len(chunk.data) + len(fence_after(chunk, program.target).removesuffix(program.isa.TRAP_BYTE))
    if program.is_traced and chunk.section == Section.HOT:
        # The plain name leads to the old entry alone, and uftrace hooks that only if it jumps to a symbol.
        number, offset = unit.patches.get(program.reader.first_of(unit.address).ip, (0, 0))
        suffix, address = ".hot", address + offset * (unit.chunks[number] is chunk)
    return Symbol(unit.name + suffix, address, end - address)
