"""Instruction sets, and the fields that their encodings leave for the linker."""
