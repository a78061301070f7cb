"""The gamma and beta functions, and ratios of them."""

import functools
import math
import operator

import numpy as np

from cotan._array.special.normal import LOG_ROOT_TAU
from cotan._array.special.ufunc import ufunc, wide_ufunc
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
    masked_multiply,
    maximum,
    minimum,
    rint,
    sin,
    tan,
)
from cotan._ops.movement import StopGradient
from cotan._ops.polygamma import BERNOULLI
from cotan._ops.polynomials import horner
from cotan._ops.special import special
from cotan._special.gamma import LARGE, STIRLING


@ufunc
def gammasgn(x: Tensor, /) -> Tensor:
    """The sign of `gamma(x)`."""
    return where(x < 0, where(x == floor(x), math.nan, 1 - 2 * (floor(x) % 2)), where(x == x, copysign(1, x), x))


@wide_ufunc
def gamma(x: Tensor, /) -> Tensor:
    """The gamma function."""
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
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`: `_special.gamma.stirling_remainder`, as ops that fuse."""
    return horner(STIRLING[:8], (1 / x) ** 2) / x


def _sin_of_turns(*terms: Tensor) -> Tensor:
    """`sin(pi * sum(terms))`, with exact zeros, and with no digit of a small term lost to a whole one."""
    fraction = functools.reduce(operator.add, [x - rint(x) for x in terms])
    halves = functools.reduce(operator.add, [rint(x) / 2 for x in (*terms, fraction)])
    sine = sin(math.pi * (fraction - rint(fraction)))
    return where(halves == floor(halves), sine, -sine)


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
    sines = where(reflected & ~cancel, log(abs(_sin_of_turns(a, b) / _sin_of_turns(a))), 0)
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
        return _by_cases(b >= LARGE, both_large, one_large, a, b, shared)

    return _by_cases((a >= LARGE) & (a + b >= LARGE), large, plain, a, b)


def _digamma_rise(a: Tensor, b: Tensor) -> Tensor:
    """`digamma(a + b) - digamma(a)`, by recurrence and Stirling's series with `b` factored out of each term."""
    plain = (a <= 0) | (a + b <= 0) | ((a < 1) & (b > a))
    start, step = where(plain, 1, a), where(plain, 0, b)
    u, v = 1 / (start + LARGE), 1 / (start + step + LARGE)
    # Horner's rule for the series p in u**2, together with the divided difference of p between u**2 and v**2.
    *lower, second, last = [0, *(number / (2 * j) for j, number in enumerate(BERNOULLI, 1))]
    series, divided = last * u * u + second, constant(last, u.dtype)
    for coefficient in reversed(lower):
        series, divided = series * u * u + coefficient, divided * v * v + series
    total = log1p(step / (start + LARGE)) + step / (start + step + LARGE) * u * (0.5 + (u + v) * divided)
    for k in reversed(range(LARGE)):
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


_log_beta = composite("betaln", _betaln, lambda x, y: _betaln_slope(x, y), lambda x, y: _betaln_slope(y, x), slow=True)


@wide_ufunc
def betaln(a: Tensor, b: Tensor, /) -> Tensor:
    """`log(abs(beta(a, b)))`."""
    return _log_beta(a, b)


@wide_ufunc
def beta(a: Tensor, b: Tensor, /) -> Tensor:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    whole = where(_poles_cancel(a, b), b, where(_poles_cancel(b, a), a, 0))
    sign = gammasgn(a) * gammasgn(b) * where(_is_pole(a + b), 1, gammasgn(a + b))
    return where(_is_pole(a) | _is_pole(b), 1 - 2 * (whole % 2), sign) * exp(_log_beta(a, b))


def whole_where(condition: Tensor, x: Tensor) -> Tensor:
    """`x` without the rounding error of a result that is known to be whole."""
    fixed = StopGradient()(x)
    return x + where(condition & (abs(fixed) < 2.0**53), rint(fixed) - fixed, 0)


@wide_ufunc
def rgamma(x: Tensor, /) -> Tensor:
    """`1 / gamma(x)`, which is smooth at the poles."""
    is_reflected, is_small = x <= -0.5, abs(x) < 0.5
    logarithm = gammaln(where(is_reflected, 1 - x, where(is_small, 1 + x, x)))
    half = exp(where(is_reflected, logarithm, -logarithm) / 2)
    factor = where(is_reflected, _sin_of_turns(where(is_reflected, x, 0)) / math.pi, where(is_small, x, 1))
    return masked_multiply(masked_multiply(factor, half), half)


@wide_ufunc
def poch(z: Tensor, m: Tensor, /) -> Tensor:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    is_reflected = (z <= 0) & (z + m <= 0)
    start = where(is_reflected, 1 - z - m, z)
    is_rising, straddles = m >= 0, ~is_reflected & ((z <= 0) | (z + m <= 0))
    logarithm = special("log_poch", where(is_rising, start, start + m), where(is_rising, m, -m))
    at_poles = is_reflected & _is_pole(z) & _is_pole(z + m)
    first, last = (where(is_reflected & ~at_poles, x, 0.5) for x in (z, z + m))
    sines = where(at_poles, 1 - 2 * (floor(m) % 2), _sin_of_turns(first) / _sin_of_turns(last))
    ratio = sines * exp(where(is_rising, logarithm, -logarithm))
    ratio = where(straddles, gamma(where(straddles, z + m, 1)) * rgamma(where(straddles, z, 1)), ratio)
    ratio = where(
        z == math.inf,
        where(z == math.inf, z, 1) ** StopGradient()(m),
        where(_is_pole(z + m) & ~_is_pole(z) & (z == z), math.inf, ratio),
    )
    return whole_where((z == floor(z)) & (m == floor(m)) & is_rising, ratio)


@wide_ufunc
def binom(x: Tensor, y: Tensor, /) -> Tensor:
    """The binomial coefficient of real numbers."""
    is_low = y < x - y
    least, most = where(is_low, y, x - y), where(is_low, x - y, y)
    is_reflected = least < -0.5
    complete = beta(where(is_reflected, x + 1, most + 1), where(is_reflected, -least, least + 1))
    sine = _sin_of_turns(where(is_low, 0, x), where(is_low, y, -y)) / -math.pi
    result = where(is_reflected, sine * complete, 1 / (x + 1) / where(is_reflected, 1, complete))
    return where(_is_pole(x + 1), math.nan, whole_where((x == floor(x)) & (y == floor(y)), result))
