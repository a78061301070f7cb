"""Public functions on square matrices: solving, inverting, determinants and powers."""

import operator
from typing import Any, NamedTuple

from cotan._array.arguments import inexact, tensor
from cotan._core.dim import decide_equal
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._linalg.determinants import Det, Slogdet
from cotan._linalg.matrices import as_column, hermitian, product, swapped
from cotan._linalg.operands import in_storage_precision, in_working_precision, stack_of_matrices
from cotan._linalg.solving import Cholesky, Inverse, Solve, SolveTriangular, System, identity_like
from cotan._ops.checks import broadcast_shapes, conform
from cotan._ops.elementwise import cast, promote
from cotan._ops.movement import broadcast_to, reshape


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def right_side(a: Tensor, b: Tensor, context: str) -> Tensor:
    """`b` as matrices with as many rows as `a`."""
    columns, rows = as_column(b) if b.ndim == 1 else b, shape_of(a)[-2]
    if not b.ndim or decide_equal(shape_of(columns)[-2], rows) is False:
        raise ShapeError(
            f"{context}: {show_shape(shape_of(a))} and {show_shape(shape_of(b))} differ in their rows",
            hint="the right side is one vector, or matrices; for a stack of vectors, pass b[..., None]",
        )
    return conform(columns, (*shape_of(columns)[:-2], rows, shape_of(columns)[-1]), context)


def _solved(op: System, matrix: object, right: object) -> Tensor:
    a, given = promote(matrix, right)
    a, dtype = in_working_precision(a, op.name)
    b = right_side(a, cast(given, a.dtype), op.name)
    stack = broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]], op.name)
    a = broadcast_to(a, stack[len(stack) + 2 - a.ndim :] + shape_of(a)[-2:])
    x = op.with_shared_matrix(a, broadcast_to(b, stack + shape_of(b)[-2:]))
    return in_storage_precision(reshape(x, shape_of(x)[:-1]) if given.ndim == 1 else x, dtype)


def solve(x1: Any, x2: Any, /) -> Tensor:
    """`x` with `x1 @ x = x2`, where `x2` is one vector, or matrices. A singular matrix raises `LinAlgError`."""
    return _solved(Solve(), x1, x2)


def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False) -> Tensor:
    """`solve` that reads one triangle of `a`, as in SciPy. `trans` 1 or "T" transposes it; 2 or "C" conjugates too."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"solve_triangular: trans cannot be {trans!r}", hint='use "N", "T" or "C"')
    if trans not in (0, "N"):
        a = stack_of_matrices(a, "solve_triangular")
        a, lower = swapped(a) if trans in (1, "T") else hermitian(a), not lower
    return _solved(SolveTriangular(bool(lower), bool(unit_diagonal)), a, b)


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of a positive definite matrix, of which only that same triangle is read."""
    a, dtype = in_working_precision(x, "cholesky")
    return in_storage_precision(swapped(Cholesky()(swapped(a))) if upper else Cholesky()(a), dtype)


def inv(x: Any, /) -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError`."""
    a, dtype = in_working_precision(x, "inv")
    return in_storage_precision(Inverse()(a), dtype)


def det(x: Any, /) -> Tensor:
    """The determinant. Its gradient is right at singular matrices too."""
    a, dtype = in_working_precision(x, "det")
    return in_storage_precision(Det()(a), dtype)


def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    a, dtype = in_working_precision(x, "slogdet")
    return SlogdetResult(*(in_storage_precision(result, dtype) for result in apply(Slogdet(), [a])))


def matrix_power(x: Any, n: int, /) -> Tensor:
    """`x @ x @ ...` with `n` factors, by squaring. A negative `n` inverts."""
    a, n = stack_of_matrices(x, "matrix_power", square=True), operator.index(n)
    if n == 0:
        return tensor(identity_like(a))
    result = base = inv(inexact(a)) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = product(result, result, base) if bit == "1" else product(result, result)
    return result
