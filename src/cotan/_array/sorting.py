"""Sorting, and searching what is sorted. NaN sorts after every number."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cotan._array.arguments import along, check_choice, checked, one_axis, one_length, tensor
from cotan._array.gathering import indices_along, take
from cotan._core.dim import as_dim
from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INT64, arithmetic_dtype
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, promote, where
from cotan._ops.functions import imag, real
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, flip, full, insert_axes, move_axis, slice_axis, zeros
from cotan._ops.reduction import reduce
from cotan._transforms.api.control_flow import while_loop

__all__ = ["argsort", "digitize", "searchsorted", "sort", "top_k"]

_SHORT = 48  # up to this length, all pairs are compared, which fuses with the code around it


def _comparable(x: np.ndarray) -> np.ndarray:
    return x.astype(arithmetic_dtype(x.dtype), copy=False)


def _before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | ((b != b) & (a == a))


def _is_short(x: Tensor, axis: int) -> bool:
    length = shape_of(x)[axis]
    return isinstance(length, int) and length <= _SHORT


def _bitonic_order(x: Tensor, axis: int) -> Tensor:
    """For a GPU: Batcher's network with all comparisons ascending, which serves any length. Ties go by position."""
    length = size_value(shape_of(x)[axis])
    own = iota(shape_of(x)[axis])

    def spread(column: Tensor) -> Tensor:
        return insert_axes(column, range(1, x.ndim - axis))

    def exchange(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        keys, order, run, distance = carry
        other = own ^ where(distance == run, 2 * run - 1, distance)  # two sorted runs first meet mirrored
        other = where(other < length, other, own)
        rival, rival_order = Gather(axis)(keys, other), Gather(axis)(order, other)
        leads = _before(keys, rival) | (~_before(rival, keys) & (order < rival_order))
        stays, is_last = leads == spread(own < other), distance == 1
        following = where(is_last, 2 * run, run), where(is_last, 2 * run, distance // 2)
        return where(stays, keys, rival), where(stays, order, rival_order), *following

    start = x, broadcast_to(spread(own), shape_of(x)), size_value(1), size_value(1)
    return while_loop(lambda carry: carry[2] < length, exchange, start)[1]


def _permuted(x: Tensor, order: Tensor, axis: int) -> Tensor:
    return Gather(0)(x, *indices_along(shape_of(x), order, axis))


def _order_by(long_order: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    if x.dtype.kind == "c":
        return _complex_order(x, axis)
    return _counted_order(x, axis) if _is_short(x, axis) else long_order(x, axis)


def _counted_order(x: Tensor, axis: int) -> Tensor:
    """Each element's rank is the number of those that are ahead of it, and the order is the inverse of the ranks.

    `[5, 7, 2]` has the ranks `[1, 2, 0]`, and so the order `[2, 0, 1]`.
    """
    rows, last = move_axis(x, axis, x.ndim - 1), x.ndim - 1
    column = iota(shape_of(x)[axis])
    row, other, own = insert_axes(column, [1]), insert_axes(rows, [last + 1]), insert_axes(rows, [last])
    ahead = where(row < column, ~_before(own, other), _before(other, own))
    ranks = reduce("add", cast(ahead, INT64), [last])
    return move_axis(reduce("add", where(insert_axes(ranks, [last + 1]) == column, row, 0), [last]), last, axis)


def _complex_order(z: Tensor, axis: int) -> Tensor:
    """NumPy's: first by which parts are NaN, then by the real part, then by the imaginary one."""
    x, y = real(z), imag(z)
    order = ArgSort(axis)(y)
    for keys in (x, 2 * cast(x != x, INT64) + cast(y != y, INT64)):
        order = _permuted(order, ArgSort(axis)(_permuted(keys, order, axis)), axis)
    return order


@define_op
class ArgSort(Primitive):
    """The stable ascending order along an axis."""

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(_comparable(x), self.axis, stable=True).astype(INT64, copy=False)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [ArgSort(self.axis + 1)(*inputs)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        from cotan._array.quicksort import stable_order  # only the compiler needs it

        return [_order_by(stable_order, x, self.axis)]

    def expand_standalone(self, x: Tensor) -> Sequence[Tensor]:
        return self.expand(x)

    def expand_portable(self, x: Tensor) -> Sequence[Tensor]:
        return [_order_by(_bitonic_order, x, self.axis)]


@define_op
class Sort(Primitive):
    """The values that `ArgSort` orders, which are found several times faster than their positions."""

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.sort(_comparable(x), self.axis).astype(x.dtype, copy=False)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True], False

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        return [_permuted(tangent, ArgSort(self.axis)(*at.inputs), self.axis)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        indices = indices_along(shape_of(grad), ArgSort(self.axis)(*at.inputs), self.axis)
        return [Scatter(0, "add", unique=True)(zeros(type_of(grad)), grad, *indices)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [Sort(self.axis + 1)(*inputs)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        from cotan._array.quicksort import sorted_values

        if _is_short(x, self.axis) or x.dtype.kind == "c":
            return self.expand_portable(x)
        return [sorted_values(x, self.axis)]

    def expand_standalone(self, x: Tensor) -> Sequence[Tensor]:
        return self.expand(x)

    def expand_portable(self, x: Tensor) -> Sequence[Tensor]:
        return [_permuted(x, ArgSort(self.axis)(x), self.axis)]


@define_op
class SearchSorted(Primitive):
    """For each value, how many elements of a sorted vector are before it or, if `inclusive`, not after it."""

    inclusive: bool

    def infer(self, table: TensorType, values: TensorType) -> TensorType:
        if table.rank != 1:
            raise ShapeError(f"searchsorted: searches a vector, not {table}")
        return TensorType(values.shape, INT64)

    def reference(self, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        side: Literal["left", "right"] = "right" if self.inclusive else "left"
        return np.asarray(np.searchsorted(_comparable(table), _comparable(values), side), INT64)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        return None if batched[0] else [self(*inputs)]

    def expand(self, table: Tensor, values: Tensor) -> Sequence[Tensor] | None:
        # Bisection without branches: the strides depend on the length alone, and add up to it.
        def halve(carry: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
            found, remaining = carry
            further = found + (remaining + 1) // 2
            probe = Gather(0)(table, further - 1)
            passed = ~_before(values, probe) if self.inclusive else _before(probe, values)
            return where(passed, further, found), remaining // 2

        if table.dtype.kind == "c":
            return None
        found, (length,) = full(shape_of(values), 0, INT64), shape_of(table)
        if not isinstance(length, int):
            return [while_loop(lambda carry: carry[1] > 0, halve, (found, size_value(length)))[0]]
        while length:
            found, length = halve((found, length))
        return [found]


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    if not descending:
        return ArgSort(axis)(x)
    return as_dim(shape_of(x)[axis] - 1) - flip(ArgSort(axis)(flip(x, axis)), axis)  # ties keep their order


def argsort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
) -> Tensor:
    """The indices that sort `x` along `axis`. The order is always stable, whatever the `kind`."""
    return _order(*along(x, axis, "argsort"), descending)


def sort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
) -> Tensor:
    """`x` sorted along `axis`."""
    x, axis = along(x, axis, "sort")
    return flip(Sort(axis)(flip(x, axis)), axis) if descending else Sort(axis)(x)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(x: Any, k: Any, /, axis: int = -1) -> TopK:
    """Find the `k` largest elements along an axis.

    Args:
        x: The elements.
        k: How many to take.
        axis: The axis to search.

    Returns:
        A named tuple of the `values`, largest first, and their `indices`. Of ties, the earlier comes first.

    Raises:
        ShapeError: If the axis has fewer than `k` elements.

    Example:
        >>> values, indices = ct.top_k([3.0, 9.0, 1.0, 9.0], 3)
        >>> print(values, indices)
        [9. 9. 3.] [1 3 0]
    """
    x = tensor(x)
    axis, count = one_axis(axis, x, "top_k"), one_length(k, "top_k")
    require_size(shape_of(x)[axis] - count, f"top_k: axis {axis} of {type_of(x)} has fewer than {{}} elements", count)
    indices = slice_axis(_order(x, axis, True), axis, 0, count)
    return TopK(_permuted(x, indices, axis), indices)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: to the left or to the right of its equals."""
    check_choice(side, ("left", "right"), "searchsorted: side")
    return SearchSorted(side == "right")(*promote(x1 if sorter is None else take(x1, sorter), tensor(x2)))


def digitize(x: Any, /, bins: Any, right: bool = False) -> Tensor:
    """The bin that each value is in, for edges that rise or fall."""
    bins, side = tensor(bins), "left" if right else "right"
    is_monotonic = ~reduce("maximum", bins[:-1] < bins[1:]) | ~reduce("maximum", bins[:-1] > bins[1:])
    bins = checked(bins, is_monotonic, "digitize: the edges must rise or fall", "sort them")
    rising, falling = searchsorted(bins, x, side), bins.shape[0] - searchsorted(bins[::-1], x, side)
    return where(reduce("maximum", bins[:1] > bins[::-1][:1]), falling, rising)
