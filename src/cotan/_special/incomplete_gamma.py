"""The gamma distribution: its density, its tails (DLMF 8.7 and 8.9) and their inverse."""

import math

from cotan._special.control import cases, continued_fraction, series
from cotan._special.gamma import (
    LARGE,
    LOG_ROOT_TAU,
    deviance,
    log1p_over,
    log_factorial,
    log_factorial_over,
    log_of_product,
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
    where,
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


def _log_powers(a: Number, x: Number, log_x: Number, less: int) -> Number:
    """`log(x**(a - less) exp(-x))`, where `less` is 1 for a density and 0 for a tail.

    For a large `a`, that is relative to `a**a exp(-a)`, against which it cancels.
    """

    def large() -> Number:
        fall = deviance(a, x - a, log_of_product(x, log_x, 1 / a))
        return where(x > 0, -fall - log_x, log_x) if less else -fall

    return cases((a < LARGE, lambda: masked_product(a - less, log_x) - x), otherwise=large)


def _log_divisor(a: Number) -> Number:
    """`log(a!)`, relative to the same."""
    return cases(
        (a < LARGE, lambda: small_log_factorial(a)),
        otherwise=lambda: log(a) / 2 + LOG_ROOT_TAU + stirling_remainder(a),
    )


def _log_poisson(a: Number, x: Number, log_x: Number, less: int = 0) -> Number:
    """`log(x**(a - less) exp(-x) / a!)`."""
    return _log_powers(a, x, log_x, less) - _log_divisor(a)


def log_kernel(a: Number, x: Number) -> Number:
    """With `log_norm`, the log density. Apart, that is computed once for many `x`."""
    return where(x < math.inf, _log_powers(a, x, log(x), less=1), -math.inf)


def log_norm(a: Number) -> Number:
    return log(a) - _log_divisor(a)


def density(a: Number, x: Number) -> Number:
    def at_zero() -> Number:
        return masked_product(a * exp(-x - small_log_factorial(minimum(a, LARGE))), power(x, a - 1))

    def inside() -> Number:
        weight, rest = weight_and_rest(a)
        return weight * exp(_log_poisson(a, x, log(x), less=1) + log(rest))

    return cases(((x == math.inf) | (a == math.inf), lambda: constant(0)), (x == 0, at_zero), otherwise=inside)


def upper_fraction(a: Number, x: Number) -> Number:
    """`exp(x) x**-a` times the upper incomplete gamma function, by Legendre's continued fraction."""
    gap = x - a + 1
    return 1 / (gap + continued_fraction(lambda n: (n * (a - n), gap + 2 * n)))


def tail(a: Number, x: Number, log_x: Number, logged: float | None = None) -> Tail:
    """`log_x` stands in for an `x` that has underflowed. `logged` is the side whose logarithm will be taken, if any."""

    def small_shape() -> Tail:
        # Every term has the factor a, so that the complement keeps its digits.
        total = series(lambda n: x * (-1 / n), lambda n: 1 / (a + n))
        lower = Tail(constant(1), a * log_x - small_log_factorial(a) + log1p(a * total), constant(LOWER))

        def upper() -> Tail:
            rate = log_x - log_factorial_over(a) + total * log1p_over(a * total)
            return Tail(constant(1), log_of_product(a, log(a), complement_over_shape(a, rate)), constant(UPPER))

        return cases((needs_split(a, lower.exponent), upper), otherwise=lower) if logged == UPPER else lower

    def ordinary() -> Tail:
        side, (weight, rest) = where(x < a, LOWER, UPPER), weight_and_rest(a)

        def near_the_peak() -> Number:
            return a * bell_integral(side * (x - a), x, lambda s: x * exp_remainder(side * s))

        ratio = cases(
            ((a >= PEAKED) & (abs(x - a) < a / 2), near_the_peak),
            (x < a, lambda: 1 + series(lambda n: x / (a + n))),
            otherwise=lambda: rest * upper_fraction(a, x),
        )
        return Tail(weight, _log_poisson(a, x, log_x) + log(ratio), side)

    is_zero = (log_x == -math.inf) | (a == math.inf)
    return cases(
        (is_zero | (x == math.inf), lambda: Tail.empty(where(is_zero, LOWER, UPPER))),
        ((a < 1) & (x < 1.25), small_shape),
        otherwise=ordinary,
    )


def log_tail(side: float, a: Number, x: Number) -> Number:
    def at_zero() -> Number:
        """Two terms of the series have the first derivatives in `x`."""
        lower = power(x, a) * exp(-small_log_factorial(minimum(a, LARGE))) * (1 - x * a / (a + 1))
        return log1p(-lower)

    inside = tail(a, x, log(x), side).logarithm(side)
    return cases((x == 0, at_zero), otherwise=inside) if side == UPPER else inside


def log_quantile(side: float, a: Lanes, p: Lanes) -> Lanes:
    """The logarithm of the point that has the probability `p` on this side."""

    def sample(u: Lanes) -> Sample:
        x = exp(u)
        return Sample(tail(a, x, u), _log_poisson(a, x, u) + log(a), a - x)

    def solve() -> Lanes:
        low = (log_lower + log_factorial(a)) / a  # from the first term of the series
        high = log(a + sqrt(a) * sqrt(-2 * log_upper) - log_upper)  # from Chernoff's bound
        cube_root = 1 - 1 / (9 * a) + normal_score(log_lower, log_upper) / (3 * sqrt(a))  # Wilson and Hilferty
        reach = log(a) - log_upper  # where the shape is small, the upper tail is about a exp(-x) / (1 + x)
        guess = where(a < 0.3, log(reach - log1p(reach)), log(a) + 3 * log(cube_root))
        is_good = (guess > low) & (low > log1p(a) - 2.5) & ((a >= 0.3) | (reach > 1))
        return quantile(sample, log_lower, log_upper, (low, where(is_good, guess, low), high), a)

    log_lower, log_upper = (log(p), log1p(-p)) if side == LOWER else (log1p(-p), log(p))
    return cases(((p > 0) & (p < 1), solve), otherwise=log_lower - log_upper)
