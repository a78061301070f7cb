"""Elementwise functions of floats and complex numbers: their parts, their spacing, and NumPy's other spellings."""

import math
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import in_numpy, integers, tensor
from cotan._array.dispatch import with_ufunc_methods
from cotan._array.views import unread
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir.dtypes import FLOAT64, INT32, INT64
from cotan._ir.errors import DTypeError, TraceError
from cotan._ops.elementwise import Bitcast, cast, computes_in, convert, result_dtype

around, degrees, fix, radians = xp.round, xp.rad2deg, xp.trunc, xp.deg2rad

_BIAS, _FRACTION_BITS = 1023, 52  # of a float64


def _real_floats(x: Any, context: str) -> Tensor:
    """In the dtype of a ufunc that has only real float loops."""
    if result_dtype(x).kind == "c":
        raise DTypeError(f"{context}: is not defined for complex numbers", hint="take ct.real or ct.abs first")
    return tensor(convert(x, computes_in("cbrt", x)))


def fabs(x: Any, /) -> Tensor:
    """`abs(x)`, as floats."""
    return xp.absolute(_real_floats(x, "fabs"))


@with_ufunc_methods
def float_power(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`, in float64 at least."""
    return xp.power(xp.multiply(x1, np.float64(1)), x2)


@with_ufunc_methods
def ldexp(x1: Any, x2: Any, /) -> Tensor:
    """`x1 * 2**x2`, for integers `x2`, rounded once."""
    x, rest = _real_floats(x1, "ldexp"), integers(x2, "ldexp")
    if (found := in_numpy(np.ldexp, x, rest)) is not None:
        return found
    # The power may be out of range where the product is not. Its largest factor goes last, and alone can round.
    factors, scaled = [], cast(x, FLOAT64)
    for _ in range(3):
        exponent = xp.clip(rest, 1 - _BIAS, _BIAS)
        factors.append(Bitcast(FLOAT64)((exponent + _BIAS) << _FRACTION_BITS))
        rest = rest - exponent
    for factor in reversed(factors):
        scaled = scaled * factor
    return cast(scaled, x.dtype)


def frexp(x: Any, /) -> tuple[Tensor, Tensor]:
    """A mantissa, whose magnitude is from 0.5 up to 1, and the power of 2 that gives `x` back."""
    x = _real_floats(x, "frexp")
    if (found := in_numpy(np.frexp, x)) is not None:
        return found[0], xp.where(xp.isfinite(x), found[1], 0)  # C leaves that exponent open, and Windows has -1
    size = abs(cast(x, FLOAT64))
    lift = xp.where(size < 1, 64, 0)  # which makes a subnormal normal
    field = Bitcast(INT64)(ldexp(size, lift)) >> _FRACTION_BITS
    exponent = xp.where((size > 0) & (size < math.inf), field - lift - (_BIAS - 1), 0)
    return ldexp(x, -exponent), cast(exponent, INT32)


def modf(x: Any, /) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, each with the sign of `x`."""
    x = _real_floats(x, "modf")
    sign = xp.copysign(1, x)
    size = xp.where(xp.isinf(x), 0, sign * x)
    return sign * (size - xp.trunc(size)), xp.trunc(x)


def spacing(x: Any, /) -> Tensor:
    """The step from `x` to the next float away from 0."""
    x = _real_floats(x, "spacing")
    return xp.nextafter(x, cast(xp.where(x < 0, -math.inf, math.inf), x.dtype)) - x


def iscomplex(x: Any, /) -> Tensor:
    """Whether each element has an imaginary part other than 0."""
    return xp.imag(x) != 0


def isreal(x: Any, /) -> Tensor:
    """Whether the imaginary part of each element is 0."""
    return xp.imag(x) == 0


def iscomplexobj(x: Any, /) -> bool:
    """Whether the dtype is complex."""
    return result_dtype(unread(x)).kind == "c"


def isrealobj(x: Any, /) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def real_if_close(x: Any, /, tol: float = 100) -> Tensor:
    """The real part if every imaginary part is below `tol`, which above 1 counts in epsilons. Otherwise `x`.

    A traced complex tensor raises `TraceError`, as the result's dtype depends on its values.
    """
    x = tensor(x)
    if x.dtype.kind != "c":
        return x
    if not is_concrete(x):
        problem = f"real_if_close: the result's dtype depends on the values of the traced {type_of(x)}"
        raise TraceError(problem, hint="take ct.real")
    return xp.real(x) if xp.all(abs(xp.imag(x)) < (tol * xp.finfo(x).eps if tol > 1 else tol)) else x


def array_equiv(a1: Any, a2: Any) -> Tensor:
    """Whether the shapes broadcast and all the elements are equal."""
    a, b = tensor(a1), tensor(a2)
    pairs = zip(shape_of(a)[::-1], shape_of(b)[::-1])
    if any(1 not in pair and decide_equal(*pair) is False for pair in pairs):
        return tensor(False)
    return xp.all(a == b)
