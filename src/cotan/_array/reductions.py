"""Sums, extremes, moments and running totals."""

import math
from typing import Any

import numpy as np

from cotan._array.arguments import Axes, along, inexact, some_axes, tensor
from cotan._array.elementwise import conj, isclose, isfinite, real
from cotan._core.dim import as_dim, decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, DType, arithmetic_dtype, as_dtype, identity
from cotan._ir.errors import ArgumentError
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, require_size
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast, convert, elementwise
from cotan._ops.movement import Concat, StopGradient, broadcast_to, full, insert_axes, replaced
from cotan._ops.reduction import ArgReduce, reduce

__all__ = [
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "array_equal", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "logsumexp", "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip

_TOTAL_DTYPES = {"b": INT64, "i": INT64, "u": np.dtype("uint64")}


def _for_totals(x: Tensor, dtype: Any) -> Tensor:
    return cast(x, _TOTAL_DTYPES.get(x.dtype.kind, x.dtype) if dtype is None else as_dtype(dtype))


def _count(x: Tensor, axes: tuple[int, ...]) -> Size:
    return sizes.product([shape_of(x)[axis] for axis in axes])


def _fold(combiner: str, x: Tensor, axes: tuple[int, ...], keepdims: bool, initial: Any, where: Any) -> Tensor:
    if where is not True:
        x = elementwise("where", where, x, convert(identity(combiner, x.dtype), x.dtype))
    result = reduce(combiner, x, axes, keepdims)
    return result if initial is None else elementwise(combiner, result, convert(initial, x.dtype))


def sum(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The sum over `axis`. Bools and small integers are summed in 64 bits."""
    x = _for_totals(tensor(x), dtype)
    return _fold("add", x, some_axes(axis, x, "sum"), keepdims, initial, where)


def prod(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The product over `axis`. Its gradient is right even where elements are zero."""
    x = _for_totals(tensor(x), dtype)
    wide = cast(x, arithmetic_dtype(x.dtype))  # for the running products of its gradient
    return cast(_fold("multiply", wide, some_axes(axis, x, "prod"), keepdims, initial, where), x.dtype)


def _require_elements(x: Tensor, axes: tuple[int, ...], context: str) -> None:
    for axis in axes:
        size = shape_of(x)[axis]
        if type(size) is not int or size == 0:
            require_size(size - 1, f"{context}: axis {axis} of {type_of(x)} has no elements to choose from")


def _extreme(combiner: str, x: Tensor, axis: Axes, keepdims: bool, initial: Any, where: Any) -> Tensor:
    context = combiner[:3]
    axes = some_axes(axis, x, context)
    if initial is None:
        if where is not True:
            raise ArgumentError(f"{context}: where= may leave no elements", hint="pass initial= too")
        _require_elements(x, axes, context)
    return _fold(combiner, x, axes, keepdims, initial, where)


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The largest element along `axis`. Ties share the gradient."""
    return _extreme("maximum", tensor(x), axis, keepdims, initial, where)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The smallest element along `axis`. Ties share the gradient."""
    return _extreme("minimum", tensor(x), axis, keepdims, initial, where)


amax, amin = max, min


def ptp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`max - min`."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether some element along `axis` is not zero."""
    x = cast(tensor(x), BOOL)
    return _fold("maximum", x, some_axes(axis, x, "any"), keepdims, None, where)


def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether no element along `axis` is zero."""
    x = cast(tensor(x), BOOL)
    return _fold("minimum", x, some_axes(axis, x, "all"), keepdims, None, where)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along `axis` are not zero."""
    return sum(cast(tensor(x), BOOL), axis, keepdims=keepdims)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all the elements are equal."""
    a, b = tensor(a1), tensor(a2)
    if a.ndim != b.ndim or False in map(decide_equal, shape_of(a), shape_of(b)):
        return tensor(False)
    b = conform(b, shape_of(a), "array_equal")
    return all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


def _position(combiner: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x, context = tensor(x), f"arg{combiner[:3]}"
    row, at = along(x, axis, context)
    _require_elements(row, (at,), context)
    found = ArgReduce(combiner, at)(row)
    return insert_axes(found, range(x.ndim) if axis is None else [at]) if keepdims else found


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN."""
    return _position("maximum", x, axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN."""
    return _position("minimum", x, axis, keepdims)


def _widened(x: Any, dtype: Any = None) -> tuple[Tensor, DType]:
    """`x` in the dtype that its moments are computed in, and the dtype of the result."""
    x = inexact(x) if dtype is None else cast(tensor(x), as_dtype(dtype))
    return cast(x, arithmetic_dtype(x.dtype)), x.dtype


def _average(x: Tensor, axes: tuple[int, ...], keepdims: bool, where: Any, fewer: Any = 0) -> Tensor:
    """The sum, over the number of its terms less `fewer`."""
    count = as_dim(_count(x, axes))
    if where is not True:
        count = reduce("add", broadcast_to(convert(convert(where, BOOL), INT64), shape_of(x)), axes, keepdims)
    if type(fewer) is not int or fewer:
        count = elementwise("maximum", count - fewer, 0)
    return _fold("add", x, axes, keepdims, None, where) / convert(count, x.dtype)


def mean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """The average over `axis`."""
    x, dtype = _widened(x, dtype)
    return cast(_average(x, some_axes(axis, x, "mean"), keepdims, where), dtype)


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Tensor:
    """The variance over `axis`, dividing by the count less `correction`, which NumPy calls `ddof`."""
    x, dtype = _widened(x, dtype)
    axes = some_axes(axis, x, "var")
    centred = x - (_average(x, axes, True, where) if mean is None else mean)
    spread = _average(real(centred * conj(centred)), axes, keepdims, where, ddof if correction is None else correction)
    return spread if dtype.kind == "c" else cast(spread, dtype)


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Tensor:
    """The square root of `var`. Like a norm, it has gradient 0 where it is 0."""
    x, dtype = _widened(x, dtype)
    variance = var(x, axis, correction=correction, ddof=ddof, keepdims=keepdims, where=where, mean=mean)
    flat = variance == 0
    root = elementwise("where", flat, 0, elementwise("sqrt", variance + flat))
    return root if dtype.kind == "c" else cast(root, dtype)


def logsumexp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Compute `log(sum(exp(x)))` without overflow. Over nothing but `-inf` it is `-inf`, with gradient 0.

    Args:
        x: The exponents.
        axis: The axis or axes to sum over, by default all.
        keepdims: Whether those axes stay, with length 1.

    Returns:
        A tensor of floats.

    Example:
        >>> print(ct.logsumexp([1000.0, 1000.0]).round(3))
        1000.693
    """
    x, dtype = _widened(x)
    axes = some_axes(axis, x, "logsumexp")
    top = reduce("maximum", real(StopGradient()(x)), axes)
    shift = insert_axes(elementwise("where", isfinite(top), top, 0), axes)
    total = reduce("add", elementwise("exp", x - shift), axes)
    # Where every term is 0 the total becomes 1, so that the gradient is 0 and `top` gives the value.
    result = cast(elementwise("log", total + (top == -math.inf)) + top, dtype)
    return insert_axes(result, axes) if keepdims else result


def _running(combiner: str, x: Any, axis: int | None, dtype: Any, include_initial: bool, context: str) -> Tensor:
    x, axis = along(x, axis, context)
    x = _for_totals(x, dtype)
    totals = cast(Cumulative(combiner, axis)(cast(x, arithmetic_dtype(x.dtype))), x.dtype)
    if not include_initial:
        return totals
    return Concat(axis)(full(replaced(shape_of(x), axis, 1), identity(combiner, x.dtype), x.dtype), totals)


def _only_axis(x: Tensor, axis: int | None, context: str) -> int | None:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{context}: {type_of(x)} has several axes", hint="pass axis=")
    return axis


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along `axis`, or by default along all the elements in a row."""
    return _running("add", x, axis, dtype, False, "cumsum")


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running products along `axis`, or by default along all the elements in a row."""
    return _running("multiply", x, axis, dtype, False, "cumprod")


def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running sums along `axis`, after a first 0 if `include_initial`."""
    x, context = tensor(x), "cumulative_sum"
    return _running("add", x, _only_axis(x, axis, context), dtype, include_initial, context)


def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running products along `axis`, after a first 1 if `include_initial`."""
    x, context = tensor(x), "cumulative_prod"
    return _running("multiply", x, _only_axis(x, axis, context), dtype, include_initial, context)
