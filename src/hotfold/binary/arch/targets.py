"""The targets that hotfold has."""

from hotfold.binary.arch.path_code import PathCode
from hotfold.binary.arch.target import Target
from hotfold.binary.arch.x86 import call_paths
from hotfold.binary.arch.x86.target import X86_64
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile

_BY_MACHINE = {elf.EM_X86_64: X86_64}
_PATH_CODE_BY_MACHINE: dict[int, PathCode] = {elf.EM_X86_64: call_paths}


def target_of(file: ElfFile) -> Target:
    return _BY_MACHINE[file.header.machine]


def path_code_of(file: ElfFile) -> PathCode:
    return _PATH_CODE_BY_MACHINE[file.header.machine]
