"""Elementwise ops, casts and checks."""

import functools
import math
from collections.abc import Callable

import numpy as np

from cotan._array import elementwise as arrays
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.arithmetic import cast, elementwise
from cotan._formats.importing.broadcasting import broadcast
from cotan._formats.importing.folded import constant_value, from_elements, is_symbolic
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, dtype_in
from cotan._ir.dtypes import BOOL, FLOATS, INEXACT, UINT8, float_limits
from cotan._ir.errors import DTypeError, ShapeError, UnsupportedError
from cotan._nn import activations
from cotan._ops import functions
from cotan._ops.checks import Assert, conform
from cotan._ops.creation import iota
from cotan._ops.elementwise import Bitcast, where
from cotan._ops.movement import StopGradient, insert_axes, reshape
from cotan._ops.reduction import reduce

_SAME_NAME = "Sign Floor Ceil Rint Invert Conj Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh"
_SAME_NAME += " Asinh Acosh Atanh Erf Erfc Digamma Sigmoid Add Maximum Minimum Equal Less Greater NextAfter"
_FUNCTIONS = {name: name.lower() for name in _SAME_NAME.split()} | {
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negative",
    "Abs": "absolute",
    "ComplexAbs": "absolute",
    "Round": "rint",
    "Lgamma": "gammaln",
    "Complex": "complex",
    "FloorMod": "remainder",
    "Mod": "fmod",
    "TruncateMod": "fmod",
    "Pow": "power",
    "NotEqual": "not_equal",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
    "LogicalNot": "invert",
    "LogicalAnd": "bitwise_and",
    "LogicalOr": "bitwise_or",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _safely(x: Tensor, y: Tensor, combine: Callable[[Tensor], Tensor]) -> Tensor:
    """`combine(y)`, but 0 wherever `x` is."""
    return where(x == 0, 0, combine(where(x == 0, 1, y)))


def _shift(x: Tensor, y: Tensor) -> Tensor:
    return arrays.clip(y, 0, 8 * x.dtype.itemsize - 1)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Square": lambda x: x * x,
    "Rsqrt": lambda x: 1 / functions.sqrt(x),
    "Reciprocal": arrays.reciprocal,
    "Inv": arrays.reciprocal,
    "IsFinite": arrays.isfinite,
    "IsInf": arrays.isinf,
    "IsNan": arrays.isnan,
    "Real": arrays.real,
    "Imag": arrays.imag,
    "Angle": arrays.angle,
    "SquaredDifference": lambda x, y: arrays.conj(x - y) * (x - y),
    "DivNoNan": lambda x, y: _safely(y, y, lambda y: x / y),
    "MulNoNan": lambda x, y: where(y == 0, 0, x) * y,
    "Xdivy": lambda x, y: _safely(x, y, lambda y: x / y),
    "Xlogy": lambda x, y: _safely(x, y, lambda y: x * functions.log(y)),
    "Xlog1py": lambda x, y: _safely(x, y, lambda y: x * functions.log1p(y)),
    "LeftShift": lambda x, y: x << _shift(x, y),
    "RightShift": lambda x, y: x >> _shift(x, y),
    "ClipByValue": lambda x, low, high: arrays.clip(x, low, where(low > high, low, high)),
    "Relu": activations.relu,
    "Relu6": lambda x: where(x >= 6, 6, activations.relu(x)),
    "Elu": activations.elu,
    "Selu": lambda x: _SELU_SCALE * activations.elu(x, _SELU_ALPHA),
    "Softplus": activations.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    # What TensorFlow's own gradients are made of.
    "SigmoidGrad": lambda y, grad: grad * y * (1 - y),
    "TanhGrad": lambda y, grad: grad * (1 - y * y),
    "SqrtGrad": lambda y, grad: 0.5 * grad / y,
    "RsqrtGrad": lambda y, grad: -0.5 * grad * y * y * y,
    "ReciprocalGrad": lambda y, grad: -grad * y * y,
    "ReluGrad": lambda grad, x: where(x > 0, grad, 0),
}


def _same_dtypes(*operands: Tensor) -> None:
    if len({x.dtype for x in operands}) > 1:
        raise DTypeError(f"{' and '.join(str(type_of(x)) for x in operands)} have different dtypes")


@OPS.op(*_FUNCTIONS)
def function(node: Node, *operands: Tensor) -> Tensor:
    _same_dtypes(*operands)
    if node.op in ("Round", "Rint") and operands[0].dtype not in INEXACT:
        return operands[0]
    try:
        return elementwise(_FUNCTIONS[node.op], *operands)
    except ShapeError:
        if node.attributes.get("incompatible_shape_error", True):
            raise
        return Tensor(np.array(node.op == "NotEqual"))  # as `a == b` is written


@OPS.op("FloorDiv")
def floor_divide(node: Node, x: Tensor, y: Tensor) -> Tensor:
    """Of floats, the floor of the rounded quotient: 1 // 0.1 is 10, where Python has 9."""
    _same_dtypes(x, y)
    return (
        elementwise("floor", elementwise("divide", x, y)) if x.dtype in INEXACT else elementwise("floor_divide", x, y)
    )


@OPS.op(*_FORMULAS)
def formula(node: Node, *operands: Tensor) -> Tensor:
    _same_dtypes(*operands)
    return _FORMULAS[node.op](*broadcast(operands, node.op))


@OPS.op("RealDiv", "Div", "TruncateDiv")
def divide(node: Node, x: Tensor, y: Tensor) -> Tensor:
    _same_dtypes(x, y)
    if x.dtype not in INEXACT:
        return elementwise("truncate_divide", x, y)
    return (
        elementwise("trunc", elementwise("divide", x, y)) if node.op == "TruncateDiv" else elementwise("divide", x, y)
    )


@OPS.op("AddN", "AccumulateNV2")
def add_all(node: Node, *terms: Tensor) -> Tensor:
    return functools.reduce(functools.partial(elementwise, "add"), terms)


@OPS.op("ApproximateEqual")
def approximately_equal(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return abs(elementwise("subtract", x, y)) < node.attributes.get("tolerance", 1e-5)


@OPS.op("PopulationCount")
def count_bits(node: Node, x: Tensor) -> Tensor:
    bits = (insert_axes(x, [x.ndim]) >> cast(iota(8 * x.dtype.itemsize), x.dtype)) & 1
    return reduce("add", cast(bits, UINT8), [x.ndim])


@OPS.op("LeakyRelu")
def leaky_relu(node: Node, x: Tensor) -> Tensor:
    return activations.leaky_relu(x, node.attributes.get("alpha", 0.2))


@OPS.op("Select", "SelectV2")
def select(node: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if node.op == "Select":  # nothing broadcasts, but a scalar or a vector chooses whole rows
        y, condition = conform(y, shape_of(x), node.op), conform(condition, shape_of(x)[: condition.ndim], node.op)
        condition = insert_axes(condition, range(condition.ndim, x.ndim))
    return elementwise("where", condition, x, y)


@OPS.op("Cast")
def convert(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_in(node, "DstT")
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = arrays.real(x)
    if node.attributes.get("Truncate", False) and x.dtype in FLOATS and dtype in FLOATS:
        x = _truncated(x, float_limits(x.dtype).nmant - float_limits(dtype).nmant)
    return cast(x, dtype)


def _truncated(x: Tensor, bits: int) -> Tensor:
    """`x` with so many of its last bits cleared, and with the gradient of a cast."""
    if bits <= 0:
        return x
    cleared = Bitcast(x.dtype)(Bitcast(np.dtype(f"u{x.dtype.itemsize}"))(x) >> bits << bits)
    return x - where(arrays.isfinite(x), StopGradient()(x) - cleared, 0)


@OPS.op("Bitcast")
def bitcast(node: Node, x: Tensor) -> Tensor:
    """A narrower dtype adds a last axis of the pieces, least significant first, and a wider one takes it away."""
    dtype = dtype_in(node, "type")
    if dtype.itemsize == x.dtype.itemsize:
        return x if dtype == x.dtype else Bitcast(dtype)(x)
    if "c" in (x.dtype.kind, dtype.kind):
        raise UnsupportedError(f"cotan cannot read {x.dtype} as {dtype}")
    narrow, wide = (np.dtype(f"u{size}") for size in sorted([x.dtype.itemsize, dtype.itemsize]))
    count = wide.itemsize // narrow.itemsize
    shifts = cast(iota(count) * (8 * narrow.itemsize), wide)
    if dtype.itemsize < x.dtype.itemsize:
        return Bitcast(dtype)(cast(insert_axes(Bitcast(wide)(x), [x.ndim]) >> shifts, narrow))
    pieces = cast(Bitcast(narrow)(conform(x, (*shape_of(x)[:-1], count), node.op)), wide)
    return Bitcast(dtype)(reduce("add", pieces << shifts, [x.ndim - 1]))


@OPS.op("StopGradient", "PreventGradient")
def stop_gradient(node: Node, x: Tensor) -> Tensor:
    return x if is_symbolic(x) else StopGradient()(x)


@OPS.op("_Token")
def token(node: Node) -> Tensor:
    return from_elements(0)


@OPS.op("_Truth")
def truth(node: Node, x: Tensor) -> Tensor:
    """The condition of an If or a While: a scalar that is not zero, or any other tensor that is not empty."""
    return cast(from_elements(type_of(x).size) if x.ndim else x, BOOL)


@OPS.op("Assert", folds=False)
def check(node: Node, holds: Tensor) -> None:
    if not np.all(constant_value(holds)):
        texts = [text for array in node.attributes["texts"] if array.dtype == object for text in array.flat]
        holds = reshape(holds, ())
        Assert("value", f"the assertion {node.name!r} failed: {' '.join(texts).strip()!r}", always=True)(holds, holds)


@OPS.op("CheckNumerics", "CheckNumericsV2", folds=False)
def check_numerics(node: Node, x: Tensor) -> Tensor:
    message = f"{node.name!r} found a NaN or an infinity: {node.attributes.get('message', '')!r}"
    return Assert("nan", message, always=True)(x, reduce("minimum", abs(x) < math.inf))


@OPS.op("EnsureShape")
def ensure_shape(node: Node, x: Tensor) -> Tensor:
    shape = node.attribute("shape")
    if shape is None:
        return x
    own = [*shape_of(x), *[0] * len(shape)]
    return conform(x, tuple(own[axis] if size is None else size for axis, size in enumerate(shape)), node.op)
