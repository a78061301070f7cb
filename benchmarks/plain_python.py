"""The programs of `numba_programs.py` under `ct.njit` and under Numba, on one thread.

    python benchmarks/plain_python.py [NAME ...]

Values are checked against Numba's, and gradients against differences of Numba's. The run fails if the geometric mean is
under 1.5 times Numba's speed, a value is under 0.8 times, or a gradient takes over 4 times Numba's value.
"""

import sys
from functools import partial
from statistics import geometric_mean

import numba
import numpy as np

import cotan as ct
from harness import ONE_THREAD, argument_parser, in_new_process, median_seconds, take_turns
from numba_programs import INPUTS
from scalar_loops import DIFFERENCE_STEP, GRADIENT_TOLERANCE, ROUNDS, SECONDS_PER_TURN, require_close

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


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROGRAMS)} (default: all)")
    speeds, costs = [], []
    print(f"{'':16}{'Numba ms':>10}{'value ms':>10}{'speed':>8}{'gradient ms':>13}{'/ Numba':>9}")
    for name in parser.parse_args().names or PROGRAMS:
        peer, value, gradient = in_new_process(measure, name, environment=ONE_THREAD)
        speeds.append(peer / value)
        costs.append(gradient / peer)
        print(
            f"{name:16}{peer * 1e3:10.3f}{value * 1e3:10.3f}{speeds[-1]:8.2f}{gradient * 1e3:13.3f}{costs[-1]:9.1f}",
            flush=True,
        )
    print(f"{'geometric mean':36}{geometric_mean(speeds):8.2f}{geometric_mean(costs):22.1f}")
    return int(geometric_mean(speeds) < MEAN_TARGET or min(speeds) < LEAST_TARGET or max(costs) > GRADIENT_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
