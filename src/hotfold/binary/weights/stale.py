"""Carry a profile over to a later build of its program."""

from collections import Counter
from functools import partial

import numpy as np

from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover_with_listing
from hotfold.binary.recover.shapes import shape_of
from hotfold.binary.weights.inferred import Observed
from hotfold.profile.counts import CALLED, RESUMED, Edges, Profile
from hotfold.profile.matching import matched_blocks, matched_functions
from hotfold.profile.shapes import FunctionShape, Shapes
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress


def shapes_of(program: Program, progress: Progress) -> list[FunctionShape]:
    program.prepare_for_workers()
    shapes = map_in_parallel(partial(_shape, program), program.functions(), "Matching the profile", progress)
    return [shape for shape in shapes if shape]


def _shape(program: Program, part: Part) -> FunctionShape | None:
    try:
        return shape_of(recover_with_listing(program, part))
    except Declined:
        return None


def carried_over(profile: Profile, shapes: Shapes, new: list[FunctionShape]) -> Observed:
    """What of the profile has both its ends in the new build."""
    old = list(shapes)
    rows: list[tuple[int, ...]] = []
    changed: list[tuple[int, ...]] = []
    for one, other in matched_functions(old, new).items():
        before, after = old[one].blocks, new[other].blocks
        pairs = [(*before[a, :2].tolist(), *after[b, :2].tolist()) for a, b in matched_blocks(old[one], new[other])]
        rows += pairs
        changed += () if np.array_equal(before[:, 2], after[:, 2]) else pairs
    starts = {old_start: new_start for old_start, _, new_start, _ in rows}
    sites = {old_site: new_site for _, old_site, _, new_site in rows}
    old_starts = set(shapes.blocks[:, 0].tolist())  # Other targets are stubs of other libraries.
    entries: Counter[int] = Counter()
    observed = Observed(entries=entries)
    arrivals: Counter[int] = Counter()
    for source, target, count in profile.edges.tolist():
        arrivals[target] += count
        if source == CALLED and target in starts:
            entries[starts[target]] += count
        elif source == RESUMED and target in starts:
            observed.resumed[starts[target]] += count
        elif source in sites and (target in starts or target not in old_starts):
            observed.branches[sites[source], starts.get(target, 0)] += count
    for source, target, count in _inside_blocks(profile.targets, rows):
        observed.targets.append((source, starts.get(target, 0), count))
    observed.blocks = {new_start: arrivals[old_start] for old_start, _, new_start, _ in changed}
    return observed


def _inside_blocks(targets: Edges, rows: list[tuple[int, ...]]) -> list[tuple[int, int, int]]:
    """Calls keep their offset in blocks that kept their size."""
    old_start, old_site, new_start, new_site = np.array([(0, 0, 0, 0), *sorted(rows)], np.int64).T
    block = old_start.searchsorted(targets["source"], side="right") - 1
    fits = (targets["source"] <= old_site[block]) & ((old_site - old_start)[block] == (new_site - new_start)[block])
    sources = targets["source"] + (new_start - old_start)[block]
    return list(
        zip(sources[fits].tolist(), targets["target"][fits].tolist(), targets["count"][fits].tolist(), strict=True)
    )
