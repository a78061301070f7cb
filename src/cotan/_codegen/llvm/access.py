"""Loading and storing lanes at known distances from a pointer, by the cheapest instructions that touch nothing else."""

import numpy as np

from cotan._codegen.llvm.builder import I1, I32, I64, VOID, Function, Type, Val
from cotan._compiler.target import Target

# Which lanes are active: all of them, those that a constant says, or those that a vector of i1 says.
Mask = np.ndarray | Val | None
_DENSE = 4  # a span of up to this many elements per lane is moved whole and shuffled


def mask_value(fn: Function, mask: Mask, lanes: int = 1) -> Val:
    """`lanes` is the width for a mask of None, which has none of its own."""
    if mask is None:
        return fn.const(1, I1.times(lanes))
    return mask if isinstance(mask, Val) else fn.vector(mask.tolist(), I1)


def first_lanes(lanes: int, count: Val) -> Val:
    """The mask of the first `count` of `lanes` lanes."""
    return count.fn.vector(range(lanes), I32) < count.intrinsic("smin", lanes).convert("trunc", I32)


def intersect(fn: Function, a: Mask, b: Mask) -> Mask:
    """The lanes that are active in `a` and in `b`."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a & b
    return mask_value(fn, a) & mask_value(fn, b)


def _masked(name: str, pointer: Val, type: Type, mask: Val, value: Val | None = None) -> Val:
    fn, callee = pointer.fn, f"llvm.masked.{name}.{type.suffix}.{pointer.type.suffix}"
    alignment = fn.const(type.bits // 8, I32)
    if value is None:
        return fn.call(callee, type, pointer, alignment, mask, fn.const(0, type))
    return fn.call(callee, VOID, value, pointer, alignment, mask)


def load_run(pointer: Val, type: Type, mask: Mask) -> Val:
    """Consecutive elements. Inactive lanes are 0."""
    return pointer.load(type) if mask is None else _masked("load", pointer, type, mask_value(pointer.fn, mask))


def store_run(pointer: Val, value: Val, mask: Mask) -> None:
    if mask is None:
        pointer.store(value)
    else:
        _masked("store", pointer, value.type, mask_value(pointer.fn, mask), value)


def gather(pointer: Val, offsets: Val, element: Type, mask: Mask) -> Val:
    lanes, pointers = offsets.type.lanes, pointer.offset(offsets, element)
    return _masked("gather", pointers, element.times(lanes), mask_value(pointer.fn, mask, lanes))


def scatter(pointer: Val, offsets: Val, value: Val, mask: Mask) -> None:
    pointers = pointer.offset(offsets, value.type.times(1))
    _masked("scatter", pointers, value.type, mask_value(pointer.fn, mask, value.type.lanes), value)


def prefetch(pointer: Val, nearest: bool = True) -> None:
    """Start to fetch a line into the L1 cache, or else L2. It never faults, so it may pass the end of an array."""
    for_reading, locality, as_data = (pointer.fn.const(hint, I32) for hint in (0, 3 if nearest else 2, 1))
    pointer.fn.call("llvm.prefetch.p0", VOID, pointer, for_reading, locality, as_data)


def _sources(offsets: np.ndarray, active: np.ndarray, span: int) -> np.ndarray:
    """For each element of a span, the lane that stands for it, or -1: the offsets [2, 0] give [1, -1, 0]."""
    lanes = np.full(span, -1)
    lanes[offsets[active]] = np.flatnonzero(active)
    return lanes


def _span_mask(mask: Val, sources: np.ndarray) -> Val:
    picks = np.where(sources < 0, mask.type.lanes, sources).tolist()
    return mask if picks == list(range(mask.type.lanes)) else mask.shuffle(picks, mask.like(0))


def _next_power_of_two(span: int) -> int:
    return 1 << (span - 1).bit_length()


def _needs_padding(target: Target, span: int) -> bool:
    """Is one masked move of a whole register better than the several moves that LLVM cuts an odd length into?"""
    return target.has_masks and span > 8 and span != _next_power_of_two(span)


def _are_consecutive(offsets: np.ndarray) -> bool:
    return offsets.tolist() == list(range(_next_power_of_two(len(offsets))))


def distribute(value: Val, picks: np.ndarray, mask: Mask) -> Val:
    """The lanes `picks` of `value`. Inactive lanes hold some number.

    When only the two lowest of eight 64-bit lanes are needed, LLVM 22 narrows `vpermpd` to `vpermilpd`, which reads
    another bit of each index and so picks the wrong lane. Zeros in the other lanes leave it no `vpermpd` to narrow.
    """
    if (
        value.type.bits == 64
        and value.type.lanes > 1
        and len(picks) > 2
        and isinstance(mask, np.ndarray)
        and not mask[2:].any()
    ):
        return value.shuffle(np.where(mask, picks, value.type.lanes).tolist(), value.like(0))
    return value.shuffle(picks.tolist())


def load(target: Target, pointer: Val, offsets: np.ndarray, element: Type, mask: Mask, constant: bool) -> Val:
    """The elements at `offsets` from `pointer`. Inactive lanes hold some number.

    [0, 1, 2, 3]    one load                          [5, 5, 5, 5]       one element, given as a scalar
    [0, 2, 4, 6]    a load of 7, then a shuffle       [0, 64, 128, 192]  a load for each, or under a mask a gather
    """
    fn, lanes = pointer.fn, len(offsets)
    if mask is None and _are_consecutive(offsets):
        return pointer.load(element.times(lanes), constant)
    active = mask if isinstance(mask, np.ndarray) else np.ones(lanes, bool)
    if not active.any():
        return fn.const(0, element)
    low = int(offsets[active].min())
    pointer, offsets = pointer.offset(low, element), np.where(active, offsets - low, 0)
    span = int(offsets.max()) + 1
    distinct = sorted(set(offsets.tolist()))
    is_dense = span <= _DENSE * len(distinct)
    if isinstance(mask, Val):
        if is_dense and len(distinct) == lanes:
            sources = _sources(offsets, active, _next_power_of_two(span))
            whole = _masked("load", pointer, element.times(len(sources)), _span_mask(mask, sources))
            return whole.shuffle(offsets.tolist())
        return gather(pointer, fn.vector(offsets.tolist(), I64), element, mask)
    if span == 1:
        return pointer.load(element, constant)
    if is_dense:
        if _needs_padding(target, span):
            inside = fn.vector([at < span for at in range(_next_power_of_two(span))], I1)
            return _masked("load", pointer, element.times(_next_power_of_two(span)), inside).shuffle(offsets.tolist())
        return distribute(pointer.load(element.times(span), constant), offsets, mask)
    value = fn.const(0, element.times(len(distinct)))
    for lane, offset in enumerate(distinct):
        value = value.with_lane(lane, pointer.offset(offset, element).load(element, constant))
    return distribute(value, np.searchsorted(distinct, offsets), mask)


def store(target: Target, pointer: Val, offsets: np.ndarray, value: Val, mask: Mask) -> None:
    """The offsets of the active lanes are distinct."""
    fn, element = pointer.fn, value.type.times(1)
    if mask is None and _are_consecutive(offsets):
        pointer.store(value)
        return
    active = mask if isinstance(mask, np.ndarray) else np.ones(len(offsets), bool)
    if not active.any():
        return
    low, count = int(offsets[active].min()), int(active.sum())
    pointer, offsets = pointer.offset(low, element), offsets - low
    span = int(offsets[active].max()) + 1
    if not isinstance(mask, Val) and span == count and not _needs_padding(target, span):
        pointer.store(value.shuffle(_sources(offsets, active, span).tolist()))
    elif span == count or (target.has_masks and span <= _DENSE * count):
        sources = _sources(offsets, active, _next_power_of_two(span))
        wide = value.shuffle(sources.tolist())
        _masked("store", pointer, wide.type, _span_mask(mask_value(fn, mask, len(offsets)), sources), wide)
    elif isinstance(mask, Val):
        scatter(pointer, fn.vector(offsets.tolist(), I64), value, mask)
    else:
        for lane in np.flatnonzero(active).tolist():
            pointer.offset(int(offsets[lane]), element).store(value.lane(lane))


def stream(pointer: Val, value: Val) -> None:
    """Store an aligned vector without first reading its cache line."""
    pointer.fn.do(f"store {value}, {pointer}, align {value.type.lanes * value.type.bits // 8}, !nontemporal !{{i32 1}}")


def blend(whole: Val, offsets: np.ndarray, value: Val, active: np.ndarray) -> Val:
    """`whole` with the active lanes of `value` put at `offsets`."""
    size = whole.type.lanes
    sources = _sources(offsets, active, size)
    if (sources >= 0).all():
        return value.shuffle(sources.tolist())
    if value.type.lanes == 1:
        return whole.with_lane(int(offsets[0]), value)
    return whole.shuffle([size + at if sources[at] >= 0 else at for at in range(size)], value.shuffle(sources.tolist()))


def interleave(rows: list[Val]) -> list[Val]:
    """Transpose a power of two of vectors: the results, end to end, hold all first lanes, then all second ones."""
    lanes, half = rows[0].type.lanes, len(rows) // 2
    zipped = [at // 2 + at % 2 * lanes for at in range(2 * lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:])
        rows = [a.shuffle(picks, b) for a, b in pairs for picks in (zipped[:lanes], zipped[lanes:])]
    return rows
