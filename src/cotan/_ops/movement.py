"""Ops that only move elements. All but `Concat` lower to index arithmetic, which fuses into their readers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cotan._core.dim import decide_equal
from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import conform, is_unit, require_size
from cotan._ops.creation import constant
from cotan._ops.linear import Linear
from cotan._statements.rewrite import inside
from cotan._statements.tree import (
    Buffer,
    Const,
    Expr,
    Load,
    Statement,
    define,
    new_axes,
    ravel_index,
    unravel_index,
    where_all,
)


class View(Linear):
    """Each element of the result is one element of the input."""

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        """Where the result's element `index` is in an input of this shape."""
        raise NotImplementedError

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        return [define(outputs[0], lambda index: x[self.source_index(index, x.shape)])]


@define_op
class Identity(View):
    is_alias = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [grad]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        return index


@define_op
class StopGradient(Identity):
    differentiable = False


@define_op
class Broadcast(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if x.rank > len(self.shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], self.shape[::-1])):
            raise ShapeError(f"broadcast_to: {show_shape(x.shape)} does not broadcast to {show_shape(self.shape)}")
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, sizes.as_ints(self.shape))

    # `vjp` is in `mutual_rules`.

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [broadcast_to(align_lanes(inputs[0], len(self.shape)), (size, *self.shape))]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        return broadcast_index(index, shape)


@define_op
class Reshape(View):
    shape: Shape

    is_alias = True

    def infer(self, x: TensorType) -> TensorType:
        if sizes.provably_different(x.size, sizes.product(self.shape)):
            raise ShapeError(
                f"reshape: {show_shape(x.shape)} has too many or few elements for {show_shape(self.shape)}"
            )
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(sizes.as_ints(self.shape))

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [reshape(grad, shape_of(at.inputs[0]))]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [reshape(inputs[0], (size, *self.shape))]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        """Runs of axes with equal products map to each other alone, which keeps the arithmetic small.

        Where `[6, n]` is read as `[2, 3, n]`, the index `(i, j, k)` is `(3*i + j, k)`, with no division by `n`.
        """
        given = [(i, size) for i, size in zip(index, self.shape) if size != 1]
        wanted = [size for size in shape if size != 1]
        found: list[Size] = []
        while wanted:
            runs = ((a, b) for a in range(1, len(given) + 1) for b in range(1, len(wanted) + 1))
            equal = (
                run for run in runs if sizes.product(s for _, s in given[: run[0]]) == sizes.product(wanted[: run[1]])
            )
            a, b = next(equal, (len(given), len(wanted)))
            offset = ravel_index([i for i, _ in given[:a]], tuple(size for _, size in given[:a]))
            found += unravel_index(offset, wanted[:b])
            given, wanted = given[a:], wanted[b:]
        remaining = iter(found)
        return [0 if size == 1 else next(remaining) for size in shape]


@define_op
class Transpose(View):
    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.order) != list(range(x.rank)):
            raise ShapeError(f"transpose: {self.order} is not an order of the axes of {show_shape(x.shape)}")
        return x.with_shape(x.shape[axis] for axis in self.order)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.order)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [transpose(grad, map(self.order.index, range(grad.ndim)))]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [transpose(inputs[0], (0, *(axis + 1 for axis in self.order)))]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        return [index[self.order.index(axis)] for axis in range(len(shape))]


@define_op
class Slice(View):
    """`out[i] = x[starts + steps * i]`, which the caller has made sure is in range. Steps may be negative."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    reads_part = masks = True

    def infer(self, x: TensorType) -> TensorType:
        check_window(self.name, self.starts, self.steps, self.shape, x.shape)
        return x.with_shape(self.shape)

    @property
    def is_addressed(self) -> bool:
        return not sizes.is_static(self.starts)

    def is_sparse(self, whole: TensorType) -> bool:
        return self.is_addressed if whole.is_small else not is_within_factor(self.shape, whole.shape, 8)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x[numpy_window(self.starts, self.steps, self.shape)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Pad(self.starts, self.steps, shape_of(at.inputs[0]))(grad)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Slice((0, *self.starts), (1, *self.steps), (size, *self.shape))(inputs[0])]

    def source_index(self, index: Shape, shape: Shape) -> Sequence[Size]:
        return [start + step * i for start, step, i in zip(self.starts, self.steps, index)]


@define_op
class Pad(Linear):
    """Zeros, but for `out[starts + steps * i] = x[i]`: the transpose of `Slice`."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    fills = True

    def infer(self, x: TensorType) -> TensorType:
        check_window(self.name, self.starts, self.steps, x.shape, self.shape)
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros(sizes.as_ints(self.shape), x.dtype)
        out[numpy_window(self.starts, self.steps, x.shape)] = x
        return out

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Slice(self.starts, self.steps, shape_of(at.inputs[0]))(grad)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Pad((0, *self.starts), (1, *self.steps), (size, *self.shape))(inputs[0])]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        def element(index: Shape) -> Expr:
            source, conditions = [], []
            for i, start, step, size in zip(index, self.starts, self.steps, x.shape):
                distance, stride = (i - start) * (1 if step > 0 else -1), abs(step)
                source.append(sizes.floordiv(distance, stride))
                conditions += [inside(distance, size * stride), inside(sizes.mod(distance, stride), 1)]
            return where_all(conditions, Load(x, tuple(source), checked=True), Const(0, x.dtype))

        return [define(outputs[0], element)]


@define_op
class Concat(Primitive):
    axis: int

    fills = True

    def infer(self, *parts: TensorType) -> TensorType:
        first, axis = parts[0], self.axis
        for part in parts:
            if part.dtype != first.dtype:
                raise DTypeError(f"concat: {first} and {part} have different dtypes")
            if not 0 <= axis < part.rank or replaced(part.shape, axis, 0) != replaced(first.shape, axis, 0):
                raise ShapeError(
                    f"concat: {show_shape(first.shape)} and {show_shape(part.shape)} differ off axis {axis}"
                )
        return first.with_shape(replaced(first.shape, axis, sum(part.shape[axis] for part in parts)))

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False] * len(followed), False

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return [self(*map(or_zeros, tangents, at.inputs))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        parts: list[Maybe] = []
        start: Size = 0
        for x, wanted in zip(at.inputs, at.wanted):
            length = shape_of(x)[self.axis]
            parts.append(slice_axis(grad, self.axis, start, length) if wanted else None)
            start = start + length
        return parts

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Concat(self.axis + 1)(*with_lanes(inputs, batched, size))]

    def lower(self, outputs: Sequence[Buffer], *parts: Buffer) -> Lowered:
        statements = []
        start: Size = 0
        for part in parts:
            axes, index = new_axes(part.shape)
            statements.append(
                Statement(axes, outputs[0][replaced(index, self.axis, index[self.axis] + start)], part[index])
            )
            start = start + part.shape[self.axis]
        return statements

    def lower_as_choice(self, out: Buffer, *parts: Buffer) -> Lowered:
        """One statement that picks a part for each element, so that it can fuse into its readers."""

        def element(index: Shape) -> Expr:
            value: Expr | None = None
            at = index[self.axis]
            for part in parts:
                length = part.shape[self.axis]
                own = Load(part, replaced(index, self.axis, at), checked=True)
                value = own if value is None else where_all([inside(at, length)], own, value)
                at = at - length
            assert value is not None
            return value

        return [define(out, element)]


def is_within_factor(part: Shape, whole: Shape, factor: int) -> bool:
    """Is `whole` provably about `factor` times `part` at most, as `[n]` is for `[n - 2]` but not for `[i]`?"""
    static = [(a, b) for a, b in zip(part, whole) if sizes.is_static((a, b))]
    if not sizes.at_most(sizes.product(b for _, b in static), factor * sizes.product(a for a, _ in static)):
        return False
    return all(sizes.at_most(b, factor * (a + 4)) for a, b in zip(part, whole) if not sizes.is_static((a, b)))


def check_window(name: str, starts: Shape, steps: tuple[int, ...], part: Shape, whole: Shape) -> None:
    fits = len(starts) == len(steps) == len(part) == len(whole) and 0 not in steps
    for start, step, count, size in zip(starts, steps, part, whole):
        if isinstance(start, int) and isinstance(count, int) and isinstance(size, int) and count:
            fits = fits and count > 0 and 0 <= start < size and 0 <= start + step * (count - 1) < size
    if not fits:
        raise ShapeError(f"{name}: {show_shape(part)} from {show_shape(starts)} does not fit in {show_shape(whole)}")


def numpy_window(starts: Any, steps: Any, counts: Any) -> Any:
    ends = [start + step * count for start, step, count in zip(starts, steps, counts)]
    windows = zip(starts, ends, steps, counts)
    return (*(slice(a, b if b >= 0 else None, step) if count else slice(0) for a, b, step, count in windows), ...)


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def broadcast_index(index: Shape, shape: Shape) -> Shape:
    """The element of a tensor of `shape` that broadcasting puts at `index`."""
    return tuple(0 if size == 1 else i for i, size in zip(index[len(index) - len(shape) :], shape))


def reshape(x: Tensor, shape: Iterable[Size]) -> Tensor:
    """`x` in a shape that the caller knows to have as many elements."""
    shape = tuple(shape)
    return x if shape == shape_of(x) else Reshape(shape)(x)


def broadcasts_to(x: Tensor, shape: Shape, context: str) -> Tensor:
    """`x` with each axis either 1 or spelled as in `shape`."""
    actual = shape_of(x)
    if len(actual) <= len(shape):
        for axis, (a, b) in enumerate(zip(actual, shape[len(shape) - len(actual) :])):
            if a != b and b != 1 and is_unit(a):
                require_size(a - sizes.minimum(b, 1), f"{context}: an empty axis does not broadcast to {{}}", b)
                return broadcasts_to(pad_axis(x, axis, 0, 1), shape, context)
        wanted = tuple(1 if a == 1 else b for a, b in zip(actual, shape[len(shape) - len(actual) :]))
        if all(decide_equal(a, b) is not False for a, b in zip(actual, wanted)):
            return conform(x, wanted, context)
    raise ShapeError(f"{context}: {show_shape(actual)} does not broadcast to {show_shape(shape)}")


def broadcast_to(x: Tensor, shape: Iterable[Size]) -> Tensor:
    shape = tuple(shape)
    if shape == shape_of(x):
        return x
    x = broadcasts_to(x, shape, "broadcast_to")
    return x if shape == shape_of(x) else Broadcast(shape)(x)


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def insert_axes(x: Tensor, axes: Iterable[int]) -> Tensor:
    """`x` with axes of length 1 at these positions of the result."""
    shape = list(shape_of(x))
    for axis in sorted(axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def _window_along(shape: Shape, axis: int, start: Size, step: int, size: Size) -> tuple[Shape, tuple[int, ...], Shape]:
    """The starts, steps and shape of a `Slice` or a `Pad` that leaves the other axes whole."""
    rank = len(shape)
    return replaced((0,) * rank, axis, start), replaced((1,) * rank, axis, step), replaced(shape, axis, size)


def slice_axis(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    shape = shape_of(x)
    if (start, length, step) == (0, shape[axis], 1):
        return x
    return Slice(*_window_along(shape, axis, start, step, length))(x)


def pad_axis(x: Tensor, axis: int, start: Size, total: Size, step: int = 1) -> Tensor:
    shape = shape_of(x)
    if (start, total, step) == (0, shape[axis], 1):
        return x
    return Pad(*_window_along(shape, axis, start, step, total))(x)


def resize_axis(x: Tensor, axis: int, length: Size) -> Tensor:
    """`x` cut, or padded with zeros, at the end of `axis`."""
    return pad_axis(slice_axis(x, axis, 0, sizes.minimum(length, shape_of(x)[axis])), axis, 0, length)


def flip(x: Tensor, axis: int) -> Tensor:
    length = shape_of(x)[axis]
    return slice_axis(x, axis, length - 1, length, -1)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one dtype along `axis`, which is not negative."""
    shape = shape_of(parts[0])
    fitted = [conform(x, replaced(shape, axis, shape_of(x)[axis]) if axis < x.ndim else shape, "concat") for x in parts]
    return Concat(axis)(*fitted)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return Concat(axis)(*[insert_axes(conform(x, shape_of(parts[0]), "stack"), [axis]) for x in parts])


def full(shape: Iterable[Size], value: Any, dtype: DType) -> Tensor:
    return broadcast_to(constant(value, dtype), shape)


def zeros(type: TensorType) -> Tensor:
    return full(type.shape, 0, type.dtype)


def or_zeros(x: Maybe, like: Tensor) -> Tensor:
    return zeros(type_of(like)) if x is None else x


def with_lanes(inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    """The inputs, each with a leading axis of lanes."""
    return [x if has else Broadcast((size, *shape_of(x)))(x) for x, has in zip(inputs, batched)]


def align_lanes(x: Tensor, rank: int) -> Tensor:
    """A batched tensor with `rank` axes after its lanes, so that it broadcasts lane by lane."""
    return insert_axes(x, range(1, rank + 2 - x.ndim))
