"""Checking that a graph is well formed. A failure here is a fault in cotan, or a damaged file."""

from cotan._ir import sizes
from cotan._ir.graph import Graph, bind_shape
from cotan._ir.sizes import Size, Symbol


class InvalidGraph(AssertionError):
    pass


def verify(graph: Graph, outer: frozenset[Symbol] | None = None) -> None:
    """Every value and size is defined once, before its use, and every node has the types that its op infers."""
    defined = set(graph.inputs)
    known = set(graph.symbols if outer is None else outer)
    if len(defined) != len(graph.inputs):
        raise InvalidGraph(f"an input is repeated in\n{graph}")
    for node in graph.nodes:
        if not defined.issuperset(node.inputs) or not defined.isdisjoint(node.outputs):
            raise InvalidGraph(f"{node.op.name} reads an undefined value or redefines one in\n{graph}")
        if not known >= node.symbols:
            raise InvalidGraph(f"{node.op.name} uses the unknown sizes {set(node.symbols - known)} in\n{graph}")
        inferred = node.op.result_types([value.type for value in node.inputs])
        renamed: dict[Symbol, Size] = {}
        for type, value in zip(inferred, node.outputs):
            bind_shape(type.shape, value.shape, renamed, type.symbols - node.symbols)
        if [type.substitute(renamed) for type in inferred] != [value.type for value in node.outputs]:
            raise InvalidGraph(f"{node.op.name} should give {inferred} in\n{graph}")
        for inner in node.op.graphs:
            bound = {sizes.as_symbol(size) for value in inner.inputs for size in value.shape}
            verify(inner, frozenset(known).union(symbol for symbol in bound if symbol))
        defined.update(node.outputs)
        known |= node.defined_sizes
    if not defined.issuperset(graph.outputs):
        raise InvalidGraph(f"an output is undefined in\n{graph}")
