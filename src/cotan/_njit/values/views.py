"""A view as an affine map from its indices to those of a storage, so that views of views are still one map.

A[i, 2:][::-1]      starts (i, n - 1), and one axis of n - 2 elements that steps by -1 along axis 1
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cotan._array.selection import span_of
from cotan._core.dim import Dim, as_dim
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.sizes import Shape, Size
from cotan._njit.values.errors import check, fail
from cotan._njit.values.numbers import as_int, binary, extreme, formula_of, select, size_of, traced, truth
from cotan._ops.creation import weak
from cotan._ops.indexing import WrapIndex, checked_index


class Axis(NamedTuple):
    along: int | None  # the axis of the source that it moves along; None if it does not move
    step: Any
    length: Size


class View(NamedTuple):
    source: Shape  # the storage's shape, or another with as many elements
    starts: tuple[Any, ...]
    axes: tuple[Axis, ...]

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, (0,) * len(shape), tuple(Axis(at, 1, size) for at, size in enumerate(shape)))

    @property
    def shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)

    @property
    def alongs(self) -> tuple[int | None, ...]:
        return tuple(axis.along for axis in self.axes)

    @property
    def numbers(self) -> tuple[tuple[Any, ...], ...]:
        """Its source, starts, steps and lengths, as values of the program."""
        steps = tuple(axis.step for axis in self.axes)
        return tuple(map(as_dim, self.source)), self.starts, steps, tuple(map(as_dim, self.shape))

    def spans(self, axis: Axis) -> bool:
        """Is `axis` all of an axis of the source, in order?"""
        if axis.along is None or not (_is(axis.step, 1) and _is(self.starts[axis.along], 0)):
            return False
        return axis.length == self.source[axis.along]

    @property
    def is_whole(self) -> bool:
        return self.alongs == tuple(range(len(self.source))) and all(map(self.spans, self.axes))

    def indexed(self, key: Sequence[Any], unchecked: bool = False) -> View:
        """Apply a basic index. With `unchecked`, the read or write that follows checks and wraps where it can."""
        taken = sum(item is not None and item is not ... for item in key)
        if taken > len(self.axes) or sum(item is ... for item in key) > 1:
            fail(IndexError, f"too many indices: the array has {len(self.axes)} axes, and {taken} were indexed")
        starts, axes, at = list(self.starts), [], 0
        for item in key:
            if item is None:
                axes.append(Axis(None, 0, 1))
                continue
            if item is ...:
                spare = len(self.axes) - taken
                axes, at = [*axes, *self.axes[at : at + spare]], at + spare
                continue
            along, step, length = axis = self.axes[at]
            if isinstance(item, slice):
                first, stride, count = _span(item, length)
                axes.append(Axis(along, times(step, stride), count))
            elif unchecked and self.spans(axis) and self.is_window:
                first = as_int(item)
            else:
                first = position(item, length, at)
            if along is not None:
                starts[along] = plus(starts[along], times(step, first))
            at += 1
        return View(self.source, tuple(starts), (*axes, *self.axes[at:]))

    def without(self, dropped: Collection[int]) -> View:
        """Into a source that lacks these axes, along which it does not move."""
        kept = [at for at in range(len(self.source)) if at not in dropped]
        axes = tuple(x if x.along is None else x._replace(along=kept.index(x.along)) for x in self.axes)
        return View(tuple(self.source[at] for at in kept), tuple(self.starts[at] for at in kept), axes)

    def transposed(self, order: Sequence[int]) -> View:
        return self._replace(axes=tuple(self.axes[at] for at in order))

    @property
    def is_window(self) -> bool:
        """Is it one basic index of the source, and a transposition?"""
        moving = [axis for axis in self.axes if axis.along is not None]
        are_fixed = all(type(axis.step) is int and axis.step for axis in moving)
        return are_fixed and len({axis.along for axis in moving}) == len(moving)

    def flattened(self) -> View:
        """The same elements, with an offset and strides into the source as one row, as NumPy keeps them."""
        strides = _strides(self.source)
        offset: Any = 0
        for start, stride in zip(self.starts, strides):
            offset = plus(offset, times(start, stride))
        axes = (Axis(0, 0 if x.along is None else times(x.step, strides[x.along]), x.length) for x in self.axes)
        return View((sizes.product(self.source),), (offset,), tuple(axes))

    def stride(self) -> Any:
        """The one distance between neighbours in C order, if there provably is one."""
        axes = [axis for axis in self.flattened().axes if axis.length != 1]
        for outer, inner in itertools.pairwise(axes):
            if binary("eq", outer.step, times(inner.step, as_dim(inner.length))) is not True:
                return None
        return axes[-1].step if axes else 1

    def reshaped(self, shape: Shape) -> View | None:
        """None unless NumPy is sure to give a view."""
        if self.is_whole and sizes.product(shape) == sizes.product(self.source):  # or the compiler would copy it
            return View.whole(shape)
        if [n for n in shape if n != 1] == [n for n in self.shape if n != 1]:
            long = (axis for axis in self.axes if axis.length != 1)
            return self._replace(axes=tuple(Axis(None, 0, 1) if n == 1 else next(long) for n in shape))
        if (unit := self.stride()) is None:
            return None
        axes = tuple(Axis(0, times(stride, unit), n) for stride, n in zip(_strides(shape), shape))
        return self.flattened()._replace(axes=axes)


def _is(x: Any, value: int) -> bool:
    return type(x) is int and x == value


def plus(a: Any, b: Any) -> Any:
    return b if _is(a, 0) else a if _is(b, 0) else a + b


def times(a: Any, b: Any) -> Any:
    return 0 if _is(a, 0) or _is(b, 0) else b if _is(a, 1) else a if _is(b, 1) else a * b


def _strides(shape: Shape) -> list[Any]:
    return [as_dim(sizes.product(shape[at + 1 :])) for at in range(len(shape))]


def position(index: Any, length: Size, axis: int = 0) -> Any:
    """An index that is checked, and counted from the front."""
    index = as_int(index)
    if (formula := formula_of(index)) is not None:
        for candidate in (formula, formula + length):
            if sizes.within(candidate, length):
                return as_dim(candidate)
    if isinstance(index, int) and isinstance(length, int):
        fail(IndexError, f"index {index} is out of range for axis {axis}, of size {length}")
    return weak(checked_index(traced(index), length, axis))


def position_formula(at: Any) -> Size | None:
    """The formula of a position, or that of the index which was checked to give it."""
    node = getattr(at._data, "node", None) if isinstance(at, Tensor) else None
    if node is None or not isinstance(node.op, WrapIndex):
        return formula_of(at)
    formula = formula_of(weak(Tensor(node.inputs[0])))
    return formula if formula is not None and sizes.nonnegative(formula) else None


def slice_bounds(part: slice) -> list[Any]:
    return [None if x is None else as_int(x) for x in (part.start, part.stop, part.step)]


def _span(part: slice, length: Size) -> tuple[Any, Any, Size]:
    """The first position, the step and the count of a slice."""
    start, stop, step = slice_bounds(part)
    check(step is None or truth(step), ValueError, "slice step cannot be zero")
    if not isinstance(step, Tensor | Dim):
        span = span_of(slice(start, stop, step), length)
        return as_dim(span.start), span.step, span.count
    size, forward = as_dim(length), binary("gt", step, 0)
    low = select(forward, 0, -1)

    def clamped(bound: Any, at_front: Any) -> Any:
        if bound is None:
            return low + select(at_front, 0, size)
        bound = select(binary("lt", bound, 0), bound + size, bound)
        return extreme("minimum", extreme("maximum", bound, low), size + low)

    start, stop = clamped(start, forward), clamped(stop, binary("lt", step, 0))
    return start, step, size_of(extreme("maximum", -(traced(start - stop) // step), 0))
