"""What `app optimize` returns. Each field is also a key of the command's JSON."""

from dataclasses import dataclass
from typing import Literal

from hotfold.application.status import State
from hotfold.binary.summary.results import Check

Source = Literal["training", "stored profile", "stored output"]


@dataclass(frozen=True)
class AppFile:
    path: str
    state: State
    share: float
    """Of the command's CPU time."""
    reason: str | None = None
    refused: bool = False
    """Whether it cannot be rewritten, rather than was not chosen."""
    source: Source | None = None
    functions_rewritten: int = 0
    executed_covered: float = 0.0


@dataclass(frozen=True)
class AppOptimized:
    files: list[AppFile]
    """The busiest first."""
    kernel_share: float
    generated_share: float
    check: Check
    conclusions: list[str]
    report: str
    notes: list[str]
