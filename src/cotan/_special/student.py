"""Student's t distribution, from the beta distribution of `df / (df + t**2)`."""

import math

from cotan._special import incomplete_beta
from cotan._special.control import cases, series
from cotan._special.gamma import LOG_ROOT_TAU, log_rising_excess
from cotan._special.incomplete_beta import Point
from cotan._special.jets import Number, constant, exp, log, log1p, minimum, sqrt, where
from cotan._special.machine import Lanes
from cotan._special.tails import LOWER, UPPER, Tail


def _finite(df: Number) -> Number:
    return where(df == math.inf, 1e200, df)


def _log_peak(df: Number) -> Number:
    """The log density at 0."""
    return log_rising_excess(df / 2 + 1, constant(0.5)) + log1p(2 / df) / 2 - log1p(1 / df) - LOG_ROOT_TAU


def _point(df: Number, t: Number) -> Point:
    root, distance = sqrt(df), abs(t)
    is_near = distance < root
    ratio = where(is_near, distance / root, root / distance)
    return Point.of_odds(ratio * ratio, 2 * log(ratio)).mirrored(is_near)


def log_density(df: Number, t: Number) -> Number:
    df = _finite(df)
    return where(abs(t) < math.inf, _log_peak(df) + (df + 1) / 2 * _point(df, t).log_x, -math.inf)


def tail(df: Number, t: Number) -> Tail:
    df = _finite(df)
    square = t * t / df

    def central() -> Tail:
        total = series(lambda n: -square * (df / 2 + (n - 0.5)) * (1 / n), lambda n: 1 / (2 * n + 1))
        return Tail(0.5 + t * exp(_log_peak(df)) * (1 + total), constant(0), constant(LOWER))

    def outer() -> Tail:
        both = incomplete_beta.tail(df / 2, constant(0.5), _point(df, t))
        is_direct = both.side == LOWER
        weight = where(is_direct, both.weight, both.probability(LOWER)) / 2
        return Tail(weight, where(is_direct, both.exponent, 0.0), where(t < 0, LOWER, UPPER))

    return cases((square * (df + 2) < 0.25, central), otherwise=outer)


def quantile(df: Lanes, p: Lanes) -> Lanes:
    df = _finite(df)
    logit = incomplete_beta.logit_quantile(df / 2, constant(0.5), 2 * minimum(p, 1 - p))
    distance = sqrt(df) * exp(-logit / 2)
    return where(p < 0.5, -distance, distance)
