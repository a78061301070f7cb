"""`Scan`, whose states are windows that slide along buffers.

PyTensor gives each state a buffer with a row for every step. Here the rows that a step can reach are the loop's carry,
and the row that falls out of the window is stacked. With the taps `[-2, -1]`:

    carry (x0, x1) -> (x1, x2)        stacks x2

The states of a gradient also add to rows ahead of them. Such a row enters the window as an element of a sequence.

In PyTensor's names, a `sit_sot` state reads one earlier row and a `mit_sot` several. A `mit_mot` is a gradient's state,
and a `nit_sot` is an output that no step reads.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytensor.graph.basic import Apply

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.creation import constant, size_value
from cotan._ops.elementwise import where
from cotan._ops.movement import broadcast_to, concat, pad_axis, slice_axis, stack
from cotan._pytensor import values
from cotan._pytensor.rewriting import inner_graph
from cotan._pytensor.table import rule
from cotan._pytensor.translation import evaluate_graph
from cotan._pytensor.values import WithRows, tensor
from cotan._support.lists import cut
from cotan._transforms.control.loop import run_loop

_MOST_CARRIES = 8  # a longer window is one tensor


class _Window:
    """The `length` rows of a state's buffer that are carried, and the one after them, which a step adds."""

    def __init__(self, buffer: Any, reads: Sequence[int], writes: Sequence[int]) -> None:
        self.buffer, self.first = tensor(buffer), min(reads)
        self.reads, self.writes = reads, writes
        self.length = max(*reads, *writes) - self.first
        self.is_whole = self.length > _MOST_CARRIES
        require_size(shape_of(self.buffer)[0] - self.length, "Scan: a state has too few rows for its taps")
        if self.is_whole:
            self.start = [slice_axis(self.buffer, 0, 0, self.length)]
        else:
            self.start = [tensor(values.row(buffer, at)) for at in range(self.length)]

    def read(self, carries: list[Tensor], entering: Tensor | None) -> list[Any]:
        rows: Any = carries[0] if self.is_whole else carries
        return [entering if tap - self.first == self.length else rows[tap - self.first] for tap in self.reads]

    def advance(
        self, carries: list[Tensor], entering: Tensor | None, results: Iterator[Any]
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """The next carries, the row that leaves the window, and the newest one."""
        row_shape, dtype = shape_of(self.buffer)[1:], self.buffer.dtype
        written = {tap - self.first: broadcast_to(tensor(next(results), dtype), row_shape) for tap in self.writes}
        newest = written.pop(self.length, entering)
        assert newest is not None
        if not self.is_whole:
            rows = [*(written.get(at, x) for at, x in enumerate(carries)), newest]
            return rows[1:], rows[0], newest
        (whole,) = carries
        for at, x in written.items():
            whole = whole.at[at].set(x)
        return [concat([whole[1:], newest[None]], 0)], whole[0], newest

    def as_rows(self, carries: list[Tensor]) -> list[Tensor]:
        return carries if self.is_whole or not carries else [stack(carries)]


def _take(items: Iterator[Any], count: int) -> list[Any]:
    return [next(items) for _ in range(count)]


def _leading(x: Tensor, start: Size, count: Size) -> Tensor:
    length = shape_of(x)[0]
    require_size(length - start - count, "Scan: a sequence of {} rows is too short for {} steps", length, count)
    return slice_axis(x, 0, start, count)


@rule("Scan", shaping=slice(None), folds=False)
def _scan(node: Apply, count: Any, *inputs: Any) -> list[Any]:
    info, graph, steps = node.op.info, inner_graph(node.op), values.size(count)
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    counts = info.n_seqs, info.n_mit_mot, len(taps), info.n_untraced_sit_sot, info.n_nit_sot
    sequences, gradient_buffers, buffers, untraced, rows_wanted, invariants = cut(inputs, *counts)
    ahead = list(map(_Window, gradient_buffers, info.mit_mot_in_slices, info.mit_mot_out_slices))
    behind = [_Window(buffer, own, [0]) for buffer, own in zip(buffers, taps)]
    windows, untraced_outputs = ahead + behind, node.outputs[len(node.outputs) - len(untraced) :]
    widths = [len(window.start) for window in windows]

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        _, *carries, others = cut(state, len(running), *widths)
        own, entering = rows[: len(sequences)], [*rows[len(sequences) :], *[None] * len(behind)]
        read = [x for window, carry, new in zip(windows, carries, entering) for x in window.read(carry, new)]
        results = iter(
            evaluate_graph(graph, [*own, *read, *values.from_all_parts(others, untraced_outputs), *invariants])
        )
        moved = [window.advance(carry, new, results) for window, carry, new in zip(windows, carries, entering)]
        stacked = [leaving if window in ahead else newest for window, (_, leaving, newest) in zip(windows, moved)]
        stacked += map(tensor, _take(results, info.n_nit_sot))
        others = values.all_parts(_take(results, len(untraced)), untraced_outputs)
        goes_on = [~tensor(is_done, BOOL) for is_done in results]
        return [*goes_on, *(x for following, _, _ in moved for x in following), *others], stacked

    running = [constant(True)] if info.as_while else []
    start = running + [x for window in windows for x in window.start]
    scanned = [_leading(tensor(x), 0, steps) for x in sequences] + [_leading(x.buffer, x.length, steps) for x in ahead]
    final, stacked = run_loop(
        step,
        start + values.all_parts(untraced, untraced_outputs),
        scanned,
        steps,
        conditional=info.as_while,
        context="Scan",
    )
    _, *carries, others = cut(final, len(running), *widths)
    results: list[Any] = []
    for window, carry, rows in zip(windows, carries, stacked):
        taken, room = shape_of(rows)[0], shape_of(window.buffer)[0]
        if window in ahead:
            reached = taken + window.length
            rest = slice_axis(window.buffer, 0, reached, sizes.maximum(room - reached, 0))
            results.append(_stored(concat([rows, *window.as_rows(carry), rest], 0), room, 0))
            continue
        history = _stored(concat([*window.as_rows(window.start), rows], 0), room, steps - taken)
        if sizes.at_most(room, steps + window.length) and not window.is_whole:
            length = shape_of(history)[0]
            is_last = room == steps + window.length or not info.as_while
            history = WithRows(history, {length - 1: carry[-1]} if is_last else {})
        results.append(history)
    for rows, wanted in zip(stacked[len(windows) :], rows_wanted):
        results.append(_stored(rows, values.size(wanted), steps - shape_of(rows)[0]))
    return results + values.from_all_parts(others, untraced_outputs)


def _stored(rows: Tensor, room: Size, skipped: Size) -> Tensor:
    """What is left in a buffer of `room` rows: the last ones, or all and then zeros, less the `skipped` steps."""
    count = shape_of(rows)[0]
    if room - skipped == count:
        return rows
    if sizes.at_most(room, count):
        return slice_axis(rows, 0, count - room, room)
    padded = pad_axis(rows, 0, 0, sizes.maximum(count, room))
    if skipped == 0:
        return slice_axis(padded, 0, sizes.maximum(count - room, 0), room)
    length = where(
        size_value(room) <= size_value(count), size_value(room), size_value(sizes.maximum(room - skipped, 0))
    )
    return slice_axis(padded, 0, sizes.maximum(count - room, 0), values.size(length))
