"""What every pass may consult."""

from dataclasses import dataclass, field

from hotfold.binary.counts import Counts
from hotfold.binary.program import Program
from hotfold.binary.selection import Selection
from hotfold.binary.settings import Settings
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
