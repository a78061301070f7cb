"""Logarithms of the gamma function and of its ratios, with the large terms cancelled on paper."""

import math

from cotan._special.coefficients import BERNOULLI, LOG_FACTORIAL
from cotan._special.control import cases
from cotan._special.jets import Number, constant, fitted, log, log1p, polynomial, value, where, with_value

LARGE = 10  # from here on, Stirling's series has converged
LOG_ROOT_TAU = math.log(math.tau) / 2
STIRLING = [number / (2 * j * (2 * j - 1)) for j, number in enumerate(BERNOULLI[:10], 1)]
_ATANH = [2 / odd for odd in range(3, 45, 2)]


def stirling_remainder(x: Number) -> Number:
    """`log(x!) - (x + 1/2) log(x) + x - log(2 pi) / 2`, for a large `x`."""
    inverse = 1 / x
    return inverse * polynomial(STIRLING, inverse * inverse)


def small_log_factorial(x: Number) -> Number:
    """`gammaln(1 + x)` for `0 <= x <= LARGE`, which keeps its digits near its zeros at 0 and 1."""
    product, fraction = constant(1), x
    for step in range(LARGE - 1):
        passed = x > step + 1
        product, fraction = where(passed, product * (x - step), product), where(passed, x - (step + 1), fraction)
    return log(product) + fraction * (fraction - 1) * fitted(LOG_FACTORIAL, fraction)


def log_factorial(x: Number) -> Number:
    return cases(
        (x < LARGE, lambda: small_log_factorial(x)),
        otherwise=lambda: (x + 0.5) * (log(x) - 1) + (LOG_ROOT_TAU + 0.5 + stirling_remainder(x)),
    )


def log_factorial_over(a: Number) -> Number:
    """`gammaln(1 + a) / a` for `0 <= a <= 1`."""
    return (a - 1) * fitted(LOG_FACTORIAL, a)


def log1p_over(x: Number) -> Number:
    """`log1p(x) / x` for `-1/2 <= x <= 1`, from `log1p(x) = 2 atanh(x / (2 + x))`."""
    v = x / (2 + x)
    return (2 + v * v * polynomial(_ATANH, v * v)) / (2 + x)


def small_deviance(x: Number, gap: Number) -> Number:
    """With `v = gap / (2 x + gap)` the logarithm is `2 atanh(v)`, whose first term cancels against the gap."""
    v = gap / 2 / (x + gap / 2)
    square = v * v
    return v * (gap - x * square * polynomial(_ATANH, square))


def deviance(x: Number, gap: Number, log_ratio: Number) -> Number:
    """`gap - x * log_ratio`, where `log_ratio` is `log(1 + gap / x)`: half the deviance of a Poisson count `x`."""
    return where(abs(gap) < x / 2, small_deviance(x, gap), gap - x * log_ratio)


def log_of_product(x: Number, log_x: Number, factor: Number) -> Number:
    """`log(x * factor)`, where `x` or the product may have left the range of floats."""
    product, total = value(x) * value(factor), log_x + log(factor)
    in_range = (x > 1e-300) & (product > 1e-300) & (product < 1e300)
    return with_value(total, where(in_range, log(product), value(total)))


def _rising_product(x: Number, a: Number, unit: Number) -> Number:
    """The product of `1 + a / (x + k)` for `k` below `LARGE - 1`, less 1, and times `unit / a`."""
    inverse = 1 / x
    share = a * inverse
    excess, denominator = unit * inverse, constant(1)  # the product so far is 1 + excess / denominator
    for k in range(1, LARGE - 1):
        factor = 1 + k * inverse
        excess, denominator = excess * (factor + share) + denominator * (unit * inverse), denominator * factor
    return excess / denominator


def _remainder_slope(z: Number, a: Number) -> Number:
    """`(stirling_remainder(z + a) - stirling_remainder(z)) / a`, by Horner's rule for a divided difference."""
    u, v = 1 / z, 1 / (z + a)
    u_squared, v_squared = u * u, v * v
    remainder, divided = STIRLING[-1] * v_squared + STIRLING[-2], constant(STIRLING[-1])
    for coefficient in STIRLING[-3::-1]:
        remainder, divided = remainder * v_squared + coefficient, divided * u_squared + remainder
    return -u * v * (remainder + u * (u + v) * divided)


def log_rising_excess(x: Number, a: Number) -> Number:
    """`gammaln(x + a) - gammaln(x) - a log(x)` for `x >= 1` and `0 <= a <= LARGE`. Every term has the factor `a`.

    The recurrence of the gamma function leads from `x` up to `z`, where Stirling's series serves.
    """
    z = x + (LARGE - 1)
    growth = log1p(a * (1 / z))
    up_to_z = a * log1p((LARGE - 1) * (1 / x)) - log1p(_rising_product(x, a, unit=a))
    return up_to_z + ((a - 0.5) * growth - deviance(z, a, growth) + a * _remainder_slope(z, a))


def log_rising_excess_over(x: Number, a: Number) -> Number:
    """`log_rising_excess(x, a) / a` for `a <= 1/5`. The derivatives of the plain quotient would cancel."""
    z, product = x + (LARGE - 1), _rising_product(x, a, unit=1.0)
    up_to_z = log1p((LARGE - 1) / x) - product * log1p_over(a * product)
    return up_to_z + ((1 + (a - 0.5) / z) * log1p_over(a / z) - 1 + _remainder_slope(z, a))


def log_poch(x: Number, a: Number) -> Number:
    """`gammaln(x + a) - gammaln(x)` for `x > 0` and `a >= 0`."""

    def both_large() -> Number:
        growth = log1p(a / x)
        remainders = stirling_remainder(x + a) - stirling_remainder(x)
        return a * log(x + a) - deviance(x, a, growth) - growth / 2 + remainders

    def small_step() -> Number:
        return a * log1p(x) + log_rising_excess(x + 1, a) - log1p(a / x)

    def small_start() -> Number:
        return log_factorial(x + a - 1) - small_log_factorial(x) + log(x)

    return cases((a < LARGE, small_step), (x < LARGE, small_start), otherwise=both_large)
