"""Shapes, making arrays, and moving their elements."""

import itertools
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ops.checks import conform, require_size
from cotan._ops.movement import broadcast_to, concat, insert_axes, reshape, slice_axis, transpose
from cotan._pytensor import values
from cotan._pytensor.rules.broadcasting import forbid_stretching
from cotan._pytensor.table import rule
from cotan._pytensor.values import tensor

_ALL, _REST = slice(None), slice(1, None)


@rule("TypeCastingOp", "ViewOp", "DeepCopyOp", "TensorFromScalar", "ScalarFromTensor", "CpuContiguous", folds=False)
@rule("pymc.DiracDelta", "pymc.MinibatchRandomVariable", folds=False)
def _same(node: Apply, x: Any, *_: Any) -> Any:
    return x


@rule("Shape", folds=False)
def _shape(node: Apply, x: Any) -> Any:
    return values.vector(list(map(values.from_size, values.shape(x))), INT64)


@rule("Shape_i", folds=False)
def _length(node: Apply, x: Any) -> Any:
    return values.from_size(values.shape(x)[node.op.i])


@rule("SpecifyShape", shaping=_REST)
def _specified(node: Apply, x: Any, *lengths: Any) -> Any:
    own = values.shape(x)
    shape = tuple(mine if n is None else values.size(n) for mine, n in zip(own, lengths, strict=True))
    if any(map(sizes.provably_different, own, shape)):
        raise AssertionError(f"SpecifyShape: got the shape {own}, and expected {shape}")
    return x if shape == own else conform(tensor(x), shape, "SpecifyShape")


@rule("MakeVector")
def _vector(node: Apply, *items: Any) -> Any:
    return values.vector(items, node.op.dtype)


def _filled(x: Any, lengths: tuple[Any, ...]) -> Any:
    shape = tuple(map(values.size, lengths))
    if values.is_known(x) and sizes.is_static(shape):
        return np.broadcast_to(x, sizes.as_ints(shape))
    return broadcast_to(tensor(x), shape)


@rule("Alloc", shaping=_REST, folds=False)
def _alloc(node: Apply, x: Any, *lengths: Any) -> Any:
    filled = _filled(x, lengths)
    forbid_stretching(node.op, node.inputs[0], values.shape(x), values.shape(filled))
    return filled


@rule("AllocEmpty", shaping=_ALL, folds=False)
def _empty(node: Apply, *lengths: Any) -> Any:
    return _filled(np.zeros((), node.op.dtype), lengths)


@rule("ARange", shaping=_ALL)
def _arange(node: Apply, *bounds: Any) -> Tensor:
    start, stop, step = (values.number(x) if x.dtype.kind in "iu" else tensor(x) for x in bounds)
    return ct.arange(start, stop, step, dtype=node.op.dtype)


@rule("Eye", shaping=slice(2))
def _eye(node: Apply, rows: Any, columns: Any, offset: Any) -> Tensor:
    return ct.eye(as_dim(values.size(rows)), as_dim(values.size(columns)), k=tensor(offset), dtype=node.op.dtype)


@rule("Bartlett", shaping=_ALL)
def _bartlett(node: Apply, count: Any) -> Tensor:
    n = tensor(count, FLOAT64)
    return ct.where(n == 1, 1.0, 1 - abs(2 * ct.arange(tensor(count, INT64)) / (n - 1) - 1))


@rule("DimShuffle")
def _shuffled(node: Apply, value: Any) -> Tensor:
    x, order = tensor(value), [axis for axis in node.op.new_order if axis != "x"]
    dropped = [axis for axis in range(x.ndim) if axis not in order]
    x = conform(x, tuple(1 if axis in dropped else n for axis, n in enumerate(shape_of(x))), "DimShuffle")
    shape = [1 if axis == "x" else shape_of(x)[axis] for axis in node.op.new_order]
    return reshape(transpose(x, order + dropped), shape)


def _reshaped(x: Tensor, lengths: list[Any]) -> Tensor:
    """Any one length may be -1, even one that is not known yet."""
    numbers = [n if isinstance(n, (int, ct.Dim)) else values.number(n) for n in lengths]
    if any(isinstance(n, Tensor) or not (isinstance(n, int) or sizes.nonnegative(n._size)) for n in numbers):
        given = ct.stack([ct.asarray(n) for n in numbers])
        rest = ct.asarray(x.size) // ct.prod(ct.where(given < 0, 1, given))
        numbers = [
            n if isinstance(n, int) else as_dim(values.size(ct.where(given[at] < 0, rest, given[at])))
            for at, n in enumerate(numbers)
        ]
    return ct.reshape(x, numbers)


@rule("Reshape", shaping=_REST)
def _reshape(node: Apply, x: Any, shape: Any) -> Tensor:
    return _reshaped(tensor(x), [values.row(shape, at) for at in range(node.op.ndim)])


@rule("JoinDims")
def _join_axes(node: Apply, value: Any) -> Tensor:
    x, start, end = tensor(value), node.op.start_axis, node.op.start_axis + node.op.n_axes
    shape = shape_of(x)
    return reshape(x, (*shape[:start], sizes.product(shape[start:end]), *shape[end:]))


@rule("SplitDims", shaping=_REST)
def _split_axis(node: Apply, value: Any, lengths: Any) -> Tensor:
    x, axis = tensor(value), node.op.axis
    return _reshaped(x, [*x.shape[:axis], *values.elements(lengths), *x.shape[axis + 1 :]])


def _axis(node: Apply, inputs: list[Any], at: int) -> int:
    """An attribute in PyTensor 3, and before that an input, which this takes out."""
    return node.op.axis if hasattr(node.op, "axis") else int(inputs.pop(at))


@rule("Join", shaping=slice(1))
def _join(node: Apply, *given: Any) -> Any:
    inputs, out = list(given), node.outputs[0]
    axis = _axis(node, inputs, 0) % out.ndim
    lengths = [values.shape(x)[0] for x in inputs]
    is_like_a_shape = out.ndim == 1 and out.dtype == "int64" and sizes.is_static(lengths)
    if is_like_a_shape and sizes.at_most(sum(lengths), 8):
        return values.vector([item for x in inputs for item in values.elements(x)], out.dtype)
    return concat([tensor(x, out.dtype) for x in inputs], axis)


@rule("Split", shaping=_REST)
def _split(node: Apply, *given: Any) -> list[Tensor]:
    inputs = list(given)
    axis = _axis(node, inputs, 1) % node.inputs[0].ndim
    x, counts = tensor(inputs[0]), inputs[1]
    if values.shape(counts) != (node.op.len_splits,):
        counts = conform(tensor(counts), (node.op.len_splits,), "Split: the number of lengths")
    lengths = list(map(values.size, values.elements(counts)))
    total, whole = sum(lengths), shape_of(x)[axis]
    for spare in (total - whole, whole - total):
        require_size(spare, "Split: the lengths sum to {}, and the axis has {}", total, whole)
    return [slice_axis(x, axis, start, n) for start, n in zip(itertools.accumulate([0, *lengths]), lengths)]


@rule("Repeat", shaping=_REST)
def _repeat(node: Apply, x: Any, counts: Any) -> Tensor:
    if not counts.ndim:
        counts = as_dim(values.size(counts))
    return ct.repeat(tensor(x), tensor(counts) if isinstance(counts, Tensor) else counts, node.op.axis)


@rule("ExtractDiag")
def _diagonal(node: Apply, x: Any) -> Tensor:
    return ct.diagonal(tensor(x), node.op.offset, node.op.axis1, node.op.axis2)


@rule("FillDiagonal", "FillDiagonalOffset")
def _with_diagonal(node: Apply, value: Any, filler: Any, offset: Any = 0) -> Tensor:
    x = tensor(value)
    first, *others = (insert_axes(ct.arange(n), range(1, x.ndim - axis)) for axis, n in enumerate(x.shape))
    is_on = ct.all(ct.stack(ct.broadcast_arrays(*[index - first == tensor(offset) for index in others])), 0)
    return ct.where(is_on, tensor(filler, x.dtype), x)


@rule("pymc.BatchedDiag")
def _diagonal_matrices(node: Apply, value: Any) -> Tensor:
    x = tensor(value)
    return ct.where(ct.eye(x.shape[-1], dtype=bool), x[..., None], 0)


@rule("SortOp", "ArgSortOp", shaping=_REST)
def _sort(node: Apply, *given: Any) -> Tensor:
    inputs = list(given)
    sort = ct.sort if type(node.op).__name__ == "SortOp" else ct.argsort
    return sort(tensor(inputs[0]), axis=_axis(node, inputs, 1))


@rule("SearchsortedOp")
def _search(node: Apply, x: Any, wanted: Any, sorter: Any = None) -> Tensor:
    return ct.searchsorted(
        tensor(x), tensor(wanted), side=node.op.side, sorter=None if sorter is None else tensor(sorter)
    )


@rule("Unique")
def _unique(node: Apply, value: Any) -> list[Tensor]:
    op = node.op
    found = ct.unique(tensor(value), op.return_index, op.return_inverse, op.return_counts, op.axis)
    results = list(found) if isinstance(found, tuple) else [found]
    return [ct.ravel(x) if y.ndim == 1 else x for x, y in zip(results, node.outputs)]


@rule("Nonzero")
def _nonzero(node: Apply, x: Any) -> list[Tensor]:
    return list(ct.nonzero(tensor(x)))


@rule("UnravelIndex", shaping=_REST)
def _unravel(node: Apply, indices: Any, shape: Any) -> list[Tensor]:
    return list(ct.unravel_index(tensor(indices), values.dims(shape), node.op.order))


@rule("RavelMultiIndex", shaping=slice(-1, None))
def _ravel(node: Apply, *inputs: Any) -> Tensor:
    return ct.ravel_multi_index(tuple(map(tensor, inputs[:-1])), values.dims(inputs[-1]), node.op.mode, node.op.order)


@rule("Choose")
def _choose(node: Apply, index: Any, choices: Any) -> Tensor:
    return ct.choose(tensor(index), tensor(choices), mode=node.op.mode)


@rule("PermuteRowElements")
def _permuted(node: Apply, value: Any, permutation: Any) -> Tensor:
    x, order = ct.broadcast_arrays(tensor(value), tensor(permutation))
    return ct.take_along_axis(x, ct.argsort(order, axis=-1) if node.op.inverse else order, axis=-1)
