"""The loops over steps. Each keeps only what was asked for: some given times, every step, or events besides."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.integrate.events import Event
from cotan._scipy.integrate.stepping import Outcome, Progress, Segment, Stepper, Work
from cotan._transforms.api.control_flow import scan, switch, while_loop
from cotan._transforms.api.derivatives import stop_gradient

T = TypeVar("T")
_NO_LIMIT = 1 << 40


def _scan_until(is_done: Callable[[T], Tensor], body: Callable[[T], tuple[T, Any]], start: T, **options: Any) -> Any:
    return scan(lambda state, _: body(state), start, length=_NO_LIMIT, until=is_done, **options)


class Samples(NamedTuple):
    y: Tensor
    is_reached: Tensor
    t_solver: Tensor  # how far the solver had gone by then
    h: Tensor
    mode: Tensor
    work: Work


def at_times(stepper: Stepper, start: Progress, times: Tensor, checkpoints: int | None) -> tuple[Progress, Samples]:
    """The solution at `times`, which end with the end. Memory does not grow with the steps in between."""

    def is_behind(t: Tensor, now: Progress) -> Tensor:
        return ~(stepper.direction * (t - now.point.t) <= 0)

    def sample(now: Progress, t: Tensor) -> tuple[Progress, Samples]:
        def goes_on(now: Progress) -> Tensor:
            return now.is_running & (is_behind(t, now) | (now.work.steps == 0))

        now = while_loop(goes_on, stepper.advance, now, checkpoints=checkpoints)
        is_reached = ~is_behind(t, now)
        y = now.at(xp.where(is_reached, t, now.point.t))
        return now, Samples(y, is_reached, now.point.t, now.segment.h, now.mode, now.work)

    return scan(sample, start, times)  # type: ignore[return-value]


class Stop(NamedTuple):
    """A row of the results."""

    t: Tensor
    y: Tensor
    segment: Segment
    kind: Any = None


def at_steps(stepper: Stepper, start: Progress, checkpoints: int | None) -> tuple[Progress, Stop]:
    """The solution at the end of each step."""

    def step(now: Progress) -> tuple[Progress, Stop]:
        now = stepper.advance(now)
        return now, Stop(now.point.t, now.point.y, now.segment)

    return _scan_until(lambda now: ~now.is_running, step, start, checkpoints=checkpoints)


class Kind:
    """Why the solver stopped. Of stops at one time, the lower number comes first."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.sample, self.first_event, self.step, self.none = 0, 1, len(events) + 1, len(events) + 2


class Agenda(NamedTuple):
    """The solver, with what it has passed in its last step and not yet reported."""

    now: Progress
    samples: Tensor  # how many of the given times were reported
    values: list[Tensor]  # of the events, at the end of the step
    times: list[Tensor]  # of the events in the step, or NaN
    counts: list[Tensor]  # of each event's occurrences
    is_step_due: Tensor


def at_stops(
    stepper: Stepper,
    start: Progress,
    times: Tensor | None,
    events: Sequence[Event],
    reports_steps: bool,
    checkpoints: int | None,
) -> tuple[Agenda, Stop]:
    """The solution at the given times, the events and maybe the steps, in the order in which they come.

    One step may hold several of these, and a terminal event cancels those after it. For a step from 1 to 2:

        due:    the sample at 1.2, a terminal event at 1.5, the sample at 1.8, the step's end at 2
        rows:   the sample at 1.2, the event at 1.5
    """
    kinds, direction = Kind(events), stepper.direction
    upcoming = xp.asarray([math.nan]) if times is None else xp.append(times, math.nan)

    def due(agenda: Agenda) -> Tensor:
        """For each kind of stop, its time in the direction of travel, or infinity."""
        now, t = agenda.now, upcoming[agenda.samples]
        is_passed = (direction * (t - now.point.t) <= 0) & ((now.work.steps > 0) | ~now.is_running)
        moments = xp.stack(
            [xp.where(is_passed, t, math.nan), *agenda.times, xp.where(agenda.is_step_due, now.point.t, math.nan)]
        )
        return stop_gradient(xp.where(xp.isnan(moments), math.inf, direction * moments))

    def is_idle(agenda: Agenda) -> Tensor:
        return xp.all(due(agenda) == math.inf)

    def step(agenda: Agenda) -> Agenda:
        now = stepper.advance(agenda.now)
        values = [event.value(now) for event in events]
        found = [event.locate(now, *ends) for event, *ends in zip(events, agenda.values, values)]
        return agenda._replace(now=now, values=values, times=found, is_step_due=xp.asarray(reports_steps))

    def next_stop(agenda: Agenda) -> tuple[Agenda, Stop]:
        agenda = while_loop(lambda x: x.now.is_running & is_idle(x), step, agenda, checkpoints=checkpoints)
        now, kind = agenda.now, xp.where(is_idle(agenda), kinds.none, xp.argmin(due(agenda)))
        event_times = [partial(event.differentiated, now, t) for event, t in zip(events, agenda.times)]
        t = switch(kind, [lambda: upcoming[agenda.samples], *event_times, lambda: now.point.t])
        happened = [kind == kinds.first_event + at for at in range(len(events))]
        counts = [count + has for count, has in zip(agenda.counts, happened)]
        outcome = now.outcome
        for event, count, has in zip(events, counts, happened):
            outcome = xp.where(has & (count == event.terminal), int(Outcome.TERMINATED), outcome)
        following = agenda._replace(
            now=now._replace(outcome=outcome),
            samples=agenda.samples + (kind == kinds.sample),
            times=[xp.where(has, math.nan, t) for t, has in zip(agenda.times, happened)],
            counts=counts,
            is_step_due=agenda.is_step_due & (kind != kinds.step),
        )
        return following, Stop(t, xp.where(kind == kinds.step, now.point.y, now.at(t)), now.segment, kind)

    def is_done(agenda: Agenda) -> Tensor:
        return (agenda.now.outcome == int(Outcome.TERMINATED)) | (~agenda.now.is_running & is_idle(agenda))

    zero, nan = xp.asarray(0), xp.asarray(math.nan)
    values = [event.value(start) for event in events]
    first = Agenda(start, zero, values, [nan] * len(events), [zero] * len(events), ~start.is_running & reports_steps)
    return _scan_until(is_done, next_stop, first, checkpoints=checkpoints if reports_steps else None)
