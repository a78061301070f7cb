"""A value that takes its derivative from another way of computing it."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.tensor import Tensor
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.movement import with_lanes


@define_op
class Surrogate(Primitive):
    """`value`, with every derivative of `stand_in`. Compiled code that takes none does not compute `stand_in`."""

    def infer(self, value: TensorType, stand_in: TensorType) -> TensorType:
        if value != stand_in:
            raise ShapeError(f"surrogate: {stand_in} cannot stand in for {value}")
        return value

    def reference(self, value: np.ndarray, stand_in: np.ndarray) -> np.ndarray:
        return value

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False, False], False

    def jvp(self, at: Site, d_value: Maybe, d_stand_in: Maybe) -> Sequence[Maybe]:
        return [d_stand_in]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [None, grad]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*with_lanes(inputs, batched, size))]

    def expand(self, value: Tensor, stand_in: Tensor) -> Sequence[Tensor]:
        return [value]
