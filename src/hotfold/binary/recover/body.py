"""Decode a function together with the parts that the compiler split off it, and decline what cannot be moved."""

from bisect import bisect_right

from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, Kind
from hotfold.binary.arch.listing import Listing
from hotfold.binary.arch.operations import Decoded, Instruction
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Actions, Handler, read_table
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Part, Program
from hotfold.binary.program.observers.personalities import TableUse, table_use
from hotfold.support.sorted_addresses import holds

MAX_FUNCTION_BYTES = 4 << 20
_MAX_PARTS = 64
_MAX_STEPS_TO_ACCESS = 16


class Body:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.listing = Listing(program.isa)
        self.parts: list[Part] = []
        self.data: list[bytes] = []
        self.states: dict[int, cfi.State] = {}
        """By the index of the instruction from which on they hold, like `handlers`."""
        self.handlers: dict[int, Handler | None] = {}
        self.personality: Personality | None = None
        self.actions = Actions()
        self.keeps_parts = False
        self.pads: set[int] = set()
        self.taken: set[int] = set()
        """Addresses of code that its instructions load."""
        self.origins: set[int] = set()
        """Those that they load only to find the GOT."""
        self._jumps: list[int] = []

    def holds(self, address: int) -> bool:
        return any(part.start <= address < part.end for part in self.parts)

    def range_of(self, index: int) -> int:
        return bisect_right(self.listing.range_starts, index) - 1

    def is_own_part(self, address: int) -> bool:
        """Whether a jump to `address` stays in this function, although it leaves the parts known so far."""
        program, first = self.program, self.parts[0]
        part = program.part_at(address)
        if part is None or (part.frame is None) != (first.frame is None):
            return False
        if address != part.start or not program.is_function(part):
            return True
        is_like_cold_part = address % 16 != 0 and part.end - part.start < 1 << 12
        return is_like_cold_part and not program.is_known_entry(address) and not program.is_self_contained(part)

    def absorb(self, address: int) -> None:
        """Add the part that holds `address`. Call `settle` afterwards."""
        if not self.holds(address) and (part := self.program.part_at(address)):
            self.add(part)

    def settle(self) -> None:
        """Follow direct jumps, into further parts too."""
        listing = self.listing
        while self._jumps:
            jump = self._jumps.pop()
            target = listing.instructions[jump].near_branch_target
            if target not in listing.index_at:
                if not self.holds(target) and self.is_own_part(target):
                    self.absorb(target)
                if not self.holds(target):
                    continue
            listing.arrivals.setdefault(self.index_of(target), []).append(jump)
        for pad in sorted(self.pads):
            self.absorb(pad)
            self.index_of(pad)
        if self._jumps:
            self.settle()

    def index_of(self, address: int) -> int:
        if address not in self.listing.index_at:
            raise Declined("its instructions overlap")
        return self.listing.index_at[address]

    def add(self, part: Part) -> None:
        if part.end - part.start > MAX_FUNCTION_BYTES or len(self.parts) == _MAX_PARTS:
            raise Declined("it is too large")
        data = self.program.file.read(part.start, part.end - part.start)
        special, relative = len(self.listing.special), len(self.listing.relative)
        indices = self.listing.add_range(data, part.start)
        self.parts.append(part)
        self.data.append(data)
        self._vet_control(part, self.listing.special[special:])
        self._vet_hidden_calls(part, self.listing.relative[relative:])
        self._vet_operands(part, self.listing.relative[relative:])
        self._vet_references(part, indices)
        if reason := self.program.observers.reason_to_stay(part, data):
            raise Declined(reason)
        self._add_unwind_rows(part, indices.start)

    def _vet_control(self, part: Part, special: list[int]) -> None:
        instructions, kinds = self.listing.instructions, self.listing.kinds
        for index in special:
            kind = kinds[index]
            if kind == Kind.BRANCH or kind == Kind.JUMP:
                self._jumps.append(index)
            elif kind in CALLS:
                if part.start < (callee := instructions[index].near_branch_target) < part.end:
                    self._vet_own_call(callee)
                self._vet_callee(instructions[index])
            elif kind == Kind.INVALID:
                raise Declined(self._why_invalid(instructions[index].ip))
            elif kind == Kind.UNMOVABLE:
                raise Declined(f"it uses `{self.program.isa.as_text(instructions[index]).split()[0]}`")

    def jumps_through_thunks(self) -> dict[int, Decoded]:
        """By index: the indirect jump that a thunk there, or a jump to one, stands for."""
        listing, isa = self.listing, self.program.isa
        targets = {index: listing.instructions[index].near_branch_target for index in listing.special}
        called = {target for index, target in targets.items() if listing.kinds[index] == Kind.CALL}
        thunks = {index: thunk for index, thunk in listing.thunks.items() if thunk.start not in called}
        for index, target in targets.items():
            leaves = listing.kinds[index] in DIRECT_JUMPS and not self.holds(target)
            if leaves and (thunk := self.program.reader.thunk_at(target)):
                thunks[index] = thunk
        plain = {index: isa.decode(thunk.instead_of)[0] for index, thunk in thunks.items()}
        return {index: each for index, each in plain.items() if isa.KIND[each.code] == Kind.INDIRECT_JUMP}

    def _vet_own_call(self, callee: int) -> None:
        """GCC writes an indirect call so: to a thunk, or to a push from the GOT that a thunk then returns to.

        The copy calls the old one.
        """
        program, listing = self.program, self.listing
        index = listing.index_at.get(callee, -1)
        first = program.reader.at(callee)
        following = program.reader.at(first.next_ip)
        is_push = program.reads_offset_table(first)
        onwards = following.near_branch_target if program.isa.KIND[following.code] == Kind.JUMP else following.ip
        is_thunk = index in listing.thunks or (is_push and program.reader.thunk_at(onwards))
        if index < 0 or listing.follows(index) or not is_thunk:
            raise Declined("it calls into itself, as code that reads the program counter does")
        if is_push:
            self._vet_callee(first)

    def _vet_hidden_calls(self, part: Part, relative: list[int]) -> None:
        """Those of the large code model, and those of gprof's hook through a register or a thunk."""
        program, forms = self.program, self.program.references.plain_forms(part.start).values()
        for each in forms:
            if program.isa.KIND[each.code] in CALLS:
                self._vet_callee(each)
        if program.observers.return_addresses.has_profiling_hook:
            for each in filter(program.import_in, [*forms, *(self.listing.instructions[index] for index in relative)]):
                self._vet_callee(each)

    def _vet_callee(self, naming: Instruction) -> None:
        """The instruction names the callee, or the word that holds it."""
        return_addresses = self.program.observers.return_addresses
        if naming.is_ip_rel_memory_operand:
            reason = return_addresses.reason_against_slot(naming.memory_displacement)
        else:
            is_direct = self.program.isa.KIND[naming.code] == Kind.CALL
            reason = return_addresses.reason_against_calling(naming.near_branch_target) if is_direct else None
        if reason:
            raise Declined(reason)

    def _why_invalid(self, address: int) -> str:
        program = self.program
        if extension := program.target.extension_of(program.file.read(address, program.isa.LONGEST_BYTES)):
            return f"it uses instructions of {extension}, which the decoder does not know"
        return "it has data among its instructions"

    def _vet_operands(self, part: Part, relative: list[int]) -> None:
        reader, low, high = self.program.reader, self.program.parts[0].start, self.program.parts[-1].end
        for index in relative:
            instruction = self.listing.instructions[index]
            target = instruction.memory_displacement
            if reader.isa.is_out_of_reach(instruction):
                raise Declined("it has an operand that new code could not reach")
            if low <= target < high and reader.is_code(target):
                if reader.isa.takes_address(instruction) and self.program.finds_offset_table(instruction):
                    self.origins.add(target)
                elif reader.isa.takes_address(instruction):
                    self.taken.add(target)
                    following = self.listing.instructions[index + 1 : index + _MAX_STEPS_TO_ACCESS]
                    if self.holds(target) and reader.isa.is_dereferenced(instruction, following):
                        raise Declined("it has data among its instructions")
                elif self.holds(target):
                    raise Declined("it has data among its instructions")

    def _vet_references(self, part: Part, indices: range) -> None:
        program = self.program
        if holds(program.object_addresses, part.start, part.end) or self.listing.has_zeroes(indices):
            raise Declined("it has data among its instructions")
        if program.observers.is_read_by_others(part):
            raise Declined("other code reads its bytes")

    def _add_unwind_rows(self, part: Part, first: int) -> None:
        frame, index_at = part.frame, self.listing.index_at
        if frame is None:
            self.states[first], self.handlers[first] = cfi.UNDESCRIBED, PASS_THROUGH
            return
        rows, table = cfi.rows_of(frame), read_table(self.program.file, frame)
        for offset, state in zip(rows.offsets, rows.states, strict=True):
            if part.start + offset < part.end:
                if part.start + offset not in index_at or cfi.uses_register(state, cfi.RETURN_ADDRESS):
                    raise Declined("its unwind rules depend on where its instructions lie")
                self.states[index_at[part.start + offset]] = state
        for start, handler in zip(table.starts, table.handlers, strict=True):
            if start < part.end:
                self.handlers[self.index_of(start)] = handler
                if handler and handler.pad:
                    self.pads.add(handler.pad)
        use = table_use(self.program, frame.common.personality) if frame.exception_table else TableUse.CONTENTS
        if use is TableUse.UNKNOWN:
            raise Declined("its exception table is for a runtime that we do not know")
        self.keeps_parts |= use is TableUse.IDENTITY
        personality, actions = frame.common.personality, self.actions.merged(table.actions)
        if actions is None or (personality and self.personality not in (None, personality)):
            raise Declined("its parts have exception tables that do not agree")
        self.personality, self.actions = self.personality or personality, actions


def decode_body(program: Program, part: Part) -> Body:
    body = Body(program)
    body.add(part)
    body.settle()
    return body
