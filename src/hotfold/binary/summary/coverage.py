"""How much of what ran is now in moved code.

Counted code is exact. Code without counters is estimated: each call or jump into it runs `instructions_per_visit`, and
each entry of a counted function that only such code can have caused stands for a few instructions more.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hotfold.binary.compiling import Compiled
from hotfold.binary.program import Program
from hotfold.binary.weights.estimates import instructions_per_visit
from hotfold.profile.counts import Profile

_INSTRUCTIONS_PER_CALL = 8


class Coverage:
    def __init__(self, program: Program, profile: Profile, functions: Sequence[Compiled], is_sampled: bool) -> None:
        rows = np.unique(np.array([row for function in functions for row in function.matched_rows], np.int64))
        declined = [function.address for function in functions if function.reason and not function.matched_rows]
        in_declined = np.isin(program.parts_holding(profile.edges["target"].astype(np.int64)), declined)
        self.matched = int(profile.edges["count"][np.union1d(rows, np.flatnonzero(in_declined))].sum()) / profile.total
        left = (_left_by_samples if is_sampled else _left_in_old_code)(program, profile, functions)
        moved = sum(function.executed for function in functions if function.unit)
        self.share = moved / (moved + left.total())
        self.uncounted = sum(bool(left[each.address]) for each in functions if not each.executed and not is_sampled)
        """How many functions have only an estimate for their part of the share."""
        reasons = dict.fromkeys(+left, "the profile has no counts for it, or execution falls back into its old code")
        reasons |= {function.address: function.reason for function in functions if function.reason}
        moved_functions = {function.address for function in functions if function.unit}
        self.reasons = {
            address: reason
            for address, reason in sorted(reasons.items(), key=lambda item: (-left[item[0]], item[0]))
            if address not in moved_functions and (left[address] or "--only" not in reason)
        }
        """Why each function stays. Those that ran the most come first."""


def _left_by_samples(program: Program, profile: Profile, functions: Sequence[Compiled]) -> Counter[int]:
    """Samples see all code, so a function without any hardly ran, whatever calls were inferred."""
    entries = profile.entries()
    return Counter(
        {
            each.address: each.executed or entries.get(each.address, 0) * instructions_per_visit(program, each.address)
            for each in functions
            if not each.unit and each.address in entries
        }
    )


def _left_in_old_code(program: Program, profile: Profile, functions: Sequence[Compiled]) -> Counter[int]:
    """Executed instructions, by the function that they belong to."""
    left = Counter({each.address: each.detoured + (0 if each.unit else each.executed) for each in functions})
    visits: Counter[int] = Counter()
    for function in functions:
        visits.update(function.departures)
    unexplained = Counter(profile.entries()) - visits
    counted = {function.address for function in functions if function.executed}
    for function in functions:
        if function.reason and function.address not in counted:
            is_called_indirectly = program.is_pointed_at(function.address)
            visits[function.address] = max(
                visits[function.address], unexplained[function.address], is_called_indirectly
            )
            for callee in program.callees_of(function.address):
                left[function.address] += _INSTRUCTIONS_PER_CALL * unexplained.pop(callee, 0)
    for address, count in visits.items():
        if count and address not in counted and (part := program.part_at(address)):
            left[part.start] += count * instructions_per_visit(program, address)
    return left
