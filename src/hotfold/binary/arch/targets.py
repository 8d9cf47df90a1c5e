"""The targets that hotfold has."""

from hotfold.binary.arch.target import Target
from hotfold.binary.arch.x86.target import X86_64
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile

_BY_MACHINE = {elf.EM_X86_64: X86_64}


def target_of(file: ElfFile) -> Target:
    return _BY_MACHINE[file.header.machine]
