"""Calling a value: a Python function is run by the interpreter, and anything else must be in the library."""

import dataclasses
import enum
import inspect
from functools import partial
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from cotan._njit.boundary.packages import is_library, is_scipy_class
from cotan._njit.compilation import current
from cotan._njit.flow.control import fork, resolving
from cotan._njit.interpreter.registry import implementation_of
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail, natively
from cotan._njit.values.numbers import NUMBERS
from cotan._njit.values.objects import (
    UNBOUND,
    Choice,
    Dict,
    Foreign,
    Function,
    Instance,
    Intrinsic,
    Partial,
    Thrown,
    is_constant,
    options_of,
)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, Choice):
        return fork(function, lambda option: call(option, *args, **kwargs))
    if isinstance(function, Partial):
        return call(function.function, *function.args, *args, **dict(function.keywords) | kwargs)
    if isinstance(function, Function):
        return _call_python(function, args, kwargs)
    if isinstance(function, Intrinsic):
        return function.function(*args, **kwargs)
    if defines(function, "__call__"):
        return call_method(function, "__call__", *args, **kwargs)
    if function is None or isinstance(function, (*NUMBERS, Array, Foreign, Instance, tuple, str)):
        fail(TypeError, "this object is not callable")
    if found := implementation_of(function):
        return found(*args, **kwargs)
    if isinstance(function, type):
        return _construct(function, args, kwargs)
    name = ".".join(filter(None, [getattr(function, "__module__", ""), getattr(function, "__name__", repr(function))]))
    refuse(f"cannot compile a call to {name}", hint="write it in plain Python, or call it through ct.callback")


def _call_python(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # One branch round the whole call is cheaper than one round each use of an array.
    arrays = [x for x in args if isinstance(x, Choice) and all(isinstance(y, Array) for y in options_of(x))]
    if len({x.tag._data for x in arrays}) == 1 and not function.definition.is_generator:
        chosen = lambda *picked: _call_python(function, _with(args, arrays, picked), kwargs)  # noqa: E731
        return resolving(chosen, *arrays)
    return current().invoke(function, _bound(function, args, kwargs))


def _with(args: tuple[Any, ...], old: list[Any], new: tuple[Any, ...]) -> tuple[Any, ...]:
    replacements = dict(zip(map(id, old), new))
    return tuple(replacements.get(id(x), x) for x in args)


def _bound(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The value of each parameter."""
    signature, title = function.definition.node.args, f"{function.definition.name}()"
    positional = [x.arg for x in (*signature.posonlyargs, *signature.args)]
    named = [x.arg for x in (*signature.args, *signature.kwonlyargs)]
    bound = dict(zip(positional, args))
    spare = {name: value for name, value in kwargs.items() if name not in named}
    if len(args) > len(positional) and not signature.vararg:
        fail(TypeError, f"{title} takes {len(positional)} positional arguments but {len(args)} were given")
    if spare and not signature.kwarg:
        fail(TypeError, f"{title} got an unexpected keyword argument {next(iter(spare))!r}")
    for name in dict.fromkeys(positional + named):
        if name in kwargs and name in named:
            if name in bound:
                fail(TypeError, f"{title} got multiple values for argument {name!r}")
            bound[name] = kwargs[name]
        elif name not in bound:
            bound[name] = function.defaults(name)
            if bound[name] is UNBOUND:
                fail(TypeError, f"{title} is missing the argument {name!r}")
    if signature.vararg:
        bound[signature.vararg.arg] = args[len(positional) :]
    if signature.kwarg:
        bound[signature.kwarg.arg] = Dict(spare)
    return bound


def _construct(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = current().inputs
    if issubclass(kind, BaseException):
        return Thrown(kind, args, tuple(kwargs.items()))
    if issubclass(kind, enum.Enum) and is_constant(args):
        return natively(kind, *args)
    if issubclass(kind, tuple) and "_fields" in vars(next(x for x in kind.__mro__ if "__new__" in vars(x))):
        return natively(kind, *args, **kwargs)  # a named tuple only stores what it is given
    if type(kind) is not type or kind.__new__ is not object.__new__:
        refuse(f"cannot make a {kind.__qualname__}", hint="use a named tuple, a dataclass or a plain class")
    instance, initialise = Instance({}, kind), kind.__init__  # type: ignore[misc]
    if dataclasses.is_dataclass(kind) and initialise.__code__.co_filename.startswith("<"):
        instance.write(_fields(kind, args, kwargs))
        if hasattr(kind, "__post_init__"):
            call_method(instance, "__post_init__")
    elif initialise is not object.__init__:
        call(inputs.attribute_of_constant(kind, "__init__"), instance, *args, **kwargs)
    return instance


def _fields(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """What a dataclass's `__init__`, which has no source, would store."""
    given = natively(partial(inspect.signature(kind).bind, *args, **kwargs)).arguments
    fields = dataclasses.fields(kind)
    if given.keys() - {field.name for field in fields}:
        refuse(f"{kind.__qualname__} takes an InitVar", hint="make it a field")
    values = {}
    for field in fields:
        if field.name in given:
            values[field.name] = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            values[field.name] = call(current().inputs.constant(field.default_factory))
        elif field.default is not dataclasses.MISSING:
            values[field.name] = current().inputs.constant(field.default)
    return values


def member(value: Any, kind: type, name: str) -> Any:
    """An attribute of an object of the user's class `kind`."""
    if name == "__class__":
        return kind
    is_property = isinstance(inspect.getattr_static(kind, name, None), property)
    if isinstance(value, Instance) and not is_property and name in value.read():
        return value.read()[name]
    if isinstance(value, Foreign) and (not is_property or (is_library(kind) and not is_scipy_class(kind))):
        return current().inputs.attribute(value, name)
    return class_member(value, kind, name)


def class_member(value: Any, kind: type, name: str) -> Any:
    inputs, found = current().inputs, inspect.getattr_static(kind, name, None)
    if isinstance(found, property):
        return call(inputs.getter(kind, name), value)
    if not hasattr(kind, name) or inspect.ismemberdescriptor(found):
        if defines(value, "__getattr__"):
            return call_method(value, "__getattr__", name)
        fail(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
    binds = hasattr(type(found), "__get__") and not isinstance(found, staticmethod | classmethod)
    if binds and not callable(found):
        refuse(f"{kind.__qualname__}.{name} is a {type(found).__name__}", hint="make it a property or an attribute")
    value_in_class = inputs.attribute_of_constant(kind, name)
    return Partial(value_in_class, (value,)) if binds else value_in_class


def class_of(value: Any) -> type:
    return value.kind if isinstance(value, Instance) else type(value.value if isinstance(value, Foreign) else value)


def defines(value: Any, name: str) -> bool:
    """Is it an object or a named tuple whose class has its own method `name`, such as `__add__`?"""
    if isinstance(value, Foreign | Instance):
        return any(name in vars(kind) for kind in class_of(value).__mro__[:-1])
    return isinstance(value, tuple) and isinstance(getattr(type(value), name, None), FunctionType)


def call_method(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    kind = class_of(value)
    if isinstance(inspect.getattr_static(kind, name, None), MethodDescriptorType | WrapperDescriptorType):
        refuse(
            f"{kind.__module__}.{kind.__qualname__}.{name} is not written in Python",
            hint="use a plain function, list or dict, or call it through ct.callback",
        )
    return call(member(value, kind, name), *args, **kwargs)
