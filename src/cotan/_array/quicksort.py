"""Long sorts in compiled code. The back end sorts signed integers, so each value becomes one with the same order."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Primitive
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOATS, INT32, INT64, DType, arithmetic_dtype
from cotan._ir.graph import TensorType, define_op
from cotan._ops.elementwise import Bitcast, cast, where
from cotan._ops.movement import move_axis, reshape
from cotan._statements.tree import Buffer, Routine


@define_op
class SortRows(Primitive):
    """The sorted rows of a matrix of integers, or with `positions` their stable order. Only the compiler forms it."""

    positions: bool

    def infer(self, keys: TensorType) -> TensorType:
        return keys

    def reference(self, keys: np.ndarray) -> np.ndarray:
        return np.argsort(keys, stable=True).astype(INT64) if self.positions else np.sort(keys)

    def lower(self, outputs: Sequence[Buffer], keys: Buffer) -> Lowered:
        rows, length = keys.shape
        return [Routine("argsort" if self.positions else "sort", [keys], [*outputs], (length,), rows, 64 * keys.size)]

    def along(self, keys: Tensor, axis: int) -> Tensor:
        moved = move_axis(keys, axis, keys.ndim - 1)
        *rows, length = shape_of(moved)
        return move_axis(
            reshape(self(reshape(moved, (sizes.product(rows), length))), shape_of(moved)), keys.ndim - 1, axis
        )


def _key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.itemsize == 8 else INT32


def _in_order(bits: Tensor, dtype: DType) -> Tensor:
    """From the bits of a number to its key, and back.

    The bits of a negative float grow with its magnitude, so all but the sign are flipped: those of -0.0 become -1.
    """
    limits = np.iinfo(bits.dtype)
    if dtype in FLOATS:
        return bits ^ ((bits >> (limits.bits - 1)) & limits.max)
    return bits ^ limits.min if dtype.kind == "u" and dtype.itemsize >= 4 else bits


def sort_keys(x: Tensor) -> Tensor:
    """Signed integers in the order of the real numbers `x`, with NaN last."""
    if x.dtype not in FLOATS:
        return _in_order(cast(x, _key_dtype(x.dtype)), x.dtype)
    x = cast(x, arithmetic_dtype(x.dtype))
    keys = _in_order(Bitcast(_key_dtype(x.dtype))(x), x.dtype)
    return where(x == x, keys, np.iinfo(keys.dtype).max)


def sorted_values(x: Tensor, axis: int) -> Tensor:
    bits = _in_order(SortRows(positions=False).along(sort_keys(x), axis), x.dtype)
    return cast(Bitcast(arithmetic_dtype(x.dtype))(bits) if x.dtype in FLOATS else bits, x.dtype)


def stable_order(x: Tensor, axis: int) -> Tensor:
    keys = sort_keys(x)
    if x.dtype in FLOATS:
        keys = where(keys == -1, 0, keys)  # the two zeros are equal
    return SortRows(positions=True).along(cast(keys, INT64), axis)
