"""ONNX operators as ops on tensors, so that a rewrite mixes them with cotan's own and is typed as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import BOOL, INT64, DType
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import broadcast_shapes


@dataclass(frozen=True, repr=False)
class Operator(Primitive):
    """One ONNX node. It stays out of `OPS`, as nothing but the printer ever meets it."""

    op_type: str
    types: tuple[TensorType, ...]
    settings: tuple[tuple[str, Any], ...] = ()
    label: str = ""  # the node's name, which a runtime quotes when the node fails
    always: bool = False

    @property
    def name(self) -> str:
        return self.op_type

    @property
    def has_effects(self) -> bool:
        return self.always

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return self.types


@dataclass(frozen=True, repr=False)
class SizeVector(Primitive):
    """Sizes as an int64 vector."""

    sizes: Shape

    name = "size_vector"

    def infer(self) -> TensorType:
        return TensorType((len(self.sizes),), INT64)


def vector(sizes: Sequence[Size]) -> Tensor:
    return SizeVector(tuple(sizes))()


def onnx(op_type: str, shape: Sequence[Size], *inputs: Tensor, dtype: DType | None = None, **settings: Any) -> Tensor:
    """An operator with one result, which has the first input's dtype unless told otherwise."""
    type = TensorType(tuple(shape), inputs[0].dtype if dtype is None else dtype)
    return Operator(op_type, (type,), tuple(settings.items()))(*inputs)


def pointwise(op_type: str, *inputs: Tensor, dtype: DType | None = None, **settings: Any) -> Tensor:
    shape = broadcast_shapes([shape_of(x) for x in inputs], op_type)
    return onnx(op_type, shape, *inputs, dtype=inputs[-1].dtype if dtype is None else dtype, **settings)


def relabelled(x: Tensor, shape: Shape) -> Tensor:
    return x if shape == shape_of(x) else onnx("Identity", shape, x)


def checked(x: Tensor, ok: Tensor, message: str, always: bool = False) -> Tensor:
    """`x` if `ok`. ONNX has no assertion, but a `Gather` past the end is an error."""
    row = onnx("Unsqueeze", (1, *shape_of(x)), x, vector([0]))
    index = pointwise("Cast", pointwise("Not", ok, dtype=BOOL), dtype=INT64, to=INT64)
    return apply(Operator("Gather", (type_of(x),), (), message, always), [row, index])[0]
