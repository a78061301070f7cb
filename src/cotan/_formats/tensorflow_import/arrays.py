"""TensorArrays and TensorLists as values: a dense buffer, of which a read or a write touches one row."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.control import is_defined_since
from cotan._formats.importing.folded import as_size, elements, from_elements, lift
from cotan._formats.importing.lists import TensorList
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.protos import PartialShape
from cotan._formats.tensorflow_import.table import bounded
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, DType
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, conform, measure, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import broadcast_to, concat, full, insert_axes, pad_axis, reshape, slice_axis
from cotan._ops.reduction import reduce


@dataclass(frozen=True, eq=False)
class Array:
    """Unless its elements are declared `uniform`, they may differ in size, and are then padded with zeros."""

    rows: TensorList
    declared: PartialShape = None
    grows: bool = False  # on a write past its end
    uniform: bool = False
    fresh: bool = False  # nothing has been written
    count: Tensor | None = None  # after a pop, how many of the rows are left
    extents: dict[int, Tensor] = field(default_factory=dict)  # for each ragged axis, its length in each element

    @staticmethod
    def reserve(length: Size, dtype: DType, declared: PartialShape, **options: Any) -> Array:
        element = None if declared is None or None in declared else tuple(n for n in declared if n is not None)
        return Array(TensorList.reserve(length, dtype, element), declared, fresh=True, **options)

    def _with(self, buffer: Tensor, **changes: Any) -> Array:
        return replace(self, rows=TensorList(buffer), fresh=False, **changes)

    def shaped(self, element: Shape) -> Array:
        return replace(self, rows=self.rows.with_element(element))

    def length(self) -> Tensor:
        return from_elements(self.rows.length) if self.count is None else self.count

    def resized(self, length: Size) -> Array:
        def fitted(x: Tensor) -> Tensor:
            return pad_axis(slice_axis(x, 0, 0, sizes.minimum(length, shape_of(x)[0])), 0, 0, length)

        whole = self.trimmed()
        extents = {axis: fitted(lengths) for axis, lengths in whole.extents.items()}
        return replace(whole, rows=TensorList(fitted(whole.rows.buffer), whole.rows.shaped), extents=extents)

    def trimmed(self) -> Array:
        """Without the rows that were popped."""
        return self if self.count is None else replace(self, count=None).resized(measure(self.count))

    def _ragged(self, axes: Iterable[int]) -> Array:
        added = {axis: _repeated(self.rows.element[axis], (self.rows.length,)) for axis in {*axes} - {*self.extents}}
        return replace(self, extents=dict(sorted((self.extents | added).items())))

    def _buffer(self) -> Tensor:
        if self.rows.shaped or self.declared is None or not decide_equal(self.rows.length, 0):
            return self.rows.stacked()
        return self.rows.with_element(tuple(size or 0 for size in self.declared)).buffer

    def read(self, node: Node, index: Tensor) -> Tensor:
        """The elements at indices of any shape."""
        index = bounded(node, index, self.length())
        extents = {axis + index.ndim: Gather(0)(lengths, index) for axis, lengths in self.extents.items()}
        return _unpadded(Gather(0)(self._buffer(), index), extents)

    def stacked(self) -> Tensor:
        whole = self.trimmed()
        return _unpadded(whole._buffer(), {axis + 1: lengths for axis, lengths in whole.extents.items()})

    def joined(self) -> tuple[Tensor, Tensor]:
        """The elements end to end, and their lengths."""
        whole = self.trimmed()
        buffer = _unpadded(whole._buffer(), {axis + 1: lengths for axis, lengths in whole.extents.items() if axis})
        length, height, *rest = shape_of(buffer)
        if 0 not in whole.extents:
            return reshape(buffer, (length * height, *rest)), _repeated(height, (length,))
        total = full((measure(reduce("add", whole.extents[0])), *rest), 0, buffer.dtype)
        return scatter(total, buffer, [_places(whole.extents[0], height)], "add"), whole.extents[0]

    def split(self, value: Tensor, lengths: Tensor) -> Array:
        """A list like this one, of `value` cut into pieces of these lengths."""
        lengths, total = cast(lengths, INT64), size_value(shape_of(value)[0])
        found = reduce("add", lengths)
        check = Assert("shape", "the pieces of a list have {} rows in all, but the tensor has {}")
        value = check(value, (found == total) & (reduce("minimum", lengths) >= 0), found, total)
        height = measure(elementwise("maximum", reduce("maximum", lengths), 0))
        return self._with(Gather(0)(value, _places(lengths, height)), count=None, extents={0: lengths})

    def _making_room(self, values: Tensor, leading: Shape) -> tuple[Array, Tensor, dict[int, Tensor]]:
        """This list and `values` with one shape of element, and the extents of `values` on the ragged axes."""
        element = shape_of(values)[len(leading) :]
        array = self.trimmed().shaped(element)
        pairs = enumerate(zip(array.rows.element, element))
        array = array._ragged(
            at for at, pair in pairs if not (self.uniform or at in self.extents or decide_equal(*pair))
        )
        buffer = array.rows.buffer
        for axis in array.extents:
            length = sizes.maximum(array.rows.element[axis], element[axis])
            buffer, values = pad_axis(buffer, axis + 1, 0, length), pad_axis(values, axis + len(leading), 0, length)
        values = conform(values, leading + shape_of(buffer)[1:], "the elements of a list")
        return array._with(buffer), values, {axis: _repeated(element[axis], leading) for axis in array.extents}

    def _grows_for(self, node: Node) -> bool:
        """A TensorArray is told so when it is made, and a TensorList by each write."""
        return self.grows or node.attributes.get("resize_if_index_out_of_bounds", False)

    def write(self, node: Node, index: Tensor, values: Tensor) -> Array:
        array, values, new = self._making_room(values, shape_of(index))
        if self._grows_for(node):
            array = array.resized(sizes.maximum(end_of(index), array.rows.length))
        indices = [bounded(node, index, array.rows.length)]
        extents = {axis: scatter(lengths, new[axis], indices, None) for axis, lengths in array.extents.items()}
        return array._with(scatter(array.rows.buffer, values, indices, None), extents=extents)

    def write_run(self, node: Node, start: Tensor, values: Tensor) -> Array:
        """With `values` in consecutive places from `start` on."""
        count, first = shape_of(values)[0], elements(start)
        if first is None or first.item() != 0 or not self.fresh or self.count is not None:
            return self.write(node, cast(lift(start), INT64) + iota(count), values)
        length = sizes.maximum(self.rows.length, count) if self._grows_for(node) else self.rows.length
        require_size(length - count, f"{node} writes {{}} elements into a list of {{}}", count, length)
        return self._with(pad_axis(values, 0, 0, length), extents={})

    def extended(self, values: Tensor) -> Array:
        array, values, new = self._making_room(values, shape_of(values)[:1])
        extents = {axis: concat([lengths, new[axis]], 0) for axis, lengths in array.extents.items()}
        return array._with(concat([array.rows.buffer, values], 0), extents=extents)

    def pop(self, node: Node) -> tuple[Array, Tensor]:
        last = lift(self.length()) - 1
        return replace(self, count=last), self.read(node, last)

    # Loops and branches pass tensors, so the lists that meet there need one form.

    def tensors(self) -> list[Tensor]:
        return [lift(x) for x in (self.rows.buffer, self.count, *self.extents.values()) if x is not None]

    def with_tensors(self, tensors: Iterator[Tensor]) -> Array:
        rows, count = TensorList(next(tensors), self.rows.shaped), None if self.count is None else next(tensors)
        return replace(self, rows=rows, count=count, extents=dict(zip(self.extents, tensors)), fresh=False)

    def form(self) -> tuple[Any, ...]:
        """What decides how many `tensors` there are, and their ranks."""
        return self.rows.shaped, self.count is not None, *self.extents

    def widened(self, like: Array, scope_start: sizes.Symbol) -> Array:
        """This list in a form that can also hold `like`, some of whose sizes may be out of scope."""
        array = self if like.count is None else replace(self, count=self.length())
        if like.rows.shaped and not self.rows.shaped:
            unknown = [axis for axis, size in enumerate(like.rows.element) if is_defined_since(size, scope_start)]
            array = array.shaped(tuple(0 if at in unknown else size for at, size in enumerate(like.rows.element)))
            array = array._ragged(unknown)
        return array._ragged(like.extents)


def end_of(indices: Tensor) -> Size:
    """One past the largest index."""
    if (known := elements(indices)) is not None:
        return functools.reduce(sizes.maximum, [0, *(as_size(index) + 1 for index in known.flat)])
    return measure(elementwise("maximum", reduce("maximum", cast(indices, INT64)), -1) + 1)


def _repeated(size: Size, shape: Shape) -> Tensor:
    return broadcast_to(size_value(size), shape)


def _unpadded(values: Tensor, extents: dict[int, Tensor]) -> Tensor:
    for axis, lengths in extents.items():
        shortest, longest = reduce("minimum", lengths), elementwise("maximum", reduce("maximum", lengths), 0)
        check = Assert("shape", "cannot stack the elements of a list, as an axis is {} long in one and {} in another")
        length = measure(check(longest, shortest >= longest, shortest, longest))
        values = slice_axis(values, axis, 0, sizes.minimum(length, shape_of(values)[axis]))
    return values


def _places(heights: Tensor, height: Size) -> Tensor:
    """For each row of each padded element, where it is among the elements laid end to end, or -1."""
    starts, offsets = insert_axes(Cumulative("add", 0)(heights) - heights, [1]), iota(height)
    return where(offsets < insert_axes(heights, [1]), starts + offsets, -1)


def flatten(values: Sequence[Any]) -> list[Tensor]:
    return [x for value in values for x in (value.tensors() if isinstance(value, Array) else [lift(value)])]


def unflatten(tensors: Sequence[Tensor], like: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [value.with_tensors(remaining) if isinstance(value, Array) else next(remaining) for value in like]


def widen(values: Sequence[Any], like: Sequence[Any], scope_start: sizes.Symbol) -> list[Any]:
    if any(isinstance(a, Array) != isinstance(b, Array) for a, b in zip(values, like)):
        raise UnsupportedError("a list meets a tensor where loops or branches join")
    return [a.widened(b, scope_start) if isinstance(a, Array) else a for a, b in zip(values, like)]


def forms(values: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [value.form() for value in values if isinstance(value, Array)]
