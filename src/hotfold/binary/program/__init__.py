"""What a file holds, who can observe its addresses, and what must therefore stay or be refused."""

from hotfold.binary.arch.evidence import Part
from hotfold.binary.program.program import Program, parse_address

__all__ = ["Part", "Program", "parse_address"]
