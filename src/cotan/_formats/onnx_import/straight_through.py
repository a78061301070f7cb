"""Gradients through quantised tensors, by the straight-through estimator (Bengio, Léonard and Courville, 2013).

Integers have no gradient, so levels carry a float twin that skips the rounding. Where levels become floats again, the
value comes from the integers and the derivative from the twin. Without a derivative the twin is dead code.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cotan._core.tensor import Tensor
from cotan._formats.importing.table import ALL, Converter
from cotan._formats.onnx_import.nodes import Node
from cotan._ir.dtypes import FLOAT32, INEXACT, DType
from cotan._ops.elementwise import cast
from cotan._transforms.api.custom import custom_jvp
from cotan._transforms.api.derivatives import jvp

# Beside those that only move elements: the ops that run on levels as they do on floats, and which operands are levels.
_PIECEWISE_LINEAR = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Max", "Min", "Clip"), ALL),
    **dict.fromkeys(("Relu", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "ReduceSum", "Resize"), (0,)),
    **dict.fromkeys(("GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth"), (0,)),
    "Pad": (0, 2),
    "Where": (1, 2),
}


class Levels(Tensor):
    """Integers that came from rounding `unrounded`."""

    __slots__ = ("unrounded",)

    def __init__(self, x: Tensor, unrounded: Tensor) -> None:
        super().__init__(x._data, x._key)
        self.unrounded = unrounded


def with_derivative_of(value: Tensor, surrogate: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`value`, with the derivative of `surrogate(*operands)`, which is traced only for that derivative."""

    @custom_jvp
    def function(value: Tensor, *operands: Tensor) -> Tensor:
        return value

    @function.defjvp
    def rule(primals: Sequence[Tensor], tangents: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return function(*primals), cast(jvp(surrogate, primals[1:], tangents[1:])[1], value.dtype)

    return function(value, *operands)


def as_floats(x: Tensor, dtype: DType = FLOAT32) -> Tensor:
    """Integers as floats, through which a gradient passes to what they were rounded from."""
    if isinstance(x, Levels):
        return with_derivative_of(cast(x, dtype), lambda twin: twin, x.unrounded)
    return cast(x, dtype)


def passing_levels(entry: Converter, node: Node, operands: Sequence[Any]) -> list[Any]:
    """The results of an op, which are levels too if it merely moves, selects or adds them."""
    results, positions = entry(node, operands), _PIECEWISE_LINEAR.get(node.op, entry.moves)
    if node.op == "Cast" and isinstance(x := operands[0], Levels) and node["to"].kind != "b":
        return [as_floats(x, node["to"]) if node["to"] in INEXACT else Levels(results[0], x.unrounded)]
    if not any(isinstance(x, Levels) for at, x in enumerate(operands) if at in positions):
        return results
    twins = entry(node, [as_floats(x) if at in positions and x is not None else x for at, x in enumerate(operands)])
    return [Levels(y, twin) if twin.dtype in INEXACT else y for y, twin in zip(results, twins)]
