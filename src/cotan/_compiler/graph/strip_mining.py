"""Long runs of ops on many short rows, such as `vmap` makes of geometry, as one loop over a few rows at a time.

On `[n, 3]` tensors each slice, sum and concatenation is a kernel of its own, with idle lanes and a trip through memory.
On `[4, 3]` tensors they are all shuffles of registers, and the steps of the loop are shared among threads.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from cotan._core.primitive import primitive_of
from cotan._core.tensor import Tensor
from cotan._core.trace import blaming, trace_closed
from cotan._ir import sizes
from cotan._ir.graph import SMALL, Graph, Node, Value
from cotan._ir.sizes import Size
from cotan._ops.contraction import Contract
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, View, reshape
from cotan._ops.reduction import Reduce
from cotan._statements.costs import cost_of
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import run_loop

_LEAST_ROWS = 256
_LEAST_SHUFFLES = 8  # ops that move elements within a short row; fewer make a kernel or two, which is quick enough
_SHORT = 8  # elements of a last axis that do not fill a vector
_SHUFFLE_COST = 4  # instructions for each element of such an op, when it is a kernel


def strip_mine(graph: Graph) -> Graph:
    """`graph` itself if it has no such run. Otherwise the result has calls, for `simplify` to expand."""
    if sum(map(_shuffles_rows, graph.nodes)) < _LEAST_SHUFFLES:
        return graph
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    nodes: list[Node] = []
    runs: dict[Size, list[Node]] = {}  # by their number of rows; they wait until another op reads one of their results
    waiting: dict[Value, Size] = {}
    views: dict[Value, Node] = {}  # of what no run makes; they cost nothing, so each run takes a copy

    def finish(count: Size) -> None:
        run = runs.pop(count)
        for node in run:
            del waiting[node.outputs[0]]
        nodes.extend(_as_loop(run, views, readers, count) or run)

    for node in graph.nodes:
        count = _row_count(node)
        if count is not None and isinstance(node.op, View) and waiting.keys().isdisjoint(node.inputs):
            views[node.outputs[0]] = node
        elif count is not None:
            runs.setdefault(count, []).append(node)
            waiting[node.outputs[0]] = count
            continue
        for value in node.inputs:
            if value in waiting:
                finish(waiting[value])
        nodes.append(node)
    for count in list(runs):
        finish(count)
    return graph if set(nodes) == set(graph.nodes) else Graph(graph.inputs, nodes, graph.outputs).pruned()


def _row(value: Value) -> Size:
    return sizes.product(value.shape[1:])


def _has_small_rows(value: Value) -> bool:
    return value.type.with_shape(value.shape[1:]).is_small


def _tall(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if not value.type.is_small]


def _row_count(node: Node) -> Size | None:
    """The number of rows, if each small row of the result comes from the same row of operands, and from small ones."""
    op, values = node.op, node.inputs + node.outputs
    if not isinstance(op, (Elementwise, Cast, Broadcast, Reshape, Transpose, Slice, Pad, Concat, Reduce, Contract)):
        return None
    (out,) = node.outputs
    if out.type.is_small or sizes.estimate(count := out.shape[0]) < _LEAST_ROWS:
        return None
    if any(x.dtype.kind == "c" or x.type.size == 0 for x in values):
        return None
    # No other axis is as long as the first, so an op that keeps its length can only reverse it or move it along.
    if not all(x.shape[0] == count and _has_small_rows(x) for x in _tall(values)):
        return None
    if isinstance(op, (Slice, Pad)) and (op.starts[0], op.steps[0]) != (0, 1):
        return None
    return count if _tall(node.inputs) or isinstance(op, Broadcast) else None


def _shuffles_rows(node: Node) -> bool:
    if isinstance(node.op, (Reshape, Broadcast)) or _row_count(node) is None:
        return False
    rows = {tuple(sizes.as_int(n) for n in x.shape[1:] if n != 1) for x in _tall(node.inputs + node.outputs)}
    return len(rows) > 1 and any(row and row[-1] < _SHORT for row in rows)


def _widest_row(node: Node) -> int:
    return max(sizes.as_int(_row(x)) for x in _tall(node.inputs + node.outputs))


def _pays(run: Sequence[Node], block: int, results: int) -> bool:
    """Few rows leave lanes idle in the arithmetic. Do the shuffles save more?"""
    shuffles = [node for node in run if _shuffles_rows(node)]
    idle = 0.0
    for node in run:
        vectors = block * _widest_row(node) / _SHORT
        cost = cost_of(node.op.name) if isinstance(node.op, Elementwise) else 1
        idle += cost * (math.ceil(vectors) - vectors) / block
    saved = _SHUFFLE_COST * sum(map(_widest_row, shuffles))
    return len(shuffles) >= max(_LEAST_SHUFFLES, 2 * results) and saved > 2 * idle


def _as_loop(run: list[Node], views: dict[Value, Node], readers: Counter[Value], count: Size) -> list[Node] | None:
    inside = Counter(value for node in run for value in node.inputs)
    results = [node.outputs[0] for node in run if readers[node.outputs[0]] > inside[node.outputs[0]]]
    copied: dict[Node, None] = {}
    for value in inside:
        chain = []
        while value in views:
            chain.append(views[value])
            value = views[value].inputs[0]
        copied |= dict.fromkeys(reversed(chain))
    run = [*copied, *run]
    widest = max(map(_widest_row, run))
    block = next(rows for rows in (8, 4, 1) if sizes.mod(count, rows) == 0 and rows * widest <= SMALL)
    if not _pays(run, block, len(results)):
        return None
    made = {node.outputs[0] for node in run}
    operands = list(dict.fromkeys(value for node in run for value in node.inputs if value not in made))

    def loop(*inputs: Tensor) -> list[Tensor]:
        given, tall = dict(zip(operands, inputs)), _tall(operands)

        def step(_: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            tensors = given | dict(zip(tall, rows))
            for node in run:
                op = primitive_of(node)
                if isinstance(op, (Broadcast, Reshape, Slice, Pad)):
                    op = dataclasses.replace(op, shape=(block, *op.shape[1:]))
                with blaming(node.source):
                    tensors[node.outputs[0]] = op(*[tensors[value] for value in node.inputs])
            return [], [tensors[value] for value in results]

        blocks = [reshape(given[value], (count // block, block, *value.shape[1:])) for value in tall]
        stacked = run_loop(step, [], blocks, count // block).stacked
        return [reshape(x, value.shape) for x, value in zip(stacked, results)]

    with blaming(run[-1].source):
        return [run[-1].replaced(Call(trace_closed(loop, [value.type for value in operands])), operands, results)]
