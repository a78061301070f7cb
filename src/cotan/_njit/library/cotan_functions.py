"""cotan's own functions inside `njit`: they get tensors, and functions that call back into the interpreter."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from cotan._core.state import state
from cotan._njit.boundary.packages import is_scipy_class, package_of
from cotan._njit.boundary.results import new_instance
from cotan._njit.compilation import Region, current
from cotan._njit.flow.control import resolving
from cotan._njit.flow.iteration import Items, Proxy
from cotan._njit.interpreter.attributes import function_attribute, get_attribute
from cotan._njit.interpreter.calls import call, class_of
from cotan._njit.interpreter.operands import from_tensors, to_tensors
from cotan._njit.interpreter.registry import FALLBACKS, attribute
from cotan._njit.library import scipy_names
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import Unreachable, fail, rethrow
from cotan._njit.values.objects import UNBOUND, Foreign, Function, Handle, Instance, Intrinsic, Partial
from cotan._transforms.api.debugging import callback, debug_print


class Callback(Handle):
    """A value as a function of tensors, for a transform or a solver to call. It has the value's attributes."""

    must_be_traced = True  # it exists only while its function is compiled, so compiled code cannot call back to it

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        region = Region(state.trace)
        with region.logging():
            named = {name: from_tensors(x) for name, x in kwargs.items()}
            result = to_argument(call(self._value, *from_tensors(args), **named))
        if region.before:
            refuse(
                "a function that is given to a transform, a solver or vectorize changes something outside itself",
                hint="return what it computes in an array of its own, and seed its own random numbers",
            )
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value, found = self._value, UNBOUND
        if isinstance(value, Function):
            found = function_attribute(value, name)
        elif isinstance(value, Foreign | Instance) and call(hasattr, value, name):
            found = get_attribute(value, name)
        elif isinstance(value, Partial) and (read := current().inputs.origin(value)):
            found = current().inputs.optional_attribute(read, name)
        if found is UNBOUND:
            raise AttributeError(name)
        return to_argument(found)


def from_cotan(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A compiled function that one of cotan's calls, which `njit` code called in turn."""
    return Callback(current().inputs.constant(function))(*args, **kwargs)


def to_argument(value: Any) -> Any:
    """A value as cotan's functions take it: tensors, callbacks and `ct.scipy`'s objects, in plain containers."""
    if isinstance(value, Foreign | Instance):
        return _object(value)
    is_libraries = inspect.isroutine(value) and package_of(value) != "cotan"  # as in quad(math.exp, 0, 1)
    if isinstance(value, Function | Partial | Intrinsic) or is_libraries:
        return Callback(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(to_argument, value))
    value = to_tensors(value)
    if isinstance(value, dict):
        return {key: to_argument(x) for key, x in value.items()}
    return [to_argument(x) for x in value] if isinstance(value, list) else value


def _object(value: Foreign | Instance) -> Any:
    kind = class_of(value)
    if isinstance(value, Foreign) and (convert := scipy_names.conversion_of(kind)):
        converted = convert(kind, _SciPyObject(value))
        if converted is None:
            refuse(f"scipy's {kind.__name__} is not available", hint="pass the arrays that it holds")
        return converted
    if not is_scipy_class(kind):
        return Callback(value)
    if isinstance(value, Instance):
        return new_instance(kind, to_argument(value.read()))
    current().inputs.guard.require_equal(f"tuple(vars({value.read.name}))")
    return new_instance(kind, {name: to_argument(get_attribute(value, name)) for name in vars(value.value)})


class _SciPyObject:
    """One of the caller's, such as a sparse matrix. Each call reads its attributes, and runs its methods, anew."""

    def __init__(self, value: Foreign) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        def fetch(pattern: str) -> Any:
            found = current().inputs.get(self._value.read, pattern)
            return _SciPyObject(found) if isinstance(found, Foreign) else to_argument(found)

        is_method = inspect.ismethod(getattr(self._value.value, name))
        return partial(fetch, f"@.{name}()") if is_method else fetch(f"@.{name}")


def cotan_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    operands = list(map(to_argument, args))
    current().effects += function is debug_print
    if function is callback:  # it is Python that runs this one
        operands[0] = current().inputs.original(args[0])
    before = dict(vars(operands[0])) if operands and is_scipy_class(type(operands[0])) else {}
    try:
        result = function(*operands, **{name: to_argument(x) for name, x in kwargs.items()})
    except Unreachable:  # a callback is sure to raise, and the trace that was to do so has been abandoned
        rethrow(current().failure or RuntimeError("a function that is given to cotan never returns"))
    if any(vars(operands[0])[name] is not x for name, x in before.items()):  # a method such as `sum_duplicates`
        if not isinstance(args[0], Instance):
            refuse("this method changes an object of the caller's", hint="call it on a copy, or before the function")
        args[0].write(from_tensors(operands[0]).read())
    return from_tensors(result)


def _cotan_fallback(function: Any) -> Callable[..., Any] | None:
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    if package_of(function) == "cotan" and not is_exception:
        return partial(resolving, partial(cotan_call, function))
    return None


FALLBACKS.append(_cotan_fallback)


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
        return from_tensors(getattr(x.read().at[to_tensors(key)], name)(*to_tensors(values)))

    def updates(key: Any) -> _Updates:
        return _Updates(*(Intrinsic(partial(resolving, partial(updated, key, name))) for name in _Updates._fields))

    def misused(*_: Any) -> NoReturn:
        fail(TypeError, "x.at is only indexed, as in x.at[i].set(v)")

    return Proxy(Items(misused, misused), updates, misused)
