"""Turning the steps of a long Python loop back into a loop, so that one step is compiled and not a thousand.

    a1 = sin(a0); a2 = sin(a1); ...                     for t: a = sin(a); history[t] = a
    g1 = g0 * cos(a9); g2 = g1 * cos(a8); ...           for t: g = g * cos(history[9 - t])

An operand of a step is a value of that step or a recent one, or the same at every step, or a row of a table. A table is
what an earlier loop stacked, or a tensor that the steps slice in turn, or the constants that differ among the steps.
"""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import Graph, Node, Op, TensorType, Value
from cotan._ir.printer import op_key
from cotan._ir.source import Source
from cotan._ops.contraction import Contract
from cotan._ops.creation import Constant, Empty, Literal
from cotan._ops.elementwise import Elementwise
from cotan._ops.indexing import Gather
from cotan._ops.movement import Reshape, Slice, replaced
from cotan._transforms.control.loop import Loop

_LEAST_STEPS = 100
_LONGEST_STEP = 1000  # nodes
_MOST_LAG = 4  # steps back that an operand may come from
_CACHED = 1 << 14  # elements; on more, unrolled elementwise steps are worth their fusion


class _Earlier(NamedTuple):
    """The result of the node that stands this far before the reader."""

    distance: int


class _Row(NamedTuple):
    table: Value
    number: int


_Operand = Value | _Earlier | _Row


def reroll(graph: Graph) -> Graph:
    """`graph` itself if nothing in it repeats often enough."""
    if len(graph.nodes) < _LEAST_STEPS:
        return graph
    runs = sorted(_repetitions(graph.nodes))
    if not runs:
        return graph
    rewriter = _Rewriter(graph)
    settled = 0  # a stretch repeats with each multiple of its period too
    for start, period, end in runs:
        if steps := rewriter.find_steps(max(start, settled), period, end):
            rewriter.roll(steps)
            settled = steps.starts.stop
    return rewriter.finish() if rewriter.done else graph


def _kind(node: Node) -> Hashable:
    """Equal for nodes that may stand at the same place in two steps."""
    op = node.op
    if len(node.outputs) != 1 or op.has_effects or node.defined_sizes:
        return node
    if isinstance(op, Slice) and _takes_a_row(op):
        return op.starts[1:], op.steps, node.inputs[0].type, node.outputs[0].type, node.source
    return Constant if isinstance(op, Constant) else op_key(op), node.outputs[0].type, node.source


def _takes_a_row(op: Slice) -> bool:
    return op.shape[:1] == (1,) and isinstance(op.starts[0], int)


def _repetitions(nodes: Sequence[Node]) -> Iterator[tuple[int, int, int]]:
    """The start, period and end of each long stretch in which the kinds of node repeat."""
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(node), len(numbers)) for node in nodes])
    for period in range(1, min(len(nodes) // _LEAST_STEPS, _LONGEST_STEP) + 1):
        breaks = np.flatnonzero(np.concatenate([[True], kinds[period:] != kinds[:-period], [True]]))
        for at in np.flatnonzero(np.diff(breaks) > (_LEAST_STEPS - 1) * period):
            yield int(breaks[at]), period, int(breaks[at + 1]) - 1 + period


class _Block:
    """Nodes in the making."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, op: Op, *inputs: Value, source: Source | None = None) -> Value:
        self.nodes.append(Node(op, inputs, op.result_types([value.type for value in inputs]), source))
        return self.nodes[-1].outputs[0]

    def integer(self, number: int) -> Value:
        return self.add(Constant(Literal(np.array(number, INT64))))


class _Rewriter(_Block):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.done = graph, 0  # the nodes before `done` have been copied or rolled
        self.position = {value: at for at, node in enumerate(graph.nodes) for value in node.outputs}
        self.last_read = {value: at for at, node in enumerate(graph.nodes) for value in node.inputs}
        self.last_read |= dict.fromkeys(graph.outputs, len(graph.nodes))
        self.rows: dict[Value, _Row] = {}  # the values that loops have stacked
        self._taken: set[Value] = set()

    def finish(self) -> Graph:
        self._copy_up_to(len(self.graph.nodes))
        self._provide(self.graph.outputs)
        return Graph(self.graph.inputs, self.nodes, self.graph.outputs)

    def _copy_up_to(self, end: int) -> None:
        for node in self.graph.nodes[self.done : end]:
            self._provide(node.inputs)
            self.nodes.append(node)

    def _provide(self, values: Sequence[Value]) -> None:
        """Take those of `values` that are stacked out of their tables."""
        for value in values:
            if value in self.rows and value not in self._taken:
                self._taken.add(value)
                table, number = self.rows[value]
                self.add(Gather(0), table, self.integer(number), source=self.graph.nodes[self.position[value]].source)
                self.nodes[-1].outputs = (value,)

    def _operands(self, at: int, period: int) -> list[_Operand] | None:
        """What the nodes of the step that begins `at` read, told apart by how the next step's differ."""
        nodes, found = self.graph.nodes, list[_Operand]()
        for here in range(at, at + period):
            node, following = nodes[here], nodes[here + period]
            for value, other in zip(node.inputs, following.inputs, strict=False):
                made = self.position.get(value, -1)
                is_recent = max(self.done, here - _MOST_LAG * period) <= made and len(nodes[made].outputs) == 1
                if value is other and made < at:
                    found.append(value)
                elif value in self.rows:
                    found.append(self.rows[value])
                elif is_recent and self.position.get(other) == made + period:
                    found.append(_Earlier(here - made))
                else:
                    return None
            if [x.type for x in node.inputs] != [x.type for x in following.inputs]:
                return None
        return found

    def find_steps(self, start: int, period: int, end: int) -> "_Steps | None":
        """The steps around the middle of this stretch that are wired as the middle one is."""
        count = (end - start) // period - 1  # a step is known by the next one, so the last stays
        if count < _LEAST_STEPS - 2:
            return None
        middle = start + count // 2 * period
        own, following = self._operands(middle, period), self._operands(middle + period, period)
        if own is None or following is None:
            return None
        pairs = zip(own, following)
        strides = [b.number - a.number if isinstance(a, _Row) and isinstance(b, _Row) else 0 for a, b in pairs]

        def expected(at: int) -> list[_Operand]:
            steps = (at - middle) // period
            return [_Row(x.table, x.number + steps * n) if isinstance(x, _Row) else x for x, n in zip(own, strides)]

        first = last = middle
        while first - period >= start and self._operands(first - period, period) == expected(first - period):
            first -= period
        while last < start + count * period and self._operands(last, period) == expected(last):
            last += period
        starts = range(first, last, period)
        return _Steps(self.graph.nodes, starts, expected(first), strides) if 2 * len(starts) >= _LEAST_STEPS else None

    def roll(self, steps: "_Steps") -> None:
        first, last = steps.starts.start, steps.starts.stop
        read_later = [at for at in range(first, last) if self.last_read.get(steps.value(at), 0) >= last]
        if steps.are_worth_rolling(read_later):
            self._copy_up_to(first)
            self._add_loop(steps, read_later)
            self.done = last

    def _add_loop(self, steps: "_Steps", read_later: Sequence[int]) -> None:
        body, first, period, count = _Body(steps, self), steps.starts.start, steps.starts.step, len(steps.starts)
        stacked = {place: body.results[place] for place in steps.stacked(read_later)}
        finals = {at: body.carry(steps.starts.stop - at) for at in read_later if (at - first) % period not in stacked}
        starts = [self.integer(0), *map(body.start, body.carries)]
        self._provide([*body.captures, *starts])
        inputs = [*body.captures.values(), body.counter, *body.carries.values()]
        outputs = [body.add(Elementwise("add"), body.counter, body.integer(1)), *map(body.following, body.carries)]
        loop = Loop(Graph(inputs, body.nodes, [*outputs, *stacked.values()]), len(body.captures), len(starts), count)
        self.add(loop, *body.captures, *starts, source=self.graph.nodes[first].source)
        carries, tables = loop.results(self.nodes[-1].outputs)
        named = {carry: steps.value(at) for at, carry in finals.items()}
        carries[1:] = [named.get(own, value) for own, value in zip(body.carries.values(), carries[1:])]
        self.nodes[-1].outputs = (*carries, *tables)
        for place, table in zip(stacked, tables):
            self.rows |= {steps.value(at + place): _Row(table, number) for number, at in enumerate(steps.starts)}


class _Steps(NamedTuple):
    """Steps that are alike, with the operands of the first, and how far each moves through its table in a step."""

    nodes: Sequence[Node]
    starts: range
    operands: list[_Operand]
    strides: list[int]

    def value(self, at: int) -> Value:
        return self.nodes[at].outputs[0]

    def ops(self, place: int) -> list[Op]:
        return [self.nodes[at + place].op for at in self.starts]

    def stacked(self, read_later: Sequence[int]) -> Counter[int]:
        """The places whose results are read after the loop, and not just those of its last steps. With how many are."""
        recent = self.starts.stop - _MOST_LAG * self.starts.step
        return Counter((at - self.starts.start) % self.starts.step for at in read_later if at < recent)

    def are_worth_rolling(self, read_later: Sequence[int]) -> bool:
        step, stacked = self.nodes[self.starts[0] : self.starts[1]], self.stacked(read_later)
        for place, node in enumerate(step):
            if isinstance(node.op, Slice) and _takes_a_row(node.op):
                numbers = [sizes.as_int(op.starts[0]) for op in self.ops(place) if isinstance(op, Slice)]
                if len(set(np.diff(numbers).tolist())) > 1:
                    return False
        types = [node.outputs[0].type for node in step]
        if any(not types[place].is_small and 2 * reads < len(self.starts) for place, reads in stacked.items()):
            return False  # a whole history would be kept for a few of its rows
        if all(type.is_small for type in types) or any(isinstance(node.op, Contract) for node in step):
            return True
        has_history = bool(stacked) or any(isinstance(x, _Row) for x in self.operands)
        return has_history and all(sizes.at_most(type.size, _CACHED) for type in types)


class _Body(_Block):
    """One step. A carry is known by how far before the start of a step the node stands whose result it holds."""

    def __init__(self, steps: _Steps, outer: _Block) -> None:
        super().__init__()
        self.steps, self.outer, self.counter = steps, outer, Value(TensorType((), INT64))
        self.captures: dict[Value, Value] = {}
        self.carries: dict[int, Value] = {}
        self.results: list[Value] = []
        operands = iter(zip(steps.operands, steps.strides))
        for place, node in enumerate(steps.nodes[steps.starts[0] : steps.starts[1]]):
            self.results.append(self._apply(node, place, [self._read(place, *next(operands)) for _ in node.inputs]))
        self._read_by_steps = set(self.carries)

    def _read(self, place: int, operand: _Operand, stride: int) -> Value:
        if isinstance(operand, _Earlier):
            back = operand.distance - place
            return self.carry(back) if back > 0 else self.results[-back]
        if isinstance(operand, _Row):
            return self._row(self._captured(operand.table), operand.number, stride)
        return self._captured(operand)

    def _captured(self, value: Value) -> Value:
        return self.captures.setdefault(value, Value(value.type))

    def _row(self, table: Value, first: int, stride: int) -> Value:
        moved = self.add(Elementwise("multiply"), self.counter, self.integer(stride))
        return self.add(Gather(0), table, self.add(Elementwise("add"), moved, self.integer(first)))

    def _apply(self, node: Node, place: int, inputs: list[Value]) -> Value:
        op, ops = node.op, self.steps.ops(place)
        if isinstance(op, Constant) and len(set(ops)) > 1:
            table = Constant(Literal(np.stack([own.value.array for own in ops if isinstance(own, Constant)])))
            return self._row(self._captured(self.outer.add(table)), 0, 1)
        if isinstance(op, Slice) and isinstance(ops[1], Slice) and op != ops[1]:
            first, second = sizes.as_int(op.starts[0]), sizes.as_int(ops[1].starts[0])
            row = self._row(inputs[0], first, second - first)
            inputs = [self.add(Reshape((1, *row.shape)), row)]
            op = dataclasses.replace(op, starts=replaced(op.starts, 0, 0))
        return self.add(op, *inputs, source=node.source)

    def carry(self, back: int) -> Value:
        period = self.steps.starts.step
        if back > period:
            self.carry(back - period)
        return self.carries.setdefault(back, Value(self.steps.value(self.steps.starts.stop - back).type))

    def start(self, back: int) -> Value:
        if back in self._read_by_steps:
            return self.steps.value(self.steps.starts.start - back)
        return self.outer.add(Empty(self.carries[back].type))

    def following(self, back: int) -> Value:
        period = self.steps.starts.step
        return self.carries[back - period] if back > period else self.results[period - back]
