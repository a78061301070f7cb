"""What `solve_ivp` returns."""

from typing import Any

from cotan._array import namespace as xp
from cotan._array import trees
from cotan._core import tree
from cotan._core.tensor import Tensor, type_of
from cotan._ir.errors import ShapeError
from cotan._scipy.integrate.stepping import Outcome, Segment
from cotan._scipy.messages import message_for
from cotan._scipy.solving import Fields, in_double

_MESSAGES = {
    Outcome.RUNNING: "The solver has not ended.",
    Outcome.FINISHED: "The solver reached the end of the interval.",
    Outcome.TERMINATED: "A terminal event occurred.",
    Outcome.STEP_TOO_SMALL: "No step was small enough: the solution or its slope may be infinite or NaN.",
    Outcome.TOO_MANY_STEPS: "The solver took max_steps steps before it reached the end.",
}


def wording(outcome: int) -> str:
    return _MESSAGES[Outcome(outcome)]


@trees.dataclass(frozen=True)
class OdeSolution:
    """The solution at any time: `sol(t)` has the state's axis first. Beyond its ends, the nearest step is extended."""

    ts: Any  # where the steps meet
    _segments: Any
    _direction: Any
    _beyond: Any  # what is added after the last time: 0, or NaN if the solver failed there

    @property
    def t_min(self) -> Tensor:
        return xp.minimum(self.ts[0], self.ts[-1])

    @property
    def t_max(self) -> Tensor:
        return xp.maximum(self.ts[0], self.ts[-1])

    @property
    def n_segments(self) -> Any:
        return self.ts.shape[0] - 1

    def __call__(self, t: Any) -> Tensor:
        t, ends = in_double(t), self._direction * xp.asarray(self.ts)[1:]
        if t.ndim > 1:
            raise ShapeError(f"OdeSolution: t must be a number or a vector, not {type_of(t)}")
        index = xp.searchsorted(ends[:-1], self._direction * t)
        start, h, y, curve = tree.map_leaves(lambda rows: xp.asarray(rows)[index].T, self._segments)
        return Segment(start, h, y, curve).at(t) + xp.where(self._direction * t > ends[-1], self._beyond, 0)


@trees.dataclass(frozen=True)
class OdeResult(Fields):
    """SciPy's fields. `status` is 0 at the end of the interval, 1 after a terminal event, and -1 after a failure."""

    t: Any
    y: Any
    sol: Any
    t_events: Any
    y_events: Any
    nfev: Any
    njev: Any
    nlu: Any
    status: Any
    success: Any
    _outcome: Any

    @property
    def message(self) -> Any:
        return message_for(self._outcome, wording)
