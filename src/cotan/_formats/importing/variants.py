"""An imported function as a `Model`: one graph for each case that tracing had to tell apart, and usually just one.

Tracing `Add(x, y)` for a call with shapes `[4]` and `[4]` gives a *variant*: a graph for any `[n]` and `[n]`, with the
assumption that the two lengths are equal. A call with `[9]` and `[9]` reuses it. One with `[9]` and `[1]` does not meet
the assumption, and is traced as a second variant.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cotan._core.dim import as_dim
from cotan._core.primitive import TooLarge
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, shape_of, type_of
from cotan._formats.importing.folded import lift
from cotan._formats.importing.lists import TensorList
from cotan._formats.importing.specialising import Source, Specialisation, Subgraph, current
from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.errors import Error, FormatError, ShapeError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._model_ir.definition import RANDOM_KEY, Definition, Origin, Precondition, Tensors, as_params
from cotan._model_ir.graph import ModelGraph, Signature, trace_model
from cotan._ops.checks import Assert
from cotan._ops.creation import LITERAL_LIMIT, constant
from cotan._ops.reduction import reduce
from cotan._support.locks import cached_property, new_lock

Function = Callable[[Tensors, Tensors], Sequence[Any]]

_FREE_VARIANTS = 8  # after this many graphs, values are specialised on only where there is no other way
_REMEMBERED_CALLS = 4096


class Declared(NamedTuple):
    """A tensor as its file describes it. An axis is a length, a name or None, and a shape of any rank is None."""

    shape: tuple[int | str | None, ...] | None
    dtype: DType

    def signature(self) -> Signature:
        if self.shape is None:
            return Signature(None, self.dtype)
        return Signature(
            tuple(as_dim(sizes.named_size(n)) if isinstance(n, str) else n for n in self.shape), self.dtype
        )


@dataclass
class _Assumptions:
    """What one trace has come to rely on."""

    types: list[TensorType]
    guards: list[Size]  # each is at least 0
    conditions: list[tuple[Subgraph, np.ndarray]]
    changed: frozenset[str]  # the params that could be literals, but are not
    assumed: list[Source]  # the traced params whose stored values it relies on

    def hold(self, feeds: Tensors, arrays: Mapping[Source, np.ndarray], changed: frozenset[str]) -> bool:
        if any(source in arrays for source in self.assumed):
            return False
        bindings: dict[Symbol, Size] = {}
        for type, x in zip(self.types, feeds.values()):
            if type.rank != x.ndim:
                return False
            for expected, size in zip(type.shape, shape_of(x)):
                symbol = sizes.as_symbol(expected)
                if size != (expected if symbol is None else bindings.setdefault(symbol, size)):
                    return False
        if changed != self.changed or not all(sizes.nonnegative(sizes.substitute(g, bindings)) for g in self.guards):
            return False
        found = ((subgraph.evaluate(arrays, bindings), value) for subgraph, value in self.conditions)
        try:
            return all(result is not None and np.array_equal(result, value) for result, value in found)
        except TooLarge:
            return False

    @property
    def sources(self) -> list[Source]:
        return [source for subgraph, _ in self.conditions for source in subgraph.sources.values()]


class _Variant(NamedTuple):
    graph: ModelGraph
    assumptions: _Assumptions


class _Precondition(NamedTuple):
    assumptions: _Assumptions
    params: dict[Source, np.ndarray]  # those that they look at

    @property
    def watched(self) -> list[str]:
        return [name for role, name in self.assumptions.sources if role == "input"]

    def holds(self, feeds: Tensors) -> bool:
        small = {("input", name): feeds[name]._data for name in self.watched if feeds[name].size <= LITERAL_LIMIT}
        return self.assumptions.hold(feeds, self.params | small, frozenset())


class _Variants:
    def __init__(
        self,
        function: Function,
        inputs: Mapping[str, Declared],
        params: Mapping[str, np.ndarray],
        trainable: Sequence[str],
    ) -> None:
        self.function, self.inputs, self.params = function, inputs, params
        # Exponents, scales and bounds make better code as constants, and few callers ever change them.
        self.literals = {name for name, array in params.items() if array.size <= LITERAL_LIMIT} - set(trainable)
        self.variants: list[_Variant] = []
        self.general_graphs: dict[frozenset[str], ModelGraph] = {}
        # The small tensors that some variant depends on, and the graph for each call that has been seen.
        self.seen: tuple[list[Source], dict[Hashable, ModelGraph]] = [], {}
        self.lock = new_lock()

    def for_call(self, feeds: Tensors, params: Tensors) -> ModelGraph:
        """The graph for these feeds, which are in the order of the inputs. A call like an earlier one is one lookup."""
        key: list[Hashable] = [x._data.shape for x in feeds.values()]
        if params:
            key.append(self._changed(params))
        watched, calls = self.seen
        for role, name in watched:
            x = (feeds if role == "input" else params).get(name)
            key.append(x if x is None else is_concrete(x) and x._data.tobytes())
        graph = calls.get(tuple(key))
        if graph is not None:
            return graph
        arrays, changed = self._small_arrays(feeds, params), self._changed(params)
        if not all(sizes.is_static(shape_of(x)) for x in feeds.values()):
            # The caller's own trace takes the guards, and keeps the result.
            own = self._trace([*map(type_of, feeds.values())], arrays, {}, changed)
            if state.trace is not None:
                state.trace.guards.update(dict.fromkeys(own.assumptions.guards))
            return own.graph
        with self.lock:
            variant = next((v for v in self.variants if v.assumptions.hold(feeds, arrays, changed)), None)
            if variant is None:
                variant = self._new_variant(feeds, arrays, changed)
                self.variants.append(variant)
                read = variant.assumptions.sources + variant.assumptions.assumed
                self.seen = list(dict.fromkeys(self.seen[0] + read)), {}
            elif len(calls) < _REMEMBERED_CALLS:
                calls[tuple(key)] = variant.graph
        return variant.graph

    def general(self, params: Tensors) -> ModelGraph:
        changed = self._changed(params)
        if changed in self.general_graphs:
            return self.general_graphs[changed]
        types = []
        for name, (shape, dtype) in self.inputs.items():
            if shape is None:
                raise UnsupportedError(f"the input {name!r} has no declared rank, so the model has no single graph")
            names = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(shape)]
            types.append(TensorType(tuple(sizes.named_size(n) if isinstance(n, str) else n for n in names), dtype))
        arrays = self._small_arrays({}, params)
        try:  # PyTorch writes `squeeze(axis)` as a branch on whether the axis is 1, and the rest fits only one rank
            variant = self._trace(types, arrays, {}, changed, guess=-1)
        except (ShapeError, FormatError):
            variant = self._trace(types, arrays, {}, changed, guess=0)
        if not variant.assumptions.sources:
            self.general_graphs[changed] = variant.graph
        return variant.graph

    def precondition(self, graph: ModelGraph) -> Precondition:
        assumptions = next(variant.assumptions for variant in self.variants if variant.graph is graph)
        params = {(role, name): self.params[name] for role, name in assumptions.sources if role == "param"}
        return _Precondition(assumptions, params)

    def _changed(self, params: Tensors) -> frozenset[str]:
        def is_stored(name: str) -> bool:
            x = params[name]
            return is_concrete(x) and not is_differentiated(x) and x._data.tobytes() == self.params[name].tobytes()

        return frozenset([name for name in self.literals.intersection(params) if not is_stored(name)])

    def _small_arrays(self, feeds: Tensors, params: Tensors) -> dict[Source, np.ndarray]:
        tensors = {("param", name): params.get(name, Tensor(array)) for name, array in self.params.items()}
        for name, x in feeds.items():
            shape = self.inputs[name].shape
            is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
            if name != RANDOM_KEY and (x.ndim < 2 or is_fixed):
                tensors["input", name] = x
        return {key: x._data for key, x in tensors.items() if is_concrete(x) and x._data.size <= LITERAL_LIMIT}

    def _new_variant(self, feeds: Tensors, arrays: dict[Source, np.ndarray], changed: frozenset[str]) -> _Variant:
        """An empty axis is symbolic like any other, so that a decoder's first call gives the graph for the rest."""
        if any(x.size == 0 for x in feeds.values()):
            with suppress(Error):  # some ops let a tensor that is known to be empty break their rules
                return self._trace_call(feeds, arrays, changed, shortest=0)
        return self._trace_call(feeds, arrays, changed, shortest=1)

    def _trace_call(
        self, feeds: Tensors, arrays: dict[Source, np.ndarray], changed: frozenset[str], shortest: int
    ) -> _Variant:
        """The variant in which the axes that the file leaves open are symbolic, unless they are under `shortest`."""
        symbols: dict[tuple[str, int], Symbol] = {}

        def axis_size(name: str, axis: int, length: Any) -> Size:
            shape = self.inputs[name].shape
            label = None if shape is None else shape[axis]
            if isinstance(label, int) or length < shortest:
                return length
            label = label or f"{name}_{axis}"
            return symbols.setdefault((label, length), Symbol(label, example=length)).poly

        types = [
            type_of(x).with_shape(axis_size(name, axis, length) for axis, length in enumerate(shape_of(x)))
            for name, x in feeds.items()
        ]
        bindings: dict[Symbol, Size] = {symbol: length for (_, length), symbol in symbols.items()}
        try:
            variant = self._trace(types, arrays, bindings, changed)
            # Axes that met as equals get one symbol, which spares the graph its checks and reshapes.
            if merged := _merged(variant.assumptions.guards):
                variant = self._trace([type.substitute(merged) for type in types], arrays, bindings, changed)
        finally:
            for symbol in symbols.values():
                symbol.example = None  # later passes must not lean on this call's sizes
        return variant

    def _trace(
        self,
        types: list[TensorType],
        arrays: dict[Source, np.ndarray],
        bindings: dict[Symbol, Size],
        changed: frozenset[str],
        guess: int | None = None,
    ) -> _Variant:
        found = Specialisation(arrays, self.params, bindings, len(self.variants) < _FREE_VARIANTS, guess)
        guards: list[Size] = []

        def traced(inputs: list[Tensor], params: Tensors) -> list[Tensor]:
            feeds = dict(zip(self.inputs, inputs))
            found.sources = {x._data: ("input", name) for name, x in feeds.items()}
            found.sources |= {x._data: ("param", name) for name, x in params.items()}
            fixed = {name: Tensor(self.params[name]) for name in self.literals - changed}
            results = [_as_output(x) for x in self.function(feeds, params | fixed)]
            for name in sorted(found.assumed):
                message = f"the param {name!r} decides a shape, so it cannot be changed while it is traced"
                same = reduce("minimum", params[name] == constant(self.params[name]))
                Assert("value", message, "change it with model.with_params", always=True)(same, same)
            assert state.trace is not None
            guards.extend(state.trace.guards)
            return results

        token = current.set(found)
        try:
            graph = trace_model(traced, types, self.params)
        finally:
            current.reset(token)
        assumed = [("param", name) for name in found.assumed]
        return _Variant(graph, _Assumptions(types, guards, found.conditions, changed, assumed))


def _as_output(x: Any) -> Tensor:
    if not isinstance(x, (Tensor, TensorList)):
        raise UnsupportedError("an output of the model is not a tensor", "choose others with ct.load(..., outputs=)")
    return lift(x.stacked() if isinstance(x, TensorList) else x)


def _merged(guards: Sequence[Size]) -> dict[Symbol, Size]:
    """The symbols that the guards make equal to another, or to a number: `a - b >= 0` and `b - a >= 0` merge them."""
    merged: dict[Symbol, Size] = {}
    for guard in guards:
        zero = sizes.substitute(guard, merged) if -guard in guards or sizes.nonnegative(-guard) else 0
        for symbol in sorted(sizes.symbols_of(zero), reverse=True):
            value = symbol.poly - zero
            if isinstance(value, int) or sizes.as_symbol(value):
                merged = {known: sizes.substitute(size, {symbol: value}) for known, size in merged.items()}
                merged[symbol] = value
                break
    return merged


class _Outputs(Mapping[str, Signature]):
    """The outputs' types. Those that the file does not give are found by tracing, when first asked for."""

    def __init__(self, declared: Mapping[str, Declared | None], variants: _Variants) -> None:
        self.declared, self.variants = declared, variants

    @cached_property
    def traced(self) -> dict[str, Signature]:
        try:
            types = self.variants.general({}).graph.output_types
        except Error:
            return {}
        return dict(zip(self.declared, map(Signature.of, types)))

    def __getitem__(self, name: str) -> Signature:
        declared = self.declared[name]
        if declared is not None and declared.shape is not None:
            return declared.signature()
        return self.traced.get(name) or Signature(None, None if declared is None else declared.dtype)

    def __iter__(self) -> Iterator[str]:
        return iter(self.declared)

    def __len__(self) -> int:
        return len(self.declared)


def imported_model(
    function: Function,
    inputs: Mapping[str, Declared],
    outputs: Mapping[str, Declared | None],
    params: Mapping[str, np.ndarray],
    trainable: Sequence[str],
    origin: Origin,
    defaults: Mapping[str, np.ndarray] | None = None,
) -> Definition:
    """The model of `function(feeds, params)`, which returns the outputs in order and is traced as calls need it."""
    variants = _Variants(function, inputs, params, trainable)
    signatures = {name: declared.signature() for name, declared in inputs.items()}
    results = _Outputs(outputs, variants)
    return Definition(
        variants, signatures, results, as_params(params), frozenset(trainable), dict(defaults or {}), origin
    )
