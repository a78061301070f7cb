"""A graph with a node for each element that combines others, and an edge to each element that it depends on.

A tensor is an int64 tensor of its elements' nodes, with 0 for an element that depends on nothing. Moving elements
makes no node. So the graph is no larger than the work of the program, where sets of inputs could be far larger:

    x = [1, 2, 3]        y = x[1:] + x[:-1] = [4, 5]        edges: 4-2, 4-1, 5-3, 5-2
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cotan._array.arguments import flattened
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64
from cotan._ir.sizes import Shape
from cotan._ops.checks import broadcast_shapes
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, full, reshape
from cotan._ops.reduction import reduce


def nothing(shape: Shape) -> Tensor:
    return full(shape, 0, INT64)


def _numbered(chosen: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers that go on from `last` where `chosen` holds, and 0 elsewhere; and the new last."""
    ones = cast(chosen, INT64)
    ranks = reshape(Cumulative("add", 0)(flattened(ones)), shape_of(ones)) if set(shape_of(ones)) - {1} else ones
    return where(chosen, last + ranks, 0), last + reduce("add", ones)


class Dependences:
    def __init__(self, last_node: Tensor) -> None:
        self.last_node = last_node

    def _add_edges(self, heads: Tensor, tails: Tensor, chosen: Tensor) -> None:
        raise NotImplementedError

    def new_nodes(self, chosen: Tensor) -> Tensor:
        nodes, self.last_node = _numbered(chosen, self.last_node)
        return nodes

    def link(self, heads: Tensor, tails: Tensor) -> None:
        """Make each of `heads` depend on the `tails` that it broadcasts against."""
        shape = broadcast_shapes([shape_of(heads), shape_of(tails)], "link")
        heads, tails = broadcast_to(heads, shape), broadcast_to(tails, shape)
        self._add_edges(heads, tails, (heads != 0) & (tails != 0))

    def union(self, a: Tensor, b: Tensor) -> Tensor:
        new = self.new_nodes((a != 0) & (b != 0) & (a != b))
        self.link(new, a)
        self.link(new, b)
        return elementwise("maximum", new, elementwise("maximum", a, b))

    def union_over(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        """It keeps the axes, with length 1."""
        if not (axes := [axis for axis in axes if shape_of(x)[axis] != 1]):
            return x
        last = elementwise("maximum", reduce("maximum", x, axes, keepdims=True), 0)
        new = self.new_nodes(reduce("maximum", (x != 0) & (x != last), axes, keepdims=True))
        self.link(new, x)
        return elementwise("maximum", new, last)

    def running_union(self, x: Tensor, axis: int) -> Tensor:
        new = self.new_nodes(Cumulative("add", axis)(cast(x != 0, INT64)) != 0)
        self.link(new, x)
        self.link(new, shifted(new, axis, 0))
        return new

    def union_at(self, x: Tensor, values: Tensor, axis: int, indices: Sequence[Tensor], unique: bool) -> Tensor:
        """What `Scatter` with a combiner does."""
        read, write = Gather(axis), Scatter(axis, None)
        old = read(x, *indices)
        if unique:
            return write(x, self.union(old, values), *indices)
        # Of the new nodes for one element the greatest, which is above any old one, stands for them all.
        x = Scatter(axis, "maximum")(x, self.new_nodes(values != 0), *indices)
        owners = where(values != 0, read(x, *indices), 0)
        self.link(owners, old)
        self.link(owners, values)
        return x


class Listed(Dependences):
    """For ops that run at once."""

    def __init__(self) -> None:
        super().__init__(Tensor(np.array(0, INT64)))
        self.heads, self.tails = [np.empty(0, INT64)], [np.empty(0, INT64)]

    def _add_edges(self, heads: Tensor, tails: Tensor, chosen: Tensor) -> None:
        self.heads.append(heads._data[chosen._data])
        self.tails.append(tails._data[chosen._data])


class Logged(Dependences):
    """For a loop that is being traced. The edges that its arrays have no room for are only counted."""

    def __init__(self, state: Sequence[Tensor]) -> None:
        self.state = list(state)

    @property
    def state(self) -> list[Tensor]:
        return [self.last_node, self.count, self.heads, self.tails]

    @state.setter
    def state(self, state: list[Tensor]) -> None:
        self.last_node, self.count, self.heads, self.tails = state

    def _add_edges(self, heads: Tensor, tails: Tensor, chosen: Tensor) -> None:
        numbers, self.count = _numbered(chosen, self.count)
        self.heads, self.tails = (
            Scatter(0, None)(log, ends, numbers - 1) for log, ends in ((self.heads, heads), (self.tails, tails))
        )
