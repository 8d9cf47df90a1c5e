"""What the passes may know of the code around a function."""

from dataclasses import replace

from hotfold.binary.analysis.liveness import EVERYTHING, OtherCode
from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.needed import NeededRegisters
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.program import Program


def other_code(program: Program) -> OtherCode:
    """Without a look at any callee: each may read all registers."""

    def carries_flags(transfer: int) -> bool:
        return program.observers.flags.are_carried_by(program.reader.at(transfer))

    def reads_flags(address: int) -> bool:
        return program.is_live(address, program.isa.FLAGS)

    return OtherCode(reads_flags=reads_flags, carries_flags=carries_flags, probes=program.probes)


def other_code_with_callees(program: Program) -> OtherCode:
    arguments = sum(1 << register for register in program.isa.ARGUMENTS)

    def watched_at(address: int) -> int:
        """Debuggers and tracers show a function's arguments, also those that it does not read."""
        if address in program.observers.hookable:
            return EVERYTHING
        return arguments * (program.is_known_entry(address) and program.import_slot(address) is None)

    needed = NeededRegisters(program.reader, program.relocations.runtime_import_at, watched_at)

    def needed_by(transfer: Piece) -> int:
        if transfer.kind is Kind.CALL and transfer.fixup and transfer.fixup.kind is Refers.CODE:
            return needed.at(transfer.fixup.target)
        return EVERYTHING if transfer.is_added else needed.after(program.reader.at(transfer.origin))

    return replace(other_code(program), needed_at=needed.at, needed_by=needed_by)
