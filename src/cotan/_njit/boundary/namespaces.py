"""What the free names and the defaults of a function stand for, if it is Python that made the function."""

from __future__ import annotations

import builtins
import inspect
import types
from typing import Any

from cotan._njit.boundary.guard import Read
from cotan._njit.lines import refuse
from cotan._njit.values.errors import fail
from cotan._njit.values.objects import UNBOUND


class UserNames:
    """The closure, the globals and the defaults are read anew at each call."""

    def __init__(self, inputs: Any, read: Read) -> None:
        self.inputs, self.read = inputs, read

    def lookup(self, name: str) -> Any:
        inputs, function = self.inputs, self.read.value
        if name in function.__code__.co_freevars:
            cell = f"@.__closure__[{function.__code__.co_freevars.index(name)}].cell_contents"
            try:
                return inputs.get(self.read, cell, is_argument=False)
            except ValueError:
                refuse(f"`{name}` has no value yet in the enclosing function", hint="assign it before the call")
        if not self.read.is_held:
            inputs.guard.require_same(f"{self.read.name}.__globals__")
        names = inputs.held(function.__globals__)
        if name in function.__globals__:
            return inputs.get(names, f"@[{name!r}]")
        inputs.guard.require(f"{name!r} not in {names.name}")
        return getattr(builtins, name) if hasattr(builtins, name) else fail(NameError, f"name '{name}' is not defined")

    def default(self, name: str) -> Any:
        function, code = self.read.value, self.read.value.__code__
        if name in (function.__kwdefaults__ or {}):
            return self.inputs.get(self.read, f"@.__kwdefaults__[{name!r}]", is_argument=True)
        at = code.co_varnames.index(name) - code.co_argcount
        if not -len(function.__defaults__ or ()) <= at < 0:
            return UNBOUND
        return self.inputs.get(self.read, f"@.__defaults__[{at}]", is_argument=True)


class PreludeNames:
    """Those of this package, which never change."""

    def __init__(self, inputs: Any, function: types.FunctionType) -> None:
        self.inputs, self.function = inputs, function

    def lookup(self, name: str) -> Any:
        value = self.function.__globals__[name] if name in self.function.__globals__ else getattr(builtins, name)
        return self.inputs.own_function(value) if isinstance(value, types.FunctionType) else value

    def default(self, name: str) -> Any:
        default = inspect.signature(self.function).parameters[name].default
        return UNBOUND if default is inspect.Parameter.empty else default
