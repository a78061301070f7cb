"""Weighted means, quantiles, covariances, and reductions that skip NaN."""

import math
from typing import Any

import numpy as np

from cotan._array import reductions
from cotan._array.arguments import Axes, inexact, some_axes, tensor
from cotan._array.elementwise import clip, conj, floor, real, sqrt
from cotan._array.joining import concat
from cotan._array.matrices import diagonal
from cotan._array.sampled import between
from cotan._array.shapes import squeeze, with_rank
from cotan._array.sorting import sort
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, INT64
from cotan._ir.errors import ShapeError
from cotan._ops.checks import Assert, conform
from cotan._ops.elementwise import cast, convert, elementwise, promote, real_dtype, result_dtype, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, broadcast_to, insert_axes, reshape, transpose
from cotan._ops.reduction import reduce

__all__ = [
    "average", "corrcoef", "cov", "median", "nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar", "percentile",
    "quantile",
]  # fmt: skip


def average(x: Any, /, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    """The weighted mean. `weights` has the shape of `x`, or that of its axes `axis`."""
    if weights is None:
        return reductions.mean(x, axis, keepdims=keepdims)
    x, weights = map(inexact, promote(x, weights))
    axes = some_axes(axis, x, "average")
    if weights.ndim != x.ndim:
        weights = conform(weights, tuple(shape_of(x)[at] for at in axes), "average")
        weights = insert_axes(transpose(weights, map(axes.index, sorted(axes))), set(range(x.ndim)) - set(axes))
    weights = broadcast_to(weights, shape_of(x))
    return reduce("add", x * weights, axes, keepdims) / reduce("add", weights, axes, keepdims)


def quantile(x: Any, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The values that the fractions `q` of the elements are below, interpolated linearly. The axes of `q` lead."""
    x = inexact(x)
    dtype, q, axes = result_dtype(x, q), convert(q, FLOAT64), some_axes(axis, x, "quantile")
    q = Assert("value", "quantile: q must be between 0 and 1")(q, reductions.all((q >= 0) & (q <= 1)))
    x = transpose(cast(x, dtype), [*axes, *(at for at in range(x.ndim) if at not in axes)])
    count, rest = sizes.product(shape_of(x)[: len(axes)]), shape_of(x)[len(axes) :]
    ordered, last = sort(reshape(x, (count, *rest)), 0), convert(as_dim(count - 1), INT64)
    below = cast(floor(q * last), INT64)
    share = reshape(cast(q * last - below, real_dtype(dtype)), shape_of(q) + (1,) * len(rest))
    low, high, top = (Gather(0)(ordered, at) for at in (below, elementwise("minimum", below + 1, last), last))
    with np.errstate(all="ignore"):
        result = where(top != top, StopGradient()(top), between(low, high, share, 1 - share))  # a NaN sorts last
    result = where(last < 0, math.nan, result)
    return insert_axes(result, [q.ndim + at for at in axes]) if keepdims else result


def percentile(x: Any, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`quantile`, with `q` in percent."""
    return quantile(x, q / 100 if isinstance(q, (int, float)) else tensor(q) / 100, axis, keepdims=keepdims)


def median(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the two middle ones."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


def cov(x: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    """The covariance matrix of the rows of `x` and `y`, or of their columns if not `rowvar`."""
    parts = [tensor(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"cov: takes vectors or matrices, not {[type_of(part) for part in parts]}")
    rows = concat([with_rank(part if rowvar else part.T, 2) for part in parts])
    rows = cast(rows, result_dtype(rows, tensor(1.0)))
    centred = rows - reductions.mean(rows, 1, keepdims=True)
    if ddof is None:
        ddof = 0 if bias else 1
    freedom = sizes.maximum(shape_of(rows)[1] - ddof, 0)
    return squeeze(centred @ conj(centred).T / as_dim(freedom))


def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Tensor:
    """`cov`, scaled to correlations."""
    covariance = with_rank(cov(x, y, rowvar), 2)
    spread = sqrt(real(diagonal(covariance)))
    scaled = covariance / spread / spread[:, None]
    return squeeze(scaled if scaled.dtype.kind == "c" else clip(scaled, -1, 1))


def _numbers(x: Any) -> tuple[Tensor, Tensor]:
    """`x` with 0 for NaN, which keeps it out of gradients, and where it has numbers."""
    x = tensor(x)
    valid = x == x
    return where(valid, x, convert(0, x.dtype)), valid


def nansum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`sum` of the elements that are not NaN."""
    return reductions.sum(_numbers(x)[0], axis, dtype, keepdims=keepdims)


def nanmean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`mean` of the elements that are not NaN."""
    x, valid = _numbers(x)
    return reductions.mean(x, axis, dtype, keepdims=keepdims, where=valid)


def nanvar(x: Any, /, axis: Axes = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """`var` of the elements that are not NaN."""
    x, valid = _numbers(x)
    return reductions.var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=valid)


def nanstd(x: Any, /, axis: Axes = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """`std` of the elements that are not NaN."""
    x, valid = _numbers(x)
    return reductions.std(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=valid)


def _nan_extreme(extreme: Any, worst: float, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if x.dtype not in INEXACT:
        return extreme(x, axis, keepdims=keepdims)
    found = extreme(where(x == x, x, worst), axis, keepdims=keepdims)
    return where(reductions.any(x == x, axis, keepdims=keepdims), found, math.nan)


def nanmax(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`max` of the elements that are not NaN."""
    return _nan_extreme(reductions.max, -math.inf, tensor(x), axis, keepdims)


def nanmin(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`min` of the elements that are not NaN."""
    return _nan_extreme(reductions.min, math.inf, tensor(x), axis, keepdims)
