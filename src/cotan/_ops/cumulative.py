"""Running sums and products, and the linear recurrence that differentiates them."""

from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.functions import adjoint
from cotan._ops.linear import sum_of_parts
from cotan._ops.movement import Concat, flip, full, replaced, slice_axis, with_lanes
from cotan._ops.reduction import check_axes
from cotan._statements.tree import Apply, Buffer, Statement, define, new_axes


def _steps_along(shape: Shape, axis: int) -> tuple[tuple[Symbol, ...], Shape, Shape, tuple[Symbol, ...]]:
    """Axes over all elements but the first along `axis`; that element; the one before it; the ordered axis."""
    axes, before = new_axes(replaced(shape, axis, sizes.maximum(shape[axis] - 1, 0)))
    return axes, replaced(before, axis, before[axis] + 1), before, tuple(sizes.symbols_of(before[axis]) & set(axes))


@define_op
class Cumulative(Primitive):
    """Running sums or products along an axis."""

    combiner: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axes("cumulative", [self.axis], x)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return getattr(np, self.combiner).accumulate(x, self.axis, x.dtype)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [self.combiner != "add"], self.combiner != "add"

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        if self.combiner == "add":
            return [self(tangent)]
        return [Recurrence(self.axis)(at.inputs[0], tangent * shifted(at.outputs[0], self.axis, 1))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        if self.combiner == "add":
            return [flip(self(flip(grad, self.axis)), self.axis)]
        return [Recurrence(self.axis).transposed(at.inputs[0], grad) * adjoint(shifted(at.outputs[0], self.axis, 1))]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Cumulative(self.combiner, self.axis + 1)(*inputs)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        (out,) = outputs
        axes, here, before, ordered = _steps_along(x.shape, self.axis)
        return [
            define(out, lambda index: x[index]),
            Statement(axes, out[here], out[before], self.combiner, True, ordered),
        ]


@define_op
class Recurrence(Primitive):
    """`y[i] = a[i] * y[i - 1] + b[i]` along an axis, from `y[0] = b[0]`: the derivative of a running product."""

    axis: int

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        check_axes("recurrence", [self.axis], b)
        return b

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, y = np.moveaxis(a, self.axis, 0), np.moveaxis(b, self.axis, 0).copy()
        for i in range(1, len(y)):
            y[i] += a[i] * y[i - 1]
        return np.moveaxis(y, 0, self.axis)

    def runs_compiled(self, a: np.ndarray, b: np.ndarray) -> bool:
        return b.shape[self.axis] > 10_000 and b.dtype.kind != "c"

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True, False], followed[0]

    def transposed(self, a: Tensor, grad: Tensor) -> Tensor:
        return flip(self(shifted(flip(adjoint(a), self.axis), self.axis, 0), flip(grad, self.axis)), self.axis)

    def jvp(self, at: Site, da: Maybe, db: Maybe) -> Sequence[Maybe]:
        change = sum_of_parts([db, None if da is None else da * shifted(at.outputs[0], self.axis, 0)])
        return [None if change is None else self(at.inputs[0], change)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        back = self.transposed(at.inputs[0], grad)
        return [back * adjoint(shifted(at.outputs[0], self.axis, 0)) if at.wanted[0] else None, back]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Recurrence(self.axis + 1)(*with_lanes(inputs, batched, size))]

    def lower(self, outputs: Sequence[Buffer], a: Buffer, b: Buffer) -> Lowered:
        (out,) = outputs
        axes, here, before, ordered = _steps_along(b.shape, self.axis)
        carried = Apply("multiply", [a[here], out[before]], out.dtype)
        return [define(out, lambda index: b[index]), Statement(axes, out[here], carried, "add", True, ordered)]


def shifted(x: Tensor, axis: int, first: float) -> Tensor:
    """`x` moved one place up `axis`, with `first` coming in."""
    shape = shape_of(x)
    return slice_axis(Concat(axis)(full(replaced(shape, axis, 1), first, x.dtype), x), axis, 0, shape[axis])
