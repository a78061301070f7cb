"""A function together with the tensors that it closes over, which a solver has to get at."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cotan._core import tree
from cotan._core.primitive import apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import Trace, replay, trace_function
from cotan._ir.graph import Graph
from cotan._ops.movement import StopGradient
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.control.call import Call
from cotan._transforms.engine.effects import without_effects

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Closure:
    """A function of trees, traced once. Its `parameters` are what it read besides its arguments."""

    graph: Graph
    parameters: Sequence[Tensor]
    results: tree.Structure

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Any) -> Closure:
        leaves, arguments = flatten_tensors(examples)
        structures = []

        def flat(*inputs: Tensor) -> list[Tensor]:
            outputs, structure = flatten_tensors(function(*arguments.unflatten(inputs)))
            structures.append(structure)
            return outputs

        graph, parameters = trace_function(flat, map(type_of, leaves), Trace(is_reused=True))
        return cls(graph, parameters, structures[0])

    def __call__(self, *args: Any) -> Any:
        return self.results.unflatten(replay(self.graph, [*self.parameters, *flatten_tensors(args)[0]]))

    def with_parameters(self, parameters: Sequence[Tensor]) -> Closure:
        return dataclasses.replace(self, parameters=parameters)

    def detached(self) -> Closure:
        """With parameters that are constants to every derivative."""
        return self.with_parameters([StopGradient()(x) for x in self.parameters])

    def quiet(self) -> Closure:
        """For a second run, which must not print again, and is dropped if no derivative needs it."""
        return dataclasses.replace(self, graph=without_effects(self.graph))


def as_one_call(compute: Callable[[], T]) -> T:
    """`compute()`, which gives a tree. Outside a trace it is compiled as a whole, and not loop by loop."""
    if state.trace is not None:
        return compute()
    whole = Closure.of(compute)
    return tree.unflatten(whole.results, apply(Call(whole.graph), whole.parameters))
