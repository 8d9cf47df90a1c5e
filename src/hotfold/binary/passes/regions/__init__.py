"""Compile the hot paths of a function anew, with those of its callees.

A region is a set of hot blocks between which control flows without a call. Within it, moves, saves and frames are put
off, and values live in whichever register suits. Wherever a path leaves, all that is still read is put back. So every
call finds the frames and registers that it found before.

| module | step |
|---|---|
| `quick_paths`, `building`, `graph` | Which blocks and callees go in. |
| `values`, `evaluation`, `threading` | What is known at each instruction, and which joins are worth a copy. |
| `needs` | Which values are needed, and where. |
| `rewriting`, `instructions`, `allocation`, `registers`, `joins`, `departures`, `unwinding` | The new code. |
| `choosing`, `installing` | Whether it is better, and putting it in. |
"""

from hotfold.binary.passes.regions.choosing import Regions
from hotfold.binary.passes.regions.quick_paths import QuickPaths

__all__ = ["QuickPaths", "Regions"]
