"""Gather and scatter by indices that are data.

Both are total: outside its axis, an index reads 0 and writes nothing. `checked_index` adds Python's rules.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, HALVES, INT64, DType
from cotan._ir.errors import DTypeError, OutOfRangeError, ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size
from cotan._ir.source import user_source
from cotan._ops.checks import Assert, RunTimeCheck, broadcast_shapes, failure
from cotan._ops.creation import Empty, iota, size_value
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.index_arithmetic import known_size
from cotan._ops.linear import Linear
from cotan._ops.movement import (
    align_lanes,
    broadcast_index,
    broadcast_to,
    full,
    move_axis,
    or_zeros,
    replaced,
    reshape,
    with_lanes,
    zeros,
)
from cotan._ops.reduction import reduce
from cotan._ops.updating import Update
from cotan._statements.tree import Buffer, Index, Statement, define, new_axes

_UINT64 = np.dtype("uint64")


def _gathered_shape(axis: int, x: TensorType, indices: Sequence[TensorType]) -> Shape:
    if not indices or not 0 <= axis <= x.rank - len(indices):
        raise ShapeError(f"index: {x} has no {len(indices)} axes from axis {axis} on")
    if any(index.dtype != INT64 for index in indices):
        raise DTypeError(f"index: indices must be int64, not {list(indices)}")
    picked = broadcast_shapes([index.shape for index in indices], "index")
    return x.shape[:axis] + picked + x.shape[axis + len(indices) :]


def _whole_axes(count: int) -> tuple[Any, ...]:
    """NumPy's stubs do not know an index that starts with slices and goes on with arrays."""
    return (slice(None),) * count


def _in_range(axis: int, x: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    valid = np.array(True)
    for index, size in zip(indices, x.shape[axis:]):
        valid = valid & (index.view(np.uint64) < size)
    return valid


def _element_index(axis: int, rank: int, index: Shape, indices: Sequence[Buffer]) -> list[Index]:
    """The element of a tensor of `rank` that is at `index` of what is gathered from it."""
    end = len(index) - (rank - axis - len(indices))
    return [*index[:axis], *(i[broadcast_index(index[axis:end], i.shape)] for i in indices), *index[end:]]


def _indices_from_first_axis(leading: Shape, indices: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """Indices for the `leading` axes, the first being the lanes, and then `indices`, all broadcasting in that order."""
    rank = len(leading) + max(index.ndim - 1 if has else index.ndim for index, has in zip(indices, batched))
    whole = [reshape(iota(size), replaced((1,) * rank, axis, size)) for axis, size in enumerate(leading)]
    return [*whole, *(align_lanes(index, rank - 1) if has else index for index, has in zip(indices, batched))]


@define_op
class Gather(Linear):
    """`x[:, ..., i, j]`, with `axis` whole axes before the indexed ones. The indices broadcast together."""

    axis: int

    reads_part = masks = is_addressed = True

    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:
        return x.with_shape(_gathered_shape(self.axis, x, indices))

    def reference(self, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        whole = _whole_axes(self.axis)
        valid = _in_range(self.axis, x, indices)
        if valid.all():
            return x[(*whole, *indices)]
        out = np.zeros((*x.shape[: self.axis], *valid.shape, *x.shape[self.axis + len(indices) :]), x.dtype)
        if valid.any():
            out[(*whole, valid)] = x[(*whole, *(np.broadcast_to(index, valid.shape)[valid] for index in indices))]
        return out

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [self.add_cotangent(at, grad, zeros(type_of(at.inputs[0])))]

    def add_cotangent(self, at: Site, grad: Tensor, total: Tensor) -> Tensor:
        return Scatter(self.axis, "add")(total, cast(grad, total.dtype), *at.inputs[1:])

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        x, *indices = inputs
        if not any(batched[1:]):
            return [Gather(self.axis + 1)(*inputs)]
        if batched[0]:
            return [Gather(0)(x, *_indices_from_first_axis(shape_of(x)[: self.axis + 1], indices, batched[1:]))]
        return [move_axis(self(x, *_indices_from_first_axis((size,), indices, batched[1:])[1:]), self.axis, 0)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer, *indices: Buffer) -> Lowered:
        return [define(outputs[0], lambda index: x[_element_index(self.axis, len(x.shape), index, indices)])]


@define_op
class Scatter(Update):
    """A copy of `x` with `values` combined into the elements that `Gather` would read, in order.

    With no combiner they replace those elements, so of equal indices the last wins.
    """

    axis: int
    combiner: str | None
    unique: bool = False  # a promise that no element is selected twice, which spares the gradient a search

    is_addressed = True

    def infer(self, x: TensorType, values: TensorType, *indices: TensorType) -> TensorType:
        expected = x.with_shape(_gathered_shape(self.axis, x, indices))
        if values != expected:
            raise ShapeError(f"scatter: the indices select {expected} of {x}, but the values are {values}")
        return x

    def reference(self, x: np.ndarray, values: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        whole, valid = _whole_axes(self.axis), _in_range(self.axis, x, indices)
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

    def reader(self, values: TensorType) -> Gather:
        return Gather(self.axis)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        nonlinear = self.combiner not in (None, "add")
        return [nonlinear, nonlinear, *[True] * (len(followed) - 2)], False

    def _slopes(self, x: Tensor, values: Tensor, *indices: Tensor) -> tuple[Tensor, Tensor]:
        """For a combiner that is not linear: the derivative of each result in `x`, and in each of `values`."""
        gather, add = Gather(self.axis), Scatter(self.axis, "add")
        if self.combiner == "multiply":
            # The slope in a factor is the product of the others. The factors that are 0 are kept apart, so that
            # nothing is divided by them. Of two, each has the other for its slope, as second derivatives need.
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
        x, values, *indices = at.inputs
        dx, dv = map(or_zeros, tangents[:2], at.inputs)
        if self.combiner in (None, "add"):
            return [self(dx, dv, *indices)]
        touched = _Touched(self.axis, x, indices)
        in_x, in_values = self._slopes(touched.read(x), touched.flat(values), touched.slots)
        terms = _masked(touched.read(dx), in_x), _masked(touched.flat(dv), in_values)
        return [touched.write(dx, Scatter(self.axis, "add")(*terms, touched.slots))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        x, values, *indices = at.inputs
        picked = Gather(self.axis)(grad, *indices)
        if self.combiner == "add":
            return [grad, picked]
        if self.combiner is None:
            if at.wanted[1] and not self.unique and any(type_of(index).size != 1 for index in indices):
                picked = reshape(_Touched(self.axis, x, indices).of_last_writes(picked), shape_of(values))
            return [self(grad, zeros(type_of(values)), *indices) if at.wanted[0] else None, picked]
        touched = _Touched(self.axis, x, indices)
        slopes = self._slopes(touched.read(x), touched.flat(values), touched.slots)
        d_x, d_values = (_masked(touched.flat(picked), elementwise("conj", slope)) for slope in slopes)
        return [touched.write(grad, d_x), reshape(d_values, shape_of(values))]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        x, values = with_lanes(inputs[:2], batched, size)
        if not any(batched[2:]):
            return [Scatter(self.axis + 1, self.combiner, self.unique)(x, values, *inputs[2:])]
        indices = _indices_from_first_axis(shape_of(x)[: self.axis + 1], inputs[2:], batched[2:])
        return [Scatter(0, self.combiner, self.unique)(x, values, *indices)]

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


def _masked(grad: Tensor, slope: Tensor) -> Tensor:
    return where(slope == 0, 0, elementwise("masked_multiply", grad, slope))


class _Touched:
    """The elements that a scatter touches, as a tensor with a slot for each index, which spares work on all of `x`.

    Equal indices share the slot of the last of them: for the indices `[7, 2, 7]`, `slots` is `[2, 1, 2]`.
    """

    def __init__(self, axis: int, x: Tensor, indices: Sequence[Tensor]) -> None:
        block = broadcast_shapes([shape_of(index) for index in indices], "index")
        shape, end = shape_of(x), axis + len(indices)
        self.axis, self.count = axis, sizes.product(block)
        self.shape = (*shape[:axis], self.count, *shape[end:])
        self.indices = [reshape(broadcast_to(index, block), (self.count,)) for index in indices]
        # Counted from 1, as an index out of range reads 0 and must have no slot.
        board = Scatter(0, None)(Empty(TensorType(shape[axis:end], INT64))(), iota(self.count) + 1, *self.indices)
        self.slots = Gather(0)(board, *self.indices) - 1

    def flat(self, values: Tensor) -> Tensor:
        return reshape(values, self.shape)

    def read(self, x: Tensor) -> Tensor:
        return Gather(self.axis)(x, *self.indices)

    def write(self, x: Tensor, by_slot: Tensor) -> Tensor:
        return Scatter(self.axis, None)(x, by_slot, *self.indices)  # the last write comes from the shared slot

    def of_last_writes(self, values: Tensor) -> Tensor:
        is_last = self.slots == iota(self.count)
        return where(reshape(is_last, replaced((1,) * len(self.shape), self.axis, self.count)), self.flat(values), 0)


def _scatter_in_float32(op: Scatter, x: Tensor, values: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Accumulate into half-precision `x` with one rounding for each element, and without widening all of it."""
    touched = _Touched(op.axis, x, indices)
    return touched.write(x, cast(op(cast(touched.read(x), FLOAT32), touched.flat(values), touched.slots), x.dtype))


@define_op
class WrapIndex(RunTimeCheck):
    """Python's rule for int64 indices into `axis`, of length `size`: negative ones count from the end, or it raises."""

    size: Size
    axis: int
    always: bool = False

    differentiable = False

    @property
    def check(self) -> Assert:
        """It takes the index and the size as details."""
        return Assert("index", f"index: {{}} is out of range for axis {self.axis}, of size {{}}", always=self.always)

    def infer(self, index: TensorType) -> TensorType:
        return index

    def reference(self, index: np.ndarray) -> np.ndarray:
        size = sizes.as_int(self.size)
        if (outside := (index < -size) | (index >= size)).any():
            raise failure("index", self.check.message, [index[outside].flat[0], size], None, user_source())
        return np.where(index < 0, index + size, index)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def expand(self, index: Tensor) -> Sequence[Tensor]:
        return self._checked(index, lambda x: elementwise("from_front", x, size_value(self.size)))

    def expand_portable(self, index: Tensor) -> Sequence[Tensor]:
        return self._checked(index, lambda x: where(x < 0, x + size_value(self.size), x))

    def _checked(self, index: Tensor, wrapped: Callable[[Tensor], Tensor]) -> Sequence[Tensor]:
        formula, length = known_size(index), size_value(self.size)
        if formula is not None and sizes.within(formula, self.size):
            return [index]
        check = self.check
        if formula is not None and sizes.nonnegative(formula):
            return [check(index, index < length, index, length)]
        # Without its sign, an index that is still negative is the largest of all.
        worst = reduce("maximum", cast(wrapped(index), _UINT64))
        holds, culprit = worst < cast(length, _UINT64), cast(worst, INT64)
        if not index.ndim:
            return [check(wrapped(index), holds, index, length)]
        holds = holds | (size_value(type_of(index).size) == 0)
        return [wrapped(check(index, holds, where(culprit < 0, culprit - length, culprit), length))]


def checked_index(index: Tensor, size: Size, axis: int) -> Tensor:
    """An integer index as int64 with negative values wrapped. One out of range raises `IndexError`."""
    if index.dtype == _UINT64:
        index = elementwise("minimum", index, np.iinfo(INT64).max)
    if is_concrete(index) and isinstance(size, int) and not state.detecting_nan:
        # Under a trace, an index out of range may be in code that never runs.
        with suppress(*([] if state.trace is None else [OutOfRangeError])):
            return Tensor(np.asarray(WrapIndex(size, axis).reference(index._data.astype(INT64, copy=False))))
    return WrapIndex(size, axis)(cast(index, INT64))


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
