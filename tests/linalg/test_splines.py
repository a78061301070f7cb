"""`CubicSpline` against SciPy's."""

import numpy as np
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose

import cotan as ct
from cotan.scipy.interpolate import CubicSpline
from tests.support.matrices import calls_python, draw

QUERIES = np.array([[-3.1, 0.4, 0.9], [1.7, 2.2, 31.0]])
ENDS = ["not-a-knot", "natural", "clamped", "periodic", ((1, 0.7), "not-a-knot"), ("not-a-knot", (2, -1.5))]


def knots(n):
    return np.cumsum(np.exp(draw(n, seed=3) / 2)) - 1


def everything(kind, x, y, t, bc_type, axis=0):
    spline = kind(x, y, axis, bc_type)
    values = [spline(t, nu) for nu in range(5)] + [spline(t, 1, extrapolate=mode) for mode in (False, True, "periodic")]
    related = [spline.derivative(2), spline.derivative(4), spline.antiderivative(), spline.derivative(-2)]
    integrals = [spline.integrate(t[1, 2], t[0, 0]), spline.integrate(t[0, 1], t[0, 2], extrapolate=False)]
    return [spline.c, *values, *(other(t) for other in related), *integrals]


def assert_all_close(got, expected):
    for x, y in zip(got, expected, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(x, y, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("bc_type", ENDS, ids=str)
def test_every_end_condition_at_every_size(bc_type):
    compiled = ct.jit(lambda x, y: CubicSpline(x, y, bc_type=bc_type)(QUERIES), shapes={"x": "n", "y": "n"})
    for n in (2, 3, 4, 9):
        x, y = knots(n), draw(n)
        y[-1] = y[0] if bc_type == "periodic" else y[-1]
        expected = everything(scipy.interpolate.CubicSpline, x, y, QUERIES, bc_type)
        assert_all_close(everything(CubicSpline, x, y, QUERIES, bc_type), expected)
        assert_all_close([compiled(x, y)], expected[1:2])
    assert not calls_python(compiled, x, y)


@pytest.mark.parametrize(("axis", "dtype"), [(1, "d"), (-1, "D")])
def test_axes_and_lanes(axis, dtype):
    x, y, slope = knots(5), draw(3, 2, 5, 5, dtype=dtype), draw(2, 5)
    ends = (1, slope), "natural"
    mapped = ct.jit(ct.vmap(lambda x, y: everything(CubicSpline, x, y, QUERIES, ends, axis)))(x + draw(3, 1), y)
    expected = everything(scipy.interpolate.CubicSpline, x + draw(3, 1)[2], y[2], QUERIES, ends, axis)
    assert_all_close([result[2] for result in mapped], expected)


@pytest.mark.parametrize("bc_type", ["not-a-knot", "periodic", None])
def test_derivatives_in_knots_values_queries_and_ends(bc_type):
    def function(x, y, t, v):
        spline = CubicSpline(x, ct.concat([y, y[:1]]), bc_type=bc_type or ((1, v), (2, v)))
        return spline(t), spline(t, 2), spline.integrate(t[0, 0], t[1, 2]), spline.antiderivative()(x[1:3] + v)

    ct.check_grads(function, (knots(6), draw(5), QUERIES / 4, 0.3), order=2)


def test_a_spline_is_a_tree_and_costs_little_at_a_million_knots():
    x = np.linspace(0, 1000, 1_000_000)
    spline = ct.jit(CubicSpline)(x, np.sin(x))

    def total(spline):
        return ct.fori_loop(0, 100_000, lambda i, total: total + spline(i / 100), 0.0)

    value, gradient = ct.jit(ct.value_and_grad(total))(spline)
    assert_allclose(value, np.sin(np.arange(100_000) / 100).sum(), rtol=1e-9)
    assert gradient.c[3].sum() == 100_000


def test_inside_njit():
    given = scipy.interpolate.CubicSpline(knots(7), draw(7), bc_type="natural")

    def function(x, y, t):
        spline = scipy.interpolate.CubicSpline(x, y, bc_type=((1, 0.0), "natural"))
        slope, total = spline.derivative(), spline.integrate(0.1, t) + spline.c[0, 1]
        for i in range(len(x)):
            total += spline(t + i) * slope(x[i]) + given(t * i, 1)
        return total + given.antiderivative()(x).sum()

    for n in (5, 8):
        assert_allclose(ct.njit(function)(knots(n), draw(n), 0.8), function(knots(n), draw(n), 0.8), rtol=1e-11)
    ct.check_grads(ct.njit(function), (knots(5), draw(5), 0.8), order=1)
    returned = ct.njit(lambda x, y: scipy.interpolate.CubicSpline(x, y, bc_type="natural"))(knots(7), draw(7))
    assert_allclose(returned.derivative()(QUERIES), given(QUERIES, 1), rtol=1e-11)


@pytest.mark.parametrize(
    ("x", "y", "bc_type", "message"),
    [
        ([0, 2, 1], [1, 2, 3], "natural", "strictly increasing"),
        ([0, 1, 2], [1, np.nan, 3], "natural", "must be finite"),
        ([0, 1, 2], [1, 2, 3], "periodic", "first and last y must be equal"),
        ([0, 1, 2], [1, 2], "natural", "do not go with axis 0"),
        ([0], [1], "natural", "at least 2 knots, not 1"),
        ([0, 1], [1, 1], ("periodic", "natural"), "bc_type cannot be"),
        ([0, 1], [1, 1], ((3, 0.0), "natural"), "bc_type cannot be"),
    ],
)
def test_bad_arguments(x, y, bc_type, message):
    with pytest.raises(ValueError, match=message):
        CubicSpline(x, y, bc_type=bc_type)
