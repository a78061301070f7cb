"""Both derivative modes on flat lists of tensors, for the public transforms and for ops that hold graphs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

from cotan._core.primitive import Maybe, primitive_of
from cotan._core.recording import Recording
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import Flat
from cotan._ir.dtypes import INEXACT
from cotan._ir.graph import Graph, Node, Value, reaching
from cotan._ops.checks import Expect
from cotan._ops.movement import Identity

T = TypeVar("T")


def pick(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[T], flags: Iterable[bool]) -> list[T | None]:
    """The inverse of `pick`, with None where a flag is off."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def intersection(first: Iterable[bool], second: Iterable[bool]) -> list[bool]:
    return [a and b for a, b in zip(first, second, strict=True)]


def present(items: Iterable[Any]) -> list[bool]:
    return [item is not None for item in items]


def nonzero(parts: Iterable[T | None]) -> list[T]:
    """The tangents or cotangents that are `present`."""
    return [part for part in parts if part is not None]


def cut(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive runs of these lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def alias(x: Tensor) -> Tensor:
    """`x` under a new identity, so that a derivative in it is not confused with an outer one in `x`."""
    return Tensor(x._data) if x._key is None and state.trace is None else Identity()(x)


def identity(x: Tensor) -> tuple[int, object]:
    """What tells a trace's captures apart."""
    return id(x._data), x._key


def with_captures(graph: Graph, captured: Sequence[Tensor], operands: Iterable[Tensor]) -> Graph:
    """`graph`, whose first inputs are `captured`, taking all of `operands` there instead."""
    own = dict(zip(map(identity, captured), graph.inputs))
    inputs = [own.get(identity(x)) or Value(type_of(x)) for x in operands]
    return Graph([*inputs, *graph.inputs[len(captured) :]], graph.nodes, graph.outputs)


def new_recording() -> Recording:
    return state.nan_checking_tape() if state.detecting_nan else Recording()


def record(
    function: Callable[..., T], inputs: Sequence[Tensor], followed: Sequence[bool]
) -> tuple[Recording, list[Tensor], T]:
    """Run `function` under a new tape. Gives the tape, the inputs as it knows them, and the result."""
    inputs = [alias(x) if follow else x for x, follow in zip(inputs, followed, strict=True)]
    with new_recording() as tape:
        for x in pick(inputs, followed):
            tape.follow(x)
        # The function gets its own objects, as it may assign into them.
        return tape, inputs, function(*[Tensor(x._data, x._key) for x in inputs])


def fit(parts: Sequence[Maybe], like: Sequence[Tensor]) -> list[Maybe]:
    """Tangents or cotangents in the shapes of `like`.

    They differ where a data-dependent size was defined twice, and in a branch that is not the one taken.
    """
    return [
        part if part is None or shape_of(part) == shape_of(x) else Expect(shape_of(x), "derivative")(part)
        for part, x in zip(parts, like, strict=True)
    ]


def pull_back(
    function: Flat,
    inputs: Sequence[Tensor],
    wanted: Sequence[bool],
    seeds: Sequence[Maybe],
    masked: bool,
    totals: Mapping[int, Tensor] | None = None,
) -> list[Maybe]:
    """The cotangents of the `wanted` inputs, each added to the entry in `totals` for its position."""
    tape, inputs, outputs = record(function, inputs, wanted)
    started = pick([(totals or {}).get(at) for at in range(len(inputs))], wanted)
    return spread(tape.backward(outputs, fit(seeds, outputs), pick(inputs, wanted), masked, started), wanted)


def push_forward(function: Flat, inputs: Sequence[Tensor], seeds: Sequence[Maybe]) -> tuple[list[Tensor], list[Maybe]]:
    tape, inputs, outputs = record(function, inputs, present(seeds))
    return list(outputs), tape.forward(inputs, fit(seeds, inputs), outputs)


def active_values(graph: Graph, inputs: Sequence[bool]) -> set[Value]:
    """The values that may have a derivative in the flagged inputs."""
    active = set(pick(graph.inputs, inputs))
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            results = compress(node.outputs, primitive_of(node).active_results([x in active for x in node.inputs]))
            active.update(y for y in results if _carries_derivative(node, y))
    return active


def useful_values(graph: Graph, outputs: Sequence[bool]) -> set[Value]:
    """The values that the flagged outputs may have a derivative in."""
    return reaching(pick(graph.outputs, outputs), graph.nodes, _carries_derivative)


def _carries_derivative(node: Node, value: Value) -> bool:
    return value.dtype in INEXACT and primitive_of(node).differentiable


def influenced(graph: Graph, inputs: Sequence[bool]) -> list[bool]:
    """The outputs that may have a derivative in the flagged inputs."""
    if (key := ("influenced", *inputs)) not in graph.memo:  # or a nest of loops would take exponential time
        active = active_values(graph, inputs)
        graph.memo[key] = [value in active for value in graph.outputs]
    return list(graph.memo[key])


def influencing(graph: Graph, outputs: Sequence[bool]) -> list[bool]:
    """The inputs that the flagged outputs may have a derivative in."""
    useful = useful_values(graph, outputs)
    return [value in useful for value in graph.inputs]


def drops_elements(graph: Graph) -> bool:
    """Does a derivative of the outputs pass through an op that `masks`?"""
    useful = useful_values(graph, [y.dtype in INEXACT for y in graph.outputs])
    return any(primitive_of(node).masks and not useful.isdisjoint(node.outputs) for node in graph.nodes)


def settle(flags: Sequence[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Turn on what `step` turns on, until nothing changes."""
    flags = list(flags)
    while (following := [a or b for a, b in zip(flags, step(flags), strict=True)]) != flags:
        flags = following
    return flags
