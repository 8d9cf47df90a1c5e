"""Which functions may be touched."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from hotfold.binary.program import Program


@dataclass(frozen=True)
class Selection:
    barred: Mapping[int, str] = field(default_factory=dict)
    """With the reason for each."""
    only: frozenset[int] = frozenset()

    @classmethod
    def named(cls, program: Program, skip: Iterable[str | int] = (), only: Iterable[str | int] = ()) -> "Selection":
        return cls(dict.fromkeys(program.find(skip), "it was named by --skip"), frozenset(program.find(only)))

    def without(self, reasons: Mapping[int, str]) -> "Selection":
        return replace(self, barred={**self.barred, **reasons})

    def reason_against(self, address: int) -> str | None:
        if address in self.barred:
            return self.barred[address]
        return "it was not named by --only" if self.only and address not in self.only else None
