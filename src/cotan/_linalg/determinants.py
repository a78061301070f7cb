"""The determinant, its logarithm, and the matrix of cofactors that is its derivative."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.graph import TensorType, define_op
from cotan._linalg import looped, routines, unrolled
from cotan._linalg.matrices import (
    columns_of,
    diagonal_of,
    hermitian,
    per_matrix_factor,
    product,
    sum_of_elements,
    swapped,
)
from cotan._linalg.matrix_op import INLINE_ROWS, ROUTINE_ROWS, MatrixOp, TransposedTangent
from cotan._linalg.solving import Inverse
from cotan._ops.elementwise import cast, real_dtype, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import exp, imag, log, make_complex, real, sign
from cotan._ops.movement import reshape
from cotan._ops.reduction import reduce
from cotan._transforms.engine.linearize import push_forward


class _FromPivots(MatrixOp):
    inline_rows, routine_rows = INLINE_ROWS, ROUTINE_ROWS
    can_fail = False

    def from_pivots(self, pivots: Tensor, parity: Tensor) -> Sequence[Tensor]:
        """`parity` is the sign of the permutation."""
        raise NotImplementedError

    def by_routines(self, a: Tensor) -> Sequence[Tensor]:
        steps = routines.Elimination(a)
        return self.from_pivots(diagonal_of(steps.factors), steps.parity)

    def by_loops(self, a: Tensor) -> Sequence[Tensor]:
        upper, _, odd = looped.eliminate(a, columns_of(a, 0, 0))
        return self.from_pivots(diagonal_of(upper), cast(where(odd, -1, 1), a.dtype))


def _per_matrix(entry: Tensor) -> Tensor:
    return reshape(entry, shape_of(entry)[:-2])


def _product_in_range(plain: Tensor, signs: Tensor, logarithm: Tensor, log_bound: Tensor) -> Tensor:
    """The `plain` product, unless a partial product, whose logarithm is at most `log_bound`, might leave the range."""
    return where(log_bound < -math.log(np.finfo(log_bound.dtype).smallest_normal), plain, signs * exp(logarithm))


@define_op
class Det(_FromPivots):
    stacked_rows = 4  # one result per matrix, so a stack fuses into one vector pass

    def infer(self, a: TensorType) -> TensorType:
        return self.check(a).with_shape(a.shape[:-2])

    def reference(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.det(a)

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        return [sum_of_elements(Cofactors()(*at.inputs) * da)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [per_matrix_factor(grad) * conjugate(Cofactors()(*at.inputs))]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        steps = unrolled.Elimination(a)
        pivots = steps.signed_pivots()
        det = functools.reduce(operator.mul, pivots)
        if len(pivots) > 2:
            logs = [log(abs(pivot)) for pivot in pivots]
            signs = functools.reduce(operator.mul, map(sign, pivots))
            det = _product_in_range(det, signs, sum(logs[1:], logs[0]), sum(map(abs, logs[1:]), abs(logs[0])))
        return [_per_matrix(where(steps.singular, 0, det))]

    def from_pivots(self, pivots: Tensor, parity: Tensor) -> Sequence[Tensor]:
        last, logs = [parity.ndim], log(abs(pivots))
        plain, signs = reduce("multiply", pivots, last), reduce("multiply", sign(pivots), last)
        return [parity * _product_in_range(plain, signs, reduce("add", logs, last), reduce("add", abs(logs), last))]


@define_op
class Slogdet(_FromPivots):
    lenient: bool = False

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return self.check(a).with_shape(a.shape[:-2]), TensorType(a.shape[:-2], real_dtype(a.dtype))

    def reference(self, a: np.ndarray) -> list[np.ndarray]:
        return list(np.linalg.slogdet(a))

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        change = sum_of_elements(swapped(Inverse(self.lenient)(*at.inputs)) * da)
        if change.dtype.kind != "c":
            return [None, change]
        return [make_complex(0, imag(change)) * at.outputs[0], real(change)]

    def vjp(self, at: Site, d_sign: Maybe, d_log: Maybe) -> Sequence[Maybe]:
        (a,), weight = at.inputs, d_log
        if d_sign is not None and a.dtype.kind == "c":
            weight = make_complex(0 if d_log is None else d_log, imag(d_sign * conjugate(at.outputs[0])))
        return [None if weight is None else per_matrix_factor(weight) * hermitian(Inverse(self.lenient)(a))]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        steps = unrolled.Elimination(a)
        pivots, singular = unrolled.join_columns(steps.signed_pivots()), _per_matrix(steps.singular)
        signs = reduce("multiply", sign(pivots), [a.ndim - 2, a.ndim - 1])
        return [where(singular, 0, signs), where(singular, -math.inf, sum_of_elements(log(abs(pivots))))]

    def from_pivots(self, pivots: Tensor, parity: Tensor) -> Sequence[Tensor]:
        last = [parity.ndim]
        return [parity * reduce("multiply", sign(pivots), last), reduce("add", log(abs(pivots)), last)]


@define_op
class Cofactors(TransposedTangent):
    """`det(a) * inv(a).T`, continued to singular matrices (Stewart, "On the adjugate matrix", 1998)."""

    inline_rows = 4  # the expansion by minors grows exponentially

    def infer(self, a: TensorType) -> TensorType:
        return self.check(a)

    def reference(self, a: np.ndarray) -> np.ndarray:
        det = np.asarray(np.linalg.det(a))
        # A determinant that underflows or overflows says as little about the cofactors as one that is 0.
        unfit = (abs(det) < np.finfo(a.dtype).smallest_normal) | np.isinf(det)
        singular, out = (det == 0) | (unfit & np.isfinite(a).all((-2, -1))), np.empty_like(a)
        out[~singular] = det[~singular][:, None, None] * np.linalg.inv(a[~singular]).mT
        if singular.any():
            u, s, vh = np.linalg.svd(a[singular])
            others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[:, None, :]).prod(-1)
            out[singular] = np.linalg.det(u @ vh)[:, None, None] * ((u * others[:, None, :]) @ vh).conj()
        return out

    def jvp(self, at: Site, da: Tensor) -> Sequence[Maybe]:
        (a,), (out,) = at.inputs, at.outputs
        if self.is_inline(a):
            return push_forward(lambda a: [unrolled.cofactors(a)], [a], [da])[1]
        inverse = swapped(Inverse()(a))
        return [per_matrix_factor(sum_of_elements(inverse * da)) * out - product(out, swapped(da), inverse)]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        return [unrolled.cofactors(a)]

    def by_loops(self, a: Tensor) -> Sequence[Tensor]:
        return [per_matrix_factor(Det()(a)) * swapped(Inverse()(a))]
