"""Quantiles. Nine of the methods are from Hyndman and Fan, "Sample quantiles in statistical packages" (1996)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, check_choice, checked, in_numpy, inexact, is_plain, some_axes, tensor
from cotan._array.sampled import between
from cotan._array.statistics import weights_along
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, INT64
from cotan._ir.errors import ArgumentError
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, convert, real_dtype, result_dtype, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, insert_axes, reshape, transpose
from cotan._transforms.api.vmap import vmap

Position = Callable[[Tensor, Tensor], Tensor]  # of the quantile `q` among `n` sorted values, counted from 0

_FEW_PLACES, _SHORT_ROW = 4, 256


def _plotting_position(alpha: float, beta: float) -> Position:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_ELEMENTS: dict[str, Position] = {
    "inverted_cdf": lambda n, q: xp.ceil(n * q) - 1,
    "closest_observation": lambda n, q: xp.rint(n * q) - 1,
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.rint((n - 1) * q),
}
_METHODS: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "averaged_inverted_cdf": lambda n, q: (xp.ceil(n * q) - 1 + xp.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    "midpoint": lambda n, q: (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2,
    **_ELEMENTS,
}


def _as_rows(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A matrix with a row for each result."""
    kept = [at for at in range(x.ndim) if at not in axes]
    lengths = [sizes.product(shape_of(x)[at] for at in group) for group in (kept, axes)]
    return reshape(transpose(x, [*kept, *axes]), lengths)


def _by_weight(rows: Tensor, weights: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted rows, and in each the first place by which the weights reach the shares `q`, a column."""
    weights = checked(weights, weights >= 0, "quantile: a weight is negative or NaN")
    order = xp.argsort(rows)
    totals = xp.cumsum(xp.take_along_axis(where(rows == rows, weights, 0), order), 1)
    whole = xp.max(totals, 1, keepdims=True, initial=0)
    is_valid = ((whole > 0) & (whole < math.inf)) | xp.all(rows != rows, 1, keepdims=True)
    shares = where(checked(totals, is_valid, "quantile: the weights add up to 0 or infinity") == 0, -1, totals / whole)
    return xp.take_along_axis(rows, order), vmap(xp.searchsorted, (0, None), 1)(shares, q[:, 0])


def _quantile(x: Any, q: Any, axis: Axes, method: str, keepdims: bool, weights: Any, skips_nan: bool) -> Tensor:
    check_choice(method, list(_METHODS), "quantile: method")
    if weights is not None and method != "inverted_cdf":
        raise ArgumentError(f"quantile: the method {method!r} takes no weights", hint="pass method='inverted_cdf'")
    x = tensor(x) if method in _ELEMENTS else inexact(x)
    x, axes = x if method in _ELEMENTS else cast(x, result_dtype(x, q)), some_axes(axis, x, "quantile")
    q = tensor(convert(q, FLOAT64))
    shape = (*shape_of(q), *(size for at, size in enumerate(shape_of(x)) if at not in axes))
    shares = checked(xp.reshape(q, (q.size, 1)), (q >= 0) & (q <= 1), "quantile: q must be between 0 and 1")
    rows = _as_rows(x, axes)
    count = xp.count_nonzero(rows == rows, 1) if skips_nan else convert(as_dim(shape_of(rows)[1]), INT64)
    with np.errstate(all="ignore"):
        if weights is None:
            position = xp.clip(_METHODS[method](count, shares), 0, count - 1)
            ordered = _sorted_at(rows, position, count - 1)
        else:
            spread = weights_along(convert(weights, FLOAT64), x, axes, "quantile")
            ordered, position = _by_weight(rows, _as_rows(spread, axes), shares)
        result = _read_at(ordered, position, count - 1, method not in _ELEMENTS)
    result = reshape(result, shape)
    return insert_axes(result, [q.ndim + at for at in axes]) if keepdims else result


def _sorted_at(rows: Tensor, position: Tensor, last: Tensor) -> Tensor:
    """The rows, in order at the places that are read. Only NumPy selects a few quicker than it sorts."""
    if is_plain(rows) and is_plain(position) and position.size <= _FEW_PLACES and rows.shape[1] > _SHORT_ROW:
        below = cast(position, INT64)
        places = xp.concat([below, xp.minimum(below + 1, last), last], None)
        if (found := in_numpy(np.partition, rows, places)) is not None:
            return found
    return xp.sort(rows)


def _read_at(ordered: Tensor, position: Tensor, last: Tensor, interpolates: bool) -> Tensor:
    """The value at a position in each sorted row, or NaN if the row is empty or ends in NaN."""
    row, below = iota(shape_of(ordered)[0]), cast(xp.floor(position), INT64)
    result = Gather(0)(ordered, row, below)
    if interpolates:
        share = cast(position - below, real_dtype(ordered.dtype))
        result = between(result, Gather(0)(ordered, row, xp.minimum(below + 1, last)), share, 1 - share)
    if ordered.dtype not in INEXACT:
        return checked(result, last >= 0, "quantile: there are no elements to choose from")
    top = StopGradient()(Gather(0)(ordered, row, last))
    return where(last < 0, math.nan, where(top != top, top, result))


def _from_percent(q: Any) -> Any:
    return q / 100 if isinstance(q, int | float) else tensor(q) / 100


def quantile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """The values that the fractions `q` of the elements are below, by any of NumPy's methods. The axes of `q` lead."""
    return _quantile(x, q, axis, method, keepdims, weights, False)


def percentile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`quantile`, with `q` in percent."""
    return _quantile(x, _from_percent(q), axis, method, keepdims, weights, False)


def median(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the two middle ones."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


def nanquantile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, method, keepdims, weights, True)


def nanpercentile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return _quantile(x, _from_percent(q), axis, method, keepdims, weights, True)


def nanmedian(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the elements that are not NaN."""
    return nanquantile(x, 0.5, axis, keepdims=keepdims)
