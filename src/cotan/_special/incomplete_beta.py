"""The beta distribution: its density, its tails and their inverse.

The continued fraction is the even part of DLMF 8.17.22, in the variable of DiDonato and Morris (1992).
"""

import math
from typing import NamedTuple

from cotan._special.control import cases, continued_fraction, series
from cotan._special.gamma import (
    LARGE,
    LOG_ROOT_TAU,
    deviance,
    log1p_over,
    log_factorial_over,
    log_of_product,
    log_rising_excess,
    log_rising_excess_over,
    small_log_factorial,
    stirling_remainder,
)
from cotan._special.jets import (
    Number,
    constant,
    exp,
    log,
    log1p,
    masked_product,
    minimum,
    power,
    sqrt,
    value,
    where,
    with_value,
)
from cotan._special.machine import Lanes
from cotan._special.tails import (
    LOWER,
    PEAKED,
    UPPER,
    Sample,
    Tail,
    bell_integral,
    complement_over_shape,
    exp_remainder,
    needs_split,
    normal_score,
    quantile,
    weight_and_rest,
)

_SKEWED = 50  # from this sum of a small shape and a large one on, the small one's terms cancel


class Point(NamedTuple):
    """`x` and `y = 1 - x`, each with all its digits. The logarithms stand in for one that has underflowed."""

    x: Number
    y: Number
    log_x: Number
    log_y: Number

    @staticmethod
    def at(x: Number) -> "Point":
        return Point(x, 1 - x, log(x), log1p(-x))

    @staticmethod
    def of_odds(odds: Number, log_odds: Number) -> "Point":
        """For odds `x / y` of at most 1."""
        y, log_y = 1 / (1 + odds), -log1p(odds)
        return Point(odds * y, y, log_odds + log_y, log_y)

    @staticmethod
    def of_logit(logit: Number) -> "Point":
        return Point.of_odds(exp(-abs(logit)), -abs(logit)).mirrored(logit >= 0)

    def mirrored(self, condition: Lanes) -> "Point":
        return Point(*_swapped(condition, self.x, self.y), *_swapped(condition, self.log_x, self.log_y))


def _swapped(condition: Lanes, a: Number, b: Number) -> tuple[Number, Number]:
    return where(condition, b, a), where(condition, a, b)


def _log_powers(a: Number, b: Number, at: Point, less: int) -> Number:
    """`log(x**(a - less) y**(b - less))`, with the part of `_log_coefficient` that large shapes cancel it against.

    `less` is 1 for a density and 0 for a tail.
    """

    def moderate() -> Number:
        return masked_product(a - less, at.log_x) + masked_product(b - less, at.log_y)

    def skewed() -> Number:
        (small, large), own = _swapped(b < a, a, b), at.mirrored(b < a)
        growth = log1p(large)
        joint = log_of_product(value(own.x), value(own.log_x), value(large) + 1)
        powers = masked_product(small - less, own.log_x) + small * growth
        powers = with_value(powers, masked_product(value(small) - less, joint) + less * value(growth))
        return powers + masked_product(large - less, own.log_y)

    def peaked() -> Number:
        gap, ends = a * at.y - b * at.x, at.log_x + at.log_y
        total = -deviance(a, -gap, log_of_product(at.x, at.log_x, 1 + b / a))
        total = total - deviance(b, gap, log_of_product(at.y, at.log_y, 1 + a / b))
        return where(ends > -math.inf, total - ends, ends) if less else total

    return cases(((a >= LARGE) & (b >= LARGE), peaked), (a + b < _SKEWED, moderate), otherwise=skewed)


def _log_coefficient(a: Number, b: Number) -> Number:
    """`log((a + b)! / (a! b!))`, less the part that `_log_powers` has."""

    def one_small() -> Number:
        small, large = _swapped(b < a, a, b)
        total = log_rising_excess(large + 1, small) - small_log_factorial(small)
        return where(a + b < _SKEWED, total + small * log1p(large), total)

    def peaked() -> Number:
        remainders = stirling_remainder(a + b) - stirling_remainder(a) - stirling_remainder(b)
        return log(1 / a + 1 / b) / 2 - LOG_ROOT_TAU + remainders

    return cases(((a >= LARGE) & (b >= LARGE), peaked), otherwise=one_small)


def _log_binomial(a: Number, b: Number, at: Point, less: int = 0) -> Number:
    """`log(x**(a - less) y**(b - less) (a + b)! / (a! b!))`."""
    return _log_powers(a, b, at, less) + _log_coefficient(a, b)


def _reduced(a: Number, b: Number) -> Number:
    """`a b / (a + b)`."""
    small, large = _swapped(b < a, a, b)
    return small / (1 + small / large)


def log_kernel(a: Number, b: Number, x: Number) -> Number:
    """With `log_norm`, the log density. Apart, that is computed once for many `x`."""
    return _log_powers(a, b, Point.at(x), less=1)


def log_norm(a: Number, b: Number) -> Number:
    return _log_coefficient(a, b) + log(_reduced(a, b))


def _near_zero(a: Number, b: Number, x: Number, less: int) -> Number:
    """`x**(a - less) / (a B(a, b))`, for the derivatives at `x = 0`. Those of a large `a` vanish."""
    small = minimum(a, LARGE)
    log_ratio = small * log1p(b) + log_rising_excess(b + 1, small) - small_log_factorial(small)
    return masked_product(power(x, a - less), b / (a + b) * exp(log_ratio))


def density(a: Number, b: Number, x: Number) -> Number:
    def at_an_end() -> Number:
        (own, other), distance = _swapped(x == 1, a, b), where(x == 1, 1 - x, x)
        return masked_product(own * exp((other - 1) * log1p(-distance)), _near_zero(own, other, distance, 1))

    def inside() -> Number:
        weight, rest = weight_and_rest(_reduced(a, b))
        return weight * exp(_log_binomial(a, b, Point.at(x), less=1) + log(rest))

    return cases((a + b == math.inf, lambda: constant(0)), ((x == 0) | (x == 1), at_an_end), otherwise=inside)


def _log_upper_of_small_shape(a: Number, b: Number, rate: Number) -> Number:
    """The logarithm of 1 less the lower tail `b / (a + b) * exp(a * rate)`, with `log(a)` as a term of its own."""
    rest = complement_over_shape(a, rate)  # the upper tail is a / (a + b) * (1 + b * rest)
    unit = minimum(value(b), 1.0)  # 1 / b may overflow
    small = log_of_product(a / unit, log(a / unit), unit / b + unit * rest) - log1p(a / b)
    return where(b < a, log1p(b * rest) - log1p(b / a), small)


def _near_tail(a: Number, b: Number, at: Point, logs_upper: Lanes | None) -> Tail:
    """For `x < (a + 1) / (a + b + 2)`. It is the lower tail, unless the logarithm of the upper needs its own form."""
    x, y, gap = at.x, at.y, a * at.y - b * at.x

    def small_shape() -> Tail:
        # Every term has the factor a, so that the complement keeps its digits.
        total = series(lambda n: (n - b) * x * (1 / n), lambda n: 1 / (a + n))
        log_scaled = log_of_product(x, at.log_x, b + 1)
        exponent = a * log_scaled + log1p(a * total) + (log_rising_excess(b + 1, a) - small_log_factorial(a))
        unit = value(a + b)  # the last factor is b / (a + b)
        weight, log_divisor = where(b < a, b / unit, 1.0), where(b < a, log((a + b) / unit), log1p(a / b))
        lower = Tail(weight, exponent - log_divisor, constant(LOWER))

        def upper() -> Tail:
            coefficient = log_rising_excess_over(b + 1, a) - log_factorial_over(a)
            rate = log_scaled + total * log1p_over(a * total) + coefficient
            return Tail(constant(1), _log_upper_of_small_shape(a, b, rate), constant(UPPER))

        return lower if logs_upper is None else cases((logs_upper & needs_split(a, exponent), upper), otherwise=lower)

    def level(n: Lanes) -> tuple[Number, Number]:
        inverse = 1 / (a + (2 * n - 1))
        shared = n * ((b - n) * x)
        numerator = shared * ((a + (n - 1)) * inverse) * ((a + b + (n - 1)) * x * inverse)
        return numerator, n + shared * inverse + (a + n) / (a + (2 * n + 1)) * (gap + 1 + n * (1 + y))

    def bend(s: Number) -> Number:
        """Beyond its linear term, the fall of the log density at a distance `s` in the logit."""
        return (a + b) * log1p(y * exp_remainder(x * s) + x * exp_remainder(-y * s))

    def ordinary() -> Tail:
        least = minimum(a, b)
        ratio = cases(
            ((least >= PEAKED) & (gap < least / 2), lambda: bell_integral(gap, (a + b) * x * y, bend)),
            otherwise=lambda: 1 / (a / (a + 1) * (gap + 1) + continued_fraction(level)),
        )
        weight, rest = where(b < 1, b, 1.0), where(b < 1, 1 / (1 + b / a), _reduced(a, b))
        return Tail(weight, _log_binomial(a, b, at) + log(ratio * rest), constant(LOWER))

    return cases((a < 1, small_shape), otherwise=ordinary)


def tail(a: Number, b: Number, at: Point, logged: float | None = None) -> Tail:
    """`logged` is the side whose logarithm will be taken, if any."""

    def inside() -> Tail:
        is_mirrored = a * at.y - b * at.x < at.x - at.y
        logs_upper = None if logged is None else is_mirrored if logged == LOWER else ~is_mirrored
        near = _near_tail(*_swapped(is_mirrored, a, b), at.mirrored(is_mirrored), logs_upper)
        return near._replace(side=where(is_mirrored, -near.side, near.side))

    is_first, is_last = at.log_x == -math.inf, at.log_y == -math.inf
    empty = Tail.empty(where(is_first | ((a == math.inf) & ~is_last), LOWER, UPPER))
    return cases((~is_first & ~is_last & (a < math.inf) & (b < math.inf), inside), otherwise=empty)


def log_tail(side: float, a: Number, b: Number, x: Number) -> Number:
    def at_the_far_end() -> Number:
        """Two terms of the series have the first derivatives in `x`."""
        own, other, distance = (a, b, x) if side == UPPER else (b, a, 1 - x)
        return log1p(-_near_zero(own, other, distance, 0) * (1 - distance * (other - 1) * own / (own + 1)))

    is_far = (x == (0 if side == UPPER else 1)) & (a + b < math.inf)
    return cases((is_far, at_the_far_end), otherwise=lambda: tail(a, b, Point.at(x), side).logarithm(side))


def logit_quantile(a: Lanes, b: Lanes, p: Lanes) -> Lanes:
    """The logit of the point that has the probability `p` below it."""
    log_lower, log_upper = log(p), log1p(-p)

    def sample(logit: Lanes) -> Sample:
        at = Point.of_logit(logit)
        return Sample(tail(a, b, at), _log_binomial(a, b, at) + log(_reduced(a, b)), a * at.y - b * at.x)

    def solve() -> Lanes:
        # The density of the logit is below both of its asymptotes, whose tails therefore give bounds.
        centre = log(a) - log(b)
        mean = Point.of_logit(centre)
        shared = a * mean.log_x + b * mean.log_y - _log_binomial(a, b, mean)
        low, high = (log_lower + shared - mean.log_y) / a, -(log_upper + shared - mean.log_x) / b
        score, variance = normal_score(log_lower, log_upper), 1 / a + 1 / b
        skew = (1 / b - 1 / a) * (score * score + 2) / 6  # Cornish and Fisher
        reach = -2.5 - log(a + b + 1)
        guess = where(low < reach, low, where(high > -reach, high, centre + score * sqrt(variance) + skew))
        return quantile(sample, log_lower, log_upper, (low, guess, high), minimum(a, b))

    return cases(((p > 0) & (p < 1), solve), otherwise=log_lower - log_upper)
