"""Writing the two sweeps of a planned nest: forward, saving residuals, and backward, taking them up again."""

from collections.abc import Sequence
from functools import partial

from cotan._core.adjoints import accumulate
from cotan._core.primitive import Maybe, Site, primitive_of
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import Replay, blaming
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.graph import Node, TensorType, Value, needed_nodes
from cotan._ir.sizes import Bindings, Size
from cotan._ir.source import blame
from cotan._ops.checks import conform, measure
from cotan._ops.creation import constant, size_value
from cotan._ops.movement import pad_axis, slice_axis, zeros
from cotan._support.lists import cut, nonzero, pick
from cotan._transforms.control.branch import run_branch
from cotan._transforms.control.loop import Loop, Results, run_loop
from cotan._transforms.control.loop_flow import Flow, starting_total
from cotan._transforms.control.reverse.blocks import Block, Nest
from cotan._transforms.control.reverse.logs import Logs
from cotan._transforms.control.reverse.residuals import choose_residuals


def saving_vjp(loop: Loop, at: Site, flow: Flow, cotangents: Sequence[Maybe]) -> list[Tensor]:
    """The cotangents of the inputs that `flow` reaches, by one forward sweep of the whole nest and one backward."""
    node = Node(loop, [Value(type_of(x)) for x in at.inputs], [type_of(y) for y in at.outputs], at.source)
    seeds = [None if x is None else Value(type_of(x)) for x in cotangents]
    totals = {position: Value(type_of(x)) for position, x in at.totals.items()}
    root = Nest(node, set(), at.wanted, seeds, totals, at.masked)
    choose_residuals(root)
    values = [*node.inputs, *nonzero(seeds), *totals.values()]
    scope = Replay(zip(values, [*at.inputs, *nonzero(cotangents), *at.totals.values()]), {})
    with blaming(blame.source):
        logs = Logs.counting(root.logs)
        if root.logs:  # the compiler drops from this sweep all that the counts do not depend on
            _loop_forward(root, loop, scope, logs, is_outermost=True)
            logs = logs.with_room()
        final, (*history, counter) = _loop_forward(root, loop, scope, logs, is_outermost=True)
        scope.tensors.update(zip(node.outputs, final))
        _loop_backward(root, loop, scope, logs, shape_of(counter)[0], history)
    return scope[nonzero(root.cotangents)]


def _block_forward(
    block: Block, inputs: Sequence[Tensor], bindings: Bindings, logs: Logs
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs of a block, and its frame unless that has gone to a log."""
    plan, scope = block.plan, Replay(zip(block.body.inputs, inputs, strict=True), bindings)

    def log_windows(values: Sequence[Value]) -> None:
        for value in values:
            if value in plan.windows:
                logs.push(plan.windows[value], scope[[value]])

    log_windows(block.body.inputs)
    for node in block.body.nodes:
        if read := plan.reads.get(node):
            scope.run(read)
            log_windows(read.outputs)
        if (nest := block.nests.get(node)) and nest.is_live:
            _nest_forward(nest, scope, logs)
        else:
            scope.run(node)
        log_windows(node.outputs)
    transposed = [step for _, step in block.transposed if isinstance(step, Node)]
    for node in needed_nodes(transposed, plan.saved, keep_effects=False):
        scope.run(node)
    frame = [*scope[plan.saved], *(size_value(sizes.substitute(x.poly, scope.bindings)) for x in plan.saved_sizes)]
    if plan.frames is not None:
        logs.push(plan.frames, frame)
    return scope[block.body.outputs], frame if plan.frames is None else []


def _nest_forward(nest: Nest, scope: Replay, logs: Logs) -> None:
    op, own = nest.op, nest.logs
    if isinstance(op, Loop):
        final, stacked = _loop_forward(nest, op, scope, logs)
        return scope.define(nest.node, [*final, *stacked])
    index, *operands = scope[nest.node.inputs]

    def branch(block: Block) -> list[Tensor]:
        inner = logs.copy()
        return [*_block_forward(block, operands, scope.bindings, inner)[0], *inner.state(own, writing=True)]

    results, state = cut(run_branch(index, [partial(branch, block) for block in nest.blocks]), len(nest.node.outputs))
    logs.take(own, state, writing=True)
    scope.define(nest.node, results)


def _loop_forward(nest: Nest, loop: Loop, scope: Replay, logs: Logs, is_outermost: bool = False) -> Results[Tensor]:
    """The outermost loop stacks its frames in the place of its results, and an empty row, which counts the steps."""
    given, own, (block,) = loop.operands(scope[nest.node.inputs]), nest.logs, nest.blocks
    counters = [constant(0, INT64)] if loop.conditional and not is_outermost else []

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        carries, taken, logged = cut(state, loop.carries, len(counters))
        inner = logs.copy().take(own, logged, writing=True)
        outputs, frame = _block_forward(block, [*given.captures, *carries, *rows], scope.bindings, inner)
        carries, rows = loop.results(outputs)
        following = [*carries, *(count + 1 for count in taken), *inner.state(own, writing=True)]
        return following, [*frame, zeros(TensorType((0,), BOOL))] if is_outermost else rows

    start = [*given.carries, *counters, *logs.state(own, writing=True)]
    length = None if loop.length is None else sizes.substitute(loop.length, scope.bindings)
    final, stacked = run_loop(step, start, given.sequences, length, reverse=loop.reverse, conditional=loop.conditional)
    carries, taken, logged = cut(final, loop.carries, len(counters))
    logs.take(own, logged, writing=True)
    scope.tensors.update(zip([nest.steps], taken))
    return Results(carries, stacked)


def _block_backward(block: Block, scope: Replay, logs: Logs, frame: Sequence[Tensor] = ()) -> None:
    """`scope` has the block's seeds and totals, the inputs that it is given, and the last version of each array."""
    plan = block.plan
    values, counts = cut(frame if plan.frames is None else logs.pop(plan.frames, plan.frames.rows), len(plan.saved))
    scope.tensors.update(zip(plan.saved, values))
    scope.bindings.update({symbol: measure(count) for symbol, count in zip(plan.saved_sizes, counts, strict=True)})
    for step in plan.steps:
        if isinstance(step, Node):
            scope.run(step)
        elif isinstance(step, Value):
            (scope.tensors[step],) = logs.pop(plan.windows[step], [step.type.substitute(scope.bindings)])
        elif isinstance(loop := step.op, Loop):
            if loop.conditional or loop.length is None:
                steps = measure(scope.tensors[step.steps])
            else:
                steps = sizes.substitute(loop.length, scope.bindings)
            _loop_backward(step, loop, scope, logs, steps)
        else:
            _branch_backward(step, scope, logs)


def _restored(nest: Nest) -> tuple[list[int], list[int]]:
    """The positions of the arrays to restore among the results, and among the inputs."""
    results = [result for result, at in nest.arrays.items() if at in nest.restored]
    return results, [nest.arrays[result] for result in results]


def _branch_backward(nest: Nest, scope: Replay, logs: Logs) -> None:
    node, own, (results, arrays) = nest.node, nest.logs, _restored(nest)

    def branch(block: Block) -> list[Tensor]:
        body, inner_logs = block.body, logs.copy()
        outer = {body.inputs[at]: node.inputs[at + 1] for at in block.plan.given}
        outer |= {body.outputs[y]: node.outputs[y] for y, at in zip(results, arrays) if at - 1 in block.arrays}
        outer |= zip(nonzero(block.seeds), nonzero(nest.seeds))
        outer |= {total: nest.totals[at + 1] for at, total in block.totals.items()}
        inner = Replay(zip(outer, scope[outer.values()]), scope.bindings)
        _block_backward(block, inner, inner_logs)
        cursors = inner_logs.state(own, writing=False)
        return [*inner[[*block.cotangents, *(body.inputs[at - 1] for at in arrays)]], *cursors]

    found = [*nonzero(nest.cotangents), *(node.inputs[at] for at in arrays)]
    tensors = run_branch(scope.tensors[node.inputs[0]], [partial(branch, block) for block in nest.blocks])
    scope.tensors.update(zip(found, tensors))
    logs.take(own, tensors[len(found) :], writing=False)


def _loop_backward(
    nest: Nest, loop: Loop, scope: Replay, logs: Logs, steps: Size, history: Sequence[Tensor] = ()
) -> None:
    """Run the block's plan for each step in reverse, and give `scope` the cotangents and the restored arrays.

    The reverse loop carries, in this order: the cotangents of the carries, the sums for the captures, the arrays that
    it restores, the counters, and the cursors of the logs. It scans the sequences, the history and the stacked seeds.
    """
    node, flow, own, (block,) = nest.node, nest.flow, nest.logs, nest.blocks
    results, arrays = _restored(nest)
    body, positions = block.body, loop.operands(range(len(node.inputs)))
    # Positions among the inputs: first of those whose values the plan reads, then of those that get a cotangent.
    captures, counters, sequences = ([at for at in part if at in block.plan.given] for part in positions)
    summed, carried, sequenced = map(pick, positions, flow.inputs)
    seeds = loop.results([None if seed is None else scope.tensors[seed] for seed in nest.seeds])

    def outer(at: int) -> Tensor:
        return scope.tensors[node.inputs[at]]

    def type_at(at: int) -> TensorType:
        return node.inputs[at].type.substitute(scope.bindings)

    def stride(at: int) -> Tensor:
        value = loop.strides[at - loop.captures]
        if value in loop.body.inputs:
            return outer(loop.body.inputs.index(value))
        return primitive_of(loop.body.producers[value]).substitute(scope.bindings)()

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        d_carries, totals, versions, counts, cursors = cut(state, *map(len, (carried, summed, arrays, counters)))
        rows, frame, d_rows = cut(rows, len(sequences), len(history))
        given = zip([*captures, *counters, *sequences], [*map(outer, captures), *counts, *rows])
        inner = Replay(((body.inputs[at], x) for at, x in given), scope.bindings)
        inner.tensors.update(zip([body.outputs[result] for result in results], versions))
        inner.tensors.update(zip(nonzero(block.seeds), [*d_carries, *d_rows], strict=True))
        inner.tensors.update((block.totals[at], x) for at, x in zip(summed, totals) if at in block.totals)
        inner_logs = logs.copy().take(own, cursors, writing=False)
        _block_backward(block, inner, inner_logs, frame)
        parts, d_carries, d_rows = cut(inner[block.cotangents], len(summed), len(carried))
        totals = [x if at in block.totals else accumulate(total, x) for at, total, x in zip(summed, totals, parts)]
        counts = [count + back for count, back in zip(counts, backs)]
        versions = inner[[body.inputs[at] for at in arrays]]
        return [*d_carries, *totals, *versions, *counts, *inner_logs.state(own, writing=False)], d_rows

    backs = [-stride(at) for at in counters]
    start = [
        *(zeros(type_at(at)) if (seed := seeds.carries[at - loop.captures]) is None else seed for at in carried),
        *(starting_total(scope.tensors[nest.totals[at]] if at in nest.totals else None, type_at(at)) for at in summed),
        *scope[[node.outputs[result] for result in results]],
        *(outer(at) + stride(at) * size_value(steps - 1) for at in counters),
        *logs.state(own, writing=False),
    ]
    d_rows = [conform(x, (steps, *shape_of(x)[1:]), "derivative") for x in nonzero(pick(seeds.stacked, flow.stacked))]
    rows = [*(slice_axis(outer(at), 0, 0, steps) for at in sequences), *history, *d_rows]
    final, d_sequences = run_loop(step, start, rows, steps, reverse=not loop.reverse)
    d_carries, totals, versions, _, cursors = cut(final, *map(len, (carried, summed, arrays, counters)))
    d_sequences = [pad_axis(x, 0, 0, type_at(at).shape[0]) for x, at in zip(d_sequences, sequenced)]
    scope.tensors.update(zip(nonzero(nest.cotangents), [*totals, *d_carries, *d_sequences], strict=True))
    scope.tensors.update(zip([node.inputs[at] for at in arrays], versions))
    logs.take(own, cursors, writing=False)
