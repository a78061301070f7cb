"""The builtins, `math` and NumPy inside `njit`, against CPython."""

import cmath
import functools
import heapq
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import cotan as ct
from tests.support.cpython import agrees, cases

X, T = np.array([3.0, -1.0, 4.0, 1.5, 0.25, 2.0]), np.arange(24.0).reshape(2, 3, 4)


@cases((0.3, 7), (2.675, 12), (-2.5, 1))
def test_math(x, n):
    p = abs(x)
    rounded = round(x), round(x, 2), math.floor(x), math.ceil(x), int(x), divmod(x, 0.4), math.modf(x), math.frexp(x)
    real = math.log(p, 3), math.hypot(x, n), math.gamma(p), math.ldexp(x, n), math.remainder(n, x), math.pow(p, x)
    whole = math.gcd(n, 18), math.lcm(n, 4), math.comb(n + 9, 5), math.factorial(n), math.isqrt(n), pow(3, n, 11)
    whole += math.gcd(-n), math.lcm(-n)
    z = complex(x, n)
    others = cmath.exp(z), cmath.polar(z), abs(z), z.conjugate().imag, math.fsum([1e16, x, -1e16]), n.bit_length()
    return rounded, real, whole, others, math.isclose(x, 0.3), scipy.special.expit(x), isinstance(x, float)


def test_floats_never_raise():
    results = ct.njit(lambda x: (1.0 / x, math.log(x), math.sqrt(x - 1), 1.0 / 0, (x - 8) ** 0.5))(0.0)
    np.testing.assert_array_equal(results, [np.inf, -np.inf, np.nan, np.inf, np.nan])


def test_ints_wrap_whether_or_not_they_are_known():
    square = ct.njit(lambda n: n * n * n * 16 > 0)
    assert [square(1 << 20), square(1 << 20), square(3), square(1 << 20)] == [False, False, True, False]


VIEWS = [
    lambda t: t[1, ::-1, None, 1:],
    lambda t: t.transpose(2, 0, 1)[::2],
    lambda t: t[1].reshape(2, -1),
    lambda t: t[:, :, ::2].reshape(-1),
    lambda t: t.T.ravel(),
    lambda t: t.T.ravel("F"),
    lambda t: np.moveaxis(t, 0, -1).swapaxes(0, 1),
    lambda t: np.squeeze(np.expand_dims(t[:1], 2)),
    lambda t: np.rot90(np.flip(t, 0)[0]),
    lambda t: np.array_split(t, 3, axis=2)[1],
    lambda t: np.atleast_3d(t[0, 0]),
    lambda t: np.ascontiguousarray(t[0]),
    lambda t: np.ascontiguousarray(t[:, 0]),
    lambda t: t.astype(float, copy=False).real,
    lambda t: t.astype(float),
    lambda t: t[[1, 0]],
    lambda t: t[np.array(1)],
    lambda t: np.linalg.matrix_transpose(t),
    lambda t: np.linalg.diagonal(t),
    lambda t: np.linalg.matrix_power(t[1, :, :3], 1),
    lambda t: np.diff(t, 0),
    lambda t: t.diagonal(1, 1, 2),
    lambda t: np.broadcast_to(t[0, 0], (2, 4)),
]


@pytest.mark.parametrize("view", VIEWS)
def test_what_is_a_view_in_numpy_is_one_here(view):
    def change(t):
        part = view(t)
        t[1, 1] = -1
        before = part.copy()
        if len(part) > 1 or part.ndim > 1:
            part += 100
        return before, part

    agrees(change, (T,))


@pytest.mark.parametrize("grid", [np.ix_, functools.partial(np.meshgrid, copy=False)])
def test_a_write_through_a_grid_of_views_is_refused(grid):
    @ct.njit
    def change(k):
        grid(k)[0][0] = 9

    with pytest.raises(ct.UnsupportedError, match="may be the same one"):
        change(np.arange(3))


@cases((X, 2), (X[:5], 1))
def test_functions_that_write(x, k):
    m, counts = np.zeros((3, 3)), np.zeros(3, int)
    np.fill_diagonal(m, x[:2])
    np.add(m, k, out=m, where=m > 0)
    np.add.at(counts, np.array([0, k, k]), 1)
    np.copyto(m[0], x[:3])
    m.flat[k + 3] = 8
    np.putmask(m, m == 0, x)
    np.put(x, [0, -1], [7, 8])
    x[1:].sort()
    np.cumsum(x, out=x)
    counts[x[:3] > 7] += 2
    return m, counts, x.item(k), m.tolist()


@cases((X, 4), (X[1:], 3))
def test_functions_that_make_arrays(x, n):
    grids = np.mgrid[0:n, 1:3], np.r_[x, 0.0, 1:n], np.indices((2, n)), np.eye(n, k=1), np.arange(1, n, 0.5)
    filled = np.full((n, 1), x[0], np.float32), np.ones_like(x, dtype=bool), np.linspace(0, x[0], n), np.array(x[0])
    found = np.histogram(x, n), np.searchsorted(np.sort(x), 1.5), np.where(x > 1)[0], np.unique(x), np.kaiser(3, 1.0)
    return grids, filled, found, np.linalg.solve(np.eye(n) + 1, x[:n]), np.float32(x[0]) / 3, np.finfo(x.dtype).eps


@cases((X, 1, 2), (X, 2, 3), (X, 0, 6), (X, 1, 3), (X, 4, 5))
def test_a_slice_of_one_element_broadcasts(x, start, stop):
    return x[start:stop] + x


def test_a_length_of_one_that_depends_on_data_does_not_broadcast():
    with pytest.raises(ct.ShapeError):
        ct.njit(lambda x: x[x > 3.5] + x)(X)


@cases((X, np.array([12, 18, 0, -4]), 5), (X[1:], np.array([7, 18, 3]), 1))
def test_functions_that_are_composed_of_others(x, k, n):
    holes = np.where(x > 3.5, np.nan, x)
    nans = np.nanargmax(holes), np.nanargmin(holes), np.nancumsum(holes), np.nancumprod(holes), np.nanprod(holes)
    middles = np.nanmedian(holes), np.nanpercentile(holes, 30), np.partition(x, 2)[2], x[np.argpartition(x, 1)[1]]
    sets = np.intersect1d(k, k[1:] * 1), np.setdiff1d(k, k[:1]), np.union1d(k, -k), np.setxor1d(k, k[:2] + 6)
    windows = np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n), np.geomspace(1, 8.0, n), np.unwrap(3 * x)
    others = (
        np.gcd(k, 6),
        np.lcm(k[0], n),
        np.extract(x > 1, x),
        np.ediff1d(x, 1.0),
        np.resize(x, (n, 2)),
        np.spacing(x),
    )
    slid = np.lib.stride_tricks.sliding_window_view(x[::-1], 3).sum(1)
    return nans, middles, sets, windows, others, slid, np.isreal(x), np.iscomplex(x * 1j)


@cases((X,), (np.arange(20.0) % 7,))
def test_heapq(x):
    heap = [(v, i) for i, v in enumerate(x[:3])]
    heapq.heapify(heap)
    for i in range(3, len(x)):
        heapq.heappush(heap, (x[i], i))
    return heapq.heappushpop(heap, (1.25, 0)), [heapq.heappop(heap)[1] for _ in range(len(x) - 2)], heap


@cases((X + 1j,))
def test_the_parts_of_a_complex_array_are_views(z):
    z.real[1] = 5
    for i in range(len(z)):
        z.imag[i] += i


@cases((X,))
def test_scipy(x):
    m = np.outer(x, x) / 9 + np.eye(len(x))
    solved = scipy.linalg.solve_triangular(m, x, lower=True), scipy.linalg.solve(m, x), scipy.linalg.inv(m)
    return solved, scipy.linalg.det(m), scipy.linalg.expm(m / 9), scipy.special.logsumexp(m, axis=0)


def test_a_write_through_a_reshaped_view_copies_nothing():
    def halve(x):
        pairs = x.reshape(-1, 2)
        for i in range(len(pairs)):
            pairs[i, 0] += pairs.T[1, i]
            x[i] *= 0.5
        return pairs[0, 0]

    compiled = agrees(halve, (np.arange(200.0),), (np.arange(300.0),))
    assert not [buffer for buffer in compiled.explain(np.ones(300)).buffers if (buffer.nbytes or 0) > 999][1:]


@cases((X, 6), (X, 1), (X, 2))
def test_an_integer_argument_of_one_makes_an_axis_that_broadcasts(x, n):
    return np.where(np.arange(n) < 3, x, 0)
