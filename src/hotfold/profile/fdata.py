"""BOLT's `.fdata`: text, with one branch or sample a line, at offsets from symbols."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

MAX_FILE_BYTES = 4 << 30
_LOCATION = r"([0-5])\s+((?:\\.|[^\s\\])+)\s+(?:0x)?([0-9a-f]{1,16})\s+"
_COUNT = r"(\d{1,18})"
_BRANCH = re.compile(rf"{_LOCATION}{_LOCATION}\d+\s+{_COUNT}", re.IGNORECASE | re.ASCII)
_SAMPLE = re.compile(_LOCATION + _COUNT, re.IGNORECASE | re.ASCII)
_MEMORY_LOAD = re.compile(rf"(?=[345]){_LOCATION}{_LOCATION}{_COUNT}", re.IGNORECASE | re.ASCII)


class Location(NamedTuple):
    symbol: str  # Empty outside the file.
    offset: int


NOWHERE = Location("", 0)


@dataclass
class Fdata:
    branches: Counter[tuple[Location, Location]] = field(default_factory=Counter)
    samples: Counter[Location] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.branches.total() + self.samples.total()

    def encode(self) -> bytes:
        """BOLT's format holds branches or samples, so samples are written only where there are no branches."""
        lines = [
            f"{_text(source)} {_text(target)} 0 {count}" for (source, target), count in sorted(self.branches.items())
        ]
        lines = lines or [
            "no_lbr cpu-clock:",
            *(f"{_text(place)} {count}" for place, count in sorted(self.samples.items())),
        ]
        return "".join(line + "\n" for line in lines).encode(errors="surrogateescape")


def _text(location: Location) -> str:
    name = re.sub(r"([\\\s])", r"\\\1", location.symbol)
    return f"1 {name} {location.offset:x}" if name else "0 [unknown] 0"


def _location(kind: str, name: str, offset: str) -> Location:
    return NOWHERE if kind == "0" else Location(re.sub(r"\\(.)", r"\1", name), int(offset, 16))


def starts_as_fdata(start: bytes) -> bool:
    text = start.decode("utf-8-sig", errors="surrogateescape").lstrip()
    return text.lower().startswith(("no_lbr", "boltedcollection")) or bool(_BRANCH.match(text))


def text_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    text = read_input(path, MAX_FILE_BYTES).decode("utf-8-sig", errors="surrogateescape")
    return ((number, line) for number, line in enumerate(map(str.strip, re.split(r"\r\n|\r|\n", text)), 1) if line)


def read_fdata(path: StrPath) -> Fdata:
    fdata, is_sampled = Fdata(), False
    for number, line in text_lines(path):
        if line.lower().startswith("no_lbr"):
            is_sampled = True
        elif line.lower() == "boltedcollection":
            continue  # BOLT has already translated such a profile back to the original.
        elif found := (_SAMPLE if is_sampled else _BRANCH).fullmatch(line):
            *places, count = found.groups()
            if is_sampled:
                fdata.samples[_location(*places)] += int(count)
            elif places[0] in "012":  # Kinds 3 to 5 are memory events.
                fdata.branches[_location(*places[:3]), _location(*places[3:])] += int(count)
        elif not _MEMORY_LOAD.fullmatch(line):
            is_first = not (fdata.branches or fdata.samples or is_sampled)
            kind = "is not a profile of hotfold, BOLT or perf" if is_first else "is damaged"
            raise HotfoldError(f"{path} {kind}: line {number} is no .fdata record ({line[:60]!r}).")
    if not fdata.branches and not fdata.samples:
        raise HotfoldError(f"The profile {path} is empty; leave it out, or record it again.")
    return fdata
