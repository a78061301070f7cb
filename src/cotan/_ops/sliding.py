"""The geometry of a sliding window, from the strides and padding as users spell them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cotan._core.dim import Dim, as_size, as_sizes, is_sequence
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import require_size
from cotan._ops.windows import Affine, place, window_steps

PerAxis = int | Dim | Iterable[int | Dim]  # one number for all the axes, or one for each
Padding = str | PerAxis | Iterable[PerAxis]


def per_axis(value: Any, rank: int, what: str) -> Shape:
    """One size for every axis, or one for each."""
    values = as_sizes(value) if is_sequence(value) else (as_size(value),) * rank
    if len(values) != rank:
        raise ArgumentError(f"{what} has {len(values)} entries for {rank} axes", hint="give one, or one for each axis")
    return values


def steps_per_axis(value: Any, rank: int, what: str) -> tuple[int, ...]:
    steps = per_axis(value, rank, what)
    if not all(isinstance(step, int) and step > 0 for step in steps):
        raise ArgumentError(f"{what} must be positive integers, not {show_shape(steps)}")
    return sizes.as_ints(steps)


def padding_pairs(padding: Any, same: Shape, context: str) -> list[tuple[Size, Size]]:
    """`(below, above)` for each axis. `same` is the total that each would need for the padding of that name."""
    rank = len(same)
    if isinstance(padding, str):
        if padding.lower() not in ("same", "valid"):
            raise ArgumentError(f"{context}: padding is 'same', 'valid' or numbers, not {padding!r}")
        totals = same if padding.lower() == "same" else (0,) * rank
        return [(sizes.floordiv(total, 2), total - sizes.floordiv(total, 2)) for total in totals]
    entries = list(padding) if is_sequence(padding) else [padding] * rank
    if rank == 1 and len(entries) == 2 and not any(map(is_sequence, entries)):
        entries = [entries]
    if len(entries) != rank or any(is_sequence(entry) and len(entry) != 2 for entry in entries):
        raise ArgumentError(
            f"{context}: padding={padding} does not fit {rank} axes",
            hint="give one number, or for each axis a number or a (below, above) pair",
        )
    return [(below, above) for below, above in (per_axis(entry, 2, context) for entry in entries)]


class Sliding(NamedTuple):
    """A window that slides over the trailing axes of a tensor."""

    window: Shape
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    below: Shape
    padded: Shape
    positions: Shape

    def view(self, x: Tensor, fill: Any = None) -> Tensor:
        """`x` as `[..., *positions, *window]`, with `fill` or zeros for the padding."""
        x = place(x, self.below, (1,) * len(self.window), self.padded, fill)
        shape = shape_of(x)[: x.ndim - len(self.window)] + self.positions + self.window
        return Affine((0,) * x.ndim, window_steps(x.ndim, self.strides, self.dilation), shape)(x)


def slide(lengths: Shape, window: Any, strides: Any, padding: Any, dilation: Any, context: str) -> Sliding:
    """How a window visits axes of these lengths. One that fits nowhere has no positions."""
    rank = len(lengths)
    window = per_axis(window, rank, f"{context}: window")
    strides = steps_per_axis(strides, rank, f"{context}: stride")
    dilation = steps_per_axis(dilation, rank, f"{context}: dilation")
    for size in window:
        require_size(size - 1, f"{context}: a window cannot have length {{}}", size)
    spans = [step * (size - 1) + 1 for step, size in zip(dilation, window)]
    covering = tuple(sizes.ceildiv(length, stride) for length, stride in zip(lengths, strides))
    needed = [(count - 1) * stride + span for count, stride, span in zip(covering, strides, spans)]
    pairs = padding_pairs(padding, tuple(sizes.maximum(a - b, 0) for a, b in zip(needed, lengths)), context)
    padded = tuple(sizes.maximum(length + below + above, 0) for length, (below, above) in zip(lengths, pairs))
    positions = tuple(
        sizes.maximum(sizes.floordiv(length - span, stride) + 1, 0)
        for length, span, stride in zip(padded, spans, strides)
    )
    same = isinstance(padding, str) and padding.lower() == "same"  # spelled simply, for symbolic lengths
    return Sliding(window, strides, dilation, tuple(pair[0] for pair in pairs), padded, covering if same else positions)
