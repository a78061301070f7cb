"""ReLU, SiLU and GELU."""

import math

from cotan._core.tensor import Tensor
from cotan._formats.onnx_export.history import History, Made, same
from cotan._formats.onnx_export.operators import pointwise


def activation(past: History, made: Made) -> Tensor | None:
    if choice := past.operands(made, "where"):
        test, x = past.of(choice[0], "less_equal"), choice[2]
        if test and same(test[0], x) and all(not y.ndim and past.number(y) == 0 for y in (test[1], choice[1])):
            return pointwise("Relu", x)
    for factor, gate in past.either_way(made, "multiply"):
        if inner := past.of(gate, "sigmoid"):  # of x in SiLU, and of x times a polynomial in GELU's tanh form
            if any(same(factor, y) for y in (*inner, *past.of(inner[0], "multiply"))):
                return factor * pointwise("Sigmoid", inner[0])
        elif inner := past.of(gate, "erfc"):
            halved, scaled = _scaled_by(past, factor, 0.5), _scaled_by(past, inner[0], -math.sqrt(0.5))
            if halved is not None and scaled is not None and same(x := halved, scaled):
                return x * (pointwise("Erf", x / math.sqrt(2)) + 1) * 0.5  # runtimes fuse this spelling
    return None


def _scaled_by(past: History, y: Tensor, factor: float) -> Tensor | None:
    pairs = past.either_way(past.made(y), "multiply")
    return next((x for x, other in pairs if past.is_scalar(other, factor)), None)
