"""Arranging the reads of arrays, at every depth, so that updates can be made in place."""

from cotan._ir.graph import Graph
from cotan._transforms.engine.in_place import readers_first
from cotan._transforms.engine.views import gathered_at_source


def read_past_views(graph: Graph) -> Graph:
    """`graph` itself, or with the reads in its loops and branches `gathered_at_source`."""
    nodes = list(graph.nodes)
    for at, node in enumerate(nodes):
        op = node.op.map_graphs(lambda inner: gathered_at_source(read_past_views(inner))) if node.op.graphs else node.op
        if op.graphs != node.op.graphs:
            nodes[at] = node.replaced(op, node.inputs)
    return graph if tuple(nodes) == graph.nodes else Graph(graph.inputs, nodes, graph.outputs)


def order_reads_first(graph: Graph) -> Graph:
    nodes = [x.replaced(x.op.map_graphs(order_reads_first), x.inputs) if x.op.graphs else x for x in graph.nodes]
    return readers_first(Graph(graph.inputs, nodes, graph.outputs))
