"""The Bessel functions `jv` and `yv` of any real order.

Debye's expansions serve wherever `x` and `v` are large and far apart. Otherwise both functions are found at a lower
order, and recur upward. That loses `jv` once it decays, so there it comes from its series or from the Wronskian.
A `Complex` here holds `jv` and `yv`, which are the parts of the Hankel function.
"""

import math
from collections.abc import Sequence

from cotan._special.bessel_expansions import DEBYE_REACH, debye_sums, power_series
from cotan._special.control import cases, continued_fraction, repeat
from cotan._special.jets import (
    Number,
    atan,
    constant,
    cos_and_sin,
    cos_and_sin_pi,
    exp,
    expm1,
    floor,
    isolated,
    log1p,
    masked_product,
    maximum,
    minimum,
    polynomial,
    power,
    sqrt,
    undefined,
    value,
    varying,
    where,
)
from cotan._special.machine import Lanes
from cotan._special.products import Complex, times, times_exp

_MOST_STEPS = 1 << 22  # there are up to 24 v**(1/3), and floats cannot count past v = 2**53
_HIGHEST_TURNING_ORDER = 1e15
_ODD_RECIPROCALS = [1 / odd for odd in range(3, 43, 2)]


def _leg(v: Number, x: Number) -> Number:
    """`sqrt(abs(x**2 - v**2))`."""
    return 2 * (sqrt(abs(x - v) / 2) * sqrt(x / 2 + v / 2))


def _near_turning(v: Number, leg: Number, sign: int, otherwise: Number) -> Number:
    """`v atanh(leg / v) - leg`, or with a negative `sign` `leg - v atan(leg / v)`.

    Near the turning point `x = v` the terms cancel, and a series takes the place of the plain formula, `otherwise`.
    """
    square = leg / v * (leg / v)
    return where(square < 0.1, leg * square * polynomial(_ODD_RECIPROCALS, sign * square), otherwise)


def _oscillating(v: Number, x: Number) -> Complex:
    leg = _leg(v, x)
    ratio = v / leg
    even, odd = debye_sums(-(ratio * ratio), 1 / leg, -1)
    # The phase is leg - v acos(v / x) - pi / 4. Well past the turning point, x and v pi / 2 are reduced exactly.
    is_far = ratio < 0.5
    angle = atan(where(is_far, ratio, leg / v))
    rest = cos_and_sin(where(is_far, v * (angle - v / (x + leg)), _near_turning(v, leg, -1, leg - v * angle)))
    turn = times(cos_and_sin(where(is_far, x, 0.0)), cos_and_sin_pi(where(is_far, -v / 2, 0.0)))
    size = 1 / math.sqrt(math.pi) / sqrt(leg)
    return times(times(rest, turn), ((even - odd) * size, -(even + odd) * size))


def _monotonic(v: Number, x: Number) -> Complex:
    leg = _leg(v, x)
    ratio = v / leg
    even, odd = debye_sums(ratio * ratio, 1 / leg)
    exponent = -_near_turning(v, leg, 1, v * log1p((v - x + leg) / x) - leg)
    size = 1 / math.sqrt(math.tau) / sqrt(leg)
    return times_exp((even + odd) * size, exponent), times_exp((odd - even) * (2 * size), -exponent)


def _by_trapezoids(v: Number, x: Number) -> tuple[Number, ...]:
    """At the orders `v - 1` and `v < 1`, from the integral of `exp(i x cosh(t)) cosh(v t)` (DLMF 10.9.10).

    The path of steepest descent is `t = s + i atan(sinh(s))`, where `cosh(t) = 1 + i sinh(s) tanh(s)`.
    """
    spacing = 1 / sqrt(28 + 4.4 * value(x))

    def step(n: Lanes, *totals: Number) -> tuple[Sequence[Number], Lanes]:
        s = (n + 1) * spacing
        root, less = exp(s / 2), expm1(-2 * s)  # exp(s) itself overflows for the tiniest x
        tanh, sech = -less / (2 + less), 2 / (2 + less) / root / root
        decay = x * root * root * (-less / 2 * tanh)
        rising, falling = exp(v * s - decay), exp(-(v * s) - decay)
        turn = cos_and_sin(v * atan(tanh / sech))
        lower_turn = times(turn, (sech, -tanh))
        lower_rising, lower_falling = rising / root / root, falling * root * root
        lower = (lower_rising + lower_falling) * lower_turn[0], (lower_rising - lower_falling) * lower_turn[1]
        upper = (rising + falling) * turn[0], (rising - falling) * turn[1]
        terms = [part for real, imag in (lower, upper) for part in (real - imag * sech, imag + real * sech)]
        return [total + term for total, term in zip(totals, terms)], decay < 50

    totals = repeat(step, *[varying(1.0)] * 4, limit=10_000)
    cosine, sine = times(cos_and_sin(x), cos_and_sin_pi(-v / 2))
    cosine, sine = cosine * (spacing / math.pi), sine * (spacing / math.pi)
    return *times((cosine, sine), (totals[0], totals[1])), *times((sine, -cosine), (totals[2], totals[3]))


def _by_recurrence(v: Number, x: Number, is_clear: Lanes) -> tuple[Number, ...]:
    """Both functions at the orders `v - 1` and `v`. Only the second pair is set where Debye's expansion `is_clear`."""
    size = value(x)
    leg = power(3 * DEBYE_REACH * size * size, constant(1 / 3))
    highest = sqrt(maximum((size - leg) * (size + leg), 0.0))
    steps = where(is_clear, 0.0, minimum(maximum(floor(v - highest) + 1, 0.0), floor(v)))
    first = v - steps

    def by_debye() -> tuple[Number, ...]:
        def shift(n: Lanes, *known: Number) -> tuple[Sequence[Number], Lanes]:
            """A loop, so that the expansion is printed once."""
            found = _oscillating(first - n, x)
            own = [where(n == 0, new, old) for new, old in zip(found, known[2:])]
            return (*found, *own), (n == 0) & ~is_clear

        return tuple(repeat(shift, *[varying(0.0)] * 4))

    def step(n: Lanes, *known: Number) -> tuple[Sequence[Number], Lanes]:
        factor = 2 * (first + n) / x
        j, y = (factor * own - below for below, own in zip(known[:2], known[2:]))
        return (*known[2:], j, y), (n + 1 < steps) & (y > -math.inf)

    start = cases((is_clear | (x > DEBYE_REACH + 1), by_debye), otherwise=lambda: _by_trapezoids(first, x))
    return cases((steps > 0, lambda: tuple(repeat(step, *map(varying, start), limit=_MOST_STEPS))), otherwise=start)


def _both_kinds(v: Number, x: Number, needs_second: Lanes) -> Complex:
    """For `v >= 0` and `x >= 0`."""
    leg = _leg(value(v), value(x))
    ratio = minimum(value(v), value(x)) / leg
    is_clear = leg >= DEBYE_REACH * (1 + 3 * ratio * ratio)
    is_small = (x * x <= 4 * (v + 1)) & (~is_clear | (x == 0))
    overflows = (x == 0) | (v == math.inf) | ((x < 4e-308) & (v >= 1))  # of the second kind

    def by_recurrence() -> Complex:
        def by_wronskian() -> Number:
            above = continued_fraction(lambda n: (-1.0, 2 * (v + n) / x), _MOST_STEPS)  # -jv(v + 1, x) / jv(v, x)
            return 2 / math.pi / x / (below - (2 * v / x + above) * y)

        _, below, j, y = _by_recurrence(v, x, is_clear)
        return cases(((v > x) & ~is_small, by_wronskian), otherwise=j), y

    j, y = cases(
        (x == math.inf, lambda: (constant(0), constant(0))),
        (overflows | (is_small & ~needs_second), lambda: (constant(0), constant(-math.inf))),
        (is_clear & (v > x), lambda: _monotonic(v, x)),
        (is_clear | (v < _HIGHEST_TURNING_ORDER), by_recurrence),
        otherwise=(undefined(), undefined()),
    )
    return cases((is_small & (v < 2 * DEBYE_REACH), lambda: power_series(v, x, -1)), otherwise=j), y


def first_kind(v: Number, x: Number) -> Number:
    """A negative `x` needs a whole order."""
    v = isolated(v, x < 0)
    j, y = _both_kinds(abs(v), abs(x), v < 0)

    def reflected() -> Number:
        cosine, sine = cos_and_sin_pi(v)
        return where(v < 0, masked_product(cosine, j) + masked_product(sine, y), j) * where(x < 0, cosine, 1.0)

    return cases(((v < 0) | (x < 0), reflected), otherwise=j)


def second_kind(v: Number, x: Number) -> Number:
    j, y = _both_kinds(abs(v), x, x >= 0)

    def reflected() -> Number:
        cosine, sine = cos_and_sin_pi(v)
        return masked_product(cosine, y) - masked_product(sine, j)

    return cases((v < 0, reflected), otherwise=y)
