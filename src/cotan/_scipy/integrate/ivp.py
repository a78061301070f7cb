"""`solve_ivp`."""

import math
from collections.abc import Callable
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import is_sequence
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._scipy.bands import Pattern
from cotan._scipy.integrate.collecting import Collector
from cotan._scipy.integrate.events import Event
from cotan._scipy.integrate.problem import make_stepper
from cotan._scipy.integrate.results import OdeResult
from cotan._scipy.integrate.stepping import Stepper
from cotan._scipy.solving import in_double, require
from cotan._transforms.api.closures import as_one_call
from cotan._transforms.api.derivatives import stop_gradient


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    min_step: Any = 0.0,
    max_step: Any = math.inf,
    jac: Any = None,
    jac_sparsity: Any = None,
    lband: int | None = None,
    uband: int | None = None,
    max_steps: Any = None,
    checkpoints: int | None = None,
    pad_events: int | None = None,
) -> OdeResult:
    """Solve `dy/dt = fun(t, y, *args)` from `y0` over `t_span`, as SciPy does, and differentiably.

    "Radau" and "BDF" are the Rosenbrock method Rodas5P, and "LSODA" switches between that and "RK45". They take
    the Jacobian from cotan, so of `jac` only a sparse matrix's pattern is used.

    Beyond SciPy, the solver fails after `max_steps` steps, and `checkpoints` bounds the memory of a gradient. With
    `pad_events=k`, each event has its first `k` rows and `t_eval` keeps its length, with NaN for what did not happen.

    A failure sets `status` to -1, and what was not reached is NaN, as is its derivative.

    Example:
        >>> def remaining(rate):
        ...     return ct.scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], rtol=1e-6).y[0, -1]
        >>> print(ct.jit(ct.grad(remaining))(0.5).round(4))  # -2 / e
        -0.7358
    """
    if args is not None and not is_sequence(args):
        raise DTypeError("solve_ivp: args must be a tuple", hint="write args=(x,)")
    extra, start = () if args is None else tuple(args), in_double(y0)
    if is_concrete(start) and not xp.all(xp.isfinite(stop_gradient(start))):
        raise ArgumentError("solve_ivp: y0 is not finite")
    functions = () if events is None else [events] if callable(events) else events
    is_jac_sparse = hasattr(jac, "tocsr") or isinstance(jac, Pattern)

    def solve() -> OdeResult:
        t_start, t_end = t_span
        stepper = make_stepper(
            "solve_ivp",
            lambda t, y: fun(t, y[:, None] if vectorized else y, *extra),
            (t_start, t_end),
            start,
            method,
            rtol=rtol,
            atol=atol,
            first_step=first_step,
            min_step=min_step,
            max_step=max_step,
            max_steps=max_steps,
            sparsity=jac if jac_sparsity is None and is_jac_sparse else jac_sparsity,
            band=(lband, uband),
        )
        if stepper.first_step is not None:
            span = abs(stepper.t_end - stepper.t_start)
            require(~(stepper.first_step > span), "solve_ivp: first_step exceeds t_span")
        watched = [Event.of(function, extra, stepper.t_start, start) for function in functions]
        times = None if t_eval is None else _checked_times(t_eval, stepper)
        collector = Collector(stepper, start, watched, pad_events)
        collector.run(times, bool(dense_output), checkpoints)
        return collector.result(has_events=events is not None)

    return as_one_call(solve)


def _checked_times(t_eval: Any, stepper: Stepper) -> Tensor:
    times, direction = in_double(t_eval), stepper.direction
    if times.ndim != 1:
        raise ShapeError(f"solve_ivp: t_eval must be a vector, not {type_of(times)}")
    is_outside = (direction * (times - stepper.t_start) < 0) | (direction * (times - stepper.t_end) > 0)
    require(~is_outside & ~xp.isnan(times), "solve_ivp: t_eval is not within t_span")
    require(direction * xp.diff(times) > 0, "solve_ivp: t_eval is not sorted in the direction of t_span, or repeats")
    return times
