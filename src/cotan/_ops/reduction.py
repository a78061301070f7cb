"""Reductions, and running ones."""

from collections.abc import Iterable, Sequence

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, arithmetic_dtype, identity
from cotan._ir.errors import AxisError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.creation import iota, size_value
from cotan._ops.movement import (
    Concat,
    StopGradient,
    broadcast_to,
    flip,
    full,
    insert_axes,
    replaced,
    reshape,
    slice_axis,
    transpose,
    with_lanes,
)
from cotan._statements.tree import Apply, Buffer, Expr, Statement, define, fold, new_axes


def _check_axes(name: str, axes: Sequence[int], x: TensorType) -> None:
    if sorted(set(axes)) != list(axes) or any(not 0 <= axis < x.rank for axis in axes):
        raise AxisError(f"{name}: {x} has no axes {axes}")


def _conj(x: Tensor) -> Tensor:
    from cotan._ops.functions import conj

    return conj(x) if x.dtype.kind == "c" else x


@define_op
class Reduce(Primitive):
    """Folds sorted `axes` by `add`, `multiply`, `maximum` or `minimum`, from the combiner's identity."""

    combiner: str
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        _check_axes("reduce", self.axes, x)
        return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in self.axes)

    def reference(self, x: np.ndarray) -> np.ndarray:
        start, dtype = identity(self.combiner, x.dtype), arithmetic_dtype(x.dtype)
        return np.asarray(getattr(np, self.combiner).reduce(x, self.axes, dtype, initial=start), x.dtype)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [self.combiner != "add"], False

    def _shares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Which elements give the extreme, and how many of them do."""
        from cotan._ops.elementwise import cast

        # Taken afresh, so that `==` compares two uses of one computation of x.
        x = StopGradient()(x)
        hits = x == insert_axes(self(x), self.axes)
        return hits, reduce("add", cast(hits, arithmetic_dtype(x.dtype)), self.axes)

    def _others(self, x: Tensor) -> Tensor:
        """The product of all the other elements, with no division, so that zeros do no harm."""
        order = [*(axis for axis in range(x.ndim) if axis not in self.axes), *self.axes]
        moved, last = transpose(x, order), x.ndim - len(self.axes)
        rows = reshape(moved, (*shape_of(moved)[:last], sizes.product(shape_of(moved)[last:])))
        before = shifted(Cumulative("multiply", last)(rows), last, 1)
        after = flip(shifted(Cumulative("multiply", last)(flip(rows, last)), last, 1), last)
        return transpose(reshape(before * after, shape_of(moved)), map(order.index, range(x.ndim)))

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        from cotan._ops.elementwise import cast, where

        if self.combiner == "add":
            return [self(tangent)]
        if self.combiner == "multiply":
            return [reduce("add", tangent * self._others(at.inputs[0]), self.axes)]
        hits, count = self._shares(at.inputs[0])
        return [cast(reduce("add", where(hits, cast(tangent, count.dtype), 0), self.axes) / count, tangent.dtype)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        from cotan._ops.elementwise import cast, where

        (x,) = at.inputs
        if self.combiner == "add":
            return [broadcast_to(insert_axes(grad, self.axes), shape_of(x))]
        if self.combiner == "multiply":
            return [insert_axes(grad, self.axes) * _conj(self._others(x))]
        hits, count = self._shares(x)
        return [where(hits, insert_axes(cast(grad / count, x.dtype), self.axes), 0)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Reduce(self.combiner, tuple(axis + 1 for axis in self.axes))(*inputs)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        def element(index: Shape, position: Shape) -> Expr:
            kept, folded = iter(index), iter(position)
            return x[[next(folded if axis in self.axes else kept) for axis in range(len(x.shape))]]

        return [fold(outputs[0], self.combiner, [x.shape[axis] for axis in self.axes], element)]


@define_op
class ArgReduce(Primitive):
    """The position of the first `maximum` or `minimum` along an axis that is not empty, or of the first NaN."""

    combiner: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        _check_axes("arg_reduce", [self.axis], x)
        return TensorType(x.shape[: self.axis] + x.shape[self.axis + 1 :], INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray((np.argmax if self.combiner == "maximum" else np.argmin)(x, self.axis), INT64)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [ArgReduce(self.combiner, self.axis + 1)(*inputs)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        from cotan._ops.elementwise import where

        length = shape_of(x)[self.axis]
        hits = (x == reduce(self.combiner, x, [self.axis], keepdims=True)) | (x != x)
        positions = reshape(iota(length), replaced((1,) * x.ndim, self.axis, length))
        return [reduce("minimum", where(hits, positions, size_value(length)), [self.axis])]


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
        _check_axes("cumulative", [self.axis], x)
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
        return [Recurrence(self.axis).transposed(at.inputs[0], grad) * _conj(shifted(at.outputs[0], self.axis, 1))]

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
        _check_axes("recurrence", [self.axis], b)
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
        return flip(self(shifted(flip(_conj(a), self.axis), self.axis, 0), flip(grad, self.axis)), self.axis)

    def jvp(self, at: Site, da: Maybe, db: Maybe) -> Sequence[Maybe]:
        terms = [db, None if da is None else da * shifted(at.outputs[0], self.axis, 0)]
        first, *rest = [term for term in terms if term is not None]
        return [self(at.inputs[0], sum(rest, first))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        back = self.transposed(at.inputs[0], grad)
        return [back * _conj(shifted(at.outputs[0], self.axis, 0)) if at.wanted[0] else None, back]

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


def reduce(combiner: str, x: Tensor, axes: Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
    """Fold `axes`, which are not negative, or all of them. The dtype stays as it is."""
    axes = tuple(range(x.ndim) if axes is None else sorted(axes))
    if not axes:
        return x
    result = Reduce(combiner, axes)(x)
    return insert_axes(result, axes) if keepdims else result


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape` by summing."""
    wide = shape_of(x)
    if wide == shape:
        return x
    padded = (1,) * (len(wide) - len(shape)) + shape
    return reshape(reduce("add", x, [axis for axis, size in enumerate(wide) if size != padded[axis]]), shape)
