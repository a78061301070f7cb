"""Interpolation and filters beside samples that are infinite, NaN or huge."""

import tracemalloc

import numpy as np
import pytest
from numpy import inf, nan

import cotan as ct
from tests.support.numerics import close, eager_and_compiled, noise, slope

pytestmark = [eager_and_compiled, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize(
    "fp", [[5, 7, -inf, 1], [5, nan, 2, 1], [inf, inf, -inf, 1], [1, 2, nan, 3], [1e17, 1, 1e17, 1], [1j, inf, 2, 3j]]
)
def test_interp_meets_each_knot_whatever_its_neighbour(run, fp):
    x, xp = np.append(np.arange(-0.5, 4, 0.5), nan), np.arange(4.0)
    got, expected = run(np.interp, x, xp, np.array(fp)), np.interp(x, xp, fp)
    close(got.real, expected.real, rtol=1e-15)
    close(got.imag[:-1], expected.imag[:-1], rtol=1e-15)


def test_interp_between_infinite_knots(run):
    x, xp, fp = np.array([-3, 0, 0.5, 1, 7]), np.array([-inf, 0, 1, inf]), np.arange(4.0)
    close(run(np.interp, x, xp, fp), np.interp(x, xp, fp))


def test_interp_gradient_beside_a_nan(run):
    x, xp, fp = np.array([0.25, 1.0, 3.0]), np.arange(4.0), np.array([5, 7, nan, 1])
    close(run(slope(lambda fp: np.interp(x, xp, fp)), fp), [0.75, 1.25, 0, 1])
    close(run(slope(lambda x: np.interp(x, xp, fp)), x), [2, 0, 0])


def test_quantiles_whose_gap_overflows_or_swamps_an_end(run):
    close(run(np.median, np.array([-1.5e308, 1.5e308])), 0)
    close(run(slope(np.median), np.array([-1.5e308, 1.5e308])), [0.5, 0.5])
    x, q = np.array([-1e17, 1.0]), 1 - 2.0**-53
    close(run(lambda x: np.quantile(x, q), x), np.quantile(x, q), rtol=1e-15)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("tap", [nan, inf, 2.0])
def test_a_tap_touches_only_the_results_that_it_takes_part_in(run, mode, tap):
    def filtered(a, v):
        return np.stack([np.convolve(a, v, mode), np.convolve(v, a, mode), np.correlate(a, v, mode)])

    a, v = np.arange(1.0, 6), np.array([tap, 1, 3])
    close(run(filtered, a, v), filtered(a, v))


def test_the_gradient_of_a_result_that_a_nan_tap_misses(run):
    a, v = np.arange(1.0, 6), np.array([nan, 1, 3])
    close(run(slope(lambda v: np.convolve(a, v)[-2]), v), [0, 5, 4])


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_a_long_filter_takes_memory_for_its_samples_not_its_products(run, name):
    a, v = noise(20_000), noise(2000)

    def both(a, v):
        return getattr(np, name)(a, v, "full"), ct.grad(lambda *xs: getattr(np, name)(*xs, "full").sum(), (0, 1))(a, v)

    tracemalloc.start()
    try:
        value, (in_a, in_v) = run(both, a, v)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a.size * v.size  # an eighth of what the products would take
    close(value, getattr(np, name)(a, v, "full"), atol=1e-10)
    close(in_a, np.full(a.shape, v.sum()))
    close(in_v, np.full(v.shape, a.sum()))
