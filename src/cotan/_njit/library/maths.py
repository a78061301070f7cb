"""Python's numbers, `math` and `cmath`. They compute in double precision, and floats give NaN where CPython raises."""

import cmath
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import COMPLEX128, FLOAT64, INT64, DType
from cotan._njit.flow.iteration import unpacked
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.registry import attribute, implements, method
from cotan._njit.library import prelude
from cotan._njit.library.support import as_python, interpreted, scalar
from cotan._njit.values import numbers
from cotan._njit.values.errors import fail, natively
from cotan._njit.values.numbers import NUMBERS, as_int, dtype_of, is_weak, traced
from cotan._njit.values.objects import is_constant
from cotan._numpy import floats
from cotan._ops.creation import weak
from cotan._ops.elementwise import cast, convert, elementwise


@implements(float)
def _float(x: Any = 0.0) -> Any:
    if is_constant(x := scalar(x)):
        return natively(float, x)
    if dtype_of(x).kind == "c" and is_weak(x):
        fail(TypeError, "float() argument must be a string or a real number, not 'complex'")
    return as_python(x, FLOAT64)


@implements(int)
def _int(x: Any = 0, *base: Any) -> Any:
    if is_constant(x := scalar(x)):
        return natively(int, x, *base)
    if dtype_of(x).kind not in "iub":
        numbers.check_integral(x)
    return x if isinstance(x, Dim) else as_python(x, INT64)


@implements(bool)
def _bool(x: Any = False) -> Any:
    return weak(holds) if isinstance(holds := operators.truth(x), Tensor) else holds


@implements(complex)
def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    if is_constant((real, imag)):
        return natively(complex, real, *([] if imag is None else [imag]))
    if imag is None:
        return as_python(scalar(real), COMPLEX128)
    if "c" in (dtype_of(real).kind, dtype_of(imag).kind):
        return as_python(real, COMPLEX128) + 1j * as_python(imag, COMPLEX128)
    return weak(elementwise("complex", _float(real), _float(imag)))


@implements(round)
def _round(x: Any, ndigits: Any = None) -> Any:
    if is_constant((x := scalar(x), ndigits)):
        return natively(round, x, ndigits)
    if ndigits is None:
        return _int(xp.round(x) if dtype_of(x).kind == "f" else x)
    if is_weak(x) and dtype_of(x) == FLOAT64:
        return weak(_decimal_round(traced(x), traced(as_int(ndigits))))
    result = xp.round(traced(x), operator.index(ndigits))
    return weak(result) if is_weak(x) else result


def _decimal_round(x: Tensor, digits: Tensor) -> Tensor:
    """Python rounds the exact value, so a product that only rounded to a tie is no tie."""
    scale, is_fine, fused = xp.rint(xp.power(10.0, abs(digits))), digits >= 0, partial(elementwise, "multiply_add")
    scaled = xp.where(is_fine, x * scale, x / scale)
    lost = xp.where(is_fine, fused(x, scale, -scaled), -fused(scaled, scale, -x))
    is_false_tie = (abs(scaled - xp.trunc(scaled)) == 0.5) & (lost != 0)
    whole = xp.where(is_false_tie, scaled + 0.5 * xp.sign(lost), xp.rint(scaled))
    return xp.where(abs(scaled) < 2.0**52, xp.where(is_fine, whole / scale, whole * scale), x)


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None and is_constant((base, exp, mod)):
        return natively(pow, base, exp, mod)
    return operators.binary("pow", base, exp) if mod is None else interpreted(prelude.modular_power)(base, exp, mod)


def _on_doubles(original: Any, dtype: DType, formula: Callable[..., Any], *args: Any) -> Any:
    if is_constant(args):
        with suppress(ArithmeticError, ValueError, TypeError):  # the formula gives NumPy's infinity or NaN
            return original(*args)
    values = [scalar(x) for x in args]
    if not all(isinstance(x, NUMBERS) and (dtype.kind == "c" or dtype_of(x).kind != "c") for x in values):
        fail(TypeError, "must be real number")
    result = formula(*(convert(numbers.plain(x), dtype) for x in values))
    return tuple(map(weak, result)) if isinstance(result, tuple) else weak(result)


def _logarithm(x: Tensor, base: Tensor | None = None) -> Tensor:
    return xp.log(x) if base is None else xp.log(x) / xp.log(base)


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = floats.frexp(x)
    return mantissa, cast(exponent, INT64)


def _gamma(x: Tensor) -> Tensor:
    from cotan._array.special.gamma import gamma

    return gamma(x)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    size = abs(y)
    rest = xp.fmod(abs(x), 2 * size)
    nearest = xp.where(2 * rest <= size, rest, xp.where(2 * (rest - size) < size, rest - size, rest - 2 * size))
    return xp.copysign(1.0, x) * nearest


_SHARED = {
    name: getattr(xp, name)
    for name in ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "isfinite", "isinf", "isnan",
                 "log10", "sin", "sinh", "sqrt", "tan", "tanh"]
} | {"log": _logarithm}  # fmt: skip
_REAL: dict[str, Any] = _SHARED | {
    **{name: getattr(xp, name) for name in ("atan2", "cbrt", "copysign", "erf", "erfc", "exp2", "expm1", "fmod")},
    **{name: getattr(xp, name) for name in ("log1p", "log2", "nextafter")},
    "degrees": xp.rad2deg,
    "fabs": xp.abs,
    "fma": partial(elementwise, "multiply_add"),
    "gamma": _gamma,
    "hypot": lambda x, *others: reduce(xp.hypot, others, abs(x)),
    "ldexp": lambda x, exponent: floats.ldexp(x, cast(xp.clip(exponent, -4000, 4000), INT64)),
    "lgamma": xp.gammaln,
    "modf": floats.modf,
    "radians": xp.deg2rad,
    "remainder": _remainder,
}
_COMPLEX: dict[str, Any] = _SHARED | {
    "phase": xp.angle,
    "polar": lambda z: (abs(z), xp.angle(z)),
    "rect": lambda r, phi: elementwise("complex", r.real * xp.cos(phi.real), r.real * xp.sin(phi.real)),
}
for _module, _dtype, _table in ((math, FLOAT64, _REAL), (cmath, COMPLEX128, _COMPLEX)):
    for _name, _formula in _table.items():
        if _original := getattr(_module, _name, None):
            implements(_original)(partial(_on_doubles, _original, _dtype, _formula))


@implements(math.pow)
def _float_power(x: Any, y: Any) -> Any:
    return _on_doubles(math.pow, FLOAT64, lambda a, b: a ** (y if type(y) in (int, float) else b), x, y)


def _rounded(name: str, x: Any) -> Any:
    if is_constant(x := scalar(x)):
        return natively(getattr(math, name), x)
    return _int(getattr(xp, name)(x) if dtype_of(x).kind == "f" else x)


def _on_integers(original: Any, function: Any, *args: Any) -> Any:
    if is_constant(args):
        return natively(original, *args)
    whole = [as_int(x) for x in args]
    return interpreted(function)(*whole) if len(whole) <= 2 else reduce(interpreted(function), whole)


for _name in ("ceil", "floor", "trunc"):
    implements(getattr(math, _name))(partial(_rounded, _name))
for _original, _function in [
    (math.comb, prelude.binomial_coefficient),
    (math.factorial, prelude.factorial),
    (math.gcd, prelude.greatest_common_divisor),
    (math.isqrt, prelude.integer_root),
    (math.lcm, prelude.least_common_multiple),
]:
    implements(_original)(partial(_on_integers, _original, _function))
implements(math.frexp)(partial(_on_doubles, math.frexp, FLOAT64, _frexp))
implements(math.fsum)(interpreted(prelude.compensated_total))
implements(math.isclose)(interpreted(prelude.is_close))
implements(math.prod)(interpreted(prelude.product))


@implements(math.dist)
def _dist(p: Any, q: Any) -> Any:
    first = unpacked(p)
    gaps = [operators.binary("sub", a, b) for a, b in zip(first, unpacked(q, len(first)))]
    return _on_doubles(math.hypot, FLOAT64, _REAL["hypot"], *gaps)


def _part(name: str, x: Any) -> Any:
    if is_constant(x):
        return x.conjugate() if name == "conj" else getattr(x, name)
    result = getattr(xp, name)(traced(x))
    return weak(result) if is_weak(x) else result


attribute("number", "real")(partial(_part, "real"))
attribute("number", "imag")(partial(_part, "imag"))
method("number", "conjugate", "conj")(partial(_part, "conj"))
method("number", "is_integer")(lambda x: weak(xp.isfinite(x) & (xp.floor(x) == x)))
method("number", "bit_length")(interpreted(prelude.bit_length))
