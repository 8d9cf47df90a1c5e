"""The functions that do more with their return address than return to it or pass it on. Their callers must stay."""

from functools import lru_cache
from itertools import islice

from hotfold.binary.code_index import CodeIndex
from hotfold.binary.observers.scan import Scan, value_flow
from hotfold.binary.x86 import instructions as x86
from hotfold.binary.x86.value_flow import RETURN_ADDRESS, Use, Uses

# gprof's hooks file each return address under the bounds of the old code.
_PROFILING_HOOKS = frozenset(("mcount", "_mcount", "__fentry__"))
_COUNTER_SOURCES = ("backtrace", "_Unwind_Backtrace", "_Unwind_GetIP", "unw_", "_Ux86_64_", "getcontext", "_ULx86_64_")
_HANDLER_INSTALLERS = ("sigaction", "__sigaction", "sigsegv_", "stackoverflow_")
_MAX_CALLERS = 4
_CALL_OPCODE = (-x86.JUMP_BYTES, 1)  # The copy of a direct call has the same.


class ReturnAddresses:
    def __init__(self, code: CodeIndex, scan: Scan) -> None:
        self._code, self._flow = code, value_flow(code)
        imports = code.relocations.imports
        self.may_handle_signals = not any(imports) or any(name.startswith(_HANDLER_INSTALLERS) for name in imports)
        """With a handler that is told the interrupted address. Nothing shows what a static program's library does."""
        self._readers = {part.start for site, _ in scan.return_address_reads if (part := code.part_at(site))}
        self.sees_counters = self.may_handle_signals or bool(self._readers) or any(map(_gives_counters, imports))
        """Whether the program ever gets hold of a return address, or of an interrupted one."""
        sites = (site for site, uses in scan.return_address_reads if _looks_at_caller(uses))
        self.inspectors = self._with_tail_callers({part.start for part in map(code.part_at, sites) if part})
        """Those with unwind entries."""
        self.reason_against_calling = lru_cache(maxsize=None)(self._reason_against_calling)

    def sees_counters_near(self, address: int) -> bool:
        """Whether the function there does, one that it calls, or one of its nearer callers."""
        code, part = self._code, self._code.part_at(address)
        if part is None or not any(code.relocations.imports):
            return self.sees_counters
        functions = [part]
        for function in islice(functions, _MAX_CALLERS):
            callees = code.callees_of(function.start)
            is_handler = self.may_handle_signals and function is part and code.is_pointed_at(function.start)
            if (
                is_handler
                or self._readers & {function.start, *callees}
                or any(_gives_counters(code.callee_name(each)) for each in callees)
            ):
                return True
            branches = code.references.branches_to(function.start, function.start + 1)
            callers = (code.part_at(branch.ip) for _, branch in branches)
            functions += [caller for caller in dict.fromkeys(callers) if caller and caller not in functions]
        return False

    def _with_tail_callers(self, functions: set[int]) -> set[int]:
        code, pending = self._code, list(functions)
        while pending:
            part = code.part_at(pending.pop())
            assert part
            for _, branch in code.references.branches_to(part.start, part.end):
                caller = code.part_at(branch.ip)
                if caller and caller.start not in functions and x86.KIND[branch.code] != x86.CALL:
                    functions.add(caller.start)
                    pending.append(caller.start)
        return functions

    def _reason_against_calling(self, callee: int) -> str | None:
        code = self._code
        if slot := code.import_slot(callee):
            return self.reason_against_slot(slot)
        part = code.part_at(callee)
        # Without unwind rules, the return address is followed from the entry.
        is_described = part and part.frame and part.start == callee
        if callee in self.inspectors or (
            not is_described and _looks_at_caller(self._flow.from_place(callee, RETURN_ADDRESS))
        ):
            return "it calls code that changes its return address, or reads the code there"
        return None

    def reason_against_slot(self, slot: int) -> str | None:
        """For a call through a word of data."""
        if self._code.import_name(slot) in _PROFILING_HOOKS:
            return "it calls gprof's hook, which knows callers by their addresses"
        callee = self._code.relocations.binding_at(slot)
        return self.reason_against_calling(callee) if callee and self._code.part_at(callee) else None


def _gives_counters(name: str) -> bool:
    return name.startswith(_COUNTER_SOURCES)


def _looks_at_caller(uses: Uses) -> bool:
    return bool(uses.kinds & (Use.JUMPED_PAST | Use.SCANNED) or uses.accessed - {_CALL_OPCODE})
