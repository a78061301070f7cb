"""`exp1`, `expi` and `expn` (DLMF 6.6, 6.12 and 8.19)."""

import math
from collections.abc import Sequence

from numpy import euler_gamma

from cotan._special.coefficients import EXP1_FAR, EXP1_NEAR
from cotan._special.control import cases, repeat, series
from cotan._special.incomplete_gamma import upper_fraction
from cotan._special.jets import Number, constant, exp, fitted, floor, log, masked_product, polynomial, where
from cotan._special.machine import Lanes
from cotan._special.products import times_exp

_SERIES = [euler_gamma, *(1 / (k * math.factorial(k)) for k in range(1, 20))]  # of expi(x) - log(abs(x))
_ASYMPTOTIC = [float(math.factorial(k)) for k in range(42)]
_FAR = 42


def exp1(x: Number) -> Number:
    return cases(
        (x <= 1, lambda: -log(x) - polynomial(_SERIES, -x)),
        otherwise=lambda: exp(-x) / x * where(x < 4, fitted(EXP1_NEAR, 1 / x), fitted(EXP1_FAR, 1 / x)),
    )


def expi(x: Number) -> Number:
    return cases(
        (x <= 0, lambda: -exp1(abs(x))),
        (x < _FAR, lambda: euler_gamma + log(x) + series(lambda n: x * (1 / n), lambda n: 1 / n)),
        otherwise=lambda: where(x == math.inf, x, times_exp(polynomial(_ASYMPTOTIC, 1 / x) / x, x)),
    )


def expi_slope(x: Number) -> Number:
    return where(x == math.inf, x, times_exp(1 / x, x))


def expn(n: Number, x: Number) -> Number:
    """For a whole `n`. A negative one gives a derivative of `expn(0, x)`."""

    def by_recurrence() -> Number:
        def step(k: Lanes, total: Number) -> tuple[Sequence[Number], Lanes]:
            return ((decay - masked_product(x, total)) / (k + 1),), k + 2 < n

        return cases((n > 1, lambda: repeat(step, first)[0]), otherwise=first)

    def below_one() -> Number:
        def step(k: Lanes, total: Number) -> tuple[Sequence[Number], Lanes]:
            return ((decay + k * total) / x,), k < -n

        return repeat(step, constant(0))[0]

    n, decay, first = floor(n), exp(-x), exp1(x)
    return cases(
        ((x == math.inf) | (n == math.inf), lambda: constant(0)),
        (n < 1, below_one),
        ((x < 2) & (n < 25), by_recurrence),
        otherwise=lambda: decay * upper_fraction(1 - n, x),
    )
