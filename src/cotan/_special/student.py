"""Student's t distribution, from the beta distribution of `df / (df + t**2)`."""

import math

from cotan._special import incomplete_beta
from cotan._special.control import cases, series
from cotan._special.gamma import LOG_ROOT_TAU, log_rising_excess, small_deviance
from cotan._special.incomplete_beta import Point
from cotan._special.jets import Number, constant, exp, log, log1p, minimum, sqrt, value, where, with_value
from cotan._special.machine import Lanes
from cotan._special.tails import LOWER, UPPER, Tail, bell_integral


def _finite(df: Number) -> Number:
    return where(df == math.inf, 1e200, df)


def log_norm(df: Number) -> Number:
    """The log density at 0."""
    df = _finite(df)
    return log_rising_excess(df / 2 + 1, constant(0.5)) + log1p(2 / df) / 2 - log1p(1 / df) - LOG_ROOT_TAU


def _point(df: Number, t: Number) -> Point:
    is_near = abs(t) < sqrt(value(df))
    odds, log_odds = where(is_near, t / df * t, df / t / t), log(df) - 2 * log(abs(t))
    log_odds = where(is_near, -log_odds, log_odds)
    log_odds = with_value(log_odds, where(odds > 1e-300, log(value(odds)), value(log_odds)))
    return Point.of_odds(odds, log_odds).mirrored(is_near)


def log_kernel(df: Number, t: Number) -> Number:
    df, square = _finite(df), t * t
    odds = t / df * t
    is_plain = odds < 100
    growth = cases((is_plain, lambda: log1p(odds)), otherwise=lambda: -_point(df, t).log_x)
    # The normal distribution's own term stands apart, or the derivative in a large df would cancel.
    near = square - small_deviance(df, square) + growth
    return where(abs(t) < math.inf, where(odds < 0.5, near, (df + 1) * growth) / -2, -math.inf)


def log_density(df: Number, t: Number) -> Number:
    return log_norm(df) + log_kernel(df, t)


def tail(df: Number, t: Number) -> Tail:
    df = _finite(df)
    square = t * t / df

    def central() -> Tail:
        total = series(lambda n: -square * (df / 2 + (n - 0.5)) * (1 / n), lambda n: 1 / (2 * n + 1))
        return Tail(0.5 + t * exp(log_norm(df)) * (1 + total), constant(0), constant(LOWER))

    def outer() -> Tail:
        both = incomplete_beta.tail(df / 2, constant(0.5), _point(df, t))
        is_direct = both.side == LOWER
        weight = where(is_direct, both.weight, both.probability(LOWER)) / 2
        return Tail(weight, where(is_direct, both.exponent, 0.0), where(t < 0, LOWER, UPPER))

    def nearly_normal() -> Tail:
        distance, spread = abs(t), df + t * t
        rate = 1 + (1 - t * t) / spread

        def bend(s: Number) -> Number:
            return rate * (s * s - small_deviance(spread, s * (2 * distance + s))) / 2

        ratio = bell_integral(rate * distance, constant(1), bend)
        return Tail(constant(1), log_density(df, t) + log(ratio), where(t < 0, LOWER, UPPER))

    return cases((square * (df + 2) < 0.25, central), ((df >= 1000) & (square < 0.25), nearly_normal), otherwise=outer)


def quantile(df: Lanes, p: Lanes) -> Lanes:
    df = _finite(df)
    logit = incomplete_beta.logit_quantile(df / 2, constant(0.5), 2 * minimum(p, 1 - p))
    distance = sqrt(df) * exp(-logit / 2)
    return where(p < 0.5, -distance, distance)
