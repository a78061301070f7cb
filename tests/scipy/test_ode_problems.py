"""Standard problems, through `njit` and SciPy's own names, against SciPy in values and two derivatives."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cotan as ct
from benchmarks.ode_problems import PROBLEMS
from tests.support.sweeps import only_in_sweep


def differences(f, step):
    """`f` and its first two derivatives at 1, to fourth order."""
    values = np.array([f(1 + k * step) for k in range(-2, 3)])
    return (
        values[2],
        np.array([1, -8, 0, 8, -1]) @ values / (12 * step),
        np.array([-1, 16, -30, 16, -1]) @ values / (12 * step**2),
    )


def with_derivatives(f, weights):
    """The values, and two derivatives of their weighted sum: in reverse mode, and then forward."""

    def slope(p):
        values, pull_back = ct.vjp(f, p)
        return pull_back(weights)[0], values

    first, second, values = ct.jit(lambda p: ct.jvp(slope, (p,), (1.0,), has_aux=True))(1.0)
    return values, first, second


@only_in_sweep
@pytest.mark.parametrize("name", ["van_der_pol", "robertson", "hires", "pleiades", "fisher"])
def test_values_and_derivatives(name):
    fun, y0, end, method, scale, options = PROBLEMS[name]
    times = end * np.array([0.3, 1])

    def solution(p, method=method, rtol=1e-11):
        return solve_ivp(fun, (0, end), y0, method, times, args=(p,), rtol=rtol, atol=rtol * scale, **options).y.ravel()

    step = 2e-5 if name == "pleiades" else 2e-3
    want = differences(lambda p: solution(p, "LSODA" if method == "Radau" else "DOP853", 1e-13), step)
    weights = np.cos(np.arange(want[0].size) / 400) / (abs(want[0]) + scale)
    values, first, second = with_derivatives(ct.njit(solution), weights)
    np.testing.assert_allclose(values, want[0], rtol=1e-7, atol=1e-8 * scale)
    np.testing.assert_allclose(first, want[1] @ weights, rtol=1e-6)
    np.testing.assert_allclose(second, want[2] @ weights, rtol=1e-4)


def test_a_gradient_through_sudden_fronts_at_a_loose_tolerance():
    """On steps that stay where they are, it comes out near -1,000."""
    fun, y0, end, method, *_ = PROBLEMS["van_der_pol"]

    def last(p, method=method, rtol=1e-4):
        return solve_ivp(fun, (0, end), y0, method, args=(p,), rtol=rtol, atol=rtol / 1000).y[0, -1]

    want = (last(1.001, "LSODA", 1e-9) - last(0.999, "LSODA", 1e-9)) / 0.002
    np.testing.assert_allclose(ct.jit(ct.grad(ct.njit(last)))(1.0), want, rtol=2e-3)


def bounces(p):
    """A ball with drag: the times of four bounces, and the speed after the last."""

    def fall(t, y):
        return [y[1], -9.81 - 0.3 * p * y[1]]

    def floor(t, y):
        return y[0]

    floor.terminal, floor.direction = True, -1
    t, y, found = 0.0, np.array([10.0 * p, 0.0]), np.zeros(5)
    for bounce in range(4):
        flight = solve_ivp(fall, (t, 100), y, events=floor, rtol=1e-12, atol=1e-12)
        t = found[bounce] = flight.t_events[0][0]
        y = np.array([0.0, -0.8 * p * flight.y[1, -1]])
    found[4] = y[1]
    return found


@only_in_sweep
def test_a_bouncing_ball():
    want, weights = differences(bounces, 1e-2), np.arange(1.0, 6)
    values, first, second = with_derivatives(ct.njit(bounces), weights)
    np.testing.assert_allclose(values, want[0], rtol=1e-10)
    np.testing.assert_allclose([first, second], [want[1] @ weights, want[2] @ weights], rtol=1e-5)
