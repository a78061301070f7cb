"""`checkpoint`: trading computation for memory in the reverse pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cotan._core import tree
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_function
from cotan._core.transformed import P, R, Transformed
from cotan._transforms.api.control_flow import flatten_tensors, traced_copy
from cotan._transforms.control.call import Call


def checkpoint(
    fun: Callable[P, R], *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Callable[P, R]:
    """`fun`, but its gradient keeps only its arguments, and computes the rest again. `prevent_cse` has no effect."""
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums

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
