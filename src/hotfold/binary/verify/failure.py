"""What the verifier finds."""

from typing import NamedTuple


class Mismatch(Exception):
    """The files differ in a way that a program could notice, or that cannot be shown harmless. The message says how."""


class Failure(NamedTuple):
    function: int  # Its old address, or 0 if the file as a whole is at fault.
    name: str
    cause: str

    def __str__(self) -> str:
        return f"in {self.name}, {self.cause}" if self.function else self.cause
