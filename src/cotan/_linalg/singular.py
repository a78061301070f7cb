"""The singular value decomposition and the pseudo-inverse, with their derivatives (Townsend, 2016).

The derivative holds phases, and the basis of a null space, still. `gaps` says what happens where values repeat.
"""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._linalg.bases import (
    imaginary_diagonal,
    orthogonal_part,
    projections,
    with_complement,
    with_diagonal,
)
from cotan._linalg.failures import NOT_CONVERGED
from cotan._linalg.gaps import Gaps, nonzero_columns
from cotan._linalg.generated import Decomposition
from cotan._linalg.matrices import as_column, as_row, columns_of, diagonal_of, hermitian, keep, product, swapped
from cotan._linalg.matrix_op import TransposedTangent
from cotan._linalg.spectral_sums import may_drop_vectors
from cotan._ops.checks import conform
from cotan._ops.elementwise import real_dtype, where
from cotan._ops.functions import imag, make_complex
from cotan._ops.movement import zeros
from cotan._ops.reduction import reduce


@define_op
class Svd(Decomposition):
    """`u, s, vh` in the `mode` "reduced" or "full", or for "values" just `s`."""

    mode: str
    lenient: bool = False

    looks_ahead, routine = True, "svd"

    @property
    def kept_vectors(self) -> int:
        return ("values", "reduced", "full").index(self.mode)

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        *stack, m, n = self.check(a, square=False).shape
        k = sizes.minimum(m, n)
        values = TensorType((*stack, k), real_dtype(a.dtype))
        left, right = (m, n) if self.mode == "full" else (k, k)
        if self.mode == "values":
            return [values]
        return [a.with_shape((*stack, m, left)), values, a.with_shape((*stack, right, n))]

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        if self.mode == "values":
            return NOT_CONVERGED.lapack(self, np.linalg.svdvals, a)
        return NOT_CONVERGED.lapack(self, lambda a: np.linalg.svd(a, self.mode == "full"), a)

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        whole_u, s, vh = apply(Svd("reduced", self.lenient), at.inputs) if self.mode == "values" else at.outputs
        whole_v, k = hermitian(vh), shape_of(s)[-1]
        u, v = columns_of(whole_u, 0, k), columns_of(whole_v, 0, k)
        moved = product(da, v)
        if self.mode == "values":
            return [projections(u, moved)]
        inner, gaps = product(hermitian(u), moved), Gaps(s, singular=True)
        used = gaps.moved_by(da)
        # Split so that no square of a singular value is formed, which could overflow.
        common = gaps.over_differences(0.5 * (inner + hermitian(inner)), used)
        opposite = gaps.over_sums(0.5 * (inner - hermitian(inner)), used)
        du, dv = product(u, common + opposite), product(v, common - opposite)
        if da.dtype.kind == "c":
            du = du + u * gaps.over_values(as_row(make_complex(0, imag(diagonal_of(inner)))), used)
        if shape_of(u)[-2] != k:
            outward = gaps.over_values(moved - product(u, inner), used)
            du = with_complement(whole_u, du + outward, outward)
        if shape_of(v)[-2] != k:
            outward = gaps.over_values(product(hermitian(da), u) - product(v, hermitian(inner)), used)
            dv = with_complement(whole_v, dv + outward, outward)
        return [du, projections(u, moved), hermitian(dv)]

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        whole_u, s, vh = apply(Svd("reduced", self.lenient), at.inputs) if self.mode == "values" else at.outputs
        du, ds, dvh = (None, *cotangents, None) if self.mode == "values" else cotangents
        k = shape_of(s)[-1]
        if du is None and dvh is None:
            assert ds is not None
            u, v = columns_of(whole_u, 0, k), columns_of(hermitian(vh), 0, k)
            if at.masked:
                ds, (u, v) = Gaps(s, singular=True).set_aside_unused(ds, [u, v])
            return [product(u * as_row(ds), hermitian(v))]
        gaps = Gaps(s, singular=True)
        left, right = _Side(whole_u, du, k), _Side(hermitian(vh), None if dvh is None else hermitian(dvh), k)
        possibly_used = gaps.possibly_used(ds, [left.cotangent, right.cotangent], may_drop_vectors(at, 1))
        used = nonzero_columns(left.cotangent) | nonzero_columns(right.cotangent) | possibly_used
        common = gaps.over_differences(left.inward + right.inward, used)
        opposite = gaps.over_sums(left.inward - right.inward, used)
        inner = with_diagonal(0.5 * (common + opposite + hermitian(common - opposite)), ds)
        if du is not None and du.dtype.kind == "c":
            phases = gaps.over_values(imaginary_diagonal(left.inward), nonzero_columns(left.cotangent) | possibly_used)
            inner = inner + keep(phases, lambda i, j: i == j)
        total = product(left.vectors, inner, hermitian(right.vectors))
        if left.can_leave_span:
            total = total + product(left.outward(gaps, possibly_used), hermitian(right.vectors))
        if right.can_leave_span:
            total = total + product(left.vectors, hermitian(right.outward(gaps, possibly_used)))
        return [total]


class _Side:
    """The left or right singular vectors, and their cotangent in its parts within their span and out of it."""

    def __init__(self, basis: Tensor, d_basis: Maybe, count: Size) -> None:
        self.vectors, self.can_leave_span = columns_of(basis, 0, count), False
        self.cotangent = zeros(type_of(self.vectors))
        self.inward = zeros(type_of(basis).with_shape((*shape_of(basis)[:-2], count, count)))
        if d_basis is None:
            return
        self.cotangent = self._outward_cotangent = columns_of(d_basis, 0, count)
        self.inward = product(hermitian(self.vectors), self.cotangent)
        self.can_leave_span = shape_of(basis)[-2] != count
        if (extra := shape_of(basis)[-1] - count) != 0:  # the transpose of `with_complement`
            rest, d_rest = columns_of(basis, count, extra), columns_of(d_basis, count, extra)
            self._outward_cotangent = self._outward_cotangent - product(rest, product(hermitian(d_rest), self.vectors))

    def outward(self, gaps: Gaps, possibly_used: Tensor) -> Tensor:
        used = nonzero_columns(self._outward_cotangent) | possibly_used
        return gaps.over_values(orthogonal_part(self._outward_cotangent, self.vectors), used)


@define_op
class Pinv(TransposedTangent):
    """The pseudo-inverse of `a`, with a relative cutoff per matrix. Its derivative is that at constant rank."""

    lenient: bool = False

    def infer(self, a: TensorType, cutoff: TensorType) -> TensorType:
        *stack, m, n = self.check(a, square=False).shape
        return a.with_shape((*stack, n, m))

    def reference(self, a: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
        (inverse,) = NOT_CONVERGED.lapack(self, np.linalg.pinv, a, np.broadcast_to(cutoff, a.shape[:-2]))
        return inverse.astype(a.dtype, copy=False)

    def expand(self, a: Tensor, cutoff: Tensor) -> Sequence[Tensor]:
        u, s, vh = apply(Svd("reduced", self.lenient), [a])
        is_dropped = s <= as_column(cutoff) * reduce("maximum", s, [s.ndim - 1], keepdims=True)
        return [product(hermitian(vh) * as_row(where(is_dropped, 0, 1 / s)), hermitian(u))]

    def expand_standalone(self, a: Tensor, cutoff: Tensor) -> Sequence[Tensor]:
        return self.expand(a, cutoff)

    def jvp(self, at: Site, da: Maybe, _: Maybe) -> Sequence[Maybe]:
        if da is None:
            return [None]
        (a, _), (p,) = at.inputs, at.outputs
        # Golub and Pereyra (1973), grouped so that no product is square in the longer side.
        tall = sizes.estimate(shape_of(a)[-2]) >= sizes.estimate(shape_of(a)[-1])
        if not tall:
            a, p, da = swapped(a), swapped(p), swapped(da)
        left, right = product(p, hermitian(p), hermitian(da)), product(hermitian(da), hermitian(p), p)
        dp = left + right - product(product(p, da) + product(left, a), p) - product(p, a, right)
        return [conform(dp if tall else swapped(dp), shape_of(at.outputs[0]), self.name)]
