"""The tails of the normal distribution, and its quantiles."""

import math
from collections.abc import Sequence

from cotan._array.special.ufunc import ufunc, wide_ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import composite, copysign, erfc, exp, expm1, in_float64, log, log1p, minimum, sqrt
from cotan._ops.polynomials import horner
from cotan._special.coefficients import ERFCX, ERFINV, NORMAL_QUANTILE

LOG_ROOT_TAU = math.log(math.tau) / 2
_ROOT_TWO, _HALF_ROOT_PI = math.sqrt(2), math.sqrt(math.pi) / 2
_FAR, _LEVELS = 3, 16  # from here on, so many levels of the continued fraction settle two derivatives


def _fitted(fit: tuple[float, float, Sequence[float]], x: Tensor) -> Tensor:
    """The even and the odd powers are two chains, which run side by side."""
    centre, scale, coefficients = fit
    t = (x - centre) * scale
    square = t * t
    return horner(coefficients[::2], square) + t * horner(coefficients[1::2], square)


def _positive_erfcx(x: Tensor) -> Tensor:
    finite = minimum(x, 1e300)
    return where(x < 1e-9, 1 - x / _HALF_ROOT_PI, _fitted(ERFCX, finite / (finite + 4)) * 0.5 / (x + 0.5))


def _any_erfcx(x: Tensor) -> Tensor:
    positive = _positive_erfcx(abs(x))
    return where(x < 0, 2 * exp(x * x) - positive, positive)


def _erfcx_slope(x: Tensor, out: Tensor) -> Tensor:
    """`2 x out - 2 / sqrt(pi)`, which far out cancels on paper in the even part of Laplace's continued fraction."""
    far = x > _FAR
    step = (1 / where(far, x, _FAR)) ** 2
    square = step * step
    rest = (2 * _LEVELS + 0.5) * step
    for k in range(_LEVELS, 0, -1):
        rest = (2 * k - 1.5) * step - k * (k - 0.5) * square / (1 + rest)
    return where(far, rest / (1 + rest) / -_HALF_ROOT_PI, 2 * where(far, 0, x) * out - 1 / _HALF_ROOT_PI)


_erfcx = composite("erfcx", _any_erfcx, _erfcx_slope)


def _any_log_ndtr(x: Tensor) -> Tensor:
    scaled, exponent = _positive_erfcx(abs(x) / _ROOT_TWO) / 2, x * (x / -2)
    return where(x < 0, log(scaled) + exponent, log1p(-scaled * exp(exponent)))


def _log_ndtr_slope(x: Tensor, out: Tensor) -> Tensor:
    negative = x < 0
    lower = math.sqrt(2 / math.pi) / _erfcx(where(negative, x, 0) / -_ROOT_TWO)
    return where(negative, lower, exp(where(negative, 0, x * (x / -2) - out) - LOG_ROOT_TAU))


_log_ndtr = composite("log_ndtr", _any_log_ndtr, _log_ndtr_slope)


def _quantile(centred: Tensor, log_tail: Tensor) -> Tensor:
    """The `x` with `2 ndtr(x) - 1 = centred`, given the logarithm of the smaller tail too."""
    radius = _ROOT_TWO * sqrt(-log_tail)
    z = radius - _fitted(NORMAL_QUANTILE, 1 / sqrt(radius))
    # One step of Halley's method on log_ndtr(-z), whose slope is -1 / mills.
    scaled = _positive_erfcx(z / _ROOT_TWO) / 2
    mills = scaled * math.sqrt(math.tau)
    step = ((log(scaled) - z * (z / 2)) - log_tail) * mills
    z = where(radius < math.inf, z + step / (1 + step * minimum(1 / mills - z, 1 / z) / 2), radius)
    return where(abs(centred) <= 0.5, _ROOT_TWO * centred * _fitted(ERFINV, centred * centred), copysign(z, centred))


def _any_erfinv(y: Tensor) -> Tensor:
    outer = _quantile(copysign(1, y), log((1 - abs(y)) / 2)) / _ROOT_TWO
    return where(abs(y) <= 0.5, y * _fitted(ERFINV, y * y), outer)


def _any_ndtri_exp(y: Tensor) -> Tensor:
    centred = expm1(y + math.log(2))
    return _quantile(centred, where(centred < 0, y, log(-expm1(y))))


_erfinv = composite("erfinv", in_float64(_any_erfinv), lambda out: exp(out * out) * _HALF_ROOT_PI)
_ndtri = composite(
    "ndtri",
    in_float64(lambda p: _quantile(2 * p - 1, log(minimum(p, 1 - p)))),
    lambda out: exp(out * out / 2 + LOG_ROOT_TAU),
)
_ndtri_exp = composite("ndtri_exp", _any_ndtri_exp, lambda out: math.sqrt(math.pi / 2) * _erfcx(out / -_ROOT_TWO))


@wide_ufunc
def erfcx(x: Tensor, /) -> Tensor:
    """`exp(x**2) * erfc(x)`."""
    return _erfcx(x)


@ufunc
def erfinv(y: Tensor, /) -> Tensor:
    """The inverse of `erf`."""
    return _erfinv(y)


@wide_ufunc
def erfcinv(y: Tensor, /) -> Tensor:
    """The inverse of `erfc`."""
    return _ndtri(y / 2) / -_ROOT_TWO + 0.0


@ufunc
def ndtr(x: Tensor, /) -> Tensor:
    """The distribution function of the standard normal distribution."""
    return erfc(-x / _ROOT_TWO) / 2


@wide_ufunc
def log_ndtr(x: Tensor, /) -> Tensor:
    """`log(ndtr(x))`."""
    return _log_ndtr(x)


@ufunc
def ndtri(p: Tensor, /) -> Tensor:
    """The inverse of `ndtr`."""
    return _ndtri(p)


@wide_ufunc
def ndtri_exp(y: Tensor, /) -> Tensor:
    """The inverse of `log_ndtr`."""
    return _ndtri_exp(y)
