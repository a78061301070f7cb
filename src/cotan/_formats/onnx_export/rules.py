"""cotan's ops as ONNX operators, or as other ops that have such a form."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from cotan._array.sorting import ArgSort, Sort
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay
from cotan._formats.onnx_export import functions, special
from cotan._formats.onnx_export.functions import UINT64, working_dtype
from cotan._formats.onnx_export.operators import Operator, SizeVector, checked, onnx, pointwise, relabelled, vector
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INT32, INT64, identity
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Shape, Size
from cotan._ops import movement
from cotan._ops.checks import Assert, CheckSize, Expect, Measure, broadcast_shapes
from cotan._ops.contraction import Contract, contract
from cotan._ops.convolution import Convolve
from cotan._ops.creation import Constant, Iota, SizeValue, constant, iota, size_value
from cotan._ops.cumulative import Cumulative, Recurrence
from cotan._ops.elementwise import Bitcast, Cast, Elementwise, cast, elementwise, where
from cotan._ops.indexing import Gather, Scatter, scatter
from cotan._ops.movement import broadcast_to, concat, full, move_axis, replaced, reshape, slice_axis, transpose
from cotan._ops.reduction import ArgReduce, Reduce, reduce
from cotan._ops.softmax import Softmax
from cotan._ops.special import Special
from cotan._ops.updating import UpdateSlice
from cotan._ops.windows import Affine, Matrix, OverlapAdd, WindowMaximum, window_steps
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop, run_loop

PRINTED = Operator, SizeVector, Constant, SizeValue, Measure, Loop, Branch  # the printer takes these as they are
_REDUCTIONS = {"add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_SCATTERS = {None: "none", "add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_INT64 = np.iinfo(INT64)


def rewrite(op: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """The op's results in ONNX. None leaves it in the graph, for the printer to print or to refuse."""
    if isinstance(op, PRINTED) or any(x.dtype.kind == "c" for x in inputs):
        return None
    types = op.result_types([type_of(x) for x in inputs])
    if types and not op.can_fail and not op.graphs and all(0 in type.shape for type in types):
        # Runtimes are careless with empty tensors, and there is nothing to compute.
        return [onnx("Reshape", y.shape, constant([], y.dtype), vector(y.shape), allowzero=1) for y in types]
    result = _rule(op, *inputs)
    if result is None:
        return op.expand_portable(*inputs)
    return [result] if isinstance(result, Tensor) else result


@singledispatch
def _rule(op: Any, *inputs: Tensor) -> Any:
    return None


def _shape(op: Any, *inputs: Tensor) -> Shape:
    return op.infer(*map(type_of, inputs)).shape


def _widened(op: Any, *inputs: Tensor) -> Tensor | None:
    """The op in a dtype that runtimes have it for, if its own is not one. Its uint64 wraps as int64 does."""
    dtype = inputs[0].dtype
    working = INT64 if dtype == UINT64 else working_dtype(dtype)
    return None if working == dtype else cast(op(*(cast(x, working) for x in inputs)), dtype)


def _ordered(x: Tensor) -> Tensor:
    """Numbers of a working dtype that are in the order of `x`."""
    return cast(x, INT64) ^ _INT64.min if x.dtype == UINT64 else cast(x, working_dtype(x.dtype))


_rule.register(Call, lambda op, *inputs: replay(op.body, inputs))
_rule.register(Elementwise, lambda op, *inputs: functions.translate(op.function, inputs))
_rule.register(Special, special.spelled_out)
_rule.register(Bitcast, lambda op, x: cast(x, op.dtype) if {x.dtype.kind, op.dtype.kind} <= {"i", "u"} else None)
_rule.register(Cast, lambda op, x: pointwise("Cast", x, dtype=op.dtype, to=op.dtype))
_rule.register(Iota, lambda op: onnx("Range", [op.size], *map(size_value, (0, op.size, 1))))
_rule.register(movement.Identity, lambda op, x: x)
_rule.register(movement.Broadcast, lambda op, x: onnx("Expand", op.shape, x, vector(op.shape)))
_rule.register(movement.Transpose, lambda op, x: onnx("Transpose", _shape(op, x), x, perm=op.order) if x.ndim else x)
_rule.register(movement.Concat, lambda op, *parts: onnx("Concat", _shape(op, *parts), *parts, axis=op.axis))
_rule.register(Assert, lambda op, x, ok, *details: checked(x, ok, op.message, op.always))
_rule.register(WindowMaximum, lambda op, x: reduce("maximum", x, range(x.ndim - op.rank, x.ndim)))


@_rule.register(movement.Reshape)
def _reshape(op: movement.Reshape, x: Tensor) -> Tensor:
    """Reshapes in a row are one or none, so that a runtime sees which operators are neighbours, and fuses them."""
    if (node := x._data.node) and isinstance(node.op, Operator) and node.op.op_type == "Reshape":
        x = Tensor(node.inputs[0])
    return x if shape_of(x) == op.shape else onnx("Reshape", op.shape, x, vector(op.shape), allowzero=1)


@_rule.register(CheckSize)
def _check_size(op: CheckSize) -> list[Tensor]:
    checked(constant(True), size_value(op.size) >= 0, op.message, always=True)
    return []


@_rule.register(Expect)
def _expect(op: Expect, x: Tensor) -> Tensor:
    for found, wanted in zip(shape_of(x), op.shape):
        if found != wanted:
            x = checked(x, size_value(found) == size_value(wanted), f"{op.context}: the shapes do not match")
    return relabelled(x, op.shape)


@_rule.register(movement.Slice)
def _slice(op: movement.Slice, x: Tensor) -> Tensor:
    for axis, (start, step, count) in enumerate(zip(op.starts, op.steps, op.shape)):
        if step < 0:  # a negative end would count from the other side
            x = _strided(x, axis, start + step * (count - 1), -step, count)
            x = onnx("Slice", shape_of(x), x, *(vector([bound]) for bound in (-1, _INT64.min, axis, -1)))
        elif (start, count) != (0, shape_of(x)[axis]):
            x = _strided(x, axis, start, step, count)
    return x


def _strided(x: Tensor, axis: int, start: Size, step: int, count: Size) -> Tensor:
    bounds = start, start + step * count, axis, step
    return onnx("Slice", replaced(shape_of(x), axis, count), x, *(vector([bound]) for bound in bounds))


@_rule.register(movement.Pad)
def _pad(op: movement.Pad, x: Tensor) -> Tensor:
    if set(op.steps) != {1}:
        steps = tuple(replaced((0,) * x.ndim, axis, step) for axis, step in enumerate(op.steps))
        return OverlapAdd(op.starts, steps, op.shape)(x)
    if x.dtype != working_dtype(x.dtype):
        return cast(op(cast(x, working_dtype(x.dtype))), x.dtype)
    # An empty part may start anywhere.
    below = [sizes.maximum(sizes.minimum(a, total - n), 0) for a, total, n in zip(op.starts, op.shape, shape_of(x))]
    return onnx(
        "Pad", op.shape, x, vector(below + [total - n - a for a, total, n in zip(below, op.shape, shape_of(x))])
    )


def _flat_index(indices: Sequence[Tensor], lengths: Shape) -> Tensor:
    flat = indices[0]
    for index, length in zip(indices[1:], lengths[1:]):
        flat = flat * size_value(length) + index
    return flat


def _in_range(indices: Sequence[Tensor], lengths: Shape) -> Tensor:
    first, *rest = [(index >= 0) & (index < size_value(length)) for index, length in zip(indices, lengths)]
    for inside in rest:
        first = first & inside
    return first


def _take(x: Tensor, axis: int, count: int, flat: Tensor) -> Tensor:
    """The elements at `flat` among `count` axes from `axis` on."""
    before, after = shape_of(x)[:axis], shape_of(x)[axis + count :]
    rows = reshape(x, (*before, sizes.product(shape_of(x)[axis : axis + count]), *after))
    return onnx("Gather", before + shape_of(flat) + after, rows, flat, axis=axis)


@_rule.register(Gather)
def _gather(op: Gather, x: Tensor, *indices: Tensor) -> Tensor:
    lengths = shape_of(x)[op.axis : op.axis + len(indices)]
    inside, after = _in_range(indices, lengths), x.ndim - op.axis - len(indices)
    for axis, length in enumerate(lengths, op.axis):
        if not sizes.nonnegative(length - 1):  # what is outside reads element 0, so there has to be one
            x = movement.pad_axis(x, axis, 0, sizes.maximum(length, 1))
    picked = _take(x, op.axis, len(indices), where(inside, _flat_index(indices, lengths), 0))
    return where(reshape(inside, shape_of(inside) + (1,) * after), picked, constant(0, x.dtype))


@_rule.register(Scatter)
def _scatter(op: Scatter, x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """By `ScatterElements`, which takes equal indices in order. Those out of range go to an extra row."""
    if x.dtype != working_dtype(x.dtype):
        return cast(op(*(cast(part, working_dtype(x.dtype)) for part in (x, values)), *indices), x.dtype)
    shape, end = shape_of(x), op.axis + len(indices)
    before, rows, after = map(sizes.product, (shape[: op.axis], shape[op.axis : end], shape[end:]))
    lengths, count = shape[op.axis : end], sizes.product(broadcast_shapes(list(map(shape_of, indices)), "scatter"))
    flat = where(_in_range(indices, lengths), _flat_index(indices, lengths), size_value(rows))
    table = concat([reshape(x, (before, rows, after)), full((before, 1, after), 0, x.dtype)], 1)
    places = broadcast_to(reshape(flat, (1, count, 1)), (before, count, after))
    updates = reshape(values, shape_of(places))
    out = onnx("ScatterElements", shape_of(table), table, places, updates, axis=1, reduction=_SCATTERS[op.combiner])
    out = reshape(slice_axis(out, 1, 0, rows), shape)
    if op.combiner in ("maximum", "minimum") and x.dtype.kind == "f":  # runtimes may pass over a NaN
        nans = Scatter(op.axis, "add")(cast(x != x, INT32), cast(values != values, INT32), *indices)
        out = where(nans > 0, np.nan, out)
    return out


@_rule.register(UpdateSlice)
def _update_slice(op: UpdateSlice, x: Tensor, values: Tensor) -> Tensor:
    pad = movement.Pad(op.starts, op.steps, shape_of(x))
    written = pad(values) if op.combiner is None else x + pad(values)
    return where(pad(full(shape_of(values), 1, INT32)) == 1, written, x)


def _view_indices(starts: Shape, steps: Matrix, view: Shape, whole: Shape) -> tuple[int, list[Tensor]]:
    """How many leading axes the view leaves alone, and the index into each of the others."""

    def is_kept(axis: int) -> bool:
        alone = steps[axis] == replaced((0,) * len(view), axis, 1) and sum(bool(row[axis]) for row in steps) == 1
        return alone and (starts[axis], view[axis]) == (0, whole[axis])

    limit = min(len(view), len(whole) - 1)
    kept = next((axis for axis in range(limit) if not is_kept(axis)), limit)
    grid = [reshape(iota(n), replaced((1,) * len(view), axis, n)[kept:]) for axis, n in list(enumerate(view))[kept:]]
    moves = [[step * i for step, i in zip(row[kept:], grid) if step] for row in steps[kept:]]
    return kept, [broadcast_to(sum(row, size_value(start)), view[kept:]) for start, row in zip(starts[kept:], moves)]


@_rule.register(Affine)
def _affine(op: Affine, x: Tensor) -> Tensor:
    if not x.ndim:
        return broadcast_to(x, op.shape)
    kept, indices = _view_indices(op.starts, op.steps, op.shape, shape_of(x))
    return _take(x, kept, len(indices), _flat_index(indices, shape_of(x)[kept:]))


@_rule.register(OverlapAdd)
def _overlap_add(op: OverlapAdd, x: Tensor) -> Tensor:
    if not op.shape:
        return reduce("add", x)
    kept, indices = _view_indices(op.starts, op.steps, shape_of(x), op.shape)
    return scatter(full(op.shape, 0, x.dtype), x, indices, "add", kept)


@_rule.register(Reduce)
def _reduce(op: Reduce, x: Tensor) -> Tensor:
    dtype, is_extreme = x.dtype, op.combiner in ("maximum", "minimum")
    if not is_extreme and (wide := _widened(op, x)) is not None:
        return wide
    keys = _ordered(x)
    out = onnx(_REDUCTIONS[op.combiner], _shape(op, x), keys, vector(op.axes), keepdims=0, noop_with_empty_axes=1)
    if is_extreme and keys.dtype.kind == "f":  # runtimes may pass over a NaN
        out = where(reduce("add", cast(keys != keys, INT32), op.axes) > 0, np.nan, out)
    out = cast(out ^ _INT64.min if dtype == UINT64 else out, dtype)
    count = sizes.product(shape_of(x)[axis] for axis in op.axes)
    if is_extreme and not sizes.nonnegative(count - 1):
        out = where(size_value(count) == 0, constant(identity(op.combiner, dtype), dtype), out)
    return out


@_rule.register(ArgReduce)
def _arg_reduce(op: ArgReduce, x: Tensor) -> Tensor:
    def first(op_type: str, keys: Tensor) -> Tensor:
        return onnx(op_type, _shape(op, x), keys, dtype=INT64, axis=op.axis, keepdims=0)

    found = first("ArgMax" if op.combiner == "maximum" else "ArgMin", keys := _ordered(x))
    if keys.dtype.kind != "f":
        return found
    nans = cast(keys != keys, INT32)
    return where(reduce("add", nans, [op.axis]) > 0, first("ArgMax", nans), found)


@_rule.register(Cumulative)
def _cumulative(op: Cumulative, x: Tensor) -> Tensor:
    if (wide := _widened(op, x)) is not None:
        return wide
    if op.combiner == "add":
        return onnx("CumSum", shape_of(x), x, constant(op.axis, INT64))
    return _along(op.axis, 1, lambda y, _, a: y * a, x)


@_rule.register(Recurrence)
def _recurrence(op: Recurrence, a: Tensor, b: Tensor) -> Tensor:
    return _along(op.axis, 0, lambda y, i, a, b: where(i == 0, b, a * y + b), a, b)


def _along(axis: int, start: int, step: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Each result of `y = step(y, i, *rows)` along an axis."""
    rows = [move_axis(x, axis, 0) for x in tensors]
    length, *shape = shape_of(rows[0])
    first = full(shape, start, rows[0].dtype)
    results = run_loop(lambda ys, xs: ([y := step(*ys, *xs)], [y]), [first], [iota(length), *rows], length)
    return move_axis(results.stacked[0], 0, axis)


def _label_groups(op: Contract) -> tuple[list[int], ...]:
    """Of the result's labels: those of both operands, of the left one alone, and of the right one alone."""
    shared = [label for label in op.result if label in op.left and label in op.right]
    return shared, *([label for label in op.result if label not in other] for other in (op.right, op.left))


def as_matrices(op: Contract, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The operands for a `MatMul`. Before a single matrix, the rows keep their own axes."""
    lengths = dict(zip(op.left + op.right, shape_of(a) + shape_of(b)))
    shared, rows, columns = _label_groups(op)

    def grouped(x: Tensor, labels: Sequence[int], *groups: Sequence[int]) -> Tensor:
        groups = (*([label] for label in shared), *groups)
        x = transpose(x, [labels.index(label) for group in groups for label in group])
        return reshape(x, [sizes.product(map(lengths.__getitem__, group)) for group in groups])

    row_groups = [[label] for label in rows] if rows and not shared else [rows]
    return grouped(a, op.left, *row_groups, op.summed), grouped(b, op.right, op.summed, columns)


@_rule.register(Contract)
def _contract(op: Contract, a: Tensor, b: Tensor) -> Tensor:
    if (wide := _widened(op, a, b)) is not None:
        return wide
    left, right = as_matrices(op, a, b)
    out = onnx("MatMul", shape_of(left)[:-1] + shape_of(right)[-1:], left, right) if op.summed else left * right
    lengths = dict(zip(op.left + op.right, shape_of(a) + shape_of(b)))
    order = [label for group in _label_groups(op) for label in group]
    return transpose(reshape(out, map(lengths.__getitem__, order)), map(order.index, op.result))


@_rule.register(Convolve)
def _convolve(op: Convolve, x: Tensor, w: Tensor) -> Any:
    if (wide := _widened(op, x, w)) is not None:
        return wide
    (batch, groups, channels, *lengths), (_, filters, _, *window) = shape_of(x), shape_of(w)
    below, padded, rank = op.below or (0,) * len(lengths), op.padded or lengths, len(lengths)
    pads = *below, *(total - start - length for total, start, length in zip(padded, below, lengths))
    is_plain = set(op.spacing) <= {1} and all(isinstance(pad, int) and pad >= 0 for pad in pads)
    # `Conv` refuses empty operands, but for an empty batch.
    is_native = x.dtype == FLOAT32 and isinstance(groups, int) and 0 not in (*shape_of(x), *shape_of(w), *op.positions)
    is_native = is_native and sizes.nonnegative(channels - 1)
    if op.padded and not (is_plain and is_native):
        return op.expand(x, w)
    if not is_native:
        view = (batch, groups, channels, *op.positions, *window)
        windows = Affine((0,) * x.ndim, window_steps(x.ndim, op.strides, op.dilation), view)(x)
        places, taps = range(rank), range(rank, 2 * rank)
        return contract(windows, [*"ngc", *places, *taps], w, [*"goc", *taps], [*"ngo", *places])
    found = [(total - d * (k - 1) - 1) // s + 1 for total, d, k, s in zip(padded, op.dilation, window, op.strides)]
    operands = reshape(x, (batch, groups * channels, *lengths)), reshape(w, (groups * filters, channels, *window))
    shape = batch, groups * filters, *found
    out = onnx("Conv", shape, *operands, group=groups, pads=pads, strides=op.strides, dilations=op.dilation)
    for axis, count in enumerate(op.positions, 2):
        out = slice_axis(out, axis, 0, count)
    return reshape(out, (batch, groups, filters, *op.positions))


@_rule.register(Softmax)
def softmax(op: Softmax, x: Tensor) -> Any:
    """A row of nothing but -inf gives zeros. Several axes are left to the op's own expansion."""
    if len(op.axes) != 1:
        return None
    is_masked = reduce("add", cast(x != -np.inf, INT32), op.axes, keepdims=True) == 0
    return where(is_masked, 0, pointwise("Softmax", x, axis=op.axes[0]))


def _permuted(x: Tensor, order: Tensor, axis: int) -> Tensor:
    return onnx("GatherElements", shape_of(x), x, order, axis=axis)


_rule.register(Sort, lambda op, x: _permuted(x, ArgSort(op.axis)(x), op.axis))


@_rule.register(ArgSort)
def _arg_sort(op: ArgSort, x: Tensor) -> Tensor:
    def stable_order(keys: Tensor) -> Tensor:
        top_k = Operator("TopK", (type_of(keys), TensorType(shape_of(x), INT64)), (("axis", op.axis), ("largest", 0)))
        return apply(top_k, [keys, vector([shape_of(x)[op.axis]])])[1]

    keys = _ordered(x)
    if keys.dtype.kind != "f":
        return stable_order(keys)
    nans = elementwise("not_equal", keys, keys)  # they go last, by a second sort
    order = stable_order(where(nans, np.inf, keys))
    return _permuted(order, stable_order(_permuted(cast(nans, INT32), order, op.axis)), op.axis)
