"""Reading DWARF, and writing one new unit of it."""
