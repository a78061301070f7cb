"""Reading a NumPy index: which window of a tensor it takes, which elements it picks, and the shape that results."""

from typing import Any, NamedTuple

import numpy as np

from cotan._array.arguments import is_traced
from cotan._array.creation import progression
from cotan._array.searching import nonzero
from cotan._core.dim import Dim, as_dim, as_size, decide_equal, decide_nonnegative
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import broadcast_shapes, conform, measure
from cotan._ops.creation import _holds_tensors, as_tensor, size_value
from cotan._ops.elementwise import convert, elementwise, where
from cotan._ops.index_arithmetic import known_size
from cotan._ops.indexing import checked_index
from cotan._ops.movement import broadcasts_to, insert_axes, reshape


class Span(NamedTuple):
    """The positions `start + step * i` along one axis, for each `i` below `count`."""

    start: Size
    step: int
    count: Size  # type: ignore[assignment]


def span_of(part: slice, size: Size) -> Span:
    """What a slice takes of an axis, by Python's rules."""
    step = 1 if part.step is None else int(part.step.__index__())
    if step == 0:
        raise ArgumentError("index: the step of a slice cannot be 0")
    formulas = [known_size(bound) if is_traced(bound) else bound for bound in (part.start, part.stop)]
    if any(formula is None and bound is not None for formula, bound in zip(formulas, (part.start, part.stop))):
        return _measured_span(part, step, size)
    start, stop = (None if formula is None else as_size(formula) for formula in formulas)
    if isinstance(size, int) and not isinstance(start, sizes.Poly) and not isinstance(stop, sizes.Poly):
        taken = range(size)[start:stop:step]
        return Span(taken.start, step if len(taken) > 1 else 1, len(taken))
    # Each bound is clamped only on the side that matters, so that x[1:] and x[:-1] get the same length.
    if step > 0:
        first = 0 if start is None else sizes.maximum(_wrapped(start, size), 0)
        distance = (size if stop is None else sizes.minimum(_wrapped(stop, size), size)) - first
    else:
        first = size - 1 if start is None else sizes.minimum(_wrapped(start, size), size - 1)
        distance = first - (-1 if stop is None else sizes.maximum(_wrapped(stop, size), -1))
    return Span(first, step, sizes.maximum(sizes.ceildiv(distance, abs(step)), 0))


def _wrapped(bound: Size, size: Size) -> Size:
    forward = bound == size - 1 or decide_nonnegative(bound)  # size - 1 is negative only where wrapping adds 0
    if forward is None:
        return bound + size * sizes.minimum(sizes.maximum(-bound, 0), 1)
    return bound if forward else bound + size


def _measured_span(part: slice, step: int, size: Size) -> Span:
    """A slice with traced bounds, whose start and length are data-dependent."""
    length, low = size_value(size), 0 if step > 0 else -1

    def clamped(bound: Any, default: Any) -> Tensor:
        if bound is None:
            return convert(default, INT64)
        if as_tensor(bound).ndim or as_tensor(bound).dtype.kind not in "iu":
            raise DTypeError(f"index: the bound of a slice must be an integer scalar, not {type_of(as_tensor(bound))}")
        bound = convert(bound, INT64)
        return elementwise(
            "minimum", elementwise("maximum", where(bound < 0, bound + length, bound), low), length + low
        )

    start, stop = clamped(part.start, 0 if step > 0 else length - 1), clamped(part.stop, length if step > 0 else -1)
    count = stop - start if step == 1 else -((start - stop) // step)
    first, taken = (measure(elementwise("maximum", x, 0)) for x in (start, count))
    return Span(first, step, taken)


def index_item(item: Any, context: str = "index") -> Any:
    """One part of an index as None, `...`, a slice, a size, or a tensor of integers or bools."""
    if type(item) is int or item is None or item is Ellipsis or type(item) is slice:
        return item
    if isinstance(item, (Dim, np.integer)):
        return as_size(item)
    if not _holds_tensors([item]):
        array = np.array(item)
        if array.dtype.kind == "O" and hasattr(item, "__index__"):
            return as_size(item)
        item = Tensor(array if array.size or isinstance(item, np.ndarray) else array.astype(INT64))
    item = as_tensor(item)
    if item.dtype.kind not in "iub":
        raise OutOfRangeError(
            f"{context}: an index holds integers, bools, slices, None and ..., not {item.dtype}",
            hint="convert it with astype(int)",
        )
    return item


def is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == BOOL


def fitted_mask(mask: Tensor, shape: Shape) -> Tensor:
    if mask.ndim != len(shape) or False in map(decide_equal, shape_of(mask), shape):
        raise OutOfRangeError(f"index: the mask {type_of(mask)} does not match the axes {show_shape(shape)}")
    return conform(mask, shape, "index")


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if is_mask(item) else 1


def _position(index: Size, size: Size, axis: int) -> Size | None:
    """A size used as an index, counted from the front, or None if only the running code can check it."""
    forward = decide_nonnegative(index)
    inside = None if forward is None else decide_nonnegative(size - index - 1 if forward else size + index)
    if sizes.at_most(size, index) or sizes.at_most(index, -size - 1):
        raise OutOfRangeError(f"index: {index} is out of range for axis {axis}, of size {size}")
    return None if not inside else index if forward else index + size


class Selection:
    """An index, worked out for a shape. Each axis has a span, and those that tensors index have a pick as well."""

    def __init__(self, shape: Shape, key: Any) -> None:
        items = [index_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        spare = len(shape) - sum(map(_axes_taken, items))
        ellipses = sum(item is Ellipsis for item in items)
        if spare < 0 or ellipses > 1:
            many = "... more than once" if ellipses > 1 else f"{len(shape) - spare} axes"
            raise OutOfRangeError(f"index: cannot take {many} of the shape {show_shape(shape)}")
        for number, item in enumerate(items):
            # A mask of no axes masks a new one. One of several is best left to index them as one.
            if is_mask(item) and (not item.ndim or (item.ndim > 1 and not is_concrete(item))):
                axis = sum(spare if before is Ellipsis else _axes_taken(before) for before in items[:number])
                masked = shape[axis : axis + item.ndim]
                shape = (*shape[:axis], sizes.product(masked), *shape[axis + item.ndim :])
                flat = (
                    Tensor(item._data.reshape(1))
                    if is_concrete(item)
                    else reshape(fitted_mask(item, masked), shape[axis : axis + 1])
                )
                items[number] = flat
        self.source = shape  # the shape that the spans and picks refer to
        self.spans = [Span(0, 1, size) for size in shape]
        self.picks: dict[int, Tensor] = {}
        self.may_repeat = any(isinstance(x, Tensor) and x.ndim and not is_mask(x) for x in items)
        self.block: Shape = ()  # the shape that the picks broadcast to
        self.block_axis = 0  # the block comes before what this axis gives
        self.shape: Shape = ()
        self._read(shape, items if ellipses else [*items, ...], spare)

    def _read(self, shape: Shape, items: list[Any], spare: int) -> None:
        kept: list[Size] = []  # the result's shape, but for the block
        picking: list[tuple[int, int, int]] = []  # for each item that picks: its number, its axis, its place in `kept`
        positions: dict[int, Size] = {}
        axis = 0
        for number, item in enumerate(items):
            if item is None:
                kept.append(1)
            elif item is Ellipsis:
                kept += shape[axis : axis + spare]
                axis += spare
            elif type(item) is slice:
                self.spans[axis] = span_of(item, shape[axis])
                kept.append(self.spans[axis].count)
            else:
                picking.append((number, axis, len(kept)))
                if is_mask(item):
                    self.picks.update(enumerate(nonzero(fitted_mask(item, shape[axis : axis + item.ndim])), axis))
                elif isinstance(item, Tensor):
                    # It may be out of range in a step that is never taken, so only a proof of success counts.
                    formula = known_size(item)
                    if formula is not None and sizes.within(formula, shape[axis]):
                        positions[axis] = formula
                    elif formula is not None and sizes.within(formula + shape[axis], 2 * shape[axis]):
                        positions[axis] = sizes.mod(formula, shape[axis])
                    else:
                        index = item if formula is None else size_value(formula)
                        self.picks[axis] = checked_index(index, shape[axis], axis)
                elif (position := _position(item, shape[axis], axis)) is None:
                    self.picks[axis] = checked_index(as_tensor(as_dim(item)), shape[axis], axis)
                else:
                    positions[axis] = position
            axis += _axes_taken(item)
        if not self.picks:
            for axis, position in positions.items():
                self.spans[axis] = Span(position, 1, 1)
            self.shape = tuple(kept)
            return
        self.picks.update({axis: size_value(position) for axis, position in positions.items()})
        try:
            self.block = broadcast_shapes([shape_of(pick) for pick in self.picks.values()], "index")
        except ShapeError as error:
            raise OutOfRangeError(error.message, error.hint) from None
        self.picks = {axis: broadcasts_to(pick, self.block, "index") for axis, pick in self.picks.items()}
        # NumPy leaves the block in place if the items that pick are neighbours, and otherwise puts it first.
        together = picking[-1][0] - picking[0][0] == len(picking) - 1
        _, self.block_axis, place = picking[0] if together else (0, 0, 0)
        self.shape = (*kept[:place], *self.block, *kept[place:])

    @property
    def window(self) -> tuple[Shape, tuple[int, ...], Shape]:
        """The starts, steps and counts of the spans."""
        starts, steps, counts = zip(*self.spans) if self.spans else ((), (), ())
        return starts, steps, counts

    def indices(self, shape: Shape, spans: list[Span]) -> tuple[int, list[Tensor], Shape]:
        """For `Gather` and `Scatter`: the first axis that is not taken whole, the indices, and the shape they take."""
        needed = [axis for axis, span in enumerate(spans) if axis in self.picks or span != (0, 1, shape[axis])]
        first, end = min([*needed, self.block_axis] if self.block else needed), max(needed) + 1
        sliced = [axis for axis in range(first, end) if axis not in self.picks]
        place = sum(axis < self.block_axis for axis in sliced)
        indices = []
        for axis in range(first, end):
            if axis in self.picks:
                index, after = self.picks[axis], len(sliced) - place
            else:
                index = progression(*spans[axis])
                after = len(sliced) - sliced.index(axis) - 1 + (len(self.block) if axis < self.block_axis else 0)
            indices.append(insert_axes(index, range(index.ndim, index.ndim + after)) if index.ndim else index)
        counts = [spans[axis].count for axis in range(len(spans)) if axis not in self.picks]
        return first, indices, (*counts[: first + place], *self.block, *counts[first + place :])
