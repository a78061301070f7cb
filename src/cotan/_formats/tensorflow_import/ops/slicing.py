"""Slices, whose bounds may come from data."""

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing import shapes
from cotan._formats.importing.broadcasting import broadcast_to
from cotan._formats.importing.folded import as_size, elements, lift
from cotan._formats.importing.specialising import known_ints, sizes_in
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, Packed, bounded, items_in, shape_in
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import OutOfRangeError, ShapeError
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size, valid_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, checked_index, scatter
from cotan._ops.movement import full, insert_axes, reshape, slice_axis


@OPS.op("Slice", moves=(0,))
def window(node: Node, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    for axis, (length, start, given) in enumerate(zip(shape_of(x), items_in(begin), items_in(size), strict=True)):
        (count,) = sizes_in(given)
        if elements(start) is None and sizes.nonnegative(count):  # a window of a known size keeps it as it moves
            x = Gather(axis)(x, bounded(node, cast(start, INT64) + iota(count), length))
            continue
        (first,) = shape_in(start)
        count = length - first if count == -1 else count + (length - first + 1) * sizes.maximum(-count, 0)
        count = valid_size(count, node.op)
        require_size(
            length - first - count, f"a slice of the axis {axis} ends at {{}}, past {{}}", first + count, length
        )
        x = slice_axis(x, axis, first, count)
    return x


def _element(x: Tensor, axis: int, index: Tensor) -> Tensor:
    lengths, known = shape_of(x), elements(index)
    if known is not None:
        at: Size = as_size(known.item())
        at = at + lengths[axis] if sizes.nonnegative(-at - 1) else at
        if sizes.within(at, lengths[axis]):
            return reshape(slice_axis(x, axis, at, 1), lengths[:axis] + lengths[axis + 1 :])
        if isinstance(at, int) and isinstance(lengths[axis], int):
            raise OutOfRangeError(f"the index {known.item()} is out of range for a length of {lengths[axis]}")
    return Gather(axis)(x, checked_index(lift(index), lengths[axis], axis))


@OPS.op("StridedSlice", moves=(0,))
def strided_slice(node: Node, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    def flagged(mask: str, at: int) -> bool:
        return bool(node.attributes.get(f"{mask}_mask", 0) >> at & 1)

    entries = list(zip(items_in(begin), items_in(end), items_in(strides), strict=True))
    spanned = x.ndim - sum(not flagged("ellipsis", at) and not flagged("new_axis", at) for at in range(len(entries)))
    if spanned < 0:
        raise ShapeError(f"there are {x.ndim - spanned} indices for {x.ndim} axes")
    if isinstance(x, Packed) and len(entries) == 1 and flagged("shrink_axis", 0) and elements(begin) is not None:
        return x.items[known_ints(begin, "an index")[0]]
    axis = 0
    for at, (start, stop, stride) in enumerate(entries):
        if flagged("ellipsis", at):
            axis += spanned
        elif flagged("new_axis", at):
            x, axis = insert_axes(x, [axis]), axis + 1
        elif flagged("shrink_axis", at):
            x = _element(x, axis, start)
        else:
            first = None if flagged("begin", at) else sizes_in(start)[0]
            last = None if flagged("end", at) else sizes_in(stop)[0]
            x, axis = shapes.slice_axis(x, axis, first, last, known_ints(stride, "a slice's step")[0]), axis + 1
    return x


def _assign(node: Node, x: Tensor, bounds: tuple[Tensor, ...], values: Tensor) -> Tensor:
    total = sizes.product(shape_of(x))
    places = strided_slice(node, reshape(iota(total), shape_of(x)), *bounds)
    return reshape(scatter(reshape(x, [total]), broadcast_to(values, shape_of(places)), [places], None), shape_of(x))


@OPS.op("TensorStridedSliceUpdate")
def update_slice(node: Node, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, values: Tensor) -> Tensor:
    return _assign(node, x, (begin, end, strides), values)


@OPS.op("StridedSliceGrad")
def spread_slice(node: Node, dims: Tensor, begin: Tensor, end: Tensor, strides: Tensor, values: Tensor) -> Tensor:
    return _assign(node, full(shape_in(dims), 0, values.dtype), (begin, end, strides), values)
