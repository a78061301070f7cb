"""Finding the arrays that a graph updates in place, and ordering its nodes so that they can be."""

from typing import NamedTuple

from cotan._core.primitive import primitive_of
from cotan._ir.graph import Graph, Node, Value, needed_nodes, reached_from


class Chain(NamedTuple):
    """The versions of one array, oldest first. `links[k]` makes `versions[k + 1]` of `versions[k]`."""

    versions: list[Value]
    links: list[Node]


def chain_to(graph: Graph, value: Value) -> Chain:
    """The updates that lead to `value`, from an input or from a value that is computed afresh."""
    versions, links = [value], []
    while (node := graph.producers.get(versions[-1])) is not None:
        operand = primitive_of(node).in_place.get(node.outputs.index(versions[-1]))
        if operand is None:
            break
        versions.append(node.inputs[operand])
        links.append(node)
    return Chain(versions[::-1], links[::-1])


def updated_input(graph: Graph, output: int) -> int | None:
    """The position of the input that an output is, but for updates, unless registers can hold it throughout."""
    last = graph.outputs[output]
    (first, *_), links = chain_to(graph, last)
    if last.type.is_small and not any(map(_updates_memory, links)):
        return None
    return graph.inputs.index(first) if first not in graph.producers and first.type == last.type else None


def _updates_memory(link: Node) -> bool:
    return bool(link.op.graphs) or primitive_of(link).is_addressed


def readers_first(graph: Graph) -> Graph:
    """Move what reads an array ahead of the update that overwrites it, where the data allow.

        y = x.at[i].set(0); s = x[j]    becomes    s = x[j]; y = x.at[i].set(0)

    In the first order `x` has to be copied.
    """
    nodes = list(graph.nodes)
    last_read = {x: at for at, node in enumerate(nodes) for x in node.inputs}
    overwritten: set[Value] = set()
    for at, update in reversed(list(enumerate(graph.nodes))):
        op = primitive_of(update)
        if op.is_alias and overwritten.isdisjoint(update.outputs):
            continue
        overwritten.update(arrays := [update.inputs[operand] for operand in op.in_place.values()])
        if late := {x for x in arrays if last_read[x] > at and (not x.type.is_small or _updates_memory(update))}:
            nodes[at:] = _with_readers_ahead(update, nodes[at + 1 :], late)
    return graph if tuple(nodes) == graph.nodes else Graph(graph.inputs, nodes, graph.outputs)


def _with_readers_ahead(update: Node, later: list[Node], arrays: set[Value]) -> list[Node]:
    # A check of sizes, which has no results, may be what makes a later read safe.
    free = later[: next((at for at, node in enumerate(later) if not node.outputs), len(later))]
    changed, moved = reached_from(update.outputs, free), set[Node]()
    for at, reader in enumerate(free):
        if not arrays.isdisjoint(reader.inputs) and changed.isdisjoint(reader.inputs):
            needed = needed_nodes([update, *free[: at + 1]], reader.outputs, keep_effects=False)
            if update not in needed and not any(node.op.has_effects for node in needed):
                moved.update(needed)
    return [*(node for node in later if node in moved), update, *(node for node in later if node not in moved)]
