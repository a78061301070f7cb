"""Loops over a range, in which the number of the step is a size. See `index_arithmetic`."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from cotan._core.primitive import apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import OutOfRangeError, ShapeError
from cotan._ir.graph import Graph
from cotan._ir.sizes import Size
from cotan._ops.checks import measure
from cotan._ops.creation import constant
from cotan._transforms.control.loop import Loop
from cotan._transforms.control.vectorising import vectorised


def number_steps(counter: Tensor, count: Size) -> None:
    """Note that `counter`, an input of the body being traced, is in `range(count)`. It costs nothing if unused."""
    assert state.trace is not None
    # Inside the loop the count is positive, so `max(n - i, 0)` is `n - i`, of which more can be proved.
    number = measure(counter, below=sizes.if_positive(count))
    if not sizes.at_most(count, 0):  # of a step that does not exist, anything can be proved
        state.trace.origins[counter._data] = number


def apply_counted(loop: Loop, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Apply a loop whose first carry counts from 0 and has `number_steps`. Independent steps become array ops."""
    return vectorised(loop, inputs) or apply(loop, inputs)


def run_counted(
    step: Callable[[Tensor, list[Tensor]], Sequence[Tensor]],
    carries: Sequence[Tensor],
    count: Size,
    checkpoints: int | None = None,
) -> list[Tensor]:
    """Apply `carries = step(t, carries)` for each `t` in `range(count)`. The carries keep their types.

    Knowing `t` as a size can show a clash of shapes in code that never runs, or between the results of two branches.
    The whole nest is then traced again with plain indices, which leaves such checks to the steps that are taken.
    """

    def body(counter: Tensor, *current: Tensor) -> list[Tensor]:
        if state.numbers_steps:
            number_steps(counter, count)
        return [counter + 1, *step(counter, list(current))]

    start = [constant(0, INT64), *carries]

    def traced(is_numbered: bool) -> tuple[Graph, list[Tensor], bool]:
        outer, state.numbers_steps = state.numbers_steps, is_numbered
        try:
            return *trace_function(body, map(type_of, start)), is_numbered
        finally:
            state.numbers_steps = outer

    found = None
    if state.numbers_steps is None:
        with suppress(ShapeError, OutOfRangeError):
            found = traced(is_numbered=True)
    graph, captured, is_numbered = found or traced(bool(state.numbers_steps))
    loop = Loop(graph, len(captured), len(start), sizes.maximum(count, 0), checkpoints=checkpoints)
    return (apply_counted if is_numbered else apply)(loop, [*captured, *start])[1:]
