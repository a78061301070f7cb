"""`cg`, `gmres` and `bicgstab`: SciPy's arguments and `info`, and implicit derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import one_length
from cotan._core.dim import as_dim, decide_equal
from cotan._core.sparse import adopted, is_sparse
from cotan._core.tensor import Tensor, is_concrete, shape_of, snapshot, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INT64
from cotan._ir.errors import ArgumentError, ShapeError, UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, convert, real_dtype, result_dtype
from cotan._ops.movement import reshape
from cotan._scipy.sparse.base import extents
from cotan._scipy.sparse.linalg import krylov
from cotan._scipy.sparse.linalg.operators import LinearOperator, aslinearoperator
from cotan._transforms.api.debugging import callback as call_back
from cotan._transforms.custom.linear_solve import solve_implicitly, trace_on

Method = Callable[[krylov.System, Tensor], krylov.Outcome]
Product = Callable[[Tensor], Tensor]
_DEFAULT_RTOL = 1e-5


def _square(given: Any, name: str, context: str, size: Size | None = None) -> tuple[LinearOperator, Size]:
    if is_sparse(given) and (given := adopted(given)).format == "coo" and all(map(is_concrete, given._indices())):
        given = given.tocsr()  # its products are quicker
    m, n = extents((operator := aslinearoperator(given)).shape)
    if decide_equal(m, n) is False or (size is not None and decide_equal(m, size) is False):
        wanted = "square" if size is None else f"{size} by {size}"
        raise ShapeError(f"{context}: {name} must be {wanted}, not {list(operator.shape)}")
    return operator, m if size is None else size


def _vector(given: Any, size: Size, name: str, context: str) -> Tensor:
    x = snapshot(as_tensor(given))
    if not x.ndim or shape_of(x)[1:] not in ((), (1,)) or decide_equal(shape_of(x)[0], size) is False:
        raise ShapeError(
            f"{context}: {name} is {type_of(x)}, but the matrix has {size} rows",
            hint="pass one vector, and map over several with ct.vmap",
        )
    return conform(reshape(x, shape_of(x)[:1]), (size,), context)


def _counter(callback: Callable[[Any], Any] | None, scale: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    def shown(steps: np.ndarray, value: np.ndarray) -> np.ndarray:
        callback(value[()])  # type: ignore[misc]
        return steps + 1

    def count(steps: Tensor, value: Tensor) -> Tensor:
        value = value * scale if value.ndim else value
        if getattr(type(callback), "must_be_traced", False):
            callback(value)  # type: ignore[misc]
        elif callback is not None:  # the count goes through it, so that the call cannot be left out
            return call_back(shown, steps, steps, value)
        return steps + 1

    return count


def _solve(
    context: str,
    method: Callable[[Size, bool], Method],
    given: tuple[Any, Any, Any, Any],
    limits: tuple[Any, Any, Any],
    callback: Callable[[Any], Any] | None,
    is_hermitian: bool = False,
) -> tuple[Tensor, Tensor]:
    """`method(n, is_first)` gives the solver, for the user's own solve or for those of its derivatives."""
    (A, b, x0, M), (rtol, atol, maxiter) = given, limits
    matrix, n = _square(A, "A", context)
    inverse = None if M is None else _square(M, "M", context, n)[0]
    b = _vector(b, n, "b", context)
    if isinstance(x0, str) and x0 == "Mb":
        x0 = b if inverse is None else inverse.matvec(b)
    x0 = None if x0 is None else _vector(x0, n, "x0", context)
    if atol is None or any(isinstance(x, int | float) and x < 0 for x in (rtol, atol)):
        raise ArgumentError(f"{context}: rtol and atol cannot be {rtol} and {atol}", hint="pass numbers of at least 0")

    b = cast(b, np.result_type(result_dtype(b, 1.0), FLOAT32))
    b = cast(b, np.result_type(b.dtype, trace_on(lambda x: [matrix.matvec(x)], [b])[0].outputs[0].dtype))
    real = real_dtype(b.dtype)
    rtol, atol, usual_steps = convert(rtol, real), convert(atol, real), convert(as_dim(10 * n), INT64)
    most_steps = usual_steps if maxiter is None else convert(maxiter, INT64)

    def in_dtype(product: Product) -> Product:
        return lambda x: cast(conform(product(x), (n,), context), b.dtype)

    times, precondition = in_dtype(matrix.matvec), None if inverse is None else in_dtype(inverse.matvec)

    def first(b: Tensor) -> list[Tensor]:
        scale = _scale(b)
        tolerance = xp.maximum(rtol * krylov.norm(b / scale), atol / scale)
        start = xp.zeros_like(b) if x0 is None else xp.where(xp.any(b != 0), cast(x0, b.dtype) / scale, 0)
        system = krylov.System(times, precondition, b / scale, tolerance, most_steps, _counter(callback, scale))
        x, residual, has_broken_down = method(n, True)(system, start)
        failure = xp.where(has_broken_down, krylov.BREAKDOWN, xp.maximum(most_steps, 1))
        return [x * scale, xp.where(residual <= tolerance, 0, failure)]

    def derivative(times: Product, precondition: Product | None, b: Tensor) -> list[Tensor]:
        """The user's guess, `atol` and `maxiter` suit another right side, so this starts at 0 and is relative."""
        scale, eps = _scale(b), float(np.finfo(real).eps)
        length, relative = krylov.norm(b / scale), xp.maximum(xp.maximum(rtol, xp.minimum(atol, _DEFAULT_RTOL)), eps)
        steps = xp.maximum(most_steps, usual_steps)
        system = krylov.System(times, precondition, b / scale, relative * length, steps, _counter(None, scale))
        x, residual, _ = method(n, False)(system, xp.zeros_like(b))
        # Rounding may keep the residual above a very small tolerance, and that is no failure.
        return [xp.where(residual <= xp.maximum(relative, eps**0.5) * length, x * scale, np.nan)]

    tangent = trace_on(partial(derivative, times, precondition), [b])

    def adjoint_with(precondition: Product | None) -> Any:
        """None if the matrix or the preconditioner has no adjoint."""
        try:
            return trace_on(partial(derivative, in_dtype(matrix.rmatvec), precondition), [b])
        except UnsupportedError:
            return None

    if is_hermitian:
        adjoint = tangent
    elif inverse is None:
        adjoint = adjoint_with(None)
    else:
        adjoint = adjoint_with(in_dtype(inverse.rmatvec)) or adjoint_with(None)
    x, info = solve_implicitly(trace_on(lambda x: [times(x)], [b]), [b], trace_on(first, [b]), tangent, adjoint)
    return _without_derivative_if(info != 0, x), info


def _scale(b: Tensor) -> Tensor:
    """Dividing by it keeps the squares of a tiny or a huge right side in range."""
    largest = xp.max(abs(b), initial=0)
    return xp.where(largest > 0, largest, 1)


def _without_derivative_if(has_failed: Tensor, x: Tensor) -> Tensor:
    """`x`, as the solution of `I x = x` by a solver that gives NaN for every derivative which is not 0."""
    same = trace_on(lambda x: [x], [x])
    spoilt = trace_on(lambda x: [xp.where(has_failed & (x != 0), np.nan, x)], [x])
    return solve_implicitly(same, [x], same, spoilt, spoilt)[0]


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = _DEFAULT_RTOL,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> tuple[Tensor, Tensor]:
    """`x` and `info` for `A x = b`, by conjugate gradients. `A`, and `M` near its inverse, are Hermitian and definite.

    `info` is 0 once `norm(b - A x) <= max(rtol * norm(b), atol)`. If not, it is `maxiter`, and `x` is the last iterate,
    whose derivative is NaN.
    """
    return _solve("cg", lambda *_: krylov.conjugate_gradients, (A, b, x0, M), (rtol, atol, maxiter), callback, True)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = _DEFAULT_RTOL,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `cg`, for any square `A`. `info` is negative if the method broke down."""
    method = krylov.stabilised_biconjugate_gradients
    return _solve("bicgstab", lambda *_: method, (A, b, x0, M), (rtol, atol, maxiter), callback)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = _DEFAULT_RTOL,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
    callback_type: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `cg`, for any square `A`. It keeps `restart` vectors, 20 by default, and `maxiter` counts the restarts."""
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ArgumentError(f"gmres: callback_type cannot be {callback_type!r}", hint="use 'x', 'pr_norm' or 'legacy'")
    kept = 20 if restart is None else one_length(restart, "gmres: restart")

    def method(n: Size, is_first: bool) -> Method:
        shown = (callback_type or "legacy") if is_first and callback is not None else None
        vectors = sizes.maximum(sizes.minimum(kept, n) if isinstance(n, int) else kept, 1)
        return partial(krylov.minimal_residuals, restart=as_dim(vectors), callback_type=shown)

    return _solve("gmres", method, (A, b, x0, M), (rtol, atol, maxiter), callback)
