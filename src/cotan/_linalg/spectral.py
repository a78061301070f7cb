"""The decompositions that LAPACK does at every size, with their derivatives (Townsend, 2016; Giles, 2008).

Where a result is fixed only up to a phase, or to a basis of a null space, the derivative holds that choice still.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.matrices import (
    NOT_CONVERGED,
    TransposedTangent,
    as_column,
    as_row,
    columns_of,
    diagonal_of,
    from_lower,
    hermitian,
    keep,
    product,
    swapped,
    triangle,
)
from cotan._linalg.solving import Solve, SolveTriangular
from cotan._ops.checks import conform
from cotan._ops.elementwise import complex_dtype, real_dtype
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.movement import concat
from cotan._ops.reduction import reduce


def _inverse_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])` off the diagonal. Equal values give infinity, never a wrong finite derivative."""
    return keep(1 / keep(as_row(values) - as_column(values), lambda i, j: i != j, 1), lambda i, j: i != j)


def _projections(left: Tensor, right: Tensor) -> Tensor:
    """The real diagonal of `hermitian(left) @ right`."""
    return real(reduce("add", conjugate(left) * right, [left.ndim - 2]))


def _imaginary_diagonal(a: Tensor) -> Tensor:
    return keep(make_complex(0, imag(a)), lambda i, j: i == j)


def _with_complement(basis: Tensor, tangent: Tensor) -> Tensor:
    """The tangent of an orthonormal `basis` from that of its first columns. The others turn only as they must."""
    count, total = shape_of(tangent)[-1], shape_of(basis)[-1]
    if count == total:
        return tangent
    rest = product(hermitian(tangent), columns_of(basis, count, total - count))
    return concat([tangent, -product(columns_of(basis, 0, count), rest)], basis.ndim - 1)


@define_op
class Eigh(TransposedTangent):
    """Ascending eigenvalues, and with `vectors` the eigenvectors, of the Hermitian matrix in a lower triangle."""

    vectors: bool

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return [TensorType(self.check(a).shape[:-1], real_dtype(a.dtype)), a][: 1 + self.vectors]

    def reference(self, a: np.ndarray) -> Any:
        return NOT_CONVERGED.lapack(self.name, np.linalg.eigh if self.vectors else np.linalg.eigvalsh, a)

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        values, vectors = at.outputs if self.vectors else apply(Eigh(True), at.inputs)
        moved = product(from_lower(da), vectors)
        if not self.vectors:
            return [_projections(vectors, moved)]
        turn = _inverse_gaps(values) * product(hermitian(vectors), moved)
        return [_projections(vectors, moved), product(vectors, turn)]


@define_op
class Eig(TransposedTangent):
    """Eigenvalues and unit eigenvectors of any square matrix, always as complex numbers."""

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return [TensorType(shape, complex_dtype(a.dtype)) for shape in (self.check(a).shape[:-1], a.shape)]

    def reference(self, a: np.ndarray) -> Any:
        return [x.astype(complex_dtype(a.dtype)) for x in NOT_CONVERGED.lapack(self.name, np.linalg.eig, a)]

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        values, vectors = at.outputs
        inner = Solve()(vectors, product(da if da.dtype.kind == "c" else make_complex(da, 0), vectors))
        turned = product(vectors, _inverse_gaps(values) * inner)
        along = reduce("add", conjugate(vectors) * turned, [da.ndim - 2], keepdims=True)
        return [diagonal_of(inner), turned - vectors * along]


@define_op
class Svd(TransposedTangent):
    """`u, s, vh` in the `mode` "reduced" or "full", or for "values" just `s`."""

    mode: str

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        *stack, m, n = self.check(a, square=False).shape
        k = sizes.minimum(m, n)
        values = TensorType((*stack, k), real_dtype(a.dtype))
        left, right = (m, n) if self.mode == "full" else (k, k)
        if self.mode == "values":
            return [values]
        return [a.with_shape((*stack, m, left)), values, a.with_shape((*stack, right, n))]

    def reference(self, a: np.ndarray) -> Any:
        return NOT_CONVERGED.lapack(self.name, np.linalg.svd, a, self.mode == "full", self.mode != "values")

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        whole_u, s, vh = apply(Svd("reduced"), at.inputs) if self.mode == "values" else at.outputs
        whole_v, k = hermitian(vh), shape_of(s)[-1]
        u, v = columns_of(whole_u, 0, k), columns_of(whole_v, 0, k)
        moved = product(da, v)
        if self.mode == "values":
            return [_projections(u, moved)]
        inner = product(hermitian(u), moved)
        # Split so that no square of a singular value is formed, which could overflow.
        sums = keep(1 / keep(as_row(s) + as_column(s), lambda i, j: i != j, 1), lambda i, j: i != j)
        common = 0.5 * (inner + hermitian(inner)) * _inverse_gaps(s)
        opposite = 0.5 * (inner - hermitian(inner)) * sums
        du, dv = product(u, common + opposite), product(v, common - opposite)
        if da.dtype.kind == "c":
            du = du + u * as_row(make_complex(0, imag(diagonal_of(inner)) / s))
        if shape_of(u)[-2] != k:
            du = du + (moved - product(u, inner)) / as_row(s)
        if shape_of(v)[-2] != k:
            dv = dv + (product(hermitian(da), u) - product(v, hermitian(inner))) / as_row(s)
        return [_with_complement(whole_u, du), _projections(u, moved), hermitian(_with_complement(whole_v, dv))]


@define_op
class Qr(TransposedTangent):
    complete: bool

    can_fail = False

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        *stack, m, n = self.check(a, square=False).shape
        k = m if self.complete else sizes.minimum(m, n)
        return a.with_shape((*stack, m, k)), a.with_shape((*stack, k, n))

    def reference(self, a: np.ndarray) -> Any:
        return np.linalg.qr(a, "complete" if self.complete else "reduced")

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        (whole_q, r), k = at.outputs, sizes.minimum(*shape_of(da)[-2:])
        q, square = columns_of(whole_q, 0, k), columns_of(swapped(columns_of(r, 0, k)), 0, k)
        moved = swapped(SolveTriangular(is_lower=True)(square, swapped(columns_of(da, 0, k))))
        inner = product(hermitian(q), moved)
        below = triangle(inner, lower=True, strict=True)
        turn = below - hermitian(below)
        if da.dtype.kind == "c":  # the diagonal of r stays real
            turn = turn + _imaginary_diagonal(inner)
        dq = _with_complement(whole_q, moved + product(q, turn - inner))
        dr = product(hermitian(whole_q), da - product(dq, r))
        return [dq, triangle(dr, lower=False)]


@define_op
class Pinv(TransposedTangent):
    """The pseudo-inverse of `a`, with a relative cutoff per matrix. Its derivative is that at constant rank."""

    def infer(self, a: TensorType, cutoff: TensorType) -> TensorType:
        *stack, m, n = self.check(a, square=False).shape
        return a.with_shape((*stack, n, m))

    def reference(self, a: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
        return NOT_CONVERGED.lapack(self.name, np.linalg.pinv, a, cutoff).astype(a.dtype, copy=False)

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
