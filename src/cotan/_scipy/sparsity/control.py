"""How dependences pass through branches and loops.

Where constants steer one, it is followed step by step, as compiled code that logs the edges. Where data do, all the
branches are joined, and the steps of a loop become one step whose results lead back to its start.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from cotan._core.primitive import Executor, primitive_of
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._core.trace import trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INEXACT, INT64
from cotan._ir.errors import OutOfRangeError, ShapeError
from cotan._ir.graph import Graph, Node, TensorType, Value, reached_from
from cotan._ops.creation import Empty, constant
from cotan._ops.elementwise import elementwise
from cotan._ops.movement import full, reshape
from cotan._ops.updating import Update
from cotan._scipy.sparsity.dependences import Listed, Logged
from cotan._scipy.sparsity.flow import Abstract, Flow, Nodes, is_followed, rule
from cotan._support.lists import cut, pick, settle
from cotan._transforms.control.branch import Branch, run_branch
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop, run_loop
from cotan._transforms.engine.in_place import chain_to
from cotan._transforms.engine.nested import Nested

KNOWN, UNKNOWN, FOLLOWED = range(3)  # where paths meet, a value has the greater of its kinds
_FIRST_ROOM = 1 << 18  # edges
# A loop that makes more edges than both of these, the second for each element of its tensors, is taken as one step.
_MOST_EDGES, _MOST_EDGES_EACH = 1 << 24, 256


class _Widened(Exception):
    """A value is of a greater kind than was assumed, so the trace starts again."""


class _NotCounted(Exception):
    """A loop's steps cannot be followed one by one, or are too many."""


def _kind(x: Abstract) -> int:
    return UNKNOWN if x is None else FOLLOWED if isinstance(x, Nodes) else KNOWN


def _packed(
    flow: Flow, values: Sequence[Abstract], like: Sequence[Value], kinds: list[int], at: int = 0
) -> list[Tensor]:
    """The tensors that hold `values` under the types of `like`, and as `kinds[at:]`."""
    values = [flow.respelled(x, y.shape) for x, y in zip(values, like, strict=True)]
    own = slice(at, at + len(values))
    if (wider := [max(kind, _kind(x)) for kind, x in zip(kinds[own], values)]) != kinds[own]:
        kinds[own] = wider
        raise _Widened
    held = [(x, y, kind) for x, y, kind in zip(values, like, wider) if kind != UNKNOWN]
    return [x if isinstance(x, Tensor) and kind == KNOWN else flow.nodes(x, y.shape) for x, y, kind in held]


def _unpacked(tensors: Sequence[Tensor], kinds: Sequence[int]) -> list[Abstract]:
    rest = iter(tensors)
    return [None if kind == UNKNOWN else Nodes(next(rest)) if kind == FOLLOWED else next(rest) for kind in kinds]


def _settled(flow: Flow, node: Node, attempt: Callable[[list[int]], list[Abstract]]) -> list[Abstract]:
    """Starting from last time's kinds keeps a nest from being traced exponentially often."""
    kinds = flow.kinds.setdefault(node, [KNOWN] * len(node.outputs))
    while True:
        with suppress(_Widened):
            return attempt(kinds)


def _log(flow: Flow) -> Logged:
    assert isinstance(flow.dependences, Logged)
    return flow.dependences


@rule.register
def _branch(op: Branch, flow: Flow, node: Node, index: Abstract, *operands: Abstract) -> Sequence[Abstract]:
    if not isinstance(index, Tensor):
        return _any_branch(op, flow, node, list(operands))
    index = elementwise("minimum", elementwise("maximum", index, 0), len(op.branches) - 1)
    if is_concrete(index):
        return flow.call(op.branches[int(index)], node, operands, [])

    start = _log(flow).state()

    def taken(kinds: list[int], graph: Graph) -> list[Tensor]:
        inner = flow.inner(dependences=Logged(start))
        values, inner.bindings = inner.run(graph, operands), flow.bindings
        results = _packed(inner, values, node.outputs, kinds)
        return [*_log(inner).state(), *results]

    def attempt(kinds: list[int]) -> list[Abstract]:
        logged, results = cut(run_branch(index, [partial(taken, kinds, graph) for graph in op.branches]), len(start))
        _log(flow).resume(logged)
        return _unpacked(results, kinds)

    return _settled(flow, node, attempt)


def _only_updated(graph: Graph, result: int) -> int | None:
    """The input that a result is on every path, but for some of its elements."""
    versions, links = chain_to(graph, graph.outputs[result])
    for node, before, after in zip(links, versions, versions[1:]):
        op = primitive_of(node)
        if isinstance(op, Nested):
            found = {_only_updated(inner, node.outputs.index(after)) for inner in op.graphs}
            if found != {op.in_place[node.outputs.index(after)] - op.first_operand}:
                return None
        elif not (op.is_alias or isinstance(op, Update)) or before.type.is_small:
            return None
    return graph.inputs.index(versions[0]) if versions[0] in graph.inputs else None


def _any_branch(op: Branch, flow: Flow, node: Node, operands: list[Abstract]) -> list[Abstract]:
    # Inside a loop, joining two versions of a large array would cost its length at each step. So it goes through one
    # branch after another, and their updates add to it.
    threaded = {
        result: at - 1
        for result, at in (op.in_place.items() if state.trace is not None else ())
        if all(_only_updated(graph, result) == at - 1 for graph in op.branches)
    }
    options = []
    for graph in op.branches:
        inner = flow.inner(is_uncertain=flow.is_uncertain or bool(threaded))
        options.append([flow.respelled(x, y.shape) for x, y in zip(inner.run(graph, operands), node.outputs)])
        for result, at in threaded.items():
            operands[at] = options[-1][result] if isinstance(options[-1][result], Nodes) else operands[at]

    def joined(result: int, values: Sequence[Abstract]) -> Abstract:
        if not is_followed(values):
            return values[0] if all(x is values[0] for x in values) else None
        if result in threaded:
            return operands[threaded[result]]
        return flow.union([x.nodes for x in values if isinstance(x, Nodes)], node.outputs[result].shape)

    return [joined(*pair) for pair in enumerate(zip(*options))]


@rule.register
def _loop(op: Loop, flow: Flow, node: Node, *inputs: Abstract) -> Sequence[Abstract]:
    with suppress(_NotCounted):
        if op.length is None or flow.size(op.length) is not None:
            return (_compiled_steps if state.trace is None else _every_step)(op, flow, node, inputs)
    return _any_steps(op, flow, node, inputs)


def _every_step(op: Loop, flow: Flow, node: Node, inputs: Sequence[Abstract]) -> list[Abstract]:
    given, own = op.operands(inputs), op.operands(op.body.inputs)
    rows, log = op.results(op.body.outputs).stacked, _log(flow)
    row_kinds, size = [_kind(x) for x in given.sequences], len(log.state())

    def attempt(kinds: list[int]) -> list[Abstract]:
        start = _packed(flow, given.carries, own.carries, kinds)
        if op.conditional and kinds[0] != KNOWN:
            raise _NotCounted

        def step(current: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            inner = flow.inner(dependences=Logged(current[-size:]))
            arguments = [*given.captures, *_unpacked(current, kinds[: op.carries]), *_unpacked(items, row_kinds)]
            results = op.results(inner.run(op.body, arguments))
            inner.bindings = flow.bindings
            carries = _packed(inner, results.carries, own.carries, kinds)
            stacked = _packed(inner, results.stacked, rows, kinds, op.carries)
            return [*carries, *_log(inner).state()], [*stacked, full((0,), False, BOOL)]  # the last counts the steps

        sequences = [x.nodes if isinstance(x, Nodes) else x for x in given.sequences if x is not None]
        length = None if op.length is None else flow.size(op.length)
        final, (*stacked, ruler) = run_loop(
            step, [*start, *log.state()], sequences, length, reverse=op.reverse, conditional=op.conditional
        )
        log.resume(final[-size:])
        if steps := _steps_symbol(op, node):
            flow.bindings[steps] = shape_of(ruler)[0]
        return _unpacked([*final[:-size], *stacked], kinds)

    return _settled(flow, node, attempt)


def _steps_symbol(op: Loop, node: Node) -> sizes.Symbol | None:
    """The size that a conditional loop defines for its stacked results."""
    return sizes.as_symbol(node.outputs[-1].shape[0]) if op.conditional and len(node.outputs) > op.carries else None


def _compiled_steps(op: Loop, flow: Flow, node: Node, inputs: Sequence[Abstract]) -> list[Abstract]:
    listed, steps, inner = flow.dependences, _steps_symbol(op, node), flow.inner()
    assert isinstance(listed, Listed)

    def logged(room: Tensor) -> list[Tensor]:
        log = Empty(TensorType(shape_of(room)[:1], INT64))
        inner.dependences = Logged([listed.last_node, constant(0), log(), log()])
        results = [
            x.nodes if isinstance(x, Nodes) else x for x in _every_step(op, inner, node, inputs) if x is not None
        ]
        return [*_log(inner).state(), full((inner.bindings[steps] if steps else 0, 0), False, BOOL), *results]

    def run(room: int) -> list[np.ndarray]:
        return Executor.run(Call(graph), [*(x._data for x in captured), np.empty((room, 0), BOOL)])

    try:
        graph, captured = trace_function(logged, [TensorType((sizes.named_size("#room"), 0), BOOL)])
        last_node, count, heads, tails, ruler, *results = run(_FIRST_ROOM)
    except (ShapeError, OutOfRangeError):  # in steps that the real data would not take
        raise _NotCounted from None
    if count > max(_MOST_EDGES, _MOST_EDGES_EACH * (sum(x.size for x in captured) + sum(x.size for x in results))):
        raise _NotCounted
    if count > _FIRST_ROOM:
        heads, tails = run(int(count))[2:4]
    listed.last_node = Tensor(last_node)
    listed.heads.append(heads[:count])
    listed.tails.append(tails[:count])
    flow.bindings |= {steps: len(ruler)} if steps else {}
    return _unpacked([*map(Tensor, results)], flow.kinds[node])


def _any_steps(op: Loop, flow: Flow, node: Node, inputs: Sequence[Abstract]) -> list[Abstract]:
    if not is_followed(inputs):
        return [None] * len(node.outputs)
    given, own, dependences = op.operands(inputs), op.operands(op.body.inputs), flow.dependences
    flags = op.operands([isinstance(x, Nodes) for x in inputs])

    def following(carries: list[bool]) -> list[bool]:
        sources = pick(op.body.inputs, [*flags.captures, *carries, *flags.sequences])
        reached = reached_from(sources, op.body.nodes, lambda _, y: y.dtype in INEXACT)
        return [y in reached for y in op.body.outputs[: op.carries]]

    def head(start: Abstract, value: Value, end: Value, is_reached: bool) -> Abstract:
        if end is value or not is_reached:
            return flow.respelled(start, value.shape) if end is value else None
        nodes = dependences.new_nodes(full(flow.shape(value.shape), True, BOOL))
        dependences.link(nodes, flow.nodes(flow.respelled(start, value.shape), ()))
        return Nodes(nodes)

    def any_row(x: Abstract) -> Abstract:
        if not isinstance(x, Nodes):
            return None
        return Nodes(reshape(dependences.union_over(x.nodes, [0]), shape_of(x.nodes)[1:]))

    carries = [*map(head, given.carries, own.carries, op.body.outputs, settle(flags.carries, following))]
    ends, rows = op.results(flow.inner().run(op.body, [*given.captures, *carries, *map(any_row, given.sequences)]))
    for start, end, value in zip(carries, ends, own.carries):
        if isinstance(start, Nodes) and end is not start:
            dependences.link(start.nodes, flow.nodes(flow.respelled(end, value.shape), ()))
    own_rows = [flow.respelled(x, y.shape) for x, y in zip(rows, op.body.outputs[op.carries :])]
    stacks = zip(own_rows, node.outputs[op.carries :])
    return [*carries, *(flow.union([x.nodes], y.shape) if isinstance(x, Nodes) else None for x, y in stacks)]
