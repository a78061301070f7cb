"""Standard initial value problems, as SciPy's users write them. Each has one parameter, whose usual value is 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    fun: Callable
    y0: np.ndarray
    end: float
    method: str
    scale: float = 1.0  # of the smallest component that matters
    options: dict = {}


def lotka_volterra(t, y, p):
    prey, predators = y
    return [1.5 * p * prey - prey * predators, prey * predators - 3 * predators]


def lorenz(t, y, p):
    return [10 * (y[1] - y[0]), y[0] * (28 * p - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


def robertson(t, y, p):
    slow, medium, fast = 0.04 * p * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [medium - slow, slow - medium - fast, fast]


def van_der_pol(t, y, p):
    return [y[1], 1000 * p * (1 - y[0] ** 2) * y[1] - y[0]]


def hires(t, y, p):
    binding = 280 * p * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
        -binding + 1.81 * y[6],
    ]


def pleiades(t, state, p):
    x, y = state[:7], state[7:14]
    dx, dy = x[None, :] - x[:, None], y[None, :] - y[:, None]
    squares = dx**2 + dy**2 + np.eye(7)
    pull = p * np.arange(1.0, 8.0) / (squares * np.sqrt(squares))
    return np.concatenate([state[14:], np.sum(pull * dx, axis=1), np.sum(pull * dy, axis=1)])


def fisher(t, u, p):
    """Reaction and diffusion on a line, by the method of lines."""
    du = np.zeros(len(u))
    du[1:-1] = 0.01 * p * (len(u) - 1) ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + u[1:-1] * (1 - u[1:-1])
    return du


_STARS = [3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4, 0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]
PROBLEMS = {
    "lotka_volterra": Problem(lotka_volterra, np.ones(2), 10.0, "RK45"),
    "lorenz": Problem(lorenz, np.ones(3), 5.0, "RK45"),
    "pleiades": Problem(pleiades, np.array(_STARS), 3.0, "RK45"),
    "robertson": Problem(robertson, np.array([1.0, 0, 0]), 1e5, "Radau", 1e-6),
    "van_der_pol": Problem(van_der_pol, np.array([2.0, 0]), 2000.0, "Radau", 1e-3),
    "hires": Problem(hires, np.array([1.0, 0, 0, 0, 0, 0, 0, 0.0057]), 321.8122, "Radau", 1e-4),
    "fisher": Problem(fisher, np.sin(np.linspace(0, np.pi, 1000)) ** 4, 2.0, "Radau", 1.0, {"lband": 1, "uband": 1}),
}
