"""Whether memory stays flat in a process that is left running.

    python benchmarks/soak.py [--calls 1000000] [--cycles 2000]

Each soak runs in a new process with an empty disk cache. Growth is that of the resident memory over the second half
of the soak, by when the bounded caches have filled. Each soak has a limit.
"""

import gc
import os
import subprocess
from contextlib import suppress

import numpy as np

import cotan as ct
from harness import argument_parser, conclude, in_new_process

CALL_LIMIT, CYCLE_LIMIT = 1, 1024  # bytes for each
LLVMLITE_LEAK = 1488  # bytes for each run of LLVM's passes: it never frees a pass builder's callbacks


def resident_bytes():
    gc.collect()
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))


def calls():
    """Trees, changing sizes, recycled results, a growing history, a result sized by data, and some failures."""

    def loss(w, x):
        return ct.while_loop(lambda v: v.mean() > 0.6, ct.sin, ct.tanh(x @ w)).sum()

    @ct.jit(shapes={"x": "n 8"})
    def step(params, x, row):
        return {"w": ct.grad(loss)(params["w"], x)}, x * 2, x[row][x[row] > 0.5]

    params, x = {"w": np.full((8, 8), 0.2)}, np.random.default_rng(0).uniform(size=(64, 8))

    def turn(number):
        with suppress(IndexError):
            step(params, x[: 2 + number % 61], 1 if number % 100 else 99)

    return turn


def cycles(programs):
    """A function with a loop, a gradient, weights and a symbolic size is compiled, called and dropped."""
    x = np.ones((5, 16))

    def turn(number):
        weights, scale = ct.full((16, 16), 0.01), 1.0 + number % programs

        def loss(x):
            return ct.scan(lambda h, row: (h @ weights * scale + row, None), x.sum(0), x)[0].sum()

        f = ct.jit(ct.grad(loss), shapes={"x": "n 16"})
        f(x)
        assert f.cache_info().compilations == (number < programs)

    return turn


def soak(count, make_turn, *arguments):
    turn, levels = make_turn(*arguments), []
    for quarter in range(4):
        for number in range(quarter * count // 4, (quarter + 1) * count // 4):
            turn(number)
        levels.append(resident_bytes())
    return levels


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--cycles", type=int, default=2000)
    options = parser.parse_args()
    for name, count, limit, *work in [
        ("calls", options.calls, CALL_LIMIT, calls),
        ("cycles, from the disk cache", options.cycles, CYCLE_LIMIT, cycles, 1),
        ("cycles, each a new program", options.cycles, CYCLE_LIMIT + LLVMLITE_LEAK, cycles, options.cycles),
    ]:
        levels = in_new_process(soak, count, *work)
        growth = (levels[3] - levels[1]) / (count / 2)
        shown = " ".join(f"{level / 1e6:.1f}" for level in levels)
        print(f"{count:>9,} {name:28} MB by quarter: {shown}   {growth:7.1f} bytes each (limit {limit})", flush=True)
        yield name, growth <= limit


if __name__ == "__main__":
    conclude(main())
