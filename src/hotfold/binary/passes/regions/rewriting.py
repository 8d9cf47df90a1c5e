"""Turn a region's copies into blocks, in order, each from the state that its predecessor left."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hotfold.binary.arch.target import Target
from hotfold.binary.formats.address_map import Claim
from hotfold.binary.mir.cfg import Block, Exit
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.mir.resumes import Resume
from hotfold.binary.passes.regions.allocation import Allocator
from hotfold.binary.passes.regions.departures import depart
from hotfold.binary.passes.regions.evaluation import has_pad, in_function
from hotfold.binary.passes.regions.graph import Copy, Departure, Place, Step, Unfit
from hotfold.binary.passes.regions.instructions import Rewrite, catch_up, skip
from hotfold.binary.passes.regions.joins import Agreement
from hotfold.binary.passes.regions.needs import Demand, Needs, Wish
from hotfold.binary.passes.regions.registers import Machine
from hotfold.binary.passes.regions.unwinding import Unwinding
from hotfold.binary.passes.regions.values import Values


@dataclass(eq=False)
class Edge:
    source: Copy
    position: int
    count: float
    machine: Machine
    """Its pieces are the moves along the edge."""
    resume: Resume | None = None


class Rewriter:
    def __init__(
        self, target: Target, unwinding: Unwinding, needs: Needs, after: Callable[[int], int], stored: dict[Copy, int]
    ) -> None:
        """`stored` has the slots that are to be in memory at some joins."""
        self._target, self._isa, self._unwinding, self._needs = target, target.isa, unwinding, needs
        self._after, self._stored = after, stored
        self._arrivals: dict[Copy, list[Edge]] = {}
        self._agreements: dict[Copy, Agreement] = {}
        self._dropped: dict[Copy, tuple[int, ...]] = {}
        self.blocks: dict[Copy, Block] = {}
        """They are not connected yet."""
        self.edges: list[Edge] = []
        self.reloaded: dict[Copy, int] = {}
        """The slots that a loop would store and read back on each turn."""

    def rewrite(self, order: list[Copy]) -> None:
        for copy in order:
            with _blaming(copy):
                machine, claim = self._start(copy)
                self.blocks[copy] = self._block(copy, machine)
                self.blocks[copy].claim = claim
                for position, (successor, share) in enumerate(copy.edges()):
                    self._follow(Edge(copy, position, copy.count * share, machine.fork()), successor)

    def _resolve(self, wish: Wish) -> int | None:
        if wish.loop is None:
            return wish.register
        agreement, value = self._agreements.get(wish.loop), wish.loop.start[wish.register]
        return agreement.register_of(wish.register, value) if agreement else None

    def _start(self, copy: Copy) -> tuple[Machine, Claim | None]:
        isa, live = self._isa, self._needs.live[copy]
        if copy.is_entry:
            machine = Machine(self._target, self._unwinding, copy.start[: isa.REGISTERS.bit_length()])
            return machine, Claim(copy.block.origin, 0, live & ~(1 << isa.STACK_POINTER), ())
        arrivals = self._arrivals.pop(copy)
        busiest = max(arrivals, key=lambda edge: edge.count).machine
        if not copy.is_join:
            return busiest.fork(), None
        agreement = self._agreements[copy] = Agreement(
            copy, busiest, self._needs, self._resolve, self._stored.get(copy, 0)
        )
        for edge in arrivals:
            agreement.conform(edge.machine)
        return agreement.machine(busiest), agreement.claim()

    def _follow(self, edge: Edge, successor: Copy | Departure) -> None:
        copy, machine = edge.source, edge.machine
        self.edges.append(edge)
        if isinstance(successor, Departure):
            live = self._needs.at_departure(copy, successor)
            machine.are_flags_live = bool(live & self._isa.FLAGS)
            edge.resume = depart(machine, copy.end_place, live, successor.target.origin, self._after)
            return
        machine.are_flags_live = bool(self._needs.live[successor] & self._isa.FLAGS)
        if successor in self._agreements:
            self._agreements[successor].conform(machine)
            self.reloaded[successor] = self.reloaded.get(successor, 0) | machine.reloaded
        else:
            self._arrivals.setdefault(successor, []).append(edge)

    def _block(self, copy: Copy, machine: Machine) -> Block:
        demands, calls = self._needs.demands[copy], copy.activation.calls
        dropped = self._dropped.get(copy.predecessors[0], ()) if len(copy.predecessors) == 1 else ()
        machine.origin = self._origin(copy, replace(copy.block.start, origin=copy.block.origin), calls)
        last_test = max(
            (at for at, step in enumerate(copy.steps) if step.operation.writes & self._isa.FLAGS), default=None
        )
        for position, step in enumerate(copy.steps):
            before, after, first = demands[position], demands[position + 1], len(machine.pieces)
            machine.origin = self._origin(copy, step.piece, calls)
            self._prepare(machine, Place(copy.activation, step.piece.state), step.before, before)
            if copy.is_branch and position == last_test == len(copy.steps) - 1:
                catch_up(machine, before, self._resolve)  # Not between the test and the branch, which the CPU fuses.
            self._step(copy, machine, step, before, after)
            if len(machine.pieces) == first:
                dropped += (step.piece.origin,) * (not step.piece.is_added)
            else:
                machine.pieces[first].absorbed, dropped = dropped, ()
        self._dropped[copy] = self._left_over(copy, machine.pieces, dropped)
        last = machine.origin
        if copy.end_place.has_pad and not copy.start_place.has_pad:
            machine.origin = replace(last, handler=None)  # These moves come before the call, so its pad is not theirs.
        self._prepare(machine, copy.end_place, copy.end, demands[-1])
        machine.origin = last
        if copy.is_branch and last_test != len(copy.steps) - 1:
            catch_up(machine, demands[-1], self._resolve)
        block = Block(copy.block.origin, [], [], round(copy.count), machine.pieces, machine.place())
        if copy.is_branch:
            block.end.origin, block.exit = copy.block.end.origin, Exit.BRANCH
            block.condition, block.jump_bytes = copy.block.condition, copy.block.jump_bytes
        return block

    def _left_over(self, copy: Copy, pieces: list[Piece], dropped: tuple[int, ...]) -> tuple[int, ...]:
        """Breakpoints stop at the function's last instruction before, if it has one: the next may be another's."""
        while not pieces and len(copy.predecessors) == 1:
            source = copy.predecessors[0]
            if source.is_branch or source.activation is not copy.activation:
                break
            copy, pieces = source, self.blocks[source].pieces
        if not pieces:
            return dropped
        pieces[-1].absorbed += dropped
        return ()

    def _origin(self, copy: Copy, piece: Piece, calls: tuple[int, ...]) -> Piece:
        return Piece(piece.origin, b"", piece.state, in_function(copy, piece).handler, inlined_at=calls)

    def _prepare(self, machine: Machine, place: Place, values: Values, demand: Demand) -> None:
        """A register that the old code has restored must be back in its place, for the unwinder."""
        machine.are_flags_live = bool(demand.live & self._isa.FLAGS)
        machine.move_to(place, values)
        if astray := [
            (each, value) for each, at, value in machine.kept if each == at and machine.registers[each] != value
        ]:
            allocator = Allocator(machine, values, demand, self._resolve)
            for register, value in astray:
                allocator.put(register, value)

    def _step(self, copy: Copy, machine: Machine, step: Step, before: Demand, after: Demand) -> None:
        if not self._needs.runs(step, after.live):
            skip(machine, step, after, self._resolve)
            return
        may_throw = not step.operation.is_pure and has_pad(copy, step.piece)
        in_place = self._isa.CALLEE_SAVED & ~(1 << self._isa.STACK_POINTER) if may_throw else 0
        Rewrite(machine, step, before, after, self._resolve).run(in_place)


@contextmanager
def _blaming(copy: Copy) -> Iterator[None]:
    try:
        yield
    except Unfit as unfit:
        raise Unfit(*(unfit.keys or [copy.key])) from None
