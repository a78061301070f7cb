"""What loops, branches and calls have in common. Passes reach nested graphs through this interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from cotan._core.primitive import Maybe, Primitive, Site, apply, primitive_of
from cotan._core.tensor import Tensor
from cotan._core.trace import replay
from cotan._ir.dtypes import INEXACT
from cotan._ir.graph import Graph, Node, Value
from cotan._support.lists import pick, present
from cotan._support.locks import cached_property
from cotan._transforms.engine.activity import influenced, useful_values
from cotan._transforms.engine.linearize import fit, new_recording


class Uses(NamedTuple):
    """The positions of the inputs that something may touch a small part of, and of those touched all over."""

    partly: frozenset[int]
    wholly: frozenset[int]

    @property
    def only_partly(self) -> frozenset[int]:
        return self.partly - self.wholly


class Pruned(NamedTuple):
    op: Nested
    inputs: list[bool]  # those that remain
    results: list[bool]


class Nested(Primitive):
    """An op that runs its `graphs`. Each takes a value for each of the op's inputs from `first_operand` on."""

    first_operand: ClassVar[int] = 0

    defines_sizes = True

    @cached_property
    def fills(self) -> bool:
        return any(primitive_of(node).fills for graph in self.graphs for node in graph.nodes)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True] * len(followed), False

    @property
    def invariants(self) -> int:
        """How many of its graphs' first inputs have the operand's own value at every run."""
        return len(self.graphs[0].inputs)

    def with_invariants(self, count: int, graphs: Sequence[Graph]) -> Nested:
        """The op for `graphs`, which take `count` more operands before the others."""
        remaining = iter(graphs)
        return self.map_graphs(lambda _: next(remaining))

    def pruned(self, used: Sequence[bool], prune: Callable[[Graph, list[bool]], Graph]) -> Pruned:
        """The op without what its `used` results do not need. `prune` does that to a graph, given its used outputs."""
        graphs = [prune(graph, list(used)) for graph in self.graphs]
        kept = list(map(any, zip(*map(read_inputs, graphs))))
        op = self.with_invariants(0, [Graph(pick(x.inputs, kept), x.nodes, x.outputs) for x in graphs])
        return Pruned(op, [True] * self.first_operand + kept, list(used))

    def active_inputs(self, varied: Sequence[bool]) -> list[bool]:
        """The inputs of its graphs that may have a derivative in the `varied` inputs of the op."""
        return list(varied[self.first_operand :])

    def active_results(self, varied: Sequence[bool]) -> list[bool]:
        """So a loop that carries values beside their tangents is seen to be linear in the tangents."""
        active = self.active_inputs(varied)
        return list(map(any, zip(*(influenced(graph, active) for graph in self.graphs))))

    @property
    def uses(self) -> Uses:
        inner = [uses_of(graph) for graph in self.graphs]
        return Uses(*(frozenset(at + self.first_operand for part in kind for at in part) for kind in zip(*inner)))

    def push_forward(
        self, inputs: Sequence[Tensor], tangents: Sequence[Maybe], masked: bool
    ) -> tuple[list[Tensor], list[Maybe]]:
        """The results and their tangents, from one run. Two runs could not both update an array in place."""
        raise NotImplementedError

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return fit(self.push_forward(at.inputs, tangents, at.masked)[1], at.outputs)


def read_inputs(graph: Graph) -> list[bool]:
    used = graph.used_values()
    return [value in used for value in graph.inputs]


def uses_of(graph: Graph) -> Uses:
    """How `graph` touches its inputs, and what they become by updates in place."""
    if "uses" not in graph.memo:
        roots = {value: at for at, value in enumerate(graph.inputs) if value.type.size != 1}
        partly, wholly = set[int](), set[int]()
        for node in graph.nodes:
            if roots.keys().isdisjoint(node.inputs):
                continue
            for found, positions in zip((partly, wholly), _node_uses(node)):
                found.update(roots[node.inputs[at]] for at in positions if node.inputs[at] in roots)
            for result, operand in primitive_of(node).in_place.items():
                if node.inputs[operand] in roots:
                    roots[node.outputs[result]] = roots[node.inputs[operand]]
        graph.memo["uses"] = Uses(frozenset(partly), frozenset(wholly))
    return graph.memo["uses"]


def _node_uses(node: Node) -> Uses:
    op, others = primitive_of(node), frozenset(range(1, len(node.inputs)))
    if isinstance(op, Nested):
        return op.uses
    if op.is_alias:
        return Uses(frozenset(), others)
    is_in_memory = op.is_addressed or not node.inputs[0].type.is_small
    if is_in_memory and (op.in_place or (op.reads_part and op.is_sparse(node.inputs[0].type))):
        return Uses(frozenset({0}), others)
    return Uses(frozenset(), others | {0})


def replay_with_tangents(
    graph: Graph, inputs: Sequence[Tensor], seeds: Sequence[Maybe], masked: bool
) -> tuple[list[Tensor], list[Maybe]]:
    """The outputs of `graph` and their tangents. Each tangent is computed beside its value."""
    useful = useful_values(graph, [y.dtype in INEXACT for y in graph.outputs])
    tangents: dict[Value, Maybe] = dict(zip(graph.inputs, seeds, strict=True))
    with_zeros = set(pick(graph.inputs, present(seeds)) if masked else ())

    def visit(op: Primitive, operands: list[Tensor], node: Node) -> Sequence[Tensor]:
        incoming = fit([tangents.get(x) for x in node.inputs], operands)
        if not op.differentiable or True not in present(incoming) or useful.isdisjoint(node.outputs):
            return apply(op, operands)
        is_masked = not with_zeros.isdisjoint(node.inputs)
        if is_masked or op.masks or op.fills:
            with_zeros.update(node.outputs)
        if isinstance(op, Nested):
            results, outgoing = op.push_forward(operands, incoming, is_masked)
        else:
            results, tape = apply(op, operands), new_recording()
            for x in pick(operands, present(incoming)):
                tape.follow(x)
            tape.record(op, operands, results)
            outgoing = tape.forward(operands, incoming, results, is_masked)
        tangents.update(zip(node.outputs, outgoing))
        return results

    outputs = replay(graph, inputs, visit)
    return outputs, fit([tangents.get(y) for y in graph.outputs], outputs)
