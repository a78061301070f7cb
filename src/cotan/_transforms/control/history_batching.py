"""Lanes whose histories differ in length, as those of `vmap(grad(f))` do if `f` has a `while_loop`.

lane 0:  a b c        The loop that writes a history runs until its last lane ends, and notes in each row which
lane 1:  d - -        lanes were running. A loop that reads the history takes a step for every row, and there a
lane 2:  e f -        lane that was not running repeats its first step and keeps its carries.
"""

from collections.abc import Sequence

from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import replay
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import Graph, Node
from cotan._ir.sizes import Size, Symbol
from cotan._ops.creation import SizeValue, iota, size_value
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather
from cotan._ops.movement import move_axis, with_lanes
from cotan._ops.reduction import reduce
from cotan._support.lists import cut
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.control.branch import stand_in_for_idle_lanes
from cotan._transforms.control.loop import Loop, run_loop
from cotan._transforms.control.loop_batching import choose_lanes, run_until_all_lanes_end


def only_scans_histories(graph: Graph) -> bool:
    """Is each data-dependent size the step count of a loop, whose rows nothing but other loops go through?"""
    counts = graph.defined_sizes

    def is_suited(node: Node) -> bool:
        op, used = node.op, node.symbols & counts
        if not used and not node.defined_sizes:
            return True
        if isinstance(op, SizeValue):
            return len(used) == 1 and isinstance(op.size - min(used).poly, int)
        if not isinstance(op, Loop) or op.ragged or op.does_io or op.body.symbols & counts:
            return False
        if op.conditional:
            return not used and not op.operands(node.inputs).sequences
        return op.length is not None and sizes.as_symbol(op.length) in counts

    return all(map(is_suited, graph.nodes)) and all(y.type.symbols.isdisjoint(counts) for y in graph.outputs)


def batch_histories(graph: Graph, batched: Sequence[bool], size: Size) -> Graph:
    """`graph`, which `only_scans_histories`, over lanes. All its outputs have them."""
    running: dict[Symbol, Tensor] = {}  # for each step count: rows by lanes

    def rule(node: Node, inputs: list[Tensor], flags: list[bool]) -> Sequence[Tensor] | None:
        symbol = min(node.defined_sizes | (node.symbols & graph.defined_sizes), default=None)
        if symbol is None:
            return None
        if isinstance(node.op, SizeValue):
            return [_steps(running[symbol]) + size_value(node.op.size - symbol.poly)]
        loop = node.op
        assert isinstance(loop, Loop)
        (captures, changing), (flags, given) = cut(inputs, loop.captures), cut(flags, loop.captures)
        inputs, flags = captures + with_lanes(changing, given, size), flags + [True] * len(changing)
        body, _ = batch_graph(loop.body, flags, size, [True] * len(loop.body.outputs))
        if loop.conditional:
            final, (*stacked, running[symbol]) = run_until_all_lanes_end(loop, body, inputs, flags)
        else:
            final, stacked = _scan(loop, body, inputs, flags, running[symbol])
        return [*final, *(move_axis(x, 1, 0) for x in stacked)]

    return batch_graph(graph, batched, size, [True] * len(graph.outputs), rule)[0]


def _steps(running: Tensor) -> Tensor:
    return reduce("add", cast(running, INT64), [0])


def _scan(
    loop: Loop, body: Graph, inputs: Sequence[Tensor], batched: Sequence[bool], running: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    captures, carries, sequences = loop.operands(inputs)
    sequences, steps, (length, lanes) = [move_axis(x, 0, 1) for x in sequences], _steps(running), shape_of(running)
    first_rows = [Gather(0)(x, steps - 1 if loop.reverse else 0 * steps, iota(lanes)) for x in sequences]
    safe = stand_in_for_idle_lanes(steps > 0, [*captures, *carries, *first_rows], batched)
    captures, first = cut(safe, loop.captures)

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        *rows, active = rows
        stepped, made = loop.results(replay(body, [*captures, *choose_lanes(active, [*state, *rows], first)]))
        return choose_lanes(active, stepped, state), made

    return run_loop(step, carries, [*sequences, running], length, reverse=loop.reverse, checkpoints=loop.checkpoints)
