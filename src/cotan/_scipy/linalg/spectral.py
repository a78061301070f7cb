"""Decompositions, and the functions of matrices that rest on them."""

import math
from typing import Any, NoReturn

import numpy as np

from cotan._array.arguments import one_size, tensor
from cotan._array.products import matmul
from cotan._core.dim import as_dim, decide_nonnegative
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError, ShapeError, TraceError, UnsupportedError
from cotan._ir.graph import show_shape
from cotan._linalg import decompositions, exponential, norms, systems
from cotan._linalg.failures import Errors, is_lenient
from cotan._linalg.matrices import as_column, from_lower, hermitian, product
from cotan._linalg.operands import in_storage_precision, in_working_precision, stack_of_matrices
from cotan._linalg.roots import PolarFactor, SquareRoot
from cotan._ops.checks import Assert, conform, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, promote, where
from cotan._ops.functions import maximum, real, sqrt
from cotan._ops.movement import StopGradient, pad_axis
from cotan._ops.reduction import reduce
from cotan._scipy.linalg.checks import finite

_ONLY_HERMITIAN = "cotan has the root of a Hermitian matrix alone; if it should be one, pass (a + a.conj().mT) / 2"
_COMPLEX_ROOT = "its root is complex, so pass a complex matrix"


def _refuse(option: str, context: str, hint: str) -> NoReturn:
    raise UnsupportedError(f"{context}: {option} is not available", hint)


def _largest(a: Tensor) -> Tensor:
    return maximum(reduce("maximum", abs(a), [a.ndim - 2, a.ndim - 1]), 0)


def expm(A: Any) -> Tensor:
    """The matrix exponential."""
    return exponential.expm(A)


def sqrtm(A: Any, *, errors: Errors = "raise") -> Tensor:
    """The principal square root of a Hermitian matrix. A real one must have no negative eigenvalue."""
    a, dtype = in_working_precision(A, "sqrtm")
    fixed, lenient = StopGradient()(a), is_lenient(errors, "sqrtm")
    values, vectors = decompositions.eigh(0.5 * (fixed + hermitian(fixed)), errors=errors)
    rounding = _largest(fixed) * float(np.finfo(a.dtype).eps) ** (2 / 3)  # with room for that of earlier products
    is_negative = values < -as_column(rounding)
    flaws = [(_largest(fixed - hermitian(fixed)) > rounding, "unsupported", "is not Hermitian", _ONLY_HERMITIAN)]
    roots = sqrt(where(is_negative, -values, maximum(values, 0)))
    if a.dtype.kind == "c":
        roots = where(is_negative, 1j * roots, roots)
    else:
        flaws += [(reduce("maximum", is_negative, [a.ndim - 2]), "linalg", "has a negative eigenvalue", _COMPLEX_ROOT)]
    for is_flawed, error, problem, hint in flaws:
        if lenient:
            roots = where(as_column(is_flawed), math.nan, roots)
        else:
            message = f"sqrtm: a matrix of {shape_of(a)[-1]} rows {problem}"
            roots = Assert(error, message, hint)(roots, ~reduce("maximum", is_flawed))
    return in_storage_precision(SquareRoot()(a, roots, vectors), dtype)


def polar(a: Any, side: str = "right", *, errors: Errors = "raise") -> tuple[Tensor, Tensor]:
    """Orthonormal `u` and semi-definite `p` with `a = u @ p`, or `a = p @ u` for the side "left"."""
    if side not in ("right", "left"):
        raise ArgumentError(f"polar: side cannot be {side!r}", hint='use "right" or "left"')
    a, dtype = in_working_precision(finite(a, True, "polar", errors), "polar", square=False)
    if (is_tall := decide_nonnegative(shape_of(a)[-2] - shape_of(a)[-1])) is None:
        hint = "give its axes one name, or fixed sizes"
        raise TraceError(f"polar: cannot tell whether {show_shape(shape_of(a))} is tall or wide", hint)
    tall = a if is_tall else hermitian(a)
    *stack, _, n = shape_of(tall)
    left, s, right = decompositions.svd(StopGradient()(tall), full_matrices=False, errors=errors)
    parts = zip((left, cast(s, a.dtype), hermitian(right)), (shape_of(tall), (*stack, n), (*stack, n, n)))
    u = PolarFactor()(tall, *(conform(x, shape, "polar") for x, shape in parts))
    u = u if is_tall else hermitian(u)
    p = product(hermitian(u), a) if side == "right" else product(a, hermitian(u))
    return in_storage_precision(u, dtype), in_storage_precision(0.5 * (p + hermitian(p)), dtype)


def eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False, overwrite_a: bool = False,
    overwrite_b: bool = False, type: int = 1, check_finite: bool = True, subset_by_index: Any = None,
    subset_by_value: Any = None, driver: str | None = None, errors: Errors = "raise",
) -> Any:  # fmt: skip
    """Ascending `w` and `v` with `a @ v = b @ v * w`. For `type` 2 it is `a @ b @ v = v * w`, and for 3 `b @ a`."""
    if type not in (1, 2, 3) or (subset_by_index is not None and subset_by_value is not None):
        raise ArgumentError("eigh: takes a type of 1, 2 or 3, and at most one kind of subset")
    a = stack_of_matrices(finite(a, check_finite, "eigh", errors), "eigh", square=True)
    a = a if lower else hermitian(a)
    if b is not None:
        a, b = promote(a, stack_of_matrices(finite(b, check_finite, "eigh", errors), "eigh", square=True), 1.0)[:2]
        factor = systems.cholesky(b if lower else hermitian(b), errors=errors)

        def divided(x: Tensor, trans: str = "N") -> Tensor:
            return systems.solve_triangular(factor, x, trans, lower=True, errors=errors)

        a = from_lower(a)
        a = divided(hermitian(divided(a))) if type == 1 else matmul(matmul(hermitian(factor), a), factor)
    if eigvals_only:
        values = decompositions.eigvalsh(a, errors=errors)
        return tensor(values[..., _subset(values, subset_by_index, subset_by_value)])
    values, vectors = decompositions.eigh(a, errors=errors)
    chosen = _subset(values, subset_by_index, subset_by_value)
    values, vectors = tensor(values[..., chosen]), tensor(vectors[..., chosen])
    if b is not None:
        vectors = matmul(factor, vectors) if type == 3 else divided(vectors, "C")
    return values, vectors


def _subset(values: Tensor, by_index: Any, by_value: Any) -> Any:
    if by_value is not None:
        if values.ndim > 1:
            _refuse("subset_by_value for a stack", "eigh", "use subset_by_index")
        return (values > by_value[0]) & (values <= by_value[1])
    if by_index is None:
        return slice(None)
    first, last, n = *map(one_size, by_index), shape_of(values)[-1]
    for margin in (first, last - first, n - 1 - last):
        require_size(margin, f"eigh: the eigenvalues {first} to {last} are not among {{}}", n)
    return slice(as_dim(first), as_dim(last + 1))


def eigvalsh(
    a: Any, b: Any = None, *, lower: bool = True, overwrite_a: bool = False, overwrite_b: bool = False, type: int = 1,
    check_finite: bool = True, subset_by_index: Any = None, subset_by_value: Any = None, driver: str | None = None,
    errors: Errors = "raise",
) -> Tensor:  # fmt: skip
    """The eigenvalues of `eigh`."""
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    return eigh(a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite, errors=errors, **subset)


def eig(
    a: Any, b: Any = None, left: bool = False, right: bool = True, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, homogeneous_eigvals: bool = False,
) -> Any:  # fmt: skip
    """The eigenvalues and, with `right`, the eigenvectors of any square matrix. Both are always complex.

    `b`, `left` and `homogeneous_eigvals` raise `UnsupportedError`.
    """
    if b is not None or left or homogeneous_eigvals:
        _refuse("b, left or homogeneous_eigvals", "eig", "use eig(solve(b, a)), or eig(a.conj().mT) for left vectors")
    values, vectors = decompositions.eig(finite(a, check_finite, "eig"))
    return (values, vectors) if right else values


def eigvals(
    a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True, homogeneous_eigvals: bool = False
) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(a, b, right=False, check_finite=check_finite, homogeneous_eigvals=homogeneous_eigvals)


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True,
    lapack_driver: str = "gesdd", *, errors: Errors = "raise",
) -> Any:  # fmt: skip
    """`u, s, vh` with `a = (u * s) @ vh` over the first `min(m, n)` vectors. Without `compute_uv`, just `s`."""
    result = decompositions.svd(finite(a, check_finite, "svd", errors), full_matrices, compute_uv, errors=errors)
    return tuple(result) if compute_uv else result


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The singular values, largest first."""
    return decompositions.svdvals(finite(a, check_finite, "svdvals"))


def qr(
    a: Any, overwrite_a: bool = False, lwork: int | None = None, mode: str = "full", pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`q, r` for the modes "full" and "economic", and `(r,)` for "r".

    `pivoting` and the mode "raw" raise `UnsupportedError`.
    """
    if pivoting or mode == "raw":
        _refuse("pivoting" if pivoting else 'the mode "raw"', "qr", "svd reveals the rank")
    if mode not in ("full", "qr", "economic", "r"):
        raise ArgumentError(f"qr: mode cannot be {mode!r}", hint='use "full", "economic" or "r"')
    a = finite(a, check_finite, "qr")
    if mode == "r":
        r = decompositions.qr(a, "r")
        return (pad_axis(r, r.ndim - 2, 0, shape_of(a)[-2]),)
    return tuple(decompositions.qr(a, "reduced" if mode == "economic" else "complete"))


def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    """The pseudo-inverse. It drops singular values up to `atol` plus `rtol` times the largest."""
    a = finite(a, check_finite, "pinv")
    if atol is not None:
        values = decompositions.svdvals(StopGradient()(a))
        if rtol is None:
            rtol = cast(size_value(sizes.maximum(*shape_of(a)[-2:])), values.dtype) * float(np.finfo(values.dtype).eps)
        largest = reduce("maximum", values, [values.ndim - 1])
        rtol = rtol + atol / where(largest > 0, largest, 1)
    inverse = decompositions.pinv(a, rtol=rtol)
    return (inverse, decompositions.matrix_rank(a, rtol=rtol)) if return_rank else inverse


def pinvh(
    a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False, check_finite: bool = True
) -> Any:
    """`pinv` of the Hermitian matrix in one triangle."""
    a = stack_of_matrices(finite(a, check_finite, "pinvh"), "pinvh", square=True)
    whole = from_lower(a if lower else hermitian(a))
    return pinv(whole, atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


def lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: bool = False, overwrite_b: bool = False, check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """As `ct.linalg.lstsq`, with a default cutoff of `eps`.

    A tall matrix and one vector always give one residual, which is NaN if the rank is not full.
    """
    a, b = (finite(x, check_finite, "lstsq") for x in (a, b))
    x, residuals, rank, values = decompositions.lstsq(a, b, -1 if cond is None else cond)
    if (a.ndim, b.ndim) == (2, 1) and decide_nonnegative(shape_of(a)[0] - shape_of(a)[1] - 1):
        residuals = where(rank == size_value(shape_of(a)[1]), reduce("add", residuals), math.nan)
    return x, residuals, rank, values


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Tensor:
    """As `ct.linalg.norm`."""
    return norms.norm(finite(a, check_finite, "norm"), ord, axis, keepdims)


def null_space(
    A: Any, rcond: Any = None, *, overwrite_a: bool = False, check_finite: bool = True, lapack_driver: str = "gesdd"
) -> Tensor:
    """An orthonormal basis of the null space of one matrix, as columns. Their number depends on the data."""
    a = _one_matrix(finite(A, check_finite, "null_space"), "null_space")
    vectors = hermitian(decompositions.svd(a).Vh)
    return tensor(vectors[:, iota(shape_of(a)[1]) >= decompositions.matrix_rank(a, rtol=rcond)])


def orth(A: Any, rcond: Any = None) -> Tensor:
    """An orthonormal basis of the range of one matrix, as columns. Their number depends on the data."""
    a = _one_matrix(finite(A, True, "orth"), "orth")
    vectors = decompositions.svd(a, full_matrices=False).U
    return tensor(vectors[:, iota(shape_of(vectors)[1]) < decompositions.matrix_rank(a, rtol=rcond)])


def _one_matrix(a: Tensor, context: str) -> Tensor:
    if a.ndim != 2:
        raise ShapeError(f"{context}: takes one matrix, not {show_shape(shape_of(a))}", "call it for each")
    return a


def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """The unitary `r` that brings `A @ r` closest to `B`, and the sum of the singular values of `A.conj().mT @ B`."""
    a, b = (
        stack_of_matrices(finite(x, check_finite, "orthogonal_procrustes"), "orthogonal_procrustes") for x in (A, B)
    )
    rotation, stretch = polar(matmul(hermitian(a), conform(b, shape_of(a), "orthogonal_procrustes")))
    return rotation, real(norms.trace(stretch))
