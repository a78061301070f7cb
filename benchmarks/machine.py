"""The processor and the libraries that the benchmarks run on."""

import os
import platform

from llvmlite import binding

from harness import versions

LIBRARIES = "NumPy", "SciPy", "llvmlite", "Numba", "JAX", "diffrax", "torch", "onnxruntime"

if __name__ == "__main__":
    processor = f"{os.cpu_count()} cores of {platform.machine()} (`{binding.get_host_cpu_name()}` to LLVM)"
    print(f"The run had {processor}, with {versions(*LIBRARIES)}.")
