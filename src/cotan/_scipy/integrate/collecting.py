"""From the rows that the loops give to SciPy's fields, with NaN for what was not reached."""

from collections.abc import Sequence
from typing import Any

from cotan._array import namespace as xp
from cotan._core import tree
from cotan._core.tensor import Tensor
from cotan._scipy.integrate import drivers
from cotan._scipy.integrate.drivers import Kind, Stop
from cotan._scipy.integrate.events import Event
from cotan._scipy.integrate.results import OdeResult, OdeSolution
from cotan._scipy.integrate.stepping import Outcome, Progress, Stepper
from cotan._scipy.solving import not_reached


def _missing(stepper: Stepper, y0: Tensor, *others: Tensor) -> Tensor:
    return not_reached([y0, stepper.t_start, stepper.t_end, *stepper.f.parameters, *others])


def sampled(stepper: Stepper, y0: Tensor, times: Tensor, checkpoints: int | None) -> tuple[Progress, drivers.Samples]:
    end, samples = drivers.at_times(stepper, stepper.start(y0), xp.append(times, stepper.t_end), checkpoints)
    samples = tree.map_leaves(lambda rows: rows[:-1], samples)
    y = xp.where(samples.is_reached[:, None], samples.y, _missing(stepper, y0, times))
    return end, samples._replace(y=y)


class Collector:
    """Runs the loop that suits what was asked for, and sorts its rows into SciPy's fields."""

    def __init__(self, stepper: Stepper, y0: Tensor, events: Sequence[Event], padding: int | None) -> None:
        self.stepper, self.y0, self.events, self.padding = stepper, y0, events, padding
        self.missing = _missing(stepper, y0, *(x for event in events for x in event.function.parameters))
        self.sol: OdeSolution | None = None
        self.t_events: list[Tensor] = []
        self.y_events: list[Tensor] = []

    def run(self, times: Tensor | None, is_dense: bool, checkpoints: int | None) -> None:
        stepper, reports_steps = self.stepper, times is None or is_dense
        if times is not None and not self.events and not is_dense:
            self.end, samples = sampled(stepper, self.y0, times, checkpoints)
            self.t, self.y = times, samples.y
        elif times is None and not self.events:
            self.end, steps = drivers.at_steps(stepper, stepper.start(self.y0), checkpoints)
            self._keep_steps(steps, is_dense)
        else:
            start, kinds = stepper.start(self.y0), Kind(self.events)
            agenda, stops = drivers.at_stops(stepper, start, times, self.events, reports_steps, checkpoints)
            self.end = agenda.now
            if reports_steps:
                is_terminal = _is_last(stops.t) & (self.end.outcome == int(Outcome.TERMINATED))
                self._keep_steps(_rows(stops, (stops.kind == kinds.step) | is_terminal), is_dense)
            if times is not None:
                rows = self._padded(stops, stops.kind == kinds.sample, times.shape[0])
                self._keep_samples(times, rows, agenda.samples)
            for at in range(len(self.events)):
                chosen = stops.kind == kinds.first_event + at
                t, y, *_ = _rows(stops, chosen) if self.padding is None else self._padded(stops, chosen, self.padding)
                self.t_events.append(t)
                self.y_events.append(y)

    def _keep_steps(self, steps: Stop, is_dense: bool) -> None:
        """After a failure the last row is NaN, so that it is not taken for the solution at the end."""
        y = xp.where((_is_last(steps.t) & self.end.has_failed)[:, None], self.missing, steps.y)
        self.t, self.y = xp.concat([self.stepper.t_start[None], steps.t]), xp.concat([self.y0[None], y])
        if is_dense:
            beyond = xp.where(self.end.has_failed, self.missing, 0)
            self.sol = OdeSolution(self.t, tuple(steps.segment), self.stepper.direction, beyond)

    def _keep_samples(self, times: Tensor, samples: Stop, reached: Tensor) -> None:
        self.t, self.y = times, samples.y
        if self.padding is None and any(event.may_terminate for event in self.events):
            kept = xp.arange(xp.where(self.end.outcome == int(Outcome.TERMINATED), reached, times.shape[0]))
            self.t, self.y = times[kept], samples.y[kept]

    def _padded(self, stops: Stop, chosen: Tensor, length: Any) -> Stop:
        (rows,), exists = xp.nonzero(chosen, size=length), xp.arange(length) < xp.sum(chosen)
        t, y = xp.where(exists, stops.t[rows], self.missing), xp.where(exists[:, None], stops.y[rows], self.missing)
        return stops._replace(t=t, y=y)

    def result(self, has_events: bool) -> OdeResult:
        outcome, (_, evaluations, jacobians), has_failed = self.end.outcome, self.end.work, self.end.has_failed
        status = xp.where(has_failed, -1, xp.where(outcome == int(Outcome.TERMINATED), 1, 0))
        t_events, y_events = (self.t_events, self.y_events) if has_events else (None, None)
        return OdeResult(
            t=self.t,
            y=self.y.T,
            sol=self.sol,
            t_events=t_events,
            y_events=y_events,
            nfev=evaluations,
            njev=jacobians,
            nlu=jacobians,
            status=status,
            success=~has_failed,
            _outcome=outcome,
        )


def _is_last(rows: Tensor) -> Tensor:
    return xp.arange(rows.shape[0]) == rows.shape[0] - 1


def _rows(stops: Stop, chosen: Tensor) -> Stop:
    (rows,) = xp.nonzero(chosen)
    return tree.map_leaves(lambda column: column[rows], stops)
