"""Translating a variant's guard, and the recipe of its result, into native code, for a function that is called often.

The guard is Python of a few kinds of line. Most functions need only those that are translated here. The native tests
may be stricter than the guard's, since a call that fails them still goes to Python.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._codegen.llvm.builder import Val
from cotan._core.state import state
from cotan._njit.boundary import overlap
from cotan._njit.boundary.guard import Listing
from cotan._njit.boundary.results import Assembled, Computed, Fixed, Kept, Recipe
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.shortcut import PYTHON_NUMBERS, Shortcut


class _TooGeneral(Exception):
    pass


def shortcut(
    guard: Listing, executable: Executable, recipe: Recipe, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    try:
        return _Translator(guard, executable, otherwise).translate(recipe)
    except _TooGeneral:
        return otherwise


def _require(holds: object) -> None:
    if not holds:
        raise _TooGeneral


class _Translator:
    def __init__(self, guard: Listing, executable: Executable, otherwise: Callable[..., Any]) -> None:
        self.guard, self.program = guard, executable.printed.program
        _require(True not in self.program.returned)
        counting, *self.lines = ast.parse("\n".join(guard.lines)).body
        match counting:
            case ast.If(ast.UnaryOp(operand=ast.Compare(comparators=[ast.Name(count)]))):
                self.code = Shortcut(executable, guard.constants[count], otherwise)
        self.code.require(self.code.attribute(self.code.constant(state), "busy").eq(self.code.constant(False)))
        self.variables: dict[str, Val] = {}
        self.apart: list[tuple[Val, Val]] = []
        self.reads: list[Val] = []

    def translate(self, recipe: Recipe) -> Callable[..., Any]:
        for line in self.lines:
            match line:
                case ast.Assign([ast.Name(name)], value):
                    self.variables[name] = self._object(value)
                case ast.If(ast.UnaryOp(operand=condition)):
                    self._test(condition)
                case ast.Return(ast.Tuple([ast.Tuple(feeds), ast.Tuple(reads)])):
                    self.reads = list(map(self._object, reads))
                    for feed in feeds:
                        self._feed(feed)
        _require(all(self.code.require_apart(*pair) for pair in self.apart))
        self.code.run()
        result = self._result(recipe)
        _require(not self.code.is_too_long)
        return self.code.finish(result)

    def _object(self, node: ast.expr) -> Val:
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name) if name in self.guard.constants:
                return self.code.constant(self.guard.constants[name])
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return self.code.constant(ast.literal_eval(node))
            case ast.Subscript(ast.Name("args"), ast.Constant(int(at))):
                return self.code.argument(at)
            case ast.Subscript(container, key):
                return self.code.item(self._object(container), self._object(key))
            case ast.Attribute(owner, name):
                return self.code.attribute(self._object(owner), name)
            case ast.Call(ast.Name("type"), [value]):
                return self.code.type_of(self._object(value))
            case ast.Call(ast.Name("len"), [value]):
                return self.code.length(self._object(value))
        raise _TooGeneral

    def _test(self, node: ast.expr) -> None:
        code, constants = self.code, self.guard.constants
        match node:
            case ast.UnaryOp(ast.Not(), ast.Name("kwargs")):
                pass
            case ast.BoolOp(ast.Or(), [*_, last]):
                self._test(last)
            case ast.Compare(a, [ast.Is()], [b]):
                code.require(self._object(a).eq(self._object(b)))
            case ast.Compare(a, [ast.Eq()], [b]):
                code.require_equal(self._object(a), self._object(b))
            case ast.Compare(key, [ast.NotIn()], [ast.Name(name) as names]) if type(constants.get(name)) is dict:
                code.require_absent(self._object(key), self._object(names))
            case ast.Compare(low, [ast.LtE(), ast.Lt()], [value, high]):
                number = code.integer(self._object(value))
                code.require((number >= ast.literal_eval(low)) & (number <= ast.literal_eval(high) - 1))
            case ast.Attribute(ast.Attribute(array, "flags"), "writeable"):
                code.require_writeable(self._object(array))
            case ast.UnaryOp(ast.Not(), ast.Call(ast.Name(name), [a, b])) if constants.get(name) is overlap.overlap:
                self.apart.append((self._object(a), self._object(b)))
            case _:
                raise _TooGeneral

    def _feed(self, node: ast.expr) -> None:
        match node:
            case ast.Name(name) if name in self.variables:
                self.code.feed_array(self.variables[name])
            case ast.Call(ast.Name(maker), [ast.Name(name)]) if self.guard.constants[maker] is np.array:
                kind = self.guard.classes[name]
                _require(kind in (int, float) or issubclass(kind, np.generic))
                self.code.feed_number(self.variables[name], kind)
            case ast.Call(ast.Name(maker), [ast.Tuple([ast.Name(name), _]), _]) if (
                self.guard.constants[maker] is np.empty
            ):
                self.code.feed_size(self.variables[name])
            case _:
                raise _TooGeneral

    def _result(self, recipe: Recipe) -> Val:
        match recipe:
            case Fixed(value):
                return self.code.constant(value)
            case Kept(number):
                return self.reads[number]
            case Computed(at, "array") if self.program.outputs[at].shape:
                return self.code.array_result(at)
            case Computed(at, form) if form == "scalar" or (
                form == "number" and self.program.outputs[at].dtype in PYTHON_NUMBERS
            ):
                return self.code.number_result(at, is_pythons=form == "number")
            case Assembled(kind, parts) if kind is tuple:
                return self.code.tuple_of([self._result(part) for part in parts])
        raise _TooGeneral
