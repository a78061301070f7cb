"""Ops that give shapes, make tensors from them, or rearrange elements."""

from itertools import accumulate

import numpy as np

from cotan._array import padding
from cotan._core.dim import as_dim, decide_equal, decide_nonnegative
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._formats.importing import shapes
from cotan._formats.importing.arithmetic import cast, elementwise, reduce
from cotan._formats.importing.broadcasting import broadcast_to, common_shape
from cotan._formats.importing.folded import constant_value, elements, from_elements, lift, shape_tensor
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.specialising import known_ints, maybe_sizes
from cotan._formats.importing.table import ALL, Converter
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import (
    OPS,
    IndexRange,
    Packed,
    axes_in,
    axis_in,
    bounded,
    dtype_in,
    items_in,
    shape_in,
    with_equal_sizes,
)
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, INEXACT, INT32, INT64
from cotan._ir.errors import ShapeError, UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops import movement
from cotan._ops.checks import conform, measure, valid_size
from cotan._ops.creation import LITERAL_LIMIT, iota, size_value
from cotan._ops.elementwise import where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import full, insert_axes, replaced, reshape, slice_axis, transpose


@OPS.op("Shape", "ShapeN", "VariableShape")
def shape(node: Node, *xs: Tensor) -> list[Tensor]:
    return [shape_tensor(x, dtype_in(node, "out_type", INT32)) for x in xs]


@OPS.op("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return from_elements(type_of(x).size, dtype_in(node, "out_type", INT32))


@OPS.op("Rank")
def rank(node: Node, x: Tensor) -> Tensor:
    return from_elements(x.ndim, INT32)


@OPS.op("BroadcastArgs")
def broadcast_shapes(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return from_elements(list(common_shape([shape_in(a), shape_in(b)])), a.dtype)


@OPS.op("BroadcastGradientArgs")
def summed_axes(node: Node, a: Tensor, b: Tensor) -> list[Tensor]:
    """For each shape, the axes that a gradient is summed over to undo the broadcast."""
    given = shape_in(a), shape_in(b)
    whole = common_shape(given)
    padded = [(1,) * (len(whole) - len(own)) + own for own in given]
    if any(n != 1 and not decide_equal(n, m) and not decide_equal(n, 1) for own in padded for n, m in zip(own, whole)):
        raise UnsupportedError("which axes broadcast depends on data")
    summed = [[at for at, n in enumerate(own) if n == 1 or not decide_equal(n, whole[at])] for own in padded]
    return [from_elements(axes, a.dtype) for axes in summed]


@OPS.op("ZerosLike", "OnesLike")
def like(node: Node, x: Tensor) -> Tensor:
    value = int(node.op == "OnesLike")
    if sizes.is_static(shape_of(x)) and x.size <= LITERAL_LIMIT:
        return Tensor(np.full(x.shape, value, x.dtype))
    return full(shape_of(x), value, x.dtype)


@OPS.op("Fill", moves=(1,))
def fill(node: Node, dims: Tensor, value: Tensor) -> Tensor:
    return movement.broadcast_to(reshape(value, ()), shape_in(dims))


@OPS.op("BroadcastTo", moves=(0,))
def broadcast(node: Node, x: Tensor, dims: Tensor) -> Tensor:
    return broadcast_to(x, shape_in(dims), node.op)


@OPS.op("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype.kind != "i" or constant_value(start) != 0 or constant_value(delta) != 1:
        return shapes.arange(start, limit, delta, start.dtype if start.dtype in INEXACT else FLOAT64)
    (count,) = shape_in(elementwise("maximum", limit, start))
    numbers = cast(iota(count), start.dtype)
    return numbers if is_concrete(numbers) else IndexRange(numbers._data)


@OPS.op("LinSpace")
def linspace(node: Node, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    (length,) = shape_in(count)
    steps, at = size_value(sizes.maximum(length - 1, 1)), iota(length)
    return where(at == steps, stop, start + cast(at, start.dtype) * ((stop - start) / cast(steps, start.dtype)))


@OPS.op("Reshape", moves=(0,))
def change_shape(node: Node, x: Tensor, dims: Tensor) -> Tensor:
    if not isinstance(dims, Packed):
        return shapes.reshape(x, dims)
    known = [maybe_sizes(item) for item in dims.items]
    if None in known:  # measure the sizes, but keep the expressions of those that are known
        x = shapes.reshape(x, dims)
    return shapes.reshape_to(x, [shape_of(x)[at] if found is None else found[0] for at, found in enumerate(known)])


@OPS.op("ExpandDims", moves=(0,))
def expand_dims(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    return insert_axes(x, [axis_in(axis, x.ndim + 1)])


@OPS.op("Squeeze", moves=(0,))
def squeeze(node: Node, x: Tensor) -> Tensor:
    return shapes.squeeze(x, [axis_of(axis, x.ndim) for axis in node.attributes.get("squeeze_dims", ())])


@OPS.op("Transpose", "ConjugateTranspose", moves=(0,))
def permute(node: Node, x: Tensor, order: Tensor) -> Tensor:
    x = transpose(x, [axis_of(axis, x.ndim) for axis in known_ints(order, "the order of the axes")])
    return x if node.op == "Transpose" else elementwise("conj", x)


@OPS.op("InvertPermutation")
def invert_permutation(node: Node, order: Tensor) -> Tensor:
    return scatter(order, cast(iota(shape_of(order)[0]), order.dtype), [bounded(node, order, shape_of(order)[0])], None)


def _is_partly_known(parts: tuple[Tensor, ...]) -> bool:
    small = all(x.dtype.kind == "i" and sizes.is_static(shape_of(x)) and x.size <= 8 for x in parts)
    return small and any(isinstance(x, Packed) or elements(x) is not None for x in parts)


@OPS.op("Pack", moves=ALL)
def pack(node: Node, *parts: Tensor) -> Tensor:
    whole = movement.stack(
        [with_equal_sizes(x, shape_of(parts[0])) for x in parts],
        axis_of(node.attributes.get("axis", 0), parts[0].ndim + 1),
    )
    return Packed(whole, parts) if whole.ndim == 1 and _is_partly_known(parts) else whole


def _join(axis: int, *parts: Tensor) -> Tensor:
    lengths = shape_of(parts[0])
    parts = tuple(with_equal_sizes(x, replaced(lengths, axis, shape_of(x)[axis])) for x in parts)
    whole = movement.concat(parts, axis)
    if whole.ndim == 1 and _is_partly_known(parts):
        return Packed(whole, [item for x in parts for item in items_in(x)])
    return whole


@OPS.op("ConcatV2", "Concat")
def concat(node: Node, *operands: Tensor) -> list[Tensor]:
    *parts, axis = operands if node.op == "ConcatV2" else (*operands[1:], operands[0])
    return Converter(_join, moves=ALL)(axis_in(axis, parts[0].ndim), parts)


@OPS.op("ConcatOffset")
def offsets(node: Node, axis: Tensor, *dims: Tensor) -> list[Tensor]:
    given = [shape_in(x) for x in dims]
    along = axis_in(axis, len(given[0]))
    starts = accumulate((shape[along] for shape in given[:-1]), initial=0)
    return [from_elements(list(replaced((0,) * len(given[0]), along, start)), dims[0].dtype) for start in starts]


@OPS.op("Unpack", moves=(0,))
def unpack(node: Node, x: Tensor) -> list[Tensor]:
    axis, count = axis_of(node.attributes.get("axis", 0), x.ndim), node.attribute("num")
    x, rest = conform(x, replaced(shape_of(x), axis, count), node.op), shape_of(x)[:axis] + shape_of(x)[axis + 1 :]
    return [reshape(slice_axis(x, axis, at, 1), rest) for at in range(count)]


@OPS.op("Split", moves=(1,))
def split(node: Node, axis: Tensor, x: Tensor) -> list[Tensor]:
    along, count = axis_in(axis, x.ndim), node.attribute("num_split")
    return shapes.pieces(x, along, [sizes.floordiv(shape_of(x)[along], count)] * count)


@OPS.op("SplitV", moves=(0,))
def split_unevenly(node: Node, x: Tensor, lengths: Tensor, axis: Tensor) -> list[Tensor]:
    """A length of -1 stands for the rest, even where it comes from data."""
    if lengths.ndim != 1:
        raise ShapeError(f"the lengths are a {type_of(lengths)}, not a vector")
    along, items = axis_in(axis, x.ndim), [cast(item, INT64) for item in items_in(lengths)]

    def length(item: Tensor) -> Size:
        found = maybe_sizes(item)
        if found is not None and (found[0] == -1 or decide_nonnegative(found[0])):
            return found[0]
        rest = size_value(shape_of(x)[along] - 1) - reduce("add", cast(lengths, INT64))
        return measure(where(item == -1, rest, item))

    given = list(map(length, items))
    rest = shape_of(x)[along] - 1 - sum(given)
    return shapes.pieces(x, along, [valid_size(rest, node.op) if size == -1 else size for size in given])


@OPS.op("Tile", moves=(0,))
def tile(node: Node, x: Tensor, multiples: Tensor) -> Tensor:
    return shapes.tile(x, shape_in(multiples))


def pairs_in(x: Tensor) -> list[tuple[Size, Size]]:
    flat = shape_in(x)
    return list(zip(flat[::2], flat[1::2], strict=True))


@OPS.op("Pad", "PadV2", "MirrorPad")
def pad(node: Node, x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    widths = [(as_dim(below), as_dim(above)) for _, (below, above) in zip(shape_of(x), pairs_in(paddings), strict=True)]
    if not widths:
        return x
    if node.op == "MirrorPad":
        return padding.pad(x, widths, node.attribute("mode").lower())
    padded = padding.pad(x, widths)
    return padded if value is None else where(padding.pad(full(shape_of(x), True, BOOL), widths), padded, value)


@OPS.op("ReverseV2", "Reverse", moves=(0,))
def reverse(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    flags = known_ints(axes, "the axes to reverse")
    for axis in axes_in(axes, x.ndim) if node.op == "ReverseV2" else [at for at, flag in enumerate(flags) if flag]:
        x = movement.flip(x, axis)
    return x


@OPS.op("Roll")
def roll(node: Node, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for shift, axis in zip(items_in(shifts), known_ints(axes, "the axes to roll"), strict=True):
        length = shape_of(x)[along := axis_of(axis, x.ndim)]
        x = Gather(along)(x, (iota(length) - cast(lift(shift), INT64)) % size_value(length))
    return x
