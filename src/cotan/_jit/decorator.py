"""`jit`, which checks its options and picks the back end."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._jit.function import Jitted
from cotan._jit.signature import Parameters


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    device: str = "cpu",
) -> Any:
    """Compile `fun`, loops and derivatives included, to one native function. It also serves as a decorator.

    `shapes` names axes of arguments, as in `{"x": "batch time 64"}`; one compilation serves every size of a named
    axis. Static arguments are part of the program, and each new value is traced anew. `donate_argnums` allows
    cotan to overwrite those arguments, which it does not yet do.
    """
    if device not in ("cpu", "cuda"):
        raise UnsupportedError(f"jit: there is no back end for the device {device!r}", hint="use 'cpu' or 'cuda'")
    if fun is None:
        return functools.partial(
            jit, shapes=shapes, static_argnums=static_argnums, static_argnames=static_argnames, device=device
        )
    if not callable(fun):
        raise ArgumentError(f"jit: takes a function, not {type(fun).__name__}")
    parameters = Parameters(fun, static_argnums, static_argnames, shapes)
    if device == "cuda":
        from cotan._jit.cuda import CudaJitted  # on first use, as it loads the back end

        return CudaJitted(fun, parameters)
    return Jitted(fun, parameters)
