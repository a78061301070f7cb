"""The matrix exponential, by Higham's scaling and squaring (SIAM J. Matrix Anal. Appl. 26, 2005)."""

import math
from typing import Any

from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.dtypes import FLOAT64
from cotan._linalg.matrices import as_factor, product
from cotan._linalg.operands import stored, working
from cotan._linalg.solving import Solve, identity_like
from cotan._ops.elementwise import real_dtype, where
from cotan._ops.functions import ceil, exp2, log2
from cotan._ops.movement import StopGradient
from cotan._ops.reduction import reduce
from cotan._transforms.control.loop import run_loop


def _pade(a: Tensor, degree: int) -> Tensor:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    square = product(a, a)
    powers = [identity_like(a), square, product(square, square)]
    powers.append(product(powers[2], square))

    def in_squares(weights: list[float]) -> Tensor:
        def combined(weights: list[float], powers: list[Tensor]) -> Tensor:
            first, *rest = [weight * power for weight, power in zip(weights, powers)]
            return sum(rest, first)

        low = combined(weights, powers)
        return low + product(powers[3], combined(weights[4:], powers[1:])) if weights[4:] else low

    even, odd = in_squares(weights[::2]), product(a, in_squares(weights[1::2]))
    return Solve()(even - odd, even + odd)


def _squared(x: Tensor, times: Tensor) -> Tensor:
    def step(carries: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        x, left = carries[1:]
        active = left > 0
        idle_as_zero = where(active, x, 0)  # a finished matrix must not overflow into the gradient
        return [reduce("maximum", left > 1), where(active, product(idle_as_zero, idle_as_zero), x), left - 1], []

    carries = [reduce("maximum", times > 0), x, times]
    if not is_concrete(times):
        return run_loop(step, carries, [], None, conditional=True).carries[1]
    while carries[0]:
        carries, _ = step(carries, [])
    return carries[1]


def expm(x: Any, /) -> Tensor:
    """The matrix exponential."""
    a, dtype = working(x, "expm")
    degree, reach = (13, 5.371920351148152) if real_dtype(a.dtype) == FLOAT64 else (7, 3.925724783138660)
    norm = as_factor(reduce("maximum", reduce("add", abs(StopGradient()(a)), [a.ndim - 2]), [a.ndim - 2]))
    times = ceil(log2(where((norm > reach) & (norm < math.inf), norm / reach, 1)))
    return stored(_squared(_pade(a * exp2(-times), degree), times), dtype)
