"""What a pass did, or nearly did."""

from dataclasses import dataclass

from hotfold.ir.capi import Value
from hotfold.ir.values import name_of, source_line


@dataclass(frozen=True, slots=True)
class Remark:
    pass_name: str
    name: str  # The kind of event: a fixed word that scripts can match.
    function: str
    message: str
    file: str = ""
    line: int = 0  # 0 without debug information.

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.line else ""
        return f"{place}{self.function}: {self.message} [{self.pass_name} {self.name}]"


def remark_at(pass_name: str, name: str, function: Value, place: Value, message: str) -> Remark:
    """A remark at the source line of `place`, which is an instruction or the function itself."""
    return Remark(pass_name, name, name_of(function), message, *source_line(place))
