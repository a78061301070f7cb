"""Matrices that are built from blocks or from a few vectors. Leading axes are stacks."""

from typing import Any

from cotan._array.arguments import tensor
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64
from cotan._ir.sizes import Size
from cotan._linalg.matrices import as_row, columns_of, view_of_each
from cotan._linalg.operands import stack_of_matrices
from cotan._ops.checks import broadcast_shapes, conform
from cotan._ops.elementwise import promote
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.movement import broadcast_to, concat, flip, full, insert_axes, pad_axis, reshape, zeros


def _in_one_stack(matrices: list[Tensor], context: str) -> list[Tensor]:
    """Each with at least two axes, in one dtype."""
    matrices = [insert_axes(x, range(2 - x.ndim)) for x in promote(*matrices)]
    stack = broadcast_shapes([shape_of(x)[:-2] for x in matrices], context)
    return [broadcast_to(x, stack + shape_of(x)[-2:]) for x in matrices]


def _row(x: Any) -> Tensor:
    x = tensor(x)
    return as_row(x) if x.ndim else reshape(x, (1, 1))


def _after_first(row: Tensor) -> Tensor:
    return columns_of(row, sizes.minimum(shape_of(row)[-1], 1), sizes.maximum(shape_of(row)[-1] - 1, 0))


def block_diag(*arrs: Any) -> Tensor:
    """The matrices along a diagonal, among zeros. A vector is a block of one row."""
    if not arrs:
        return tensor(full((1, 0), 0, FLOAT64))
    blocks = _in_one_stack([tensor(x) for x in arrs], "block_diag")
    total, rows = sum(shape_of(x)[-1] for x in blocks), []
    start: Size = 0
    for block in blocks:
        rows.append(pad_axis(block, block.ndim - 1, start, total))
        start += shape_of(block)[-1]
    return concat(rows, blocks[0].ndim - 2)


def toeplitz(c: Any, r: Any = None) -> Tensor:
    """Constant diagonals, from the first column and the first row, which by default is its conjugate."""
    c, r = _in_one_stack([_row(c), conjugate(_row(c)) if r is None else _row(r)], "toeplitz")
    (m, n), last = (shape_of(x)[-1] for x in (c, r)), c.ndim - 1
    return view_of_each(concat([flip(c, last), _after_first(r)], last), (0, m - 1), ((0, 0), (-1, 1)), (m, n))


def circulant(c: Any) -> Tensor:
    """Each column is the one before it, rolled down by one place."""
    c = _row(c)
    n, last = shape_of(c)[-1], c.ndim - 1
    return view_of_each(concat([c, c], last), (0, n), ((0, 0), (1, -1)), (n, n))


def hankel(c: Any, r: Any = None) -> Tensor:
    """Constant anti-diagonals, from the first column and the last row, which by default is 0."""
    c, r = _in_one_stack([_row(c), zeros(type_of(_row(c))) if r is None else _row(r)], "hankel")
    shape = shape_of(c)[-1], shape_of(r)[-1]
    return view_of_each(concat([c, _after_first(r)], c.ndim - 1), (0, 0), ((0, 0), (1, 1)), shape)


def khatri_rao(a: Any, b: Any) -> Tensor:
    """The Kronecker product of each column of `a` with the same column of `b`."""
    a, b = (stack_of_matrices(x, "khatri_rao") for x in (a, b))
    b = conform(b, (*shape_of(b)[:-1], shape_of(a)[-1]), "khatri_rao")
    products = as_row(a) * insert_axes(b, [b.ndim - 2])
    *stack, m, n, columns = shape_of(products)
    return reshape(products, (*stack, m * n, columns))
