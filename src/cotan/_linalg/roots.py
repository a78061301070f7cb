"""The square root of a Hermitian matrix, and the unitary factor of the polar decomposition.

Their values come from a decomposition, which each op is given and holds still. Their derivatives come from the
equations that define them, which divide by sums of values and never by gaps. So they are right at repeated values, to
any order.
"""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.matrices import as_column, as_row, hermitian, product
from cotan._linalg.matrix_op import MatrixOp, TransposedTangent
from cotan._linalg.solving import Solve
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import masked_multiply


class _FromDecomposition(MatrixOp):
    can_fail = False

    def value(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        with recording_into(None), np.errstate(divide="ignore", invalid="ignore"):
            return self.value(*map(Tensor, inputs))._data

    def expand(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [self.value(*inputs)]

    expand_portable = expand

    def require(self, given: Sequence[TensorType], expected: Sequence[TensorType]) -> None:
        if list(given) != list(expected):
            raise ShapeError(f"{self.name}: takes {list(expected)}, not {list(given)}")


@define_op
class SolveLyapunov(_FromDecomposition):
    """`x` with `s @ x + x @ s = c`, for a normal `s` with these eigenvalues and vectors.

    With `skew`, it takes the skew-Hermitian part of `c`. A real one has no diagonal, so one eigenvalue may be 0.
    """

    skew: bool

    def infer(self, s: TensorType, c: TensorType, values: TensorType, vectors: TensorType) -> TensorType:
        self.require([c, values, vectors], [self.check(s), s.with_shape(s.shape[:-1]), s])
        return c

    def value(self, s: Tensor, c: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        inner = product(hermitian(vectors), c, vectors)
        if self.skew:
            inner = 0.5 * (inner - hermitian(inner))
        quotient = masked_multiply(inner, 1 / (as_row(values) + as_column(values)))
        return product(vectors, quotient, hermitian(vectors))

    def jvp(self, at: Site, ds: Maybe, dc: Maybe, *_: Maybe) -> Sequence[Maybe]:
        (s, _c, values, vectors), (x,) = at.inputs, at.outputs
        if ds is not None:
            change = product(ds, x) + product(x, ds)
            dc = -change if dc is None else dc - change
        return [None if dc is None else self(s, dc, values, vectors)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        (s, _, values, vectors), adjoint = at.inputs, hermitian(at.outputs[0])
        dc = self(hermitian(s), grad, conjugate(values), vectors)
        return [-product(dc, adjoint) - product(adjoint, dc) if at.wanted[0] else None, dc, None, None]


@define_op
class SquareRoot(_FromDecomposition, TransposedTangent):
    """The root of `a` that has these eigenvalues and vectors."""

    def infer(self, a: TensorType, values: TensorType, vectors: TensorType) -> TensorType:
        self.require([values, vectors], [self.check(a).with_shape(a.shape[:-1]), a])
        return a

    def value(self, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        return product(vectors * as_row(values), hermitian(vectors))

    def jvp(self, at: Site, da: Maybe, *_: Maybe) -> Sequence[Maybe]:
        return [None if da is None else SolveLyapunov(skew=False)(at.outputs[0], da, *at.inputs[1:])]


@define_op
class PolarFactor(_FromDecomposition, TransposedTangent):
    """`q` with `a = q @ p` for a semi-definite `p`, from `a = (u * s) @ hermitian(v)`, which is not wider than tall."""

    def infer(self, a: TensorType, u: TensorType, s: TensorType, v: TensorType) -> TensorType:
        *stack, _, n = self.check(a, square=False).shape
        self.require([u, s, v], [a, a.with_shape((*stack, n)), a.with_shape((*stack, n, n))])
        return a

    def value(self, a: Tensor, u: Tensor, s: Tensor, v: Tensor) -> Tensor:
        return product(u, hermitian(v))

    def jvp(self, at: Site, da: Maybe, *_: Maybe) -> Sequence[Maybe]:
        if da is None:
            return [None]
        (a, _u, s, v), (q,) = at.inputs, at.outputs
        p, inner = product(hermitian(q), a), product(hermitian(q), da)
        dq = product(q, SolveLyapunov(skew=True)(p, 2 * inner, s, v))
        if shape_of(a)[-2] == shape_of(a)[-1]:
            return [dq]
        return [dq + hermitian(Solve(lenient=True)(hermitian(p), hermitian(da - product(q, inner))))]
