"""Sums of many half-precision terms keep growing: they are taken in float32 and rounded once."""

import ml_dtypes
import numpy as np
import pytest

import cotan as ct

N = 2560  # both formats hold it exactly, and a running sum of ones stops below it in either
SAME = np.zeros(N, int)
HALVES = pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16], ids=["bfloat16", "float16"])
MODES = pytest.mark.parametrize("wrap", [lambda f: f, ct.jit], ids=["eager", "jit"])


def slope(f, shape=(2,)):
    """Of `f(w).sum()` in the first element of `w`, as a function of N ones in the dtype to test."""
    return lambda x: ct.grad(lambda w: f(w).sum())(ct.ones(shape, x.dtype)).ravel()[0]


def overlapping(x):
    return ct.kernel("Y[i + j] += X[i] * X[j]")(X=x, sizes={"Y": (2 * N - 1,)})[N - 1]


SUMS = {
    "segment_sum": lambda x: ct.segment_sum(x, SAME, 1)[0],
    "segment_sum of unknown length": lambda x: ct.segment_sum(x, SAME)[0],
    "at.add": lambda x: ct.zeros(2, x.dtype).at[SAME].add(x)[0],
    "at.subtract": lambda x: -ct.zeros((2, 3), x.dtype).at[SAME, SAME].subtract(x)[0, 0],
    "vmap of at.add": lambda x: ct.vmap(lambda i: ct.zeros(2, x.dtype).at[i].add(x))(np.stack([SAME, SAME]))[1, 0],
    "cumsum": lambda x: ct.cumsum(x)[-1],
    "dot": lambda x: ct.dot(x, x),
    "trapezoid": lambda x: ct.trapezoid(ct.concat([x, x[:1]])),
    "convolve": lambda x: ct.convolve(x, x, "valid")[0],
    "avg_pool": lambda x: ct.nn.avg_pool(x[None, None], N)[0, 0, 0] * N,
    "kernel sum": lambda x: ct.kernel("s += X[i]")(X=x),
    "kernel scatter": lambda x: ct.kernel("H[ids[i]] += w[i]", sizes={"H": (2,)})(ids=SAME, w=x)[0],
    "kernel overlap": overlapping,
    "gradient of a gather": slope(lambda w: w[SAME]),
    "gradient of an embedding": slope(lambda w: ct.take(w, SAME.reshape(40, -1), axis=0), (3, 4)),
    "gradient of take_along_axis": slope(lambda w: ct.take_along_axis(w, SAME[None], 1), (1, 2)),
    "gradient of a lookup in a kernel": slope(lambda w: ct.kernel("Y[i] = T[ids[i]]")(T=w, ids=SAME)),
    "gradient of a mapped lookup": slope(lambda w: ct.vmap(lambda i: w[i])(SAME)),
    "gradient of a broadcast": slope(lambda w: ct.broadcast_to(w, (N, 2))),
    "gradient of repeat": slope(lambda w: ct.repeat(w, np.array([N, 1]))),
    "gradient of edge padding": slope(lambda w: ct.pad(w, (N - 1, 0), "edge")),
    "gradient of cumsum": slope(lambda w: ct.cumsum(w - 1), (N,)),
    "gradient of max_pool": slope(lambda w: ct.nn.max_pool(w[None, None], N, 1, N - 1), (1,)),
}


@HALVES
@MODES
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_reaches_its_total(name, wrap, dtype):
    total = wrap(SUMS[name])(np.ones(N, dtype))
    assert (total.dtype, float(total)) == (dtype, N)


@HALVES
def test_a_tensor_that_is_used_many_times_gets_its_whole_gradient(dtype):
    def many_uses(w):
        w = w * 1
        return ct.stack([w for _ in range(N)])

    total = slope(many_uses)(np.ones(1, dtype))
    assert (total.dtype, float(total)) == (dtype, N)


def test_many_uses_under_jit():
    total = ct.jit(slope(lambda w: ct.stack([w] * 320)))(np.ones(1, ml_dtypes.bfloat16))
    assert float(total) == 320


@MODES
@pytest.mark.parametrize(("method", "ufunc"), [("add", np.add), ("multiply", np.multiply)])
@pytest.mark.parametrize("rows", [4, 4000], ids=["small table", "large table"])
def test_a_scatter_rounds_each_element_once(rows, method, ufunc, wrap):
    random = np.random.default_rng(0)
    table = random.normal(size=(2, rows, 3, 2)).astype(ml_dtypes.bfloat16)
    key = slice(None), random.integers(0, 3, (10, 1)), random.integers(-3, 3, 8)
    values = random.uniform(0.5, 1.5, (2, 10, 8, 2)).astype(table.dtype)
    expected = table.astype(np.float32)
    ufunc.at(expected, key, values.astype(np.float32))
    update = wrap(lambda x, i, j, v: getattr(ct.asarray(x).at[:, i, j], method)(v))
    np.testing.assert_array_equal(update(table, *key[1:], values), expected.astype(table.dtype))


def test_a_few_updates_do_not_widen_a_large_table():
    table, ids = np.zeros((10_000, 8), np.float16), np.zeros(5, int)
    plan = ct.jit(lambda x, ids: x.at[ids].add(1)).explain(table, ids)
    assert "float32[10000, 8]" not in str(plan.graph)
    assert "float16[10000, 8]" in str(plan.graph)


@HALVES
@MODES
def test_the_gradient_of_a_long_product(wrap, dtype):
    x = np.full(200, 1 + 2.0**-7, dtype)
    np.testing.assert_allclose(np.asarray(wrap(ct.grad(ct.prod))(x), float), (1 + 2.0**-7) ** 199, rtol=2.0**-8)


@MODES
def test_many_ties_share_a_gradient(wrap):
    shares = wrap(ct.grad(ct.max))(np.zeros(2**17, np.float16))
    assert np.asarray(shares, float).sum() == 1


@pytest.mark.parametrize(("dtype", "steps"), [("bfloat16", 1024), ("float16", 4096)])
@pytest.mark.parametrize(
    "loop",
    [
        lambda use, n: ct.scan(lambda c, _: (c, use()), 0, length=n)[1].sum(),
        lambda use, n: ct.scan(lambda c, _: (c + use(), None), np.float32(0), length=n, checkpoints=8)[0],
        lambda use, n: ct.while_loop(lambda c: c < n, lambda c: c + use(), np.float32(0)),
        lambda use, n: ct.fori_loop(0, n, lambda i, c: ct.cond(i >= 0, lambda: c + use(), lambda: c), np.float32(0)),
        lambda use, n: ct.fori_loop(
            0, n // 2, lambda i, c: ct.fori_loop(0, 2, lambda j, c: c + use(), c), np.float32(0)
        ),
    ],
    ids=["scan", "checkpoints", "while", "branch", "nested"],
)
def test_a_weight_that_a_loop_captures_gets_its_whole_gradient(loop, dtype, steps):
    def f(small, large):
        return loop(lambda: ((small.sum() + large[3]) / 2).astype("float32"), steps)

    small, large = ct.jit(ct.grad(f, (0, 1)))(ct.ones(1, dtype=dtype), ct.ones(1000, dtype=dtype))
    assert small.dtype == large.dtype == ct.ones(1, dtype=dtype).dtype
    assert float(small[0]) == float(large[3]) == steps / 2
