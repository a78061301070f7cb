"""The slopes of a cubic spline, from a tridiagonal system (de Boor, A Practical Guide to Splines, chapter IV)."""

from typing import Any, NamedTuple

from cotan._array.arguments import tensor
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError
from cotan._ir.sizes import Size
from cotan._linalg.banded import SolveBanded
from cotan._linalg.matrices import columns_of, rows_of
from cotan._ops.creation import size_value
from cotan._ops.elementwise import cast, promote, where
from cotan._ops.movement import broadcast_to, concat, pad_axis, reshape

_NAMED = {"not-a-knot": (0, 0.0), "clamped": (1, 0.0), "natural": (2, 0.0)}


def end_conditions(bc_type: Any) -> list[tuple[int, Any]] | None:
    """The order and value of a derivative at each end, where order 0 stands for not-a-knot. None if periodic."""
    if isinstance(bc_type, str) and bc_type == "periodic":
        return None
    pair = [bc_type] * 2 if isinstance(bc_type, str) else list(bc_type)
    ends = [_NAMED.get(end) if isinstance(end, str) else _given_derivative(end) for end in pair]
    if len(ends) != 2 or any(end is None for end in ends):
        hint = 'use "periodic", or for each end "not-a-knot", "clamped", "natural", (1, slope) or (2, curvature)'
        raise ArgumentError(f"CubicSpline: bc_type cannot be {bc_type!r}", hint)
    return [end for end in ends if end is not None]


def _given_derivative(end: Any) -> tuple[int, Any] | None:
    return (int(end[0]), end[1]) if isinstance(end, tuple | list) and len(end) == 2 and end[0] in (1, 2) else None


class _Equation(NamedTuple):
    """`own * slope + next * next_slope = value`, for the slopes at an end knot and at the one beside it."""

    own: Tensor
    next: Tensor
    value: Tensor


def _end_row(ends: list[tuple[int, Any]], end: int, widths: Tensor, secants: Tensor, item: list[Size]) -> _Equation:
    pieces, (order, given) = shape_of(widths)[0], ends[end]
    places = [pieces - 1 - at if end else at for at in (0, sizes.minimum(1, pieces - 1))]
    (width, inner_width), (secant, inner_secant) = ([rows_of(x, at) for at in places] for x in (widths, secants))
    if order:
        value = reshape(broadcast_to(tensor(given), item), shape_of(secant))
        if order == 1:
            return _Equation(width, 0 * width, width * value)
        return _Equation(2 * width, width, width * (3 * secant + (0.5 if end else -0.5) * width * value))
    both = width + inner_width
    row = inner_width, both, ((width + 2 * both) * inner_width * secant + width * width * inner_secant) / both
    # With too few knots to leave one out, the end piece is a parabola, or has the slope of its chord.
    is_parabola = (size_value(pieces) == 2) & (ends[1 - end][0] == 0)
    parabola, line = (width, width, 2 * width * secant), (width, 0 * width, width * secant)
    choices = zip(line, parabola, row)
    return _Equation(*(where(size_value(pieces) == 1, a, where(is_parabola, b, c)) for a, b, c in choices))


def _inner_rows(widths: Tensor, secants: Tensor) -> tuple[Tensor, Tensor]:
    """The second derivative is continuous at each inner knot."""
    count = shape_of(widths)[0] - 1
    (before, after), (left, right) = ([rows_of(x, start, count) for start in (0, 1)] for x in (widths, secants))
    return concat([after, 2 * (before + after), before], 1), 3 * (after * left + before * right)


def _solved(band: Tensor, values: Tensor, start: _Equation, end: _Equation) -> Tensor:
    first, last = pad_axis(concat([*start[:2]], 1), 1, 1, 3), pad_axis(concat([end.next, end.own], 1), 1, 0, 3)
    values = concat(promote(start.value, values, end.value), 0)
    return SolveBanded(1, 1, lenient=True)(cast(concat([first, band, last], 0), values.dtype), values)


def slopes_at_knots(ends: list[tuple[int, Any]] | None, widths: Tensor, secants: Tensor, item: list[Size]) -> Tensor:
    """`widths` and `secants` have a row for each piece. `item` is the shape of a value, which a row holds flat."""
    if ends is None:
        return _periodic_slopes(widths, secants)
    return _solved(*_inner_rows(widths, secants), *(_end_row(ends, end, widths, secants, item) for end in (0, 1)))


def _periodic_slopes(widths: Tensor, secants: Tensor) -> Tensor:
    """Those of the spline with level ends, plus a multiple of those that a slope of 1 at both ends would add."""
    (band, values), (pieces, columns) = _inner_rows(widths, secants), shape_of(secants)
    (first, last), (left, right) = ([rows_of(x, at) for at in (0, pieces - 1)] for x in (widths, secants))
    ends = [_Equation(width, 0 * width, pad_axis(width, 1, columns, columns + 1)) for width in (first, last)]
    both = _solved(band, pad_axis(values, 1, 0, columns + 1), *ends)
    level, unit = columns_of(both, 0, columns), columns_of(both, columns)

    def across_seam(slopes: Tensor) -> Tensor:
        return first * rows_of(slopes, pieces - 1) + 2 * (first + last) * rows_of(slopes, 0) + last * rows_of(slopes, 1)

    return level + unit * ((3 * (first * right + last * left) - across_seam(level)) / across_seam(unit))
