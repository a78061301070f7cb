"""Weighted means, covariances, and reductions that skip NaN."""

import math
from typing import Any, overload

from cotan._array import reductions
from cotan._array.arguments import Axes, checked, inexact, some_axes, tensor
from cotan._array.creation import full_like
from cotan._array.elementwise import clip, conj, floor, real, sqrt
from cotan._array.joining import concat
from cotan._array.matrices import diagonal
from cotan._array.shapes import size, squeeze, with_rank
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INEXACT, as_dtype
from cotan._ir.errors import ShapeError
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast, convert, promote, real_dtype, result_dtype, where
from cotan._ops.movement import broadcast_to, insert_axes, transpose
from cotan._ops.reduction import reduce

__all__ = ["average", "corrcoef", "cov", "nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar"]


def weights_along(weights: Tensor, x: Tensor, axes: tuple[int, ...], context: str) -> Tensor:
    """A weight for each element of `x`, from ones that have its shape or that of its `axes`."""
    if weights.ndim != x.ndim:
        weights = conform(weights, tuple(shape_of(x)[at] for at in axes), context)
        weights = insert_axes(transpose(weights, map(axes.index, sorted(axes))), set(range(x.ndim)) - set(axes))
    return broadcast_to(weights, shape_of(x))


@overload
def average(x: Any, /, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tensor: ...


@overload
def average(
    x: Any, /, axis: Axes = None, weights: Any = None, returned: bool = ..., *, keepdims: bool = False
) -> Any: ...


def average(
    x: Any, /, axis: Axes = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The weighted mean, and if `returned` the sum of the weights. They have the shape of `x`, or of its `axis`."""
    if weights is None:
        mean = reductions.mean(x, axis, keepdims=keepdims)
        return (mean, full_like(mean, size(x, axis))) if returned else mean
    x, weights = map(inexact, promote(x, weights))
    axes = some_axes(axis, x, "average")
    weights = weights_along(weights, x, axes, "average")
    total = reduce("add", weights, axes, keepdims)
    mean = reduce("add", x * weights, axes, keepdims) / total
    return (mean, total) if returned else mean


def _observation_weights(given: Any, rows: Tensor, name: str) -> Tensor:
    weights = conform(convert(given, real_dtype(rows.dtype)), shape_of(rows)[1:], f"cov: {name}")
    is_valid = (weights >= 0) & (weights == floor(weights)) if name == "fweights" else weights >= 0
    problem = f"cov: {name} must be {'counts' if name == 'fweights' else 'at least 0'}"
    return checked(weights, is_valid, problem)


def cov(
    x: Any,
    /,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the rows of `x` and `y`, or of their columns if not `rowvar`.

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    parts = [tensor(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"cov: takes vectors or matrices, not {[type_of(part) for part in parts]}")
    rows = concat([with_rank(part if rowvar else part.T, 2) for part in parts])
    rows = cast(rows, result_dtype(rows, tensor(1.0)) if dtype is None else as_dtype(dtype))
    if ddof is None:
        ddof = 0 if bias else 1
    if fweights is None and aweights is None:
        centred = rows - reductions.mean(rows, 1, keepdims=True)
        return squeeze(centred @ conj(centred).T / as_dim(sizes.maximum(shape_of(rows)[1] - ddof, 0)))
    counts = 1 if fweights is None else _observation_weights(fweights, rows, "fweights")
    shares = 1 if aweights is None else _observation_weights(aweights, rows, "aweights")
    weights = tensor(counts * shares)
    centred, total = rows - average(rows, 1, weights, keepdims=True), reductions.sum(weights)
    freedom = clip(total - ddof * reductions.sum(weights * shares) / total, 0)
    return squeeze(centred @ conj(centred * weights).T / freedom)


def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """`cov`, scaled to correlations."""
    covariance = with_rank(cov(x, y, rowvar, dtype=dtype), 2)
    spread = sqrt(real(diagonal(covariance)))
    scaled = covariance / spread / spread[:, None]
    return squeeze(scaled if scaled.dtype.kind == "c" else clip(scaled, -1, 1))


def without_nan(x: Any, stand_in: float) -> Tensor:
    """`x` with another value for NaN, which keeps it out of gradients."""
    x = tensor(x)
    return where(x == x, x, stand_in) if x.dtype in INEXACT else x


def _counted(x: Any, chosen: Any) -> Tensor:
    x = tensor(x)
    return x == x if chosen is True else (x == x) & convert(chosen, BOOL)


def nansum(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`sum` of the elements that are not NaN."""
    return reductions.sum(without_nan(x, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nanmean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """`mean` of the elements that are not NaN."""
    return reductions.mean(without_nan(x, 0), axis, dtype, keepdims=keepdims, where=_counted(x, where))


def _nan_spread(spread: Any, x: Any, axis: Axes, dtype: Any, chosen: Any, **options: Any) -> Tensor:
    """Unlike `var`, these are NaN wherever there are too few elements."""
    counted = _counted(x, chosen)
    fewer = options["ddof"] if options["correction"] is None else options["correction"]
    has_enough = reductions.count_nonzero(counted, axis, keepdims=options["keepdims"]) > fewer
    return where(has_enough, spread(without_nan(x, 0), axis, dtype, where=counted, **options), math.nan)


def nanvar(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    """`var` of the elements that are not NaN."""
    options = {"ddof": ddof, "keepdims": keepdims, "mean": mean, "correction": correction}
    return _nan_spread(reductions.var, x, axis, dtype, where, **options)


def nanstd(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    """`std` of the elements that are not NaN."""
    options = {"ddof": ddof, "keepdims": keepdims, "mean": mean, "correction": correction}
    return _nan_spread(reductions.std, x, axis, dtype, where, **options)


def _nan_extreme(
    extreme: Any, worst: float, x: Tensor, axis: Axes, keepdims: bool, initial: Any, chosen: Any
) -> Tensor:
    start = None if initial is None else without_nan(convert(initial, x.dtype), worst)
    found = extreme(without_nan(x, worst), axis, keepdims=keepdims, initial=start, where=chosen)
    if x.dtype not in INEXACT:
        return found
    has_numbers = reductions.any(_counted(x, chosen), axis, keepdims=keepdims)
    return where(has_numbers if initial is None else has_numbers | _counted(initial, True), found, math.nan)


def nanmax(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """`max` of the elements that are not NaN."""
    return _nan_extreme(reductions.max, -math.inf, tensor(x), axis, keepdims, initial, where)


def nanmin(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """`min` of the elements that are not NaN."""
    return _nan_extreme(reductions.min, math.inf, tensor(x), axis, keepdims, initial, where)
