"""What the ops on stacks of matrices share: choosing the code for a size, and going through a stack."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Size
from cotan._ops.creation import size_value
from cotan._ops.elementwise import cast
from cotan._ops.movement import or_zeros, reshape, with_lanes, zeros
from cotan._transforms.control.batching import lane_by_lane
from cotan._transforms.control.branch import run_branch
from cotan._transforms.engine.linearize import pull_back

INLINE_ROWS = 8  # a larger matrix does not fit in registers
ROUTINE_ROWS = 640  # a larger one leaves a core's cache, and LAPACK has several threads
ANY_ROWS = 1 << 62


class MatrixOp(Primitive):
    """An op on the last two axes, whose inputs share all the axes before those.

    Compiled code unrolls it, or calls the back end's routines, or calls LAPACK: the first that its size allows.
    """

    inline_rows: ClassVar[int] = 0  # up to this many, compiled code uses `inline`
    routine_rows: ClassVar[int] = 0  # up to this many, it uses `by_routines` for real matrices
    stacked_rows: ClassVar[int] = 2  # above this many, a loop over a long stack beats code that spans the stack

    lenient = False  # in an op that has this attribute: an unfit matrix gives NaN, in the derivatives too, and no error

    @property
    def can_fail(self) -> bool:
        return not self.lenient

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return apply(self, with_lanes(inputs, batched, size))

    def is_inline(self, a: Tensor) -> bool:
        rows = shape_of(a)[-1]
        return isinstance(rows, int) and 0 < rows <= self.inline_rows

    def inline(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The results as straight-line code."""
        raise NotImplementedError

    def by_routines(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The results for one real matrix."""
        raise NotImplementedError

    def expand(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        a, rows = inputs[0], shape_of(inputs[0])[-1]
        if self.is_inline(a):
            spans = sizes.at_most(rows, self.stacked_rows) or sizes.at_most(type_of(a).size, INLINE_ROWS**2)
            return self.inline(*inputs) if spans else each_matrix(self.inline, inputs)
        if not self.routine_rows or a.dtype.kind == "c" or sizes.at_most(self.routine_rows + 1, rows):
            return None
        by_routines = partial(each_matrix, self.by_routines, inputs)
        if self.routine_rows == ANY_ROWS or isinstance(rows, int):
            return by_routines()
        is_large = cast(size_value(rows) > self.routine_rows, INT64)
        return run_branch(is_large, [by_routines, partial(apply, ByLapack(self), inputs)])

    def by_loops(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """The results at any size without LAPACK, if the op has such a form."""
        return None

    def expand_standalone(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        has_routines = self.routine_rows and inputs[0].dtype.kind != "c" and not self.is_inline(inputs[0])
        return each_matrix(self.by_routines, inputs) if has_routines else self.expand_portable(*inputs)

    def expand_portable(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        return self.expand(*inputs) if self.is_inline(inputs[0]) else self.by_loops(*inputs)

    def check(self, a: TensorType, square: bool = True) -> TensorType:
        if a.dtype.char not in "fdFD":
            raise DTypeError(f"{self.name}: is not defined for {a.dtype}")
        if a.rank < 2 or (square and a.shape[-1] != a.shape[-2]):
            raise ShapeError(f"{self.name}: is not defined for the shape {show_shape(a.shape)}")
        return a


def each_matrix(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if not (stack := shape_of(inputs[0])[:-2]):
        return function(*inputs)
    count = sizes.product(stack)
    matrices = [reshape(x, (count, *shape_of(x)[-2:])) for x in inputs]
    return [reshape(y, stack + shape_of(y)[1:]) for y in lane_by_lane(function, matrices, [True] * len(inputs), count)]


@define_op
class ByLapack(Primitive):
    """`op`, not to be expanded again."""

    op: MatrixOp

    @property
    def can_fail(self) -> bool:
        return self.op.can_fail

    def infer(self, *inputs: TensorType) -> TensorType | Sequence[TensorType]:
        return self.op.infer(*inputs)

    def reference(self, *inputs: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        return self.op.reference(*inputs)


class TransposedTangent(MatrixOp):
    """An op that states its derivative in its first input once, as `jvp`. Reverse mode transposes that linear map."""

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        def linear(tangent: Tensor) -> list[Tensor]:
            return list(map(or_zeros, self.jvp(at, tangent, *[None] * len(at.inputs[1:])), at.outputs))

        if not at.wanted[0]:
            return [None] * len(at.inputs)
        (gradient,) = pull_back(linear, [zeros(type_of(at.inputs[0]))], [True], cotangents, False)
        return [gradient, *[None] * len(at.inputs[1:])]
