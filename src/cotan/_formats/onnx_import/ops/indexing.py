"""Gathers, scatters and searches."""

from cotan._array import namespace as xp
from cotan._core.dim import decide_nonnegative
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, smaller
from cotan._formats.importing.folded import constant_value
from cotan._formats.importing.shapes import along, axis_of, index_columns
from cotan._formats.importing.specialising import shape_in
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._ir.dtypes import FLOAT64, INEXACT, INT64
from cotan._ir.sizes import Shape
from cotan._ops.checks import Assert, conform, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.indexing import Gather, checked_index, scatter
from cotan._ops.movement import full, insert_axes, move_axis, replaced, reshape, slice_axis
from cotan._ops.reduction import reduce

_COMBINERS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's index along `axis`, ready to broadcast against `shape`."""
    return along(iota(shape[axis]), axis, len(shape))


@OPS.op("Gather", moves=(0,))
def gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis, fixed = axis_of(node["axis"], x.ndim), constant_value(indices)
    shape = shape_of(x)
    if fixed is not None and fixed.size == 1:
        at = fixed.item() + (shape[axis] if fixed.item() < 0 else 0)
        if decide_nonnegative(at) and decide_nonnegative(shape[axis] - at - 1):  # a slice is free where a gather is not
            return reshape(slice_axis(x, axis, at, 1), shape[:axis] + fixed.shape + shape[axis + 1 :])
    return Gather(axis)(x, checked_index(indices, shape[axis], axis))


def _element_indices(x: Tensor, indices: Tensor, indexed: int) -> list[Tensor]:
    indexed, shape = axis_of(indexed, x.ndim), shape_of(indices)
    for axis, (used, length) in enumerate(zip(shape, shape_of(x), strict=True)):
        if axis != indexed:
            require_size(length - used, f"the indices have length {{}} on axis {axis}, and the data {{}}", used, length)
    chosen = checked_index(indices, shape_of(x)[indexed], indexed)
    return [chosen if axis == indexed else positions(shape, axis) for axis in range(x.ndim)]


@OPS.op("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return Gather(0)(x, *_element_indices(x, indices, node["axis"]))


def _scattered(node: Node, x: Tensor, updates: Tensor, indices: list[Tensor]) -> Tensor:
    if node.get("reduction") != "mean":
        return scatter(x, updates, indices, _COMBINERS[node.get("reduction", "none")])
    wide = FLOAT64 if x.dtype in INEXACT else INT64
    total = scatter(cast(x, wide), cast(updates, wide), indices, "add")
    count = scatter(full(shape_of(x), 1, wide), full((), 1, wide), indices, "add")
    return cast(total / count if x.dtype in INEXACT else total // count, x.dtype)


@OPS.op("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scattered(node, x, updates, _element_indices(x, indices, node["axis"]))


def _tuple_indices(x: Tensor, indices: Tensor, batch: int = 0) -> list[Tensor]:
    indices = conform(indices, shape_of(x)[:batch] + shape_of(indices)[batch:], "the batch axes")
    shape, columns = shape_of(indices)[:-1], index_columns(indices, x.shape[batch:])
    chosen = [checked_index(column, shape_of(x)[axis], axis) for axis, column in enumerate(columns, batch)]
    return [*(positions(shape, axis) for axis in range(batch)), *chosen]


@OPS.op("GatherND")
def gather_tuples(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return Gather(0)(x, *_tuple_indices(x, indices, node.get("batch_dims", 0)))


@OPS.op("ScatterND")
def scatter_tuples(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    chosen = _tuple_indices(x, indices)
    if not chosen:  # an empty tuple names the whole tensor
        whole = full(shape_of(indices)[:-1], 0, INT64)
        return _scattered(node, insert_axes(x, [0]), updates, [whole])[0]
    return _scattered(node, x, updates, chosen)


@OPS.op("TensorScatter")
def write_cache(node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Tensor:
    axis = axis_of(node["axis"], cache.ndim)
    batch, length = shape_of(cache)[0], shape_of(cache)[axis]
    at = iota(shape_of(update)[axis]) + (full((batch, 1), 0, INT64) if starts is None else insert_axes(starts, [1]))
    at = at % size_value(length) if node["mode"] == "circular" else checked_index(at, length, axis)
    written = scatter(move_axis(cache, axis, 1), move_axis(update, axis, 1), [positions((batch, 1), 0), at], None)
    return move_axis(written, 1, axis)


@OPS.op("OneHot", settings=(1, 2))
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    axis, (count,) = axis_of(node["axis"], indices.ndim + 1), shape_in(depth)
    indices = insert_axes(cast(indices, INT64), [axis])
    indices = xp.where(indices < 0, indices + size_value(count), indices)
    return xp.where(indices == positions(replaced(shape_of(indices), axis, count), axis), values[1], values[0])


@OPS.op("NonZero")
def nonzero(node: Node, x: Tensor) -> Tensor:
    found = xp.stack(xp.nonzero(x if x.ndim else reshape(x, [1])))
    return found if x.ndim else slice_axis(found, 0, 0, 0)


@OPS.op("Compress")
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    x = xp.reshape(x, -1) if node.get("axis") is None else x
    axis = axis_of(node.get("axis", 0), x.ndim)
    condition = slice_axis(condition, 0, 0, smaller(shape_of(condition)[0], shape_of(x)[axis]))
    return Gather(axis)(x, xp.nonzero(condition)[0])


def checked_lengths(lengths: Tensor, limit: Tensor) -> Tensor:
    lengths = cast(lengths, INT64)
    low, high = reduce("minimum", lengths), reduce("maximum", lengths)
    check = Assert("value", "a sequence cannot have length {} on an axis of {}")
    return check(lengths, (low >= 0) & (high <= limit), xp.where(low < 0, low, high), limit)


@OPS.op("ReverseSequence")
def reverse_sequences(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    shape, time, batch = shape_of(x)[:2], node["time_axis"], node["batch_axis"]
    lengths = checked_lengths(conform(lengths, (shape[batch],), "sequence_lens"), size_value(shape[time]))
    steps, ends = positions(shape, time), insert_axes(lengths, [time])
    chosen = {time: xp.where(steps < ends, ends - 1 - steps, steps), batch: positions(shape, batch)}
    return Gather(0)(x, chosen[0], chosen[1])
