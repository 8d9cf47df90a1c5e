"""Which functions a copy may call directly."""

from dataclasses import dataclass

from hotfold.binary.mir.cfg import Declined, Function
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.recover import recover
from hotfold.binary.weights.attached import Weights

_MAX_INLINED_BYTES = 1 << 14


@dataclass(frozen=True)
class Callees:
    program: Program
    weights: Weights
    selection: Selection
    redirectable: frozenset[int]
    """Functions whose pointers will lead straight to their copies."""
    promotes_exports: bool
    declined: frozenset[int] = frozenset()
    """Those that turned out to have no copy."""

    def may_bypass_entry(self, function: int) -> bool:
        """Whether the function ran, and a caller may run its code without passing its old entry."""
        is_free = not self.selection.reason_against(function) and function not in self.program.observers.hookable
        return is_free and function in self.weights.entries

    def recovered(self, address: int) -> Function | None:
        """With its counts, if it is hot and callers may inline it."""
        part = self.program.part_starting_at(address)
        if not part or part.end - address > _MAX_INLINED_BYTES or address in self.declined:
            return None
        if not self.may_bypass_entry(address) or self.weights.entries[address] < self.weights.hot:
            return None
        try:
            function = recover(self.program, part)
        except Declined:
            return None
        self.weights.attach(function)
        return function

    def own_export_in(self, slot: int) -> int | None:
        """The function of this file that a GOT slot holds unless another interposes, if a test may lead to its copy."""
        program = self.program
        function = program.relocations.binding_at(slot) if self.promotes_exports and program.import_name(slot) else None
        if function is None or not self.may_bypass_entry(function):
            return None
        return None if program.is_live(function, program.isa.FLAGS) else function
