"""Check an optimized file against its original, from the two files alone.

It shares the readers of ELF, unwind tables and instructions with the optimizer, and nothing else: not its recovery of
control flow, its passes or its writer. The address map is a set of claims, and each one that is used gets checked.

- `image`: the old image is unchanged but for patches and redirected pointers; segments and the unwind index are sound.
- `old_references`, `redirection`: nothing names the inside of a patch, or the old value of a redirected pointer.
- `start`: code before the old entry point only gives the kernel advice.
- `walk`: from each entry, the new code does what the old code does. `differences` has one rule for each transformation.
- `frames`: each instruction unwinds as its original does, and reaches the same handler.
- `indexed_jumps`, `proofs`: each entry of a jump table leads where the old entry did, and no other word can be read.
"""

from hotfold.binary.verify.failure import Failure
from hotfold.binary.verify.verifier import Verifier

__all__ = ["Failure", "Verifier"]
