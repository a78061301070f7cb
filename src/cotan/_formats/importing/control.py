"""Branches and loops over tensors and lists, whose bodies are Python functions that run a file's nodes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import trace_function
from cotan._formats.importing.folded import lift
from cotan._formats.importing.lists import TensorList
from cotan._formats.importing.specialising import maybe_known, static_choice
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from cotan._ir.graph import Graph, TensorType
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, conform, measure
from cotan._ops.creation import constant, size_value
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather
from cotan._ops.movement import reshape, zeros
from cotan._transforms.control.branch import apply_branches
from cotan._transforms.control.loop import run_loop

Item = Tensor | TensorList
_FAILURES = {ShapeError: "shape", OutOfRangeError: "index", ArgumentError: "value"}


def _flat(items: Sequence[Item]) -> list[Tensor]:
    return [lift(x.buffer if isinstance(x, TensorList) else x) for x in items]


def _like(tensors: Sequence[Tensor], items: Sequence[Item]) -> list[Any]:
    pairs = zip(tensors, items, strict=True)
    return [TensorList(x, item.shaped) if isinstance(item, TensorList) else x for x, item in pairs]


def _outside(shape: Sequence[Size], inner: frozenset[sizes.Symbol]) -> tuple[Size, ...]:
    """`shape` with 0 for each size that only a body knows."""
    return tuple(0 if sizes.symbols_of(size) & inner else size for size in shape)


def is_defined_since(size: Size, start: sizes.Symbol) -> bool:
    """Does `size` use a symbol made after `start`, and so inside a body that was traced since?"""
    return any(start < symbol for symbol in sizes.symbols_of(size))


def branch(index: Tensor, branches: Sequence[Callable[[], Sequence[Item]]]) -> list[Any]:
    """The results of the branch that a one-element bool or in-range integer picks. Closures may use any tensor."""
    if (chosen := maybe_known(index)) is not None:
        return list(branches[int(chosen.item())]())
    returned: dict[int, Sequence[Item]] = {}
    traced: dict[int, tuple[Graph, list[Tensor]]] = {}
    errors: dict[int, Any] = {}

    def body(number: int, elements: dict[int, Any]) -> list[Tensor]:
        items = branches[number]()
        returned[number] = [
            x.with_element(elements[at]) if at in elements and isinstance(x, TensorList) else x
            for at, x in enumerate(items)
        ]
        return _flat(returned[number])

    for number in range(len(branches)):
        try:
            traced[number] = trace_function(partial(body, number, {}), [])
        except tuple(_FAILURES) as error:  # no error, unless this branch is taken
            errors[number] = error
    if not traced:
        raise errors[0]
    elements = {
        at: _outside(x.element, traced[number][0].defined_sizes)
        for number in traced
        for at, x in enumerate(returned[number])
        if isinstance(x, TensorList) and x.shaped
    }
    for number in traced:
        if any(isinstance(x := returned[number][at], TensorList) and not x.shaped for at in elements):
            traced[number] = trace_function(partial(body, number, elements), [])
    if len({tuple((y.rank, y.dtype) for y in graph.output_types) for graph, _ in traced.values()}) > 1:
        return list(branches[static_choice(index, len(branches))]())
    example = next(iter(traced))
    graph = traced[example][0]
    types = [type.with_shape(_outside(type.shape, graph.defined_sizes)) for type in graph.output_types]
    for number, failure in errors.items():
        traced[number] = trace_function(partial(_fail, failure, types), [])
    results = apply_branches(cast(reshape(index, ()), INT64), [traced[number] for number in range(len(branches))])
    return _like(results, returned[example])


def _fail(error: Any, types: Sequence[TensorType]) -> list[Tensor]:
    kind = next(name for cls, name in _FAILURES.items() if isinstance(error, cls))
    Assert(kind, error.message, error.hint, always=True)(constant(0), constant(False))
    return [zeros(type) for type in types]


class _ShapesFound(Exception):
    """A body showed the shapes of a list's elements, or of rows that only it knows, so it has to be traced again."""


Step = Callable[[list[Any], list[Tensor]], tuple[Sequence[Item], Sequence[Tensor]]]


def loop(
    step: Step,
    carries: Sequence[Item],
    sequences: Sequence[Tensor] = (),
    length: Size | None = None,
    conditional: bool = False,
) -> tuple[list[Any], list[Tensor]]:
    """`run_loop`, where carries may be lists. A `conditional` loop runs while its first carry, a bool scalar, holds.

    A file need not say what shape a list's elements have. In `xs = []; for i: xs.append(x[i : i + 2])`, tracing the
    body shows it, and the loop is traced again with a list of that shape. If the shape depends on data, as here, the
    first step also runs once before the loop, only to measure it.
    """
    start: list[Any] = list(carries)
    row_shapes: list[Shape] = []
    scope_start = sizes.Symbol("now")

    def is_inner(shape: Shape) -> bool:
        return any(is_defined_since(size, scope_start) for size in shape)

    def shapes_of(new: Sequence[Any], stacked: Sequence[Tensor]) -> tuple[list[int], list[Shape]]:
        """The lists that a step gave their first elements, and the shapes of those and of its rows."""
        fresh = [at for at, x in enumerate(start) if isinstance(x, TensorList) and not x.shaped and new[at].shaped]
        return fresh, [*(new[at].element for at in fresh), *map(shape_of, stacked)]

    def flat_step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new, stacked = step(_like(state, start), rows)
        if row_shapes:
            stacked = [conform(lift(y), shape, "the rows of a loop") for y, shape in zip(stacked, row_shapes)]
        fresh, shapes = shapes_of(new, stacked)
        if fresh or any(map(is_inner, shapes)):
            raise _ShapesFound(fresh, shapes)
        for before, after in zip(state, _flat(new), strict=True):
            if (before.ndim, before.dtype) != (after.ndim, after.dtype):
                raise UnsupportedError(f"a loop's carry enters as {type_of(before)} but leaves as {type_of(after)}")
        return _flat(new), _flat(stacked)

    def shapes_in_first_step(shapes: Sequence[Shape]) -> list[Shape]:
        """`shapes`, with the sizes that only the body knows taken from a trial of its first step, or 0."""

        def trial() -> list[Tensor]:
            rows = [Gather(0)(x, constant(0)) for x in _flat(sequences)]
            return [size_value(size) for shape in shapes_of(*step(list(start), rows))[1] for size in shape]

        runs = size_value(1 if length is None else length) > 0
        none = [constant(0) for shape in shapes for _ in shape]
        found = iter(branch(runs & _flat(start)[0] if conditional else runs, [lambda: none, trial]))
        return [tuple(measure(x) if is_inner((size,)) else size for size, x in zip(shape, found)) for shape in shapes]

    while True:
        try:
            final, stacked = run_loop(flat_step, _flat(start), _flat(sequences), length, conditional=conditional)
            return _like(final, start), stacked
        except _ShapesFound as found:
            fresh, shapes = found.args
        if any(map(is_inner, shapes)):
            shapes = shapes_in_first_step(shapes)
            row_shapes = shapes[len(fresh) :]
        for at, element in zip(fresh, shapes):
            start[at] = start[at].with_element(element)
        scope_start = sizes.Symbol("now")
