"""Choosing the size of each step, out of sight of the derivatives.

    search:   try h = 0.8: NaN.  Try 0.16: too coarse.  Try 0.11: accept.      (constants, to any derivative)
    repeat:   the step of 0.11                                                  (only computed for a derivative)

The values come from the search and the derivatives from the repeat. So a value costs one pass, and a rejected step
is neither in the history nor in the gradient. The controller is that of Hairer, Norsett and Wanner, II.4.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.integrate.methods import Curve, Method, Point, Step, Tolerance, along
from cotan._scipy.integrate.resting import Probe, Rest
from cotan._scipy.solving import EPSILON, TINY, choose, squared_norm, with_derivative_of
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.control_flow import cond, while_loop
from cotan._transforms.api.derivatives import stop_gradient

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
_SUDDEN = 300  # times the pace that would have changed the whole state once since the start
_LEAST_PROBED = 10  # times the least step; a probe that wants a smaller one is given up, and the solution goes on
_STRETCH = 1 + 1e-6  # a step may grow by this to reach the end, rather than leave a sliver


class Outcome(enum.IntEnum):
    RUNNING = 0
    FINISHED = 1
    TERMINATED = 2
    STEP_TOO_SMALL = 3
    TOO_MANY_STEPS = 4


class Segment(NamedTuple):
    """The solution within one step."""

    t: Tensor
    h: Tensor
    y: Tensor
    curve: Curve

    def at(self, t: Tensor) -> Tensor:
        return self.y + along(self.curve, (t - self.t) / xp.where(self.h == 0, 1, self.h))


class Work(NamedTuple):
    steps: Any = 0
    evaluations: Any = 0
    jacobians: Any = 0


class Progress(NamedTuple):
    point: Point
    segment: Segment  # which ends at the point
    size: Tensor  # of the step to try next
    mode: Tensor
    work: Work
    outcome: Tensor
    probe: Probe | None

    @property
    def is_running(self) -> Tensor:
        return self.outcome == int(Outcome.RUNNING)

    @property
    def has_failed(self) -> Tensor:
        return self.outcome > int(Outcome.TERMINATED)

    def at(self, t: Tensor) -> Tensor:
        """The solution at a time within the last step. If that had no length, its slope still counts."""
        last = self.segment
        return xp.where(last.h == 0, last.y + (t - last.t) * self.point.slope, last.at(t))


class _Search(NamedTuple):
    size: Tensor
    attempts: Tensor
    h: Tensor
    is_cut: Tensor  # did the bound set the step?
    step: Step
    probe: Probe | None


@dataclass(frozen=True)
class Stepper:
    f: Closure
    method: Method
    tolerance: Tolerance
    t_start: Tensor
    t_end: Tensor
    direction: Tensor  # 1.0 or -1.0
    first_step: Tensor | None
    min_step: Any
    max_step: Any
    max_steps: Any
    breaks: Tensor | None  # times that no step may cross, multiplied by the direction and sorted
    follows_fronts: bool  # not if `f` may jump in time, as a derivative cannot see a step move across that
    rest: Rest | None

    def start(self, y: Tensor) -> Progress:
        t, zero = self.t_start, xp.zeros_like(y)
        slope = self.f.detached()(*stop_gradient((t, y)))
        size = self._first_size(stop_gradient(Point(t, y, slope))) if self.first_step is None else self.first_step
        # A start that is not finite fails at once, and must not spoil the gradients of other lanes.
        is_sound = xp.all(xp.isfinite(slope) & xp.isfinite(y))
        slope = xp.where(is_sound, slope, 0)
        slope = with_derivative_of(cond(is_sound, lambda: self.f.quiet()(t, y), lambda: zero), slope)
        return Progress(
            Point(t, y, slope),
            Segment(t, xp.zeros(()), y, (zero,) * self.method.curve_length),
            stop_gradient(size),
            mode=xp.asarray(0),
            work=Work(*map(xp.asarray, (0, 2 if self.first_step is None else 1, 0))),
            outcome=xp.where(is_sound, int(Outcome.RUNNING), int(Outcome.STEP_TOO_SMALL)),
            probe=self.rest.first_probe(self.tolerance, xp.isfinite(self.t_end)) if self.rest else None,
        )

    def _first_size(self, start: Point) -> Tensor:
        """From the sizes of the solution and of its first two derivatives."""
        (t, y, slope), span = start, stop_gradient(abs(self.t_end - self.t_start))
        size, speed = (xp.sqrt(self.tolerance.mean_square(x, y, y)) for x in (y, slope))
        trial = xp.minimum(xp.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        change = self.f.detached()(t + self.direction * trial, y + self.direction * trial * slope) - slope
        rate = xp.fmax(speed, xp.sqrt(self.tolerance.mean_square(change, y, y)) / trial)
        guess = (0.01 / rate) ** (1 / (self.method.error_order + 1))
        return xp.fmin(100 * trial, xp.where(rate > 1e-15, guess, xp.maximum(1e-6, 1e-3 * trial)))

    def _bound(self, t: Tensor) -> Tensor:
        """The time that the next step may reach."""
        if self.breaks is None:
            return self.t_end
        ahead = xp.append(self.breaks, math.inf)[xp.searchsorted(self.breaks, self.direction * t, side="right")]
        return xp.where(ahead < self.direction * self.t_end, self.direction * ahead, self.t_end)

    def _search(self, now: Progress, bound: Tensor) -> _Search:
        """Try smaller and smaller steps, until one is accurate enough or too small to move the time."""
        f, exponent = self.f.detached(), -0.5 / (self.method.error_order + 1)
        start, room = stop_gradient((now.point, bound - now.point.t))
        least = xp.maximum(10 * EPSILON * abs(start.t), xp.maximum(self.min_step, TINY))

        def attempt(last: _Search) -> _Search:
            is_cut = last.size * _STRETCH >= abs(room)
            h = xp.where(is_cut, room, (start.t + self.direction * last.size) - start.t)
            step = self.method.step(f, start, h, self.tolerance, now.mode)
            probe = now.probe
            if self.rest and probe:
                probe = probe._replace(is_needed=probe.is_needed & (abs(h) > _LEAST_PROBED * least))
                step, probe = self.rest.checked(step, probe, self.method, start, h, self.tolerance, now.mode)
            is_finite = xp.all(xp.isfinite(start.y + step.curve[0]) & xp.isfinite(step.slope))
            error = xp.where(is_finite & (step.error == step.error), step.error, math.inf)
            factor = xp.clip(_SAFETY * error**exponent, _LEAST_FACTOR, xp.where(last.attempts > 0, 1, _MOST_FACTOR))
            return _Search(abs(h) * factor, last.attempts + 1, h, is_cut, step._replace(error=error), probe)

        zero, size = xp.zeros(()), xp.maximum(xp.minimum(now.size, self.max_step), least)
        nothing = Step(*_no_step(now), error=xp.asarray(math.inf), stiffness=zero)
        first = _Search(size, xp.asarray(0), zero, xp.asarray(False), nothing, now.probe)
        may_step = now.is_running & ~xp.isnan(room)
        return while_loop(lambda last: may_step & (last.step.error >= 1) & (last.size >= least), attempt, first)

    def _moving_with_fronts(self, start: Point, h: Tensor, rise: Tensor) -> Tensor:
        """`h`, with a derivative that makes the steps move along with a sudden front.

        Van der Pol's oscillator at mu = 1,000 jumps within 0.001, at a time that moves 800 times as fast as mu does.
        On fixed steps, a second derivative climbs to 1e12 there and has to cancel back to 1, which no tolerance allows.
        But steps of any size solve the same equation. So where the state changes far faster than it has on the whole,
        the step gives back what a perturbation has gained along the path, and the time carries that instead.
        """
        t, y = stop_gradient(start[:2])
        scale = self.tolerance.scale(y, y + rise) / self.tolerance.relative
        advance = rise / scale
        squared = squared_norm(advance)
        suddenness = squared * (stop_gradient(t - self.t_start) / (_SUDDEN * h)) ** 2
        share = suddenness**2 / (1 + suddenness**2)
        weights = advance / scale * (share * h / squared)
        weights = xp.where(xp.isfinite(weights), weights, 0)
        return with_derivative_of(h - xp.sum(xp.real(xp.conj(weights) * (start.y - y))), h)

    def advance(self, now: Progress) -> Progress:
        """Take one step. If none is acceptable, stay in place and fail."""
        t, y, _ = now.point
        bound = self._bound(t)
        found = self._search(now, bound)
        is_accepted = found.step.error < 1
        is_cut = is_accepted & found.is_cut
        h = self._moving_with_fronts(now.point, found.h, found.step.curve[0]) if self.follows_fronts else found.h
        h = xp.where(is_cut, bound - t, xp.where(is_accepted, h, 0))

        def repeat() -> tuple[Curve, Tensor]:
            return self.method.step(self.f.quiet(), now.point, h, self.tolerance, now.mode)[:2]

        curve, slope = with_derivative_of(
            cond(is_accepted, repeat, lambda: _no_step(now)), choose(is_accepted, found.step[:2], _no_step(now))
        )
        point = Point(xp.where(is_cut, bound, t + h), y + curve[0], slope)
        costs = (found.attempts * count for count in self.method.cost(now.mode))
        work = Work(*(total + more for total, more in zip(now.work, (1, *costs))))
        outcome = xp.where(is_accepted, int(Outcome.RUNNING), int(Outcome.STEP_TOO_SMALL))
        if self.max_steps is not None:
            outcome = xp.where(is_accepted & (work.steps >= self.max_steps), int(Outcome.TOO_MANY_STEPS), outcome)
        outcome = xp.where(is_accepted & (point.t == self.t_end), int(Outcome.FINISHED), outcome)
        size = xp.where(is_cut, xp.maximum(found.size, now.size), found.size)
        mode = self.method.next_mode(now.mode, found.step.stiffness)
        return Progress(point, Segment(t, h, y, curve), size, mode, work, outcome, found.probe)


def _no_step(now: Progress) -> tuple[Curve, Tensor]:
    zero = xp.zeros_like(now.point.y)
    return (zero,) * len(now.segment.curve), zero
