"""Dividing by the gaps between eigenvalues or singular values, as the derivatives of their vectors do.

A gap that rounding alone could have made is treated as 0, for a quotient by it would be finite and meaningless. The
vectors on either side then have the derivative NaN if they are used, and none if they are not.
"""

import functools
import math
import operator

import numpy as np

from cotan._core.primitive import Maybe
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64
from cotan._linalg.matrices import as_column, as_row, keep
from cotan._ops.elementwise import where
from cotan._ops.functions import masked_multiply
from cotan._ops.movement import StopGradient, full
from cotan._ops.reduction import reduce

# A quotient's relative error is about eps * value / gap. These keep five digits of float64, and one or two of float32.
_LEAST_GAP_OF_PAIR = {FLOAT32: 2.0**-18, FLOAT64: 2.0**-35}
# Rounding the matrix, and decomposing it, move every value by a few eps of the largest.
_LEAST_GAP_OF_LARGEST = {FLOAT32: 2.0**-20, FLOAT64: 2.0**-43}


def _largest(x: Tensor) -> Tensor:
    """Along the last axis, which is kept. Of booleans, whether any holds."""
    return reduce("maximum", x, [x.ndim - 1], keepdims=True)


def _in_each_column(condition: Tensor) -> Tensor:
    return reduce("maximum", condition, [condition.ndim - 2])


def _off_diagonal(a: Tensor, diagonal: bool | int) -> Tensor:
    return keep(a, lambda i, j: i != j, diagonal)


def _quotient(numerator: Tensor, denominator: Tensor, vanishes: Tensor, used: Tensor) -> Tensor:
    factor = where(vanishes, math.nan, 1 / where(vanishes, 1, denominator))
    return masked_multiply(numerator, factor) + where(vanishes & as_row(used), StopGradient()(factor), 0)


class Gaps:
    """Of a stack of spectra. Each `used` has a boolean for each vector, that is, for each column of the numerator."""

    def __init__(self, values: Tensor, singular: bool = False) -> None:
        self.values, self.singular = values, singular
        fixed = StopGradient()(values)
        size = abs(fixed)
        floor = _largest(size) * _LEAST_GAP_OF_LARGEST[size.dtype]
        least = size * _LEAST_GAP_OF_PAIR[size.dtype] + floor
        self.repeated = _off_diagonal(abs(as_row(fixed) - as_column(fixed)) <= as_row(least), False)
        self.negligible = size <= floor
        self.isolated = ~_in_each_column(self.repeated)
        if singular:  # a singular value of 0 is repeated in its own negative
            self.isolated = self.isolated & ~self.negligible

    def over_differences(self, numerator: Tensor, used: Tensor) -> Tensor:
        """`numerator[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
        differences = _off_diagonal(as_row(self.values) - as_column(self.values), 1)
        return _off_diagonal(_quotient(numerator, differences, self.repeated, used), 0)

    def over_sums(self, numerator: Tensor, used: Tensor) -> Tensor:
        """`numerator[i, j] / (values[j] + values[i])`, and 0 on the diagonal."""
        vanishes = as_row(self.negligible) & as_column(self.negligible)
        return _off_diagonal(_quotient(numerator, as_row(self.values) + as_column(self.values), vanishes, used), 0)

    def over_values(self, numerator: Tensor, used: Tensor) -> Tensor:
        """`numerator[i, j] / values[j]`."""
        return _quotient(numerator, as_row(self.values), as_row(self.negligible), used)

    def moved_by(self, tangent: Tensor) -> Tensor:
        """In forward mode every vector counts as used, unless its matrix stands still."""
        return _largest(_in_each_column(tangent != 0))

    def possibly_used(self, d_values: Maybe, d_vectors: list[Tensor], masked: bool) -> Tensor:
        """The vectors that may be used although their cotangent is 0.

        `V @ diag(log(w)) @ V.T` multiplies by 0 the vectors for which `w` is 1, and yet its derivative needs them.
        Only a function of the values can do that. It is ruled out if something was dropped (`masked`), the cotangent
        reaches an isolated value or vector, and it treats the members of each repeated group alike.
        """
        if d_values is None or not masked:
            return full(shape_of(self.values), d_values is not None, BOOL)
        d_values = StopGradient()(d_values)
        reached = functools.reduce(operator.or_, map(nonzero_columns, d_vectors), d_values != 0)
        size = abs(d_values)
        tolerance = _largest(size) * math.sqrt(np.finfo(size.dtype).eps)
        unlike = _in_each_column(self.repeated & (abs(as_row(d_values) - as_column(d_values)) > as_row(tolerance)))
        if self.singular:
            unlike = unlike | (self.negligible & (size > tolerance))
        return unlike | ~_largest(reached & self.isolated)

    def set_aside_unused(self, d_values: Tensor, vectors: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """For the gradient of the values alone, so that an unused pair does not spoil its derivative in turn.

        The pair's vectors are held still. Should their cotangent prove to vary after all, that gives NaN.
        """
        unused = ~self.isolated & (d_values == 0) & ~self.possibly_used(d_values, [], masked=True)
        still = [where(as_row(unused), StopGradient()(basis), basis) for basis in vectors]
        return where(unused, masked_multiply(d_values, math.nan), d_values), still


def nonzero_columns(a: Tensor) -> Tensor:
    return _in_each_column(a != 0)
