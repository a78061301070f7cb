"""The zeta functions of Hurwitz and Riemann, by the summation of Euler and Maclaurin (DLMF 25.11.5 and 25.4.1)."""

import math
from collections.abc import Sequence

from cotan._special.coefficients import BERNOULLI
from cotan._special.control import cases, matters, repeat
from cotan._special.gamma import log_factorial
from cotan._special.jets import (
    Number,
    constant,
    cos_and_sin_pi,
    floor,
    is_odd,
    isolated,
    log,
    masked_product,
    polynomial,
    power,
    value,
    varying,
    where,
)
from cotan._special.machine import Lanes
from cotan._special.products import times_exp
from cotan._special.tails import EXP_REMAINDER

_WEIGHTS = [number / math.factorial(2 * j) for j, number in enumerate(BERNOULLI, 1)]


def _summed(s: Number, q: Number) -> Number:
    """For `q > 0`. Terms are added until they no longer matter, or until the remainder's expansion converges."""
    reach = 8 + 0.8 * value(s)

    def step(n: Lanes, total: Number, _: Lanes) -> tuple[Sequence[Number], Lanes]:
        term = power(q + n, -s)
        total = total + term
        return (total, n + 1), (q + (n + 1) < reach) & matters(term, total)

    def remainder() -> Number:
        inverse, correction = 1 / z, _WEIGHTS[-1]
        for j in reversed(range(1, len(_WEIGHTS))):
            correction = _WEIGHTS[j - 1] + correction * ((s + (2 * j - 1)) * inverse) * ((s + 2 * j) * inverse)
        scale, exponent = power(z, 1 - s), (1 - s) * log(z)
        # Near the pole, that is kept apart from what depends on q.
        near = 1 / (s - 1) - log(z) * (1 + exponent * polynomial(EXP_REMAINDER[:12], exponent))
        integral = where(abs(exponent) < 0.1, near, scale / (s - 1))
        return total + (integral + scale * inverse * (0.5 + s * inverse * correction))

    total, count = repeat(step, varying(0.0), constant(0))
    z = q + count
    return cases((z >= reach, remainder), otherwise=total)


def hurwitz(s: Number, q: Number) -> Number:
    """A negative `q` needs a whole `s`. Its negative terms are the difference of two more sums."""
    s, fraction = isolated(s, q < 0), q - floor(q)

    def step(n: Lanes, total: Number) -> tuple[Sequence[Number], Lanes]:
        start = where(n == 0, where(q < 0, fraction, q), where(n == 1, 1 - fraction, 1 - q))
        sign = where(n == 0, 1.0, where(is_odd(s + n), 1.0, -1.0))
        return (total + sign * _summed(s, start),), (q < 0) & (n < 2)

    return cases(
        ((s == 1) | ((q <= 0) & (fraction == 0)), lambda: constant(math.inf)),
        otherwise=lambda: repeat(step, varying(0.0))[0],
    )


def riemann(s: Number) -> Number:
    is_reflected = s < -0.25
    direct = _summed(where(is_reflected, 1 - s, s), constant(1))

    def reflected() -> Number:
        size = times_exp(direct / math.pi, log_factorial(-s) + s * math.log(math.tau))
        return masked_product(cos_and_sin_pi(s / 2)[1], size)

    return cases((is_reflected, reflected), otherwise=direct)
