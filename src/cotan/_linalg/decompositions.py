"""Public functions that rest on eigenvalues, singular values or QR."""

from typing import Any, NamedTuple

import numpy as np

from cotan._array.arguments import tensor
from cotan._array.products import matmul
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, DType
from cotan._ir.errors import ArgumentError
from cotan._linalg.eigen import Eig, Eigh
from cotan._linalg.failures import Errors, is_lenient
from cotan._linalg.matrices import as_column, from_lower, hermitian
from cotan._linalg.operands import in_storage_precision, in_working_precision
from cotan._linalg.qr import Qr
from cotan._linalg.singular import Pinv, Svd
from cotan._linalg.systems import right_side
from cotan._ops.checks import measure
from cotan._ops.creation import size_value
from cotan._ops.elementwise import cast, convert, promote, real_dtype, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import real
from cotan._ops.movement import StopGradient, broadcast_to, reshape, slice_axis
from cotan._ops.reduction import reduce


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _symmetric(x: object, triangle: str, vectors: bool, errors: Errors, context: str) -> list[Tensor]:
    if triangle not in ("L", "U", "l", "u"):
        raise ArgumentError(f"{context}: UPLO cannot be {triangle!r}", hint='use "L" or "U"')
    a, dtype = in_working_precision(x, context)
    results = apply(Eigh(vectors, is_lenient(errors, context)), [a if triangle in "Ll" else hermitian(a)])
    return [in_storage_precision(y, dtype) for y in results]


def eigh(x: Any, /, UPLO: str = "L", *, errors: Errors = "raise") -> EighResult:
    """The ascending eigenvalues, and the eigenvectors as columns, of the Hermitian matrix in one triangle of `x`."""
    return EighResult(*_symmetric(x, UPLO, True, errors, "eigh"))


def eigvalsh(x: Any, /, UPLO: str = "L", *, errors: Errors = "raise") -> Tensor:
    """The ascending eigenvalues of the Hermitian matrix in one triangle of `x`."""
    return _symmetric(x, UPLO, False, errors, "eigvalsh")[0]


def eig(x: Any, /, *, errors: Errors = "raise") -> EigResult:
    """The eigenvalues, and the eigenvectors as columns, of any square matrix. Both are always complex."""
    return EigResult(*apply(Eig(is_lenient(errors, "eig")), [in_working_precision(x, "eig")[0]]))


def eigvals(x: Any, /, *, errors: Errors = "raise") -> Tensor:
    """The eigenvalues of any square matrix, always as complex numbers."""
    return eig(x, errors=errors).eigenvalues


def _any_matrices(x: object, is_hermitian: bool, context: str) -> tuple[Tensor, DType]:
    """As in NumPy, of a matrix that is said to be Hermitian only the lower triangle is read."""
    a, dtype = in_working_precision(x, context, square=is_hermitian)
    return from_lower(a) if is_hermitian else a, dtype


def svd(
    x: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False, *, errors: Errors = "raise"
) -> Any:
    """`U, S, Vh` with `x = (U * S) @ Vh` over the first `min(m, n)` vectors. Without `compute_uv`, just `S`."""
    a, dtype = _any_matrices(x, hermitian, "svd")
    op = Svd("values" if not compute_uv else "full" if full_matrices else "reduced", is_lenient(errors, "svd"))
    results = [in_storage_precision(y, dtype) for y in apply(op, [a])]
    return SVDResult(*results) if compute_uv else results[0]


def svdvals(x: Any, /, *, errors: Errors = "raise") -> Tensor:
    """The singular values, largest first."""
    a, dtype = in_working_precision(x, "svdvals", square=False)
    return in_storage_precision(Svd("values", is_lenient(errors, "svdvals"))(a), dtype)


def qr(x: Any, /, mode: str = "reduced", *, errors: Errors = "raise") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `x = Q @ R`. `mode` is "reduced", "complete" or "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"qr: mode cannot be {mode!r}", hint='use "reduced", "complete" or "r"')
    a, dtype = in_working_precision(x, "qr", square=False)
    op = Qr(mode == "complete", is_lenient(errors, "qr"))
    result = QRResult(*(in_storage_precision(y, dtype) for y in apply(op, [a])))
    return result.R if mode == "r" else result


def _cutoff(a: Tensor, given: object) -> Tensor:
    """The share of the largest singular value up to which one counts as zero."""
    dtype = real_dtype(a.dtype)
    if given is None:
        return cast(size_value(sizes.maximum(*shape_of(a)[-2:])), dtype) * float(np.finfo(dtype).eps)
    return StopGradient()(convert(given, dtype))


def _rank(values: Tensor, cutoff: Tensor, relative: bool = True) -> Tensor:
    largest = slice_axis(values, values.ndim - 1, 0, sizes.minimum(shape_of(values)[-1], 1))
    above = values > (as_column(cutoff) * largest if relative else as_column(cutoff))
    return reduce("add", cast(above, INT64), [above.ndim - 1])


def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest. By default `rtol` is `max(m, n) * eps`."""
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank: takes tol or rtol, not both")
    if (x := tensor(x)).ndim < 2:
        return cast(reduce("maximum", x != 0), INT64)
    a, _ = _any_matrices(x, hermitian, "matrix_rank")
    return _rank(Svd("values")(StopGradient()(a)), _cutoff(a, rtol if tol is None else tol), relative=tol is None)


def _pseudo_inverse(a: Tensor, cutoff: Tensor, lenient: bool) -> Tensor:
    return Pinv(lenient)(a, broadcast_to(cutoff, shape_of(a)[:-2]))


def pinv(
    x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None, errors: Errors = "raise"
) -> Tensor:
    """The pseudo-inverse. It drops singular values up to `rtol` (or `max(m, n) * eps`) times the largest."""
    if rcond is not None and rtol is not None:
        raise ArgumentError("pinv: rcond and rtol mean the same; give one of them")
    a, dtype = _any_matrices(x, hermitian, "pinv")
    cutoff = _cutoff(a, rtol if rcond is None else rcond)
    return in_storage_precision(_pseudo_inverse(a, cutoff, is_lenient(errors, "pinv")), dtype)


def lstsq(a: Any, b: Any, rcond: Any = None, *, errors: Errors = "raise") -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The least-squares solution of least norm, the sums of squared residuals, the rank and the singular values.

    As in NumPy, a single matrix has no residuals unless it is taller than wide and of full rank.
    """
    a, given = promote(a, b)
    a, dtype = in_working_precision(a, "lstsq", square=False)
    b, (m, n) = right_side(a, cast(given, a.dtype), "lstsq"), shape_of(a)[-2:]
    cutoff, lenient = _cutoff(a, rcond), is_lenient(errors, "lstsq")
    cutoff = where(cutoff < 0, float(np.finfo(a.dtype).eps), cutoff)
    x, values = matmul(_pseudo_inverse(a, cutoff, lenient), b), Svd("values", lenient)(a)
    misfit, rank = b - matmul(a, x), _rank(StopGradient()(values), cutoff)
    residuals = reduce("add", real(misfit * conjugate(misfit)), [misfit.ndim - 2])
    if residuals.ndim == 1:
        count = shape_of(b)[-1]
        determined = (rank == size_value(n)) & (size_value(m) > size_value(n))
        residuals = slice_axis(residuals, 0, 0, measure(cast(determined, INT64) * size_value(count)))
    x = reshape(x, shape_of(x)[:-1]) if given.ndim == 1 else x
    x, residuals, values = (in_storage_precision(y, dtype) for y in (x, residuals, values))
    return x, residuals, rank, values
