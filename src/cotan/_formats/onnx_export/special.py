"""The algorithms of the special functions as ops on whole tensors, which ONNX has. Every branch is computed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, type_of
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.sizes import Shape
from cotan._ops.creation import constant
from cotan._ops.elementwise import cast, convert, elementwise, where
from cotan._ops.movement import broadcast_to
from cotan._ops.polynomials import horner
from cotan._ops.special import Special
from cotan._special.machine import Machine, Step
from cotan._special.table import evaluate
from cotan._transforms.api.control_flow import while_loop


class _Tracer(Machine):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        super().__init__()

    def constant(self, number: float) -> Tensor:
        return constant(number, FLOAT64)

    def apply(self, function: str, *operands: Any) -> Tensor:
        return elementwise(function, *operands)

    def select(self, condition: Tensor, on_true: Any, on_false: Any) -> Tensor:
        return where(condition, convert(on_true, FLOAT64), on_false)

    def polynomial(self, coefficients: Sequence[float], x: Tensor) -> Tensor:
        return horner(coefficients, x) if len(coefficients) > 1 else self.constant(coefficients[0])

    def entry(self, table: Sequence[float], count: Tensor) -> Tensor:
        return xp.take(np.array(table), cast(count, INT64))

    def when(self, condition: Tensor, compute: Callable[[], list[Any]]) -> list[Any]:
        return [convert(x, FLOAT64) for x in compute()]

    def repeat(self, step: Step, state: list[Any], limit: int) -> tuple[list[Any], Tensor]:
        def advance(carry: Any) -> Any:
            return carry[0] + 1, *self.advance(step, *carry)

        start = [broadcast_to(convert(x, FLOAT64), self.shape) for x in state]
        first = self.constant(0), start, broadcast_to(self.active, self.shape)
        return while_loop(lambda carry: xp.any(carry[2]) & (carry[0] < limit), advance, first)[1:]


def spelled_out(op: Special, *operands: Tensor) -> Tensor:
    shape = op.infer(*map(type_of, operands)).shape
    return broadcast_to(evaluate(_Tracer(shape), op.function, op.orders, operands), shape)
