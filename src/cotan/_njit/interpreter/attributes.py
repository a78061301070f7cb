"""`x.name` and `x.name = value`."""

from functools import partial
from typing import Any

from cotan._njit.compilation import OUTSIDE, current
from cotan._njit.flow.control import fork
from cotan._njit.interpreter.calls import call, member
from cotan._njit.interpreter.operands import from_tensors
from cotan._njit.interpreter.registry import ATTRIBUTES, METHODS
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import natively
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
    else:
        kind = _kind_of(value)
    if is_constant(value) and kind != "str" and hasattr(value, "_value_"):
        return from_tensors(natively(getattr, value, name))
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
    def assign(x: Any) -> None:
        if isinstance(x, Function) and x.born != OUTSIDE:
            x.attributes.write(x.attributes.read() | {name: value})
            return
        if not isinstance(x, Instance):
            refuse(
                f"the attribute `{name}` is assigned, of an object that the function did not make",
                hint="return the new value, or keep it in an array and assign into that",
            )
        if x.kind.__setattr__ is not object.__setattr__ or isinstance(getattr(x.kind, name, None), property):
            refuse(f"assigning `{name}` is frozen, or runs code of the class", hint="use a plain attribute")
        x.write(x.read() | {name: value})

    fork(target, assign)
