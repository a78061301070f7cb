"""The values that are not numbers or arrays. Constants, tuples and slices stand for themselves."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor
from cotan._ir.sizes import Size
from cotan._njit.compilation import Options, now
from cotan._njit.syntax.definitions import Definition
from cotan._njit.values.arrays import Array
from cotan._njit.values.heap import Mutable


class Absent(enum.Enum):
    UNBOUND = "a variable that was never assigned"
    UNDEFINED = "a value that nothing will read, so that any other may take its place"


UNBOUND, UNDEFINED = Absent.UNBOUND, Absent.UNDEFINED


@dataclass(frozen=True, eq=False)
class Choice:
    """`options[tag]`, for values that no tensor can hold both of: None or a number, one of two arrays, a function."""

    tag: Tensor
    options: tuple[Any, ...]


def options_of(value: Any) -> list[Any]:
    return [x for x in value.options if x is not UNDEFINED] if isinstance(value, Choice) else [value]


def relabelled(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each of its options changed. UNDEFINED rules an option out."""
    if not isinstance(value, Choice):
        return change(value)
    choice = Choice(value.tag, tuple(x if x is UNDEFINED else change(x) for x in value.options))
    first, *others = options_of(choice) or [UNDEFINED]
    return first if all(x is first for x in others) else choice


class Record:
    """A frozen dataclass whose fields are values, so that joins see into it as they do into a tuple."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Range(Record):
    start: Any
    stop: Any
    step: Any


class ParallelRange(Range):
    pass


@dataclass(frozen=True, eq=False)
class Partial(Record):
    """A function with some arguments given, as a bound method is."""

    function: Any
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Text(Record):
    """`function(*args)`, a string that depends on data. It can only be printed or raised."""

    function: Callable[..., str]
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Thrown(Record):
    """An exception, before it is raised."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


class List(Mutable):
    """Holds a Python list of values, never changed in place, or `Rows` if its length depends on data."""

    room: Size | None = None  # the rows that its columns have, inside a loop that makes it longer
    rearrangements = 0  # how often an item may have left its place
    may_repeat = False  # may one object be in its rows twice?

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.items = Mutable(None)  # an alias of each object that its rows have a copy of

    def read(self) -> Any:
        if not isinstance(self.value, list):
            self.items.read()
        return super().read()


class Dict(Mutable):
    """Holds a Python dict from constants to values, never changed in place."""


@dataclass(frozen=True, eq=False)
class DictView(Record):
    """What a dict's `values()` or `items()` gives, which shows later writes to the dict."""

    method: str
    mapping: Dict


class Instance(Mutable):
    """An object that the function made. It holds a dict of its attributes."""

    def __init__(self, value: dict[str, Any], kind: type) -> None:
        super().__init__(value)
        self.kind = kind


class Opaque:
    """A value that joins cannot see into, so it cannot outlive the region that made it."""

    def __init__(self) -> None:
        self.born = now()


class Foreign:
    """An object of the caller's. Each call may bring another of its type, whose attributes are then read anew."""

    def __init__(self, value: Any, read: Any) -> None:
        self.value, self.read = value, read


def take_apart(value: Any) -> tuple[Any, Sequence[Any]] | None:
    """The kind and the parts of an immutable container, or of the contents of a mutable one."""
    if isinstance(value, tuple | list):
        return type(value), value
    if isinstance(value, dict):
        return tuple(value), list(value.values())
    if isinstance(value, slice):
        return slice, (value.start, value.stop, value.step)
    if isinstance(value, Record):
        return type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def put_together(kind: Any, parts: Sequence[Any]) -> Any:
    if isinstance(kind, tuple):
        return dict(zip(kind, parts))
    if kind is list:
        return list(parts)
    return tuple.__new__(kind, parts) if issubclass(kind, tuple) else kind(*parts)


def is_constant(value: Any) -> bool:
    """Is it a real Python value, through and through?"""
    if isinstance(value, Tensor | Dim | Array | Mutable | Choice | Record | Opaque | Foreign):
        return False
    apart = take_apart(value)
    return apart is None or all(map(is_constant, apart[1]))


class Function(Opaque):
    """A Python function. `scope.lookup(name)` gives what its free names stand for."""

    def __init__(self, definition: Definition, scope: Any, defaults: Callable[[str], Any], born: int) -> None:
        """`defaults(parameter)` is UNBOUND where there is none."""
        self.definition, self.scope, self.defaults, self.born = definition, scope, defaults, born
        self.options: Options | None = None  # of its decorator; a plain helper has its caller's
        self.attributes = Dict({})  # those that the program gave it, as in `event.terminal = True`


class Handle:
    """A value that cotan's functions can only call or pass on. It is itself again when it comes back."""

    def __init__(self, value: Any) -> None:
        self._value = value


@dataclass(frozen=True)
class Intrinsic:
    """A function of this package that works on values, as something that the program can call."""

    function: Callable[..., Any]


class Stream(Mutable):
    """A generator of random numbers. It holds a seed, and how many draws were made from that."""

    was_seeded = False
