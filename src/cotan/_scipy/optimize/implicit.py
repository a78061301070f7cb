"""The derivative of a root, from the equation that it solves.

If `f(x, p) = 0` for every `p`, then `f_x dx + f_p dp = 0`. So `dx` takes one linear solve, however `x` was found.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from cotan._array import namespace as xp
from cotan._array import trees
from cotan._core import tree
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import DTypeError
from cotan._ir.printer import structure
from cotan._ops.checks import conform
from cotan._ops.movement import or_zeros
from cotan._scipy.jacobians import Structure, structure_of
from cotan._scipy.solving import not_reached
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.control_flow import cond
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.custom.tracing import call_traced
from cotan._transforms.engine.linearize import record

TangentSolve = Callable[[Callable[[Any], Any], Any], Any]


def _linearized(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], Any]:
    """A tangent that is zero adds nothing, even where the slope is not finite, as that of `x**n` in `n` can be."""
    followed = [x.dtype in INEXACT for x in inputs]
    tape, inputs, (outputs, results) = record(lambda *xs: flatten_tensors(function(*xs)), inputs, followed)

    def linear(tangents: Sequence[Tensor]) -> Any:
        seeds = [part if follow else None for part, follow in zip(tangents, followed)]
        return results.unflatten(map(or_zeros, tape.forward(inputs, seeds, outputs, masked=True), outputs))

    return linear


def differentiated_as_root(f: Closure, x: Any, tangent_solve: TangentSolve) -> Any:
    """`x`, at which `f` is 0, with its derivatives of every order in the parameters of `f`."""
    (leaves, unknowns), count, f = flatten_tensors(stop_gradient(x)), len(f.parameters), f.quiet()
    identity = differentiated_as_root, structure(f.graph)

    def root(inputs: Sequence[Tensor]) -> list[Tensor]:
        return call_traced(lambda *inputs: inputs[count:], tangent, inputs, True, identity)

    def tangent(inputs: list[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
        # `x` is a root here too, which is what makes higher derivatives right.
        parameters, x = inputs[:count], root(inputs)
        change = _linearized(lambda *parameters: f.with_parameters(parameters)(x), parameters)(tangents[:count])
        slope = _linearized(lambda *x: f.with_parameters(parameters)(x), x)
        dx = tangent_solve(lambda v: slope(flatten_tensors(v)[0]), tree.map_leaves(operator.neg, change))
        return _like(dx, unknowns, x, "tangent_solve")

    return unknowns.unflatten(root([*f.parameters, *leaves]))


def root_or_nan(f: Closure, x: Tensor, is_found: Tensor, tangent_solve: TangentSolve) -> Tensor:
    def failure() -> Tensor:
        return xp.astype(xp.broadcast_to(not_reached(f.parameters), x.shape), x.dtype)

    return cond(is_found, lambda: differentiated_as_root(f, x, tangent_solve), failure)


def divide_by_slope(linear: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """For equations that each have their own unknown."""
    return b / linear(xp.ones_like(b))


def solve_by_matrix(linear: Callable[[Any], Any], b: Any, known: Structure | None = None) -> Any:
    vector, unravel = trees.ravel(b)

    def flat(v: Tensor) -> Tensor:
        return trees.ravel(linear(unravel(v)))[0]

    if type_of(vector).size == 1 and vector.dtype.kind != "c":
        return unravel(divide_by_slope(flat, vector))
    like = xp.zeros(vector.shape, dtype=vector.dtype)
    return unravel((known or structure_of(flat, [like], "custom_root")).matrix(flat, like).solve(vector))


def _like(value: Any, expected: tree.Structure, like: Sequence[Tensor], name: str) -> list[Tensor]:
    leaves, given = flatten_tensors(value)
    if given != expected:
        shown = f"{tree.show_structure(given)}, but x0 is {tree.show_structure(expected)}"
        raise DTypeError(f"custom_root: {name} gives {shown}", hint="return a tree like x0")
    context = f"custom_root: {name} must give the shape of x0"
    return [conform(y, shape_of(x), context) for y, x in zip(leaves, like)]


def custom_root(
    f: Callable[[Any], Any],
    x0: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    tangent_solve: TangentSolve | None = None,
    has_aux: bool = False,
) -> Any:
    """Find a root with a solver of your own, and differentiate the equation `f(x) = 0`.

    The solver is never differentiated, so it may iterate, start at the answer or be a `callback`. The derivative, in
    whatever `f` closes over, costs one linear solve. Nothing checks that the solver's answer is a root.

    Args:
        f: A function from a tree like `x0` to another. It is traced.
        x0: The first guess, any tree. The root has no derivative in it.
        solve: A function `solve(f, x0)` that returns the root.
        tangent_solve: A function `tangent_solve(g, y)` that solves the linear system `g(x) = y`. By default, the
            matrix of `g` is built and factored.
        has_aux: Whether `solve` returns a pair `(x, aux)`. `aux` has the derivative zero.

    Returns:
        The root, or with `has_aux` `(x, aux)`.

    Raises:
        TypeError: If a function returns another tree than `x0`.
        ShapeError: If a function returns other shapes than those of `x0`.

    Example:
        >>> def square_root(a):
        ...     def newton(f, x):
        ...         return ct.while_loop(lambda x: abs(f(x)) > 1e-12, lambda x: (x + a / x) / 2, x)
        ...     return ct.custom_root(lambda x: x * x - a, 1.0, newton)
        >>> print(ct.grad(square_root)(1.0))  # right, though the loop took no step
        0.5
    """
    start, unknowns = flatten_tensors(x0)
    found = solve(f, stop_gradient(x0))
    if has_aux and (not isinstance(found, tuple | list) or len(found) != 2):
        raise DTypeError("custom_root: with has_aux=True, solve must return a pair")
    x, aux = found if has_aux else (found, None)
    leaves = _like(x, unknowns, start, "solve")

    def residual(x: Any) -> Any:
        parts = _like(f(x), unknowns, start, "f")
        return unknowns.unflatten(xp.astype(part, leaf.dtype) for part, leaf in zip(parts, leaves))

    leaves = [leaf if leaf.dtype in INEXACT else xp.astype(leaf, float) for leaf in leaves]
    x = unknowns.unflatten(leaves)
    x = differentiated_as_root(Closure.of(residual, x), x, tangent_solve or solve_by_matrix)
    return (x, stop_gradient(aux)) if has_aux else x
