"""Gather and scatter by indices that are data.

Both are total: outside its axis, an index reads 0 and writes nothing. `checked_index` adds Python's rules.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, HALVES, INT64, DType
from cotan._ir.errors import DTypeError, OutOfRangeError, ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, broadcast_shapes, fill_in
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.linear import Linear
from cotan._ops.movement import (
    align_lanes,
    broadcast_index,
    broadcast_to,
    full,
    move_axis,
    or_zeros,
    reshape,
    with_lanes,
    zeros,
)
from cotan._ops.reduction import reduce
from cotan._statements.tree import Buffer, Index, Statement, define, new_axes


def _gathered_shape(axis: int, x: TensorType, indices: Sequence[TensorType]) -> Shape:
    if not indices or not 0 <= axis <= x.rank - len(indices):
        raise ShapeError(f"index: {x} has no {len(indices)} axes from axis {axis} on")
    if any(index.dtype != INT64 for index in indices):
        raise DTypeError(f"index: indices must be int64, not {list(indices)}")
    picked = broadcast_shapes([index.shape for index in indices], "index")
    return x.shape[:axis] + picked + x.shape[axis + len(indices) :]


def _in_range(axis: int, x: np.ndarray, indices: Sequence[np.ndarray]) -> Any:
    valid: Any = True
    for index, size in zip(indices, x.shape[axis:]):
        valid = valid & (index.view(np.uint64) < size)
    return valid


def _element_index(axis: int, rank: int, index: Shape, indices: Sequence[Buffer]) -> list[Index]:
    """The element of a tensor of `rank` that is at `index` of what is gathered from it."""
    end = len(index) - (rank - axis - len(indices))
    return [*index[:axis], *(i[broadcast_index(index[axis:end], i.shape)] for i in indices), *index[end:]]


def _lane_indices(indices: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    """The lane numbers and then the indices, all broadcasting with the lanes first."""
    rank = max(index.ndim - has for index, has in zip(indices, batched))
    return [align_lanes(iota(size), rank), *(align_lanes(i, rank) if has else i for i, has in zip(indices, batched))]


@define_op
class Gather(Linear):
    """`x[:, ..., i, j]`, with `axis` whole axes before the indexed ones. The indices broadcast together."""

    axis: int

    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:
        return x.with_shape(_gathered_shape(self.axis, x, indices))

    def reference(self, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        whole: Any = (slice(None),) * self.axis
        valid = _in_range(self.axis, x, indices)
        if valid.all():
            return x[(*whole, *indices)]
        out = np.zeros((*x.shape[: self.axis], *valid.shape, *x.shape[self.axis + len(indices) :]), x.dtype)
        if valid.any():
            out[(*whole, valid)] = x[(*whole, *(np.broadcast_to(index, valid.shape)[valid] for index in indices))]
        return out

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Scatter(self.axis, "add")(zeros(type_of(at.inputs[0])), grad, *at.inputs[1:])]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        x, *indices = inputs
        if not any(batched[1:]):
            return [Gather(self.axis + 1)(*inputs)]
        lanes, *indices = _lane_indices(indices, batched[1:], size)
        out = self(move_axis(x, 0, self.axis), lanes, *indices) if batched[0] else self(x, *indices)
        return [move_axis(out, self.axis, 0)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer, *indices: Buffer) -> Lowered:
        return [define(outputs[0], lambda index: x[_element_index(self.axis, len(x.shape), index, indices)])]


@define_op
class Scatter(Primitive):
    """A copy of `x` with `values` combined into the elements that `Gather` would read, in order.

    With no combiner they replace those elements, so of equal indices the last wins.
    """

    axis: int
    combiner: str | None
    unique: bool = False  # a promise that no element is selected twice, which spares the gradient a search

    def infer(self, x: TensorType, values: TensorType, *indices: TensorType) -> TensorType:
        expected = x.with_shape(_gathered_shape(self.axis, x, indices))
        if values != expected:
            raise ShapeError(f"scatter: the indices select {expected} of {x}, but the values are {values}")
        return x

    def reference(self, x: np.ndarray, values: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        whole, valid = (slice(None),) * self.axis, _in_range(self.axis, x, indices)
        out = x.astype(FLOAT32) if self._accumulates_halves(x.dtype) else x.copy()
        # Flat index arrays fix the order of the writes.
        picks = (*whole, *(np.broadcast_to(index, valid.shape)[valid] for index in indices))
        if self.combiner is None:
            out[picks] = values[(*whole, valid)]
        else:
            getattr(np, self.combiner).at(out, picks, values[(*whole, valid)].astype(out.dtype, copy=False))
        return out.astype(x.dtype, copy=False)

    def _accumulates_halves(self, dtype: DType) -> bool:
        return dtype in HALVES and self.combiner in ("add", "multiply") and not self.unique

    def expand(self, x: Tensor, values: Tensor, *indices: Tensor) -> Sequence[Tensor] | None:
        is_single = all(type_of(index).size == 1 for index in indices)
        if is_single or not self._accumulates_halves(x.dtype):
            return None
        return [_scatter_in_float32(self, x, cast(values, FLOAT32), indices)]

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        nonlinear = self.combiner not in (None, "add")
        return [nonlinear, nonlinear, *[True] * (len(followed) - 2)], False

    def _slopes(self, x: Tensor, values: Tensor, *indices: Tensor) -> tuple[Tensor, Tensor]:
        """For a combiner that is not linear: the derivative of each result in `x`, and in each of `values`."""
        gather, add = Gather(self.axis), Scatter(self.axis, "add")
        if self.combiner == "multiply":
            # One factor of each zero's kind is split off, so that no division by zero occurs.
            ones, is_zero = full(shape_of(x), 1, x.dtype), values == 0
            safe = where(is_zero, 1, values)
            of_zeros = gather(self(ones, where(is_zero, values, 1), *indices), *indices)
            count = gather(add(zeros(type_of(x)), cast(is_zero, x.dtype), *indices), *indices)
            other_zero = gather(add(zeros(type_of(x)), where(is_zero, values, 0), *indices), *indices) - values
            own = where(is_zero, where(count == 1, 1, where(count == 2, other_zero, 0)), of_zeros)
            return self(ones, values, *indices), gather(self(x, safe, *indices), *indices) / safe * own
        out = self(x, values, *indices)
        kept, hits = cast(x == out, x.dtype), cast(values == gather(out, *indices), x.dtype)
        count = elementwise("maximum", add(kept, hits, *indices), 1)
        return kept / count, hits / elementwise("maximum", gather(count, *indices), 1)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        dx, dv = map(or_zeros, tangents[:2], at.inputs)
        if self.combiner in (None, "add"):
            return [self(dx, dv, *at.inputs[2:])]
        in_x, in_values = self._slopes(*at.inputs)
        return [Scatter(self.axis, "add")(dx * in_x, dv * in_values, *at.inputs[2:])]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        x, values, *indices = at.inputs
        gather = Gather(self.axis)
        picked = gather(grad, *indices)
        if self.combiner == "add":
            return [grad, picked]
        if self.combiner is not None:
            in_x, in_values = (elementwise("conj", slope) for slope in self._slopes(*at.inputs))
            return [grad * in_x, picked * in_values]
        shape = broadcast_shapes([shape_of(index) for index in indices], "index")
        if at.wanted[1] and not self.unique and sizes.product(shape) != 1:
            tickets = reshape(iota(sizes.product(shape)), shape)
            board = full(shape_of(x)[self.axis : self.axis + len(indices)], -1, INT64)
            last = Gather(0)(Scatter(0, None)(board, tickets, *indices), *indices) == tickets
            picked = where(reshape(last, shape + (1,) * (x.ndim - self.axis - len(indices))), picked, 0)
        return [self(grad, zeros(type_of(values)), *indices) if at.wanted[0] else None, picked]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        x, values = with_lanes(inputs[:2], batched, size)
        if not any(batched[2:]):
            return [Scatter(self.axis + 1, self.combiner, self.unique)(x, values, *inputs[2:])]
        indices = _lane_indices(inputs[2:], batched[2:], size)
        return [move_axis(self(move_axis(x, 0, self.axis), move_axis(values, 0, self.axis), *indices), self.axis, 0)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer, values: Buffer, *indices: Buffer) -> Lowered:
        (out,) = outputs
        axes, index = new_axes(values.shape)
        end = len(index) - (len(x.shape) - self.axis - len(indices))
        ordered = tuple(axis for axis in axes if axis.poly in index[self.axis : end])
        target = out[_element_index(self.axis, len(x.shape), index, indices)]
        return [
            define(out, lambda index: x[index]),
            Statement(axes, target, values[index], self.combiner, True, ordered),
        ]


def _scatter_in_float32(op: Scatter, x: Tensor, values: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Accumulate into half-precision `x` with one rounding for each element.

    A few updates to a large table, as in a loop, must not widen all of it. They are totalled among themselves, each at
    the first position that has its index, and only those totals are written.
    """
    block = broadcast_shapes([shape_of(index) for index in indices], "index")
    count = sizes.product(block)
    if sizes.estimate(count) ** 2 > sizes.estimate(type_of(x).size):
        return cast(op(cast(x, FLOAT32), values, *indices), x.dtype)
    flat, own = [reshape(broadcast_to(index, block), (count,)) for index in indices], iota(count)
    same = functools.reduce(operator.and_, [reshape(index, (count, 1)) == index for index in flat])
    first = reduce("minimum", where(same, own, size_value(count)), [1])
    old = cast(Gather(op.axis)(x, *flat), FLOAT32)
    totals = cast(op(old, reshape(values, shape_of(old)), first), x.dtype)
    return Scatter(op.axis, None, unique=True)(x, totals, where(first == own, flat[0], -1), *flat[1:])


def checked_index(index: Tensor, size: Size, axis: int) -> Tensor:
    """An integer index as int64 with negative values wrapped. One out of range raises `IndexError`."""
    message = f"index: {{}} is out of range for axis {axis}, of size {{}}"
    if index.dtype == np.uint64:
        index = elementwise("minimum", index, np.iinfo(INT64).max)
    if is_concrete(index) and isinstance(size, int) and not state.detecting_nan:
        array = index._data.astype(INT64, copy=False)
        bad = (array < -size) | (array >= size)
        if not bad.any():
            return Tensor(np.asarray(np.where(array < 0, array + size, array)))
        if state.trace is None:
            raise OutOfRangeError(fill_in(message, [array[bad].flat[0], size]))
    index, length = cast(index, INT64), size_value(size)
    low, high = reduce("minimum", index), reduce("maximum", index)
    index = Assert("index", message)(index, (low >= -length) & (high < length), where(high < length, low, high), length)
    return where(index < 0, index + length, index)


def checked_nonnegative(x: Tensor, message: str, hint: str | None = None, always: bool = False) -> Tensor:
    """Signed integers, passed on if none is negative. The lowest fills the message."""
    low = cast(reduce("minimum", x), INT64)
    return Assert("value", message, hint, always)(x, low >= 0, low)


def scatter(
    x: Tensor, values: Tensor, indices: Sequence[Tensor], combiner: str | None, axis: int = 0, unique: bool = False
) -> Tensor:
    """`Scatter`, with `values` broadcast to what the indices select."""
    shape = _gathered_shape(axis, type_of(x), [type_of(index) for index in indices])
    return Scatter(axis, combiner, unique)(x, broadcast_to(values, shape), *indices)
