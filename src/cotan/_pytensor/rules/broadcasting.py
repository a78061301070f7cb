"""PyTensor's gradients sum over an axis only if its type says that it has one element. So no other may broadcast."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable

from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Shape
from cotan._ops.checks import broadcast_shapes
from cotan._pytensor import values


def forbid_stretching(op: Any, variable: Variable, shape: Shape, wanted: Shape) -> None:
    """`variable` has `shape`, and is about to be broadcast to `wanted`."""
    for declared, own, length in zip(variable.type.shape[::-1], shape[::-1], wanted[::-1]):
        if declared != 1 and own == 1 and sizes.provably_different(length, 1):
            raise ShapeError(
                f"{op}: Runtime broadcasting not allowed, from {shape} to {wanted}",
                hint="declare the axis of length 1 with specify_broadcastable",
            )


def common_shape(node: Apply, inputs: Sequence[Any], rank: int) -> Shape:
    """What the first `rank` axes of a node's inputs broadcast to."""
    shapes = list(map(values.shape, inputs))
    common = broadcast_shapes([shape[:rank] for shape in shapes], str(node.op))
    for variable, shape in zip(node.inputs, shapes):
        forbid_stretching(node.op, variable, shape, common + shape[rank:])
    return common
