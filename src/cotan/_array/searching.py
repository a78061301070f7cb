"""Finding the elements that meet a condition."""

from typing import Any, overload

import numpy as np

from cotan._array.arguments import check_choice, checked, flattened, integers, new_shape, one_length, several, tensor
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape
from cotan._ops.creation import as_tensor, iota
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.movement import stack
from cotan._ops.positions import count_true, first_positions, positions

__all__ = ["argwhere", "flatnonzero", "nonzero", "unravel_index", "where"]


@overload
def where(condition: Any, /) -> tuple[Tensor, ...]: ...


@overload
def where(condition: Any, x1: Any, x2: Any, /) -> Tensor: ...


def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """`x1` where `condition` holds and `x2` elsewhere. The side not taken gets a gradient of exactly 0."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ArgumentError("where: give both values, or neither")
    return elementwise("where", condition, x1, x2)


def nonzero(x: Any, /, *, size: Any = None, fill_value: Any = 0) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, one tensor per axis.

    With `size` there are exactly that many, cut short or padded with `fill_value`, which `vmap` needs.
    """
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError("nonzero: a scalar has no positions", hint="give it an axis with ct.atleast_1d")
    if is_concrete(x) and size is None:
        return tuple(Tensor(np.ascontiguousarray(index, INT64)) for index in np.nonzero(x._data))
    hits = flattened(cast(x, BOOL))
    if size is None:
        return _unravelled(positions(hits), shape_of(x))
    count, found = one_length(size, "nonzero"), count_true(hits)
    indices = _unravelled(first_positions(hits, count), shape_of(x))
    fills = several(fill_value)
    return tuple(where(iota(count) < found, index, fills[axis % len(fills)]) for axis, index in enumerate(indices))


def flatnonzero(x: Any, /, *, size: Any = None, fill_value: Any = 0) -> Tensor:
    """`nonzero` of all the elements in a row."""
    return nonzero(flattened(tensor(x)), size=size, fill_value=fill_value)[0]


def argwhere(x: Any, /, *, size: Any = None, fill_value: Any = 0) -> Tensor:
    """`nonzero`, with a row per element found."""
    return stack(nonzero(x, size=size, fill_value=fill_value), 1)


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """Positions in a flattened tensor as an index per axis of `shape`. In order "F" the first axis is the fastest."""
    check_choice(order, ("C", "F"), "unravel_index: order")
    places, lengths = integers(indices, "unravel_index"), new_shape(shape, "unravel_index")
    is_inside = (places >= 0) & (places < as_dim(sizes.product(lengths)))
    places = checked(places, is_inside, f"unravel_index: a position is outside the shape {show_shape(lengths)}")
    if not lengths:
        return ()
    return _unravelled(places, lengths) if order == "C" else _unravelled(places, lengths[::-1])[::-1]


def _unravelled(rest: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    found = []
    for size in shape[:0:-1]:
        length = as_dim(sizes.maximum(size, 1))
        found.append(rest % length)
        rest = rest // length
    return (rest, *found[::-1])
