"""Computing on all elements under a mask, where the program first picks some out.

    z[m] = z[m] ** 2 + c[m]    becomes    z = where(m, z ** 2 + c, z)
    x[m].sum()                 becomes    where(m, x, 0).sum()

A pass over whole vectors fuses with the one that makes the mask. Picking needs the positions, and a gather per operand.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import replay, trace_closed
from cotan._ir.dtypes import HALVES, identity
from cotan._ir.graph import Graph, Node, Value
from cotan._ir.sizes import Shape
from cotan._ops.creation import constant, iota
from cotan._ops.elementwise import Cast, Elementwise, elementwise, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import Broadcast
from cotan._ops.positions import Positions
from cotan._ops.reduction import Reduce


class _Picked(NamedTuple):
    """A vector that is `dense[mask]`. With no mask, it is one value throughout."""

    dense: Tensor
    mask: Value | None


def compute_under_masks(graph: Graph) -> Graph:
    """`graph` itself if it picks nothing. What is still needed in its picked form stays."""
    if not any(isinstance(node.op, Positions) for node in graph.walk()):
        return graph
    return trace_closed(lambda *inputs: replay(graph, inputs, _Densifier().visit), graph.input_types)


class _Densifier:
    def __init__(self) -> None:
        self.picked: dict[Value, _Picked] = {}
        self.positions: set[Value] = set()

    def visit(self, op: Primitive, inputs: list[Tensor], node: Node) -> Sequence[Tensor]:
        if op.graphs:
            return apply(op.map_graphs(compute_under_masks), inputs)
        if (result := self._without_picking(op, inputs)) is not None:
            return [result]
        results = apply(op, inputs)
        if len(results) == 1 and results[0].ndim == 1 and (picked := self._as_picked(op, inputs)) is not None:
            self.picked[results[0]._data] = picked
            self.positions.update([results[0]._data] if isinstance(op, Positions) else [])
        return results

    def _operand(self, x: Tensor) -> _Picked | None:
        return _Picked(x, None) if shape_of(x) in ((), (1,)) else self.picked.get(x._data)

    def _mask_behind(self, index: Tensor, shape: Shape) -> Value | None:
        """The mask whose positions `index` holds, if it has this shape."""
        mask = self.picked[index._data].mask if index._data in self.positions else None
        return mask if mask is not None and mask.shape == shape else None

    def _as_picked(self, op: Primitive, inputs: list[Tensor]) -> _Picked | None:
        if isinstance(op, Positions):
            return _Picked(iota(shape_of(inputs[0])[0]), inputs[0]._data)
        if isinstance(op, Gather):
            mask = self._mask_behind(inputs[-1], shape_of(inputs[0]))
            return None if mask is None else _Picked(inputs[0], mask)
        if isinstance(op, Broadcast):
            return self._operand(inputs[0])
        operands = [x for x in map(self._operand, inputs) if x is not None]
        masks = {x.mask for x in operands} - {None}
        if not isinstance(op, (Elementwise, Cast)) or len(operands) < len(inputs) or len(masks) > 1:
            return None
        return _Picked(op(*(x.dense for x in operands)), next(iter(masks), None))

    def _without_picking(self, op: Primitive, inputs: list[Tensor]) -> Tensor | None:
        if isinstance(op, Reduce) and (terms := self.picked.get(inputs[0]._data)) and terms.mask is not None:
            dtype = inputs[0].dtype
            return op(where(Tensor(terms.mask), terms.dense, constant(identity(op.combiner, dtype), dtype)))
        if isinstance(op, Scatter) and not (op.combiner and inputs[0].dtype in HALVES):
            x, values = inputs[0], self.picked.get(inputs[1]._data)
            mask = self._mask_behind(inputs[-1], shape_of(x))
            if mask is not None and values is not None and values.mask in (None, mask):
                new = values.dense if op.combiner is None else elementwise(op.combiner, x, values.dense)
                return where(Tensor(mask), new, x)
        return None
