"""A graph with a node for each element that combines others, and an edge to each element that it depends on.

A tensor is an int64 tensor of its elements' nodes, with 0 for an element that depends on nothing. Moving elements
makes no node. So the graph is no larger than the work of the program, where sets of inputs could be far larger:

    x = [1, 2, 3]        y = x[1:] + x[:-1] = [4, 5]        edges: 4-2, 4-1, 5-3, 5-2
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cotan._array.arguments import flattened
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INT64
from cotan._ir.sizes import Shape
from cotan._ops.checks import broadcast_shapes
from cotan._ops.creation import iota, size_value
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, concat, full, reshape
from cotan._ops.reduction import reduce
from cotan._transforms.control.loop import run_loop


def nothing(shape: Shape) -> Tensor:
    return full(shape, 0, INT64)


class Dependences:
    def __init__(self, last_node: Tensor) -> None:
        self.last_node = last_node

    def _add_edges(self, heads: Tensor, tails: Tensor) -> None:
        """Those with an end that is 0 are left out."""
        raise NotImplementedError

    def new_nodes(self, chosen: Tensor) -> Tensor:
        """0 where `chosen` is false. Those numbers stay unused."""
        count, first = type_of(chosen).size, self.last_node + 1
        self.last_node = self.last_node + size_value(count)
        return where(chosen, first + reshape(iota(count), shape_of(chosen)), 0)

    def link(self, heads: Tensor, tails: Tensor) -> None:
        """Make each of `heads` depend on the `tails` that it broadcasts against."""
        shape = broadcast_shapes([shape_of(heads), shape_of(tails)], "link")
        self._add_edges(broadcast_to(heads, shape), broadcast_to(tails, shape))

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

    def _add_edges(self, heads: Tensor, tails: Tensor) -> None:
        chosen = (heads._data != 0) & (tails._data != 0)
        self.heads.append(heads._data[chosen])
        self.tails.append(tails._data[chosen])


class Logged(Dependences):
    """For a loop that is being traced. The edges that its arrays have no room for are only counted."""

    def __init__(self, state: Sequence[Tensor]) -> None:
        self._waiting: list[tuple[Tensor, Tensor]] = []  # one loop writes them all, which keeps the code short
        self.resume(state)

    def resume(self, state: Sequence[Tensor]) -> None:
        self.last_node, *self._log = state

    def state(self) -> list[Tensor]:
        """The last node, the number of edges, their heads and their tails."""
        if self._waiting:
            edges = [concat([*map(flattened, ends)], 0) for ends in zip(*self._waiting)]
            self._log, self._waiting = run_loop(_write_edge, self._log, edges, shape_of(edges[0])[0]).carries, []
        return [self.last_node, *self._log]

    def _add_edges(self, heads: Tensor, tails: Tensor) -> None:
        self._waiting.append((heads, tails))


def _write_edge(log: list[Tensor], edge: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    (count, *arrays), is_kept = log, (edge[0] != 0) & (edge[1] != 0)
    return [count + cast(is_kept, INT64), *(Scatter(0, None)(x, end, count) for x, end in zip(arrays, edge))], []
