"""What the incomplete gamma and beta functions share: one tail gives the other, and their inverses have one solver."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cotan._special.coefficients import NORMAL_QUANTILE
from cotan._special.control import cases, integral, repeat
from cotan._special.jets import (
    Number,
    constant,
    exp,
    expm1,
    fitted,
    log,
    log1p,
    maximum,
    minimum,
    polynomial,
    sqrt,
    value,
    where,
)
from cotan._special.machine import Lanes

LOWER, UPPER = -1.0, 1.0
PEAKED = 100  # from such shapes on, series and fractions are slow near the mean, and the density is nearly normal
NARROW = 1e20  # from such shapes on, a quantile's first guess is right, and floats barely resolve the bell
_DEPTH = 44  # a tail is integrated until the logarithm of its density has fallen this far
_SMALL_SHAPE = 0.2
EXP_REMAINDER = [1 / math.factorial(k) for k in range(2, 26)]


class Tail(NamedTuple):
    """The probability `weight * exp(exponent)` on one `side`. If it is near 1, the weight is exactly 1.

    The weight holds a factor that vanishes with a shape, whose logarithm's derivatives would cancel.
    """

    weight: Number
    exponent: Number
    side: Number

    @staticmethod
    def empty(side: Number) -> "Tail":
        return Tail(constant(1), constant(-math.inf), side)

    def _both(self) -> tuple[Number, Number]:
        own = self.weight * exp(self.exponent)
        return own, where(self.weight == 1, 0 - expm1(self.exponent), 1 - own)

    def probability(self, side: Number) -> Number:
        return where(self.side == side, *self._both())

    def logarithm(self, side: Number) -> Number:
        def complement() -> Number:
            own, other = self._both()
            return where(own < 0.5, log1p(-own), log(other))

        return cases((self.side == side, lambda: log(self.weight) + self.exponent), otherwise=complement)


def weight_and_rest(factor: Number) -> tuple[Number, Number]:
    """A small factor is a `Tail`'s weight, and any other joins its exponent. One of the two is the constant 1."""
    return where(factor < 1, factor, 1.0), where(factor < 1, 1.0, factor)


def exp_remainder(x: Number) -> Number:
    """`exp(x) - 1 - x`, for `abs(x) < 2`."""
    return x * x * polynomial(EXP_REMAINDER, x)


def needs_split(shape: Number, exponent: Number) -> Lanes:
    """Would derivatives cancel in `log(1 - exp(exponent))`, where the exponent is `shape * rate`?

    That is about `log(shape * -rate)`. Its mixed derivative in the shape and the point is of the size 1, but the chain
    rule gives it as a difference of two terms of the size `1 / shape`. So `log(shape)` has to be split off first, which
    leaves `log(complement_over_shape(shape, rate))`.
    """
    return (shape < _SMALL_SHAPE) & (exponent > -0.25)


def complement_over_shape(shape: Number, rate: Number) -> Number:
    """`(1 - exp(shape * rate)) / shape`, where `needs_split` holds."""
    exponent = shape * rate
    return -rate * (1 + exponent * polynomial(EXP_REMAINDER[:14], exponent))


def bell_integral(slope: Number, curvature: Number, bend: Callable[[Number], Number]) -> Number:
    """The integral of `exp(-slope * s - bend(s))` over positive `s`, where `bend(s)` is near `curvature * s**2 / 2`."""
    root = sqrt(value(curvature))
    score = value(slope) / root
    length = 2 * _DEPTH / (score + sqrt(score * score + 2 * _DEPTH)) / root
    length = length * sqrt(_DEPTH / value(slope * length + bend(length)))
    return integral(lambda s: exp(-slope * s - bend(s)), length)


def normal_score(log_lower: Lanes, log_upper: Lanes) -> Lanes:
    """The normal quantile with these tails, to about six digits."""
    radius = sqrt(-2 * minimum(log_lower, log_upper))
    score = radius - fitted(NORMAL_QUANTILE, 1 / sqrt(radius))
    return where(log_lower < log_upper, -score, score)


class Sample(NamedTuple):
    """A log-concave distribution at one point."""

    tail: Tail
    log_density: Lanes
    density_slope: Lanes  # of the logarithm


def quantile(
    sample: Callable[[Lanes], Sample], log_lower: Lanes, log_upper: Lanes, bracket: Sequence[Lanes], shape: Lanes
) -> Lanes:
    """The point that has these tails. `bracket` is a lower bound, a guess and an upper bound.

    Each step fits `A + B exp(c u)` to the logarithm of the smaller tail, which is exact in the limit of either end, and
    converges cubically. A step that would leave the bracket is a bisection.
    """
    side, target = where(log_lower < log_upper, LOWER, UPPER), minimum(log_lower, log_upper)

    def step(_: Lanes, u: Lanes, low: Lanes, high: Lanes) -> tuple[Sequence[Lanes], Lanes]:
        at = sample(u)
        logarithm = at.tail.logarithm(side)
        is_short = side * (logarithm - target) > 0
        low, high = where(is_short, u, low), where(is_short, high, u)
        slope = -side * exp(at.log_density - logarithm)
        newton, rate = (target - logarithm) / slope, at.density_slope - slope
        bend = maximum(rate * newton, -0.99)
        change = newton * where(abs(bend) > 1e-9, log1p(bend) / bend, 1 - bend / 2)
        # Rounding could otherwise send the steps from one end of the bracket to the other for ever.
        is_inside = ((u + change > low) & (u + change < high)) | (u + change == u)
        following = where(is_inside, u + change, low / 2 + high / 2)
        is_close = is_inside & (abs(change) * (1 + abs(slope) + abs(rate)) < 3e-6)
        return (following, low, high), ~is_close & (abs(following - u) > 2.0**-52 * abs(u))

    low, guess, high = bracket
    start = minimum(maximum(guess, low), high)
    margin = 1 + 1e-3 * abs(start)  # the bounds are rounded too

    def solve() -> Lanes:
        return repeat(step, start, low - margin, high + margin, limit=200)[0]

    return cases(((abs(start) < math.inf) & (shape < NARROW), solve), otherwise=start)
