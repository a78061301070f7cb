"""Loops that touch a few elements at each step, beside the same loops in Numba, on one thread.

    python benchmarks/scalar_loops.py [NAME ...] [--scale 0.25] [--no-gradients]

Values are checked against Numba's, and gradients against differences of Numba's. Targets: a value takes at most
1.3 times Numba's time, and a gradient at most 6 times its own value's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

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

VALUE_LIMIT, GRADIENT_LIMIT = 1.3, 6
VALUE_TOLERANCE, GRADIENT_TOLERANCE, DIFFERENCE_STEP = 1e-12, 1e-5, 1e-7
ROUNDS, SECONDS_PER_TURN = 5, 0.05
CUTOFF = 2.0


def lu_inputs(random, n):
    return (random.random((n, n)) + n * np.eye(n),)


def lu_python(a):
    a, n = a.copy(), len(a)
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k] = factor
            a[i, k + 1 :] -= factor * a[k, k + 1 :]
    return a


def lu(a):
    def eliminate(k, a):
        def row(i, a):
            factor = a[i, k] / a[k, k]
            a = a.at[i, k].set(factor)
            return a.at[i, k + 1 :].add(-factor * a[k, k + 1 :])

        return ct.fori_loop(k + 1, len(a), row, a)

    return ct.fori_loop(0, len(a), eliminate, a)


def csr_inputs(random, n):
    """Rows have 100 entries on average."""
    starts = np.concatenate([[0], np.cumsum(random.integers(50, 151, n))])
    return random.standard_normal(starts[-1]), random.standard_normal(n), random.integers(0, n, starts[-1]), starts


def csr_python(values, x, columns, starts):
    y = np.zeros(len(x))
    for i in range(len(x)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def csr(values, x, columns, starts):
    def row(i, y):
        total = ct.fori_loop(starts[i], starts[i + 1], lambda k, total: total + values[k] * x[columns[k]], 0.0)
        return y.at[i].set(total)

    return ct.fori_loop(0, len(x), row, ct.zeros(len(x)))


def warping_inputs(random, n):
    return tuple(random.standard_normal((2, n)))


def warping_python(x, y):
    table = np.full((len(x) + 1, len(y) + 1), np.inf)
    table[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            best = min(min(table[i, j], table[i, j + 1]), table[i + 1, j])
            table[i + 1, j + 1] = (x[i] - y[j]) ** 2 + best
    return table[-1, -1]


def warping(x, y):
    def row(i, table):
        def cell(j, table):
            best = ct.minimum(ct.minimum(table[i, j], table[i, j + 1]), table[i + 1, j])
            return table.at[i + 1, j + 1].set((x[i] - y[j]) ** 2 + best)

        return ct.fori_loop(0, len(y), cell, table)

    table = ct.full((len(x) + 1, len(y) + 1), np.inf).at[0, 0].set(0.0)
    return ct.fori_loop(0, len(x), row, table)[-1, -1]


def product_inputs(random, n):
    return tuple(random.standard_normal((2, n, n)))


def product_python(a, b):
    n = len(a)
    c = np.zeros((n, n))
    for i in range(n):
        for k in range(n):
            for j in range(n):
                c[i, j] += a[i, k] * b[k, j]
    return c


def product(a, b):
    n = len(a)

    def row(i, c):
        def term(k, c):
            return ct.fori_loop(0, n, lambda j, c: c.at[i, j].add(a[i, k] * b[k, j]), c)

        return ct.fori_loop(0, n, term, c)

    return ct.fori_loop(0, n, row, ct.zeros((n, n)))


def forces_inputs(random, n):
    """One particle for each unit of volume, so each has up to about 30 neighbours."""
    return (random.random((n, 3)) * n ** (1 / 3),)


def forces_python(x):
    f = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            square = dx * dx + dy * dy + dz * dz
            if square < CUTOFF**2:
                distance = np.sqrt(square)
                strength = (CUTOFF - distance) ** 2 / distance
                for axis, d in enumerate((dx, dy, dz)):
                    f[i, axis] += strength * d
                    f[j, axis] -= strength * d
    return f


def forces(x):
    def particle(i, f):
        def pair(j, f):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            square = dx * dx + dy * dy + dz * dz

            def repel(f):
                distance = ct.sqrt(square)
                strength = (CUTOFF - distance) ** 2 / distance
                for axis, d in enumerate((dx, dy, dz)):
                    f = f.at[i, axis].add(strength * d)
                    f = f.at[j, axis].add(-strength * d)
                return f

            return ct.cond(square < CUTOFF**2, repel, lambda f: f, f)

        return ct.fori_loop(0, i, pair, f)

    return ct.fori_loop(0, len(x), particle, ct.zeros_like(x))


class Workload(NamedTuple):
    size: int
    inputs: Callable
    python: Callable
    traced: Callable


WORKLOADS = {
    "lu": Workload(120, lu_inputs, lu_python, lu),
    "csr": Workload(4000, csr_inputs, csr_python, csr),
    "warping": Workload(1000, warping_inputs, warping_python, warping),
    "product": Workload(200, product_inputs, product_python, product),
    "forces": Workload(1000, forces_inputs, forces_python, forces),
}


def checked_gradient(workload, peer, inputs, random):
    """The gradient of the result's squared norm, in every float input."""
    floats = tuple(at for at, x in enumerate(inputs) if x.dtype.kind == "f")
    gradient = ct.jit(ct.grad(lambda *xs: ct.sum(workload.traced(*xs) ** 2), argnums=floats))
    for at, slope in zip(floats, gradient(*inputs)):
        step = DIFFERENCE_STEP * random.standard_normal(inputs[at].shape)
        above, below = (peer(*inputs[:at], inputs[at] + sign * step, *inputs[at + 1 :]) for sign in (1, -1))
        difference = np.sum((above - below) * (above + below)) / 2
        require_close(f"the gradient in input {at}", np.sum(np.asarray(slope) * step), difference, GRADIENT_TOLERANCE)
    return gradient


def measure(name, size, with_gradient):
    """Seconds for Numba, for cotan's value and, if asked, for its gradient."""
    workload, random = WORKLOADS[name], np.random.default_rng(0)
    inputs = workload.inputs(random, size)
    functions = [peer := numba.njit(workload.python), value := ct.jit(workload.traced)]
    require_close("the value", value(*inputs), peer(*inputs), VALUE_TOLERANCE)
    if with_gradient:
        functions.append(checked_gradient(workload, peer, inputs, random))
    turns = [partial(median_seconds, partial(f, *inputs), seconds=SECONDS_PER_TURN, at_least=1) for f in functions]
    return take_turns(turns, ROUNDS, min)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size")
    parser.add_argument("--no-gradients", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    table = Table("`fori_loop`", "Numba", "cotan's speed", "The gradient, in runs of cotan")
    for name in options.names or WORKLOADS:
        size = max(2, round(WORKLOADS[name].size * options.scale))
        peer, value, *gradient = in_new_process(measure, name, size, not options.no_gradients, environment=ONE_THREAD)
        table.add(f"`{name}`", duration(peer), ratio(peer / value), f"{gradient[0] / value:.1f}" if gradient else "")
        yield name, value <= VALUE_LIMIT * peer
        yield f"{name}'s gradient", not gradient or gradient[0] <= GRADIENT_LIMIT * value


if __name__ == "__main__":
    conclude(main())
