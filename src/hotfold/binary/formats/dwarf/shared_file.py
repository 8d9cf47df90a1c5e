"""The link to the file into which `dwz` moved what several programs share."""

import os
from pathlib import Path

_NAME_OFFSETS = {".gnu_debugaltlink": 0, ".debug_sup": 3}


def relink_shared_file(sections: dict[str, bytearray], old_folder: Path, new_folder: Path) -> str | None:
    """Makes the link absolute if it leads to a file only from the old folder. Returns that file."""
    for section, start in _NAME_OFFSETS.items():
        data = sections.get(section, bytearray())
        name = bytes(data[start:]).partition(b"\0")[0]
        old, new = (os.path.realpath(folder / os.fsdecode(name)) for folder in (old_folder, new_folder))
        if os.path.isfile(old) and not os.path.isfile(new):
            data[start : start + len(name)] = os.fsencode(old)
            return old
    return None
