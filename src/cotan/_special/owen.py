"""Owen's T function, and the tails of the skew normal distribution, which are the same integral over other ranges."""

import math

from cotan._special.coefficients import ERFCX
from cotan._special.control import cases, integral
from cotan._special.gamma import LOG_ROOT_TAU
from cotan._special.jets import (
    Number,
    constant,
    exp,
    fitted,
    log,
    minimum,
    polynomial,
    sqrt,
    value,
    where,
)
from cotan._special.tails import LOWER, UPPER, Tail

_REACH = 9.5  # standard deviations, past which the bell curve adds nothing
_ERF = [(-1 / 2) ** n / (math.factorial(n) * (2 * n + 1) * math.sqrt(math.tau)) for n in range(17)]


def _scaled_tail(h: Number) -> Number:
    """`ndtr(-h) * exp(h**2 / 2)` for `h >= 0`."""
    x = minimum(h, 1e300) * math.sqrt(0.5)
    return fitted(ERFCX, x / (x + 4)) / (2 + 4 * x)


def _normal_tail(h: Number) -> Number:
    return _scaled_tail(h) * exp(h * h / -2)


def _normal_centre(h: Number) -> Number:
    """`ndtr(h) - 1/2`."""
    return where(abs(h) < 1, h * polynomial(_ERF, h * h), where(h < 0, -1.0, 1.0) * (0.5 - _normal_tail(abs(h))))


def _integrand(h: Number, x: Number) -> Number:
    return exp(h * x * (h * x) / -2) / (1 + x * x)


def _wedge(h: Number, a: Number) -> tuple[Number, Number]:
    """`owens_t(h, a)` and `ndtr(-h) / 2` less that, both over `exp(-h**2 / 2)`, for `h >= 0` and `a >= 0`.

    A steep wedge is found from the flat one that completes it to a corner.
    """
    is_steep, tall = a > 1, where(h == 0, where(a < math.inf, h * a, 0.0), h * a)
    height, slope = where(is_steep, minimum(tall, 1e300), h), where(is_steep, 1 / a, a)
    flat = integral(lambda x: _integrand(height, x), minimum(slope, _REACH / value(height))) / math.tau
    half = _scaled_tail(h) / 2

    def steep() -> tuple[Number, Number]:
        rest = exp((h - tall) * (h + tall) / 2) * (flat - _scaled_tail(tall) * _normal_centre(h))
        return half - rest, rest

    return cases((is_steep, steep), otherwise=(flat, half - flat))


def owens_t(h: Number, a: Number) -> Number:
    h = minimum(abs(h), 40.0)
    return where(a < 0, -1.0, 1.0) * exp(h * h / -2) * _wedge(h, abs(a))[0]


def slope_in_height(h: Number, a: Number) -> Number:
    return -exp(h * h / -2 - LOG_ROOT_TAU) * _normal_centre(where(h == 0, where(abs(a) < math.inf, h * a, 0.0), h * a))


def slope_in_slope(h: Number, a: Number) -> Number:
    return where(abs(a) < math.inf, exp(h * h / -2) / math.tau * _integrand(h, a), 0.0)


def skew_normal_tail(a: Number, x: Number) -> Tail:
    """The lower tail is `ndtr(x) - 2 owens_t(x, a)`, which cancels on the thin side."""
    side = where(x < 0, LOWER, UPPER)
    h, slope = abs(x), -side * a

    def thin() -> Tail:
        """The integral of Owen's integrand from `slope` on."""
        start = value(h * slope)
        length = _REACH**2 / (start + sqrt(start * start + _REACH**2))

        def integrand(s: Number) -> Number:
            t = 1 + s / (h * slope)
            return exp(-s * (h * slope + s / 2)) / (t * t + 1 / slope / slope)

        total = log(integral(integrand, length) / math.pi) - log(h) - 2 * log(slope)
        return Tail(constant(1), total - h * h / 2 - h * slope * (h * slope) / 2, side)

    def thick() -> Tail:
        wedge, rest = _wedge(h, abs(slope))
        own = log(2 * where(slope < 0, rest + 2 * wedge, rest)) - h * h / 2
        other = 2 * (_normal_centre(h) + rest * exp(h * h / -2))
        is_most = (slope < 0) & (other < 0.5)  # of the distribution on this side
        return Tail(constant(1), where(is_most, log(other), own), where(is_most, -side, side))

    return cases((h == math.inf, lambda: Tail.empty(side)), (h * slope > 2, thin), otherwise=thick)
