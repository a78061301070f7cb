"""Everything of the caller's that a function reads: arguments, globals, closures and attributes, all alike.

Each is imported when it is first used. Numbers and arrays become inputs of the graph, so they may change from call to
call. Anything else is part of the program, and the probe checks that it is still there.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import os
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._core.dim import Dim, as_dim
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, WeakTensor, is_concrete, shape_of
from cotan._ir.dtypes import BOOL, DType, as_dtype
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Shape
from cotan._njit.boundary import numba_interop, overlap
from cotan._njit.boundary.history import History
from cotan._njit.boundary.packages import is_library
from cotan._njit.boundary.probe import Probe, Read
from cotan._njit.compilation import OUTSIDE, Region
from cotan._njit.flow.lists import of_vector
from cotan._njit.lines import refuse
from cotan._njit.syntax.definitions import Definition, definition_of
from cotan._njit.values.arrays import Array, Storage
from cotan._njit.values.errors import fail
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import wrapped
from cotan._njit.values.objects import UNBOUND, Dict, Foreign, Function, List, Partial, Range
from cotan._njit.values.views import Axis, View
from cotan._ops.creation import weak

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_EQUAL = (str, bytes, np.dtype, frozenset)
_SAME = (type(None), bool, enum.Enum, type, types.ModuleType, np.ufunc, type(...), BaseException, np.finfo, np.iinfo)
# Each is given the inputs and a read, and gives a value for a kind of object that it knows, or None.
IMPORTERS: list[Callable[[Inputs, Read], Any]] = []


class Inputs:
    def __init__(self, root: Region, probe: Probe, history: History, read_only: frozenset[str]) -> None:
        self.root, self.probe, self.history, self.read_only = root, probe, history, read_only
        self.tensors: list[Tensor] = []  # the graph's inputs
        self.feeds: list[str] = []  # and the probe's expression for each
        self.reads: list[str] = []  # what the probe keeps, for results and writes
        self.owners: dict[Mutable, Read] = {}  # the caller's arrays, tensors, lists and dicts
        self.entropy: list[int] = []  # the inputs that are fed a new seed, from the generator that is their feed
        self.given_tensors: list[Tensor] = []
        self._members: dict[str, Sequence[str]] = {}  # the arrays behind a storage that is not simply one of them
        self._values: dict[str, Any] = {}
        self._by_path: dict[str, Read] = {}
        self._by_identity: dict[int, tuple[Read, Any]] = {}
        self._origins: dict[int, tuple[str, Any]] = {}
        self._own_functions: dict[Any, Function] = {}
        self._shared: dict[str, Array] = {}

    @property
    def has_tensors(self) -> bool:
        return bool(self.given_tensors)

    def members(self, path: str) -> Sequence[str]:
        return self._members.get(path, [path])

    def fetch(self, parent: Read | None, pattern: str, is_argument: bool | None = None) -> Read:
        """Read `pattern`, in which `@` stands for the parent."""
        path = pattern.replace("@", parent.path, 1) if parent else pattern
        if path not in self._by_path:
            is_argument = bool(parent and parent.is_argument) if is_argument is None else is_argument
            expression = pattern.replace("@", parent.name, 1) if parent else pattern
            self._by_path[path] = self.probe.read(expression, path, is_argument)
        return self._by_path[path]

    def get(self, parent: Read | None, pattern: str, is_argument: bool | None = None) -> Any:
        return self.value(self.fetch(parent, pattern, is_argument))

    def held(self, value: Any) -> Read:
        """A read of something that cannot change."""
        name = self.probe.constant(value)
        return self._by_path.setdefault(name, Read(name, name, value, False))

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
            return self._remembered(read, self._import(read))
        if id(read.value) in self._by_identity and read.path not in self._shared:
            first, value = self._by_identity[id(read.value)]
            self.probe.require(f"{read.name} is {first.name}")
            return value
        self._by_identity[id(read.value)] = read, (value := self._import(read))
        return self._remembered(read, value)

    def _remembered(self, read: Read, value: Any) -> Any:
        if isinstance(value, Array | Mutable | Foreign | Function | Partial):
            self._origins[id(value)] = read.name, value
        return value

    def kept(self, value: Any) -> int | None:
        """Where the probe's result has the caller's object that `value` stands for."""
        return self.keep(self._origins[id(value)][0]) if id(value) in self._origins else None

    def keep(self, expression: str) -> int:
        if expression not in self.reads:
            self.reads.append(expression)
        return self.reads.index(expression)

    def are_one(self, a: Any, b: Any) -> bool:
        if id(a) not in self._origins or id(b) not in self._origins:
            return False
        condition = f"({self._origins[id(a)][0]} is {self._origins[id(b)][0]})"
        self.probe.require_same(condition)
        return self.probe.evaluate(condition)

    def feed(self, expression: str, shape: Shape, dtype: DType) -> Tensor:
        self.feeds.append(expression)
        self.tensors.append(self.root.trace.new_input(TensorType(shape, dtype)))
        return self.tensors[-1]

    def _import(self, read: Read) -> Any:
        value, probe = read.value, self.probe
        if isinstance(value, _SAME):
            probe.require_same(read.name)
            return value
        if isinstance(value, Dim):
            return value
        for importer in IMPORTERS:
            if (found := importer(self, read)) is not None:
                return found
        probe.require_type(read)
        if isinstance(value, _EQUAL) or type(value) is set:
            probe.require(f"{read.name} == {probe.constant(frozenset(value) if type(value) is set else value)}")
            return frozenset(value) if type(value) is set else value
        if isinstance(value, np.number | np.bool_ | float | complex):
            x = self.feed(f"{probe.constant(np.array)}({read.name})", (), as_dtype(np.asarray(value).dtype))
            return x if isinstance(value, np.generic) else weak(x)
        if isinstance(value, int):
            return self.integer(read)
        if isinstance(value, np.ndarray):
            return self._array(read)
        if isinstance(value, Tensor):
            return self._tensor(read)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), self._items(read))
        if type(value) is list or numba_interop.is_typed_list(value):
            return self._own(List(self._list(read)), read)
        if type(value) is dict or numba_interop.is_typed_dict(value):
            probe.require_equal(f"tuple({read.name})")
            values = self.fetch(read, "tuple(@.values())")
            return self._own(Dict({key: self.get(values, f"@[{at}]") for at, key in enumerate(value)}), read)
        if isinstance(value, range | slice):
            parts = (self.get(read, f"@.{name}") for name in ("start", "stop", "step"))
            return (Range if isinstance(value, range) else slice)(*parts)
        if isinstance(value, functools.partial):
            keywords = self.get(read, "@.keywords").value
            return Partial(self.get(read, "@.func"), self.get(read, "@.args"), tuple(keywords.items()))
        is_data = isinstance(value, np.random.Generator | np.random.RandomState | types.SimpleNamespace)
        if isinstance(value, types.BuiltinFunctionType) or (is_library(value) and not is_data):
            (probe.require_equal if inspect.isroutine(value) else probe.require_same)(read.name)
            return numba_interop.as_numpy_type(value)
        if isinstance(value, types.MethodType):
            return Partial(self.get(read, "@.__func__"), (self.get(read, "@.__self__"),))
        return self.function(read) if isinstance(value, types.FunctionType) else Foreign(value, read)

    def integer(self, read: Read) -> Any:
        probe, value = self.probe, int(read.value)
        size = value if value != wrapped(value) else self.history.integer(read.path, value, read.is_argument)
        if isinstance(size, int):
            probe.require_equal(read.name)
            return value
        if size is None:
            probe.require(f"{-(1 << 63)} <= {read.name} < {1 << 63}")
            return weak(self.feed(f"{probe.constant(np.array)}({read.name})", (), np.dtype("int64")))
        probe.require(f"0 <= {read.name} < {1 << 31}")
        self.feed(f"{probe.constant(np.empty)}(({read.name}, 0), bool)", (size, 0), BOOL)  # all it has is its shape
        return as_dim(size)

    def _shape(self, path: str, shape: Shape) -> Shape:
        return tuple(self.history.length(f"{path}.shape[{axis}]", size) for axis, size in enumerate(shape))

    def _own(self, value: Any, read: Read) -> Any:
        value.born, self.owners[value] = OUTSIDE, read
        if isinstance(value, List):
            value.items.born = OUTSIDE
        return value

    def _storage(self, read: Read, in_c_order: bool = True) -> Array:
        """An ndarray that compiled code cannot use where it lies is copied in, and out again if it is written."""
        x, name, probe = read.value, read.name, self.probe
        is_direct = isinstance(x, Tensor) or (
            type(x) is np.ndarray and x.dtype.isnative and x.flags.c_contiguous and x.flags.aligned
        )
        if is_direct and not isinstance(x, Tensor):
            probe.require(f"(flags := {name}.flags).c_contiguous and flags.aligned")
        shape = self._shape(read.path, shape_of(x) if isinstance(x, Tensor) else x.shape)
        storage = Storage(
            self.feed(name if is_direct else f"{probe.constant(_native)}({name})", shape, as_dtype(x.dtype)), in_c_order
        )
        if read.path in self.read_only:
            probe.require(f"not {name}.flags.writeable")
            storage.is_read_only = True
        return Array(self._remembered(read, self._own(storage, read)), View.whole(shape))

    def _array(self, read: Read) -> Array:
        value, name, probe = read.value, read.name, self.probe
        if type(value) not in (np.ndarray, np.memmap):
            refuse(f"a {type(value).__name__} does not compute as an ndarray does", hint="pass np.asarray(x)")
        probe.require(f"{name}.ndim == {value.ndim} and {name}.dtype == {probe.constant(value.dtype)}")
        if read.path in self._shared:
            return self._shared[read.path]
        if value.flags.c_contiguous:
            probe.require(f"{name}.flags.c_contiguous")
            return self._storage(read)
        probe.require_equal(f"({name}.flags.c_contiguous, {name}.flags.f_contiguous)")
        if not value.flags.f_contiguous:
            return self._storage(read, in_c_order=False)
        flipped = self.fetch(read, "@.T")
        self._members[flipped.path] = [read.path]
        array = self._storage(flipped)
        return array.viewed(array.view.transposed(range(value.ndim)[::-1]))

    def share(self, paths: Sequence[str]) -> None:
        """Make arrays that overlap views of one storage."""
        probe, members = self.probe, [self.fetch(None, path, True) for path in paths]
        for read in members:
            probe.require_type(read)
        found = probe.read(f"{probe.constant(overlap.span)}({', '.join(x.name for x in members)})", "span", False)
        if found.value is None:
            refuse("arguments share memory but not their dtype, and one is written", hint="pass a copy of one")
        probe.require(f"{found.name} is not None")
        found = found._replace(path=f"span({', '.join(x.path for x in members)})", is_argument=True)
        with recording_into(self.root.trace):
            row = self.fetch(found, "@[0]")
            self._members[row.path] = paths
            storage = self._storage(row).storage
            for at, read in enumerate(members):
                offset, *steps = self.get(found, f"@[1][{at}]")
                axes = (Axis(0, step, size) for step, size in zip(steps, self._lengths(read)))
                self._shared[read.path] = Array(storage, View(shape_of(storage.value), (offset,), tuple(axes)))

    def _lengths(self, read: Read) -> Shape:
        shape = self._shape(read.path, read.value.shape)
        self.feed(f"{self.probe.constant(np.empty)}((*{read.name}.shape, 0), bool)", (*shape, 0), BOOL)
        return shape

    def _tensor(self, read: Read) -> Any:
        self.given_tensors.append(x := read.value)
        self.probe.require_equal(
            f"({read.name}.dtype, {read.name}.ndim, {self.probe.constant(is_concrete)}({read.name}))"
        )
        if not x.ndim:
            return type(x)(self.feed(read.name, (), x.dtype)._data)
        return self._storage(read)

    def _items(self, read: Read) -> list[Any]:
        self.probe.require_equal(f"len({read.name})")
        return [self.get(read, f"@[{at}]") for at in range(len(read.value))]

    def _list(self, read: Read) -> Any:
        """A list of numbers of one type is one input, of any length."""
        kinds = set(map(type, read.value))
        kind: Any = float if kinds == {int, float} and len(read.value) > 16 else next(iter(kinds), None)
        is_uniform = len(kinds) == 1 or (kind is float and kinds == {int, float} and len(read.value) > 16)
        if not is_uniform or not issubclass(kind, int | float | complex | np.number) or issubclass(kind, enum.Enum):
            return self._items(read)
        if kind is int and self.history.earlier is None and len(read.value) <= 16:
            return self._items(read)
        self.history.is_general |= kind is int
        self.probe.require_equal(f"set(map(type, {read.name}))")
        dtype = as_dtype(kind)
        feed = f"{self.probe.constant(np.fromiter)}({read.name}, {self.probe.constant(dtype)})"
        x = self.feed(feed, self._shape(read.path, (len(read.value),)), dtype)
        return of_vector(x, is_weak=not issubclass(kind, np.generic))

    def function(self, read: Read) -> Function:
        """Its code is what is checked, so a closure that is made anew for each call compiles once."""
        self.probe.require_same(f"{read.name}.__code__")
        scope = _OuterScope(self, read)
        return Function(definition_of(read.value), scope, scope.default, OUTSIDE)

    def own_function(self, function: Any) -> Function:
        """One of this package's, which never changes."""
        if function not in self._own_functions:
            scope = _OwnScope(self, function)
            self._own_functions[function] = Function(definition_of(function), scope, scope.default, OUTSIDE)
        return self._own_functions[function]

    def original(self, value: Any) -> Any:
        """The caller's object that `value` stands for, which every call must then bring."""
        if id(value) in self._origins:
            self.probe.require_same(name := self._origins[id(value)][0])
            return self.probe.evaluate(name)
        if isinstance(value, Function):
            refuse("Python cannot call a function that is made in compiled code", hint="define it outside")
        return value

    def is_own(self, definition: Definition) -> bool:
        return definition.file.startswith(_PACKAGE)

    def kind_of(self, value: Foreign) -> str:
        return "generator" if isinstance(value.value, np.random.Generator | np.random.RandomState) else ""

    def attribute(self, owner: Foreign, name: str) -> Any:
        try:
            read = self.fetch(owner.read, f"@.{name}")
        except AttributeError as error:
            self.probe.require(f"not hasattr({owner.read.name}, {name!r})")
            fail(AttributeError, str(error))
        if getattr(read.value, "__self__", None) is owner.value and isinstance(read.value, types.MethodType):
            self.probe.require(f"{read.name}.__self__ is {owner.read.name}")
            return Partial(self.get(read, "@.__func__"), (owner,))
        return self.value(read)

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


class _OuterScope:
    """The closure, globals and defaults of a function that Python made."""

    def __init__(self, inputs: Inputs, read: Read) -> None:
        self.inputs, self.read = inputs, read

    def lookup(self, name: str) -> Any:
        inputs, function = self.inputs, self.read.value
        if name in function.__code__.co_freevars:
            cell = f"@.__closure__[{function.__code__.co_freevars.index(name)}].cell_contents"
            try:
                return inputs.get(self.read, cell, is_argument=False)
            except ValueError:
                refuse(f"`{name}` has no value yet in the enclosing function", hint="assign it before the call")
        inputs.probe.require_same(f"{self.read.name}.__globals__")
        names = inputs.held(function.__globals__)
        if name in function.__globals__:
            return inputs.get(names, f"@[{name!r}]")
        inputs.probe.require(f"{name!r} not in {names.name}")
        return getattr(builtins, name) if hasattr(builtins, name) else fail(NameError, f"name '{name}' is not defined")

    def default(self, name: str) -> Any:
        function, code = self.read.value, self.read.value.__code__
        if name in (function.__kwdefaults__ or {}):
            return self.inputs.get(self.read, f"@.__kwdefaults__[{name!r}]", is_argument=True)
        at = code.co_varnames.index(name) - code.co_argcount
        if not -len(function.__defaults__ or ()) <= at < 0:
            return UNBOUND
        return self.inputs.get(self.read, f"@.__defaults__[{at}]", is_argument=True)


class _OwnScope:
    def __init__(self, inputs: Inputs, function: types.FunctionType) -> None:
        self.inputs, self.function = inputs, function

    def lookup(self, name: str) -> Any:
        value = self.function.__globals__[name] if name in self.function.__globals__ else getattr(builtins, name)
        return self.inputs.own_function(value) if isinstance(value, types.FunctionType) else value

    def default(self, name: str) -> Any:
        default = inspect.signature(self.function).parameters[name].default
        return UNBOUND if default is inspect.Parameter.empty else default


def _native(array: np.ndarray) -> np.ndarray:
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])
