"""How dependences pass through the ops that hold no graphs.

Both sides of a branch on data are followed, so this may run what the program never would. Hence checks are left out,
and windows become gathers and scatters, which cannot leave their tensors.
"""

from collections.abc import Sequence
from typing import Any

from cotan._array.searching import nonzero
from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.graph import Node, TensorType
from cotan._ir.sizes import Shape, Size
from cotan._linalg.fourier import Fourier
from cotan._linalg.matrix_op import MatrixOp
from cotan._ops.checks import Assert, CheckSize, Expect, Measure, conform, measure, require_size
from cotan._ops.contraction import Contract
from cotan._ops.creation import Empty, Iota, SizeValue, iota, size_value
from cotan._ops.cumulative import Cumulative, Recurrence
from cotan._ops.elementwise import Cast, Elementwise, elementwise, where
from cotan._ops.indexing import Gather, Scatter, WrapIndex
from cotan._ops.movement import (
    Broadcast,
    Concat,
    Identity,
    Pad,
    Reshape,
    Slice,
    Transpose,
    broadcast_to,
    concat,
    replaced,
    reshape,
    transpose,
    zeros,
)
from cotan._ops.reduction import Reduce, reduce
from cotan._ops.updating import UpdateSlice
from cotan._ops.windows import Affine, OverlapAdd
from cotan._scipy.sparsity.dependences import nothing
from cotan._scipy.sparsity.flow import Abstract, Flow, Nodes, all_to_all, evaluated, is_followed, on_followed, rule

Results = Sequence[Abstract]
_MOST_TERMS = 1 << 20  # of a product with a constant that is not sparse, for which its zeros are still looked at


def _shape(flow: Flow, node: Node) -> Shape:
    return flow.shape(node.outputs[0].shape)


@rule.register(Identity)
@rule.register(Assert)
def _same(op: Primitive, flow: Flow, node: Node, x: Abstract, *_: Abstract) -> Results:
    return [x]


@rule.register
def _expect(op: Expect, flow: Flow, node: Node, x: Abstract) -> Results:
    # A derivative runs a loop again, and this is how it says that the two runs take as many steps.
    for a, b in zip(node.inputs[0].shape, op.shape):
        for symbol, size in ((sizes.as_symbol(a), flow.size(b)), (sizes.as_symbol(b), flow.size(a))):
            if symbol is not None and size is not None:
                flow.bindings.setdefault(symbol, size)
    return [flow.respelled(x, op.shape)]


@rule.register(SizeValue)
@rule.register(Iota)
@rule.register(CheckSize)
def _of_sizes(op: Primitive, flow: Flow, node: Node) -> Results:
    return evaluated(op, flow, []) or [None] * len(node.outputs)


@rule.register
def _empty(op: Empty, flow: Flow, node: Node) -> Results:
    return [zeros(op.type.with_shape(_shape(flow, node))) if flow.is_known(op.type.shape) else None]


@rule.register
def _measure(op: Measure, flow: Flow, node: Node, count: Abstract) -> Results:
    below = None if op.below is None else flow.size(op.below)
    symbol = sizes.as_symbol(node.outputs[0].shape[0])
    if isinstance(count, Tensor) and symbol is not None and (op.below is None or below is not None):
        if below is not None:
            require_size(below - 1, "a step of a loop that takes none")
            count = elementwise("minimum", count, size_value(below - 1))
        flow.bindings[symbol] = measure(elementwise("maximum", count, 0), below)
        return [zeros(node.outputs[0].type.with_shape(_shape(flow, node)))]
    return [None]


@rule.register
def _wrap_index(op: WrapIndex, flow: Flow, node: Node, index: Abstract) -> Results:
    size = flow.size(op.size)
    if not isinstance(index, Tensor) or size is None:
        return [None]
    return [where(index < 0, index + size_value(size), index)]


@on_followed(Cast)
def _cast(op: Cast, flow: Flow, node: Node, x: Nodes) -> Results:
    return [x]


@on_followed(Elementwise)
def _elementwise(op: Elementwise, flow: Flow, node: Node, *inputs: Abstract) -> Results:
    parts, first = [x.nodes for x in inputs if isinstance(x, Nodes)], inputs[0]
    if op.function == "where" and isinstance(first, Tensor):
        parts = [where(first, flow.nodes(inputs[1], ()), flow.nodes(inputs[2], ()))]
    elif op.function in ("multiply", "masked_multiply"):
        parts = [where(factor == 0, 0, parts[0]) for factor in inputs if isinstance(factor, Tensor)] or parts
    return [flow.union(parts, node.outputs[0].shape)]


@on_followed(Broadcast)
def _broadcast(op: Broadcast, flow: Flow, node: Node, x: Nodes) -> Results:
    return [flow.union([x.nodes], op.shape)]


@on_followed(Transpose)
def _transpose(op: Transpose, flow: Flow, node: Node, x: Nodes) -> Results:
    return [Nodes(op(x.nodes))]


@rule.register
def _reshape(op: Reshape, flow: Flow, node: Node, x: Abstract) -> Results:
    old, new, given = node.inputs[0].shape, _shape(flow, node), x.nodes if isinstance(x, Nodes) else x
    if given is not None and flow.is_known(old + op.shape):
        for excess in (type_of(given).size - sizes.product(new), sizes.product(new) - type_of(given).size):
            require_size(excess, "a reshape that does not fit")
        return [Nodes(reshape(given, new)) if isinstance(x, Nodes) else reshape(given, new)]
    if not isinstance(x, Nodes):
        return [None]
    # The axes that both shapes begin and end with stay apart.
    a, b = ([size for size in shape if size != 1] for shape in (old, op.shape))
    shortest = min(len(a), len(b))
    head = next((at for at in range(shortest) if a[at] != b[at]), shortest)
    tail = next((at for at in range(shortest - head) if a[-1 - at] != b[-1 - at]), shortest - head)
    merged = flow.dependences.union_over(reshape(x.nodes, flow.shape(tuple(a))), range(head, len(a) - tail))
    kept = flow.shape((*b[:head], *[1] * (len(b) - head - tail), *b[len(b) - tail :]))
    return [Nodes(reshape(broadcast_to(reshape(merged, kept), flow.shape(tuple(b))), new))]


@on_followed(Concat)
def _concat(op: Concat, flow: Flow, node: Node, *inputs: Abstract) -> Results:
    parts, shape = [flow.nodes(x, value.shape) for x, value in zip(inputs, node.inputs)], node.outputs[0].shape
    if flow.is_known(tuple(x.shape[op.axis] for x in node.inputs)):
        return [Nodes(conform(concat(parts, op.axis), flow.shape(shape), "concat"))]
    return [flow.union([flow.dependences.union_over(x, [op.axis]) for x in parts], shape)]


@on_followed(Reduce)
def _reduce(op: Reduce, flow: Flow, node: Node, x: Nodes) -> Results:
    return [Nodes(reshape(flow.dependences.union_over(x.nodes, op.axes), _shape(flow, node)))]


@on_followed(Cumulative, Recurrence)
def _running(op: Any, flow: Flow, node: Node, *inputs: Abstract) -> Results:
    x = flow.union([x.nodes for x in inputs if isinstance(x, Nodes)], node.outputs[0].shape)
    return [Nodes(flow.dependences.running_union(x.nodes, op.axis))]


@rule.register
def _fourier(op: Fourier, flow: Flow, node: Node, x: Abstract) -> Results:
    if not isinstance(x, Nodes):
        return [None]
    return [flow.union([flow.dependences.union_over(x.nodes, [op.axis])], node.outputs[0].shape)]


@rule.register
def _matrices(op: MatrixOp, flow: Flow, node: Node, *inputs: Abstract) -> Results:
    stack = node.inputs[0].shape[:-2]
    values = [*node.outputs, *(value for value, x in zip(node.inputs, inputs) if isinstance(x, Nodes))]
    return all_to_all(flow, node, inputs, len(stack) if all(x.shape[: len(stack)] == stack for x in values) else 0)


@on_followed(Contract)
def _contract(op: Contract, flow: Flow, node: Node, a: Abstract, b: Abstract) -> Results:
    sides = (a, op.left, b, op.right), (b, op.right, a, op.left)
    parts = [_product(flow, op.result, x.nodes, *rest) for x, *rest in sides if isinstance(x, Nodes)]  # type: ignore[arg-type]
    return [flow.union(parts, node.outputs[0].shape)]


def _product(
    flow: Flow, result: Sequence[int], x: Tensor, own: Sequence[int], factor: Abstract, other: Sequence[int]
) -> Tensor:
    """As stacks of matrices, `factor[s, i, k]` takes row `x[s, k]` to row `[s, i]` of the result."""
    lengths = dict.fromkeys(other, 1) | dict(zip(other, shape_of(factor)) if isinstance(factor, Tensor) else ())
    lengths |= zip(own, shape_of(x))
    shared = [label for label in own if label in other and label in result]
    summed = [label for label in own if label in other and label not in result]
    rows, columns = [label for label in other if label not in own], [label for label in own if label not in other]

    def as_matrices(tensor: Tensor, labels: Sequence[int], *groups: list[int]) -> Tensor:
        tensor = transpose(tensor, [labels.index(label) for group in groups for label in group])
        return reshape(tensor, [sizes.product(lengths[label] for label in group) for group in groups])

    x = as_matrices(x, own, shared, summed, columns)
    if not isinstance(factor, Tensor):
        out = flow.dependences.union_over(x, [1])
    else:
        mask = as_matrices(factor != 0, other, shared, rows, summed)
        count, width = reduce("add", mask.astype(int)), shape_of(x)[2]
        is_sparse = (4 * count <= size_value(type_of(mask).size)) | (count * size_value(width) <= _MOST_TERMS)
        out = flow.dependences.union_over(where(is_sparse, 0, x), [1])
        s, i, k = nonzero(mask & is_sparse)
        out = flow.dependences.union_at(
            broadcast_to(out, (*shape_of(mask)[:2], width)), Gather(0)(x, s, k), 0, [s, i], False
        )
    order = shared + rows + columns
    return transpose(reshape(out, [lengths[label] for label in order]), map(order.index, result))


def _usable(flow: Flow, lengths: Shape, indices: Sequence[Abstract]) -> list[Tensor | None]:
    return [x if isinstance(x, Tensor) and flow.is_known((size,)) else None for x, size in zip(indices, lengths)]


def _read(flow: Flow, node: Node, x: Abstract, axis: int, given: Sequence[Abstract]) -> Abstract:
    """`Gather`. An index that is not known may read any element along its axis."""
    indices, shape = _usable(flow, node.inputs[0].shape[axis:], given), _shape(flow, node)
    if not indices or x is None:
        return x
    if not isinstance(x, Nodes):
        result = evaluated(Gather(axis), flow, [x, *indices]) if flow.is_known(node.outputs[0].shape) else None
        return broadcast_to(result[0], shape) if result and isinstance(result[0], Tensor) else None
    rank = len(shape) - x.nodes.ndim + len(indices)
    merged = flow.dependences.union_over(x.nodes, [axis + at for at, index in enumerate(indices) if index is None])
    read = Gather(axis)(merged, *[nothing((1,) * rank) if index is None else index for index in indices])
    return Nodes(broadcast_to(read, shape))


def _written(flow: Flow, op: Scatter, whole: TensorType, part: Shape, inputs: Sequence[Abstract]) -> Abstract:
    """`Scatter`. An index that is not known may write to any element along its axis, and so replaces none."""
    (x, values, *given), axis = inputs, op.axis
    indices = _usable(flow, whole.shape[axis:], given)
    if not indices:
        return flow.union([flow.nodes(x, ()), flow.nodes(values, ())], ()) if op.combiner else values
    picked = flow.shape(part)[axis : len(part) - whole.rank + axis + len(indices)]
    places = [nothing(picked) if index is None else broadcast_to(index, picked) for index in indices]
    unknown = [axis + at for at, index in enumerate(indices) if index is None]
    if not is_followed(inputs):
        return None if unknown else (evaluated(op, flow, [x, values, *places]) or [None])[0]
    old, new = flow.nodes(x, whole.shape), flow.nodes(values, part)
    if op.combiner is None and not unknown and (whole.is_small or not flow.is_uncertain):
        return Nodes(op(old, new, *places))
    if not isinstance(values, Nodes):
        return x
    unique = set(picked) <= {1} or (op.unique and not unknown)
    narrow = tuple(1 if at in unknown else size for at, size in enumerate(shape_of(old)))
    if narrow == shape_of(old):
        return Nodes(flow.dependences.union_at(old, new, axis, places, unique))
    return flow.union([old, flow.dependences.union_at(nothing(narrow), new, axis, places, unique)], whole.shape)


@rule.register
def _gather(op: Gather, flow: Flow, node: Node, x: Abstract, *indices: Abstract) -> Results:
    return [_read(flow, node, x, op.axis, indices)]


@rule.register
def _scatter(op: Scatter, flow: Flow, node: Node, *inputs: Abstract) -> Results:
    return [_written(flow, op, node.inputs[0].type, node.inputs[1].shape, inputs)]


def _positions(flow: Flow, op: Any, view: Shape) -> list[Abstract]:
    """For each axis of a tensor, the index of each element of a window or an affine view of it."""
    is_affine = isinstance(op, Affine | OverlapAdd)
    rows = op.steps if is_affine else [replaced((0,) * len(view), at, step) for at, step in enumerate(op.steps)]

    def along(start: Size, row: Sequence[int]) -> Abstract:
        moving = [axis for axis, step in enumerate(row) if step]
        if not flow.is_known((start, *(view[axis] for axis in moving))):
            return None
        ones, counts = (1,) * len(view), flow.shape(view)
        moves = [reshape(iota(counts[axis]) * row[axis], replaced(ones, axis, counts[axis])) for axis in moving]
        return sum(moves, reshape(size_value(flow.shape((start,))[0]), ones))

    return [along(start, row) for start, row in zip(op.starts, rows)]


def _moved(op: Primitive, node: Node, x: Abstract) -> Results | None:
    """The op itself serves where every size is a number, as it was checked to be in range."""
    if node.symbols or x is None:
        return None
    return [Nodes(op(x.nodes))] if isinstance(x, Nodes) else apply(op, [x])


@rule.register(Slice)
@rule.register(Affine)
def _view(op: Any, flow: Flow, node: Node, x: Abstract) -> Results:
    return _moved(op, node, x) or [_read(flow, node, x, 0, _positions(flow, op, op.shape))]


@rule.register(Pad)
@rule.register(OverlapAdd)
def _placed(op: Any, flow: Flow, node: Node, x: Abstract) -> Results:
    whole, part, is_pad = node.outputs[0].type, node.inputs[0].shape, isinstance(op, Pad)
    if is_pad and (moved := _moved(op, node, x)):
        return moved
    blank = zeros(whole.with_shape(_shape(flow, node))) if flow.is_known(whole.shape) else None
    scatter = Scatter(0, None, unique=True) if is_pad else Scatter(0, "add")
    return [_written(flow, scatter, whole, part, [blank, x, *_positions(flow, op, part)])]


@rule.register
def _update_slice(op: UpdateSlice, flow: Flow, node: Node, x: Abstract, values: Abstract) -> Results:
    whole, part = node.inputs[0].type, node.inputs[1].shape
    if not node.symbols and is_followed([x, values]):
        old, new = flow.nodes(x, whole.shape), flow.nodes(values, part)
        if op.combiner or (flow.is_uncertain and not whole.is_small):
            new = flow.dependences.union(op.reader(node.inputs[1].type)(old), new)
        return [Nodes(op.overwriting()(old, new))]
    return [_written(flow, Scatter(0, op.combiner, True), whole, part, [x, values, *_positions(flow, op, part)])]
