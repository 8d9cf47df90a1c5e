"""What the optimizer may do."""

from dataclasses import dataclass
from typing import Literal, get_args

from hotfold.support.errors import HotfoldError

Split = Literal["none", "cold", "warm", "random2", "randomN", "all"]
TailDuplication = Literal["none", "moderate", "aggressive", "cache"]
Tune = Literal["auto", "generic", "skylake"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the `optimize` flag of the same name."""

    split: Split = "cold"
    seed: int = 0
    split_eh: bool = True
    eh_trampolines: bool = False
    min_executions: int = 0
    tail_duplication: TailDuplication = "none"
    tune: Tune = "auto"
    reorder_blocks: bool = True
    reorder_functions: bool = True
    inline: bool = True
    promote_calls: bool = True
    promote_cases: bool = True
    promote_exports: bool = False
    redirect_pointers: bool = False
    copy_dispatch: bool = True
    propagate: bool = True
    superblocks: bool = True
    sink_prologues: bool = True
    thread_jumps: bool = True
    bypass_plt: bool = True
    align: bool = True
    huge_pages: bool = False
    traceable: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("split", Split), ("tail_duplication", TailDuplication), ("tune", Tune)):
            if getattr(self, name) not in get_args(choices):
                raise HotfoldError(
                    f"{name} must be one of {', '.join(get_args(choices))}, not {getattr(self, name)!r}."
                )
