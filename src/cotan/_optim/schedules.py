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
    """Make a learning rate that changes in a straight line, and then stays constant.

    Args:
        start: The rate of the first step.
        end: The rate once `steps` steps have been taken.
        steps: How long the change takes.

    Returns:
        A function from the count of steps taken to the rate, which an optimiser takes as its `learning_rate`.

    Raises:
        ValueError: If `steps` is not positive.

    Example:
        >>> print(ct.optim.linear_schedule(1.0, 0.5, steps=2)(np.arange(4)))
        [1.   0.75 0.5  0.5 ]
    """
    return partial(_linear, start, end, _positive(steps, "linear_schedule"))


def _linear(start: float, end: float, steps: int, step: Any) -> Tensor:
    return start + (end - start) * minimum(_periods(step, steps), 1)


def cosine_decay(start: float, steps: int, end: float = 0.0) -> Schedule:
    """Make a learning rate that falls along half a cosine, and then stays constant.

    Args:
        start: The rate of the first step.
        steps: How long the fall takes.
        end: The rate once `steps` steps have been taken.

    Returns:
        A function from the count of steps taken to the rate, which an optimiser takes as its `learning_rate`.

    Raises:
        ValueError: If `steps` is not positive.

    Example:
        >>> print(ct.optim.cosine_decay(1.0, steps=3)(np.arange(5)).round(3))
        [1.   0.75 0.25 0.   0.  ]
    """
    return partial(_cosine, start, end, _positive(steps, "cosine_decay"))


def _cosine(start: float, end: float, steps: int, step: Any) -> Tensor:
    return end + (start - end) * 0.5 * (1 + cos(math.pi * minimum(_periods(step, steps), 1)))


def exponential_decay(start: float, steps: int, factor: float, staircase: bool = False) -> Schedule:
    """Make a learning rate that is multiplied by a factor every so many steps.

    Args:
        start: The rate of the first step.
        steps: The length of each period.
        factor: What one period multiplies the rate by.
        staircase: Whether the rate jumps at the end of each period. By default it changes at every step.

    Returns:
        A function from the count of steps taken to the rate, which an optimiser takes as its `learning_rate`.

    Raises:
        ValueError: If `steps` is not positive.

    Example:
        >>> print(ct.optim.exponential_decay(8.0, steps=2, factor=0.5, staircase=True)(np.arange(5)))
        [8. 8. 4. 4. 2.]
    """
    return partial(_exponential, start, factor, staircase, _positive(steps, "exponential_decay"))


def _exponential(start: float, factor: float, staircase: bool, steps: int, step: Any) -> Tensor:
    periods = _periods(step, steps)
    return start * factor ** (floor(periods) if staircase else periods)


def warmup(schedule: Schedule | float, steps: int) -> Schedule:
    """Make a learning rate that rises in a straight line to the start of a schedule, which then begins.

    Args:
        schedule: A schedule or a constant rate. It counts its steps from the end of the rise.
        steps: How long the rise takes. The first step has `1 / steps` of the full rate, and the last has all of it.

    Returns:
        A function from the count of steps taken to the rate, which an optimiser takes as its `learning_rate`.

    Raises:
        ValueError: If `steps` is not positive.

    Example:
        >>> print(ct.optim.warmup(ct.optim.linear_schedule(4.0, 0.0, 4), steps=2)(np.arange(5)))
        [2. 4. 4. 3. 2.]
    """
    return partial(_warming, schedule, _positive(steps, "warmup"))


def _warming(schedule: Schedule | float, steps: int, step: Any) -> Tensor:
    after = schedule(where(step < steps, 0, step - steps)) if callable(schedule) else schedule
    return minimum(_periods(step + 1, steps), 1) * after
