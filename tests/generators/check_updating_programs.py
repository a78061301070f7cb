"""Checks the values, derivatives and costs of random loops that update long arrays.

python -m tests.generators.check_updating_programs FIRST COUNT
"""

import sys

import numpy as np

import cotan as ct
from tests.generators.updating_programs import ON_ARRAYS, ON_TENSORS, program, source
from tests.support.costs import step_work

LENGTH = 300  # above the guess for a size that is not known, so that a pass over an array stands out


def transforms(f, direction):
    """Each gives one number, or a gradient."""

    def slope(x):
        return ct.jvp(f, (x,), (direction(x),))[1]

    return {
        "value": f,
        "gradient": ct.grad(f),
        "tangent": slope,
        "forward over reverse": lambda x: ct.jvp(ct.grad(f), (x,), (direction(x),))[1],
        "reverse over reverse": ct.grad(lambda x: ct.sum(ct.grad(f)(x) * direction(x))),
        "reverse over forward": ct.grad(slope),
        "vmap of gradient": lambda x: ct.vmap(ct.grad(f))(ct.stack([x, 1 - x]))[0],
        "gradient of vmap": ct.grad(lambda x: ct.vmap(f)(ct.stack([x, 1 - x]))[0]),
    }


def check(seed, names=None):
    def direction(x):
        return np.cos(ct.arange(x.shape[0]) * 1.7)

    def plain_slope(x, along):
        return plain(x + 1e-30j * along).imag / 1e-30

    plain, random = program(seed, ON_ARRAYS), np.random.default_rng(seed)
    x, probe = random.random(LENGTH), random.standard_normal(LENGTH)
    along, step = np.asarray(direction(x)), 1e-7
    curvature = (plain_slope(x + step * along, probe) - plain_slope(x - step * along, probe)) / (2 * step)
    expected = {"value": plain(x).real, "tangent": plain_slope(x, along)}
    for name, f in transforms(program(seed, ON_TENSORS), direction).items():
        if names is None or name in names:
            context = f"seed {seed}, {name}, of\n{source(seed)}"
            compiled = ct.jit(lambda x, f=f: f(x), shapes={"x": "n"} if seed % 2 else None)
            got = np.asarray(compiled(x))
            if " over " in name:
                np.testing.assert_allclose(got @ probe, curvature, 1e-4, 1e-5, err_msg=context)
            else:
                want = expected[name] if name in expected else plain_slope(x, probe)
                np.testing.assert_allclose(got @ probe if got.ndim else got, want, 1e-8, 1e-10, err_msg=context)
            works = [step_work(f, np.zeros(length)) for length in (LENGTH, 4 * LENGTH)]
            assert works[1] <= works[0], f"a step's work grows from {works[0]} to {works[1]}: {context}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} programs agree")
