"""The figures that `optimize` reports."""

from hotfold.binary.program import Program
from hotfold.binary.rewrite import Rewritten
from hotfold.binary.summary.coverage import Coverage
from hotfold.binary.summary.results import Optimized, declined_functions
from hotfold.binary.weights import MatchedProfile

_NAMED_COUNTS = (
    "functions_split",
    "splits_undone",
    "tails_duplicated",
    "trampolines",
    "taken_branches_before",
    "taken_branches_after",
)


def summarize(program: Program, matching: MatchedProfile, rewritten: Rewritten) -> Optimized:
    coverage, stats = Coverage(program, matching.profile, rewritten.functions, matching.is_sampled), rewritten.stats
    return Optimized(
        functions_rewritten=sum(bool(function.unit) for function in rewritten.functions),
        declined=declined_functions(program, coverage.reasons),
        profile_matched=matching.matched * coverage.matched,
        profile_is_stale=matching.is_stale,
        executed_covered=coverage.share,
        functions_uncounted=coverage.uncounted,
        changes={name: count for name, count in sorted(stats.items()) if name not in _NAMED_COUNTS},
        size_before=len(program.file.data),
        size_after=len(rewritten.data),
        check=None,
        saw_server=False,
        notes=[*matching.notes, *rewritten.notes],
        **{name: stats[name] for name in _NAMED_COUNTS},
    )
