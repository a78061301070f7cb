"""The same source under `ct.njit` and `numba.njit`, on one thread: values, gradients and the cost of a call.

COTAN_NUM_THREADS=1 python benchmarks/plain_python.py [NAME ...]
"""

import math
import sys
import timeit

import numba
import numpy as np

import cotan as ct


def call(x, y):
    return x * y[0]


def product(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c.sum()


def warping(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


def pairs(points, cutoff):
    energy = 0.0
    for i in range(len(points)):
        for j in range(i):
            r2 = 0.0
            for axis in range(3):
                r2 += (points[i, axis] - points[j, axis]) ** 2
            if r2 > cutoff:
                continue
            energy += math.exp(-r2)
    return energy


def sparse(values, columns, starts, x):
    out = np.zeros(len(starts) - 1)
    for row in range(len(out)):
        for at in range(starts[row], starts[row + 1]):
            out[row] += values[at] * x[columns[at]]
    return out.sum()


def escape(c, steps):
    total = 0.0
    for v in c:
        z = 0.0
        for _ in range(steps):
            z = z * z + v
            if abs(z) > 2:
                break
        total += z
    return total


def heat(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.1 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, new = new, u
    return u.sum()


def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(x[i])
    return np.array(found).sum()


rng = np.random.default_rng(0)
WORKLOADS = {
    call: (2.0, np.ones(3)),
    product: (rng.normal(size=(200, 200)), rng.normal(size=(200, 200))),
    warping: (rng.normal(size=1000), rng.normal(size=1000)),
    pairs: (rng.normal(size=(1000, 3)), 1.0),
    sparse: (rng.normal(size=200_000), rng.integers(0, 4000, 200_000), np.arange(4001) * 50, rng.normal(size=4000)),
    escape: (rng.uniform(-2.2, 0.5, 10_000), 100),
    heat: (rng.normal(size=10_000), 200),
    peaks: (rng.normal(size=500_000),),
}


def microseconds(function, args):
    timer = timeit.Timer(lambda: function(*args))
    count = max(int(0.02 / timer.timeit(1)), 1)
    return min(timer.repeat(5, count)) / count * 1e6


if __name__ == "__main__":
    print(f"{'microseconds':12}{'Numba':>12}{'cotan':>12}{'gradient':>12}")
    for plain, args in WORKLOADS.items():
        if plain.__name__ in (sys.argv[1:] or [plain.__name__]):
            theirs, ours = numba.njit(plain), ct.njit(plain)
            gradient = ct.jit(ct.grad(ours))
            np.testing.assert_allclose(ours(*args), theirs(*args), rtol=1e-9)
            gradient(*args)
            print(f"{plain.__name__:12}" + "".join(f"{microseconds(f, args):12.1f}" for f in (theirs, ours, gradient)))
