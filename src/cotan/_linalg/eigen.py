"""Eigenvalues and eigenvectors, with their derivatives (Giles, 2008).

The derivative holds the phase of each vector still. `gaps` says what happens where values repeat.
"""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.tensor import Tensor, type_of
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.bases import across_each, projections, with_diagonal
from cotan._linalg.failures import NOT_CONVERGED
from cotan._linalg.gaps import Gaps, nonzero_columns
from cotan._linalg.generated import Decomposition
from cotan._linalg.matrices import as_row, diagonal_of, from_lower, halved_lower, hermitian, product
from cotan._linalg.matrix_op import MatrixOp
from cotan._linalg.solving import Solve
from cotan._linalg.spectral_sums import may_drop_vectors
from cotan._ops.elementwise import cast, complex_dtype, real_dtype
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import make_complex
from cotan._ops.movement import zeros


@define_op
class Eigh(Decomposition):
    """Ascending eigenvalues, and with `vectors` the eigenvectors, of the Hermitian matrix in a lower triangle."""

    vectors: bool
    lenient: bool = False

    looks_ahead, routine = True, "eigh"

    @property
    def kept_vectors(self) -> int:
        return int(self.vectors)

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        values = TensorType(self.check(a).shape[:-1], real_dtype(a.dtype))
        return [values, a] if self.vectors else [values]

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return NOT_CONVERGED.lapack(self, np.linalg.eigh if self.vectors else np.linalg.eigvalsh, a)

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        values, vectors = at.outputs if self.vectors else apply(Eigh(True, self.lenient), at.inputs)
        moved = product(from_lower(da), vectors)
        if not self.vectors:
            return [projections(vectors, moved)]
        gaps = Gaps(values)
        turn = gaps.over_differences(product(hermitian(vectors), moved), gaps.moved_by(da))
        return [projections(vectors, moved), product(vectors, turn)]

    def vjp(self, at: Site, d_values: Maybe, d_vectors: Maybe = None) -> Sequence[Maybe]:
        values, vectors = at.outputs if self.vectors else apply(Eigh(True, self.lenient), at.inputs)
        if d_vectors is not None:
            gaps = Gaps(values)
            used = nonzero_columns(d_vectors) | gaps.possibly_used(d_values, [d_vectors], may_drop_vectors(at, 0))
            turn = gaps.over_differences(product(hermitian(vectors), d_vectors), used)
            left = product(vectors, with_diagonal(turn, d_values))
        else:
            assert d_values is not None
            if at.masked:
                d_values, (vectors,) = Gaps(values).set_aside_unused(d_values, [vectors])
            left = vectors * as_row(d_values)
        whole = product(left, hermitian(vectors))
        return [halved_lower(whole + hermitian(whole))]


@define_op
class Eig(MatrixOp):
    """Eigenvalues and unit eigenvectors of any square matrix, always as complex numbers."""

    lenient: bool = False

    looks_ahead = True

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return [TensorType(shape, complex_dtype(a.dtype)) for shape in (self.check(a).shape[:-1], a.shape)]

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return [x.astype(complex_dtype(a.dtype)) for x in NOT_CONVERGED.lapack(self, np.linalg.eig, a)]

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        values, vectors = at.outputs
        moved = product(da if da.dtype.kind == "c" else make_complex(da, 0), vectors)
        inner = Solve(lenient=self.lenient)(vectors, moved)
        gaps = Gaps(values)
        turned = product(vectors, gaps.over_differences(inner, gaps.moved_by(da)))
        return [diagonal_of(inner), across_each(turned, vectors)]

    def vjp(self, at: Site, d_values: Maybe, d_vectors: Maybe) -> Sequence[Maybe]:
        (a,), (values, vectors) = at.inputs, at.outputs
        turn = zeros(type_of(vectors))
        if d_vectors is not None:
            gaps = Gaps(conjugate(values))
            used = nonzero_columns(d_vectors) | gaps.possibly_used(d_values, [d_vectors], may_drop_vectors(at, 0))
            turn = gaps.over_differences(product(hermitian(vectors), across_each(d_vectors, vectors)), used)
        right = product(with_diagonal(turn, d_values), hermitian(vectors))
        return [cast(Solve(lenient=self.lenient).solve_adjoint(vectors, right), a.dtype)]
