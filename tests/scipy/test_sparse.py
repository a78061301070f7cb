"""Sparse matrices, against SciPy's and against the derivatives of dense ones."""

import pickle

import numpy as np
import pytest
import scipy.sparse as theirs
import scipy.sparse.linalg

import cotan as ct
from cotan.scipy import sparse
from tests.support.sweeps import in_sweep
from tests.support.transform_helpers import assert_close, derivatives, eager_and_compiled, interpreted, normal

# Unsorted, with a duplicate and an empty row.
INDICES, INDPTR, SHAPE = np.array([3, 0, 3, 2, 1, 4, 0], np.int32), np.array([0, 3, 3, 5, 7], np.int32), (4, 5)
ROWS, DATA = np.repeat(np.arange(4), np.diff(INDPTR)), normal(7)


def untidy(module, data=DATA, kind="csr_array"):
    return getattr(module, kind)((data, INDICES, INDPTR), shape=SHAPE, copy=True)


def dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x) if isinstance(x, np.matrix) else x


def random(m, n, density, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    values = (10 * rng.random((m, n)) + 1) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)
    return theirs.csr_array((values * (rng.random((m, n)) < density)).astype(dtype))


def operations(sp, a):
    other, x = sp.coo_array(np.triu(normal(4, 5, seed=3))), normal(5, 2)
    return [
        a @ x[:, 0], a @ x, x[:4].T @ a, x[:4, 0] @ a, a.T @ x[:4], a @ a.T, a + other, other - a, a - a, -a / 2,
        a + x[:, 0], 1.5 * a, a.multiply(other), a.multiply(x[:, 0]).copy(), a.multiply(x[:4, :1]).copy(), abs(a),
        a.power(2),
        a.sum(), a.sum(0), a.mean(1), a.diagonal(), a.diagonal(-1), a.diagonal(9), a.trace(1), a.reshape(2, 10),
        a.astype(np.float32), a.tocoo(), a.tocsc(), a.tocsr()[1:, ::2], a.tocsr()[[2, 0], :], a.tocsr()[0, -2],
        a.tocsr()[[0, 1], [3, 3]], sp.kron(a, other), sp.vstack([a, other]), sp.block_diag([a, np.ones((1, 2))]),
        sp.block_array([[a, None], [other, a]]), sp.tril(a), sp.triu(a, 1), sp.kronsum(a @ a.T, sp.eye_array(2)),
    ]  # fmt: skip


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_operations_are_scipys(format, kind):
    found, expected = (operations(sp, untidy(sp, DATA.copy(), kind).asformat(format)) for sp in (sparse, theirs))
    for at, (a, b) in enumerate(zip(found, expected)):
        assert sparse.issparse(a) == theirs.issparse(b) and a.dtype == b.dtype, at
        np.testing.assert_allclose(np.asarray(dense(a)), dense(b), atol=1e-12, err_msg=str(at), strict=True)


@pytest.mark.parametrize("indices_are", ["arguments", *in_sweep("constants")])
def test_operations_compile(indices_are):
    def f(a):
        results = operations(sparse, a if indices_are == "arguments" else untidy(sparse, a.data))
        return results[:7] + results[12:13] if indices_are == "arguments" else results

    for a, b in zip(ct.jit(f)(untidy(theirs)), f(untidy(sparse))):
        assert type(a) is type(b)
        assert_close(dense(a), dense(b))


def test_star_is_the_matrix_product_for_matrices_alone():
    a, x = normal(3, 3), normal(3)
    matrix, array = sparse.csr_matrix(a), sparse.csr_array(a)
    assert_close([matrix * x, x * matrix, dense(matrix**2), dense(matrix * matrix)], [a @ x, x @ a, a @ a, a @ a])
    assert_close([dense(y) for y in (array * x, x * array, array**2, array * array)], [a * x, a * x, a * a, a * a])


def test_constructors_are_scipys():
    def made(sp):
        return [
            sp.diags_array([1.0, [2, 3, 4.0], -1.0], offsets=[-1, 0, 1], shape=(3, 3)), sp.diags_array(DATA),
            sp.diags([DATA[:3], DATA[:2]], [1, -2], shape=(4, 4)), sp.diags_array([1.0, 2.0], offsets=2),
            sp.diags_array(DATA[:2], offsets=3, shape=(2, 6)).T, sp.eye_array(3, 4, k=1), sp.eye(3, k=-3),
            sp.identity(2), sp.diags(list(DATA)),
            sp.spdiags(normal(2, 4), [0, -1], 3, 4), sp.csr_array((2, 3)), sp.csc_array((DATA, (ROWS, INDICES))),
            sp.csr_array((np.arange(4), [0, 1, 0, 9], [0, 1, 3]), shape=(2, 2)), sp.csr_array([[0, 2]], dtype=complex),
            sp.coo_array(([], ([], [])), shape=(0, 2)), sp.csr_array(theirs.lil_array(np.eye(2))),
        ]  # fmt: skip

    for a, b in zip(made(sparse), made(theirs)):
        assert (type(a).__name__, a.shape, a.dtype, a.nnz) == (type(b).__name__, b.shape, b.dtype, b.nnz)
        assert_close([a.toarray(), a.to_scipy().toarray()], [b.toarray()] * 2)
        assert_close(ct.jit(lambda a: a @ ct.ones(a.shape[1]))(a), b @ np.ones(b.shape[1]))


def test_tidying_in_place():
    a, b = untidy(sparse, DATA * (INDICES != 4)), untidy(theirs, DATA * (INDICES != 4)).copy()
    for name in ("sort_indices", "sum_duplicates", "eliminate_zeros"):
        getattr(a, name)(), getattr(b, name)()
        assert_close([a.indices, a.indptr, a.toarray()], [b.indices, b.indptr, b.toarray()])


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int64])
def test_compiled_products_of_long_rows_and_any_width(dtype):
    a, xs = random(600, 70, 0.25, dtype), [(4 * normal(70, *more)).astype(dtype) for more in [(), (3,), (21,)]]
    found = ct.jit(lambda a, xs: [(a @ x, a.T @ (a @ x)) for x in xs])(a, xs)
    for pair, x in zip(found, xs):
        for y, expected in zip(pair, (a @ x, a.T @ (a @ x))):
            assert y.dtype == expected.dtype
            np.testing.assert_allclose(
                y, expected, atol=100 * np.finfo(dtype if dtype is np.float32 else float).eps * abs(expected).max()
            )
    assert_close(sparse.csr_array(a) @ (1j * normal(70)), a @ (1j * normal(70)), 1e-12)


@pytest.mark.parametrize(("run", "scale"), [(interpreted, 1 + 2j), (ct.jit, 1)], ids=["complex", "jit"])
def test_derivatives_in_the_data_and_the_operands(run, scale):
    def loss(build):
        def f(p):
            a = build(p * scale)
            return (
                ct.sum(abs(a.T @ ct.sin(a @ p[:5])) ** 2) + ct.sum(abs(a @ ct.outer(p[2:], ct.arange(11.0))) ** 3) / 999
            )

        return derivatives(f)

    expected = loss(lambda data: ct.zeros(SHAPE, data.dtype).at[ROWS, INDICES].add(data))(DATA)
    assert_close(run(loss(lambda data: untidy(sparse, data)))(DATA), expected)


@eager_and_compiled
def test_a_matrix_is_a_tree_of_its_data(run):
    x = normal(5)

    def step(a):
        return ct.tree.map(lambda w, g: w - g, a, ct.grad(lambda a: (a @ x).sum())(a))

    result = run(lambda a: ct.fori_loop(0, 2, lambda _, a: step(a) * 2, a))(untidy(theirs))
    assert type(result) is sparse.csr_array
    assert_close([result.data, result.indices], [4 * DATA - 6 * x[INDICES], INDICES])
    assert_close(pickle.loads(pickle.dumps(result)).toarray(), result.toarray())


def test_two_arguments_are_one_tree_if_their_patterns_agree():
    add, a = ct.jit(lambda a, b: ct.tree.map(ct.add, a, b)), untidy(theirs)
    assert_close(add(a, a.copy()).data, 2 * DATA)
    with pytest.raises(ValueError, match="differ in pattern"):
        add(a, theirs.csr_array((DATA, INDICES[::-1], INDPTR), shape=SHAPE))


@eager_and_compiled
def test_over_lanes(run):
    datas, xs = normal(3, 7), normal(3, 5)
    matrices = np.stack([untidy(theirs, data).toarray() for data in datas])
    stacked = run(ct.vmap(lambda data: untidy(sparse, data)))(datas)
    assert_close(stacked.toarray(), matrices)
    assert_close(run(ct.vmap(lambda a, x: a @ x))(stacked, xs), np.einsum("bij,bj->bi", matrices, xs))
    assert_close(run(ct.vmap(lambda a, x: a @ x, (None, 0)))(untidy(theirs), xs), xs @ untidy(theirs).toarray().T)
    with pytest.raises(ct.ShapeError, match="through ct.vmap"):
        stacked @ xs[0]


@eager_and_compiled
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dia_matrix", "lil_array", "bsr_array"])
def test_scipys_matrices_are_operands_on_either_side(kind, run):
    def f(a, x):
        scaled = (x[0] * a + a * x[1] - a / x[2]) @ x
        return ct.sum(ct.sin(a @ x) @ a) + ct.sum((a @ x) * scaled) + ct.sum((a + x) * (x - a))

    a, x = getattr(theirs, kind)(untidy(theirs).toarray()), normal(5)
    assert_close(run(ct.grad(lambda x: f(a, x)))(x), ct.grad(lambda x: f(ct.asarray(a.toarray()), x))(x))


def test_one_compilation_serves_every_pattern_and_sees_changes():
    f = ct.jit(lambda a, x: a @ x)
    for seed, (m, n) in enumerate([(5, 7), (9, 4), (30, 12), (8, 8)]):
        a, x = random(m, n, 0.5, seed=seed), normal(n)
        assert_close(f(a, x), a @ x)
        a.indices[:] = a.indices[::-1]
        assert_close(f(a, x), a @ x)
    assert f.cache_info().traces == 2


def test_each_kind_of_row_is_right_and_checks_its_indices():
    # Eight rows go together: of one length, short, long, and the few that remain.
    lengths = np.concatenate([*[[n] * 8 for n in range(11)], [0, 3, 1, 0, 9, 2, 2, 5], np.arange(8) * 7, [4, 0, 6]])
    indptr, x = np.cumsum([0, *lengths]), normal(50)
    indices, data = np.random.default_rng(0).integers(0, 50, indptr[-1]), normal(indptr[-1])
    f = ct.jit(lambda *arrays: sparse.csr_array((data, *arrays), shape=(len(lengths), 50)) @ x)
    for dtype in (np.int32, np.int64):
        arrays = indices.astype(dtype), indptr.astype(dtype)
        assert_close(f(*arrays), theirs.csr_array((data, *arrays), shape=(len(lengths), 50)) @ x)
        for array, bad_values in zip(arrays, [(-1, 50), (-1, len(data) + 1)]):
            for at, good in enumerate(array.copy()):
                array[at] = bad_values[at % 2]
                with pytest.raises(IndexError):
                    f(*arrays)
                array[at] = good


BAD = {
    "past the end": ([0, 5], [0, 1, 2]), "negative": ([-1, 0], [0, 1, 2]), "huge": ([0, 1 << 40], [0, 1, 2]),
    "falling": ([0, 1], [0, 3, 2]), "below zero": ([0, 1], [0, -9, 2]), "late start": ([0, 1], [1, 1, 2]),
    "too long": ([0, 1], [0, 1, 1 << 30]),
}  # fmt: skip


def test_bad_indices_raise():
    def made(indices, indptr):
        return sparse.csr_array((np.ones(2), indices, indptr), shape=(2, 5))

    uses = [
        ct.jit(lambda *arrays: made(*arrays) @ np.ones(5)),
        ct.jit(lambda *arrays: np.ones(2) @ made(*arrays)),
        ct.jit(lambda *arrays: made(*arrays).toarray()),
        made,
    ]
    for arrays in BAD.values():
        for use in uses:
            with pytest.raises(IndexError, match="outside its shape"):
                use(*map(np.array, arrays))
    with pytest.raises(ValueError, match="outside its shape"):
        sparse.coo_array(([1.0], ([2], [0])), shape=(2, 2))
    with pytest.raises(ct.ShapeError, match=r"a sparse \[4, 5\] and \[4\] do not fit"):
        untidy(sparse) @ np.ones(4)


def test_scipys_own_code_takes_our_matrices():
    a = sparse.csr_array(untidy(sparse) @ untidy(sparse).T + sparse.eye_array(4))
    assert theirs.issparse(a) and type(theirs.csr_array(a).data) is np.ndarray
    assert_close(a @ scipy.sparse.linalg.spsolve(a, np.ones(4)), np.ones(4))
    with pytest.raises(ct.TraceError, match="drop its gradient"):
        ct.grad(lambda data: untidy(sparse, data).to_scipy().sum())(DATA)


def test_named_sizes_and_files(tmp_path):
    data, x = ct.placeholder("data", "7", ct.float64), ct.placeholder("x", "5 k", ct.float64)
    ct.Model({"y": untidy(sparse, data) @ x}).save(tmp_path / "product.cotan")
    found = ct.load(tmp_path / "product.cotan")({"data": DATA, "x": normal(5, 3)})["y"]
    assert_close(found, untidy(theirs) @ normal(5, 3))
    band = ct.jit(lambda d: sparse.diags_array([d, -1.0], offsets=[0, 1]), shapes={"d": "n"})
    for n in (2, 6):
        assert_close(band(np.ones(n)).toarray(), np.eye(n) - np.eye(n, k=1))


@pytest.mark.parametrize(("entry", "dtype"), [(True, int), (np.int8(100), float), (0.6, int)])
def test_duplicates_add_up_in_the_dtype_that_is_asked_for(entry, dtype):
    def made(sp):
        arrays = np.full(4, entry), ([0, 0, 1, 0], [1, 1, 0, 1])
        built = [kind(arrays, dtype=dtype) for kind in (sp.csr_array, sp.csc_matrix, sp.coo_array)]
        return [
            *built,
            sp.bmat([[sp.coo_array(arrays)]], "csr", dtype),
            sp.vstack([sp.coo_array(arrays)], "csc", dtype),
        ]

    for a, b in zip(made(sparse), made(theirs), strict=True):
        np.testing.assert_array_equal(np.asarray(a.toarray()), b.toarray(), strict=True)


def test_subscripts_and_zeros_mean_what_they_do_in_scipy():
    def made(sp):
        a = untidy(sp, DATA.copy())
        return [
            a[()],
            a[...],
            a[..., [1]],
            a[[2], ...],
            a[1:, ..., :2],
            a + 0,
            0.0 + a,
            a - 0,
            0 - a,
            sp.csr_matrix(DATA),
        ]

    assert_close([*map(dense, made(sparse))], [*map(dense, made(theirs))])


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix"])
def test_a_block_that_index_arrays_pick_is_sparse(kind):
    keys = [np.ix_([3, 0], [3, 1, 0]), (np.array([[2], [0]]), [1, 3])]
    for key in keys + [([0, 2], 1), (0, [3, 0])] * (kind == "csr_matrix"):
        found, expected = (untidy(sp, DATA.copy(), kind)[key] for sp in (sparse, theirs))
        assert sparse.issparse(found) and found.shape == expected.shape
        assert_close(found.toarray(), expected.toarray())


def test_what_has_no_meaning_is_refused():
    a = untidy(sparse)
    for key in (0, 1, 2), (..., ..., 1):
        with pytest.raises(IndexError, match="has two axes"):
            a[key]
    for compare in lambda: a == 0, lambda: a != a, lambda: a == np.ones(SHAPE):
        with pytest.raises(ct.UnsupportedError, match="no comparisons"):
            compare()
    with pytest.raises(ValueError, match="order must be"):
        a.reshape(2, 10, order="c")
    assert a not in (None, "csr") and a in {a}
