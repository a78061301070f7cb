"""Distributions on an interval, with elementary densities."""

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, expm1, log, log1p, logaddexp, sqrt
from cotan._scipy.stats.continuous import Continuous
from cotan._scipy.stats.distribution import Probability, Support, log_complement


class _uniform(Continuous):
    """The uniform distribution from `loc` to `loc + scale`."""

    def _support(self) -> Support:
        return 0.0, 1.0

    def _logpdf(self, x: Tensor) -> Tensor:
        return xp.zeros_like(x)

    def _tail(self, upper: bool, x: Tensor) -> Tensor:
        return 1 - x if upper else x

    def _quantile(self, p: Probability) -> Tensor:
        return p.of(False)


def _log_ratio(high: Tensor, low: Tensor) -> Tensor:
    return where(high < 2 * low, log1p((high - low) / low), log(high) - log(low))


class _loguniform(Continuous):
    """The distribution from `a` to `b` whose logarithm is uniform."""

    shapes = "a, b"

    def _is_valid(self, a: Tensor, b: Tensor) -> Tensor:
        return (a > 0) & (a < b)

    def _support(self, a: Tensor, b: Tensor) -> Support:
        return a, b

    def _logpdf(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -log(x) - log(_log_ratio(b, a))

    def _tail(self, upper: bool, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (_log_ratio(b, x) if upper else _log_ratio(x, a)) / _log_ratio(b, a)

    def _quantile(self, p: Probability, a: Tensor, b: Tensor) -> Tensor:
        return a ** p.of(True) * b ** p.of(False)


class _triang(Continuous):
    """The triangular distribution on [0, 1] with its peak at `c`."""

    shapes = "c"

    def _is_valid(self, c: Tensor) -> Tensor:
        return (c >= 0) & (c <= 1)

    def _support(self, c: Tensor) -> Support:
        return 0.0, 1.0

    def _pdf(self, x: Tensor, c: Tensor) -> Tensor:
        return 2 * where((x < c) | (c == 1), x / c, (1 - x) / (1 - c))

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return log(self._pdf(x, c))

    def _tail(self, upper: bool, x: Tensor, c: Tensor) -> Tensor:
        if upper:
            return where(x < c, (1 - c) + (c - x) * (c + x) / c, (1 - x) ** 2 / (1 - c))
        return where(x < c, x * (x / c), c + (x - c) * ((1 - x) + (1 - c)) / (1 - c))

    def _log_tail(self, upper: bool, x: Tensor, c: Tensor) -> Tensor:
        moderate = super()._log_tail(upper, x, c)
        return moderate if upper else where(x < c / 2, 2 * log(x) - log(c), moderate)

    def _quantile(self, p: Probability, c: Tensor) -> Tensor:
        lower, upper = p.of(False), p.of(True)
        return where(lower <= c, sqrt(lower * c), (c + lower * (1 - c)) / (1 + sqrt(upper * (1 - c))))


class _truncexpon(Continuous):
    """An exponential variable below `b`."""

    shapes = "b"

    def _support(self, b: Tensor) -> Support:
        return 0.0, b

    def _logpdf(self, x: Tensor, b: Tensor) -> Tensor:
        return -x - log_complement(-b)

    def _tail(self, upper: bool, x: Tensor, b: Tensor) -> Tensor:
        return (exp(-x) * expm1(x - b) if upper else expm1(-x)) / expm1(-b)

    def _log_tail(self, upper: bool, x: Tensor, b: Tensor) -> Tensor:
        moderate = super()._log_tail(upper, x, b)
        return where(x > 1, log_complement(x - b) - x - log_complement(-b), moderate) if upper else moderate

    def _quantile(self, p: Probability, b: Tensor) -> Tensor:
        drop = p.of(False) * expm1(-b)
        return -where(drop > -0.5, log1p(drop), logaddexp(-b, p.log_of(True) + log_complement(-b)))


uniform, loguniform, triang, truncexpon = _uniform(), _loguniform(), _triang(), _truncexpon()
