"""A 1024 x 1024 float32 product on one thread and on two, and as AVX2 code beside OpenBLAS's Haswell kernel.

    python benchmarks/processors.py

It needs x86-64, and a NumPy built on OpenBLAS. Processes take turns, and each figure is the best of their medians.
The run fails if two threads give less than 1.7x, or if the AVX2 code takes 15% longer than OpenBLAS.
"""

import os
import subprocess
import sys

ROUNDS, THREAD_TARGET, HASWELL_LIMIT = 5, 1.7, 1.15
PROGRAM = """
import statistics, timeit, numpy as np, cotan as ct
a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
f = {}
print(statistics.median(timeit.repeat(lambda: f(a, b), number=1, repeat=40)))
"""
RUNS = {
    "one thread": ("ct.jit(ct.matmul)", {"COTAN_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}),
    "two threads": ("ct.jit(ct.matmul)", {"COTAN_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}),
    "cotan, Haswell": ("ct.jit(ct.matmul)", {"COTAN_CPU": "haswell", "OPENBLAS_NUM_THREADS": "1"}),
    "OpenBLAS, Haswell": ("np.matmul", {"OPENBLAS_CORETYPE": "Haswell"}),
}


def seconds(function, settings):
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(function)], env=os.environ | settings))


def main():
    rounds = [[seconds(*run) for run in RUNS.values()] for _ in range(ROUNDS)]
    one, two, own, peer = times = list(map(min, zip(*rounds)))
    for name, time in zip(RUNS, times):
        print(f"{name:20}{time * 1e3:7.2f} ms")
    print(f"two threads give {one / two:.2f}x; the AVX2 code takes {own / peer:.2f} of OpenBLAS's time")
    return one / two < THREAD_TARGET or own / peer > HASWELL_LIMIT


if __name__ == "__main__":
    sys.exit(main())
