"""The ops that solve: general and triangular systems, inverses, and Cholesky's factor."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._linalg import looped, routines, unrolled
from cotan._linalg.failures import INDEFINITE, SINGULAR
from cotan._linalg.matrices import (
    diagonal_of,
    from_lower,
    halved_lower,
    hermitian,
    identity,
    product,
    rows_of,
    swapped,
    triangle,
)
from cotan._linalg.matrix_op import ANY_ROWS, INLINE_ROWS, ROUTINE_ROWS, MatrixOp
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.movement import Concat, broadcast_to, move_axis, reshape


class System(MatrixOp):
    """`x` with `matrix(a) @ x = b`, where `matrix` is linear."""

    inline_rows, routine_rows = INLINE_ROWS, ROUTINE_ROWS

    def matrix(self, a: Tensor) -> Tensor:
        """The part of the system's matrix that depends on `a`."""
        raise NotImplementedError

    def times(self, a: Tensor, x: Tensor) -> Tensor:
        return product(self.matrix(a), x)

    def outer(self, y: Tensor, x: Tensor) -> Tensor:
        """The cotangent of `a` in `times(a, x)`. Transposing and taking a triangle are each their own transpose."""
        return self.matrix(product(y, hermitian(x)))

    def solve_adjoint(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if self.check(a).shape[:-1] != b.shape[:-1] or a.dtype != b.dtype:
            raise ShapeError(f"{self.name}: {a} and {b} do not make a system")
        return b

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True, False], followed[0]

    def jvp(self, at: Site, da: Maybe, db: Maybe) -> Sequence[Maybe]:
        if da is not None:
            change = self.times(da, at.outputs[0])
            db = -change if db is None else db - change
        return [None if db is None else self(at.inputs[0], db)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        db = self.solve_adjoint(at.inputs[0], grad)
        return [-self.outer(db, at.outputs[0]) if at.wanted[0] else None, db]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        if batched[0]:
            return super().batch(inputs, batched, size)
        return [self.with_shared_matrix(*inputs)]

    def with_shared_matrix(self, a: Tensor, b: Tensor) -> Tensor:
        """Solve for a `b` with more leading axes than `a`. They become columns, so `a` is factorised once."""
        if b.ndim == a.ndim:
            return self(a, b)
        moved = move_axis(b, 0, b.ndim - 2)
        *rest, lanes, columns = shape_of(moved)
        solved = self.with_shared_matrix(a, reshape(moved, (*rest, lanes * columns)))
        return move_axis(reshape(solved, shape_of(moved)), b.ndim - 2, 0)


@define_op
class Solve(System):
    """With `transposed`, the system's matrix is the transpose of `a`, but it is still `a` that is factorised."""

    transposed: bool = False
    lenient: bool = False

    def matrix(self, a: Tensor) -> Tensor:
        return swapped(a) if self.transposed else a

    def solve_adjoint(self, a: Tensor, b: Tensor) -> Tensor:
        return conjugate(Solve(not self.transposed, self.lenient)(a, conjugate(b)))

    def reference(self, a: np.ndarray, b: np.ndarray) -> Sequence[np.ndarray]:
        return SINGULAR.lapack(self, np.linalg.solve, a.mT if self.transposed else a, b)

    def expand(self, a: Tensor, b: Tensor) -> Sequence[Tensor] | None:
        rows = shape_of(a)[-1]
        if a.dtype.kind != "c" or self.is_inline(a) or not sizes.at_most(4 * rows, self.routine_rows):
            return super().expand(a, b)
        # A real system of twice the size, whose transpose stands for the conjugate transpose.
        beside, above, sign = Concat(a.ndim - 1), Concat(a.ndim - 2), -1 if self.transposed else 1
        x = self(above(beside(real(a), -imag(a)), beside(imag(a), real(a))), above(real(b), sign * imag(b)))
        return [make_complex(rows_of(x, 0, rows), sign * rows_of(x, rows, rows))]

    def inline(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        steps = unrolled.Elimination(a)
        x = steps.solve_transposed(b) if self.transposed else steps.solve(b)
        return SINGULAR.checked(self, type_of(a), steps.singular, x)

    def by_routines(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return _solve_by_routines(self, a, b, self.transposed)

    def by_loops(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return _solve_by_loops(self, self.matrix(a), b)


def _solve_by_routines(op: MatrixOp, a: Tensor, b: Tensor, transposed: bool) -> Sequence[Tensor]:
    steps = routines.Elimination(a)
    x = steps.solve_transposed(b) if transposed else steps.solve(b)
    return SINGULAR.checked(op, type_of(a), diagonal_of(steps.factors) == 0, x)


def _solve_by_loops(op: MatrixOp, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    upper, b, _ = looped.eliminate(a, b)
    return SINGULAR.checked(op, type_of(a), diagonal_of(upper) == 0, looped.solve_triangular(upper, b, False, False))


@define_op
class SolveTriangular(System):
    """Reads one triangle of `a`, and with `unit_diagonal` takes its diagonal to be ones."""

    is_lower: bool
    unit_diagonal: bool = False
    regular: bool = False  # the diagonal is known to have no zero
    lenient: bool = False
    routine_rows = ANY_ROWS  # NumPy does not offer LAPACK's

    @property
    def can_fail(self) -> bool:
        return self._may_be_singular and not self.lenient

    @property
    def _may_be_singular(self) -> bool:
        return not (self.unit_diagonal or self.regular)

    def matrix(self, a: Tensor) -> Tensor:
        return triangle(a, self.is_lower, strict=self.unit_diagonal)

    def solve_adjoint(self, a: Tensor, b: Tensor) -> Tensor:
        return dataclasses.replace(self, is_lower=not self.is_lower)(hermitian(a), b)

    def reference(self, a: np.ndarray, b: np.ndarray) -> Sequence[np.ndarray]:
        return SINGULAR.lapack(self, self._substituted, a, b)

    def _substituted(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self._may_be_singular and (np.linalg.diagonal(a) == 0).any():
            raise np.linalg.LinAlgError
        x = b.copy()
        routines.substitute_in_place(a, x, self.is_lower, self.unit_diagonal)
        return x

    def _checked(self, a: Tensor, x: Tensor) -> Sequence[Tensor]:
        return SINGULAR.checked(self, type_of(a), diagonal_of(a) == 0, x) if self._may_be_singular else [x]

    def inline(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return self._checked(a, unrolled.solve_triangular(a, b, self.is_lower, self.unit_diagonal))

    def by_routines(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return self._checked(a, routines.substitute(a, b, self.is_lower, self.unit_diagonal))

    def by_loops(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return self._checked(a, looped.solve_triangular(a, b, self.is_lower, self.unit_diagonal))


def identity_like(a: Tensor) -> Tensor:
    return broadcast_to(identity(shape_of(a)[-1], a.dtype), shape_of(a))


@define_op
class Inverse(MatrixOp):
    lenient: bool = False

    inline_rows, routine_rows = INLINE_ROWS, ROUTINE_ROWS

    def infer(self, a: TensorType) -> TensorType:
        return self.check(a)

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return SINGULAR.lapack(self, np.linalg.inv, a)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False], True

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        return [-product(at.outputs[0], da, at.outputs[0])]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        adjoint = hermitian(at.outputs[0])
        return [-product(adjoint, grad, adjoint)]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        steps = unrolled.Elimination(a)
        return SINGULAR.checked(self, type_of(a), steps.singular, steps.solve(identity_like(a)))

    def by_routines(self, a: Tensor) -> Sequence[Tensor]:
        return _solve_by_routines(self, a, identity_like(a), transposed=False)

    def by_loops(self, a: Tensor) -> Sequence[Tensor]:
        return _solve_by_loops(self, a, identity_like(a))


@define_op
class Cholesky(MatrixOp):
    """The lower factor, from the lower triangle. The derivatives are Murray's (arXiv:1602.07527)."""

    lenient: bool = False

    inline_rows, routine_rows = INLINE_ROWS, ROUTINE_ROWS

    def infer(self, a: TensorType) -> TensorType:
        return self.check(a)

    def reference(self, a: np.ndarray) -> Sequence[np.ndarray]:
        return INDEFINITE.lapack(self, np.linalg.cholesky, a)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False], True

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        (factor,), solve = at.outputs, SolveTriangular(is_lower=True, regular=True, lenient=self.lenient)
        return [product(factor, halved_lower(solve(factor, hermitian(solve(factor, from_lower(da))))))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        adjoint, solve = hermitian(at.outputs[0]), SolveTriangular(is_lower=False, regular=True, lenient=self.lenient)
        middle = from_lower(product(adjoint, triangle(grad, lower=True)))
        return [halved_lower(solve(adjoint, hermitian(solve(adjoint, middle))))]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        factor, failed = unrolled.cholesky(a)
        return INDEFINITE.checked(self, type_of(a), failed, factor)

    def by_routines(self, a: Tensor) -> Sequence[Tensor]:
        upper = routines.UpperFactor()(swapped(a))
        roots = diagonal_of(upper)
        failed = (roots == 0) | unrolled.is_rounding_error(roots * roots, diagonal_of(a))
        return INDEFINITE.checked(self, type_of(a), failed, swapped(triangle(upper, lower=False)))

    def by_loops(self, a: Tensor) -> Sequence[Tensor]:
        factor, failed = looped.cholesky(a)
        return INDEFINITE.checked(self, type_of(a), failed, factor)
