"""Gathers, scatters, and ops that pick elements by their positions."""

import functools

from cotan._array import searching
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.shapes import along, axis_of, index_columns
from cotan._formats.importing.specialising import known_ints
from cotan._formats.tensorflow_import.arrays import end_of
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, axis_in, bounded, shape_in, with_equal_sizes
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import ShapeError, UnsupportedError
from cotan._ops.checks import conform
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import full, insert_axes, move_axis, reshape, slice_axis, transpose

_UPDATES = {"Update": None, "Add": "add", "Sub": "add", "Max": "maximum", "Min": "minimum"}


@OPS.op("Gather", "GatherV2", "ResourceGather", moves=(0,))
def gather(node: Node, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor:
    shared = node.attributes.get("batch_dims", 0)
    if shared < 0:
        shared += indices.ndim
    at = shared if axis is None else axis_in(axis, x.ndim)
    batch = shape_of(x)[:shared]
    indices = conform(bounded(node, indices, shape_of(x)[at]), batch + shape_of(indices)[shared:], node.op)
    if not shared:
        return Gather(at)(x, indices)
    if at < shared:
        raise ShapeError(f"the axis {at} is among the {shared} batch axes")
    lanes = [along(iota(size), number, indices.ndim) for number, size in enumerate(batch)]
    picked = Gather(0)(move_axis(x, at, shared), *lanes, indices)
    end = indices.ndim + at - shared
    return transpose(
        picked, [*range(shared), *range(indices.ndim, end), *range(shared, indices.ndim), *range(end, picked.ndim)]
    )


def _coordinates(node: Node, x: Tensor, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
    """`x` and an index for each of its first axes. With no coordinates, those pick the whole of it."""
    lengths, columns = shape_of(indices)[:-1], index_columns(indices, x.shape)
    if node.attributes.get("bad_indices_policy") == "IGNORE":  # out of range, a gather reads 0 and a scatter is dropped
        checked = [cast(column, INT64) for column in columns]
    else:
        checked = [bounded(node, column, shape_of(x)[at]) for at, column in enumerate(columns)]
    return (x, checked) if checked else (insert_axes(x, [0]), [full(lengths, 0, INT64)])


@OPS.op("GatherNd", "ResourceGatherNd")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    x, coordinates = _coordinates(node, x, indices)
    return Gather(0)(x, *coordinates)


@OPS.op(*(f"TensorScatter{kind}" for kind in _UPDATES))
def update(node: Node, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    kind = node.op.removeprefix("TensorScatter").removeprefix("_ScatterNd")
    target, coordinates = _coordinates(node, x, indices if indices.ndim > 1 else insert_axes(indices, [1]))
    combined = scatter(target, -values if kind == "Sub" else values, coordinates, _UPDATES.get(kind, "add"))
    return reshape(combined, shape_of(x))


@OPS.op("ScatterNd")
def scatter_nd(node: Node, indices: Tensor, values: Tensor, dims: Tensor) -> Tensor:
    return update(node, full(shape_in(dims), 0, values.dtype), indices, values)


@OPS.op("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Node, *operands: Tensor) -> Tensor:
    indices, parts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    length = functools.reduce(sizes.maximum, map(end_of, indices))
    whole = full((length, *shape_of(parts[0])[indices[0].ndim :]), 0, parts[0].dtype)
    for index, part in zip(indices, parts):
        whole = scatter(whole, part, [bounded(node, index, length)], None)
    return whole


@OPS.op("DynamicPartition")
def partition(node: Node, x: Tensor, parts: Tensor) -> list[Tensor]:
    count = node.attribute("num_partitions")
    x, parts = insert_axes(x, [0]), insert_axes(bounded(node, parts, count), [0])
    return [Gather(0)(x, *searching.nonzero(parts == number)) for number in range(count)]


@OPS.op("Where")
def positions(node: Node, x: Tensor) -> Tensor:
    return slice_axis(searching.argwhere(insert_axes(x, [0])), 1, 1, x.ndim)


@OPS.op("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    axis = axis_of(node.attributes.get("axis", -1), indices.ndim + 1)
    classes = along(iota(shape_in(depth)[0]), axis, indices.ndim + 1)
    return where(insert_axes(cast(indices, INT64), [axis]) == classes, on, off)


@OPS.op("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    axes = axis_of(node.attributes.get("batch_dim", 0), x.ndim), axis_of(node.attribute("seq_dim"), x.ndim)
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    batch, steps = (shape_of(x)[axis] for axis in axes)
    lengths = conform(with_equal_sizes(bounded(node, lengths, steps + 1), (batch,)), (batch,), node.op)
    lengths, times = insert_axes(lengths, [1]), iota(steps)
    sources = where(times < lengths, lengths - 1 - times, times)
    return transpose(
        Gather(0)(transpose(x, order), insert_axes(iota(batch), [1]), sources), map(order.index, range(x.ndim))
    )


def _above_diagonal(rows: sizes.Size, columns: sizes.Size) -> Tensor:
    return iota(columns) - insert_axes(iota(rows), [1])


@OPS.op("MatrixBandPart")
def band(node: Node, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    above = _above_diagonal(*shape_of(x)[-2:])
    return where(((lower < 0) | (-above <= lower)) & ((upper < 0) | (above <= upper)), x, x.dtype.type(0))


def _main_diagonal_only(k: Tensor | None, *lengths: Tensor) -> None:
    if k is not None and (
        known_ints(k, "the diagonal") != [0] or any(known_ints(n, "a size") != [-1] for n in lengths)
    ):
        raise UnsupportedError("cotan reads this op only for the main diagonal of a square")


@OPS.op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def diagonal_matrix(node: Node, x: Tensor, k: Tensor | None = None, *rest: Tensor) -> Tensor:
    _main_diagonal_only(k, *rest[:2])
    length = shape_of(x)[-1]
    return where(_above_diagonal(length, length) == 0, insert_axes(x, [x.ndim]), rest[2] if rest else x.dtype.type(0))


@OPS.op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal(node: Node, x: Tensor, k: Tensor | None = None, padding: Tensor | None = None) -> Tensor:
    _main_diagonal_only(k)
    at = iota(sizes.minimum(*shape_of(x)[-2:]))
    return Gather(x.ndim - 2)(x, at, at)


@OPS.op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(node: Node, x: Tensor, values: Tensor, k: Tensor | None = None) -> Tensor:
    _main_diagonal_only(k)
    at = iota(sizes.minimum(*shape_of(x)[-2:]))
    return scatter(x, values, [at, at], None, x.ndim - 2)
