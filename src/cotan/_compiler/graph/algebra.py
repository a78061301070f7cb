"""Local rewrite rules. None assumes away NaN, infinity or the sign of a zero that a user could see."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cotan._compiler.graph.powers import power_by_table
from cotan._core.primitive import Primitive
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INEXACT, widens
from cotan._ir.graph import Node
from cotan._ir.interpreter import evaluate
from cotan._ops.checks import Assert, CheckSize, Expect, Measure
from cotan._ops.creation import LITERAL_LIMIT, Constant, Empty, Iota, SizeValue, constant, size_value
from cotan._ops.elementwise import Bitcast, Cast, Elementwise, cast, elementwise, where
from cotan._ops.index_arithmetic import known_size
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import (
    Broadcast,
    Concat,
    Identity,
    Pad,
    Reshape,
    Slice,
    StopGradient,
    Transpose,
    broadcast_to,
    full,
    insert_axes,
    pad_axis,
    reshape,
    slice_axis,
    transpose,
)
from cotan._ops.updating import UpdateSlice
from cotan._transforms.control.branch import Branch

Rewritten = Tensor | Sequence[Tensor] | None
OpT = TypeVar("OpT", bound=Primitive)
_RULES: dict[type, Callable[..., Rewritten]] = {}


def rewrite(op: Primitive, inputs: Sequence[Tensor]) -> Rewritten:
    """The results of `op` in a simpler form, or None."""
    rule = _RULES.get(type(op))
    result = rule(op, *inputs) if rule else None
    return _fold(op, inputs) if result is None else result


def _rule(*kinds: type) -> Callable[[Callable[..., Rewritten]], Callable[..., Rewritten]]:
    def register(rule: Callable[..., Rewritten]) -> Callable[..., Rewritten]:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def made_by(x: Tensor, kind: type[OpT]) -> OpT | None:
    node = x._data.node
    return node.op if node is not None and type(node.op) is kind else None


def operands(x: Tensor) -> list[Tensor]:
    return [Tensor(value) for value in x._data.node.inputs]


def unbroadcast(x: Tensor) -> Tensor:
    return operands(x)[0] if made_by(x, Broadcast) else x


def uniform(x: Tensor) -> Any:
    """The number that fills `x`, if it is a constant, or None."""
    op = made_by(unbroadcast(x), Constant)
    return op.value.array.item() if op and op.value.array.size == 1 else None


def remake_constant(outer: Tensor, otherwise: Tensor) -> Tensor:
    """`outer`, built anew in the current trace if it is a small constant."""
    op = made_by(unbroadcast(outer), Constant) or made_by(outer, SizeValue)
    if op is None or sizes.estimate(type_of(unbroadcast(outer)).size) > LITERAL_LIMIT:
        return otherwise
    return broadcast_to(op(), shape_of(outer))


def _fold(op: Primitive, inputs: Sequence[Tensor]) -> Rewritten:
    constants = [made_by(unbroadcast(x), Constant) for x in inputs]
    if not inputs or not all(constants) or isinstance(op, Broadcast) or op.can_fail or op.has_effects or op.graphs:
        return None
    types = [*map(type_of, inputs), *op.result_types([type_of(x) for x in inputs])]
    if op.symbols or not all(sizes.at_most(type.size, LITERAL_LIMIT) and not type.symbols for type in types):
        return None
    with np.errstate(all="ignore"):
        return [
            constant(x)
            for x in evaluate(op, [np.broadcast_to(c.value.array, x.shape) for c, x in zip(constants, inputs) if c])
        ]


@_rule(Constant)
def _constant(op: Constant) -> Rewritten:
    array = op.value.array
    if array.ndim and array.size and array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size:
        return full(array.shape, array.reshape(-1)[0], array.dtype)
    return None


@_rule(SizeValue)
def _size(op: SizeValue) -> Rewritten:
    return constant(op.size, np.dtype("int64")) if isinstance(op.size, int) else None


@_rule(Identity, StopGradient)
def _identity(op: Identity, x: Tensor) -> Rewritten:
    return x


@_rule(Expect)
def _expect(op: Expect, x: Tensor) -> Rewritten:
    return x if shape_of(x) == op.shape else None


@_rule(CheckSize)
def _check_size(op: CheckSize) -> Rewritten:
    return [] if sizes.nonnegative(op.size) else None


@_rule(Measure)
def _measure(op: Measure, count: Tensor) -> Rewritten:
    size = known_size(count)
    return full((size, 0), False, BOOL) if size is not None and sizes.nonnegative(size) else None


@_rule(Assert)
def _assert(op: Assert, x: Tensor, ok: Tensor, *details: Tensor) -> Rewritten:
    return x if uniform(ok) else None


@_rule(Branch)
def _branch(op: Branch, index: Tensor, *inputs: Tensor) -> Rewritten:
    return None if uniform(index) is None else replay(op.branches[uniform(index)], inputs)


@_rule(Broadcast)
def _broadcast(op: Broadcast, x: Tensor) -> Rewritten:
    if made_by(x, Empty):
        return Empty(type_of(x).with_shape(op.shape))()
    if shape_of(x) == op.shape:
        return x
    return op(unbroadcast(x)) if made_by(x, Broadcast) else None


def _still_uniform(op: Primitive, x: Tensor) -> Rewritten:
    """A view of a broadcast scalar is a broadcast scalar."""
    source = unbroadcast(x)
    return broadcast_to(source, op.result_types([type_of(x)])[0].shape) if source is not x and not source.ndim else None


@_rule(Reshape)
def _reshape(op: Reshape, x: Tensor) -> Rewritten:
    if shape_of(x) == op.shape:
        return x
    return reshape(operands(x)[0], op.shape) if made_by(x, Reshape) else _still_uniform(op, x)


@_rule(Transpose)
def _transpose(op: Transpose, x: Tensor) -> Rewritten:
    inner = made_by(x, Transpose)
    return transpose(operands(x)[0], [inner.order[axis] for axis in op.order]) if inner else _still_uniform(op, x)


def _window_axis(op: Slice | Pad, part: sizes.Shape, whole: sizes.Shape) -> int | None:
    """The one axis that a slice or a pad changes, if it leaves no gaps."""
    changed = [axis for axis, (a, b) in enumerate(zip(part, whole)) if a != b]
    return changed[0] if len(changed) == 1 and set(op.steps) == {1} else None


@_rule(Slice)
def _slice(op: Slice, x: Tensor) -> Rewritten:
    if op.shape == shape_of(x) and set(op.steps) <= {1}:
        return x
    joined, axis = made_by(x, Concat), _window_axis(op, op.shape, shape_of(x))
    if joined and joined.axis == axis:
        start = op.starts[axis]
        for part in operands(x):
            if sizes.nonnegative(start) and sizes.at_most(start + op.shape[axis], shape_of(part)[axis]):
                return slice_axis(part, axis, start, op.shape[axis])
            start = start - shape_of(part)[axis]
    return _still_uniform(op, x)


@_rule(Pad)
def _pad(op: Pad, x: Tensor) -> Rewritten:
    if op.shape == shape_of(x) and set(op.steps) <= {1}:
        return x
    source = x
    while isinstance(node := source._data.node, Node) and isinstance(node.op, (Reshape, Slice)):
        (source,) = operands(source)
    if made_by(source, Cast) and widens(narrow := operands(source)[0].dtype, x.dtype):
        return cast(op(cast(x, narrow)), x.dtype)  # a convolution then sees that its operand is narrow
    return None


@_rule(Concat)
def _concat(op: Concat, *parts: Tensor) -> Rewritten:
    if len(parts) == 1:
        return parts[0]
    if len(parts) < 16 and any(made_by(part, Concat) == op and len(operands(part)) < 16 for part in parts):
        return op(*[x for part in parts for x in (operands(part) if made_by(part, Concat) == op else [part])])
    return None


@_rule(Gather)
def _gather(op: Gather, x: Tensor, *indices: Tensor) -> Rewritten:
    (index, *others), shape = indices, shape_of(x)
    if made_by(x, Broadcast) and not unbroadcast(x).ndim:  # or all of it would be made, at each step of a loop
        inside = [(i >= 0) & (i < size_value(size)) for i, size in zip(indices, shape[op.axis :])]
        value = where(functools.reduce(operator.and_, inside), unbroadcast(x), constant(0, x.dtype))
        whole_axes = range(value.ndim, value.ndim + x.ndim - op.axis - len(indices))
        return broadcast_to(insert_axes(value, whole_axes), op.infer(*map(type_of, (x, *indices))).shape)
    if others or index.ndim or uniform(index) is None or not sizes.within(uniform(index), shape[op.axis]):
        return None
    return reshape(slice_axis(x, op.axis, uniform(index), 1), shape[: op.axis] + shape[op.axis + 1 :])


@_rule(Scatter)
def _scatter(op: Scatter, x: Tensor, values: Tensor, *indices: Tensor) -> Rewritten:
    replaces_all = op.combiner is None and len(indices) == 1 and made_by(indices[0], Iota) == Iota(shape_of(x)[op.axis])
    return values if replaces_all else None


@_rule(UpdateSlice)
def _update_slice(op: UpdateSlice, x: Tensor, values: Tensor) -> Rewritten:
    return values if op.combiner is None and shape_of(values) == shape_of(x) and set(op.steps) <= {1} else None


@_rule(Cast, Bitcast)
def _cast(op: Cast, x: Tensor) -> Rewritten:
    if x.dtype == op.dtype:
        return x
    return broadcast_to(op(unbroadcast(x)), shape_of(x)) if made_by(x, Broadcast) else None


@_rule(Elementwise)
def _elementwise(op: Elementwise, *inputs: Tensor) -> Rewritten:
    out = op.infer(*map(type_of, inputs))
    result = _add_padded(*inputs) if op.function == "add" else None
    if result is None and any(made_by(x, Broadcast) for x in inputs):
        result = op(*map(unbroadcast, inputs))  # computing on the smaller tensors is less work
    if result is None and op.function == "power":
        result = power_by_table(inputs[0], inputs[1], out.size)
    if result is None:
        result = _without_constants(op.function, *inputs)
    return None if result is None else broadcast_to(result, out.shape)


def _without_constants(function: str, x: Tensor, y: Any = None, z: Any = None) -> Tensor | None:
    if function == "where":
        if uniform(x) or y._data is z._data:
            return y
        return None if uniform(x) is None else z
    if function == "negative" and made_by(x, Elementwise) == Elementwise("negative"):
        return operands(x)[0]
    if function == "absolute" and made_by(x, Elementwise) == Elementwise("negative") and x.dtype.kind != "u":
        return elementwise("absolute", operands(x)[0])
    if y is None or x.dtype.kind == "c":
        return None
    left, right = uniform(x), uniform(y)
    if function == "masked_multiply" and (left or (right is not None and math.isfinite(right))):
        return x * y
    if function == "multiply":
        if 1 in (left, right):
            return x if right == 1 else y
        if -1 in (left, right):
            return -x if right == -1 else -y
    if function == "divide" and right and x.dtype in (FLOAT32, FLOAT64) and abs(math.frexp(right)[0]) == 0.5:
        return x * (1 / right) if 1e-30 < abs(right) < 1e30 else None
    if function == "add" and x.dtype not in INEXACT:  # -0.0 + 0 is another float
        if right == 0:
            return x
        return y if left == 0 else None
    if function in ("add", "subtract") and made_by(y, Elementwise) == Elementwise("negative"):
        return elementwise("subtract" if function == "add" else "add", x, operands(y)[0])
    return None


def _add_padded(a: Tensor, b: Tensor) -> Tensor | None:
    """The gradients of neighbouring slices are joined, not padded and summed."""
    first, second = made_by(a, Pad), made_by(b, Pad)
    if not first or not second or first.shape != second.shape:
        return None
    (x,), (y,) = operands(a), operands(b)
    if (first, shape_of(x)) == (second, shape_of(y)):
        return first(x + y)
    axis = _window_axis(first, shape_of(x), first.shape)
    if axis is not None and axis == _window_axis(second, shape_of(y), first.shape):
        for (low, lower), (high, upper) in (((first, x), (second, y)), ((second, y), (first, x))):
            if low.starts[axis] + shape_of(lower)[axis] == high.starts[axis]:
                return pad_axis(Concat(axis)(lower, upper), axis, low.starts[axis], first.shape[axis])
    return None
