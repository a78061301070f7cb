"""Differences of samples, and window functions."""

import math
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import (
    Axes,
    check_choice,
    flattened,
    inexact,
    on_axis,
    one_axis,
    one_size,
    some_axes,
    tensor,
)
from cotan._array.special.bessel import i0
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ops.checks import conform, require_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, result_dtype, where
from cotan._ops.movement import full, move_axis, pad_axis


def _slopes(y: Tensor, spacing: Any, axis: int, edge_order: int) -> Tensor:
    """Those of the parabola through each point and its neighbours."""
    size = shape_of(y)[axis]
    require_size(size - edge_order - 1, f"gradient: axis {axis} of {type_of(y)} needs {edge_order + 1} elements")
    y = move_axis(y, axis, y.ndim - 1)
    if xp.ndim(spacing):
        gaps = xp.diff(conform(inexact(spacing), (size,), "gradient"))
        sides = xp.diff(y) / gaps
        inner = (sides[..., :-1] * gaps[1:] + sides[..., 1:] * gaps[:-1]) / (gaps[1:] + gaps[:-1])
    else:
        gaps = full((sizes.maximum(size - 1, 0),), 1, y.dtype)  # only their ratios count below
        sides, inner = xp.diff(y) / spacing, (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)

    def at_end(last: int, before: int) -> Tensor:
        slope = sides[..., last]
        if edge_order == 2:
            slope = slope + (slope - sides[..., before]) * (gaps[last] / (gaps[last] + gaps[before]))
        return slope[..., None]

    return move_axis(xp.concat([at_end(0, 1), inner, at_end(-1, -2)], -1, dtype=y.dtype), y.ndim - 1, axis)


def gradient(f: Any, /, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes of samples along each axis, by central differences. A spacing is a number, or the coordinates."""
    f = inexact(f)
    axes = some_axes(axis, f, "gradient")
    check_choice(edge_order, (1, 2), "gradient: edge_order")
    if len(spacings) not in (0, 1, len(axes)):
        raise ArgumentError(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes")
    slopes = tuple(_slopes(f, spacing, at, edge_order) for spacing, at in zip((spacings or (1,)) * len(axes), axes))
    return slopes[0] if len(slopes) == 1 else slopes


def ediff1d(x: Any, /, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of neighbours in the flattened `x`, between the values `to_begin` and `to_end`."""
    row = flattened(tensor(x))
    parts = [flattened(tensor(part)) for part in (to_begin, row[1:] - row[:-1], to_end) if part is not None]
    if not all(xp.can_cast(part, row, "same_kind") for part in parts):
        raise DTypeError(f"ediff1d: {row.dtype} cannot hold to_begin or to_end", hint="convert with astype")
    return xp.concat(parts, dtype=row.dtype)


def unwrap(p: Any, /, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Tensor:
    """Phases with whole periods added, so that no step along `axis` is larger than `discont` or half a period."""
    p = tensor(p)
    p, axis = cast(p, result_dtype(p, period)), one_axis(axis, p, "unwrap")
    steps, half = xp.diff(p, axis=axis), period / 2 if p.dtype in INEXACT else period // 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)  # a tie keeps its sign
    corrections = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    size = shape_of(p)[axis]
    return p + pad_axis(xp.cumsum(corrections, axis, p.dtype), axis, 1, size + 1)[on_axis(axis, slice(as_dim(size)))]


def _positions(M: Any) -> Tensor:
    """`M` points from -1 to 1. A single one is at 0."""
    count = sizes.maximum(one_size(M), 0)
    return (2 * iota(count) + as_dim(1 - count)) / as_dim(sizes.maximum(count - 1, 1))


def bartlett(M: Any) -> Tensor:
    """The triangular window of `M` points."""
    return 1 - abs(_positions(M))


def blackman(M: Any) -> Tensor:
    """Blackman's window of `M` points."""
    angles = math.pi * _positions(M)
    return 0.42 + 0.5 * xp.cos(angles) + 0.08 * xp.cos(2 * angles)


def hamming(M: Any) -> Tensor:
    """Hamming's window of `M` points."""
    return 0.54 + 0.46 * xp.cos(math.pi * _positions(M))


def hanning(M: Any) -> Tensor:
    """Hann's window of `M` points."""
    return 0.5 + 0.5 * xp.cos(math.pi * _positions(M))


def kaiser(M: Any, beta: Any) -> Tensor:
    """Kaiser's window of `M` points, which a larger `beta` narrows."""
    positions = _positions(M)
    return i0(beta * xp.sqrt(1 - positions * positions)) / i0(xp.astype(beta, positions.dtype))
