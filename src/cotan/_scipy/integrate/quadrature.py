"""`quad`: its arguments, and limits at which the integrand is infinite."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import UnsupportedError
from cotan._scipy.integrate.integral_op import integral_of
from cotan._scipy.integrate.kronrod import NODES
from cotan._scipy.solving import (
    EPSILON,
    as_result,
    choose,
    extra_arguments,
    from_pairs,
    not_reached,
    real_scalar,
    require,
    to_pairs,
    with_derivative_of,
)
from cotan._transforms.api.closures import Closure, as_one_call
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.api.vmap import vmap

_PIECES_PER_LIMIT = 8  # SciPy extrapolates round a kink, which can mislead; plain bisection needs more intervals


def _carrying_singularities(f: Closure, make_edges: Callable[[], Tensor]) -> tuple[Closure, Tensor]:
    """The same integral, in a variable in which the edges where `f` is not finite stand still.

    Leibniz's rule needs `f` at an edge that moves. For a pendulum's period, which ends at `1 / sqrt(cos(x) - cos(b))`,
    there is none. So the integrand is stretched instead, by an amount that is 0 but has the edge's derivative.
    The stretch and `f` itself each have a derivative in `b` whose integral diverges. So that they cancel first, the
    integrand makes the edges anew from the caller's tensors.
    """
    edges = make_edges()
    fixed = stop_gradient(edges)
    is_singular = xp.isfinite(fixed) & ~xp.all(xp.isfinite(vmap(f.quiet().detached())(fixed)), axis=1)

    def stretched(x: Tensor) -> tuple[Tensor, Tensor]:
        shifts, at = xp.where(is_singular, make_edges() - fixed, 0), xp.sum(fixed[1:-1] < stop_gradient(x))
        low, high, first, second = fixed[at], fixed[at + 1], shifts[at], shifts[at + 1]
        is_finite = xp.isfinite(high - low) & (high > low)
        slope = xp.where(is_finite, (second - first) / xp.where(is_finite, high - low, 1), 0)
        shift = xp.where(is_finite, first + slope * xp.where(is_finite, x - low, 0), first + second)
        shift, slope = with_derivative_of((shift, slope), (xp.zeros(()), xp.zeros(())))
        return f(x + shift) * (1 + slope), xp.ones(())

    return Closure.of(stretched, edges[0]), with_derivative_of(xp.where(is_singular, fixed, edges), fixed)


def quad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    """The integral of `func(x, *args)` from `a` to `b`, which may be infinite, and an estimate of its error.

    `points` are where the function jumps, bends or is infinite. It is differentiable in the limits and the points too.
    If `8 * limit` intervals miss the tolerance, the error says so. If they miss it by far, the integral is NaN.
    """
    if weight is not None:
        raise UnsupportedError(f"quad: there is no rule for weight={weight!r}", "multiply the function by the weight")

    def integrand(x: Tensor) -> Tensor:
        y = func(x, *extra_arguments(args))
        if complex_func:
            return to_pairs(xp.reshape(as_result(y, np.dtype(complex), "quad"), (1,)))
        return real_scalar(y, "quad: the integrand")[None]

    def rising_edges() -> Tensor:
        start, end = real_scalar(a, "quad: a"), real_scalar(b, "quad: b")
        low, high = choose(end < start, (end, start), (start, end))
        inner = xp.sort(xp.ravel(as_result(() if points is None else points, FLOAT64, "quad: points")))
        return xp.concat([low[None], xp.where(inner <= low, low, xp.where(inner >= high, high, inner)), high[None]])

    def compute() -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        start, end, absolute, relative = (real_scalar(x, "quad") for x in (a, b, epsabs, epsrel))
        require(limit > 0, "quad: limit must be positive")
        require((absolute > 0) | (relative >= 50 * EPSILON), "quad: epsabs is not positive, and epsrel is too small")
        if points is not None:
            require(~xp.isinf(start) & ~xp.isinf(end), "quad: points need finite limits", "split the integral there")
        f, edges = _carrying_singularities(Closure.of(integrand, start), rising_edges)
        most_pieces = _PIECES_PER_LIMIT * max(operator.index(limit), 1)
        value, error, pieces = integral_of(f, edges, stop_gradient(absolute), stop_gradient(relative), most_pieces)
        # Each bisection adds one interval and applies the rule twice. The whole line starts as two intervals.
        first_pieces = xp.sum(edges[1:] > edges[:-1]) + (xp.isinf(start) & (start == -end))
        info = {"neval": len(NODES) * (2 * pieces - first_pieces), "last": pieces}
        value = xp.where(xp.isnan(value), not_reached([start, end, *f.parameters]), value)
        value, error = (from_pairs(x)[0] if complex_func else x[0] for x in (value, error))
        return xp.where(end < start, -value, value), stop_gradient(error), info

    value, error, info = as_one_call(compute)
    return (value, error, info) if full_output else (value, error)
