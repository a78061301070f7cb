"""`x.name` and `x.name = value`."""

import enum
import inspect
from functools import partial
from typing import Any, NoReturn

from cotan._njit.compilation import OUTSIDE, current
from cotan._njit.flow.control import fork
from cotan._njit.interpreter.calls import call, class_of, defines, member
from cotan._njit.interpreter.operands import from_tensors
from cotan._njit.interpreter.registry import ATTRIBUTES, METHODS
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail, natively
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import NUMBERS
from cotan._njit.values.objects import (
    UNBOUND,
    Choice,
    Dict,
    Foreign,
    Function,
    Instance,
    Intrinsic,
    List,
    Partial,
    Range,
    Stream,
    is_constant,
    options_of,
)

_KINDS: dict[Any, str] = {
    Array: "array",
    List: "list",
    Dict: "dict",
    NUMBERS: "number",
    str: "str",
    Stream: "generator",
    tuple: "tuple",
}


def get_attribute(value: Any, name: str) -> Any:
    if isinstance(value, Choice) and any((_kind_of(option), name) in METHODS for option in options_of(value)):
        return Partial(Intrinsic(partial(_call_on_each, name)), (value,))  # the branch goes round the call
    return fork(value, partial(_get_attribute, name=name))


def _call_on_each(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return fork(value, lambda option: call(_get_attribute(option, name), *args, **kwargs))


def _kind_of(value: Any) -> str:
    return next((kind for classes, kind in _KINDS.items() if isinstance(value, classes)), "")


def _get_attribute(value: Any, name: str) -> Any:
    if isinstance(value, Foreign):
        kind = current().inputs.kind_of(value)
        if (kind, name) not in METHODS:
            return member(value, type(value.value), name)
    elif isinstance(value, Instance):
        return member(value, value.kind, name)
    elif isinstance(value, Function) and (found := function_attribute(value, name)) is not UNBOUND:
        return found
    elif isinstance(value, tuple) and name in getattr(value, "_fields", ()):
        return value[value._fields.index(name)]  # type: ignore[attr-defined]
    elif isinstance(value, tuple) and name in ("count", "index") and defines(value, name):
        return member(value, type(value), name)
    elif isinstance(value, frozenset) and hasattr(set, name) and not hasattr(value, name):
        refuse_change_of_set()
    else:
        kind = _kind_of(value)
    if isinstance(value, enum.Enum) and kind != "str":
        found = natively(getattr, value, name)
        return current().inputs.constant(found) if inspect.ismethod(found) else from_tensors(found)
    if (kind, name) in ATTRIBUTES:
        return ATTRIBUTES[kind, name](value)
    if (kind, name) in METHODS:
        return Partial(Intrinsic(METHODS[kind, name]), (value,))
    if isinstance(value, Range | slice) and name in ("start", "stop", "step"):
        return getattr(value, name)
    if isinstance(value, tuple) and type(value) is not tuple:
        return member(value, type(value), name)
    if is_constant(value):
        natively(getattr, value, name)
        return current().inputs.attribute_of_constant(value, name)
    refuse(f"the attribute `{name}` of this {kind or 'value'} is not available", hint="use NumPy's functions instead")


def function_attribute(function: Function, name: str) -> Any:
    """What was assigned to `function.name`, by the program or by its caller, or else UNBOUND."""
    own, inputs = function.attributes.read(), current().inputs
    if name in own:
        return own[name]
    read = inputs.origin(function)
    return inputs.optional_attribute(read, name) if read else UNBOUND


def set_attribute(target: Any, name: str, value: Any) -> None:
    fork(target, lambda x: _set_attribute(x, name, value))


def _set_attribute(x: Any, name: str, value: Any) -> None:
    kind, inputs = class_of(x), current().inputs
    found = inspect.getattr_static(kind, name, None) if isinstance(x, Foreign | Instance) else None
    runs_code = defines(x, "__setattr__") or (hasattr(found, "__set__") and not inspect.ismemberdescriptor(found))
    if isinstance(x, Function) and x.born != OUTSIDE:
        x.attributes.write(x.attributes.read() | {name: value})
    elif isinstance(found, property) and not defines(x, "__setattr__"):
        if found.fset is None:
            fail(AttributeError, f"property '{name}' of '{kind.__name__}' object has no setter")
        call(inputs.get(inputs.held(kind), f"@.{name}.fset"), x, value)
    elif isinstance(x, Instance) and not runs_code:
        x.write(x.read() | {name: value})
    elif isinstance(x, tuple):
        fail(AttributeError, "can't set attribute")
    elif isinstance(value, Array | Mutable) and call(hasattr, x, name) and _get_attribute(x, name) is value:
        pass  # as at the end of `self.table += 1`
    elif isinstance(x, Instance):
        refuse(f"assigning `{name}` is frozen, or runs code of the class", hint="use a plain attribute")
    else:
        refuse(
            f"the attribute `{name}` is assigned, of an object that the function did not make",
            hint="return the new value, or keep it in an array and assign into that",
        )


def refuse_change_of_set() -> NoReturn:
    refuse("a set is changed", hint="use a list, or an array of bools")
