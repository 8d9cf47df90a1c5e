"""From one function of a program to its `Unit`: recover it, run the passes, and emit it."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.emit import Unit, emit
from hotfold.binary.mir.cfg import Declined, Function
from hotfold.binary.mir.resumes import Inlining
from hotfold.binary.mir.validate import problems
from hotfold.binary.passes.callees import Callees
from hotfold.binary.passes.pipeline import Pass, pipeline
from hotfold.binary.program import Part
from hotfold.binary.recover import recover
from hotfold.binary.settings import Settings
from hotfold.binary.tracers import reason_against_gprof, reason_against_tracing, starts_gprof
from hotfold.binary.weights import estimates
from hotfold.layout.splits import Surroundings


@dataclass(frozen=True, slots=True)
class Compiled:
    """One function. Without a unit it stays where it is: for a reason, or because it never ran."""

    address: int
    unit: Unit | None = None
    reason: str | None = None
    executed: int = 0
    """Instructions."""
    matched_rows: list[int] = field(default_factory=list)
    departures: Counter[int] = field(default_factory=Counter)
    """How often the old code went to each address outside it."""
    calls: Counter[int] = field(default_factory=Counter)
    """Likewise for the new code."""
    inlined: dict[int, Inlining] = field(default_factory=dict)
    heat: int = 0
    """The instructions that the new code is expected to run."""
    detoured: int = 0
    """Those that run in the old code in any case, and are not among the `executed`."""


@dataclass(frozen=True)
class Compiler:
    settings: Settings
    callees: Callees
    other: OtherCode
    avoids_boundaries: bool
    inlinings: Mapping[int, Inlining] = field(default_factory=dict)
    surroundings: Mapping[int, Surroundings] = field(default_factory=dict)

    @cached_property
    def passes(self) -> dict[str, Pass]:
        return pipeline(self.settings, self.callees, self.other, self.inlinings, self.surroundings)

    @cached_property
    def _is_for_gprof(self) -> bool:
        return starts_gprof(self.callees.program)

    def weighted(self, part: Part) -> Function:
        """As recovered, with its counts. Raises `Declined`."""
        function = recover(self.callees.program, part)
        self.callees.weights.attach(function)
        return function

    def steps(self, function: Function) -> Iterator[str]:
        """Runs the passes, and yields the name of each once it has run."""
        is_validated = bool(os.environ.get("HOTFOLD_VALIDATE"))
        for name, step in self.passes.items():
            step(function)
            if is_validated and (problem := next(problems(function), None)):
                raise AssertionError(f"After {name} in {function.name}, {problem}.")
            yield name

    def compile(self, part: Part) -> Compiled:
        weights, reason = self.callees.weights, self.callees.selection.reason_against(part.start)
        try:
            function = recover(self.callees.program, part)
        except Declined as declined:
            return Compiled(part.start, reason=reason or str(declined))
        reason = reason or function.reason_to_stay
        if self.settings.traceable:
            reason = reason or reason_against_tracing(function, self.callees.program, weights)
        if self._is_for_gprof:
            reason = reason or reason_against_gprof(function, self.callees.program)
        rows = weights.attach(function)
        executed, departures = estimates.executed_instructions(function), estimates.departures(function, weights)
        detoured = estimates.detoured_instructions(function, weights)
        if reason or not executed:
            return Compiled(part.start, None, reason, executed, rows, departures, detoured=detoured)
        function.stats["taken_branches_before"] = estimates.taken_branches(function)
        for _ in self.steps(function):
            pass
        function.stats["taken_branches_after"] = estimates.taken_branches(function)
        unit, calls = emit(function, avoids_boundaries=self.avoids_boundaries), estimates.departures(function, weights)
        heat = estimates.executed_instructions(function)
        function.dissolve()
        return Compiled(part.start, unit, None, executed, rows, departures, calls, function.inlined, heat, detoured)
