"""How a caller goes on in a function whose start it has inlined."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.formats.unwind.cfi import State


class Resume(NamedTuple):
    """The caller has put the frame's words in the red zone, and calls a stub of the function that claims them."""

    function: int
    address: int
    """The old address at which the function goes on."""
    frame_bytes: int
    state: State
    """The unwind rules at the start of the stub."""
    frame_pointer: int | None = None
    """Its offset from the stack pointer there, if the caller could not set it."""
    inner: "Resume | None" = None
    """For a call of the function that was inlined too, and is made first."""
    site: int = 0
    """That call."""


@dataclass
class Inlining:
    """What the callers of a function have taken over."""

    resumes: Counter[Resume] = field(default_factory=Counter)
    """With how often each is expected."""
    shares: dict[int, float] = field(default_factory=dict)
    """By the old address of a block, the share of its runs."""

    def add(self, other: "Inlining") -> None:
        self.resumes.update(other.resumes)
        self.shares |= {address: self.shares.get(address, 0) + share for address, share in other.shares.items()}
