"""Elementwise functions in ONNX, with cotan's results at the edges.

What ONNX lacks, or ONNX Runtime has for float32 alone, is composed from what both have.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from cotan._core.tensor import Tensor, type_of
from cotan._formats.onnx_export.operators import pointwise
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, INT32, INT64
from cotan._ops import functions as fn
from cotan._ops.creation import Constant, constant
from cotan._ops.elementwise import cast, elementwise, resolve, where
from cotan._ops.polygamma import _polygamma
from cotan._ops.polynomials import horner

UINT64 = np.dtype("uint64")
Rules = dict[str, Callable[..., Tensor]]

_SAME = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "absolute": "Abs", "negative": "Neg", "where": "Where"}
_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_ON_BOOLS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_ON_FLOATS = {name: name.title() for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tanh")} | {
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
}
_ON_FLOAT32 = {
    name: name.title() for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf")
}


def _log1p(x: Tensor) -> Tensor:
    u = 1 + x  # Kahan: the rounding error of u cancels in the quotient
    return where((u == 1) | (u == math.inf), x, fn.log(u) * (x / (u - 1)))


def _expm1(x: Tensor) -> Tensor:
    u = fn.exp(x)
    return where(u == 1, x, where(abs(x) > 1, u - 1, (u - 1) * (x / fn.log(u))))


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = fn.maximum(abs(x), abs(y)), fn.minimum(abs(x), abs(y))
    ratio = small / where(large == 0, 1, large)
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, large * fn.sqrt(1 + ratio * ratio))


def _atan(x: Tensor) -> Tensor:
    """Newton's step from the float32 result triples its digits."""
    x = fn.minimum(fn.maximum(x, -1e30), 1e30)
    y = cast(fn.atan(cast(x, FLOAT32)), FLOAT64)
    return y + (x * fn.cos(y) - fn.sin(y)) / (fn.cos(y) + x * fn.sin(y))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = fn.atan(where(abs(y) == abs(x), cast(y != 0, y.dtype), abs(y / x)))
    return fn.copysign(where(fn.signbit(x), math.pi - angle, angle), y)


def _cosh(x: Tensor) -> Tensor:
    half = fn.exp(abs(x) / 2)
    return half / 2 * half + 0.5 / half / half


def _asinh(x: Tensor) -> Tensor:
    a = abs(x)
    return fn.copysign(where(a > 1e9, fn.log(a) + math.log(2), fn.log1p(a + a * a / (1 + fn.sqrt(1 + a * a)))), x)


@cache
def _scaled_erfc(degree: int) -> list[float]:
    """`erfc(x) * exp(x * x) * (x + 3)` as a polynomial in `(x - 3) / (x + 3)`, for x up to where erfc underflows."""

    def scaled(t: np.ndarray) -> np.ndarray:
        return np.array([math.erfc(x) * math.exp(x * x) * (x + 3) for x in 3 * (1 + t) / (1 - t)])

    fit = np.polynomial.Chebyshev.interpolate(scaled, degree, [-1, 23 / 29])
    return fit.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


def _erfc(x: Tensor) -> Tensor:
    a = fn.minimum(abs(x), 28)
    tail = horner(_scaled_erfc(9 if x.dtype == FLOAT32 else 20), (a - 3) / (a + 3)) / (a + 3) * fn.exp(-a * a)
    return where(x < 0, 2 - tail, where(a > (10.5 if x.dtype == FLOAT32 else 27.5), 0, tail))


def _erf(x: Tensor) -> Tensor:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(13)]
    return where(abs(x) < 0.5, x * horner(series, x * x), fn.copysign(1 - fn.erfc(abs(x)), x))


def _gammaln(x: Tensor) -> Tensor:
    """By recurrence, Stirling's series and reflection (DLMF 5.11.1 and 5.5.3)."""
    wide = cast(x, FLOAT64)
    v = where(wide < 0, 1 - wide, wide)
    rising = functools.reduce(operator.mul, (v + k for k in range(1, 12)), v)
    w, passed = where(v < 12, v + 12, v), where(v < 12, fn.log(rising), 0)
    series = horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360], 1 / (w * w)) / w
    positive = (w - 0.5) * fn.log(w) - w + math.log(2 * math.pi) / 2 + series - passed
    reflected = math.log(math.pi) - fn.log(abs(fn.sin(math.pi * (wide - fn.rint(wide))))) - positive
    return cast(where(abs(wide) == math.inf, math.inf, where(wide < 0, reflected, positive)), x.dtype)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = fn.fmod(x, y)
    return where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _floor_of_quotient(x: Tensor, y: Tensor) -> Tensor:
    rest = fn.fmod(x, y)
    return where(y == 0, x / y, fn.rint((x - rest) / y) - cast((rest != 0) & ((rest < 0) != (y < 0)), x.dtype))


_FLOAT_RULES: Rules = {
    "masked_multiply": lambda x, y: where(x == 0, x, x * y),
    "fmod": lambda x, y: pointwise("Mod", x, y, fmod=1),
    "remainder": _remainder,
    "floor_divide": _floor_of_quotient,
    "sign": lambda x: where(x != x, x, pointwise("Sign", x)),
    "trunc": lambda x: where(x < 0, fn.ceil(x), fn.floor(x)),
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "copysign": lambda x, y: abs(x) * (1 - 2 * cast(fn.signbit(y), x.dtype)),
    "sigmoid": lambda x: where(x < 0, fn.exp(-abs(x)), 1) / (1 + fn.exp(-abs(x))),  # the operator's tail is coarse
    "cbrt": lambda x: fn.copysign(abs(x) ** (1 / 3), x),
    "hypot": _hypot,
    "exp2": lambda x: 2.0**x,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda x: fn.log(x) / math.log(2),
    "log10": lambda x: fn.log(x) / math.log(10),
    "tan": lambda x: fn.sin(x) / fn.cos(x),
    "atan": _atan,
    "atan2": _atan2,
    "asin": lambda x: fn.atan(x / fn.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * fn.atan(fn.sqrt((1 - x) / (1 + x))),
    "sinh": lambda x: fn.tanh(x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": lambda x: fn.asinh(fn.sqrt(x - 1) * fn.sqrt(x + 1)),
    "atanh": lambda x: (fn.log1p(x) - fn.log1p(-x)) / 2,
    "erf": _erf,
    "erfc": _erfc,
    "gammaln": _gammaln,
    "digamma": lambda x: cast(_polygamma(0, cast(x, FLOAT64), elementwise), x.dtype),
}


def _divide(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient towards zero and its remainder, both 0 for a divisor of 0. The processor traps on that, and -1."""
    by_minus_one = y == -1 if y.dtype.kind == "i" else y != y
    quotient = pointwise("Div", x, where((y == 0) | by_minus_one, 1, y))
    quotient = where(y == 0, 0, where(by_minus_one, 0 - x, quotient))
    return quotient, where(y == 0, 0, x - quotient * y)


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    quotient, rest = _divide(x, y)
    return quotient - cast((rest != 0) & ((rest < 0) != (y < 0)), x.dtype)


def _shift(x: Tensor, count: Tensor, direction: str) -> Tensor:
    fits = cast(count, UINT64) < 64
    shifted = pointwise("BitShift", cast(x, UINT64), cast(where(fits, count, 0), UINT64), direction=direction)
    return where(fits, cast(shifted, x.dtype), 0)


def _right_shift(x: Tensor, count: Tensor) -> Tensor:
    flip = 0 - cast(x < 0, x.dtype)  # ONNX shifts zeros in
    return _shift(x ^ flip, count, "RIGHT") ^ flip


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """By squaring, as `Pow` goes through floats."""
    result = constant(1, x.dtype)
    for bit in range(8 * x.dtype.itemsize):
        result, x = where((y & np.array(1 << bit).astype(y.dtype)) != 0, result * x, result), x * x
    return result


_INTEGER_RULES: Rules = {
    **{name: lambda x: x for name in ("floor", "ceil", "trunc")},
    "bitwise_and": lambda x, y: pointwise("BitwiseAnd", x, y),
    "bitwise_or": lambda x, y: pointwise("BitwiseOr", x, y),
    "bitwise_xor": lambda x, y: pointwise("BitwiseXor", x, y),
    "invert": lambda x: pointwise("BitwiseNot", x),
    "masked_multiply": lambda x, y: x * y,
    "maximum": lambda x, y: where(x < y, y, x),
    "minimum": lambda x, y: where(y < x, y, x),
    "sign": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: where(y == 0, 0, x - _floor_divide(x, y) * y),
    "fmod": lambda x, y: _divide(x, y)[1],
    "left_shift": lambda x, count: _shift(x, count, "LEFT"),
    "right_shift": _right_shift,
    "power": _integer_power,
}


def working_dtype(dtype: np.dtype) -> np.dtype:
    """A dtype that runtimes compute in, and from which a cast back gives what `dtype` itself would have."""
    if dtype in HALVES:
        return FLOAT32
    return dtype if dtype.kind == "f" or dtype in (INT32, UINT64) else INT32 if dtype.itemsize < 4 else INT64


def _is_nearly_one(x: Tensor) -> bool:
    op = x._data.node.op if x._data.node else None
    return isinstance(op, Constant) and op.value.array.size == 1 and 0 < abs(op.value.array.item() - 1) < 2**-23


def _kept_in_float64(function: str, x: Tensor, y: Tensor) -> Tensor | None:
    """Arithmetic that ONNX Runtime would drop, spelled otherwise.

    It removes `x + 0` and `x * 1`, but reads the constant as a float32, so `x + 1e-300` and `x * (1 + 1e-9)` go too.
    """
    if function in ("add", "subtract") and 1 in (type_of(x).size, type_of(y).size):
        return pointwise("Sum", x, y if function == "add" else -y)
    if function == "multiply" and _is_nearly_one(x):
        x, y = y, x
    if function in ("multiply", "divide") and _is_nearly_one(y):
        return -elementwise(function, x, -y)
    return None


def translate(function: str, inputs: Sequence[Tensor]) -> Tensor | None:
    dtype, result = inputs[-1].dtype, resolve(function, tuple(x.dtype for x in inputs))[-1]
    if dtype == BOOL and function in _ON_BOOLS:
        return pointwise(_ON_BOOLS[function], *inputs)
    if function == "not_equal":
        return ~elementwise("equal", *inputs)
    if function in _COMPARISONS and inputs[0].dtype != dtype:  # NumPy compares int64 with uint64 exactly
        negative = next(x for x in inputs if x.dtype != UINT64) < 0
        as_floats, as_unsigned = (elementwise(function, *(cast(x, to) for x in inputs)) for to in (FLOAT64, UINT64))
        return where(negative, as_floats, as_unsigned)
    working = INT64 if dtype == UINT64 and function in ("where", "negative") else working_dtype(dtype)
    if working != dtype:
        condition = inputs[:1] if function == "where" else ()
        return cast(elementwise(function, *condition, *(cast(x, working) for x in inputs[len(condition) :])), result)
    if function in _COMPARISONS:
        return pointwise(_COMPARISONS[function], *inputs, dtype=BOOL)
    if dtype == FLOAT64 and len(inputs) == 2 and (kept := _kept_in_float64(function, *inputs)) is not None:
        return kept
    operators = _SAME | (_ON_FLOATS if dtype.kind == "f" else {}) | (_ON_FLOAT32 if dtype == FLOAT32 else {})
    if function in operators:
        return pointwise(operators[function], *inputs)
    rule = (_FLOAT_RULES if dtype.kind == "f" else _INTEGER_RULES).get(function)
    return rule(*inputs) if rule else None
