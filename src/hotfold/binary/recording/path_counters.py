"""Make a function report its entry, its returns from calls, and the instructions that it runs.

Few edges add to the count. Each block is owed the fewest instructions that can have run since the last call or the
entry, and only a longer way there adds the difference. What is owed is paid before each call and exit.
"""

import heapq
from collections.abc import Callable, Sequence
from functools import partial

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.path_code import Frame, PathCode, PathRoutine
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.instrument.dead_flags import blocks_with_dead_flags
from hotfold.binary.mir.cfg import Block, Declined, Exit, External, Node, Table
from hotfold.binary.mir.pieces import Piece, added
from hotfold.binary.recording.old_code import entry_patches, instructions_before
from hotfold.binary.recover import Recovered

_CALLS = (Kind.CALL, Kind.INDIRECT_CALL, Kind.SYSTEM_CALL)
_LEAVING = (Kind.RETURN, Kind.INDIRECT_JUMP, Kind.THUNK)


class PathCounters:
    """What runs after a direct call depends on the callee, so that fixup names the callee's address, negated."""

    def __init__(self, recovered: Recovered, code: PathCode, file_base: int) -> None:
        self._function, self._spans, self._listing = recovered.function, recovered.spans, recovered.body.listing
        self._program, self._code, self._file_base = recovered.body.program, code, file_base
        self._recovered, self._isa = recovered, self._program.isa
        self._live_flags = dict.fromkeys(blocks_with_dead_flags(recovered), False)
        self._calls = {block: [each for each in block.pieces if each.kind in _CALLS] for block in self._function.blocks}
        self.tail_callees: set[int] = set()
        self.may_leave_unseen = self._function.entries.has_labels
        """Whether its caller may get control back from code that is not counted."""

    @property
    def is_leaf(self) -> bool:
        has_calls = any(self._calls.values()) or bool(self._function.exceptions.pads)
        return not (has_calls or self.tail_callees or self.may_leave_unseen)

    def add(self) -> None:
        function = self._function
        entries = {address: self._frame_at_patch(address) for address in entry_patches(self._recovered)}
        labels = {address: block for address, block in function.entries.patches.items() if address not in entries}
        self._owed = self._shortest_ways([function.entry, *labels.values(), *function.exceptions.pads.values()])
        self._places = {block: block.start for block in function.blocks}
        blocks = []
        for block in function.blocks:
            blocks += [block, *self._count_block(block)]
        for table in function.tables:
            blocks += self._count_edges(table, self._owed[table], table.end)
        for address, block in labels.items():
            if pieces := self._pay(instructions_before(self._recovered, address), address, self._places[block]):
                function.entries.patches[address] = stub = block.lead_in(pieces, 0, self._places[block])
                blocks.append(stub)
        function.blocks = blocks
        self._watch_entries(entries)

    def _frame_at_patch(self, address: int) -> Frame:
        if address == self._program.reader.first_of(self._function.address).ip:
            return Frame(self._isa.STACK_POINTER, 0)
        if frame := self._frame(self._function.entries.patches[address].start.state):
            return frame
        raise Declined("its entry has no room for a jump")

    def _shortest_ways(self, sources: list[Block]) -> dict[Node, int]:
        pending: list[tuple[int, int, Node]] = [(0, id(block), block) for block in set(sources)]
        for block, calls in self._calls.items():
            pending += [(self._owed_after(block, 0), id(each), each) for each in block.successors if calls]
        heapq.heapify(pending)
        owed: dict[Node, int] = {}
        while pending:
            length, _, node = heapq.heappop(pending)
            if node not in owed:
                owed[node] = length
                for each in node.successors:
                    heapq.heappush(pending, (self._owed_after(node, length), id(each), each))
        return owed

    def _owed_after(self, node: Node, before: int) -> int:
        if not isinstance(node, Block):
            return before
        span, calls = self._spans[node], self._calls[node]
        return span.stop - 1 - self._listing.index_at[calls[-1].origin] if calls else before + len(span)

    def _count_block(self, block: Block) -> list[Block]:
        """Returns the stubs of its edges."""
        paid = self._spans[block].start - self._owed[block]  # The index of the first instruction that is owed.
        pieces: list[Piece] = []
        last_run, address = 0, block.origin
        for piece in block.pieces:
            if piece.kind not in _CALLS:
                pieces.append(piece)
                continue
            following = self._listing.index_at[piece.origin] + 1
            pieces += self._around_call(piece, following - paid)
            paid, last_run, address = following, len(pieces), piece.origin + len(piece.data)
        owed, block.pieces = self._spans[block].stop - paid, pieces
        if block.ends_in_jumps:
            return self._count_edges(block, owed, block.end)
        # The instructions of a jump through a table must stay together.
        left = self._owed[block.successors[0]] if block.exit is Exit.DISPATCH else 0
        pieces[last_run:last_run] = self._pay(owed - left, address, pieces[last_run])
        if block.exit is Exit.LEAVE:
            position = next(position for position, piece in enumerate(pieces) if piece.kind in _LEAVING)
            pieces[position:position] = added(self._before_leaving(pieces[position]), pieces[position])
        return []

    def _around_call(self, call: Piece, owed: int) -> list[Piece]:
        callee = call.fixup.target if call.kind == Kind.CALL and call.fixup else 0
        is_direct, is_system_call = self._is_own_function(callee), call.kind == Kind.SYSTEM_CALL
        before = self._pay(owed + self._stub_instructions(callee), call.origin, call)
        if not (frame := self._frame(call.state)):
            frame = Frame(self._isa.STACK_POINTER, 0)
            keeps_flags = self._are_flags_live(call.origin)
            before += added(self._code.with_frame(PathRoutine.MARK_FRAME, frame, keeps_flags, is_system_call), call)
        if not is_direct and not is_system_call:
            before += added([self._code.expect_call()], call)
        routine = -callee if is_direct else PathRoutine.RESUME_ANYWHERE
        keeps_flags = self._are_flags_live(call.origin + len(call.data))
        return [*before, call, *added(self._code.with_frame(routine, frame, keeps_flags, is_system_call), call)]

    def _before_leaving(self, transfer: Piece) -> Sequence[Snippet]:
        keeps_flags = self._are_flags_live(transfer.origin)
        if thunk := self._listing.thunks.get(self._listing.index_at[transfer.origin]):
            transfer = transfer.standing_for(
                thunk.instead_of, None, self._isa.KIND[self._isa.decode(thunk.instead_of)[0].code]
            )
        if transfer.kind == Kind.RETURN:
            return self._code.leave(keeps_flags)
        self.may_leave_unseen = True
        if self._function.entries.has_labels:
            return []
        return self._code.tail_call(Snippet(transfer.data, transfer.fixup), keeps_flags)

    def _count_edges(self, node: Block | Table, owed: int, place: Piece) -> list[Block]:
        stubs = []
        for position, successor in enumerate(node.successors):
            if isinstance(successor, External):
                pieces = self._before_jump_out(node, successor.origin, owed, place)
            else:
                pieces = self._pay(owed - self._owed[successor], successor.origin, place)
            if not pieces:
                continue
            if isinstance(node, Block) and node.exit is Exit.GOTO:
                node.pieces += pieces
            else:
                stubs.append(successor.lead_in(pieces, 0, place))
                node.successors[position] = stubs[-1]
        return stubs

    def _before_jump_out(self, node: Block | Table, target: int, owed: int, place: Piece) -> list[Piece]:
        pieces = self._pay(owed + self._stub_instructions(target), target, place)
        if isinstance(node, Block) and not node.jump_bytes:  # After a trap, or a call that is believed not to return.
            return pieces
        if self._is_own_function(target):
            self.tail_callees.add(target)
            return pieces
        self.may_leave_unseen = True
        slot = self._program.import_slot(target)
        jump = self._program.target.snippets.jump_through(slot) if slot else None
        return pieces + added(self._code.tail_call(jump, self._are_flags_live(target)), place)

    def _watch_entries(self, entries: dict[int, Frame]) -> None:
        function, code, own = self._function, self._code, self._file_base + self._function.address
        patches, pads = function.entries.patches, function.exceptions.pads

        def before(block: Block, steps: Callable[[bool], Sequence[Snippet]]) -> Block:
            place = self._places[block]
            return block.lead_in(added(steps(self._are_flags_live(block.origin)), place), 0, place)

        function.entry = before(function.entry, partial(code.enter, own, self.is_leaf))
        for address, frame in entries.items():
            patches[address] = before(patches[address], partial(code.enter_by_pointer, own, frame))
        for address, pad in pads.items():
            frame = self._frame(self._places[pad].state) or Frame(self._isa.STACK_POINTER, 0)
            pads[address] = before(
                pad, partial(code.with_frame, PathRoutine.RESUME_ANYWHERE, frame, keeps_red_zone=True)
            )
        function.blocks = [*map(patches.__getitem__, entries), function.entry, *function.blocks, *pads.values()]

    def _pay(self, instructions: int, address: int, place: Piece) -> list[Piece]:
        if not instructions:
            return []
        return added(self._code.add_instructions(instructions, self._are_flags_live(address)), place)

    def _frame(self, state: cfi.State) -> Frame | None:
        if state is cfi.UNDESCRIBED or state.expression or state.register not in self._isa.DWARF_NUMBERS:
            return None
        return Frame(self._isa.DWARF_NUMBERS.index(state.register), state.offset - cfi.ENTRY.offset)

    def _is_own_function(self, address: int) -> bool:
        """Whether a call goes straight to its copy, if it has one."""
        return bool(self._program.part_starting_at(address)) and address not in self._program.observers.hookable

    def _stub_instructions(self, callee: int) -> int:
        """Those of a PLT entry count as its caller's."""
        return 1 + self._program.reader.has_landing_mark(callee) if self._program.import_slot(callee) else 0

    def _are_flags_live(self, address: int) -> bool:
        if address not in self._live_flags:
            is_import = self._program.import_slot(address) is not None
            self._live_flags[address] = not is_import and self._program.is_live(address, self._isa.FLAGS)
        return self._live_flags[address]
