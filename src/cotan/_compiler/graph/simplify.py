"""Replaying a graph so that composite ops are expanded, local rules applied, and equal nodes merged."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from cotan._compiler.graph import algebra
from cotan._core.primitive import Primitive
from cotan._core.tensor import Tensor, is_concrete
from cotan._core.trace import Trace, replay, trace_function
from cotan._ir.graph import Graph, Value
from cotan._ir.printer import op_key
from cotan._ops.checks import RunTimeCheck
from cotan._ops.creation import Constant, Literal
from cotan._transforms.control.loop import Loop
from cotan._transforms.engine.nested import Nested

# Given a loop whose body is already simple, gives its results. `emit` applies the loop that remains.
LoopRewrite = Callable[[Loop, Sequence[Tensor], Callable[[Loop, Sequence[Tensor]], list[Tensor]]], list[Tensor]]


class Simplifier(Trace):
    """A trace that simplifies each op as it arrives, so what a rule builds is simplified in turn."""

    def __init__(self, portable: bool, rewrite_loop: LoopRewrite | None, routines: bool) -> None:
        super().__init__()
        self.portable, self.rewrite_loop, self.routines = portable, rewrite_loop, routines
        self._seen: dict[Hashable, tuple[Value, ...]] = {}

    def add(self, op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        inputs = [Constant(Literal(np.array(x._data)))() if is_concrete(x) else x for x in inputs]
        key = op_key(op), *[x._data for x in inputs]
        values = self._seen.get(key)
        if values is None:
            values = tuple([x._data for x in self._simplified(op, inputs)])
            if not op.does_io:  # a check that has passed need not be made again
                self._seen[key] = values
            if isinstance(op, RunTimeCheck):
                self._seen.setdefault((op_key(op.required(False)), *key[1:]), values)
        return [Tensor(value) for value in values]

    def _simplified(self, op: Primitive, inputs: list[Tensor]) -> Sequence[Tensor]:
        result = algebra.rewrite(op, inputs)
        if result is not None:
            return [result] if isinstance(result, Tensor) else result
        expand = op.expand
        if self.portable:
            expand = op.expand_standalone if self.routines else op.expand_portable
        if (results := expand(*inputs)) is not None:
            return results
        if isinstance(op, Nested):
            known = inputs[op.first_operand :][: op.invariants]
            op = op.map_graphs(lambda graph: self._inner(graph, known))
        if isinstance(op, Loop) and self.rewrite_loop:
            return self.rewrite_loop(op, inputs, super().add)
        return super().add(op, inputs)

    def _inner(self, graph: Graph, known: Sequence[Tensor]) -> Graph:
        """`graph`, simplified in the knowledge that its first inputs are `known`: constants, or repeats."""

        def body(*inputs: Tensor) -> list[Tensor]:
            first: dict[Value, Tensor] = {}
            given = [
                algebra.remake_constant(outer, first.setdefault(outer._data, x)) for outer, x in zip(known, inputs)
            ]
            return replay(graph, [*given, *inputs[len(known) :]])

        return trace_function(body, graph.input_types, Simplifier(self.portable, self.rewrite_loop, self.routines))[0]


def simplify(
    graph: Graph, portable: bool = False, rewrite_loop: LoopRewrite | None = None, routines: bool = False
) -> Graph:
    """With `portable`, ops that have a form which needs no Python take that form, which may use `routines`."""
    return Simplifier(portable, rewrite_loop, routines)._inner(graph, ())
