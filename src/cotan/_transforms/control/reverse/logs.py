"""Stacks for what inner loops and branches save: arrays that a cursor moves up on the way forward, and down again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INT64
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size
from cotan._ops.checks import Assert, measure
from cotan._ops.creation import Empty, constant, size_value
from cotan._ops.movement import reshape, slice_axis
from cotan._ops.updating import UpdateSlice

_OVERFLOW = Assert(
    "value",
    "grad: a loop took far more steps when it ran again for its derivative",
    "its course depends on rounding, or on a callback that is not pure; pass checkpoints= to it",
)


@dataclass(eq=False)
class Log:
    """An array for each of `rows`. An entry is one row of each, or, if it `is_flat`, any number of elements."""

    rows: list[TensorType]
    is_flat: bool = False


class Logs:
    """The state of some logs at one point of a sweep. With no arrays, a sweep only counts the room that it needs."""

    def __init__(self, cursors: dict[Log, Tensor], arrays: dict[Log, list[Tensor]]) -> None:
        self.cursors, self.arrays = cursors, arrays

    @classmethod
    def counting(cls, logs: Iterable[Log]) -> Logs:
        return cls({log: constant(0, INT64) for log in logs}, {})

    def with_room(self) -> Logs:
        """Empty logs that hold what these have counted. A loop that turns on rounding may need a little more."""
        arrays = {}
        for log, count in self.cursors.items():
            capacity = measure(count + count // 8 + 64)
            arrays[log] = [Empty(row.with_shape((capacity, *row.shape)))() for row in log.rows]
        return Logs(Logs.counting(self.cursors).cursors, arrays)

    def state(self, logs: Sequence[Log], writing: bool) -> list[Tensor]:
        """What of `logs` a loop has to carry, or a branch to return."""
        return [x for log in logs for x in (self.cursors[log], *(self.arrays.get(log, ()) if writing else ()))]

    def take(self, logs: Sequence[Log], state: Iterable[Tensor], writing: bool) -> Logs:
        """The inverse of `state`. Gives this object, changed."""
        remaining = iter(state)
        for log in logs:
            self.cursors[log] = next(remaining)
            if writing and log in self.arrays:
                self.arrays[log] = [next(remaining) for _ in log.rows]
        return self

    def copy(self) -> Logs:
        return Logs(dict(self.cursors), dict(self.arrays))

    def push(self, log: Log, values: Sequence[Tensor]) -> None:
        count, cursor = _rows(log, type_of(values[0])), self.cursors[log]
        self.cursors[log] = end = cursor + size_value(count)
        if log in self.arrays:
            capacity = shape_of(self.arrays[log][0])[0]
            start = measure(_OVERFLOW(cursor, end <= size_value(capacity)), below=capacity + 1)
            self.arrays[log] = [
                UpdateSlice((start, *[0] * row.rank), (1,) * array.ndim)(array, reshape(x, (count, *row.shape)))
                for array, row, x in zip(self.arrays[log], log.rows, values, strict=True)
            ]

    def pop(self, log: Log, types: Sequence[TensorType]) -> list[Tensor]:
        count, arrays = _rows(log, types[0]), self.arrays[log]
        self.cursors[log] = cursor = self.cursors[log] + size_value(-count)
        start = measure(cursor, below=shape_of(arrays[0])[0] + 1)
        return [reshape(slice_axis(array, 0, start, count), type.shape) for array, type in zip(arrays, types)]


def _rows(log: Log, entry: TensorType) -> Size:
    return entry.size if log.is_flat else 1
