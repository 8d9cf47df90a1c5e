"""Following all of a command's processes with `ptrace`."""
