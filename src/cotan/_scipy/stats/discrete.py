"""Distributions on the integers."""

import math
from collections.abc import Sequence
from typing import Any

from cotan._array import namespace as xp
from cotan._array.special.elementary import log_expit
from cotan._array.special.entropy import xlog1py
from cotan._array.special.normal import log_ndtr, ndtr, ndtri
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, floor, log, log1p, logaddexp, maximum, minimum, sqrt
from cotan._ops.movement import StopGradient
from cotan._ops.special import special
from cotan._scipy.stats.distribution import (
    Distribution,
    Probability,
    Support,
    exp_of_log,
    log_complement,
    log_density,
    sided,
)
from cotan._transforms.api.control_flow import while_loop

_SLACK = 2e-13  # of a tail's logarithm, so that ppf(cdf(k)) is k however cdf was rounded


def _is_count(n: Tensor) -> Tensor:
    return (n >= 0) & (n == floor(n)) & (n < math.inf)


def _is_probability(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


class Discrete(Distribution):
    _placement = {"loc": 0.0}
    _is_wide = True

    def _logpmf(self, k: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _pmf(self, k: Tensor, *shapes: Tensor) -> Tensor:
        return exp_of_log(self._logpmf(k, *shapes))

    def _guess(self, score: Tensor, *shapes: Tensor) -> Tensor:
        """Roughly the quantile that a normal distribution has at this score."""
        raise NotImplementedError

    def _standard(self, x: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
        return floor(x - loc) * scale  # which is 1, or NaN for a bad parameter

    def _ends_of_quantiles(self, *shapes: Tensor) -> Support:
        low, high = self._support(*shapes)
        return low - 1, high

    def _mass(self, is_log: bool, k: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        def formula(k: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
            k, (low, high) = (k - loc) * scale, self._support(*shapes)
            is_outside = (k < low) | (k > high) | (k > floor(k)) | (k == math.inf)
            mass = (self._logpmf if is_log else self._pmf)(k, *shapes)
            return where(is_outside, -math.inf if is_log else 0.0, where(k == k, mass, k)) * scale

        return self._evaluate("logpmf" if is_log else "pmf", formula, [k], args, kwargs)

    def pmf(self, k: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The probability of `k`."""
        return self._mass(False, k, args, kwargs)

    def logpmf(self, k: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`log(pmf(k))`, also where that underflows."""
        return self._mass(True, k, args, kwargs)

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        """From a guess, by steps that double until they bracket it, and then by bisection."""
        q, *own = xp.broadcast_arrays(*map(StopGradient(), (p.value, *shapes)))
        slack = _SLACK * -log(q) + where(q > 0.5, 2.0**-53, 0)

        def is_open(below: Tensor, above: Tensor, probe: Tensor) -> Tensor:
            return (below < probe) & (probe < above)

        def narrow(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            below, above, probe, step = state
            searches = is_open(below, above, probe)
            excess = self._log_tail(p.is_upper, where(searches, probe, math.nan), *own) - log(q)
            passed = excess <= slack if p.is_upper else excess >= -slack
            below, above = where(searches & ~passed, probe, below), where(searches & passed, probe, above)
            middle, step = floor(below / 2 + above / 2), maximum(step, floor(abs(probe) * 2.0**-50))
            following = where(passed, maximum(probe - step, middle), minimum(probe + step, middle))
            return below, above, where(searches & (excess == excess), following, math.nan), 2 * step

        below, above = (xp.zeros_like(q) + end for end in self._ends_of_quantiles(*own))
        guess = floor(self._guess(-ndtri(q) if p.is_upper else ndtri(q), *own))
        start = below, above, minimum(maximum(guess, below + 1), above - 1), xp.ones_like(q)
        return while_loop(lambda state: xp.any(is_open(*state[:3])), narrow, start)[1]


class _Summed(Discrete):
    """Its support is finite, and its tails have no formula."""

    def _log_tail(self, upper: bool, k: Tensor, *shapes: Tensor) -> Tensor:
        k, *own = xp.broadcast_arrays(k, *shapes)
        low, high = (StopGradient()(xp.zeros_like(k) + end) for end in self._support(*own))
        is_wanted = (k >= low) & (k < high) & self._is_valid(*own)

        def add(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            j, below, above = state
            mass = self._logpmf(minimum(j, high), *own)
            below = where(j <= k, logaddexp(below, mass), below)
            return j + 1, below, where((j > k) & (j <= high), logaddexp(above, mass), above)

        nothing = xp.full_like(k, -math.inf)
        _, below, above = while_loop(lambda state: xp.any(is_wanted & (state[0] <= high)), add, (low, nothing, nothing))
        return log_expit(above - below if upper else below - above)


def _log_binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    return log_density("beta", k + 1, n - k + 1, p) - log1p(n)


class _binom(Discrete):
    """The number of successes in `n` trials."""

    shapes = "n, p"

    def _is_valid(self, n: Tensor, p: Tensor) -> Tensor:
        return _is_count(n) & _is_probability(p)

    def _support(self, n: Tensor, p: Tensor) -> Support:
        return 0.0, n

    def _logpmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return _log_binomial(k, n, p)

    def _pmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special("beta_pdf", k + 1, n - k + 1, p) / (n + 1)

    def _tail(self, upper: bool, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special(sided("betainc{}", not upper), k + 1, n - k, p)

    def _log_tail(self, upper: bool, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special(sided("log_betainc{}", not upper), k + 1, n - k, p)

    def _guess(self, score: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return n * p + score * sqrt(n * p * (1 - p)) + (1 - 2 * p) * (score * score - 1) / 6 + 0.5


class _bernoulli(Discrete):
    """1 with the probability `p`, and otherwise 0."""

    shapes = "p"
    _is_wide = False

    def _is_valid(self, p: Tensor) -> Tensor:
        return _is_probability(p)

    def _support(self, p: Tensor) -> Support:
        return 0.0, 1.0

    def _logpmf(self, k: Tensor, p: Tensor) -> Tensor:
        return where(k == 1, log(p), log1p(-p))

    def _pmf(self, k: Tensor, p: Tensor) -> Tensor:
        return where(k == 1, p, 1 - p)

    def _tail(self, upper: bool, k: Tensor, p: Tensor) -> Tensor:
        return p if upper else 1 - p

    def _quantile(self, q: Probability, p: Tensor) -> Tensor:
        return (q.value < p if q.is_upper else q.value > 1 - p).astype(p.dtype)


class _poisson(Discrete):
    """Poisson's distribution with the mean `mu`."""

    shapes = "mu"

    def _is_valid(self, mu: Tensor) -> Tensor:
        return mu >= 0

    def _logpmf(self, k: Tensor, mu: Tensor) -> Tensor:
        return log_density("gamma", k + 1, mu)

    def _pmf(self, k: Tensor, mu: Tensor) -> Tensor:
        return special("gamma_pdf", k + 1, mu)

    def _tail(self, upper: bool, k: Tensor, mu: Tensor) -> Tensor:
        return special(sided("gammainc{}", not upper), k + 1, mu)

    def _log_tail(self, upper: bool, k: Tensor, mu: Tensor) -> Tensor:
        return special(sided("log_gammainc{}", not upper), k + 1, mu)

    def _guess(self, score: Tensor, mu: Tensor) -> Tensor:
        return mu + score * sqrt(mu) + (score * score - 1) / 6 + 0.5


class _nbinom(Discrete):
    """The number of failures before `n` successes. `n` need not be whole."""

    shapes = "n, p"

    def _is_valid(self, n: Tensor, p: Tensor) -> Tensor:
        return (n > 0) & (p > 0) & (p <= 1)

    def _logpmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return log_density("beta", n, k + 1, p) + log(p / (n + k))

    def _pmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special("beta_pdf", n, k + 1, p) * (p / (n + k))

    def _tail(self, upper: bool, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special(sided("betainc{}", upper), n, k + 1, p)

    def _log_tail(self, upper: bool, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return special(sided("log_betainc{}", upper), n, k + 1, p)

    def _guess(self, score: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return (n * (1 - p) + score * sqrt(n * (1 - p)) + (2 - p) * (score * score - 1) / 6) / p + 0.5


class _geom(Discrete):
    """The number of trials up to the first success."""

    shapes = "p"

    def _is_valid(self, p: Tensor) -> Tensor:
        return (p > 0) & (p <= 1)

    def _support(self, p: Tensor) -> Support:
        return 1.0, math.inf

    def _logpmf(self, k: Tensor, p: Tensor) -> Tensor:
        return xlog1py(k - 1, -p) + log(p)

    def _log_tail(self, upper: bool, k: Tensor, p: Tensor) -> Tensor:
        return k * log1p(-p) if upper else log_complement(k * log1p(-p))

    def _guess(self, score: Tensor, p: Tensor) -> Tensor:
        return log_ndtr(-score) / log1p(-p) + 1


class _randint(Discrete):
    """The uniform distribution on `range(low, high)`."""

    shapes = "low, high"

    def _is_valid(self, low: Tensor, high: Tensor) -> Tensor:
        return (low < high) & (low == floor(low)) & (high == floor(high))

    def _support(self, low: Tensor, high: Tensor) -> Support:
        return low, high - 1

    def _logpmf(self, k: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return -log(high - low)

    def _tail(self, upper: bool, k: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (high - 1 - k if upper else k - low + 1) / (high - low)

    def _guess(self, score: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return low + ndtr(score) * (high - low)


class _zipf(Discrete):
    """The probability of `k >= 1` is proportional to `k**-a`."""

    shapes = "a"

    def _is_valid(self, a: Tensor) -> Tensor:
        return a > 1

    def _support(self, a: Tensor) -> Support:
        return 1.0, math.inf

    def _logpmf(self, k: Tensor, a: Tensor) -> Tensor:
        return -a * log(k) - log1p(special("zeta", a, 2))

    def _log_tail(self, upper: bool, k: Tensor, a: Tensor) -> Tensor:
        beyond = log(special("zeta", a, k + 1)) - log1p(special("zeta", a, 2))
        return beyond if upper else log_complement(beyond)

    def _guess(self, score: Tensor, a: Tensor) -> Tensor:
        return minimum(exp((log_ndtr(-score) + log((a - 1) * special("zeta", a, 1))) / (1 - a)) + 0.5, 1e308)


class _betabinom(_Summed):
    """The number of successes in `n` trials whose probability is a beta variable."""

    shapes = "n, a, b"

    def _is_valid(self, n: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _is_count(n) & (a > 0) & (b > 0)

    def _support(self, n: Tensor, a: Tensor, b: Tensor) -> Support:
        return 0.0, n

    def _logpmf(self, k: Tensor, n: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # Bayes's rule holds at any p. At the posterior's mean, no term is larger than it must be.
        p = StopGradient()(minimum(maximum((a + k) / (a + b + n), 1e-300), 1 - 2.0**-53))
        return _log_binomial(k, n, p) + log_density("beta", a, b, p) - log_density("beta", a + k, b + (n - k), p)

    def _guess(self, score: Tensor, n: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (n * a + score * sqrt(n * a * b * (a + b + n) / (a + b + 1))) / (a + b)


class _hypergeom(_Summed):
    """The number of marked things among `N` that are drawn from `M`, of which `n` are marked."""

    shapes = "M, n, N"

    def _is_valid(self, M: Tensor, n: Tensor, N: Tensor) -> Tensor:
        return _is_count(M) & _is_count(n) & _is_count(N) & (M > 0) & (n <= M) & (N <= M)

    def _support(self, M: Tensor, n: Tensor, N: Tensor) -> Support:
        return maximum(N - (M - n), 0), minimum(n, N)

    def _logpmf(self, k: Tensor, M: Tensor, n: Tensor, N: Tensor) -> Tensor:
        p = StopGradient()((N + 0.5) / (M + 1))  # any gives the same ratio of binomial probabilities
        return _log_binomial(k, n, p) + _log_binomial(N - k, M - n, p) - _log_binomial(N, M, p)

    def _guess(self, score: Tensor, M: Tensor, n: Tensor, N: Tensor) -> Tensor:
        return (n * N + score * sqrt(n * N * (M - n) * (M - N) / M)) / M + 0.5


bernoulli, binom, poisson, nbinom, geom = _bernoulli(), _binom(), _poisson(), _nbinom(), _geom()
randint, zipf, betabinom, hypergeom = _randint(), _zipf(), _betabinom(), _hypergeom()
