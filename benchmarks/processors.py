"""A 1024 x 1024 float32 product on one thread and on two, and as AVX2 code beside OpenBLAS's Haswell kernel.

    python benchmarks/processors.py

It needs x86-64, and a NumPy built on OpenBLAS. Processes take turns, and each figure is the best of their medians.
Targets: two threads give 1.7x, and the AVX2 code takes at most 15% longer than OpenBLAS.
"""

from functools import partial

import numpy as np

import cotan as ct
from harness import conclude, in_new_process, median_seconds, ratio, take_turns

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
    one, two, own, peer = take_turns(runs, ROUNDS, min)
    print(f"`matmul` is {ratio(one / two)} as quick on two threads as on one.")
    print(f"With `COTAN_CPU=haswell` it has {ratio(peer / own)} the speed of OpenBLAS's Haswell kernel.")
    yield "two threads", one / two >= THREAD_TARGET
    yield "AVX2 code", own / peer <= HASWELL_LIMIT


if __name__ == "__main__":
    conclude(main())
