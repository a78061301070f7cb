"""`root` and `fsolve`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cotan._array import namespace as xp
from cotan._array import trees
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.errors import ArgumentError, DTypeError, UnsupportedError
from cotan._ops.checks import conform
from cotan._scipy.jacobians import Structure, structure_of
from cotan._scipy.messages import message_for
from cotan._scipy.optimize.dogleg import Outcome, dogleg
from cotan._scipy.optimize.implicit import root_or_nan, solve_by_matrix
from cotan._scipy.solving import Fields, as_result, extra_arguments, from_pairs, in_double, to_pairs
from cotan._transforms.api.closures import Closure, as_one_call
from cotan._transforms.api.derivatives import grad, stop_gradient

_XTOL = 1.49012e-8
_FLATTENING = "hybr", "lm"
_METHODS = (
    *_FLATTENING, "broyden1", "broyden2", "anderson", "linearmixing", "diagbroyden", "excitingmixing",
    "krylov", "df-sane"
)  # fmt: skip
_MESSAGES = {
    Outcome.RUNNING: "The search has not ended.",
    Outcome.CONVERGED: "The solution converged.",
    Outcome.TOO_MANY_CALLS: "The function was called maxfev times, without convergence.",
    Outcome.NO_PROGRESS: "No step makes progress: there may be no root nearby, or the function may be NaN.",
}


def _wording(status: int) -> str:
    return _MESSAGES[Outcome(status)]


@trees.dataclass(frozen=True)
class OptimizeResult(Fields):
    """`status` is 1 after convergence. After a failure `x` is NaN, and `fun` is the residual where the search ended."""

    x: Any
    success: Any
    status: Any
    fun: Any
    nfev: Any
    njev: Any
    nit: Any
    method: str = trees.field(static=True)

    @property
    def message(self) -> Any:
        return message_for(self.status, _wording)


def _solved(
    context: str, fun: Callable[[Tensor], Any], x0: Any, method: str, xtol: Any, maxfev: Any, band: Any, factor: Any
) -> OptimizeResult:
    given = stop_gradient(in_double(x0))
    given = xp.ravel(given) if method in _FLATTENING else given
    is_complex = given.dtype.kind == "c"

    def flat(x: Tensor) -> Tensor:
        return to_pairs(xp.ravel(x)) if is_complex else xp.ravel(x)

    def shaped(x: Tensor) -> Tensor:
        return xp.reshape(from_pairs(x) if is_complex else x, given.shape)

    def residual(x: Tensor) -> Tensor:
        y = flat(as_result(fun(shaped(x)), given.dtype, context))
        if decide_equal(*shape_of(y), *shape_of(x)) is not False:
            return conform(y, shape_of(x), context)
        if method != "lm" or y.shape[0] < x.shape[0]:
            problem = f"{context}: the function gives {y.shape[0]} values for the unknowns {type_of(given)}"
            raise DTypeError(problem, hint='give one equation for each unknown; root(method="lm") takes more')
        return y

    start = flat(given)
    f = Closure.of(residual, start)
    is_square = f.graph.output_types[0].shape == shape_of(start)
    band = (None, None) if band is None else tuple(2 * side + 1 if is_complex else side for side in band)
    structure = structure_of(f.quiet(), [start], context, None, band) if is_square else Structure()
    most_calls = xp.where(maxfev > 0, maxfev, 200 * (start.shape[0] + 1))
    end = dogleg(f.detached(), start, structure, stop_gradient(xtol), most_calls, stop_gradient(factor), is_square)
    success = end.outcome == int(Outcome.CONVERGED)
    # A band that leaves entries out may still converge, but would give a wrong derivative. So that finds its own.
    equation = f if is_square else Closure.of(grad(lambda x: xp.sum(f.quiet()(x) ** 2)), start)
    x = root_or_nan(equation, end.x, success, partial(solve_by_matrix, known=None if is_square else structure))
    # The residual of a root is 0 whatever the parameters, but that of least squares has a derivative.
    value = shaped(end.value) if is_square else xp.where(success, f.quiet()(xp.where(success, x, end.x)), end.value)
    return OptimizeResult(shaped(x), success, end.outcome, value, end.evaluations, end.jacobians, end.jacobians, method)


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: dict[str, Any] | None = None,
) -> OptimizeResult:
    """A root of `fun(x, *args)` near `x0`, differentiated implicitly. With "lm", more equations give least squares.

    Every `method` is Powell's dogleg with cotan's own Jacobian, so a function given as `jac` is not called. Of the
    `options`, it reads `xtol`, `maxfev`, `maxiter`, `band` and `factor`.
    """
    if (name := method.lower()) not in _METHODS:
        raise ArgumentError(f"root: there is no method {method!r}", hint=f"use one of {list(_METHODS)}")
    if callback is not None:
        raise UnsupportedError("root: compiled code has no callback", hint="call ct.debug_print in the function")
    chosen, gives_pair = options or {}, not callable(jac) and bool(jac)

    def residual(x: Tensor) -> Any:
        result = fun(x, *extra_arguments(args))
        return result[0] if gives_pair else result

    xtol, maxfev = chosen.get("xtol", _XTOL if tol is None else tol), chosen.get("maxfev", chosen.get("maxiter"))
    settings = xtol, 0 if maxfev is None else maxfev, chosen.get("band"), chosen.get("factor", 100)
    return as_one_call(lambda: _solved("root", residual, x0, name, *settings))


def fsolve(
    func: Callable[..., Any],
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = _XTOL,
    maxfev: Any = 0,
    band: tuple[int, int] | None = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    """The `x` of `root`, which is NaN if the search fails. `fprime`, `epsfcn` and `diag` have no effect."""
    settings = xtol, maxfev, band, factor
    result = as_one_call(lambda: _solved("fsolve", lambda x: func(x, *extra_arguments(args)), x0, "hybr", *settings))
    if not full_output:
        return result.x
    return result.x, {"nfev": result.nfev, "njev": result.njev, "fvec": result.fun}, result.status, result.message
