"""The ops that stand for the back end's own factorisations of one real matrix. Only the compiler forms them."""

import math
from collections.abc import Sequence

import numpy as np

from cotan._compiler.program import THREADS
from cotan._core.primitive import Lowered, Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import Transpose, zeros
from cotan._ops.reduction import reduce
from cotan._statements.tree import Buffer, Routine

_PANEL = 64  # columns of the right side in one task
_BLOCK = 48  # rows of the triangles that LAPACK's general solver is given


def scratch_for(tasks: Size, room: Size) -> Buffer:
    """So many doubles for each thread that may run a routine's tasks."""
    return Buffer(TensorType((1 if tasks == 1 else THREADS.poly, room), FLOAT64))


def substitute_in_place(a: np.ndarray, x: np.ndarray, lower: bool, unit_diagonal: bool) -> None:
    """NumPy has no triangular solver. This goes by halves, so that nearly all the work is matrix products."""
    n = a.shape[-1]
    if n > _BLOCK:
        top, bottom = slice(n // 2), slice(n // 2, n)
        first, second = (top, bottom) if lower else (bottom, top)
        substitute_in_place(a[..., first, first], x[..., first, :], lower, unit_diagonal)
        x[..., second, :] -= a[..., second, first] @ x[..., first, :]
        substitute_in_place(a[..., second, second], x[..., second, :], lower, unit_diagonal)
        return
    # Elimination leaves an upper triangle as it is, so the general solver just substitutes.
    if lower:
        a, x = a[..., ::-1, ::-1], x[..., ::-1, :]
    x[...] = np.linalg.solve(np.triu(a, 1) + np.eye(n, dtype=a.dtype) if unit_diagonal else np.triu(a), x)


@define_op
class Substitute(Primitive):
    """`x` with `t @ x = b`, where `t` is a triangle of `a`, or of its transpose."""

    is_lower: bool
    transposed: bool
    unit_diagonal: bool

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return b

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        t, x = a.T if self.transposed else a, b.copy()
        if not self.unit_diagonal and not t.diagonal().all():
            return np.full_like(b, np.nan)
        substitute_in_place(t, x, self.is_lower, self.unit_diagonal)
        return x

    def lower(self, outputs: Sequence[Buffer], a: Buffer, b: Buffer) -> Lowered:
        n, m = b.shape
        numbers = n, m, _PANEL, int(self.is_lower), int(self.transposed), int(self.unit_diagonal)
        return [Routine("substitute", [a, b], [*outputs], numbers, sizes.ceildiv(m, _PANEL), n * n * m // 2)]


def substitute(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    node = a._data.node
    transposed = node is not None and node.op == Transpose((1, 0))
    return Substitute(lower, transposed, unit_diagonal)(Tensor(node.inputs[0]) if transposed else a, b)


@define_op
class UpperFactor(Primitive):
    """Cholesky's, in the upper triangle alone. A pivot that is not positive leaves 0 on the diagonal."""

    def infer(self, a: TensorType) -> TensorType:
        return a

    def reference(self, a: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(a, upper=True)
        except np.linalg.LinAlgError:
            return np.zeros_like(a)

    def lower(self, outputs: Sequence[Buffer], a: Buffer) -> Lowered:
        return [Routine("cholesky", [a], [*outputs], a.shape[:1], 1, a.size * a.shape[0] // 6)]


def factorise(a: np.ndarray) -> list[np.ndarray]:
    """What `Lu` gives, for a stack of matrices of any shape."""
    *stack, m, n = a.shape
    a = a.reshape(math.prod(stack), m, n).copy()
    items, pivots = np.arange(len(a)), np.empty((len(a), min(m, n)), INT64)
    origins = np.tile(np.arange(m, dtype=INT64), (len(a), 1))
    with np.errstate(all="ignore"):
        for k in range(min(m, n)):
            best = pivots[:, k] = k + np.argmax(abs(a[:, k:, k].real) + abs(a[:, k:, k].imag), 1)
            for x in (a, origins):
                x[items, best], x[:, k] = x[:, k].copy(), x[items, best]
            a[:, k + 1 :, k] /= np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None]
            a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k, k + 1 :]
    return [x.reshape(*stack, *x.shape[1:]) for x in (a, pivots, origins)]


@define_op
class Lu(Primitive):
    """Both triangles in one matrix, the row that each step exchanged, and the row of `a` that each row came from."""

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return a, TensorType(a.shape[:1], INT64), TensorType(a.shape[:1], INT64)

    def reference(self, a: np.ndarray) -> list[np.ndarray]:
        return factorise(a)

    def lower(self, outputs: Sequence[Buffer], a: Buffer) -> Lowered:
        return [Routine("lu", [a], [*outputs], a.shape[:1], 1, a.size * a.shape[0] // 3)]


class Elimination:
    """A solve, its adjoint and a determinant share one factorisation once the compiler merges equal ops."""

    def __init__(self, a: Tensor) -> None:
        self.factors, pivots, self.origins = apply(Lu(), [a])
        exchanges = reduce("add", cast(pivots != iota(shape_of(a)[0]), INT64))
        self.parity = cast(1 - 2 * (exchanges & 1), a.dtype)

    def solve(self, b: Tensor) -> Tensor:
        y = Substitute(is_lower=True, transposed=False, unit_diagonal=True)(self.factors, Gather(0)(b, self.origins))
        return Substitute(is_lower=False, transposed=False, unit_diagonal=False)(self.factors, y)

    def solve_transposed(self, b: Tensor) -> Tensor:
        y = Substitute(is_lower=True, transposed=True, unit_diagonal=False)(self.factors, b)
        y = Substitute(is_lower=False, transposed=True, unit_diagonal=True)(self.factors, y)
        return Scatter(0, None)(zeros(type_of(b)), y, self.origins)
