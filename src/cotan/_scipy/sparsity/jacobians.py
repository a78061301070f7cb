"""`ct.jacfwd`, `jacrev` and `hessian`: the dense transforms, or with `sparse=True` their sparse forms."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cotan._core import tree
from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._core.trace import replay, trace_function
from cotan._core.transformed import P, Transformed
from cotan._ir.errors import TraceError, UnsupportedError
from cotan._transforms.api import jacobians as dense
from cotan._transforms.api.derivatives import Linearized, select_arguments
from cotan._transforms.api.jacobians import Argnums


def jacfwd(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    sparse: bool = False,
) -> Callable[P, Any]:
    """Make a function that gives the Jacobian of `fun` by forward mode, which suits few inputs and many outputs.

    Args:
        fun: A function of trees that returns a tree.
        argnums: The position of the argument to differentiate in, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.
        holomorphic: Whether `fun` is holomorphic, which allows complex inputs.
        sparse: Whether to find the entries that may be nonzero, and compute only those. The search is part of
            tracing, so put `jit` around a function that is called often.

    Returns:
        A function with the parameters of `fun`. It gives the Jacobian, whose axes are the output's and then the
        input's, or with `has_aux` `(jacobian, aux)`. A sparse one is a `csr_array` with a row for each element of the
        output and a column for each of the input. For trees, each leaf of the output holds a tree like the input.

    Raises:
        TypeError: When called, if an input holds integers, or is complex without `holomorphic`.
        ValueError: When called, if `argnums` repeats a position or names one that was not passed.

    Example:
        >>> print(ct.jacfwd(lambda x: x[:-1] * x[1:])(np.array([1.0, 2.0, 3.0])))
        [[2. 1. 0.]
         [0. 3. 2.]]
        >>> jacobian = ct.jacfwd(lambda x: x[:-1] * x[1:], sparse=True)(np.ones(1000))
        >>> jacobian.shape, jacobian.nnz
        ((999, 1000), 1998)
    """
    if not sparse:
        return dense.jacfwd(fun, argnums, has_aux, holomorphic)
    return _sparse_jacobian(jacfwd, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    sparse: bool = False,
) -> Callable[P, Any]:
    """Make a function that gives the Jacobian of `fun` by reverse mode, which suits many inputs and few outputs.

    Args:
        fun: A function of trees that returns a tree.
        argnums: The position of the argument to differentiate in, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.
        holomorphic: Whether `fun` is holomorphic, which allows complex results.
        sparse: Whether to give a `csr_array` of the entries that may be nonzero.

    Returns:
        A function with the parameters of `fun`. Its result is laid out as that of `jacfwd`.

    Raises:
        TypeError: When called, if an input or a result holds integers, or a result is complex without `holomorphic`.
        ValueError: When called, if `argnums` repeats a position or names one that was not passed.

    Example:
        >>> print(ct.jacrev(lambda x: ct.stack([x.sum(), x.prod()]))(np.array([1.0, 2.0, 3.0])))
        [[1. 1. 1.]
         [6. 3. 2.]]
    """
    if not sparse:
        return dense.jacrev(fun, argnums, has_aux, holomorphic)
    return _sparse_jacobian(jacrev, fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    sparse: bool = False,
) -> Callable[P, Any]:
    """Make a function that gives the second derivatives of `fun`. It is `jacfwd(jacrev(fun))`.

    Args:
        fun: A function of trees, which usually returns a scalar.
        argnums: The position of the argument to differentiate in, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.
        holomorphic: Whether `fun` is holomorphic, which allows complex inputs and results.
        sparse: Whether to give a `csr_array` of the entries that may be nonzero.

    Returns:
        A function with the parameters of `fun`. It gives the Hessian, whose axes are the output's and then the input's
        twice, or with `has_aux` `(hessian, aux)`. A call has the errors of `jacfwd` and `jacrev`.

    Example:
        >>> print(ct.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0])))
        [[6. 2.]
         [2. 0.]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic, sparse)


def _sparse_jacobian(
    transform: Callable[..., Any], fun: Callable[..., Any], argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    from cotan._scipy.sparsity.compression import sparse_blocks  # here, so that a dense Jacobian loads none of it

    name, by_columns = transform.__name__, transform is jacfwd

    def computed(args: Any, kwargs: Any) -> Any:
        run = Linearized(*select_arguments(fun, args, kwargs, argnums, name), has_aux, name)
        dense.check_dtypes(run, by_columns, holomorphic)
        return dense.assembled(run, sparse_blocks(run, by_columns, holomorphic), argnums, has_aux)

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        if state.trace is None:
            # A trace sees both sides of `where`, so its pattern is that of every point. Python's `if` has no trace.
            with suppress(TraceError, UnsupportedError):
                return _traced_first(partial(computed, args, kwargs))
        return computed(args, kwargs)

    return Transformed(jacobian, transform, fun, argnums, has_aux, holomorphic, True)


def _traced_first(function: Callable[[], Any]) -> Any:
    returned: list[Any] = []

    def flat() -> list[Tensor]:
        returned.extend(tree.flatten(function()))
        return [x for x in returned[0] if isinstance(x, Tensor)]

    results = iter(replay(*trace_function(flat, [])))
    leaves, structure = returned
    return structure.unflatten([next(results) if isinstance(x, Tensor) else x for x in leaves])
