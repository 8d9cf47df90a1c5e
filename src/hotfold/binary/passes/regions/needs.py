"""Backwards over a region: which values are needed, and in which registers they will be wanted."""

from collections.abc import Callable
from typing import NamedTuple

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.operations import NO_REGISTER, Role
from hotfold.binary.passes.regions.graph import Copy, Departure, Place, Step, Unfit
from hotfold.binary.passes.regions.unwinding import Unwinding
from hotfold.binary.passes.regions.values import NOTHING, locations_in, slots_in_use

_LEAST_CHANCE = 0.2


class Wish(NamedTuple):
    """That a value be in a register by the time control leaves the region, or comes round a loop."""

    register: int
    chance: float
    loop: Copy | None = None
    """With one, `register` is a location, and stands for the register that holds it at this header."""


class Demand(NamedTuple):
    live: int
    wishes: dict[int, Wish]
    """By location."""
    awaited: int = 0
    """The registers in which values are wanted that are yet to be made."""


class Needs:
    def __init__(
        self, isa: InstructionSet, unwinding: Unwinding, order: list[Copy], live_at: Callable[[Departure], int]
    ) -> None:
        self._isa, self._unwinding, self._live_at = isa, unwinding, live_at
        self.live = dict.fromkeys(order, 0)
        """Like the next, at the start of each copy."""
        self.used = dict.fromkeys(order, 0)
        """What the region's own instructions read."""
        self.decisive = dict.fromkeys(order, 0)
        """What the old code goes on to use. The verifier needs it to follow branches that were settled."""
        self.demands: dict[Copy, list[Demand]] = {}
        """Before each step, and after the last."""
        has_loops = any(copy.is_loop_header for copy in order)
        while any([self._update_liveness(copy) for copy in reversed(order)]) and has_loops:  # noqa: C419
            pass
        for copy in reversed(order):
            self._add_demands(copy)
        self._check_joins(order)

    def at_departure(self, source: Copy, departure: Departure) -> int:
        return self._live_at(departure) | slots_in_use(source.end) | self._kept(source)

    def runs(self, step: Step, live: int) -> bool:
        """Whether the instruction itself is needed, given what is `live` after it."""
        operation = step.operation
        if not step.is_optional:
            return not operation.is_pure or bool(operation.writes & live)
        return bool(operation.writes & live & self._isa.FLAGS)

    def _kept(self, copy: Copy, place: Place | None = None) -> int:
        values = copy.start if place else copy.end
        return sum(1 << location for _, location in self._unwinding.kept(place or copy.end_place, values))

    def _live_out(self, copy: Copy) -> int:
        live = self._isa.flags_tested(copy.block.condition) if copy.is_branch else 0
        for successor, _ in copy.edges():
            live |= self.live[successor] if isinstance(successor, Copy) else self.at_departure(copy, successor)
        return live

    def _before(self, step: Step, live: int, runs: bool) -> int:
        if runs:
            return live & ~step.kills | step.reads
        if not step.is_optional:
            return live
        is_copied = step.source != NO_REGISTER and live >> step.destination & 1
        return live & ~step.kills | (1 << step.source if is_copied else 0)

    def _update_liveness(self, copy: Copy) -> bool:
        live, used = self._live_out(copy), 0
        decisive = live | (0 if copy.outcome is None else self._isa.flags_tested(copy.block.condition))
        for successor in copy.inner_successors():
            used, decisive = used | self.used[successor], decisive | self.decisive[successor]
        for step in reversed(copy.steps):
            runs = self.runs(step, live)
            live, used = self._before(step, live, runs), self._before(step, used, runs)
            if runs or decisive & (step.kills | step.operation.writes) & ~(1 << self._isa.STACK_POINTER):
                decisive = decisive & ~step.kills | step.reads | (step.source != NO_REGISTER and 1 << step.source)
        live |= self._kept(copy, copy.start_place)
        before = self.live[copy], self.used[copy], self.decisive[copy]
        self.live[copy], self.used[copy], self.decisive[copy] = after = live, used, decisive | live
        return before != after

    def _add_demands(self, copy: Copy) -> None:
        demands = [self._at_end(copy)]
        for step in reversed(copy.steps):
            live, wishes, awaited = demands[-1]
            runs = self.runs(step, live)
            if runs and step.operation.writes >> self._isa.STACK_POINTER & 1:
                raise Unfit(copy.key)
            if written := [each for each in locations_in(step.kills | step.operation.writes) if each in wishes]:
                wishes, awaited = self._wishes_before(step, wishes, written), awaited
                awaited |= sum({1 << demands[-1].wishes[each].register for each in written}) if runs else 0
            if runs and step.operation.fixed.reads:
                wishes = wishes | {each: Wish(each, 1) for each in locations_in(step.operation.fixed.reads)}
            awaited |= step.operation.fixed.reads | step.operation.fixed.writes
            demands.append(Demand(self._before(step, live, runs), wishes, awaited))
        self.demands[copy] = demands[::-1]

    def _wishes_before(self, step: Step, after: dict[int, Wish], written: list[int]) -> dict[int, Wish]:
        """A wish passes back through a move, and through an instruction that changes a register in place."""
        updated = [each.register for each in step.operation.fields if each.role is Role.UPDATED]
        wishes = {location: wish for location, wish in after.items() if location not in written or location in updated}
        if step.source != NO_REGISTER and (wish := after.get(step.destination)):
            own = wishes.get(step.source)
            wishes[step.source] = own if own and own.chance >= wish.chance else wish
        return wishes

    def _at_end(self, copy: Copy) -> Demand:
        chances: dict[tuple[int, int, Copy | None], float] = {}
        awaited = 0
        for successor, share in copy.edges():
            if share < _LEAST_CHANCE / 4:
                continue
            if isinstance(successor, Departure):
                wishes = self._in_place(self.at_departure(copy, successor), None)
            elif successor in self.demands:
                _, wishes, more = self.demands[successor][0]
                awaited |= more
            else:
                wishes = self._in_place(self.live[successor], successor)
            for location, (register, chance, loop) in wishes.items():
                chances[location, register, loop] = chances.get((location, register, loop), 0) + share * chance
        likely = sorted((each for each in chances.items() if each[1] >= _LEAST_CHANCE), key=lambda each: each[1])
        wishes = {location: Wish(register, chance, loop) for (location, register, loop), chance in likely}
        return Demand(self._live_out(copy), wishes, awaited)

    def _in_place(self, live: int, loop: Copy | None) -> dict[int, Wish]:
        return {register: Wish(register, 1, loop) for register in locations_in(live & self._isa.REGISTERS)}

    def _check_joins(self, order: list[Copy]) -> None:
        """An address in the red zone must not turn into a symbol, whose uses we could not follow."""
        for join in order:
            for source in join.predecessors if join.is_join else ():
                for location in locations_in(self.live[join]):
                    value = source.end[location]
                    if value is not NOTHING and value.is_in_red_zone and value != join.start[location]:
                        raise Unfit(join.key)
