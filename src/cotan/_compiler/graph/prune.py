"""Dropping dead code, down to single carries and results of loops and branches."""

from collections.abc import Sequence

from cotan._ir.graph import Graph, Node
from cotan._ir.sizes import Symbol
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop
from cotan._transforms.engine.linearize import pick, settle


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
            if isinstance(node.op, Loop):
                node = _prune_loop(node, node.op, used)
            elif isinstance(node.op, Branch):
                node = _prune_branch(node, node.op, used)
            nodes.append(node)
            live.update(node.inputs)
            live_sizes |= node.op.symbols
    return Graph(graph.inputs, nodes[::-1], outputs)


def _read_inputs(graph: Graph) -> list[bool]:
    used = graph.used_values()
    return [value in used for value in graph.inputs]


def _prune_loop(node: Node, loop: Loop, used: list[bool]) -> Node:
    carries, stacked = loop.results(used)
    for at in [0] * loop.conditional + [carry for carry, _ in loop.ragged]:
        carries[at] = True
    bodies = []

    def read_carries(kept: list[bool]) -> list[bool]:
        bodies.append(prune(loop.body, kept + stacked))
        return loop.operands(_read_inputs(bodies[-1])).carries

    carries = settle(carries, read_carries)
    body = bodies[-1]
    captures, _, sequences = loop.operands(_read_inputs(body))
    kept = captures + carries + sequences
    ragged = tuple((sum(carries[:carry]), axis) for carry, axis in loop.ragged)
    op = loop.with_body(
        Graph(pick(body.inputs, kept), body.nodes, body.outputs), sum(captures), sum(carries), ragged=ragged
    )
    return node.replaced(op, pick(node.inputs, kept), pick(node.outputs, carries + stacked))


def _prune_branch(node: Node, branch: Branch, used: list[bool]) -> Node:
    graphs = [prune(graph, used) for graph in branch.branches]
    kept = list(map(any, zip(*map(_read_inputs, graphs))))
    op = Branch(tuple(Graph(pick(graph.inputs, kept), graph.nodes, graph.outputs) for graph in graphs))
    return node.replaced(op, pick(node.inputs, [True, *kept]), pick(node.outputs, used))
