"""Running a linear graph on dependences in the place of numbers: an abstract interpreter.

A value is one of three kinds. It is a `Tensor` if it follows from constants, as indices and masks often do; `Nodes` if
it depends on the inputs that are followed; and None if it is other data. A size that depends on such data is unknown,
and one element stands for all those along its axis.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce, singledispatch
from typing import Any, NamedTuple

from cotan._core.primitive import Primitive, apply, primitive_of
from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import OutOfRangeError, ShapeError
from cotan._ir.graph import Graph, Node, TensorType, Value, bind_shape
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.checks import conform
from cotan._ops.movement import broadcast_to
from cotan._scipy.sparsity.dependences import Dependences, nothing


class Nodes(NamedTuple):
    nodes: Tensor


Abstract = Tensor | Nodes | None


@dataclass
class Flow:
    dependences: Dependences
    bindings: dict[Symbol, Size]  # a size that is not here is unknown
    is_uncertain: bool = False  # may this code not run? Then an update of a large array keeps what was there too
    kinds: dict[Any, list[int]] = dataclasses.field(default_factory=dict)  # what loops and branches gave last time

    def inner(self, **changes: Any) -> Flow:
        return dataclasses.replace(self, **{"bindings": dict(self.bindings), **changes})

    def size(self, size: Size) -> Size | None:
        return sizes.substitute(size, self.bindings) if self.bindings.keys() >= sizes.symbols_of(size) else None

    def shape(self, shape: Shape) -> Shape:
        return tuple(1 if known is None else known for known in map(self.size, shape))

    def is_known(self, shape: Shape) -> bool:
        return all(self.size(size) is not None for size in shape)

    def nodes(self, x: Abstract, shape: Shape) -> Tensor:
        return x.nodes if isinstance(x, Nodes) else nothing(self.shape(shape))

    def union(self, parts: Sequence[Tensor], shape: Shape) -> Nodes:
        return Nodes(broadcast_to(reduce(self.dependences.union, parts), self.shape(shape)))

    def respelled(self, x: Abstract, shape: Shape) -> Abstract:
        """`x` under another spelling of its shape, of which more or less may be known."""
        if not isinstance(x, Nodes):
            return conform(x, self.shape(shape), "sparse=True") if x is not None and self.is_known(shape) else None
        unknown = [axis for axis, size in enumerate(shape) if self.size(size) is None]
        return Nodes(broadcast_to(self.dependences.union_over(x.nodes, unknown), self.shape(shape)))

    def run(self, graph: Graph, arguments: Sequence[Abstract]) -> list[Abstract]:
        values: dict[Value, Abstract] = dict(zip(graph.inputs, arguments, strict=True))
        last_readers = {x: node for node in graph.nodes for x in node.inputs} | dict.fromkeys(graph.outputs)

        def read(value: Value) -> Abstract:
            """A size may have become known since it was made."""
            x = values[value]
            return self.respelled(x, value.shape) if isinstance(x, Nodes) and value.type.symbols else x

        for node in graph.nodes:
            results = self._step(node, [read(x) for x in node.inputs])
            for y, result in zip(node.outputs, results, strict=True):
                values[y] = None if isinstance(result, Nodes) and y.dtype not in INEXACT else result
            for x in {x for x in node.inputs if last_readers[x] is node}:
                del values[x]
        return [read(y) for y in graph.outputs]

    def _step(self, node: Node, inputs: list[Abstract]) -> Sequence[Abstract]:
        try:
            return rule(primitive_of(node), self, node, *inputs)
        except (ShapeError, OutOfRangeError):  # in code that the real data would not reach
            if state.trace is not None:
                raise
            return all_to_all(self, node, inputs)

    def call(self, graph: Graph, node: Node, inputs: Sequence[Abstract], types: Sequence[TensorType]) -> list[Abstract]:
        """Run `graph` in the place of `node`. It takes the sizes of its inputs from `types`."""
        renamed: dict[Symbol, Size] = {}
        for expected, given in zip(graph.input_types, types):
            bind_shape(expected.shape, given.shape, renamed, graph.symbols)
        graph, inner = graph.substitute({x: size for x, size in renamed.items() if size != x.poly}), self.inner()
        results = inner.run(graph, inputs)
        for own, y in zip(graph.outputs, node.outputs):
            for size, symbol in zip(map(inner.size, own.shape), map(sizes.as_symbol, y.shape)):
                if size is not None and symbol is not None and symbol in node.defined_sizes:
                    self.bindings[symbol] = size
        return [self.respelled(x, y.shape) for x, y in zip(results, node.outputs)]


def is_followed(inputs: Sequence[Abstract]) -> bool:
    return any(isinstance(x, Nodes) for x in inputs)


def all_to_all(flow: Flow, node: Node, inputs: Sequence[Abstract], shared: int = 0) -> list[Abstract]:
    """Every result depends on every input, at the same place along the first `shared` axes."""
    parts = [flow.dependences.union_over(x.nodes, range(shared, x.nodes.ndim)) for x in inputs if isinstance(x, Nodes)]
    if not parts:
        return [None] * len(node.outputs)
    hub = reduce(flow.dependences.union, [x.reshape(x.shape[:shared]) for x in parts])
    spread = [hub.reshape(hub.shape + (1,) * (y.type.rank - shared)) for y in node.outputs]
    return [Nodes(broadcast_to(x, flow.shape(y.shape))) for x, y in zip(spread, node.outputs)]


def evaluated(op: Primitive, flow: Flow, inputs: Sequence[Abstract]) -> list[Abstract] | None:
    """The results themselves, if all that they need is known."""
    known = [x for x in inputs if isinstance(x, Tensor)]
    if len(known) < len(inputs) or not flow.bindings.keys() >= op.symbols:
        return None
    return [*apply(op.substitute(flow.bindings), known)]


@singledispatch
def rule(op: Primitive, flow: Flow, node: Node, *inputs: Abstract) -> Sequence[Abstract]:
    """The results of `op`. One with no rule of its own is followed through the ops that it expands to, if any."""
    types = [x.type for x in node.inputs]
    if op.graphs:
        return flow.call(op.graphs[0], node, inputs, types)
    if not is_followed(inputs):
        is_safe = not (op.can_fail or op.has_effects or op.symbols)
        return (evaluated(op, flow, inputs) if is_safe else None) or [None] * len(node.outputs)
    expansion = trace_closed(lambda *xs: op.expand_portable(*xs) or [], types)
    return flow.call(expansion, node, inputs, types) if expansion.outputs else all_to_all(flow, node, inputs)


Rule = Callable[..., Sequence[Abstract]]


def on_followed(*kinds: type) -> Callable[[Rule], Rule]:
    """Register a rule for ops that are safe to run on any known values, and so need one only for `Nodes`."""

    def register(function: Rule) -> Rule:
        def either(op: Primitive, flow: Flow, node: Node, *inputs: Abstract) -> Sequence[Abstract]:
            if is_followed(inputs):
                return function(op, flow, node, *inputs)
            return evaluated(op, flow, inputs) or [None] * len(node.outputs)

        for kind in kinds:
            rule.register(kind, either)
        return function

    return register
