"""Sums, products and reductions of sparse matrices, in terms of their entries."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import one_size, tensor
from cotan._core.dim import Dim, as_dim, decide_equal
from cotan._core.sparse import adopted
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT, INT64, as_dtype
from cotan._ir.errors import ArgumentError, AxisError, ShapeError, UnsupportedError
from cotan._ops.checks import conform, measure
from cotan._ops.creation import as_tensor, iota, size_value
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast, promote, result_dtype, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import concat, full, pad_axis, reshape
from cotan._ops.reduction import reduce
from cotan._scipy.sparse.base import Entries, Stored, are_same, extents
from cotan._scipy.sparse.indices import folding, length, rising, rows_of, summed_into, take, within

_DENSE = (Tensor, Dim, np.ndarray, np.generic, int, float, complex, list, tuple)


def _operator(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The method gets one of our matrices or a tensor."""

    @functools.wraps(method)
    def checked(self: Any, other: Any) -> Any:
        if isinstance(other := adopted(other), Stored):
            return method(self, other)
        return method(self, as_tensor(other)) if isinstance(other, _DENSE) else NotImplemented

    return checked


def _is_zero(x: Any) -> bool:
    """Python's own, from which sums start. A tensor that is 0 may have a derivative."""
    return type(x) in (int, float) and x == 0


def _difference(a: Any, b: Any) -> Any:
    """Integers are widened before they are negated, which could wrap."""
    return a + -(b if b.dtype in INEXACT else b.astype(np.result_type(a.dtype, b.dtype)))


def joined(parts: list[Entries]) -> Entries:
    values, *indices = zip(*parts)
    with folding(*indices[0], *indices[1]):
        rows, columns = (concat(vectors, 0) for vectors in indices)
    return Entries(concat(promote(*values), 0), rows, columns)


def selected(entries: Entries, chosen: Tensor) -> Entries:
    with folding(chosen, entries.rows, entries.columns):
        (kept,) = xp.nonzero(chosen)
        rows, columns = take(entries.rows, kept), take(entries.columns, kept)
    return Entries(take(entries.values, kept), rows, columns)


class Algebra(Stored):
    """A result keeps an entry that happens to be zero, as it may have a derivative."""

    def _times(self, x: Tensor) -> Tensor:
        """The product with a dense vector or matrix of the right length."""
        values, rows, columns = self._entries()
        terms = reshape(values, shape_of(values) + (1,) * (x.ndim - 1)) * take(x, columns)
        return summed_into(self._extents()[0], terms, rows)

    def _transposed(self) -> Any:
        raise NotImplementedError

    def _canonical(self) -> Any:
        """With no duplicates."""
        return self._from_entries(self._in_rows()._entries(), self._extents())

    def _in_rows(self) -> Any:
        return self._class("csr")._from_entries(self._entries(), self._extents())

    def _entries_of(self, other: Stored, context: str) -> Entries:
        """The entries of a matrix that must have this one's shape."""
        if any(decide_equal(a, b) is False for a, b in zip(self._extents(), other._extents())):
            raise ShapeError(f"sparse {context}: the shapes {self.shape} and {other.shape} differ")
        values, rows, columns = other._entries()
        if self._extents() == other._extents():
            return Entries(values, rows, columns)
        return Entries(values, *map(within, (rows, columns), self._extents()))

    def _has_pattern_of(self, other: Stored) -> bool:
        is_alike = self.format == other.format and self._extents() == other._extents()
        return (
            is_alike
            and shape_of(self._values()) == shape_of(other._values())
            and are_same(self._indices(), other._indices())
        )

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        """The matrix with its two axes exchanged."""
        if axes is not None and tuple(axes) != (1, 0):
            raise ArgumentError(f"transpose: the axes of a sparse matrix can only be swapped, not put as {axes}")
        return self._transposed()

    @property
    def T(self) -> Any:
        """The transpose."""
        return self._transposed()

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        """The same elements in another shape of two axes, in the format "coo"."""
        if order not in ("C", "F"):
            raise ArgumentError(f"reshape: order must be 'C' or 'F', not {order!r}")
        (m, n), (values, rows, columns) = self._extents(), self._entries()
        wanted = list(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)
        if len(wanted) == 2 and -1 in wanted:
            wanted[wanted.index(-1)] = as_dim(m * n) // -(wanted[0] * wanted[1])
        height, width = extents(wanted)
        if not decide_equal(height * width, m * n):
            raise ShapeError(f"reshape: {self.shape} has too many or few elements for {shape}")
        with folding(rows, columns, m, n, height, width):
            if order == "C":
                rows, columns = xp.divmod(rows * size_value(n) + columns, size_value(width))
            else:
                columns, rows = xp.divmod(columns * size_value(m) + rows, size_value(height))
        return self._class("coo")._from_entries(Entries(values, rows, columns), (height, width))

    @_operator
    def __matmul__(self, other: Any) -> Any:
        inner = self._extents()[1]
        if other.ndim not in (1, 2) or decide_equal(inner, one_size(other.shape[0])) is False:
            raise ShapeError(
                f"matmul: a sparse {list(self.shape)} and {list(other.shape)} do not fit",
                hint=f"the second should be a vector or a matrix with {inner} rows; scale with *, and map with ct.vmap",
            )
        if isinstance(other, Stored):
            return self._times_sparse(other)
        return tensor(self._times(conform(other, (inner, *shape_of(other)[1:]), "matmul")))

    @_operator
    def __rmatmul__(self, other: Any) -> Any:
        if isinstance(other, Stored):
            return other @ self  # type: ignore[operator]
        if other.ndim not in (1, 2) or decide_equal(shape_of(other)[-1], self._extents()[0]) is False:
            raise ShapeError(f"matmul: {list(other.shape)} and a sparse {list(self.shape)} do not fit")
        return xp.transpose(self._transposed() @ xp.transpose(other))

    def _times_sparse(self, other: Stored) -> Any:
        """Each entry `(i, k)` meets each entry of row `k`, and the terms are summed by position.

        If three entries meet rows of 2, 0 and 1 entries, `starts` is [0, 2, 2, 3], and the terms' `own` is [0, 0, 2].
        """
        left, right = self._entries(), other.tocsr()
        second, indptr = right._entries(), right._indices()[1]
        with folding(left.rows, left.columns, second.columns, indptr, *self._extents(), *right._extents()):
            indptr, inner = rising(indptr, length(second.values)), within(left.columns, right._extents()[0])
            counts = take(indptr, inner + 1) - take(indptr, inner)
            starts = pad_axis(Cumulative("add", 0)(counts), 0, 1, length(counts) + 1)
            total = measure(reduce("add", counts))
            own = rows_of(starts, total)
            theirs = take(take(indptr, inner), own) + iota(total) - take(starts, own)
            rows, columns = take(left.rows, own), take(second.columns, theirs)
        terms = Entries(take(left.values, own) * take(second.values, theirs), rows, columns)
        return self._compressed_class()._from_entries(terms, (self._extents()[0], right._extents()[1]))

    def _compressed_class(self) -> Any:
        return self._class("csc" if self.format == "csc" else "csr")

    def dot(self, other: Any) -> Any:
        """`self @ other`, or for a number `self * other`."""
        return self * other if np.ndim(other) == 0 else self @ other

    @_operator
    def _plus(self, other: Any) -> Any:
        if isinstance(other, Stored):
            if self._has_pattern_of(other):
                return self._with_data(self._values() + other._values())
            entries = joined([self._entries(), self._entries_of(other, "sum")])
            return self._compressed_class()._from_entries(entries, self._extents())
        if other.ndim:
            return self.toarray() + other
        raise UnsupportedError("adding a number to a sparse matrix would fill it", hint="add it to .toarray()")

    def __add__(self, other: Any) -> Any:
        return self.copy() if _is_zero(other) else self._plus(other)

    __radd__ = __add__

    def __neg__(self) -> Self:
        return self._with_data(-self._values())

    def __sub__(self, other: Any) -> Any:
        return self.copy() if _is_zero(other) else _operator(_difference)(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self if _is_zero(other) else _operator(lambda b, a: _difference(a, b))(self, other)

    @_operator
    def __eq__(self, other: Any) -> NoReturn:
        """Python's own answer, by identity, would pass for a mask."""
        raise UnsupportedError("a sparse matrix has no comparisons", hint="compare its .toarray() or its .data")

    __hash__ = Stored.__hash__

    def _combined(self, function: Callable[[Tensor, Tensor], Tensor], dense: Tensor) -> Any:
        """`function` of each entry and the element of `dense` at its place."""
        if not dense.ndim:
            return self._with_data(function(self._values(), dense))
        values, rows, columns = self._entries()
        aligned = zip(shape_of(dense)[::-1], self._extents()[::-1])
        if dense.ndim > 2 or any(a != 1 and decide_equal(a, b) is False for a, b in aligned):
            raise ShapeError(f"sparse: {type_of(dense)} does not broadcast to the shape {self.shape}")
        dense = reshape(dense, (1, *shape_of(dense))[-2:])
        dense = conform(dense, tuple(1 if a == 1 else b for a, b in zip(shape_of(dense), self._extents())), "sparse")
        at = [
            index if size != 1 else as_tensor(np.zeros(1, INT64))
            for index, size in zip((rows, columns), shape_of(dense))
        ]
        entries = Entries(function(values, Gather(0)(dense, *at)), rows, columns)
        return self._class("coo")._from_entries(entries, self._extents())

    def _positions(self, rows: Tensor, columns: Tensor) -> Tensor:
        """In a canonical matrix in rows: where the data has each element, or -1."""
        own, width = self._entries(), self._extents()[1]
        with folding(rows, columns, own.rows, own.columns, width):
            keys, wanted = (i * size_value(width) + j for i, j in (own[1:], (rows, columns)))
            found = xp.searchsorted(keys, wanted)
            return where(take(keys + 1, found) == wanted + 1, found, -1)

    @_operator
    def multiply(self, other: Any) -> Any:
        """The elementwise product."""
        if not isinstance(other, Stored):
            return self._combined(operator.mul, other)
        own, theirs = self._in_rows(), self._entries_of(other, "product")
        at = own._positions(theirs.rows, theirs.columns)
        with folding(at):
            is_shared = at >= 0
        terms = selected(theirs._replace(values=take(own._values(), at) * theirs.values), is_shared)
        return self._compressed_class()._from_entries(terms, self._extents())

    @_operator
    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and other.ndim else self.multiply(other)

    @_operator
    def __rmul__(self, other: Any) -> Any:
        if isinstance(other, Algebra):
            return other * self
        return self.__rmatmul__(other) if self._is_matrix and other.ndim else self.multiply(other)

    @_operator
    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Stored):
            return self.toarray() / other.toarray()
        return self._combined(operator.truediv, other)

    def power(self, n: Any, dtype: Any = None) -> Any:
        """Each element to a positive power."""
        if np.ndim(n) or ((is_concrete(as_tensor(n)) or not isinstance(n, Tensor)) and n == 0):
            raise UnsupportedError(f"power: {n} would fill a sparse matrix", hint="raise .toarray() to it")
        return (self if dtype is None else self.astype(dtype))._mapped(lambda values: values**n)

    def __pow__(self, n: Any) -> Any:
        if not self._is_matrix:
            return self.power(n)
        if operator.index(n) < 0 or self.shape[0] != self.shape[1]:
            raise ArgumentError(f"a sparse matrix of the shape {self.shape} has no power {n}")
        if n == 0:
            with folding(size := self._extents()[0]):
                diagonal = iota(size)
            return self._from_entries(Entries(full((size,), 1, self.dtype), diagonal, diagonal), self._extents())
        return functools.reduce(operator.matmul, [self] * (n - 1), self.copy())

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Any:
        """For a function that keeps zero, but is not linear."""
        summed = self._canonical()
        return summed._with_data(function(summed._values()))

    def __abs__(self) -> Any:
        return self._mapped(abs)

    def sqrt(self) -> Any:
        """The square root of each element."""
        return self._mapped(xp.sqrt)

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
        """The matrix with entries of `dtype`. `casting` and `copy` have no effect."""
        dtype = as_dtype(dtype)
        if dtype in INEXACT or np.can_cast(self.dtype, dtype):
            return self._with_data(cast(self._values(), dtype))
        return self._mapped(lambda values: cast(values, dtype))

    def conjugate(self, copy: bool = True) -> Self:
        """The complex conjugate."""
        return self._with_data(xp.conj(self._values()) if self.dtype.kind == "c" else self._values())

    conj = conjugate

    @property
    def real(self) -> Self:
        """The real part, with the same pattern."""
        return self._with_data(xp.real(self._values()))

    @property
    def imag(self) -> Self:
        """The imaginary part, with the same pattern."""
        return self._with_data(xp.imag(self._values()))

    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
        """The sum over one axis or both, as a tensor. It takes no `out`."""
        if out is not None:
            raise UnsupportedError("sum: a sparse matrix's takes no out=", hint="assign the result")
        values, *indices = self._entries()
        if axis is None:
            return xp.sum(values, dtype=dtype)
        if axis not in (0, 1, -1, -2):
            raise AxisError(f"sum: a sparse matrix has no axis {axis}")
        kept = 1 - axis % 2
        totals = summed_into(self._extents()[kept], xp.sum(values[:, None], axis=1, dtype=dtype), indices[kept])
        return xp.expand_dims(totals, axis=axis % 2) if self._is_matrix else totals

    def mean(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
        """The average over one axis or both, zeros included, as a tensor. It takes no `out`."""
        total = self.sum(axis, dtype or result_dtype(self._values(), 1.0), out)
        return total / (self.shape[0] * self.shape[1] if axis is None else self.shape[axis])

    def diagonal(self, k: Any = 0) -> Tensor:
        """The diagonal `k` places above the main one, as a dense vector."""
        (m, n), (values, rows, columns), k = self._extents(), self._entries(), one_size(k)
        with folding(rows, columns, k):
            places = where(columns - rows == size_value(k), xp.minimum(rows, columns), -1)
        count = sizes.minimum(m + sizes.minimum(k, 0), n - sizes.maximum(k, 0))
        return tensor(summed_into(sizes.maximum(count, 0), values, places))

    def trace(self, offset: int = 0) -> Tensor:
        """The sum of `diagonal(offset)`."""
        return xp.sum(self.diagonal(offset))

    def nonzero(self) -> tuple[Tensor, Tensor]:
        """The rows and the columns of the stored entries that are not zero."""
        entries = self._entries()
        return selected(entries, entries.values != 0)[1:]

    def count_nonzero(self) -> Tensor:
        """How many elements are not zero. It takes no axis."""
        return xp.count_nonzero(self._in_rows()._values())

    def sum_duplicates(self) -> None:
        """In place. It also sorts the indices."""
        self._become(self._canonical())

    def eliminate_zeros(self) -> None:
        """In place. It also sums duplicates, unless the format is "coo"."""
        entries = self._entries()
        self._become(self._from_entries(selected(entries, entries.values != 0), self._extents()))
