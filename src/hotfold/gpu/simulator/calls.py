"""A call of an intrinsic or a library function, as those that build its operation see it."""

from dataclasses import dataclass

from hotfold.gpu.simulator.datatypes import DataType, UnsupportedError


@dataclass(frozen=True, slots=True)
class Call:
    symbol: str
    name: str  # Without `llvm.` and the suffixes for types.
    operands: list[DataType]
    constants: list[int | None]  # By operand.
    result: DataType
    gpu: str
    lanes: int

    def refusal(self, condition: str = "") -> UnsupportedError:
        return UnsupportedError(f"the intrinsic {self.symbol} {condition}".rstrip())

    def constant(self, operand: int) -> int:
        if (number := self.constants[operand]) is None:
            raise self.refusal(f"with an operand {operand + 1} that is not constant")
        return number
