"""Events: where a function of the time and the state crosses zero."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.integrate.stepping import Progress
from cotan._scipy.optimize.brent import brent
from cotan._scipy.optimize.implicit import differentiated_as_root, divide_by_slope
from cotan._scipy.solving import EPSILON, TINY, real_scalar, require
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.control_flow import cond
from cotan._transforms.api.derivatives import stop_gradient

_MOST_ITERATIONS = 500


@dataclass(frozen=True)
class Event:
    function: Closure
    direction: Any  # its sign is that of the crossings that count, and 0 takes both
    terminal: Any  # the occurrence that ends the solution, or 0

    @classmethod
    def of(cls, given: Callable[..., Any], args: Sequence[Any], t: Tensor, y: Tensor) -> "Event":
        function = Closure.of(lambda t, y: real_scalar(given(t, y, *args), "solve_ivp: an event"), t, y)
        terminal = getattr(given, "terminal", None)
        terminal = 0 if terminal is None else terminal
        require((terminal >= 0) & (terminal % 1 == 0), "solve_ivp: an event's `terminal` must be a bool or a count")
        return cls(function, getattr(given, "direction", 0), terminal)

    @property
    def may_terminate(self) -> bool:
        return not isinstance(self.terminal, int) or self.terminal > 0

    def value(self, now: Progress) -> Tensor:
        return self.function.detached()(*stop_gradient(now.point[:2]))

    def locate(self, now: Progress, before: Tensor, after: Tensor) -> Tensor:
        """When it happened in the last step, given its values at both ends. NaN if it did not."""
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        crosses = ((rises & (self.direction >= 0)) | (falls & (self.direction <= 0))) & (now.segment.h != 0)
        function, (segment, end) = self.function.detached(), stop_gradient((now.segment, now.point.t))

        def search() -> Tensor:
            ends, xtol = ((segment.t, before), (end, after)), EPSILON * abs(segment.h) + TINY
            return brent(lambda t: function(t, segment.at(t)), *ends, xtol, 2 * EPSILON, _MOST_ITERATIONS).x

        return cond(crosses, search, lambda: xp.asarray(math.nan))

    def differentiated(self, now: Progress, t: Tensor) -> Tensor:
        """The time that `locate` found, with the derivative of a root."""
        return differentiated_as_root(Closure.of(lambda t: self.function.quiet()(t, now.at(t)), t), t, divide_by_slope)
