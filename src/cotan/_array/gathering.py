"""The functions that gather and scatter by integer indices."""

from typing import Any

import numpy as np

from cotan._array.arguments import along, check_choice, in_numpy, one_axis, one_length, real_operand, tensor
from cotan._array.selection import index_item
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, INT64, as_dtype
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import broadcast_shapes, conform, measure
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.indexing import Gather, checked_index, checked_nonnegative, scatter
from cotan._ops.movement import (
    broadcasts_to,
    full,
    insert_axes,
    replaced,
    reshape,
)
from cotan._ops.reduction import reduce

__all__ = ["bincount", "one_hot", "segment_sum", "take", "take_along_axis"]


def _indices(indices: Any, context: str) -> Tensor:
    item = index_item(indices, context)
    if isinstance(item, Tensor) and item.dtype != BOOL:
        return item
    if isinstance(item, (int, sizes.Poly)):
        return size_value(item)
    raise DTypeError(f"{context}: the indices must be integers", hint="index with x[...] for masks and slices")


def wrapped_or_clipped(indices: Tensor, size: Size, mode: str, context: str) -> Tensor:
    """Indices brought into `range(size)` by NumPy's `mode`. With "raise" they are left for the caller to check."""
    check_choice(mode, ("raise", "wrap", "clip"), f"{context}: mode")
    if mode == "wrap":
        return cast(indices, INT64) % as_dim(size)
    if mode == "clip":
        return elementwise("maximum", elementwise("minimum", cast(indices, INT64), as_dim(size - 1)), 0)
    return indices


def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """`x[:, ..., indices]` along `axis`. `mode` may "wrap" or "clip" indices that are out of range."""
    x, axis = along(x, axis, "take")
    size = shape_of(x)[axis]
    indices = wrapped_or_clipped(_indices(indices, "take"), size, mode, "take")
    return Gather(axis)(x, checked_index(indices, size, axis))


def indices_along(shape: Shape, indices: Tensor, axis: int) -> list[Tensor]:
    """`indices` for one axis, and for each other axis of `shape` its own positions."""
    rank = len(shape)
    return [indices if at == axis else reshape(iota(n), replaced((1,) * rank, at, n)) for at, n in enumerate(shape)]


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """The elements that `indices` names along `axis`, each from its own position on the other axes."""
    context = "take_along_axis"
    x, axis = along(x, axis, context)
    indices = _indices(indices, context)
    if indices.ndim != x.ndim:
        raise ShapeError(f"{context}: {type_of(x)} and the indices {type_of(indices)} must have as many axes")
    others = broadcast_shapes([replaced(shape_of(x), axis, 1), replaced(shape_of(indices), axis, 1)], context)
    x = broadcasts_to(x, replaced(others, axis, shape_of(x)[axis]), context)
    indices = broadcasts_to(indices, replaced(others, axis, shape_of(indices)[axis]), context)
    return Gather(0)(x, *indices_along(shape_of(x), checked_index(indices, shape_of(x)[axis], axis), axis))


def one_hot(ids: Any, n: Any, axis: int = -1, *, dtype: Any = None) -> Tensor:
    """Turn class numbers into vectors that are 1 at that class and 0 elsewhere.

    Args:
        ids: Integers of any shape. One outside `range(n)` gives a vector of zeros.
        n: The number of classes.
        axis: Where the new axis goes in the result.
        dtype: That of the result, by default float64.

    Returns:
        A tensor with the axes of `ids`, and one of length `n`.

    Raises:
        IndexError: If `ids` are floats.
        TypeError: If they are bools.

    Example:
        >>> print(ct.one_hot([2, 0, -1], 3))
        [[0. 0. 1.]
         [1. 0. 0.]
         [0. 0. 0.]]
    """
    ids, count = _indices(ids, "one_hot"), one_length(n, "one_hot")
    axis = one_axis(axis, ids, "one_hot", added=1)
    classes = reshape(iota(count), (count,) + (1,) * (ids.ndim - axis))
    return cast(insert_axes(cast(ids, INT64), [axis]) == classes, as_dtype(dtype))


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None) -> Tensor:
    """Add up the rows of `data` that have the same id.

    Args:
        data: The rows. Bools are counted.
        segment_ids: An integer for each row, in any order. With several axes, they match the first ones of `data`.
            A negative id counts from the end, as an index does, where JAX would drop its row.
        num_segments: The length of the result. By default it is the largest id plus 1, which depends on data, so
            `vmap` needs it given.

    Returns:
        The sum for each id, with zeros for one that no row has.

    Raises:
        IndexError: If an id is out of range, or a float.
        ShapeError: If the ids do not match the rows.
        TypeError: If the ids are bools.

    Example:
        >>> print(ct.segment_sum([1.0, 2.0, 4.0], [2, 0, 2]))
        [2. 0. 5.]
    """
    data, ids = tensor(data), _indices(segment_ids, "segment_sum")
    data = cast(data, INT64) if data.dtype == BOOL else data
    ids = conform(ids, shape_of(data)[: ids.ndim], "segment_sum")
    if num_segments is None:
        count = measure(elementwise("maximum", reduce("maximum", cast(ids, INT64)), -1) + 1)
    else:
        count = one_length(num_segments, "segment_sum")
    totals = full((count, *shape_of(data)[ids.ndim :]), 0, data.dtype)
    return scatter(totals, data, [checked_index(ids, count, 0)], "add")


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0, *, length: Any = None) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its weights. `length` fixes the result's length."""
    x = tensor(x)
    ids = cast(x if x.dtype == BOOL else _indices(x, "bincount"), INT64)
    if ids.ndim != 1:
        raise ShapeError(f"bincount: takes a vector, not {type_of(x)}")
    ids = checked_nonnegative(ids, "bincount: cannot count the negative number {}")
    weights = None if weights is None else cast(real_operand(weights, "bincount")[0], FLOAT64)
    if length is None:
        if shape_of(ids) != (0,) and (found := in_numpy(np.bincount, ids, weights, minlength)) is not None:
            return found
        length = elementwise("maximum", reduce("maximum", ids) + 1, minlength)
    return segment_sum(full(shape_of(ids), 1, INT64) if weights is None else weights, ids, length)
