"""Learning rates as functions of the number of steps taken."""

import math
from collections.abc import Callable
from typing import Any

from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import ArgumentError
from cotan._ops.elementwise import convert, where
from cotan._ops.functions import cos, floor, minimum

Schedule = Callable[[Any], Tensor]


def _periods(steps: int, context: str) -> Schedule:
    """How many runs of `steps` a count of steps makes."""
    if steps <= 0:
        raise ArgumentError(f"{context}: steps must be positive, not {steps}")
    return lambda step: convert(step, FLOAT64) / steps


def linear_schedule(start: float, end: float, steps: int) -> Schedule:
    """From `start` to `end` in a straight line over `steps`, and then constant."""
    periods = _periods(steps, "linear_schedule")
    return lambda step: start + (end - start) * minimum(periods(step), 1)


def cosine_decay(start: float, steps: int, end: float = 0.0) -> Schedule:
    """From `start` to `end` along half a cosine over `steps`, and then constant."""
    periods = _periods(steps, "cosine_decay")
    return lambda step: end + (start - end) * 0.5 * (1 + cos(math.pi * minimum(periods(step), 1)))


def exponential_decay(start: float, steps: int, factor: float, staircase: bool = False) -> Schedule:
    """`start` times `factor` for each run of `steps`, smoothly or in jumps."""
    periods = _periods(steps, "exponential_decay")
    return lambda step: start * factor ** (floor(periods(step)) if staircase else periods(step))


def warmup(schedule: Schedule | float, steps: int) -> Schedule:
    """A straight rise over `steps` to the start of `schedule`, which then begins."""
    periods = _periods(steps, "warmup")

    def rate(step: Any) -> Tensor:
        after = schedule(where(step < steps, 0, step - steps)) if callable(schedule) else schedule
        return minimum(periods(step + 1), 1) * after

    return rate
