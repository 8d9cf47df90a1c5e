"""Keep branches off 32-byte boundaries, which Intel's Skylake to Comet Lake do not cache.

The padding goes into the instructions before the branch as redundant prefixes, which cost less than a `nop`.
"""

import re
from contextlib import suppress
from pathlib import Path

from iced_x86 import Instruction, Mnemonic

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.x86 import instructions as x86

BOUNDARY_BYTES = 32
PREFIX = b"\x2e"
_MAX_PREFIXES = 5  # Some decoders stall on more.
_PREFIX_BYTES = bytes.fromhex("262e363e64656667f0f2f3")
_FUSING = frozenset(getattr(Mnemonic, name) for name in ("CMP", "TEST", "ADD", "SUB", "AND", "INC", "DEC"))
# Family 6: Skylake, Cascade Lake, Kaby Lake, Coffee Lake, Whiskey Lake, Amber Lake and Comet Lake.
_JUMP_ERRATUM_MODELS = frozenset((0x4E, 0x55, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6))


def has_jump_erratum() -> bool:
    with suppress(OSError):
        pattern = r"vendor_id\s*: GenuineIntel\s+cpu family\s*: 6\s+model\s*: (\d+)"
        if found := re.search(pattern, Path("/proc/cpuinfo").read_text()):
            return int(found[1]) in _JUMP_ERRATUM_MODELS
    return False


def padding_before(offset: int, size: int) -> int:
    """What moves these bytes so that they neither cross a boundary nor end on one."""
    return -offset % BOUNDARY_BYTES if offset % BOUNDARY_BYTES + size >= BOUNDARY_BYTES else 0


def fuses_with_branch(instruction: Instruction) -> bool:
    return instruction.mnemonic in _FUSING and not instruction.is_ip_rel_memory_operand


def room_for_prefixes(data: bytes) -> int:
    """How many an instruction can take."""
    instruction = x86.decode(data)[0]
    is_tls_sequence = data.startswith(b"\x66\x48\x8d")
    if x86.KIND[instruction.code] != Kind.PLAIN or instruction.segment_prefix or data == x86.LANDING_MARK:
        return 0
    if is_tls_sequence or instruction.has_lock_prefix:  # A branch may skip the `lock`.
        return 0
    return max(min(_MAX_PREFIXES - 1 - (len(data) - len(data.lstrip(_PREFIX_BYTES))), 15 - len(data)), 0)


def is_tied_to_previous(call: bytes) -> bool:
    """A call with prefixes ends a thread-local access, which stays whole."""
    return call[0] == 0x66
