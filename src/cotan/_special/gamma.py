"""Logarithms of the gamma function and of its ratios, with the large terms cancelled on paper."""

import math

from cotan._special.coefficients import BERNOULLI, LOG_FACTORIAL
from cotan._special.control import cases
from cotan._special.jets import Number, constant, fitted, log, log1p, polynomial, value, where, with_value

LARGE = 10  # from here on, Stirling's series has converged
LOG_ROOT_TAU = math.log(math.tau) / 2
_STIRLING = [number / (2 * j * (2 * j - 1)) for j, number in enumerate(BERNOULLI[:10], 1)]
_ATANH = [2 / odd for odd in range(3, 45, 2)]


def stirling_remainder(x: Number) -> Number:
    """`log(x!) - (x + 1/2) log(x) + x - log(2 pi) / 2`, for a large `x`."""
    inverse = 1 / x
    return inverse * polynomial(_STIRLING, inverse * inverse)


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


def log_rising_excess(x: Number, a: Number) -> Number:
    """`gammaln(x + a) - gammaln(x) - a log(x)` for `x >= 1` and `0 <= a <= LARGE`. Every term has the factor `a`."""
    # Step up to z, with the product of the factors 1 + a / (x + k) as 1 + extra / common.
    inverse, z = 1 / x, x + (LARGE - 1)
    share = a * inverse
    extra, common = share, constant(1)
    for k in range(1, LARGE - 1):
        factor = 1 + k * inverse
        extra, common = extra * (factor + share) + common * share, common * factor
    # The change in Stirling's remainder is a divided difference of its polynomial.
    u, v = 1 / z, 1 / (z + a)
    u_squared, v_squared = u * u, v * v
    remainder, divided = _STIRLING[-1] * v_squared + _STIRLING[-2], constant(_STIRLING[-1])
    for coefficient in _STIRLING[-3::-1]:
        remainder, divided = remainder * v_squared + coefficient, divided * u_squared + remainder
    change = -(a * u) * v * (remainder + u * (u + v) * divided)
    growth = log1p(a * u)
    stepped = a * log1p((LARGE - 1) * inverse) - log1p(extra / common)
    return stepped + ((a - 0.5) * growth - deviance(z, a, growth) + change)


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
