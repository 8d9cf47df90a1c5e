"""What the verifier needs of a target. No pass uses any of it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.terms import Term


class Machine(Protocol):
    """A symbolic state. Registers and flags are numbered by their bits in a mask."""

    def value(self, location: int) -> Term:
        """To copy, or to add a number to."""

    def operand(self, location: int) -> Term:
        """For any other use."""

    def assign(self, location: int, value: Term) -> None: ...
    def address(self, in_image: int) -> Term: ...
    def load(self, address: Term, size: int) -> Term: ...
    def store(self, address: Term, size: int, value: Term) -> None: ...
    def applied(self, function: Hashable, arguments: Sequence[Term]) -> Term:
        """The result of a function that has no effect."""

    def observed(
        self, action: Hashable, inputs: Sequence[Term], address: Term | None, size: int, is_written: bool
    ) -> Term:
        """The result of anything else, which may access memory at `address`. A size of 0 means any memory."""

    def call(self, site: int, returns_to: int) -> None:
        """Once the stack pointer has been lowered for the return address."""

    def returned(self) -> Term:
        """Before the stack pointer is raised."""


class Condition(NamedTuple):
    test: Term
    """0 or 1, if it is known."""
    is_inverted: bool
    equates: tuple[Term, Term] | None = None
    """The values that are equal if the test holds."""


class Semantics(Protocol):
    def execute(self, instruction: Decoded, machine: Machine) -> None: ...
    def condition(self, branch: Decoded, machine: Machine) -> Condition: ...
    def transfer(self, instruction: Decoded, machine: Machine) -> Term: ...
    def is_landing_mark(self, instruction: Decoded) -> bool: ...
    def is_tracked(self, transfer: Decoded) -> bool: ...
    def indexing(self, instruction: Decoded) -> tuple[int, int]: ...


class Loaded(NamedTuple):
    """What a plain move puts in a register: a number, an address in the image, or the low bits of a register."""

    number: int
    is_address: bool = False
    copied_bits: int = 0  # If not 0, `number` names a register.


class ProofSteps(Protocol):
    """For reasoning backwards, and about code that is not walked."""

    UPPER_BOUNDS: tuple[int, ...]
    """The conditions under which a comparison limits its first operand."""

    def loaded_value(self, instruction: Decoded) -> Loaded | None: ...
    def summed(self, instruction: Decoded) -> tuple[int, int] | None: ...
    def bits_bounded(self, compare: Decoded, register: int, condition: int, limit: int) -> int: ...
    def before_write(self, instruction: Decoded, low: int, high: int, limit: int) -> tuple[int, int, int]: ...
    def jumps_to_sum(self, code: CodeReader, jump: int) -> bool: ...
    def advice_given(self, instructions: Iterable[Decoded]) -> tuple[range, int] | None: ...
