"""The gradient of `min` or `max`, summed over the elements that give the extreme and no others.

    sum(where(d == d.min(1), g, 0)[:, :, None] * (p[:, None] - c), 0)

has one term in each row of `d` that is not zero, unless there are ties. So with `k = d.argmin(1)` it is

    zeros.at[k].add(g * (p - c[k]))

The compiled code counts the ties, and if there are any, takes the first form, in which they share the gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from cotan._compiler.graph.algebra import made_by, operands, uniform
from cotan._core.primitive import primitive_of
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import blaming, trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, arithmetic_dtype
from cotan._ir.graph import Graph, Node, TensorType, Value
from cotan._ir.sizes import Shape
from cotan._ops.creation import Constant, constant, iota, size_value
from cotan._ops.elementwise import Cast, Elementwise, cast, where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import Broadcast, Reshape, Transpose, broadcast_to, replaced, reshape, stack, transpose, zeros
from cotan._ops.reduction import Reduce, reduce
from cotan._transforms.control.branch import run_branch
from cotan._transforms.control.call import Call

_LEAST_CHOICES, _LEAST_MASK = 16, 1 << 14  # with fewer, the dense sum is as quick
_MOST_TERMS = 100

Axes = tuple[int | None, ...]  # for each axis of a value, the axis of the summed tensor that it runs along, if any


class _Term(NamedTuple):
    """A value, as the summed tensor reads it. If it `is_sparse`, the sum is linear in it, and masks zero most of it."""

    value: Value
    axes: Axes
    is_sparse: bool


class _Unsuited(Exception):
    pass


def sum_extremes_alone(graph: Graph) -> Graph:
    """`graph` itself if it has no such sum. Otherwise the result has calls, for `simplify` to expand."""
    if not any(_is_extreme(node) for node in graph.walk()):
        return graph
    nodes = [_rewritten(node) for node in graph.nodes]
    return graph if nodes == list(graph.nodes) else Graph(graph.inputs, nodes, graph.outputs).pruned()


def _is_extreme(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Reduce) or op.combiner not in ("minimum", "maximum") or len(op.axes) != 1:
        return False
    (x,) = node.inputs
    return sizes.estimate(x.shape[op.axes[0]]) >= _LEAST_CHOICES and sizes.estimate(x.type.size) >= _LEAST_MASK


def _rewritten(node: Node) -> Node:
    op = node.op
    if op.graphs:
        inner = op.map_graphs(sum_extremes_alone)
        return node if inner.graphs == op.graphs else node.replaced(inner, node.inputs)
    if not isinstance(op, Reduce) or op.combiner != "add" or node.outputs[0].dtype not in (FLOAT32, FLOAT64):
        return node
    try:
        summand = _Summand(node.inputs[0])
    except _Unsuited:
        return node
    with blaming(node.source):
        body = trace_closed(partial(summand.total, op.axes), [value.type for value in summand.leaves])
    return node.replaced(Call(body), summand.leaves)


def _chosen_axis(condition: Value) -> int | None:
    """The axis, if `condition` is `x == x.min(axis, keepdims=True)`, or the same with `max`."""
    if made_by(Tensor(condition), Elementwise) == Elementwise("equal"):
        x, kept = operands(Tensor(condition))
        extreme = operands(kept)[0] if made_by(kept, Reshape) else kept
        if (op := made_by(extreme, Reduce)) and _is_extreme(node := extreme._data.node) and node.inputs == (x._data,):
            return op.axes[0] if shape_of(kept) == replaced(shape_of(x), op.axes[0], 1) else None
    return None


def _sparse_operands(node: Node) -> Sequence[int]:
    """The operands that make an elementwise result 0 wherever they are all 0."""
    name, numbers = node.op.name, [uniform(Tensor(x)) for x in node.inputs]
    if node.outputs[0].dtype not in FLOATS:
        raise _Unsuited
    if name in ("negative", "cast", "masked_multiply"):
        return [0]
    if name in ("add", "subtract"):
        return [0, 1]
    if name == "where":
        return [at for at in (1, 2) if numbers[at] != 0]
    finite = [at for at, number in enumerate(numbers) if number is not None and math.isfinite(number)]
    if name == "multiply" and finite:
        return [1 - finite[0]]
    raise _Unsuited


def _broadcast_axes(axes: Axes, shape: Shape) -> Axes:
    return tuple(None if size == 1 else axis for axis, size in zip(axes[len(axes) - len(shape) :], shape))


def _view_axes(node: Node, axes: Axes) -> Axes | None:
    """The axes of the operand of a view that neither splits nor joins any."""
    op, shape = node.op, node.inputs[0].shape if node.inputs else ()
    if isinstance(op, Broadcast):
        return _broadcast_axes(axes, shape)
    if isinstance(op, Transpose):
        return tuple(axes[op.order.index(axis)] for axis in range(len(shape)))
    if isinstance(op, Reshape) and [n for n in shape if n != 1] == [n for n in op.shape if n != 1]:
        remaining = (axis for axis in axes if axis is not None)
        return tuple(None if size == 1 else next(remaining) for size in shape)
    return None


class _Summand:
    """A tensor as an elementwise formula of smaller ones, so that any of its elements can be computed alone."""

    def __init__(self, value: Value) -> None:
        self.shape = value.shape
        self.terms: dict[_Term, list[_Term]] = {}  # each after its operands
        self.masks: dict[_Term, int] = {}  # each with the axis along which it chooses
        self._visits = 0
        self._visit(_Term(value, _broadcast_axes(tuple(range(len(self.shape))), self.shape), True))
        self.leaves = list(dict.fromkeys(term.value for term, inner in self.terms.items() if not inner))
        # If the sum is no larger than a tensor that has to be stored, little is to be won.
        if not self.masks or any(
            2 * sizes.estimate(x.type.size) > sizes.estimate(value.type.size) for x in self.leaves
        ):
            raise _Unsuited

    def _visit(self, term: _Term) -> _Term:
        if term not in self.terms:
            self._visits += 1
            if self._visits > _MOST_TERMS:
                raise _Unsuited
            self.terms[term] = list(map(self._visit, self._operands(term)))
        return term

    def _operands(self, term: _Term) -> list[_Term]:
        node = term.value.node
        if term in self.masks:
            return []
        if node and (axes := _view_axes(node, term.axes)) is not None:
            return [_Term(node.inputs[0], axes, term.is_sparse)]
        if node is None or not isinstance(node.op, (Elementwise, Cast)):
            if term.is_sparse:
                raise _Unsuited
            return []
        inner = [_Term(x, _broadcast_axes(term.axes, x.shape), False) for x in node.inputs]
        if not term.is_sparse:
            # A value that is computed again may round differently, and would then not equal its own maximum.
            compares = term.value.dtype == BOOL and not any(made_by(Tensor(x), Constant) for x in node.inputs)
            return [] if compares else inner
        is_masked = node.op == Elementwise("where") and uniform(Tensor(node.inputs[2])) == 0
        if is_masked and (axis := _chosen_axis(node.inputs[0])) is not None:
            mask = inner[0]._replace(is_sparse=True)
            self.masks[mask] = axis
            return [mask, *inner[1:]]
        sparse = _sparse_operands(node)
        return [x._replace(is_sparse=at in sparse) for at, x in enumerate(inner)]

    def _evaluate(self, read: Callable[[_Term], Tensor]) -> Tensor:
        """The formula, given each leaf with the rank of the whole."""
        done: dict[_Term, Tensor] = {}
        for term, inner in self.terms.items():
            node, given = term.value.node, [done[x] for x in inner]
            if node is None or not inner:
                done[term] = read(term)
            else:
                done[term] = primitive_of(node)(*given) if isinstance(node.op, (Elementwise, Cast)) else given[0]
        return done[term]

    def _aligned(self, x: Tensor, axes: Axes) -> Tensor:
        """`x` with its axes in their places among those of the whole."""
        lengths = dict(zip(axes, shape_of(x)))
        long = [axis for axis in axes if axis is not None]
        x = transpose(reshape(x, map(lengths.__getitem__, long)), map(long.index, sorted(long)))
        return reshape(x, [lengths.get(axis, 1) for axis in range(len(self.shape))]) if long else x

    def total(self, summed: tuple[int, ...], *leaves: Tensor) -> list[Tensor]:
        tensors = dict(zip(self.leaves, leaves))
        are_unique, winners = [], {}
        for mask, axis in self.masks.items():
            hits, compared = tensors[mask.value], operands(Tensor(mask.value))[0]
            # The gradient counts in floats too. A narrow integer would wrap.
            dtype = arithmetic_dtype(compared.dtype) if compared.dtype in FLOATS else INT64
            count = reduce("add", cast(hits, dtype), [axis])
            are_unique.append(reduce("minimum", count == 1))
            length = shape_of(hits)[axis]
            positions = reshape(iota(length), replaced((1,) * hits.ndim, axis, length))
            first = reduce("minimum", where(hits, positions, size_value(length)), [axis], keepdims=True)
            winners[mask] = self._aligned(first, mask.axes)

        def dense() -> list[Tensor]:
            whole = self._evaluate(lambda term: self._aligned(tensors[term.value], term.axes))
            return [reduce("add", broadcast_to(whole, self.shape), summed)]

        def sparse() -> list[Tensor]:
            first, *rest = (self._sum_of_winners(tensors, mask, index, summed) for mask, index in winners.items())
            return [sum(rest, first)]

        return run_branch(cast(reduce("minimum", stack(are_unique)), INT64), [dense, sparse])

    def _sum_of_winners(
        self, tensors: dict[Value, Tensor], mask: _Term, index: Tensor, summed: tuple[int, ...]
    ) -> Tensor:
        """The part of the sum that one mask lets through. `index` has the position of its hit in each row."""
        chosen = mask.axes[self.masks[mask]]
        assert chosen is not None

        def position(axis: int | None) -> Tensor:
            if axis is None:
                return constant(0, INT64)
            return index if axis == chosen else self._aligned(iota(self.shape[axis]), (axis,))

        def read(term: _Term) -> Tensor:
            if term in self.masks:
                return constant(term == mask)
            x = tensors[term.value]
            return Gather(0)(x, *map(position, term.axes)) if chosen in term.axes else self._aligned(x, term.axes)

        terms = broadcast_to(self._evaluate(read), replaced(self.shape, chosen, 1))
        if chosen in summed:
            return reduce("add", terms, summed)
        terms = reduce("add", terms, [axis for axis in summed if axis not in mask.axes], keepdims=True)
        kept = [axis for axis in range(len(self.shape)) if axis not in summed]
        # A scatter adds one term after another, so it takes float64 to be as accurate as a blocked sum.
        start = zeros(TensorType(tuple(self.shape[axis] for axis in kept), FLOAT64))
        return cast(scatter(start, cast(terms, FLOAT64), list(map(position, kept)), "add"), terms.dtype)
