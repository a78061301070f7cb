"""Reading and writing a tensor through a view: one basic index where that serves, and index arrays otherwise."""

from typing import Any

from cotan._core.dim import Dim, as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._njit.values.numbers import extreme
from cotan._njit.values.views import Axis, View, plus, times
from cotan._ops.checks import conform
from cotan._ops.creation import iota
from cotan._ops.elementwise import convert
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import broadcast_to, flip, insert_axes, reshape, transpose


def read(x: Tensor, view: View) -> Tensor:
    x = reshape(x, view.source)
    if view.is_whole:
        return x
    if (row := _as_row(view)) is not None:
        return reshape(read(x, row), view.shape)
    if not view.is_window:
        return broadcast_to(Gather(0)(x, *_indices(view)), view.shape)
    order = _storage_order(view)
    y = conform(x[_key(view)], tuple(view.shape[at] for at in order), "index")
    y = insert_axes(transpose(y, map(order.index, sorted(order))), set(range(len(view.axes))) - set(order))
    return broadcast_to(_flipped(y, view), view.shape)


def written(x: Tensor, view: View, values: Tensor) -> Tensor:
    """`x` with `values`, which have the view's shape, in the view's place."""
    source = reshape(x, view.source)
    if view.is_whole:
        return reshape(values, shape_of(x))
    if (row := _as_row(view)) is not None:
        return written(x, row, reshape(values, row.shape))
    order = _storage_order(view)
    if view.is_window and all(axis.along is not None or axis.length == 1 for axis in view.axes):
        values = transpose(_flipped(values, view), [*order, *(at for at in range(values.ndim) if at not in order)])
        result = source.at[_key(view)].set(reshape(values, shape_of(values)[: len(order)]))
    else:
        result = scatter(source, values, [broadcast_to(index, view.shape) for index in _indices(view)], None)
    return reshape(result, shape_of(x))


def _as_row(view: View) -> View | None:
    """Several axes that step through one axis of the source as a single one would."""
    if (
        view.is_window
        or len(view.source) != 1
        or len(view.axes) < 2
        or type(step := view.stride()) is not int
        or not step
    ):
        return None
    return view._replace(axes=(Axis(0, step, sizes.product(view.shape)),))


def _storage_order(view: View) -> list[int]:
    moving = [(axis.along, at) for at, axis in enumerate(view.axes) if axis.along is not None]
    return [at for _, at in sorted(moving)]


def _key(view: View) -> tuple[Any, ...]:
    """Every slice of it runs forwards, as one that runs back to the front has no bound to stop at."""
    key = list(view.starts)
    for axis in view.axes:
        if axis.along is not None:
            count, first = as_dim(axis.length), key[axis.along]
            if axis.step < 0:
                first = plus(first, times(axis.step, count - 1))
            if isinstance(first, Dim):
                first = extreme("maximum", first, 0)
            end = plus(first, times(abs(axis.step), count))
            key[axis.along] = slice(None) if view.spans(axis) else slice(first, end, abs(axis.step))
    return tuple(key)


def _flipped(x: Tensor, view: View) -> Tensor:
    for at, axis in enumerate(view.axes):
        x = flip(x, at) if axis.step < 0 else x
    return x


def _indices(view: View) -> list[Tensor]:
    indices = list(view.starts)
    for at, (along, step, length) in enumerate(view.axes):
        if along is not None:
            positions = reshape(iota(length), (length,) + (1,) * (len(view.axes) - at - 1))
            indices[along] = plus(indices[along], times(positions, step))
    return [convert(index, INT64) for index in indices]
