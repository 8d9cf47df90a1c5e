"""From emitted functions to a file."""
