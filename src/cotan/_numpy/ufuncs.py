"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`. Each takes the ufunc first."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, flattened, in_numpy, integers, one_axis, some_axes, tensor
from cotan._array.dispatch import ufunc_counterpart
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._numpy.support import short_scan
from cotan._numpy.writing import assign, target_of
from cotan._ops.checks import Assert, require_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, convert, result_dtype
from cotan._ops.indexing import Gather
from cotan._ops.movement import broadcast_to, full, insert_axes, move_axis, reshape, transpose
from cotan._transforms.api.control_flow import scan


def _log_sum(x: Tensor, axis: Axes, initial: Any, where: Any) -> Tensor:
    total = xp.logsumexp(x if where is True else xp.where(where, x, -math.inf), axis)
    return total if initial is None else xp.logaddexp(total, convert(initial, total.dtype))


# These are reductions already, which beat a loop over the elements. Each takes `x, axis, initial=, where=`.
_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: lambda x, axis, **options: xp.sum(x, axis, x.dtype, **options),
    np.multiply: lambda x, axis, **options: xp.prod(x, axis, x.dtype, **options),
    np.maximum: xp.max,
    np.minimum: xp.min,
    np.fmax: xp.nanmax,
    np.fmin: xp.nanmin,
    np.logaddexp: _log_sum,
    np.logical_and: lambda x, axis, initial, where: xp.min(x, axis, initial=_or(initial, True), where=where),
    np.logical_or: lambda x, axis, initial, where: xp.max(x, axis, initial=_or(initial, False), where=where),
}
_RUNNING = {np.add: xp.cumsum, np.multiply: xp.cumprod}
_UPDATES = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.minimum: "min", np.maximum: "max"}


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _binary(ufunc: np.ufunc, method: str) -> Callable[[Any, Any], Tensor]:
    if (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise ArgumentError(f"{ufunc.__name__}.{method}: needs an elementwise function of two operands")
    return ufunc_counterpart(ufunc, "__call__")


def _to_fold(ufunc: np.ufunc, array: Any, dtype: Any, method: str) -> Tensor:
    """`array` in the dtype that the ufunc both takes and gives."""
    x, function = tensor(array), _binary(ufunc, method)
    if dtype is not None:
        x = cast(x, as_dtype(dtype))
    elif ufunc in _RUNNING and x.dtype.kind in "biu":
        x = cast(x, np.dtype("uint64" if x.dtype.kind == "u" else "int64"))
    result = function(*[full((0,), 0, x.dtype)] * 2).dtype
    if result == BOOL and x.dtype != BOOL and not ufunc.__name__.startswith("logical"):
        raise DTypeError(f"{ufunc.__name__}.{method}: gives bools, which cannot be folded with {type_of(x)}")
    return cast(x, result)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    /,
    axis: Axes = 0,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """Fold the ufunc over `axis`, from the left."""
    x = _to_fold(ufunc, array, dtype, "reduce")
    axes = some_axes(axis if x.ndim else None, x, f"{ufunc.__name__}.reduce")
    fold = _REDUCTIONS.get(ufunc, lambda *args, **options: _in_turn(ufunc, *args, **options))
    result = fold(x, axes, initial=initial, where=where)
    return insert_axes(result, axes) if keepdims else result


def _in_turn(ufunc: np.ufunc, x: Tensor, axes: tuple[int, ...], initial: Any, where: Any) -> Tensor:
    context, function = f"{ufunc.__name__}.reduce", _binary(ufunc, "reduce")
    if len(axes) > 1 and ufunc.identity is None:
        raise ArgumentError(f"{context}: the order of the elements matters, so it takes one axis, not {axes}")
    if where is not True and initial is None and ufunc.identity is None:
        raise ArgumentError(f"{context}: where= may leave no elements", hint="pass initial= too")
    if initial is None and ufunc.identity is not None:
        initial = cast(tensor(ufunc.identity), x.dtype)  # that of bitwise_and is -1, which must wrap
    if (found := in_numpy(ufunc.reduce, x, axes, x.dtype, initial=initial, where=where)) is not None:
        return found
    kept = [at for at in range(x.ndim) if at not in axes]
    count, rest = sizes.product(shape_of(x)[at] for at in axes), [shape_of(x)[at] for at in kept]

    def rows_of(y: Tensor) -> Tensor:
        return reshape(transpose(broadcast_to(y, shape_of(x)), [*axes, *kept]), (count, *rest))

    def step(total: Tensor, row: Tensor, counts: Tensor | None = None) -> tuple[Tensor, None]:
        return function(total, row) if counts is None else xp.where(counts, function(total, row), total), None

    rows = rows_of(x)
    if initial is None:
        require_size(count - 1, f"{context}: {type_of(x)} has no element to start from")
        return tensor(short_scan(step, Gather(0)(rows, tensor(0)), rows[1:])[0])
    masks = [] if where is True else [rows_of(convert(where, BOOL))]
    return short_scan(step, broadcast_to(convert(initial, x.dtype), rest), rows, *masks)[0]


def accumulate(ufunc: np.ufunc, array: Any, /, axis: int = 0, dtype: Any = None, out: None = None) -> Tensor:
    """What `reduce` has after each element."""
    x, function = _to_fold(ufunc, array, dtype, "accumulate"), _binary(ufunc, "accumulate")
    axis = one_axis(axis, x, f"{ufunc.__name__}.accumulate")
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](x, axis, x.dtype)
    if (found := in_numpy(ufunc.accumulate, x, axis, x.dtype)) is not None:
        return found

    def step(total: Tensor, row: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor]:
        total = xp.where(is_first, row, function(xp.where(is_first, row, total), row))
        return total, total

    rows = move_axis(x, axis, 0)
    start = full(shape_of(rows)[1:], 0, x.dtype)
    return move_axis(short_scan(step, start, rows, iota(shape_of(rows)[0]) == 0)[1], 0, axis)


def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, /, axis: int = 0, dtype: Any = None, out: None = None
) -> Tensor:
    """`reduce` from each index to the next, or to the end. Where the next is no larger, the element at the index."""
    context = f"{ufunc.__name__}.reduceat"
    x, starts = _to_fold(ufunc, array, dtype, "reduceat"), integers(indices, context)
    axis = one_axis(axis, x, context)
    if starts.ndim != 1:
        raise ShapeError(f"{context}: the indices must be a vector, not {type_of(starts)}")
    if (found := in_numpy(ufunc.reduceat, x, starts, axis, x.dtype)) is not None:
        return found
    rows, length = move_axis(x, axis, 0), x.shape[axis]
    starts = Assert("index", f"{context}: an index is out of range")(starts, xp.all((starts >= 0) & (starts < length)))
    stops = xp.maximum(xp.append(starts, length)[1:], starts + 1)

    def segment(_: None, bounds: tuple[Tensor, Tensor]) -> tuple[None, Tensor]:
        start, stop = bounds
        if ufunc in _REDUCTIONS:
            return None, reduce(ufunc, rows[start:stop], 0, x.dtype)
        function = _binary(ufunc, "reduceat")
        return None, scan(lambda total, row: (function(total, row), None), rows[start], rows[start + 1 : stop])[0]

    return move_axis(scan(segment, None, (starts, stops))[1], 0, axis)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    """The ufunc of each element of `a` with each of `b`."""
    if ufunc.nin != 2 or ufunc.signature:
        raise ArgumentError(f"{ufunc.__name__}.outer: needs an elementwise function of two operands")
    a, b = tensor(a), tensor(b)
    return ufunc(insert_axes(a, range(a.ndim, a.ndim + b.ndim)), b, **options)


def _updated_in_numpy(ufunc: np.ufunc, x: np.ndarray, *args: Any) -> np.ndarray:
    ufunc.at(result := np.array(x), *args)
    return result


def _may_narrow_first(ufunc: np.ufunc, dtype: np.dtype, common: np.dtype) -> bool:
    """May the operand take the target's dtype before the ufunc? Integers that wrap keep sums, but lose their order."""
    compares_integers = ufunc in (np.minimum, np.maximum) and dtype.kind in "iu"
    return common == dtype if compares_integers else common.kind == dtype.kind


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    """`a[indices] = ufunc(a[indices], b)` for one index after another, so that repeated ones all count."""
    context, function = f"{ufunc.__name__}.at", ufunc_counterpart(ufunc, "__call__")
    x, operands = target_of(a, context), [] if b is None else [b]
    if (ufunc.nin, ufunc.nout, ufunc.signature) != (1 + len(operands), 1, None):
        raise ArgumentError(f"{context}: needs an elementwise function of {1 + len(operands)} operands")
    if (found := in_numpy(_updated_in_numpy, ufunc, x, indices, *operands)) is not None:
        return assign(a, ..., found, context)
    if ufunc in _UPDATES and _may_narrow_first(ufunc, x.dtype, result_dtype(x, b)):
        return assign(a, ..., getattr(x.at[indices], _UPDATES[ufunc])(b), context)
    places = reshape(iota(type_of(x).size), shape_of(x))[indices]
    columns = [flattened(broadcast_to(convert(y, result_dtype(x, y)), shape_of(places))) for y in operands]

    def step(row: Tensor, items: list[Tensor]) -> tuple[Tensor, None]:
        place, *others = items
        return row.at[place].set(function(row[place], *others)), None

    return assign(a, ..., reshape(scan(step, flattened(x), [flattened(places), *columns])[0], shape_of(x)), context)
