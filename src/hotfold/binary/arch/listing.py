"""The decoded instructions of one function."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import compress
from operator import attrgetter

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.kinds import NO_FALL_THROUGH, STRAIGHT, Kind
from hotfold.binary.arch.operations import Decoded, Thunk

_CODE, _ADDRESS, _IS_RELATIVE = attrgetter("code"), attrgetter("ip"), attrgetter("is_ip_rel_memory_operand")


class Listing:
    """Instructions by index. Each range of code that was added starts a run of its own."""

    def __init__(self, isa: InstructionSet) -> None:
        self._isa = isa
        self.instructions: list[Decoded] = []
        self.addresses: list[int] = []
        self.codes: list[int] = []
        self.kinds = bytearray()
        self.index_at: dict[int, int] = {}
        self.range_starts: list[int] = []
        self.special: list[int] = []
        """The instructions that are not plain."""
        self.relative: list[int] = []
        """The instructions with a rip-relative operand."""
        self.inseparable: set[int] = set()
        """The instructions that must directly follow the one before."""
        self.thunks: dict[int, Thunk] = {}
        """By the index of their calls. Their traps never run, and are left out."""
        self.arrivals: dict[int, list[int]] = {}
        """For an instruction, the jumps that are known to lead to it. A negative number stands for a table, to which
        in turn its jumps lead: many jumps may share many targets."""

    def add_range(self, data: bytes, address: int) -> range:
        instructions, thunks = self._without_traps(data, address)
        indices = range(len(self.instructions), len(self.instructions) + len(instructions))
        addresses = list(map(_ADDRESS, instructions))
        codes = list(map(_CODE, instructions))
        kinds = bytearray(map(self._isa.KIND.__getitem__, codes))
        for offset in self._isa.prefix_skips(data):
            position = bisect_left(addresses, address + offset)
            if addresses[position : position + 1] == [address + offset]:
                kinds[position] = Kind.PLAIN
                self.inseparable.add(indices[position] + 1)
        for thunk in thunks:
            position = bisect_left(addresses, thunk.start)
            kinds[position] = kinds[position + 1] = Kind.THUNK
            self.thunks[indices[position]] = thunk
        self.range_starts.append(indices.start)
        self.instructions += instructions
        self.addresses += addresses
        self.codes += codes
        self.kinds += kinds
        self.index_at.update(zip(addresses, indices, strict=True))
        self.special += compress(indices, kinds)
        self.relative += compress(indices, map(_IS_RELATIVE, instructions))
        return indices

    def _without_traps(self, data: bytes, address: int) -> tuple[Sequence[Decoded], list[Thunk]]:
        instructions: Sequence[Decoded] = self._isa.decode(data, address)
        thunks = list(self._isa.thunks(data, address))
        if thunks:
            starts = set(map(_ADDRESS, instructions))
            thunks = [thunk for thunk in thunks if thunk.start in starts and thunk.target in starts]
            traps = {each for thunk in thunks for each in range(thunk.start + 1, thunk.target)}
            instructions = [each for each in instructions if each.ip not in traps]
        return instructions, thunks

    def is_inside_thunk(self, index: int) -> bool:
        return index - 1 in self.thunks or index - 2 in self.thunks

    def has_zeroes(self, indices: range) -> bool:
        """Whether zero bytes were decoded as an instruction where nothing runs into them, as constants are."""
        rows = slice(indices.start, indices.stop)
        zeroes = self._isa.zeroes_among(self.instructions[rows], self.codes[rows])
        return any(not self.follows(indices[position]) for position in zeroes)

    def follows(self, index: int) -> bool:
        """Whether control may run into this instruction from the one before."""
        return index not in self.range_starts and self.kinds[index - 1] not in NO_FALL_THROUGH

    def run_before(self, index: int) -> Iterator[int]:
        """The plain instructions that always come just before this one, nearest first."""
        while index not in self.arrivals and self.follows(index) and self.kinds[index - 1] in STRAIGHT:
            index -= 1
            yield index
