"""How the time and memory of a loop's gradient grow with its steps.

    python benchmarks/scaling.py

Each figure comes from a new process. The run fails if ten times the steps take more than 20 times the time or
the memory, or if the checkpointed gradients peak at 500 MB.
"""

import sys

import numpy as np

import cotan as ct
from harness import in_new_process, peak_rss_mb, timed

GROWTH_LIMIT = 20  # linear is 10 and quadratic 100; the rest is for noise, and for leaving the caches
PEAK_LIMIT_MB = 500


def scan(steps):
    def loss(w, xs):
        return ct.scan(lambda h, x: (ct.tanh(h @ w + x), None), ct.zeros(32), xs)[0].sum()

    return loss, (np.eye(32) * 0.9, np.full((steps, 32), 0.01))


def while_loop(steps, width=64, checkpoints=None):
    def loss(x, limit):
        def step(state):
            return state[0] + 1, state[1] + 1e-4 * ct.sin(state[1])

        return ct.while_loop(lambda state: state[0] < limit, step, (0, x), checkpoints=checkpoints)[1].sum()

    return loss, (np.linspace(0, 1, width), np.array(steps))


def set_in_place(steps):
    """The carry grows with the steps, so a copy of it per step, forward or backward, would be quadratic."""

    def loss(x):
        return ct.fori_loop(1, steps, lambda i, y: y.at[i].set(ct.sin(y[i - 1]) + x[i]), x).sum()

    return loss, (np.full((steps, 16), 0.01),)


def measure(program, steps, repeats, options):
    loss, args = program(steps, **options)
    gradient, times = ct.jit(ct.grad(loss)), []
    gradient.explain(*args)  # compiles, so that the compiler's memory is not counted as the loop's
    before = peak_rss_mb()
    for _ in range(repeats):
        seconds, result = timed(lambda: gradient(*args))
        times.append(seconds)
        assert np.isfinite(result).all()
        del result
    return min(times), peak_rss_mb() - before, peak_rss_mb()


def report(program, steps, repeats=5, **options):
    seconds, added, peak = in_new_process(measure, program, steps, repeats, options)
    name = " ".join([program.__name__, *(f"{key}={value}" for key, value in options.items())])
    print(f"{name:40} {steps:9,} steps {seconds * 1e3:9.1f} ms {added:7.0f} MB more {peak:7.0f} MB in all", flush=True)
    return seconds, added, peak


def main():
    met = True
    for program in (scan, while_loop, set_in_place):
        (short_time, short_memory, _), (long_time, long_memory, _) = (report(program, n) for n in (100_000, 1_000_000))
        growth = long_time / short_time, long_memory / max(short_memory, 1)
        print(f"{'':40} ten times the steps: {growth[0]:.1f}x the time, {growth[1]:.1f}x the memory")
        met &= max(growth) <= GROWTH_LIMIT
    for steps, width, checkpoints in [(4_000, 65_536, 64), (100_000, 8_192, 8)]:
        met &= report(while_loop, steps, repeats=1, width=width, checkpoints=checkpoints)[2] < PEAK_LIMIT_MB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
