"""The table of elementwise functions: each with its NumPy reference and its partial derivatives."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, type_of
from cotan._ir.dtypes import FLOAT64
from cotan._ops.elementwise import FUNCTIONS, Bitcast, Function, Rule, cast, complex_dtype, elementwise, where
from cotan._ops.indexing import checked_nonnegative
from cotan._ops.movement import StopGradient, zeros
from cotan._ops.polygamma import Polygamma, digamma_reference, gammaln_reference

Formula = Callable[..., Tensor]


def define(name: str, *partials: Rule | int | None, reference: Any = None, **options: Any) -> Callable[..., Tensor]:
    FUNCTIONS[name] = Function(reference or getattr(np, name), partials, **options)
    return partial(elementwise, name)


def composite(name: str, formula: Formula, *partials: Rule, slow: bool = False) -> Formula:
    """A function of real numbers whose derivatives come from `partials`, and never see its `formula`.

    The chain rule through an accurate formula need not be accurate: for `x * log(x)` it forms `x * (1 / x)`, which is
    infinite for a subnormal `x`.
    """

    def reference(*arrays: np.ndarray) -> np.ndarray:
        detecting, state.detecting_nan = state.detecting_nan, False  # only the result is the user's concern
        try:
            with recording_into(None), np.errstate(all="ignore"):
                return formula(*map(Tensor, arrays))._data
        finally:
            state.detecting_nan = detecting
            state.refresh()

    like = np.cbrt if len(partials) == 1 else np.hypot
    return define(name, *partials, reference=reference, promotes_like=like, expand=formula, slow=slow)


def in_float64(formula: Formula) -> Formula:
    """For formulas that cancel, or underflow early, in float32."""
    return lambda *xs: cast(formula(*(cast(x, FLOAT64) for x in xs)), xs[0].dtype)


def _by_element(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.vectorize(function, otypes=[np.float64])(x.astype(np.float64))


def _masked_multiply(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(x == 0, x, x * y)


def _masked_in_factor(g: Tensor, x: Tensor, transposed: bool, masked: bool) -> Tensor:
    """Either of `x` and `g` may hold the 0 of a dropped element. A finite `x` stays, for the next derivative."""
    if masked and transposed:
        x = where((g == 0) & ~(abs(x) < math.inf), 0, x)
    return masked_multiply(adjoint(x) if transposed else x, g)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _share(wins: Tensor, ties: Tensor, g: Tensor) -> Tensor:
    return where(wins, g, where(ties, 0.5 * g, 0))


def _refuse_fractions(x: Tensor, y: Tensor) -> list[Tensor]:
    if y.dtype.kind == "i":
        y = checked_nonnegative(y, "power: an integer cannot be raised to {}", "make the base a float, as in 2.0 ** n")
    return [x, y]


def _power_in_base(x: Tensor, y: Tensor) -> Tensor:
    # Where y is 0 the slope is 0 even at x = 0. Only that base is replaced, so mixed derivatives stay right.
    return y * where((y == 0) & (x == 0), 1, x) ** (y - 1)


def _power_in_exponent(x: Tensor, out: Tensor) -> Tensor:
    return log(_unless_zero(x)) * where(x == 0, 0, out)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return maximum(x, y) + log1p(exp(-abs(where(x == y, 0, x - y))))


def _logaddexp_share(x: Tensor, y: Tensor) -> Tensor:
    tied = (x == y) & (abs(x) == math.inf)
    return where(tied & (x < 0), 0, expit(where(tied, 0, x - y)))


def _unless_zero(x: Tensor) -> Tensor:
    return where(x == 0, 1, x)


def _is_complex(x: Tensor) -> bool:
    return x.dtype.kind == "c"


def _from_parts(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), complex_dtype(x.dtype))
    out.real, out.imag = x, y  # x + 1j * y would turn an infinite y into NaN
    return out


def _across_parts(g: Tensor) -> Tensor:
    """Taking the imaginary part, and making one, are each other's transposes."""
    return imag(g) if _is_complex(g) else make_complex(0, g)


def _turn(g: Tensor, x: Tensor, out: Tensor) -> Tensor | None:
    """The derivative of `x / abs(x)`, which only follows the part of `g` at right angles to `x`."""
    if not _is_complex(x):
        return None
    return masked_multiply(imag(masked_multiply(g, conj(out))), 1j * out / _unless_zero(abs(x)))


def _times_i(z: Tensor) -> Tensor:
    """Unlike a product, this keeps the signs of zeros, which choose the side of a branch cut."""
    return make_complex(-imag(z), real(z))


def _one_plus(x: Tensor) -> Tensor:
    """Adding a complex 1 would turn an imaginary part of -0 into 0."""
    return make_complex(1 + real(x), imag(x)) if _is_complex(x) else 1 + x


def _one_minus_square(x: Tensor) -> Tensor:
    # The first form cancels near 1, and the derivative of the second cancels near 0.
    return where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _asin_slope(x: Tensor) -> Tensor:
    if _is_complex(x):
        return 1 / where(abs(x) < 0.5, sqrt(1 - x * x), sqrt(_one_plus(-x)) * sqrt(_one_plus(x)))
    return 1 / sqrt(_one_minus_square(x))


def _atanh_slope(x: Tensor) -> Tensor:
    if _is_complex(x):
        return where(abs(x) < 0.5, 1 / (1 - x * x), 1 / (1 - x) / (1 + x))
    return 1 / _one_minus_square(x)


def _atan_slope(x: Tensor) -> Tensor:
    if _is_complex(x):
        return _atanh_slope(_times_i(x))
    large = abs(x) > 1  # whose square could overflow
    small = where(large, 1 / where(large, x, 1), x)
    square = small * small
    return where(large, square, 1) / (1 + square)


def _over_squared_length(x: Tensor, y: Tensor) -> Tensor:
    """`x / (x**2 + y**2)`, with no square that could overflow or underflow."""
    unit = StopGradient()(maximum(abs(x), abs(y)))
    a, b = x / unit, y / unit
    return where(unit == math.inf, 0, a / (a * a + b * b) / unit)


def _over_length(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`a * b / hypot(x, y)`, or 0 at the origin. Either `a * b` or `b / hypot` alone could leave the range."""
    root = sqrt(_unless_zero(hypot(x, y)))
    return (a / root) * (b / root)


def _direction_cosine(x: Tensor, y: Tensor) -> Tensor:
    # The length itself may overflow, or lose digits as a subnormal.
    size = maximum(abs(x), abs(y))
    a, b = (where(abs(part) == math.inf, sign(part), part / _unless_zero(size)) for part in (x, y))
    return a / _unless_zero(sqrt(a * a + b * b))


def _nextafter(x: Tensor, y: Tensor) -> Tensor:
    # Floats of one sign are ordered as their bits are.
    integer = np.dtype(f"i{x.dtype.itemsize}")
    bits = Bitcast(integer)(x)
    moved = where((x < y) == (x > 0), bits + 1, bits - 1)
    smallest = (Bitcast(integer)(y) & np.iinfo(integer).min) | 1
    stepped = Bitcast(x.dtype)(where(x == 0, smallest, moved))
    return where(x == y, y, where(isnan(x) | isnan(y), x + y, stepped))


add = define("add", 1, 1)
subtract = define("subtract", 1, -1)
multiply = define("multiply", lambda y: y, lambda x: x)
divide = define("divide", lambda y: 1 / y, lambda y, out: -out / y)
negative = define("negative", -1)
power = define("power", _power_in_base, _power_in_exponent, guard=_refuse_fractions)
floor_divide = define("floor_divide", None, None)
remainder = define("remainder", 1, lambda x, y: -(x // y))
fmod = define("fmod", 1, lambda x, y, out: rint((out - x) / y))  # x / y may round up to a whole number
absolute = define("absolute", lambda x: adjoint(sign(x)))
maximum = define(
    "maximum", lambda g, x, y: _share(x > y, x == y, g), lambda g, x, y: _share(y > x, x == y, g), masks=True
)
minimum = define(
    "minimum", lambda g, x, y: _share(x < y, x == y, g), lambda g, x, y: _share(y < x, x == y, g), masks=True
)
copysign = define("copysign", lambda x, y: sign(x) * copysign(1, y), None)
define("where", None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g), masks=True)

# x * y, but 0 wherever x is: the product that keeps the NaN of an unselected branch out of a gradient.
masked_multiply = define(
    "masked_multiply",
    lambda y: y,
    _masked_in_factor,
    reference=_masked_multiply,
    promotes_like=np.multiply,
    masks=True,
)
# The compiler's form of it: `masked_multiply(x, y)` is `x * masked_factor(x, y)`.
define(
    "masked_factor",
    None,
    None,
    reference=lambda x, y: np.where((x == 0) & ~np.isfinite(y), 1, y),
    promotes_like=np.multiply,
)
# The compiler's form of an index that counts from the end if it is negative. The second operand is the length.
define("from_front", None, None, reference=lambda x, y: np.where(x < 0, x + y, x), promotes_like=np.add)
# Formed by the compiler alone, so that an expression rounds the same way wherever it is recomputed.
multiply_add = define("multiply_add", lambda y: y, lambda x: x, 1, reference=lambda x, y, z: x * y + z)

sign = define("sign", _turn)
nextafter = define("nextafter", 1, None, expand=_nextafter)
floor, ceil, trunc, rint = (define(name, None) for name in ("floor", "ceil", "trunc", "rint"))
signbit, invert = define("signbit", None), define("invert", None)
for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    define(_name, None, None)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"):
    define(_name, None, None)

conj = define("conj", lambda g: conj(g), expand=lambda x: None if _is_complex(x) else x)
real = define("real", 1, reference=np.real, promotes_like=np.absolute, expand=lambda x: None if _is_complex(x) else x)
imag = define(
    "imag",
    lambda g, x: _across_parts(g) if _is_complex(x) else None,
    reference=np.imag,
    promotes_like=np.absolute,
    expand=lambda x: None if _is_complex(x) else zeros(type_of(x)),
)
make_complex = define("complex", 1, _across_parts, reference=_from_parts)

sqrt = define("sqrt", lambda out: 0.5 / out)
cbrt = define("cbrt", lambda out: 1 / (3 * out * out))
hypot = define("hypot", lambda x, y: direction_cosine(x, y), lambda x, y: direction_cosine(y, x))
# x / hypot(x, y), whose derivative by the quotient rule would cancel.
direction_cosine = composite(
    "direction_cosine",
    _direction_cosine,
    lambda x, y: _over_length(direction_cosine(y, x), direction_cosine(y, x), x, y),
    lambda x, y, out: _over_length(-out, direction_cosine(y, x), x, y),
)
exp = define("exp", lambda out: out)
exp2 = define("exp2", lambda out: out * math.log(2))
expm1 = define("expm1", lambda x: exp(x))
log = define("log", lambda x: 1 / x)
log2 = define("log2", lambda x: (1 / math.log(2)) / x)
log10 = define("log10", lambda x: (1 / math.log(10)) / x)
log1p = define("log1p", lambda x: 1 / (1 + x))
logaddexp = define(
    "logaddexp", lambda x, y: _logaddexp_share(x, y), lambda x, y: _logaddexp_share(y, x), expand=_logaddexp
)
sigmoid = define("sigmoid", lambda out: out * (1 - out), reference=_sigmoid, promotes_like=np.cbrt)
# The same function. Its slope costs a second exponential, and keeps its digits where the function is near 1.
expit = define("expit", lambda x, out: out * expit(-x), reference=_sigmoid, promotes_like=np.cbrt, expand=sigmoid)

sin = define("sin", lambda x: cos(x))
cos = define("cos", lambda x: -sin(x))
tan = define("tan", lambda out: 1 + out * out)
asin = define("asin", _asin_slope)
acos = define("acos", lambda x: -_asin_slope(x))
atan = define("atan", _atan_slope)
atan2 = define("atan2", lambda x, y: _over_squared_length(y, x), lambda x, y: -_over_squared_length(x, y))
sinh = define("sinh", lambda x: cosh(x))
cosh = define("cosh", lambda x: sinh(x))
tanh = define("tanh", lambda out: 1 - out * out)
asinh = define("asinh", lambda x: _asin_slope(_times_i(x)) if _is_complex(x) else 1 / hypot(x, 1))
acosh = define("acosh", lambda x: 1 / (sqrt(x - 1) * sqrt(_one_plus(x))))
atanh = define("atanh", _atanh_slope)

_SPECIAL: dict[str, Any] = {"promotes_like": np.cbrt, "slow": True}
erf = define("erf", lambda x: 2 / math.sqrt(math.pi) * exp(-x * x), reference=_by_element(math.erf), **_SPECIAL)
erfc = define("erfc", lambda x: -2 / math.sqrt(math.pi) * exp(-x * x), reference=_by_element(math.erfc), **_SPECIAL)
gammaln = define("gammaln", lambda x: digamma(x), reference=gammaln_reference, **_SPECIAL)
digamma = define("digamma", lambda x: Polygamma(1)(x), reference=digamma_reference, **_SPECIAL)


def adjoint(x: Tensor) -> Tensor:
    """The conjugate, which adds no op for a real tensor."""
    return conj(x) if _is_complex(x) else x


def isnan(x: Tensor) -> Tensor:
    return x != x
