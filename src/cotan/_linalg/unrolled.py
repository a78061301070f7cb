"""Factorisations of matrices with a few rows, as straight-line code on rows and entries that stay in registers.

Rows have the shape `[..., 1, n]` and entries `[..., 1, 1]`. A factorisation depends on the matrix alone, so a solve,
its adjoint and a determinant share one once the compiler merges equal ops.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64
from cotan._ir.sizes import as_int
from cotan._linalg.matrices import columns_of, rows_of
from cotan._ops.elementwise import cast, real_dtype, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import imag, real, sqrt
from cotan._ops.movement import Concat, Slice, full, pad_axis, reshape


def split_rows(a: Tensor) -> list[Tensor]:
    return [rows_of(a, i) for i in range(as_int(shape_of(a)[-2]))]


def join_rows(rows: Sequence[Tensor]) -> Tensor:
    return Concat(rows[0].ndim - 2)(*rows) if len(rows) > 1 else rows[0]


def join_columns(columns: Sequence[Tensor]) -> Tensor:
    return Concat(columns[0].ndim - 1)(*columns) if len(columns) > 1 else columns[0]


def entry(a: Tensor, i: int, j: int) -> Tensor:
    return Slice((0,) * (a.ndim - 2) + (i, j), (1,) * a.ndim, (*shape_of(a)[:-2], 1, 1))(a)


def any_of(conditions: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, conditions)


def magnitude(x: Tensor) -> Tensor:
    """The size by which LAPACK picks a pivot."""
    return abs(real(x)) + abs(imag(x)) if x.dtype.kind == "c" else abs(x)


def is_rounding_error(pivot: Tensor, subtracted: Tensor, terms: int = 1) -> Tensor:
    """Is `pivot` no more than the rounding error of subtracting `terms` products, of this total magnitude?

    A fused multiply-add leaves such a remainder where LAPACK finds the 0 that marks `[[1, 2], [3, 6]]` as singular.
    """
    return pivot - 0.499 * float(np.finfo(pivot.dtype).eps) * terms * subtracted <= 0


def _exchange(items: list[Tensor], i: int, j: int, condition: Tensor) -> None:
    items[i], items[j] = where(condition, items[j], items[i]), where(condition, items[i], items[j])


def substitute(
    entries: dict[tuple[int, int], Tensor], scales: Sequence[Tensor] | None, rows: list[Tensor], lower: bool
) -> list[Tensor]:
    """Solve a triangular system, given its entries off the diagonal and the reciprocals of those on it."""
    order = sorted(range(len(rows)), reverse=not lower)
    rows = list(rows)
    for position, k in enumerate(order):
        if scales is not None:
            rows[k] = rows[k] * scales[k]
        for i in order[position + 1 :]:
            rows[i] = rows[i] - entries[i, k] * rows[k]
    return rows


class Elimination:
    """Gaussian elimination with partial pivoting, kept as its steps so that they can be replayed or transposed."""

    def __init__(self, a: Tensor) -> None:
        rows = split_rows(a)
        self.count = n = len(rows)
        self.exchanges: dict[tuple[int, int], Tensor] = {}
        self.multipliers: dict[tuple[int, int], Tensor] = {}
        self.pivots: list[Tensor] = []
        subtracted = [full(shape_of(row), 0, real_dtype(a.dtype)) for row in rows]
        vanished = []
        for k in range(n):
            column = [columns_of(row, k) for row in rows]
            for i in range(k + 1, n):
                self.exchanges[i, k] = larger = magnitude(column[i]) > magnitude(column[k])
                for items in (column, rows, subtracted):
                    _exchange(items, k, i, larger)
            for i in range(k + 1, n):
                # A true division, so that equal rows cancel exactly and show the matrix to be singular.
                self.multipliers[i, k] = column[i] / column[k]
                rows[i] = rows[i] - self.multipliers[i, k] * rows[k]
                subtracted[i] = subtracted[i] + magnitude(self.multipliers[i, k]) * magnitude(rows[k])
            self.pivots.append(column[k])
            vanished.append(
                is_rounding_error(magnitude(column[k]), columns_of(subtracted[k], k), k) if k else column[k] == 0
            )
        self.upper = {(i, j): columns_of(rows[i], j) for i in range(n) for j in range(i + 1, n)}
        self.singular = any_of(vanished)

    def solve(self, b: Tensor) -> Tensor:
        rows = split_rows(b)
        for k in range(self.count):
            for i in range(k + 1, self.count):
                _exchange(rows, k, i, self.exchanges[i, k])
            for i in range(k + 1, self.count):
                rows[i] = rows[i] - self.multipliers[i, k] * rows[k]
        return join_rows(substitute(self.upper, [1 / pivot for pivot in self.pivots], rows, lower=False))

    def solve_transposed(self, b: Tensor) -> Tensor:
        mirrored = {(j, i): value for (i, j), value in self.upper.items()}
        rows = substitute(mirrored, [1 / pivot for pivot in self.pivots], split_rows(b), lower=True)
        for k in reversed(range(self.count)):
            for i in reversed(range(k + 1, self.count)):
                rows[k] = rows[k] - self.multipliers[i, k] * rows[i]
            for i in reversed(range(k + 1, self.count)):
                _exchange(rows, k, i, self.exchanges[i, k])
        return join_rows(rows)

    def signed_pivots(self) -> list[Tensor]:
        """Factors of the determinant, unless the matrix is `singular`."""
        first, *rest = self.pivots
        if not rest:
            return [first]
        return [where(functools.reduce(operator.xor, self.exchanges.values()), -first, first), *rest]


def lu(a: Tensor) -> list[Tensor]:
    """Both triangles in one matrix, the row that each step exchanged, and the origin of each row."""
    rows = split_rows(a)
    n, one = len(rows), (*shape_of(a)[:-2], 1, 1)
    origins, pivots = [full(one, i, INT64) for i in range(n)], []
    for k in range(n):
        best, largest = full(one, k, INT64), magnitude(columns_of(rows[k], k))
        for i in range(k + 1, n):
            size = magnitude(columns_of(rows[i], k))
            best, largest = where(size > largest, i, best), where(size > largest, size, largest)
        for i in range(k + 1, n):
            for items in (rows, origins):
                _exchange(items, k, i, best == i)
        pivot = columns_of(rows[k], k)
        for i in range(k + 1, n):
            multiplier = columns_of(rows[i], k) / where(pivot == 0, 1, pivot)
            kept = where(np.arange(n) == k, multiplier, rows[i])
            rows[i] = where(np.arange(n) > k, rows[i] - multiplier * rows[k], kept)
        pivots.append(best)
    return [join_rows(rows), *(reshape(join_columns(items), shape_of(a)[:-1]) for items in (pivots, origins))]


def solve_triangular(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    rows = split_rows(b)
    positions = range(len(rows))
    entries = {(i, j): entry(a, i, j) for i in positions for j in positions if (i > j if lower else i < j)}
    scales = None if unit_diagonal else [1 / entry(a, i, i) for i in positions]
    return join_rows(substitute(entries, scales, rows, lower))


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factor, and whether the matrix is indefinite. It goes by LDL', which keeps the roots out of the chain."""
    n = len(split_rows(a))
    left = {(i, j): entry(a, i, j) for i in range(n) for j in range(i + 1)}
    factor, failed = {}, []
    for k in range(n):
        pivot = real(left[k, k]) if a.dtype.kind == "c" else left[k, k]
        failed.append(is_rounding_error(pivot, real(entry(a, k, k))) if k else pivot <= 0)
        root = sqrt(pivot)
        factor[k, k], scale = cast(root, a.dtype), 1 / root
        for j in range(k + 1, n):
            multiplier = left[j, k] / pivot
            factor[j, k] = left[j, k] * scale
            for i in range(j, n):
                left[i, j] = left[i, j] - left[i, k] * conjugate(multiplier)
    rows = [pad_axis(join_columns([factor[i, j] for j in range(i + 1)]), a.ndim - 1, 0, n) for i in range(n)]
    return join_rows(rows), any_of(failed)


def cofactors(a: Tensor) -> Tensor:
    """By Laplace's expansion: a polynomial, and so right to any order at singular matrices too."""
    everything = tuple(range(len(split_rows(a))))

    def without(items: tuple[int, ...], position: int) -> tuple[int, ...]:
        return items[:position] + items[position + 1 :]

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Tensor:
        if len(rows) <= 1:
            return entry(a, rows[0], columns[0]) if rows else full(shape_of(a), 1, a.dtype)
        terms = [minor(rows[:1], (j,)) * minor(rows[1:], without(columns, at)) for at, j in enumerate(columns)]
        return functools.reduce(lambda rest, term: term - rest, reversed(terms))

    def cofactor(i: int, j: int) -> Tensor:
        value = minor(without(everything, i), without(everything, j))
        return -value if (i + j) % 2 else value

    return join_rows([join_columns([cofactor(i, j) for j in everything]) for i in everything])
