"""Printing scheduled programs as LLVM IR."""
