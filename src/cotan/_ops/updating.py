"""Changing a window of a tensor. Compiled code does so in place if nothing reads the old tensor afterwards."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.tensor import Tensor, type_of
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size, is_static
from cotan._ops.elementwise import cast
from cotan._ops.movement import Slice, check_window, numpy_window, or_zeros, with_lanes, zeros
from cotan._statements.tree import Buffer, Statement, define, new_axes
from cotan._support.late_methods import implements


class Update(Primitive):
    """`x` with `values` written to, or combined into, some of its elements. Any further inputs are indices."""

    combiner: str | None

    fills = True

    @property
    def in_place(self) -> dict[int, int]:
        return {0: 0}

    @property
    def masks(self) -> bool:
        return self.combiner not in ("add", "multiply")

    def reader(self, values: TensorType) -> Primitive:
        """The op that reads those elements, from `x` and the indices."""
        raise NotImplementedError

    def overwriting(self) -> "Update":
        """The op that writes to the same elements, with no combiner."""
        return dataclasses.replace(self, combiner=None)


@define_op
class UpdateSlice(Update):
    """`x[starts + steps * i] = values[i]`, or `+=` if `combiner` is "add". The caller has made sure of the range."""

    starts: Shape
    steps: tuple[int, ...]
    combiner: str | None = None

    def infer(self, x: TensorType, values: TensorType) -> TensorType:
        if x.dtype != values.dtype:
            raise DTypeError(f"{self.name}: {x} cannot hold {values}")
        check_window(self.name, self.starts, self.steps, values.shape, x.shape)
        return x

    def reference(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        out, window = x.copy(), numpy_window(self.starts, self.steps, values.shape)
        out[window] = values if self.combiner is None else x[window] + values
        return out

    @property
    def is_addressed(self) -> bool:
        return not is_static(self.starts)

    def reader(self, values: TensorType) -> Slice:
        return Slice(self.starts, self.steps, values.shape)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False, False], False

    def jvp(self, at: Site, dx: Maybe, dv: Maybe) -> Sequence[Maybe]:
        return [dx if dv is None and self.combiner else self(*map(or_zeros, (dx, dv), at.inputs))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        values = type_of(at.inputs[1])
        picked = self.reader(values)(grad) if at.wanted[1] else None
        return [grad if self.combiner or not at.wanted[0] else self(grad, zeros(values)), picked]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [UpdateSlice((0, *self.starts), (1, *self.steps), self.combiner)(*with_lanes(inputs, batched, size))]

    def lower(self, outputs: Sequence[Buffer], x: Buffer, values: Buffer) -> Lowered:
        (out,) = outputs
        axes, index = new_axes(values.shape)
        target = out[self.reader(values.type).source_index(index, x.shape)]
        return [define(out, lambda index: x[index]), Statement(axes, target, values[index], self.combiner, True)]


@implements(Slice, "add_cotangent")
def _add_to_window(op: Slice, at: Site, grad: Tensor, total: Tensor) -> Tensor:
    return UpdateSlice(op.starts, op.steps, "add")(total, cast(grad, total.dtype))
