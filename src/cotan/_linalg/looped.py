"""Factorisations of any size as generated loops, for code that cannot call LAPACK."""

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._linalg.matrices import as_column, as_row, diagonal_of, triangle
from cotan._linalg.unrolled import is_rounding_error, magnitude
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import real, sqrt
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import full, move_axis
from cotan._ops.reduction import ArgReduce, reduce
from cotan._transforms.control.loop import run_loop

Tensors = list[Tensor]


def _row(a: Tensor, k: Tensor) -> Tensor:
    return Gather(a.ndim - 2)(a, k)


def _last(a: Tensor, k: Tensor) -> Tensor:
    """A column of matrices, or an element of vectors."""
    return Gather(a.ndim - 1)(a, k)


def solve_triangular(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    n = shape_of(a)[-1]
    strict, diagonal = triangle(a, lower, strict=True), diagonal_of(a)

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (x,), (k,) = carries, rows
        row = _row(b, k) - reduce("add", as_column(_row(strict, k)) * x, [x.ndim - 2])
        return [Scatter(x.ndim - 2, None)(x, row if unit_diagonal else row / as_column(_last(diagonal, k)), k)], []

    return run_loop(step, [full(shape_of(b), 0, b.dtype)], [iota(n)], n, reverse=not lower).carries[0]


def eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Partial pivoting: an upper triangle, `b` after the same steps, and whether the exchanges are odd in number."""
    n, axis = shape_of(a)[-1], a.ndim - 2

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (a, b, odd), (k,) = carries, rows
        best = ArgReduce("maximum", axis)(where(iota(n) >= k, magnitude(_last(a, k)), -1))
        is_best, is_current, is_below = (as_column(x) for x in (iota(n) == as_column(best), iota(n) == k, iota(n) > k))

        def pivoted(x: Tensor) -> tuple[Tensor, Tensor]:
            top = reduce("add", where(is_best, x, 0), [axis], keepdims=True)
            return where(is_current, top, where(is_best, as_row(_row(x, k)), x)), top

        (a, a_top), (b, b_top) = pivoted(a), pivoted(b)
        pivot = _last(a_top, k)
        multipliers = as_column(_last(a, k) / where(pivot == 0, 1, pivot))
        reduced = a - multipliers * a_top
        reduced = where(is_rounding_error(magnitude(reduced), magnitude(a)), 0, reduced)
        return [where(is_below, reduced, a), where(is_below, b - multipliers * b_top, b), odd ^ (best != k)], []

    upper, b, odd = run_loop(step, [a, b, full(shape_of(a)[:-2], False, BOOL)], [iota(n)], n).carries
    return upper, b, odd


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factor, a column at a time, and which pivots are not positive."""
    n = shape_of(a)[-1]

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (factor,), (k,) = carries, rows
        column = _last(a, k) - reduce("add", factor * as_row(conjugate(_row(factor, k))), [a.ndim - 1])
        pivot = real(_last(column, k))
        root = as_column(cast(sqrt(pivot), a.dtype))
        column = where(iota(n) > k, column / root, where(iota(n) == k, root, 0))
        return [Scatter(a.ndim - 1, None)(factor, column, k)], [is_rounding_error(pivot, real(_last(_row(a, k), k)))]

    (factor,), (failed,) = run_loop(step, [full(shape_of(a), 0, a.dtype)], [iota(n)], n)
    return factor, move_axis(failed, 0, failed.ndim - 1)


def lu(a: Tensor) -> Tensors:
    """Of one matrix: both triangles in its place, the row that each step exchanged, and the origin of each row."""
    m, n = shape_of(a)
    steps = sizes.minimum(m, n)

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (a, origins), (k,) = carries, rows
        best = ArgReduce("maximum", 0)(where(iota(m) >= k, magnitude(_last(a, k)), -1))
        a, origins = exchanged(a, k, best), exchanged(origins, k, best)
        top = _row(a, k)
        pivot = _last(top, k)
        multipliers = as_column(_last(a, k) / where(pivot == 0, 1, pivot))
        reduced = where(iota(n) > k, a - multipliers * top, where(iota(n) == k, multipliers, a))
        return [where(as_column(iota(m) > k), reduced, a), origins], [best]

    (factors, origins), (pivots,) = run_loop(step, [a, iota(m)], [iota(steps)], steps)
    return [factors, pivots, origins]


def exchanged(x: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """`x` with two items of its first axis in each other's places."""
    first, second = Gather(0)(x, i), Gather(0)(x, j)
    return Scatter(0, None)(Scatter(0, None)(x, second, i), first, j)
