"""Putting a body in the form in which its reads and updates of arrays are plain to see."""

from collections.abc import Sequence

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.graph import Graph, Node
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.movement import Reshape, Slice, Transpose, reshape, transpose
from cotan._statements.tree import extent, new_axes
from cotan._transforms.control.call import Call
from cotan._transforms.engine.in_place import readers_first
from cotan._transforms.engine.views import gathered_at_source

_VIEWS = Slice, Transpose, Reshape


def prepared(body: Graph) -> Graph:
    """`body` with calls that update arrays inlined, reads of views made from the array itself, and reads first."""
    if any(_is_updating_call(node.op) or _slices_view(node, body) for node in body.nodes):
        original = body
        body = trace_closed(lambda *inputs: replay(original, inputs, _visit), body.input_types)
    return readers_first(gathered_at_source(body))


def _is_updating_call(op: object) -> bool:
    return isinstance(op, Call) and bool(op.in_place)


def _slices_view(node: Node, body: Graph) -> bool:
    view = body.producers.get(node.inputs[0]) if isinstance(node.op, Slice) else None
    return view is not None and isinstance(view.op, _VIEWS) and not view.outputs[0].type.is_small


def _visit(op: Primitive, inputs: list[Tensor], _: Node) -> Sequence[Tensor]:
    if isinstance(op, Call) and op.in_place:
        return replay(op.body, inputs, _visit)
    return [_sliced_at_source(op, *inputs)] if isinstance(op, Slice) else apply(op, inputs)


def _sliced_at_source(op: Slice, x: Tensor) -> Tensor:
    """`A[i][j]` as `A[i, j]`, whose cotangent is one element and not a row."""
    axes, position = new_axes(op.shape)
    index, source = op.source_index(position, shape_of(x)), x
    while (view := source._data.node) and isinstance(view.op, _VIEWS) and not type_of(source).is_small:
        index, source = view.op.source_index(tuple(index), view.inputs[0].shape), Tensor(view.inputs[0])
    window = None if source is x else _as_window(index, axes)
    if window is None:
        return op(x)
    starts, steps, along = window
    taken = [axis for axis in along if axis is not None]
    direct = Slice(starts, steps, tuple(1 if axis is None else extent(axis) for axis in along))
    # `x[j:m][-1]` is in range because `j < m`. As `x[m - 1]` it could be moved out of a loop that takes no steps.
    if any(symbol.below is not None for symbol in op.symbols - direct.symbols):
        return op(x)
    return reshape(transpose(reshape(direct(source), map(extent, taken)), map(taken.index, axes)), op.shape)


def _as_window(
    index: Sequence[Size], axes: Sequence[Symbol]
) -> tuple[Shape, tuple[int, ...], list[Symbol | None]] | None:
    """For each coordinate its start, its step and the axis that it moves with, if each axis moves exactly one."""
    starts, steps, along = [], [], list[Symbol | None]()
    for coordinate in index:
        axis = next((axis for axis in axes if axis in sizes.symbols_of(coordinate)), None)
        step, start = (1, coordinate) if axis is None else sizes.split(coordinate, axis)
        if not isinstance(step, int) or not sizes.symbols_of(start).isdisjoint(axes):
            return None
        starts.append(start)
        steps.append(step)
        along.append(axis)
    is_window = sorted(axis for axis in along if axis is not None) == sorted(axes)
    return (tuple(starts), tuple(steps), along) if is_window else None
