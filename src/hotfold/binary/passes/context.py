"""What every pass may consult."""

from dataclasses import dataclass, field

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
