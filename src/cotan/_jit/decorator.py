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
    """Compile a function of tensors, loops and derivatives included, to native code. It also serves as a decorator.

    The first call traces `fun`: it runs on tensors that have shapes and dtypes but no values, and its ops are recorded.
    So Python's `if` cannot test a tensor, Python's loops are unrolled, and what `fun` closes over is read only then.
    Use `cond` and `scan` for those, or `njit`. Once an axis has been seen to vary, one compilation serves its further
    sizes. Calls are synchronous and thread-safe, and compiled code is kept on disk for later processes.

    Args:
        fun: A function of trees of tensors, arrays and Python numbers, which returns such a tree.
        shapes: Names for the axes of arguments, by parameter, as in `{"x": "batch time 64"}`. One compilation serves
            every size of a named axis, which is a `Dim` inside `fun` and never broadcasts. `_` is an axis that is
            compiled for its size, and `...` any number of those.
        static_argnums: The positions of arguments that are part of the program. They must be hashable, `fun` gets
            them as they are, and each new value is traced anew.
        static_argnames: The same, by name.
        donate_argnums: Accepted as in JAX. It has no effect, and those arguments stay usable.
        device: "cpu" or "cuda".
        fastmath: Whether a product and a sum may be fused into one rounding. With False, elementwise arithmetic
            rounds as NumPy's does. NaN and infinity are kept either way.

    Returns:
        A function with the parameters of `fun`, which returns tensors and has the methods `explain` and `cache_info`.
        Without `fun`, a decorator.

    Raises:
        ValueError: If `fun` is no function, or an option names a parameter that it lacks.
        UnsupportedError: For any other device.
        TraceError: When called, if `fun` needs the value of a traced tensor or of a named size.
        ShapeError: When called, if an argument does not match `shapes`.
        TypeError: When called, if a static argument is not hashable, or another is not a tree of numbers.

    Example:
        >>> @ct.jit(shapes={"x": "n"})
        ... def centre(x):
        ...     return x - x.mean()
        >>> print(centre(np.array([1.0, 3.0])), centre(np.array([1.0, 2.0, 6.0])))
        [-1.  1.] [-2. -1.  3.]
        >>> centre.cache_info().traces
        1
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
    parameters = Parameters(fun, static_argnums, static_argnames, shapes, fastmath)
    if device == "cuda":
        from cotan._jit.cuda import CudaJitted  # on first use, as it loads the back end

        return CudaJitted(fun, parameters)
    return Jitted(fun, parameters)
