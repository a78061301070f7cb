"""A list of tensors of one shape as a dense buffer, so that loops can carry it and write it in place."""

from __future__ import annotations

from dataclasses import dataclass

from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import DType
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import conform
from cotan._ops.indexing import Gather, checked_index, scatter
from cotan._ops.movement import concat, full, insert_axes


@dataclass(frozen=True, eq=False)
class TensorList:
    """Elements lie along axis 0 of `buffer`, as zeros until they are written.

    Until the first element shows their shape, the list is not `shaped`, and its buffer is `[length, 0]`.
    """

    buffer: Tensor
    shaped: bool = True

    @staticmethod
    def reserve(length: Size, dtype: DType, element: Shape | None = None) -> TensorList:
        return TensorList(full((length, *((0,) if element is None else element)), 0, dtype), element is not None)

    @property
    def length(self) -> Size:
        return shape_of(self.buffer)[0]

    @property
    def element(self) -> Shape:
        return shape_of(self.stacked())[1:]

    def with_element(self, element: Shape) -> TensorList:
        """This list, with elements of that shape if it has none yet."""
        return self if self.shaped else self.reserve(self.length, self.buffer.dtype, element)

    def stacked(self) -> Tensor:
        if not self.shaped:
            raise UnsupportedError("a list is read before anything shows the shape of its elements")
        return self.buffer

    def read(self, index: Tensor) -> Tensor:
        """The elements at an integer tensor of any shape. Negative indices count from the end."""
        return Gather(0)(self.stacked(), checked_index(index, self.length, 0))

    def write(self, index: Tensor, values: Tensor) -> TensorList:
        buffer = self.with_element(shape_of(values)[index.ndim :]).buffer
        values = conform(values, shape_of(index) + shape_of(buffer)[1:], "the elements of a list")
        return TensorList(scatter(buffer, values, [checked_index(index, self.length, 0)], None))

    def append(self, value: Tensor) -> TensorList:
        return TensorList(concat([self.with_element(shape_of(value)).buffer, insert_axes(value, [0])], 0))
