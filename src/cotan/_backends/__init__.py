"""Code generation and execution: the LLVM printer, vector maths and the CPU runtime."""
