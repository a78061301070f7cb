"""The QR decomposition. Its derivative holds the basis of the extra columns still."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.bases import imaginary_diagonal, with_complement
from cotan._linalg.generated import Decomposition
from cotan._linalg.matrices import columns_of, hermitian, product, swapped, triangle
from cotan._linalg.matrix_op import TransposedTangent
from cotan._linalg.solving import SolveTriangular


@define_op
class Qr(Decomposition, TransposedTangent):
    complete: bool
    lenient: bool = False

    can_fail, routine, generated_rows = False, "qr", 128

    @property
    def kept_vectors(self) -> int:
        return 2 if self.complete else 1

    def checked(self, a: Tensor, failed: Tensor, results: Sequence[Tensor]) -> Sequence[Tensor]:
        return results

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        *stack, m, n = self.check(a, square=False).shape
        k = m if self.complete else sizes.minimum(m, n)
        return a.with_shape((*stack, m, k)), a.with_shape((*stack, k, n))

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return np.linalg.qr(a, "complete" if self.complete else "reduced")

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        (whole_q, r), k = at.outputs, sizes.minimum(*shape_of(da)[-2:])
        q, square = columns_of(whole_q, 0, k), columns_of(swapped(columns_of(r, 0, k)), 0, k)
        moved = swapped(SolveTriangular(is_lower=True, lenient=self.lenient)(square, swapped(columns_of(da, 0, k))))
        inner = product(hermitian(q), moved)
        below = triangle(inner, lower=True, strict=True)
        turn = below - hermitian(below)
        if da.dtype.kind == "c":  # the diagonal of r stays real
            turn = turn + imaginary_diagonal(inner)
        dq = with_complement(whole_q, moved + product(q, turn - inner), moved)
        dr = product(hermitian(whole_q), da - product(dq, r))
        return [dq, triangle(dr, lower=False)]
