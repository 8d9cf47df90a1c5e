"""From the samples of a program to its profile."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover_with_listing
from hotfold.binary.weights.estimates import instructions_per_visit
from hotfold.binary.weights.samples.features import Evidence, features_of
from hotfold.binary.weights.samples.flow import Flow, flow_of
from hotfold.binary.weights.samples.model import estimates_for
from hotfold.binary.weights.samples.outcomes import Outcomes, outcomes_of
from hotfold.binary.weights.samples.sketch import NONE, Sketch, joined, sketch_of
from hotfold.profile.counts import CALLED, RESUMED, UNKNOWN_TARGET, Edges, Profile, edges_from, edges_of, summed
from hotfold.profile.perf_data import Snapshot
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

COUNT_PER_SAMPLE = 100_000
"""The executed instructions that a sample is taken to stand for."""


class _Sketched(NamedTuple):
    sketch: Sketch | None
    """None if the function is declined."""
    parts: list[int]


def edges_from_samples(
    program: Program, samples: Mapping[int, int], snapshots: Sequence[tuple[int, Snapshot]], progress: Progress
) -> tuple[Profile, int]:
    """Also returns how many samples fit."""
    program.prepare_for_workers()
    outcomes, by_part = outcomes_of(program, snapshots, progress), samples_by_part(program, samples)
    parts = [part for part in program.parts if part.start in by_part and program.is_function(part)]
    results = map_in_parallel(partial(_sketched, program), parts, "Reading the profile", progress)
    # An entry count makes the report name a function that is declined.
    tables = [
        edges_of(
            (CALLED, start, max(COUNT_PER_SAMPLE * by_part[start] // max(instructions_per_visit(program, start), 1), 1))
            for sketch, (start, *_) in results
            if not sketch
        )
    ]
    if sketches := [result.sketch for result in results if result.sketch]:
        sketch = joined(sketches)
        features = features_of(sketch, evidence := evidence_of(sketch, samples, outcomes))
        estimates = estimates_for(sketch, features, evidence.outcomes)
        tables += _tables(sketch, flow_of(sketch, estimates, features.samples, evidence.outcomes))
    fitting = sum(by_part[start] for start in {start for result in results for start in result.parts})
    return Profile(program.file.code_id, summed(tables), _targets(program, outcomes)), fitting


def samples_by_part(program: Program, samples: Mapping[int, int]) -> Counter[int]:
    by_part, starts = Counter[int](), program.parts_holding(np.fromiter(samples, np.int64)).tolist()
    for start, count in zip(starts, samples.values(), strict=True):
        by_part[start] += count
    return by_part


def evidence_of(sketch: Sketch, samples: Mapping[int, int], outcomes: Outcomes) -> Evidence:
    addresses, blocks = sorted(samples), sketch.blocks
    rows, seen = np.flatnonzero(blocks["taken"] != NONE), np.zeros((2, len(blocks)))
    for counts, way in zip(seen, ("taken", "next"), strict=True):
        edges = zip(blocks["site"][rows].tolist(), blocks["origin"][blocks[way][rows]].tolist(), strict=True)
        counts[rows] = [outcomes.get(edge, 0) for edge in edges]
    counted = np.array([samples[address] for address in addresses], np.int64)
    return Evidence(np.array(addresses, np.int64), counted, seen if seen.any() else None)


def _sketched(program: Program, part: Part) -> _Sketched:
    try:
        recovered = recover_with_listing(program, part)
    except Declined:
        return _Sketched(None, [part.start])
    return _Sketched(sketch_of(program, recovered), [each.start for each in recovered.function.parts])


def _tables(sketch: Sketch, flow: Flow) -> list[Edges]:
    def counts(amounts: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.ceil(COUNT_PER_SAMPLE * amounts).astype(np.int64)

    blocks, sources, targets = sketch.blocks, sketch.edges["source"], sketch.edges["target"]
    arrivals = np.full(len(blocks), RESUMED)
    arrivals[sketch.entries] = CALLED
    # A profile holds no edge into a table: its jump is the source of those to its cases.
    return [
        edges_from(blocks["site"][sources], blocks["origin"][targets], counts(flow.edges) * ~sketch.is_table[targets]),
        edges_from(arrivals, blocks["origin"], counts(flow.arrivals)),
    ]


def _targets(program: Program, outcomes: Outcomes) -> Edges:
    """Only the shares of one call's targets mean anything."""
    rows = []
    for (site, target), count in outcomes.items():
        if program.isa.KIND[program.reader.at(site).code] == Kind.BRANCH:
            continue
        if program.part_starting_at(target):
            rows.append((site, target, count))
        elif not program.part_at(target):
            rows.append((site, UNKNOWN_TARGET, count))
    return edges_of(rows)
