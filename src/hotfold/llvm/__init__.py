"""All that works on LLVM IR, but for `gpu`."""
