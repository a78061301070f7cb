"""The same elements in another shape or order."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import (
    Axes,
    check_choice,
    flattened,
    new_shape,
    one_axis,
    one_size,
    several,
    some_axes,
    tensor,
)
from cotan._array.views import unread, viewing
from cotan._core.dim import as_dim, decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape
from cotan._ops import checks, movement
from cotan._ops.checks import conform, require_size, valid_size

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "ndim", "permute_dims", "ravel", "reshape", "shape", "size", "squeeze", "swapaxes",
    "transpose",
]  # fmt: skip


def shape(x: Any, /) -> tuple[Any, ...]:
    """`x.shape`, for anything that converts to a tensor."""
    return tensor(unread(x)).shape


def ndim(x: Any, /) -> int:
    """`x.ndim`, for anything that converts to a tensor."""
    return tensor(unread(x)).ndim


def size(x: Any, /, axis: Axes = None) -> Any:
    """The number of elements, in all or along `axis`."""
    x = tensor(unread(x))
    return as_dim(sizes.product(shape_of(x)[at] for at in some_axes(axis, x, "size")))


def completed_shape(shape: Shape, wanted: Shape) -> Shape:
    """`wanted` with its -1 worked out, checked to hold the elements of `shape`."""
    problem = f"reshape: {show_shape(shape)} does not fit the shape {show_shape(wanted)}"
    total = sizes.product(shape)
    given = [size if size == -1 else valid_size(size, "reshape") for size in wanted]
    if -1 in given:
        rest = sizes.product(size for size in given if size != -1)
        if rest == 0 or given.count(-1) > 1:
            raise ShapeError(problem, hint="-1 stands for one size, which the others must determine")
        given[given.index(-1)] = sizes.floordiv(total, rest)
    spare = total - sizes.product(given)
    if spare != 0:
        require_size(spare, problem)
        require_size(-spare, problem)
    return tuple(given)


def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """`x` in `shape`, where one size may be -1. Order "F" reads and writes the first axis fastest."""
    if order != "C":
        check_choice(order, ("C", "F"), "reshape: order")
        return transpose(reshape(transpose(tensor(x) if copy else x), several(shape)[::-1]))
    y = tensor(x if copy else unread(x))
    result = movement.reshape(y, completed_shape(shape_of(y), tuple(map(one_size, several(shape)))))
    return result if copy else _reshaped_view(x, result)


def _reshaped_view(x: Any, result: Tensor) -> Tensor:
    return viewing(x, result, (regions.reshaped, shape_of(result)))


def _transposed_view(x: Any, y: Tensor, order: Iterable[int]) -> Tensor:
    order = tuple(order)
    return viewing(x, movement.transpose(y, order), (np.transpose, order))


def ravel(x: Any, /, order: str = "C") -> Tensor:
    """All the elements in a row."""
    return viewing(x, flattened(tensor(unread(x))), (regions.raveled, None)) if order == "C" else reshape(x, -1, order)


def permute_dims(x: Any, /, axes: Axes = None) -> Tensor:
    """`x` with its axes in the order `axes`, by default reversed."""
    y = tensor(unread(x))
    return _transposed_view(x, y, range(y.ndim)[::-1] if axes is None else _order(axes, y))


def _order(axes: Axes, x: Tensor) -> tuple[int, ...]:
    order = some_axes(axes, x, "permute_dims")
    if len(order) != x.ndim:
        raise ShapeError(f"permute_dims: {axes} does not name every axis of {type_of(x)}")
    return order


transpose = permute_dims


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    y = tensor(unread(x))
    a, b = one_axis(axis1, y, "swapaxes"), one_axis(axis2, y, "swapaxes")
    return _transposed_view(x, y, [{a: b, b: a}.get(axis, axis) for axis in range(y.ndim)])


def matrix_transpose(x: Any, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Tensor:
    """`x` with the axes `source` moved to `destination`, and the others in their order."""
    y = tensor(unread(x))
    moved, places = some_axes(source, y, "moveaxis"), some_axes(destination, y, "moveaxis")
    if len(moved) != len(places):
        raise ArgumentError(f"moveaxis: the axes {source} and their places {destination} differ in number")
    order = [axis for axis in range(y.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return _transposed_view(x, y, order)


def expand_dims(x: Any, /, axis: Axes = 0) -> Tensor:
    """`x` with axes of length 1 at these positions of the result."""
    y = tensor(unread(x))
    return _reshaped_view(x, movement.insert_axes(y, some_axes(axis, y, "expand_dims", len(several(axis)))))


def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` without the given axes of length 1, by default all of them. A named axis goes only if it is given."""
    y = tensor(unread(x))
    lengths = shape_of(y)
    if axis is None:
        axis = [at for at, size in enumerate(lengths) if decide_equal(size, 1)]
    axes = some_axes(axis, y, "squeeze")
    y = conform(y, tuple(1 if at in axes else size for at, size in enumerate(lengths)), "squeeze")
    return _reshaped_view(x, movement.reshape(y, [size for at, size in enumerate(lengths) if at not in axes]))


def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` reversed along `axis`, by default along all."""
    y = tensor(unread(x))
    axes = some_axes(axis, y, "flip")
    for at in axes:
        y = movement.flip(y, at)
    return viewing(x, y, (np.flip, axes))


def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """`x` repeated along new leading axes, and those of length 1, to fill `shape`."""
    result = movement.broadcast_to(tensor(unread(x)), new_shape(shape, "broadcast_to"))
    return viewing(x, result, (np.broadcast_to, shape_of(result)), assignable=True)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that these shapes broadcast to."""
    context = "broadcast_shapes"
    return tuple(map(as_dim, checks.broadcast_shapes([new_shape(shape, context) for shape in shapes], context)))


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    tensors = [tensor(x) for x in arrays]
    common = checks.broadcast_shapes([shape_of(x) for x in tensors], "broadcast_arrays")
    return [movement.broadcast_to(x, common) for x in tensors]


def with_rank(x: Any, rank: int) -> Tensor:
    y = tensor(unread(x))
    return _reshaped_view(x, movement.insert_axes(y, range(rank - y.ndim)))


def atleast_1d(*arrays: Any) -> Any:
    """Each argument with at least one axis."""
    return with_rank(arrays[0], 1) if len(arrays) == 1 else tuple(with_rank(x, 1) for x in arrays)


def atleast_2d(*arrays: Any) -> Any:
    """Each argument with at least two axes, a vector becoming a row."""
    return with_rank(arrays[0], 2) if len(arrays) == 1 else tuple(with_rank(x, 2) for x in arrays)
