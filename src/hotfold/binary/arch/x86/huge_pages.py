"""Start-up code that asks the kernel to map the hot code with huge pages. It is advice, so failure is ignored."""

from hotfold.binary.arch.x86.assembler import assemble
from hotfold.binary.arch.x86.instructions import LANDING_MARK

_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r11")
_MADVISE, _MADV_HUGEPAGE, _MADV_COLLAPSE = 28, 14, 25


def advising_start(address: int, hot_start: int, hot_bytes: int, entry: int) -> bytes:
    """For `address`. It goes on to `entry` with every register as it was. Its size depends on no argument."""
    lines = [*(f"push {register}" for register in _SAVED), "lea rdi, [rel HOT]", "mov esi, SIZE"]
    # The first serves pages that are yet to be read, and the second those that are cached in small pieces.
    for advice in (_MADV_HUGEPAGE, _MADV_COLLAPSE):
        lines += [f"mov edx, {advice}", f"mov eax, {_MADVISE}", "syscall"]
    lines += [*(f"pop {register}" for register in reversed(_SAVED)), "jmp ENTRY"]
    code, values = bytearray(LANDING_MARK), {"HOT": hot_start, "SIZE": hot_bytes, "ENTRY": entry}
    for data, name, _, _, is_relative in map(assemble, lines):
        code += data
        if name:
            code[-4:] = (values[name] - is_relative * (address + len(code))).to_bytes(4, "little", signed=True)
    return bytes(code)
