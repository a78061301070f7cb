"""Conditions that cannot be settled while tracing, and data-dependent sizes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cotan._core.dim import decide_equal, decide_nonnegative
from cotan._core.primitive import Lowered, Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import RUN_TIME_ERRORS, DTypeError, PythonError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ir.source import Source, user_source
from cotan._ops.linear import Linear
from cotan._statements.tree import Apply, BindSize, Buffer, Check, IndexValue, define


def fill_in(message: str, details: Sequence[Any]) -> str:
    """`message` with its first `{}`s replaced. Other braces are users' text, and stay."""
    for detail in details:
        message = message.replace("{}", str(detail), 1)
    return message


def failure(error: str, message: str, details: Sequence[Any], hint: str | None, source: Source | None) -> BaseException:
    """The exception of a check that does not hold."""
    if isinstance(error, PythonError):
        exception = error.build(*map(int, details))
    else:
        exception = RUN_TIME_ERRORS[error](fill_in(message, [*map(int, details)]), hint, source)
    return exception.with_traceback(source and source.traceback())


class RunTimeCheck(Primitive):
    """An op that may raise. It is dropped if its result is unused, unless it is to run `always`."""

    always: bool

    can_fail = True
    does_io = False

    @property
    def has_effects(self) -> bool:
        return self.always

    def required(self, always: bool) -> Self:
        return dataclasses.replace(self, always=always)


@define_op
class Assert(RunTimeCheck, Linear):
    """Passes `x` on if the scalar `ok` holds, and raises otherwise. Up to two int64 scalars fill the message."""

    error: str  # a key of RUN_TIME_ERRORS
    message: str
    hint: str | None = None
    always: bool = False

    is_alias = True

    def infer(self, x: TensorType, ok: TensorType, *details: TensorType) -> TensorType:
        if ok != ((), BOOL) or len(details) > 2 or any(detail != ((), INT64) for detail in details):
            raise DTypeError(f"assert: takes a bool and up to two int64 scalars, not {[ok, *details]}")
        return x

    def reference(self, x: np.ndarray, ok: np.ndarray, *details: np.ndarray) -> np.ndarray:
        if not ok:
            raise failure(self.error, self.message, details, self.hint, user_source())
        return x

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [grad]

    # `batch` is in `mutual_rules`.

    def lower(self, outputs: Sequence[Buffer], x: Buffer, ok: Buffer, *details: Buffer) -> Lowered:
        check = Check(ok[()], self.error, self.message, tuple(detail[()] for detail in details), self.hint)
        return [check, define(outputs[0], lambda index: x[index])]


@define_op
class Expect(Linear):
    """`x` under a shape that is spelled differently, and checked to be the same when the code runs."""

    shape: Shape
    context: str

    can_fail = is_alias = True

    def _mismatch(self, shape: Shape) -> str:
        return f"{self.context}: {show_shape(shape)} does not match {show_shape(self.shape)}"

    def infer(self, x: TensorType) -> TensorType:
        # Unequal sizes in a branch that is never taken are no error, so only the rank is judged here.
        if x.rank != len(self.shape):
            raise ShapeError(self._mismatch(x.shape))
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if x.shape != self.shape:
            raise ShapeError(self._mismatch(x.shape))
        return x

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Expect(shape_of(at.inputs[0]), self.context)(grad)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Expect((size, *self.shape), self.context)(inputs[0])]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        pairs = [(IndexValue(a), IndexValue(b)) for a, b in zip(x.shape, self.shape) if a != b]
        message = self._mismatch(x.shape) + ", as {} is not {}"
        checks = [Check(Apply("equal", pair, BOOL), "shape", message, pair) for pair in pairs]
        return [*checks, define(outputs[0], lambda index: x[index])]


@define_op
class CheckSize(Primitive):
    """Raises `ShapeError` unless `size >= 0`. Up to two `details` fill the message."""

    size: Size
    message: str
    details: Shape = ()

    has_effects = can_fail = True
    does_io = False

    def infer(self) -> Sequence[TensorType]:
        return ()

    def reference(self) -> list[np.ndarray]:
        if not sizes.nonnegative(self.size):
            raise ShapeError(fill_in(self.message, self.details))
        return []

    def lower(self, outputs: Sequence[Buffer]) -> Lowered:
        holds = Apply("less_equal", [IndexValue(0), IndexValue(self.size)], BOOL)
        return [Check(holds, "shape", self.message, tuple(map(IndexValue, self.details)))]


@define_op
class Measure(Primitive):
    """Defines a size `n` from an int64 scalar. The result has no elements: its shape `[n, 0]` is all there is to it."""

    below: Size | None = None  # a promise that `0 <= n < below`, as for the number of a loop's step

    defines_sizes = True

    @property
    def can_fail(self) -> bool:
        return self.below is None

    def infer(self, count: TensorType) -> TensorType:
        if count != ((), INT64):
            raise DTypeError(f"a size must be an integer scalar, not {count}")
        return TensorType((sizes.fresh_size("n" if self.below is None else "i", self.below), 0), BOOL)

    def reference(self, count: np.ndarray) -> np.ndarray:
        if count < 0:
            raise ShapeError(f"a size cannot be {count}")
        return np.empty((int(count), 0), BOOL)

    def lower(self, outputs: Sequence[Buffer], count: Buffer) -> Lowered:
        symbol = sizes.as_symbol(outputs[0].shape[0])
        assert symbol is not None
        holds = Apply("less_equal", [IndexValue(0), count[()]], BOOL)
        checks = [Check(holds, "shape", "a size cannot be {}", (count[()],))] if self.can_fail else []
        return [*checks, BindSize(symbol, count[()])]


def measure(count: Tensor, below: Size | None = None) -> Size:
    """An int64 scalar as a size: an int if it is real, and otherwise data-dependent."""
    return shape_of(Measure(below)(count))[0]


def require_size(size: Size, message: str, *details: Size) -> None:
    """Make sure that `size >= 0`: now if that can be decided, and otherwise when the code runs."""
    decided = decide_nonnegative(size)
    if decided is False:
        raise ShapeError(fill_in(message, details))
    if decided is None:
        apply(CheckSize(size, message, details), ())


def valid_size(size: Size, context: str) -> Size:
    """A size given by a user, as one that is provably not negative."""
    require_size(size, f"{context}: a size cannot be {{}}", size)
    return sizes.maximum(size, 0)


def conform(x: Tensor, shape: Shape, context: str) -> Tensor:
    """`x` with exactly this shape, checked now where that can be decided and otherwise when the code runs."""
    actual = shape_of(x)
    if actual == shape:
        return x
    if len(actual) != len(shape) or any(decide_equal(a, b) is False for a, b in zip(actual, shape)):
        raise ShapeError(f"{context}: {show_shape(actual)} does not match {show_shape(shape)}")
    return Expect(shape, context)(x)


def is_unit(size: Size) -> bool:
    """A symbolic length of 0 or 1, as `x[:1]` and `x[-1:]` have. It broadcasts."""
    return not isinstance(size, int) and sizes.at_most(size, 1)


def broadcast_shapes(shapes: Sequence[Shape], context: str) -> Shape:
    """NumPy's rule, but a symbolic axis never broadcasts. Use `broadcasts_to` on each tensor next."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if size in (1, known) or (known != 1 and is_unit(size)):
                continue
            if is_unit(known):
                known = 1
            if known != 1 and decide_equal(known, size) is False:
                raise ShapeError(
                    f"{context}: the shapes {' and '.join(map(show_shape, shapes))} do not broadcast",
                    hint="each pair of trailing axes must be equal, or have a 1",
                )
            if known == 1 or isinstance(size, int):
                result[axis] = size
    return tuple(result)
