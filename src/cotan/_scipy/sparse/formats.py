"""The formats: compressed rows and columns, coordinates, and diagonals."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import ArgumentError, ShapeError, TraceError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, measure
from cotan._ops.creation import as_tensor, iota
from cotan._ops.indexing import Scatter
from cotan._ops.movement import pad_axis, reshape, slice_axis, stack, zeros
from cotan._ops.reduction import reduce
from cotan._scipy.sparse.algebra import joined
from cotan._scipy.sparse.base import Entries, Extents, Stored
from cotan._scipy.sparse.indices import compressed, folding, index_vector, length, rising, rows_of, stored, take, within
from cotan._scipy.sparse.products import product
from cotan._scipy.sparse.subscripts import Indexable

_MOST_UNROLLED = 32  # diagonals that each get code of their own in a product


def _past_greatest(index: Tensor) -> Size:
    if length(index) == 0:
        raise ShapeError("sparse: a matrix with no entries needs its shape", hint="pass shape=")
    with folding(index):
        return measure(xp.maximum(reduce("maximum", index).astype(INT64) + 1, 0))


class _Coordinates(Indexable):
    _index_names = "row", "col"
    row: Tensor
    col: Tensor

    @classmethod
    def _from_arrays(cls, arrays: tuple[Any, ...], shape: Extents | None) -> Stored:
        if len(arrays) != 2 or len(arrays[1]) != 2:
            raise ArgumentError("sparse: the entries are given as (data, (row, col))")
        rows, columns = map(index_vector, arrays[1], cls._index_names)
        shape = shape or (_past_greatest(rows), _past_greatest(columns))
        return cls._from_entries(cls._of(as_tensor(arrays[0]), (rows, columns), shape)._entries(), shape)

    @classmethod
    def _from_entries(cls, entries: Entries, shape: Extents) -> Self:
        return cls._of(entries.values, [stored(index, *shape) for index in entries[1:]], shape)

    def _entries(self) -> Entries:
        rows, columns = self._indices()
        columns = conform(columns, shape_of(rows), "sparse: a column for each row index")
        return Entries(self._values_for(rows), *map(within, (rows, columns), self._extents()))

    def _transposed(self) -> Self:
        return self._of(self._values(), self._indices()[::-1], self._extents()[::-1])

    @property
    def coords(self) -> tuple[Tensor, Tensor]:
        """The pair `(row, col)`."""
        return self.row, self.col


class _Compressed(Indexable):
    """Compressed columns are the compressed rows of the transpose."""

    _index_names = "indices", "indptr"
    _by_rows: ClassVar[bool]
    indices: Tensor
    indptr: Tensor

    @classmethod
    def _major_first(cls, first: Any, second: Any) -> tuple[Any, Any]:
        return (first, second) if cls._by_rows else (second, first)

    @classmethod
    def _from_arrays(cls, arrays: tuple[Any, ...], shape: Extents | None) -> Stored:
        if len(arrays) != 3:
            return coo_array._from_arrays(arrays, shape)
        data, (indices, indptr) = as_tensor(arrays[0]), map(index_vector, arrays[1:], cls._index_names)
        if length(indptr) == 0:
            raise ShapeError(f"{cls.__name__}: indptr cannot be empty")
        major, minor = cls._major_first(*shape) if shape else (length(indptr) - 1, _past_greatest(indices))
        made = cls._of(data, (indices, indptr), cls._major_first(major, minor))
        data, indices, indptr = made._arrays()
        # Indices that are not known yet are checked as they are read.
        if is_concrete(indices) and is_concrete(indptr) and isinstance(minor, int):
            count = min(max(int(indptr._data[-1]), 0), len(indices))
            data, indices = slice_axis(data, 0, 0, count), Tensor(indices._data[:count])
            indices, indptr = (stored(x, minor, count) for x in (within(indices, minor), rising(indptr, count)))
        return cls._of(data, (indices, indptr), made._extents())

    @classmethod
    def _from_entries(cls, entries: Entries, shape: Extents) -> Self:
        data, *indices = compressed(entries.values, *cls._major_first(*entries[1:]), cls._major_first(*shape))
        return cls._of(data, indices, shape)

    def _arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        (indices, indptr), major = self._indices(), self._major_first(*self._extents())[0]
        context = f"{type(self).__name__} of the shape {self.shape}: indptr"
        return self._values_for(indices), indices, conform(indptr, (major + 1,), context)

    def _entries(self) -> Entries:
        (data, indices, indptr), minor = self._arrays(), self._major_first(*self._extents())[1]
        return Entries(data, *self._major_first(rows_of(indptr, length(indices)), within(indices, minor)))

    def _canonical(self) -> Self:
        return self._from_entries(self._entries(), self._extents())

    def _times(self, x: Tensor) -> Tensor:
        return product(*self._arrays(), self._major_first(*self._extents())[1], x, not self._by_rows)

    def _transposed(self) -> Any:
        other = self._class("csc" if self._by_rows else "csr")
        return other._of(self._values(), self._indices(), self._extents()[::-1])

    def sorted_indices(self) -> Self:
        """A copy with each row's, or column's, entries in order. Duplicates stay."""
        (data, indices, indptr), entries = self._arrays(), self._entries()
        major, minor = self._major_first(*entries[1:])
        with folding(major, minor, width := self._major_first(*self._extents())[1]):
            order = xp.argsort(major * as_dim(width) + minor, stable=True)
            indices = take(indices, order)
        return self._of(take(data, order), (indices, indptr), self._extents())

    def sort_indices(self) -> None:
        """`sorted_indices`, in place."""
        self._become(self.sorted_indices())


class _Diagonals(Indexable):
    """`data[d, j]` is the element of column `j` on the diagonal `offsets[d]`. What falls outside is ignored."""

    _data_rank = 2
    _index_names = ("_packed_offsets",)
    _packed_offsets: bytes  # they shape the code, and `njit` would take numbers for data

    @classmethod
    def _of(cls, data: Any, indices: Any, shape: Any) -> Self:
        (given,) = indices
        offsets = index_vector(np.frombuffer(given, INT64) if type(given) is bytes else given, "offsets")
        if not is_concrete(offsets):
            raise TraceError("sparse: the offsets of diagonals must be known while tracing", hint="pass Python ints")
        return super()._of(data, [offsets._data.astype(INT64).tobytes()], shape)

    def _indices(self) -> tuple[Tensor, ...]:
        return (Tensor(self.offsets),)

    @classmethod
    def _from_arrays(cls, arrays: tuple[Any, ...], shape: Extents | None) -> Stored:
        if len(arrays) != 2 or shape is None:
            raise ArgumentError(f"{cls.__name__}: takes (data, offsets) and a shape")
        made = cls._of(xp.atleast_2d(arrays[0]), [arrays[1] if np.ndim(arrays[1]) else [arrays[1]]], shape)
        if len(set(made._offsets)) < len(made._offsets) or len(made._offsets) != length(made._values()):
            raise ArgumentError(f"{cls.__name__}: {type_of(made.data)} needs a distinct offset for each row")
        return made

    @classmethod
    def _from_entries(cls, entries: Entries, shape: Extents) -> Self:
        with folding(entries.rows, entries.columns):
            offsets, slots = xp.unique_inverse(entries.columns - entries.rows)
        empty = zeros(TensorType((length(offsets), shape[1]), entries.values.dtype))
        return cls._of(Scatter(0, "add")(empty, entries.values, slots, entries.columns), [offsets], shape)

    def _spans(self) -> list[tuple[int, int, Size]]:
        """For each diagonal that is not outside the matrix: its number, its first column, and its length."""
        (m, n), width = self._extents(), self.data.shape[-1]
        last = sizes.minimum(n, width if isinstance(width, int) else width._size)
        counts = [sizes.maximum(sizes.minimum(m + k, last) - max(k, 0), 0) for k in self._offsets]
        return [(at, max(k, 0), count) for at, (k, count) in enumerate(zip(self._offsets, counts)) if count != 0]

    def _diagonal(self, at: int, first: int, count: Size) -> Tensor:
        return reshape(slice_axis(slice_axis(self._values(), 0, at, 1), 1, first, count), (count,))

    def _entries(self) -> Entries:
        parts = [Entries(zeros(TensorType((0,), self.dtype)), *[Tensor(np.empty(0, INT64))] * 2)]
        for at, first, count in self._spans():
            with folding(count):
                rows, columns = iota(count) + (first - self._offsets[at]), iota(count) + first
            parts.append(Entries(self._diagonal(at, first, count), rows, columns))
        return joined(parts)

    def _canonical(self) -> Self:
        return self.copy()

    def _times(self, x: Tensor) -> Tensor:
        spans, height = self._spans(), self._extents()[0]
        if not 0 < len(spans) <= _MOST_UNROLLED:
            return super()._times(x)
        terms = []
        for at, first, count in spans:
            factors = reshape(self._diagonal(at, first, count), (count,) + (1,) * (x.ndim - 1))
            terms.append(pad_axis(factors * slice_axis(x, 0, first, count), 0, first - self._offsets[at], height))
        return sum(terms[1:], terms[0])

    def _transposed(self) -> Self:
        (m, n), spans = self._extents(), self._spans()
        rows = [pad_axis(self._diagonal(at, j, count), 0, j - self._offsets[at], m) for at, j, count in spans]
        data = stack(rows) if rows else zeros(TensorType((0, m), self.dtype))
        return self._of(data, [[-self._offsets[at] for at, _, _ in spans]], (n, m))

    @property
    def offsets(self) -> np.ndarray:
        """The offset of each stored diagonal, as a read-only ndarray. Upper ones are positive."""
        return np.frombuffer(self._packed_offsets, INT64)

    @property
    def _offsets(self) -> list[int]:
        return self.offsets.tolist()

    @property
    def nnz(self) -> Any:
        return as_dim(sum(count for _, _, count in self._spans()))


class coo_array(_Coordinates):
    """A sparse matrix from `(data, (row, col))`, another matrix or a shape. Duplicate entries add up."""

    format = "coo"


class csr_array(_Compressed):
    """A matrix in compressed rows, from `(data, indices, indptr)`, `(data, (row, col))`, another matrix or a shape.

    It is a tree whose one leaf is its data, so a gradient in it is a matrix of the same pattern. Entries cannot be
    assigned, and one that comes out as zero stays stored, as it may have a derivative.

    Example:
        >>> a = ct.scipy.sparse.csr_array(np.array([[2.0, 0.0], [0.0, 3.0]]))
        >>> print(ct.grad(lambda a: (a @ np.array([1.0, 5.0])).sum())(a).toarray())
        [[1. 0.]
         [0. 5.]]
    """

    format, _by_rows = "csr", True


class csc_array(_Compressed):
    """A matrix in compressed columns, from what `csr_array` takes."""

    format, _by_rows = "csc", False


class dia_array(_Diagonals):
    """A matrix of a few diagonals, from `(data, offsets)` and a shape, or from another matrix."""

    format = "dia"


class coo_matrix(_Coordinates):
    """`coo_array`, but `*` is the matrix product."""

    format, _is_matrix = "coo", True


class csr_matrix(_Compressed):
    """`csr_array`, but `*` is the matrix product."""

    format, _by_rows, _is_matrix = "csr", True, True


class csc_matrix(_Compressed):
    """`csc_array`, but `*` is the matrix product."""

    format, _by_rows, _is_matrix = "csc", False, True


class dia_matrix(_Diagonals):
    """`dia_array`, but `*` is the matrix product."""

    format, _is_matrix = "dia", True
