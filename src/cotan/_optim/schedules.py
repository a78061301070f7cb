"""Learning rates as functions of the number of steps taken."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import ArgumentError
from cotan._ops.elementwise import convert, where
from cotan._ops.functions import cos, floor, minimum

Schedule = Callable[[Any], Tensor]


def _positive(steps: int, context: str) -> int:
    if (not isinstance(steps, Tensor) or is_concrete(steps)) and steps <= 0:
        raise ArgumentError(f"{context}: steps must be positive, not {steps}")
    return steps


def _periods(step: Any, steps: int) -> Tensor:
    """How many runs of `steps` a count of steps makes."""
    return convert(step, FLOAT64) / steps


# Schedules are partial applications, not closures, so that an optimiser that holds one can be pickled.


def linear_schedule(start: float, end: float, steps: int) -> Schedule:
    """From `start` to `end` in a straight line over `steps`, and then constant."""
    return partial(_linear, start, end, _positive(steps, "linear_schedule"))


def _linear(start: float, end: float, steps: int, step: Any) -> Tensor:
    return start + (end - start) * minimum(_periods(step, steps), 1)


def cosine_decay(start: float, steps: int, end: float = 0.0) -> Schedule:
    """From `start` to `end` along half a cosine over `steps`, and then constant."""
    return partial(_cosine, start, end, _positive(steps, "cosine_decay"))


def _cosine(start: float, end: float, steps: int, step: Any) -> Tensor:
    return end + (start - end) * 0.5 * (1 + cos(math.pi * minimum(_periods(step, steps), 1)))


def exponential_decay(start: float, steps: int, factor: float, staircase: bool = False) -> Schedule:
    """`start` times `factor` for each run of `steps`, smoothly or in jumps."""
    return partial(_exponential, start, factor, staircase, _positive(steps, "exponential_decay"))


def _exponential(start: float, factor: float, staircase: bool, steps: int, step: Any) -> Tensor:
    periods = _periods(step, steps)
    return start * factor ** (floor(periods) if staircase else periods)


def warmup(schedule: Schedule | float, steps: int) -> Schedule:
    """A straight rise over `steps` to the start of `schedule`, which then begins."""
    return partial(_warming, schedule, _positive(steps, "warmup"))


def _warming(schedule: Schedule | float, steps: int, step: Any) -> Tensor:
    after = schedule(where(step < steps, 0, step - steps)) if callable(schedule) else schedule
    return minimum(_periods(step + 1, steps), 1) * after
