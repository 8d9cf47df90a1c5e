"""What every pass may consult."""

from dataclasses import dataclass, field

from hotfold.binary.arch.x86.instructions import FLAGS
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.settings import Settings
from hotfold.binary.weights.attached import Counts
from hotfold.layout.splits import Surroundings


@dataclass
class Context:
    program: Program
    counts: Counts
    settings: Settings
    selection: Selection
    redirectable: frozenset[int] = frozenset()
    """Functions whose pointers will lead straight to their copies."""
    avoids_boundaries: bool = False
    surroundings: dict[int, Surroundings] = field(default_factory=dict)
    """By function. Empty until a first layout exists."""

    def may_bypass_entry(self, function: int) -> bool:
        """Whether a caller may run the function's code without passing its old entry."""
        return not self.selection.reason_against(function) and function not in self.program.observers.hookable

    def own_export_in(self, slot: int) -> int | None:
        """The function of this file that a GOT slot holds unless another interposes, if a test may lead to its copy."""
        program = self.program
        is_wanted = self.settings.promote_exports and program.import_name(slot)
        function = program.relocations.binding_at(slot) if is_wanted else None
        if function is None or function not in self.counts.entries or not self.may_bypass_entry(function):
            return None
        return None if program.is_live(function, FLAGS) else function
