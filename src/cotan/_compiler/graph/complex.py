"""Splitting each complex tensor into two real ones, so that the back end never meets a complex number.

What is left complex are the graph's inputs and outputs, and the operands and results of ops that run by callback.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from cotan._compiler.graph.complex_functions import COMPLEX_FUNCTIONS, Parts, add, is_zero, multiply
from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.graph import Graph, Node, TensorType, Value
from cotan._ops.checks import Assert, Expect, conform
from cotan._ops.complex import AsPairs, FromPairs
from cotan._ops.contraction import Contract
from cotan._ops.creation import Constant, Empty, constant, iota
from cotan._ops.cumulative import Cumulative, Recurrence
from cotan._ops.elementwise import Cast, Elementwise, cast, real_dtype, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import (
    Concat,
    Pad,
    View,
    full,
    move_axis,
    reshape,
    slice_axis,
    stack,
    transpose,
    zeros,
)
from cotan._ops.reduction import Reduce
from cotan._ops.updating import UpdateSlice
from cotan._transforms.control.branch import Branch, run_branch
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop, run_loop


class Split(Tensor):
    """Stands for a complex tensor while a graph is replayed. It has that tensor's shape."""

    __slots__ = ("parts", "whole")

    def __init__(self, real: Tensor, imaginary: Tensor, whole: Tensor | None = None) -> None:
        super().__init__(real._data)
        # A data-dependent size is defined once for each part.
        self.parts, self.whole = (real, conform(imaginary, shape_of(real), "complex")), whole


def split_complex(graph: Graph) -> Graph:
    if not _has_complex(graph):
        return graph
    return trace_closed(lambda *inputs: [*map(_joined, _replayed(graph, map(_split, inputs)))], graph.input_types)


def _any_complex(values: Iterable[Value]) -> bool:
    return any(value.dtype.kind == "c" for value in values)


def _has_complex(graph: Graph) -> bool:
    return any(_any_complex(node.inputs + node.outputs) for node in graph.walk())


def _split(x: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        return x
    pairs = AsPairs()(x)
    real, imaginary = (reshape(slice_axis(pairs, x.ndim, part, 1), shape_of(x)) for part in (0, 1))
    return Split(real, imaginary, whole=x)


def _joined(x: Tensor) -> Tensor:
    if not isinstance(x, Split):
        return x
    return FromPairs()(stack(x.parts, x.ndim)) if x.whole is None else x.whole


def _flat(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [part for x in tensors for part in (x.parts if isinstance(x, Split) else [x])]


def _grouped(flat: Iterable[Tensor], like: Iterable[Value]) -> list[Tensor]:
    """The inverse of `_flat`, for tensors with the dtypes of `like`."""
    parts = iter(flat)
    return [Split(next(parts), next(parts)) if value.dtype.kind == "c" else next(parts) for value in like]


def _replayed(graph: Graph, inputs: Iterable[Tensor]) -> list[Tensor]:
    return replay(graph, list(inputs), _visit)


def _visit(op: Primitive, inputs: list[Tensor], node: Node) -> Sequence[Tensor]:
    if not _any_complex(node.inputs + node.outputs) and not any(map(_has_complex, op.graphs)):
        return apply(op, inputs)
    if isinstance(op, Loop):
        return _loop(op, inputs)
    if isinstance(op, Branch):
        branches = [partial(lambda graph: _flat(_replayed(graph, inputs[1:])), graph) for graph in op.branches]
        return _grouped(run_branch(inputs[0], branches), node.outputs)
    if isinstance(op, Call):
        return _replayed(op.body, inputs)
    result = _on_parts(op, *[x.parts if isinstance(x, Split) else x for x in inputs])
    if result is None:
        return [_split(y) for y in apply(op, [_joined(x) for x in inputs])]
    return [result if isinstance(result, Tensor) else Split(*result)]


def _loop(op: Loop, inputs: list[Tensor]) -> list[Tensor]:
    given, taken = op.operands(inputs), op.operands(op.body.inputs)

    def step(carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        arguments = [*given.captures, *_grouped(carries, taken.carries), *_grouped(rows, taken.sequences)]
        results = op.results(_replayed(op.body, arguments))
        return _flat(results.carries), _flat(results.stacked)

    carries, stacked = run_loop(
        step,
        _flat(given.carries),
        _flat(given.sequences),
        op.length,
        reverse=op.reverse,
        conditional=op.conditional,
        checkpoints=op.checkpoints,
    )
    return _grouped([*carries, *stacked], op.body.outputs)


def _on_parts(op: Primitive, *operands: Any) -> Parts | Tensor | None:
    """The result of `op`, whose complex operands come as their parts, or None to leave it to NumPy."""
    if isinstance(op, Elementwise):
        return COMPLEX_FUNCTIONS[op.function](*operands) if op.function in COMPLEX_FUNCTIONS else None
    if isinstance(op, Constant):
        return constant(op.value.array.real), constant(op.value.array.imag)
    if isinstance(op, Empty):
        part = Empty(TensorType(op.type.shape, real_dtype(op.type.dtype)))
        return part(), part()
    if type(op) is Cast:
        return _cast(op, *operands)
    if isinstance(op, Contract):
        (a, b), (c, d) = operands
        return op(a, c) - op(b, d), op(a, d) + op(b, c)
    if isinstance(op, (View, Pad, Concat, Gather, UpdateSlice, Assert, Expect)) or (
        isinstance(op, (Scatter, Reduce, Cumulative)) and op.combiner in (None, "add")
    ):
        real, imaginary = (op(*[x[part] if isinstance(x, tuple) else x for x in operands]) for part in (0, 1))
        return real, imaginary
    if isinstance(op, Reduce) and op.combiner == "multiply":
        return _running_product([_leading(part, op.axes) for part in operands[0]])[0]
    if isinstance(op, Cumulative) and op.combiner == "multiply":
        return _moved(_running_product(_moved(operands[0], op.axis, 0))[1], 0, op.axis)
    if isinstance(op, Recurrence):
        return _moved(_recurrence(*(_moved(z, op.axis, 0) for z in operands)), 0, op.axis)
    return None


def _cast(op: Cast, x: Parts | Tensor) -> Parts | Tensor:
    part = real_dtype(op.dtype)
    if isinstance(x, Tensor):
        return cast(x, part), full(shape_of(x), 0, part)
    if op.dtype.kind == "c":
        return cast(x[0], part), cast(x[1], part)
    return ~is_zero(x) if op.dtype == BOOL else cast(x[0], op.dtype)


def _moved(z: Sequence[Tensor], source: int, destination: int) -> Parts:
    return move_axis(z[0], source, destination), move_axis(z[1], source, destination)


def _leading(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with `axes` merged into its first."""
    moved = transpose(x, [*axes, *(axis for axis in range(x.ndim) if axis not in axes)])
    return reshape(moved, (sizes.product(shape_of(moved)[: len(axes)]), *shape_of(moved)[len(axes) :]))


def _running_product(z: Sequence[Tensor]) -> tuple[Parts, Parts]:
    """The product along the first axis, and those on the way."""

    def step(total: Any, row: Any) -> tuple[Parts, Parts]:
        total = multiply(total, row)
        return total, total

    (length, *shape), dtype = shape_of(z[0]), z[0].dtype
    total, running = run_loop(step, [full(shape, 1, dtype), full(shape, 0, dtype)], z, length)
    return (total[0], total[1]), (running[0], running[1])


def _recurrence(a: Parts, b: Parts) -> list[Tensor]:
    def step(y: Any, rows: Any) -> tuple[Parts, Parts]:
        real, imaginary = (where(rows[4] == 0, 0, part) for part in multiply(rows[:2], y))  # a[0] is not read
        y = add((real, imaginary), rows[2:4])
        return y, y

    length, *shape = shape_of(b[0])
    start = zeros(type_of(b[0]).with_shape(shape))
    return run_loop(step, [start, start], [*a, *b, iota(length)], length).stacked
