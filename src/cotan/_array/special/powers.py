"""`exprel`, and the Box-Cox transforms that are made of it."""

import math

from cotan._array.special.ufunc import ufunc, wide_ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import composite, copysign, exp, expm1, log, log1p
from cotan._ops.polynomials import horner

# The derivatives of `expm1(x) / x` cancel for `abs(x) < 1`, and those of its series do not.
_EXPREL = [1 / math.factorial(k + 1) for k in range(20)]
_EXPREL_SLOPE = [k * coefficient for k, coefficient in enumerate(_EXPREL)][1:]
_HUGE = 50  # from here on `expm1` is `exp`, which may overflow before the quotient does


def _expm1_over(x: Tensor, divisor: Tensor) -> Tensor:
    huge = x > _HUGE
    size = exp(where(huge, x, 0) - log(abs(where(huge, divisor, 1))))
    return where(huge, copysign(size, divisor), expm1(where(huge, 0, x)) / divisor)


@ufunc
def exprel(x: Tensor, /) -> Tensor:
    """`expm1(x) / x`."""
    near = abs(x) < 1
    small, large = where(near, x, 0), where(near | (x == math.inf), 1, x)
    return where(near, horner(_EXPREL, small), where(x == math.inf, x, _expm1_over(large, large)))


def _box_cox(logarithm: Tensor, power: Tensor) -> Tensor:
    exponent = where(power == 0, 0, logarithm) * power
    return where(abs(exponent) < 1, logarithm * horner(_EXPREL, exponent), _expm1_over(exponent, power))


def _box_cox_in_power(logarithm: Tensor, power: Tensor) -> Tensor:
    exponent = logarithm * power
    near = abs(exponent) < 1
    series = logarithm * logarithm * horner(_EXPREL_SLOPE, where(near, exponent, 0))
    divisor, half = where(near, 1, power), exp(exponent / 2)
    rising = where(half == 0, 0, logarithm - 1 / divisor) / divisor * half * half
    return where(near, series, rising + 1 / divisor / divisor)


def _box_cox_in_base(x: Tensor, y: Tensor) -> Tensor:
    return where(x < 0, math.nan, x ** (y - 1))


_boxcox = composite(
    "boxcox", lambda x, y: _box_cox(log(x), y), _box_cox_in_base, lambda x, y: _box_cox_in_power(log(x), y)
)
_boxcox1p = composite(
    "boxcox1p",
    lambda x, y: _box_cox(log1p(x), y),
    lambda x, y: exp((y - 1) * log1p(where((x == -1) & (y == 1), 0, x))),
    lambda x, y: _box_cox_in_power(log1p(x), y),
)


@ufunc
def boxcox(x: Tensor, lmbda: Tensor, /) -> Tensor:
    """`(x**lmbda - 1) / lmbda`, which is `log(x)` at `lmbda = 0`."""
    return _boxcox(x, lmbda)


@ufunc
def boxcox1p(x: Tensor, lmbda: Tensor, /) -> Tensor:
    """`boxcox(1 + x, lmbda)`."""
    return _boxcox1p(x, lmbda)


def log1p_over(x: Tensor, rate: Tensor) -> Tensor:
    """`log1p(rate * x) / rate`, which is smooth through `rate = 0`."""
    product = where(rate == 0, where(abs(x) < math.inf, x, 0), x) * rate
    near = abs(product) < 0.4
    small, divisor = where(near, product, 0), where(near, 1, rate)
    ratio = small / (2 + small)  # the logarithm is 2 atanh(ratio)
    series = x * (horner([2 / odd for odd in range(1, 33, 2)], ratio * ratio) / (2 + small))
    overflows = product == math.inf
    logarithm = where(overflows, log(abs(where(overflows, x, 1))) + log(abs(divisor)), log1p(where(near, 0, product)))
    return where(near, series, logarithm / divisor)


@wide_ufunc
def inv_boxcox(y: Tensor, lmbda: Tensor, /) -> Tensor:
    """The `x` for which `boxcox(x, lmbda)` is `y`."""
    return exp(log1p_over(y, lmbda))


@wide_ufunc
def inv_boxcox1p(y: Tensor, lmbda: Tensor, /) -> Tensor:
    """The `x` for which `boxcox1p(x, lmbda)` is `y`."""
    return expm1(log1p_over(y, lmbda))
