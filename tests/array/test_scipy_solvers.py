"""SciPy's solvers take functions that return tensors, though many write into what they are given."""

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.sparse import linalg

import cotan as ct

B = np.arange(8.0)
MATRIX = 3 * np.eye(8) - np.roll(np.eye(8), 1, 0) - np.roll(np.eye(8), -1, 0)
product = ct.jit(lambda x: 3 * x - ct.roll(x, 1, 0) - ct.roll(x, -1, 0))
OPERATOR = linalg.LinearOperator((8, 8), product, product, dtype=float)
SOLUTION = np.linalg.solve(MATRIX, B)


@pytest.mark.parametrize("name", ["gmres", "lgmres", "gcrotmk", "cg", "cgs", "bicg", "bicgstab", "minres", "qmr"])
def test_krylov_solvers(name):
    np.testing.assert_allclose(getattr(linalg, name)(OPERATOR, B, rtol=1e-10)[0], SOLUTION, rtol=1e-7)


def test_other_uses_of_an_operator():
    halve = linalg.LinearOperator((8, 8), ct.jit(lambda x: x / 2), dtype=float)
    for found in (linalg.gmres(OPERATOR, ct.asarray(B), M=halve), linalg.lsqr(OPERATOR, B), linalg.lsmr(OPERATOR, B)):
        np.testing.assert_allclose(found[0], SOLUTION, rtol=1e-5)
    np.testing.assert_allclose(linalg.eigsh(OPERATOR, 1, v0=B)[0], 5)


residual = ct.jit(lambda x: product(x) - B)
energy = ct.jit(lambda x: x @ product(x) / 2 - B @ x)


@pytest.mark.parametrize("method", ["hybr", "lm", "krylov", "broyden1", "anderson", "df-sane"])
def test_root(method):
    np.testing.assert_allclose(optimize.root(residual, np.ones(8), method=method).x, SOLUTION, rtol=1e-4)


@pytest.mark.parametrize(
    "method", ["CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP", "Newton-CG", "trust-krylov", "trust-constr"]
)
def test_minimize(method):
    curvature = {"hessp": lambda x, p: product(p)} if method.startswith(("Newton", "trust")) else {}
    found = optimize.minimize(energy, np.ones(8), method=method, jac=residual, **curvature)
    np.testing.assert_allclose(found.x, SOLUTION, rtol=2e-3)


@pytest.mark.parametrize("loss", ["linear", "soft_l1"])
def test_least_squares(loss):
    found = optimize.least_squares(residual, np.ones(8), ct.jit(ct.jacfwd(residual)), loss=loss)
    np.testing.assert_allclose(found.x, SOLUTION, rtol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    found = integrate.solve_ivp(lambda t, x: -residual(x), (0, 20), np.ones(8), method, rtol=1e-6)
    np.testing.assert_allclose(found.y[:, -1], SOLUTION, rtol=1e-4)


def test_scipy_cannot_change_a_tensor():
    kept = ct.asarray(B)
    linalg.gmres(linalg.LinearOperator((8, 8), lambda x: kept, dtype=float), B + 1, maxiter=1)
    np.testing.assert_array_equal(kept, B)
    assert not np.asarray(kept).flags.writeable


def rosenbrock(x):
    return ct.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.fixture(scope="module")
def objective():
    return ct.jit(ct.value_and_grad(rosenbrock)), ct.jit(ct.hessian(rosenbrock))


@pytest.mark.parametrize("method", [None, "CG", "L-BFGS-B", "TNC", "SLSQP"])
def test_minimize_with_gradients(objective, method):
    options = {"maxfun": 1000} if method == "TNC" else {}
    found = optimize.minimize(objective[0], [0.8, 1.2, 0.7], jac=True, method=method, tol=1e-9, options=options)
    np.testing.assert_allclose(found.x, np.ones(3), 1e-3, strict=True)
    assert type(found.x) is np.ndarray


@pytest.mark.parametrize("method", ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"])
def test_minimize_with_hessians(objective, method):
    found = optimize.minimize(objective[0], [0.8, 0.6, 0.3], jac=True, hess=objective[1], method=method)
    np.testing.assert_allclose(found.x, np.ones(3), 1e-3, strict=True)
    assert type(found.x) is np.ndarray


def test_minimize_with_hessian_products(objective):
    product = ct.jit(lambda x, v: ct.jvp(ct.grad(rosenbrock), (x,), (v,))[1])
    for method in ("Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"):
        found = optimize.minimize(objective[0], [0.8, 0.6, 0.3], jac=True, hessp=product, method=method)
        np.testing.assert_allclose(found.x, np.ones(3), 1e-3, strict=True)


def test_least_squares_and_roots_with_jacobians():
    times = np.array([0.5, 1.5, 2.5])

    def residuals(p):
        return p[0] * ct.exp(-p[1] * times) - 2 * np.exp(-0.5 * times)

    f, jacobian = ct.jit(residuals), ct.jit(ct.jacfwd(residuals))
    fits = [optimize.least_squares(f, [1.0, 1.0], jacobian, method=method) for method in ("trf", "dogbox", "lm")]
    for found in (*fits, optimize.root(lambda p: f(p)[:2], [1.0, 1.0], jac=lambda p: jacobian(p)[:2])):
        np.testing.assert_allclose(found.x, [2, 0.5], 1e-6, strict=True)


def test_solve_ivp_with_a_jacobian():
    def slope(t, y):
        return ct.stack([-50 * y[0], y[0] * 0 - t * y[1]])

    f, jacobian = ct.jit(slope), ct.jit(ct.jacfwd(slope, argnums=1))
    for method in ("Radau", "BDF", "LSODA"):
        path = integrate.solve_ivp(f, (0, 1), [1.0, 1.0], method=method, jac=jacobian, rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(path.y[1, -1], np.exp(-0.5), 1e-4, strict=True)
