"""A 1024 x 1024 float32 product on one thread and on two, and as AVX2 code beside OpenBLAS's Haswell kernel.

    python benchmarks/processors.py

It needs x86-64, and a NumPy built on OpenBLAS. Processes take turns, and each figure is the best of their medians.
The run fails if two threads give less than 1.7x, or if the AVX2 code takes 15% longer than OpenBLAS.
"""

import sys
from functools import partial

import numpy as np

import cotan as ct
from harness import in_new_process, median_seconds, take_turns

ROUNDS, THREAD_TARGET, HASWELL_LIMIT = 5, 1.7, 1.15
RUNS = {
    "one thread": ("cotan", {"COTAN_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}),
    "two threads": ("cotan", {"COTAN_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}),
    "cotan, Haswell": ("cotan", {"COTAN_CPU": "haswell", "OPENBLAS_NUM_THREADS": "1"}),
    "OpenBLAS, Haswell": ("numpy", {"OPENBLAS_CORETYPE": "Haswell"}),
}


def seconds(system):
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    multiply = ct.jit(ct.matmul) if system == "cotan" else np.matmul
    return median_seconds(lambda: multiply(a, b), at_least=40)


def main():
    runs = [partial(in_new_process, seconds, system, environment=settings) for system, settings in RUNS.values()]
    one, two, own, peer = times = take_turns(runs, ROUNDS, min)
    for name, time in zip(RUNS, times):
        print(f"{name:20}{time * 1e3:7.2f} ms")
    print(f"two threads give {one / two:.2f}x; the AVX2 code takes {own / peer:.2f} of OpenBLAS's time")
    return one / two < THREAD_TARGET or own / peer > HASWELL_LIMIT


if __name__ == "__main__":
    sys.exit(main())
