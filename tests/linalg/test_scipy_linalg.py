"""`ct.scipy.linalg` against SciPy: eager, compiled, mapped, to second order and inside `njit`."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import cotan as ct
from cotan.scipy import linalg
from tests.support.matrices import adjoint, assert_same, calls_python, draw


def definite(a):
    return a @ adjoint(a) + np.eye(a.shape[-1])


def lu_solves(la, a):
    return [la.lu_solve(la.lu_factor(a), b, trans) for trans in (0, 1, 2) for b in (a[0] ** 2, a[:, :2] ** 3)]


def generalised(la, a):
    pairs = [la.eigh(a + adjoint(a), definite(a), type=kind, subset_by_index=(1, 2)) for kind in (1, 2, 3)]
    return [(values, vectors @ adjoint(vectors)) for values, vectors in pairs]


STRUCTURES = ["sym", "her", "diagonal", "tridiagonal", "lower triangular", "upper triangular"]
CASES = {
    "lu_factor": lambda la, a: [la.lu_factor(x) for x in (a, a[:2], a[:, :2])],
    "lu_solve": lu_solves,
    "lu": lambda la, a: [la.lu(a), la.lu(a[:, :2], permute_l=True), la.lu(a[:3], p_indices=True)],
    "cho_solve": lambda la, a: [la.cho_solve(la.cho_factor(definite(a), lower), a[0]) for lower in (False, True)],
    "cholesky": lambda la, a: [la.cholesky(definite(a)), la.inv(definite(a), assume_a="pos"), la.det(a), la.inv(a)],
    "solve": lambda la, a: [la.solve(a, a[0] ** 2), la.solve(definite(a), a, assume_a="pos")],
    "structures": lambda la, a: [la.solve(a, a[0] ** 2, lower=True, assume_a=kind) for kind in STRUCTURES],
    "triangular": lambda la, a: la.solve_triangular(a, a[1], "T", True),
    "banded": lambda la, a: [la.solve_banded((1, 2), a, a[0] ** 2), la.solve_banded((1, 0), a[:2], a.T[:, :2])],
    "sqrtm": lambda la, a: la.sqrtm(definite(a)),
    "polar": lambda la, a: [la.polar(x, side) for x in (a, a[:2], a[:, :2]) for side in ("right", "left")],
    "eigh": lambda la, a: [generalised(la, a), la.eigvalsh(a, lower=False)],
    "qr": lambda la, a: [la.qr(a), la.qr(a[:, :2], mode="economic"), la.qr(a[:, :2], mode="r"), la.svdvals(a)],
    "pinv": lambda la, a: [
        la.pinv(a[:2], atol=1e-9),
        la.pinvh(a + adjoint(a)),
        la.lstsq(a[:, :2], a[0])[:2],
        la.norm(a),
    ],
    "procrustes": lambda la, a: [la.orthogonal_procrustes(a[:, :2], a[:, 2:]), la.expm(a)],
    "blocks": lambda la, a: [la.block_diag(a, a[0], 2.0, a[:, :1]), la.khatri_rao(a, a[:2])],
    "toeplitz": lambda la, a: [f(a[0], *r) for f in (la.toeplitz, la.hankel) for r in ([], [a[1, :3]])],
    "circulant": lambda la, a: la.circulant(a[0]),
}


@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("name", CASES)
def test_values_derivatives_and_lanes(name, dtype):
    def function(a):
        return ct.tree.leaves(CASES[name](linalg, a))

    a = draw(2, 4, 4, dtype=dtype)
    expected = CASES[name](scipy.linalg, a[1])
    assert_same(function(ct.asarray(a[1])), expected)
    assert_same([y[1] for y in ct.vmap(function)(a)], expected)
    ct.check_grads(lambda a: [y for y in function(a) if y.dtype.kind != "i"], (a[0],), order=2)


@pytest.mark.parametrize(("n", "dtype", "shapes"), [(3, "d", None), (9, "D", None), (11, "d", {"a": "b n n"})])
def test_compiled_factorisations(n, dtype, shapes):
    def values(a):
        factors = linalg.lu_factor(a)
        return *factors, linalg.lu_solve(factors, a.mT[..., :1], 2), linalg.lu_factor(a[..., :2])[0]

    def function(a):
        return values(a), ct.grad(lambda a: ct.sum(abs(values(a)[2])))(a)

    a = draw(2, n, n, dtype=dtype)
    assert_same(ct.jit(function, shapes=shapes)(a), function(ct.asarray(a)))


def test_a_singular_matrix_has_factors_and_no_solution():
    a = np.array([[0.0, 1, 2], [0, 2, 4], [0, 4, 1]])
    with pytest.warns(scipy.linalg.LinAlgWarning):
        expected = scipy.linalg.lu_factor(a)
    for factors in (linalg.lu_factor(a), ct.jit(linalg.lu_factor)(a)):
        assert_same(factors, expected)
        assert np.isnan(linalg.lu_solve(factors, np.ones(3))).all()
    with pytest.raises(IndexError, match="a pivot is no row"):
        linalg.lu_solve((a, [0, 3, 2]), np.ones(3))


@pytest.mark.parametrize(("below", "above"), [(0, 0), (1, 1), (0, 2), (3, 0), (6, 2)])
def test_banded_systems_of_any_length(below, above):
    def function(ab, b):
        x, pull = ct.vjp(lambda ab, b: linalg.solve_banded((below, above), ab, b, check_finite=False), ab, b)
        return x, *pull(b)

    compiled = ct.jit(function, shapes={"ab": "_ n", "b": "n"})
    for n in (1, 2, 12):
        a = np.triu(np.tril(draw(n, n), above), -below)
        if below and above and n > 1:
            a[0, 0] = 0  # so that rows must be exchanged
        i, j = np.nonzero(np.triu(np.tril(np.ones((n, n)), above), -below))
        ab, b = np.full((below + above + 1, n), np.nan), draw(n, seed=1)
        ab[above + i - j, j] = a[i, j]
        x, pull = ct.vjp(ct.linalg.solve, a, b)
        (da, db), d_ab = pull(b), np.zeros_like(ab)
        d_ab[above + i - j, j] = np.asarray(da)[i, j]
        assert_same(compiled(ab, b), (x, d_ab, db), 1e-9)
    assert not calls_python(compiled, ab, b)


def test_a_long_banded_system():
    ab, b = draw(3, 200_000) + np.array([[0], [6], [0]]), draw(200_000, seed=1)
    assert_same(linalg.solve_banded((1, 1), ab, b), scipy.linalg.solve_banded((1, 1), ab, b))
    with pytest.raises(np.linalg.LinAlgError, match=r"solve_banded: a matrix of 2 rows is singular(.|\n)*test_scipy"):
        linalg.solve_banded((1, 1), [[0, 2.0], [1, 6], [3, 0]], [1.0, 1])
    with pytest.raises(ValueError, match=r"\[3, 200000\] does not hold 2 \+ 1 \+ 1"):
        linalg.solve_banded((2, 1), ab, b)


@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("values", [(1, 1, 1), (2, 2, 5)])
def test_roots_at_repeated_values(values, dtype):
    q = np.linalg.qr(draw(3, 3, dtype=dtype)).Q
    a = (q * values) @ adjoint(q)
    ct.check_grads(lambda a: linalg.sqrtm((a + adjoint(a)) / 2), (a,), order=3)
    ct.check_grads(linalg.polar, (a @ q,), order=2)
    ct.check_grads(linalg.polar, (np.vstack([a, a]),), order=2)


def test_the_rotation_of_flat_points_has_a_derivative():
    gradient = ct.grad(lambda a: ct.sum(linalg.polar(a)[0] * draw(3, 3)))
    assert_same(gradient(np.diag([2.0, 1.0, 0.0])), gradient(np.diag([2.0, 1.0, 1e-12])))


def test_roots_that_are_refused_or_complex():
    indefinite = np.array([[1.0, 2], [2, 1]])
    for sqrtm in (linalg.sqrtm, ct.jit(linalg.sqrtm)):
        with pytest.raises(ct.UnsupportedError, match="sqrtm: a matrix of 2 rows is not Hermitian"):
            sqrtm(np.array([[1.0, 2], [0, 1]]))
        with pytest.raises(np.linalg.LinAlgError, match=r"negative eigenvalue(.|\n)*pass a complex"):
            sqrtm(indefinite)
        assert_allclose(sqrtm(np.ones((2, 2))), np.full((2, 2), 0.5**0.5), atol=1e-8)
    assert_same(linalg.sqrtm(indefinite + 0j), scipy.linalg.sqrtm(indefinite))
    ct.check_grads(lambda a: linalg.sqrtm(a + adjoint(a)), (indefinite + 0j,), order=2)


def test_bases_and_values_that_are_not_finite():
    a = draw(4, 2) @ draw(2, 5)
    assert_same(linalg.orth(a), scipy.linalg.orth(a))
    basis = np.asarray(linalg.null_space(a))
    assert_same((a @ basis, basis.T @ basis), (np.zeros((4, 3)), np.eye(3)))
    a[0, 0] = np.inf
    with pytest.raises(ValueError, match="lu_factor: array must not contain infs or NaNs"):
        linalg.lu_factor(a)


def test_inside_njit():
    def step(a, ab, y):
        factors, root = scipy.linalg.lu_factor(a), scipy.linalg.cho_factor(a @ a.T)
        for _ in range(3):
            y = scipy.linalg.lu_solve(factors, y) + scipy.linalg.solve_banded((1, 1), ab, y)
        rotation, _ = scipy.linalg.polar(a)
        y = scipy.linalg.cho_solve(root, y) @ rotation @ scipy.linalg.sqrtm(a @ a.T)
        return np.sum(np.linalg.multi_dot([y, scipy.linalg.block_diag(a[:2, :2], 3.0), scipy.linalg.toeplitz(y)]))

    args = draw(3, 3), draw(3, 3, seed=1), draw(3, seed=2)
    assert_allclose(ct.njit(step)(*args), step(*args), rtol=1e-11)
    ct.check_grads(ct.njit(step), args, order=1)


def test_the_rest_of_numpy():
    a, b = draw(2, 3, 6), draw(6)
    for call in (
        lambda a: np.linalg.tensorsolve(a, b.reshape(2, 3)),
        lambda a: np.linalg.tensorsolve(a, b, axes=(0, 1)),
        lambda a: np.linalg.tensorinv(a),
        lambda a: np.linalg.multi_dot([a[0, 0], a[0].T, a[1], a[1].T, b[:3]]),
        lambda a: np.linalg.pinv(a[..., :3], hermitian=True),
        lambda a: np.linalg.svd(a[..., :3], compute_uv=False, hermitian=True),
    ):
        assert_same(call(ct.asarray(a)), call(a))
    graph = str(ct.jit(ct.linalg.multi_dot).explain([np.ones((90, 1)), np.ones((1, 90)), np.ones((90, 1))]).graph)
    assert "[90, 90]" not in graph
