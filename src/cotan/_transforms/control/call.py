"""A call to a graph, which stays one node so that its body is transformed and compiled once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.graph import Graph, TensorType, bind_shape, define_op
from cotan._ir.sizes import Size, Symbol
from cotan._ops.movement import Identity, or_zeros
from cotan._support.lists import cut, intersection, nonzero, pick, present, spread
from cotan._support.locks import cached_property
from cotan._transforms.control.batching import batch_graph, lane_type
from cotan._transforms.engine.activity import drops_elements, influenced, influencing
from cotan._transforms.engine.effects import without_effects
from cotan._transforms.engine.in_place import updated_input
from cotan._transforms.engine.linearize import pull_back
from cotan._transforms.engine.nested import Nested, replay_with_tangents
from cotan._transforms.engine.running import run_graph


@define_op
class Recompute(Identity):
    """An identity that the compiler does not see through, so that what follows is neither shared nor saved."""


def remembered(graph: Graph, key: Any, derive: Callable[[], Graph]) -> Graph:
    key = key, state.detecting_nan
    if key not in graph.memo:
        graph.memo[key] = derive()
    return graph.memo[key]


def outer_types(graph: Graph) -> list[TensorType]:
    """The types of the outputs, with a new symbol for each size that depends on one defined inside."""
    inner = [size for type in graph.output_types for size in type.shape if sizes.symbols_of(size) & graph.defined_sizes]
    renamed = {size: sizes.fresh_size() for size in inner}
    return [type.with_shape(renamed.get(size, size) for size in type.shape) for type in graph.output_types]


@define_op
class Call(Nested):
    """The body takes the sizes that are axes of its inputs from the arguments, so one body serves every size."""

    body: Graph
    checkpoint: bool = False

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return self.body.symbols - {sizes.as_symbol(size) for value in self.body.inputs for size in value.shape}

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        bindings: dict[Symbol, Size] = {}
        for expected, given in zip(self.body.input_types, inputs, strict=True):
            bind_shape(expected.shape, given.shape, bindings, self.body.symbols)
        return [type.substitute(bindings) for type in outer_types(self.body)]

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return run_graph(self.body, inputs)

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return True

    @cached_property
    def masks(self) -> bool:
        return drops_elements(self.body)

    @cached_property
    def in_place(self) -> dict[int, int]:
        operands = {updated_input(self.body, result): result for result in range(len(self.body.outputs))}
        return {result: operand for operand, result in operands.items() if operand is not None}

    @property
    def accumulates(self) -> list[int]:
        return sorted(self.uses.partly.difference(self.in_place.values()))

    def push_forward(
        self, inputs: Sequence[Tensor], tangents: Sequence[Maybe], masked: bool
    ) -> tuple[list[Tensor], list[Maybe]]:
        body, given = without_effects(self.body), present(tangents)
        made = influenced(body, given)

        def with_tangents(*flat: Tensor) -> list[Tensor]:
            arguments, seeds = cut(flat, len(given))
            outputs, parts = replay_with_tangents(body, arguments, spread(seeds, given), masked)
            return [*outputs, *pick(map(or_zeros, parts, outputs), made)]

        types = [*body.input_types, *pick(body.input_types, given)]
        graph = remembered(self.body, ("jvp", masked, *given), partial(trace_closed, with_tangents, types))
        outputs, parts = cut(apply(Call(graph, self.checkpoint), [*inputs, *nonzero(tangents)]), len(made))
        return outputs, spread(parts, made)

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        body, given, masked = without_effects(self.body), present(cotangents), at.masked
        wanted = intersection(at.wanted, influencing(body, given))
        if True not in wanted:
            return [None] * len(wanted)
        lent = {position: body.input_types[position]._replace(dtype=x.dtype) for position, x in at.totals.items()}

        def gradient(*flat: Tensor) -> list[Tensor]:
            inputs, totals, seeds = cut(flat, len(wanted), len(lent))
            if self.checkpoint:
                inputs = list(map(Recompute(), inputs))
            parts = pull_back(
                lambda *xs: replay(body, xs), inputs, wanted, spread(seeds, given), masked, dict(zip(lent, totals))
            )
            return pick(map(or_zeros, parts, inputs), wanted)

        types = [*body.input_types, *lent.values(), *pick(outer_types(body), given)]
        key = "vjp", tuple(wanted), tuple(given), tuple(lent.items()), masked, self.checkpoint
        graph = remembered(self.body, key, partial(trace_closed, gradient, types))
        return spread(apply(Call(graph), [*at.inputs, *at.totals.values(), *nonzero(cotangents)]), wanted)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        lanes = map(lane_type, inputs, batched)
        body = trace_closed(lambda *xs: replay(self.body, xs), lanes)
        graph, _ = batch_graph(body, batched, size, [True] * len(body.outputs))
        return apply(Call(graph, self.checkpoint), inputs)

    def expand(self, *inputs: Tensor) -> Sequence[Tensor]:
        return replay(self.body, inputs)
