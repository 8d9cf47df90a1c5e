"""What a pass did, or nearly did."""

from dataclasses import dataclass

from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.values import name_of, source_line


@dataclass(frozen=True, slots=True)
class Remark:
    """What a pass did, or nearly did, and where."""

    pass_name: str
    name: str  # The kind of event: a fixed word that scripts can match.
    function: str
    message: str
    file: str = ""
    line: int = 0  # 0 without debug information.

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.line else ""
        text = f"{place}{self.function}: {self.message} [{self.pass_name} {self.name}]"
        return text if text.isprintable() else repr(text)[1:-1]  # Names in IR are arbitrary bytes.

    def as_json(self) -> dict[str, str | int]:
        """The remark as `hotfold ir --json` prints it."""
        event = {"pass": self.pass_name, "name": self.name, "function": self.function, "message": self.message}
        return {**event, "file": self.file, "line": self.line}


def remark_at(pass_name: str, name: str, function: Value, place: Value, message: str) -> Remark:
    """A remark at the source line of `place`, which is an instruction or the function itself."""
    return Remark(pass_name, name, name_of(function), message, *source_line(place))
