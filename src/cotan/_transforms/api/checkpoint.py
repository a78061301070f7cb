"""`checkpoint`: trading computation for memory in the reverse pass."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cotan._core import tree
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_function
from cotan._core.transformed import P, R, Transformed
from cotan._transforms.api.trees import flatten_tensors, traced_copy
from cotan._transforms.control.call import Call


def checkpoint(
    fun: Callable[P, R], *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Callable[P, R]:
    """Make the gradient of `fun` keep only its arguments, and compute the rest again in the reverse pass.

    That saves memory, and costs a second run. `fun` is always traced, so it cannot branch on a tensor in Python. For
    a loop, use the loop's own `checkpoints=`.

    Args:
        fun: A function of trees that returns a tree.
        prevent_cse: Accepted as in JAX. It has no effect.
        static_argnums: The positions of arguments that are passed as they are, and not as tensors.

    Returns:
        A function with the parameters, the values and the derivatives of `fun`.

    Raises:
        TraceError: When called, if `fun` needs the value of an argument that is not static.

    Example:
        >>> block = ct.checkpoint(lambda x: ct.sin(ct.sin(x)))
        >>> print(ct.grad(block)(0.0))
        1.0
    """
    numbers = static_argnums if isinstance(static_argnums, Iterable) else [static_argnums]

    def call(*args: Any, **kwargs: Any) -> Any:
        static = {at: x for at, x in enumerate(args) if at in numbers or at - len(args) in numbers}
        leaves, structure = flatten_tensors(([None if at in static else x for at, x in enumerate(args)], kwargs))
        structures = []

        def flat() -> list[Tensor]:
            dynamic, keywords = tree.unflatten(structure, map(traced_copy, leaves))
            results, returned = flatten_tensors(fun(*[static.get(at, x) for at, x in enumerate(dynamic)], **keywords))
            structures.append(returned)
            return results

        graph, captured = trace_function(flat, [])
        return structures[0].unflatten(apply(Call(graph, checkpoint=True), captured))

    return Transformed(call, functools.partial(checkpoint, static_argnums=static_argnums), fun)
