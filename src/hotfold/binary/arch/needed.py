"""Which caller-saved registers the old code needs where control passes to it.

The ABI is not assumed within a file: GCC keeps values in the registers that a callee leaves alone, and some conventions
preserve all of them. So a register that could reach a return or an unknown callee is needed. Only well-known functions
of the C library are taken to read their arguments alone, and to leave nothing in the other registers.

The answers depend on the code alone, and not on the order of the questions, so that passes and verifier agree.
"""

from collections.abc import Callable
from functools import cache

from hotfold.binary.arch.kinds import DIRECT_JUMPS, STRAIGHT, Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.reader import CodeReader

_CALL_DEPTH = 4
# By their number of integer arguments. None is variadic.
_WELL_KNOWN = {
    name: count
    for count, names in enumerate(
        (
            "__errno_location __ctype_b_loc __ctype_tolower_loc __ctype_toupper_loc pow fmod floor ceil sqrt log exp",
            "malloc free strlen strdup _Znwm _Znam _ZdlPv _ZdaPv pthread_mutex_lock pthread_mutex_unlock",
            "calloc realloc strcmp strchr strrchr strstr strcpy strspn strcspn strcoll strnlen strtod _ZdlPvm _ZdaPvm",
            "memcpy memmove memset memcmp bcmp memchr strncmp strncpy strtol strtoul",
            "__memcpy_chk __memmove_chk __memset_chk fwrite fread",
        )
    )
    for name in names.split()
}


class NeededRegisters:
    def __init__(
        self, reader: CodeReader, import_name: Callable[[int], str], watched_at: Callable[[int], int] = lambda _: 0
    ) -> None:
        """`import_name` is by a slot of the GOT. `watched_at` adds to what is read at a call's or jump's target."""
        self._reader, self._isa, self._watched_at = reader, reader.isa, watched_at
        self._scratch = self._isa.REGISTERS & ~self._isa.CALLEE_SAVED
        self._argument_count = cache(lambda slot: _WELL_KNOWN.get(import_name(slot)))
        self._needed: dict[tuple[int, int], int] = {}

    def at(self, address: int, depth: int = _CALL_DEPTH) -> int:
        if (address, depth) not in self._needed:
            self._needed[address, depth] = self._search(address, depth) if depth else self._scratch
        return self._needed[address, depth]

    def after(self, transfer: Instruction, depth: int = _CALL_DEPTH) -> int:
        """By whatever a call, a return or an indirect jump leads to."""
        kind = self._isa.KIND[transfer.code]
        if kind is Kind.CALL:
            return self.at(transfer.near_branch_target, depth)
        has_slot = kind in (Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP) and transfer.is_ip_rel_memory_operand
        count = self._argument_count(transfer.memory_displacement) if has_slot else None
        return self._scratch if count is None else sum(1 << register for register in self._isa.ARGUMENTS[:count])

    def _search(self, start: int, depth: int) -> int:
        isa, needed, asked = self._isa, 0, {start: self._scratch}
        pending = [(start, self._scratch)]
        while pending:
            address, mask = pending.pop()
            if (address, depth) in self._needed:
                needed |= mask & self._needed[address, depth]
                continue
            reads, mask, last = self._through_run(address, mask & ~needed)
            needed, kind = needed | reads, isa.KIND[last.code]
            if mask and kind in DIRECT_JUMPS:
                for following in (last.near_branch_target, last.next_ip)[: 1 + (kind is Kind.BRANCH)]:
                    if rest := mask & ~asked.get(following, 0):
                        asked[following] = asked.get(following, 0) | rest
                        pending.append((following, rest))
            elif mask:
                needed |= mask & self.after(last, depth - 1)
        return needed

    def _through_run(self, address: int, mask: int) -> tuple[int, int, Instruction]:
        """Up to the next transfer: what is read of the mask, what is still in question, and that transfer."""
        reads = mask & self._watched_at(address)
        for instruction in self._reader.following(address):
            effects = self._isa.effects(instruction)
            reads |= mask if instruction.ip in self._reader.probes else mask & effects.reads
            mask &= ~effects.kills & ~reads
            if not mask or self._isa.KIND[instruction.code] not in STRAIGHT:
                return reads, mask, instruction
        return reads | mask, 0, self._isa.invalid_instruction()
