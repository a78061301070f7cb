"""Powell's dogleg for `f(x) = 0`, as in chapter 11 of Nocedal and Wright's Numerical Optimization.

A step is Newton's if that lies within the trust radius. If not, it goes down the gradient of `|f|^2` to the least value
of the linear model, and from there towards Newton's until it meets the radius. Each unknown is measured by the
length of its column of the Jacobian, so their units do not matter.
"""

import enum
import math
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.jacobians import Map, Matrix, Structure
from cotan._scipy.solving import EPSILON, TINY, choose, squared_norm
from cotan._transforms.api.control_flow import cond, while_loop

_NOISE = math.sqrt(EPSILON)
_NUDGE = 1e-4


class Outcome(enum.IntEnum):
    """With MINPACK's numbers, which SciPy reports."""

    RUNNING = 0
    CONVERGED = 1
    TOO_MANY_CALLS = 2
    NO_PROGRESS = 5


class Search(NamedTuple):
    x: Tensor
    value: Tensor
    scale: Tensor
    radius: Tensor
    evaluations: Tensor
    jacobians: Tensor
    outcome: Tensor


def _norm(x: Tensor) -> Tensor:
    return xp.sqrt(squared_norm(x))


def _newton_step(jacobian: Matrix, value: Tensor, is_square: bool) -> Tensor:
    if not is_square:
        jacobian, value = Matrix(jacobian.structure, jacobian.rows.T @ jacobian.rows), jacobian.transposed_times(value)
    step = jacobian.solve(-value)
    # A system with a conserved quantity is singular everywhere. A small shift gives a step that conserves it too.
    return cond(
        xp.all(xp.isfinite(step)), lambda: step, lambda: jacobian.shifted(_NOISE * jacobian.norm()).solve(-value)
    )


def _within(radius: Tensor, newton: Tensor, cauchy: Tensor) -> Tensor:
    """Where the path from 0 through `cauchy` to `newton` meets the radius, or else its end."""
    leg = newton - cauchy
    a, b, c = squared_norm(leg), xp.sum(leg * cauchy), radius**2 - squared_norm(cauchy)
    bent = cauchy + leg * (c / (b + xp.sqrt(b * b + a * c)))
    short = xp.where((c > 0) & xp.isfinite(a), bent, cauchy * xp.minimum(radius / _norm(cauchy), 1))
    return xp.where(_norm(newton) <= radius, newton, short)


def dogleg(
    f: Map, start: Tensor, structure: Structure, xtol: Any, most_calls: Any, factor: Any, is_square: bool
) -> Search:
    """If the system is not square, it finds the least squares."""

    def iterate(now: Search) -> Search:
        # A start such as 0 is often where slopes vanish or are infinite. If it gave no step, look just beside it.
        is_at_start = xp.all(now.x == start)
        nudge = xp.where(is_at_start & (now.jacobians == 1), _NUDGE * xp.where(start == 0, 1, abs(start)), 0)
        jacobian = structure.jacobian(f, now.x + nudge).finite()
        scale = xp.maximum(now.scale, jacobian.column_norms(now.value))
        scale = xp.where(scale > 0, scale, 1)
        size = _norm(scale * now.x)
        newton = scale * _newton_step(jacobian, now.value, is_square)
        gradient = jacobian.transposed_times(now.value) / scale
        cauchy = -gradient * (squared_norm(gradient) / squared_norm(jacobian.times(gradient / scale)))
        distance, before = _norm(newton), squared_norm(now.value)
        is_near = distance <= xtol * (size + xtol * xp.min(scale))
        is_near &= xp.all(abs(newton / scale) <= xtol * (abs(now.x) + abs(start) + xtol))  # a large unknown hides none

        def attempt(state: tuple[Search, Any]) -> tuple[Search, Any]:
            now = state[0]
            step = xp.where(is_near, newton, _within(now.radius, newton, cauchy))
            x, length = now.x + step / scale, _norm(step)
            value = f(x)
            predicted = before - squared_norm(now.value + jacobian.times(step / scale))
            gain = (before - squared_norm(value)) / xp.maximum(predicted, TINY)
            radius = xp.where(gain > 0.5, xp.maximum(now.radius, 2 * length), now.radius)
            radius = xp.where(gain > 0.1, radius, xp.fmin(now.radius, length) / 2)
            is_better = gain > 1e-4
            now = choose(is_better, now._replace(x=x, value=value), now)
            # Where rounding error hides any further gain, a step this short still counts as convergence.
            is_stuck = ~is_better & ~(radius > EPSILON * (size + xp.sqrt(before)))
            is_close = distance <= (_NOISE if is_square else math.sqrt(_NOISE)) * size
            outcome = xp.where(now.evaluations + 1 >= most_calls, int(Outcome.TOO_MANY_CALLS), int(Outcome.RUNNING))
            outcome = xp.where(is_stuck & (now.jacobians > 1), int(Outcome.NO_PROGRESS), outcome)
            has_converged = (is_near & xp.all(xp.isfinite(value))) | xp.all(now.value == 0) | (is_stuck & is_close)
            outcome = xp.where(has_converged, int(Outcome.CONVERGED), outcome)
            return now._replace(radius=radius, evaluations=now.evaluations + 1, outcome=outcome), is_better | is_stuck

        radius = xp.where(is_at_start, factor * xp.where(size > 0, size, 1), now.radius)
        now = now._replace(scale=scale, radius=radius, jacobians=now.jacobians + 1)
        return while_loop(lambda state: is_running(state[0]) & ~state[1], attempt, (now, False))[0]

    def is_running(now: Search) -> Tensor:
        return now.outcome == int(Outcome.RUNNING)

    value = f(start)
    outcome = xp.where(xp.all(xp.isfinite(value)), int(Outcome.RUNNING), int(Outcome.NO_PROGRESS))
    outcome = xp.where(xp.all(value == 0), int(Outcome.CONVERGED), outcome)
    first = Search(start, value, xp.zeros_like(start), xp.zeros(()), xp.asarray(1), xp.asarray(0), outcome)
    return while_loop(is_running, iterate, first)
