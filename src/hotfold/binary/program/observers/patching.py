"""The functions and constant tables that the program may write over as it runs, as mocking libraries and tracers do."""

import re

import numpy as np

from hotfold.binary.arch.evidence import Scan, Use
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.scan import Operands
from hotfold.support.sorted_addresses import holds

# An import, a name to look up, or the file through which a process can write to its own read-only memory.
_WAYS_TO_WRITE = re.compile(rb"mprotect\0|/proc/[^/\0]{1,16}/mem\0")
_ENTRY_TABLE = "__patchable_function_entries"


class Patching:
    def __init__(self, code: CodeIndex, scan: Scan, operands: Operands) -> None:
        self._code = code
        self.can_write_code = any(map(_WAYS_TO_WRITE.search, self._constants())) or self._calls_kernel_to_protect(scan)
        named = {mention.target for mention in scan.mentions if Use.HANDED_OUT in mention.uses.kinds}
        if self.can_write_code:
            named |= {mention.target for mention in scan.mentions}
            named |= {*code.relocations.code_pointers.tolist(), *self._exports_named_by_strings()}
        self.hookable = frozenset(named.intersection(part.start for part in code.parts))
        """The functions whose address the program has, where it or a library could write a jump there."""
        self._flow = code.target.value_flow(code)
        self._operands = operands
        self._stored = np.sort(code.relocations.stored_addresses() if self.can_write_code else [])
        self._uses_entry_padding = self.can_write_code or self._knows_entry_table()

    def has_patchable_entry(self, start: int) -> bool:
        """A tracer expects to find these no-operations, and to be returned to after them."""
        return self._uses_entry_padding and self._code.isa.is_entry_padding(self._code.reader.first_of(start))

    def may_change_table(self, start: int, end: int) -> bool:
        """Whether the program could write to this constant table: it can lift the protection, and does more with the
        table's address than read entries."""
        sites = self._operands.sites_naming(start, end) if self.can_write_code else []
        return holds(self._stored, start, end) or any(self._exposes(self._code.reader.at(site)) for site in sites)

    def _exposes(self, instruction: Instruction) -> bool:
        isa = self._code.isa
        if not isa.takes_address(instruction) and isa.immediate_operand(instruction) is None:
            return isa.stores_through_operand(instruction)
        uses = self._flow.from_constant(instruction)
        return bool(uses.kinds & (Use.EXPOSED | Use.RETURNED | Use.HANDED_OUT))

    def _constants(self) -> list[bytes]:
        file = self._code.file
        return [file.contents(section) for section in file.sections if section.is_loaded and not section.is_code]

    def _calls_kernel_to_protect(self, scan: Scan) -> bool:
        code = self._code
        return any(
            not each
            or each in scan.system_call_wrappers
            or code.import_name(code.import_slot(each) or each) == "syscall"
            for each in scan.given_protecting_number
        )

    def _exports_named_by_strings(self) -> list[int]:
        """What `dlsym` could be asked for."""
        file = self._code.file
        symbols, names = file.symbol_table(elf.SHT_DYNSYM)
        constants = file.section(".rodata")
        if not constants or self._code.relocations.imports.isdisjoint(("dlsym", "dlvsym")):
            return []
        strings = set(file.contents(constants).split(b"\0"))
        return [
            value
            for offset, value in symbols[["name", "value"]].tolist()
            if names[offset : names.find(0, offset)] in strings
        ]

    def _knows_entry_table(self) -> bool:
        """The table's start says little: the start-up code of GCC names whatever follows `.data`."""
        code, table = self._code, self._code.file.section(_ENTRY_TABLE)
        if table is None:
            return False
        is_taken = (
            holds(code.references.taken, table.end, table.end + 1) or table.end in code.relocations.entries["addend"]
        )
        is_constant = not code.file.is_position_independent and any(
            table.end.to_bytes(4, "little") in code.file.contents(section) for section in code.file.code_sections
        )
        return (
            is_taken or is_constant or f"__start_{_ENTRY_TABLE}".encode() in code.file.symbol_table(elf.SHT_DYNSYM)[1]
        )
