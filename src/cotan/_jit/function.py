"""`jit`."""

from collections.abc import Callable
from typing import Any

from cotan._core.primitive import Executor
from cotan._core.tensor import type_of
from cotan._core.trace import replay, trace_function
from cotan._ir.interpreter import evaluate
from cotan._transforms.control_flow import flatten_tensors

Executor.run = evaluate


def jit(fun: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        static = options.get("static_argnums", ())
        static = (static,) if isinstance(static, int) else static
        leaves, structure = flatten_tensors(([None if i in static else a for i, a in enumerate(args)], kwargs))
        out = []

        def flat(*xs: Any) -> Any:
            a, k = structure.unflatten([type(leaf)(x._data) for x, leaf in zip(xs, leaves)])
            results, returned = flatten_tensors(fun(*[args[i] if i in static else x for i, x in enumerate(a)], **k))
            out.append(returned)
            return results

        graph, captured = trace_function(flat, map(type_of, leaves))
        return out[0].unflatten(replay(graph, captured + leaves))

    return call
