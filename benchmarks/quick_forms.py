"""Programs as users write them, each beside a form of the same work that is known to be quick.

    python benchmarks/quick_forms.py [--only powers,nearest]

The two forms must agree. Target: the plain one takes at most 1.3 times as long.
"""

import itertools
from functools import partial

import numpy as np

import cotan as ct
from harness import (
    Table,
    argument_parser,
    conclude,
    duration,
    median_seconds,
    ratio,
    require_close,
    take_turns,
)

LIMIT = 1.3
rng = np.random.default_rng(0)


def euler(rate, xs):
    return ct.scan(lambda y, x: (y + rate * (x - ct.sin(y)), None), 0.0, xs)[0]


def new_floats():
    """An uncompiled scan that closes over another float at each call, and one whose float stays."""
    xs, nudges = rng.normal(size=500), itertools.count()
    return lambda: euler(0.1 + 1e-15 * next(nudges), xs), lambda: euler(0.1, xs)


def new_lengths():
    """An uncompiled scan of another length at each call, and one whose length stays. Their last steps are the same."""
    xs, starts = rng.normal(size=2000) * 0.1, itertools.cycle(range(1000))
    return lambda: euler(0.1, xs[next(starts) :]), lambda: euler(0.1, xs[500:])


def powers():
    """A polynomial fit's gradient by `t ** arange(n)`, and by a running product."""
    t, y, c = rng.uniform(-1, 1, 100_000), rng.normal(size=100_000), rng.normal(size=12)

    def by_power(t):
        return t[:, None] ** ct.arange(len(c))

    def by_product(t):
        return ct.stack(list(itertools.accumulate([ct.ones_like(t)] + [t] * (len(c) - 1), ct.multiply)), 1)

    def loss(columns, c, t, y):
        return ct.mean((columns(t) @ c - y) ** 2)

    return [partial(ct.jit(ct.grad(partial(loss, columns))), c, t, y) for columns in (by_power, by_product)]


def nearest():
    """The gradient of k-means' cost by `min`, and by `argmin`."""
    points, centres = rng.normal(size=(20_000, 16)), rng.normal(size=(64, 16))

    def distances(centres, points):
        return ct.sum((points[:, None] - centres) ** 2, -1)

    def by_min(centres, points):
        return distances(centres, points).min(1).sum()

    def by_argmin(centres, points):
        return ct.sum((points - centres[distances(centres, points).argmin(1)]) ** 2)

    return [partial(ct.jit(ct.grad(cost)), centres, points) for cost in (by_min, by_argmin)]


def reprojection(camera, point, seen):
    """A camera is a rotation vector, a centre, a focal length, a principal point and two radial distortions."""
    offset, angle = point - camera[3:6], ct.sqrt(ct.sum(camera[:3] ** 2))
    axis, cos = camera[:3] / angle, ct.cos(angle)
    turned = offset * cos + ct.linalg.cross(axis, offset) * ct.sin(angle) + axis * (axis @ offset) * (1 - cos)
    flat = turned[:2] / turned[2]
    radius = ct.sum(flat**2)
    return flat * (1 + camera[9] * radius + camera[10] * radius**2) * camera[6] + camera[7:9] - seen


def bundle():
    """The Jacobian blocks of a bundle adjustment by `vmap`, and by `scan`."""
    rows = [rng.normal(size=(100_000, width)) for width in (11, 3, 2)]
    blocks = ct.jacrev(reprojection, (0, 1))

    def by_scan(*rows):
        return ct.scan(lambda _, row: (None, blocks(*row)), None, rows)[1]

    return [partial(ct.jit(form), *rows) for form in (ct.vmap(blocks), by_scan)]


def solve(rates):
    """A predator-prey model's last state, by Bogacki and Shampine's adaptive steps."""

    def slope(y):
        return ct.stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[2] * y[0] - rates[3])])

    def step(state):
        t, h, y = state
        h = ct.minimum(h, 10 - t)
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + 3 * h / 4 * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = ct.stop_gradient(abs(h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - slope(new) / 8)).max() / 1e-5)
        good = error <= 1
        return ct.where(good, t + h, t), h * ct.clip(0.9 / ct.cbrt(error), 0.2, 5), ct.where(good, new, y)

    return ct.while_loop(lambda state: state[0] < 10, step, (0.0, 0.01, ct.asarray([1.0, 0.5])))[2].sum()


def solves():
    """A gradient for each of many adaptive solves by `vmap(grad(f))`, and by `grad` of the summed `vmap`."""
    rates = rng.uniform(0.8, 1.2, (1024, 4))
    return [partial(ct.jit(f), rates) for f in (ct.vmap(ct.grad(solve)), ct.grad(lambda x: ct.vmap(solve)(x).sum()))]


PAIRS = {pair.__name__: pair for pair in (new_floats, new_lengths, powers, nearest, bundle, solves)}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default=",".join(PAIRS))
    names = parser.parse_args().only.split(",")
    table = Table("Program", "The plain form", "Speed over the quick form's")
    for name in names:
        forms = PAIRS[name]()
        for results in zip(*(ct.tree.leaves(form()) for form in forms), strict=True):
            require_close(name, *results, 1e-9)
        plain, quick = take_turns([partial(median_seconds, form, seconds=0.1) for form in forms], rounds=3)
        table.add(f"`{name}`", duration(plain), ratio(quick / plain))
        yield name, plain <= LIMIT * quick


if __name__ == "__main__":
    conclude(main())
