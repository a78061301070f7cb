"""Reductions."""

from collections.abc import Iterable, Sequence

import numpy as np

from cotan._core.primitive import Lowered, Primitive
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64, arithmetic_dtype, identity
from cotan._ir.errors import AxisError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Shape, Size
from cotan._ops.movement import insert_axes, reshape
from cotan._statements.tree import Buffer, Expr, fold


def check_axes(name: str, axes: Sequence[int], x: TensorType) -> None:
    if sorted(set(axes)) != list(axes) or any(not 0 <= axis < x.rank for axis in axes):
        raise AxisError(f"{name}: {x} has no axes {axes}")


@define_op
class Reduce(Primitive):
    """Folds sorted `axes` by `add`, `multiply`, `maximum` or `minimum`, from the combiner's identity."""

    combiner: str
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        check_axes("reduce", self.axes, x)
        return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in self.axes)

    def reference(self, x: np.ndarray) -> np.ndarray:
        start, dtype = identity(self.combiner, x.dtype), arithmetic_dtype(x.dtype)
        return np.asarray(getattr(np, self.combiner).reduce(x, self.axes, dtype, initial=start), x.dtype)

    @property
    def masks(self) -> bool:
        return self.combiner in ("maximum", "minimum")

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [self.combiner != "add"], False

    # `jvp` and `vjp` are in `mutual_rules`.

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
        check_axes("arg_reduce", [self.axis], x)
        return TensorType(x.shape[: self.axis] + x.shape[self.axis + 1 :], INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray((np.argmax if self.combiner == "maximum" else np.argmin)(x, self.axis), INT64)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [ArgReduce(self.combiner, self.axis + 1)(*inputs)]

    # `expand` is in `mutual_rules`.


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
