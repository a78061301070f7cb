"""Matrices that are unfit for an op. They raise, or give NaN and leave the rest of their stack alone."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from cotan._core.tensor import Tensor
from cotan._ir.errors import ArgumentError, LinAlgError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, as_ints
from cotan._linalg.matrix_op import MatrixOp
from cotan._ops.checks import Assert
from cotan._ops.elementwise import where
from cotan._ops.movement import insert_axes
from cotan._ops.reduction import reduce

Errors = Literal["raise", "nan"]


def is_lenient(errors: Errors, context: str) -> bool:
    if errors not in ("raise", "nan"):
        raise ArgumentError(f"{context}: errors cannot be {errors!r}", hint='use "raise" or "nan"')
    return errors == "nan"


class Failure:
    """One way for a matrix to be unfit, reported alike by LAPACK and by generated code."""

    def __init__(self, problem: str, hint: str) -> None:
        self.problem, self.hint = problem, f'{hint}; errors="nan" gives NaN for that matrix alone'

    def _message(self, op: MatrixOp, rows: Size) -> str:
        return f"{'inv' if op.name == 'inverse' else op.name}: a matrix of {rows} rows {self.problem}"

    def error(self, op: MatrixOp, a: np.ndarray) -> LinAlgError:
        return LinAlgError(self._message(op, a.shape[-2]), self.hint)

    def lapack(self, op: MatrixOp, function: Callable[..., Any], a: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        """The results of `op` by a `function` of NumPy's kind, which raises for a whole stack."""
        try:
            results = function(a, *rest)
            return list(results) if isinstance(results, tuple) else [results]
        except np.linalg.LinAlgError:
            if not op.lenient:
                raise self.error(op, a) from None
        if a.ndim == 2:
            types = op.result_types([TensorType(x.shape, x.dtype) for x in (a, *rest)])
            return [np.full(as_ints(type.shape), math.nan, type.dtype) for type in types]
        if len(a) == 1:
            return [y[None] for y in self.lapack(op, function, *(x[0] for x in (a, *rest)))]
        halves = [self.lapack(op, function, *half) for half in zip(*(np.array_split(x, 2) for x in (a, *rest)))]
        return [np.concatenate(pair) for pair in zip(*halves)]

    def checked(self, op: MatrixOp, a: TensorType, failed: Tensor, *results: Tensor) -> Sequence[Tensor]:
        """The results for the stack `a`. A matrix is unfit if any of its elements of `failed` holds."""
        if not op.lenient:
            check, ok = Assert("linalg", self._message(op, a.shape[-2]), self.hint), ~reduce("maximum", failed)
            return [check(y, ok) for y in results]
        unfit = reduce("maximum", failed, range(a.rank - 2, failed.ndim))
        return [where(insert_axes(unfit, range(unfit.ndim, y.ndim)), math.nan, y) for y in results]


SINGULAR = Failure("is singular", "add a small multiple of the identity, or use lstsq or pinv")
INDEFINITE = Failure("is not positive definite", "add a small multiple of the identity, or use eigh")
NOT_CONVERGED = Failure("did not converge", "look for NaN or infinity in it")
