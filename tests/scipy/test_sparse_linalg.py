"""Sparse solvers, against SciPy's and against the derivatives of a dense solve."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg as theirs

import cotan as ct
from cotan.scipy import sparse
from cotan.scipy.sparse import linalg
from tests.support.sweeps import only_in_sweep, sample_of
from tests.support.transform_helpers import assert_close, derivatives, interpreted, normal

N = 12
RIGHT, WEIGHTS = normal(N), normal(N, seed=1)
ITERATIVE = ["cg", "gmres", "bicgstab"]


def matrix(name, p, scale=1.0):
    """Definite and Hermitian for `cg` alone."""
    above = scale * ct.sin(p[1:])
    below = ct.conj(above) if name == "cg" else -0.5 * above
    return sparse.diags_array([below, 4 + p * p, above], offsets=[-1, 0, 1], format="csr")


def solved(name, a, b, **options):
    return linalg.spsolve(a, b) if name == "spsolve" else getattr(linalg, name)(a, b, rtol=1e-13, **options)[0]


def loss(name, solve, scale=1.0):
    return lambda p: ct.sum(WEIGHTS * abs(solve(matrix(name, p, scale), RIGHT + p)) ** 2)


def by_dense_solve(a, b):
    return ct.linalg.solve(a.toarray(), b)


@pytest.mark.parametrize("name", [*ITERATIVE, "spsolve"])
@pytest.mark.parametrize("scale", [1.0, 0.6 + 0.8j])
def test_derivatives_are_those_of_a_dense_solve(name, scale):
    def solve(a, b):
        options = {"M": sparse.diags_array(1 / a.diagonal())} if scale == 1 and name != "spsolve" else {}
        return solved(name, a, b, **options)

    p, transform = normal(N, seed=2), derivatives if scale == 1 and name != "gmres" else ct.value_and_grad
    found = interpreted(transform(loss(name, solve, scale)))(p)
    assert_close(found, transform(loss(name, by_dense_solve, scale))(p))


@only_in_sweep
@pytest.mark.parametrize("name", ["gmres", "spsolve"])
def test_compiled_over_lanes(name):
    ps = normal(3, N)
    found = ct.jit(ct.vmap(ct.value_and_grad(loss(name, lambda a, b: solved(name, a, b)))))(ps)
    assert_close(found, ct.vmap(ct.value_and_grad(loss(name, by_dense_solve)))(ps))


@pytest.mark.parametrize("name", sample_of(ITERATIVE, "cg", "bicgstab"))
def test_iterates_info_and_callbacks_are_scipys(name):
    a, seen = matrix(name, WEIGHTS).to_scipy(), ([], [])
    options = {"restart": 2, "callback_type": "x"} if name == "gmres" else {}
    for limits in ({"maxiter": 2}, {"rtol": 0.0, "atol": 1e-3, "x0": WEIGHTS}):
        found, expected = (
            interpreted(lambda m=m, log=log, limits=limits: getattr(m, name)(
                a, RIGHT[:, None], callback=lambda x: log.append(x.copy()), **limits, **options
            ))()
            for m, log in zip((linalg, theirs), seen)
        )  # fmt: skip
        assert_close(found, expected)
    assert_close(seen[0][:2], seen[1][:2])
    assert_close(interpreted(lambda: getattr(linalg, name)(a, np.zeros(N), WEIGHTS))(), [np.zeros(N), 0])


def test_callbacks_of_njit_see_each_iteration(capsys):
    a, b, calls = np.diag([1.0, 2, 3]), np.ones(3), np.zeros(1)

    @ct.njit
    def count(x):
        calls[0] += 1

    @ct.njit
    def solve(a, b):
        return theirs.cg(a, b, callback=lambda x: print("step"))[0]

    np.testing.assert_allclose(solve(a, b), linalg.cg(a, b, callback=count)[0])
    assert capsys.readouterr().out.count("step") == calls[0] == 3


@pytest.mark.filterwarnings("ignore:.*callback_type")
def test_gmres_counts_inner_steps_for_a_legacy_callback():
    a, seen = matrix("gmres", WEIGHTS).to_scipy(), ([], [])
    found, expected = (m.gmres(a, RIGHT, maxiter=3, callback=log.append) for m, log in zip((linalg, theirs), seen))
    assert_close([found, seen[0]], [expected, seen[1]])


@pytest.mark.parametrize("name", ITERATIVE)
def test_derivatives_need_no_help_from_the_guess_or_the_scale(name):
    a = matrix(name, WEIGHTS)
    exact = by_dense_solve(a, RIGHT)

    def f(b):
        return 1e-200 * getattr(linalg, name)(a, b, exact, rtol=0.0, atol=1e-11, maxiter=1)[0].sum()

    assert_close(interpreted(ct.grad(f))(RIGHT) * 1e200, by_dense_solve(a.T, np.ones(N)))


def test_a_lane_that_fails_spoils_its_own_derivative_alone():
    def f(p, steps):
        x, info = linalg.cg(matrix("cg", p), RIGHT, rtol=1e-12, maxiter=steps)
        return x.sum(), info

    def of_those_that_converged(p):
        totals, info = ct.vmap(f, (None, 0))(p, np.array([1, 99]))
        return ct.where(info == 0, totals, 0).sum()

    gradients, info = ct.jit(ct.vmap(ct.grad(f, has_aux=True), (None, 0)))(WEIGHTS, np.array([1, 99]))
    expected = ct.grad(lambda p: by_dense_solve(matrix("cg", p), RIGHT).sum())(WEIGHTS)
    assert info.tolist() == [1, 0] and np.isnan(gradients[0]).all()
    assert_close([gradients[1], interpreted(ct.grad(of_those_that_converged))(WEIGHTS)], [expected] * 2)


@interpreted
def test_breakdowns_and_nans_end_the_iteration():
    rotation = np.array([[0.0, 1], [-1, 0]])
    assert linalg.bicgstab(rotation, np.ones(2), maxiter=10**12)[1] < 0
    assert linalg.gmres(rotation, np.ones(2), restart=1, maxiter=10**12)[1] > 0
    for name in ITERATIVE:
        assert getattr(linalg, name)(np.eye(2), np.array([1, np.nan]), maxiter=10**12)[1] > 0
    with pytest.warns(theirs.MatrixRankWarning):
        assert np.isnan(linalg.spsolve(sparse.csr_array(np.ones((2, 2))), np.ones(2))).all()
    with pytest.raises(ct.ShapeError, match=r"b is float64\[3\], but the matrix has 2 rows"):
        linalg.cg(rotation, np.ones(3))


@pytest.mark.parametrize("module", [linalg, theirs])
def test_what_an_operator_closes_over_is_differentiated(module):
    def f(solve):
        return lambda p: ct.sum(solve(lambda x: (4 + p * p) * x + ct.roll(x, 1)) ** 2)

    found = ct.jit(ct.grad(f(lambda times: solved("gmres", module.LinearOperator((N, N), times, dtype=float), RIGHT))))
    expected = ct.grad(f(lambda times: ct.linalg.solve(ct.vmap(times, 1, 1)(ct.eye(N)), RIGHT)))
    assert_close(found(WEIGHTS), expected(WEIGHTS))


def test_a_factorisation_of_scipys_is_a_preconditioner():
    a = matrix("gmres", WEIGHTS).to_scipy().tocsc()
    inverse = theirs.LinearOperator(a.shape, theirs.splu(a).solve)
    value, gradient = ct.value_and_grad(lambda b: solved("bicgstab", a, b, M=inverse, maxiter=1).sum())(RIGHT)
    assert_close([value, gradient], [theirs.spsolve(a, RIGHT).sum(), theirs.spsolve(a.T.tocsc(), np.ones(N))])


def test_the_algebra_of_operators():
    a, x = normal(3, 4) + 1j * normal(3, 4, seed=1), normal(4, 2)

    class Doubling(linalg.LinearOperator):
        def __init__(self):
            super().__init__(float, (4, 4))

        def _matvec(self, x):
            return 2 * x

    op = linalg.LinearOperator(a.shape, lambda v: a @ v)
    found = [
        op @ x,
        op.matvec(x[:, :1]),
        op.H @ x[:3],
        op.T @ x[:3, 0],
        x[:3].T @ op,
        (op.H @ op - 1j * Doubling() ** 2) @ x,
    ]
    assert_close(
        found, [a @ x, a @ x[:, :1], a.conj().T @ x[:3], a.T @ x[:3, 0], x[:3].T @ a, a.conj().T @ a @ x - 4j * x]
    )


def test_memory_does_not_follow_the_iterations():
    def peak(steps):
        def f(p):
            return linalg.cg(matrix("cg", p), p, maxiter=steps)[0].sum()

        graph = ct.jit(lambda p: ct.jvp(ct.grad(f), (p,), (p,))[1]).explain(np.ones(1000))
        assert "[steps" not in str(graph.graph)  # the length of a stacked history
        return graph.peak_bytes

    assert peak(20_000) == peak(2_000_000) < 100 * 8 * 1000


GLOBAL = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(N, N))


def heat(a, u, rate):
    system = scipy.sparse.eye_array(len(u)) - rate * (a + a.T) / 2
    for _ in range(2):
        u, info = theirs.cg(system, u, rtol=1e-13)
    twice = theirs.LinearOperator(a.shape, matvec=lambda v: 2 * (GLOBAL @ v))
    return np.sum((u @ a) * (twice @ u)) + a.diagonal().sum() + a.data[0] + a.nnz + info


def test_in_njit():
    compiled, a = ct.njit(heat), scipy.sparse.csr_array(GLOBAL)
    for given in (a, 2 * a):
        assert_close(compiled(given, RIGHT, 0.3), heat(given, RIGHT, 0.3))
    assert compiled.cache_info().traces == 1
    slope = (heat(a, RIGHT, 0.3 + 1e-5) - heat(a, RIGHT, 0.3 - 1e-5)) / 2e-5
    assert_close(ct.jit(ct.grad(compiled, 2))(a, RIGHT, 0.3), slope, 1e-7)


def assemble(weights, b):
    rows, columns, values = [], [], []
    for i in range(len(weights)):
        for j in (i, i, (i + 1) % len(weights)):
            rows.append(i)
            columns.append(j)
            values.append(weights[i] if i == j else 0.0)
    a = scipy.sparse.coo_array((values, (rows, columns)))
    a.sum_duplicates()
    a.eliminate_zeros()
    a.data[0] += 1
    return a, a.nnz, theirs.spsolve(a.tocsr(), b)


@only_in_sweep
def test_assembling_in_njit():
    (a, *found), (b, *expected) = ct.njit(assemble)(WEIGHTS, RIGHT), assemble(WEIGHTS, RIGHT)
    assert_close([a.toarray(), found], [b.toarray(), expected])
    for ours in (a, sparse.diags_array(WEIGHTS[1:], offsets=1)):
        assert_close(ct.njit(lambda a, x: a @ x + a.T @ x)(ours, RIGHT), ours @ RIGHT + RIGHT @ ours)
    with pytest.raises(ct.UnsupportedError, match="changes an object of the caller's"):
        ct.njit(lambda a: a.eliminate_zeros())(b)


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 3)])
def test_factorized_keeps_the_shape_of_the_right_side(shape):
    a, b = np.array([[2.0, 1], [0, 3]]), np.ones(shape)
    assert_close(linalg.factorized(a)(b), np.linalg.solve(a, b))
