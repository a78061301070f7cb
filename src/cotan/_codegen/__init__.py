"""Printing scheduled programs as LLVM IR, for CPUs and GPUs. Nothing here runs code."""
