"""Activity analysis: which values of a graph a derivative can pass through."""

from collections.abc import Sequence
from itertools import compress

from cotan._core.primitive import primitive_of
from cotan._ir.dtypes import INEXACT
from cotan._ir.graph import Graph, Node, Value, reaching
from cotan._support.lists import pick


def active_values(graph: Graph, inputs: Sequence[bool]) -> set[Value]:
    """The values that may have a derivative in the flagged inputs."""
    active = set(pick(graph.inputs, inputs))
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            results = compress(node.outputs, primitive_of(node).active_results([x in active for x in node.inputs]))
            active.update(y for y in results if _carries_derivative(node, y))
    return active


def useful_values(graph: Graph, outputs: Sequence[bool]) -> set[Value]:
    """The values that the flagged outputs may have a derivative in."""
    return reaching(pick(graph.outputs, outputs), graph.nodes, _carries_derivative)


def _carries_derivative(node: Node, value: Value) -> bool:
    return value.dtype in INEXACT and primitive_of(node).differentiable


def influenced(graph: Graph, inputs: Sequence[bool]) -> list[bool]:
    """The outputs that may have a derivative in the flagged inputs."""
    if (key := ("influenced", *inputs)) not in graph.memo:  # or a nest of loops would take exponential time
        active = active_values(graph, inputs)
        graph.memo[key] = [value in active for value in graph.outputs]
    return list(graph.memo[key])


def influencing(graph: Graph, outputs: Sequence[bool]) -> list[bool]:
    """The inputs that the flagged outputs may have a derivative in."""
    useful = useful_values(graph, outputs)
    return [value in useful for value in graph.inputs]


def drops_elements(graph: Graph) -> bool:
    """Does a derivative of the outputs pass through an op that `masks`?"""
    useful = useful_values(graph, [y.dtype in INEXACT for y in graph.outputs])
    return any(primitive_of(node).masks and not useful.isdisjoint(node.outputs) for node in graph.nodes)
