"""Stacks of matrices: the small pieces that the ops and their derivatives are written with."""

from collections.abc import Callable, Sequence

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.sizes import Size
from cotan._ops.contraction import contract
from cotan._ops.creation import LITERAL_LIMIT, as_tensor, constant, iota
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.indexing import Gather
from cotan._ops.movement import insert_axes, move_axis, reshape, slice_axis
from cotan._ops.reduction import reduce
from cotan._ops.windows import Affine

Positions = np.ndarray | Tensor  # of rows or columns; arrays where the size is small and fixed
Rule = Callable[[Positions, Positions], Positions]


def swapped(a: Tensor) -> Tensor:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def hermitian(a: Tensor) -> Tensor:
    return conjugate(swapped(a))


def product(a: Tensor, *others: Tensor) -> Tensor:
    """The matrix product, from the left, of stacks with equal leading axes."""
    stack = range(a.ndim - 2)
    for b in others:
        a = contract(a, [*stack, "i", "k"], b, [*stack, "k", "j"], [*stack, "i", "j"], "matmul")
    return a


def as_row(x: Tensor) -> Tensor:
    return insert_axes(x, [x.ndim - 1])


def as_column(x: Tensor) -> Tensor:
    return insert_axes(x, [x.ndim])


def per_matrix_factor(x: Tensor) -> Tensor:
    """One number per matrix, so that it broadcasts against the stack."""
    return insert_axes(x, [x.ndim, x.ndim + 1])


def rows_of(a: Tensor, start: Size, count: Size = 1) -> Tensor:
    return slice_axis(a, a.ndim - 2, start, count)


def columns_of(a: Tensor, start: Size, count: Size = 1) -> Tensor:
    return slice_axis(a, a.ndim - 1, start, count)


def view_of_each(x: Tensor, starts: Sequence[Size], steps: Sequence[Sequence[int]], shape: Sequence[Size]) -> Tensor:
    """An affine view of each matrix of a stack."""
    stack = shape_of(x)[:-2]
    kept = [tuple(int(i == j) for j in range(len(stack) + len(shape))) for i in range(len(stack))]
    moved = [(0,) * len(stack) + tuple(row) for row in steps]
    return Affine((0,) * len(stack) + tuple(starts), (*kept, *moved), (*stack, *shape))(x)


def sum_of_elements(a: Tensor) -> Tensor:
    return reduce("add", a, [a.ndim - 2, a.ndim - 1])


def mask(rows: Size, columns: Size, rule: Rule) -> Tensor:
    """`rule(i, j)` at each position of a matrix."""
    if isinstance(rows, int) and isinstance(columns, int) and max(rows, 1) * max(columns, 1) <= LITERAL_LIMIT:
        return constant(rule(np.arange(rows)[:, None], np.arange(columns)))
    return as_tensor(rule(as_column(iota(rows)), iota(columns)))


def keep(a: Tensor, rule: Rule, elsewhere: Tensor | float = 0) -> Tensor:
    """The elements of `a` at the positions where `rule(i, j)` holds."""
    return where(mask(shape_of(a)[-2], shape_of(a)[-1], rule), a, elsewhere)


def triangle(a: Tensor, lower: bool, strict: bool = False) -> Tensor:
    nearest = 1 if strict else 0  # of the diagonals that are kept
    return keep(a, lambda i, j: (i - j if lower else j - i) >= nearest)


def identity(rows: Size, dtype: DType) -> Tensor:
    return cast(mask(rows, rows, lambda i, j: i == j), dtype)


def from_lower(a: Tensor) -> Tensor:
    """The Hermitian matrix that LAPACK takes the lower triangle of `a` to stand for."""
    half = halved_lower(a)
    return half + hermitian(half)


def halved_lower(a: Tensor) -> Tensor:
    """The lower triangle with half the diagonal: the transpose of `from_lower`, up to a sum with its adjoint."""
    return keep(a, lambda i, j: i > j, keep(0.5 * a, lambda i, j: i == j))


def diagonal_of(a: Tensor, offset: int = 0) -> Tensor:
    *stack, rows, columns = shape_of(a)
    top, left = max(-offset, 0), max(offset, 0)
    length = sizes.maximum(sizes.minimum(rows - top, columns - left), 0)
    if isinstance(columns, int) and isinstance(length, int) and length:  # a strided view
        return slice_axis(reshape(a, (*stack, rows * columns)), len(stack), top * columns + left, length, columns + 1)
    return Gather(len(stack))(a, iota(length) + top, iota(length) + left)
