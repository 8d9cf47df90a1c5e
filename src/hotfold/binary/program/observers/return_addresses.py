"""Which program counters the program gets hold of, and the functions that do more with their return address than return
to it or pass it on. Their callers must stay."""

from enum import IntEnum
from functools import lru_cache
from itertools import islice

from hotfold.binary.arch.evidence import AS_BOUND, Scan, Use, Uses
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.program.code_index import CodeIndex
from hotfold.support.sorted_addresses import holds

# gprof's hooks file each return address under the bounds of the old code.
_PROFILING_HOOKS = frozenset(("mcount", "_mcount", "__fentry__"))
_COUNTER_SOURCES = ("backtrace", "_Unwind_Backtrace", "_Unwind_GetIP", "unw_", "_Ux86_64_", "getcontext", "_ULx86_64_")
_HANDLER_INSTALLERS = ("sigaction", "__sigaction", "sigsegv_", "stackoverflow_")
_PASSED_ON = Use.RETURNED | Use.EXPOSED | Use.HANDED_OUT
_MAX_CALLERS = 4


class Sight(IntEnum):
    """Where the program counters lie that some code gets hold of."""

    NOWHERE = 0
    AT_CALLS = 1  # Return addresses.
    ANYWHERE = 2  # Where a signal arrived.


class ReturnAddresses:
    def __init__(self, code: CodeIndex, scan: Scan) -> None:
        self._code, self._flow = code, code.target.value_flow(code)
        imports = code.relocations.imports
        self._is_static = not any(imports)
        """Then nothing shows which of the C library's functions it uses."""
        self.may_handle_signals = self._is_static or any(name.startswith(_HANDLER_INSTALLERS) for name in imports)
        self.has_profiling_hook = not imports.isdisjoint(_PROFILING_HOOKS)
        self.finds_function_starts = "_Unwind_FindEnclosingFunction" in imports
        """As Rust does, to drop the frames up to a function that passes its own address."""
        self._readers = {part.start for site, _ in scan.return_address_reads if (part := code.part_at(site))}
        # What a function only compares for itself lies in a caller that stays, if its callers are known.
        is_passed_on = any(
            not self._looks_at_caller(uses) or uses.kinds & _PASSED_ON or code.is_pointed_at(part.start)
            for site, uses in scan.return_address_reads
            if (part := code.part_at(site))
        )
        self._sees_calls = is_passed_on or any(map(_gives_counters, imports))
        self.sight = Sight.ANYWHERE if self.may_handle_signals else Sight(self._sees_calls)
        sites = [site for site, uses in scan.return_address_reads if self._looks_at_caller(uses)]
        called = (
            part.start
            for part in code.parts
            if not code.is_function(part) and holds(code.references.called, part.start, part.start + 1)
        )
        sites += filter(self._looks_from_entry, called)  # Their unwind rules tell of another frame.
        self._inspectors = self._with_tail_callers({part.start for part in map(code.part_at, sites) if part})
        self.reason_against_calling = lru_cache(maxsize=None)(self._reason_against_calling)
        self._sight_in = lru_cache(maxsize=None)(self._own_sight)

    def are_seen_in(self, address: int) -> bool:
        """By the function there, or one that it calls."""
        part = self._code.part_at(address)
        return part is not None and self._sight_in(part.start) is not Sight.NOWHERE

    def sight_near(self, address: int) -> Sight:
        """That of the function there, and of its nearer callers."""
        code, part = self._code, self._code.part_at(address)
        if part is None or self._is_static:
            return self.sight
        starts = [part.start]
        for start in islice(starts, _MAX_CALLERS):
            callers = (code.part_at(branch.ip) for _, branch in code.references.branches_to(start, start + 1))
            starts += [caller.start for caller in dict.fromkeys(callers) if caller and caller.start not in starts]
        return max(map(self._sight_in, starts[:_MAX_CALLERS]))

    def _own_sight(self, start: int) -> Sight:
        code = self._code
        if self.may_handle_signals and code.is_pointed_at(start) and self._flow.reads_interrupted_address(start):
            return Sight.ANYWHERE
        if not self._sees_calls and not self._readers:
            return Sight.NOWHERE
        callees = code.callees_of(start)
        return Sight(
            bool(self._readers & {start, *callees}) or any(_gives_counters(code.callee_name(each)) for each in callees)
        )

    def _looks_at_caller(self, uses: Uses) -> bool:
        opcode = -self._code.isa.JUMP_BYTES, 1  # The copy of a direct call has the same.
        return bool(uses.kinds & (Use.JUMPED_PAST | AS_BOUND) or uses.accessed - {opcode})

    def _looks_from_entry(self, function: int) -> bool:
        return self._looks_at_caller(self._flow.from_return_address(function))

    def _with_tail_callers(self, functions: set[int]) -> set[int]:
        code, pending = self._code, list(functions)
        while pending:
            part = code.part_at(pending.pop())
            assert part
            for _, branch in code.references.branches_to(part.start, part.end):
                caller = code.part_at(branch.ip)
                if caller and caller.start not in functions and self._code.isa.KIND[branch.code] != Kind.CALL:
                    functions.add(caller.start)
                    pending.append(caller.start)
        return functions

    def _reason_against_calling(self, callee: int) -> str | None:
        code = self._code
        if slot := code.import_slot(callee):
            return self.reason_against_slot(slot)
        part = code.part_starting_at(callee)
        # Without unwind rules, the return address is followed from the entry.
        is_described = part and part.frame
        if callee in self._inspectors or (not is_described and self._looks_from_entry(callee)):
            return "it calls code that changes or compares its return address, or reads the code there"
        return None

    def reason_against_slot(self, slot: int) -> str | None:
        """For a call through a word of data."""
        if self._code.import_name(slot) in _PROFILING_HOOKS:
            return "it calls gprof's hook, which knows callers by their addresses"
        callee = self._code.relocations.binding_at(slot)
        return self.reason_against_calling(callee) if callee and self._code.part_at(callee) else None


def _gives_counters(name: str) -> bool:
    return name.startswith(_COUNTER_SOURCES)
