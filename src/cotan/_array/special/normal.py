"""The tails of the normal distribution, and its quantiles."""

import math

from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import composite, copysign, erf, erfc, exp, in_float64, log, log1p, minimum, sqrt

LOG_ROOT_TAU = math.log(math.tau) / 2
_ROOT_TWO, _HALF_ROOT_PI = math.sqrt(2), math.sqrt(math.pi) / 2
_FAR, _LEVELS = 3, 16  # from here on, so many levels of the continued fraction settle two derivatives too


def ndtr(x: Tensor) -> Tensor:
    return erfc(-x / _ROOT_TWO) / 2


def _tail_ratio(x: Tensor) -> Tensor:
    """`erfcx(x) * x * sqrt(pi)`, by the even part of Laplace's continued fraction."""
    step = (1 / x) ** 2
    square = step * step
    denominator = 1 + (2 * _LEVELS + 0.5) * step
    for k in range(_LEVELS, 0, -1):
        denominator = 1 + (2 * k - 1.5) * step - k * (k - 0.5) * square / denominator
    return 1 / denominator


def erfcx(x: Tensor) -> Tensor:
    far = x > _FAR
    distance, near = where(far, x, _FAR), where(far, 0, x)
    return where(far, _tail_ratio(distance) / math.sqrt(math.pi) / distance, exp(near**2) * erfc(near))


def log_ndtr(x: Tensor) -> Tensor:
    far, negative = x < -_FAR * _ROOT_TWO, x < 0
    distance, near = where(far, -x, _FAR), where(far, 0, x)
    tail = ndtr(where(negative, near, -near))
    asymptote = log(_tail_ratio(distance / _ROOT_TWO)) - log(distance) - distance * (distance / 2) - LOG_ROOT_TAU
    return where(far, asymptote, where(negative, log(where(negative, tail, 1)), log1p(-tail)))


def _lower_quantile(p: Tensor) -> Tensor:
    """The normal quantile of `p <= 1/2`, by Halley's method on `log_ndtr`."""
    target = log(p)
    x = math.sqrt(2 * math.log(2)) - sqrt(-2 * target)
    for _ in range(3):
        value = log_ndtr(x)
        slope = exp(-(value + x * x / 2 + LOG_ROOT_TAU))
        step = (value - target) / slope
        x = x - step / (1 + step * (x + slope) / 2)
    return where(p == 0, -math.inf, x)


def _erf_root(y: Tensor, tail: Tensor) -> Tensor:
    """The `x` with `erf(x) = y`, given `tail = (1 - abs(y)) / 2` too."""
    x = where(abs(y) < 1e-4, y * _HALF_ROOT_PI, copysign(_lower_quantile(tail) / _ROOT_TWO, y))
    return where(abs(y) < 0.5, x - (erf(x) - y) * exp(x * x) * _HALF_ROOT_PI, x)


erfinv = composite(
    "erfinv", in_float64(lambda y: _erf_root(y, (1 - abs(y)) / 2)), lambda out: exp(out * out) * _HALF_ROOT_PI
)
ndtri = composite(
    "ndtri",
    in_float64(lambda p: _erf_root(2 * p - 1, minimum(p, 1 - p)) * _ROOT_TWO),
    lambda out: exp(out * out / 2 + LOG_ROOT_TAU),
)
