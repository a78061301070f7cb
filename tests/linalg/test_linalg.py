"""`cotan.linalg` against NumPy and SciPy: eager, differentiated, mapped, unrolled, by loops and by callback."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from cotan import linalg
from cotan._compiler.graph.simplify import simplify
from cotan._core.tensor import type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir.interpreter import interpret
from cotan._linalg.matrix_op import ROUTINE_ROWS, MatrixOp
from tests.support.matrices import adjoint, assert_same, draw, use_processor


class Oracle:
    def __getattr__(self, name):
        return getattr(np.linalg, name)

    def expm(self, a):
        return scipy.linalg.expm(a)

    def solve_triangular(self, a, b, **options):
        return scipy.linalg.solve_triangular(a, b, **options)


def dominant(a):
    """Far from singular, and with a positive definite lower triangle, but not symmetric."""
    xp = a.__array_namespace__()
    return a + xp.eye(a.shape[-1], dtype=a.dtype) * (4 + a.shape[-1])


def projector(columns):
    return columns @ adjoint(columns)


def eigh(la, a, triangle):
    values, vectors = la.eigh(a, triangle)
    return values, projector(vectors[..., :1]), (vectors * values[..., None, :] ** 3) @ adjoint(vectors)


def svd(la, a, full):
    (u, s, vh), k = la.svd(a, full_matrices=full), min(a.shape[-2:])
    return s, u[..., :1] @ vh[..., :1, :], u[..., :k] @ vh[..., :k, :], projector(u[..., k:]), projector(vh.mT[..., k:])


def complete_qr(la, a):
    (q, r), k = la.qr(a, mode="complete"), min(a.shape[-2:])
    return q[..., :k], projector(q[..., k:]), r


def eig(la, a):
    values, vectors = la.eig(a * (1 + 0j))
    return values, projector(vectors[..., :1])


GENERATED = {
    "solve": lambda la, a: la.solve(a, a[..., :2] ** 2),
    "solve_vector": lambda la, a: la.solve(a, a.reshape(-1)[: a.shape[-1]]),
    "lower": lambda la, a: la.solve_triangular(dominant(a), a[..., :2], lower=True),
    "upper_adjoint": lambda la, a: la.solve_triangular(dominant(a), a, trans="C"),
    "unit": lambda la, a: la.solve_triangular(a, a**2, unit_diagonal=True),
    "cholesky": lambda la, a: la.cholesky(dominant(a)),
    "cholesky_upper": lambda la, a: la.cholesky(dominant(a), upper=True),
    "inv": lambda la, a: la.inv(a),
    "det": lambda la, a: la.det(a),
    "slogdet": lambda la, a: la.slogdet(a),
}
SQUARE = GENERATED | {
    "expm": lambda la, a: la.expm(3 * a),
    "powers": lambda la, a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)],
    "eigh": lambda la, a: [eigh(la, a, "L"), eigh(la, a, "U"), la.eigvalsh(a)],
    "eig": eig,
    "cond": lambda la, a: [la.cond(a), la.cond(a, 1)],
}
RECTANGULAR = {
    "svd": lambda la, a: [svd(la, a, False), svd(la, a, True), la.svdvals(a)],
    "qr": lambda la, a: [la.qr(a), complete_qr(la, a)],
    "pinv": lambda la, a: [la.pinv(a), la.matrix_rank(a)],
    "diagonal": lambda la, a: [la.trace(a, offset=1), *(la.diagonal(a, offset=k) for k in (0, 1, -2, 9))],
    "matrix_norm": lambda la, a: [la.matrix_norm(a, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
    "vector_norm": lambda la, a: [la.vector_norm(a, axis=-1, ord=p) for p in (0, 1, 2, 3, 0.5, -2, np.inf, -np.inf)],
    "norm": lambda la, a: [la.norm(a), la.norm(a, 1, (-1, -2), True), la.norm(a, axis=0)],
}
CASES = [(name, (3, 3)) for name in SQUARE] + [("det", (5, 5))]
CASES += [(name, shape) for name in RECTANGULAR for shape in ((4, 2), (2, 4))] + [("svd", (3, 3))]
EVERY = SQUARE | RECTANGULAR


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("name", "shape"), CASES)
def test_values_derivatives_and_lanes(name, shape, dtype):
    def function(a):
        return EVERY[name](linalg, a)

    a = draw(2, *shape, dtype=dtype)
    assert_same(function(ct.asarray(a)), EVERY[name](Oracle(), a))
    assert_same(ct.tree.map(lambda y: y[1], ct.vmap(function)(a)), function(ct.asarray(a[1])))
    ct.check_grads(function, (a,), order=2)


@pytest.mark.parametrize("name", EVERY)
def test_single_precision_stays_single(name):
    a = draw(3, 3, dtype=np.float32)
    assert_same(EVERY[name](linalg, ct.asarray(a)), EVERY[name](Oracle(), a), 1e-4)


def without_lapack(function, a):
    return simplify(trace_closed(function, [type_of(ct.asarray(a))]), portable=True)


def with_gradient(names):
    def function(a):
        def values(a):
            return ct.tree.leaves([EVERY[name](linalg, a) for name in names])

        return [*values(a), ct.grad(lambda a: sum(ct.sum(abs(y + 1)) for y in values(a)))(a)]

    return function


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "d"), ((2, 2), "d"), ((2, 3, 4, 4), "d"), ((2, 2), "D")])
def test_unrolled_code(shape, dtype):
    function, a = with_gradient(GENERATED), draw(*shape, dtype=dtype)
    assert_same(ct.jit(function)(a), function(ct.asarray(a)))


@pytest.mark.parametrize(("shape", "dtype"), [((8, 8), "D"), ((2, 9, 9), "d"), ((9, 9), "D")])
def test_portable_forms_need_no_lapack(shape, dtype):
    function, a = with_gradient(GENERATED), draw(*shape, dtype=dtype)
    graph = without_lapack(function, a)
    assert not any(isinstance(node.op, MatrixOp) for node in graph.walk())
    assert_same(interpret(graph, [a]), function(ct.asarray(a)))


def test_symbolic_sizes():
    def values(a):
        square = a.mT @ a + 0.5 * a[: a.shape[1]]
        return [
            [linalg.solve(square, a.mT), linalg.cholesky(a.mT @ a), linalg.slogdet(square), linalg.expm(square / 8)],
            [linalg.svdvals(a), linalg.qr(a), linalg.pinv(a), linalg.diagonal(a, offset=-1), linalg.norm(a)],
        ]

    def function(a):
        return values(a), ct.grad(lambda a: sum(ct.sum(y**2) for y in ct.tree.leaves(values(a))))(a)

    compiled = ct.jit(function, shapes={"a": "m n"})
    for shape in ((5, 3), (1, 1), (12, 10), (2, 0)):
        assert_same(compiled(draw(*shape)), function(ct.asarray(draw(*shape))))
    assert compiled.cache_info().traces == 1


def test_portable_forms_compile():
    def function(a):
        return [y for name in ("solve", "cholesky", "slogdet") for y in ct.tree.leaves(EVERY[name](linalg, a))]

    a = draw(2, 11, 11)
    graph = without_lapack(function, a)
    assert_same(ct.jit(lambda a: replay(graph, [a]))(a), function(ct.asarray(a)))


def test_pivoting_and_scale():
    a = np.array([[1e-20, 1.0, 2.0], [0.0, 0.0, 3.0], [1.0, 1.0, 0.0]])
    solve = ct.jit(linalg.solve)
    for scale in (1.0, 1e-200, 1e200):
        assert_allclose(solve(a * scale, np.arange(3.0)), np.linalg.solve(a * scale, np.arange(3.0)), rtol=1e-14)


def test_broadcasting_and_shared_matrices():
    for left, right in (
        ((3, 3), (4, 5, 3, 2)),
        ((5, 3, 3), (4, 1, 3, 2)),
        ((4, 1, 3, 3), (5, 3, 2)),
        ((0, 3, 3), (3,)),
    ):
        a, b = draw(*left), draw(*right, seed=1)
        assert_same(linalg.solve(a, b), np.linalg.solve(a, b))
    a, b = draw(3, 3), draw(5, 3)
    assert_same(ct.vmap(linalg.solve, in_axes=(None, 0))(a, b), np.linalg.solve(a, b.T).T)


@pytest.mark.parametrize("options", [{}, {"lower": True}, {"lower": True, "trans": 1, "unit_diagonal": True}])
def test_large_triangular_solve(options):
    a, b = dominant(draw(203, 203)) / 200, draw(203, 3)
    unread = np.triu(a, 1) if options.get("lower") else np.tril(a, -1)
    got = linalg.solve_triangular(np.where(unread != 0, np.nan, a), b, **options)
    assert_same(got, scipy.linalg.solve_triangular(a, b, **options))


@pytest.mark.parametrize("n", [2, 9])
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "solve_triangular"])
def test_unfit_matrices_raise(name, n):
    def function(a):
        return [getattr(linalg, name)(a, *[ct.ones(n)] * name.startswith("solve"))]

    good = np.stack([np.eye(n)] * 2)
    bad = good.copy()
    bad[1, :2, :2] = [[0.0, 1.0], [0.0, 1.0]] if name == "solve_triangular" else [[4.0, 1.0], [4.0, 1.0]]
    portable = without_lapack(function, bad)
    for run in (function, ct.jit(ct.vmap(function)), lambda a: interpret(portable, [a])):
        with pytest.raises(np.linalg.LinAlgError, match=f"{name}: a matrix of {n} rows is (singular|not positive)"):
            run(bad)
        assert np.isfinite(np.asarray(run(good)[0])).all()


def test_fused_arithmetic_does_not_hide_a_singular_matrix():
    inv, cholesky = ct.jit(linalg.inv), ct.jit(linalg.cholesky)
    for x, y in np.random.default_rng(0).integers(1, 100, (50, 2, 2)).astype(float):
        with pytest.raises(np.linalg.LinAlgError):
            inv(np.outer(x, y))
        with pytest.raises(np.linalg.LinAlgError):
            cholesky(np.outer(x, x))
    for regular in ([[1, 1], [1, 1 + 2.0**-52]], [[1, 1], [1, 1 - 2.0**-53]], [[1, 1], [1e-30, 2e-30]]):
        assert_allclose(inv(np.array(regular)), np.linalg.inv(regular), rtol=1e-15)


@pytest.mark.parametrize("n", [3, 6])
def test_determinant_of_a_singular_matrix(n):
    a = draw(n, n)
    a[:, 1] = 0
    minors = [
        [np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j) for j in range(n)] for i in range(n)
    ]

    def function(a):
        return linalg.det(a), *linalg.slogdet(a), ct.grad(linalg.det)(a)

    for *values, gradient in (function(a), ct.jit(function)(a)):
        assert_array_equal(values, [0, 0, -np.inf])
        assert_allclose(gradient, minors, atol=1e-13)
    if n == 3:
        ct.check_grads(linalg.det, (a,), order=3)


@pytest.mark.parametrize(("shape", "rank"), [((6, 3), 3), ((6, 3), 2), ((3, 3), 3), ((2, 4), 2)])
def test_lstsq(shape, rank):
    a, b = draw(shape[0], rank) @ draw(rank, shape[1], seed=1), draw(shape[0], 2, seed=2)
    for right in (b, b[:, 0]):
        x, residuals, found, values = np.linalg.lstsq(a, right)
        assert_same(linalg.lstsq(a, right), (x, residuals, np.int64(found), values))
    assert_same(ct.jit(linalg.lstsq)(a, b), linalg.lstsq(a, b))
    ct.check_grads(lambda u, b: linalg.lstsq(u @ draw(rank, shape[1]), b)[:2], (draw(shape[0], rank), b), order=2)


@pytest.mark.parametrize("rcond", [-1, np.int64(-1), ct.asarray(-1.0)])
def test_a_negative_cutoff_of_lstsq_is_eps(rcond):
    assert_same(linalg.lstsq(np.diag([1.0, 1e-15, 0]), np.ones(3), rcond)[0], np.array([1, 1e15, 0]))


def test_the_rank_of_a_vector():
    assert [linalg.matrix_rank(x) for x in ([0.0, 2], [0.0, 0], 3.0, [])] == [1, 0, 1, 0]


def test_expm_scales_each_matrix_by_itself():
    a = np.stack([np.zeros((2, 2)), [[0, 40.0], [-40, 0]], [[-4000.0, 1], [0, -2]], [[300.0, 0], [1, 0]]])
    assert_allclose(ct.jit(linalg.expm)(a), scipy.linalg.expm(a), rtol=1e-12)
    gradient = ct.jit(ct.grad(lambda a: ct.sum(linalg.expm(a))))(a)
    assert_allclose(gradient, [scipy.linalg.expm_frechet(x.T, np.ones((2, 2)))[1] for x in a], rtol=1e-10)


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, -1, np.inf, "fro", "nuc"])
def test_norms_have_gradient_zero_at_zero(order):
    x = np.zeros((2, 2) if isinstance(order, str) else 2)
    assert_array_equal(ct.grad(lambda x: linalg.norm(x, order))(x), x)
    assert_array_equal(ct.jvp(lambda x: linalg.norm(x, order), (x,), (x + 1,)), [0, 0])


def test_repeated_eigenvalues_never_give_a_wrong_finite_gradient():
    def logarithm(a):
        values, vectors = linalg.eigh(a)
        return ct.sum((vectors * ct.log(values)) @ vectors.T)

    assert_allclose(ct.grad(lambda a: ct.sum(linalg.eigvalsh(a) ** 2))(np.eye(2)), 2 * np.eye(2))
    assert not np.isfinite(np.asarray(ct.grad(logarithm)(np.eye(2)))).all()


def test_dtypes_and_bad_shapes():
    assert linalg.solve(np.eye(2, dtype=int), [1, 2]).dtype == np.float64
    assert linalg.inv(ct.eye(2, dtype=ct.bfloat16)).dtype == ct.bfloat16
    assert linalg.norm(np.full(4, 300, np.float16)) == 600
    with pytest.raises(np.linalg.LinAlgError, match=r"inv: \[2, 3\] is not square"):
        linalg.inv(np.ones((2, 3)))
    with pytest.raises(ct.ShapeError, match=r"solve: \[3, 3\] and \[2\]"):
        linalg.solve(np.eye(3), np.ones(2))


@pytest.mark.parametrize(("cpu", "dtype"), [("", "d"), ("", "f"), ("haswell", "d"), ("x86-64", "f")])
def test_routines_serve_every_size_between_guard_pages(cpu, dtype, monkeypatch):
    use_processor(cpu, monkeypatch)

    def values(la, a, b):
        scaled = dominant(a) / (4 + a.shape[0])
        options = [{"lower": True}, {"trans": "T", "lower": True}, {"unit_diagonal": True}]
        triangles = [la.solve_triangular(scaled, b, **each) for each in options]
        return la.cholesky(scaled), la.solve(scaled[::-1], b), la.slogdet(scaled[::-1]), triangles

    def function(a, b):
        return values(linalg, a, b), ct.grad(lambda b: ct.sum(linalg.solve(dominant(a)[::-1], b) ** 2))(b)

    compiled = ct.jit(function, shapes={"a": "n n", "b": "n m"})
    for n, m in [(1, 1), (2, 0), (3, 70), (4, 3), (9, 1), (10, 33), (39, 17), (70, 300), (ROUTINE_ROWS + 1, 2)]:
        a, b = draw(n, n, dtype=dtype), draw(n, m, dtype=dtype, seed=1)
        found, gradient = compiled(a, b)
        assert_same(ct.tree.leaves(found), ct.tree.leaves(values(Oracle(), a, b)), 1e-11 if dtype == "d" else 1e-4)
        assert_same(gradient, function(ct.asarray(a), b)[1], 1e-11 if dtype == "d" else 1e-4)
    assert compiled(np.zeros((0, 0), dtype), np.zeros((0, 3), dtype))[1].shape == (0, 3)


def test_routines_need_no_python_and_are_backward_stable():
    function, a = with_gradient([name for name in GENERATED if name != "det"]), draw(3, 13, 13)
    compiled = ct.jit(function)
    assert_same(compiled(a), function(ct.asarray(a)), 1e-9)
    assert not [kernel for kernel in compiled.explain(a).kernels if "Python" in kernel.schedule]
    hilbert, b = scipy.linalg.hilbert(11) + np.eye(11) * 1e-13, draw(11)
    x, factor = ct.jit(lambda a, b: (linalg.solve(a, b), linalg.cholesky(a)))(hilbert, b)
    assert np.linalg.norm(hilbert @ x - b) < 1e-15 * np.linalg.norm(x)
    assert_allclose(factor @ factor.T, hilbert, rtol=0, atol=1e-15)


def test_routines_on_singular_and_nan_matrices():
    a = draw(23, 23)
    a[17] = a[2]
    assert ct.jit(lambda a: (linalg.det(a), linalg.slogdet(a).logabsdet))(a) == (0, -np.inf)
    with pytest.raises(np.linalg.LinAlgError, match="23 rows is singular"):
        ct.jit(linalg.inv)(a)
    a = dominant(a)
    a[20, 3] = np.nan
    assert all(np.isnan(y).any() for y in ct.jit(lambda a: (linalg.cholesky(a), linalg.inv(a), linalg.det(a)))(a))
