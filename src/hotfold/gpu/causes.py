"""Telling in source terms why a value may diverge, by following the analysis's causes back to their root."""

import os
import re
from collections.abc import Iterator

from hotfold.gpu import masks
from hotfold.gpu.debuginfo import Position, SourceMap, Variable
from hotfold.gpu.dialects import Dialect, index_spellings
from hotfold.gpu.names import function_name
from hotfold.gpu.sources import ATOMIC_STAND_IN, WORK_ITEM_IDS, callee_name, lane_index
from hotfold.gpu.uniformity import Cause, Reason
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode

MAX_CLAUSES = 12  # Longer chains lose their middle.
_INDEX_ARITHMETIC = (Opcode.ADD, Opcode.ZEXT, Opcode.TRUNC, Opcode.FREEZE)
_CONTROL_CLAUSES = {
    Reason.JOIN: "{subject} depends on which way a lane went at the branch{place}",
    Reason.UNEVEN_LOOP: "{subject} comes out of the loop{place}, which lanes leave on different iterations",
    Reason.IRREDUCIBLE: "{subject} is computed around a loop with several entries, after the branch{place}",
}


def branch_position(source: SourceMap, branch: Value) -> Position:
    """The optimizer drops some positions, so fall back on the condition, the code before, and the code after."""
    position = source.position(branch) or source.position(masks.tested_value(branch))
    if position:
        return position
    block = llvm.GetInstructionParent(branch)
    after = [instruction for target in values.successors(block) for instruction in values.instructions(target)]
    return next(filter(None, map(source.position, [*reversed(values.instructions(block)), *after])), position)


class Narrator:
    def __init__(self, source: SourceMap, dialect: Dialect, function: Value, causes: dict[Value, Cause]) -> None:
        self._dialect = dialect
        self._source = source
        self._function = function
        self._causes = causes
        self._variables = source.variables(function)

    def why(self, branch: Value) -> str:
        """One clause per variable and per branch on the way, such as "x depends on get_global_id(0), line 9"."""
        clauses = list(dict.fromkeys(self._clauses(branch)))
        if len(clauses) > MAX_CLAUSES:
            clauses[MAX_CLAUSES // 2 : -MAX_CLAUSES // 2] = ["..."]
        return "; ".join(clauses)

    def _clauses(self, branch: Value) -> Iterator[str]:
        branch_at = nearest_branch = reader = branch_position(self._source, branch)
        subject, subject_variable, link = "the condition", None, "depends on"
        chain = self._chain(branch)
        outward = [value for value, _ in reversed(chain)]
        inside_global_id = _inside_global_id(outward) if self._dialect is not Dialect.HIP else []
        for value, cause in chain:
            position = self._source.position(value)
            variable = self._variable(value, nearest_branch, reader) or self._variable(
                cause.carried, nearest_branch, reader
            )
            if variable and variable.name != subject and value not in inside_global_id:
                if subject_variable or link != "depends on":
                    # One read of the id serves every call, so its position is that of the first.
                    is_shared = value in outward[:2] and lane_index(outward[0])
                    computed = variable.declared if is_shared or not position else position
                    yield f"{subject} {link} {variable.name}{_place(computed, branch_at, ', ')}"
                subject, subject_variable, link = variable.name, variable, "depends on"
            reader = position or reader
            if cause.reason is Reason.SOURCE and (index := lane_index(value)):
                spellings = index_spellings(self._dialect, index[0], is_global=index[1] or bool(inside_global_id))
                call, called_at = self._find_call(spellings, outward, subject_variable)
                yield f"{subject} {link} {call}{_place(called_at, branch_at, ', ')}"
            elif cause.reason is Reason.SOURCE:
                yield self._root_clause(subject, link, outward, branch_at)
            elif cause.reason is not Reason.OPERAND:
                nearest_branch = reader = branch_position(self._source, cause.origin)
                yield _CONTROL_CLAUSES[cause.reason].format(subject=subject, place=_place(reader, branch_at, " on "))
                subject, subject_variable, link = "its condition", None, "depends on"
            elif llvm.GetInstructionOpcode(value) == Opcode.LOAD:
                link = "reads memory at an address that depends on"

    def _chain(self, branch: Value) -> list[tuple[Value, Cause]]:
        chain = []
        value = branch
        while value:
            chain.append((value, self._causes[value]))
            value = self._causes[value].origin
        return chain

    def _variable(self, value: Value, branch: Position, reader: Position) -> Variable | None:
        """A variable that holds the value, in the branch's function or else a caller. The reading line breaks ties."""
        functions = branch.functions()
        candidates = [
            each for each in self._variables.get(value, ()) if each.name and each.declared.function in functions
        ]
        words = re.findall(r"\w+", "".join(self._source.text_around(reader))) if len(candidates) > 1 else []

        def distance(each: Variable) -> tuple[int, bool, bool, int]:
            ahead = each.declared.line - reader.line
            return functions.index(each.declared.function), each.name not in words, ahead > 0, abs(ahead)

        return min(candidates, key=distance, default=None)

    def _root_clause(self, subject: str, link: str, outward: list[Value], branch_at: Position) -> str:
        root = outward[0]
        if not llvm.IsAInstruction(root):
            owner = f"a parameter of {function_name(self._function)}()"
            verb = "is" if root in self._variables else link
            return f"{subject} {verb} {owner}, and callers may pass another value in each lane"
        position = self._source.position(root)
        is_lane_number = callee_name(root).startswith("llvm.amdgcn.mbcnt")
        if is_lane_number:  # One read serves every shuffle, so look for the last that leads to the branch.
            position = next((each for each in map(self._source.position, outward[::-1]) if each.library), position)
        opcode = llvm.GetInstructionOpcode(root)
        if opcode == Opcode.LOAD:
            what = "memory of which each lane may have its own copy (private or generic)"
        elif position.library:
            what = f"the result of {position.library}" if position.library.endswith(")") else position.library
        elif is_lane_number:
            what = "the lane's number in its wave"
        elif opcode in (Opcode.ATOMICRMW, Opcode.CMPXCHG) or callee_name(root).startswith(ATOMIC_STAND_IN):
            what = "the result of an atomic operation"
        elif callee := values.direct_callee(root):
            what = f"the result of {function_name(callee)}()"
        else:
            what = "an indirect call or inline assembly"
        return f"{subject} {link} {what}{_place(position, branch_at, ', ')}"

    def _find_call(self, spellings: list[str], outward: list[Value], holder: Variable | None) -> tuple[str, Position]:
        """How and where the source reads an id, whose reads the optimizer merged: the nearest line that shows it."""
        patterns = {each: r"\s*".join(map(re.escape, re.findall(r"\w+|.", each))).encode() for each in spellings}
        positions = list(dict.fromkeys(filter(None, map(self._source.position, outward))))
        places = [(holder.declared.file, holder.declared.line)] if holder else []
        # The first position may be that of another read. The later ones lie at this one, or after it.
        places += [(each.file, each.line) for each in positions[1:]] * (self._dialect is not Dialect.OPENCL)
        for each in [*positions[1:2], *positions[:1]]:
            places += [(each.file, line) for line in range(each.line, positions[0].line - 1, -1)]
        for file, line in places:
            text = b"".join(self._source.lines(file)[line - 1 : line])
            for spelling, pattern in patterns.items():
                if re.search(pattern, text):
                    return spelling, Position(file, line)
        is_implicit = self._dialect is Dialect.TRITON  # No line reads the id.
        return spellings[0], positions[0] if positions and not is_implicit else Position()


def _inside_global_id(outward: list[Value]) -> list[Value]:
    """The values from the read of a local id up to its sum with the global offset; none if it is used as it is.

    `get_local_id` and `get_global_id` share these, so a variable that holds one of them explains nothing.
    """
    if callee_name(outward[0]) in WORK_ITEM_IDS:
        for count, value in enumerate(outward[1:], 1):
            if llvm.GetInstructionOpcode(value) not in _INDEX_ARITHMETIC:
                break
            if any(_reads_hidden_argument(each, depth=8) for each in values.operands(value)):
                return outward[:count]
    return []


def _reads_hidden_argument(value: Value, depth: int) -> bool:
    if callee_name(value) == "llvm.amdgcn.implicitarg.ptr":
        return True
    opcode = llvm.GetInstructionOpcode(value)
    goes_on = opcode in (*_INDEX_ARITHMETIC, Opcode.LOAD, Opcode.GETELEMENTPTR, Opcode.EXTRACTELEMENT) and depth > 0
    return goes_on and any(_reads_hidden_argument(each, depth - 1) for each in values.operands(value))


def _place(position: Position, branch_at: Position, prefix: str) -> str:
    if not position:
        return ""
    return f"{prefix}line {position.line}" + (
        "" if position.file == branch_at.file else f" of {os.path.basename(position.file)}"
    )
