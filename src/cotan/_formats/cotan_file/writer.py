"""A graph as JSON, in the words of the vocabulary."""

from collections.abc import Sequence
from typing import Any

from cotan._formats.cotan_file.guards import is_guard
from cotan._formats.cotan_file.vocabulary import NOT_STORED, RULE_DEPTH, VOCABULARY, Kind, OrNull
from cotan._formats.standalone import expanded, size_names
from cotan._ir import sizes
from cotan._ir.errors import Error, UnsupportedError
from cotan._ir.graph import Graph, Node, TensorType, Value
from cotan._ir.sizes import Atom, Compound, Size, Symbol
from cotan._ops.elementwise import Elementwise
from cotan._transforms.custom.ops import Custom

_NAMES = {(row.op, row.fixed.get("lenient", False)): name for name, row in VOCABULARY.items()}


def write_graph(graph: Graph) -> dict[str, Any]:
    """The "sizes" and the "graph" of a file, from the result of `expanded`."""
    writer = _Writer(size_names(graph))
    # Sizes are kept in a canonical form that depends on the order of their atoms, so the table keeps that order.
    entry = writer.graph(graph, 0)
    atoms = sorted(writer.atoms)
    numbers = {atom: number for number, atom in enumerate(atoms)}
    table = [writer.atoms[atom] for atom in atoms]
    for term in writer.terms:
        term[1:] = [numbers[atom] for atom in term[1:]]
    return {"sizes": table, "graph": entry}


class _Writer:
    def __init__(self, names: dict[Symbol, str]) -> None:
        self.names = names
        self.atoms: dict[Atom, Any] = {}
        self.terms: list[list[Any]] = []  # each a coefficient and atoms, which get their numbers last

    def size(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        for atom in sizes.atoms_of(size):
            if isinstance(atom, Compound) and atom not in self.atoms:
                self.atoms[atom] = [atom.kind, self.size(atom.left), self.size(atom.right)]
            elif isinstance(atom, Symbol):
                self.atoms[atom] = self.names.get(atom)
        terms = [[coefficient, *monomial] for monomial, coefficient in size.terms]
        self.terms += terms
        return terms

    def types(self, types: Sequence[TensorType]) -> list[Any]:
        return [[type.dtype.name, *map(self.size, type.shape)] for type in types]

    def graph(self, graph: Graph, rule_depth: int) -> dict[str, Any]:
        graph = _without_guards(graph)
        values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
        numbers = {value: number for number, value in enumerate(values)}
        return {
            "inputs": self.types(graph.input_types),
            "nodes": [self.node(node, numbers, rule_depth) for node in graph.nodes],
            "outputs": [numbers[value] for value in graph.outputs],
        }

    def node(self, node: Node, numbers: dict[Value, int], rule_depth: int) -> dict[str, Any]:
        op = node.op
        name = op.function if type(op) is Elementwise else _NAMES.get((type(op), getattr(op, "lenient", False)))
        if name not in VOCABULARY:
            reason = NOT_STORED.get(op.name, "the format has no such op")
            raise UnsupportedError(f"{op.name} cannot be saved: {reason}", "leave it out of the model", node.source)
        attributes = {
            key: self.rule(op, rule_depth)
            if isinstance(op, Custom) and key == "rule"
            else self.attribute(kind, getattr(op, key), rule_depth)
            for key, kind in VOCABULARY[name].attributes.items()
        }
        types = self.types([value.type for value in node.outputs])
        return {"op": name, "inputs": [numbers[x] for x in node.inputs], "types": types, "attributes": attributes}

    def rule(self, op: Custom, depth: int) -> Any:
        """None if it cannot be stored. A rule may use its own function, so rules inside rules have to end."""
        if depth == RULE_DEPTH or any(type.symbols & op.body.defined_sizes for type in op.body.output_types):
            return None
        seeds = op.body.input_types[op.captures :] if op.forward else op.body.output_types
        try:
            return self.graph(expanded(op._rule_graph(), types=op.body.input_types + seeds), depth + 1)
        except Error:
            return None

    def attribute(self, kind: Kind, value: Any, rule_depth: int) -> Any:
        if isinstance(kind, OrNull):
            return None if value is None else self.attribute(kind.kind, value, rule_depth)
        if isinstance(kind, list):
            return [self.attribute(kind[0], item, rule_depth) for item in value]
        if kind == "graph":
            return self.graph(value, rule_depth)
        if kind == "array":
            array = value.array
            little_endian = array.astype(array.dtype.newbyteorder("<"))
            return {"type": [array.dtype.name, *array.shape], "hex": little_endian.tobytes().hex()}
        if kind == "size":
            return self.size(value)
        return int(value) if kind == "int" else bool(value) if kind == "bool" else str(value)


def _without_guards(graph: Graph) -> Graph:
    """Each load adds its own guards, so those of an earlier one would only pile up."""
    if not any(is_guard(node.op) for node in graph.nodes):
        return graph
    new, nodes = {value: value for value in graph.inputs}, []
    for node in graph.nodes:
        inputs = [new[value] for value in node.inputs]
        if not is_guard(node.op):
            nodes.append(node.with_inputs(inputs))
        new.update(zip(node.outputs, inputs if is_guard(node.op) else nodes[-1].outputs))
    return Graph(graph.inputs, nodes, [new[value] for value in graph.outputs]).pruned()
