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
    """The Jacobian of `fun` by forward mode, which suits few inputs. Its axes are the output's, then the input's.

    With `sparse`, it is a `csr_array` with a row for each element of the output and a column for each of the input.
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
    """The Jacobian of `fun` by reverse mode, which suits few outputs. It is laid out as that of `jacfwd`."""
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
    """The second derivatives of `fun`, by forward mode over reverse mode. With `sparse`, as a `csr_array`."""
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
