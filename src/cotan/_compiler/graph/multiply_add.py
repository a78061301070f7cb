"""Fusing products into the sums that read them.

This is done on the graph, not left to LLVM, so that a value rounds alike in every kernel that recomputes it.
The gradient of `max` depends on that.
"""

from collections import Counter

from cotan._ir.dtypes import FLOAT32, FLOAT64, INEXACT
from cotan._ir.graph import Graph, Node, Op, TensorType, Value, reached_from
from cotan._ops.elementwise import Elementwise
from cotan._transforms.control.loop import Loop

_ADD, _SUBTRACT, _MULTIPLY, _MASKED_MULTIPLY = map(Elementwise, ("add", "subtract", "multiply", "masked_multiply"))
_SCALARS = TensorType((), FLOAT32), TensorType((), FLOAT64)


def fuse_multiply_adds(graph: Graph, recurrent: tuple[Value, ...] = ()) -> Graph:
    """Of two products in one sum, the one that waits longer for the `recurrent` inputs is fused.

    A scalar sum that the next step waits for is left alone if its product is no such wait, as a fused add is slower.
    """
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    depth = dict.fromkeys(graph.inputs, 0) | dict.fromkeys(recurrent, len(graph.nodes))
    products: dict[Value, Node] = {}
    waiting = reached_from(recurrent, graph.nodes, lambda _, value: value.dtype in INEXACT)
    nodes: list[Node] = []
    for node in (part for whole in graph.nodes for part in _unmasked(whole, waiting)):
        op = node.op
        depth.update(dict.fromkeys(node.outputs, 1 + max((depth[value] for value in node.inputs), default=0)))
        if op.graphs:
            node = node.replaced(_fused_inside(op), node.inputs)
        elif node.source and node.source.keeps_roundings:
            pass
        elif op == _MULTIPLY and readers[node.outputs[0]] == 1 and node.outputs[0].dtype in (FLOAT32, FLOAT64):
            products[node.outputs[0]] = node
        elif op in (_ADD, _SUBTRACT):
            options = [x for x in node.inputs if x in products and x.type == node.outputs[0].type]
            product = max(options, key=depth.__getitem__, default=None)
            if product is not None and not (product.type.size == 1 and _delays(node, product, waiting)):
                nodes += _as_multiply_add(node, products[product], depth)
                continue
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _as_multiply_add(total: Node, product: Node, depth: dict[Value, int]) -> list[Node]:
    """`a * b - c` negates `c`, and `c - a * b` the factor that is ready first."""
    left, right = total.inputs
    is_product_first = left is product.outputs[0]
    operands, negations = [*product.inputs, right if is_product_first else left], []
    if total.op == _SUBTRACT:
        at = 2 if is_product_first else min((0, 1), key=lambda at: depth[operands[at]])
        negations.append(Node(Elementwise("negative"), [operands[at]], [operands[at].type], total.source))
        operands[at] = negations[0].outputs[0]
    return [*negations, total.replaced(Elementwise("multiply_add"), operands, total.outputs)]


def _unmasked(node: Node, waiting: set[Value]) -> list[Node]:
    """A masked product that the next step waits for, as a plain one. Its factor is tested by a branch, at no delay."""
    if node.op != _MASKED_MULTIPLY or node.outputs[0].type not in _SCALARS or node.inputs[0] not in waiting:
        return [node]
    factor = Node(Elementwise("masked_factor"), node.inputs, [node.outputs[0].type], node.source)
    return [factor, node.replaced(_MULTIPLY, [node.inputs[0], *factor.outputs])]


def _delays(total: Node, product: Value, waiting: set[Value]) -> bool:
    return product not in waiting and not waiting.isdisjoint(total.inputs)


def _fused_inside(op: Op) -> Op:
    carries = [x for x in op.operands(op.body.inputs).carries if x.dtype in INEXACT] if isinstance(op, Loop) else []
    return op.map_graphs(lambda graph: fuse_multiply_adds(graph, tuple(carries)))
