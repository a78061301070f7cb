"""Joining, splitting, repeating and shifting."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import (
    Axes,
    along,
    flattened,
    is_traced,
    new_shape,
    on_axis,
    one_axis,
    one_length,
    several,
    tensor,
)
from cotan._array.indexing import get_item
from cotan._array.shapes import with_rank
from cotan._array.views import viewing
from cotan._core.dim import as_dim, as_size, is_sequence
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.sizes import Size
from cotan._ops import movement
from cotan._ops.checks import measure, require_size
from cotan._ops.creation import as_tensor, iota
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast, convert, elementwise, promote, promote_as_arrays
from cotan._ops.indexing import Gather, checked_nonnegative, scatter
from cotan._ops.movement import broadcast_to, full, insert_axes, replaced, reshape, slice_axis
from cotan._ops.reduction import reduce

__all__ = [
    "append", "array_split", "column_stack", "concat", "concatenate", "diff", "hstack", "repeat", "roll", "split",
    "stack", "tile", "unstack", "vstack",
]  # fmt: skip


def _parts(arrays: Iterable[Any], dtype: Any, context: str) -> list[Tensor]:
    parts = list(arrays)
    if not parts:
        raise ArgumentError(f"{context}: there is nothing to join")
    return promote(*parts) if dtype is None else [convert(x, as_dtype(dtype)) for x in parts]


def concat(arrays: Iterable[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    """The tensors joined along an axis that they have. For None they are flattened first."""
    parts = _parts(arrays, dtype, "concat")
    if axis is None:
        return movement.concat([flattened(x) for x in parts], 0)
    return movement.concat(parts, one_axis(axis, parts[0], "concat"))


concatenate = concat


def stack(arrays: Iterable[Any], /, axis: int = 0, *, dtype: Any = None) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    parts = _parts(arrays, dtype, "stack")
    return movement.stack(parts, one_axis(axis, parts[0], "stack", added=1))


def hstack(arrays: Iterable[Any], /, *, dtype: Any = None) -> Tensor:
    """Vectors joined end to end, or matrices side by side."""
    parts = [with_rank(x, 1) for x in _parts(arrays, dtype, "hstack")]
    return concat(parts, 1 if parts[0].ndim > 1 else 0)


def vstack(arrays: Iterable[Any], /, *, dtype: Any = None) -> Tensor:
    """Rows and matrices, one below the other."""
    return concat([with_rank(x, 2) for x in _parts(arrays, dtype, "vstack")])


def column_stack(arrays: Iterable[Any], /) -> Tensor:
    """Columns and matrices, side by side."""
    return concat([insert_axes(x, range(x.ndim, 2)) for x in _parts(arrays, None, "column_stack")], 1)


def append(x: Any, /, values: Any, axis: int | None = None) -> Tensor:
    """`concat([x, values], axis)`."""
    return concat([tensor(x), tensor(values)], axis)


def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The tensors that `stack` would join along `axis`."""
    x = as_tensor(x)
    axis = one_axis(axis, x, "unstack")
    return tuple(get_item(x, on_axis(axis, i)) for i in range(x.shape[axis]))


def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut at the given positions, or into a number of parts of which the first may be one longer."""
    x = as_tensor(x)
    axis = one_axis(axis, x, "split")
    if is_sequence(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
        return [get_item(x, on_axis(axis, slice(a, b))) for a, b in itertools.pairwise(cuts)]
    count, size = _sections(indices_or_sections), shape_of(x)[axis]
    starts = [i * sizes.floordiv(size, count) + sizes.minimum(i, sizes.mod(size, count)) for i in range(count + 1)]
    return [_part(x, axis, a, b - a) for a, b in itertools.pairwise(starts)]


def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut at the given positions, or into a number of equal parts."""
    if is_sequence(indices_or_sections):
        return array_split(x, indices_or_sections, axis)
    x = as_tensor(x)
    axis, count = one_axis(axis, x, "split"), _sections(indices_or_sections)
    length, rest = sizes.floordiv(shape_of(x)[axis], count), sizes.mod(shape_of(x)[axis], count)
    require_size(-rest, f"split: axis {axis} of {type_of(x)} does not divide into {count} equal parts")
    return [_part(x, axis, i * length, length) for i in range(count)]


def _part(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    key = on_axis(axis, slice(start, start + length))
    return viewing(x, slice_axis(tensor(x), axis, start, length), (regions.index, key))


def _sections(count: Any) -> int:
    if int(count) < 1 or int(count) != count:
        raise ArgumentError(f"split: cannot make {count} parts")
    return int(count)


def tile(x: Any, repetitions: Any, /) -> Tensor:
    """The whole of `x` repeated along each axis."""
    counts = new_shape(repetitions, "tile")
    x = with_rank(tensor(x), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, shape_of(x)))
    copies = broadcast_to(insert_axes(x, range(0, 2 * x.ndim, 2)), [size for pair in pairs for size in pair])
    return reshape(copies, [count * size for count, size in pairs])


def repeat(x: Any, repeats: Any, /, axis: int | None = None, *, total_repeat_length: Any = None) -> Tensor:
    """Each element repeated along `axis`, by one count or by a count each.

    `total_repeat_length` fixes the result's length, which `vmap` needs if the counts are traced.
    """
    x, axis = along(x, axis, "repeat")
    shape = shape_of(x)
    if total_repeat_length is None and not is_sequence(repeats):
        count = one_length(repeats, "repeat")
        copies = broadcast_to(insert_axes(x, [axis + 1]), (*shape[: axis + 1], count, *shape[axis + 1 :]))
        return reshape(copies, replaced(shape, axis, shape[axis] * count))
    counts = as_tensor(repeats if is_traced(repeats) else np.asarray(repeats))
    if counts.dtype.kind not in "iub" and counts.size != 0:
        raise DTypeError(f"repeat: the counts must be integers, not {type_of(counts)}")
    total = None if total_repeat_length is None else one_length(total_repeat_length, "repeat")
    if total is None and is_concrete(counts) and shape_of(counts) == (shape[axis],):
        total = max(int(counts._data.sum()), 0)
    return Gather(axis)(x, _repeated_positions(broadcast_to(cast(counts, INT64), (shape[axis],)), total))


def _repeated_positions(counts: Tensor, total: Size | None) -> Tensor:
    """Each position `i`, `counts[i]` times over. The last position fills what remains of `total`.

    The counts `[2, 0, 1]` end at `[2, 2, 3]`. Adding 1 at each end gives `[0, 0, 2]`, whose running sum is the result.
    """
    counts = checked_nonnegative(counts, "repeat: a count cannot be {}", always=True)
    total = measure(reduce("add", counts)) if total is None else total
    steps = scatter(full((total,), 0, INT64), convert(1, INT64), [Cumulative("add", 0)(counts)], "add")
    return elementwise("minimum", Cumulative("add", 0)(steps), as_dim(shape_of(counts)[0] - 1))


def roll(x: Any, /, shift: Any, axis: Axes = None) -> Tensor:
    """`x` shifted along `axis`, with what leaves at one end coming in at the other. `shift` may be traced."""
    x = tensor(x)
    if axis is None:
        return reshape(roll(flattened(x), shift, 0), shape_of(x))
    shifts, axes = several(shift), several(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes")
    for distance, at in itertools.product(shifts, axes) if len(shifts) != len(axes) else zip(shifts, axes):
        at = one_axis(at, x, "roll")
        size = shape_of(x)[at]
        if is_traced(distance) or not isinstance(size, int) or not isinstance(as_size(distance), int):
            x = Gather(at)(x, (iota(size) - convert(distance, INT64)) % as_dim(size))
        elif size and (tail := int(distance) % size):
            x = movement.Concat(at)(slice_axis(x, at, size - tail, tail), slice_axis(x, at, 0, size - tail))
    return x


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times."""
    x = tensor(x)
    axis = one_axis(axis, x, "diff")
    if n < 0:
        raise ArgumentError(f"diff: the order cannot be {n}")
    if n and (prepend is not None or append is not None):
        parts = promote_as_arrays(*[part for part in (prepend, x, append) if part is not None])
        x = concat([part if part.ndim else broadcast_to(part, replaced(shape_of(x), axis, 1)) for part in parts], axis)
    for _ in range(n):
        length = sizes.maximum(shape_of(x)[axis] - 1, 0)
        later, earlier = slice_axis(x, axis, 1, length), slice_axis(x, axis, 0, length)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
