"""The branch primitive, which `cond` and `switch` become."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import Traced, distinct_captures, replay, trace_function, with_captures
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT, INT64
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.creation import iota
from cotan._ops.elementwise import Cast, Elementwise, cast, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import Concat, Pad, View, align_lanes, or_zeros, zeros
from cotan._ops.reduction import reduce
from cotan._support.lists import cut, intersection, pick, present, spread
from cotan._support.locks import cached_property
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.engine.activity import drops_elements, influencing
from cotan._transforms.engine.effects import without_effects
from cotan._transforms.engine.in_place import updated_input
from cotan._transforms.engine.linearize import pull_back
from cotan._transforms.engine.nested import Nested, Uses, replay_with_tangents
from cotan._transforms.engine.running import run_graph


@define_op
class Branch(Nested):
    """Runs the one of `branches` that its first input, an int64 in range, picks, on the other inputs.

    An axis of a result that the branches do not agree on is a data-dependent size.
    """

    branches: tuple[Graph, ...]

    first_operand = 1
    fills = True  # one branch may give a constant where another gives a function of its operands

    def infer(self, index: TensorType, *operands: TensorType) -> Sequence[TensorType]:
        outlines = {tuple((y.rank, y.dtype) for y in branch.output_types) for branch in self.branches}
        if index != ((), INT64) or len(outlines) != 1 or any(b.input_types != list(operands) for b in self.branches):
            raise ShapeError(f"branch: the branches return {[branch.output_types for branch in self.branches]}")
        inner = frozenset().union(*(branch.defined_sizes for branch in self.branches))
        return [
            types[0].with_shape(
                options[0]
                if len(set(options)) == 1 and not sizes.symbols_of(options[0]) & inner
                else sizes.fresh_size()
                for options in zip(*(type.shape for type in types))
            )
            for types in zip(*(branch.output_types for branch in self.branches))
        ]

    def reference(self, index: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
        return run_graph(self.branches[int(index)], operands)

    def runs_compiled(self, index: np.ndarray, *operands: np.ndarray) -> bool:
        return any(node.op.graphs for node in self.branches[int(index)].nodes)

    @cached_property
    def masks(self) -> bool:
        """A branch drops an operand that only another one uses, or that it uses for a result which is not read."""
        outputs = self.branches[0].outputs
        flows = {tuple(influencing(branch, [True] * len(outputs))) for branch in self.branches}
        return sum(y.dtype in INEXACT for y in outputs) > 1 or len(flows) > 1 or any(map(drops_elements, self.branches))

    @cached_property
    def in_place(self) -> dict[int, int]:
        """A result that any branch makes by updating an operand, or by leaving it alone, takes that one's place."""
        found: dict[int, int] = {}
        for result, values in enumerate(zip(*(branch.outputs for branch in self.branches))):
            operands = {updated_input(branch, result) for branch in self.branches} - {None}
            operand = operands.pop() if len(operands) == 1 else None
            if operand is not None and len({y.type for y in values}) == 1 and operand + 1 not in found.values():
                found[result] = operand + 1
        return found

    @cached_property
    def accumulates(self) -> list[int]:
        partly = super().uses.partly
        return [at for at, x in enumerate(self.branches[0].inputs, 1) if not x.type.is_small or at in partly]

    @cached_property
    def uses(self) -> Uses:
        return Uses(frozenset(self.accumulates), super().uses.wholly)

    def push_forward(
        self, inputs: Sequence[Tensor], tangents: Sequence[Maybe], masked: bool
    ) -> tuple[list[Tensor], list[Maybe]]:
        (index, *operands), seeds = inputs, tangents[1:]
        made = self.active_results(present(tangents))

        def with_tangents(branch: Graph) -> list[Tensor]:
            outputs, parts = replay_with_tangents(without_effects(branch), operands, seeds, masked)
            return [*outputs, *pick(map(or_zeros, parts, outputs), made)]

        outputs, parts = cut(run_branch(index, [partial(with_tangents, branch) for branch in self.branches]), len(made))
        return outputs, spread(parts, made)

    def reached(self, wanted: Sequence[bool], seeded: Sequence[bool]) -> list[bool]:
        """The `wanted` operands that the `seeded` results may have a derivative in."""
        return intersection(wanted[1:], map(any, zip(*(influencing(branch, seeded) for branch in self.branches))))

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        (index, *operands), masked = at.inputs, at.masked
        wanted = self.reached(at.wanted, present(cotangents))
        totals = {position - 1: total for position, total in at.totals.items()}

        def gradient(branch: Graph) -> list[Tensor]:
            body = without_effects(branch)
            results = pull_back(lambda *xs: replay(body, xs), operands, wanted, cotangents, masked, totals)
            return pick(map(or_zeros, results, operands), wanted)

        return [None, *spread(run_branch(index, [partial(gradient, branch) for branch in self.branches]), wanted)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        index, *operands = inputs
        types = self.branches[0].output_types
        if batched[0] and (self.does_io or any(b.defined_sizes or b.output_types != types for b in self.branches)):
            return None
        graphs = [batch_graph(branch, batched[1:], size, [True] * len(types))[0] for branch in self.branches]
        if not batched[0]:
            return apply(Branch(tuple(graphs)), inputs)

        def where_taken(graph: Graph, taken: Tensor) -> list[Tensor]:
            if not state.detecting_nan and all(
                isinstance(node.op, (Elementwise, Cast, View, Pad, Concat)) or not node.inputs for node in graph.nodes
            ):
                return replay(graph, operands)  # `where` keeps these out of the other lanes' gradients
            return run_branch(
                cast(reduce("maximum", taken), INT64),
                [
                    lambda: [zeros(type) for type in graph.output_types],
                    lambda: replay(graph, stand_in_for_idle_lanes(taken, operands, batched[1:])),
                ],
            )

        results = where_taken(graphs[0], index == 0)
        for number, graph in enumerate(graphs[1:], 1):
            taken = index == number
            pairs = zip(where_taken(graph, taken), results)
            results = [where(align_lanes(taken, new.ndim - 1), new, old) for new, old in pairs]
        return results


def stand_in_for_idle_lanes(active: Tensor, inputs: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """The inputs with an active lane's values in the idle lanes, so that those compute nothing that no lane should."""
    donor = reduce("maximum", where(active, iota(shape_of(active)[0]), 0))
    return [
        where(align_lanes(active, x.ndim - 1), x, Gather(0)(x, donor)) if has else x for x, has in zip(inputs, batched)
    ]


def run_branch(index: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Tensor]:
    """Trace functions that may use any tensor in scope, and run the one that the int64 `index` picks."""
    return apply_branches(index, [trace_function(branch, []) for branch in branches])


def apply_branches(index: Tensor, traced: Sequence[Traced]) -> list[Tensor]:
    operands = distinct_captures(x for _, captured in traced for x in captured)
    return apply(Branch(tuple(with_captures(*pair, operands) for pair in traced)), [index, *operands])
