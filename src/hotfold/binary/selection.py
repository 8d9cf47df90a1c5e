"""Which functions may be touched."""

from collections.abc import Iterable
from dataclasses import dataclass

from hotfold.binary.program import Program


@dataclass(frozen=True)
class Selection:
    skipped: frozenset[int] = frozenset()
    only: frozenset[int] = frozenset()

    @classmethod
    def named(cls, program: Program, skip: Iterable[str | int] = (), only: Iterable[str | int] = ()) -> "Selection":
        return cls(frozenset(program.find(skip)), frozenset(program.find(only)))

    def reason_against(self, address: int) -> str | None:
        if address in self.skipped:
            return "it was named by --skip"
        return "it was not named by --only" if self.only and address not in self.only else None
