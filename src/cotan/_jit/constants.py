"""Taking the constants out of a graph, so that one compilation serves graphs that differ in nothing else."""

from collections.abc import Hashable, Iterator, Sequence

from cotan._ir.graph import Graph, Node, Value
from cotan._ir.printer import outline
from cotan._ops.creation import Constant, Literal
from cotan._transforms.engine.nested import Nested


def _constants(graph: Graph, is_reachable: bool = True) -> Iterator[tuple[Constant, bool]]:
    """Each constant, and whether an argument can be handed down to its place."""
    for node in graph.nodes:
        if isinstance(node.op, Constant):
            yield node.op, is_reachable
        for inner in node.op.graphs:
            yield from _constants(inner, is_reachable and isinstance(node.op, Nested))


def separate_constants(graph: Graph) -> tuple[Hashable, list[Literal]]:
    """The constants that can be lifted, after a key for all the rest of the graph."""
    found = list(_constants(graph))
    rest = outline(graph, lambda op: op.type if isinstance(op, Constant) else op)
    return (rest, *[op for op, liftable in found if not liftable]), [op.value for op, liftable in found if liftable]


def lift_constants(graph: Graph, chosen: Sequence[bool]) -> Graph:
    """`graph` with new first inputs in the place of the `chosen` ones of its `separate_constants`."""
    return _lifted(graph, iter(chosen))[0] if True in chosen else graph


def _lifted(graph: Graph, chosen: Iterator[bool]) -> tuple[Graph, list[Value]]:
    parameters: list[Value] = []
    nodes, new = [], {value: Value(value.type) for value in graph.inputs}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Constant) and next(chosen):
            parameters.append(new.setdefault(node.outputs[0], Value(op.type)))
            continue
        inputs = [new[value] for value in node.inputs]
        if isinstance(op, Nested):
            op, own = _with_lifted_graphs(op, chosen)
            given, at = [Value(value.type) for value in own], op.first_operand
            inputs[at:at] = given
            parameters += given
        nodes.append(Node(op, inputs, [value.type for value in node.outputs], node.source))
        new.update(zip(node.outputs, nodes[-1].outputs))
    return Graph([*parameters, *map(new.__getitem__, graph.inputs)], nodes, [new[y] for y in graph.outputs]), parameters


def _with_lifted_graphs(op: Nested, chosen: Iterator[bool]) -> tuple[Nested, list[Value]]:
    lifted = [_lifted(graph, chosen) for graph in op.graphs]
    parameters = [value for _, own in lifted for value in own]
    if not parameters:
        return op, []
    # Every branch takes the parameters of all.
    graphs = [Graph([*parameters, *graph.inputs[len(own) :]], graph.nodes, graph.outputs) for graph, own in lifted]
    return op.with_invariants(len(parameters), graphs), parameters
