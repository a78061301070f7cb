"""Removing effects from a graph that runs a second time only to give its derivative."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from cotan._ir.graph import Graph, Node, OpT, Value
from cotan._ops.checks import RunTimeCheck

T = TypeVar("T")

# Set while Python code repeats a function for its derivative, and so must not print again.
repeating = ContextVar("repeating", default=False)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def without_effects(graph: Graph) -> Graph:
    """`graph` without the nodes that are there for their effects alone, at any depth."""
    if not graph.has_effects:
        return graph
    if "without_effects" not in graph.memo:
        new: dict[Value, Value] = {value: value for value in graph.inputs}
        nodes = []
        for node in graph.pruned(keep_effects=False).nodes:
            nodes.append(
                Node(quiet(node.op), [new[x] for x in node.inputs], [y.type for y in node.outputs], node.source)
            )
            new.update(zip(node.outputs, nodes[-1].outputs))
        graph.memo["without_effects"] = Graph(graph.inputs, nodes, [new[y] for y in graph.outputs])
    return graph.memo["without_effects"]


def quiet(op: OpT) -> OpT:
    """The first run has made every check, so this one need only make those that its results pass through."""
    return op.required(False) if isinstance(op, RunTimeCheck) else op.map_graphs(without_effects)
