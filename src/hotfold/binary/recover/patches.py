"""Choose where the old code gets a jump to the new.

The entry gets one. So do the labels that an indirect jump may reach if we could not follow it: that jump lands in the
old code, and the patch brings it back. A patch is safe if nothing can arrive at, or read, the bytes after its first.
Where a place cannot take one, the old code runs on, and the places that it leads to are tried.
"""

from itertools import pairwise, product, takewhile
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import NO_FALL_THROUGH, Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.recover.body import Body
from hotfold.binary.recover.tables import TableFinder
from hotfold.support.sorted_addresses import holds

_MAX_GUESSED_ENTRIES, _MAX_RARE_ENTRIES = 4096, 512
_MAX_ANCHORS = 8
_MAX_DETOUR = 64


class PatchPlanner:
    def __init__(self, body: Body, tables: TableFinder) -> None:
        self._body, self._program, self._listing, self._tables = body, body.program, body.listing, tables
        self.has_labels = False
        self._pointed_at = self._stored_labels() | {address for address in body.taken if self._is_inside(address)}
        self._distant: set[int] = set()
        """The addresses that it names as the large code model does."""
        self._labels: set[int] = set()
        self._starts: list[int] = []
        """The labels that a jump may reach in the old code, by index."""
        self._label_states: set[cfi.State] = set()
        """Any instruction in one of these unwind states may be a label that we do not know of."""

    def plan(self) -> dict[int, int]:
        """For each address to patch, the index of the instruction that its jump leads to."""
        tables, listing = self._tables, self._listing
        unfollowed = [jump for jump in tables.jumps() if jump not in tables.resolved and not self._is_import_jump(jump)]
        if unfollowed:
            self._distant = set(map(self._program.references.distant_operand, listing.instructions)) - {0}
        # Whole addresses of labels can be found in data. Their distances cannot: they come in any width and scale.
        has_anchor = bool(unfollowed and self._taken_labels())
        self._label_states = {self._state_at(jump) for jump in unfollowed if has_anchor or self._is_sum(jump)}
        self._labels = self._pointed_at | tables.seen_targets | (self._guessed_labels() if unfollowed else set())
        wanted = set()
        if not all(map(self._is_distant_tail_call, unfollowed)):
            shared = {id(table.targets): table.targets for table in tables.resolved.values()}
            followed = {target for targets in shared.values() for target in targets}
            wanted = self._labels - followed
            # With its frame still in place, a jump is no tail call.
            if any(self._state_at(jump).offset > cfi.ENTRY.offset for jump in unfollowed):
                wanted = self._labels
        starts = [listing.index_at[label] for label in sorted(wanted) if label in listing.index_at]
        self.has_labels, self._starts = bool(starts or tables.through_thunks), starts
        return self._frontier([*starts, 0] if self._is_surely_entered() else starts)

    def detours(self, patches: dict[int, int]) -> dict[int, float]:
        """For a patch, the mean number of old instructions from its labels to it, if no branch is taken."""
        lengths: dict[int, list[int]] = {}
        for index in self._starts:
            for length in range(_MAX_DETOUR):
                if (address := self._listing.addresses[index]) in patches:
                    lengths.setdefault(address, []).append(length)
                if address in patches or not (places := self._next_places(index)):
                    break
                index = places[-1]
        return {address: fmean(each) for address, each in lengths.items()}

    def _is_inside(self, address: int) -> bool:
        return self._body.holds(address) and address != self._body.parts[0].start

    def _is_sum(self, jump: int) -> bool:
        instruction = self._tables.through_thunks.get(jump, self._listing.instructions[jump])
        return self._program.target.tables.is_sum(self._listing, jump, instruction)

    def _is_import_jump(self, jump: int) -> bool:
        return bool(self._program.import_in(self._listing.instructions[jump]))

    def _is_distant_tail_call(self, jump: int) -> bool:
        """Evidence will do: no patch covers a label in any case, and one without a patch leads on in the old code."""
        address = self._listing.addresses[jump]
        plain = self._program.references.plain_forms(address).get(address)
        return (
            plain is not None
            and self._state_at(jump).has_frame_of(cfi.ENTRY)
            and not self._is_inside(plain.near_branch_target)
        )

    def _state_at(self, index: int) -> cfi.State:
        while index not in self._body.states:
            index -= 1
        return self._body.states[index]

    def _is_surely_entered(self) -> bool:
        """A cold part that only looks like a function may have cases of its parent's switch in its first bytes."""
        start = self._body.parts[0].start
        is_aligned = start % 16 == 0 and self._listing.kinds[0] != Kind.TRAP
        return is_aligned or 0 in self._listing.thunks or self._program.is_known_entry(start)

    def _stored_labels(self) -> set[int]:
        pointers = self._program.relocations.code_pointers
        spans = (pointers[slice(*pointers.searchsorted([start, end]))] for start, end, _ in self._body.parts)
        return {address for span in spans for address in span.tolist() if self._is_inside(address)}

    def _guessed_labels(self) -> set[int]:
        """Too many rather than too few: whatever a table of offsets, or a constant, could make a label of."""
        program, listing = self._program, self._listing
        tables = {listing.instructions[index].memory_displacement for index in listing.relative}
        tables = tables - self._body.origins | self._distant
        labels = self._taken_labels()
        if not program.file.is_position_independent:
            tables |= {instruction.memory_displacement for instruction in listing.instructions}
        found = set(labels)
        for table in tables:
            for offset in self._offsets(table, 4):
                target = table + int(offset)
                if target not in listing.index_at and (self._body.holds(target) or not program.part_at(target)):
                    break
                found.add(target)
        # No patch can cover one of these, so missing one only leaves execution in the old code for a while.
        for table, width in product(tables, (2, 4, 8)) if self._label_states else ():
            offsets = self._offsets(table, width)[:_MAX_RARE_ENTRIES].tolist()
            for anchor in (table, *sorted(labels)[:_MAX_ANCHORS]):
                found.update(takewhile(listing.index_at.__contains__, map(anchor.__add__, offsets)))
        return found

    def _offsets(self, table: int, width: int) -> NDArray[np.int64]:
        data = self._program.file.read(table, width * _MAX_GUESSED_ENTRIES)
        return np.frombuffer(data, f"<i{width}", len(data) // width)

    def _taken_labels(self) -> set[int]:
        program, labels = self._program, set(filter(self._is_inside, self._body.taken | self._distant))
        if program.file.is_position_independent:
            return labels
        taken = program.references.taken
        for start, end, _ in self._body.parts:
            labels.update(filter(self._is_inside, taken[slice(*taken.searchsorted([start, end]))].tolist()))
        return labels & self._listing.index_at.keys()

    def _frontier(self, pending: list[int]) -> dict[int, int]:
        listing = self._listing
        patches: dict[int, int] = {}
        seen = set(pending)
        while pending:
            index = pending.pop()
            # An indirect call must still find its `endbr64`.
            patched = index + self._program.reader.has_landing_mark(listing.addresses[index])
            place = self._past_entry_padding(patched)
            if place < len(listing.addresses) and self._has_room(place):
                patches[listing.addresses[place]] = patched
                continue
            for successor in self._next_places(index):
                if successor not in seen:
                    seen.add(successor)
                    pending.append(successor)
        # Places that were found later may lie inside an earlier patch.
        for address, following in pairwise(sorted(patches)):
            if following < address + self._program.isa.JUMP_BYTES:
                del patches[address]
        return patches

    def _past_entry_padding(self, index: int) -> int:
        """A tracer writes its call over the no-operations that a function starts with."""
        kinds = self._listing.kinds[index:] if self._program.is_traced and index <= 1 else []
        return index + len(list(takewhile(Kind.NOP.__eq__, kinds)))

    def _next_places(self, index: int) -> list[int]:
        listing = self._listing
        kind, places = listing.kinds[index], []
        if kind in (Kind.BRANCH, Kind.JUMP) and listing.instructions[index].near_branch_target in listing.index_at:
            places.append(listing.index_at[listing.instructions[index].near_branch_target])
        if index + 1 < len(listing.addresses) and listing.follows(index + 1):
            places.append(index + 1)
        return places

    def _has_room(self, index: int) -> bool:
        program, listing = self._program, self._listing
        start = listing.addresses[index]
        end, part_end = start + self._program.isa.JUMP_BYTES, self._body.parts[self._body.range_of(index)].end
        last = index
        while listing.instructions[last].next_ip < min(end, part_end):
            last += 1
            address = listing.addresses[last]
            if last in listing.arrivals or address in self._body.pads or address in program.probes:
                return False
            if self._label_states and self._state_at(last) in self._label_states:
                return False
            # After a trap or a call that may not return, moved code continues in the old code.
            if listing.kinds[last - 1] == Kind.TRAP or (
                listing.kinds[last - 1] in NO_FALL_THROUGH and listing.kinds[last] != Kind.NOP
            ):
                return False
        if (
            start in program.probes
            or index in listing.inseparable
            or listing.is_inside_thunk(index)
            or (end > part_end and not self._is_padding(last, end))
        ):
            return False
        return not (
            any(address in self._labels or address in self._body.origins for address in range(start + 1, end))
            or holds(program.named_addresses, start + 1, end)
            or program.observers.marks.within(start + 1, end)
            or program.references.is_entered_within(start + 1, end)
            or program.references.is_addressed_within(start + 1, end)
        )

    def _is_padding(self, last: int, end: int) -> bool:
        """Whether the bytes between a function's last instruction and `end` are fill that nothing runs into."""
        program, start = self._program, self._listing.instructions[last].next_ip
        if self._listing.kinds[last] not in (Kind.RETURN, Kind.JUMP, Kind.INDIRECT_JUMP):
            return False
        is_in_section = any(each.address < start and end <= each.end for each in program.file.code_sections)
        if program.next_part_start(start - 1) < end or not is_in_section:
            return False
        for instruction in program.reader.following(start):
            if instruction.ip >= end:
                break
            if not self._program.isa.is_filler(instruction):
                return False
        return not holds(program.relocations.code_pointers, start, end)
