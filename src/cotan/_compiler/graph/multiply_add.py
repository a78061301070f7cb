"""Fusing products into the sums that read them.

This is done on the graph, not left to LLVM, so that a value rounds alike in every kernel that recomputes it.
The gradient of `max` depends on that.
"""

from collections import Counter
from typing import Any

from cotan._compiler.graph.prune import redefine
from cotan._ir.dtypes import FLOAT32, FLOAT64
from cotan._ir.graph import Graph, Node, Value
from cotan._ops.elementwise import Elementwise
from cotan._transforms.control.loop import Loop

_ADD, _SUBTRACT, _MULTIPLY = map(Elementwise, ("add", "subtract", "multiply"))


def fuse_multiply_adds(graph: Graph, recurrent: tuple[Value, ...] = ()) -> Graph:
    """Of two products in one sum, the one that waits longer for the `recurrent` inputs is fused."""
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    depth = dict.fromkeys(graph.inputs, 0) | dict.fromkeys(recurrent, len(graph.nodes))
    products: dict[Value, Node] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        op: Any = node.op
        depth.update(dict.fromkeys(node.outputs, 1 + max((depth[value] for value in node.inputs), default=0)))
        if op.graphs:
            node = redefine(node, _fused_inside(op), node.inputs, node.outputs)
        elif node.source and node.source.keeps_roundings:
            pass
        elif op == _MULTIPLY and readers[node.outputs[0]] == 1 and node.outputs[0].dtype in (FLOAT32, FLOAT64):
            products[node.outputs[0]] = node
        elif op in (_ADD, _SUBTRACT):
            options = [x for x in node.inputs if x in products and x.type == node.outputs[0].type]
            if options:
                product = max(options, key=depth.__getitem__)
                operands = [*products[product].inputs, node.inputs[node.inputs[0] is product]]
                if op == _SUBTRACT:
                    at = 2 if node.inputs[0] is product else min((0, 1), key=lambda at: depth[operands[at]])
                    nodes.append(Node(Elementwise("negative"), [operands[at]], [operands[at].type], node.source))
                    operands[at] = nodes[-1].outputs[0]
                node = redefine(node, Elementwise("multiply_add"), operands, node.outputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _fused_inside(op: Any) -> Any:
    def fused(leaf: Any) -> Any:
        if not isinstance(leaf, Graph):
            return leaf
        return fuse_multiply_adds(leaf, tuple(op.operands(leaf.inputs).carries) if isinstance(op, Loop) else ())

    return op.map_attributes(fused)
