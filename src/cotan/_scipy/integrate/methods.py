"""One step of a given size: by an explicit method, by a Rosenbrock method, or by whichever suits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.integrate import tableaux
from cotan._scipy.integrate.tableaux import Weights
from cotan._scipy.jacobians import Structure, derivative_of
from cotan._scipy.solving import TINY, squared_norm
from cotan._transforms.api.control_flow import cond

Field = Callable[[Tensor, Tensor], Tensor]  # dy/dt, given t and y
Curve = tuple[Tensor, ...]  # the coefficients of a step's interpolant, as `tableaux` defines them


class Point(NamedTuple):
    t: Tensor
    y: Tensor
    slope: Tensor


class Tolerance(NamedTuple):
    relative: Tensor
    absolute: Tensor

    def scale(self, y: Tensor, other: Tensor) -> Tensor:
        return xp.maximum(self.absolute, TINY) + self.relative * xp.maximum(abs(y), abs(other))

    def mean_square(self, error: Tensor, y: Tensor, other: Tensor) -> Tensor:
        """The mean square of the error, in units of the tolerance for the larger of two states."""
        return squared_norm(error / self.scale(y, other)) * (1 / xp.maximum(y.shape[0], 1))


class Step(NamedTuple):
    curve: Curve
    slope: Tensor  # at its end
    error: Tensor  # squared, and acceptable below 1
    stiffness: Tensor  # about the step times the Jacobian's largest eigenvalue


class Method(Protocol):
    """`mode` is an integer that the method keeps from step to step. It starts at 0."""

    @property
    def error_order(self) -> int: ...

    @property
    def curve_length(self) -> int: ...

    def step(self, f: Field, start: Point, h: Tensor, tolerance: Tolerance, mode: Tensor) -> Step: ...

    def cost(self, mode: Tensor) -> tuple[Any, Any]:
        """The evaluations of `f`, and of its Jacobian, in one step."""

    def next_mode(self, mode: Tensor, stiffness: Tensor) -> Tensor:
        return mode


def combination(weights: Weights, vectors: Sequence[Tensor]) -> Tensor:
    first, *rest = (x if weight == 1 else weight * x for weight, x in zip(weights, vectors) if weight)
    return sum(rest, first)


def along(curve: Curve, s: Any) -> Tensor:
    """The change of the solution after the share `s` of a step."""
    total = curve[-1]
    for at in reversed(range(len(curve) - 1)):
        total = curve[at] + (s if at % 2 else 1 - s) * total
    return s * total


@dataclass(frozen=True)
class RungeKutta(Method):
    tableau: tableaux.Explicit

    @property
    def error_order(self) -> int:
        return self.tableau.error_order

    @property
    def curve_length(self) -> int:
        return 3 + len(self.tableau.curve)

    def cost(self, mode: Tensor) -> tuple[Any, Any]:
        return len(self.tableau.stages), 0

    def step(self, f: Field, start: Point, h: Tensor, tolerance: Tolerance, mode: Tensor) -> Step:
        (t, y, slope), tableau = start, self.tableau
        k, rises = [slope], [xp.zeros_like(y)]
        for weights in (*tableau.stages, *tableau.curve_stages):
            rises.append(h * combination(weights, k))
            k.append(f(t + round(math.fsum(weights), 14) * h, y + rises[-1]))
        last = len(tableau.stages)
        rise, bend = rises[last], h * slope - rises[last]
        curve = rise, bend, rise - h * k[last] - bend, *(h * combination(weights, k) for weights in tableau.curve)
        error, *cruder = (tolerance.mean_square(h * combination(weights, k), y, y + rise) for weights in tableau.errors)
        if cruder:  # two estimates of low order make one of high order
            error = error * (error / (error + 0.01 * cruder[0] + TINY))
        # The last two stages are at one time, so their difference shows how fast f changes with y.
        steepness = squared_norm(k[last] - k[last - 1]) / (squared_norm(rise - rises[last - 1]) + TINY)
        return Step(curve, k[last], error, abs(h) * xp.sqrt(steepness))


@dataclass(frozen=True)
class Rosenbrock(Method):
    """Each stage solves one linear system with the Jacobian, so there is no iteration to differentiate."""

    structure: Structure
    tableau = tableaux.RODAS5P
    error_order = 4
    curve_length = 4

    def cost(self, mode: Tensor) -> tuple[Any, Any]:
        return len(self.tableau.nodes) + 1, 1

    def step(self, f: Field, start: Point, h: Tensor, tolerance: Tolerance, mode: Tensor) -> Step:
        (t, y, slope), tableau = start, self.tableau
        jacobian = self.structure.jacobian(lambda y: f(t, y), y).finite()
        drift = derivative_of(lambda t: f(t, y), t)(xp.ones(()))
        drift = h * xp.where(xp.isfinite(drift), drift, 0)
        solve = jacobian.shifted(1 / tableau.gamma, -h).solver()

        u = [solve(h * (slope + tableau.time_weights[0] * drift))]
        for weights, couplings, node, time_weight in zip(
            tableau.stages, tableau.couplings, tableau.nodes[1:], tableau.time_weights[1:]
        ):
            rate = f(t + node * h, y + combination(weights, u))
            u.append(solve(h * (rate + time_weight * drift if time_weight else rate) + combination(couplings, u)))
        rise = combination(tableau.stages[-1], u) + u[-1]
        first, second, third = (combination(weights, u) for weights in tableau.curve)
        curve = rise, first, second + third, -third

        # A very stiff component is right at the end of a step of any size, and then `u[-1]` says nothing about the
        # way there. So the curve must also satisfy the equation halfway.
        halfway = h * f(t + h / 2, y + along(curve, 0.5)) - (rise + (second + third) / 4)
        error = xp.maximum(*(tolerance.mean_square(x, y, y + rise) for x in (u[-1], solve(halfway))))
        return Step(curve, f(t + h, y + rise), error, abs(h) * jacobian.norm())


@dataclass(frozen=True)
class Switching(Method):
    """Explicit steps until stability limits them, and implicit ones until it would not.

    A step is implicit if `mode > 0`. It counts down the steps that speak for a change. Five stiff steps, and then ten
    that are not, take it through 0, -1, -2, -3, -4, 10, 9, ..., 1, 0.
    """

    implicit: Rosenbrock
    explicit = RungeKutta(tableaux.DORMAND_PRINCE_5)
    error_order = 4
    curve_length = 4
    PATIENCE = 5

    def cost(self, mode: Tensor) -> tuple[Any, Any]:
        pairs = zip(self.implicit.cost(mode), self.explicit.cost(mode))
        evaluations, jacobians = (xp.where(mode > 0, *pair) for pair in pairs)
        return evaluations, jacobians

    def step(self, f: Field, start: Point, h: Tensor, tolerance: Tolerance, mode: Tensor) -> Step:
        arguments = f, start, h, tolerance, mode
        return cond(mode > 0, lambda: self.implicit.step(*arguments), lambda: self.explicit.step(*arguments))

    def next_mode(self, mode: Tensor, stiffness: Tensor) -> Tensor:
        # The explicit method is stable up to a stiffness of 3.3.
        if_explicit = xp.where(stiffness > 2.5, mode - 1, xp.minimum(mode + 1, 0))
        if_explicit = xp.where(if_explicit == -self.PATIENCE, 2 * self.PATIENCE, if_explicit)
        return xp.where(mode > 0, xp.where(stiffness < 1.5, mode - 1, 2 * self.PATIENCE), if_explicit)
