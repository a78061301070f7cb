"""Checking the arguments of `solve_ivp` and `odeint`, and making a `Stepper` of them."""

from collections.abc import Callable
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import decide_equal
from cotan._core.primitive import primitive_of
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import Graph, Node, reached_from
from cotan._ops.checks import conform
from cotan._ops.elementwise import Elementwise
from cotan._scipy.integrate import tableaux
from cotan._scipy.integrate.methods import Method, Rosenbrock, RungeKutta, Switching, Tolerance
from cotan._scipy.integrate.resting import Rest
from cotan._scipy.integrate.stepping import Stepper
from cotan._scipy.jacobians import Structure, structure_of
from cotan._scipy.solving import EPSILON, as_result, in_double, real_scalar, require
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.derivatives import stop_gradient

_EXPLICIT = {"RK23": tableaux.BOGACKI_SHAMPINE, "RK45": tableaux.DORMAND_PRINCE_5, "DOP853": tableaux.DORMAND_PRINCE_8}
_STIFF = "Radau", "BDF", "LSODA"
_JUMPING = "atan2", "ceil", "copysign", "floor", "floor_divide", "fmod", "remainder", "rint", "sign", "trunc"


def _method(given: Any, structure: Callable[[], Structure]) -> Method:
    is_scipys = isinstance(given, type) and given.__module__.startswith("scipy.")
    name = given.__name__ if is_scipys else given
    if name in _EXPLICIT:
        return RungeKutta(_EXPLICIT[name])
    if name in _STIFF:
        return Switching(Rosenbrock(structure())) if name == "LSODA" else Rosenbrock(structure())
    raise ArgumentError(f"solve_ivp: there is no method {given!r}", hint=f"use one of {[*_EXPLICIT, *_STIFF]}")


def _field(fun: Callable[[Tensor, Tensor], Any], t: Tensor, y: Tensor, context: str) -> Closure:
    def field(t: Tensor, y: Tensor) -> Tensor:
        slope = as_result(fun(t, y), y.dtype, context)
        if slope.ndim and decide_equal(type_of(slope).size, shape_of(y)[0]) is False:
            raise ShapeError(
                f"{context}: the function returns {type_of(slope)} for a state of {type_of(y)}",
                hint="return one derivative for each element of the state",
            )
        return conform(xp.ravel(slope), shape_of(y), context) if slope.ndim else xp.broadcast_to(slope, y.shape)

    return Closure.of(field, t, y)


def _is_continuous_in_time(field: Graph) -> bool:
    """False if it may not be: if the time reaches a comparison, a rounding, or a loop or a branch."""
    timed = reached_from([field.inputs[-2]], field.nodes)

    def is_continuous(node: Node) -> bool:
        op = primitive_of(node)
        may_jump = op.graphs or not op.differentiable or (isinstance(op, Elementwise) and op.function in _JUMPING)
        return not may_jump and all(y.dtype in INEXACT for y in node.outputs)

    return all(is_continuous(node) for node in field.nodes if not timed.isdisjoint(node.inputs))


def _tolerance(rtol: Any, atol: Any, y: Tensor, context: str) -> Tolerance:
    parts = [in_double(x) for x in (rtol, atol)]
    relative, absolute = (conform(x, shape_of(y), f"{context}: a tolerance") if x.ndim else x for x in parts)
    require(~(absolute < 0), f"{context}: atol is negative")
    return stop_gradient(Tolerance(xp.maximum(relative, 100 * EPSILON), absolute))


def make_stepper(
    context: str,
    fun: Callable[[Tensor, Tensor], Any],
    span: tuple[Any, Any],
    y0: Tensor,
    method: Any,
    *,
    rtol: Any,
    atol: Any,
    first_step: Any,
    min_step: Any,
    max_step: Any,
    max_steps: Any,
    band: tuple[Any, Any],
    sparsity: Any = None,
    breaks: Any = None,
) -> Stepper:
    if y0.ndim != 1:
        raise ShapeError(
            f"{context}: y0 must be a vector, not {type_of(y0)}", "flatten it, and reshape in the function"
        )
    start, end = (real_scalar(t, f"{context}: a time") for t in span)
    f, direction = _field(fun, start, y0, context), xp.where(end < start, -1.0, 1.0)
    require(max_step > 0, f"{context}: max_step must be positive")
    require(min_step >= 0, f"{context}: min_step is negative")
    require(max_steps is None or max_steps > 0, f"{context}: max_steps must be positive")
    if first_step is not None:
        first_step = real_scalar(first_step, f"{context}: first_step")
        require(first_step > 0, f"{context}: first_step must be positive")
    method = _method(method, lambda: structure_of(f.quiet(), [start, y0], context, sparsity, band))
    return Stepper(
        f=f,
        method=method,
        tolerance=_tolerance(rtol, atol, y0, context),
        t_start=start,
        t_end=end,
        direction=direction,
        first_step=first_step,
        min_step=stop_gradient(min_step),
        max_step=stop_gradient(max_step),
        max_steps=max_steps,
        breaks=None if breaks is None else stop_gradient(xp.sort(direction * xp.ravel(in_double(breaks)))),
        follows_fronts=_is_continuous_in_time(f.quiet().graph),
        rest=Rest.of(f, start, y0),
    )
