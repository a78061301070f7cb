"""Indexing a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import one_size, tensor
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError, AxisError, UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor, iota
from cotan._ops.indexing import checked_index
from cotan._ops.movement import broadcast_to, full, reshape
from cotan._scipy.sparse.algebra import Algebra
from cotan._scipy.sparse.base import Entries
from cotan._scipy.sparse.indices import folding, length, take


class Indexable(Algebra):
    """A block `A[rows, columns]` is a product of `A` with rows and columns of the identity."""

    def __getitem__(self, key: Any) -> Any:
        keys = _two_subscripts(key)
        rows, columns = map(_picked, keys, self._extents(), (0, 1))
        is_outer = shape_of(rows)[1:] == (1,) and (columns.ndim == 1 or shape_of(columns)[:-1] == (1,))  # as of `ix_`
        is_line = self._is_matrix and {rows.ndim, columns.ndim} == {0, 1}
        has_slice = any(isinstance(part, slice) for part in keys)
        if not (has_slice or is_outer or is_line):  # single elements
            own, shape = self._in_rows(), np.broadcast_shapes(rows.shape, columns.shape)
            with folding(rows, columns):
                rows, columns = broadcast_to(rows, shape), broadcast_to(columns, shape)
            found = tensor(take(own._values(), own._positions(rows, columns)))
            return xp.atleast_2d(found) if self._is_matrix and shape else found
        if has_slice and any(x.ndim > 1 or not (x.ndim or self._is_matrix) for x in (rows, columns)):
            raise UnsupportedError("index: a sparse result must have two axes", hint="write A[[i]] or A[:, [j]]")
        left, right = map(self._selection, (rows, columns), self._extents())
        return left @ self @ right.T

    def _selection(self, picks: Tensor, extent: Size) -> Any:
        """The rows `picks` of the identity."""
        with folding(picks):
            picks = reshape(picks, (type_of(picks).size,))
            entries = Entries(full(shape_of(picks), True, BOOL), iota(length(picks)), picks)
        return self._class("coo")._from_entries(entries, (length(picks), extent))


def _two_subscripts(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    own = [part for part in given if part is not ...]
    if len(own) > 2 or len(given) > len(own) + 1:
        raise AxisError(f"index: a sparse matrix has two axes, which {len(given)} subscripts do not fit")
    whole = [slice(None)] * (2 - len(own))
    return whole + own if given and given[0] is ... else own + whole


def _picked(key: Any, extent: Size, axis: int) -> Tensor:
    """The positions that one subscript picks."""
    if isinstance(key, slice):
        with folding(extent, *(one_size(end) for end in (key.start, key.stop) if end is not None)):
            return iota(extent)[key]
    index = key if isinstance(key, Tensor | Dim) else np.asarray(key, None if np.size(key) else INT64)
    with folding(index := as_tensor(index), extent):
        if index.dtype == BOOL:
            return xp.nonzero(conform(index, (extent,), "index"))[0]
        if index.dtype.kind not in "iu":
            raise ArgumentError(f"index: a sparse matrix takes integers, slices and masks, not {type_of(index)}")
        return checked_index(index, extent, axis)
