"""The distributions of lifetimes and extremes, whose cumulative hazard has a formula."""

import math

from cotan._array.special.entropy import xlogy
from cotan._array.special.powers import exprel, log1p_over
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, expm1, log, log1p, masked_multiply, sqrt
from cotan._scipy.stats.continuous import WHOLE_LINE, ByHazard
from cotan._scipy.stats.distribution import Support


class _expon(ByHazard):
    """The exponential distribution."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return -x

    def _hazard(self, x: Tensor) -> Tensor:
        return x

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return hazard


class _weibull_min(ByHazard):
    """Weibull's distribution, with `sf(x) = exp(-x**c)`."""

    shapes = "c"

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return log(c) + xlogy(c - 1, x) - x**c

    def _hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return x**c

    def _log_hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return c * log(x)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return hazard ** (1 / c)


class _invweibull(ByHazard):
    """Fréchet's distribution, with `cdf(x) = exp(-x**-c)`."""

    shapes = "c"
    _decays_upward = False

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return where(x == 0, -math.inf, log(c) - (c + 1) * log(x) - x**-c)

    def _log_hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return -c * log(x)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return hazard ** (-1 / c)


class _rayleigh(ByHazard):
    """The length of a standard normal vector in the plane."""

    def _logpdf(self, x: Tensor) -> Tensor:
        return log(x) - self._hazard(x)

    def _hazard(self, x: Tensor) -> Tensor:
        return x * (x / 2)

    def _log_hazard(self, x: Tensor) -> Tensor:
        return 2 * log(x) - math.log(2)

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return sqrt(2 * hazard)


class _lomax(ByHazard):
    """Pareto's distribution from 0, with `sf(x) = (1 + x)**-c`."""

    shapes = "c"

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return log(c) - (c + 1) * log1p(x)

    def _hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return c * log1p(x)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return expm1(hazard / c)


class _pareto(ByHazard):
    """Pareto's distribution from 1, with `sf(x) = x**-b`."""

    shapes = "b"

    def _support(self, b: Tensor) -> Support:
        return 1.0, math.inf

    def _logpdf(self, x: Tensor, b: Tensor) -> Tensor:
        return log(b) - (b + 1) * log(x)

    def _hazard(self, x: Tensor, b: Tensor) -> Tensor:
        return b * log(x)

    def _at_hazard(self, hazard: Tensor, b: Tensor) -> Tensor:
        return exp(hazard / b)


class _genpareto(ByHazard):
    """The generalised Pareto distribution, with `sf(x) = (1 + c x)**(-1 / c)`. It is smooth through `c = 0`."""

    shapes = "c"

    def _is_valid(self, c: Tensor) -> Tensor:
        return abs(c) < math.inf

    def _support(self, c: Tensor) -> Support:
        return 0.0, where(c < 0, -1 / c, math.inf)

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return masked_multiply(-1 - c, log1p_over(x, c))

    def _hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return log1p_over(x, c)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return hazard * exprel(c * hazard)


class _gumbel_r(ByHazard):
    """Gumbel's distribution of maxima, with `cdf(x) = exp(-exp(-x))`."""

    _decays_upward = False

    def _support(self) -> Support:
        return WHOLE_LINE

    def _logpdf(self, x: Tensor) -> Tensor:
        return self._log_hazard(x) - self._hazard(x)

    def _log_hazard(self, x: Tensor) -> Tensor:
        return x if self._decays_upward else -x

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return self._log_hazard(log(hazard))


class _gumbel_l(_gumbel_r):
    """Gumbel's distribution of minima, with `sf(x) = exp(-exp(x))`."""

    _decays_upward = True


class _genextreme(ByHazard):
    """The generalised extreme value distribution, with `cdf(x) = exp(-(1 - c x)**(1 / c))`, smooth through `c = 0`."""

    shapes = "c"
    _decays_upward = False

    def _is_valid(self, c: Tensor) -> Tensor:
        return abs(c) < math.inf

    def _support(self, c: Tensor) -> Support:
        return where(c < 0, 1 / c, -math.inf), where(c > 0, 1 / c, math.inf)

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        logarithm = self._log_hazard(x, c)
        return where(logarithm == math.inf, -math.inf, masked_multiply(1 - c, logarithm) - exp(logarithm))

    def _log_hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return log1p_over(-x, c)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return -log(hazard) * exprel(c * log(hazard))


class _gompertz(ByHazard):
    """Gompertz's distribution, with `sf(x) = exp(-c expm1(x))`."""

    shapes = "c"

    def _logpdf(self, x: Tensor, c: Tensor) -> Tensor:
        return log(c) + x - c * expm1(x)

    def _hazard(self, x: Tensor, c: Tensor) -> Tensor:
        return c * expm1(x)

    def _at_hazard(self, hazard: Tensor, c: Tensor) -> Tensor:
        return log1p(hazard / c)


class _powerlaw(ByHazard):
    """The distribution on [0, 1] with `cdf(x) = x**a`."""

    shapes = "a"
    _decays_upward = False

    def _support(self, a: Tensor) -> Support:
        return 0.0, 1.0

    def _logpdf(self, x: Tensor, a: Tensor) -> Tensor:
        return where((x == 0) & (a < 1), -math.inf, log(a) + xlogy(a - 1, x))

    def _hazard(self, x: Tensor, a: Tensor) -> Tensor:
        return -a * log(x)

    def _at_hazard(self, hazard: Tensor, a: Tensor) -> Tensor:
        return exp(-hazard / a)


expon, weibull_min, invweibull, rayleigh = _expon(), _weibull_min(), _invweibull(), _rayleigh()
lomax, pareto, genpareto, powerlaw, gompertz = _lomax(), _pareto(), _genpareto(), _powerlaw(), _gompertz()
gumbel_r, gumbel_l, genextreme = _gumbel_r(), _gumbel_l(), _genextreme()
