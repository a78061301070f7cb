"""What an algorithm runs on. It computes many lanes at once, and no lane's result depends on the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

Lanes = Any  # a machine's own floats or flags, which have Python's operators
Step = Callable[[Lanes, list[Lanes]], tuple[list[Lanes], Lanes]]


class Machine:
    """This one computes with NumPy, on arrays or on its scalars. The others generate code."""

    active: Lanes  # the lanes that have taken the current branch

    def __init__(self) -> None:
        self.active = self.constant(0) == 0

    def constant(self, number: float) -> Lanes:
        return np.float64(number)

    def apply(self, function: str, *operands: Lanes) -> Lanes:
        """An elementwise function, by NumPy's name."""
        return getattr(np, function)(*operands)

    def select(self, condition: Lanes, on_true: Lanes, on_false: Lanes) -> Lanes:
        if condition.ndim:
            return np.where(condition, on_true, on_false)
        chosen = on_true if condition else on_false
        return chosen if isinstance(chosen, np.ndarray | np.generic) else np.float64(chosen)

    def polynomial(self, coefficients: Sequence[float], x: Lanes) -> Lanes:
        total = self.constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total * x + coefficient
        return total

    def entry(self, table: Sequence[float], count: Lanes) -> Lanes:
        """The entry of `table` for a loop's count."""
        return np.float64(table[int(count)])

    def when(self, condition: Lanes, compute: Callable[[], list[Lanes]]) -> list[Lanes] | None:
        """The results of `compute`, which may be skipped if `condition` holds in no lane."""
        return compute() if _any(condition) else None

    def repeat(self, step: Step, state: list[Lanes], limit: int) -> tuple[list[Lanes], Lanes]:
        """Apply `step` to the count and the state until no lane goes on. Also gives the lanes that `limit` stopped."""
        running = self.active
        for count in range(limit):
            state, running = self.advance(step, np.float64(count), state, running)
            if not _any(running):
                break
        return state, running

    def advance(self, step: Step, count: Lanes, state: list[Lanes], running: Lanes) -> tuple[list[Lanes], Lanes]:
        with self.only(running):
            following, goes_on = step(count, state)
        return [self.select(running, new, old) for new, old in zip(following, state)], running & goes_on

    @contextmanager
    def only(self, lanes: Lanes) -> Iterator[None]:
        outer, self.active = self.active, lanes
        yield
        self.active = outer


def _any(flags: Lanes) -> bool:
    return flags.any() if flags.ndim else flags


# The machine in use, and how many derivatives are wanted in each operand.
CURRENT: ContextVar[tuple[Machine, tuple[int, ...]]] = ContextVar("special")


def machine() -> Machine:
    return CURRENT.get()[0]
