"""Values that an op needs while tracing, such as axes and shapes, when they are computed from the model's inputs.

Such a value is worked out from the call being traced. The graph then serves the calls that give the same value.
For `ReduceSum(x, Add(axes, 1))` and a call with `axes = [0]`, the graph sums over axis 1. The `Add` is kept as a
`Subgraph`, which each later call evaluates, to see whether it still gives `[1]`.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from cotan._core.dim import Dim
from cotan._core.primitive import TooLarge
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._formats.importing.budgets import FoldingBudget
from cotan._formats.importing.faults import check_list
from cotan._formats.importing.folded import as_size, constant_value, elements
from cotan._ir.dtypes import INEXACT, INT64
from cotan._ir.errors import Error, UnsupportedError
from cotan._ir.graph import Node, Value
from cotan._ir.interpreter import evaluate
from cotan._ir.sizes import Bindings, Size, Symbol, substitute
from cotan._ops.checks import Assert, measure, valid_size
from cotan._ops.creation import LITERAL_LIMIT
from cotan._ops.elementwise import cast
from cotan._ops.movement import reshape, slice_axis

Source = tuple[str, str]  # "input" or "param", and a name
WORK_LIMIT = 1 << 25  # elements computed to find one value, beyond those of the constants that it comes from


@dataclass
class Subgraph:
    """The part of a trace that computes one value from small inputs, sizes and constants."""

    result: Value
    nodes: list[Node] = field(default_factory=list)
    aliases: dict[Value, Value] = field(default_factory=dict)  # a nested trace's captures, and what they stand for
    constants: dict[Value, np.ndarray] = field(default_factory=dict)
    sources: dict[Value, Source] = field(default_factory=dict)

    def evaluate(self, arrays: Mapping[Source, np.ndarray], bindings: Bindings) -> np.ndarray | None:
        """Raises `TooLarge` past `WORK_LIMIT`: a few bytes of file can ask for gigabytes."""
        if any(source not in arrays for source in self.sources.values()):
            return None
        values = self.constants | {value: arrays[source] for value, source in self.sources.items()}

        def read(value: Value) -> np.ndarray:
            while value in self.aliases:
                value = self.aliases[value]
            return values[value]

        stored = sum(array.size for array in self.constants.values() if all(array.strides))
        counts = (substitute(value.type.size, bindings) for node in self.nodes for value in node.outputs)
        try:
            if sum(max(count, 0) for count in counts if isinstance(count, int)) > WORK_LIMIT + stored:
                raise TooLarge
            with np.errstate(all="ignore"):
                for node in self.nodes:
                    values.update(zip(node.outputs, evaluate(node.op.substitute(bindings), [*map(read, node.inputs)])))
        except Error:  # perhaps in a branch that is not taken
            return None
        return read(self.result)


@dataclass
class Specialisation:
    """What one trace of a model may look at, and what it has come to rely on."""

    arrays: dict[Source, np.ndarray]  # the small inputs and params that have real values in this call
    stored: Mapping[str, np.ndarray]  # the params as they are in the file
    bindings: dict[Symbol, Size]  # the sizes in this call
    freely: bool  # specialise even where a general graph could be made?
    guess: int | None = None  # with no call to look at: the branch to take, of those that differ in rank
    sources: dict[Value, Source] = field(default_factory=dict)
    conditions: list[tuple[Subgraph, np.ndarray]] = field(default_factory=list)
    assumed: set[str] = field(default_factory=set)  # traced params that are taken to have their stored values
    budget: FoldingBudget = field(default_factory=FoldingBudget)

    def subgraph(self, result: Value) -> Subgraph | None:
        subgraph, seen, pending = Subgraph(result), set(), [result]
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            if value in self.sources:
                subgraph.sources[value] = self.sources[value]
            elif value.node is not None:
                op = value.node.op
                if op.defines_sizes or op.has_effects or any(symbol.example is None for symbol in value.node.symbols):
                    return None
                subgraph.nodes.append(value.node)
                pending += value.node.inputs
            else:
                outer = next((x for x, inner in value.scope.captures.values() if inner is value), None)
                if outer is None:  # a loop's carry or row
                    return None
                if is_concrete(outer):
                    subgraph.constants[value] = outer._data
                else:
                    subgraph.aliases[value] = outer._data
                    pending.append(outer._data)
        subgraph.nodes = sorted(set(subgraph.nodes), key=lambda node: node.serial)
        return subgraph

    def value(self, x: Tensor, needed: bool) -> np.ndarray | None:
        subgraph = self.subgraph(x._data)
        if subgraph is None:
            return None
        symbols = {symbol for node in subgraph.nodes for symbol in node.symbols}
        foreign = symbols - self.bindings.keys()  # the axes of a caller's own trace, which is then specialised instead
        worthwhile = self.freely and not foreign and not any(value.dtype in INEXACT for value in subgraph.sources)
        if (subgraph.sources or symbols) and not (needed or worthwhile):
            return None
        self.bindings.update((symbol, int(Dim(symbol.poly))) for symbol in foreign)
        missing = {source for source in subgraph.sources.values() if source not in self.arrays}
        if needed and all(role == "param" and self.stored[name].size <= LITERAL_LIMIT for role, name in missing):
            self.assumed.update(name for _, name in missing)
            for value, source in list(subgraph.sources.items()):
                if source in missing:
                    subgraph.constants[value] = self.stored[subgraph.sources.pop(value)[1]]
        try:
            result = subgraph.evaluate(self.arrays, self.bindings)
        except TooLarge:
            if needed:
                raise
            return None
        if result is not None:
            self.conditions.append((subgraph, result))
        return result


current: ContextVar[Specialisation] = ContextVar("specialisation")


def maybe_known(x: Tensor) -> np.ndarray | None:
    """The value of `x` if it is a constant, or is worth specialising on. The caller can do without."""
    array = constant_value(x)
    return current.get().value(x, needed=False) if array is None else array


def known(x: Tensor, what: str) -> np.ndarray:
    """The value of `x`, without which no graph can be made."""
    array = constant_value(x)
    try:
        array = current.get().value(x, needed=True) if array is None else array
    except TooLarge:
        raise UnsupportedError(
            f"{what} must be known before the model runs, but this {type_of(x)} takes over {WORK_LIMIT:,} elements "
            "of work to find, which is the limit",
            "store it in the file as a constant",
        ) from None
    if array is None:
        raise UnsupportedError(
            f"{what} must be known before the model runs, but this {type_of(x)} is computed from data",
            "if a small input decides it, pass that as a real array rather than a traced one",
        )
    return array


def static_choice(index: Tensor, count: int) -> int:
    """Which branch runs, of some that one graph cannot hold together. A guess is checked when the code runs."""
    guess = current.get().guess
    if guess is None:
        return int(known(index, "the choice between branches of different ranks").item())
    holds = cast(reshape(index, ()), INT64) == guess % count
    message = "these inputs take a branch whose results have other ranks than this graph was made for"
    Assert("shape", message, "load the original file, which serves both", always=True)(holds, holds)
    return guess % count


def known_ints(x: Tensor, what: str) -> list[int]:
    array = known(x, what)
    check_list(array.size)
    return [int(item) for item in array.flat]


def listed(array: np.ndarray) -> list[Size]:
    check_list(array.size)
    return [as_size(item) for item in array.flat]


def maybe_sizes(x: Tensor) -> list[Size] | None:
    """The elements of an integer tensor as ints and symbolic sizes, unless they come from data."""
    array = elements(x)
    array = maybe_known(x) if array is None else array
    return None if array is None else listed(array)


def sizes_in(x: Tensor) -> list[Size]:
    """The elements of a small integer tensor, in row-major order. Those that come from data are defined here."""
    if (found := maybe_sizes(x)) is not None:
        return found
    return [measure(item * (item > 0)) - measure(-item * (item < 0)) for item in scalars_in(x)]


def shape_in(x: Tensor) -> tuple[Size, ...]:
    """As `sizes_in`, for elements that may not be negative."""
    if (found := maybe_sizes(x)) is not None:
        return tuple(valid_size(size, "shape") for size in found)
    return tuple(map(measure, scalars_in(x)))


def scalars_in(x: Tensor) -> list[Tensor]:
    """Each element of a small tensor as an int64 scalar."""
    flat = cast(reshape(x, [type_of(x).size]), INT64)
    check_list(len(flat))
    return [reshape(slice_axis(flat, 0, at, 1), ()) for at in range(len(flat))]
