"""The Bessel functions of the orders 0 and 1, by polynomials: their series (DLMF 10.8 and 10.31), and fits."""

import math

from numpy import euler_gamma

from cotan._special import coefficients
from cotan._special.control import cases
from cotan._special.jets import Number, cos_and_sin, exp, fitted, log, polynomial, sqrt, where
from cotan._special.products import times_exp


def _digamma(n: int) -> float:
    return math.fsum([-euler_gamma, *(1 / k for k in range(1, n))])


# For each order n, the series in x**2 / 4 of iv(n, x) / (x / 2)**n, and of the part of kv that has no logarithm.
_REGULAR = [[1 / (math.factorial(k) * math.factorial(k + n)) for k in range(30)] for n in (0, 1)]
_IRREGULAR = [[(_digamma(k + 1) + _digamma(k + n + 1)) / 2 * _REGULAR[n][k] for k in range(15)] for n in (0, 1)]


def _signed(order: int, x: Number, result: Number) -> Number:
    return where(x < 0, -result, result) if order else result


def modified_first_kind(order: int, scaled: bool, x: Number) -> Number:
    size = abs(x)

    def near() -> Number:
        total = polynomial(_REGULAR[order], x * x / 4)
        total = x / 2 * total if order else total
        # The scaled function of order 0 has a corner at 0, where its slope is taken as 0.
        return total * exp(-(size if order else where(x == 0, 0.0, size))) if scaled else total

    def far() -> Number:
        factor = fitted(coefficients.BESSEL_I[order], 1 / size) / sqrt(size)
        return _signed(order, x, factor if scaled else where(size < math.inf, times_exp(factor, size), size))

    return cases((size <= 10, near), otherwise=far)


def modified_second_kind(order: int, scaled: bool, x: Number) -> Number:
    def near() -> Number:
        quarter = x * x / 4
        regular = polynomial(_REGULAR[order][:15], quarter)
        total = polynomial(_IRREGULAR[order], quarter) - (log(x) - math.log(2)) * regular
        total = where(x == 0, math.inf, 1 / x - x / 2 * total) if order else total
        return total * exp(x) if scaled else total

    def far() -> Number:
        factor = fitted(coefficients.BESSEL_K[order], 1 / x) / sqrt(x)
        return factor if scaled else factor * exp(-x)

    return cases((x <= 2, near), otherwise=far)


def _wave(order: int, x: Number, is_second_kind: bool) -> Number:
    """Hankel's form. The phase `x - (2 order + 1) pi / 4` is not rounded."""
    inverse, (cosine, sine) = 1 / x, cos_and_sin(x)
    along, across = cosine + sine, sine - cosine
    for _ in range(order + is_second_kind):
        along, across = across, -along
    p, q = (fitted(table[order], inverse * inverse) for table in (coefficients.HANKEL_P, coefficients.HANKEL_Q))
    return where(x == math.inf, 0.0, (p * along - q * inverse * across) / sqrt(x) * (1 / math.sqrt(math.pi)))


def _regular(order: int, quarter: Number) -> Number:
    return 1 + quarter * fitted(coefficients.BESSEL_J[order], quarter)


def first_kind(order: int, x: Number) -> Number:
    def near() -> Number:
        total = _regular(order, x * x / 4)
        return x / 2 * total if order else total

    return cases((abs(x) <= 5, near), otherwise=lambda: _signed(order, x, _wave(order, abs(x), False)))


def second_kind(order: int, x: Number) -> Number:
    def near() -> Number:
        quarter = x * x / 4
        total = (log(x) - math.log(2)) * _regular(order, quarter) - fitted(coefficients.BESSEL_Y[order], quarter)
        return 2 / math.pi * (where(x == 0, -math.inf, x / 2 * total - 1 / x) if order else total)

    return cases((x <= 5, near), otherwise=lambda: _wave(order, x, True))
