"""Graphs as text for people, and as keys for caches."""

from collections.abc import Callable, Hashable
from typing import Any

from cotan._ir import sizes
from cotan._ir.graph import Graph, Node, Op, Value, map_attribute
from cotan._ir.sizes import Poly, Size, Symbol
from cotan._support.late_methods import implements


@implements(Graph, "__repr__")
def show_graph(graph: Graph, remark: Callable[[Node], str] = lambda node: str(node.source or "")) -> str:
    """One line per node, each followed by `remark(node)` as a comment."""
    names: dict[Value, str] = {}
    lines: list[str] = []

    def declare(values: tuple[Value, ...]) -> str:
        for value in values:
            names.setdefault(value, f"v{len(names)}")
        return ", ".join(f"{names[value]}: {value.type}" for value in values)

    def visit(graph: Graph, indent: str) -> None:
        lines.append(f"{indent}graph({declare(graph.inputs)}):")
        for node in graph.nodes:
            arguments = [names.get(value, "?") for value in node.inputs]
            for name, attribute in node.op.attributes().items():
                text = repr(map_attribute(attribute, lambda leaf: ... if isinstance(leaf, Graph) else leaf))
                if "Ellipsis" not in text and not (isinstance(attribute, str) and attribute == node.op.name):
                    arguments.append(f"{name}={text if len(text) < 60 else text[:57] + '...'}")
            results, comment = declare(node.outputs), remark(node)
            call = f"{node.op.name}({', '.join(arguments)})"
            line = f"{results} = {call}" if results else call
            lines.append(f"{indent}  {line}  # {comment}" if comment else f"{indent}  {line}")
            for inner in node.op.graphs:
                visit(inner, indent + "    ")
        lines.append(f"{indent}  return {', '.join(names.get(value, '?') for value in graph.outputs)}")

    visit(graph, "")
    return "\n".join(lines)


def op_key(op: Op) -> Any:
    """A key that is equal for ops that compute the same, whichever objects their graphs are."""
    if not op.graphs:
        return op
    attributes = tuple(op.attributes().values())
    return type(op), map_attribute(attributes, lambda leaf: structure(leaf) if isinstance(leaf, Graph) else leaf)


def structure(graph: Graph) -> Hashable:
    """A key that is equal for graphs that differ only in source lines and in the names of sizes defined inside."""
    if "structure" not in graph.memo:
        graph.memo["structure"] = outline(graph, lambda op: op)
    return graph.memo["structure"]


def outline(graph: Graph, key_of: Callable[[Op], Hashable]) -> Hashable:
    """Like `structure`, with `key_of(op)` for each op that has neither graphs nor symbols."""
    outer = graph.symbols
    renamed: dict[Symbol, Size] = {}

    def describe(leaf: Poly | Graph) -> Any:
        if isinstance(leaf, Graph):
            return visit(leaf)
        for symbol in sorted(sizes.symbols_of(leaf) - outer):
            if symbol not in renamed:
                renamed[symbol] = sizes.named_size(f"#{len(renamed)}")
        return sizes.substitute(leaf, renamed)

    def visit(graph: Graph) -> Hashable:
        numbers = {value: number for number, value in enumerate(graph.inputs)}
        rows: list[Any] = [map_attribute(tuple(graph.input_types), describe)]
        for node in graph.nodes:
            op: object
            if node.op.graphs or node.op.symbols:
                op = type(node.op), map_attribute(tuple(node.op.attributes().values()), describe)
            else:
                op = key_of(node.op)
            defined_sizes = (
                map_attribute(tuple(value.shape for value in node.outputs), describe) if node.defined_sizes else ()
            )
            is_exact = node.source is not None and node.source.keeps_roundings
            rows.append((op, defined_sizes, is_exact, *[numbers[value] for value in node.inputs]))
            for value in node.outputs:
                numbers[value] = len(numbers)
        return (*rows, *[numbers[value] for value in graph.outputs])

    return visit(graph)
