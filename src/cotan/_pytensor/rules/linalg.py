"""Products, factorisations and solves. An unfit matrix gives NaN, so that a sampler rejects the point."""

import math
from collections.abc import Callable
from typing import Any

from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.tensor import Tensor
from cotan._pytensor import values
from cotan._pytensor.rules.python import in_python
from cotan._pytensor.table import rule
from cotan._pytensor.values import tensor


def _on_floats(*names: str) -> Callable[[Callable[..., Any]], None]:
    """A rule that takes the op, and tensors of the dtype that the inputs and the first result promote to."""

    def register(function: Callable[..., Any]) -> None:
        def translate(node: Apply, *inputs: Any) -> Any:
            dtype = ct.result_type(*[x.dtype for x in node.inputs], node.outputs[0].dtype)
            results = function(node.op, *[tensor(x, dtype) for x in inputs])
            return list(results) if isinstance(results, tuple) else results

        rule(*names)(translate)

    return register


@_on_floats("Dot", "BatchedDot")
def _dot(op: Any, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@_on_floats("Cholesky")
def _cholesky(op: Any, a: Tensor) -> Tensor:
    return ct.scipy.linalg.cholesky(a, lower=op.lower, errors="nan")


@_on_floats("SolveTriangular")
def _solve_triangular(op: Any, a: Tensor, b: Tensor) -> Tensor:
    return ct.scipy.linalg.solve_triangular(a, b, lower=op.lower, unit_diagonal=op.unit_diagonal, errors="nan")


@_on_floats("CholeskySolve")
def _solve_factored(op: Any, factor: Tensor, b: Tensor) -> Tensor:
    lower = factor if op.lower else ct.conj(factor.T)
    half = ct.scipy.linalg.solve_triangular(lower, b, lower=True, errors="nan")
    return ct.scipy.linalg.solve_triangular(lower, half, trans="C", lower=True, errors="nan")


@_on_floats("Solve")
def _solve(op: Any, a: Tensor, b: Tensor) -> Tensor:
    if op.assume_a != "tridiagonal":
        return ct.scipy.linalg.solve(a, b, lower=op.lower, assume_a=op.assume_a, errors="nan")
    bands = [ct.pad(ct.diagonal(a, 1), (1, 0)), ct.diagonal(a), ct.pad(ct.diagonal(a, -1), (0, 1))]
    return ct.scipy.linalg.solve_banded((1, 1), ct.stack(bands), b, errors="nan")


@_on_floats("MatrixInverse")
def _inverse(op: Any, a: Tensor) -> Tensor:
    return ct.linalg.inv(a, errors="nan")


@_on_floats("MatrixPinv")
def _pseudo_inverse(op: Any, a: Tensor) -> Tensor:
    a = ct.tril(a) + ct.conj(ct.tril(a, k=-1).T) if op.hermitian else a
    return ct.linalg.pinv(a, hermitian=op.hermitian, errors="nan")


@_on_floats("TensorInv")
def _tensor_inverse(op: Any, a: Tensor) -> Tensor:
    matrix = ct.reshape(a, (math.prod(a.shape[op.ind :]), -1))
    return ct.reshape(ct.linalg.inv(matrix, errors="nan"), a.shape[op.ind :] + a.shape[: op.ind])


@_on_floats("TensorSolve")
def _tensor_solve(op: Any, a: Tensor, b: Tensor) -> Tensor:
    last = op.axes or ()
    a = ct.moveaxis(a, last, tuple(range(-len(last), 0)))
    solution = ct.linalg.solve(ct.reshape(a, (b.size, -1)), ct.ravel(b), errors="nan")
    return ct.reshape(solution, a.shape[b.ndim :])


@_on_floats("Det")
def _determinant(op: Any, a: Tensor) -> Tensor:
    return ct.linalg.det(a)


@_on_floats("SLogDet")
def _signed_log_determinant(op: Any, a: Tensor) -> Any:
    return ct.linalg.slogdet(a, errors="nan")


@_on_floats("pymc.LogDet")
def _log_determinant(op: Any, a: Tensor) -> Tensor:
    return ct.linalg.slogdet(a, errors="nan")[1]


@rule("pymc.PosDefMatrix")
def _is_positive_definite(node: Apply, a: Any) -> Tensor:
    return ~ct.any(ct.isnan(ct.linalg.cholesky(tensor(a), errors="nan")), (-2, -1))


@rule("Eig")
def _eig(node: Apply, a: Any) -> list[Tensor]:
    return list(ct.linalg.eig(tensor(a), errors="nan"))


@_on_floats("Eigh", "Eigvalsh")
def _eigh(op: Any, a: Tensor, b: Tensor | None = None) -> Any:
    lower = op.lower if hasattr(op, "lower") else op.UPLO == "L"
    return ct.scipy.linalg.eigh(a, b, lower=lower, eigvals_only=type(op).__name__ == "Eigvalsh", errors="nan")


@_on_floats("EighGrad")
def _eigh_gradient(op: Any, a: Tensor, w: Tensor, v: Tensor, d_w: Tensor, d_v: Tensor) -> Tensor:
    inner = ct.where(ct.eye(w.shape[0], dtype=bool), d_w, (v.T @ d_v) / (w - w[:, None]))
    full = v @ inner @ v.T
    return ct.tril(full) + ct.triu(full, k=1).T if op.UPLO == "L" else ct.triu(full) + ct.tril(full, k=-1).T


@_on_floats("SVD")
def _svd(op: Any, a: Tensor) -> Any:
    return ct.linalg.svd(a, full_matrices=op.full_matrices, compute_uv=op.compute_uv, errors="nan")


@rule("QR")
def _qr(node: Apply, a: Any) -> list[Any]:
    if node.op.pivoting or node.op.mode == "raw":
        return in_python(node, a)
    return list(ct.scipy.linalg.qr(tensor(a, node.outputs[0].dtype), mode=node.op.mode, check_finite=False))


@rule("LU")
def _lu(node: Apply, a: Any) -> list[Tensor]:
    op, x = node.op, tensor(a, node.outputs[-1].dtype)
    return list(ct.scipy.linalg.lu(x, permute_l=op.permute_l, p_indices=op.p_indices, check_finite=False))


@_on_floats("LUFactor")
def _lu_factor(op: Any, a: Tensor) -> Any:
    factors, pivots = ct.scipy.linalg.lu_factor(a, check_finite=False)
    return ct.where(ct.any(ct.diagonal(factors) == 0), ct.nan, factors), pivots


@rule("PivotToPermutations")
def _permutation(node: Apply, value: Any) -> Tensor:
    pivots = tensor(value)

    def swap(at: Tensor, order: Tensor) -> Tensor:
        return order.at[at].set(order[pivots[at]]).at[pivots[at]].set(order[at])

    order = ct.fori_loop(0, pivots.shape[0], swap, ct.arange(pivots.shape[0]))
    return order if node.op.inverse else ct.argsort(order)


@_on_floats("Expm")
def _exponential(op: Any, a: Tensor) -> Tensor:
    return ct.linalg.expm(a)


@_on_floats("BlockDiagonal")
def _block_diagonal(op: Any, *blocks: Tensor) -> Tensor:
    return ct.scipy.linalg.block_diag(*blocks)


@rule("Convolve1d", "Convolve2d", shaping=slice(2, None))
def _convolve(node: Apply, first: Any, second: Any, is_full: Any) -> Any:
    if not values.is_known(is_full):
        return in_python(node, first, second, is_full)
    x, y = (tensor(x, node.outputs[0].dtype) for x in (first, second))
    if x.ndim == 1:
        return ct.convolve(x, y, mode="full" if is_full else "valid")
    if not is_full and not all(a >= b for a, b in zip(x.shape, y.shape)):
        x, y = y, x
    padding = [(n - 1, n - 1) for n in y.shape] if is_full else 0
    return ct.nn.conv(x[None, None], y[None, None, ::-1, ::-1], padding=padding)[0, 0]


@rule("RFFTOp", "IRFFTOp", shaping=slice(1, None))
def _fourier(node: Apply, value: Any, lengths: Any) -> Tensor:
    """Real and imaginary parts are on a last axis, and the inverse is not divided by the length."""
    x, shape = tensor(value), values.dims(lengths)
    axes = tuple(range(-len(shape), 0))
    if type(node.op).__name__ == "IRFFTOp":
        return ct.fft.irfftn(x[..., 0] + 1j * x[..., 1], s=shape, axes=axes, norm="forward")
    spectrum = ct.fft.rfftn(x, s=shape, axes=axes)
    return ct.stack([spectrum.real, spectrum.imag], axis=-1)
