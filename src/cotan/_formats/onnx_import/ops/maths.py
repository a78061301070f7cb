"""Elementwise functions, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, elementwise
from cotan._formats.importing.broadcasting import broadcast, broadcast_to
from cotan._formats.importing.folded import constant_value
from cotan._formats.importing.shapes import axis_of
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INEXACT, DType
from cotan._nn import activations
from cotan._ops import operators
from cotan._ops.elementwise import Bitcast
from cotan._ops.movement import insert_axes

_SAME_NAME = (
    "Add Exp Expm1 Log Log1p Sqrt Floor Ceil Sign Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
)
_FUNCTIONS = {name: name.lower() for name in _SAME_NAME.split()} | {
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negative",
    "Abs": "absolute",
    "Round": "rint",
    "Sigmoid": "sigmoid",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Where": "where",
    "Not": "invert",
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Xor": "bitwise_xor",
    "BitwiseNot": "invert",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


def _placed(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """Before opset 7 a node could name the axis of `a` at which the axes of `b` start."""
    if not node.get("broadcast") or node.get("axis") is None or not b.ndim:
        return b
    return insert_axes(b, range(b.ndim, a.ndim - axis_of(node["axis"], a.ndim)))


@OPS.op(*_FUNCTIONS)
def function(node: Node, *operands: Tensor) -> Tensor:
    if len(operands) == 2:
        operands = operands[0], _placed(node, *operands)
    result = elementwise(_FUNCTIONS[node.op], *operands)
    return result if result.dtype == BOOL else cast(result, operands[-1].dtype)


@OPS.op(*_VARIADIC)
def variadic(node: Node, *operands: Tensor) -> Tensor:
    return functools.reduce(functools.partial(elementwise, _VARIADIC[node.op]), operands)


@OPS.op("Mean")
def mean(node: Node, *operands: Tensor) -> Tensor:
    return functools.reduce(functools.partial(elementwise, "add"), operands) / len(operands)


@OPS.op("Div")
def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return elementwise("divide" if a.dtype in INEXACT else "truncate_divide", a, _placed(node, a, b))


@OPS.op("Mod")
def modulo(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return elementwise("fmod" if node["fmod"] else "remainder", a, b)


@OPS.op("BitShift")
def shift(node: Node, x: Tensor, bits: Tensor) -> Tensor:
    return elementwise({"LEFT": "left_shift", "RIGHT": "right_shift"}[node["direction"]], x, bits)


def _fits(array: np.ndarray, dtype: DType) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(dtype).astype(FLOAT64), array.astype(FLOAT64))


@OPS.op("Pow", settings=(1,))
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    exponent = _placed(node, base, exponent)
    fixed = constant_value(exponent)
    if base.dtype in INEXACT and (exponent.dtype == base.dtype or (fixed is not None and _fits(fixed, base.dtype))):
        if fixed is not None and fixed.size == 1 and fixed.ndim <= base.ndim:
            return operators.power(base, float(fixed.item()))
        return elementwise("power", base, cast(exponent, base.dtype))
    if base.dtype in INEXACT or exponent.dtype in INEXACT:  # in the base's dtype an odd exponent might round to even
        return cast(elementwise("power", cast(base, FLOAT64), cast(exponent, FLOAT64)), base.dtype)
    base, exponent = broadcast([base, cast(exponent, base.dtype)], "power")
    # A negative power is a fraction, which truncates to 0, unless the base is 1 or -1.
    return xp.where((exponent < 0) & (abs(base) != 1), 0, base ** xp.where(exponent < 0, exponent & 1, exponent))


def clipped(x: Tensor, low: Any, high: Any) -> Tensor:
    """With a gradient of 1 at a bound. If the bounds cross, `high` wins."""
    x = x if low is None else xp.where(x < low, low, x)
    return x if high is None else xp.where(x > high, high, x)


@OPS.op("Clip", settings=(1, 2))
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11:
        bounds = node.get("min", -math.inf), node.get("max", math.inf)
        if x.dtype == FLOAT32:  # the defaults are the ends of this dtype, and stand for those of any other
            return clipped(x, *bounds)
        return clipped(x, *(None if abs(bound) >= np.finfo(FLOAT32).max else bound for bound in bounds))
    return clipped(x, *(None if bound is None else xp.reshape(bound, ()) for bound in (low, high)))


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Relu": activations.relu,
    "LeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha),
    "ThresholdedRelu": lambda x, alpha=1.0: xp.where(x > alpha, x, 0),
    "Elu": lambda x, alpha=1.0: activations.elu(x, alpha),
    "Selu": lambda x, alpha, gamma: gamma * activations.elu(x, alpha),
    "Gelu": lambda x, approximate: activations.gelu(x, {"tanh": True, "none": False}[approximate]),
    "Softplus": activations.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: clipped(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * clipped(x * (1 / 6) + 0.5, 0, 1),
    "Reciprocal": lambda x: 1 / x,
    "IsNaN": lambda x: x != x,
    "IsInf": lambda x, detect_positive, detect_negative: (
        ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))
    ),
}


@OPS.op(*ACTIVATIONS)
def activation(node: Node, x: Tensor) -> Tensor:
    return ACTIVATIONS[node.op](x, **node.attributes)


@OPS.op("PRelu")
def parametric_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    if node.opset < 7 and slope.ndim == 1 and x.ndim > 1 and decide_equal(shape_of(slope)[0], shape_of(x)[1]):
        slope = insert_axes(slope, range(1, x.ndim - 1))  # a slope for each channel
    return xp.where(x > 0, x, x * broadcast_to(slope, shape_of(x), "slope"))


@OPS.op("Cast")
def convert(node: Node, x: Tensor) -> Tensor:
    return cast(x, node["to"])


@OPS.op("CastLike", folds=False)
def convert_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    # The result is a constant whenever `x` is, whatever `like` may be.
    fixed = constant_value(x)
    with np.errstate(all="ignore"):
        return cast(x, like.dtype) if fixed is None else Tensor(fixed.astype(like.dtype))


@OPS.op("BitCast")
def reinterpret(node: Node, x: Tensor) -> Tensor:
    if BOOL in (x.dtype, node["to"]):
        return cast(x, node["to"])
    return Bitcast(node["to"])(x)
