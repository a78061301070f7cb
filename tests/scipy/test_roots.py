"""`custom_root` and `ct.scipy.optimize`."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from numpy.testing import assert_allclose

import cotan as ct
from cotan.scipy import optimize
from tests.support.sweeps import only_in_sweep, sample_of


def by_python(a):
    return ct.custom_root(lambda x: x**3 - a, 1.0, lambda f, x: ct.callback(np.cbrt, x, a), lambda g, y: y / g(1.0))


CUBE_ROOTS = {
    "custom_root": by_python,
    "brentq": ct.njit(lambda a: scipy.optimize.brentq(lambda x, a: x**3 - a, 1, 5, args=a)),
    "secant": ct.njit(lambda a: scipy.optimize.newton(lambda x: x**3 - a, 1)),
    "halley": lambda a: optimize.newton(lambda x: x**3 - a, 1, lambda x: 3 * x * x, fprime2=lambda x: 6 * x),
    "fixed_point": lambda a: optimize.fixed_point(lambda x: (x + a / x**2) / 2, 1),
    "fsolve": ct.njit(lambda a: scipy.optimize.fsolve(lambda v: [v[0] * v[1] - a, v[1] - v[0] ** 2], [1, 1])[0]),
}


@pytest.mark.parametrize("name", sample_of(CUBE_ROOTS, "custom_root", "brentq", "secant"))
def test_three_derivatives_even_from_a_start_at_the_root(name):
    f, a = CUBE_ROOTS[name], np.array([1.0, 8.0])

    def derivatives(a):
        first, second = ct.jvp(ct.grad(f), (a,), (1.0,))
        return f(a), first, second, ct.grad(ct.grad(ct.jacfwd(f)))(a)

    want = [a ** (1 / 3 - n) * factor for n, factor in enumerate([1, 1 / 3, -2 / 9, 10 / 27])]
    assert_allclose(ct.jit(ct.vmap(derivatives))(a), want, rtol=1e-9)


def test_custom_root_on_trees_without_jit():
    def solved(p, power):
        def f(v):
            return {"x": v["x"] ** power - p * v["z"], "z": v["z"] - p.sum()}

        def solve(f, v):
            return {"x": -ct.sqrt(p * p.sum()), "z": p.sum()}, 7

        v, aux = ct.custom_root(f, {"x": np.ones(2), "z": 0.0}, solve, has_aux=True)
        assert aux == 7
        return v["x"]

    # The slope in the exponent is NaN at a negative root, but it is not asked for.
    p, power = np.array([1.0, 3.0]), ct.asarray(2.0)
    for jacobian in ct.jacfwd, ct.jacrev:
        assert_allclose(jacobian(solved)(p, power), jacobian(lambda p: -ct.sqrt(p * p.sum()))(p))
    with pytest.raises(TypeError, match="custom_root: f gives"):
        ct.custom_root(lambda x: (x, x), 1.0, lambda f, x: x)


@only_in_sweep
def test_a_root_inside_a_root_inside_a_loop():
    def sqrt(a):
        return optimize.brentq(lambda x: x * x - a, 0, 99)

    def squared(a):
        return optimize.newton(lambda x: sqrt(x) - a, a)

    f = ct.grad(lambda a: ct.fori_loop(0, 2, lambda _, x: squared(x), a))
    assert_allclose(ct.jit(lambda a: ct.jvp(f, (a,), (1.0,)))(1.5), [4 * 1.5**3, 12 * 1.5**2], rtol=1e-9)


def test_shooting_has_a_gradient():
    @ct.njit
    def slope_at_start(w):
        def miss(v):
            flight = scipy.integrate.solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 1), [0, v], rtol=1e-9, atol=1e-9)
            return flight.y[0, -1] - 1

        return scipy.optimize.brentq(miss, 0, 5)

    want = [1 / np.sin(1), (np.sin(1) - np.cos(1)) / np.sin(1) ** 2]
    assert_allclose(ct.jit(ct.value_and_grad(slope_at_start))(1.0), want, rtol=1e-7)


@only_in_sweep
def test_the_root_of_an_integral_has_a_gradient():
    def median(rate):
        return optimize.newton(lambda b: ct.scipy.integrate.quad(lambda x: rate * ct.exp(-rate * x), 0, b)[0] - 0.5, 0)

    assert_allclose(ct.jit(ct.value_and_grad(median))(2.0), [np.log(2) / 2, -np.log(2) / 4], rtol=1e-8)


def test_newton_unpacks_a_list_and_refuses_the_derivative_of_coupled_equations():
    assert_allclose(optimize.newton(lambda x, a, b: x * x - a * b, 1, args=[2, 8]), 4)
    with pytest.raises(ValueError, match=r"(?s)depends on another's unknown.*fsolve"):
        ct.grad(lambda p: optimize.newton(lambda x: x - p + x[::-1] / 9, np.ones(2), ct.ones_like)[0])(np.arange(2.0))


def test_brentq_takes_no_more_steps_than_scipys_and_raises_as_it_does():
    functions = [
        lambda x: np.exp(x) - 9,
        lambda x: (x - 1) ** 9 + 1e-9,
        lambda x: np.sign(x - 0.3),
        lambda x: x + 9,
        lambda x: np.sqrt(x * (x - 3)) * 0 + x - 1,
    ]
    solve = ct.jit(
        lambda case, most: optimize.brentq(
            ct.jit(lambda x: ct.switch(case, functions, x)), -1, 4, maxiter=most, full_output=True
        )
    )
    for case in range(3):
        (x, ours), (want, theirs) = solve(case, 100), scipy.optimize.brentq(functions[case], -1, 4, full_output=True)
        assert abs(x - want) < 4e-12 and ours.flag == "converged" and ours.function_calls <= theirs.function_calls + 2
    with pytest.raises(ValueError, match="different signs"):
        solve(3, 100)
    with pytest.raises(ValueError, match="NaN inside"):
        solve(4, 100)
    with pytest.raises(RuntimeError, match="failed to converge"):
        solve(0, 2)


def test_newton_on_an_array_of_which_one_fails():
    def roots(a):
        return optimize.newton(lambda x: x * x - a, np.ones(3), lambda x: 2 * x, full_output=True)

    a = np.array([4.0, -2.0, 9.0])
    result = roots(a)
    assert_allclose(result.root, [2, np.nan, 3])
    assert result.converged.tolist() == [True, False, True]
    assert_allclose(ct.grad(lambda a: ct.nansum(roots(a).root))(a), [1 / 4, 0, 1 / 6])
    assert_allclose(optimize.newton(lambda z: z * z + 1, 0.5 + 1j), 1j, atol=1e-12)
    with pytest.raises(RuntimeError, match="newton: failed to converge"):
        optimize.newton(lambda x: x * x + 1, 0.5)


SYSTEMS = [
    (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-120.0, 100]),
    (lambda x: [1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001], [0.0, 1]),
    (lambda x: [np.arctan(x[0]), np.log(x[1]) + 5], [30.0, 9]),
    (lambda x: [x[0] + 10 * x[1], (x[1] - x[0]) ** 2], [3.0, -1]),
    (lambda x: [x[1] - 2 * x[0], 2 * x[0] - x[1]], [3.0, 0]),
    (lambda x: [1e-12 * (x[0] - 3e9), 1e12 * (x[1] ** 2 - 4e-18)], [1.0, 1]),
    (lambda x: [x[0] ** 2 + x[1] ** 2 - 2, x[0] - x[1]], [0.0, 0]),
    (lambda x: [np.sqrt(x[0]) - 2, x[1] - x[0]], [0.0, 0]),
    (lambda x: [x[0] ** 2 + 1e-3, x[1] - 1e9], [1.0, 1]),
    (lambda x: [x[0] ** 2 + 1, x[1]], [3.0, 1]),
]


def test_hard_systems_and_two_that_have_no_root():
    functions = [lambda x, f=f: ct.stack(f(x)) for f, _ in SYSTEMS]
    solve = ct.jit(ct.vmap(lambda case, x0: optimize.root(lambda x: ct.switch(case, functions, x), x0)))
    found = solve(np.arange(len(SYSTEMS)), np.array([x0 for _, x0 in SYSTEMS]))
    assert found.success.tolist() == [True] * 8 + [False] * 2 and "No step makes progress" in found.message[-1]
    want = [[1, 1], [1.09815933e-5, 9.10614674], [0, np.exp(-5)], [0, 0], [1, 2], [3e9, 2e-9], [1, 1], [4, 4]]
    assert_allclose(found.x, want + [[np.nan] * 2] * 2, rtol=1e-7, atol=1e-14)


def test_a_lane_that_fails_spoils_no_shared_gradient():
    def total(shared):
        found = ct.vmap(lambda a: optimize.root(lambda x: ct.eye(2) * a @ x**2 - shared, [1, 1]))(
            np.array([4, -1, np.nan])
        )
        return ct.where(found.success, found.x[:, 0], 0).sum(), found.x[1, 0]

    assert_allclose(ct.jit(ct.jacrev(total))(1.0), [0.25, np.nan])


def test_least_squares():
    t = np.arange(5.0)

    def fit(y):
        found = optimize.root(lambda c: c[0] + c[1] * t - y, [0, 0], method="lm")
        return found.x, found.fun

    design = np.stack([t**0, t], 1)
    in_x, in_residual = ct.jit(ct.jacrev(fit))(np.cos(t))
    assert_allclose(in_x, np.linalg.pinv(design), atol=1e-12)
    assert_allclose(in_residual, design @ np.linalg.pinv(design) - np.eye(5), atol=1e-12)


@only_in_sweep
def test_a_long_banded_system_never_makes_a_dense_matrix():
    """Bratu's problem, whose solution is known for each theta."""
    n, theta = 20_000, 1.0

    def middle(theta):
        strength = theta**2 / 2 / ct.cosh(theta / 4) ** 2
        return optimize.fsolve(lambda u: ct.diff(ct.pad(u, 1), n=2) * n**2 + strength * ct.exp(u), np.zeros(n - 1))[
            n // 2
        ]

    f = ct.jit(ct.value_and_grad(middle))
    assert_allclose(f(theta), [2 * np.log(np.cosh(theta / 4)), np.tanh(theta / 4) / 2], rtol=1e-6)
    assert f.explain(theta).peak_bytes < 1000 * n
