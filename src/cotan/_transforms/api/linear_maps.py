"""The functions that `vjp` and `linearize` return. Each is a tree, whose leaves are the residuals that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cotan._core import tree
from cotan._core.primitive import Maybe, apply
from cotan._core.tensor import Tensor, snapshot, type_of
from cotan._core.trace import Trace, trace_function
from cotan._ir.dtypes import BOOL, INEXACT
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType, Value, bind_shape
from cotan._ir.printer import structure
from cotan._ir.sizes import Size, Symbol
from cotan._ops.creation import as_tensor
from cotan._ops.movement import or_zeros, zeros
from cotan._transforms.api.trees import seeds_like
from cotan._transforms.control.call import Call


@dataclass(frozen=True)
class Signature:
    """The trees that a linear map takes, as the tuple of its arguments, and gives."""

    context: str
    arguments: tree.Structure
    results: tree.Structure


@dataclass(frozen=True)
class _Program:
    """A linear map without its residuals, which are the graph's first inputs."""

    graph: Graph = field(compare=False, repr=False)
    key: Any = field(repr=False)
    signature: Signature


class LinearMap:
    """A derivative at one point. It walks its tape, and is traced only when it is taken apart as a tree."""

    def __init__(
        self, function: Callable[[Sequence[Maybe]], Sequence[Tensor]], like: Sequence[Tensor], signature: Signature
    ) -> None:
        self._function, self._like, self._signature = function, like, signature
        self._staged: tuple[Sequence[Any], _Program] | None = None

    def __call__(self, *seeds: Any) -> Any:
        signature = self._signature
        parts = self._apply(seeds_like(seeds, signature.arguments, self._seed_types(), signature.context))
        return signature.results.unflatten(map(snapshot, parts))

    def __repr__(self) -> str:
        return f"<the linear map of {self._signature.context}>"

    def _seed_types(self) -> Sequence[Tensor]:
        return self._like

    def _apply(self, seeds: Sequence[Maybe]) -> Sequence[Tensor]:
        return self._function(seeds)

    def _take_apart(self) -> tuple[Sequence[Any], _Program]:
        if self._staged is None:
            self._staged = self._traced()
        return self._staged

    def _traced(self) -> tuple[list[Tensor], _Program]:
        def flat(*seeds: Tensor) -> Sequence[Tensor]:
            return self._function([seed if seed.dtype in INEXACT else None for seed in seeds])

        graph, residuals = trace_function(flat, map(type_of, self._like), Trace(is_reused=True))
        # An empty residual carries each symbolic size out of the trace that knows it.
        rulers = [TensorType((symbol.poly, 0), BOOL) for symbol in sorted(graph.symbols)]
        graph = Graph([*map(Value, rulers), *graph.inputs], graph.nodes, graph.outputs)
        return [*map(zeros, rulers), *residuals], _Program(graph, structure(graph), self._signature)


class _StagedMap(LinearMap):
    """One that was put together from a tree's leaves."""

    def __init__(self, program: _Program, residuals: Sequence[Any]) -> None:
        self._program, self._residuals, self._signature = program, list(residuals), program.signature
        self._staged = self._residuals, program

    def _seed_types(self) -> Sequence[Tensor]:
        graph, given = self._program.graph, [type_of(as_tensor(x)) for x in self._residuals]
        bindings: dict[Symbol, Size] = {}
        for expected, type in zip(graph.input_types, given):
            bind_shape(expected.shape, type.shape, bindings, graph.symbols)
        types = [type.substitute(bindings) for type in graph.input_types]
        if types[: len(given)] != given:
            raise ShapeError(
                f"{self._signature.context}: this linear map was made for the residuals {types[: len(given)]}, "
                f"but holds {given}",
                hint="if vmap or scan returned it, call it through ct.vmap(lambda f, v: f(v))",
            )
        return [Tensor(Value(type)) for type in types[len(given) :]]

    def _apply(self, seeds: Sequence[Maybe]) -> Sequence[Tensor]:
        operands = [*map(as_tensor, self._residuals), *map(or_zeros, seeds, self._seed_types())]
        return apply(Call(self._program.graph), operands)


for _kind in (LinearMap, _StagedMap):
    tree.register(_kind, _kind._take_apart, _StagedMap)
