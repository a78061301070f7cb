"""`jit`, which checks its options and picks the back end."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload

from cotan._core.transformed import P, R
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._jit.function import CacheInfo, Jitted
from cotan._jit.signature import Parameters

F = TypeVar("F", bound=Callable[..., Any])

# mypy and pyright go by this name, and read the overloads. Jedi goes by its value: it cannot follow a ParamSpec, so it
# reads the plain signature below, by which the result is the function itself with two more methods.
TYPE_CHECKING = False


class _Reports(Protocol):
    def cache_info(self) -> CacheInfo: ...

    def explain(self, *args: Any, **kwargs: Any) -> Any: ...


class _Decorator(Protocol):
    def __call__(self, fun: Callable[P, R], /) -> Jitted[P, R]: ...


if TYPE_CHECKING:

    @overload
    def jit(
        fun: Callable[P, R],
        *,
        shapes: Mapping[str, Any] | None = None,
        static_argnums: int | Sequence[int] | None = None,
        static_argnames: str | Sequence[str] | None = None,
        donate_argnums: int | Sequence[int] | None = None,
        device: str = "cpu",
        fastmath: bool = True,
    ) -> Jitted[P, R]: ...

    @overload
    def jit(
        fun: None = None,
        *,
        shapes: Mapping[str, Any] | None = None,
        static_argnums: int | Sequence[int] | None = None,
        static_argnames: str | Sequence[str] | None = None,
        donate_argnums: int | Sequence[int] | None = None,
        device: str = "cpu",
        fastmath: bool = True,
    ) -> _Decorator: ...


def jit(
    fun: F | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    device: str = "cpu",
    fastmath: bool = True,
) -> F | _Reports:
    """Compile `fun`, loops and derivatives included, to one native function. It also serves as a decorator.

    `shapes` names axes of arguments, as in `{"x": "batch time 64"}`; one compilation serves every size of a named
    axis. Static arguments are part of the program, and each new value is traced anew. `donate_argnums` allows
    cotan to overwrite those arguments, which it does not yet do. With `fastmath=False`, no product is fused into a
    sum, so elementwise arithmetic rounds as NumPy's does.
    """
    if device not in ("cpu", "cuda"):
        raise UnsupportedError(f"jit: there is no back end for the device {device!r}", hint="use 'cpu' or 'cuda'")
    if fun is None:
        return functools.partial(  # type: ignore[return-value]
            jit,
            shapes=shapes,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            device=device,
            fastmath=fastmath,
        )
    if not callable(fun):
        raise ArgumentError(f"jit: takes a function, not {type(fun).__name__}")
    parameters = Parameters(fun, static_argnums, static_argnames, shapes)
    parameters.fastmath = fastmath
    if device == "cuda":
        from cotan._jit.cuda import CudaJitted  # on first use, as it loads the back end

        return CudaJitted(fun, parameters)
    return Jitted(fun, parameters)
