"""Compile all functions, until each callee serves the callers that have inlined it."""

from collections.abc import Mapping
from dataclasses import replace

from hotfold.binary.compiling import Compiled, Compiler
from hotfold.binary.mir.resumes import Inlining
from hotfold.binary.program import Part
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress


class Compilation:
    def __init__(self, parts: list[Part], compiler: Compiler, progress: Progress) -> None:
        self._parts, self.compiler, self._progress = parts, compiler, progress
        self.results: dict[int, Compiled] = {}
        self._settle({part.start for part in parts})

    def decline(self, reasons: Mapping[int, str]) -> None:
        """Whatever led to the copy of one of these functions will lead to its old code."""
        for address in reasons.keys() & self.results.keys():
            self.results[address] = replace(self.results[address], unit=None, reason=reasons[address], inlined={})
        self._settle(self._outdated())

    def _settle(self, due: set[int]) -> None:
        while due:
            parts = [part for part in self._parts if part.start in due]
            compiled = map_in_parallel(self.compiler.compile, parts, "Optimizing", self._progress)
            self.results |= {each.address: each for each in compiled}
            due = self._outdated()

    def _outdated(self) -> set[int]:
        """The callees that lack a stub, and the callers of those that have no copy. Tells the compiler of both."""
        asked: dict[int, Inlining] = {}
        for address, inlining in (each for result in self.results.values() for each in result.inlined.items()):
            asked.setdefault(address, Inlining()).add(inlining)
        moved = {address for address, result in self.results.items() if result.unit}
        lost, served, callees = asked.keys() - moved, {**self.compiler.inlinings}, self.compiler.callees
        due = {address for address, result in self.results.items() if not lost.isdisjoint(result.inlined)}
        if lost:  # Their stubs may be named in those of others, so all are asked for anew.
            asked, due, served = {}, due | served.keys() & moved, {}
        for address in asked.keys() & moved:
            stubs = served[address].resumes.keys() if address in served else None
            if stubs is None or asked[address].resumes.keys() - stubs:
                asked[address].resumes.update(dict.fromkeys(stubs or (), 0))  # So that they only grow, and this ends.
                served[address] = asked[address]
                due.add(address)
        callees = replace(callees, declined=callees.declined | lost)
        self.compiler = replace(self.compiler, inlinings=served, callees=callees)
        return due
