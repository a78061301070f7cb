"""Which values of a loop's step its reverse pass stacks, and which it computes again."""

from collections.abc import Collection, Sequence

from cotan._ir import sizes
from cotan._ir.graph import Graph, Node, Value
from cotan._ir.sizes import Symbol
from cotan._ops.elementwise import Elementwise
from cotan._ops.movement import Concat, Pad, View
from cotan._ops.reduction import Reduce
from cotan._statements.costs import TRANSCENDENTAL, cost_of
from cotan._transforms.control.call import Recompute
from cotan._transforms.control.loop import Loop


def is_cheap(node: Node) -> bool:
    """About one instruction per element."""
    op = node.op
    if isinstance(op, Elementwise):
        return cost_of(op.function) == 1
    return isinstance(op, (View, Pad, Concat)) or op.name in ("cast", "bitcast", "assert", "expect") or not node.inputs


def elements(values: Collection[Value]) -> int:
    return sum(sizes.estimate(value.type.size) for value in values)


def choose_residuals(
    both: Graph, forward: Collection[Node], carries: Sequence[Value], gradients: Sequence[Value], budget: int
) -> tuple[list[Value], list[Node]]:
    """The values to stack, and the nodes that then give `gradients`.

    `both` holds a step, in the nodes `forward`, and its transpose. Only what depends on `carries` is ever stacked:
    the rest comes from captures and sequences, which the reverse loop has. A costly value is stacked unless it has more
    than `budget` elements, and a cheap one only if it is much smaller than what it is made from.
    """
    recurrent = set(carries)
    unshared: set[Value] = set()
    backward = set(both.inputs).difference(*(node.inputs for node in forward), carries)
    for node in both.nodes:
        if not backward.isdisjoint(node.inputs):
            backward.update(node.outputs)
        if not recurrent.isdisjoint(node.inputs):
            recurrent.update(node.outputs)
        if isinstance(node.op, Recompute) or not unshared.isdisjoint(node.inputs):
            unshared.update(node.outputs)

    def worth_stacking(node: Node, value: Value) -> bool:
        if node.op.has_effects:  # ranks whose sizes differ must not choose differently where a collective runs
            return node in forward and not value.type.symbols & both.defined_sizes
        # An inner loop's own history is made by its transpose's rule, but from nothing that the step lacks.
        is_available = node in forward or (isinstance(node.op, Loop) and value not in backward)
        if not is_available or value not in recurrent or value in unshared or value.type.symbols & both.defined_sizes:
            return False
        size, source = elements([value]), elements([x for x in node.inputs if x in recurrent])
        if is_cheap(node) or isinstance(node.op, Reduce):
            return source >= 8 * size and source > 16
        is_transcendental = isinstance(node.op, Elementwise) and cost_of(node.op.function) >= TRANSCENDENTAL
        return size <= budget * (2 if is_transcendental else 1)

    needed, needed_sizes = set(gradients), set[Symbol]()
    saved, nodes = [], []
    for node in reversed(both.nodes):
        wanted = [value for value in node.outputs if value in needed]
        if needed_sizes & node.defined_sizes or not all(worth_stacking(node, value) for value in wanted):
            nodes.append(node)
            needed.update(node.inputs)
            needed_sizes |= node.op.symbols
        else:
            saved += wanted
    return [*(value for value in carries if value in needed), *saved[::-1]], nodes[::-1]
