"""What matters about the CPU that hotfold runs on."""

import re
from contextlib import suppress
from pathlib import Path

# Family 6: Skylake, Cascade Lake, Kaby Lake, Coffee Lake, Whiskey Lake, Amber Lake and Comet Lake.
_JUMP_ERRATUM_MODELS = frozenset((0x4E, 0x55, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6))


def has_jump_erratum() -> bool:
    with suppress(OSError):
        pattern = r"vendor_id\s*: GenuineIntel\s+cpu family\s*: 6\s+model\s*: (\d+)"
        if found := re.search(pattern, Path("/proc/cpuinfo").read_text()):
            return int(found[1]) in _JUMP_ERRATUM_MODELS
    return False
