"""All contact with the IR's `Branch` and `Loop`: traced regions and flat lists of tensors go in, tensors come out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import replay
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.graph import Graph, Node, TensorType
from cotan._njit.compilation import Region, current
from cotan._njit.values.numbers import size_of, traced
from cotan._ops.checks import Assert
from cotan._ops.creation import Constant, SizeValue, constant, iota, weak
from cotan._ops.elementwise import Cast, Elementwise, cast, where
from cotan._ops.movement import Identity
from cotan._ops.updating import Update
from cotan._transforms.control.branch import Branch, apply_branches
from cotan._transforms.control.counted import apply_counted, number_steps
from cotan._transforms.control.loop import Loop

_FREE = (Constant, SizeValue, Identity)
_CHEAP = {
    "add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum", "where", "invert", "bitwise_and",
    "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "equal", "not_equal", "less", "less_equal", "greater",
    "greater_equal",
}  # fmt: skip
_MOST_SPECULATED = 8  # ops in a branch that is computed whether or not it is taken


def emit_branch(tag: Tensor, arms: Sequence[tuple[Region, list[Tensor]]]) -> list[Tensor]:
    """The results of arm number `tag`, which is a bool or an int in range."""
    graphs = [region.trace.finish([], results) for region, results in arms]
    if all(_can_speculate(graph) for graph, _ in graphs):
        return _selected(tag, graphs)
    return apply_branches(cast(tag, INT64), graphs)


def _can_speculate(graph: Graph) -> bool:
    ops: list[Any] = [node.op for node in graph.nodes if type(node.op) not in _FREE]
    values = [*graph.outputs, *(value for node in graph.nodes for value in node.outputs)]
    return (
        len(ops) <= _MOST_SPECULATED
        and not any(value.shape for value in values)
        and all(type(op) in (Cast, Assert) or (type(op) is Elementwise and op.function in _CHEAP) for op in ops)
    )


def _selected(tag: Tensor, graphs: Sequence[tuple[Graph, list[Tensor]]]) -> list[Tensor]:
    """If-conversion: compute every arm and keep one. An arm's checks pass where it is not taken."""
    results: list[Tensor] = []
    for number, (graph, captured) in enumerate(graphs):
        taken = (tag if number else ~tag) if tag.dtype == BOOL else tag == number

        def guarded(op: Any, inputs: list[Tensor], _: Node, taken: Tensor = taken) -> list[Tensor]:
            return apply(op, [inputs[0], inputs[1] | ~taken, *inputs[2:]] if isinstance(op, Assert) else inputs)

        new = replay(graph, captured, guarded)
        results = [where(taken, a, b) for a, b in zip(new, results)] if number else new
    return results


class Carry(NamedTuple):
    start: Tensor
    current: Tensor  # an input of the body; or `start` itself, if the body simply used that
    following: Tensor


class LoopBody:
    """A region that runs for `index` in `range(count)`, or with no count until it says to stop."""

    def __init__(self, count: Any) -> None:
        self.length = None if count is None else size_of(count)
        self.region = Region(is_loop=True)
        self.index = weak(self.new_input(TensorType((), INT64)))
        if self.length is not None:
            with self.region.entered():
                number_steps(self.index, self.length)
                self.step = size_of(self.index)

    @property
    def _nodes(self) -> list[Node]:
        return [x for node in self.region.trace.nodes for x in (node, *(y for g in node.op.graphs for y in g.walk()))]

    @property
    def has_loops(self) -> bool:
        return any(isinstance(node.op, Loop) for node in self._nodes)

    @property
    def computes_arrays(self) -> bool:
        made = [y for x in self._nodes if not isinstance(x.op, (Identity, Update, Branch, Loop)) for y in x.outputs]
        return not all(y.type.is_small for y in made)

    def emit_independent(self, results: Sequence[Any]) -> list[Tensor]:
        """The results of every step, stacked. Such a loop carries nothing, so its steps are shared among threads."""
        assert self.length is not None
        with self.region.entered():
            rows = [traced(x) for x in results]
        body, captured = self.region.trace.finish([self.index], rows)
        return apply(Loop(body, len(captured), 0, self.length), [*captured, iota(self.length)])

    def new_input(self, type: TensorType) -> Tensor:
        return self.region.trace.new_input(type)

    def emit(self, carries: Sequence[Carry], starts: Any, goes_on: Any) -> list[Tensor]:
        """The last values of the carries. `starts` and `goes_on` say whether there is a first step, and a next."""
        is_conditional = self.length is None or starts is not True or goes_on is not True
        with self.region.entered():
            following_index, running = self.index + 1, traced(goes_on)
        control = [Carry(constant(0), self.index, following_index)]
        if is_conditional:
            control.insert(0, Carry(traced(starts), self.new_input(type_of(running)), running))
        every, trace = [*control, *carries], self.region.trace
        following = [Tensor(trace.value(carry.following)) for carry in every]
        current = [Tensor(trace.value(carry.current)) for carry in every]
        carried = {x._data for x in current}
        trace.captures = {key: pair for key, pair in trace.captures.items() if pair[1] not in carried}
        body, captured = trace.finish(current, following)
        ragged = tuple(
            (at, axis)
            for at, (carry, x, y) in enumerate(zip(every, current, following))
            for axis, sizes in enumerate(zip(*(type_of(z).shape for z in (carry.start, x, y))))
            if len(set(sizes)) > 1
        )
        loop = Loop(body, len(captured), len(every), self.length, conditional=is_conditional, ragged=ragged)
        run = apply if is_conditional or ragged else apply_counted
        return run(loop, [*captured, *(carry.start for carry in every)])[len(control) :]


def withdraw_last_loop() -> None:
    """Its results are not used, but its checks would keep it in the graph."""
    nodes = current().regions[-1].trace.nodes
    del nodes[max(at for at, node in enumerate(nodes) if isinstance(node.op, Loop))]
