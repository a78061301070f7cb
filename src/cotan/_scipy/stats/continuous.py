"""Continuous distributions, and the families whose tails and quantiles follow from one formula."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ops.elementwise import Bitcast, cast, where
from cotan._ops.functions import exp, expm1, log, masked_multiply
from cotan._ops.movement import StopGradient
from cotan._scipy.stats.distribution import Bound, Distribution, Probability, Support, exp_of_log, log_complement
from cotan._transforms.api.control_flow import fori_loop
from cotan._transforms.api.custom import custom_jvp
from cotan._transforms.api.derivatives import jvp

WHOLE_LINE = -math.inf, math.inf


class Continuous(Distribution):
    _placement = {"loc": 0.0, "scale": 1.0}
    _vanishes_by_itself: ClassVar[bool] = False  # `_logpdf` is right on the whole line, infinities included

    def _logpdf(self, x: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _pdf(self, x: Tensor, *shapes: Tensor) -> Tensor:
        return exp_of_log(self._logpdf(x, *shapes))

    def _standard(self, x: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
        low = self._support(*shapes)[0]
        if not (isinstance(low, float) and low == 0):
            return (x - loc) / scale
        # The scale does not move the point 0, though the density's slope there may be infinite.
        fixed = StopGradient()(scale)
        return masked_multiply((x - loc) / fixed, fixed / scale)

    def _density(self, is_log: bool, x: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        def formula(x: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
            z, (low, high) = self._standard(x, loc, scale, shapes), self._support(*shapes)
            density = (self._logpdf if is_log else self._pdf)(z, *shapes)
            if not self._vanishes_by_itself:
                is_outside = (z < low) | (z > high) | (abs(z) == math.inf)
                density = where(is_outside, -math.inf if is_log else 0.0, where(z == z, density, z))
            return density - log(scale) if is_log else density / scale

        return self._evaluate("logpdf" if is_log else "pdf", formula, [x], args, kwargs)

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The density."""
        return self._density(False, x, args, kwargs)

    def logpdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`log(pdf(x))`, also where that underflows."""
        return self._density(True, x, args, kwargs)

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        """For lack of a formula, by bisection. The derivatives are implicit."""

        def excess(x: Tensor, target: Tensor, *shapes: Tensor) -> Tensor:
            difference = self._log_tail(p.is_upper, x, *shapes) - target
            return -difference if p.is_upper else difference

        @custom_jvp
        def root(*operands: Tensor) -> Tensor:
            return _bisect(lambda x: excess(x, *operands) >= 0, *self._range_of_quantiles(*operands[1:]), operands[0])

        @root.defjvp
        def _(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
            x = root(*operands)
            slope = jvp(lambda x: excess(x, *operands), (x,), (xp.ones_like(x),))[1]
            return x, -jvp(lambda *moved: excess(x, *moved), tuple(operands), tuple(tangents))[1] / slope

        operands = xp.broadcast_arrays(*(cast(x, FLOAT64) for x in (p.log_of(p.is_upper), *shapes)))
        return cast(root(*operands), p.value.dtype)

    def _range_of_quantiles(self, *shapes: Tensor) -> Support:
        return self._support(*shapes)


def _bisect(is_past: Any, low: Bound, high: Bound, like: Tensor) -> Tensor:
    """The first float that `is_past`. Halving the count of floats in the bracket takes 64 steps at any scale."""

    def rank_of(x: Tensor) -> Tensor:
        bits = Bitcast(INT64)(x)
        return where(bits < 0, -(bits & (2**63 - 1)), bits)

    def number(rank: Tensor) -> Tensor:
        size = Bitcast(FLOAT64)(abs(rank))
        return where(rank < 0, -size, size)

    def halve(_: Any, bracket: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        below, above = bracket
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        passed = is_past(number(middle))
        return where(passed, below, middle), where(passed, middle, above)

    bracket = tuple(rank_of(xp.zeros_like(like) + end) for end in (low, high))
    return number(fori_loop(0, 64, halve, bracket)[1])


class Symmetric(Continuous):
    """About 0, so that the lower tail serves for both."""

    _vanishes_by_itself = True

    def _cdf(self, x: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _logcdf(self, x: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _ppf(self, q: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _support(self, *shapes: Tensor) -> Support:
        return WHOLE_LINE

    def _tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        return self._cdf(-x if upper else x, *shapes)

    def _log_tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        return self._logcdf(-x if upper else x, *shapes)

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        return -self._ppf(p.value, *shapes) if p.is_upper else self._ppf(p.value, *shapes)


class ByHazard(Continuous):
    """One tail is `exp(-hazard(x))`, for the cumulative hazard. A subclass gives `_hazard`, `_log_hazard` or both."""

    _decays_upward: ClassVar[bool] = True  # it is the upper one

    def _hazard(self, x: Tensor, *shapes: Tensor) -> Tensor:
        return exp(self._log_hazard(x, *shapes))

    def _log_hazard(self, x: Tensor, *shapes: Tensor) -> Tensor:
        return log(self._hazard(x, *shapes))

    def _at_hazard(self, hazard: Tensor, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        hazard = self._hazard(x, *shapes)
        is_certain = hazard > 750  # past which the hazard's own slope may overflow
        if upper == self._decays_upward:
            return where(is_certain, 0, exp(-hazard))
        return where(is_certain, 1, -expm1(-hazard))

    def _log_tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        hazard = self._hazard(x, *shapes)
        if upper == self._decays_upward:
            return -hazard
        small = self._log_hazard(x, *shapes) - hazard * (0.5 - hazard / 24)
        return where(hazard < 1e-5, small, where(hazard > 750, 0, log_complement(-hazard)))

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        return self._at_hazard(-p.log_of(self._decays_upward), *shapes)
