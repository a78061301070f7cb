"""The distributions of monotonic functions of a gamma variable or a beta variable."""

import math

from cotan._array.special.elementary import log_expit
from cotan._array.special.entropy import xlogy
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ops.creation import constant
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, expit, gammaln, log, log1p
from cotan._ops.special import special
from cotan._scipy.stats.continuous import WHOLE_LINE, Continuous, Symmetric
from cotan._scipy.stats.distribution import Probability, Support, exp_of_log, log_density, sided

_LOG_TWO = math.log(2)


def _log(x: Tensor | float) -> Tensor | float:
    return log(x) if isinstance(x, Tensor) else math.log(x)


def _log_gamma_quantile(p: Probability, a: Tensor) -> Tensor:
    return special(sided("log_gammainc{}inv", p.is_upper), a, p.value)


def _logit_beta_quantile(p: Probability, a: Tensor, b: Tensor) -> Tensor:
    return -special("logit_betaincinv", b, a, p.value) if p.is_upper else special("logit_betaincinv", a, b, p.value)


class _OfGamma(Continuous):
    """`rate * x**power` is a standard gamma variable."""

    _power: float = 1
    _is_wide = True

    def _shape_and_rate(self, *shapes: Tensor) -> tuple[Tensor, Tensor | float]:
        raise NotImplementedError

    def _variable(self, x: Tensor, *shapes: Tensor) -> tuple[Tensor, Tensor]:
        a, rate = self._shape_and_rate(*shapes)
        return a, rate * x**self._power

    def _logpdf(self, x: Tensor, *shapes: Tensor) -> Tensor:
        (a, rate), y = self._shape_and_rate(*shapes), self._variable(x, *shapes)[1]
        log_rate = _log(rate)
        if self._power == 1:
            return log_density("gamma", a, y) + log_rate
        # For a small y the terms do not cancel, and y itself may underflow.
        plain = a * log_rate + xlogy(self._power * a - 1, x) - y - gammaln(a)
        peaked = log_density("gamma", a, y) + log_rate + (self._power - 1) * log(x)
        return where(y == math.inf, -math.inf, where(y < 1, plain, peaked)) + math.log(abs(self._power))

    def _tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        return special(sided("gammainc{}", upper == (self._power > 0)), *self._variable(x, *shapes))

    def _log_tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        (a, y), is_upper = self._variable(x, *shapes), upper == (self._power > 0)
        logarithm = special(sided("log_gammainc{}", is_upper), a, y)
        if is_upper or self._power <= 1:
            return logarithm
        # Where the power of x underflows, the series is its first term.
        log_y = _log(self._shape_and_rate(*shapes)[1]) + self._power * log(x)
        return where(y < 1e-290, a * log_y - gammaln(a + 1), logarithm)

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        a, rate = self._shape_and_rate(*shapes)
        log_y = _log_gamma_quantile(p if self._power > 0 else p.mirrored(), a)
        return exp(log_y / self._power) * rate ** (-1 / self._power)


class _gamma(_OfGamma):
    """The gamma distribution with the shape `a`."""

    shapes = "a"

    def _shape_and_rate(self, a: Tensor) -> tuple[Tensor, float]:
        return a, 1.0

    def _pdf(self, x: Tensor, a: Tensor) -> Tensor:
        return special("gamma_pdf", a, x)


class _erlang(_gamma):
    """`gamma`, by the name that it has for a whole shape."""


class _chi2(_OfGamma):
    """The sum of `df` squared standard normal variables."""

    shapes = "df"

    def _shape_and_rate(self, df: Tensor) -> tuple[Tensor, float]:
        return df / 2, 0.5


class _chi(_chi2):
    """The square root of a `chi2` variable."""

    _power = 2


class _maxwell(_OfGamma):
    """`chi` with three degrees of freedom."""

    _power = 2

    def _shape_and_rate(self) -> tuple[Tensor, float]:
        return constant(1.5, FLOAT64), 0.5


class _nakagami(_OfGamma):
    """The square root of a gamma variable with the shape `nu` and the mean 1."""

    shapes = "nu"
    _power = 2

    def _shape_and_rate(self, nu: Tensor) -> tuple[Tensor, Tensor]:
        return nu, nu


class _invgamma(_OfGamma):
    """The reciprocal of a gamma variable."""

    shapes = "a"
    _power = -1

    def _shape_and_rate(self, a: Tensor) -> tuple[Tensor, float]:
        return a, 1.0


class _loggamma(Continuous):
    """The logarithm of a gamma variable."""

    shapes = "c"
    _is_wide = True

    def _support(self, c: Tensor) -> Support:
        return WHOLE_LINE

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return where(x < 0, c * x - exp(x) - gammaln(c), log_density("gamma", c, exp(x)) + x)

    def _log_tail(self, upper: bool, x: Tensor, c: Tensor) -> Tensor:
        return special(sided("log_gammainc{}_exp", upper), c, x)

    def _quantile(self, p: Probability, c: Tensor) -> Tensor:
        return _log_gamma_quantile(p, c)


class _gennorm(Symmetric):
    """The generalised normal distribution, whose density is proportional to `exp(-abs(x)**beta)`."""

    shapes = "beta"
    _is_wide = True

    def _log_peak(self, beta: Tensor) -> Tensor:
        return -gammaln(1 + 1 / beta) - _LOG_TWO

    def _logpdf(self, x: Tensor, beta: Tensor) -> Tensor:
        return self._log_peak(beta) - where((x == 0) & (beta <= 1), 0, where(x < 0, -x, x) ** beta)

    def _logcdf(self, x: Tensor, beta: Tensor) -> Tensor:
        beyond = special("log_gammaincc_exp", 1 / beta, beta * log(abs(x))) - _LOG_TWO
        central = log(0.5 + x * exp(self._log_peak(beta)))  # for the slopes at 0
        return where(x == 0, central, where(x < 0, beyond, log1p(-exp(beyond))))

    def _cdf(self, x: Tensor, beta: Tensor) -> Tensor:
        return exp_of_log(self._logcdf(x, beta))

    def _ppf(self, q: Tensor, beta: Tensor) -> Tensor:
        size = exp(_log_gamma_quantile(Probability(2 * where(q < 0.5, q, 1 - q), True), 1 / beta) / beta)
        return where(q == 0.5, (q - 0.5) * exp(-self._log_peak(beta)), where(q < 0.5, -size, size))


class _beta(Continuous):
    """The beta distribution on [0, 1]."""

    shapes = "a, b"
    _is_wide = True

    def _support(self, a: Tensor, b: Tensor) -> Support:
        return 0.0, 1.0

    def _logpdf(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return log_density("beta", a, b, x)

    def _pdf(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special("beta_pdf", a, b, x)

    def _tail(self, upper: bool, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special(sided("betainc{}", upper), a, b, x)

    def _log_tail(self, upper: bool, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special(sided("log_betainc{}", upper), a, b, x)

    def _quantile(self, p: Probability, a: Tensor, b: Tensor) -> Tensor:
        return expit(_logit_beta_quantile(p, a, b))


def _log_density_of_odds(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    is_small = x < 1
    nearer_end = where(is_small, a, b), where(is_small, b, a), where(is_small, x, 1) / (1 + x)
    return log_density("beta", *nearer_end) - 2 * log1p(x)


class _betaprime(Continuous):
    """The odds `y / (1 - y)` of a beta variable."""

    shapes = "a, b"
    _is_wide = True

    def _logpdf(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return where(x == 0, -math.inf, _log_density_of_odds(x, a, b))

    def _log_tail(self, upper: bool, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special("log_betainc_expit", *((b, a, -log(x)) if upper else (a, b, log(x))))

    def _quantile(self, p: Probability, a: Tensor, b: Tensor) -> Tensor:
        return exp(_logit_beta_quantile(p, a, b))


class _f(Continuous):
    """Fisher's F distribution."""

    shapes = "dfn, dfd"
    _is_wide = True

    def _logpdf(self, x: Tensor, dfn: Tensor, dfd: Tensor) -> Tensor:
        return _log_density_of_odds(x * (dfn / dfd), dfn / 2, dfd / 2) + log(dfn / dfd)

    def _log_tail(self, upper: bool, x: Tensor, dfn: Tensor, dfd: Tensor) -> Tensor:
        return betaprime._log_tail(upper, x * (dfn / dfd), dfn / 2, dfd / 2)

    def _quantile(self, p: Probability, dfn: Tensor, dfd: Tensor) -> Tensor:
        return exp(_logit_beta_quantile(p, dfn / 2, dfd / 2) - log(dfn / dfd))


class _fisk(Continuous):
    """The log-logistic distribution, with `cdf(x) = 1 / (1 + x**-c)`."""

    shapes = "c"

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return log(c) + where(x < 1, xlogy(c - 1, x) - 2 * log1p(x**c), -(c + 1) * log(x) - 2 * log1p(x**-c))

    def _tail(self, upper: bool, x: Tensor, c: Tensor) -> Tensor:
        return expit((-c if upper else c) * log(x))

    def _log_tail(self, upper: bool, x: Tensor, c: Tensor) -> Tensor:
        return log_expit((-c if upper else c) * log(x))

    def _quantile(self, p: Probability, c: Tensor) -> Tensor:
        return exp((p.log_of(False) - p.log_of(True)) / c)


gamma, erlang, chi2, chi, maxwell, nakagami = _gamma(), _erlang(), _chi2(), _chi(), _maxwell(), _nakagami()
invgamma, loggamma, gennorm = _invgamma(), _loggamma(), _gennorm()
beta, betaprime, f, fisk = _beta(), _betaprime(), _f(), _fisk()
