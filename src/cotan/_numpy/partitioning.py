"""Partial orders, in linear time by quickselect, and orders by several keys."""

import math
from functools import cache
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import along, checked, flattened, integers, tensor
from cotan._array.gathering import indices_along
from cotan._array.quicksort import sort_keys
from cotan._array.sets import order_by_keys
from cotan._core.dim import as_dim
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import COMPLEX128, INT64
from cotan._ir.errors import ArgumentError
from cotan._jit.decorator import jit
from cotan._ops.creation import constant, iota
from cotan._ops.elementwise import cast, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, move_axis, reshape
from cotan._transforms.api.control_flow import cond, fori_loop, scan, while_loop

Pair = tuple[Tensor, Tensor]  # keys, and the positions that they came from

_SHORT = 256  # up to this length, a row is simply sorted
_LOWEST = -(2**63)


def _split(pair: Pair, low: Tensor, high: Tensor, bound: Tensor) -> tuple[Pair, Tensor]:
    """Move the keys up to `bound` to the front of a range, and say where they end.

    This is Lomuto's scheme with every element swapped, so that there is no branch to mispredict. With the bound 4,
    `[7, 2, 9, 4]` becomes `[2, 4, 9, 7]`, and the end is 2.
    """

    def swapped(x: Tensor, i: Tensor, j: Tensor) -> Tensor:
        first, second = Gather(0)(x, i), Gather(0)(x, j)
        return Scatter(0, None)(Scatter(0, None)(x, second, i), first, j)

    def step(i: Tensor, carry: tuple[Pair, Tensor]) -> tuple[Pair, Tensor]:
        (keys, order), end = carry
        following = end + (Gather(0)(keys, i) <= bound)
        return (swapped(keys, i, end), swapped(order, i, end)), following

    return fori_loop(low, high, step, (pair, low))


def _pivot(keys: Tensor, low: Tensor, high: Tensor, turn: Tensor) -> Tensor:
    """The median of three keys, from places that no natural order of the data lines up with."""
    shares = [(3 * turn + at) * (math.sqrt(5) - 1) / 2 % 1 for at in (1, 2, 3)]
    a, b, c = (Gather(0)(keys, low + cast(share * (high - low), INT64)) for share in shares)
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


def _select(pair: Pair, low: Tensor, high: Tensor, target: Tensor) -> Pair:
    """Narrow the range that holds `target` until it is one key, or equal keys."""

    def narrow(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        pair, low, high, turn, least, has_least = carry
        # Where no key was below the last pivot, those equal to it are split off next. So ties cost one more pass.
        pivot = where(has_least, least, _pivot(pair[0], low, high, turn))
        takes_ties = has_least | (pivot == _LOWEST)
        pair, end = _split(pair, low, high, where(takes_ties, pivot, pivot - 1))
        is_before = target < end
        high = where(is_before, where(takes_ties, low, end), high)
        return pair, where(is_before, low, end), high, turn + 1, pivot, end == low

    start = pair, low, high, constant(0), constant(0), constant(False)
    return while_loop(lambda carry: (carry[2] - carry[1] > 1) & (carry[1] <= target), narrow, start)[0]


def _selected_order(keys: Tensor, targets: Tensor) -> Tensor:
    """For each row of `keys`, an order that partitions it at each of the rising `targets`."""
    rows, length = shape_of(keys)

    def of_row(row: Tensor, pair: Pair) -> Pair:
        first = tensor(row * as_dim(length))

        def at_target(carry: tuple[Pair, Tensor], target: Tensor) -> tuple[tuple[Pair, Tensor], None]:
            return (_select(*carry, first + as_dim(length), first + target), first + target + 1), None

        return scan(at_target, (pair, first), targets)[0][0]

    start = flattened(keys), flattened(broadcast_to(iota(length), (rows, length)))
    return reshape(fori_loop(0, as_dim(rows), of_row, start)[1], (rows, length))


@cache
def _compiled() -> Any:
    """Uncompiled code would trace the loops again at every call."""
    return jit(_selected_order, shapes={"keys": "rows length", "targets": "count"})


def _partial_order(x: Tensor, kth: Any, axis: int, context: str) -> Tensor:
    length, targets = shape_of(x)[axis], flattened(integers(kth, context))
    is_inside = (targets >= -as_dim(length)) & (targets < as_dim(length))
    x = checked(x, is_inside | xp.equal(x.size, 0), f"{context}: kth is out of range for axis {axis}")

    def by_selection() -> Tensor:
        keys = move_axis(cast(sort_keys(x), INT64), axis, x.ndim - 1)
        select = _compiled() if state.trace is None else _selected_order
        rising = xp.sort(where(targets < 0, targets + as_dim(length), targets))
        order = select(reshape(keys, (sizes.product(shape_of(keys)[:-1]), length)), rising)
        return move_axis(reshape(order, shape_of(keys)), x.ndim - 1, axis)

    if x.dtype.kind == "c" or sizes.at_most(length, _SHORT):
        return xp.argsort(x, axis)
    if isinstance(length, int):
        return by_selection()
    return cond(xp.greater(as_dim(length), _SHORT), by_selection, lambda: xp.argsort(x, axis))


def argpartition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The indices that give `partition`."""
    x, axis = along(x, axis, "argpartition")
    return _partial_order(x, kth, axis, "argpartition")


def partition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """`x` with the elements that sorting would put at `kth` in those places, none larger before and none smaller after.

    The order between those places is not NumPy's, but is the same eager and compiled. `kind` has no effect.
    """
    x, axis = along(x, axis, "partition")
    return Gather(0)(x, *indices_along(shape_of(x), _partial_order(x, kth, axis, "partition"), axis))


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """The stable order by several keys, of which the last counts most."""
    if not isinstance(keys, list | tuple):
        keys = tensor(keys)
        return order_by_keys(keys, axis) if keys.ndim > 1 else constant(0)
    if not keys:
        raise ArgumentError("lexsort: there are no keys")
    return order_by_keys([tensor(key) for key in keys], axis)


def sort_complex(x: Any, /) -> Tensor:
    """`x` sorted along its last axis, by the real and then the imaginary part, as complex numbers."""
    x = xp.sort(x)
    is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    return x if x.dtype.kind == "c" else cast(x, np.dtype("complex64") if is_narrow else COMPLEX128)
