"""Elementwise functions, under the Array API's names and NumPy's."""

import math
from typing import Any

import numpy as np

from cotan._array.arguments import inexact, tensor
from cotan._array.dtypes import finfo
from cotan._array.views import unread, viewing
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, WeakTensor, shape_of, snapshot
from cotan._ir.dtypes import BOOL, FLOAT16, INEXACT, INT8, INT64, DType, arithmetic_dtype
from cotan._ops import operators
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, weak
from cotan._ops.elementwise import cast, computes_in, convert, elementwise, result_dtype
from cotan._ops.movement import Identity, StopGradient, full
from cotan._ops.polynomials import horner

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cbrt", "ceil", "clip", "conj", "conjugate", "copysign", "cos",
    "cosh", "deg2rad", "digamma", "divide", "divmod", "equal", "erf", "erfc", "exp", "exp2", "expm1", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "gammaln", "greater", "greater_equal", "heaviside", "hypot", "imag",
    "invert", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "left_shift", "less", "less_equal",
    "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "mod", "multiply", "nan_to_num", "negative", "nextafter", "not_equal",
    "positive", "pow", "power", "rad2deg", "real", "reciprocal", "remainder", "right_shift", "rint", "round", "sign",
    "signbit", "sin", "sinc", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
]  # fmt: skip


def absolute(x: Any, /) -> Tensor:
    """`abs(x)`."""
    return elementwise("absolute", x)


def negative(x: Any, /) -> Tensor:
    """`-x`."""
    return elementwise("negative", x)


def sign(x: Any, /) -> Tensor:
    """-1, 0 or 1 by the sign of `x`, or for a complex number `x / abs(x)`."""
    return elementwise("sign", x)


def signbit(x: Any, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return elementwise("signbit", x)


def invert(x: Any, /) -> Tensor:
    """`~x`."""
    return elementwise("invert", x)


def sqrt(x: Any, /) -> Tensor:
    """The square root."""
    return elementwise("sqrt", x)


def cbrt(x: Any, /) -> Tensor:
    """The real cube root."""
    return elementwise("cbrt", x)


def exp(x: Any, /) -> Tensor:
    """`e ** x`."""
    return elementwise("exp", x)


def exp2(x: Any, /) -> Tensor:
    """`2 ** x`."""
    return elementwise("exp2", x)


def expm1(x: Any, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return elementwise("expm1", x)


def rint(x: Any, /) -> Tensor:
    """The nearest whole number, halves going to the even one."""
    return elementwise("rint", x)


def log(x: Any, /) -> Tensor:
    """The natural logarithm."""
    return elementwise("log", x)


def log2(x: Any, /) -> Tensor:
    """The logarithm to base 2."""
    return elementwise("log2", x)


def log10(x: Any, /) -> Tensor:
    """The logarithm to base 10."""
    return elementwise("log10", x)


def log1p(x: Any, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return elementwise("log1p", x)


def sin(x: Any, /) -> Tensor:
    """The sine of `x` radians."""
    return elementwise("sin", x)


def cos(x: Any, /) -> Tensor:
    """The cosine of `x` radians."""
    return elementwise("cos", x)


def tan(x: Any, /) -> Tensor:
    """The tangent of `x` radians."""
    return elementwise("tan", x)


def asin(x: Any, /) -> Tensor:
    """The inverse sine, in radians."""
    return elementwise("asin", x)


def acos(x: Any, /) -> Tensor:
    """The inverse cosine, in radians."""
    return elementwise("acos", x)


def atan(x: Any, /) -> Tensor:
    """The inverse tangent, in radians."""
    return elementwise("atan", x)


def sinh(x: Any, /) -> Tensor:
    """The hyperbolic sine."""
    return elementwise("sinh", x)


def cosh(x: Any, /) -> Tensor:
    """The hyperbolic cosine."""
    return elementwise("cosh", x)


def tanh(x: Any, /) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise("tanh", x)


def asinh(x: Any, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return elementwise("asinh", x)


def acosh(x: Any, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return elementwise("acosh", x)


def atanh(x: Any, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return elementwise("atanh", x)


def erf(x: Any, /) -> Tensor:
    """The error function."""
    return elementwise("erf", x)


def erfc(x: Any, /) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""
    return elementwise("erfc", x)


def gammaln(x: Any, /) -> Tensor:
    """`log(abs(gamma(x)))`."""
    return elementwise("gammaln", x)


def digamma(x: Any, /) -> Tensor:
    """The derivative of `gammaln`."""
    return elementwise("digamma", x)


def _whole(function: str, x: Any) -> Tensor:
    x = tensor(x)
    return elementwise(function, x) if x.dtype in INEXACT else x


def floor(x: Any, /) -> Tensor:
    """The largest whole number that is not above `x`."""
    return _whole("floor", x)


def ceil(x: Any, /) -> Tensor:
    """The smallest whole number that is not below `x`."""
    return _whole("ceil", x)


def trunc(x: Any, /) -> Tensor:
    """`x` rounded towards 0."""
    return _whole("trunc", x)


def add(x1: Any, x2: Any, /) -> Tensor:
    """`x1 + x2`."""
    return elementwise("add", x1, x2)


def subtract(x1: Any, x2: Any, /) -> Tensor:
    """`x1 - x2`."""
    return elementwise("subtract", x1, x2)


def multiply(x1: Any, x2: Any, /) -> Tensor:
    """`x1 * x2`."""
    return elementwise("multiply", x1, x2)


def divide(x1: Any, x2: Any, /) -> Tensor:
    """`x1 / x2`."""
    return elementwise("divide", x1, x2)


def floor_divide(x1: Any, x2: Any, /) -> Tensor:
    """`x1 // x2`. An integer divided by 0 gives 0."""
    return elementwise("floor_divide", x1, x2)


def remainder(x1: Any, x2: Any, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return elementwise("remainder", x1, x2)


def fmod(x1: Any, x2: Any, /) -> Tensor:
    """The remainder that has the sign of `x1`."""
    return elementwise("fmod", x1, x2)


def maximum(x1: Any, x2: Any, /) -> Tensor:
    """The larger of each pair, or NaN if either is. Ties share the gradient."""
    return elementwise("maximum", x1, x2)


def minimum(x1: Any, x2: Any, /) -> Tensor:
    """The smaller of each pair, or NaN if either is. Ties share the gradient."""
    return elementwise("minimum", x1, x2)


def copysign(x1: Any, x2: Any, /) -> Tensor:
    """`x1` with the sign of `x2`."""
    return elementwise("copysign", x1, x2)


def nextafter(x1: Any, x2: Any, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    return elementwise("nextafter", x1, x2)


def atan2(x1: Any, x2: Any, /) -> Tensor:
    """The angle of the point whose y is `x1` and whose x is `x2`, in radians."""
    return elementwise("atan2", x1, x2)


def hypot(x1: Any, x2: Any, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return elementwise("hypot", x1, x2)


def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return elementwise("logaddexp", x1, x2)


def equal(x1: Any, x2: Any, /) -> Tensor:
    """`x1 == x2`."""
    return elementwise("equal", x1, x2)


def not_equal(x1: Any, x2: Any, /) -> Tensor:
    """`x1 != x2`."""
    return elementwise("not_equal", x1, x2)


def less(x1: Any, x2: Any, /) -> Tensor:
    """`x1 < x2`."""
    return elementwise("less", x1, x2)


def less_equal(x1: Any, x2: Any, /) -> Tensor:
    """`x1 <= x2`."""
    return elementwise("less_equal", x1, x2)


def greater(x1: Any, x2: Any, /) -> Tensor:
    """`x1 > x2`."""
    return elementwise("greater", x1, x2)


def greater_equal(x1: Any, x2: Any, /) -> Tensor:
    """`x1 >= x2`."""
    return elementwise("greater_equal", x1, x2)


def bitwise_and(x1: Any, x2: Any, /) -> Tensor:
    """`x1 & x2`."""
    return elementwise("bitwise_and", x1, x2)


def bitwise_or(x1: Any, x2: Any, /) -> Tensor:
    """`x1 | x2`."""
    return elementwise("bitwise_or", x1, x2)


def bitwise_xor(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ^ x2`."""
    return elementwise("bitwise_xor", x1, x2)


def left_shift(x1: Any, x2: Any, /) -> Tensor:
    """`x1 << x2`."""
    return elementwise("left_shift", x1, x2)


def right_shift(x1: Any, x2: Any, /) -> Tensor:
    """`x1 >> x2`."""
    return elementwise("right_shift", x1, x2)


def logical_and(x1: Any, x2: Any, /) -> Tensor:
    """Whether neither element is zero."""
    return elementwise("bitwise_and", convert(x1, BOOL), convert(x2, BOOL))


def logical_or(x1: Any, x2: Any, /) -> Tensor:
    """Whether either element is not zero."""
    return elementwise("bitwise_or", convert(x1, BOOL), convert(x2, BOOL))


def logical_xor(x1: Any, x2: Any, /) -> Tensor:
    """Whether just one element of each pair is zero."""
    return elementwise("bitwise_xor", convert(x1, BOOL), convert(x2, BOOL))


def _where(condition: Any, on_true: Any, on_false: Any) -> Tensor:
    return elementwise("where", condition, on_true, on_false)


def _as_floats(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Both in the float dtype that they promote to, so that a Python int need not fit a narrow array on the way."""
    dtype = FLOAT16 if result_dtype(x1, x2) == BOOL else result_dtype(x1, x2, 1.0)
    return convert(x1, dtype), convert(x2, dtype)


def _as_narrowest_floats(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Both in the dtype of a ufunc that has only float loops: float16 for 8-bit integers, and float32 for 16."""
    dtype = computes_in("hypot", x1, x2)
    return convert(x1, dtype), convert(x2, dtype)


def _scaled(x: Any, factor: float) -> Tensor:
    x = tensor(x)
    dtype = x.dtype if x.dtype in INEXACT else computes_in("cbrt", x)
    return cast(cast(x, arithmetic_dtype(dtype)) * factor, dtype)


def logical_not(x: Any, /) -> Tensor:
    """Whether each element is zero."""
    return ~convert(x, BOOL)


def positive(x: Any, /) -> Tensor:
    """`+x`."""
    return Identity()(tensor(x))


def power(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`."""
    return operators.power(x1, x2)


def bools_as(dtype: DType, x: Any) -> Tensor:
    """A NumPy function with no loop for bools takes the smallest dtype that it has a loop for."""
    x = tensor(x)
    return cast(x, dtype) if x.dtype == BOOL else x


def square(x: Any, /) -> Tensor:
    """`x * x`."""
    x = bools_as(INT8, x)
    return x * x


def reciprocal(x: Any, /) -> Tensor:
    """`1 / x`."""
    x = tensor(x)
    return cast(x, INT8) if x.dtype == BOOL else divide(1, x)


def divmod(x1: Any, x2: Any, /) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def real(x: Any, /) -> Tensor:
    """The real part."""
    y = tensor(unread(x))
    return viewing(x, elementwise("real", y) if y.dtype.kind == "c" else y, (getattr, "real"))


def imag(x: Any, /) -> Tensor:
    """The imaginary part."""
    y = tensor(unread(x))
    part = elementwise("imag", y) if y.dtype.kind == "c" else full(shape_of(y), 0, y.dtype)
    return viewing(x, part, (getattr, "imag"))


def conj(x: Any, /) -> Tensor:
    """The complex conjugate."""
    x = bools_as(INT8, x)
    return elementwise("conj", x) if x.dtype.kind == "c" else x


def angle(z: Any, deg: bool = False) -> Tensor:
    """The argument of each complex number."""
    z = bools_as(INT64, z)
    radians = atan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians


def isnan(x: Any, /) -> Tensor:
    """Whether each element is NaN."""
    x = tensor(x)
    return x != x


def isinf(x: Any, /) -> Tensor:
    """Whether each element is infinite."""
    x = tensor(x)
    return isinf(real(x)) | isinf(imag(x)) if x.dtype.kind == "c" else absolute(x) == math.inf


def isfinite(x: Any, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    x = tensor(x)
    return isfinite(real(x)) & isfinite(imag(x)) if x.dtype.kind == "c" else absolute(x) < math.inf


def isposinf(x: Any, /) -> Tensor:
    """`x == inf`."""
    return equal(x, math.inf)


def isneginf(x: Any, /) -> Tensor:
    """`x == -inf`."""
    return equal(x, -math.inf)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`."""
    a, b = _as_floats(a, b)
    with np.errstate(invalid="ignore"):
        close = ((absolute(a - b) <= atol + rtol * absolute(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def round(x: Any, /, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, halves going to the even neighbour."""
    x = tensor(x)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if decimals == 0:
        return rint(x)
    scale = 10.0 ** max(decimals, -decimals)
    return cast(rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale, x.dtype)


def _within_reach(bound: Any, dtype: DType, beyond: str) -> Any:
    """A Python int that bounds nothing, as 256 above uint8, becomes the dtype's own limit."""
    limit = np.iinfo(dtype).min if beyond == "less" else np.iinfo(dtype).max
    if type(bound) is int:
        return max(bound, limit) if beyond == "less" else min(bound, limit)
    if type(bound) not in (Dim, WeakTensor) or (bound := as_tensor(bound)).dtype.kind not in "iu":
        return bound
    if not np.iinfo(bound.dtype).min <= limit <= np.iinfo(bound.dtype).max:
        return bound
    return weak(elementwise("maximum" if beyond == "less" else "minimum", snapshot(bound), limit))


def _bounded(x: Tensor, bound: Any, beyond: str) -> Tensor:
    if bound is None:
        return x
    if x.dtype.kind in "iu":
        bound = _within_reach(bound, x.dtype, beyond)
    outside = elementwise(beyond, x, bound)
    is_number = type(bound) in PYTHON_SCALARS and bound == bound
    return _where(outside if is_number else outside | isnan(bound), bound, x)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` limited to the range from `min` to `max`. At a bound, the whole gradient goes to `x`."""
    return _bounded(_bounded(tensor(x), min, "less"), max, "greater")


def fmax(x1: Any, x2: Any, /) -> Tensor:
    """`maximum`, but a number beats a NaN."""
    return _where(isnan(x1), x2, _where(isnan(x2), x1, maximum(x1, x2)))


def fmin(x1: Any, x2: Any, /) -> Tensor:
    """`minimum`, but a number beats a NaN."""
    return _where(isnan(x1), x2, _where(isnan(x2), x1, minimum(x1, x2)))


def heaviside(x1: Any, x2: Any, /) -> Tensor:
    """0 below zero, 1 above it, and `x2` at zero."""
    x1, x2 = _as_narrowest_floats(x1, x2)
    return _where(x1 == 0, x2, (sign(x1) + 1) / 2)


def logaddexp2(x1: Any, x2: Any, /) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    x1, x2 = _as_narrowest_floats(x1, x2)
    # Only the difference changes base, so that the rounding of a large operand does not swamp it.
    top = StopGradient()(maximum(x1, x2))
    shift = _where(isfinite(top), top, 0)
    return shift + logaddexp((x1 - shift) * math.log(2), (x2 - shift) * math.log(2)) / math.log(2)


def nan_to_num(x: Any, /, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with NaN and the infinities replaced, by default with 0 and the largest finite values.

    With `copy=False`, a tensor is itself changed, as by `x[...] = y`.
    """
    if copy is False and isinstance(x, Tensor):
        x[...] = nan_to_num(x, True, nan, posinf, neginf)
        return x
    x = tensor(x)
    if x.dtype.kind == "c":
        parts = [nan_to_num(part(x), nan=nan, posinf=posinf, neginf=neginf) for part in (real, imag)]
        return elementwise("complex", *parts)
    if x.dtype not in INEXACT:
        return x
    high, low = finfo(x).max if posinf is None else posinf, finfo(x).min if neginf is None else neginf
    return cast(_where(x != x, nan, _where(x == math.inf, high, _where(x == -math.inf, low, x))), x.dtype)


def sinc(x: Any, /) -> Tensor:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    x = inexact(x)
    y = cast(x, arithmetic_dtype(x.dtype)) * math.pi
    # Near 0 the quotient's derivatives cancel, and those of the series do not.
    near = absolute(y) < 1
    small, large = _where(near, y, 0) ** 2, _where(near, 1, y)
    series = horner([(-1) ** k / math.factorial(2 * k + 1) for k in range(11)], small)
    return cast(_where(near, series, sin(large) / large), x.dtype)


def deg2rad(x: Any, /) -> Tensor:
    """Degrees as radians."""
    return _scaled(x, math.pi / 180)


def rad2deg(x: Any, /) -> Tensor:
    """Radians as degrees."""
    return _scaled(x, 180 / math.pi)


abs, pow, mod, true_divide, conjugate = absolute, power, remainder, divide, conj
arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh = asin, acos, atan, atan2, asinh, acosh, atanh
bitwise_invert, bitwise_left_shift, bitwise_right_shift = invert, left_shift, right_shift
