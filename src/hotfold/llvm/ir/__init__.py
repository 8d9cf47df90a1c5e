"""LLVM IR through the user's libLLVM: the binding, and what several passes need of it."""
