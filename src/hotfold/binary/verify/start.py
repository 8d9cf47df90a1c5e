"""The rule for the entry point: code before the old one may only advise the kernel to use huge pages for moved code."""

import re
from itertools import islice

from iced_x86 import Formatter, FormatterSyntax

from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files

_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r11")
_EXPECTED = [
    *(f"push {register}" for register in _SAVED),
    r"lea rdi,\[(\w+)h\]",
    r"mov esi,(\w+)h",
    *("mov edx,0Eh", "mov eax,1Ch", "syscall"),  # madvise(MADV_HUGEPAGE)
    *("mov edx,19h", "mov eax,1Ch", "syscall"),  # madvise(MADV_COLLAPSE)
    *(f"pop {register}" for register in reversed(_SAVED)),
    r"jmp (?:near )?(\w+)h",
]


def check_start(files: Files) -> None:
    old, new = files.old.header.entry, files.new.header.entry
    if old == new:
        return
    first = files.new_code.first_of(new).ip
    lines = map(Formatter(FormatterSyntax.INTEL).format, islice(files.new_code.following(first), len(_EXPECTED)))
    match = re.fullmatch(";".join(_EXPECTED), ";".join(lines))
    start, size, target = (int(number, 16) for number in match.groups()) if match else (0, 0, 0)
    is_moved_code = any(
        files.old_end <= load.address <= min(start, new) and start + size <= load.end for load in files.new.loads
    )
    if target != old or not is_moved_code or not files.is_executable(new):
        raise Mismatch(f"the code at the new entry point, {new:#x}, does more than give advice and go to the old")
