"""`quad` against closed forms, and the integrals of samples against SciPy."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import cotan as ct
from cotan.scipy import integrate
from cotan.scipy.integrate import quad
from tests.support.sweeps import only_in_sweep

INF, PI = math.inf, math.pi
CASES = [
    (lambda x: np.sin(30 * x), 1, 0, (math.cos(30) - 1) / 30),
    (lambda x: x**-0.9, 0, 1, 10),
    (lambda x: (1 - x) ** -0.9, 0, 1, 10),
    (lambda x: np.log(x) / np.sqrt(x), 0, 1, -4),
    (lambda x: 1 / np.sqrt(1 - x * x), -1, 1, PI),
    (lambda x: np.exp(-x * x), -INF, INF, math.sqrt(PI)),
    (lambda x: np.exp(x), -INF, 1, math.e),
    (lambda x: x**-1.5, INF, 1, -2),
    (lambda x: x**3 / (np.exp(x) - 1), 0, INF, PI**4 / 15),
    (lambda x: np.exp(-x) / np.sqrt(x), 0, INF, math.sqrt(PI)),
    (lambda x: 1e-3 / (1e-6 + (x - 0.3) ** 2), 0, 1, math.atan(700) + math.atan(300)),
    (lambda x: 1.0 * (x < 0.7853), 0, 1, 0.7853),
    (lambda x: np.floor(x), 0, 5.5, 12.5),
    (lambda x: 1 / x, 2, 2, 0),
    (lambda x: np.exp(-x), INF, INF, 0),
    (lambda x: 1 / x, 0, 1, math.nan),
    (lambda x: x**-1.5, 0, 1, math.nan),
    (lambda x: x, 1, INF, math.nan),
    (lambda x: 1 / abs(x - 0.3), 0, 1, math.nan),
    (lambda x: 1 / (x * np.log(x) ** 2), 2, INF, math.nan),  # it converges, but too slowly to tell
    (lambda x: np.sqrt(x), -1, 1, math.nan),
    (lambda x: x, math.nan, INF, math.nan),
]


def test_values_and_error_estimates():
    functions, lows, highs, exact = zip(*CASES)
    integral = ct.jit(ct.vmap(lambda case, a, b: quad(lambda x: ct.switch(case, functions, x), a, b)))
    values, errors = map(np.asarray, integral(np.arange(len(CASES)), np.array(lows), np.array(highs)))
    assert_allclose(values, exact, rtol=1.49e-8, atol=1.49e-8)
    assert np.flatnonzero(abs(values - exact) > errors + 1e-12).tolist() == [], (values - exact, errors)


def test_a_near_miss_gives_the_integral_with_its_error():
    knots = np.linspace(0, 1, 1000) ** 1.1
    functions = [lambda x: abs(x - 0.3) ** -0.5, lambda x: ct.interp(x, knots, np.sin(20 * knots))]
    integral = ct.jit(lambda case: quad(lambda x: ct.switch(case, functions, x), 0, 1))
    for case, exact in enumerate([2 * (0.3**0.5 + 0.7**0.5), np.trapezoid(np.sin(20 * knots), knots)]):
        value, error = integral(case)
        assert abs(value - exact) < error < 1e-4 and error > 1.49e-8


def test_an_integral_that_diverges_has_no_derivative():
    assert np.isnan(ct.jit(ct.grad(lambda p: quad(lambda x: 1 / x + p, 0, 1)[0]))(1.0))


def test_a_derivative_gets_its_own_subdivision():
    """At 2, the integrand of the gamma function is smooth, but its derivatives are not."""

    def gamma(a):
        return scipy.integrate.quad(lambda x, a: x ** (a - 1) * math.exp(-x), 0, np.inf, args=a)[0]

    a = np.array([0.5, 2.0])
    first, second = ct.jit(ct.vmap(lambda a: ct.jvp(ct.grad(ct.njit(gamma)), (a,), (1.0,))))(a)
    value, psi = scipy.special.gamma(a), scipy.special.digamma(a)
    assert_allclose([first, second], [value * psi, value * (psi**2 + scipy.special.polygamma(1, a))], rtol=1e-7)


@only_in_sweep
def test_a_librarys_function_as_the_integrand():
    @ct.njit
    def areas(b):
        return scipy.integrate.quad(scipy.stats.norm.pdf, -np.inf, b)[0], scipy.integrate.quad(math.exp, 0, b)[0]

    assert_allclose(areas(1.0), [scipy.special.ndtr(1), math.e - 1])


@only_in_sweep
def test_derivatives_in_the_limits_and_at_a_jump():
    def area(v):
        a, b, jump = v
        return quad(lambda x: ct.where(x < jump, x, 3 * x * x), a, b, points=[jump, 7])[0]

    def exact(v):
        return (v[2] ** 2 - v[0] ** 2) / 2 + v[1] ** 3 - v[2] ** 3

    point = np.array([0.0, 2, 0.5])
    got, want = (ct.jit(lambda v, f=f: (f(v), ct.grad(f)(v), ct.hessian(f)(v)))(point) for f in (area, exact))
    for ours, theirs in zip(got, want):
        assert_allclose(ours, theirs, atol=1e-10)


@only_in_sweep
def test_a_singularity_that_moves_with_its_limit():
    def period(b):
        return quad(lambda x: 1 / ct.sqrt(2 * (ct.cos(x) - ct.cos(b))), 0, b)[0]

    def exact(b):
        return scipy.special.ellipk(np.sin(b / 2) ** 2)

    assert_allclose(ct.value_and_grad(period)(1.0), [exact(1), (exact(1 + 1e-5) - exact(1 - 1e-5)) / 2e-5], rtol=1e-7)


@only_in_sweep
def test_complex_and_nested_integrals():
    def outer(y):
        return quad(lambda x: ct.exp(1j * x), 0, y, complex_func=True)[0]

    value, _, info = quad(outer, 0, PI, complex_func=True, full_output=1, points=[1])
    assert_allclose(value, 2 + PI * 1j)
    assert (info["neval"], info["last"]) == (42, 2)
    with pytest.raises(ct.UnsupportedError, match="weight='cos'"):
        quad(ct.sin, 0, 1, weight="cos", wvar=2)


@pytest.mark.parametrize("name", ["trapezoid", "cumulative_trapezoid", "simpson"])
@pytest.mark.parametrize("count", [1, 2, 3, 6, 7])
def test_samples(name, count):
    ours, theirs, rng = getattr(integrate, name), getattr(scipy.integrate, name), np.random.default_rng(count)
    y, x = rng.normal(size=(count, 3)), rng.uniform(0.5, 1, (count, 3)).cumsum(0)
    extras = [{"initial": 0}] if name == "cumulative_trapezoid" else []
    for options in {"dx": 0.3}, {"x": x[:, 0]}, {"x": x[::-1]}, *extras:
        assert_allclose(ours(y, axis=0, **options), theirs(y, axis=0, **options), atol=1e-14, strict=True)


@pytest.mark.parametrize("x", [[0, 1, 1, 2], [0, 1, 2, 2], [0, 1, 1, 1], [0, 1, 2, 1], [0, 1, 1, 2, 4], [1, 1]])
def test_simpson_where_samples_coincide(x):
    y, x = np.eye(len(x)), np.array(x, float)
    assert_allclose(integrate.simpson(y, x), scipy.integrate.simpson(y, x), atol=1e-15)


@only_in_sweep
def test_simpson_compiles_once_for_every_length():
    f = ct.jit(ct.grad(integrate.simpson), shapes={"y": "n", "x": "n"})
    for count in 2, 5, 8:
        x = np.arange(count) ** 1.5
        assert_allclose(f(x, x), scipy.integrate.simpson(np.eye(count), x))


@pytest.mark.parametrize("initial", [1, np.float32(1), ct.asarray(1.0)])
def test_a_start_other_than_zero_is_refused(initial):
    with pytest.raises(ValueError, match="must be None or 0"):
        integrate.cumulative_trapezoid(np.ones(3), initial=initial)
