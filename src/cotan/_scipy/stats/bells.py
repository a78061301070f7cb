"""The normal distribution and its relatives, and the other bell curves."""

import math

import numpy as np

from cotan._array import namespace as xp
from cotan._array.special.bessel import i0, i0e
from cotan._array.special.elementary import log_expit, logit
from cotan._array.special.normal import LOG_ROOT_TAU, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri, ndtri_exp
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import (
    atan,
    atan2,
    cos,
    erf,
    erfc,
    exp,
    expit,
    hypot,
    log,
    log1p,
    logaddexp,
    maximum,
    minimum,
    rint,
    sin,
    sqrt,
    tan,
)
from cotan._ops.movement import StopGradient
from cotan._ops.special import special
from cotan._scipy.stats.continuous import WHOLE_LINE, Continuous, Symmetric
from cotan._scipy.stats.distribution import Probability, Support, log_complement, log_density
from cotan._special.coefficients import GAUSS_NODES, GAUSS_WEIGHTS

_ROOT_TWO, _LOG_TWO = math.sqrt(2), math.log(2)


def _log_bell(x: Tensor) -> Tensor:
    return x * (x * -0.5) - LOG_ROOT_TAU


def _size(x: Tensor) -> Tensor:
    """`abs(x)`, with the slope 1 at 0, to go with a choice of side by `x < 0`."""
    return where(x < 0, -x, x)


class _norm(Symmetric):
    """The normal distribution."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return _log_bell(x)

    def _cdf(self, x: Tensor) -> Tensor:
        return ndtr(x)

    def _logcdf(self, x: Tensor) -> Tensor:
        return log_ndtr(x)

    def _ppf(self, q: Tensor) -> Tensor:
        return ndtri(q)


class _t(Symmetric):
    """Student's t distribution."""

    shapes = "df"
    _is_wide = True

    def _logpdf(self, x: Tensor, df: Tensor) -> Tensor:
        return log_density("t", df, x)

    def _cdf(self, x: Tensor, df: Tensor) -> Tensor:
        return special("stdtr", df, x)

    def _logcdf(self, x: Tensor, df: Tensor) -> Tensor:
        return special("log_stdtr", df, x)

    def _ppf(self, q: Tensor, df: Tensor) -> Tensor:
        return special("stdtrit", df, q)


class _cauchy(Symmetric):
    """Cauchy's distribution."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return -2 * log(hypot(x, 1)) - math.log(math.pi)

    def _cdf(self, x: Tensor) -> Tensor:
        return atan2(1, -x) / math.pi

    def _logcdf(self, x: Tensor) -> Tensor:
        tail = self._cdf(-_size(x))
        return where(x < 0, log(tail), log1p(-tail))

    def _ppf(self, q: Tensor) -> Tensor:
        return where(abs(q - 0.5) < 0.25, tan(math.pi * (q - 0.5)), -1 / tan(math.pi * (q - rint(q))))


class _laplace(Symmetric):
    """Laplace's distribution, with the density `exp(-abs(x)) / 2`."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return -abs(x) - _LOG_TWO

    def _cdf(self, x: Tensor) -> Tensor:
        tail = exp(-_size(x)) / 2
        return where(x < 0, tail, 1 - tail)

    def _logcdf(self, x: Tensor) -> Tensor:
        return where(x < 0, x - _LOG_TWO, log1p(exp(-_size(x)) / -2))

    def _ppf(self, q: Tensor) -> Tensor:
        return where(q < 0.5, log(2 * q), -log(2 - 2 * q))


class _logistic(Symmetric):
    """The logistic distribution, whose `cdf` is `expit`."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return -_size(x) - 2 * log1p(exp(-_size(x)))

    def _cdf(self, x: Tensor) -> Tensor:
        return expit(x)

    def _logcdf(self, x: Tensor) -> Tensor:
        return log_expit(x)

    def _ppf(self, q: Tensor) -> Tensor:
        return logit(q)


class _halfnorm(Continuous):
    """The size of a normal variable."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return _log_bell(x) + _LOG_TWO

    def _tail(self, upper: bool, x: Tensor) -> Tensor:
        return (erfc if upper else erf)(x / _ROOT_TWO)

    def _log_tail(self, upper: bool, x: Tensor) -> Tensor:
        moderate = super()._log_tail(upper, x)
        return where(x > 1, log_ndtr(-x) + _LOG_TWO, moderate) if upper else moderate

    def _quantile(self, p: Probability) -> Tensor:
        return _ROOT_TWO * (erfcinv if p.is_upper else erfinv)(p.value)


class _halfcauchy(Continuous):
    """The size of a Cauchy variable."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return cauchy._logpdf(x) + _LOG_TWO

    def _tail(self, upper: bool, x: Tensor) -> Tensor:
        return (atan2(1, x) if upper else atan(x)) * (2 / math.pi)

    def _quantile(self, p: Probability) -> Tensor:
        lower, upper = p.of(False), p.of(True)
        return where(lower < upper, tan(math.pi / 2 * lower), 1 / tan(math.pi / 2 * upper))


class _lognorm(Continuous):
    """`exp(s * z)` for a standard normal `z`."""

    shapes = "s"

    def _logpdf(self, x: Tensor, s: Tensor) -> Tensor:
        return where(x == 0, -math.inf, _log_bell(log(x) / s) - log(x) - log(s))

    def _tail(self, upper: bool, x: Tensor, s: Tensor) -> Tensor:
        return norm._tail(upper, log(x) / s)

    def _log_tail(self, upper: bool, x: Tensor, s: Tensor) -> Tensor:
        return norm._log_tail(upper, log(x) / s)

    def _quantile(self, p: Probability, s: Tensor) -> Tensor:
        return exp(s * norm._quantile(p))


def _finite(end: Tensor) -> Tensor:
    """Far enough to stand for infinity, whose derivatives would be NaN."""
    return where(abs(end) > 1e100, where(end < 0, -1e100, 1e100), end)


def _log_normal_mass(a: Tensor, b: Tensor) -> Tensor:
    """`log(ndtr(b) - ndtr(a))`."""
    a, b = _finite(a), _finite(b)
    low, high = where(a + b > 0, -b, a), where(a + b > 0, -a, b)
    in_tail = high < -0.5
    inner = log_ndtr(high)
    central = log((erf(high / _ROOT_TWO) - erf(low / _ROOT_TWO)) / 2)
    return where(in_tail | (high > 1), inner + log_complement(log_ndtr(low) - inner), central)


class _truncnorm(Continuous):
    """A standard normal variable between `a` and `b`, which `loc` and `scale` then move with it."""

    shapes = "a, b"
    _is_wide = True

    def _is_valid(self, a: Tensor, b: Tensor) -> Tensor:
        return a < b

    def _support(self, a: Tensor, b: Tensor) -> Support:
        return a, b

    def _logpdf(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _log_bell(x) - _log_normal_mass(a, b)

    def _log_tail(self, upper: bool, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        below, above = _log_normal_mass(a, x), _log_normal_mass(x, b)
        return log_expit(above - below if upper else below - above)

    def _quantile(self, p: Probability, a: Tensor, b: Tensor) -> Tensor:
        mass = _log_normal_mass(a, b)
        below = logaddexp(log_ndtr(_finite(a)), p.log_of(False) + mass)
        above = logaddexp(log_ndtr(-_finite(b)), p.log_of(True) + mass)
        x = ndtri_exp(where(below < above, below, above))
        x = where(below < above, x, -x)
        return x + StopGradient()(minimum(maximum(x, a), b) - x)  # rounding may have left the support


class _skewnorm(Continuous):
    """The density `2 * norm.pdf(x) * norm.cdf(a * x)`."""

    shapes = "a"

    def _is_valid(self, a: Tensor) -> Tensor:
        return abs(a) < math.inf

    def _support(self, a: Tensor) -> Support:
        return WHOLE_LINE

    def _logpdf(self, x: Tensor, a: Tensor) -> Tensor:
        return _log_bell(x) + log_ndtr(a * x) + _LOG_TWO

    def _log_tail(self, upper: bool, x: Tensor, a: Tensor) -> Tensor:
        return special("log_skewnorm_cdf", -a, -x) if upper else special("log_skewnorm_cdf", a, x)

    def _range_of_quantiles(self, a: Tensor) -> Support:
        return -40.0, 40.0


def _log_mills(x: Tensor) -> Tensor:
    """The logarithm of Mills's ratio, `ndtr(-x) / norm.pdf(x)`."""
    is_far = x < -20
    return where(is_far, -_log_bell(x), log(erfcx(where(is_far, 0, x) / _ROOT_TWO) * math.sqrt(math.pi / 2)))


def _log_mills_drop(x: Tensor, step: Tensor) -> Tensor:
    """`_log_mills(x + step) - _log_mills(x)`. Over a short step that would cancel, so the slope is integrated."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    points = x[..., None] + step[..., None] * ((nodes + 1) / 2)
    inverse = 1 / maximum(points, 100) ** 2  # far out, the slope cancels too
    far = -sqrt(inverse) * (1 - inverse * (2 - inverse * (10 - inverse * (74 - 706 * inverse))))
    slopes = where(points > 100, far, points - exp(-_log_mills(points)))
    is_short = step < 0.02 * maximum(x, 1)
    return where(is_short, step * xp.sum(slopes * (weights / 2), axis=-1), _log_mills(x + step) - _log_mills(x))


def _from_either_tail(upper: bool, log_lower: Tensor, log_upper: Tensor) -> Tensor:
    """The logarithm of one tail, given formulas for both that are accurate where their tails are small."""
    own, other = (log_upper, log_lower) if upper else (log_lower, log_upper)
    return where(own < other, own, log_complement(where(own < other, -1, other)))


class _exponnorm(Continuous):
    """A standard normal variable plus an exponential one of the mean `K`."""

    shapes = "K"
    _is_wide = True

    def _support(self, K: Tensor) -> Support:
        return WHOLE_LINE

    def _logpdf(self, x: Tensor, K: Tensor) -> Tensor:
        rate = 1 / K
        right, left = rate * (rate / 2 - x) + log_ndtr(x - rate), _log_bell(x) + _log_mills(rate - x)
        return log(rate) + where(x > rate, right, left)

    def _log_tail(self, upper: bool, x: Tensor, K: Tensor) -> Tensor:
        lower = log_ndtr(x) + log_complement(_log_mills_drop(-x, 1 / K))
        return _from_either_tail(upper, lower, logaddexp(log_ndtr(-x), self._logpdf(x, K) + log(K)))

    def _range_of_quantiles(self, K: Tensor) -> Support:
        return -40.0, 40 + 750 * K


class _invgauss(Continuous):
    """The inverse Gaussian distribution with the mean `mu`, and 1 for its other parameter."""

    shapes = "mu"
    _is_wide = True

    def _logpdf(self, x: Tensor, mu: Tensor) -> Tensor:
        return where(x == 0, -math.inf, _log_bell((x / mu - 1) / sqrt(x)) - 1.5 * log(x))

    def _log_tail(self, upper: bool, x: Tensor, mu: Tensor) -> Tensor:
        score, step = (x / mu - 1) / sqrt(x), 2 / sqrt(x)
        lower = logaddexp(log_ndtr(score), _log_bell(score) + _log_mills(score + step))
        return _from_either_tail(upper, lower, log_ndtr(-score) + log_complement(_log_mills_drop(score, step)))


class _vonmises_line(Continuous):
    """The density `exp(kappa * cos(x)) / (2 pi i0(kappa))`, from -pi to pi."""

    shapes = "kappa"
    _is_wide = True

    def _is_valid(self, kappa: Tensor) -> Tensor:
        return kappa >= 0

    def _support(self, kappa: Tensor) -> Support:
        return -math.pi, math.pi

    def _range_of_quantiles(self, kappa: Tensor) -> Support:
        return -math.pi, math.pi

    def _logpdf(self, x: Tensor, kappa: Tensor) -> Tensor:
        scaled = where(kappa < 1, log(i0(minimum(kappa, 1))) - kappa, log(i0e(kappa)))  # i0e has a corner at 0
        return -2 * kappa * sin(x / 2) ** 2 - scaled - math.log(math.tau)

    def _beyond(self, x: Tensor, kappa: Tensor) -> Tensor:
        """The probability from `x >= 0` to pi over the density at `x`, by Gauss's rule over a fall of `exp(-44)`."""
        fall, (sine, cosine) = StopGradient()(22 / kappa), (StopGradient()(f(x / 2)) for f in (sin, cos))
        far_sine, far_cosine = sqrt(sine * sine + fall), sqrt(cosine * cosine - fall)
        reach = 2 * atan2(fall / (far_sine * cosine + far_cosine * sine), far_cosine * cosine + far_sine * sine)
        length = where(fall < cosine * cosine, reach, math.pi - x)
        halves = length[..., None] * (np.array(GAUSS_NODES) / 2)
        terms = exp(-2 * kappa[..., None] * sin(halves) * sin(x[..., None] + halves)) * np.array(GAUSS_WEIGHTS)
        return length * xp.sum(terms, axis=-1)

    def _tail(self, upper: bool, x: Tensor, kappa: Tensor) -> Tensor:
        turns = rint(x / math.tau)
        x = x - math.tau * turns
        beyond = self._beyond(_size(x), kappa) * self._pdf(x, kappa)
        return where((x < 0) != upper, beyond, 1 - beyond) + (-turns if upper else turns)

    def _log_tail(self, upper: bool, x: Tensor, kappa: Tensor) -> Tensor:
        beyond = log(self._beyond(_size(x), kappa)) + self._logpdf(x, kappa)
        return where((x < 0) != upper, beyond, log_complement(beyond))


class _vonmises(_vonmises_line):
    """`vonmises_line` on the whole line. The density is periodic, and `cdf` gains 1 with each turn."""

    def _support(self, kappa: Tensor) -> Support:
        return WHOLE_LINE

    def _log_tail(self, upper: bool, x: Tensor, kappa: Tensor) -> Tensor:
        return where(abs(x) < math.pi, super()._log_tail(upper, x, kappa), log(self._tail(upper, x, kappa)))


norm, t, cauchy, laplace, logistic = _norm(), _t(), _cauchy(), _laplace(), _logistic()
halfnorm, halfcauchy, lognorm, truncnorm = _halfnorm(), _halfcauchy(), _lognorm(), _truncnorm()
skewnorm, exponnorm, invgauss = _skewnorm(), _exponnorm(), _invgauss()
vonmises, vonmises_line = _vonmises(), _vonmises_line()
