"""Taking out of a loop all that is not recurrent.

Invariants run once before it. Costly work on rows alone runs before it for all steps at once, and costly work that
feeds no carry after it. A sum of outer products becomes one product of their stacked factors:

    for t in steps:                            u = X @ U                    # rows alone
        h = tanh(h @ W + X[t] @ U)             for t in steps:
        dW += outer(h, g[t])                       h = H[t] = tanh(h @ W + u[t])
        y[t] = h @ V                           dW += H.T @ g                # a sum of outer products
                                               y = H @ V                    # feeds no carry
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from cotan._core.primitive import primitive_of
from cotan._core.tensor import Tensor
from cotan._core.trace import replay
from cotan._ir import sizes
from cotan._ir.graph import Graph, Node, Value, needed_nodes
from cotan._ops.checks import CheckSize
from cotan._ops.contraction import Contract, contract
from cotan._ops.creation import size_value
from cotan._ops.elementwise import Elementwise
from cotan._ops.indexing import Gather
from cotan._ops.movement import Broadcast, Pad, Reshape, Transpose, View
from cotan._ops.reduction import reduce
from cotan._statements.costs import TRANSCENDENTAL, cost_of
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.control.call import Recompute
from cotan._transforms.control.loop import Loop

_NARROW = 8  # a row with fewer elements than this leaves most of a vector idle


def _elements(*values: Value) -> int:
    return sum(sizes.estimate(value.type.size, unknown=16) for value in values)


def _is_border(node: Node, gathered: set[Value]) -> bool:
    """One value in a window and zeros around it, which a test of the index gives."""
    source = None if gathered.intersection(node.outputs) else node.inputs[0].node
    return (
        isinstance(node.op, Pad)
        and source is not None
        and isinstance(source.op, Broadcast)
        and not source.inputs[0].shape
    )


class _Motion:
    """A loop taken apart. `outer` and `rows` give the tensors that stand behind values which the body may read."""

    def __init__(self, loop: Loop, inputs: Sequence[Tensor]) -> None:
        self.loop = loop
        given, own = loop.operands(inputs), loop.operands(loop.body.inputs)
        self.outer = dict(zip(own.captures, given.captures))
        self.rows = dict(zip(own.sequences, given.sequences))
        self.carries, self.start = own.carries, given.carries
        self.following, self.stacked = loop.results(loop.body.outputs)
        self.nodes = list(loop.body.nodes)
        # Sizes that are defined in the body, or that it checks, are not to be relied on outside.
        checked = [node.op.symbols for node in self.nodes if isinstance(node.op, CheckSize)]
        self.inner_sizes = loop.body.defined_sizes.union(loop.ragged_symbols, *checked)
        self.invariant = set(self.outer)
        self.sums: dict[int, list[tuple[Value, list[Node]]]] = {}  # per carry: terms to add after the loop
        self.later: list[Node] = []  # nodes that run after the loop, on stacked values

    def movable(self, node: Node) -> bool:
        # The loop may take no steps, so whatever can fail stays inside it.
        op = node.op
        return not (op.has_effects or op.can_fail or node.defined_sizes or node.symbols & self.inner_sizes)

    def worth_batching(self, node: Node) -> bool:
        if isinstance(node.op, Contract):
            weights = [value for value in node.inputs if value in self.invariant]
            return _elements(*weights) >= 256 and _elements(*node.outputs) <= _elements(*weights) * 8
        expensive = isinstance(node.op, Elementwise) and cost_of(node.op.function) >= TRANSCENDENTAL
        return expensive and _elements(*node.outputs) < _NARROW

    def subgraph(self, known: dict[Value, Tensor], outputs: Sequence[Value]) -> tuple[Graph, list[Tensor]]:
        """The part of the body that leads from the `known` values to `outputs`, and the tensors for its inputs."""
        nodes: list[Node] = []
        needed = set(outputs).difference(known)
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.insert(0, node)
                needed.update(x for x in node.inputs if x not in known)
        inputs = [x for x in dict.fromkeys([*outputs, *(x for node in nodes for x in node.inputs)]) if x in known]
        return Graph(inputs, nodes, outputs), [known[value] for value in inputs]

    def for_all_steps(self, rows: dict[Value, Tensor], outputs: Sequence[Value], steps: Any) -> list[Tensor]:
        graph, inputs = self.subgraph(self.outer | rows, outputs)
        batched = batch_graph(graph, [value in rows for value in graph.inputs], steps, [True] * len(outputs))[0]
        return replay(batched, inputs)

    def hoist_invariants(self) -> None:
        hoisted: list[Value] = []
        gathered = {node.inputs[0] for node in self.nodes if isinstance(node.op, Gather)}
        for node in self.nodes:
            if self.invariant.issuperset(node.inputs) and self.movable(node) and not isinstance(node.op, Recompute):
                self.invariant.update(node.outputs)
                # Views cost nothing where they are used, and would be copied if they were captured.
                is_made_whole = isinstance(node.op, Broadcast) and node.outputs[0] in gathered
                is_free = isinstance(node.op, View) and not is_made_whole
                if node.inputs and not is_free and not _is_border(node, gathered):
                    hoisted += node.outputs
        self.outer.update(zip(hoisted, replay(*self.subgraph(self.outer, hoisted))))

    def hoist_rows(self) -> None:
        available = {*self.invariant, *self.rows}
        hoisted: list[Value] = []
        for node in self.nodes:
            if available.issuperset(node.inputs) and self.movable(node) and not node.op.graphs:
                fresh = [value for value in node.outputs if value not in available]
                if not isinstance(node.op, Recompute) and _elements(*fresh) <= 16 * _elements(*self.rows):
                    available.update(fresh)
                    hoisted += fresh if self.worth_batching(node) else []
        if hoisted:
            self.rows.update(zip(hoisted, self.for_all_steps(self.rows, hoisted, self.loop.length)))

    def sink_sums(self) -> None:
        readers = Counter([*self.following, *self.stacked, *(x for node in self.nodes for x in node.inputs)])
        maker = {value: node for node in self.nodes for value in node.outputs}

        def terms(value: Value) -> list[Value]:
            found, pending = [], [value]
            while pending:
                x = pending.pop()
                node = maker.get(x)
                is_sum = node and node.op == Elementwise("add") and all(y.type == x.type for y in node.inputs)
                if node and is_sum and readers[x] == 1 and x not in self.outer:
                    pending += node.inputs
                else:
                    found.append(x)
            return found[::-1]

        def outer_product(value: Value) -> list[Node]:
            """The nodes from a product to `value`, if its factors are much smaller than it is."""
            path = []
            while (node := maker.get(value)) and readers[value] == 1 and value not in self.invariant:
                path.append(node)
                if isinstance(node.op, Contract):
                    small = _elements(value) > 64 and 2 * _elements(*node.inputs) <= _elements(value)
                    return path[::-1] if small and self.movable(node) and self.invariant.isdisjoint(node.inputs) else []
                if not isinstance(node.op, (Transpose, Reshape)):
                    break
                value = node.inputs[0]
            return []

        summed = {
            at: [term for term in terms(following) if term is not carry]
            for at, (carry, following) in enumerate(zip(self.carries, self.following))
            if readers[carry] == 1 and carry is not following and carry in terms(following)
        }
        # With nothing else carried, stacking the terms lets the steps run side by side.
        heavy = any(node.op.graphs for node in self.nodes)
        frees_loop = heavy and len(summed) == len(self.carries) and _elements(*self.carries) <= 256
        for at, parts in summed.items():
            sunk = [(term, path) for term in parts if (path := outer_product(term)) or frees_loop]
            if sunk:
                self.sums[at] = sunk
                total = self.carries[at]
                for term in parts:
                    if all(term is not moved for moved, _ in sunk):
                        self.nodes.append(
                            Node(Elementwise("add"), [total, term], [total.type], maker[self.following[at]].source)
                        )
                        total = self.nodes[-1].outputs[0]
                self.following[at] = total

    def sink_rows(self) -> None:
        held = [*self.following, *self.factors()]
        stuck = [
            x for node in self.nodes if not self.movable(node) or node.op.graphs for x in node.inputs + node.outputs
        ]
        recurrent = set(needed_nodes(self.nodes, held + stuck))
        late: set[Value] = set()
        for node in self.nodes:
            fresh = self.invariant.isdisjoint(node.outputs) and self.rows.keys().isdisjoint(node.outputs)
            if node not in recurrent and fresh and (self.worth_batching(node) or not late.isdisjoint(node.inputs)):
                late.update(node.outputs)
                self.later.append(node)

    def factors(self) -> list[Value]:
        """What the loop has to stack for the sums that follow it."""
        return [x for sunk in self.sums.values() for term, path in sunk for x in (path[0].inputs if path else [term])]

    def emit(self, apply_loop: Callable[[Loop, Sequence[Tensor]], list[Tensor]]) -> list[Tensor]:
        """Apply the loop that remains and the work that follows it. Gives the results of the original loop."""
        late = {value for node in self.later for value in node.outputs}
        fed = [x for node in self.later for x in node.inputs if x not in self.invariant]
        wanted = dict.fromkeys([*self.stacked, *self.factors(), *fed])
        stacked = [x for x in wanted if x not in late and (x not in self.rows or self.loop.conditional)]
        known = self.outer | self.rows
        nodes = [node for node in self.nodes if not (node.outputs and all(value in known for value in node.outputs))]
        # A carry that nothing changes any more is a capture.
        first = 1 if self.loop.conditional else 0  # the condition stays
        fixed = [at for at, x in enumerate(self.carries) if x is self.following[at] and at >= first]
        kept = [at for at in range(len(self.carries)) if at not in fixed or self.loop.ragged]
        outer = self.outer | {self.carries[at]: self.start[at] for at in fixed if at not in kept}
        outputs = [*(self.following[at] for at in kept), *stacked]
        body = Graph([*outer, *(self.carries[at] for at in kept), *self.rows], needed_nodes(nodes, outputs), outputs)
        loop = self.loop.with_body(body, len(outer), len(kept))
        results = loop.results(
            apply_loop(loop, [*outer.values(), *(self.start[at] for at in kept), *self.rows.values()])
        )
        final = dict(enumerate(self.start)) | dict(zip(kept, results.carries))
        if loop.length is not None and not loop.conditional:  # a counter's last value needs no loop
            for carry, stride in loop.strides.items():
                (amount,) = replay(*self.subgraph(outer, [stride]))
                final[kept[carry]] = self.start[kept[carry]] + amount * size_value(loop.length)
        rows = self.rows | dict(zip(stacked, results.stacked))
        if finished := [value for value in self.stacked if value in late]:
            rows.update(zip(finished, self.for_all_steps(rows, finished, self.loop.length)))
        for at, sunk in self.sums.items():
            for term, path in sunk:
                final[at] = final[at] + (_summed_product(path, rows) if path else reduce("add", rows[term], [0]))
        return [*final.values(), *(rows[value] for value in self.stacked)]


def _summed_product(path: Sequence[Node], rows: dict[Value, Tensor]) -> Tensor:
    op = path[0].op
    assert isinstance(op, Contract)
    a, b = (rows[value] for value in path[0].inputs)
    total = contract(a, ("step", *op.left), b, ("step", *op.right), op.result)
    for node in path[1:]:
        total = primitive_of(node)(total)
    return total


def move_code(
    loop: Loop, inputs: Sequence[Tensor], emit: Callable[[Loop, Sequence[Tensor]], list[Tensor]]
) -> list[Tensor]:
    motion = _Motion(loop, inputs)
    motion.hoist_invariants()
    if loop.carries and not loop.conditional and not loop.ragged:
        motion.hoist_rows()
        motion.sink_sums()
        motion.sink_rows()
    return motion.emit(emit)
