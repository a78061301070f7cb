"""Reading and updating by index: `x[key]`, `x[key] = v` and `x.at[key]`."""

from contextlib import suppress
from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import is_plain, tensor
from cotan._array.elementwise import clip
from cotan._array.selection import Selection, Span, fitted_mask, index_item, is_mask
from cotan._array.views import check_assignable, note_assignment, note_gather, unread, viewing
from cotan._core.tensor import Tensor, WeakTensor, is_differentiated, shape_of, type_of
from cotan._ir.dtypes import BOOL, INEXACT, INT64, INTEGERS
from cotan._ir.errors import ArgumentError, DTypeError, TraceError
from cotan._ir.sizes import Shape
from cotan._ops.creation import PYTHON_SCALARS, as_tensor
from cotan._ops.elementwise import convert, elementwise, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import (
    Pad,
    Slice,
    broadcast_to,
    broadcasts_to,
    full,
    insert_axes,
    is_within_factor,
    reshape,
)
from cotan._ops.updating import UpdateSlice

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
    if not selection.advanced:
        return viewing(x, reshape(_window_of(y, selection), selection.shape), (regions.index, key))
    # Slices stay in the gather where they would otherwise take far more than it reads.
    if selection.advanced_shape and is_within_factor(selection.window[2], shape_of(y), 8):
        y = _window_of(y, selection)
        spans = [Span(0, 1, size) for size in shape_of(y)]
    axis, indices, _ = selection.indices(shape_of(y), spans)
    result = reshape(Gather(axis)(y, *indices), selection.shape)
    if not selection.advanced_shape:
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
    if not selection.advanced:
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
        return self._combine(self._saturated(values), "minimum")

    def max(self, values: Any) -> Tensor:
        """A copy with the elements at the key raised to `values`, where those are larger."""
        return self._combine(self._saturated(values), "maximum")

    def _saturated(self, values: Any) -> Any:
        """Wider integers, held to the range of the dtype: 200 would wrap to -56 in int8, and win a minimum."""
        if self._x.dtype not in INTEGERS or type(values) in PYTHON_SCALARS:
            return values
        values, limits = as_tensor(values), np.iinfo(self._x.dtype)
        is_wider = type(values) is Tensor and values.dtype in INTEGERS and not np.can_cast(values.dtype, limits.dtype)
        return clip(values, limits.min, limits.max) if is_wider else values

    def _operand(self, values: Any) -> Tensor:
        if self._x.dtype not in INEXACT and as_tensor(values).dtype in INEXACT:
            raise DTypeError(
                f"at: {type_of(self._x)} cannot hold the result for floats", hint="convert one with astype"
            )
        return _storable(values, self._x)

    def _combine(self, values: Any, combiner: str) -> Tensor:
        return _updated(self._x, self._key, self._operand(values), combiner)
