"""The work on one file. Each step runs in a process of its own, and takes its inputs from the file's scratch folder."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hotfold.application.manifest import Rewrite, contents_of
from hotfold.binary.instrument.counting_copy import counting_copy
from hotfold.binary.instrument.edge_counters import Increments
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import Rewritten, rewrite
from hotfold.binary.summary.concentration import concentration
from hotfold.binary.summary.results import Optimized
from hotfold.binary.summary.totals import summarize
from hotfold.binary.weights import MatchedProfile, match_profiles
from hotfold.jobs.app.results import Source
from hotfold.jobs.app.subjects import Options, Stored, Subject
from hotfold.jobs.outputs import write_debug_file
from hotfold.measure.staging import write_stand_in
from hotfold.profile.counts import Profile, merged
from hotfold.profile.storage import encode_profile, read_profile
from hotfold.support.errors import HotfoldError
from hotfold.support.progress import silent

_LEAST_MATCH = 0.9
# How far the share of samples in profiled functions may fall, and how much further by chance, over the root of their
# number.
_MOST_DRIFT, _DRIFT_BY_CHANCE = 0.05, 1.5


class Functions(NamedTuple):
    """Those of a file that has to be trained."""

    starts: dict[int, int]
    """By file offset, the addresses of those that may get a breakpoint."""
    presumed: frozenset[int]
    """Those that were sampled, and those whose bytes must not change."""
    code_bytes: int


class Scope(NamedTuple):
    """What is known of a file's functions."""

    reached: frozenset[int] | None
    blamed: Mapping[int, str]

    def selection(self, program: Program) -> Selection:
        return replace(Selection.named(program), reached=self.reached, blamed=self.blamed)


class Built(NamedTuple):
    """The subject's output and profile have been written."""

    rewrite: Rewrite
    source: Source
    summary: Optimized | None
    """None for a stored output."""


def prepare(subject: Subject, options: Options) -> Built | Functions:
    program, stored = subject.open(), subject.stored
    if stored and stored.may_suffice and (built := _refreshed(subject, stored, program, options)):
        return built
    file, functions = program.file, program.functions()
    staying = {
        part.start
        for part in functions
        if program.observers.reason_to_stay(part, file.read(part.start, part.end - part.start))
    }
    offsets = ((file.file_offset(part.start), part.start) for part in functions if part.start not in staying)
    return Functions(
        {offset: address for offset, address in offsets if offset is not None},
        frozenset(staying.union(_sampled_functions(subject, program))),
        sum(part.end - part.start for part in functions),
    )


def add_counters(subject: Subject, scope: Scope, options: Options) -> bool:
    program = subject.open()
    if scope.reached is not None and not any(part.start in scope.reached for part in program.functions()):
        raise HotfoldError("None of its functions ran.")
    selection = scope.selection(program)
    copy = counting_copy(
        program, subject.counts, selection, options.exact, silent, is_private=True, unless_exact=Increments.PLAIN
    )
    write_stand_in(subject.copy, copy.data, subject.original)
    return True


def build(subject: Subject, scope: Scope, options: Options) -> Built:
    """From the subject's counts."""
    profile = read_profile(subject.counts) if os.path.getsize(subject.counts) else None
    if not profile:
        raise HotfoldError("Its counting copy could not write its counts, as in a sandbox or another root folder.")
    if not profile.total:
        raise HotfoldError("None of the functions that can be moved ran.")
    if earlier := _stored_counts(subject):
        profile = merged([profile, earlier])
    subject.profile.write_bytes(encode_profile(profile))
    return _build(subject, subject.open(), MatchedProfile(profile, 1.0), scope, options, "training")


def widened(scope: Scope, program: Program, profile: Profile) -> Scope:
    """With the functions that the profile knows to have run."""
    if scope.reached is None:
        return scope
    return scope._replace(reached=scope.reached.union(program.parts_holding(profile.addresses()).tolist()))


def keep(
    subject: Subject, program: Program, matching: MatchedProfile, made: Rewritten, options: Options, source: Source
) -> Built:
    write_stand_in(subject.output, made.data, subject.original)
    write_debug_file(
        subject.debug_file, made.debug_file, program.debug_file.path if made.debug_file else subject.original
    )
    summary, (busiest, hot_bytes) = summarize(program, matching, made), concentration(program, made.functions)
    facts = Rewrite(
        original=subject.contents,
        output=contents_of(subject.output),
        recipe=options.recipe,
        functions_rewritten=summary.functions_rewritten,
        executed_covered=summary.executed_covered,
        instructions=sum(function.executed for function in made.functions),
        taken_branches_before=summary.taken_branches_before,
        taken_branches_after=summary.taken_branches_after,
        hot_bytes=hot_bytes,
        busiest=busiest,
        declined=dict(Counter(function.reason for function in summary.declined)),
        notes=summary.notes,
        samples_profiled=_share_profiled(subject, program, matching.profile),
    )
    return Built(facts, source, summary)


def _build(
    subject: Subject, program: Program, matching: MatchedProfile, scope: Scope, options: Options, source: Source
) -> Built:
    selection = widened(scope, program, matching.profile).selection(program)
    made = rewrite(
        program, matching.profile, options.settings, selection, silent, debug_link=options.debug_link(subject.path)
    )
    return keep(subject, program, matching, made, options, source)


def _refreshed(subject: Subject, stored: Stored, program: Program, options: Options) -> Built | None:
    """None unless the stored profile fits both the file and what the command now does in it."""
    try:
        matching = match_profiles([stored.profile], program, silent)
    except HotfoldError:
        return None
    drift = stored.rewrite.samples_profiled - _share_profiled(subject, program, matching.profile)
    samples = subject.samples.total()
    if matching.matched < _LEAST_MATCH or (samples and drift > _MOST_DRIFT + _DRIFT_BY_CHANCE / math.sqrt(samples)):
        return None
    # As it was counted: carrying it over to each new build in turn would lose a little every time.
    subject.profile.write_bytes(stored.profile.read_bytes())
    is_unchanged = stored.rewrite.original == subject.contents and stored.rewrite.recipe == options.recipe
    if is_unchanged and stored.output.is_file():
        write_stand_in(subject.output, stored.output.read_bytes(), subject.original)
        if contents_of(subject.output) == stored.rewrite.output:
            return Built(stored.rewrite, "stored output", None)
    return _build(subject, program, matching, Scope(frozenset(), {}), options, "stored profile")


def _stored_counts(subject: Subject) -> Profile | None:
    if not subject.stored or subject.stored.rewrite.original != subject.contents:
        return None
    try:
        return read_profile(subject.stored.profile)
    except HotfoldError:
        return None


def _sampled_functions(subject: Subject, program: Program) -> Counter[int]:
    """The samples in each function."""
    found: Counter[int] = Counter()
    for load in program.file.loads:
        for offset, count in subject.samples.items():
            skip = offset - load.offset
            if 0 <= skip < load.file_size and (part := program.part_at(load.address + skip)):
                found[part.start] += count
    return found


def _share_profiled(subject: Subject, program: Program, profile: Profile) -> float:
    """Of the samples in functions."""
    profiled = set(np.unique(program.parts_holding(profile.addresses())).tolist())
    sampled = _sampled_functions(subject, program)
    return sum(sampled[start] for start in profiled.intersection(sampled)) / sampled.total() if sampled else 1.0
