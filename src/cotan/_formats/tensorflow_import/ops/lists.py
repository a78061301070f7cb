"""The ops of TensorArrays, whose list lives in the flow, and of TensorLists."""

import functools
from dataclasses import replace
from typing import Any

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, elementwise
from cotan._formats.importing.folded import as_size, elements, from_elements
from cotan._formats.importing.lists import TensorList
from cotan._formats.tensorflow_import.arrays import Array
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, IndexRange, dtype_in, items_in, length_in
from cotan._ir import sizes
from cotan._ir.dtypes import INT32
from cotan._ops.checks import conform
from cotan._ops.movement import insert_axes, slice_axis

op = functools.partial(OPS.op, folds=False)


def _element_shape(x: Tensor) -> Any:
    """A scalar stands for an unknown rank, and a -1 for an unknown size."""
    if not x.ndim:
        return None
    known = [elements(item) for item in items_in(x)]
    return tuple(None if size is None or size.item() == -1 else as_size(size.item()) for size in known)


def _knowing(array: Array, shape: Any) -> Array:
    """What a read says of the elements counts if no write has shown them."""
    if shape is None or array.rows.shaped:
        return array
    shape = tuple(a if b is None else b for a, b in zip(shape, array.declared or shape))
    return replace(array, declared=shape) if None in shape else array.shaped(shape)


def _gather(node: Node, array: Array, indices: Tensor) -> Tensor:
    if isinstance(indices, IndexRange) and not array.extents:
        whole, count = array.stacked(), shape_of(indices)[0]
        if sizes.at_most(count, shape_of(whole)[0]):
            return slice_axis(whole, 0, 0, count)
    return array.read(node, indices)


def _scatter(node: Node, array: Array, indices: Tensor, values: Tensor) -> Array:
    if isinstance(indices, IndexRange):
        values = conform(values, shape_of(indices) + shape_of(values)[1:], node.op)
        return array.write_run(node, from_elements(0), values)
    return array.write(node, indices, values)


@op("TensorArrayV3")
def new_array(node: Node, size: Tensor) -> list[Any]:
    given = node.attributes
    options = {"grows": given.get("dynamic_size", False), "uniform": given.get("identical_element_shapes", False)}
    return [None, Array.reserve(length_in(size), dtype_in(node, "dtype"), given.get("element_shape"), **options)]


@op("TensorArrayReadV3", "TensorArrayGatherV3")
def read_array(node: Node, indices: Tensor, array: Array) -> Tensor:
    return _gather(node, _knowing(array, node.attributes.get("element_shape")), indices)


@op("TensorArrayWriteV3", "TensorArrayScatterV3")
def write_array(node: Node, indices: Tensor, values: Tensor, array: Array) -> Array:
    return _scatter(node, array, indices, values)


@op("TensorArraySplitV3")
def split_array(node: Node, value: Tensor, lengths: Tensor, array: Array) -> Array:
    return array.split(value, lengths)


@op("TensorArrayConcatV3", "TensorListConcat", "TensorListConcatV2")
def concat(node: Node, array: Array, *hints: Tensor) -> list[Tensor]:
    return list(array.joined())


@op("TensorArraySizeV3", "TensorListLength")
def length(node: Node, array: Array) -> Tensor:
    return cast(array.length(), INT32)


@op("TensorListReserve", "EmptyTensorList")
def new_list(node: Node, element: Tensor, size: Tensor) -> Array:
    count = length_in(size) if node.op == "TensorListReserve" else 0
    return Array.reserve(count, dtype_in(node, "element_dtype"), _element_shape(element))


@op("TensorListFromTensor")
def unstack(node: Node, x: Tensor, element: Tensor) -> Array:
    return Array(TensorList(x))


@op("TensorListStack")
def stack(node: Node, array: Array, element: Tensor) -> Tensor:
    return _knowing(array, _element_shape(element)).stacked()


@op("TensorListGetItem", "TensorListGather")
def read_list(node: Node, array: Array, indices: Tensor, element: Tensor) -> Tensor:
    return _gather(node, _knowing(array, _element_shape(element)), indices)


@op("TensorListSetItem")
def write_list(node: Node, array: Array, index: Tensor, value: Tensor) -> Array:
    return array.write(node, index, value)


@op("TensorListScatterIntoExistingList")
def scatter_into_list(node: Node, array: Array, values: Tensor, indices: Tensor) -> Array:
    return replace(_scatter(node, replace(array, grows=True), indices, values), grows=False)


@op("TensorListScatter", "TensorListScatterV2")
def scatter_list(node: Node, values: Tensor, indices: Tensor, element: Tensor, size: Tensor | None = None) -> Array:
    count = 0 if size is None else length_in(elementwise("maximum", size, from_elements(0, size.dtype)))
    return scatter_into_list(node, Array.reserve(count, values.dtype, None), values, indices)


@op("TensorListSplit")
def split_list(node: Node, value: Tensor, element: Tensor, lengths: Tensor) -> Array:
    return Array.reserve(0, value.dtype, None).split(value, lengths)


@op("TensorListResize")
def resize(node: Node, array: Array, size: Tensor) -> Array:
    return array.resized(length_in(size))


@op("TensorListPushBack")
def push(node: Node, array: Array, value: Tensor) -> Array:
    return array.extended(insert_axes(value, [0]))


@op("TensorListPopBack")
def pop(node: Node, array: Array, element: Tensor) -> list[Any]:
    return list(_knowing(array, _element_shape(element)).pop(node))


@op("TensorListElementShape")
def element_shape(node: Node, array: Array) -> Tensor:
    shape = array.rows.element if array.rows.shaped else array.declared
    lengths = -1 if shape is None else [-1 if n is None or at in array.extents else n for at, n in enumerate(shape)]
    return from_elements(lengths, dtype_in(node, "shape_type"))
