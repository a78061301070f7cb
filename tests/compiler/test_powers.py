"""Tables of whole exponents share a few factors, and stay as accurate as `pow`."""

from fractions import Fraction

import numpy as np
import pytest

import cotan as ct

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-30, -1e30, 2.0, -3.0]


@pytest.mark.parametrize("exponents", [lambda: ct.arange(12), lambda: np.arange(12.0)[::-1], lambda: ct.arange(1, 13)])
def test_no_power_is_taken_for_each_element(exponents):
    t = np.linspace(-2, 2, 100)
    f = ct.jit(lambda t: t[:, None] ** exponents())
    np.testing.assert_allclose(f(t), t[:, None] ** np.asarray(exponents()), rtol=1e-15)
    powers = [line for line in str(f.explain(t).graph).splitlines() if "= power(" in line]
    assert len(powers) == 2 and all("[100, 1]" in line for line in powers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_errors_are_within_the_bound_of_pow(dtype):
    t = np.random.default_rng(0).uniform(-2, 2, 300).astype(dtype)
    t = t[abs(t) > 0.1]
    got = np.asarray(ct.jit(lambda t: t[:, None] ** ct.arange(30, dtype=dtype))(t))
    for x, row in zip(t.tolist(), got):
        for n, y in enumerate(row):
            assert abs(Fraction(float(y)) - Fraction(x) ** n) <= 4 * float(np.spacing(abs(y)))


@pytest.mark.parametrize("table", [range(30), range(-3, 3), [0, 0, 0], [0.5, 1, 2], [1, 2, 40], [0, 1, np.nan]])
def test_edges_are_numpys(table):
    t, table = np.array(EDGES), np.array(table, float)
    with np.errstate(all="ignore"):
        want = t[:, None] ** table
    got = np.asarray(ct.jit(lambda t: t[:, None] ** table)(t))
    np.testing.assert_allclose(got, want, rtol=1e-15)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
