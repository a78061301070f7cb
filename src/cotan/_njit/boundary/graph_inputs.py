"""What a trace has read of the caller's, and what it has made inputs of the graph."""

from __future__ import annotations

from typing import Any

from cotan._core.tensor import Tensor
from cotan._ir.dtypes import DType
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Shape
from cotan._njit.boundary.guard import Guard, Read
from cotan._njit.boundary.history import History
from cotan._njit.compilation import OUTSIDE, Region
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.heap import Mutable
from cotan._njit.values.objects import Foreign, Function, List, Partial


class GraphInputs:
    """The bookkeeping of `Inputs`. A *feed* is the guard's expression for an input of the graph, such as `k5(v2)`."""

    def __init__(self, root: Region, guard: Guard, history: History, read_only: frozenset[str]) -> None:
        self.root, self.guard, self.history, self.read_only = root, guard, history, read_only
        self.tensors: list[Tensor] = []  # the graph's inputs
        self.feeds: list[str] = []  # and the feed of each
        self.reads: list[str] = []  # what the guard keeps, for results and writes
        self.owners: dict[Mutable, Read] = {}  # the caller's arrays, tensors, lists and dicts
        self.entropy: list[int] = []  # the inputs that are fed a new seed, from the generator that is their feed
        self.given_tensors: list[Tensor] = []
        self._by_path: dict[str, Read] = {}
        self._origins: dict[int, tuple[Read, Any]] = {}

    @property
    def has_tensors(self) -> bool:
        return bool(self.given_tensors)

    def fetch(self, parent: Read | None, pattern: str, is_argument: bool | None = None) -> Read:
        """Read `pattern`, in which `@` stands for the parent."""
        path = pattern.replace("@", parent.path, 1) if parent else pattern
        if path not in self._by_path:
            is_argument = bool(parent and parent.is_argument) if is_argument is None else is_argument
            expression = pattern.replace("@", parent.name, 1) if parent else pattern
            self._by_path[path] = self.guard.read(expression, path, is_argument)
        return self._by_path[path]

    def held(self, value: Any) -> Read:
        """A read of something that cannot change."""
        name = self.guard.constant(value)
        return self._by_path.setdefault(name, Read(name, name, value, False))

    def remembered(self, read: Read, value: Any) -> Any:
        if isinstance(value, Array | Mutable | Foreign | Function | Partial | frozenset):
            self._origins[id(value)] = read, value
        return value

    def origin(self, value: Any) -> Read | None:
        """How the caller's object that `value` stands for was reached."""
        return self._origins[id(value)][0] if id(value) in self._origins else None

    def kept(self, value: Any) -> int | None:
        """Where the guard's result has the caller's object that `value` stands for."""
        return self.keep(read.name) if (read := self.origin(value)) else None

    def keep(self, expression: str) -> int:
        if expression not in self.reads:
            self.reads.append(expression)
        return self.reads.index(expression)

    def are_one(self, a: Any, b: Any) -> bool:
        """`a is b`, for two objects of the caller's. Later calls must give the same answer."""
        first, second = self.origin(a), self.origin(b)
        if not first or not second:
            return False
        condition = f"({first.name} is {second.name})"
        self.guard.require_same(condition)
        return self.guard.evaluate(condition)

    def feed(self, expression: str, shape: Shape, dtype: DType) -> Tensor:
        self.feeds.append(expression)
        self.tensors.append(self.root.trace.new_input(TensorType(shape, dtype)))
        return self.tensors[-1]

    def shape(self, path: str, shape: Shape) -> Shape:
        return tuple(self.history.length(f"{path}.shape[{axis}]", size) for axis, size in enumerate(shape))

    def own(self, value: Any, read: Read) -> Any:
        """Mark a mutable value as the caller's, so that writes to it are handed back."""
        value.born, self.owners[value] = OUTSIDE, read
        if isinstance(value, List):
            value.items.born = OUTSIDE
        return value

    def original(self, value: Any) -> Any:
        """The caller's object that `value` stands for, which every call must then bring."""
        if read := self.origin(value):
            self.guard.require_same(read.name)
            return read.value
        if isinstance(value, Function):
            refuse("Python cannot call a function that is made in compiled code", hint="define it outside")
        return value
