"""The methods' coefficients, against the conditions that Butcher's trees set, and their orders in practice."""

import functools
import itertools
import math

import numpy as np
import pytest

import cotan as ct
from cotan._scipy.integrate import kronrod, tableaux
from cotan._scipy.integrate.methods import along
from cotan.scipy.integrate import solve_ivp


@functools.cache
def trees(order):
    """A tree is the sorted tuple of its children."""
    if order == 1:
        return {()}
    pairs = (pair for split in range(1, order) for pair in itertools.product(trees(split), trees(order - split)))
    return {tuple(sorted((*root, child))) for root, child in pairs}


def size(tree):
    return 1 + sum(map(size, tree))


def density(tree):
    return size(tree) * math.prod(map(density, tree))


def square(rows):
    return np.array([[*row, *[0] * (len(rows) + 1 - len(row))] for row in ((), *rows)])


def order_of(weights, matrix, linear=None, share=1.0):
    """`linear` takes the place of the matrix below a node with one child, as it does in a Rosenbrock method."""

    def stages(tree):
        below = linear if len(tree) == 1 and linear is not None else matrix
        return math.prod((below @ stages(child) for child in tree), start=np.ones(len(matrix)))

    def holds(order):
        return all(abs(weights @ stages(tree) - share**order / density(tree)) < 1e-11 for tree in trees(order))

    return next(order for order in itertools.count() if not holds(order + 1))


@pytest.mark.parametrize(
    "tableau, order, embedded, dense",
    [
        (tableaux.BOGACKI_SHAMPINE, 3, [2], 3),
        (tableaux.DORMAND_PRINCE_5, 5, [4], 4),
        (tableaux.DORMAND_PRINCE_8, 8, [5, 3], 7),
    ],
)
def test_explicit_order_conditions(tableau, order, embedded, dense):
    matrix = square([*tableau.stages, *tableau.curve_stages])
    unit, last = np.eye(len(matrix)), len(tableau.stages)
    rise, widened = matrix[last], lambda row: np.array(row) @ unit[: len(row)]
    assert order_of(rise, matrix) == order
    assert [order_of(rise - widened(error), matrix) for error in tableau.errors] == embedded
    curve = rise, unit[0] - rise, 2 * rise - unit[0] - unit[last], *map(widened, tableau.curve)
    assert [order_of(along(curve, share), matrix, share=share) for share in (0.3, 0.8)] == [dense] * 2


def test_rosenbrock_order_conditions_and_stability():
    tableau = tableaux.RODAS5P
    gammas = np.linalg.inv(np.eye(8) / tableau.gamma - square(tableau.couplings))
    alphas, rise = square(tableau.stages) @ gammas, np.array([*tableau.stages[-1], 1]) @ gammas
    order = functools.partial(order_of, matrix=alphas, linear=alphas + gammas)
    assert (order(rise), order(alphas[-1])) == (5, 4)
    np.testing.assert_allclose([alphas.sum(1), gammas.sum(1)], [tableau.nodes, tableau.time_weights], atol=1e-13)
    first, second, third = np.array(tableau.curve) @ gammas
    assert order(along((rise, first, second + third, -third), 0.3), share=0.3) == 4

    def growth(z):
        return abs(1 + z * rise @ np.linalg.solve(np.eye(8) - z * (alphas + gammas), np.ones(8)))

    assert growth(-1e9) < 1e-7 and max(map(growth, 1j * np.logspace(-2, 5, 200))) < 1 + 1e-12


def test_the_quadrature_rules_are_exact_to_their_degrees():
    for weights, degree in (kronrod.GAUSS, 19), (kronrod.KRONROD, 31):
        errors = [abs(weights @ kronrod.NODES**n - (1 + (-1) ** n) / (n + 1)) for n in range(degree + 2)]
        assert max(errors[:-1]) < 1e-15 < errors[-1]


@pytest.mark.parametrize(
    "method, order, h", [("RK23", 3, 1 / 64), ("RK45", 5, 1 / 32), ("DOP853", 8, 1 / 3), ("Radau", 5, 1 / 16)]
)
def test_order_of_convergence(method, order, h):
    @ct.jit
    def error(h):
        """Of the value and of its derivative. Tolerances this loose leave the step at `h`."""

        def end(p):
            options = {"first_step": h, "max_step": h, "rtol": 1e3, "atol": 1e3}
            return solve_ivp(lambda t, y: p * ct.cos(t) * y**2, (0, 2), [0.5], method, **options).y[0, -1]

        exact = 1 / (2 - np.sin(2))
        return abs(ct.stack(ct.jvp(end, (1.0,), (1.0,))) - np.array([exact, np.sin(2) * exact**2]))

    orders = np.log2(error(h) / error(h / 2))
    assert np.all(np.abs(np.asarray(orders) - order) < 0.6), orders
