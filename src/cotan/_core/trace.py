"""Turning a Python function into a graph, and running a graph on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cotan._core.failures import clear_errors
from cotan._core.primitive import Known, Primitive, apply, escaped, primitive_of
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, shape_of, snapshot, type_of
from cotan._ir.graph import Graph, Node, TensorType, Value, bind_shape, needed_nodes
from cotan._ir.sizes import Bindings, Size
from cotan._ir.source import Source, blame, user_source

Traced = tuple[Graph, list[Tensor]]  # a graph, and the tensors that it captured, which stand for its first inputs


def capture_key(x: Tensor) -> tuple[int, object]:
    """What tells captures apart: the same data under another identity on the tape has a derivative of its own."""
    return id(x._data), x._key


def distinct_captures(tensors: Iterable[Tensor]) -> list[Tensor]:
    return list({capture_key(x): x for x in tensors}.values())


def with_captures(graph: Graph, captured: Sequence[Tensor], operands: Iterable[Tensor]) -> Graph:
    """`graph`, whose first inputs are `captured`, taking all of `operands` there instead."""
    own = dict(zip(map(capture_key, captured), graph.inputs))
    inputs = [own.get(capture_key(x)) or Value(type_of(x)) for x in operands]
    return Graph([*inputs, *graph.inputs[len(captured) :]], graph.nodes, graph.outputs)


class Trace:
    """Collects the ops of one function. Tensors from outside are captured, and become its first inputs.

    The graph of a trace that `is_reused` may be applied elsewhere, so it must not rely on the loops around it.
    """

    may_carry_captures = False  # it is a loop's body, which may yet turn a tensor that it has captured into a carry

    def __init__(self, is_reused: bool = False) -> None:
        self.parent, self.outer_tapes = state.trace, state.tapes
        # What integer inputs stand for: a capture for its outer value, a loop's counter for a size.
        self.origins: dict[Value, Value | Size] = self.parent.origins if self.parent and not is_reused else {}
        self.guards: dict[Size, None] = self.parent.guards if self.parent else {}  # sizes taken to be >= 0
        self.nodes: list[Node] = []
        self.captures: dict[tuple[int, object], tuple[Tensor, Value]] = {}
        self.finished = False

    def new_input(self, type: TensorType) -> Tensor:
        return Tensor(Value(type, None, self))

    def value(self, x: Tensor) -> Value:
        data = x._data
        if type(data) is not np.ndarray:
            if data.scope is self:
                return data
            if data.scope is not None and data.scope.finished:
                raise escaped(data)
        if x._key is None:
            x._key = object()  # a graph may be kept, and a tape that watches `x` later has to recognise it there
        key = capture_key(x)
        if key not in self.captures:
            self.captures[key] = snapshot(x), Value(type_of(x), None, self)
            if isinstance(data, Value) and data.dtype.kind == "i":
                self.origins[self.captures[key][1]] = data
        return self.captures[key][1]

    def add(self, op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = [self.value(x) for x in inputs]
        node = Node(op, values, op.result_types([value.type for value in values]), user_source(), self)
        self.nodes.append(node)
        return [Tensor(value) for value in node.outputs]

    def finish(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Traced:
        results = [self.value(x) for x in outputs]
        nodes = needed_nodes(self.nodes, results)
        used = {*results, *(value for node in nodes for value in node.inputs)}
        captures = [capture for capture in self.captures.values() if capture[1] in used]
        graph = Graph([*(value for _, value in captures), *(x._data for x in inputs)], nodes, results)
        return graph, [x for x, _ in captures]

    def close(self) -> None:
        """Values point here, so let go of all that they should not keep alive."""
        self.finished = True
        self.nodes, self.captures, self.origins, self.parent, self.outer_tapes = [], {}, {}, None, ()


Flat = Callable[..., Sequence[Tensor]]


def trace_function(function: Flat, types: Iterable[TensorType], trace: Trace | None = None) -> Traced:
    trace = trace or Trace()
    try:
        with clear_errors, recording_into(trace):
            inputs = [trace.new_input(type) for type in types]
            return trace.finish(inputs, function(*map(snapshot, inputs)))
    finally:
        trace.close()


def trace_closed(function: Flat, types: Iterable[TensorType]) -> Graph:
    """The graph of a function that uses no tensors but its arguments."""
    graph, captured = trace_function(function, types)
    assert not captured, "a rule captured a tensor"
    return graph


@contextmanager
def blaming(source: Source | None) -> Iterator[None]:
    outer, blame.source = blame.source, source
    try:
        with clear_errors:
            yield
    finally:
        blame.source = outer


Visitor = Callable[[Any, list[Tensor], Node], Sequence[Tensor]]


class Replay:
    """Applies nodes one at a time. It knows the tensor behind each value so far, and the size behind each symbol."""

    def __init__(self, tensors: Iterable[tuple[Value, Tensor]], bindings: Bindings) -> None:
        self.tensors, self.bindings = dict(tensors), dict(bindings)

    def __getitem__(self, values: Iterable[Value]) -> list[Tensor]:
        return [self.tensors[value] for value in values]

    def run(self, node: Node, visit: Visitor | None = None) -> None:
        blame.source = node.source
        op, inputs = primitive_of(node), self[node.inputs]
        op = op.substitute(self.bindings) if self.bindings else op
        self.define(node, visit(op, inputs, node) if visit else apply(op, inputs))

    def define(self, node: Node, results: Sequence[Tensor]) -> None:
        self.tensors.update(zip(node.outputs, results, strict=True))
        if defined_sizes := node.defined_sizes:
            for value, result in zip(node.outputs, results):
                own_axes = shape_of(result)[result.ndim - value.type.rank :]  # under `vmap`, the lanes come first
                bind_shape(value.shape, own_axes, self.bindings, defined_sizes)


def replay(
    graph: Graph, arguments: Sequence[Tensor], visit: Visitor | None = None, bind_inputs: bool = True
) -> list[Tensor]:
    """Apply the graph's ops to `arguments`, or have `visit(op, inputs, node)` stand in for each of them.

    With `bind_inputs`, sizes that are axes of the graph's inputs take their values from the arguments.
    """
    scope = Replay(zip(graph.inputs, arguments, strict=True), {})
    if bind_inputs and graph.symbols:
        for value, argument in zip(graph.inputs, arguments):
            if value.shape != shape_of(argument):
                bind_shape(value.shape, shape_of(argument), scope.bindings, graph.symbols)
    with blaming(blame.source):
        for node in graph.nodes:
            scope.run(node, visit)
    return scope[graph.outputs]


def extract(outputs: Sequence[Tensor]) -> Graph:
    """The graph behind tensors built by hand. Its inputs are the leaves that they reach, real ones being `Known`."""
    results = [Known(x) if type(x._data) is np.ndarray else x._data for x in outputs]
    leaves: dict[Value, None] = {}
    nodes: set[Node] = set()
    pending: list[Value | Node] = [*results[::-1]]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            if item not in nodes:
                nodes.add(item)
                pending += [*item.after, *(x.origin for x in sorted(item.op.symbols) if x.origin), *item.inputs[::-1]]
        elif item.scope is not None:
            raise escaped(item)
        elif item.node is None:
            leaves[item] = None
        else:
            pending.append(item.node)
    return Graph(list(leaves), sorted(nodes, key=lambda node: node.serial), results)
