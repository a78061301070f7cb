"""Resampling along one axis at a time, as a few weighted gathers."""

import math

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.shapes import along
from cotan._ir.dtypes import FLOAT32, INEXACT, INT64, DType, arithmetic_dtype
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import insert_axes, reshape, slice_axis
from cotan._ops.reduction import reduce

_ROUNDINGS = {
    "floor": lambda at: elementwise("floor", at),
    "ceil": lambda at: elementwise("ceil", at),
    "round_prefer_floor": lambda at: elementwise("ceil", at - 0.5),
    "round_prefer_ceil": lambda at: elementwise("floor", at + 0.5),
}


def source_positions(transform: str, length: Size, size: Size, scale: float | None, dtype: DType) -> Tensor:
    """Where each of `size` results lies among `length` elements. The transforms have ONNX's names."""
    at, old, new = (cast(x, dtype) for x in (iota(size), size_value(length), size_value(size)))
    up, down = (new, old) if scale is None else (scale, 1.0)
    if transform == "align_corners":
        return at * (old - 1) / where(new > 1, new - 1, 1)
    # Multiplying first keeps whole and half positions exact, so that they round as they should.
    if transform == "asymmetric":
        return at * down / up
    centres = (at + 0.5) * down / up
    if transform == "tf_half_pixel_for_nn":
        return centres
    if transform == "half_pixel":
        return centres - 0.5
    if transform == "pytorch_half_pixel":
        return where(new > 1, centres - 0.5, 0)
    if transform == "half_pixel_symmetric":
        return centres - 0.5 + (old * up - new * down) / (2 * up)
    raise UnsupportedError(f"cotan has no coordinate transform {transform!r}")


def _take(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    last = size_value(shape_of(x)[axis] - 1)
    return Gather(axis)(x, elementwise("maximum", elementwise("minimum", cast(positions, INT64), last), 0))


def nearest(x: Tensor, axis: int, positions: Tensor, rounding: str) -> Tensor:
    return _take(x, axis, _ROUNDINGS[rounding](positions))


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def interpolate(
    x: Tensor, axis: int, positions: Tensor, cubic: float | None = None, stretch: float = 1, inside_only: bool = False
) -> Tensor:
    """Linear interpolation, or with the coefficient `cubic` bicubic, in floats. The edges repeat unless `inside_only`.

    A `stretch` above 1 widens the kernel, against aliasing.
    """
    dtype = arithmetic_dtype(x.dtype) if x.dtype in INEXACT else FLOAT32
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    taps = insert_axes(elementwise("floor", positions), [0]) + constant([[k] for k in range(1 - reach, reach + 1)])
    distance = abs(taps - positions) / stretch
    weights = elementwise("maximum", 1 - distance, 0) if cubic is None else cubic_weight(distance, cubic)
    if inside_only:
        weights = where((taps >= 0) & (taps < size_value(shape_of(x)[axis])), weights, 0)
    if inside_only or stretch != 1:
        weights = weights / reduce("add", weights, [0])
    x, weights = cast(x, dtype), cast(weights, dtype)

    def row(table: Tensor, k: int) -> Tensor:
        return reshape(slice_axis(table, 0, k, 1), shape_of(positions))

    first, *rest = [_take(x, axis, row(taps, k)) * along(row(weights, k), axis, x.ndim) for k in range(2 * reach)]
    return sum(rest, first)
