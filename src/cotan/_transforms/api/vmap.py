"""`vmap`, and the choice of how its lanes run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.dim import as_size
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_function
from cotan._core.transformed import P, R, Transformed
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError, AxisError
from cotan._ir.graph import Graph
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, valid_size
from cotan._ops.creation import as_tensor, iota, size_value
from cotan._ops.elementwise import elementwise
from cotan._ops.indexing import Gather
from cotan._ops.movement import move_axis, reshape, slice_axis
from cotan._support.lists import pick
from cotan._transforms.control.batching import LanesDiverge, batch_graph, lane_by_lane, lane_type
from cotan._transforms.control.history_batching import batch_histories, only_scans_histories
from cotan._transforms.control.loop import Loop

BLOCK = 32  # lanes that run a loop together: enough vectors to hide latency, few enough to stay in registers
_SMALL_STATE, _THREAD_STATE = 16, 64  # elements per lane, on a CPU and on a GPU
_FEW_LANES = 7  # which run one by one as quickly as in a vector


def vmap(fun: Callable[P, R], in_axes: Any = 0, out_axes: Any = 0, axis_size: Any = None) -> Callable[P, R]:
    """Make a function that applies `fun` to each slice of its arguments along an axis, and stacks the results.

    `fun` is traced once, for one slice, so it cannot branch on a mapped value in Python: use `cond`, `where` or
    `njit`. Each slice, called a lane, takes its own branches and its own number of loop steps.

    Args:
        fun: A function of trees that returns a tree.
        in_axes: The axis to map in all the positional arguments, or a tuple with an entry for each. None passes an
            argument whole to every lane. An entry may be a tree, whose leaves stand for the argument's subtrees.
            Keyword arguments are mapped along axis 0.
        out_axes: Where the mapped axis goes in the results, in the same form. None is for a result that does not
            depend on a mapped argument.
        axis_size: The number of lanes. It is needed only if no argument is mapped.

    Returns:
        A function with the parameters of `fun`.

    Raises:
        ShapeError: When called, if an argument lacks its axis, the mapped axes differ in length, or the size of a
            result depends on mapped data.
        ValueError: When called, if nothing is mapped, or `in_axes` or `out_axes` does not fit.

    Example:
        >>> rows = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
        >>> print(ct.vmap(ct.dot, in_axes=(0, None))(rows, np.array([1.0, 10.0])))
        [21. 43. 65.]
    """

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        axes = _axes_per_leaf((tuple(in_axes) if isinstance(in_axes, list) else in_axes, 0), (args, kwargs), "in_axes")
        moved = {at: _lanes_first(as_tensor(leaves[at]), axis) for at, axis in enumerate(axes) if axis is not None}
        if not moved and axis_size is None:
            raise ArgumentError("vmap: no argument is mapped", hint="give in_axes an int, or pass axis_size=")
        size = shape_of(next(iter(moved.values())))[0] if axis_size is None else valid_size(as_size(axis_size), "vmap")
        inputs = [conform(x, (size, *shape_of(x)[1:]), f"vmap over {size} lanes") for x in moved.values()]
        returned: list[Any] = []

        def one_lane(*lanes: Tensor) -> list[Tensor]:
            given = dict(zip(moved, lanes))
            args, kwargs = tree.unflatten(structure, [given.get(at, leaf) for at, leaf in enumerate(leaves)])
            returned.append(fun(*args, **kwargs))
            return [as_tensor(leaf) for leaf in tree.flatten(returned[0])[0]]

        graph, captured = trace_function(one_lane, map(lane_type, inputs))
        placed = _axes_per_leaf(out_axes, returned[0], "out_axes")
        has_lanes = [axis is not None for axis in placed]
        with np.errstate(all="ignore"):  # lanes compute the branches that they do not take, too
            lanes = iter(_map_graph(graph.pruned(pick(graph.outputs, has_lanes)), captured, inputs, size))
        shared = iter(_unmapped_outputs(graph, captured, has_lanes))
        results = [next(shared) if axis is None else _lanes_to(next(lanes), axis) for axis in placed]
        return tree.flatten(returned[0])[1].unflatten(results)

    return Transformed(mapped, vmap, fun, in_axes, out_axes, axis_size)


def _axes_per_leaf(axes: Any, value: Any, name: str) -> list[int | None]:
    prefix, structure = tree.flatten(axes, is_leaf=lambda axis: axis is None)
    try:
        return tree.per_leaf(structure, prefix, value)
    except ValueError:
        raise ArgumentError(f"vmap: {name} is not a prefix of {tree.show_structure(tree.flatten(value)[1])}") from None


def _checked(axis: int, x: Tensor) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise AxisError(f"vmap: {type_of(x)} has no axis {axis}", hint="use None for a value that is not mapped")
    return axis % x.ndim


def _lanes_first(x: Tensor, axis: int) -> Tensor:
    return move_axis(x, _checked(axis, x), 0)


def _lanes_to(x: Tensor, axis: int) -> Tensor:
    return move_axis(x, 0, _checked(axis, x))


def _unmapped_outputs(graph: Graph, captured: Sequence[Tensor], has_lanes: Sequence[bool]) -> list[Tensor]:
    part = graph.pruned(pick(graph.outputs, [not has for has in has_lanes]), keep_effects=False)
    if not part.used_values().isdisjoint(graph.inputs[len(captured) :]):
        raise ArgumentError("vmap: out_axes is None for a result that depends on a mapped argument")
    return replay(Graph(graph.inputs[: len(captured)], part.nodes, part.outputs), captured)


def _map_graph(graph: Graph, shared: Sequence[Tensor], mapped: Sequence[Tensor], size: Size) -> list[Tensor]:
    """Run `graph` over lanes: all at once, or, if it loops over little state, a block at a time.

    Lanes whose sizes differ cannot share arrays. If only their loops' histories do, those are padded, and otherwise
    the lanes run one by one.
    """
    inputs, batched = [*shared, *mapped], [False] * len(shared) + [True] * len(mapped)
    everything = [True] * len(graph.outputs)
    carried = _largest_carry(graph)
    if state.device != "cpu" and 0 < carried <= _THREAD_STATE and mapped:  # each lane is a thread
        return lane_by_lane(lambda *xs: replay(graph, xs), inputs, batched, size)
    is_light = 0 < carried <= _SMALL_STATE and bool(mapped) and not graph.does_io
    is_one_block = sizes.at_most(size, BLOCK)
    with suppress(LanesDiverge):
        if is_light and not graph.defined_sizes and not is_one_block:
            return _by_blocks(batch_graph(graph, batched, BLOCK, everything)[0], inputs, batched, size)
        return replay(batch_graph(graph, batched, size, everything)[0], inputs)
    with suppress(LanesDiverge):
        if is_light and not sizes.at_most(size, _FEW_LANES) and only_scans_histories(graph):
            block = batch_histories(graph, batched, size if is_one_block else BLOCK)
            return replay(block, inputs) if is_one_block else _by_blocks(block, inputs, batched, size)
    return lane_by_lane(lambda *xs: replay(graph, xs), inputs, batched, size)


def _largest_carry(graph: Graph) -> int:
    """The elements of the largest value that a loop changes from step to step, or 0 if there is no loop."""
    loops = [node.op for node in graph.walk() if isinstance(node.op, Loop)]
    carries = [value for loop in loops for value in loop.results(loop.body.outputs).carries]
    return max((sizes.estimate(value.type.size) for value in carries), default=0)


def _by_blocks(block: Graph, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    count = sizes.ceildiv(size, BLOCK)

    def in_blocks(x: Tensor) -> Tensor:
        if count * BLOCK != size:  # the last lane fills the last block, as it is sure to be harmless
            x = Gather(0)(x, elementwise("minimum", iota(count * BLOCK), size_value(size - 1)))
        return reshape(x, (count, BLOCK, *shape_of(x)[1:]))

    blocks = [in_blocks(x) if has else x for x, has in zip(inputs, batched)]
    results = lane_by_lane(lambda *xs: replay(block, xs), blocks, batched, count)
    return [slice_axis(reshape(y, (count * BLOCK, *shape_of(y)[2:])), 0, 0, size) for y in results]
