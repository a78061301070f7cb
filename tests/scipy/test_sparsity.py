"""Sparse Jacobians and Hessians: their values are the dense ones, and their patterns are tight and hold everywhere."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import cotan as ct
from cotan._scipy.sparsity import compression
from cotan.scipy import sparse
from tests.support.sweeps import in_sweep, only_in_sweep
from tests.support.transform_helpers import assert_close, eager_and_compiled, interpreted, normal

N = 70  # more than fit in registers, so that loops update in place
PICKS, BAND = np.random.default_rng(0).integers(0, N, (2, N)), np.eye(N) - 2 * np.eye(N, k=3)


@ct.custom_jvp
def ruled(x):
    return ct.stop_gradient(x)


ruled.defjvp(lambda primals, tangents: (ruled(*primals), ct.cos(primals[0]) * ct.roll(tangents[0], 2)))


@ct.njit
def upwind(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] > 0 and i + 1 < len(x):
            out[i] = np.sin(x[i + 1]) * x[i]
        elif i % 2:
            out[i] = np.exp(x[i - 1])
    return out


@ct.njit
def sweeps(x):
    y = x.copy()
    for _ in range(2):
        for i in range(len(y) - 1):
            y[i] = y[i] * y[i + 1]
    return y


def newton(x):
    return ct.while_loop(
        lambda y: abs(y * y - 2 - x * x).max() > 1e-13, lambda y: (y + (2 + x * x) / y) / 2, ct.ones(N)
    )


def counted_while(x):
    return ct.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, ct.sin(s[1]) * ct.roll(s[1], 1)), (0, x))[1]


FUNCTIONS = {
    "stencil": lambda x: ct.diff(ct.pad(x, 1) ** 2, n=2),
    "grid": lambda x: ct.sin(x.reshape(7, 10).T[1:] * x.reshape(7, 10).T[:-1]).sum(axis=0),
    "where": lambda x: ct.where(x > 0, x * x, ct.roll(x, 1) ** 3),
    "masks": lambda x: ct.where(ct.arange(N) % 3 == 0, x * x, (PICKS[0] > 30) * x[::-1] ** 3),
    "indices": lambda x: ct.zeros(N).at[PICKS[0]].add(x[PICKS[1]] * x).at[5:9].set(x[:4] ** 2),
    "constant matrix": lambda x: ct.sin(BAND @ x),
    "sparse matrix": lambda x: ct.sin(scipy.sparse.csr_array(BAND) @ x) * (x @ sparse.csr_array(BAND)),
    "running": lambda x: ct.cumprod(x.reshape(10, 7), axis=1),
    "convolution": lambda x: ct.convolve(x, np.array([1.0, 2, 3]), mode="same") ** 2,
    "solves": lambda x: ct.linalg.solve(x[:40].reshape(10, 2, 2) + 9 * np.eye(2), x[40:60].reshape(10, 2, 1)),
    "transform": lambda x: abs(ct.fft.rfft(x.reshape(10, 7))) ** 2,
    "cond": lambda x: ct.cond(x[0] > 0, ct.sin, lambda x: x[::-1] ** 2, x),
    "scan": lambda x: ct.scan(lambda last, item: (item, last * ct.sin(item)), 1.0, x)[1],
    "while": newton,
    "counted while": counted_while,
    "checkpoint": ct.checkpoint(lambda x: x * ct.roll(x, 1)),
    "rule": ruled,
    "njit branches": upwind,
    "njit nest": sweeps,
}


# Entries that only a product or a conjunction of data and a constant rules out.
SPARE = {"masks": 16, "indices": 8, "njit branches": 1}


def places(matrix):
    return (
        np.asarray(sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).toarray()) > 0
    )


@pytest.mark.parametrize("mode", ["jacfwd", *in_sweep("hessian")])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_pattern_is_that_of_all_points(name, mode):
    transform, f = getattr(ct, mode), FUNCTIONS[name]
    if mode == "hessian":
        f = lambda x: ct.sum(FUNCTIONS[name](x) ** 2)  # noqa: E731
    points = [normal(N), -normal(N), abs(normal(N)), -abs(normal(N))]
    run = ct.jit if name.startswith("njit") else interpreted
    dense = np.reshape([*map(run(transform(f)), points)], (len(points), -1, N))
    found = run(transform(f, sparse=True))(points[0])
    assert type(found) is sparse.csr_array
    assert_close(found.toarray(), dense[0])
    anywhere = np.any([abs(x) > 1e-14 for x in dense], axis=0)
    assert places(found)[anywhere].all()
    if mode == "hessian":  # what never happens together, such as both sides of `where`, is counted as if it did
        first = np.any([abs(np.reshape(x, (-1, N))) > 1e-14 for x in map(run(ct.jacfwd(FUNCTIONS[name])), points)], 0)
        anywhere |= first.T @ first
    assert found.nnz <= anywhere.sum() + SPARE.get(name, 0)


def test_indices_that_come_from_data_may_be_anywhere():
    jacobian = ct.jit(ct.jacfwd(lambda x, at: ct.sort(x[:4]) * x[at], sparse=True))
    for seed in range(2):
        x, at = normal(6, seed=seed), np.array([5, 0, 1, 2 + seed])
        assert_close(jacobian(x, at).toarray(), ct.jacfwd(lambda x, at=at: ct.sort(x[:4]) * x[at])(x))


def test_a_zero_that_may_change_is_an_entry():
    weights = ct.zeros(3)

    def total(weights):
        return ct.jacfwd(lambda x: weights * x * x, sparse=True)(np.arange(3.0)).sum()

    compiled = ct.jit(lambda: total(weights))
    compiled()
    with ct.Tape() as tape:
        tape.watch(weights)
        y = compiled()
    found = [tape.gradient(y, weights), ct.grad(total)(np.zeros(3)), ct.jit(lambda: ct.grad(total)(np.zeros(3)))()]
    assert_close(found, [2 * np.arange(3.0)] * 3)
    assert ct.jacfwd(lambda x: x * x, sparse=True)(np.zeros(3)).nnz == 3


def test_an_array_that_a_loop_changes_is_no_constant():
    @ct.njit
    def f(x):
        scale, total = np.zeros(3), 0.0
        for _ in range(2):
            total += ct.jacfwd(lambda x: scale * x, sparse=True)(x).sum()  # noqa: B023
            scale += 1
        return total

    assert f(np.ones(3)) == 3


def rosenbrock(x):
    return ct.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@only_in_sweep
@eager_and_compiled
def test_it_nests_with_other_transforms(run):
    def through(hessian):
        return lambda xs: (ct.vmap(hessian)(xs), ct.grad(lambda x: ct.sum(hessian(x) ** 2))(xs[0]))

    found = run(through(lambda x: ct.hessian(rosenbrock, sparse=True)(x).toarray()))(normal(3, 6))
    assert_close(found, through(ct.hessian(rosenbrock))(normal(3, 6)))


@pytest.mark.parametrize("transform", [ct.jacfwd, ct.jacrev])
def test_trees_further_results_and_python_branches(transform):
    def f(x, p):
        return {"y": x * p["a"] if p["a"] > 0 else x, "z": x[:2].sum()}, "text"

    args = normal(2, 2).astype(np.float32), {"a": 2.0}
    (found, aux), (expected, _) = (transform(f, (0, 1), True, sparse=flag)(*args) for flag in (True, False))
    assert aux == "text"
    for a, b in zip(ct.tree.leaves(found, sparse.issparse), ct.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert_close(a.toarray(), b.reshape(a.shape), 1e-6)
    z = normal(3) + 1j
    assert_close(transform(lambda z: z * z, holomorphic=True, sparse=True)(z).toarray(), np.diag(2 * z))
    assert transform(lambda x: ct.ones(2), sparse=True)(normal(3)).nnz == 0


def test_an_arrow_takes_few_colours_and_many_take_little_memory(monkeypatch):
    def arrow(x):
        return ct.sum((x[0] * x[1:]) ** 2)

    hessian, x = ct.jit(ct.hessian(arrow, sparse=True)), normal(4000)
    assert hessian(x).nnz == 3 * 4000 - 2 and hessian.explain(x).peak_bytes < 50 * x.nbytes
    assert_close(hessian(x) @ x, ct.jvp(ct.grad(arrow), (x,), (x,))[1])
    monkeypatch.setattr(compression, "_ROOM", 1)
    assert_close(ct.jacfwd(ct.cumsum, sparse=True)(normal(N))[:, :].toarray(), np.tri(N))
    assert_close(ct.jacfwd(lambda x: ct.cumsum(x)[-2:] * 1j, sparse=True)(normal(N)).toarray(), 1j * np.tri(N)[-2:])


def test_the_search_is_linear_for_long_sums_and_long_recurrences():
    n = 100_000

    def total(x):
        return ct.scan(lambda total, item: (total + ct.sin(item), None), 0.0, x)[0]

    def recurrence(p):
        return ct.scan(lambda y, _: (y * p[0] + p[1],) * 2, 0.0, length=n)[1]

    assert_close(ct.jacfwd(total, sparse=True)(np.zeros(n)).data, np.ones(n))
    assert ct.jacfwd(recurrence, sparse=True)(np.array([0.5, 1.0])).nnz == 2 * n


def test_sizes_must_be_numbers():
    hessian = ct.jit(ct.hessian(rosenbrock, sparse=True))
    assert [hessian(np.ones(n)).nnz for n in (4, 5)] == [10, 13]
    with pytest.raises(ct.UnsupportedError, match=r"needs the sizes \[n\] as numbers"):
        ct.jit(ct.hessian(rosenbrock, sparse=True), shapes={"x": "n"})(np.ones(4))


def test_trust_constr_takes_it():
    gradient, hessian = ct.jit(ct.grad(rosenbrock)), ct.jit(ct.hessian(rosenbrock, sparse=True))
    result = scipy.optimize.minimize(ct.jit(rosenbrock), np.zeros(8), jac=gradient, hess=hessian, method="trust-constr")
    assert_close(result.x, np.ones(8), 1e-6)
