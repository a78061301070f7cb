"""Distinct values. How many there are is a data-dependent size."""

from typing import Any, NamedTuple

from cotan._array.arguments import flattened, tensor
from cotan._array.joining import diff
from cotan._array.searching import nonzero
from cotan._array.sorting import argsort, searchsorted, sort
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64
from cotan._ops.creation import iota
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, promote
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import reshape
from cotan._support.locks import cached_property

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


class _Runs:
    """The runs of equal values in a tensor once it is sorted."""

    def __init__(self, x: Any, equal_nan: bool = False) -> None:
        self.x = tensor(x)
        ordered = sort(self.x, None)
        previous, (self.length,) = shifted(ordered, 0, 0), ordered.shape
        differs = (ordered != previous) & (previous == previous) if equal_nan else ordered != previous
        self.is_start = differs | (iota(shape_of(ordered)[0]) == 0)
        (self.starts,) = nonzero(self.is_start)
        self.values = Gather(0)(ordered, self.starts)

    @cached_property
    def order(self) -> Tensor:
        return argsort(self.x, None)

    def indices(self) -> Tensor:
        return Gather(0)(self.order, self.starts)

    def inverse(self) -> Tensor:
        numbers = Cumulative("add", 0)(cast(self.is_start, INT64)) - 1
        return reshape(Scatter(0, None)(numbers, numbers, self.order), shape_of(self.x))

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
    *,
    equal_nan: bool = True,
) -> Any:
    """NumPy's form of `unique_all`, which returns only what is asked for and counts all NaNs as one."""
    runs = _Runs(x, equal_nan)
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
