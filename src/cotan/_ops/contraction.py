"""Contraction of two tensors: matrix products, batched or not, and the steps of an `einsum`."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import arithmetic_dtype
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import conform
from cotan._ops.functions import adjoint
from cotan._ops.linear import Bilinear
from cotan._statements.tree import Apply, Buffer, Expr, fold

Labels = tuple[int, ...]


@define_op
class Contract(Bilinear):
    """`out[result] += a[left] * b[right]`. Each label is in two or three of the lists, and once in each.

    A matrix product is `Contract((0, 1), (1, 2), (0, 2))`.
    """

    left: Labels
    right: Labels
    result: Labels

    @property
    def summed(self) -> Labels:
        return tuple(label for label in self.left if label not in self.result)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if a.dtype != b.dtype:
            raise DTypeError(f"contract: {a} and {b} have different dtypes")
        lengths = dict(zip(self.left + self.right, a.shape + b.shape))
        lists = self.left, self.right, self.result
        if (
            (a.rank, b.rank) != (len(self.left), len(self.right))
            or any(len(set(labels)) < len(labels) for labels in lists)
            or any(sum(lists, ()).count(label) < 2 for label in sum(lists, ()))
            or tuple(lengths[label] for label in self.left) != a.shape
        ):
            raise ShapeError(f"contract: {show_shape(a.shape)} and {show_shape(b.shape)} do not fit the labels {lists}")
        return a.with_shape(lengths[label] for label in self.result)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        lengths = dict(zip(self.left + self.right, a.shape + b.shape))
        shared = [label for label in self.result if label in self.left and label in self.right]
        rows = [label for label in self.result if label not in self.right]
        columns = [label for label in self.result if label not in self.left]

        def as_matrices(x: np.ndarray, labels: Labels, *groups: Sequence[int]) -> np.ndarray:
            x = x.transpose([labels.index(label) for group in groups for label in group])
            x = x.astype(arithmetic_dtype(x.dtype), copy=False)
            return x.reshape([math.prod(lengths[label] for label in group) for group in groups])

        left = as_matrices(a, self.left, shared, rows, self.summed)
        right = as_matrices(b, self.right, shared, self.summed, columns)
        out = left @ right if self.summed else left * right
        order = shared + rows + columns
        out = out.reshape([lengths[label] for label in order]).astype(a.dtype, copy=False)
        return out.transpose([order.index(label) for label in self.result])

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        a, b = at.inputs
        return [
            contract(grad, self.result, adjoint(b), self.right, self.left) if at.wanted[0] else None,
            contract(adjoint(a), self.left, grad, self.result, self.right) if at.wanted[1] else None,
        ]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        left, right = ((-1, *labels) if has else labels for labels, has in zip((self.left, self.right), batched))
        return [contract(inputs[0], left, inputs[1], right, (-1, *self.result))]

    def lower(self, outputs: Sequence[Buffer], a: Buffer, b: Buffer) -> Lowered:
        def element(index: Shape, position: Shape) -> Expr:
            at = dict(zip(self.result + self.summed, index + position))
            return Apply("multiply", [a[[at[x] for x in self.left]], b[[at[x] for x in self.right]]], a.dtype)

        return [fold(outputs[0], "add", [a.shape[self.left.index(label)] for label in self.summed], element)]


def contract(
    a: Tensor,
    left: Sequence[Hashable],
    b: Tensor,
    right: Sequence[Hashable],
    result: Sequence[Hashable],
    context: str = "contract",
) -> Tensor:
    """Contract tensors of one dtype, whose axes have any hashable labels."""
    lengths = dict(zip(left, shape_of(a)))
    wanted = tuple(lengths.get(label, size) for label, size in zip(right, shape_of(b)))
    try:
        b = conform(b, wanted, context)
    except ShapeError:
        shapes = f"{show_shape(shape_of(a))} and {show_shape(shape_of(b))}"
        raise ShapeError(
            f"{context}: the shapes {shapes} do not fit", f"the second should be {show_shape(wanted)}"
        ) from None
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*left, *right]))}
    return Contract(*(tuple(numbers[label] for label in labels) for labels in (left, right, result)))(a, b)
