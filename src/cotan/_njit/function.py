"""`njit`: the decorator, and finding the compiled code for a call."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cotan._core.state import jit_disabled, recording_into, state
from cotan._ir.errors import ArgumentError
from cotan._ir.graph import TensorType
from cotan._jit.function import CacheInfo
from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.guard import Read
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.compilation import Options, is_compiling
from cotan._njit.library.cotan_functions import from_cotan
from cotan._njit.values.objects import Function
from cotan._njit.variant import Variant, trace_call
from cotan._support.locks import new_lock

if TYPE_CHECKING:
    from cotan._jit.explain import Explanation

NUMBA_OPTIONS = frozenset({
    "boundscheck", "cache", "debug", "error_model", "fastmath", "forceinline", "inline", "locals", "looplift",
    "no_cfunc_wrapper", "no_cpython_wrapper", "nogil", "nopython", "parallel", "target", "_nrt",
})  # fmt: skip
_CALLS_BEFORE_SHORTCUT = 100
_STACK = 20_000  # Python frames: each call or branch in the user's code takes a dozen of the interpreter's


class Compiled:
    """What `njit` returns. Call it as you would the function.

    Attributes:
        py_func: The plain Python function.

    Example:
        >>> @ct.njit
        ... def halve(x):
        ...     return x / 2
        >>> print(halve(3.0), halve.py_func(3.0), halve.cache_info().traces)
        1.5 1.5 1
    """

    # With `__call__` as a slot, each instance has its own, and Python calls a native one with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, py_func: Callable[..., Any], options: Options) -> None:
        self.__call__ = self._call
        functools.update_wrapper(self, py_func, updated=())
        self.py_func, self._options = py_func, options
        self._plain: tuple[Variant, ...] = ()  # those for arrays and numbers, whose code checks the sizes itself
        self._others: tuple[Variant, ...] = ()
        self._seen: list[dict[str, int]] = []  # the sizes and integers of each trace; see `History`
        self._lock = new_lock()
        self._traces = self._compilations = self._disk_hits = 0

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if not state.busy:
            for variant in self._plain:
                found = variant.quick_guard(args, kwargs)
                if found is not None and (tensors := variant.entry(*found[0])) is not NotImplemented:
                    variant.calls += 1
                    if variant.calls == _CALLS_BEFORE_SHORTCUT:
                        self.__call__ = variant.shortcut(self.__call__)
                    return variant.finish(tensors, found[1])
        if jit_disabled():
            return self.py_func(*args, **kwargs)
        if is_compiling():
            return from_cotan(self, args, kwargs)
        variant, found = self._variant(args, kwargs)
        return variant.run(*found)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"njit({self.py_func!r})"

    def __reduce__(self) -> tuple[Any, ...] | str:
        name = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda x, part: getattr(x, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (type(self), (self.py_func, self._options))

    def cache_info(self) -> CacheInfo:
        """Count the `traces`, `compilations` and `disk_hits` of this function so far."""
        return CacheInfo(self._traces, self._compilations, self._disk_hits)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Compile a call without running it, and tell what the compiler made of it.

        Args:
            *args: The arguments of the call.
            **kwargs: Those by name.

        Returns:
            An `Explanation`, with the graph, kernels, buffers and machine code. Print it for an overview.
        """
        from cotan._jit.explain import Explanation

        with recording_into(None):
            variant, (feeds, _) = self._variant(args, kwargs)
        shapes = [getattr(x, "shape", ()) for x in feeds]
        return Explanation(
            variant.compile(), [TensorType(*pair) for pair in zip(shapes, (x.dtype for x in variant.graph.inputs))]
        )

    def _variant(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Variant, Any]:
        if state.trace is not None:
            variant = self._trace(args, kwargs, None)
            return variant, variant.guard(args, kwargs)
        with self._lock:
            for variant in (*self._plain, *self._others):
                if variant.is_taped == state.busy and (found := variant.guard(args, kwargs)) and variant.fits(found[0]):
                    return variant, found
            variant = self._trace(args, kwargs, self._seen)
            self._seen.append(variant.history.seen)
            if not variant.is_transformed:
                with _deep_stack():
                    is_from_disk = variant.compile().from_disk
                if is_from_disk:
                    self._disk_hits += 1
                else:
                    self._compilations += 1
            if variant.is_plain:
                self._plain = (variant, *self._plain)
            else:
                self._others = (variant, *self._others)
        return variant, variant.guard(args, kwargs)

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any], seen: list[dict[str, int]] | None) -> Variant:
        self._traces += 1
        with _deep_stack():
            return trace_call(self, args, kwargs, seen)


_stack_lock = new_lock()


@contextmanager
def _deep_stack() -> Iterator[None]:
    with _stack_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _STACK))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _import_decorated(inputs: Inputs, read: Read) -> Any:
    """A function under cotan's decorator or Numba's is its Python function, with its options."""
    if isinstance(read.value, Compiled):
        own, known = f"{read.name}._options", inputs.guard.constant(read.value._options)
        if not read.is_held:
            inputs.guard.require(f"{own} is {known} or {own} == {known}")
        options = read.value._options
    elif numba_interop.is_dispatcher(read.value):
        options = numba_interop.dispatcher_options(read.value, {}, None)
    else:
        return None
    inputs.guard.require_type(read)
    inner = inputs.held(read.value.py_func) if read.is_held else inputs.fetch(read, "@.py_func")
    function = inputs.function(inner) if isinstance(inner.value, types.FunctionType) else inputs.value(inner)
    if isinstance(function, Function):
        function.options = options
    return function


IMPORTERS.append(_import_decorated)


def is_signature(value: Any) -> bool:
    return isinstance(value, str | list | tuple) or type(value).__module__.startswith("numba.core.typ")


def options_from(given: dict[str, Any], context: str, signatures: Any = ()) -> Options:
    if unknown := sorted(given.keys() - NUMBA_OPTIONS):
        raise ArgumentError(f"{context}: there is no option {unknown[0]!r}", hint=f"it takes {sorted(NUMBA_OPTIONS)}")
    return numba_interop.options_of(given, signatures)


def njit(function: Any = None, /, **options: Any) -> Any:
    """Compile plain Python and NumPy, with its loops, branches, views and writes. It also serves as a decorator.

    The function means what CPython and NumPy make of its source, except that ints have 64 bits and wrap, and float
    arithmetic gives infinities and NaNs where Python would raise. Its helpers need no decorator. Globals are read at
    each call, indices are always checked, and your own exceptions arrive with their class and message. The source
    must be in a file or a notebook cell.

    It takes and returns ndarrays and numbers, and writes into its arguments in place. Under `grad`, `vmap` or `jit` it
    takes and returns tensors, and leaves the caller's ndarrays as they are.

    Args:
        function: The function, which may be one of Numba's. Or Numba's signatures, which give a decorator that
            converts scalar arguments and results as they declare.
        **options: Numba's. `fastmath=True` allows fused multiply-adds, and keeps NaN. With `error_model="numpy"`, an
            integer division by zero does not raise. `locals` converts variables as it declares. The others, such as
            `cache`, `nogil` and `parallel`, have no effect.

    Returns:
        A function with the same parameters, and with `py_func`, `explain` and `cache_info`. Without a function, a
        decorator.

    Raises:
        ValueError: If `function` is no function, or an option is not Numba's.
        UnsupportedError: When called, for Python that cannot be compiled with its meaning, such as `try`. The message
            has the line and the way out.

    Example:
        >>> @ct.njit
        ... def sum_until_negative(x):
        ...     total = 0.0
        ...     for value in x:
        ...         if value < 0:
        ...             break
        ...         total += value**2
        ...     return total
        >>> x = np.array([1.0, 2.0, -1.0, 5.0])
        >>> print(sum_until_negative(x), ct.grad(sum_until_negative)(x))
        5.0 [2. 4. 0. 0.]
    """
    if function is None or is_signature(function):
        options_from(options, "njit", function)
        return functools.partial(_compiled, options=options, signatures=function)
    return _compiled(function, options, None)


def _compiled(function: Any, options: dict[str, Any], signatures: Any) -> Any:
    chosen = options_from(options, "njit", signatures)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_compiled(function.__func__, options, signatures))
    if isinstance(function, Compiled):
        return type(function)(function.py_func, chosen if options or signatures else function._options)
    if numba_interop.is_dispatcher(function):
        return Compiled(function.py_func, numba_interop.dispatcher_options(function, options, signatures))
    if not callable(function):
        raise ArgumentError(f"njit: takes a function, not {type(function).__name__}")
    return Compiled(function, chosen)
