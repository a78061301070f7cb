"""Softmax, a primitive so that its derivative reads nothing but its result."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.tensor import Tensor
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.elementwise import where
from cotan._ops.functions import exp
from cotan._ops.movement import StopGradient
from cotan._ops.reduction import reduce


@define_op
class Softmax(Primitive):
    """Over sorted `axes` of a float32 or float64 tensor. A row of nothing but `-inf` gives zeros."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        top = np.max(x, self.axes, keepdims=True, initial=-np.inf)
        weights = np.exp(x - np.where(top == -np.inf, 0, top))
        total = np.sum(weights, self.axes, keepdims=True)
        return weights / np.where(total == 0, 1, total)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False], True

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        (y,) = at.outputs
        return [y * (grad - reduce("add", grad * y, self.axes, keepdims=True))]

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        return self.vjp(at, tangent)  # the Jacobian is symmetric

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Softmax(tuple(axis + 1 for axis in self.axes))(*inputs)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        weights = exp(below_maximum(x, self.axes))
        return [weights * (1 / total_weight(weights, self.axes))]


def below_maximum(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` shifted so that `exp` cannot overflow. The shift cancels in a softmax, so it carries no gradient."""
    top = reduce("maximum", StopGradient()(x), axes, keepdims=True)
    return x - where(top == -np.inf, 0, top)


def total_weight(weights: Tensor, axes: Sequence[int]) -> Tensor:
    """The sums of `weights`, but 1 for a row that is masked entirely."""
    total = reduce("add", weights, axes, keepdims=True)
    return where(total == 0, 1, total)
