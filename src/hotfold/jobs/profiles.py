"""The `profile` commands."""

import os
from collections import Counter
from dataclasses import replace

from hotfold.binary.program import Program
from hotfold.binary.summary.results import FunctionCount, ProfileSummary
from hotfold.binary.weights import MatchedProfile, match_profiles
from hotfold.binary.weights.bolt import as_fdata, locator
from hotfold.binary.weights.load import own_counts
from hotfold.binary.weights.stale import shapes_of
from hotfold.profile.counts import RESUMED
from hotfold.profile.merge import merged_file
from hotfold.profile.places import spare_notes
from hotfold.profile.shapes import Shapes
from hotfold.profile.storage import encode_profile
from hotfold.support.files import Paths, StrPath, check_output, path_list, write_output
from hotfold.support.progress import Progress, silent


def show_profile(
    profile: StrPath, binary: StrPath, *, debug_file: StrPath | None = None, progress: Progress = silent
) -> ProfileSummary:
    """The functions of `binary` that ran. The profile may still be growing, or be freshly reset."""
    program = Program.open(binary, debug_file)
    if own := own_counts(profile, program):
        matching = MatchedProfile(own, 1.0, notes=spare_notes(program.file.code_id, profile))
    else:
        matching = match_profiles([profile], program, progress)
    counts = matching.profile
    inner = counts.edges[counts.edges["source"] > RESUMED]
    totals: Counter[int] = Counter()
    for start, count in zip(
        program.parts_holding(inner["source"].astype(int)).tolist(), inner["count"].tolist(), strict=True
    ):
        totals[start] += count
    entries = counts.entries()
    ran = {start for start in totals if (part := program.part_at(start)) and program.is_function(part)} | entries.keys()
    functions = [
        FunctionCount(program.name_of(start), start, entries.get(start, 0), totals[start]) for start in sorted(ran)
    ]
    functions.sort(key=lambda function: -function.entries - function.edges)
    return ProfileSummary(functions, matching.matched, list(matching.notes), matching.is_stale)


def merge_profiles(profiles: Paths, output: StrPath, *, ignore_bad: bool = False) -> list[str]:
    """Add up hotfold profiles of one build, or `.fdata` files. Returns why any were left out, if that is allowed."""
    profiles = path_list(profiles)
    check_output(output, profiles)
    data, problems, _ = merged_file(profiles, ignore_bad)
    write_output(output, data)
    return problems


def convert_profile(
    profile: StrPath,
    binary: StrPath,
    output: StrPath,
    *,
    debug_file: StrPath | None = None,
    progress: Progress = silent,
) -> float:
    """Write a profile of any kind as `.fdata` if `output` ends so, or else as hotfold's. Returns the share that fit."""
    return convert(profile, binary, output, debug_file, progress).matched


def convert(
    profile: StrPath, binary: StrPath, output: StrPath, debug_file: StrPath | None, progress: Progress
) -> MatchedProfile:
    check_output(output, [profile, binary])
    program = Program.open(binary, debug_file)
    matching = match_profiles([profile], program, progress)
    counts = matching.profile
    if os.fspath(output).lower().endswith(".fdata"):
        location = locator(program, program.debug_file if debug_file else program.file)
        write_output(output, as_fdata(counts, program, location, progress).encode())
    else:
        write_output(
            output, encode_profile(replace(counts, shapes=counts.shapes or Shapes.of(shapes_of(program, progress))))
        )
    return matching
