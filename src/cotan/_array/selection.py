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


def _with_vector_masks(shape: Shape, items: list[Any], spare: int) -> tuple[Shape, list[Any]]:
    """The same index, into a reshaped tensor, where a mask of no axes or a traced one of several has one axis.

    `x[True]` becomes `x[None][[True]]`. For `x` of the shape `[2, 3, 4]`, `x[m]` becomes `x.reshape(6, 4)[m.ravel()]`.
    """
    items = list(items)
    for number, item in enumerate(items):
        if is_mask(item) and (not item.ndim or (item.ndim > 1 and not is_concrete(item))):
            axis = sum(spare if before is Ellipsis else _axes_taken(before) for before in items[:number])
            masked = shape[axis : axis + item.ndim]
            shape = (*shape[:axis], sizes.product(masked), *shape[axis + item.ndim :])
            if is_concrete(item):
                items[number] = Tensor(item._data.reshape(1))
            else:
                items[number] = reshape(fitted_mask(item, masked), (shape[axis],))
    return shape, items


def _integer_index(item: Any, size: Size, axis: int) -> Size | Tensor:
    """Counted from the front: as a size if it is one number that is proved in range, or else as a checked tensor."""
    if not isinstance(item, Tensor):
        position = _position(item, size, axis)
        return checked_index(as_tensor(as_dim(item)), size, axis) if position is None else position
    # It may be out of range in a step that is never taken, so only a proof of success counts.
    formula = known_size(item)
    if formula is None:
        return checked_index(item, size, axis)
    if sizes.within(formula, size):
        return formula
    if sizes.within(formula + size, 2 * size):
        return sizes.mod(formula, size)
    return checked_index(size_value(formula), size, axis)


class Selection:
    """An index, worked out for a shape. Each axis has a span, and some have one of NumPy's advanced indices too.

    For `x[1:, i, 0]`, where `x` has the shape `[5, 6, 7]` and `i` the shape `[2, 3]`:

        spans           4 elements from 1, and the two other axes whole
        advanced        {1: i, 2: 0}, as an integer beside a tensor is an advanced index too
        advanced_shape  [2, 3], to which those broadcast
        advanced_axis   1: in the result, those axes come before what this axis and the later ones give
        shape           [4, 2, 3]
    """

    def __init__(self, shape: Shape, key: Any) -> None:
        items = [index_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        spare = len(shape) - sum(map(_axes_taken, items))  # the axes that ... stands for
        ellipses = sum(item is Ellipsis for item in items)
        if spare < 0 or ellipses > 1:
            many = "... more than once" if ellipses > 1 else f"{len(shape) - spare} axes"
            raise OutOfRangeError(f"index: cannot take {many} of the shape {show_shape(shape)}")
        shape, items = _with_vector_masks(shape, items, spare)
        self.source = shape  # the shape that the spans and the advanced indices refer to
        self.spans = [Span(0, 1, size) for size in shape]
        self.advanced: dict[int, Tensor] = {}
        self.may_repeat = any(isinstance(x, Tensor) and x.ndim and not is_mask(x) for x in items)
        self.advanced_shape: Shape = ()
        self.advanced_axis = 0
        self.shape: Shape = ()
        self._read(shape, items if ellipses else [*items, ...], spare)

    def _read(self, shape: Shape, items: list[Any], spare: int) -> None:
        kept: list[Size] = []  # the result's shape, but for the advanced indices
        places: list[tuple[int, int, int]] = []  # for each integer or tensor: its number, its axis, its place in `kept`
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
                places.append((number, axis, len(kept)))
                if is_mask(item):
                    self.advanced.update(enumerate(nonzero(fitted_mask(item, shape[axis : axis + item.ndim])), axis))
                elif isinstance(index := _integer_index(item, shape[axis], axis), Tensor):
                    self.advanced[axis] = index
                else:
                    positions[axis] = index
            axis += _axes_taken(item)
        if not self.advanced:
            for axis, position in positions.items():
                self.spans[axis] = Span(position, 1, 1)
            self.shape = tuple(kept)
            return
        self.advanced.update({axis: size_value(position) for axis, position in positions.items()})
        try:
            self.advanced_shape = broadcast_shapes([shape_of(index) for index in self.advanced.values()], "index")
        except ShapeError as error:
            raise OutOfRangeError(error.message, error.hint) from None
        for axis, index in self.advanced.items():
            self.advanced[axis] = broadcasts_to(index, self.advanced_shape, "index")
        # NumPy leaves their axes in place if the advanced indices are neighbours, and otherwise puts them first.
        are_neighbours = places[-1][0] - places[0][0] == len(places) - 1
        _, self.advanced_axis, place = places[0] if are_neighbours else (0, 0, 0)
        self.shape = (*kept[:place], *self.advanced_shape, *kept[place:])

    @property
    def window(self) -> tuple[Shape, tuple[int, ...], Shape]:
        """The starts, steps and counts of the spans."""
        starts, steps, counts = zip(*self.spans) if self.spans else ((), (), ())
        return starts, steps, counts

    def indices(self, shape: Shape, spans: list[Span]) -> tuple[int, list[Tensor], Shape]:
        """For `Gather` and `Scatter`: the first axis that is not taken whole, the indices, and the shape they take.

        Slices among those axes become indices too, each along its own axis of the result. In the example above, the
        indices are `arange(1, 5)[:, None, None]`, `i` and `0`.
        """
        advanced, rank = self.advanced, len(self.advanced_shape)
        needed = [axis for axis, span in enumerate(spans) if axis in advanced or span != (0, 1, shape[axis])]
        first, end = min([*needed, self.advanced_axis] if rank else needed), max(needed) + 1
        sliced = [axis for axis in range(first, end) if axis not in advanced]
        place = sum(axis < self.advanced_axis for axis in sliced)
        indices = []
        for axis in range(first, end):
            if axis in advanced:
                index, after = advanced[axis], len(sliced) - place
            else:
                index = progression(*spans[axis])
                after = len(sliced) - sliced.index(axis) - 1 + (rank if axis < self.advanced_axis else 0)
            indices.append(insert_axes(index, range(index.ndim, index.ndim + after)) if index.ndim else index)
        counts = [spans[axis].count for axis in range(len(spans)) if axis not in advanced]
        return first, indices, (*counts[: first + place], *self.advanced_shape, *counts[first + place :])
