"""Statements such as `out[i, j] += a[i, k] * b[k, j]`, and the scalar expressions on their right."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, DType
from cotan._ir.graph import TensorType
from cotan._ir.sizes import NO_SYMBOLS, Shape, Size, Symbol
from cotan._ir.source import Source


class Buffer:
    """A dense tensor in a program. Where it lives is decided last."""

    __slots__ = ("type", "shape", "dtype", "size", "source", "order", "shares", "is_addressed", "magnitude")

    def __init__(self, type: TensorType, source: Source | None = None) -> None:
        self.type, self.shape, self.dtype, self.size, self.source = type, type.shape, type.dtype, type.size, source
        self.order = tuple(range(len(type.shape)))  # its axes in memory, outermost first
        self.shares: Buffer | None = None  # another buffer whose memory this one uses
        self.is_addressed = False  # a loop writes it at positions that vary, which registers do not have
        self.magnitude: int | None = None  # of its largest element, for weights in signed bytes

    @property
    def storage(self) -> Buffer:
        buffer = self
        while buffer.shares is not None:
            buffer = buffer.shares
        return buffer

    def __getitem__(self, indices: Sequence[Index]) -> Load:
        return Load(self, tuple(indices))


class Expr:
    """A scalar expression. Expressions are immutable, shared, and compared by identity."""

    __slots__ = ("dtype", "args", "symbols")
    dtype: DType
    args: tuple[Expr, ...]
    symbols: frozenset[Symbol]  # the indices and sizes that the value depends on


Index = Size | Expr  # an expression is an index read from data


class Const(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Any, dtype: DType) -> None:
        self.value, self.dtype, self.args, self.symbols = value, dtype, (), NO_SYMBOLS


class IndexValue(Expr):
    """An index or a size, as a number."""

    __slots__ = ("index",)

    def __init__(self, index: Size) -> None:
        self.index, self.dtype, self.args, self.symbols = index, INT64, (), sizes.symbols_of(index)


class Inside(Expr):
    """Whether `0 <= index < extent`."""

    __slots__ = ("index", "extent")

    def __init__(self, index: Size, extent: Size) -> None:
        self.index, self.extent, self.dtype, self.args = index, extent, BOOL, ()
        self.symbols = sizes.symbols_of(index) | sizes.symbols_of(extent)


class Apply(Expr):
    """An elementwise function by name, or `cast` or `bitcast` to `dtype`."""

    __slots__ = ("function",)

    def __init__(self, function: str, args: Sequence[Expr], dtype: DType) -> None:
        self.function, self.args, self.dtype = function, tuple(args), dtype
        self.symbols = NO_SYMBOLS.union(*[arg.symbols for arg in args])


class Load(Expr):
    """An element by its coordinates. One that is `checked`, or indexed by data, reads as 0 outside the buffer."""

    __slots__ = ("buffer", "indices", "checked")

    def __init__(self, buffer: Buffer, indices: tuple[Index, ...], checked: bool = False) -> None:
        self.buffer, self.indices, self.checked, self.dtype = buffer, indices, checked, buffer.dtype
        self.args = tuple([index for index in indices if isinstance(index, Expr)])
        self.symbols = NO_SYMBOLS.union(*[i.symbols if isinstance(i, Expr) else sizes.symbols_of(i) for i in indices])


class Element(Expr):
    """An element by its address: `offset` plus each of `lookups` times its stride. Fusion turns loads into these.

    It is touched only where all of `guards` hold, and otherwise reads as 0. Its `coordinates`, where they are still
    known, tell elements apart better than addresses do. One that comes from data is None.
    """

    __slots__ = ("buffer", "offset", "lookups", "strides", "guards", "coordinates")

    def __init__(
        self,
        buffer: Buffer,
        offset: Size,
        lookups: Sequence[Expr] = (),
        strides: Sequence[Size] = (),
        guards: Sequence[Expr] = (),
        coordinates: Sequence[Size | None] = (),
    ) -> None:
        self.buffer, self.offset, self.dtype, self.coordinates = buffer, offset, buffer.dtype, coordinates
        self.lookups, self.strides, self.guards = tuple(lookups), tuple(strides), tuple(guards)
        self.args = self.lookups + self.guards
        self.symbols = sizes.symbols_of(offset).union(*[arg.symbols for arg in self.args])


@dataclass(eq=False)
class Statement:
    """For every value of `axes`, set `target` to `value`, or fold `value` into it by `combiner`.

    A fold starts from the combiner's identity, unless it is an `update` of what the target holds.
    An update may hit or read an element more than once along its `ordered` axes, which run in order.
    """

    axes: tuple[Symbol, ...]
    target: Load | Element
    value: Expr
    combiner: str | None = None
    update: bool = False
    ordered: tuple[Symbol, ...] = ()

    @property
    def work(self) -> Size:
        return sizes.product(map(extent, self.axes))

    @property
    def reduced(self) -> tuple[Symbol, ...]:
        return tuple(axis for axis in self.axes if axis not in self.target.symbols)

    def reads(self) -> list[Any]:
        """Each load or element that the statement reads."""
        return [expr for expr in walk(self.value, *self.target.args) if isinstance(expr, (Load, Element))]


@dataclass(eq=False)
class Check:
    """Raise the run-time error `error` unless `condition` holds. Up to two `details` fill the message's braces."""

    condition: Expr
    error: str
    message: str
    details: tuple[Expr, ...] = ()
    hint: str | None = None
    source: Source | None = None


@dataclass(eq=False)
class BindSize:
    """Defines a size from data."""

    symbol: Symbol
    value: Expr


@dataclass(eq=False)
class Routine:
    """An algorithm that the back end has its own code for. Its `tasks` may run in any order, and do `work` in all."""

    name: str
    inputs: list[Buffer]
    outputs: list[Buffer]
    numbers: tuple[Size, ...]
    tasks: Size
    work: Size  # multiply-adds
    constants: tuple[int, ...] = ()  # numbers that its code is specialised on


def new_axes(shape: Iterable[Size]) -> tuple[tuple[Symbol, ...], Shape]:
    """Indices that range over `shape`, as symbols and as values. An axis of length 1 needs no symbol."""
    axes = [None if size == 1 else Symbol("i", extent=size) for size in shape]
    return tuple(axis for axis in axes if axis), tuple(axis.poly if axis else 0 for axis in axes)


def axes_in(size: Size) -> list[Symbol]:
    """The loop axes that `size` varies with."""
    return [symbol for symbol in sizes.symbols_of(size) if symbol.extent is not None]


def extent(axis: Symbol) -> Size:
    assert axis.extent is not None
    return axis.extent


def define(out: Buffer, element: Callable[[Shape], Expr]) -> Statement:
    """The statement `out[i] = element(i)`."""
    axes, index = new_axes(out.shape)
    return Statement(axes, out[index], element(index))


def fold(out: Buffer, combiner: str, over: Iterable[Size], element: Callable[[Shape, Shape], Expr]) -> Statement:
    """The statement that combines `element(i, k)` into `out[i]` for each `k` in the shape `over`."""
    axes, index = new_axes(out.shape)
    reduced, position = new_axes(over)
    return Statement(axes + reduced, out[index], element(index, position), combiner if reduced else None)


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Apply("cast", [value], dtype)


def where_all(conditions: Iterable[Expr], value: Expr, otherwise: Expr) -> Expr:
    for condition in conditions:
        value = Apply("where", [condition, value, otherwise], value.dtype)
    return value


def ravel_index(index: Sequence[Size], shape: Shape) -> Size:
    offset: Size = 0
    for position, size in zip(index, shape):
        offset = offset * size + position
    return offset


def unravel_index(offset: Size, shape: Sequence[Size]) -> Shape:
    index = []
    for size in shape[:0:-1]:
        index.append(sizes.mod(offset, size))
        offset = sizes.floordiv(offset, size)
    return (offset, *index[::-1]) if shape else ()


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each expression under `roots`, once."""
    seen: set[Expr] = set()
    stack = list(roots[::-1])
    while stack:
        expr = stack.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            stack.extend(expr.args[::-1])
