"""Elementwise functions of complex numbers, on their real and imaginary parts.

They keep the sign of a zero on a branch cut, do not overflow before their result does, and give C99's values at
infinity and NaN (Annex G), as NumPy does.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._ops import functions as real
from cotan._ops.checks import broadcast_shapes
from cotan._ops.elementwise import where
from cotan._ops.movement import broadcast_to

Parts = tuple[Tensor, Tensor]
INF, NAN = math.inf, math.nan


def _limits(x: Tensor) -> Any:
    return np.finfo(x.dtype)


def _choose(condition: Tensor, a: tuple[Any, Any], b: tuple[Any, Any]) -> Parts:
    return where(condition, a[0], b[0]), where(condition, a[1], b[1])


def _each(function: Callable[..., Tensor]) -> Callable[..., Parts]:
    return lambda *zs: (function(*[z[0] for z in zs]), function(*[z[1] for z in zs]))


def _from_parts(x: Tensor, y: Tensor) -> Parts:
    shape = broadcast_shapes([shape_of(x), shape_of(y)], "complex")
    return broadcast_to(x, shape), broadcast_to(y, shape)


def _times(z: Parts, factor: Any) -> Parts:
    return z[0] * factor, z[1] * factor


def is_zero(z: Parts) -> Tensor:
    return (z[0] == 0) & (z[1] == 0)


def _is_nan(z: Parts) -> Tensor:
    return real.isnan(z[0]) | real.isnan(z[1])


def _is_unbounded(x: Tensor) -> Tensor:
    """Infinite or NaN."""
    return ~(abs(x) < INF)


add = _each(real.add)


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which never squares the divisor."""
    (a, b), (c, d) = z, w
    wide = abs(c) >= abs(d)
    large, small = _choose(wide, (c, d), (d, c))
    ratio = where(is_zero(w), 0, small / large)
    scale = 1 / where(is_zero(w), 0, large + small * ratio)
    quotient = _choose(wide, (a + b * ratio, b - a * ratio), (a * ratio + b, b * ratio - a))
    return _times(_choose(is_zero(w), z, quotient), scale)


def _equal(z: Parts, w: Parts) -> Tensor:
    return (z[0] == w[0]) & (z[1] == w[1])


def _precedes(z: Parts, w: Parts, on_ties: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """NumPy's order: by the real parts, then by the imaginary ones."""
    return ((z[0] < w[0]) & (z[1] == z[1]) & (w[1] == w[1])) | ((z[0] == w[0]) & on_ties(z[1], w[1]))


def _less(z: Parts, w: Parts) -> Tensor:
    return _precedes(z, w, lambda x, y: x < y)


def _less_equal(z: Parts, w: Parts) -> Tensor:
    return _precedes(z, w, lambda x, y: x <= y)


def _sign(z: Parts) -> Parts:
    (x, y), size = z, real.hypot(*z)
    along_x = _choose(abs(y) == INF, (x - x, x - x), (real.copysign(1, x), 0))
    infinite = _choose(abs(x) == INF, along_x, (0, real.copysign(1, y)))
    return _choose(size == INF, infinite, _choose(size == 0, (size, size), (x / size, y / size)))


def _rescaled(z: Parts) -> tuple[Parts, Tensor, Tensor]:
    """`z` times a power of 4 that keeps its modulus clear of overflow and subnormals, and which way that went."""
    limits, size = _limits(z[0]), real.maximum(abs(z[0]), abs(z[1]))
    huge, tiny = size > float(limits.max) / 4, size < float(limits.tiny) * 4
    return _choose(huge, _times(z, 0.25), _choose(tiny, _times(z, 4.0**30), z)), huge, tiny


def _sqrt(z: Parts) -> Parts:
    (x, y), ((a, b), huge, tiny) = z, _rescaled(z)
    root = real.sqrt(0.5 * (abs(a) + real.hypot(a, b)))
    large = where(huge, 2 * root, where(tiny, 2.0**-30 * root, root))
    small = where(large == 0, 0, abs(y) / (2 * large))
    first, second = _choose(abs(y) == INF, (abs(y), y), _choose(x >= 0, (large, small), (small, large)))
    first = where(x == INF, x, first)
    return first, real.copysign(where(x == -INF, INF, second), y)


def _log(z: Parts) -> Parts:
    (x, y), (scaled, huge, tiny) = z, _rescaled(z)
    size = real.hypot(*scaled)
    far = real.log(size)
    far = where(huge, far + math.log(4), where(tiny, far - 30 * math.log(4), far))
    large, small = real.maximum(abs(x), abs(y)), real.minimum(abs(x), abs(y))
    near = 0.5 * real.log1p((large - 1) * (large + 1) + small * small)
    return where((size > 0.71) & (size < 1.73), near, far), real.atan2(y, x)


def _overflow_threshold(x: Tensor) -> float:
    return math.floor(math.log(_limits(x).max))


def _exp(z: Parts) -> Parts:
    x, y = z
    huge = x > _overflow_threshold(x)
    first = real.exp(where(huge, 0.5 * x, x))
    a, b = _times(_times((real.cos(y), real.sin(y)), first), where(huge, first, 1))
    return _choose((abs(x) == INF) & _is_unbounded(y), (first, first * 0), (a, where(y == 0, y, b)))


def _expm1(z: Parts) -> Parts:
    x, y = z
    half = real.sin(0.5 * y)
    return real.expm1(x) * real.cos(y) - 2 * half * half, real.exp(x) * real.sin(y)


def _hyperbolic(x: Tensor, of_sinh: Tensor, of_cosh: Tensor) -> Parts:
    """`sinh(x) * of_sinh` and `cosh(x) * of_cosh`, for factors of at most 1."""
    huge, half = abs(x) > _overflow_threshold(x), real.exp(0.5 * abs(x))
    firsts = _choose(huge, (real.copysign(0.5 * half, x), 0.5 * half), (real.sinh(x), real.cosh(x)))
    return _times((firsts[0] * of_sinh, firsts[1] * of_cosh), where(huge, half, 1))


def _sinh(z: Parts) -> Parts:
    x, y = z
    a, b = _hyperbolic(x, real.cos(y), real.sin(y))
    return where(((x == 0) | (abs(x) == INF)) & _is_unbounded(y), x, a), where(y == 0, y, b)


def _cosh(z: Parts) -> Parts:
    x, y = z
    b, a = _hyperbolic(x, real.sin(y), real.cos(y))
    b = where((x == 0) & _is_unbounded(y), x, where(y == 0, y * real.copysign(1, x), b))
    return where((abs(x) == INF) & _is_unbounded(y), INF, a), b


def _tanh(z: Parts) -> Parts:
    """Kahan's formula, from "Branch cuts for complex elementary functions" (1987)."""
    x, y = z
    t, s = real.tan(y), real.sinh(x)
    beta = 1 + t * t
    divisor = 1 + beta * s * s
    near = beta * real.sqrt(1 + s * s) * s / divisor, t / divisor
    far = real.copysign(1, x), 4 * t / beta * real.exp(-2 * abs(x))
    a, b = _choose(abs(x) > 0.6 * -math.log(_limits(x).eps), far, near)
    undefined = _choose(abs(x) == INF, (far[0], 0 * far[0]), (where(x == 0, x, NAN), NAN))
    return _choose(_is_unbounded(y), undefined, (a, where(y == 0, y, b)))


def _rotated(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """`-i f(i z)`: the circular function that goes with an odd hyperbolic one."""

    def circular(z: Parts) -> Parts:
        a, b = function((-z[1], z[0]))
        return b, -a

    return circular


def _power(z: Parts, w: Parts) -> Parts:
    general = _exp(multiply(w, _log(z)))
    of_zero = _choose(w[0] > 0, (abs(z[0]), abs(z[0])), (NAN, NAN))
    return _choose(is_zero(w), (1, 0), _choose(is_zero(z), of_zero, general))


# The inverse circular and hyperbolic functions are left to NumPy.
COMPLEX_FUNCTIONS: dict[str, Callable[..., Parts | Tensor]] = {
    "complex": _from_parts,
    "real": lambda z: z[0],
    "imag": lambda z: z[1],
    "conj": lambda z: (z[0], -z[1]),
    "where": _choose,
    "add": add,
    "subtract": _each(real.subtract),
    "negative": _each(real.negative),
    "rint": _each(real.rint),
    "multiply": multiply,
    "multiply_add": lambda x, y, z: add(multiply(x, y), z),
    "masked_multiply": lambda z, w: _choose(is_zero(z), z, multiply(z, w)),
    "divide": _divide,
    "power": _power,
    "absolute": lambda z: real.hypot(*z),
    "sign": _sign,
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda z, w: _less(w, z),
    "greater_equal": lambda z, w: _less_equal(w, z),
    "maximum": lambda z, w: _choose(_is_nan(z) | _less_equal(w, z), z, w),
    "minimum": lambda z, w: _choose(_is_nan(z) | _less_equal(z, w), z, w),
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(_times(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _times(_log(z), 1 / math.log(2)),
    "log10": lambda z: _times(_log(z), 1 / math.log(10)),
    "log1p": lambda z: _log((z[0] + 1, z[1])),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda z: _cosh((-z[1], z[0])),
    "tan": _rotated(_tanh),
}
