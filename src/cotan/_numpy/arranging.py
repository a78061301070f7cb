"""More ways to join, split, turn, shorten and lengthen tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array import regions
from cotan._array.arguments import (
    Axes,
    along,
    check_choice,
    in_numpy,
    integers,
    is_traced,
    new_shape,
    one_axis,
    several,
    some_axes,
    tensor,
)
from cotan._array.shapes import with_rank
from cotan._array.views import unread, viewing
from cotan._core.dim import Dim, as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.tree import flatten
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError, AxisError, ShapeError
from cotan._ir.sizes import Size
from cotan._numpy.support import cycled
from cotan._ops.checks import Assert, require_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, where
from cotan._ops.indexing import Gather, Scatter, checked_index
from cotan._ops.movement import broadcast_to, full, replaced, reshape
from cotan._ops.windows import Affine


def _with_three_axes(x: Any) -> Tensor:
    x = with_rank(x, 2)
    return x if x.ndim > 2 else x[..., None]


def atleast_3d(*arrays: Any) -> Any:
    """Each argument with at least three axes: `[n]` becomes `[1, n, 1]`, and `[m, n]` becomes `[m, n, 1]`."""
    return _with_three_axes(arrays[0]) if len(arrays) == 1 else tuple(map(_with_three_axes, arrays))


def dstack(arrays: Iterable[Any], /) -> Tensor:
    """The tensors joined along their third axis."""
    return xp.concat(map(_with_three_axes, arrays), 2)


def block(blocks: Any, /) -> Tensor:
    """A tensor from nested lists of blocks. The innermost lists are joined along the last axis."""

    def join(item: Any, rank: int) -> tuple[Tensor, int]:
        if not isinstance(item, list):
            return xp.array(item, ndmin=rank), 0
        if not item:
            raise ArgumentError("block: a list is empty")
        parts, depths = zip(*[join(part, rank + 1) for part in item])
        if len(set(depths)) > 1:
            raise ArgumentError("block: the lists are not all nested equally deep")
        rank = max(part.ndim for part in parts)
        return xp.concat([xp.array(part, ndmin=rank) for part in parts], -1 - depths[0]), depths[0] + 1

    return join(blocks, 0)[0]


def hsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the second axis, or a vector's only one."""
    return xp.split(x, indices_or_sections, 1 if xp.ndim(x) > 1 else 0)


def vsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the first axis."""
    return xp.split(x, indices_or_sections, 0)


def dsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the third axis."""
    return xp.split(x, indices_or_sections, 2)


def fliplr(x: Any, /) -> Tensor:
    """`x` reversed along its second axis."""
    return xp.flip(x, 1)


def flipud(x: Any, /) -> Tensor:
    """`x` reversed along its first axis."""
    return xp.flip(x, 0)


def rot90(x: Any, /, k: int = 1, axes: Iterable[int] = (0, 1)) -> Tensor:
    """`x` turned `k` quarters from the first of `axes` towards the second."""
    plane = some_axes(axes, tensor(unread(x)), "rot90")
    if len(plane) != 2:
        raise ArgumentError(f"rot90: turns in the plane of two axes, not of {axes}")
    turned = xp.flip(x, [(), plane[1:], plane, plane[:1]][k % 4])
    return xp.swapaxes(turned, *plane) if k % 2 else turned


def rollaxis(x: Any, /, axis: int, start: int = 0) -> Tensor:
    """`x` with `axis` moved to lie before the axis that is now at `start`."""
    y = tensor(unread(x))
    axis = one_axis(axis, y, "rollaxis")
    if not -y.ndim <= start <= y.ndim:
        raise AxisError(f"rollaxis: start={start} is out of range for {type_of(y)}")
    start = start + y.ndim if start < 0 else start
    return xp.moveaxis(x, axis, start - 1 if axis < start else start)


def diagflat(x: Any, /, k: Any = 0) -> Tensor:
    """A square matrix with all the elements of `x` on its `k`th diagonal."""
    return xp.diag(xp.ravel(x), k)


def resize(x: Any, shape: Any, /) -> Tensor:
    """The elements of `x` over and over, until they fill `shape`."""
    return tensor(cycled(x, new_shape(shape, "resize")))


def sliding_window_view(x: Any, /, window_shape: Any, axis: Axes = None) -> Tensor:
    """Every window of this shape, whose axes come last. Nothing is copied, and compiled code reads `x` itself."""
    context, y = "sliding_window_view", tensor(unread(x))
    widths = new_shape(window_shape, context)
    axes = tuple(range(y.ndim) if axis is None else (one_axis(at, y, context) for at in several(axis)))
    if len(widths) != len(axes):
        raise ShapeError(f"{context}: there are {len(widths)} widths for {len(axes)} axes of {type_of(y)}")
    positions = list(shape_of(y))
    for at, width in zip(axes, widths):
        require_size(
            positions[at] - width, f"{context}: a window of {{}} does not fit axis {at} of {type_of(y)}", width
        )
        positions[at] = sizes.maximum(positions[at] - width + 1, 0)
    steps = tuple(tuple(int(at == own) for at in (*range(y.ndim), *axes)) for own in range(y.ndim))
    return viewing(x, Affine((0,) * y.ndim, steps, (*positions, *widths))(y), (regions.windows, (widths, axes)))


def trim_zeros(x: Any, /, trim: str = "fb", axis: Axes = None) -> Tensor:
    """`x` without the zeros at its front ("f") and its back ("b"), along `axis` or all axes."""
    y, trim = tensor(x), trim.lower()
    check_choice(trim, ("fb", "bf", "f", "b"), "trim_zeros: trim")
    key = [slice(None)] * y.ndim
    for at in some_axes(axis, y, "trim_zeros"):
        is_used = xp.any(y, [other for other in range(y.ndim) if other != at])
        positions = iota(shape_of(y)[at])
        start = xp.min(positions, where=is_used, initial=y.shape[at]) if "f" in trim else None
        key[at] = slice(start, xp.max(positions + 1, where=is_used, initial=0) if "b" in trim else None)
    return y[tuple(key)]


def _is_known(positions: Any) -> bool:
    parts = (positions.start, positions.stop, positions.step) if isinstance(positions, slice) else positions
    return not any(is_traced(part) or isinstance(part, Dim) for part in flatten(parts)[0])


def delete(x: Any, /, obj: Any, axis: int | None = None) -> Tensor:
    """`x` without the positions that an index, a slice, several indices or a mask picks along `axis`."""
    x, axis = along(x, axis, "delete")
    if (found := in_numpy(np.delete, x, obj, axis)) is not None:
        return found
    size = shape_of(x)[axis]
    if not isinstance(obj, slice) and not xp.ndim(obj):
        kept = iota(sizes.maximum(size - 1, 0))
        return Gather(axis)(x, kept + (kept >= checked_index(integers(obj, "delete"), size, axis)))
    if isinstance(size, int) and _is_known(obj):  # then so is the result's length
        return Gather(axis)(x, tensor(np.delete(np.arange(size), obj if isinstance(obj, slice) else _array(obj))))
    remaining = as_dim(size) - iota(size)[obj].shape[0] if isinstance(obj, slice) else None
    return Gather(axis)(x, xp.flatnonzero(full((size,), True, BOOL).at[obj].set(False), size=remaining))


def _array(positions: Any) -> np.ndarray:
    return np.asarray(positions, None if np.size(positions) else INT64)


def insert(x: Any, /, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """`x` with `values` before the positions that an index, a slice, several indices or a mask picks along `axis`."""
    x, axis = along(x, axis, "insert")
    size, values = shape_of(x)[axis], xp.array(values, x.dtype, ndmin=x.ndim)
    if (found := in_numpy(np.insert, x, obj, values, axis)) is not None:
        return found
    places = _places_before(obj, size)
    if type_of(places).size == 1:  # any number of values go there
        values = values if places.ndim else xp.moveaxis(values, 0, axis)
        count = shape_of(values)[axis]
        targets = reshape(places, ()) + iota(count)
    else:
        (count,), order = shape_of(places), xp.argsort(places)
        targets = Scatter(0, "add", unique=True)(places, iota(count), order)  # earlier insertions push it along
    # For `insert([a, b], 1, v)`, `new` is `[0, 1, 0]`, and `sources` picks `[0, 2, 1]` of `[a, b, v]`.
    new = Scatter(0, None)(full((size + count,), 0, INT64), iota(count) + 1, targets)
    sources = where(new > 0, new + as_dim(size - 1), iota(size + count) - xp.cumsum(new > 0))
    return Gather(axis)(xp.concat([x, broadcast_to(values, replaced(shape_of(x), axis, count))], axis), sources)


def _places_before(obj: Any, size: Size) -> Tensor:
    if isinstance(obj, slice):
        return iota(size)[obj]
    places = tensor(obj)
    if places.ndim > 1:
        raise ShapeError(f"insert: takes one position or a vector of them, not {type_of(places)}")
    if places.dtype == BOOL:
        return cast(xp.flatnonzero(places) if is_traced(obj) else tensor(np.flatnonzero(np.asarray(obj))), INT64)
    places, length = integers(places, "insert"), as_dim(size)
    places = Assert("index", "insert: a position is out of range")(places, xp.all(abs(places) <= length))
    return where(places < 0, places + length, places)
