"""NumPy's rarer functions at the ends of their ranges, on bad input, and in their cost."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from tests.support.cpython import cases
from tests.support.numerics import eager_and_compiled, noise
from tests.support.systems import IS_WINDOWS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

M = noise(3, 4)
NAN = np.nan


def same(run, f, *args, rtol=0.0):
    """`f` calls NumPy, so on arrays it gives NumPy's own answer."""
    for got, want in zip(ct.tree.leaves(run(f, *args)), ct.tree.leaves(f(*args)), strict=True):
        assert_allclose(got, want, rtol, strict=True)
        assert got.dtype.kind != "f" or np.array_equal(np.signbit(got)[got == 0], np.signbit(want)[got == 0])


def test_importing_cotan_loads_none_of_it():
    program = "import sys, cotan; assert not [name for name in sys.modules if name.startswith('cotan._numpy')]"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_arguments_by_position_mean_what_they_do_in_numpy():
    def f(x):
        return [
            np.std(x, 0, None, None, 1),
            np.sum(x, 1, None, None, True, 2.0),
            np.argsort(x, 0, "stable"),
            np.zeros_like(x, None, "F"),
            np.take(x, [7], 1, None, "wrap"),
            np.quantile(x, 0.4, 1, None, False, "lower", True),
            np.clip(x, 0, 1, np.zeros_like(x)),
            np.less(x, 0.5, dtype=bool),
            np.modf(x, out=(None, np.ones_like(x)), where=x == x),
            np.pad(x, 1, "empty")[1:-1, 1:-1],
            x.max(0, None, True),
            x.argsort(kind="stable"),
            x.astype(np.float32, "C", "same_kind"),
            x.copy(order="F").view(np.int64),
        ]

    same(lambda f, x: ct.tree.map(np.asarray, f(ct.asarray(x))), f, M, rtol=1e-14)
    with pytest.raises(TypeError, match="casting='safe'"):
        np.concatenate([ct.asarray(M)], dtype=int, casting="safe")


@cases((M,))
def test_njit_writes_where_numpy_does(x):
    totals, parts, y = np.zeros((3, 4)), (np.zeros(4), np.zeros(4)), x.copy()
    np.cumsum(x, 0, None, totals)
    np.modf(3 * x[0], *parts)
    np.add.reduce(x, 0, None, y[1])
    np.place(y.T, y.T > 0.5, [1.0, 2.0])
    np.multiply.at(x[::-1, 1], [0, 0], 3)
    return totals, parts, y


def test_njit_refuses_a_write_through_a_view_that_it_copies():
    def f(x):
        np.trim_zeros(x)[0] = 5
        return x.sum()

    with pytest.raises(ct.UnsupportedError, match="after a write"):
        ct.njit(f)(np.array([0.0, 1.0]))


def test_njit_takes_cotans_own_names():
    @ct.njit
    def f(x):
        ct.put(x, [0], 5.0)
        ct.add.at(x, [1, 1], 1.0)
        return ct.r_[ct.maximum.accumulate(x), ct.polynomial.chebyshev.chebval(0.5, x)]

    x = np.zeros(3)
    assert_array_equal(f(x), [5, 5, 5, 6])
    assert_array_equal(x, [5, 2, 0])


@eager_and_compiled
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_parts_of_extreme_floats(run, dtype):
    limits = np.finfo(dtype)
    x = np.array([0, 1, 2, 0.75, limits.max, limits.tiny, 3 * limits.smallest_subnormal, np.inf], dtype)
    powers = np.array([[0], [-1], [-24], [-149], [-1074], [-1075], [1074], [2097], [-2098], [2**31 - 1]], np.int32)

    def parts(x, n):
        mantissa, exponent = np.frexp(x)
        if IS_WINDOWS and isinstance(x, np.ndarray):  # where NumPy gives infinity the exponent -1
            exponent[np.isinf(x)] = 0
        return mantissa, exponent, np.modf(x), np.ldexp(x, n), np.spacing(abs(x))

    same(run, parts, np.append(x, -x), powers)


@eager_and_compiled
def test_the_ends_of_the_integers(run):
    x, y = np.array([-128, 127, 0, -128, 96], np.int8), np.array([2**64 - 1, 0, 2**63 + 2], np.uint64)
    same(
        run,
        lambda *xs: [(np.gcd(x, x[::-1]), np.lcm(x, 3), np.bitwise_count(x), np.bitwise_and.reduce(x)) for x in xs],
        x,
        y,
    )


SHAPES_OF_DATA = {
    "noise": lambda n: noise(n),
    "falling": lambda n: -np.arange(n, dtype=float),
    "equal": lambda n: np.zeros(n),
    "ties": lambda n: np.arange(n) % 3 * 1.0,
    "holes": lambda n: np.resize([NAN, -np.inf, 1, -NAN, np.inf, -0.0, 0, -1], n),
}


def test_partition_is_right_and_the_same_however_it_is_run():
    compiled = ct.jit(lambda x, kth: ct.argpartition(x, kth), shapes={"x": "rows n"})
    for n in (200, 257, 200_000):  # at which a quadratic method would not end
        x, kth = np.stack([make(n) for make in SHAPES_OF_DATA.values()]), np.array([n // 2, 0, -1, 7, 7, n // 3])
        order = np.asarray(ct.argpartition(x, kth))
        assert_array_equal(compiled(x, kth), order)
        assert (np.sort(order) == np.arange(n)).all()
        for got, want in zip(
            *(np.split(y, np.sort(kth % n), 1) for y in (np.take_along_axis(x, order, 1), np.sort(x)))
        ):
            assert_array_equal(np.sort(got), want)
    wide = np.array([0, 2**64 - 1, 2**63, 5] * 100, np.uint64)
    assert_array_equal(ct.partition(wide, [0, 199, 200, 399])[[0, 199, 200, 399]], np.sort(wide[:4]))


@eager_and_compiled
def test_values_on_the_edges_of_bins_stay_where_numpy_puts_them(run):
    def f(x):
        return [np.histogram(x, bins, (-1.3, 5.7)) for bins in (7, 35, 70)], np.histogram(x[:1]), np.histogram(x[:0])

    same(run, f, np.append(np.linspace(-1.3, 5.7, 71), [NAN, np.inf, -9]))


@eager_and_compiled
def test_nan_spreads_as_in_numpy(run):
    def f(x):
        middles = np.nanmedian(x, 1), np.quantile(x, 0.1, 1, method="nearest"), np.nanquantile(x, [0, 1], 1)
        running = np.maximum.accumulate(x, 1), np.fmin.accumulate(x, 1), np.fmax.reduce(x, 1), np.gradient(x, axis=1)
        return middles, running, np.nanvar(x, 1, ddof=3), np.unique(x, axis=0), np.setxor1d(x[0], x[2])

    same(run, f, np.array([[1, NAN, 3, 2], [NAN] * 4, [4, 2, 8, 1], [1, NAN, 3, 2]]), rtol=1e-14)


@eager_and_compiled
def test_quantiles_of_long_rows(run):
    x = noise(2, 1000)
    x[0, ::7] = NAN
    same(run, lambda x: (np.median(x, 1), np.nanquantile(x, [0.1, 1], 1), np.nanmedian(x[0] * NAN)), x, rtol=1e-14)


def test_a_nan_that_is_skipped_stays_out_of_gradients():
    x = np.array([1, NAN, 3, 2.5])
    assert_array_equal(ct.grad(ct.nanmedian)(x), [0, 0, 0, 1])
    assert_array_equal(ct.grad(ct.nanprod)(x), [7.5, 0, 2.5, 3])
    assert_array_equal(ct.grad(lambda x: np.fmax.accumulate(x).sum())(x), [2, 0, 2, 0])
    roots = ct.grad(lambda x: np.piecewise(x, [x > 0], [np.sqrt, lambda v: v]).sum())
    assert_array_equal(ct.jit(roots)(np.array([-1.0, 4.0])), [1, 0.25])


def test_a_leading_zero_has_its_gradient():
    assert_array_equal(ct.grad(lambda p: np.polyval(np.polymul(p, [1.0, 1.0]), 2.0))(np.zeros(2)), [6, 3])
    assert_allclose(ct.roots([0.0, 1, -2]), [2])


@eager_and_compiled
@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: np.partition(x, 4), ValueError),
        (lambda x: np.nanargmax(x * NAN), ValueError),
        (lambda x: np.histogram(x * NAN), ValueError),
        (lambda x: np.histogram(x, x[0]), ValueError),
        (lambda x: np.choose(np.argmax(x, 1) + 3, x.T[:2]), ValueError),
        (lambda x: np.unravel_index(np.argmax(x) + 12, x.shape), ValueError),
        (lambda x: np.quantile(x, 0.5, weights=x, method="inverted_cdf"), ValueError),
        (lambda x: np.subtract.reduce(x, None), ValueError),
        (lambda x: np.add.reduceat(x, [0, 3]), IndexError),
        (lambda x: np.insert(x, 13, 0), IndexError),
        (lambda x: np.delete(x, 12), IndexError),
    ],
)
def test_what_numpy_refuses_is_refused(run, call, error):
    with pytest.raises(error):
        call(M)
    with pytest.raises(error, match="test_corners.py") as caught:
        run(call, M)
    assert isinstance(caught.value, ct.Error)


def test_writers_keep_the_rules_of_assignment():
    x = ct.zeros((2, 3))
    x.flat[1::2] = [1, 2]
    assert x.tolist() == [[0, 1, 0], [2, 0, 1]] and [float(v) for v in x.flat][3] == 2 and len(x.flat) == 6
    with pytest.raises(ct.TraceError, match="would not change"):
        x[0].sort()
    windows = ct.sliding_window_view(x, 2, 1)
    np.put(x, 0, 7)
    with pytest.warns(ct.AliasWarning):
        windows.sum()
    for write in (np.put, np.add.at):
        with pytest.raises(ct.TraceError, match="drop its gradient"):
            ct.grad(lambda v, write=write: (write(np.zeros(2), [0], v), v)[1])(1.0)


def test_a_model_of_them_is_saved(tmp_path):
    x = ct.placeholder("x", "n")
    draws = ct.random.gamma(ct.random.key(0), abs(x))
    outputs = {"middle": ct.partition(x, 3)[3], "counts": ct.histogram(x)[0], "tops": np.maximum.accumulate(x)}
    model = ct.Model({**outputs, "sums": np.add.reduceat(x, [0, 9]), "slopes": ct.gradients(draws.sum(), [x])[0]})
    model.save(tmp_path / "model.cotan")
    given = {"x": noise(300)}
    found = ct.load(tmp_path / "model.cotan")(given)
    ct.tree.map(assert_allclose, found, model(given))
    assert found["middle"] == np.sort(given["x"])[3] and ct.all(found["slopes"] * given["x"] > 0)


def test_uncompiled_apply_along_axis_may_branch():
    slope = ct.grad(lambda x: np.apply_along_axis(lambda v: v.sum() if v[0] > 0 else v[1], 1, x).sum())
    assert_array_equal(slope(np.array([[1.0, 2], [-1, 2]])), [[1, 1], [0, 1]])


def test_windows_take_no_memory():
    x = np.ones(100_000)
    assert np.shares_memory(ct.sliding_window_view(t := ct.asarray(x), 1000), t)
    loss = ct.jit(ct.value_and_grad(lambda x: (ct.sliding_window_view(x, 1000).sum(-1) ** 2).sum()))
    assert loss.explain(x).peak_bytes < 5 * x.nbytes


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_the_gradient_of_reduceat_is_linear_in_time(ufunc):
    x = np.arange(2_000_000.0)  # a pass over it for each segment would not end
    slope = ct.jit(ct.grad(lambda x, starts: ufunc.reduceat(x, starts).sum()))(x, np.arange(0, len(x), 4))
    assert_array_equal(slope, np.resize([1.0] if ufunc is np.add else [0.0, 0, 0, 1], len(x)))


def test_a_narrow_integer_spacing_does_not_wrap():
    assert_allclose(ct.gradient(M, np.uint8(200), axis=1), np.gradient(M, 200, axis=1))


@pytest.mark.parametrize("shapes", [None, {"a": "n", "b": "m"}])
def test_a_product_of_series_keeps_its_digits_whichever_is_longer(shapes):
    long, short = np.sin(np.arange(30.0)), np.cos(np.arange(4.0))
    product = ct.jit(lambda a, b: ct.polynomial.hermite.hermmul(a, b), shapes=shapes)
    for operands in (long, short), (short, long):
        np.testing.assert_allclose(product(*operands), np.polynomial.hermite.hermmul(*operands), rtol=1e-12)
