"""Everything of the caller's that a function reads: arguments, globals, closures and attributes, all alike.

Each is imported when it is first used. Numbers and arrays become inputs of the graph, so they may change from call to
call. Anything else is part of the program, and the guard checks that it is still there.
"""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import os
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._core.dim import Dim, as_dim
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, WeakTensor
from cotan._ir.dtypes import BOOL, as_dtype
from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.array_inputs import ArrayInputs
from cotan._njit.boundary.graph_inputs import GraphInputs
from cotan._njit.boundary.guard import Guard, Read
from cotan._njit.boundary.history import History
from cotan._njit.boundary.namespaces import PreludeNames, UserNames
from cotan._njit.boundary.packages import is_fixed, is_library
from cotan._njit.compilation import OUTSIDE, Region
from cotan._njit.flow.lists import of_vector
from cotan._njit.lines import refuse
from cotan._njit.syntax.definitions import Definition, definition_of
from cotan._njit.values.errors import fail
from cotan._njit.values.numbers import wrapped
from cotan._njit.values.objects import UNBOUND, Dict, Foreign, Function, List, Partial, Range
from cotan._ops.creation import weak

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SHORT = 16  # items of a list that may each be an input of their own
_EQUAL = (str, bytes, np.dtype, frozenset)
_SAME = (type(None), bool, enum.Enum, type, types.ModuleType, np.ufunc, type(...), BaseException, np.finfo, np.iinfo)
# Each is given the inputs and a read, and gives a value for a kind of object that it knows, or None.
IMPORTERS: list[Callable[[Inputs, Read], Any]] = []


class Inputs(GraphInputs):
    def __init__(self, root: Region, guard: Guard, history: History, read_only: frozenset[str]) -> None:
        super().__init__(root, guard, history, read_only)
        self.arrays = ArrayInputs(self)
        self._values: dict[str, Any] = {}  # by path
        self._by_identity: dict[int, tuple[Read, Any]] = {}
        self._own_functions: dict[Any, Function] = {}

    def get(self, parent: Read | None, pattern: str, is_argument: bool | None = None) -> Any:
        return self.value(self.fetch(parent, pattern, is_argument))

    def constant(self, value: Any) -> Any:
        return self.value(self.held(value))

    def value(self, read: Read) -> Any:
        if read.path not in self._values:
            with recording_into(self.root.trace):
                self._values[read.path] = self._once(read)
        return self._values[read.path]

    def _once(self, read: Read) -> Any:
        """An object that is reached twice is one value."""
        if not isinstance(read.value, np.ndarray | Tensor | list | dict) or isinstance(read.value, WeakTensor):
            return self.remembered(read, self._import(read))
        if id(read.value) in self._by_identity and read.path not in self.arrays.shared:
            first, value = self._by_identity[id(read.value)]
            self.guard.require(f"{read.name} is {first.name}")
            return value
        self._by_identity[id(read.value)] = read, (value := self._import(read))
        return self.remembered(read, value)

    def _import(self, read: Read) -> Any:
        value, guard = read.value, self.guard
        if isinstance(value, _SAME):
            guard.require_same(read.name)
            return value
        if isinstance(value, Dim):
            return value
        for importer in IMPORTERS:
            if (found := importer(self, read)) is not None:
                return found
        guard.require_type(read)
        if isinstance(value, _EQUAL) or type(value) is set:
            guard.require(f"{read.name} == {guard.constant(frozenset(value) if type(value) is set else value)}")
            return frozenset(value) if type(value) is set else value
        if isinstance(value, int | float | complex) and _has_own_operators(type(value)):
            refuse(f"a {type(value).__name__} is a number with its own arithmetic", hint="pass a plain number")
        if isinstance(value, np.number | np.bool_ | float | complex):
            x = self.feed(f"{guard.constant(np.array)}({read.name})", (), as_dtype(np.asarray(value).dtype))
            return x if isinstance(value, np.generic) else weak(x)
        if isinstance(value, int):
            return self.integer(read)
        if isinstance(value, np.ndarray):
            return self.arrays.array(read)
        if isinstance(value, Tensor):
            return self.arrays.tensor(read)
        if isinstance(value, tuple) and not hasattr(value, "n_fields"):  # only C makes those, as `sys.float_info`
            return tuple.__new__(type(value), self._items(read))
        if type(value) is list or numba_interop.is_typed_list(value):
            return self.own(List(self._list(read)), read)
        if type(value) is dict or numba_interop.is_typed_dict(value):
            guard.require_equal(f"tuple({read.name})")
            values = self.fetch(read, "tuple(@.values())")
            return self.own(Dict({key: self.get(values, f"@[{at}]") for at, key in enumerate(value)}), read)
        if isinstance(value, range | slice):
            parts = (self.get(read, f"@.{name}") for name in ("start", "stop", "step"))
            return (Range if isinstance(value, range) else slice)(*parts)
        if isinstance(value, functools.partial):
            keywords = self.get(read, "@.keywords").value
            return Partial(self.get(read, "@.func"), self.get(read, "@.args"), tuple(keywords.items()))
        if isinstance(value, types.BuiltinFunctionType) or is_fixed(value):
            (guard.require_equal if inspect.isroutine(value) else guard.require_same)(read.name)
            return numba_interop.as_numpy_type(value)
        if isinstance(value, types.MethodType):
            return Partial(self.get(read, "@.__func__"), (self.get(read, "@.__self__"),))
        return self.function(read) if isinstance(value, types.FunctionType) else Foreign(value, read)

    def integer(self, read: Read) -> Any:
        guard, value = self.guard, int(read.value)
        size = value if value != wrapped(value) else self.history.integer(read.path, value, read.is_argument)
        if isinstance(size, int):
            guard.require_equal(read.name)
            return value
        if size is None:
            guard.require(f"{-(1 << 63)} <= {read.name} < {1 << 63}")
            return weak(self.feed(f"{guard.constant(np.array)}({read.name})", (), np.dtype("int64")))
        guard.require(f"0 <= {read.name} < {1 << 31}")
        self.feed(f"{guard.constant(np.empty)}(({read.name}, 0), bool)", (size, 0), BOOL)  # all it has is its shape
        return as_dim(size)

    def _items(self, read: Read) -> list[Any]:
        self.guard.require_equal(f"len({read.name})")
        return [self.get(read, f"@[{at}]") for at in range(len(read.value))]

    def _list(self, read: Read) -> Any:
        """A list of numbers of one type is one input, of any length."""
        kinds = set(map(type, read.value))
        is_mixed = kinds == {int, float} and len(read.value) > _SHORT
        kind: Any = float if is_mixed else next(iter(kinds), None)
        is_uniform = len(kinds) == 1 or is_mixed
        if not is_uniform or not issubclass(kind, int | float | complex | np.number) or issubclass(kind, enum.Enum):
            return self._items(read)
        if kind is int and self.history.earlier is None and len(read.value) <= _SHORT:
            return self._items(read)
        self.history.is_general |= kind is int
        self.guard.require_equal(f"set(map(type, {read.name}))")
        dtype = as_dtype(kind)
        feed = f"{self.guard.constant(np.fromiter)}({read.name}, {self.guard.constant(dtype)})"
        x = self.feed(feed, self.shape(read.path, (len(read.value),)), dtype)
        return of_vector(x, is_weak=not issubclass(kind, np.generic))

    def function(self, read: Read) -> Function:
        """Its code is what is checked, so a closure that is made anew for each call compiles once."""
        self.guard.require_same(f"{read.name}.__code__")
        scope = UserNames(self, read)
        return Function(definition_of(read.value), scope, scope.default, OUTSIDE)

    def own_function(self, function: Any) -> Function:
        """One of this package's, which never changes."""
        if function not in self._own_functions:
            scope = PreludeNames(self, function)
            self._own_functions[function] = Function(definition_of(function), scope, scope.default, OUTSIDE)
        return self._own_functions[function]

    def is_own(self, definition: Definition) -> bool:
        return definition.file.startswith(_PACKAGE)

    def kind_of(self, value: Foreign) -> str:
        return "generator" if isinstance(value.value, np.random.Generator | np.random.RandomState) else ""

    def attribute(self, owner: Foreign, name: str) -> Any:
        try:
            read = self.fetch(owner.read, f"@.{name}")
        except AttributeError as error:
            self.guard.require(f"not hasattr({owner.read.name}, {name!r})")
            fail(AttributeError, str(error))
        if getattr(read.value, "__self__", None) is owner.value and isinstance(read.value, types.MethodType):
            self.guard.require(f"{read.name}.__self__ is {owner.read.name}")
            return Partial(self.get(read, "@.__func__"), (owner,))
        return self.value(read)

    def optional_attribute(self, owner: Read, name: str) -> Any:
        return self.get(owner, f"@.{name}") if self.get(owner, f"hasattr(@, {name!r})") else UNBOUND

    def getter(self, kind: type, name: str) -> Any:
        return self.get(self.held(kind), f"@.{name}.fget")

    def attribute_of_constant(self, owner: Any, name: str) -> Any:
        """Those of the user's modules and classes may change. Those of NumPy and the like do not."""
        if isinstance(owner, type | types.ModuleType) and not is_library(owner):
            return self.get(self.held(owner), f"@.{name}")
        value = getattr(owner, name)
        if isinstance(value, np.ndarray | list | dict):
            return self.constant(value)
        return numba_interop.as_numpy_type(value)


def _has_own_operators(kind: type) -> bool:
    if is_library(kind):
        return False
    methods = [name for name, _ in inspect.getmembers(kind, inspect.isfunction) if name.startswith("__")]
    return any(name in vars(operator) or name.replace("__r", "__", 1) in vars(operator) for name in methods)
