"""Maps whose guards fail only near their borders, and updates that read ahead of where they write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct


def shifted_sums(x):
    wide, tall = np.pad(x, ((0, 0), (3, 2))), np.pad(x, 1)
    return wide[:, 5:] - 2 * wide[:, :-5] + tall[2:, :-2] * tall[:-2, 2:]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_padded_stencil_of_every_size(dtype):
    compiled = ct.jit(shifted_sums, shapes={"x": "m n"})
    for shape in [(40, 200), (17, 4099), (1, 1), (0, 3), *((3, n) for n in range(70))]:
        x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
        assert_array_equal(compiled(x), shifted_sums(x))


@pytest.mark.parametrize("shape", [(50, 131), (20, 8200)])
def test_the_gradient_of_a_stencil(shape):
    def loss(u):
        return ((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] - 3 * u[1:-1, 2:]) ** 2).sum()

    u = np.random.default_rng(0).normal(size=shape)
    assert_allclose(ct.jit(ct.grad(loss))(u), ct.grad(loss)(u), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("lead", [-2, -1, 1, 3, 20])
def test_an_update_that_reads_its_neighbours(lead):
    def triangle(x, steps):
        for level in range(steps):
            end = x.shape[1] - 20 - level
            x[1, 2:end] = 0.25 * x[1, 2 + lead : end + lead] + 0.75 * x[1, 2:end] + x[0, 2:end]

    compiled = ct.njit(triangle)
    for length, steps in (100, 70), (200_000, 3), (31, 9):
        ours, theirs = (np.random.default_rng(0).normal(size=(2, length)) for _ in range(2))
        compiled(ours, steps), triangle(theirs, steps)
        assert_array_equal(ours, theirs)
