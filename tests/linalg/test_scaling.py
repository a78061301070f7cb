"""Matrices and vectors whose elements are far from 1, or far from each other."""

import numpy as np
import pytest
import scipy.linalg

import cotan as ct
from tests.support.numerics import close, eager_and_compiled, noise, slope

pytestmark = [eager_and_compiled, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("big", [1e6, 1e12, 1e18, 1e-18, 1e100])
def test_expm_of_a_badly_scaled_matrix(run, big):
    """A damped oscillator in awkward units. Its exponential is that of the tidy one, rescaled."""
    a, d = np.array([[-0.2, -2.0], [3.0, -0.1]]), np.array([big, 1.0])
    close(run(ct.linalg.expm, a * d[:, None] / d), scipy.linalg.expm(a) * d[:, None] / d, rtol=1e-13)


@pytest.mark.parametrize(("dtype", "spread", "rtol"), [(np.float64, 20, 1e-12), (np.float32, 6, 1e-4)])
def test_expm_and_its_gradient_do_not_depend_on_units(run, dtype, spread, rtol):
    a, w, d = noise(2, 10, 10) / 2, noise(10, 10, seed=1), np.logspace(-spread, spread, 10)[np.argsort(noise(10))]
    units = (d[:, None] / d).astype(dtype)

    def value_and_slope(a):
        return ct.linalg.expm(a * units) / units, slope(lambda a: ct.linalg.expm(a * units) / units * w)(a)

    value, gradient = run(value_and_slope, a.astype(dtype))
    close(value, scipy.linalg.expm(a), rtol=0, atol=rtol)
    close(gradient, [scipy.linalg.expm_frechet(x.T, w)[1] for x in a], rtol=0, atol=10 * rtol)


def test_expm_keeps_slow_rates_beside_fast_ones_and_small_results(run):
    a = np.array([[[-1e18, 1e18], [0, -1]], [[1, 1e18], [0, -1]], [[-300, 0], [0, -50]]])
    e = np.e
    expected = [[[0, 1 / e], [0, 1 / e]], [[e, 1e18 * np.sinh(1)], [0, 1 / e]], [[e**-300, 0], [0, e**-50]]]
    close(run(ct.linalg.expm, a), expected, rtol=2e-13)


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e30), (np.float64, 1e200)])
@pytest.mark.parametrize("order", [2, 3, 0.5, -2])
def test_norms_whose_powers_leave_the_range(run, dtype, far, order):
    unit, scales = np.array([3.0, -4.0]), np.array([far, 1, 1 / far])
    length = np.linalg.norm(unit, order)

    def norm(x):
        return ct.linalg.norm(x, order, axis=1)

    value, gradient = run(lambda x: (norm(x), slope(norm)(x)), np.outer(scales, unit).astype(dtype))
    close(value, scales * length)
    close(gradient, [np.sign(unit) * (abs(unit) / length) ** (order - 1)] * 3)


def test_a_norm_of_high_order(run):
    close(run(lambda x: ct.linalg.norm(x, 1000), np.array([30.0, 40.0])), 40)


@pytest.mark.parametrize("n", [4, 12])
def test_determinant_whose_partial_products_leave_the_range(run, n):
    sizes = np.repeat([1e200, 1e-200], n // 2)
    close(run(ct.linalg.det, np.stack([np.diag(sizes), -np.diag(sizes[::-1])[::-1]])), [1, 1], rtol=1e-11)


def test_cofactors_of_a_determinant_that_overflows(run):
    close(run(ct.grad(ct.linalg.det), 1e70 * np.eye(5)), 1e280 * np.eye(5), rtol=1e-13)
