"""Products, running totals and positions that skip NaN. The sums and moments are in `_array/statistics.py`."""

import math
from collections.abc import Callable
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, checked, tensor
from cotan._array.statistics import without_nan
from cotan._core.tensor import Tensor


def nanprod(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`prod` of the elements that are not NaN."""
    return xp.prod(without_nan(x, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, where NaN counts as 0."""
    return xp.cumsum(without_nan(x, 0), axis, dtype)


def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumprod`, where NaN counts as 1."""
    return xp.cumprod(without_nan(x, 1), axis, dtype)


def _position(find: Callable[..., Tensor], worst: float, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = find(without_nan(x, worst), axis, keepdims=keepdims)
    return checked(found, xp.any(x == x, axis), f"nan{find.__name__}: a slice has nothing but NaN")


def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax` of the elements that are not NaN."""
    return _position(xp.argmax, -math.inf, tensor(x), axis, keepdims)


def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin` of the elements that are not NaN."""
    return _position(xp.argmin, math.inf, tensor(x), axis, keepdims)
