"""How much memory this process and its children may still take."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class _Cgroup(NamedTuple):
    mount: str
    limit_file: str
    usage_key: str  # In `memory.stat`.


# By the controllers that /proc/self/cgroup names: none in version 2.
_CGROUPS = {
    "": _Cgroup("sys/fs/cgroup", "memory.max", "anon"),
    "memory": _Cgroup("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def available_bytes(root: Path = Path("/")) -> int:
    """What the machine has free, or what a container's limit leaves, whichever is less."""
    found = [_figure(root / "proc/meminfo", "MemAvailable:") << 10]
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in _CGROUPS:
            mount, limit, used = _CGROUPS[controllers]
            for level in (Path(group), *Path(group).parents):
                folder = root / mount / level.relative_to("/")
                with suppress(OSError, ValueError):  # No limit here.
                    found.append(int((folder / limit).read_text()) - _figure(folder / "memory.stat", used))
    return min(found)


def _figure(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
