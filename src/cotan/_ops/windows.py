"""Affine views, such as sliding windows and diagonals, and their transpose."""

import itertools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT32, INT64, arithmetic_dtype, identity
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, convert, elementwise, where
from cotan._ops.linear import Linear
from cotan._ops.movement import Pad, Slice, StopGradient, View, full, insert_axes, replaced, reshape
from cotan._ops.reduction import reduce
from cotan._statements.rewrite import inside
from cotan._statements.tree import Buffer, Const, Expr, Load, fold, where_all

Matrix = tuple[tuple[int, ...], ...]  # a row per axis of the tensor, a column per axis of its view
UNROLLED_TAPS = 16


def _check_view(name: str, starts: Shape, steps: Matrix, view: Shape, whole: Shape) -> None:
    fits = len(starts) == len(steps) == len(whole) and all(len(row) == len(view) for row in steps)
    if fits and sizes.is_static((*starts, *view, *whole)) and 0 not in view:
        for start, row, size in zip(starts, steps, whole):
            fits = fits and all(sizes.within(end, size) for end in reach(start, row, view))
    if not fits:
        raise ShapeError(f"{name}: {show_shape(view)} in steps of {steps} does not fit in {show_shape(whole)}")


def reach(start: Size, row: Sequence[int], view: Sequence[Size]) -> tuple[Size, Size]:
    """The least and the greatest `start + row . i` over the indices `i` of a shape that has elements."""
    moves = [(step, step * (count - 1)) for step, count in zip(row, view)]
    return start + sum(move for step, move in moves if step < 0), start + sum(move for step, move in moves if step > 0)


def strided(x: np.ndarray, starts: Any, steps: Matrix, shape: Any, writeable: bool = False) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    _check_view("affine", starts, steps, shape, x.shape)
    strides = [sum(row[axis] * stride for row, stride in zip(steps, x.strides)) for axis in range(len(shape))]
    corner: tuple[slice | EllipsisType, ...] = (*(slice(start, None) for start in starts), ...)
    # As raw bytes, since the array interface behind `as_strided` cannot describe bfloat16.
    return as_strided(x[corner].view(f"V{x.itemsize}"), shape, strides, writeable=writeable).view(x.dtype)


def _with_lane_axis(starts: Shape, steps: Matrix, rank: int) -> tuple[Shape, Matrix]:
    return (0, *starts), ((1, *[0] * rank), *((0, *row) for row in steps))


@define_op
class Affine(View):
    """`out[i] = x[starts + steps @ i]`, which the caller has made sure is in range."""

    starts: Shape
    steps: Matrix
    shape: Shape

    masks = True

    def infer(self, x: TensorType) -> TensorType:
        _check_view(self.name, self.starts, self.steps, self.shape, x.shape)
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return strided(x, self.starts, self.steps, self.shape)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [OverlapAdd(self.starts, self.steps, shape_of(at.inputs[0]))(grad)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Affine(*_with_lane_axis(self.starts, self.steps, len(self.shape)), (size, *self.shape))(inputs[0])]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        return [start + sum(step * i for step, i in zip(row, index)) for start, row in zip(self.starts, self.steps)]


class Solution(NamedTuple):
    """How to run a view backwards: which of its axes each row gives, as digits from the most significant down."""

    rows: list[tuple[int, list[int]]]
    free: list[int]  # the axes that remain to be summed over


def solve(steps: Matrix, view: Sequence[Size]) -> Solution:
    """Which indices of a view follow from the element that it reads.

    With `r < 3`, an element `p = 3*i + r` gives both: `i = p // 3` and `r = p % 3`. If `p = 2*i + r` the windows
    overlap, so `r` is free, and `i = (p - r) / 2` where that is whole.
    """
    seen = {axis for axis, count in enumerate(view) if count == 1}
    rows, solved = [], set(seen)
    for position in sorted(range(len(steps)), key=lambda position: np.count_nonzero(steps[position])):
        row = [abs(step) for step in steps[position]]
        unknown = sorted((axis for axis, step in enumerate(row) if step and axis not in seen), key=row.__getitem__)
        seen.update(unknown)
        digits = []
        while unknown and sizes.at_most(sum(row[a] * (view[a] - 1) for a in unknown[:-1]), row[unknown[-1]] - 1):
            digits.append(unknown.pop())
        if unknown:  # windows overlap, so just one axis follows from the others
            digits = [max(unknown + digits, key=lambda axis: sizes.estimate(view[axis]))]
        rows.append((position, digits))
        solved.update(digits)
    return Solution(rows, [axis for axis in range(len(view)) if axis not in solved])


@define_op
class OverlapAdd(Linear):
    """Zeros, but for `out[starts + steps @ i] += x[i]`: the transpose of `Affine`. It is compiled as a gather."""

    starts: Shape
    steps: Matrix
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_view(self.name, self.starts, self.steps, x.shape, self.shape)
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros(sizes.as_ints(self.shape), arithmetic_dtype(x.dtype))
        free = solve(self.steps, x.shape).free
        view = strided(out, self.starts, self.steps, x.shape, writeable=True)
        targets, parts = (np.moveaxis(array, free, range(len(free))) for array in (view, x))
        for position in np.ndindex(parts.shape[: len(free)]):  # with the free axes fixed, no element is hit twice
            targets[position] += parts[position]
        return out.astype(x.dtype, copy=False)

    def runs_compiled(self, x: np.ndarray) -> bool:
        return math.prod(x.shape[axis] for axis in solve(self.steps, x.shape).free) > 10_000

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Affine(self.starts, self.steps, shape_of(at.inputs[0]))(grad)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        (x,) = inputs
        return [OverlapAdd(*_with_lane_axis(self.starts, self.steps, x.ndim - 1), (size, *self.shape))(x)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        rows, free = solve(self.steps, x.shape)

        def element(index: Shape, position: Shape) -> Expr:
            source: dict[int, Size] = dict.fromkeys(range(len(x.shape)), 0) | dict(zip(free, position))
            conditions = []
            for axis, digits in rows:
                row = self.steps[axis]
                # An axis that steps backwards is counted from its far end.
                source |= {digit: x.shape[digit] - 1 for digit in digits if row[digit] < 0}
                rest = index[axis] - self.starts[axis] - sum(step * source[a] for a, step in enumerate(row))
                for digit in digits:
                    stride = abs(row[digit])
                    conditions.append(inside(rest, x.shape[digit] * stride))
                    source[digit] += sizes.floordiv(rest, stride) * (row[digit] // stride)
                    rest = sizes.mod(rest, stride)
                conditions.append(inside(rest, 1))
            return where_all(conditions, Load(x, tuple(source.values()), checked=True), Const(0, x.dtype))

        return [fold(outputs[0], "add", [x.shape[axis] for axis in free], element)]


@define_op
class WindowMaximum(Primitive):
    """The maximum over the last `rank` axes. Its derivative follows the first element that attains it."""

    rank: int

    masks = True

    def infer(self, windows: TensorType) -> TensorType:
        return windows.with_shape(windows.shape[: windows.rank - self.rank])

    def reference(self, windows: np.ndarray) -> np.ndarray:
        kept = windows.ndim - self.rank
        start = identity("maximum", windows.dtype)
        if not is_unrolled(windows.shape[kept:]):
            return np.max(windows, tuple(range(kept, windows.ndim)), initial=start)
        out = np.full(windows.shape[:kept], start, windows.dtype)
        for tap in np.ndindex(windows.shape[kept:]):  # NumPy is slow along short inner axes
            np.maximum(out, windows[(..., *tap)], out=out)
        return out

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True], False

    def _chosen(self, windows: Tensor) -> Tensor:
        """True at the first maximum, or the first NaN, of each window."""
        windows = StopGradient()(windows)
        axes, window = range(windows.ndim - self.rank, windows.ndim), shape_of(windows)[windows.ndim - self.rank :]
        positions, best = reshape(iota(sizes.product(window)), window), self(windows)
        if is_unrolled(window):
            items = taps(windows, self.rank)
            first = convert(len(items) - 1, INT32)
            for position, item in reversed(list(enumerate(items[:-1]))):
                first = where((item == best) | (item != item), position, first)
            return insert_axes(first, range(first.ndim, first.ndim + self.rank)) == cast(positions, INT32)
        hits = (windows == insert_axes(best, axes)) | (windows != windows)
        return reduce("minimum", where(hits, positions, np.iinfo(INT64).max), axes, keepdims=True) == positions

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        axes = range(tangent.ndim - self.rank, tangent.ndim)
        return [reduce("add", where(self._chosen(at.inputs[0]), tangent, 0), axes)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [where(self._chosen(at.inputs[0]), insert_axes(grad, range(grad.ndim, grad.ndim + self.rank)), 0)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def expand(self, windows: Tensor) -> Sequence[Tensor]:
        kept = windows.ndim - self.rank
        if not is_unrolled(shape_of(windows)[kept:]):
            return [reduce("maximum", windows, range(kept, windows.ndim))]
        best, *rest = taps(windows, self.rank)
        for item in rest:
            best = elementwise("maximum", best, item)
        return [best]


def is_unrolled(window: Shape) -> bool:
    """Is this window small enough to visit with an op per element?"""
    count = sizes.product(window)
    return isinstance(count, int) and 0 < count <= UNROLLED_TAPS


def taps(windows: Tensor, rank: int) -> list[Tensor]:
    """The first element of every window, then the second, and so on in row-major order."""
    shape = shape_of(windows)
    outer, window = shape[: len(shape) - rank], shape[len(shape) - rank :]
    return [
        reshape(Slice((0,) * len(outer) + tap, (1,) * len(shape), outer + (1,) * rank)(windows), outer)
        for tap in itertools.product(*map(range, sizes.as_ints(window)))
    ]


def window_steps(rank: int, strides: Sequence[int], dilation: Sequence[int]) -> Matrix:
    """The view of a tensor's trailing axes as positions and then offsets in a window."""
    whole, blank = rank - len(strides), (0,) * (rank + len(strides))
    rows = [replaced(blank, axis, 1) for axis in range(whole)]
    for axis, (stride, spacing) in enumerate(zip(strides, dilation)):
        rows.append(replaced(replaced(blank, whole + axis, stride), rank + axis, spacing))
    return tuple(rows)


def place(x: Tensor, below: Shape, spacing: Sequence[int], extents: Shape, fill: Any = None) -> Tensor:
    """`out[..., below + spacing * i] = x[..., i]` on trailing axes of these extents. What falls outside is cut off."""
    whole = x.ndim - len(extents)
    outer, inner = shape_of(x)[:whole], shape_of(x)[whole:]
    firsts = tuple(sizes.maximum(sizes.ceildiv(-start, step), 0) for start, step in zip(below, spacing))
    ends = [sizes.ceildiv(extent - start, step) for start, step, extent in zip(below, spacing, extents)]
    counts = tuple(sizes.maximum(sizes.minimum(end, size) - first, 0) for first, end, size in zip(firsts, ends, inner))
    if counts != inner:
        x = Slice((0,) * whole + firsts, (1,) * x.ndim, outer + counts)(x)
    if counts == extents:
        return x
    starts = tuple(start + step * first for start, step, first in zip(below, spacing, firsts))
    padded = Pad((0,) * whole + starts, (1,) * whole + tuple(spacing), outer + extents)(x)
    if fill is None:
        return padded
    return where(Pad(starts, tuple(spacing), extents)(full(counts, True, np.dtype(bool))), padded, fill)
