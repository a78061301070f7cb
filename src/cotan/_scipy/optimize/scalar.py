"""`brentq`, `newton` and `fixed_point`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._array import trees
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.errors import ArgumentError
from cotan._ops.checks import Assert, conform
from cotan._scipy.messages import message_for
from cotan._scipy.optimize.brent import brent
from cotan._scipy.optimize.implicit import differentiated_as_root, divide_by_slope, root_or_nan, solve_by_matrix
from cotan._scipy.solving import (
    EPSILON,
    Fields,
    as_result,
    choose,
    extra_arguments,
    in_double,
    irregular,
    not_reached,
    real_scalar,
    require,
)
from cotan._transforms.api.closures import Closure, as_one_call
from cotan._transforms.api.control_flow import while_loop
from cotan._transforms.api.derivatives import stop_gradient

_WAY_OUT = "raise maxiter, start nearer, or pass disp=False to get NaN"


@trees.dataclass(frozen=True)
class RootResults(Fields):
    root: Any
    iterations: Any
    function_calls: Any
    converged: Any
    method: str = trees.field(static=True)

    _derived = ("flag",)

    @property
    def flag(self) -> Any:
        return message_for(self.converged, _flag)


def _flag(converged: int) -> str:
    return "converged" if converged else "convergence error"


def _traced(function: Callable[..., Any], args: Any, x: Tensor, context: str) -> Closure:
    """A function that gives a value for each element of `x`."""

    def like_x(x: Tensor) -> Tensor:
        y = as_result(function(x, *args), x.dtype, context)
        if type_of(y).size == 1:
            return xp.broadcast_to(xp.reshape(y, ()), x.shape)
        return conform(y, shape_of(x), f"{context}: the function must give a value for each element of x0")

    return Closure.of(like_x, x)


def _start(function: Callable[..., Any], args: Any, x0: Any) -> Tensor:
    """`x0` as the first step would leave it: complex if the function is, and with the shape of its results."""
    x = stop_gradient(in_double(x0))
    (result,) = Closure.of(lambda x: xp.asarray(function(x, *args)), x).graph.output_types
    x = xp.astype(x, xp.result_type(x.dtype, result.dtype))
    return xp.broadcast_to(x, result.shape) if type_of(x).size == 1 and result.rank > x.ndim else x


def brentq(
    f: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * EPSILON,
    maxiter: Any = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `f(x, *args)` between `a` and `b`, where `f` must differ in sign. It is differentiated implicitly.

    With `disp=False`, a search that does not converge gives NaN.

    Example:
        >>> def square_root(a):
        ...     return ct.scipy.optimize.brentq(lambda x: x * x - a, 0.0, 10.0)
        >>> print(ct.grad(square_root)(4.0).round(6))
        0.25
    """

    def search() -> RootResults:
        require(xtol > 0, "brentq: xtol must be positive")
        require(rtol >= 4 * EPSILON, "brentq: rtol is less than four times the rounding error")
        ends = [stop_gradient(real_scalar(x, "brentq: an end of the bracket")) for x in (a, b)]
        function = _traced(f, extra_arguments(args), ends[0], "brentq")
        left, right = ((x, function.detached()(x)) for x in ends)
        differ = xp.sign(left[1]) * xp.sign(right[1]) <= 0
        require(differ, "brentq: f(a) and f(b) must have different signs, and not be NaN", "widen the bracket")
        found = brent(function.detached(), left, right, stop_gradient(xtol), stop_gradient(rtol), maxiter)
        require(~xp.isnan(found.value), "brentq: the function is NaN inside the bracket")
        if disp:
            require(found.converged, "brentq: failed to converge", _WAY_OUT, "loop_limit")
        x = root_or_nan(function, found.x, found.converged, divide_by_slope)
        return RootResults(x, found.iterations, found.iterations + 2, found.converged, "brentq")

    result = as_one_call(search)
    return (result.root, result) if full_output else result.root


class _Iterate(NamedTuple):
    """Each element has an iteration of its own."""

    x: Tensor
    previous: tuple[Tensor, ...]  # the secant's other point, and the function there
    converged: Tensor
    is_flat: Tensor


class NewtonResult(NamedTuple):
    root: Tensor
    converged: Tensor
    zero_der: Tensor


def newton(
    func: Callable[..., Any],
    x0: Any,
    fprime: Callable[..., Any] | None = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Callable[..., Any] | None = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `func(x, *args)` near `x0`: by secants, by Newton's method with `fprime`, or Halley's with `fprime2`.

    Each element of an array `x0` is an equation of its own. One that fails is NaN. It is differentiated implicitly.
    """
    method = "secant" if fprime is None else "newton" if fprime2 is None else "halley"

    def search() -> RootResults | NewtonResult:
        require(tol > 0, "newton: tol must be positive")
        require(maxiter >= 1, "newton: maxiter must be at least 1")
        start = _start(func, args, x0)
        function = _traced(func, args, start, "newton")
        f = function.detached()
        slopes = [_traced(given, args, start, "newton").detached() for given in (fprime, fprime2) if fprime and given]

        def is_active(now: _Iterate) -> Tensor:
            return ~now.converged & ~now.is_flat & xp.isfinite(now.x)

        def improve(state: tuple[_Iterate, Any]) -> tuple[_Iterate, Any]:
            now, count = state
            value = f(now.x)
            slope = slopes[0](now.x) if slopes else (value - now.previous[1]) / (now.x - now.previous[0])
            step = value / slope
            if len(slopes) == 2:  # Halley's correction, unless it is so large as to turn the step round
                correction = step * slopes[1](now.x) / slope / 2
                step = xp.where(abs(correction) < 1, step / (1 - correction), step)
            step = xp.where(value == 0, 0, step)
            is_small = (abs(step) <= tol + rtol * abs(now.x)) & (xp.isfinite(slope) | (value == 0))
            following = _Iterate(now.x - step, () if slopes else (now.x, value), is_small, (slope == 0) & (value != 0))
            return choose(is_active(now), following, now), count + 1

        no = xp.zeros(start.shape, dtype=bool)
        first = _Iterate(start, (), no, no)
        if not slopes:
            near = start * (1 + 1e-4) + xp.where(xp.real(start) >= 0, 1e-4, -1e-4)
            other = near if x1 is None else xp.astype(xp.broadcast_to(stop_gradient(x1), start.shape), start.dtype)
            require(other != start, "newton: x1 must differ from x0")
            samples = (start, f(start)), (other, f(other))
            best, worst = choose(abs(samples[1][1]) < abs(samples[0][1]), samples[::-1], samples)
            first = _Iterate(best[0], worst, no, no)
        end, count = while_loop(lambda s: xp.any(is_active(s[0])) & (s[1] < maxiter), improve, (first, 0))

        if type_of(start).size == 1:
            converged = xp.all(end.converged)
            if disp:
                require(converged, "newton: failed to converge", _WAY_OUT, "loop_limit")
            calls = count * (1 + len(slopes)) + (0 if slopes else 2)
            x = root_or_nan(function, end.x, converged, divide_by_slope)
            return RootResults(x, count, calls, converged, method)
        is_hopeless = ~xp.any(end.converged | end.is_flat) & (start.size > 0)
        hint = "raise maxiter, or start nearer"
        require(~is_hopeless, "newton: every element failed to converge", hint, "loop_limit")

        def divide_where_found(linear: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
            slopes, probe = linear(xp.ones_like(b)), irregular(b)
            is_coupled = end.converged & (abs(linear(probe) - slopes * probe) > 1e-6 * abs(slopes))
            check = Assert("value", "newton: an equation depends on another's unknown", "for a derivative, use fsolve")
            return xp.where(end.converged, b / check(slopes, ~xp.any(is_coupled)), 0)

        x = differentiated_as_root(function, xp.where(end.converged, end.x, start), divide_where_found)
        return NewtonResult(xp.where(end.converged, x, not_reached(function.parameters)), end.converged, end.is_flat)

    result = as_one_call(search)
    if not full_output:
        return result.root
    return result if isinstance(result, NewtonResult) else (result.root, result)


def fixed_point(
    func: Callable[..., Any], x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: str = "del2"
) -> Tensor:
    """`x` with `func(x, *args) = x`, by plain "iteration" or with Aitken's "del2". It is differentiated implicitly."""
    if method not in ("del2", "iteration"):
        raise ArgumentError(f"fixed_point: there is no method {method!r}", hint='use "del2" or "iteration"')

    def search() -> Tensor:
        start = _start(func, args, x0)
        function = _traced(func, args, start, "fixed_point")
        f = function.detached()

        def improve(state: tuple[Tensor, Any, Any]) -> tuple[Tensor, Any, Any]:
            x, _, count = state
            new = f(x)
            if method == "del2":
                second = f(new)
                bend = second - 2 * new + x
                new = xp.where(bend == 0, second, x - (new - x) ** 2 / bend)
            return new, xp.max(abs(new - x) / xp.where(x == 0, 1, abs(x)), initial=0), count + 1

        x, change, _ = while_loop(lambda s: (s[1] >= xtol) & (s[2] < maxiter), improve, (start, math.inf, 0))
        require(change < xtol, "fixed_point: failed to converge", "raise maxiter, or use fsolve", "loop_limit")
        return differentiated_as_root(Closure.of(lambda x: function(x) - x, x), x, solve_by_matrix)

    return as_one_call(search)
