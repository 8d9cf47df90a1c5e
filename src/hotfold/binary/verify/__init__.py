"""Check an optimized file against its original, from the two files alone.

It shares the readers of ELF, unwind tables and instructions with the optimizer, and nothing else: not its recovery of
control flow, its analyses, its passes or its writer. The address map is a set of claims and hints. A claim that is used
gets checked, and a wrong hint can only make the check fail.

| module | checks |
|---|---|
| `image`, `displaced`, `names` | The old image is unchanged but for patches and redirected pointers. |
| `repackaging`, `linking` | Likewise after `strip` or `patchelf`, which move headers and rename other files. |
| `old_references`, `redirection` | Nothing names the inside of a patch, or the old value of a redirected pointer. |
| `start` | Code before the old entry point only gives the kernel advice. |
| `equivalence` | From each entry, the new code does what the old does. It knows of no pass. |
| `pairs`, `in_step` | The pairs of addresses that remain to be compared, and the quick way through plain copies. |
| `comparison`, `machine`, `relation` | Where the two sides part: both run on symbolic values, until they meet again. |
| `claims` | Where paths of rewritten code meet, the states are related as the address map says. |
| `unwinding`, `frames` | Each instruction unwinds to the same caller, and reaches the same handler. |
| `debug_frames` | The same for a debugger, where the rules are in `.debug_frame` alone. |
| `dispatch`, `proofs` | Each entry of a jump table leads where the old one did, and no other word can be read. |
| `exits`, `dead`, `labels` | What differs where control passes to other code is never read. |
"""

from hotfold.binary.verify.failure import Failure
from hotfold.binary.verify.verifier import Verifier

__all__ = ["Failure", "Verifier"]
