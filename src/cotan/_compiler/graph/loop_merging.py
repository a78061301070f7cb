"""Merging loops that step the same state, such as a loop and its copy that stacks residuals."""

from collections.abc import Hashable, Sequence

from cotan._compiler.graph.prune import prune
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.graph import Graph, Node, Op, Value
from cotan._ir.printer import op_key
from cotan._ir.sizes import Symbol
from cotan._ops.movement import Identity
from cotan._transforms.control.loop import Loop
from cotan._transforms.engine.effects import quiet

_MOST_CANDIDATES = 8  # earlier loops to try for each, since many may start from one constant


def merge_loops(graph: Graph) -> Graph:
    """Merge the outermost loops that can be, or return `graph` itself. Simplify, then call it again for inner ones."""
    nodes: list[Node] = []
    has_merged = False
    starting_from: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        nodes.append(node)
        if not isinstance(node.op, Loop) or node.op.ragged:
            continue
        starts = node.op.operands(node.inputs).carries
        candidates = list(dict.fromkeys(other for x in starts for other in starting_from.get(x, ())))
        for earlier in reversed(candidates[-_MOST_CANDIDATES:]):
            if earlier in nodes and (merged := _try_merge(nodes, earlier, node, graph)):
                node, has_merged = merged, True
                break
        for x in starts:
            starting_from.setdefault(x, []).append(node)
    if not has_merged:
        nodes = list(map(_merged_inside, nodes))
    return graph if tuple(nodes) == graph.nodes else Graph(graph.inputs, nodes, graph.outputs)


def _merged_inside(node: Node) -> Node:
    if not any(inner.op.graphs for graph in node.op.graphs for inner in graph.nodes):
        return node
    op = node.op.map_graphs(merge_loops)
    return node if op.graphs == node.op.graphs else node.replaced(op, node.inputs, node.outputs)


def _try_merge(nodes: list[Node], first: Node, second: Node, graph: Graph) -> Node | None:
    """Replace `first` and `second`, the last of `nodes`, by one loop in the place of `first`."""
    a, b = first.op, second.op
    assert isinstance(a, Loop) and isinstance(b, Loop)
    if (a.length, a.reverse, a.conditional) != (b.length, b.reverse, b.conditional) or b.has_effects:
        return None
    start = nodes.index(first)
    needed, needed_sizes = set(second.inputs), set[Symbol](second.symbols)
    moved = []
    for node in reversed(nodes[start:-1]):
        if not needed.isdisjoint(node.outputs) or needed_sizes & node.defined_sizes:
            if node is first or node.op.has_effects:
                return None
            moved.append(node)
            needed.update(node.inputs)
            needed_sizes |= node.symbols
    replacement = _subsumed(first, second) or _merged_on_twins(first, second) or _left_to_check(first, second, graph)
    if replacement is None:
        return None
    staying = set(nodes[start + 1 : -1]).difference(moved)
    nodes[start:] = [*moved[::-1], *replacement, *(node for node in nodes[start + 1 : -1] if node in staying)]
    return [node for node in replacement if node.op.graphs][-1]


def _subsumed(first: Node, second: Node) -> list[Node] | None:
    """`second` alone, if it is `first` with more work in its inner loops and branches, such as logging."""
    a = first.op
    assert isinstance(a, Loop)
    if a.has_effects or len(first.outputs) > a.carries or not any(node.op.graphs for node in a.body.nodes):
        return None
    twins = _equal_carries(second, first, by_result=True)
    if len(twins) < a.carries or (a.conditional and twins[0] != 0):
        return None
    return [second, *(first.replaced(Identity(), [second.outputs[x]], [first.outputs[at]]) for at, x in twins.items())]


def _left_to_check(first: Node, second: Node, graph: Graph) -> list[Node] | None:
    """A derivative's copy of a loop lacks its checks. So `first` stays for those, and `second` gives the results."""
    if not first.op.has_effects:
        return None
    used, equal = graph.used_values(), _equal_carries(second, first, by_result=True)
    twins = {at: x for at, x in equal.items() if first.outputs[at] in used and first.outputs[at].dtype in INEXACT}
    assert isinstance(first.op, Loop)
    if not twins or (first.op.conditional and equal.get(0) != 0):
        return None
    outputs = [Value(y.type) if at in twins else y for at, y in enumerate(first.outputs)]
    results = [first.replaced(Identity(), [second.outputs[x]], [first.outputs[at]]) for at, x in twins.items()]
    return [first.replaced(first.op, first.inputs, outputs), second, *results]


def _merged_on_twins(first: Node, second: Node) -> list[Node] | None:
    a, twins = first.op, _equal_carries(first, second)
    assert isinstance(a, Loop)
    if not any(first.outputs[at].dtype.kind not in "bi" or a.conditional for at in twins.values()):
        return None  # a shared counter alone is no reason
    return None if a.conditional and twins.get(0) != 0 else _merge(first, second, twins)


def _equal_carries(first: Node, second: Node, by_result: bool = False) -> dict[int, int]:
    """For carries of `second`, one of `first` that has the same value at every step.

    Carries that start alike are taken to be equal, and are split apart until the steps agree. With
    `by_result`, an inner loop or branch counts, for each of its results, as only what that result needs.
    """
    loops = [node.op for node in (first, second) if isinstance(node.op, Loop)]
    operands = [loop.operands(node.inputs) for loop, node in zip(loops, (first, second))]
    classes: list[list[Hashable]] = [list(given.carries) for given in operands]
    while True:
        numbers: dict[Hashable, int] = {}
        refined: list[list[Hashable]] = []
        for loop, given, carried in zip(loops, operands, classes):
            keys = [*given.captures, *(("carry", c) for c in carried), *(("row", x) for x in given.sequences)]
            refined.append(list(zip(carried, _number_outputs(loop.body, keys, numbers, by_result))))
        if len({*refined[0], *refined[1]}) == len({*classes[0], *classes[1]}):
            return {at: classes[0].index(c) for at, c in enumerate(classes[1]) if c in classes[0]}
        classes = refined


def _number_outputs(body: Graph, keys: Sequence[Hashable], numbers: dict[Hashable, int], by_result: bool) -> list[int]:
    """Value numbering. A size that the body defines is known by the number of the value that defines it."""
    number = {value: numbers.setdefault(key, len(numbers)) for value, key in zip(body.inputs, keys)}
    size_number: dict[Symbol, Hashable] = {}
    for node in body.nodes:
        for value in node.outputs:
            part = _needed_for(value, node, body) if by_result and node.op.graphs else node
            if part not in body.memo:
                body.memo[part] = _form(part.op if part.op.graphs else quiet(part.op))
            form, symbols = body.memo[part]
            operands = [*(number[x] for x in part.inputs), *(size_number.get(x, x) for x in symbols)]
            number[value] = numbers.setdefault((form, part.outputs.index(value), *operands), len(numbers))
            for axis, size in enumerate(value.shape if node.op.defines_sizes else ()):
                if (symbol := sizes.as_symbol(size)) and symbol in node.defined_sizes:
                    size_number.setdefault(symbol, (number[value], axis))
    return [number[value] for value in body.outputs]


def _form(op: Op) -> tuple[Hashable, list[Symbol]]:
    """A key for `op` whatever its sizes are called, and those sizes. A frozenset keeps its hash; a tuple does not."""
    symbols = sorted(op.symbols)
    anonymous = op.substitute({symbol: sizes.named_size(f"@{at}") for at, symbol in enumerate(symbols)})
    return frozenset([op_key(anonymous)]), symbols


def _needed_for(result: Value, node: Node, body: Graph) -> Node:
    if result not in body.memo:
        (body.memo[result],) = prune(Graph(node.inputs, [node.replaced(quiet(node.op), node.inputs)], [result])).nodes
    return body.memo[result]


def _merge(first: Node, second: Node, twins: dict[int, int]) -> list[Node]:
    """The merged loop, which carries each pair of twins once, and nodes that give the second twins' results."""
    a, b = first.op, second.op
    assert isinstance(a, Loop) and isinstance(b, Loop)
    own, other = a.operands(a.body.inputs), b.operands(b.body.inputs)
    rows = dict(zip(a.operands(first.inputs).sequences, own.sequences))
    # The second body reads the first's carries and rows where it can, so its repeated work merges away.
    fresh = {value: Value(value.type) for value in b.body.inputs}
    new = fresh | {other.carries[at]: own.carries[twin] for at, twin in twins.items()}
    new |= {row: rows[x] for row, x in zip(other.sequences, b.operands(second.inputs).sequences) if x in rows}
    nodes = list(a.body.nodes)
    for node in b.body.nodes:
        nodes.append(node.with_inputs([new[value] for value in node.inputs]))
        new.update(zip(node.outputs, nodes[-1].outputs))

    def joined(left: Sequence[list[Value]], right: Sequence[list[Value]], carries: int) -> list[Value]:
        parts = list(right)
        parts[carries] = [value for at, value in enumerate(parts[carries]) if at not in twins]
        return [value for pair in zip(left, parts) for values in pair for value in values]

    body = Graph(
        joined(own, b.operands([fresh[value] for value in b.body.inputs]), carries=1),
        nodes,
        joined(a.results(a.body.outputs), b.results([new[value] for value in b.body.outputs]), carries=0),
    )
    op = a.with_body(body, a.captures + b.captures, a.carries + b.carries - len(twins))
    inputs = joined(a.operands(first.inputs), b.operands(second.inputs), carries=1)
    merged = first.replaced(op, inputs, joined(a.results(first.outputs), b.results(second.outputs), carries=0))
    aliases = [second.replaced(Identity(), [first.outputs[twin]], [second.outputs[at]]) for at, twin in twins.items()]
    return [merged, *aliases]
