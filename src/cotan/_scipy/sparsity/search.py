"""Finding which nodes of a graph reach which others, by compiled depth-first search."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cotan._core.primitive import Executor
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ops.creation import Empty, constant, size_value
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import full
from cotan._transforms.api.control_flow import while_loop
from cotan._transforms.control.call import Call

MOST_ENTRIES = 1 << 27
_at = Gather(0)


def _put(array: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return Scatter(0, None)(array, value, index)


class _Walk(NamedTuple):
    start: Tensor
    work: Tensor
    hits: Tensor
    depth: Tensor
    stack: Tensor
    seen_from: Tensor
    found: Tensor
    ends: Tensor


def _search(
    heads: Tensor, tails: Tensor, nodes: Tensor, starts: Tensor, room: Tensor, *numbers: Tensor
) -> list[Tensor]:
    """For each start in turn, the targets that it reaches. `nodes`, `starts` and `room` are there for their lengths."""
    first_start, first_target, end_target, budget, most = numbers
    edge_count, node_count, start_count, capacity = (shape_of(x)[0] for x in (heads, nodes, starts, room))

    def scratch(size: sizes.Size) -> Tensor:
        return Empty(TensorType((size,), INT64))()

    def enlist(state: Any) -> Any:
        """Each node's edges form a linked list, from `first[node]` through `following[edge]`."""
        edge, first, following = state
        following = _put(following, edge, _at(first, head := _at(heads, edge)))
        return edge + 1, _put(first, head, edge), following

    zero, lists = constant(0), (full((node_count,), -1, INT64), scratch(edge_count))
    _, first, following = while_loop(lambda state: state[0] < size_value(edge_count), enlist, (zero, *lists))

    def visit(walk: _Walk) -> _Walk:
        def follow(state: Any) -> Any:
            edge, work, depth, stack, seen_from = state
            is_new = cast(_at(seen_from, tail := _at(tails, edge)) != walk.start, INT64)
            return (
                _at(following, edge),
                work + 1,
                depth + is_new,
                _put(stack, depth, tail),
                _put(seen_from, tail, walk.start),
            )

        node = _at(walk.stack, walk.depth - 1)
        is_target = cast((node >= first_target) & (node < end_target), INT64)
        found = _put(walk.found, walk.hits, node - first_target)
        state = _at(first, node), walk.work, walk.depth - 1, walk.stack, walk.seen_from
        _, work, depth, stack, seen_from = while_loop(lambda state: state[0] >= 0, follow, state)
        return _Walk(walk.start, work, walk.hits + is_target, depth, stack, seen_from, found, walk.ends)

    def explore(walk: _Walk) -> _Walk:
        walk = walk._replace(depth=constant(1), stack=_put(walk.stack, zero, first_start + walk.start))
        walk = while_loop(lambda walk: walk.depth > 0, visit, walk)
        return walk._replace(start=walk.start + 1, ends=_put(walk.ends, walk.start, walk.hits))

    def goes_on(walk: _Walk) -> Tensor:
        return (walk.start < size_value(start_count)) & (walk.work < budget) & (walk.hits <= most)

    arrays = scratch(node_count + 1), full((node_count,), -1, INT64), scratch(capacity), scratch(start_count)
    walk = while_loop(goes_on, explore, _Walk(zero, zero, zero, zero, *arrays))
    return [walk.start, walk.hits, walk.found, walk.ends]


@functools.cache
def _program() -> Call:
    edges = TensorType((sizes.named_size("edges"),), INT64)
    rulers = [TensorType((sizes.named_size(name), 0), BOOL) for name in ("nodes", "starts", "room")]
    return Call(trace_closed(_search, [edges, edges, *rulers, *[TensorType((), INT64)] * 5]))


def _pairs(edges: Sequence[np.ndarray], nodes: int, starts: range, targets: range, budget: int, most: int) -> Any:
    """None if following `budget` edges is not enough."""
    room = 2 * len(edges[0])
    numbers = [np.array(x, INT64) for x in (starts.start, targets.start, targets.stop, budget, most)]
    while True:
        rulers = [np.empty((size, 0), BOOL) for size in (nodes, len(starts), room)]
        done, count, found, ends = Executor.run(_program(), [*edges, *rulers, *numbers])
        if count > most:
            raise UnsupportedError(
                f"sparse=True: more than {most:,} entries of this derivative may be other than zero",
                hint="close over index arrays rather than pass them to jit, or use products with ct.jvp and ct.vjp",
            )
        if done < len(starts):
            return None
        if count <= room:
            return np.repeat(np.arange(len(starts)), np.diff(ends, prepend=0)), found[:count]
        room = int(count)


def reachable(
    heads: np.ndarray, tails: np.ndarray, nodes: int, results: range, inputs: range, most: int
) -> list[np.ndarray]:
    """The pairs of a result and an input that it reaches, each counted from the start of its range, and sorted.

    From the results, a long recurrence is walked once for each of its steps. From the inputs, a long sum is walked once
    for each of its terms. So the two directions take turns, with a growing budget.
    """
    if nodes > 4 * (len(heads) + len(results) + len(inputs)):  # most numbers are unused
        used = np.unique(np.concatenate([heads, tails, *(np.arange(x.start, x.stop) for x in (results, inputs))]))
        heads, tails, nodes = np.searchsorted(used, heads), np.searchsorted(used, tails), len(used)
        results, inputs = (range(*np.searchsorted(used, [x.start, x.stop])) for x in (results, inputs))
    budget = 16 * (len(heads) + 1)
    while True:
        if pairs := _pairs((heads, tails), nodes, results, inputs, budget, most):
            break
        if pairs := _pairs((tails, heads), nodes, inputs, results, budget, most):
            pairs = pairs[::-1]
            break
        budget *= 4
    return [*np.divmod(np.sort(pairs[0] * len(inputs) + pairs[1]), max(len(inputs), 1))]
