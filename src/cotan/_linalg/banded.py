"""Banded systems, by elimination with partial pivoting, in time and memory linear in the number of rows.

A band is kept by rows: `band[i, j]` is the matrix's element `[i, i - below + j]`. With one diagonal on each side:

    a b .                  0 a b
    c d e    is kept as    c d e
    . f g                  f g 0
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._jit.decorator import jit
from cotan._linalg.failures import SINGULAR
from cotan._linalg.matrices import as_column, as_row, columns_of, mask, rows_of, view_of_each
from cotan._linalg.matrix_op import each_matrix
from cotan._linalg.solving import System
from cotan._linalg.unrolled import is_rounding_error, join_rows, magnitude, split_rows
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.indexing import Gather
from cotan._ops.movement import full, pad_axis, reshape, slice_axis
from cotan._ops.reduction import ArgReduce, reduce
from cotan._transforms.control.loop import run_loop

Tensors = list[Tensor]
_UNROLLED = 4  # up to this many rows below the pivot are compared and exchanged one by one, in registers


def band_from_diagonals(diagonals: Tensor, below: int) -> Tensor:
    """From LAPACK's form, whose column `j` holds that of the matrix. Its unused corners are not read."""
    width, n = shape_of(diagonals)[-2:]
    padded = pad_axis(diagonals, diagonals.ndim - 1, below, n + width - 1)
    return view_of_each(padded, (width - 1, 0), ((0, -1), (1, 1)), (n, width))


@define_op
class SolveBanded(System):
    below: int
    above: int
    lenient: bool = False

    routine_rows = 0

    @property
    def width(self) -> int:
        return self.below + self.above + 1

    def infer(self, band: TensorType, b: TensorType) -> TensorType:
        fits = self.check(band, square=False) == b.with_shape((*b.shape[:-1], self.width))
        if not fits or min(self.below, self.above) < 0:
            raise ShapeError(f"{self.name}: {band} and {b} do not make a system with {self.width} diagonals")
        return b

    def reference(self, band: np.ndarray, b: np.ndarray) -> Sequence[np.ndarray]:
        return SINGULAR.lapack(self, self._compiled, band, b)

    def _compiled(self, band: np.ndarray, b: np.ndarray) -> np.ndarray:
        """NumPy has no banded solver, and a Python loop over the rows would be a thousand times slower."""
        with recording_into(None):
            x, singular = _solver(self.below)(band, b)
        if singular._data.any():
            raise np.linalg.LinAlgError
        return x._data

    def _windows(self, x: Tensor) -> Tensor:
        """For each element of the band, the row of `x` that it multiplies."""
        n, columns = shape_of(x)[-2:]
        padded = pad_axis(x, x.ndim - 2, self.below, n + self.width - 1)
        return view_of_each(padded, (0, 0), ((1, 1, 0), (0, 0, 1)), (n, self.width, columns))

    def times(self, band: Tensor, x: Tensor) -> Tensor:
        return reduce("add", as_column(band) * self._windows(x), [x.ndim - 1])

    def outer(self, y: Tensor, x: Tensor) -> Tensor:
        return reduce("add", as_row(y) * self._windows(conjugate(x)), [x.ndim])

    def solve_adjoint(self, band: Tensor, b: Tensor) -> Tensor:
        return SolveBanded(self.above, self.below, self.lenient)(self.transposed(conjugate(band)), b)

    def transposed(self, band: Tensor) -> Tensor:
        n = shape_of(band)[-2]
        padded = pad_axis(band, band.ndim - 2, self.above, n + self.width - 1)
        return view_of_each(padded, (0, self.width - 1), ((1, 1), (0, -1)), (n, self.width))

    def expand(self, band: Tensor, b: Tensor) -> Sequence[Tensor]:
        x, singular = _solve_each(self.below, band, b)
        return SINGULAR.checked(self, type_of(band), singular, x)

    def expand_portable(self, band: Tensor, b: Tensor) -> Sequence[Tensor]:
        return self.expand(band, b)


@functools.cache
def _solver(below: int) -> Callable[..., Sequence[Tensor]]:
    return jit(lambda band, b: _solve_each(below, band, b))


def _solve_each(below: int, band: Tensor, b: Tensor) -> Sequence[Tensor]:
    return each_matrix(functools.partial(_solve, below), [band, b])


def _solve(below: int, band: Tensor, b: Tensor) -> Tensors:
    """The solution, and whether the matrix is singular."""
    singular, upper, y, _ = _eliminated(below, band, b)
    return [_substituted(upper, y), singular]


def band_solver(below: int, band: Tensor) -> Callable[[Tensor], Tensor]:
    """Factorise one matrix, for right sides that come one after another. They are not finite if it is singular."""
    n = shape_of(band)[0]
    _, upper, _, leading = _eliminated(below, band, full((n, 1), 0, band.dtype))

    def eliminate(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (pivot, rest), (b_top, b_rest) = _pivoted([rows[0], join_rows([*carries, as_row(rows[1])])], below)
        return [b_rest - rest / pivot * b_top], [b_top / pivot]

    def solve(b: Tensor) -> Tensor:
        start, rows = full((below, shape_of(b)[1]), 0, b.dtype), [leading, pad_axis(b, 0, 0, n + below)]
        (y,) = run_loop(eliminate, [start], rows, n + below).stacked
        return _substituted(upper, slice_axis(y, 0, below, n))

    return solve


def _eliminated(below: int, band: Tensor, b: Tensor) -> Tensors:
    """Whether the matrix is singular, the triangular system with a unit diagonal, and each step's choice of pivots.

    Only the rows from the pivot's to `below` under it are at work in a step. They are kept in a window whose first
    column is the pivot's, and each step takes in one row of the band. It starts with rows of an identity that is
    imagined before the matrix, so the first steps need no code of their own.
    """
    (n, width), columns = shape_of(band), shape_of(b)[1]
    column_numbers = as_column(iota(n)) + (iota(width) - below)
    band = where((column_numbers >= 0) & (column_numbers < size_value(n)), band, 0)

    def eliminate(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        *windows, singular = carries
        windows = [join_rows([x, as_row(row)]) for x, row in zip(windows, rows)]
        (top, rest), (b_top, b_rest) = _pivoted(windows, below)
        pivot, top, ahead = columns_of(top, 0), columns_of(top, 1, width - 1), columns_of(rest, 1, width - 1)
        multipliers = columns_of(rest, 0) / pivot
        reduced = ahead - multipliers * top
        reduced = where(is_rounding_error(magnitude(reduced), magnitude(ahead)), 0, reduced)
        following = [pad_axis(reduced, 1, 0, width), b_rest - multipliers * b_top, singular | (pivot == 0)]
        return following, [top / pivot, b_top / pivot, columns_of(windows[0], 0)]

    start = [cast(mask(below, width, lambda i, j: i == j), b.dtype), full((below, columns), 0, b.dtype)]
    padded = [pad_axis(x, 0, 0, n + below) for x in (band, b)]
    (*_, singular), (*reduced, leading) = run_loop(eliminate, [*start, full((1, 1), False, BOOL)], padded, n + below)
    return [singular, *(slice_axis(x, 0, below, n) for x in reduced), leading]


def _substituted(upper: Tensor, y: Tensor) -> Tensor:
    (n, _, reach), columns = shape_of(upper), shape_of(y)[2]

    def substitute(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (later,), (factors, y) = carries, rows
        x = y - reduce("add", reshape(factors, (reach, 1)) * later, [0], keepdims=True)
        return [rows_of(join_rows([x, later]), 0, reach)], [reshape(x, (columns,))]

    return run_loop(substitute, [full((reach, columns), 0, y.dtype)], [upper, y], n, reverse=True).stacked[0]


def _pivoted(windows: Tensors, below: int) -> list[tuple[Tensor, Tensor]]:
    """Of each window, the row whose first element in the first window is largest, and the other rows."""
    if below > _UNROLLED:
        best = ArgReduce("maximum", 0)(magnitude(columns_of(windows[0], 0)))
        is_best = as_column(iota(below) + 1 == best)
        return [(Gather(0)(x, best), where(is_best, rows_of(x, 0), rows_of(x, 1, below))) for x in windows]
    split = [split_rows(x) for x in windows]
    for i in range(1, below + 1):
        larger = magnitude(columns_of(split[0][i], 0)) > magnitude(columns_of(split[0][0], 0))
        for rows in split:
            rows[0], rows[i] = where(larger, rows[i], rows[0]), where(larger, rows[0], rows[i])
    return [(rows[0], rows_of(join_rows(rows), 1, below)) for rows in split]
