"""The LU factorisation as a result of its own, in LAPACK's form."""

from collections.abc import Sequence

import numpy as np

from cotan._array.gathering import indices_along
from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._linalg import looped, routines, unrolled
from cotan._linalg.matrices import as_row, columns_of, keep, product, rows_of, swapped, triangle
from cotan._linalg.matrix_op import ANY_ROWS, INLINE_ROWS, TransposedTangent, each_matrix
from cotan._linalg.solving import SolveTriangular
from cotan._ops.creation import iota
from cotan._ops.elementwise import where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, pad_axis, reshape, slice_axis, zeros
from cotan._transforms.control.loop import run_loop

_EAGER_ROWS = 128  # above this many, compiling pays for a single call


def permuted_rows(a: Tensor, origins: Tensor) -> Tensor:
    return Gather(0)(a, *indices_along(shape_of(a)[:-1], origins, a.ndim - 2))


def restored_rows(a: Tensor, origins: Tensor) -> Tensor:
    """The inverse of `permuted_rows`."""
    indices = indices_along(shape_of(a)[:-1], origins, a.ndim - 2)
    return Scatter(0, None, unique=True)(zeros(type_of(a)), a, *indices)


def unit_lower(factors: Tensor) -> Tensor:
    """The lower factor, with its diagonal of ones."""
    left = columns_of(factors, 0, sizes.minimum(*shape_of(factors)[-2:]))
    return keep(triangle(left, lower=True), lambda i, j: i != j, 1)


def upper(factors: Tensor) -> Tensor:
    return triangle(rows_of(factors, 0, sizes.minimum(*shape_of(factors)[-2:])), lower=False)


@define_op
class LuFactor(TransposedTangent):
    """Both triangles in one matrix, the row that each step exchanged, and the row of `a` that each row came from."""

    inline_rows, routine_rows = INLINE_ROWS, ANY_ROWS  # NumPy does not offer LAPACK's
    can_fail = False

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        *stack, m, n = self.check(a, square=False).shape
        return a, TensorType((*stack, sizes.minimum(m, n)), INT64), TensorType((*stack, m), INT64)

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return routines.factorise(a)

    def runs_compiled(self, a: np.ndarray) -> bool:
        return min(a.shape[-2:]) > _EAGER_ROWS

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False], True

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        # With square leading parts, `inv(l) @ da @ inv(u)` is `inv(l) @ dl` below its diagonal, and the rest is u's.
        factors, _, origins = at.outputs
        (m, n), moved = shape_of(da)[-2:], permuted_rows(da, origins)
        k = sizes.minimum(m, n)
        corner = columns_of(rows_of(factors, 0, k), 0, k)

        def over_upper(x: Tensor) -> Tensor:
            return swapped(SolveTriangular(is_lower=True, lenient=True)(swapped(corner), swapped(x)))

        inner = SolveTriangular(is_lower=True, unit_diagonal=True)(corner, rows_of(moved, 0, k))
        below = triangle(over_upper(columns_of(inner, 0, k)), lower=True, strict=True)
        du = triangle(inner - product(below, upper(factors)), lower=False)
        dl = over_upper(columns_of(moved, 0, k) - product(unit_lower(factors), columns_of(du, 0, k)))
        packed = keep(pad_axis(dl, da.ndim - 1, 0, n), lambda i, j: i > j, pad_axis(du, da.ndim - 2, 0, m))
        return [packed, None, None]

    def is_inline(self, a: Tensor) -> bool:
        return shape_of(a)[-2] == shape_of(a)[-1] and super().is_inline(a)

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        return unrolled.lu(a)

    def by_routines(self, a: Tensor) -> Sequence[Tensor]:
        return apply(routines.Lu(), [a]) if shape_of(a)[0] == shape_of(a)[1] else looped.lu(a)

    def by_loops(self, a: Tensor) -> Sequence[Tensor]:
        return each_matrix(looped.lu, [a])

    def expand(self, a: Tensor) -> Sequence[Tensor]:
        return super().expand(a) or self.by_loops(a)


@define_op
class RowOrigins(Primitive):
    """Where each row comes from once row `k` has been exchanged with row `pivots[..., k]`, for each `k` in turn."""

    def infer(self, pivots: TensorType) -> TensorType:
        if pivots.dtype != INT64 or not pivots.rank:
            raise DTypeError(f"{self.name}: is not defined for {pivots}")
        return pivots

    def reference(self, pivots: np.ndarray) -> np.ndarray:
        origins, n = np.empty_like(pivots), pivots.shape[-1]
        for item in np.ndindex(pivots.shape[:-1]):
            rows = list(range(n))
            for k, other in enumerate(pivots[item].clip(0, n - 1).tolist()):
                rows[k], rows[other] = rows[other], rows[k]
            origins[item] = rows
        return origins

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def expand(self, pivots: Tensor) -> Sequence[Tensor]:
        n, last = shape_of(pivots)[-1], pivots.ndim - 1
        if not isinstance(n, int) or n > INLINE_ROWS:
            return each_matrix(_origins_by_loop, [as_row(pivots)])
        origins = broadcast_to(iota(n), shape_of(pivots))
        for k in reversed(range(n - 1)):  # each row is followed back to where it started
            other = slice_axis(pivots, last, k, 1)
            origins = where(origins == k, other, where(origins == other, k, origins))
        return [origins]


def _origins_by_loop(row: Tensor) -> Sequence[Tensor]:
    n = shape_of(row)[1]

    def step(carries: list[Tensor], pair: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [looped.exchanged(carries[0], *pair)], []

    return run_loop(step, [iota(n)], [iota(n), reshape(row, (n,))], n).carries
