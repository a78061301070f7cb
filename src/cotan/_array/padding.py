"""`pad`."""

from typing import Any

from cotan._array.arguments import one_length, several, tensor
from cotan._array.creation import progression
from cotan._core.dim import as_dim, is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.elementwise import convert, elementwise, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import Pad, pad_axis, reshape

__all__ = ["pad"]

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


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


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`x` with `(before, after)` elements added to each axis: "constant", "edge", "reflect", "symmetric" or "wrap"."""
    x = tensor(x)
    if mode not in _MODES:
        raise ArgumentError(f"pad: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    widths = [[one_length(width, "pad") for width in pair] for pair in _pairs(pad_width, x, "pad_width")]
    totals = tuple(before + size + after for (before, after), size in zip(widths, shape_of(x)))
    if mode == "constant" and type(constant_values) is int and constant_values == 0:
        return Pad(tuple(before for before, _ in widths), (1,) * x.ndim, totals)(x)
    for axis, (low, high) in enumerate(_pairs(constant_values, x, "constant_values")):
        before, size, total = widths[axis][0], shape_of(x)[axis], totals[axis]
        if total == size:
            continue
        positions = progression(-before, 1, total)
        if mode == "constant":
            positions = reshape(positions, (total,) + (1,) * (x.ndim - axis - 1))
            inner = where(positions < as_dim(size), pad_axis(x, axis, before, total), convert(high, x.dtype))
            x = where(positions < 0, convert(low, x.dtype), inner)
        else:
            require_size(size - sizes.minimum(total, 1), f"pad: mode {mode!r} cannot extend the empty axis {axis}")
            x = Gather(axis)(x, _sources(mode, positions, size))
    return x
