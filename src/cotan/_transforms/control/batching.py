"""Graph to graph: giving inputs a leading axis of lanes."""

from collections.abc import Callable, Sequence

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import Flat, replay, trace_closed
from cotan._ir.graph import Graph, Node, TensorType, Value
from cotan._ir.sizes import Size
from cotan._ops.movement import with_lanes
from cotan._support.lists import pick, spread
from cotan._transforms.control.loop import run_loop


class LanesDiverge(Exception):
    """A size differs from lane to lane, so the lanes have to run one at a time."""


def lane_type(x: Tensor, batched: bool = True) -> TensorType:
    type = type_of(x)
    return type.with_shape(type.shape[1:]) if batched else type


Rule = Callable[[Node, list[Tensor], list[bool]], Sequence[Tensor] | None]


def batch_graph(
    graph: Graph, batched: Sequence[bool], size: Size, force: Sequence[bool], rule: Rule | None = None
) -> tuple[Graph, list[bool]]:
    """`graph` over lanes, and which of its outputs have them: those of `force`, and any that must.

    `rule` may give the results of a node in the place of its op.
    """
    has_lanes: set[Value] = set(pick(graph.inputs, batched))

    def visit(op: Primitive, inputs: list[Tensor], node: Node) -> Sequence[Tensor]:
        flags = [value in has_lanes for value in node.inputs]
        results = rule(node, inputs, flags) if rule else None
        if results is None:
            results = op.batch(inputs, flags, size) if True in flags else apply(op, inputs)
        if results is None:
            if node.defined_sizes:
                raise LanesDiverge
            results = lane_by_lane(lambda *xs: apply(op, xs), inputs, flags, size)
        # A loop or branch may have results that are the same in every lane; they keep their rank.
        has_lanes.update(value for value, x in zip(node.outputs, results) if x.ndim > value.type.rank)
        return results

    def batched_function(*inputs: Tensor) -> list[Tensor]:
        outputs = replay(graph, inputs, visit, bind_inputs=False)
        return [
            with_lanes([x], [value in has_lanes], size)[0] if forced else x
            for x, value, forced in zip(outputs, graph.outputs, force, strict=True)
        ]

    pairs = zip(graph.input_types, batched, strict=True)
    types = [type.with_shape((size, *type.shape)) if has else type for type, has in pairs]
    result = trace_closed(batched_function, types)
    return result, [new.type.rank > old.type.rank for new, old in zip(result.outputs, graph.outputs)]


def over_lanes(graph: Graph, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    """Apply `graph` so that every result has lanes."""
    try:
        return replay(batch_graph(graph, batched, size, [True] * len(graph.outputs))[0], inputs)
    except LanesDiverge:
        return lane_by_lane(lambda *xs: replay(graph, xs), inputs, batched, size)


def lane_by_lane(function: Flat, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    """Map `function` with a loop. It has no carries, so the compiler shares its steps among threads."""

    def step(_: list[Tensor], lanes: list[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
        return [], function(*[x if lane is None else lane for x, lane in zip(inputs, spread(lanes, batched))])

    return run_loop(step, [], pick(inputs, batched), size, context="vmap")[1]
