"""ReLU, SiLU and GELU."""

import math

from cotan._core.tensor import Tensor
from cotan._formats.onnx_export.history import History, Producer, same
from cotan._formats.onnx_export.operators import pointwise


def activation(history: History, last: Producer) -> Tensor | None:
    if choice := last.operands_of("where"):
        test, x = history.operands_of(choice[0], "less_equal"), choice[2]
        if test and same(test[0], x) and all(not y.ndim and history.number(y) == 0 for y in (test[1], choice[1])):
            return pointwise("Relu", x)
    for factor, gate in last.either_order("multiply"):
        # The sigmoid is of x in SiLU, and of x times a polynomial in GELU's tanh form.
        if inner := history.operands_of(gate, "sigmoid"):
            if any(same(factor, y) for y in (*inner, *history.operands_of(inner[0], "multiply"))):
                return factor * pointwise("Sigmoid", inner[0])
        elif inner := history.operands_of(gate, "erfc"):
            halved, scaled = _scaled_by(history, factor, 0.5), _scaled_by(history, inner[0], -math.sqrt(0.5))
            if halved is not None and scaled is not None and same(x := halved, scaled):
                return x * (pointwise("Erf", x / math.sqrt(2)) + 1) * 0.5  # runtimes fuse this spelling
    return None


def _scaled_by(history: History, y: Tensor, factor: float) -> Tensor | None:
    pairs = history.producer(y).either_order("multiply")
    return next((x for x, other in pairs if history.is_scalar(other, factor)), None)
