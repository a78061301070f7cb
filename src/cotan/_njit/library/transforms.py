"""cotan's own functions inside `njit`: they get tensors, and functions that call back into the interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from cotan._core.state import state
from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.boundary.packages import is_library, package_of
from cotan._njit.boundary.probe import Read
from cotan._njit.compilation import Region, current
from cotan._njit.flow.control import resolving
from cotan._njit.flow.iteration import Items, Proxy
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.operands import lowered, raised
from cotan._njit.interpreter.registry import FALLBACKS, attribute
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail
from cotan._njit.values.objects import Foreign, Function, Instance, Intrinsic, Partial
from cotan._transforms.api.debugging import callback, debug_print


def as_callable(function: Any) -> Callable[..., Any]:
    """A value as a function of tensors, for a transform to call."""

    def run(*args: Any, **kwargs: Any) -> Any:
        region = Region(state.trace)
        with region.logging():
            result = lowered(call(function, *raised(args), **{name: raised(x) for name, x in kwargs.items()}))
        if region.before:
            refuse(
                "a function that is given to a transform or to vectorize changes something outside itself",
                hint="return what it computes, and seed its own random numbers",
            )
        return result

    return run


def from_cotan(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A compiled function that one of cotan's calls, which `njit` code called in turn."""
    return as_callable(current().inputs.constant(function))(*args, **kwargs)


def _given(value: Any) -> Any:
    is_function = isinstance(value, Function | Partial | Intrinsic | Foreign | Instance)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_given, value))
    value = as_callable(value) if is_function else lowered(value)
    return [_given(x) for x in value] if isinstance(value, list) else value


def _cotan_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = list(map(_given, args))
    current().effects += function is debug_print
    if function is callback:  # it is Python that runs this one
        given[0] = current().inputs.original(args[0])
    return raised(function(*given, **{name: _given(x) for name, x in kwargs.items()}))


def _cotan_fallback(function: Any) -> Callable[..., Any] | None:
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    if package_of(function) == "cotan" and not is_exception:
        return partial(resolving, partial(_cotan_call, function))
    return None


FALLBACKS.append(_cotan_fallback)


def _import_overloaded(inputs: Inputs, read: Read) -> Any:
    """A function that has `numba.extending.overload`s is the one of those that takes the arguments' types."""
    if not callable(read.value) or is_library(read.value) or not (choosers := numba_interop.overloads_of(read.value)):
        return None
    inputs.probe.require_same(read.name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        types = [numba_interop.numba_type(x) for x in args], {k: numba_interop.numba_type(x) for k, x in kwargs.items()}
        for chooser in choosers:
            if (chosen := chooser(*types[0], **types[1])) is not None:
                return call(inputs.function(inputs.held(chosen)), *args, **kwargs)
        refuse(f"no overload of {read.value.__name__} takes these arguments", hint="add one for their types")

    return Partial(Intrinsic(partial(resolving, choose)), ())


IMPORTERS.append(_import_overloaded)


class _Updates(NamedTuple):
    """`x.at[key]`, so that code which was written for tensors compiles too."""

    add: Intrinsic
    get: Intrinsic
    max: Intrinsic
    min: Intrinsic
    multiply: Intrinsic
    set: Intrinsic
    subtract: Intrinsic


@attribute("array", "at")
def _at(x: Array) -> Proxy:
    def updated(key: Any, name: str, *values: Any) -> Any:
        return raised(getattr(x.read().at[lowered(key)], name)(*lowered(values)))

    def updates(key: Any) -> _Updates:
        return _Updates(*(Intrinsic(partial(resolving, partial(updated, key, name))) for name in _Updates._fields))

    def misused(*_: Any) -> NoReturn:
        fail(TypeError, "x.at is only indexed, as in x.at[i].set(v)")

    return Proxy(Items(misused, misused), updates, misused)
