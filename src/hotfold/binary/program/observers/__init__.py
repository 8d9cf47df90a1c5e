"""Can the program observe an address inside a function, or its bytes? `scan` gathers the evidence from all
code, and `indirect` adds what passes through getters, variables and tables.

| module | what the program may do |
|---|---|
| `marks` | Know single instructions by address: return addresses in a collector's tables, places that may fault. |
| `spans` | Read code, or compare an address with the bounds of a function, a section or all code. |
| `return_addresses` | Compare its return address, read what follows the call, or return past it. |
| `patching` | Write over its own functions and tables. |
| `personalities` | Tell exception tables apart by their addresses. |
| `flags` | Carry flags through a call, a return or an indirect jump. |
| `registers` | Return a value in a register that the ABI has a function keep. |

`verdicts` puts these together.
"""

from hotfold.binary.program.observers.verdicts import Observers

__all__ = ["Observers"]
