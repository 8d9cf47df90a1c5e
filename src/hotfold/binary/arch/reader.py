"""Instructions of a file, at any address."""

from collections.abc import Callable, Iterator

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.operations import Instruction, Thunk
from hotfold.binary.formats.elf.probes import read_probes
from hotfold.binary.formats.elf.reader import ElfFile

Memory = Callable[[int, int, int], int | None]
"""What so many bytes at an address of the file hold, if that is known, once the file is loaded so much higher."""


class CodeReader:
    def __init__(self, file: ElfFile, isa: InstructionSet) -> None:
        largest_first = sorted(file.code_sections, key=lambda section: -section.size)
        self._sections = [(section.address, section.end, file.contents(section)) for section in largest_first]
        self._file, self.isa = file, isa
        self.probes = {probe.address for probe in read_probes(file)}
        """A tracer may read any register at these addresses."""

    def is_code(self, address: int) -> bool:
        for start, end, _ in self._sections:  # noqa: SIM110  A generator takes three times as long.
            if start <= address < end:
                return True
        return False

    def following(self, address: int) -> Iterator[Instruction]:
        """The instructions from `address` to the end of its section."""
        for start, end, data in self._sections:
            if start <= address < end:
                return self.isa.decode_from(data, address - start, address)
        return iter(())

    def at(self, address: int) -> Instruction:
        """Outside code, the invalid instruction."""
        return next(self.following(address), None) or self.isa.invalid_instruction()

    def bytes_at(self, address: int, size: int) -> bytes:
        return self._file.read(address, size)

    def thunk_at(self, address: int) -> Thunk | None:
        thunk = next(self.isa.thunks(self._file.read(address, self.isa.LONGEST_THUNK_BYTES), address), None)
        return thunk if thunk and thunk.start == address else None

    def has_landing_mark(self, address: int) -> bool:
        return self._file.read(address, len(self.isa.LANDING_MARK)) == self.isa.LANDING_MARK

    def first_of(self, entry: int) -> Instruction:
        """The first instruction of a function or stub, past any landing mark."""
        return self.at(entry + len(self.isa.LANDING_MARK) * self.has_landing_mark(entry))

    def stub_slot(self, address: int) -> int | None:
        """If the code at `address` only jumps through a pointer, as a PLT entry does: the address of that pointer."""
        return self.isa.jump_slot(self.first_of(address))
