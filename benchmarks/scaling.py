"""How the time and memory of a loop's gradient grow with its steps.

    python benchmarks/scaling.py

Each figure comes from a new process. Targets: ten times the steps take at most 20 times the time and
the memory, and the checkpointed gradients peak below 500 MB.
"""

import numpy as np

import cotan as ct
from harness import Table, conclude, in_new_process, peak_rss_mb, ratio, timed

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


def main():
    table = Table("The gradient of", "Time, for ten times the steps", "Memory")
    for program in (scan, while_loop, set_in_place):
        short, long = (in_new_process(measure, program, steps, 5, {}) for steps in (100_000, 1_000_000))
        growth = long[0] / short[0], long[1] / max(short[1], 1)
        table.add(f"`{program.__name__}`", *map(ratio, growth))
        yield program.__name__, max(growth) <= GROWTH_LIMIT
    print()
    table = Table("The gradient of a `while_loop` with", "Peak of the process", label_width=50)
    for steps, width, checkpoints in [(4_000, 65_536, 64), (100_000, 8_192, 8)]:
        peak = in_new_process(measure, while_loop, steps, 1, {"width": width, "checkpoints": checkpoints})[2]
        table.add(f"{steps:,} steps, a {width // 128} KB carry and `{checkpoints=}`", f"{peak:.0f} MB")
        yield f"{checkpoints=}", peak < PEAK_LIMIT_MB


if __name__ == "__main__":
    conclude(main())
