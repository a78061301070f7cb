"""Public functions on square matrices: solving, inverting, determinants and powers."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from cotan._array.arguments import Axes, flattened, inexact, some_axes, tensor
from cotan._array.products import dot
from cotan._core.dim import decide_equal
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._linalg.determinants import Det, Slogdet
from cotan._linalg.failures import Errors, is_lenient
from cotan._linalg.matrices import as_column, hermitian, product, swapped
from cotan._linalg.operands import MatrixShapeError, in_storage_precision, in_working_precision, stack_of_matrices
from cotan._linalg.solving import Cholesky, Inverse, Solve, SolveTriangular, System, identity_like
from cotan._ops.checks import broadcast_shapes, conform
from cotan._ops.elementwise import cast, promote
from cotan._ops.movement import broadcast_to, reshape, transpose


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


def solved(op: System, matrix: object, right: object, square: bool = True) -> Tensor:
    a, given = promote(matrix, right)
    a, dtype = in_working_precision(a, op.name, square)
    b = right_side(a, cast(given, a.dtype), op.name)
    stack = broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]], op.name)
    a = broadcast_to(a, stack[len(stack) + 2 - a.ndim :] + shape_of(a)[-2:])
    x = op.with_shared_matrix(a, broadcast_to(b, stack + shape_of(b)[-2:]))
    return in_storage_precision(reshape(x, shape_of(x)[:-1]) if given.ndim == 1 else x, dtype)


def solve(x1: Any, x2: Any, /, *, errors: Errors = "raise") -> Tensor:
    """`x` with `x1 @ x = x2`, where `x2` is one vector, or matrices. A singular matrix raises `LinAlgError`."""
    return solved(Solve(lenient=is_lenient(errors, "solve")), x1, x2)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, *, errors: Errors = "raise"
) -> Tensor:
    """`solve` that reads one triangle of `a`, as in SciPy. `trans` 1 or "T" transposes it; 2 or "C" conjugates too."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"solve_triangular: trans cannot be {trans!r}", hint='use "N", "T" or "C"')
    if trans not in (0, "N"):
        a = stack_of_matrices(a, "solve_triangular")
        a, lower = swapped(a) if trans in (1, "T") else hermitian(a), not lower
    op = SolveTriangular(bool(lower), bool(unit_diagonal), lenient=is_lenient(errors, "solve_triangular"))
    return solved(op, a, b)


def cholesky(x: Any, /, *, upper: bool = False, errors: Errors = "raise") -> Tensor:
    """The triangular factor of a positive definite matrix, of which only that same triangle is read."""
    a, dtype = in_working_precision(x, "cholesky")
    op = Cholesky(is_lenient(errors, "cholesky"))
    return in_storage_precision(swapped(op(swapped(a))) if upper else op(a), dtype)


def inv(x: Any, /, *, errors: Errors = "raise") -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError`."""
    a, dtype = in_working_precision(x, "inv")
    return in_storage_precision(Inverse(is_lenient(errors, "inv"))(a), dtype)


def det(x: Any, /) -> Tensor:
    """The determinant. Its gradient is right at singular matrices too."""
    a, dtype = in_working_precision(x, "det")
    return in_storage_precision(Det()(a), dtype)


def slogdet(x: Any, /, *, errors: Errors = "raise") -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    a, dtype = in_working_precision(x, "slogdet")
    results = apply(Slogdet(is_lenient(errors, "slogdet")), [a])
    return SlogdetResult(*(in_storage_precision(result, dtype) for result in results))


def matrix_power(x: Any, n: int, /) -> Tensor:
    """`x @ x @ ...` with `n` factors, by squaring. A negative `n` inverts."""
    a, n = stack_of_matrices(x, "matrix_power", square=True), operator.index(n)
    if n == 0:
        return tensor(identity_like(a))
    result = base = inv(inexact(a)) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = product(result, result, base) if bit == "1" else product(result, result)
    return result


def tensorsolve(a: Any, b: Any, axes: Axes = None) -> Tensor:
    """`x` with `tensordot(a, x, x.ndim) = b`, after `axes` of `a` have been moved to the end."""
    a, b = tensor(a), tensor(b)
    last = () if axes is None else some_axes(axes, a, "tensorsolve")
    a = transpose(a, [*(axis for axis in range(a.ndim) if axis not in last), *last])
    return reshape(solve(_as_square(a, b.ndim, "tensorsolve"), flattened(b)), shape_of(a)[b.ndim :])


def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    a = tensor(a)
    if ind <= 0:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}")
    return reshape(inv(_as_square(a, ind, "tensorinv")), shape_of(a)[ind:] + shape_of(a)[:ind])


def _as_square(a: Tensor, count: int, context: str) -> Tensor:
    matrix = reshape(a, map(sizes.product, (shape_of(a)[:count], shape_of(a)[count:])))
    return stack_of_matrices(matrix, f"{context} of {show_shape(shape_of(a))}", square=True)


def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """A product of matrices, bracketed so as to take the least work. The first and last may be vectors."""
    factors = [tensor(x) for x in arrays]
    if len(factors) < 2:
        raise ArgumentError("multi_dot: takes at least two arrays")
    if len(factors) == 2:
        return dot(*factors)
    shapes = [shape_of(x) for x in factors]
    if {len(shapes[0]), len(shapes[-1])} - {1, 2} or any(len(shape) != 2 for shape in shapes[1:-1]):
        raise MatrixShapeError(f"multi_dot: {', '.join(map(show_shape, shapes))} are not all matrices", "use einsum")
    height, width = shapes[0][0] if len(shapes[0]) == 2 else 1, shapes[-1][1] if len(shapes[-1]) == 2 else 1
    sides = [height, *(shape[0] for shape in shapes[1:]), width]
    # For the factors from i to j: the least number of multiplications, and the last factor of its left part.
    best = {(i, i): (0, i) for i in range(len(factors))}
    for i, j in sorted(itertools.combinations(range(len(factors)), 2), key=lambda pair: pair[1] - pair[0]):
        best[i, j] = min(
            (best[i, k][0] + best[k + 1, j][0] + sizes.estimate(sides[i] * sides[k + 1] * sides[j + 1]), k)
            for k in range(i, j)
        )

    def bracketed(i: int, j: int) -> Tensor:
        return factors[i] if i == j else dot(bracketed(i, best[i, j][1]), bracketed(best[i, j][1] + 1, j))

    return bracketed(0, len(factors) - 1)
