"""A loop whose carries change size, as one whose carries do not, so that its history can be stacked."""

from collections.abc import Sequence

from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import replay
from cotan._ir.sizes import Size
from cotan._ops.checks import measure
from cotan._ops.creation import size_value
from cotan._ops.elementwise import elementwise
from cotan._ops.movement import pad_axis, slice_axis
from cotan._support.lists import cut
from cotan._transforms.control.loop import Loop, run_like


def run_padded(loop: Loop, values: Sequence[Tensor], *inputs: Tensor) -> list[Tensor]:
    """The results of `loop` on `inputs`, by a loop that carries each ragged axis at its largest, with its true size.

    `values` are the same inputs, unseen by the tape, for the first run, which finds those largest sizes.
    """
    extents = [measure(x) for x in _largest_sizes(loop, values)]
    captures, carries, sequences = loop.operands(inputs)

    def padded(carries: Sequence[Tensor]) -> list[Tensor]:
        result = list(carries)
        for (carry, axis), extent in zip(loop.ragged, extents):
            result[carry] = pad_axis(result[carry], axis, 0, extent)
        return [*result, *_sizes(loop, carries)]

    def trimmed(state: Sequence[Tensor]) -> list[Tensor]:
        result, counts = cut(state, loop.carries)
        for (carry, axis), count, extent in zip(loop.ragged, counts, extents):
            result[carry] = slice_axis(result[carry], axis, 0, _at_most(count, extent))
        return result

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following, rows = loop.results(replay(loop.body, [*captures, *trimmed(state), *rows]))
        return padded(following), rows

    final, stacked = run_like(loop, step, padded(carries), sequences)
    return [*trimmed(final), *stacked]


def _at_most(count: Tensor, extent: Size) -> Size:
    # If rounding made the two runs differ, this keeps the slice in range.
    return measure(elementwise("minimum", count, size_value(extent)))


def _sizes(loop: Loop, carries: Sequence[Tensor]) -> list[Tensor]:
    return [size_value(shape_of(carries[carry])[axis]) for carry, axis in loop.ragged]


def _largest_sizes(loop: Loop, inputs: Sequence[Tensor]) -> list[Tensor]:
    captures, carries, sequences = loop.operands(inputs)

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        carries, largest = cut(state, loop.carries)
        carries = replay(loop.body, [*captures, *carries, *rows])[: loop.carries]
        return [*carries, *(elementwise("maximum", *pair) for pair in zip(largest, _sizes(loop, carries)))], []

    return run_like(loop, step, [*carries, *_sizes(loop, carries)], sequences).carries[loop.carries :]
