"""Moving reads and updates of a few elements of a large tensor out of a branch.

Inside a branch they would copy the tensor, and a loop's gradient would keep one copy per step. `Gather` and
`Scatter` do nothing at an index out of range, so a branch can hand out its indices, and -1 when it is not taken.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from cotan._core.primitive import apply
from cotan._core.tensor import Tensor
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.graph import Graph, Node, Value, needed_nodes
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import full
from cotan._transforms.engine.linearize import cut, pick

_LARGE = 128  # elements
Choose = Callable[[Sequence[Graph], Sequence[Tensor]], list[Tensor]]


def _is_sparse(graph: Graph, node: Node, whole: Value, part: Value) -> bool:
    size = sizes.estimate(whole.type.size)
    return size >= _LARGE and 8 * sizes.estimate(part.type.size) <= size and not node.symbols & graph.defined_sizes


def _handing_out(graph: Graph, kept: Sequence[Value], handed: Sequence[tuple[Graph, Value]]) -> Graph:
    """`graph` with the outputs `kept`, and then each of `handed`, which is -1 if it belongs to another branch."""
    own = [value for owner, value in handed if owner is graph]

    def branch(*inputs: Tensor) -> list[Tensor]:
        results = replay(graph.pruned([*kept, *own]), inputs)
        remaining = iter(results[len(kept) :])
        fillers = [None if owner is graph else full(x.shape, -(x.dtype.kind == "i"), x.dtype) for owner, x in handed]
        return [*results[: len(kept)], *(next(remaining) if x is None else x for x in fillers)]

    return trace_closed(branch, graph.input_types)


def _update_chain(graph: Graph, result: Value) -> tuple[int | None, list[Node]]:
    """The input that `result` is, but for a few updates that nothing else sees, and those updates."""
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    chain: list[Node] = []
    while (node := result.node) and node in graph.nodes and isinstance(node.op, Scatter) and readers[result] == 1:
        if not _is_sparse(graph, node, *node.inputs[:2]):
            break
        chain.insert(0, node)
        result = node.inputs[0]
    return graph.inputs.index(result) if result in graph.inputs else None, chain


def choose_sparsely(choose: Choose, graphs: Sequence[Graph], operands: Sequence[Tensor]) -> list[Tensor]:
    """`choose(graphs, operands)`, which runs one of the graphs, with their sparse reads before it and updates after."""
    if any(graph.has_effects for graph in graphs):
        return choose(graphs, operands)
    updates: dict[int, tuple[int, list[tuple[Graph, Node]]]] = {}
    for at, results in enumerate(zip(*(graph.outputs for graph in graphs))):
        sources, chains = zip(*map(_update_chain, graphs, results))
        if len(set(sources)) == 1 and sources[0] is not None and any(chains):
            updates[at] = sources[0], [(graph, node) for graph, chain in zip(graphs, chains) for node in chain]
    handed = [(graph, x) for _, chain in updates.values() for graph, node in chain for x in node.inputs[1:]]
    if updates:
        rest = [[y for at, y in enumerate(graph.outputs) if at not in updates] for graph in graphs]
        graphs = [_handing_out(graph, kept, handed) for graph, kept in zip(graphs, rest)]
    chosen = _with_reads_before(choose, graphs, operands)
    outputs, arguments = cut(chosen, len(chosen) - len(handed))
    for at, (source, chain) in updates.items():
        x = operands[source]
        for _, node in chain:
            (x,) = apply(node.op, [x, *(arguments.pop(0) for _ in node.inputs[1:])])  # type: ignore[arg-type]
        outputs.insert(at, x)
    return outputs


def _with_reads_before(choose: Choose, graphs: Sequence[Graph], operands: Sequence[Tensor]) -> list[Tensor]:
    reads = [
        (graph, node)
        for graph in graphs
        for node in graph.nodes
        if isinstance(node.op, Gather)
        and node.inputs[0] in graph.inputs
        and _is_sparse(graph, node, node.inputs[0], node.outputs[0])
    ]
    if not reads:
        return _without_idle_operands(choose, graphs, operands)
    handed = [(graph, index) for graph, node in reads for index in node.inputs[1:]]
    indices = iter(_without_idle_operands(choose, [_handing_out(graph, [], handed) for graph in graphs], operands))
    gathered = [
        apply(node.op, [operands[graph.inputs.index(node.inputs[0])], *(next(indices) for _ in node.inputs[1:])])[0]  # type: ignore[arg-type]
        for graph, node in reads
    ]
    lifted, given = {node for _, node in reads}, [*operands, *gathered]
    reduced = []
    for graph in graphs:
        inputs = [
            *graph.inputs,
            *(node.outputs[0] if owner is graph else Value(node.outputs[0].type) for owner, node in reads),
        ]
        reduced.append(
            Graph(
                inputs, needed_nodes([node for node in graph.nodes if node not in lifted], graph.outputs), graph.outputs
            )
        )
    return _without_idle_operands(choose, reduced, given)


def _without_idle_operands(choose: Choose, graphs: Sequence[Graph], operands: Sequence[Tensor]) -> list[Tensor]:
    """A derivative keeps all of a branch's operands, read or not."""
    values = [graph.used_values() for graph in graphs]
    used = [any(graph.inputs[at] in own for graph, own in zip(graphs, values)) for at in range(len(operands))]
    return choose(
        [Graph(pick(graph.inputs, used), graph.nodes, graph.outputs) for graph in graphs], pick(operands, used)
    )
