"""The matrix exponential, by scaling and squaring a Pade approximant (Higham, SIAM J. Matrix Anal. Appl. 26, 2005).

Mixed units, or one fast rate, make the norm huge and so the scaled matrix tiny. Adding 1 to its diagonal would round
away all that the slow part knows. So each diagonal element is kept as its distance from 1 until that distance is large,
as `expm1` does for numbers. Surplus squarings then lose nothing, and the result does not depend on the units.
"""

import math
from typing import Any

from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir.dtypes import BOOL, FLOAT64
from cotan._linalg.matrices import as_column, as_row, diagonal_of, keep, per_matrix_factor, product
from cotan._linalg.operands import in_storage_precision, in_working_precision
from cotan._linalg.solving import Solve, identity_like
from cotan._ops.elementwise import real_dtype, where
from cotan._ops.functions import ceil, exp2, log2, maximum
from cotan._ops.movement import StopGradient, full
from cotan._ops.reduction import reduce
from cotan._transforms.control.loop import run_loop

# Up to this norm the approximant's denominator is diagonally dominant. So its solve exchanges no rows, which would mix
# elements of different units.
_LARGEST_NORM = 0.75


def _pade_minus_identity(a: Tensor) -> Tensor:
    degree = 7 if real_dtype(a.dtype) == FLOAT64 else 5
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity_like(a), product(a, a)]
    while 2 * len(powers) <= degree:
        powers.append(product(powers[-1], powers[1]))

    def in_squares(weights: list[float]) -> Tensor:
        first, *rest = [weight * power for weight, power in zip(weights, powers, strict=True)]
        return sum(rest, first)

    even, odd = in_squares(weights[::2]), product(a, in_squares(weights[1::2]))
    return Solve()(even - odd, 2 * odd)


def _add_ones(x: Tensor, on_diagonal: Tensor) -> Tensor:
    return where(as_row(on_diagonal), keep(x + 1, lambda i, j: i == j, x), x)


def _square_repeatedly(x: Tensor, times: Tensor) -> Tensor:
    """`identity + x`, squared so many times. `lacks_one` marks the diagonal elements that the 1 is yet to join."""

    def step(carries: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        x, lacks_one, remaining = carries[1:]
        leaving = lacks_one & (abs(diagonal_of(x)) > 0.5)
        x, lacks_one, active = _add_ones(x, leaving), lacks_one & ~leaving, remaining > 0
        y = where(active, x, 0)  # a finished matrix must not overflow into the gradient
        square = product(y, y) + (where(as_row(lacks_one), y, 0) + where(as_column(lacks_one), y, 0))
        return [reduce("maximum", remaining > 1), where(active, square, x), lacks_one, remaining - 1], []

    carries = [reduce("maximum", times > 0), x, full(shape_of(x)[:-1], True, BOOL), times]
    if is_concrete(times):
        while carries[0]:
            carries, _ = step(carries, [])
    else:
        carries = run_loop(step, carries, [], None, conditional=True).carries
    return _add_ones(carries[1], carries[2])


def expm(x: Any, /) -> Tensor:
    """The exponential of a square matrix, or of each in a stack. Its accuracy does not depend on the rows' units.

    Raises:
        ShapeError: If `x` is not square.

    Example:
        >>> print(ct.linalg.expm(np.array([[0.0, 2.0], [0.0, 0.0]])))
        [[1. 2.]
         [0. 1.]]
    """
    a, dtype = in_working_precision(x, "expm")
    size = abs(StopGradient()(a))
    column_sums, row_sums = (reduce("add", size, [axis]) for axis in (a.ndim - 2, a.ndim - 1))
    norm = per_matrix_factor(reduce("maximum", maximum(column_sums, row_sums), [a.ndim - 2]))
    excess = norm / _LARGEST_NORM
    times = ceil(log2(where((excess > 1) & (excess < math.inf), excess, 1)))
    return in_storage_precision(_square_repeatedly(_pade_minus_identity(a * exp2(-times)), times), dtype)
