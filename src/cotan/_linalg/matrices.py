"""Stacks of matrices: the small pieces that the ops and their derivatives are written with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, DType
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Size
from cotan._ops.contraction import contract
from cotan._ops.creation import LITERAL_LIMIT, as_tensor, constant, iota, size_value
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.indexing import Gather
from cotan._ops.movement import insert_axes, move_axis, or_zeros, reshape, slice_axis, with_lanes, zeros
from cotan._ops.reduction import reduce
from cotan._ops.windows import Affine
from cotan._transforms.control.batching import lane_by_lane
from cotan._transforms.control.branch import run_branch
from cotan._transforms.engine.linearize import pull_back

Positions = np.ndarray | Tensor  # of rows or columns; arrays where the size is small and fixed
Rule = Callable[[Positions, Positions], Positions]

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


def swapped(a: Tensor) -> Tensor:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def hermitian(a: Tensor) -> Tensor:
    return conjugate(swapped(a))


def product(a: Tensor, *others: Tensor) -> Tensor:
    """The matrix product, from the left, of stacks with equal leading axes."""
    stack = range(a.ndim - 2)
    for b in others:
        a = contract(a, [*stack, "i", "k"], b, [*stack, "k", "j"], [*stack, "i", "j"], "matmul")
    return a


def as_row(x: Tensor) -> Tensor:
    return insert_axes(x, [x.ndim - 1])


def as_column(x: Tensor) -> Tensor:
    return insert_axes(x, [x.ndim])


def per_matrix_factor(x: Tensor) -> Tensor:
    """One number per matrix, so that it broadcasts against the stack."""
    return insert_axes(x, [x.ndim, x.ndim + 1])


def rows_of(a: Tensor, start: Size, count: Size = 1) -> Tensor:
    return slice_axis(a, a.ndim - 2, start, count)


def columns_of(a: Tensor, start: Size, count: Size = 1) -> Tensor:
    return slice_axis(a, a.ndim - 1, start, count)


def view_of_each(x: Tensor, starts: Sequence[Size], steps: Sequence[Sequence[int]], shape: Sequence[Size]) -> Tensor:
    """An affine view of each matrix of a stack."""
    stack = shape_of(x)[:-2]
    kept = [tuple(int(i == j) for j in range(len(stack) + len(shape))) for i in range(len(stack))]
    moved = [(0,) * len(stack) + tuple(row) for row in steps]
    return Affine((0,) * len(stack) + tuple(starts), (*kept, *moved), (*stack, *shape))(x)


def sum_of_elements(a: Tensor) -> Tensor:
    return reduce("add", a, [a.ndim - 2, a.ndim - 1])


def mask(rows: Size, columns: Size, rule: Rule) -> Tensor:
    """`rule(i, j)` at each position of a matrix."""
    if isinstance(rows, int) and isinstance(columns, int) and max(rows, 1) * max(columns, 1) <= LITERAL_LIMIT:
        return constant(rule(np.arange(rows)[:, None], np.arange(columns)))
    return as_tensor(rule(as_column(iota(rows)), iota(columns)))


def keep(a: Tensor, rule: Rule, elsewhere: Tensor | float = 0) -> Tensor:
    """The elements of `a` at the positions where `rule(i, j)` holds."""
    return where(mask(shape_of(a)[-2], shape_of(a)[-1], rule), a, elsewhere)


def triangle(a: Tensor, lower: bool, strict: bool = False) -> Tensor:
    nearest = 1 if strict else 0  # of the diagonals that are kept
    return keep(a, lambda i, j: (i - j if lower else j - i) >= nearest)


def identity(rows: Size, dtype: DType) -> Tensor:
    return cast(mask(rows, rows, lambda i, j: i == j), dtype)


def from_lower(a: Tensor) -> Tensor:
    """The Hermitian matrix that LAPACK takes the lower triangle of `a` to stand for."""
    half = halved_lower(a)
    return half + hermitian(half)


def halved_lower(a: Tensor) -> Tensor:
    """The lower triangle with half the diagonal: the transpose of `from_lower`, up to a sum with its adjoint."""
    return keep(a, lambda i, j: i > j, keep(0.5 * a, lambda i, j: i == j))


def diagonal_of(a: Tensor, offset: int = 0) -> Tensor:
    *stack, rows, columns = shape_of(a)
    top, left = max(-offset, 0), max(offset, 0)
    length = sizes.maximum(sizes.minimum(rows - top, columns - left), 0)
    if isinstance(columns, int) and isinstance(length, int) and length:  # a strided view
        return slice_axis(reshape(a, (*stack, rows * columns)), len(stack), top * columns + left, length, columns + 1)
    return Gather(len(stack))(a, iota(length) + top, iota(length) + left)
