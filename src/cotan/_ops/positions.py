"""The positions at which a mask holds."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Primitive
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.checks import measure
from cotan._ops.creation import iota
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast, where
from cotan._ops.indexing import Scatter
from cotan._ops.movement import full
from cotan._ops.reduction import reduce
from cotan._statements.tree import Buffer, Routine


@define_op
class Positions(Primitive):
    """Those of the true elements of a vector, of which there are exactly `count`."""

    count: Size

    differentiable = False

    def infer(self, mask: TensorType) -> TensorType:
        return TensorType((self.count,), INT64)

    def reference(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask).astype(INT64, copy=False)

    def expand_portable(self, mask: Tensor) -> Sequence[Tensor]:
        return [first_positions(mask, self.count)]

    def expand_standalone(self, mask: Tensor) -> None:
        return None

    def lower(self, outputs: Sequence[Buffer], mask: Buffer) -> Lowered:
        return [Routine("positions", [mask], [*outputs], (mask.size, self.count), 1, sizes.ceildiv(mask.size, 8))]


def count_true(mask: Tensor) -> Tensor:
    return reduce("add", cast(mask, INT64))


def positions(mask: Tensor) -> Tensor:
    return Positions(measure(count_true(mask), below=shape_of(mask)[0] + 1))(mask)


def first_positions(mask: Tensor, count: Size) -> Tensor:
    """Cut short, or padded with zeros. A scatter drops what is out of range: the false elements are sent to -1."""
    places = where(mask, Cumulative("add", 0)(cast(mask, INT64)) - 1, -1)
    return Scatter(0, None)(full((count,), 0, INT64), iota(shape_of(mask)[0]), places)
