"""Intersections, unions and differences. Their lengths are data-dependent sizes."""

from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import flattened, tensor
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import promote_as_arrays


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted values that both have, and if asked, where each first occurs in the one and in the other."""
    a, b = promote_as_arrays(ar1, ar2)
    if not return_indices:
        values = xp.unique(a)
        return values[xp.isin(values, b)]
    (values, in_a), (others, in_b) = xp.unique(a, return_index=True), xp.unique(b, return_index=True)
    shared = xp.flatnonzero(xp.isin(values, others))
    return values[shared], in_a[shared], in_b[xp.searchsorted(others, values[shared])]


def union1d(ar1: Any, ar2: Any) -> Tensor:
    """The sorted values that either has."""
    return xp.unique(xp.concat(promote_as_arrays(ar1, ar2), None))


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    """The values of `ar1` that `ar2` lacks: sorted, or with `assume_unique` in their own order."""
    values = flattened(tensor(ar1)) if assume_unique else xp.unique(ar1)
    return values[xp.isin(values, ar2, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    """The sorted values that just one of the two has."""
    return xp.sort(xp.concat([setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]))
