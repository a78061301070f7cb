"""Dropping dead code, down to single carries and results of loops and branches."""

from collections.abc import Sequence

from cotan._ir.graph import Graph
from cotan._ir.sizes import Symbol
from cotan._support.lists import pick
from cotan._transforms.engine.nested import Nested


def prune(graph: Graph, wanted: Sequence[bool] | None = None) -> Graph:
    """`graph` with its `wanted` outputs alone, by default all, and nothing that they do not need."""
    outputs = graph.outputs if wanted is None else pick(graph.outputs, wanted)
    live, live_sizes = set(outputs), set[Symbol]()
    nodes = []
    for node in reversed(graph.nodes):
        used = [value in live for value in node.outputs]
        for symbol in sorted(node.defined_sizes & live_sizes):
            definers = [at for at, value in enumerate(node.outputs) if symbol in value.type.symbols]
            used[next((at for at in definers if used[at]), definers[-1])] = True
        if True in used or node.op.has_effects:
            if isinstance(node.op, Nested):
                op, inputs, results = node.op.pruned(used, prune)
                node = node.replaced(op, pick(node.inputs, inputs), pick(node.outputs, results))
            nodes.append(node)
            live.update(node.inputs)
            live_sizes |= node.op.symbols
    return Graph(graph.inputs, nodes[::-1], outputs)
