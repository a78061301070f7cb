"""The modified Bessel functions `iv` and `kv` of any real order."""

import math
from collections.abc import Sequence

from cotan._special.bessel_expansions import DEBYE_REACH, debye_sums, power_series
from cotan._special.control import cases, repeat
from cotan._special.jets import (
    Number,
    composed,
    constant,
    cos_and_sin_pi,
    exp,
    expm1,
    hypot,
    is_odd,
    isolated,
    log,
    log1p,
    masked_product,
    sqrt,
    value,
    varying,
    where,
)
from cotan._special.machine import Lanes
from cotan._special.products import times_exp

Scaled = tuple[Number, Number]  # a factor, and the exponent of another


def _growth(v: Number, x: Number, radius: Number) -> Number:
    """`radius - x - v asinh(v / x)`: the exponent of `ive`, and the opposite of that of `kve`."""
    excess = v * (v / (radius + x))
    angle = where(x > 1e-30 * v, log1p((v + excess) / x), log(v + radius) - log(x))
    return excess - v * angle


def _by_debye(v: Number, x: Number, radius: Number, sign: int) -> Scaled:
    cosine = v / radius
    even, odd = debye_sums(cosine * cosine, 1 / radius)
    scale = math.sqrt(1 / math.tau if sign > 0 else math.pi / 2)
    return scale * (even + sign * odd) / sqrt(radius), sign * _growth(v, x, radius)


def _kve(v: Number, x: Number) -> Scaled:
    radius = hypot(v, x)

    def by_trapezoids() -> Scaled:
        """The integral of `exp(x - x cosh(t)) cosh(v t)` over positive `t` (DLMF 10.32.9), relative to its peak."""
        spacing, peak = 1 / sqrt(23 + 2.5 * value(radius)), -_growth(value(v), value(x), value(radius))

        def step(n: Lanes, total: Number) -> tuple[Sequence[Number], Lanes]:
            t = (n + 1) * spacing
            grown = expm1(t / 2)
            chord = grown / (grown + 1) * (grown + 2)  # 2 sinh(t / 2)
            decay, angle = x * chord * (chord / 2), v * t
            odd = -expm1(-2 * value(angle)) / 2
            cosh = composed(angle, 1 - odd, lambda k: (odd if k % 2 else 1 - odd) / math.factorial(k))
            exponent = (value(angle) - peak) - decay
            return (total + cosh * exp(exponent),), (exponent > -48) | (angle < peak)

        return spacing * repeat(step, varying(exp(-peak) / 2), limit=10_000)[0], peak

    return cases(
        ((x == 0) | (v == math.inf), lambda: (constant(1), constant(math.inf))),
        (x == math.inf, lambda: (constant(0), constant(0))),
        (radius >= DEBYE_REACH, lambda: _by_debye(v, x, radius, -1)),
        otherwise=by_trapezoids,
    )


def second_kind(scaled: bool, v: Number, x: Number) -> Number:
    factor, exponent = _kve(abs(v), x)
    return times_exp(factor, exponent if scaled else exponent - x)


def first_kind(scaled: bool, v: Number, x: Number) -> Number:
    """A negative `x` needs a whole order."""
    is_flipped = (x < 0) & is_odd(v)
    v, x = isolated(v, x < 0), abs(x)
    order = abs(v)
    radius = hypot(order, x)

    def by_debye() -> Number:
        factor, exponent = _by_debye(order, x, radius, 1)
        return times_exp(factor, exponent if scaled else exponent + x)

    def by_series() -> Number:
        total = power_series(order, x, 1)
        return total * exp(-x) if scaled else total

    def reflected() -> Number:
        factor, exponent = _kve(order, x)
        sine = cos_and_sin_pi(order)[1]
        return direct + masked_product(sine * (2 / math.pi), times_exp(factor, exponent - (2 * x if scaled else x)))

    direct = cases(
        (x == math.inf, lambda: constant(0 if scaled else math.inf)),
        ((order == math.inf) | ((x == 0) & (order >= DEBYE_REACH)), lambda: constant(0)),
        (radius >= DEBYE_REACH, by_debye),
        otherwise=by_series,
    )
    result = cases(((v < 0) & (x < math.inf), reflected), otherwise=direct)
    return where(is_flipped, -result, result)
