"""The op for `x` in `A x = b`, whose derivatives are further solves and never look into the solver."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import (
    Flat,
    Trace,
    Traced,
    distinct_captures,
    replay,
    trace_closed,
    trace_function,
    with_captures,
)
from cotan._ir.errors import DTypeError
from cotan._ir.graph import Graph, TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.movement import or_zeros, with_lanes, zeros
from cotan._support.lists import cut, intersection, pick, present, spread
from cotan._support.locks import cached_property
from cotan._transforms.control.batching import over_lanes
from cotan._transforms.control.call import outer_types
from cotan._transforms.engine.activity import influencing
from cotan._transforms.engine.linearize import pull_back, push_forward
from cotan._transforms.engine.running import run_graph


def adjoint_product(product: Flat, vector: Sequence[Tensor]) -> list[Tensor]:
    """`Aᴴ v`, for the square `A` that `product` multiplies by."""
    origin = [zeros(type_of(x)) for x in vector]
    return list(map(or_zeros, pull_back(product, origin, [True] * len(origin), vector, False), origin))


@define_op
class LinearSolve(Primitive):
    """Every graph takes the `captures`, and then the leaves of one vector. `A` is `matvec`, or its `adjoint`.

    `body` gives `x`, and then any further results, whose derivative is zero. The derivatives come from

        A dx = db - dA x    by `tangent_solve`,    and    Aᴴ b̄ = x̄, with Ā = -b̄ xᴴ,    by `adjoint_solve`.
    """

    matvec: Graph
    body: Graph
    tangent_solve: Graph
    adjoint_solve: Graph | None
    captures: int
    adjoint: bool = False

    defines_sizes = True

    @cached_property
    def graphs(self) -> tuple[Graph, ...]:
        """The others do not run, so passes leave them alone."""
        return (self.body,)

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return dataclasses.replace(self, body=function(self.body))

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return outer_types(self.body)

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return run_graph(self.body, inputs)

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return any(node.op.graphs for node in self.body.nodes)

    def expand(self, *inputs: Tensor) -> Sequence[Tensor]:
        return replay(self.body, inputs)

    @cached_property
    def in_matrix(self) -> list[bool]:
        """The captures that `A` is made of. The others only steer the solver, as a first guess does."""
        return influencing(self.matvec, [True] * len(self.matvec.outputs))[: self.captures]

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        kept = [at < self.captures for at in range(len(followed))]
        return kept, True in intersection(followed[: self.captures], self.in_matrix)

    def _times(self, vector: Sequence[Tensor], *captures: Tensor) -> list[Tensor]:
        def product(*leaves: Tensor) -> list[Tensor]:
            return replay(self.matvec, [*captures, *leaves])

        return adjoint_product(product, vector) if self.adjoint else product(*vector)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        (captures, b), (d_captures, right) = cut(at.inputs, self.captures), cut(tangents, self.captures)
        if True in (varied := intersection(present(d_captures), self.in_matrix)):
            product = partial(self._times, at.outputs[: len(b)])
            changes = push_forward(product, captures, spread(pick(d_captures, varied), varied))[1]
            right = [
                db if change is None else -change if db is None else db - change for db, change in zip(right, changes)
            ]
        if True not in present(right):
            return [None] * len(at.outputs)
        op = dataclasses.replace(self, body=self.tangent_solve)
        return [*apply(op, [*captures, *map(or_zeros, right, b)]), *[None] * (len(at.outputs) - len(b))]

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        captures, b = cut(at.inputs, self.captures)
        wanted, seeds = intersection(at.wanted[: self.captures], self.in_matrix), cotangents[: len(b)]
        if True not in present(seeds) or True not in (*wanted, *at.wanted[self.captures :]):
            return [None] * len(at.inputs)
        if (solve := self.adjoint_solve) is None:
            raise DTypeError(
                "custom_linear_solve: reverse mode needs to solve with the transposed matrix",
                "pass transpose_solve=, or symmetric=True if the matrix is; matvec must be made of cotan's functions",
                at.source,
            )
        op = LinearSolve(self.matvec, solve, solve, self.tangent_solve, self.captures, not self.adjoint)
        d_b = apply(op, [*captures, *map(or_zeros, seeds, b)])
        if True not in wanted:
            return [*[None] * self.captures, *d_b]
        product = partial(self._times, at.outputs[: len(b)])
        return [*pull_back(product, captures, wanted, [-part for part in d_b], at.masked), *d_b]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        if any(type.symbols & self.body.defined_sizes for type in self.body.output_types):
            return None
        (captures, b), (shared, own) = cut(inputs, self.captures), cut(batched, self.captures)
        inputs, flags = [*captures, *with_lanes(b, own, size)], [*shared, *[True] * len(b)]
        graphs = {
            graph: trace_closed(partial(_for_lanes, graph, flags, size), map(type_of, inputs))
            for graph in dict.fromkeys([self.matvec, self.body, self.tangent_solve, self.adjoint_solve])
            if graph is not None
        }
        return apply(self.map_attributes(lambda leaf: graphs.get(leaf, leaf)), inputs)


def _for_lanes(graph: Graph, batched: Sequence[bool], size: Size, *inputs: Tensor) -> list[Tensor]:
    return over_lanes(graph, inputs, batched, size)


def trace_on(function: Flat, vector: Sequence[Tensor]) -> Traced:
    return trace_function(function, map(type_of, vector), Trace(is_reused=True))


def solve_implicitly(
    matvec: Traced, b: Sequence[Tensor], solve: Traced, tangent_solve: Traced, adjoint_solve: Traced | None
) -> list[Tensor]:
    """Apply a `LinearSolve` of functions that were traced on `b`. Only `solve` may give more than `x`."""
    parts = [matvec, solve, tangent_solve, *([adjoint_solve] if adjoint_solve else [])]
    operands = distinct_captures(x for _, captured in parts for x in captured)
    graphs = {graph: with_captures(graph, captured, operands) for graph, captured in parts}
    adjoint = graphs[adjoint_solve[0]] if adjoint_solve else None
    op = LinearSolve(graphs[matvec[0]], graphs[solve[0]], graphs[tangent_solve[0]], adjoint, len(operands))
    return apply(op, [*operands, *b])
