"""`custom_linear_solve`: trees and checks around the op."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.tensor import Tensor, shape_of, snapshot, type_of
from cotan._core.trace import replay
from cotan._ir.errors import DTypeError, UnsupportedError
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast, convert, result_dtype
from cotan._ops.functions import adjoint as conjugate
from cotan._transforms.api.trees import as_pair, flatten_tensors
from cotan._transforms.custom.linear_solve import adjoint_product, solve_implicitly, trace_on

_NAME = "custom_linear_solve"
Product = Callable[[Any], Any]
Solver = Callable[[Product, Any], Any]


def _leaves_like(returned: Any, structure: tree.Structure, b: Sequence[Tensor], name: str) -> list[Tensor]:
    leaves, given = flatten_tensors(returned)
    if given != structure:
        shown = f"{tree.show_structure(given)}, but b is {tree.show_structure(structure)}"
        raise DTypeError(f"{_NAME}: {name} gives {shown}", hint="return a tree like b")
    return [conform(y, shape_of(x), f"{_NAME}: {name} must give the shape of b") for y, x in zip(leaves, b)]


def _in_dtype(y: Tensor, x: Tensor, name: str) -> Tensor:
    if not np.can_cast(y.dtype, x.dtype, "same_kind"):
        raise DTypeError(f"{_NAME}: {name} gives {type_of(y)} for a system in {x.dtype}", hint="convert b with astype")
    return cast(y, x.dtype)


def custom_linear_solve(
    matvec: Product,
    b: Any,
    solve: Solver,
    transpose_solve: Solver | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Solve a linear system with a solver of your own, and differentiate the equation `matvec(x) = b`.

    The solver is traced but never differentiated, so it may iterate or be a `callback`. Each derivative, in `b` or in
    whatever `matvec` closes over, costs one more solve.

    Args:
        matvec: The product of the matrix with a tree like `b`. It must be linear.
        b: The right-hand side, any tree.
        solve: A function `solve(matvec, b)` that returns `x`.
        transpose_solve: A function `transpose_solve(vecmat, b)` that solves the transposed system, whose product is
            `vecmat`. Reverse mode needs it, unless the matrix is symmetric.
        symmetric: Whether the matrix equals its transpose, with no conjugation.
        has_aux: Whether the solvers return a pair `(x, aux)`. `aux` has the derivative zero.

    Returns:
        `x`, or with `has_aux` `(x, aux)`.

    Raises:
        TypeError: If a function returns another tree than `b`, or in reverse mode if there is neither
            `transpose_solve` nor `symmetric`.
        ShapeError: If a function returns other shapes than those of `b`.

    Example:
        >>> a = np.array([[2.0, 0.0], [0.0, 4.0]])
        >>> def solve(matvec, b):
        ...     return ct.callback(np.linalg.solve, b, a, b)
        >>> def total(b):
        ...     return ct.custom_linear_solve(lambda x: a @ x, b, solve, symmetric=True).sum()
        >>> print(ct.grad(total)(np.ones(2)))
        [0.5  0.25]
    """
    leaves, structure = flatten_tensors(b)
    leaves = [convert(x, result_dtype(x, 1.0)) for x in leaves]
    aux_structures = []

    def product(*vector: Tensor) -> list[Tensor]:
        return _leaves_like(matvec(structure.unflatten(vector)), structure, leaves, "matvec")

    # The system is in the dtype of `A @ b`.
    pairs = zip(leaves, trace_on(product, leaves)[0].output_types)
    leaves = [cast(x, np.result_type(x.dtype, y.dtype)) for x, y in pairs]
    traced_product = trace_on(lambda *vector: [cast(y, x.dtype) for y, x in zip(product(*vector), vector)], leaves)

    def vecmat(vector: Any) -> Any:
        given = [cast(y, x.dtype) for y, x in zip(_leaves_like(vector, structure, leaves, "vecmat's caller"), leaves)]
        parts = adjoint_product(
            lambda *xs: replay(traced_product[0], [*traced_product[1], *xs]), [*map(conjugate, given)]
        )
        return structure.unflatten(map(conjugate, parts))

    def solved(solver: Solver, times: Product, name: str, *right: Tensor) -> list[Tensor]:
        x, aux = solver(times, structure.unflatten(map(snapshot, right))), None
        if has_aux:
            x, aux = as_pair(x, f"{_NAME}: with has_aux=True, {name} must return a pair")
        aux_leaves, aux_structure = flatten_tensors(aux)
        aux_structures.append(aux_structure)
        solution = [_in_dtype(y, x, name) for y, x in zip(_leaves_like(x, structure, leaves, name), leaves)]
        return [*solution, *aux_leaves]

    def adjoint_solved(solver: Solver, times: Product, *right: Tensor) -> list[Tensor]:
        return [*map(conjugate, solved(solver, times, "transpose_solve", *map(conjugate, right))[: len(leaves)])]

    first = graph, captured = trace_on(partial(solved, solve, matvec, "solve"), leaves)
    tangent = (graph.pruned(graph.outputs[: len(leaves)]), captured) if has_aux else first
    adjoint = None
    if symmetric and transpose_solve is None and all(x.dtype.kind != "c" for x in leaves):
        adjoint = tangent
    elif symmetric:
        adjoint = trace_on(partial(adjoint_solved, transpose_solve or solve, matvec), leaves)
    elif transpose_solve is not None:
        with suppress(UnsupportedError):  # `matvec` has no transpose, which only reverse mode minds
            adjoint = trace_on(partial(adjoint_solved, transpose_solve, vecmat), leaves)
    results = solve_implicitly(traced_product, leaves, first, tangent, adjoint)
    x = structure.unflatten(results[: len(leaves)])
    return (x, aux_structures[0].unflatten(results[len(leaves) :])) if has_aux else x
