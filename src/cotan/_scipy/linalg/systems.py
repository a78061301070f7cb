"""Solving, with or without a factorisation that is kept."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._array.arguments import tensor
from cotan._core.dim import decide_equal
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64, INT32, INT64
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import show_shape
from cotan._linalg import systems
from cotan._linalg.banded import SolveBanded, band_from_diagonals
from cotan._linalg.failures import Errors, is_lenient
from cotan._linalg.lu import LuFactor, RowOrigins, permuted_rows, restored_rows, unit_lower, upper
from cotan._linalg.matrices import as_column, as_row, from_lower, hermitian, keep, per_matrix_factor, swapped, triangle
from cotan._linalg.operands import in_storage_precision, in_working_precision, stack_of_matrices
from cotan._linalg.solving import Solve, identity_like
from cotan._ops.checks import Assert, broadcast_shapes, conform
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, promote, real_dtype, where
from cotan._ops.movement import broadcast_to, reshape
from cotan._ops.reduction import reduce
from cotan._scipy.linalg.checks import finite

_SYNONYMS = {"gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite"}


def _assumed(a: Tensor, structure: str | None, lower: bool, context: str) -> Tensor:
    """The whole matrix that the part of `a` which SciPy reads stands for."""
    structure = _SYNONYMS.get(structure or "gen", structure)
    if structure in ("general", "banded"):
        return a
    if structure in ("diagonal", "tridiagonal"):
        reach = int(structure == "tridiagonal")
        return keep(a, lambda i, j: (i - j <= reach) & (j - i <= reach))
    if structure in ("lower triangular", "upper triangular"):
        return triangle(a, structure.startswith("lower"))
    if structure == "symmetric":
        return keep(a, lambda i, j: i >= j if lower else i <= j, swapped(a))
    if structure in ("hermitian", "positive definite"):
        return from_lower(a if lower else hermitian(a))
    raise ArgumentError(f"{context}: assume_a cannot be {structure!r}", hint='use "gen", "sym", "her" or "pos"')


def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: str | None = None, transposed: bool = False, *, errors: Errors = "raise",
) -> Tensor:  # fmt: skip
    """`x` with `a @ x = b`. `assume_a` says which part of `a` is read, and "pos" solves by Cholesky's factor."""
    a, b = (finite(x, check_finite, "solve", errors) for x in (a, b))
    a = _assumed(stack_of_matrices(a, "solve", square=True), assume_a, lower, "solve")
    if assume_a in ("pos", "positive definite"):
        factor = systems.cholesky(promote(swapped(a) if transposed else a, b)[0], errors=errors)
        return cho_solve((factor, True), b, check_finite=False)
    return systems.solved(Solve(bool(transposed), is_lenient(errors, "solve")), a, b)


def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False,
    errors: Errors = "raise",
) -> Tensor:  # fmt: skip
    """The inverse, with the options of `solve`."""
    a = stack_of_matrices(finite(a, check_finite, "inv", errors), "inv", square=True)
    if assume_a in ("pos", "positive definite"):
        return solve(a, identity_like(a), lower, check_finite=False, assume_a=assume_a, errors=errors)
    return systems.inv(_assumed(a, assume_a, lower, "inv"), errors=errors)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The determinant, in double precision as SciPy's is."""
    result = systems.det(finite(a, check_finite, "det"))
    return cast(result, np.result_type(result.dtype, FLOAT64))


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, *, errors: Errors = "raise",
) -> Tensor:  # fmt: skip
    """`solve` that reads one triangle of `a`. `trans` 1 or "T" transposes it; 2 or "C" conjugates too."""
    a, b = (finite(x, check_finite, "solve_triangular", errors) for x in (a, b))
    return systems.solve_triangular(a, b, trans, lower, unit_diagonal, errors=errors)


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, errors: Errors = "raise"
) -> Tensor:
    """The upper factor of a positive definite matrix, or the `lower` one. Only that same triangle is read."""
    return systems.cholesky(finite(a, check_finite, "cholesky", errors), upper=not lower, errors=errors)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, errors: Errors = "raise"
) -> tuple[Tensor, bool]:
    """What `cho_solve` takes. The other triangle, which SciPy leaves undefined, is 0."""
    return cholesky(a, lower, check_finite=check_finite, errors=errors), lower


def _through_triangles(a: Tensor, b: Tensor, steps: Sequence[dict[str, Any]], context: str) -> Tensor:
    """Solve with triangles of `a` in turn. As in SciPy, a zero on the diagonal is no error."""
    x = systems.right_side(a, b, context)
    for options in steps:
        x = systems.solve_triangular(a, x, **options, errors="nan")
    return x


def _like(x: Tensor, b: Tensor) -> Tensor:
    return reshape(x, shape_of(x)[:-1]) if b.ndim == 1 else x


def cho_solve(c_and_lower: tuple[Any, Any], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Tensor:
    """`x` with `a @ x = b`, from `cho_factor(a)`."""
    c, lower = c_and_lower
    c, b = (finite(x, check_finite, "cho_solve") for x in (c, b))
    c = stack_of_matrices(c, "cho_solve", square=True)
    if isinstance(lower, bool | int):
        factor = c if lower else hermitian(c)
    else:  # it has been through `jit` or `vmap`, or is SciPy's for a stack
        factor = where(per_matrix_factor(tensor(lower)), c, hermitian(c))
    steps: list[dict[str, Any]] = [{"lower": True}, {"lower": True, "trans": "C"}]
    return _like(_through_triangles(factor, b, steps, "cho_solve"), b)


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the row that each step exchanged with its own. A singular matrix is no error."""
    a, dtype = in_working_precision(finite(a, check_finite, "lu_factor"), "lu_factor", square=False)
    factors, pivots, _ = apply(LuFactor(), [a])
    return in_storage_precision(factors, dtype), cast(pivots, INT32)


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """`x` with `a @ x = b`, from `lu_factor(a)`. `trans` 1 transposes `a`; 2 conjugates too. NaN if it is singular."""
    factors, pivots = lu_and_piv
    factors, b = stack_of_matrices(factors, "lu_solve", square=True), finite(b, check_finite, "lu_solve")
    if trans not in (0, 1, 2):
        raise ArgumentError(f"lu_solve: trans cannot be {trans!r}", hint="use 0, 1 or 2")
    x = systems.right_side(factors, b, "lu_solve")
    stack = broadcast_shapes([shape_of(factors)[:-2], shape_of(x)[:-2]], "lu_solve")
    x = broadcast_to(x, stack + shape_of(x)[-2:])
    origins = broadcast_to(RowOrigins()(_checked_pivots(tensor(pivots), factors)), shape_of(x)[:-1])
    steps: list[dict[str, Any]] = [{"lower": True, "unit_diagonal": True, "trans": trans}, {"trans": trans}]
    if trans:
        return _like(restored_rows(_through_triangles(factors, x, steps[::-1], "lu_solve"), origins), b)
    return _like(_through_triangles(factors, permuted_rows(x, origins), steps, "lu_solve"), b)


def _checked_pivots(pivots: Tensor, factors: Tensor) -> Tensor:
    if pivots.dtype.kind not in "iu":
        raise DTypeError(f"lu_solve: the pivots must be integers, not {pivots.dtype}", "pass what lu_factor gave")
    pivots = conform(cast(pivots, INT64), shape_of(factors)[:-1], "lu_solve")
    inside = reduce("minimum", (pivots >= 0) & (pivots < size_value(shape_of(factors)[-1])))
    return Assert("index", "lu_solve: a pivot is no row of the matrix", "pass what lu_factor gave")(pivots, inside)


def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Tensor, ...]:
    """`p, l, u` with `a = p @ l @ u`, or `l[p] @ u` with `p_indices`. With `permute_l`, just `p @ l` and `u`."""
    a, dtype = in_working_precision(finite(a, check_finite, "lu"), "lu", square=False)
    factors, _, origins = apply(LuFactor(), [a])
    factors, rows = in_storage_precision(factors, dtype), iota(shape_of(a)[-2])
    if permute_l:
        return restored_rows(unit_lower(factors), origins), upper(factors)
    if p_indices:
        places = restored_rows(as_column(broadcast_to(rows, shape_of(origins))), origins)
        return cast(reshape(places, shape_of(origins)), INT32), unit_lower(factors), upper(factors)
    return cast(as_column(rows) == as_row(origins), real_dtype(dtype)), unit_lower(factors), upper(factors)


def solve_banded(
    l_and_u: tuple[int, int], ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, *, errors: Errors = "raise",
) -> Tensor:  # fmt: skip
    """`x` with `a @ x = b`, where `ab[u + i - j, j]` is `a[i, j]`, for `l` lower and `u` upper diagonals."""
    below, above = map(operator.index, l_and_u)
    ab, b = (finite(x, check_finite, "solve_banded", errors) for x in (ab, b))
    op, shape = SolveBanded(below, above, is_lenient(errors, "solve_banded")), shape_of(ab)
    if min(below, above) < 0 or ab.ndim < 2 or decide_equal(shape[-2], op.width) is False:
        message = f"solve_banded: {show_shape(shape)} does not hold {below} + 1 + {above} diagonals"
        raise ShapeError(message, hint="give it a row for each diagonal, the highest first")
    band = band_from_diagonals(conform(ab, (*shape[:-2], op.width, shape[-1]), "solve_banded"), below)
    return systems.solved(op, band, b, square=False)
