"""Cutting the graph of a function and its gradient into a forward pass and a backward one.

A loop's reverse rule runs the loop again, and counts on the compiler to merge the two. So the passes are first
compiled together, as far as that merge, and then cut apart. The loop's history crosses the cut:

    y = loop(x)                      forward:   y, history = loop(x)
    _, history = loop(x)
    dx = reverse(history, dy)        backward:  dx = reverse(history, dy)
"""

from collections.abc import Sequence

from cotan._compiler.graph.loop_merging import merge_loops
from cotan._compiler.graph.prune import prune
from cotan._compiler.graph.rerolling import reroll
from cotan._compiler.graph.simplify import simplify
from cotan._core.primitive import primitive_of
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import Replay, blaming, replay, trace_closed
from cotan._ir.dtypes import BOOL
from cotan._ir.graph import Graph, Node, TensorType, Value, needed_nodes
from cotan._ir.sizes import Symbol
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Pad, View, zeros
from cotan._support.lists import cut
from cotan._transforms.engine.effects import quiet


def split_passes(joint: Graph, seeds: int, results: int, fixed_shapes: bool) -> tuple[Graph, Graph]:
    """From `(seeds, inputs) -> (results, gradients)`, the graphs of the two passes.

    They are `inputs -> (results, residuals)` and `(residuals, seeds, inputs) -> gradients`. With `fixed_shapes`, a
    value whose size depends on data is no residual, and is computed again.
    """
    with recording_into(None):
        graph = prune(simplify(reroll(joint)))
        while (merged := merge_loops(graph)) is not graph:
            graph = prune(simplify(merged))
        forward = _forward_nodes(graph, seeds, results)
        if forward is None:  # a loop that reads the seeds was merged with one that gives a result
            graph = joint
            forward = _forward_nodes(graph, seeds, results)
            assert forward is not None
        return _cut(graph, forward, seeds, results, fixed_shapes)


def _forward_nodes(graph: Graph, seeds: int, results: int) -> list[Node] | None:
    """Those that give the results or have an effect, if none of the first kind needs a seed."""
    late = set(graph.inputs[:seeds])
    late_sizes, early = set[Symbol](), []
    for node in graph.nodes:
        if late.isdisjoint(node.inputs) and node.symbols.isdisjoint(late_sizes):
            early.append(node)
        else:
            late.update(node.outputs)
            late_sizes.update(node.defined_sizes)
    return needed_nodes(early, graph.outputs[:results]) if late.isdisjoint(graph.outputs[:results]) else None


def _fuses(node: Node) -> bool:
    """Such a node runs inside the kernel that reads it, where saving it would take a pass over memory each way."""
    op = primitive_of(node)
    return isinstance(op, (View, Pad, Cast, Elementwise)) or op.is_alias or not node.inputs


def _cut(graph: Graph, forward: Sequence[Node], seeds: int, results: int, fixed_shapes: bool) -> tuple[Graph, Graph]:
    (seed_inputs, inputs), (outputs, gradients) = cut(graph.inputs, seeds), cut(graph.outputs, results)
    unknown = graph.defined_sizes if fixed_shapes else frozenset()
    saved = {x for x in forward if not _fuses(x) and all(unknown.isdisjoint(y.type.symbols) for y in x.outputs)}
    repeated = set(forward) - saved
    rest = [x.replaced(quiet(x.op), x.inputs) if x in repeated else x for x in graph.nodes if x not in saved]
    backward = needed_nodes([x for x in rest if x.outputs or x not in repeated], gradients)
    read = Graph([], backward, gradients).used_values()
    residuals = [y for node in forward if node in saved for y in node.outputs if y in read]

    # An empty residual carries each size that the forward pass has found.
    found = frozenset().union(*(node.defined_sizes for node in saved))
    size_holders = [TensorType((symbol.poly, 0), BOOL) for symbol in sorted(found)]

    def run_forward(*arguments: Tensor) -> list[Tensor]:
        scope = Replay(zip(inputs, arguments), {})
        with blaming(None):
            for node in forward:
                scope.run(node)
        measured = [zeros(holder.substitute(scope.bindings)) for holder in size_holders]
        return [*scope[outputs], *measured, *scope[residuals]]

    second = Graph([*map(Value, size_holders), *residuals, *seed_inputs, *inputs], backward, gradients)
    return (
        prune(trace_closed(run_forward, [x.type for x in inputs])),
        prune(trace_closed(lambda *arguments: replay(second, arguments), second.input_types)),
    )
