"""Reading and updating by index: `x[key]`, `x[key] = v`, `x.at[key]`, and the functions that gather and scatter."""

from contextlib import suppress
from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import along, in_numpy, is_plain, one_axis, one_length, tensor
from cotan._array.selection import Selection, Span, fitted_mask, index_item, is_mask
from cotan._array.views import check_assignable, note_assignment, note_gather, unread, viewing
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, WeakTensor, is_differentiated, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INEXACT, INT64, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError, TraceError
from cotan._ir.sizes import Shape
from cotan._ops.checks import broadcast_shapes, conform, measure
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, iota, size_value
from cotan._ops.elementwise import cast, convert, elementwise, where
from cotan._ops.indexing import Gather, Scatter, checked_index, checked_nonnegative, scatter
from cotan._ops.movement import (
    Pad,
    Slice,
    broadcast_to,
    broadcasts_to,
    full,
    insert_axes,
    is_within_factor,
    replaced,
    reshape,
)
from cotan._ops.reduction import reduce
from cotan._ops.updating import UpdateSlice

__all__ = ["bincount", "one_hot", "segment_sum", "take", "take_along_axis"]

_SIMPLE = frozenset({int, slice, type(None), type(...)})


def _is_simple(key: Any) -> bool:
    return type(key) in _SIMPLE or (type(key) is tuple and _SIMPLE.issuperset(map(type, key)))


def _is_whole(selection: Selection, shape: Shape) -> bool:
    return selection.spans == [Span(0, 1, size) for size in shape]


def _window_of(x: Tensor, selection: Selection) -> Tensor:
    return x if _is_whole(selection, shape_of(x)) else Slice(*selection.window)(x)


def get_item(x: Tensor, key: Any) -> Tensor:
    # Where NumPy refuses, the general path below words the error.
    if is_plain(x) and _is_simple(key):
        with suppress(IndexError, TypeError, ValueError):
            return viewing(x, Tensor(np.asarray(x._data[key])), (regions.index, key))
    elif is_plain(x) and type(key) is Tensor and is_plain(key) and key.ndim and key.dtype == INT64 and x.size:
        with suppress(IndexError):
            result = Tensor(x._data[key._data])
            note_gather(x, key)
            return result
    selection = Selection(shape_of(x), key)
    y, spans = reshape(tensor(unread(x)), selection.source), selection.spans
    if not selection.picks:
        return viewing(x, reshape(_window_of(y, selection), selection.shape), (regions.index, key))
    # Slices stay in the gather where they would otherwise take far more than it reads.
    if selection.block and is_within_factor(selection.window[2], shape_of(y), 8):
        y = _window_of(y, selection)
        spans = [Span(0, 1, size) for size in shape_of(y)]
    axis, indices, _ = selection.indices(shape_of(y), spans)
    result = reshape(Gather(axis)(y, *indices), selection.shape)
    if not selection.block:
        return viewing(x, result, (regions.index, key))
    note_gather(x, key)
    return result


def _storable(values: Any, x: Tensor) -> Tensor:
    """`values` in the dtype of `x`."""
    if type(values) not in PYTHON_SCALARS:
        values = as_tensor(values)
        if values.dtype.kind == "c" and x.dtype.kind not in "cb":
            raise DTypeError(f"index: {type_of(x)} cannot hold {values.dtype}", hint="take ct.real, or make x complex")
        if x.dtype not in INEXACT and is_differentiated(values):
            raise TraceError(
                f"index: storing {type_of(values)} in {type_of(x)} would drop its gradient",
                hint="give the target a float dtype, or round on purpose with astype",
            )
    return convert(values, x.dtype)


def _spread(values: Tensor, shape: Shape) -> Tensor:
    extra = values.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in shape_of(values)[:extra]):
        values = reshape(values, shape_of(values)[extra:])
    return broadcast_to(broadcasts_to(values, shape, "index"), shape)


def _combined(combiner: str | None, old: Tensor, values: Tensor) -> Tensor:
    return values if combiner is None else elementwise(combiner, old, values)


def _update_window(x: Tensor, selection: Selection, values: Tensor, combiner: str | None) -> Tensor:
    starts, steps, counts = selection.window
    values, shape = reshape(values, counts), shape_of(x)
    if combiner not in (None, "add"):
        values, combiner = _combined(combiner, _window_of(x, selection), values), None
    if _is_whole(selection, shape):
        return _combined(combiner, x, values)
    if not is_within_factor(counts, shape, 2):
        return UpdateSlice(starts, steps, combiner)(x, values)
    # One elementwise pass over `x` costs little more, and fuses with its neighbours.
    pad = Pad(starts, steps, shape)
    return x + pad(values) if combiner else where(pad(full(counts, True, BOOL)), pad(values), x)


def _updated(x: Tensor, key: Any, values: Any, combiner: str | None) -> Tensor:
    x = tensor(x)
    values = _storable(values, x)
    if combiner is None and is_plain(x) and is_plain(values) and _is_simple(key):
        with suppress(IndexError, TypeError, ValueError):
            array = x._data.copy()
            array[key] = values._data
            return Tensor(array)
    if not isinstance(key, tuple) and is_mask(mask := index_item(key)) and values.ndim + mask.ndim <= x.ndim:
        # Every row that the mask picks gets the same values, so their number is not needed.
        mask = insert_axes(fitted_mask(mask, shape_of(x)[: mask.ndim]), range(mask.ndim, x.ndim))
        return where(mask, _combined(combiner, x, broadcasts_to(values, shape_of(x), "index")), x)
    selection = Selection(shape_of(x), key)
    values, source = _spread(values, selection.shape), selection.source
    if not selection.picks:
        return tensor(_update_window(x, selection, values, combiner))
    axis, indices, shape = selection.indices(source, selection.spans)
    whole, values, unique = reshape(x, source), reshape(values, shape), not selection.may_repeat
    if unique and combiner not in (None, "add"):  # slices, scalars and masks repeat no element
        values, combiner = _combined(combiner, Gather(axis)(whole, *indices), values), None
    return reshape(Scatter(axis, combiner, unique)(whole, values, *indices), shape_of(x))


def set_item(x: Tensor, key: Any, values: Any) -> None:
    if type(x) is WeakTensor:
        raise DTypeError("index: a Python scalar cannot be assigned into", hint="convert it with ct.asarray")
    check_assignable(x)
    result = _updated(unread(x), key, values, None)
    x._data, x._key = result._data, result._key
    note_assignment(x, key, values)


class At:
    """`x.at[key]`, whose methods return a new tensor with those elements changed.

    The key is any that NumPy takes, and `values` broadcast to what it selects. An index that is repeated counts each
    time, except in `set`. In a compiled loop, an update of the carry happens in place.

    Raises:
        IndexError: For an index out of range.
        TypeError: If floats are added to, or otherwise combined with, a tensor of integers.

    Example:
        >>> print(ct.zeros(3).at[[0, 0, 2]].add(1.0))
        [2. 0. 1.]
    """

    __slots__ = ("_x", "_key")

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        if self._key is not ...:
            raise ArgumentError("at: takes one index", hint="write x.at[i, j], not x.at[i][j]")
        return At(self._x, key)

    def get(self) -> Tensor:
        """The elements at the key, as `x[key]` gives them."""
        return tensor(get_item(self._x, self._key))

    def set(self, values: Any) -> Tensor:
        """A copy with `values` at the key. Of repeated indices, the last wins."""
        return _updated(self._x, self._key, values, None)

    def add(self, values: Any) -> Tensor:
        """A copy with `values` added at the key."""
        return self._combine(values, "add")

    def subtract(self, values: Any) -> Tensor:
        """A copy with `values` subtracted at the key."""
        return self._combine(-self._operand(values), "add")

    def multiply(self, values: Any) -> Tensor:
        """A copy with the elements at the key multiplied by `values`."""
        return self._combine(values, "multiply")

    def min(self, values: Any) -> Tensor:
        """A copy with the elements at the key lowered to `values`, where those are smaller."""
        return self._combine(values, "minimum")

    def max(self, values: Any) -> Tensor:
        """A copy with the elements at the key raised to `values`, where those are larger."""
        return self._combine(values, "maximum")

    def _operand(self, values: Any) -> Tensor:
        if self._x.dtype not in INEXACT and as_tensor(values).dtype in INEXACT:
            raise DTypeError(
                f"at: {type_of(self._x)} cannot hold the result for floats", hint="convert one with astype"
            )
        return _storable(values, self._x)

    def _combine(self, values: Any, combiner: str) -> Tensor:
        return _updated(self._x, self._key, self._operand(values), combiner)


def _integers(indices: Any, context: str) -> Tensor:
    item = index_item(indices, context)
    if isinstance(item, Tensor) and item.dtype != BOOL:
        return item
    if isinstance(item, (int, sizes.Poly)):
        return size_value(item)
    raise DTypeError(f"{context}: the indices must be integers", hint="index with x[...] for masks and slices")


def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """`x[:, ..., indices]` along `axis`. `mode` may "wrap" or "clip" indices that are out of range."""
    x, axis = along(x, axis, "take")
    indices, size = _integers(indices, "take"), shape_of(x)[axis]
    if mode == "wrap":
        indices = cast(indices, INT64) % as_dim(size)
    elif mode == "clip":
        indices = elementwise("maximum", elementwise("minimum", cast(indices, INT64), as_dim(size - 1)), 0)
    elif mode != "raise":
        raise ArgumentError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return Gather(axis)(x, checked_index(indices, size, axis))


def indices_along(shape: Shape, indices: Tensor, axis: int) -> list[Tensor]:
    """`indices` for one axis, and for each other axis of `shape` its own positions."""
    rank = len(shape)
    return [indices if at == axis else reshape(iota(n), replaced((1,) * rank, at, n)) for at, n in enumerate(shape)]


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """The elements that `indices` names along `axis`, each from its own position on the other axes."""
    context = "take_along_axis"
    x, axis = along(x, axis, context)
    indices = _integers(indices, context)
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
    ids, count = _integers(ids, "one_hot"), one_length(n, "one_hot")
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
    data, ids = tensor(data), _integers(segment_ids, "segment_sum")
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
    ids = cast(x if x.dtype == BOOL else _integers(x, "bincount"), INT64)
    if ids.ndim != 1:
        raise ShapeError(f"bincount: takes a vector, not {type_of(x)}")
    ids = checked_nonnegative(ids, "bincount: cannot count the negative number {}")
    weights = None if weights is None else convert(weights, as_dtype(float))
    if (
        length is None
        and shape_of(ids) != (0,)
        and (found := in_numpy(np.bincount, ids, weights, minlength)) is not None
    ):
        return found
    if length is None:
        length = elementwise("maximum", reduce("maximum", ids) + 1, minlength)
    return segment_sum(full(shape_of(ids), 1, INT64) if weights is None else weights, ids, length)
