"""The conversions that a function's signatures and `locals=` declare."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._ir.dtypes import INT64
from cotan._njit.flow.control import fork
from cotan._njit.syntax.signatures import Declared, Signature
from cotan._njit.values.arrays import Array
from cotan._njit.values.numbers import NUMBERS, dtype_of, is_weak, traced
from cotan._ops.creation import weak
from cotan._ops.elementwise import cast
from cotan._ops.elementwise import convert as convert_to


def converted(value: Any, kind: Declared | None) -> Any:
    """A signed or narrow integer then computes in 64 bits, as it does in Numba."""
    if kind is None or kind.is_array:
        return value

    def convert(x: Any) -> Any:
        if not isinstance(x, NUMBERS) or (dtype_of(x) == kind.dtype and kind.dtype.itemsize >= 8):
            return x
        if isinstance(x, int) and kind.dtype.kind in "iu" and np.iinfo(kind.dtype).min <= x <= np.iinfo(kind.dtype).max:
            return np.uint64(x) if kind.dtype == np.uint64 else int(x)
        y = cast(traced(x), kind.dtype)
        if kind.dtype.kind in "iu" and kind.dtype != np.uint64:
            return weak(cast(y, INT64))
        stays_pythons = is_weak(x) and kind.dtype.name in ("bool", "float64", "complex128")
        return weak(y) if stays_pythons else convert_to(y, kind.dtype)

    return fork(value, convert)


def chosen(signatures: Sequence[Signature], values: Sequence[Any]) -> Signature | None:
    """Of those that take the arrays as they are, the first that changes the numbers least."""

    def cost(value: Any, kind: Declared | None) -> float:
        if kind is None or not isinstance(value, (Array, *NUMBERS)):
            return 0
        dtype = value.dtype if isinstance(value, Array) else dtype_of(value)
        if kind.is_array or isinstance(value, Array):
            return 0 if kind == (dtype, isinstance(value, Array)) else np.inf
        return 0 if dtype == kind.dtype else 1 if np.can_cast(dtype, kind.dtype) else 100

    costs = {x: sum(map(cost, values, x.arguments)) for x in signatures if len(x.arguments) == len(values)}
    return min((x for x in costs if costs[x] < np.inf), key=costs.__getitem__, default=None)
