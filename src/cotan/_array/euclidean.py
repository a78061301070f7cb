"""The root of a sum of squares, which overflow and underflow long before it does."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.dtypes import FLOAT32, FLOAT64, DType
from cotan._ops.elementwise import cast, result_dtype, where
from cotan._ops.functions import imag, maximum, minimum, real, sqrt
from cotan._ops.movement import StopGradient, insert_axes
from cotan._ops.reduction import reduce


def euclidean_norm(parts: Sequence[Tensor], axes: Sequence[int] | None = None) -> Tensor:
    """The norm over `axes` of all `parts` together, in float32 or float64. Its gradient at 0 is 0."""
    parts = [part for x in parts for part in ((real(x), imag(x)) if x.dtype.kind == "c" else (x,))]
    dtype = result_dtype(*parts)
    if may_look_first(parts):
        with np.errstate(over="ignore", under="ignore"):
            total = _sum_of_squares(parts, axes)
        bound = min(safe_magnitude(x.dtype, 2) for x in parts) ** 2
        if ((total._data > 1 / bound) & (total._data < bound)).all():
            return sqrt(total)
    parts = [cast(x, FLOAT64) for x in parts]
    if dtype == FLOAT32:  # float64 holds the square of any float32
        return cast(_root(_sum_of_squares(parts, axes)), dtype)
    leading = functools.reduce(maximum, (reduce("maximum", abs(StopGradient()(x)), axes) for x in parts))
    unit = unit_for(leading, 2)
    scale = insert_axes(1 / unit, axes or ())
    return _root(_sum_of_squares([x * scale for x in parts], axes)) * unit


def may_look_first(parts: Sequence[Tensor]) -> bool:
    """Can a look at the plain sum save the scaling? `detect_nan` would report a NaN in a sum that is thrown away."""
    return all(map(is_concrete, parts)) and state.trace is None and not state.detecting_nan


def safe_magnitude(dtype: DType, order: float) -> float:
    """Between this and its reciprocal, a power of this order and its derivatives stay in range."""
    return 2.0 ** (np.finfo(dtype).maxexp / 4 / max(abs(order), 1))


def unit_for(leading: Tensor, order: float) -> Tensor:
    """What to measure a vector in: its leading element if its powers could overflow or underflow, and otherwise 1."""
    bound, least = safe_magnitude(leading.dtype, order), float(np.finfo(leading.dtype).smallest_normal)
    extreme = ((leading > bound) & (leading < math.inf)) | ((leading < 1 / bound) & (leading > 0))
    return where(extreme, minimum(maximum(leading, least), 1 / least), 1)


def _sum_of_squares(parts: Sequence[Tensor], axes: Sequence[int] | None) -> Tensor:
    first, *rest = (reduce("add", x * x, axes) for x in parts)
    return sum(rest, first)


def _root(total: Tensor) -> Tensor:
    return where(total == 0, 0, sqrt(where(total == 0, 1, total)))
