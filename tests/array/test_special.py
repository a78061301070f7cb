"""SciPy's special functions where their textbook formulas cancel or overflow."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import cotan as ct
from tests.support.numerics import close, eager_and_compiled, slope


@eager_and_compiled
@pytest.mark.parametrize("f", [sp.beta, sp.betaln], ids=["beta", "betaln"])
def test_beta_where_two_poles_cancel(run, f):
    a, b = np.array([-4.0, -5.0, 3.0, -1.0, -2.0]), np.array([2.0, 3.0, -6.0, 1.0, 2.0])
    close(run(f, a, b), f(a, b), rtol=1e-13, atol=1e-15)
    h = 1e-5
    close(run(slope(lambda a: f(a, 3.0)), np.array([-5.0])), [(f(-5 + h, 3) - f(-5 - h, 3)) / (2 * h)])


@eager_and_compiled
def test_beta_at_poles_and_infinity(run):
    a, b = np.array([[-2, 3], [-2, 0.5], [0, 1], [-1, -2], [0.5, -0.5], [-1.5, -0.5], [np.inf, 2], [np.nan, 2]]).T
    close(run(sp.betaln, a, b), sp.betaln(a, b))
    close(run(sp.beta, a, b), sp.beta(a, b))


@eager_and_compiled
def test_betaln_with_one_huge_argument(run):
    a, b = np.array([2.5, 2.5, 0.5, 3.0]), np.array([1e9, 1e14, 1e17, 1e200])
    with mp.workdps(300):
        close(run(sp.betaln, a, b), np.array([float(mp.log(mp.beta(p, q))) for p, q in zip(a, b)]), rtol=1e-14)
    close(run(slope(lambda b: sp.betaln(a, b)), b), -a / b, rtol=1e-8)


@eager_and_compiled
def test_entropy_of_probabilities_that_underflow(run):
    p = np.array([1e-42, 0], np.float32)
    close(run(slope(sp.entr), p), [-np.log(p[0]) - 1, 0])
    close(run(slope(lambda q: sp.rel_entr(p, q)), p), [-1, 0])
    close(run(sp.rel_entr, 1e300, 1e-300), 1e300 * 600 * np.log(10))


@eager_and_compiled
def test_box_cox_at_zero(run):
    x, power = np.zeros(3), np.array([1.0, 2.0, 0.5])
    by_x, by_power = run(ct.grad(lambda *xs: sp.boxcox(*xs).sum(), (0, 1)), x, power)
    close(by_x, [1, 0, np.inf])
    close(by_power, 1 / power**2)


def test_detect_nan_sees_only_the_result():
    with ct.detect_nan():
        close(sp.betaln(ct.asarray(2.0), 3.0), np.log(1 / 12))
        with pytest.raises(FloatingPointError, match="boxcox"):
            sp.boxcox(ct.asarray(-1.0), 2.0)
