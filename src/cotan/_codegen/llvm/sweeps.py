"""The loops that nests and row-wise kernels share: along an axis by vectors, and long sums by blocks."""

from collections.abc import Callable, Sequence

import numpy as np

from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import Val, Variable
from cotan._codegen.llvm.lanes import lanes_mask
from cotan._codegen.llvm.scope import Scope
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol

Bound = int | Val
Vectors = list[tuple[Size, Mask]]  # where each vector starts along the axis, and its active lanes
TERMS_PER_BLOCK = 2048  # added one by one before their sum joins the total, for pairwise-grade accuracy


def lane_positions(count: int) -> tuple[Size, dict[Symbol, np.ndarray]]:
    if count == 1:
        return 0, {}
    lane = Symbol("lane", extent=count)
    return lane.poly, {lane: np.arange(count)}


def bound(scope: Scope, size: Size) -> Bound:
    return size if isinstance(size, int) else scope.size(size)


def _quotient(value: Bound, divisor: int) -> Bound:
    return value // divisor if isinstance(value, int) else value.binary("udiv", divisor)


def sweep(
    scope: Scope,
    extent: Size,
    start: Bound,
    stop: Bound,
    lanes: int,
    vectors: int,
    body: Callable[[Vectors], None],
    as_tiles: bool = False,
) -> None:
    """Cover `range(start, stop)` of an axis with `vectors` vectors at a time, and what is left with masks.

    Both bounds are multiples of that width, or `extent`. With `as_tiles`, the rest is one masked tile; otherwise it
    may be a loop over single vectors, which is less code. With 2 vectors of 4 lanes, a length of 21 is two tiles of
    8, then a whole vector and one with a single active lane.
    """
    fn, width = scope.fn, lanes * vectors
    rest = sizes.mod(extent, width)

    def masked(block: Bound, left: Bound, count: int, width: int = width) -> None:
        base = scope.bind(block) * width
        body([(base + at * lanes, lanes_mask(lanes, left - at * lanes)) for at in range(count)])

    first, last = _quotient(start, width), _quotient(stop, width)
    if as_tiles and scope.target.has_masks and not isinstance(rest, int):  # masks are free, so one body serves
        with fn.loop(first, _quotient(stop + (width - 1), width)) as block:
            masked(block, fn.index(stop) - block * width, vectors)
        return
    if isinstance(first, int) and isinstance(last, int) and last - first <= 1:
        for only in range(first, last):
            masked(only, width, vectors)
    else:
        with fn.loop(first, last) as block:
            masked(block, width, vectors)
    if rest == 0:
        return
    left = stop - last * width
    if isinstance(left, int):
        masked(last, left, -(-left // lanes))
    elif isinstance(rest, int) or as_tiles:
        with fn.when(left > 0):
            if isinstance(rest, int):
                masked(last, rest, -(-rest // lanes))
            else:
                masked(last, left, vectors)
    else:
        with fn.loop(last * vectors, _quotient(stop + (lanes - 1), lanes)) as block:
            masked(block, fn.index(stop) - block * lanes, 1, lanes)


def by_blocks(
    scope: Scope, extent: Size, block: int, sums: Sequence[Variable], body: Callable[[Bound, Bound], None]
) -> None:
    """Run `body` over ranges that cover `extent`. It adds into `sums`, which start each range from zero."""
    fn, stop = scope.fn, bound(scope, extent)
    if not sums or sizes.at_most(extent, block):
        body(0, stop)
        return
    totals = [fn.variable(part.get()) for part in sums]
    with fn.loop(0, stop, block) as start:
        for part in sums:
            part.set(0)
        body(start, (start + block).intrinsic("smin", stop))
        for total, part in zip(totals, sums):
            total.set(total.get() + part.get())
    for total, part in zip(totals, sums):
        part.set(total.get())
