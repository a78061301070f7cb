"""The programs of `numba_programs.py` under `ct.njit` and under Numba, on one thread.

    python benchmarks/plain_python.py [NAME ...]

Values are checked against Numba's, and gradients against differences of Numba's. Targets: a geometric mean of
1.5 times Numba's speed, no value under 0.8 times, and no gradient that takes over 4 times Numba's value.
"""

from functools import partial
from statistics import geometric_mean

import numba
import numpy as np

import cotan as ct
from harness import (
    ONE_THREAD,
    Table,
    argument_parser,
    conclude,
    duration,
    in_new_process,
    median_seconds,
    ratio,
    require_close,
    take_turns,
)
from numba_programs import INPUTS
from scalar_loops import DIFFERENCE_STEP, GRADIENT_TOLERANCE, ROUNDS, SECONDS_PER_TURN

MEAN_TARGET, LEAST_TARGET, GRADIENT_LIMIT, VALUE_TOLERANCE = 1.5, 0.8, 4, 1e-10
PROGRAMS = {program.__name__: program for program in INPUTS}


def measure(name):
    """Seconds for Numba, for cotan's value and for its gradient."""
    program, random = PROGRAMS[name], np.random.default_rng(0)
    first, *rest = INPUTS[program](random)
    peer, value = numba.njit(program), ct.njit(program)
    require_close("the value", value(first, *rest), peer(first, *rest), VALUE_TOLERANCE)
    gradient = ct.jit(ct.grad(lambda *inputs: ct.sum(value(*inputs) ** 2)))
    step = 0.01 * DIFFERENCE_STEP * random.standard_normal(first.shape)
    above, below = (peer(first + sign * step, *rest) for sign in (1, -1))
    slope = np.sum(np.asarray(gradient(first, *rest)) * step)
    require_close("the gradient", slope, np.sum((above - below) * (above + below)) / 2, 10 * GRADIENT_TOLERANCE)
    calls = [partial(f, first, *rest) for f in (peer, value, gradient)]
    return take_turns(
        [partial(median_seconds, call, seconds=SECONDS_PER_TURN, at_least=1) for call in calls], ROUNDS, min
    )


def call_seconds():
    """A call that does almost nothing, in Numba and in cotan."""

    def first_sum(x, y):
        return x[0] + y[0]

    calls = [partial(compiler(first_sum), np.ones(8), np.ones(8)) for compiler in (numba.njit, ct.njit)]
    return take_turns([partial(median_seconds, call, repeat=10_000) for call in calls], ROUNDS, min)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROGRAMS)} (default: all)")
    names, speeds, costs = parser.parse_args().names or PROGRAMS, [], []
    table = Table("Program", "Numba", "cotan's speed", "The gradient, in runs of Numba")
    for name in names:
        peer, value, gradient = in_new_process(measure, name, environment=ONE_THREAD)
        speeds.append(peer / value)
        costs.append(gradient / peer)
        table.add(f"`{name}`", duration(peer), ratio(speeds[-1]), f"{costs[-1]:.1f}")
        yield name, speeds[-1] >= LEAST_TARGET
        yield f"{name}'s gradient", costs[-1] <= GRADIENT_LIMIT
    table.add("**mean**", "", f"**{ratio(geometric_mean(speeds))}**", f"**{geometric_mean(costs):.1f}**")
    yield f"a mean of {MEAN_TARGET}x", geometric_mean(speeds) >= MEAN_TARGET
    peer, own = in_new_process(call_seconds)
    print(f"\nA call that only adds two elements takes {duration(own)}, and Numba's {duration(peer)}.")


if __name__ == "__main__":
    conclude(main())
