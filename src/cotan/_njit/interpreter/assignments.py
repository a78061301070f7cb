"""The statements that bind names and store values."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from cotan._njit.flow.control import fork
from cotan._njit.flow.iteration import unpacked
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.attributes import get_attribute, set_attribute
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.declarations import converted
from cotan._njit.interpreter.expressions import BINARY, Evaluator
from cotan._njit.interpreter.registry import METHODS
from cotan._njit.interpreter.subscripts import delete_item, get_item, set_item
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail
from cotan._njit.values.objects import (
    UNBOUND,
    Dict,
    Function,
    List,
    take_apart,
)


class Assigner(Evaluator):
    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self.declared = dict(function.options.locals) if function.options else {}

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def assign(self, target: ast.expr, value: Any) -> None:
        self.at(target)
        match target:
            case ast.Name(name):
                self._set(name, value)
            case ast.Subscript(container, key):
                place = self.evaluate(container), self.evaluate(key)
                self.at(target)
                set_item(*place, value)
            case ast.Attribute(owner, name):
                if isinstance(owner := self.evaluate(owner), Array) and name == "shape":
                    return self._reshape_in_place(owner, value)
                set_attribute(owner, self.definition.mangled(name), value)
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, fork(value, partial(_destructured, targets))):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _set(self, name: str, value: Any) -> None:
        self.cell(name).set(converted(value, self.declared.get(name)))

    def _reshape_in_place(self, array: Array, shape: Any) -> None:
        """`x.shape = ...` changes the object, so every name for it has to be at hand."""
        others = [cell.value for cell in self.compilation.variables.values() if cell.value is not array]
        if array.storage.born < self.born or any(_holds(value, array) for value in others):
            refuse("the shape of an array that is held elsewhere is assigned", hint="write x = x.reshape(...)")
        reshaped = METHODS["array", "reshape"](array, shape)
        for cell in self.compilation.variables.values():
            if cell.value is array:
                cell.set(reshaped)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        get: Any
        match node.target:
            case ast.Name(name):
                get, put = partial(self.lookup, name), partial(self._set, name)
            case ast.Subscript(container, key):
                place = self.evaluate(container), self.evaluate(key)
                get, put = partial(get_item, *place), partial(set_item, *place)
            case ast.Attribute(owner, name):
                place = self.evaluate(owner), self.definition.mangled(name)
                get, put = partial(get_attribute, *place), partial(set_attribute, *place)
        old, other = get(), self.evaluate(node.value)
        self.at(node)
        new = operators.in_place(BINARY[type(node.op)], old, other)
        if isinstance(node.target, ast.Name) or new is not old or not _is_stored_already(node.target, place[0], new):
            put(new)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                delete_item(self.evaluate(target.value), self.evaluate(target.slice))
            elif isinstance(target, ast.Name):
                self.lookup(target.id)
                self.cell(target.id).set(UNBOUND)
            else:
                refuse(f"`{ast.unparse(node)}` cannot be compiled", hint="delete names and items, one by one")

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in node.decorator_list]
        function = self.function(node)
        for decorator in reversed(decorators):
            function = call(decorator, function)
        self.cell(node.name).set(function)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = __import__(alias.name)
            self.cell(alias.asname or top.__name__).set(importlib.import_module(alias.name) if alias.asname else top)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.level:
            refuse("a relative import cannot be compiled", hint="move it out of the function")
        module = __import__(node.module or "", fromlist=[alias.name for alias in node.names])
        for alias in node.names:
            self.cell(alias.asname or alias.name).set(get_attribute(module, alias.name))


def _destructured(targets: Sequence[ast.expr], value: Any) -> tuple[Any, ...]:
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    items = unpacked(value, len(targets) if star is None else None)
    if star is None:
        return tuple(items)
    if (end := len(items) - (len(targets) - star - 1)) < star:
        fail(ValueError, "not enough values to unpack")
    return (*items[:star], List(items[star:end]), *items[end:])


def _is_stored_already(target: ast.expr, container: Any, item: Any) -> bool:
    """`x[1:] += y` ends by assigning a view to itself, and `rows[i] += y` by assigning the array that is there.

    What `x[mask]`, `x.flat[1:]` or the user's `__getitem__` gave may be a copy, which has to go back.
    """
    if not isinstance(item, Array):
        return False
    if isinstance(container, Array):
        return isinstance(target, ast.Attribute) or item.storage is container.storage
    return isinstance(container, List | Dict)


def _holds(value: Any, array: Array) -> bool:
    inner = take_apart(getattr(value, "options", getattr(value, "value", value)))
    return value is array or (inner is not None and any(_holds(part, array) for part in inner[1]))
