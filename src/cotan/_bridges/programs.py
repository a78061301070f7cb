"""A function of flat lists of arrays, with the other such functions that a library's transforms ask for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cotan._bridges.splitting import split_passes
from cotan._core.primitive import Maybe
from cotan._core.state import jit_disabled
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._core.trace import Flat, replay, trace_function
from cotan._ir.dtypes import INEXACT, DType
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType, Value, bind_shape
from cotan._ir.interpreter import interpret
from cotan._ir.sizes import Size, Symbol
from cotan._jit.function import Jitted, Variant, close_over
from cotan._jit.signature import Arguments, Parameters
from cotan._ops.elementwise import Bitcast, cast, elementwise, real_dtype
from cotan._ops.movement import or_zeros, stack
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.foreign import run_into
from cotan._support.lists import cut, pick, spread
from cotan._support.locks import cached_property
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.api.vmap import vmap
from cotan._transforms.engine.effects import without_effects
from cotan._transforms.engine.linearize import pull_back, push_forward, record

T = TypeVar("T")
Types = tuple[TensorType, ...]
Flags = tuple[bool, ...]
UINT32, UINT64 = np.dtype("uint32"), np.dtype("uint64")


class Code:
    """A graph whose last inputs are `bound`, compiled at its first run."""

    def __init__(self, graph: Graph, bound: Sequence[np.ndarray], guards: Sequence[Size] = ()) -> None:
        self.graph, self.bound, self.guards = graph, bound, guards

    @cached_property
    def executable(self) -> Executable | None:
        return None if jit_disabled() else Executable(self.graph, self.guards, self.bound)

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results are the caller's own."""
        if self.executable is None:
            return [np.array(y, order="C") for y in interpret(self.graph, [*arrays, *self.bound])]
        return [y._data for y in self.executable.run(arrays)]

    def run_into(self, arrays: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        if self.executable is None:
            for result, y in zip(results, self.run(arrays)):
                result[...] = y
        else:
            run_into(self.executable, arrays, results)

    def replay(self, *inputs: Tensor) -> list[Tensor]:
        return replay(self.graph, [*inputs, *map(Tensor, self.bound)])


class _Traces(Jitted[..., Any]):
    """The traces that `jit` would make of a function, so that an axis which varies becomes symbolic."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, Parameters(function, None, None, None))

    def arguments(self, types: Sequence[TensorType]) -> Arguments:
        return Arguments(self._parameters, [Tensor(Value(type)) for type in types], {}, lambda x: x)

    def at(self, types: Types) -> Variant:
        return self._variant(self.arguments(types))


class _Seed(Value):
    """The cotangent of one result. A trace captures it, and so it has that result's symbolic shape."""

    def __init__(self, type: TensorType, position: int) -> None:
        super().__init__(type)
        self.position = position


class Program:
    """`function` takes tensors and gives a tree of them. A library sees its leaves.

    Its last `residuals` results, if any, are values saved for a backward pass. Its derivatives are then those of
    `primal`, the same function without them.
    """

    def __init__(self, function: Callable[..., Any], primal: Flat | None = None, residuals: int = 0) -> None:
        self._traces, self._residuals, self._is_primal = _Traces(function), residuals, primal is None
        self.function: Flat = lambda *inputs: flatten_tensors(function(*inputs))[0]
        self._primal = primal or self.function
        self._memo: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self._memo.get(key)
        return self._memo.setdefault(key, make()) if found is None else found

    def variant(self, types: Types) -> Variant:
        return self.remembered(types, lambda: self._traces.at(types))

    def traced_alone(self, types: Sequence[TensorType]) -> Variant:
        """A trace for its types and its tree, which is not kept. `types` may be symbolic."""
        return Variant(self._traces._fun, self._traces.arguments(types), types)

    def code(self, types: Types) -> Code:
        variant = self.variant(types)
        return self.remembered(variant, lambda: Code(*variant.closed_graph(), variant.guards))

    def has_fixed_results(self, types: Types) -> bool:
        graph = self.variant(types).graph
        return all(type.symbols.isdisjoint(graph.defined_sizes) for type in graph.output_types)

    def result_types(self, types: Types) -> list[TensorType]:
        variant, bindings = self.variant(types), dict[Symbol, Size]()
        if not self.has_fixed_results(types):
            raise ShapeError(
                f"the results {variant.graph.output_types} have a size that depends on data, "
                "which JAX, torch.func and torch.compile cannot follow",
                hint="pad them, as with scan(..., pad=True), nonzero(..., size=n) or ct.where",
            )
        for general, type in zip(variant.types, types):
            bind_shape(general.shape, type.shape, bindings, variant.graph.symbols)
        return [type.substitute(bindings) for type in variant.graph.output_types]

    def differentiable(self, types: Types) -> Flags:
        """Which results have a derivative."""
        results = self.variant(types).graph.outputs
        return tuple(y.dtype in INEXACT and at < len(results) - self._residuals for at, y in enumerate(results))

    def _run_again(self, *inputs: Tensor) -> list[Tensor]:
        """The primal function, for a derivative: the first run has printed and made its checks."""
        graph, captured = trace_function(self._primal, map(type_of, inputs))
        return replay(without_effects(graph), [*captured, *inputs])

    def tangent(self, given: Flags) -> Program:
        """From the inputs and the tangents of the `given` ones, to those of the differentiable results."""

        def function(*flat: Tensor) -> list[Tensor]:
            inputs, seeds = cut(flat, len(given))
            outputs, parts = push_forward(self._run_again, inputs, spread(seeds, given))
            return [or_zeros(part, y) for part, y in zip(parts, outputs) if y.dtype in INEXACT]

        return self.remembered(("tangent", given), lambda: Program(function))

    def cotangent(self, wanted: Flags, given: Flags) -> Program:
        """From the inputs and the cotangents of the `given` results, to those of the `wanted` inputs."""

        def function(*flat: Tensor) -> list[Tensor]:
            inputs, seeds = cut(flat, len(wanted))
            padded = spread(seeds, given)[: len(given) - self._residuals]
            parts = pull_back(self._run_again, inputs, wanted, padded, masked=len(seeds) > 1)
            return pick(map(or_zeros, parts, inputs), wanted)

        return self.remembered(("cotangent", wanted, given), lambda: Program(function))

    def batched(self, axes: tuple[int | None, ...]) -> Program:
        """Mapped over these axes of the inputs. Every result has its lanes first."""

        def make() -> Program:
            primal = None if self._is_primal else vmap(self._primal, axes)
            return Program(vmap(self.function, axes), primal, self._residuals)

        return self.remembered(("batched", axes), make)

    def passes(self, types: Types, wanted: Flags, fixed_shapes: bool) -> tuple[Code, Code]:
        """`inputs -> (results, residuals)`, and `(residuals, cotangents, inputs) -> ` the `wanted` cotangents.

        Both are traced as one function, which captures its cotangents as `_Seed`s. That graph is then cut in two.
        """

        def joint(*inputs: Tensor) -> list[Tensor]:
            tape, followed, outputs = record(self.function if self._is_primal else self._run_again, inputs, wanted)
            seeds: list[Maybe] = [
                Tensor(_Seed(type_of(y), at)) if y.dtype in INEXACT else None for at, y in enumerate(outputs)
            ]
            # A result that goes unused has a cotangent of zeros, which must not meet a NaN in its slope.
            masked = sum(seed is not None for seed in seeds) > 1
            parts = tape.backward(outputs, seeds, pick(followed, wanted), masked)
            results = outputs if self._is_primal else self.function(*inputs)
            return [*results, *map(or_zeros, parts, pick(inputs, wanted))]

        def split() -> tuple[Code, Code]:
            given, inputs = self.differentiable(types), variant.graph.inputs
            captures = list(zip(variant.captured, inputs))
            read = {x._data.position: value for x, value in captures if not is_concrete(x)}
            seeds = [read.get(at) or Value(variant.graph.outputs[at].type) for at, has in enumerate(given) if has]
            constants = {value: x for x, value in captures if is_concrete(x)}
            graph = Graph([*constants, *seeds, *inputs[len(captures) :]], variant.graph.nodes, variant.graph.outputs)
            graph, bound = close_over(graph, list(constants.values()))
            forward, backward = split_passes(graph, len(seeds), len(given), fixed_shapes)
            return Code(forward, bound), Code(backward, bound)

        variant = self.remembered(("joint", wanted), lambda: _Traces(joint)).at(types)
        return self.remembered((variant, fixed_shapes), split)

    def pullback(self, types: Types, wanted: Flags, in_words: bool = False) -> Pullback:
        return self.remembered((types, wanted, in_words), lambda: Pullback(self, types, wanted, in_words))


class Pullback:
    """The two passes of a program, as programs for a library that transforms them further.

    Residuals only save time, and derivatives of either pass ignore them. With `in_words`, none has over 32 bits,
    as JAX would otherwise round it: a float64 of the shape `[n]` travels as uint32 of the shape `[2, n]`.
    """

    def __init__(self, program: Program, types: Types, wanted: Flags, in_words: bool) -> None:
        self.wanted, self.given = wanted, program.differentiable(types)
        first, second = program.passes(types, wanted, fixed_shapes=True)
        dtypes = [y.dtype for y in first.graph.outputs[len(self.given) :]]
        count = len(dtypes)
        gradient, tangent = program.cotangent(wanted, self.given).function, program.tangent(wanted).function

        def forward(*inputs: Tensor) -> list[Tensor]:
            results, residuals = cut(first.replay(*inputs), len(self.given))
            return results + [_as_words(x) if in_words else x for x in residuals]

        def backward(*flat: Tensor) -> list[Tensor]:
            inputs, residuals, cotangents = cut(flat, len(wanted), count)
            return second.replay(*map(_from_words, residuals, dtypes), *cotangents, *inputs)

        def ignoring_residuals(function: Flat, *flat: Tensor) -> Sequence[Tensor]:
            return function(*flat[: len(wanted)], *flat[len(wanted) + count :])

        self.forward = Program(forward, program._primal, program._residuals + count)
        # These two take the inputs, the residuals, and the cotangents or tangents.
        self.backward = Program(backward, partial(ignoring_residuals, gradient))
        self.linear = Program(partial(ignoring_residuals, tangent))


def _as_words(x: Tensor) -> Tensor:
    if real_dtype(x.dtype).itemsize < 8:
        return x
    if x.dtype.kind == "c":
        return stack([_as_words(elementwise(part, x)) for part in ("real", "imag")])
    bits = Bitcast(UINT64)(x)
    return stack([cast(bits, UINT32), cast(bits >> 32, UINT32)])


def _from_words(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype.kind == "c":
        return elementwise("complex", *(_from_words(x[at], real_dtype(dtype)) for at in range(2)))
    return Bitcast(dtype)(cast(x[0], UINT64) | cast(x[1], UINT64) << 32)
