"""Matrix, vector and tensor products. Each is one contraction."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from cotan._array.arguments import flattened, one_axis, several, some_axes, tensor
from cotan._array.shapes import with_rank
from cotan._core.sparse import adopted, is_sparse
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import HALVES
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.checks import conform
from cotan._ops.contraction import Contract, contract
from cotan._ops.elementwise import promote, promote_as_arrays
from cotan._ops.functions import adjoint
from cotan._ops.movement import insert_axes, move_axis, reshape, slice_axis, stack

__all__ = ["cross", "dot", "inner", "kron", "matmul", "outer", "tensordot", "vdot", "vecdot"]

Labels = Sequence[Hashable]


def without_broadcast_axes(x: Tensor, labels: Labels, wide: set[Hashable]) -> tuple[Tensor, list[Hashable]]:
    """`x` without the axes of length 1 whose labels are longer elsewhere."""
    kept = [(label, size) for label, size in zip(labels, shape_of(x)) if size != 1 or label not in wide]
    return reshape(x, [size for _, size in kept]), [label for label, _ in kept]


def _batched(a: Tensor, left: str, b: Tensor, right: str, result: str, context: str) -> Tensor:
    """Contract the last axes, which the letters name, and broadcast those before them."""
    if a.ndim < len(left) or b.ndim < len(right):
        raise ShapeError(f"{context}: {type_of(a)} and {type_of(b)} have too few axes", hint="scale with * instead")
    outer_a, outer_b = range(len(left) - a.ndim, 0), range(len(right) - b.ndim, 0)
    first: Labels = [*outer_a, *left]
    second: Labels = [*outer_b, *right]
    if outer_a and outer_b:
        wide: set[Hashable] = {at for at, size in (*zip(outer_a, shape_of(a)), *zip(outer_b, shape_of(b))) if size != 1}
        (a, first), (b, second) = without_broadcast_axes(a, first, wide), without_broadcast_axes(b, second, wide)
    return contract(a, first, b, second, [*max(outer_a, outer_b, key=len), *result], context)


@cache
def _rows_times(left_rank: int, right_rank: int) -> Contract:
    left, right = tuple(range(left_rank)), tuple(range(left_rank - 1, left_rank - 1 + right_rank))
    return Contract(left, right, left[:-1] + right[1:])


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product, broadcast over leading axes. A vector is a row on the left and a column on the right."""
    if type(x1) is type(x2) is Tensor and x1.dtype == x2.dtype:
        a, b = x1, x2
    elif is_sparse(x1) or is_sparse(x2):
        return adopted(x1) @ x2 if is_sparse(x1) else adopted(x2).__rmatmul__(x1)
    else:
        a, b = promote(x1, x2)
    left, right = a._data, b._data
    is_eager = type(left) is type(right) is np.ndarray and state.trace is None and not state.detecting_nan
    is_simple = is_eager and left.ndim and 0 < right.ndim <= 2 and left.shape[-1] == len(right)
    if is_simple and left.dtype not in HALVES and state.most_elements is None:
        out = Tensor(np.asarray(left @ right))  # several times quicker than `Contract` on small ones
        for tape in state.tapes:
            tape.record(_rows_times(left.ndim, right.ndim), (a, b), (out,))
        return out
    rows, columns = "i" if a.ndim > 1 else "", "j" if b.ndim > 1 else ""
    return _batched(a, rows + "k", b, "k" + columns, rows + columns, "matmul")


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """`sum(conj(x1) * x2, axis)`."""
    a, b = (move_axis(x, one_axis(axis, x, "vecdot"), x.ndim - 1) for x in promote(x1, x2))
    return _batched(adjoint(a), "k", b, "k", "", "vecdot")


def _over_axes(a: Tensor, first: Sequence[int], b: Tensor, second: Sequence[int], context: str) -> Tensor:
    shared = dict(zip(second, first))
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract(a, range(a.ndim), b, right, [x for x in (*range(a.ndim), *right) if x not in first], context)


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = promote(x1, x2)
    first, second = (range(-axes, 0), range(axes)) if len(several(axes)) == 1 else axes
    first, second = some_axes(first, a, "tensordot"), some_axes(second, b, "tensordot")
    if len(first) != len(second):
        raise ArgumentError(f"tensordot: the lists of axes {axes} differ in length")
    return _over_axes(a, first, b, second, "tensordot")


def dot(a: Any, b: Any, /) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    a, b = promote_as_arrays(a, b)
    return _over_axes(a, [a.ndim - 1], b, [max(b.ndim - 2, 0)], "dot") if a.ndim and b.ndim else a * b


def inner(a: Any, b: Any, /) -> Tensor:
    """The sum of products over the last axis of each."""
    a, b = promote_as_arrays(a, b)
    return _over_axes(a, [a.ndim - 1], b, [b.ndim - 1], "inner") if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any, /) -> Tensor:
    """`sum(conj(a) * b)` over all the elements."""
    return vecdot(flattened(tensor(a)), flattened(tensor(b)))


def outer(a: Any, b: Any, /) -> Tensor:
    """The product of each element of `a` with each of `b`, as a matrix."""
    a, b = promote_as_arrays(a, b)
    return contract(flattened(a), "i", flattened(b), "j", "ij", "outer")


def kron(a: Any, b: Any, /) -> Tensor:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    a, b = promote_as_arrays(a, b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = insert_axes(a, range(1, 2 * a.ndim, 2)) * insert_axes(b, range(0, 2 * b.ndim, 2))
    return reshape(blocks, [m * n for m, n in zip(shape_of(a), shape_of(b))])


def cross(x1: Any, x2: Any, /, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = -1) -> Tensor:
    """The cross product of the 3-vectors along `axis`, or along an axis each for `x1`, `x2` and the result."""
    axes = (axisa, axisb, axisc) if axis is None or axis == -1 else (axis,) * 3

    def components(x: Tensor, axis: int) -> list[Tensor]:
        x = move_axis(x, one_axis(axis, x, "cross"), 0)
        x = conform(x, (3, *shape_of(x)[1:]), "cross")
        return [reshape(slice_axis(x, 0, i, 1), shape_of(x)[1:]) for i in range(3)]

    a, b = map(components, promote(x1, x2), axes)
    parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
    return stack(parts, one_axis(axes[2], parts[0], "cross", added=1))
