"""Which functions may be touched."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from hotfold.binary.program.debug_readers import reasons_to_stay
from hotfold.binary.program.program import Program

Functions = str | int | Iterable[str | int]
"""By symbol or by address."""


@dataclass(frozen=True)
class Selection:
    skipped: frozenset[int] = frozenset()
    only: frozenset[int] = frozenset()
    blamed: Mapping[int, str] = field(default_factory=dict)
    """Those that `--check` leaves in place, with the reason."""
    kept_for_debugging: Mapping[int, str] = field(default_factory=dict)
    reached: frozenset[int] | None = None
    """Where it is known which functions the workload enters. The others then cost no work."""

    @classmethod
    def named(cls, program: Program, skip: Functions = (), only: Functions = ()) -> "Selection":
        skipped, wanted = (program.find([each] if isinstance(each, str | int) else each) for each in (skip, only))
        return cls(frozenset(skipped), frozenset(wanted), kept_for_debugging=reasons_to_stay(program))

    def blaming(self, addresses: Iterable[int], reason: str) -> "Selection":
        """An earlier reason stays."""
        return replace(self, blamed={**dict.fromkeys(addresses, reason), **self.blamed})

    def may_run(self, address: int) -> bool:
        return self.reached is None or address in self.reached

    def reason_against(self, address: int) -> str | None:
        if address in self.skipped:
            return "it was named by --skip"
        if address in self.kept_for_debugging:
            return self.kept_for_debugging[address]
        if address in self.blamed:
            return self.blamed[address]
        if not self.may_run(address):
            return "it did not run when hotfold looked for what to count"
        return "it was not named by --only" if self.only and address not in self.only else None
