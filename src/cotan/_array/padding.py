"""`pad`."""

from typing import Any

import numpy as np

from cotan._array.arguments import check_choice, one_axis, one_length, several, tensor
from cotan._array.creation import linspace, progression
from cotan._array.shapes import squeeze
from cotan._core.dim import as_dim, is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import ArgumentError
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.elementwise import cast, convert, elementwise, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import Pad, concat, flip, insert_axes, pad_axis, reshape, slice_axis

__all__ = ["pad"]

_COPYING = "edge", "reflect", "symmetric", "wrap"
_STATISTICS = "maximum", "mean", "median", "minimum"
_MODES = "constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS


def _pairs(values: Any, x: Tensor, name: str) -> list[tuple[Any, ...]]:
    """A value for each end of each axis, from any of NumPy's short forms."""
    items = several(values)
    rows = [several(item) for item in items] if any(map(is_sequence, items)) else [items]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ArgumentError(f"pad: {name} must be a number, a (before, after) pair, or a pair per axis of {type_of(x)}")
    return [(row[0], row[-1]) for row in (rows * x.ndim)[: x.ndim]]


def _sources(mode: str, positions: Tensor, size: Size) -> Tensor:
    """The element that each position shows, inside the axis or beyond its ends."""
    if mode == "edge":
        return elementwise("minimum", elementwise("maximum", positions, 0), as_dim(size - 1))
    period = as_dim(sizes.maximum({"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode], 1))
    phase = positions % period
    if mode == "wrap":
        return phase
    return elementwise("minimum", phase, (period - 1 if mode == "symmetric" else period) - phase)


def _odd_reflection(x: Tensor, axis: int, mode: str, positions: Tensor, even: Tensor) -> Tensor:
    """Each mirror image is also turned over about its end, and so adds twice that end or takes it away."""
    size = shape_of(x)[axis]
    positions = insert_axes(positions, range(1, x.ndim - axis))
    image = positions // as_dim(sizes.maximum(size if mode == "symmetric" else size - 1, 1))
    image = where((positions >= 0) & (positions < as_dim(size)), 0, image)
    is_turned = image % 2
    result = where(is_turned, -even, even)
    for times, end in zip((is_turned - image, is_turned + image), _ends(x, axis, 1, 1)):
        result = where(times == 0, result, result + cast(times, x.dtype) * end)
    return result


def _ends(x: Tensor, axis: int, *counts: Size) -> tuple[Tensor, Tensor]:
    size = shape_of(x)[axis]
    first, last = (sizes.minimum(count, size) for count in counts)
    return slice_axis(x, axis, 0, first), slice_axis(x, axis, size - last, last)


def _statistic(mode: str, x: Tensor, axis: int) -> Tensor:
    # Through NumPy, as the median lies in a layer above.
    value = getattr(np, {"maximum": "max", "minimum": "min"}.get(mode, mode))(x, axis, keepdims=True)
    return cast(value if x.dtype in INEXACT or value.dtype == x.dtype else elementwise("rint", value), x.dtype)


def _ramp(end: Any, edge: Tensor, axis: int, width: Size) -> Tensor:
    return linspace(end, squeeze(edge, axis), as_dim(width), endpoint=False, dtype=edge.dtype, axis=axis)


def _widths(pad_width: Any, x: Tensor) -> list[list[Size]]:
    if isinstance(pad_width, dict):
        given = {one_axis(axis, x, "pad"): (several(pair) * 2)[:2] for axis, pair in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    return [[one_length(width, "pad") for width in pair] for pair in _pairs(pad_width, x, "pad_width")]


def pad(
    x: Any,
    /,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    reflect_type: str = "even",
    stat_length: Any = None,
) -> Tensor:
    """`x` with `(before, after)` elements added to each axis, by any of NumPy's named modes. "empty" adds zeros."""
    x = tensor(x)
    check_choice(mode, _MODES, "pad: mode")
    check_choice(reflect_type, ("even", "odd"), "pad: reflect_type")
    widths = _widths(pad_width, x)
    totals = tuple(before + size + after for (before, after), size in zip(widths, shape_of(x)))
    if mode == "empty" or (mode == "constant" and type(constant_values) is int and constant_values == 0):
        return Pad(tuple(before for before, _ in widths), (1,) * x.ndim, totals)(x)
    option = {"constant": constant_values, "linear_ramp": end_values}.get(mode, stat_length)
    for axis, (low, high) in enumerate(_pairs(option, x, f"the option of mode {mode!r}")):
        (before, after), size, total = widths[axis], shape_of(x)[axis], totals[axis]
        if total == size:
            continue
        positions = progression(-before, 1, total)
        if mode != "constant":
            require_size(size - sizes.minimum(total, 1), f"pad: mode {mode!r} cannot extend the empty axis {axis}")
        if mode in _COPYING:
            copied = Gather(axis)(x, _sources(mode, positions, size))
            is_odd = reflect_type == "odd" and mode in ("reflect", "symmetric")
            x = _odd_reflection(x, axis, mode, positions, copied) if is_odd else copied
        elif mode == "linear_ramp":
            first, last = _ends(x, axis, 1, 1)
            x = concat([_ramp(low, first, axis, before), x, flip(_ramp(high, last, axis, after), axis)], axis)
        else:
            if mode in _STATISTICS:
                counts = (size if count is None else one_length(count, "pad") for count in (low, high))
                low, high = (_statistic(mode, part, axis) for part in _ends(x, axis, *counts))
            positions = reshape(positions, (total,) + (1,) * (x.ndim - axis - 1))
            inner = where(positions < as_dim(size), pad_axis(x, axis, before, total), convert(high, x.dtype))
            x = where(positions < 0, convert(low, x.dtype), inner)
    return x
