"""The gamma and beta functions. The formulas expect float64."""

import math

import numpy as np

from cotan._array.special.normal import LOG_ROOT_TAU
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete
from cotan._ops.creation import constant
from cotan._ops.elementwise import where
from cotan._ops.functions import (
    Formula,
    composite,
    copysign,
    digamma,
    exp,
    floor,
    gammaln,
    log,
    log1p,
    maximum,
    minimum,
    rint,
    sin,
    tan,
)
from cotan._ops.polygamma import BERNOULLI
from cotan._ops.polynomials import horner

_LARGE = 10  # from here on, Stirling's series has converged


def gammasgn(x: Tensor) -> Tensor:
    return where(x < 0, where(x == floor(x), math.nan, 1 - 2 * (floor(x) % 2)), where(x == x, copysign(1, x), x))


def gamma(x: Tensor) -> Tensor:
    # The exponential would magnify the rounding of a large logarithm, so the pole at 0 is divided out.
    small = abs(x) < 0.5
    shifted = where(small, x + 1, x)
    return gammasgn(shifted) * exp(gammaln(shifted)) / where(small, x, 1)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == floor(x))


def _poles_cancel(a: Tensor, b: Tensor) -> Tensor:
    """Are `gamma(a)` and `gamma(a + b)` both infinite? Then `beta(a, b)` is `(-1)**b * beta(1 - a - b, b)`."""
    return _is_pole(a) & (b > 0) & (b == floor(b)) & (a + b <= 0) & (a > -math.inf)


def _stirling_remainder(x: Tensor) -> Tensor:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, for a large `x`."""
    return horner([b / (2 * j * (2 * j - 1)) for j, b in enumerate(BERNOULLI, 1)], (1 / x) ** 2) / x


def _sine_at_fraction(*terms: Tensor) -> Tensor:
    """`sin(pi * sum(terms))` up to its sign, with the whole part of each term left out."""
    first, *rest = (x - rint(x) for x in terms)
    total = sum(rest, first)
    return sin(math.pi * (total - rint(total)))


def _by_cases(holds: Tensor, on_true: Formula, on_false: Formula, *operands: Tensor) -> Tensor:
    """`where` between two formulas. On real values, each is computed for its own elements alone."""
    if state.trace is not None or not is_concrete(holds):
        return where(holds, on_true(*operands), on_false(*operands))
    mask = holds._data
    if mask.all() or not mask.any():
        return (on_true if mask.all() else on_false)(*operands)
    out = np.empty(mask.shape, operands[0].dtype)
    for formula, own in ((on_true, mask), (on_false, ~mask)):
        out[own] = formula(*(Tensor(np.broadcast_to(x._data, mask.shape)[own]) for x in operands))._data
    return Tensor(out)


def _betaln(x: Tensor, y: Tensor) -> Tensor:
    if state.trace is None and all(is_concrete(v) and ((v._data > 0) & (v._data < math.inf)).all() for v in (x, y)):
        return _betaln_by_series(maximum(x, y), minimum(x, y))
    # A negative argument that outweighs the other is reflected, as `gamma(a) * gamma(1 - a) = pi / sin(pi * a)`.
    a, b = where(abs(x) < abs(y), y, x), where(abs(x) < abs(y), x, y)
    cancel = _poles_cancel(a, b)
    reflected = ((a < -1) & ~_is_pole(a)) | cancel
    sines = where(reflected & ~cancel, log(abs(_sine_at_fraction(a, b) / _sine_at_fraction(a))), 0)
    a = where(reflected, 1 - a - b, a)
    a, b = where(a < b, b, a), where(a < b, a, b)
    finite = _betaln_by_series(a, b)
    return where(_is_pole(a) | _is_pole(b), math.inf, where((a == math.inf) & (b < a), -b * a, finite)) + sines


def _betaln_by_series(a: Tensor, b: Tensor) -> Tensor:
    """For `a >= b`, with Stirling's series for the large arguments, whose leading terms are cancelled on paper."""

    def plain(a: Tensor, b: Tensor) -> Tensor:
        return gammaln(b) + (gammaln(a) - gammaln(a + b))

    def one_large(a: Tensor, b: Tensor, shared: Tensor) -> Tensor:
        return (shared + b) + gammaln(b) - b * log(a + b)

    def both_large(a: Tensor, b: Tensor, shared: Tensor) -> Tensor:
        return shared + _stirling_remainder(b) + LOG_ROOT_TAU - log(b) / 2 - b * log1p(a / b)

    def large(a: Tensor, b: Tensor) -> Tensor:
        shared = _stirling_remainder(a) - _stirling_remainder(a + b) - (a - 0.5) * log1p(b / a)
        return _by_cases(b >= _LARGE, both_large, one_large, a, b, shared)

    return _by_cases((a >= _LARGE) & (a + b >= _LARGE), large, plain, a, b)


def _digamma_rise(a: Tensor, b: Tensor) -> Tensor:
    """`digamma(a + b) - digamma(a)`, by recurrence and Stirling's series with `b` factored out of each term."""
    plain = (a <= 0) | (a + b <= 0) | ((a < 1) & (b > a))
    start, step = where(plain, 1, a), where(plain, 0, b)
    u, v = 1 / (start + _LARGE), 1 / (start + step + _LARGE)
    # Horner's rule for the series p in u**2, together with the divided difference of p between u**2 and v**2.
    *lower, second, last = [0, *(number / (2 * j) for j, number in enumerate(BERNOULLI, 1))]
    series, divided = last * u * u + second, constant(last, u.dtype)
    for coefficient in reversed(lower):
        series, divided = series * u * u + coefficient, divided * v * v + series
    total = log1p(step / (start + _LARGE)) + step / (start + step + _LARGE) * u * (0.5 + (u + v) * divided)
    for k in reversed(range(_LARGE)):
        total = total + step / (start + step + k) / (start + k)
    return where(plain, digamma(a + b) - digamma(a), total)


def _betaln_slope(a: Tensor, b: Tensor) -> Tensor:
    cancel = _poles_cancel(a, b)
    reflected = ((a < 0) & (a + b < 0) & ~_is_pole(a)) | cancel
    rise = _digamma_rise(where(reflected, 1 - a - b, a), b)
    # Reflection adds a difference of cotangents, which is a product where the two are near each other.
    u, v = (where(reflected & ~cancel, x - rint(x), elsewhere) for x, elsewhere in ((a, 0.5), (b, 0)))
    first, second = math.pi * u, math.pi * (u + v)
    product = sin(math.pi * v) / sin(second) / sin(first)
    cotangents = math.pi * where(abs(v) < abs(u), product, 1 / tan(first) - 1 / tan(second))
    return where(reflected, rise - cotangents, -rise)


betaln = composite("betaln", _betaln, lambda x, y: _betaln_slope(x, y), lambda x, y: _betaln_slope(y, x), slow=True)


def beta(a: Tensor, b: Tensor) -> Tensor:
    whole = where(_poles_cancel(a, b), b, where(_poles_cancel(b, a), a, 0))
    sign = gammasgn(a) * gammasgn(b) * where(_is_pole(a + b), 1, gammasgn(a + b))
    return where(_is_pole(a) | _is_pole(b), 1 - 2 * (whole % 2), sign) * exp(betaln(a, b))
