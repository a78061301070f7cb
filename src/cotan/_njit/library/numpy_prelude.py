"""NumPy functions that cotan lacks, each under NumPy's name, in the plain Python that `njit` compiles."""

import math
from typing import Any

import numpy as np


def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a = np.ravel(a)
    if np.ndim(bins) == 0:
        low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
        if not -math.inf < low <= high < math.inf:
            raise ValueError("the range of a histogram must be finite, and must not decrease")
        margin, count = 0.5 * bool(low == high), bins
        edges = np.linspace(low - margin, high + margin, bins + 1).astype(np.result_type(a, 1.0))
        # The quotient is at most one bin out, which the edges settle.
        place = np.clip(np.nan_to_num((a - edges[0]) / (edges[-1] - edges[0]) * count), 0, count - 1).astype(np.int64)
        place = np.clip(place - (a < edges[place]) + (a >= edges[place + 1]), 0, count - 1)
    else:
        edges, count = np.array(bins), len(bins) - 1
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("the bins of a histogram must increase")
        place = np.clip(np.searchsorted(edges, a, side="right") - 1, 0, count - 1)
    is_inside = (a >= edges[0]) & (a <= edges[-1])
    amounts = is_inside.astype(np.int64) if weights is None else np.where(is_inside, np.ravel(weights), 0)
    totals = np.zeros(count, amounts.dtype)
    np.add.at(totals, place, amounts)
    return totals / np.diff(edges) / totals.sum() if density else totals, edges


def gcd(x1: Any, x2: Any) -> Any:
    a, b = np.abs(x1 + 0 * x2), np.abs(x2 + 0 * x1)
    while np.any(b):
        a, b = np.where(b == 0, a, b)[()], (a % np.maximum(b, 1))
    return a


def lcm(x1: Any, x2: Any) -> Any:
    return np.abs(x1 // np.maximum(gcd(x1, x2), 1) * x2)


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """The order within the parts is not defined, so a sorted array is partitioned everywhere."""
    return np.take_along_axis(np.asarray(a), argpartition(a, kth, axis), axis)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    count = np.shape(a)[axis]
    if np.any((np.asarray(kth) >= count) | (np.asarray(kth) < -count)):
        raise ValueError("kth is out of bounds")
    return np.argsort(a, axis)


def _without_nan(a: Any, stand_in: float) -> Any:
    return np.where(np.isnan(a), stand_in, a)


def nanargmax(a: Any, axis: Any = None) -> Any:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return np.argmax(_without_nan(a, -math.inf), axis)


def nanargmin(a: Any, axis: Any = None) -> Any:
    return nanargmax(-1.0 * np.asarray(a), axis)


def nancumsum(a: Any, axis: Any = None) -> Any:
    return np.cumsum(_without_nan(a, 0), axis)


def nancumprod(a: Any, axis: Any = None) -> Any:
    return np.cumprod(_without_nan(a, 1), axis)


def nanprod(a: Any, axis: Any = None) -> Any:
    return np.prod(_without_nan(a, 1), axis)


def nanquantile(a: Any, q: Any, /) -> Any:
    numbers = np.asarray(a)[~np.isnan(a)]
    return np.quantile(numbers, q) if len(numbers) else np.asarray(q) * math.nan


def nanpercentile(a: Any, q: Any, /) -> Any:
    return nanquantile(a, np.asarray(q) / 100)


def nanmedian(a: Any, /) -> Any:
    return nanquantile(a, 0.5)


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = np.unique(ar1)
    return values[np.isin(values, ar2)].astype(np.result_type(values, np.asarray(ar2)))


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return values[~np.isin(values, ar2)]


def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((np.ravel(ar1), np.ravel(ar2))))


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return setdiff1d(union1d(ar1, ar2), intersect1d(ar1, ar2))


def extract(condition: Any, arr: Any) -> Any:
    return np.ravel(arr)[np.flatnonzero(condition)]


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.diff(np.ravel(ary))
    ends = [np.ravel(np.asarray(() if end is None else end, steps.dtype)) for end in (to_begin, to_end)]
    return np.concatenate((ends[0], steps, ends[1]))


def resize(a: Any, new_shape: Any) -> Any:
    out = np.zeros(new_shape, np.asarray(a).dtype)
    return np.take(np.ravel(a), np.arange(out.size), mode="wrap").reshape(out.shape) if np.size(a) else out


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    points = start * np.exp(np.linspace(0.0, np.log(stop / start), num, endpoint))
    if endpoint and num > 1:
        points[-1] = stop
    return points


def unwrap(p: Any, /, *, period: float = 2 * math.pi) -> Any:
    steps = np.diff(p)
    wrapped = (steps + period / 2) % period - period / 2
    wrapped = np.where((wrapped == -period / 2) & (steps > 0), period / 2, wrapped)
    out = np.asarray(p) * 1.0
    out[..., 1:] += np.cumsum(np.where(np.abs(steps) < period / 2, 0, wrapped - steps), -1)
    return out


def _window_positions(count: int) -> Any:
    """From -1 to 1."""
    return np.arange(1 - count, count, 2) / max(count - 1, 1)


def hanning(M: int) -> Any:
    return 0.5 + 0.5 * np.cos(math.pi * _window_positions(M))


def hamming(M: int) -> Any:
    return 0.54 + 0.46 * np.cos(math.pi * _window_positions(M))


def blackman(M: int) -> Any:
    angles = math.pi * _window_positions(M)
    return 0.42 + 0.5 * np.cos(angles) + 0.08 * np.cos(2 * angles)


def bartlett(M: int) -> Any:
    return 1 - np.abs(_window_positions(M))


def iscomplex(x: Any) -> Any:
    return np.not_equal(np.imag(x), 0)


def isreal(x: Any) -> Any:
    return np.equal(np.imag(x), 0)


def spacing(x: Any) -> Any:
    return np.nextafter(x, np.copysign(math.inf, x)) - x
