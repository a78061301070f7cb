"""Huber's loss and its smooth relative."""

import math

from cotan._array.special.ufunc import ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import composite, direction_cosine


@ufunc
def huber(delta: Tensor, r: Tensor, /) -> Tensor:
    """`r**2 / 2` up to `abs(r) = delta`, and straight beyond."""
    return where(delta < 0, math.inf, where(abs(r) <= delta, r * (r / 2), delta * (abs(r) - delta / 2)))


def _half_angle_tangent(delta: Tensor, r: Tensor) -> Tensor:
    """`(hypot(delta, r) - delta) / r`, without the cancellation."""
    return direction_cosine(r, delta) / (1 + direction_cosine(delta, r))


def _slope_in_residual(x: Tensor, y: Tensor) -> Tensor:
    """`x * y / hypot(x, y)`, with the cosine that is near 1."""
    return where(abs(y) < x, y * direction_cosine(x, y), x * direction_cosine(y, x))


_positive_pseudo_huber = composite(
    "pseudo_huber",
    lambda x, y: _slope_in_residual(x, y) * (y / (1 + direction_cosine(x, y))),
    lambda x, y: y * direction_cosine(y, x) * _half_angle_tangent(x, y) ** 2,
    _slope_in_residual,
)


@ufunc
def pseudo_huber(delta: Tensor, r: Tensor, /) -> Tensor:
    """`delta * (hypot(delta, r) - delta)`."""
    flat = (delta == 0) | ((delta != delta) & (r == 0))
    return where(delta < 0, math.inf, where(flat, 0, _positive_pseudo_huber(delta, r)))
