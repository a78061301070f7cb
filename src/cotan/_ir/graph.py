"""Typed SSA graphs. A node may have several results, and an op may hold nested graphs."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.sizes import NO_SYMBOLS, Bindings, Poly, Shape, Size, Symbol
from cotan._ir.source import Source
from cotan._support.locks import cached_property

SMALL = 64  # a tensor of up to this many elements is one value in registers, and costs nothing to copy


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return f"{self.dtype.name}{show_shape(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def is_small(self) -> bool:
        return isinstance(size := self.size, int) and size <= SMALL

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    @property
    def symbols(self) -> frozenset[Symbol]:
        return NO_SYMBOLS.union(*map(sizes.symbols_of, self.shape))

    def with_shape(self, shape: Iterable[Size]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def substitute(self, bindings: Bindings) -> TensorType:
        return self.with_shape(sizes.substitute(size, bindings) for size in self.shape)


def show_shape(shape: Iterable[Any]) -> str:
    return f"[{', '.join(map(str, shape))}]"


class Value:
    """The result of a node, or an input of a graph."""

    __slots__ = ("type", "node", "scope")

    def __init__(self, type: TensorType, node: Node | None = None, scope: Any = None) -> None:
        self.type, self.node = type, node
        self.scope = scope  # the trace that made it; None for graphs built by hand

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype


_serials = itertools.count()


class Node:
    """One application of an op. A symbol in a result's shape that is not known before the node is defined here."""

    __slots__ = ("op", "inputs", "outputs", "source", "serial", "after")

    def __init__(
        self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType], source: Source | None, scope: Any = None
    ) -> None:
        self.op, self.inputs, self.source, self.serial = op, tuple(inputs), source, next(_serials)
        self.after: tuple[Node, ...] = ()  # in a graph built by hand: the checks made since the node before
        self.outputs = tuple([Value(type, self, scope) for type in types])

    def with_inputs(self, inputs: Sequence[Value]) -> Node:
        """A copy that reads other values of the same types."""
        return Node(self.op, inputs, [value.type for value in self.outputs], self.source)

    def replaced(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value] | None = None) -> Node:
        """A node that stands in for this one, and defines values that already have readers."""
        new = Node(op, inputs, (), self.source)
        new.outputs = self.outputs if outputs is None else tuple(outputs)
        return new

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The sizes that must be known before this node runs."""
        return self.op.symbols.union(*[value.type.symbols for value in self.inputs])

    @property
    def defined_sizes(self) -> frozenset[Symbol]:
        if not self.op.defines_sizes:
            return NO_SYMBOLS
        return NO_SYMBOLS.union(*[value.type.symbols for value in self.outputs]) - self.symbols


class Graph:
    """Nodes in an order in which they can run. A graph is closed over values, but may use outer sizes."""

    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.inputs, self.nodes, self.outputs = tuple(inputs), tuple(nodes), tuple(outputs)
        self.memo: dict[Any, Any] = {}  # what has been derived from this graph, so that it is done once

    @property
    def input_types(self) -> list[TensorType]:
        return [value.type for value in self.inputs]

    @property
    def output_types(self) -> list[TensorType]:
        return [value.type for value in self.outputs]

    @cached_property
    def defined_sizes(self) -> frozenset[Symbol]:
        return NO_SYMBOLS.union(*[node.defined_sizes for node in self.nodes])

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The sizes that come from outside."""
        used = [value.type.symbols for value in self.inputs] + [node.op.symbols for node in self.nodes]
        return NO_SYMBOLS.union(*used) - self.defined_sizes

    @cached_property
    def has_effects(self) -> bool:
        return any(node.op.has_effects for node in self.nodes)

    @cached_property
    def does_io(self) -> bool:
        return any(node.op.does_io for node in self.nodes)

    @cached_property
    def can_fail(self) -> bool:
        return any(node.op.can_fail for node in self.nodes)

    @cached_property
    def producers(self) -> dict[Value, Node]:
        """The node that gives each value, where `Value.node` may be one that a pass has replaced."""
        return {value: node for node in self.nodes for value in node.outputs}

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs included."""
        for node in self.nodes:
            yield node
            for graph in node.op.graphs:
                yield from graph.walk()

    def pruned(self, outputs: Sequence[Value] | None = None, keep_effects: bool = True) -> Graph:
        """This graph without the nodes that `outputs` (by default its own) do not need."""
        outputs = self.outputs if outputs is None else outputs
        return Graph(self.inputs, needed_nodes(self.nodes, outputs, keep_effects), outputs)

    def used_values(self) -> set[Value]:
        return {*self.outputs, *(value for node in self.nodes for value in node.inputs)}

    def substitute(self, bindings: Bindings) -> Graph:
        relevant = {symbol: bindings[symbol] for symbol in self.symbols if symbol in bindings}
        if not relevant:
            return self
        new = {value: Value(value.type.substitute(relevant)) for value in self.inputs}
        nodes = []
        for node in self.nodes:
            for symbol in node.defined_sizes:  # what is known of a size changes with its bound
                if symbol.below is not None and (below := sizes.substitute(symbol.below, relevant)) != symbol.below:
                    relevant[symbol] = sizes.fresh_size("i", below)
            types = [value.type.substitute(relevant) for value in node.outputs]
            nodes.append(Node(node.op.substitute(relevant), [new[x] for x in node.inputs], types, node.source))
            new.update(zip(node.outputs, nodes[-1].outputs))
        return Graph([new[x] for x in self.inputs], nodes, [new[x] for x in self.outputs])


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value], keep_effects: bool = True) -> list[Node]:
    """Those of `nodes` that give `outputs`, or a size that they use, or have an effect."""
    live = set(outputs)
    live_sizes: set[Symbol] = set()
    kept = []
    for node in reversed(nodes):
        op = node.op
        if (
            not live.isdisjoint(node.outputs)
            or (keep_effects and op.has_effects)
            or (op.defines_sizes and not live_sizes.isdisjoint(node.defined_sizes))
        ):
            kept.append(node)
            live.update(node.inputs)
            live_sizes |= op.symbols
    return kept[::-1]


Passes = Callable[[Node, Value], bool]


def reached_from(values: Iterable[Value], nodes: Iterable[Node], passes: Passes | None = None) -> set[Value]:
    """`values` and all that is computed from them. `passes(node, result)` may stop the way at a result."""
    reached = set(values)
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(y for y in node.outputs if passes is None or passes(node, y))
    return reached


def reaching(values: Iterable[Value], nodes: Sequence[Node], passes: Passes | None = None) -> set[Value]:
    """`values` and all that they are computed from. `passes(node, operand)` may stop the way at an operand."""
    reached = set(values)
    for node in reversed(nodes):
        if not reached.isdisjoint(node.outputs):
            reached.update(x for x in node.inputs if passes is None or passes(node, x))
    return reached


def bind_shape(pattern: Shape, shape: Shape, bindings: dict[Symbol, Size], among: frozenset[Symbol]) -> None:
    """Learn the symbols of `among` that stand alone as axes of `pattern`."""
    for expected, size in zip(pattern, shape):
        symbol = sizes.as_symbol(expected)
        if symbol is not None and symbol in among:
            bindings[symbol] = size


class Op:
    """A primitive with its attributes. Subclasses are immutable dataclasses, made by `define_op`.

    Attributes are numbers, strings, dtypes, sizes, types, graphs, and tuples of these.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __match_args__: ClassVar[tuple[str, ...]]  # the names of the attributes
    defines_sizes: ClassVar[bool] = False  # may a result have a data-dependent size?
    _identity: ClassVar[Callable[..., object]] = staticmethod(id)  # what `==` compares; `define_op` sets it

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._identity(self) == other._identity(other)

    def __hash__(self) -> int:
        return hash(self._identity(self))

    @property
    def name(self) -> str:
        return _NAMES[type(self)]

    @property
    def has_effects(self) -> bool:
        """Must it run, once and in order, even if its results are unused?"""
        return any(graph.has_effects for graph in self.graphs)

    @property
    def does_io(self) -> bool:
        """Has it an effect beyond raising? A check may run again, or for an idle lane; a print may not."""
        return any(graph.does_io for graph in self.graphs) if self.graphs else self.has_effects

    @property
    def can_fail(self) -> bool:
        """May it raise or run for ever, so that it cannot be moved past a guard?"""
        return any(graph.can_fail for graph in self.graphs)

    def infer(self, *inputs: TensorType) -> TensorType | Sequence[TensorType]:
        """The types of the results, or an error for the user."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        """The results by NumPy, as one array or a list. All sizes in the attributes are ints by now."""
        raise NotImplementedError

    def result_types(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        types = self.infer(*inputs)
        return (types,) if isinstance(types, TensorType) else types

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}

    @cached_property
    def _leaves(self) -> list[Any]:
        leaves: list[Any] = []
        for attribute in self.attributes().values():
            map_attribute(attribute, leaves.append)
        return leaves

    @cached_property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(leaf for leaf in self._leaves if isinstance(leaf, Graph))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        used = [leaf.symbols if isinstance(leaf, Graph) else sizes.symbols_of(leaf) for leaf in self._leaves]
        return NO_SYMBOLS.union(*used)

    def map_attributes(self: OpT, function: Callable[[Any], Any]) -> OpT:
        """A copy with `function` applied to each symbolic size and each graph."""
        changed = {name: map_attribute(value, function) for name, value in self.attributes().items()}
        return dataclasses.replace(self, **changed)

    def map_graphs(self: OpT, function: Callable[[Graph], Graph]) -> OpT:
        if not self.graphs:
            return self
        return self.map_attributes(lambda leaf: function(leaf) if isinstance(leaf, Graph) else leaf)

    def substitute(self: OpT, bindings: Bindings) -> OpT:
        relevant = {symbol: bindings[symbol] for symbol in self.symbols if symbol in bindings}
        if not relevant:
            return self
        return self.map_attributes(
            lambda leaf: leaf.substitute(relevant) if isinstance(leaf, Graph) else sizes.substitute(leaf, relevant)
        )


def map_attribute(attribute: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(attribute, (Poly, Graph)):
        return function(attribute)
    if isinstance(attribute, tuple):
        items = [map_attribute(item, function) for item in attribute]
        return tuple(items) if type(attribute) is tuple else type(attribute)(*items)
    return attribute


OpT = TypeVar("OpT", bound=Op)
OPS: dict[str, type[Op]] = {}
_NAMES: dict[type[Op], str] = {}


@dataclass_transform(frozen_default=True)
def define_op(cls: type[OpT]) -> type[OpT]:
    """Make `cls` an immutable dataclass, known by its name in snake case."""
    name = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in cls.__name__).lstrip("_")
    OPS[name], _NAMES[cls] = cls, name
    # A dataclass compiles each method that it is asked for, which for all the ops is much of `import cotan`. So it
    # gives `__init__` alone: equality is shared, and it is the type checker that refuses an assignment.
    cls.__doc__ = cls.__doc__ or name  # or it would work out a signature to put there
    dataclass(eq=False, repr=False)(cls)
    cls._identity = staticmethod(operator.attrgetter("__class__", *cls.__match_args__))
    return cls
