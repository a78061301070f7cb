"""Compiling LLVM IR and running it, on the CPU or a GPU."""
