"""Rules of the most basic ops, which are written with each other.

A broadcast's transpose is a sum and a sum's is a broadcast; `where` needs both, and a maximum's
derivative needs `where`.
"""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, arithmetic_dtype
from cotan._ir.sizes import Size
from cotan._ops.checks import Assert
from cotan._ops.creation import NestedTensors, iota, size_value
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, promote, times_slope, where
from cotan._ops.functions import adjoint
from cotan._ops.movement import (
    Broadcast,
    StopGradient,
    broadcast_to,
    flip,
    insert_axes,
    replaced,
    reshape,
    stack,
    transpose,
    with_lanes,
)
from cotan._ops.reduction import ArgReduce, Reduce, reduce, sum_to
from cotan._support.late_methods import implements


@implements(Broadcast, "vjp")
def _broadcast_vjp(op: Broadcast, at: Site, grad: Tensor) -> Sequence[Maybe]:
    return [sum_to(grad, shape_of(at.inputs[0]))]


def _shares(op: Reduce, x: Tensor) -> tuple[Tensor, Tensor]:
    """Which elements give the extreme, and how many of them do."""
    # Taken afresh, so that `==` compares two uses of one computation of x.
    x = StopGradient()(x)
    hits = x == insert_axes(op(x), op.axes)
    return hits, reduce("add", cast(hits, arithmetic_dtype(x.dtype)), op.axes)


def _others(op: Reduce, x: Tensor) -> Tensor:
    """The product of all the other elements, with no division, so that zeros do no harm.

    For `[a, b, c]` it is the products before each, `[1, a, a*b]`, times those after it, `[b*c, c, 1]`.
    """
    order = [*(axis for axis in range(x.ndim) if axis not in op.axes), *op.axes]
    moved, last = transpose(x, order), x.ndim - len(op.axes)
    rows = reshape(moved, (*shape_of(moved)[:last], sizes.product(shape_of(moved)[last:])))
    before = shifted(Cumulative("multiply", last)(rows), last, 1)
    after = flip(shifted(Cumulative("multiply", last)(flip(rows, last)), last, 1), last)
    return transpose(reshape(before * after, shape_of(moved)), map(order.index, range(x.ndim)))


@implements(Reduce, "jvp")
def _reduce_jvp(op: Reduce, at: Site, tangent: Tensor) -> Sequence[Maybe]:
    if op.combiner == "add":
        return [op(tangent)]
    if op.combiner == "multiply":
        return [reduce("add", times_slope(tangent, _others(op, at.inputs[0]), at.masked), op.axes)]
    hits, count = _shares(op, at.inputs[0])
    return [cast(reduce("add", where(hits, cast(tangent, count.dtype), 0), op.axes) / count, tangent.dtype)]


@implements(Reduce, "vjp")
def _reduce_vjp(op: Reduce, at: Site, grad: Tensor) -> Sequence[Maybe]:
    (x,) = at.inputs
    if op.combiner == "add":
        return [broadcast_to(insert_axes(grad, op.axes), shape_of(x))]
    if op.combiner == "multiply":
        slopes = adjoint(_others(op, x))
        return [times_slope(insert_axes(grad, op.axes), slopes, at.masked)]
    hits, count = _shares(op, x)
    return [where(hits, insert_axes(cast(grad / count, x.dtype), op.axes), 0)]


@implements(ArgReduce, "expand")
def _arg_reduce_expand(op: ArgReduce, x: Tensor) -> Sequence[Tensor]:
    length = shape_of(x)[op.axis]
    hits = (x == reduce(op.combiner, x, [op.axis], keepdims=True)) | (x != x)
    positions = reshape(iota(length), replaced((1,) * x.ndim, op.axis, length))
    return [reduce("minimum", where(hits, positions, size_value(length)), [op.axis])]


@implements(Assert, "batch")
def _assert_batch(op: Assert, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
    x, ok, *details = with_lanes(inputs, batched, size)
    worst = [reduce("maximum", where(ok, np.iinfo(INT64).min, detail)) for detail in details]
    return [op(x, reduce("minimum", ok), *worst)]


@implements(NestedTensors, "stacked")
def _stacked(nested: NestedTensors) -> Tensor:
    return stack(promote(*nested.items))
