"""What the jobs return. Each field is also a key of the command's JSON."""

from dataclasses import dataclass

from hotfold.binary.program import Program


@dataclass(frozen=True)
class DeclinedFunction:
    address: int
    name: str
    reason: str


def declined_functions(program: Program, reasons: dict[int, str]) -> list[DeclinedFunction]:
    return [DeclinedFunction(address, program.name_of(address), reason) for address, reason in reasons.items()]


@dataclass(frozen=True)
class Instrumented:
    functions_instrumented: int
    counters: int
    declined: list[DeclinedFunction]
    profile: str
    """Where its counts go, unless `$HOTFOLD_PROFILE` says otherwise."""
    notes: list[str]


@dataclass(frozen=True)
class Recorded:
    functions_executed: int
    declined: list[DeclinedFunction]
    training_status: int
    """Negative for a signal."""
    profile: str
    """Where the counts went. Those of a failed command go beside an earlier profile, not over it."""
    notes: list[str]


@dataclass(frozen=True)
class Check:
    """What `--check` did."""

    compared: list[str]
    """`exit status`, `standard output`, and `file PATH` for each check file."""
    varying: list[str]
    """Those that were not compared, because they differ between runs of the original."""
    only_status: bool
    """Whether all else varied or was empty."""
    runs: int
    blamed: list[str]
    """Names of functions. They are also under `declined`."""


@dataclass(frozen=True)
class Optimized:
    functions_rewritten: int
    functions_split: int
    splits_undone: int
    tails_duplicated: int
    trampolines: int
    declined: list[DeclinedFunction]
    """Those that would have run the most come first."""
    profile_matched: float
    """The share of the counts that fit this file."""
    executed_covered: float
    """The share of the executed instructions that are now in moved code. Those of uncounted code are estimated."""
    taken_branches_before: int
    taken_branches_after: int
    """By the profile's counts: an estimate, not a timing."""
    changes: dict[str, int]
    """How often each further transformation was made."""
    size_before: int
    size_after: int
    notes: list[str]
    check: Check | None = None
    saw_server: bool = False
    """Whether the command at some point did nothing but wait for connections."""
    profile_is_stale: bool = False
    """Whether any counts are known to come from another build."""
    functions_uncounted: int = 0
    """Those that stay and may have run without counters. If there are any, `executed_covered` can be far off."""


@dataclass(frozen=True)
class Verified:
    functions_verified: int
    notes: list[str]
    """What a tool such as `patchelf` has changed since."""


@dataclass(frozen=True)
class OriginalAddress:
    address: int
    original: int
    moved: bool
    function: str | None
    offset: int | None
    """Of `original`, from the start of the function or of its cold part."""


@dataclass(frozen=True)
class FunctionCount:
    name: str
    address: int
    entries: int
    edges: int
    """The sum of the counts inside it."""


@dataclass(frozen=True)
class ProfileSummary:
    functions: list[FunctionCount]
    """Those that ran, the busiest first."""
    profile_matched: float
    notes: list[str]
    profile_is_stale: bool = False


@dataclass(frozen=True)
class Listing:
    name: str
    address: int
    text: str
