"""Distinct values. How many there are is a data-dependent size."""

import functools
from typing import Any, NamedTuple

from cotan._array.arguments import flattened, one_axis, tensor
from cotan._array.gathering import take_along_axis
from cotan._array.joining import diff
from cotan._array.searching import nonzero
from cotan._array.sorting import argsort, searchsorted, sort
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ops.checks import conform
from cotan._ops.creation import iota
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, promote
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, flip, full, insert_axes, move_axis, reshape
from cotan._ops.reduction import reduce
from cotan._support.locks import cached_property
from cotan._transforms.api.control_flow import scan

__all__ = ["isin", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def order_by_keys(keys: Tensor | list[Tensor], axis: int) -> Tensor:
    """The stable order along an axis of each key, by the last key first. Each sort keeps the order of its ties."""
    shape = shape_of(keys[0]) if isinstance(keys, list) else shape_of(keys)[1:]
    axis = one_axis(axis, full(shape, 0, BOOL), "lexsort")

    def refined(order: Tensor, key: Tensor) -> Tensor:
        key = take_along_axis(conform(key, shape, "lexsort"), order, axis)
        return take_along_axis(order, argsort(key, axis), axis)

    start = broadcast_to(insert_axes(iota(shape[axis]), range(1, len(shape) - axis)), shape)
    if isinstance(keys, list) or is_concrete(keys):
        return functools.reduce(refined, keys, start)
    return scan(lambda order, key: (refined(order, key), None), start, keys)[0]


class _Runs:
    """The runs of equal values in a tensor once it is sorted, or of equal slices along `axis`."""

    def __init__(self, x: Any, equal_nan: bool = False, axis: int | None = None) -> None:
        self.x, self.axis = tensor(x), axis
        ordered = sort(self.x, None) if axis is None else Gather(0)(move_axis(self.x, axis, 0), self.order)
        previous, self.length = shifted(ordered, 0, 0), ordered.shape[0]
        differs = (ordered != previous) & (previous == previous) if equal_nan else ordered != previous
        self.is_start = reduce("maximum", differs, range(1, ordered.ndim)) | (iota(shape_of(ordered)[0]) == 0)
        (self.starts,) = nonzero(self.is_start)
        self.values = move_axis(Gather(0)(ordered, self.starts), 0, axis or 0)

    @cached_property
    def order(self) -> Tensor:
        if self.axis is None:
            return argsort(self.x, None)
        keys = move_axis(self.x, self.axis, self.x.ndim - 1)
        return order_by_keys(flip(reshape(keys, (sizes.product(shape_of(keys)[:-1]), shape_of(keys)[-1])), 0), 0)

    def indices(self) -> Tensor:
        return Gather(0)(self.order, self.starts)

    def inverse(self) -> Tensor:
        numbers = Cumulative("add", 0)(cast(self.is_start, INT64)) - 1
        numbers = Scatter(0, None)(numbers, numbers, self.order)
        return reshape(numbers, shape_of(self.x)) if self.axis is None else numbers

    def counts(self) -> Tensor:
        return diff(self.starts, append=self.length)


def unique_values(x: Any, /) -> Tensor:
    """The distinct values, sorted. Each NaN is distinct."""
    return _Runs(x).values


def unique_counts(x: Any, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    runs = _Runs(x)
    return UniqueCounts(runs.values, runs.counts())


def unique_inverse(x: Any, /) -> UniqueInverse:
    """`unique_values`, and the indices into them that give `x` back."""
    runs = _Runs(x)
    return UniqueInverse(runs.values, runs.inverse())


def unique_all(x: Any, /) -> UniqueAll:
    """`unique_values`, where each first occurs, the indices that give `x` back, and the counts."""
    runs = _Runs(x)
    return UniqueAll(runs.values, runs.indices(), runs.inverse(), runs.counts())


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """NumPy's form of `unique_all`, which returns only what is asked for and counts all NaNs as one.

    With `axis`, it finds the distinct slices along it, and one that holds a NaN equals no other.
    """
    x = tensor(x)
    axis = None if axis is None else one_axis(axis, x, "unique")
    runs = _Runs(x, equal_nan) if axis is None or x.ndim == 1 else _Runs(x, False, axis)
    options = (runs.indices, return_index), (runs.inverse, return_inverse), (runs.counts, return_counts)
    extras = [compute() for compute, wanted in options if wanted]
    return (runs.values, *extras) if extras else runs.values


def isin(element: Any, test_elements: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element equals one of `test_elements`."""
    values, table = promote(tensor(element), flattened(tensor(test_elements)))
    table = sort(table)
    places = searchsorted(table, values)
    found = (places < table.shape[0]) & (Gather(0)(table, places) == values)
    return ~found if invert else found
