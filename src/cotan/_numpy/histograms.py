"""Histograms. They are differentiable in the weights, and as densities in the edges."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import check_choice, checked, flattened, in_numpy, one_size, tensor
from cotan._core.dim import as_dim, is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, INEXACT, INT64, arithmetic_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.sizes import Shape
from cotan._ir.source import keeping_roundings
from cotan._numpy.quantiles import nanquantile
from cotan._ops.checks import conform, require_size
from cotan._ops.elementwise import cast, convert, result_dtype, where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import StopGradient, full, insert_axes


class _Bins(NamedTuple):
    edges: Tensor
    is_even: bool

    def holding(self, x: Tensor) -> Tensor:
        """The bin of each value, or -1. The last bin alone has its upper edge."""
        edges, count = StopGradient()(self.edges), self.edges.shape[0] - 1
        low, high = edges[0], edges[-1]
        is_inside = (x >= low) & (x <= high)
        if self.is_even:
            wide = arithmetic_dtype(edges.dtype)
            offset = cast(where(is_inside, StopGradient()(x), low), wide) - cast(low, wide)
            guess = xp.minimum(cast(offset / (cast(high, wide) - cast(low, wide)) * count, INT64), count - 1)
            place = guess - (x < Gather(0)(edges, guess)) + (x >= Gather(0)(edges, guess + 1))  # it may be one out
        else:
            place = xp.searchsorted(edges, x, side="right") - 1
        return where(is_inside, xp.minimum(place, count - 1), -1)


def _doane(x: Tensor, n: Tensor, span: Tensor) -> Tensor:
    skew = xp.nanmean(((x - xp.nanmean(x)) / xp.nanstd(x)) ** 3)
    error = xp.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return where(n > 2, span / (1 + xp.log2(n) + xp.log2(1 + abs(skew) / error)), 0)


def _automatic(*sample: Tensor) -> Tensor:
    return xp.minimum(xp.maximum(_WIDTHS["fd"](*sample), _WIDTHS["sqrt"](*sample) / 2), _WIDTHS["sturges"](*sample))


# The width of a bin, from the values (NaN if out of range), their number and their span.
_WIDTHS: dict[str, Callable[..., Tensor]] = {
    "auto": _automatic,
    "doane": _doane,
    "fd": lambda x, n, span: 2 * xp.diff(nanquantile(x, [0.25, 0.75]))[0] * n ** (-1 / 3),
    "rice": lambda x, n, span: span / (2 * n ** (1 / 3)),
    "scott": lambda x, n, span: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * xp.nanstd(x),
    "sqrt": lambda x, n, span: span / xp.sqrt(n),
    "sturges": lambda x, n, span: span / (xp.log2(n) + 1),
}


def _estimated_count(x: Tensor, rule: str, low: Tensor, high: Tensor, context: str) -> Tensor:
    check_choice(rule, list(_WIDTHS), f"{context}: a rule for the bins")
    is_inside = (x >= low) & (x <= high)
    values = where(is_inside, cast(StopGradient()(x), FLOAT64), math.nan)
    with np.errstate(all="ignore"):
        span = xp.nanmax(values, initial=-math.inf) - xp.nanmin(values, initial=math.inf)
        width = _WIDTHS[rule](values, xp.sum(is_inside, dtype=FLOAT64), span)
        count = xp.ceil((high - low) / (width if x.dtype in INEXACT else xp.maximum(width, 1)))
        return cast(where(width > 0, count, 1), INT64)


def _limits(x: Tensor, range: Any, context: str) -> tuple[Tensor, Tensor]:
    if range is None:
        x, is_empty = cast(x, result_dtype(x, 1.0)), xp.equal(x.size, 0)
        low, high = where(is_empty, 0, xp.min(x, initial=math.inf)), where(is_empty, 1, xp.max(x, initial=-math.inf))
    else:
        low, high = (convert(end, result_dtype(*range, 1.0)) for end in range)
    is_range = xp.isfinite(low) & xp.isfinite(high) & (low <= high)
    low = checked(low, is_range, f"{context}: the range must be finite, and must not fall", "pass range=(low, high)")
    margin = cast(low == high, low.dtype) / 2
    return low - margin, high + margin


def _bins(x: Tensor, bins: Any, range: Any, context: str) -> _Bins:
    if x.dtype.kind == "c":
        raise DTypeError(f"{context}: takes real numbers, not {type_of(x)}")
    if not isinstance(bins, str) and is_sequence(bins):
        edges = tensor(bins)
        if edges.ndim != 1:
            raise ShapeError(f"{context}: the edges must be a vector, not {type_of(edges)}")
        require_size(shape_of(edges)[0] - 1, f"{context}: there are no edges")
        return _Bins(checked(edges, ~(edges[:-1] > edges[1:]), f"{context}: the edges must rise"), False)
    low, high = _limits(x, range, context)
    count = one_size(_estimated_count(x, bins, low, high, context) if isinstance(bins, str) else bins)
    require_size(count - 1, f"{context}: cannot make {{}} bins", count)
    with keeping_roundings():  # a value that lies on an edge stays in its bin when compiled
        edges = xp.linspace(low, high, as_dim(count + 1), dtype=result_dtype(x, *(() if range is None else range), 1.0))
    return _Bins(checked(edges, edges[:-1] < edges[1:], f"{context}: the range is too narrow for so many bins"), True)


def _samples(a: Any, bins: Any, weights: Any, context: str) -> tuple[Tensor, Tensor | None]:
    x = tensor(a)
    x = cast(x, np.dtype("uint8")) if x.dtype == BOOL else x
    if weights is not None and isinstance(bins, str):
        raise DTypeError(f"{context}: the rule {bins!r} takes no weights", hint="pass the number of bins, or the edges")
    return flattened(x), None if weights is None else flattened(conform(tensor(weights), shape_of(x), context))


def _totals(columns: list[Tensor], axes: list[_Bins], weights: Tensor | None) -> Tensor:
    amounts = full((), 1, INT64) if weights is None else weights
    shape: Shape = tuple(sizes.maximum(shape_of(bins.edges)[0] - 1, 0) for bins in axes)
    return scatter(full(shape, 0, amounts.dtype), amounts, [bins.holding(x) for x, bins in zip(columns, axes)], "add")


def _density(totals: Tensor, axes: list[_Bins]) -> Tensor:
    density = totals
    for at, bins in enumerate(axes):
        density = density / insert_axes(cast(xp.diff(bins.edges), FLOAT64), range(1, len(axes) - at))
    return density / xp.sum(totals)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """The edges that `histogram` would use."""
    return _bins(_samples(a, bins, weights, "histogram_bin_edges")[0], bins, range, "histogram_bin_edges").edges


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """How many values, or how much weight, each bin has, and the edges. `bins` is a count, the edges or a rule.

    The rules are NumPy's, without "stone". With a rule, the number of bins depends on the data.
    """
    x, weights = _samples(a, bins, weights, "histogram")
    if type(bins) is int and (found := in_numpy(np.histogram, x, bins, range, density, weights)) is not None:
        return found
    axes = [_bins(x, bins, range, "histogram")]
    totals = _totals([x], axes, weights)
    return _density(totals, axes) if density else totals, axes[0].edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, list[Tensor]]:
    """`histogram` of points, as floats. They are the rows of a matrix, or a list has a vector for each coordinate."""
    context = "histogramdd"
    points = xp.atleast_2d(xp.asarray(sample)).T if isinstance(sample, list | tuple) else tensor(sample)
    if points.ndim not in (1, 2):
        raise ShapeError(f"{context}: takes a matrix of points, not {type_of(points)}")
    columns = [points] if points.ndim == 1 else list(xp.unstack(points, 1))
    each_bins = list(bins) if is_sequence(bins) else [bins] * len(columns)
    each_range = [None] * len(columns) if range is None else list(range)
    if not len(each_bins) == len(each_range) == len(columns):
        raise ArgumentError(f"{context}: bins and range need an entry for each of the {len(columns)} coordinates")
    axes = []
    for x, own_bins, own_range in zip(columns, each_bins, each_range):
        is_own_dtype = own_range is None or is_sequence(own_bins)  # NumPy makes float64 edges of a range
        axes.append(_bins(x if is_own_dtype else cast(x, FLOAT64), own_bins, own_range, context))
    amounts = None if weights is None else conform(convert(weights, FLOAT64), shape_of(points)[:1], context)
    totals = cast(_totals(columns, axes, amounts), FLOAT64)
    return _density(totals, axes) if density else totals, [bins.edges for bins in axes]


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`histogramdd` of the points `(x, y)`, then the edges of each. `bins` is for both, or is a pair."""
    is_pair = is_sequence(bins) and (len(bins) == 2 if isinstance(bins, list | tuple) else xp.shape(bins)[0] == 2)
    totals, edges = histogramdd([x, y], bins if is_pair else [bins, bins], range, density, weights)
    return totals, edges[0], edges[1]
