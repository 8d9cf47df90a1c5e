"""Instructions of a file, at any address."""

from collections.abc import Iterator

from iced_x86 import Code, Decoder, Instruction

from hotfold.binary.arch.x86.instructions import ENDBR64
from hotfold.binary.formats.elf.probes import read_probes
from hotfold.binary.formats.elf.reader import ElfFile


class CodeReader:
    def __init__(self, file: ElfFile) -> None:
        self._sections = sorted(
            ((section.address, section.end, Decoder(64, file.contents(section))) for section in file.code_sections),
            key=lambda entry: entry[0] - entry[1],
        )
        self._file = file
        self.probes = {probe.address for probe in read_probes(file)}
        """A tracer may read any register at these addresses."""

    def is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end, _ in self._sections)

    def following(self, address: int) -> Iterator[Instruction]:
        """The instructions from `address` to the end of its section. The next call takes the iterator over."""
        for start, end, decoder in self._sections:
            if start <= address < end:
                decoder.position, decoder.ip = address - start, address
                return decoder  # type: ignore[return-value]
        return iter(())

    def at(self, address: int) -> Instruction:
        """Outside code, the invalid instruction."""
        return next(self.following(address), None) or Instruction()

    def first_of(self, entry: int) -> Instruction:
        """The first instruction of a function or stub, past any `endbr64`."""
        return self.at(entry + len(ENDBR64) * (self._file.read(entry, len(ENDBR64)) == ENDBR64))

    def stub_slot(self, address: int) -> int | None:
        """If the code at `address` only jumps through a pointer, as a PLT entry does: the address of that pointer."""
        instruction = self.first_of(address)
        if (
            instruction.code == Code.JMP_RM64
            and instruction.is_ip_rel_memory_operand
            and not instruction.segment_prefix
        ):
            return instruction.memory_displacement
        return None
