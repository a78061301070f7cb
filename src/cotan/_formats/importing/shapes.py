"""Reshaping, slicing and counting by sizes that a file gives."""

from collections.abc import Sequence
from itertools import accumulate

from cotan._core.dim import decide_equal, decide_nonnegative
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.arithmetic import larger, smaller
from cotan._formats.importing.folded import whole_elements
from cotan._formats.importing.specialising import maybe_known, maybe_sizes, scalars_in
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT64, DType
from cotan._ir.errors import AxisError, ShapeError, UnsupportedError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Size
from cotan._ops import movement
from cotan._ops.checks import conform, measure, require_size, valid_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, elementwise, where

UNBOUNDED = 2**31 - 1  # exporters write this, or more, for a slice "to the end", and as the steps of a `while`


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"there is no axis {axis} among {rank}")
    return axis % rank


def reshape(x: Tensor, target: Tensor, zero_copies: bool = False) -> Tensor:
    """`x` in the shape that `target` holds: a -1 takes what is left, and with `zero_copies` a 0 keeps that axis."""
    wanted = maybe_sizes(target)
    if wanted is None or any(size != -1 and not decide_nonnegative(size) for size in wanted):
        return reshape_to(x, _measured_target(x, target, zero_copies))
    for axis, (size, own) in enumerate(zip(wanted, shape_of(x) if zero_copies else ())):
        if size != own and decide_equal(size, 0):
            wanted[axis] = own
    return reshape_to(x, wanted)


def _measured_target(x: Tensor, target: Tensor, zero_copies: bool) -> list[Size]:
    items = scalars_in(target)
    for axis, own in enumerate(shape_of(x)[: len(items)] if zero_copies else ()):
        items[axis] = where(items[axis] == 0, size_value(own), items[axis])
    rest = size_value(type_of(x).size)
    for item in items:
        rest = rest // abs(item)
    return [measure(where(item == -1, rest, item)) for item in items]


def reshape_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` in `shape`, which may have one -1. The number of elements is checked."""
    total, problem = type_of(x).size, f"{show_shape(shape_of(x))} cannot be reshaped to {show_shape(shape)}"
    if list(shape).count(-1) > 1:
        raise ShapeError(problem)
    if 0 in shape:  # an empty batch keeps the size of its rows
        whole = sizes.product(size for size in shape_of(x) if -1 not in shape or not decide_equal(size, 0))
        named = sizes.product(size for size in shape if size not in (0, -1))
    else:
        whole, named = total, sizes.product(size for size in shape if size != -1)
    rest = sizes.floordiv(whole, named)
    shape = [rest if size == -1 else size for size in shape]
    if (excess := sizes.product(shape) - total) != 0:
        require_size(excess, problem)
        require_size(-excess, problem)
    return movement.reshape(x, shape)


def slice_axis(x: Tensor, axis: int, start: Size | None, end: Size | None, step: int = 1) -> Tensor:
    """`x[start:end:step]` along an axis, by Python's rules."""
    length = shape_of(x)[axis]
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(index: Size | None, default: Size) -> Size:
        if index is None:
            return default
        if isinstance(index, int) and abs(index) >= UNBOUNDED and not isinstance(length, int):
            return high if index > 0 else low
        counts_up = decide_nonnegative(index)
        if counts_up is None:
            index = index + length * sizes.minimum(sizes.maximum(-index, 0), 1)
            return sizes.minimum(sizes.maximum(index, low), high)
        return smaller(index, high) if counts_up else larger(index + length, low)

    first, last = (
        (position(start, low), position(end, high)) if step > 0 else (position(start, high), position(end, low))
    )
    span = larger(last - first if step > 0 else first - last, 0)
    return movement.slice_axis(x, axis, first, sizes.ceildiv(span, abs(step)), step)


def pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """`x` cut along an axis."""
    starts, length = list(accumulate(lengths, initial=0)), shape_of(x)[axis]
    for excess in (starts[-1] - length, length - starts[-1]):
        require_size(excess, "pieces of {} elements in all cannot be cut from an axis of {}", starts[-1], length)
    return [movement.slice_axis(x, axis, start, piece) for start, piece in zip(starts, lengths)]


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` without these axes, or if none is named without all those of length 1."""
    shape = shape_of(x)
    if not axes:
        ones = [decide_equal(size, 1) for size in shape]
        if None in ones:
            raise UnsupportedError(f"which axes of {type_of(x)} have length 1 is not known", "name the axes to squeeze")
        axes = [axis for axis, is_one in enumerate(ones) if is_one]
    x = conform(x, tuple(1 if axis in axes else size for axis, size in enumerate(shape)), "squeeze")
    return movement.reshape(x, [size for axis, size in enumerate(shape) if axis not in axes])


def tile(x: Tensor, counts: Sequence[Size]) -> Tensor:
    """As a view: `[h, w]` is broadcast to `[a, h, b, w]`, and reshaped to `[a * h, b * w]`."""
    pairs = list(zip(counts, shape_of(x), strict=True))
    spread = movement.insert_axes(x, range(0, 2 * x.ndim, 2))
    spread = movement.broadcast_to(spread, [size for pair in pairs for size in pair])
    return movement.reshape(spread, [count * length for count, length in pairs])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector that broadcasts along `axis`."""
    return movement.reshape(x, movement.replaced((1,) * rank, axis, shape_of(x)[0]))


def index_columns(indices: Tensor, shape: Sequence[object]) -> list[Tensor]:
    """The last axis of `indices` holds tuples that index the first axes of `shape`: one tensor for each of those."""
    depth, lengths = indices.shape[-1], shape_of(indices)[:-1]
    if depth > len(shape):
        raise ShapeError(f"tuples of {depth} indices do not fit the shape {shape}")
    return [movement.reshape(movement.slice_axis(indices, len(lengths), at, 1), lengths) for at in range(depth)]


def arange(start: Tensor, limit: Tensor, delta: Tensor, quotient: DType = FLOAT64) -> Tensor:
    """The numbers from `start` by `delta` that come before `limit`. Floats are counted in the dtype `quotient`."""
    count = (
        _whole_count(start, limit, delta) if whole_elements([start, limit, delta]) or start.dtype.kind in "iu" else None
    )
    start, limit, delta = (movement.reshape(x, ()) for x in (start, limit, delta))
    if count is None:
        steps = elementwise("ceil", cast(limit - start, quotient) / cast(delta, quotient))
        steps = cast(elementwise("maximum", steps, 0), INT64)
        count = measure(steps) if (value := maybe_known(steps)) is None else valid_size(int(value), "range")
    return start + cast(iota(count), start.dtype) * delta


def _whole_count(start: Tensor, limit: Tensor, delta: Tensor) -> Size | None:
    bounds = [maybe_sizes(x) for x in (start, limit, delta)]
    if not (bounds[0] and bounds[1] and bounds[2] and isinstance(step := bounds[2][0], int)):
        return None
    if step == 0:
        raise ShapeError("a range cannot have a step of 0")
    span = bounds[1][0] - bounds[0][0]
    return sizes.ceildiv(larger(span if step > 0 else -span, 0), abs(step))
