"""Note each place in a batch of code where the program could learn about other code."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from iced_x86 import Instruction, MemorySizeExt, Mnemonic, OpKind

from hotfold.binary.arch.evidence import WIDEST_ACCESS, IndexedCode, Mention, Place, Scan, Use, Uses
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.liveness import plainly_reads_flags
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.columns import Columns
from hotfold.binary.arch.x86.large_model import LargeModel
from hotfold.binary.arch.x86.value_flow import ValueFlow
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.support.sorted_addresses import Addresses, is_among

_PROTECTING_SYSTEM_CALLS = (10, 329)  # mprotect and pkey_mprotect.
_MAX_ROW_BYTES = 32
_CARRY_ADDRESSES = (Mnemonic.MOV, Mnemonic.PUSH, Mnemonic.CMP, Mnemonic.SUB, Mnemonic.ADD)


class Scanner:
    def __init__(self, code: IndexedCode) -> None:
        self._code, self._flow, file = code, ValueFlow.through(code), code.file
        # The start of the image serves as a lower bound of the code.
        self._image_start = file.loads[0].address
        self._offset_tables = [section for section in file.sections if section.address in code.offset_tables]
        self._segment_end, self._large_model = code.segment_end, LargeModel(file)
        self._low, self._high = file.code_sections[0].address, file.code_sections[-1].end
        self._bounds = self._bounds_in_offset_tables()
        self._slots, self._table_flow = code.relocations.code_slots, ValueFlow.through(code, of_tables=True)

    def scan(self, ranges: list[tuple[int, int]]) -> Scan:
        columns, code = Columns(self._code.file, ranges), self._code
        transfers = columns.transfers_after_loading(_PROTECTING_SYSTEM_CALLS)
        may_read_flags = columns.may_read_flags()
        distances = list(filter(self._large_model.is_distance, columns.picked(columns.loads_wide_constant)))
        forms = (each for start, _ in ranges for each in code.references.plain_forms(start).values())
        # What becomes of an address of code is followed from its constant.
        accesses = [
            each for each in forms if each.is_ip_rel_memory_operand and not self._is_code(each.memory_displacement)
        ]
        named = [(self._large_model.address_in(each), each.ip) for each in distances]
        named += [(each.memory_displacement, each.ip) for each in accesses]
        operands, accessed = self._data_operands(columns, named), columns.accessed
        mentions = [*self._mentions(columns), *self._by_distance(distances), *self._table_mentions(operands)]
        mentions += [mention for each in accesses for mention in self._by_memory_operand(each)]
        return Scan(
            [each._replace(uses=Uses(Use.UNSEEN)) if each.site in columns.unknown else each for each in mentions],
            [columns.addresses],
            [columns.return_addresses],
            [operands],
            [(each.ip, self._return_address_uses(each)) for each in self._return_address_reads(columns, ranges)],
            [
                (call.ip, call.near_branch_target)
                for call in columns.picked(columns.is_call & np.roll(may_read_flags, -1))
                if self._are_flags_read_after(call, columns)
            ],
            [
                each.ip
                for each in columns.picked(may_read_flags & is_among(columns.addresses, np.array(ranges)[:, 0]))
                if code.part_at(each.ip) and plainly_reads_flags(code.reader, each.ip)
            ],
            [destination for each in transfers if (destination := self._destination(each)) is not None],
            [part.start for part in map(code.part_at, columns.unnumbered_system_calls()) if part],
            columns.saved_and_written(),
            [accessed[(self._low - WIDEST_ACCESS <= accessed) & (accessed < self._high)]],
            [columns.unsure_starts],
        )

    def _bounds_in_offset_tables(self) -> dict[int, int]:
        """By slot: `__executable_start` and `etext`, where they lie outside the code."""
        relocations, bounds = self._code.relocations, (self._image_start, self._segment_end)
        slots = (slot for table in self._offset_tables for slot in range(table.address, table.end, 8))
        return {slot: pointer for slot in slots if (pointer := relocations.binding_at(slot)) in bounds}

    def _is_code(self, addresses: Any) -> Any:
        """For one address or an array. The end of the code counts."""
        is_bound = (addresses == self._image_start) | (addresses == self._segment_end)
        return ((self._low <= addresses) & (addresses <= self._high)) | is_bound

    def _data_operands(self, columns: Columns, distant: list[tuple[int, int]]) -> Addresses:
        file, sites = self._code.file, columns.addresses
        rows = np.stack([columns.displacements, sites])
        is_fixed = not file.is_position_independent
        rows = np.hstack([rows, np.stack([columns.constants, sites])]) if is_fixed else rows[:, columns.is_relative]
        rows = np.hstack([rows, np.array(distant, np.uint64).astype(np.int64).reshape(-1, 2).T])
        return rows[:, (self._image_start < rows[0]) & (rows[0] < file.image_end)]

    def _mentions(self, columns: Columns) -> Iterator[Mention]:
        displacements = columns.displacements
        is_candidate = self._is_code(displacements) | is_among(displacements, self._slots.slots)
        is_candidate |= np.isin(displacements, list(self._bounds))
        if self._code.file.is_position_independent:
            is_candidate &= columns.is_relative
        else:
            is_candidate |= columns.reads_whole_word & (displacements % 8 != 0) & (self._image_start < displacements)
            is_candidate |= self._is_code(columns.constants)
        for instruction in (*columns.picked(is_candidate), *columns.hidden_instructions()):
            if x86.KIND[instruction.code] in (Kind.PLAIN, Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP):
                yield from self._by_memory_operand(instruction)
                yield from self._by_constant(instruction)

    def _by_memory_operand(self, instruction: Instruction) -> Iterator[Mention]:
        target, is_relative = instruction.memory_displacement, instruction.is_ip_rel_memory_operand
        has_operand = OpKind.MEMORY in map(instruction.op_kind, range(instruction.op_count))
        if not has_operand or not (is_relative or (target and not self._code.file.is_position_independent)):
            return
        mention, size = partial(Mention, instruction.ip), MemorySizeExt.size(instruction.memory_size)
        is_indexed = instruction.memory_base in x86.NUMBER or bool(instruction.memory_index)
        if not self._is_code(target):
            pointer = self._pointer_at(target) if size == 8 and not is_indexed else None
            if pointer is not None:
                is_stored = not any(each.address <= target < each.end for each in self._offset_tables)
                yield mention(
                    pointer, self._flow.from_memory(instruction), self._code.file.is_position_independent, is_stored
                )
        elif instruction.mnemonic != Mnemonic.LEA:
            uses = Uses()
            uses.access(None if is_indexed else 0, size)
            yield mention(target, uses, is_relative)
        elif not self._code.finds_offset_table(instruction):
            yield mention(target, self._flow.from_constant(instruction), is_relative)

    def _table_mentions(self, operands: Addresses) -> Iterator[Mention]:
        """Pointers that code reads from a table, and then does more with than call."""
        code, slots = self._code, np.append(self._slots.slots, 1 << 62)
        is_near = slots[slots.searchsorted(operands[0])] - operands[0] < _MAX_ROW_BYTES
        for table, site in operands[:, is_near].T.tolist():
            instruction: Decoded = code.reader.at(site)
            constants = x86.immediate_operand(instruction), self._large_model.address_in(instruction)
            if instruction.mnemonic == Mnemonic.LEA or table in constants:
                loads = self._table_flow.from_constant(instruction).loads
            else:
                is_indexed = instruction.memory_base in x86.NUMBER or instruction.memory_index
                loads = {(0, site)} if is_indexed and MemorySizeExt.size(instruction.memory_size) == 8 else set()
            for offset, load in sorted(loads):
                target = self._slots.target_at(table + offset) if 0 <= offset < _MAX_ROW_BYTES else None
                if target and (uses := self._flow.from_memory(cast(Instruction, code.reader.at(load)))).are_telling:
                    yield Mention(load, target, uses, code.file.is_position_independent, True, table + offset)

    def _pointer_at(self, slot: int) -> int | None:
        pointer = self._slots.target_at(slot) if slot < self._code.file.image_end else None
        if pointer is None and slot % 8 and slot < self._code.file.image_end:
            pointer = self._code.relocations.pointer_at(slot)
        return pointer if pointer is not None and self._low <= pointer <= self._high else self._bounds.get(slot)

    def _by_constant(self, instruction: Instruction) -> Iterator[Mention]:
        last = instruction.op_count - 1
        if self._code.file.is_position_independent or instruction.mnemonic not in _CARRY_ADDRESSES:
            return
        if instruction.op_kind(last) in x86.IMMEDIATES and self._is_code(target := instruction.immediate(last)):
            yield Mention(instruction.ip, target, self._flow.from_constant(instruction), False)

    def _by_distance(self, distances: list[Instruction]) -> Iterator[Mention]:
        for each in distances:
            if self._is_code(target := self._large_model.address_in(each)):
                yield Mention(each.ip, target, self._flow.from_distance(each), True)

    def _return_address_reads(self, columns: Columns, ranges: list[tuple[int, int]]) -> list[Instruction]:
        """The unwind rules tell where the return address lies at each instruction."""
        rows = []
        for start, _ in ranges:
            part = self._code.part_at(start)
            frame = part.frame if part and start != self._code.file.header.entry else None  # Nothing calls the entry.
            try:
                offsets, states = cfi.rows_of(frame) if frame else ([0], [cfi.UNDESCRIBED])
            except UnwindError:
                offsets, states = [0], [cfi.UNDESCRIBED]
            rows += [
                (start + offset, state.register, state.offset - 8)
                for offset, state in zip(offsets, states, strict=True)
            ]
        starts, registers, distances = np.array(sorted(rows), np.int64).T
        row = starts.searchsorted(columns.addresses, side="right") - 1
        # Code that calls its next instruction pops its own address, whatever its unwind rules say.
        is_after_own_call = np.roll(columns.is_call & (columns.branch_targets == np.roll(columns.addresses, -1)), 1)
        is_after_own_call &= ~is_among(columns.addresses, np.array(ranges)[:, 0])
        touching = columns.picked(columns.touches_stack_at(registers[row], distances[row]) & ~is_after_own_call)
        return [each for each in touching if each.mnemonic != Mnemonic.LEA and not each.has_lock_prefix]  # A fence.

    def _return_address_uses(self, instruction: Instruction) -> Uses:
        slot = Place(x86.NUMBER.get(instruction.memory_base, x86.RSP), as_signed(instruction.memory_displacement))
        return self._flow.from_place(instruction.ip, slot)

    def _are_flags_read_after(self, call: Instruction, columns: Columns) -> bool:
        """What follows a call that does not return is reached by a jump, which may well carry flags."""
        code, callee = self._code, call.near_branch_target
        part = code.part_at(call.ip)
        if not part or call.next_ip >= part.end or not plainly_reads_flags(code.reader, call.next_ip):
            return False
        if callee:
            return code.import_slot(callee) is None and not code.never_returns(callee)
        following = next(each.ip for each in code.reader.following(call.next_ip) if x86.KIND[each.code] != Kind.NOP)
        is_import = call.is_ip_rel_memory_operand and code.import_name(call.memory_displacement)
        return not is_import and following not in columns.branch_targets

    def _destination(self, transfer: Instruction) -> int | None:
        if x86.KIND[transfer.code] == Kind.SYSTEM_CALL:
            return 0
        plain = self._code.references.plain_forms(transfer.ip).get(transfer.ip, transfer)
        return plain.memory_displacement if plain.is_ip_rel_memory_operand else plain.near_branch_target or None
