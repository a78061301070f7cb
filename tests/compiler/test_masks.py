"""Elements that a mask picks are computed on in place where they can be, and listed quickly where they cannot."""

import numpy as np
import pytest

import cotan as ct

RANDOM = np.random.default_rng(0)


def assigned(x, y):
    x, mask = x.copy(), x > 0.1
    x[mask] = np.log(x[mask]) * y[mask] + 1
    return x


def added(x, y):
    x = x.copy()
    x[y > 0] += np.sqrt(y[y > 0])
    return x


def averaged(x, y):
    return np.sqrt(x[x > 0]).mean() + np.max(y[x > 0] / x[x > 0], initial=-9.0)


def under_two_masks(x, y):
    x, mask = x.copy(), x > 0
    x[mask[::-1]] = y[mask]
    return x


def picked(x, y):
    return np.cumsum(x[y > 0])


@pytest.mark.parametrize("program", [assigned, added, averaged, under_two_masks, picked])
@pytest.mark.parametrize("shape", [(200,), (13, 11)])
def test_values_and_gradients_are_numpys(program, shape):
    x, y = RANDOM.normal(size=(2, *shape))
    compiled = ct.njit(program)
    np.testing.assert_allclose(compiled(x, y), program(x, y), rtol=1e-13)
    gradient = ct.jit(ct.grad(lambda x, y: ct.sum(compiled(x, y) ** 2), (0, 1)))
    steps = 1e-7 * RANDOM.normal(size=(2, *shape))
    above, below = (np.sum(program(x + sign * steps[0], y + sign * steps[1]) ** 2) for sign in (1, -1))
    np.testing.assert_allclose(np.sum(np.stack(gradient(x, y)) * steps), (above - below) / 2, rtol=1e-5)
    for explained in compiled.explain(x, y), gradient.explain(x, y):
        assert ("positions" in explained.graph) == (program in (under_two_masks, picked))


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_positions_at_every_length(share):
    listed = ct.jit(lambda mask: ct.nonzero(mask)[0], shapes={"mask": "n"})
    for length in (0, 1, 63, 64, 65, 128, 1000):
        mask = RANDOM.random(length) < share
        np.testing.assert_array_equal(listed(mask), np.flatnonzero(mask))
