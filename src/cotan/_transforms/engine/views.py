"""Reading a few elements of a view from the array behind it, so that neither the view nor its cotangent is made.

With `p` and `q` from data, `A[p][q]` and `A.T[q, p]` both become `A[p, q]`.
"""

from collections.abc import Sequence

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import Graph, Node, Value
from cotan._ir.sizes import Shape
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.elementwise import where
from cotan._ops.indexing import Gather
from cotan._ops.movement import Reshape, Slice, Transpose, broadcast_to, insert_axes
from cotan._ops.updating import Update


def gathered_at_source(graph: Graph) -> Graph:
    """`graph` itself if no small read goes through a view with an index from data."""
    chains, overwritten, made = {}, set[Value](), _made_anyway(graph)
    for node in graph.nodes:
        if views := _views_behind(node, graph, overwritten, made):
            chains[node] = views
        if isinstance(node.op, Update) or node.op.graphs:
            overwritten.update(node.inputs)
    if not chains:
        return graph
    applied: dict[Node, tuple[Primitive, list[Tensor]]] = {}

    def visit(op: Primitive, inputs: list[Tensor], node: Node) -> Sequence[Tensor]:
        applied[node] = op, inputs
        return [_read([applied[x] for x in (node, *chains[node])])] if node in chains else apply(op, inputs)

    return trace_closed(lambda *inputs: replay(graph, inputs, visit), graph.input_types).pruned()


def _made_anyway(graph: Graph) -> set[Value]:
    """The values that something needs whole."""
    made = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_unneeded_view = isinstance(node.op, (Transpose, Reshape)) and made.isdisjoint(node.outputs)
        made.update(node.inputs[1:] if is_unneeded_view or isinstance(node.op, (Slice, Gather)) else node.inputs)
    return made


def _views_behind(read: Node, graph: Graph, overwritten: set[Value], made: set[Value]) -> list[Node]:
    """The views that are worth seeing through, the nearest first."""
    if not isinstance(read.op, (Slice, Gather)):
        return []
    views, x, count = [], read.inputs[0], sizes.estimate(read.outputs[0].type.size)
    while not x.type.is_small and 8 * count <= sizes.estimate(x.type.size) and (view := graph.producers.get(x)):
        # A part that was taken before an update spares a copy of the whole.
        is_part = isinstance(view.op, (Slice, Gather)) and view.inputs[0] not in overwritten
        if x in made or not (is_part or isinstance(view.op, (Transpose, Reshape))):
            break
        views.append(view)
        x = view.inputs[0]
    while views and isinstance(views[-1].op, Reshape):  # which costs nothing
        views.pop()
    return views if any(isinstance(node.op, Gather) for node in (read, *views)) else []


def _read(chain: Sequence[tuple[Primitive, list[Tensor]]]) -> Tensor:
    """The result of the first of these ops, each of which reads that of the next."""
    op, (x, *indices) = chain[0]
    shape = op.result_types([type_of(x), *map(type_of, indices)])[0].shape
    index = [insert_axes(iota(size), range(1, len(shape) - axis)) for axis, size in enumerate(shape)]
    is_inside = constant(True)  # a gather reads 0 outside its axis, where the array behind a view may go on
    for depth, (view, (x, *indices)) in enumerate(chain):
        if isinstance(view, Gather):
            after = x.ndim - view.axis - len(indices)
            if depth:
                indices = [_element(i, index[: len(index) - after]) for i in indices]
            else:
                indices = [insert_axes(i, range(i.ndim, i.ndim + after)) if i.ndim else i for i in indices]
            for i, size in zip(indices, shape_of(x)[view.axis :]):
                is_inside = is_inside & (i >= 0) & (i < size_value(size))
            index = [*index[: view.axis], *indices, *index[len(index) - after :]]
        else:
            index = _source_index(view, index, shape_of(x))
    first, *others = index
    return broadcast_to(Gather(0)(x, where(is_inside, first, -1), *others), shape)


def _element(x: Tensor, index: Sequence[Tensor]) -> Tensor:
    """The elements at `index` of `x` broadcast."""
    own = [constant(0, INT64) if size == 1 else i for size, i in zip(shape_of(x), index[len(index) - x.ndim :])]
    return Gather(0)(x, *own) if own else x


def _source_index(view: Primitive, index: list[Tensor], shape: Shape) -> list[Tensor]:
    """As `View.source_index`, for indices that are tensors."""
    if isinstance(view, Transpose):
        return [index[view.order.index(axis)] for axis in range(len(shape))]
    if isinstance(view, Slice):
        return [size_value(start) + step * i for start, step, i in zip(view.starts, view.steps, index)]
    assert isinstance(view, Reshape)
    offset, found = constant(0, INT64), []
    for i, size in zip(index, view.shape):
        offset = offset * size_value(size) + i
    for length in map(size_value, shape[:0:-1]):
        found.append(offset % length)
        offset = offset // length
    return [offset, *found[::-1]]
