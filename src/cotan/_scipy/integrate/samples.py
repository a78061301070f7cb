"""Integrals of samples."""

from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import inexact, one_axis
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.errors import ShapeError
from cotan._ops.checks import conform, require_size
from cotan._scipy.solving import require


def _along_last(y: Any, x: Any, dx: Any, axis: int, context: str) -> tuple[Tensor, Tensor]:
    """The samples and the widths between them, with the axis last."""
    y = inexact(y)
    axis = one_axis(axis, y, context)
    require_size(shape_of(y)[axis] - 1, f"{context}: there is no sample")
    moved = xp.moveaxis(y, axis, -1)
    if x is None:
        return moved, xp.broadcast_to(xp.asarray(dx, dtype=xp.result_type(dx, xp.real(y))), (moved.shape[-1] - 1,))
    x = inexact(x)
    if x.ndim not in (1, y.ndim):
        raise ShapeError(f"{context}: x is {type_of(x)} for samples of {type_of(y)}", "give a vector, or y's shape")
    x = x if x.ndim == 1 else xp.moveaxis(x, axis, -1)
    return moved, xp.diff(conform(x, (*shape_of(x)[:-1], shape_of(moved)[-1]), f"{context}: x must be as long as y"))


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral of the samples `y`, taken at the points `x` or `dx` apart, by the trapezoid rule."""
    return xp.trapezoid(y, x, dx, axis)


def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Tensor:
    """The integral up to each sample but the first. With `initial=0`, up to that one too."""
    require(initial is None or initial == 0, "cumulative_trapezoid: initial must be None or 0", "add it to the result")
    y, widths = _along_last(y, x, dx, axis, "cumulative_trapezoid")
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    return xp.moveaxis(xp.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """0 where two samples coincide."""
    return xp.where(b == 0, 0, a / xp.where(b == 0, 1, b))


def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral of a parabola through each three samples. An interval that is left over takes the last three's."""
    y, widths = _along_last(y, x, dx, axis, "simpson")
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    left, right = widths[..., 0:end:2], widths[..., 1:end:2]
    both = left + right
    first, middle, last = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    weighted = (
        (2 - _ratio(right, left)) * first + _ratio(both**2, left * right) * middle + (2 - _ratio(left, right)) * last
    )
    total = xp.sum(both / 6 * weighted, axis=-1)

    # The last interval is under the parabola through the last three samples. Two samples make a trapezoid.
    first, middle, last = xp.unstack(xp.take(y, xp.maximum(count - xp.arange(3, 0, -1), 0), axis=-1), axis=-1)
    padded = xp.concat([xp.zeros((*widths.shape[:-1], 2), dtype=widths.dtype), widths], axis=-1)
    left, right = xp.unstack(padded[..., -2:], axis=-1)
    both = left + right
    weighted = (
        _ratio(2 * right + 3 * left, both) * last
        + _ratio(right + 3 * left, left) * middle
        - _ratio(right, left) * _ratio(right, both) * first
    )
    rest = right * xp.where(xp.asarray(count) == 2, (middle + last) / 2, weighted / 6)
    return total + xp.where(xp.asarray(count % 2) == 0, rest, 0)
