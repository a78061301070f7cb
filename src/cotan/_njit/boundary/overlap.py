"""Arrays of the caller's that share memory. Where one is written, they become views of one storage that spans them."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

_EFFORT: Any = 1000  # for NumPy's exact test, which is NP-hard


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return np.shares_memory(a, b, max_work=_EFFORT)
    except np.exceptions.TooHardError:
        return True


def repeats_elements(a: np.ndarray) -> bool:
    """Might two indices name one element?"""
    if not a.size:
        return False
    reach = a.itemsize
    for stride, length in sorted((abs(stride), n) for stride, n in zip(a.strides, a.shape) if n > 1):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def groups(arrays: Mapping[str, np.ndarray], written: set[str]) -> list[frozenset[str]]:
    """The sets of arrays that one of the `written` ties together."""
    found = [{path} for path in written if repeats_elements(arrays[path])]
    for path, other in itertools.product(written, arrays):
        if path != other and overlap(arrays[path], arrays[other]):
            joined = {path, other}.union(*(group for group in found if group & {path, other}))
            found = [group for group in found if not group & joined] + [joined]
    return [frozenset(group) for group in found]


def span(*arrays: np.ndarray) -> tuple[np.ndarray, list[tuple[int, ...]]] | None:
    """One row over the memory of all, and each one's offset and strides in it. None if they are not in one piece."""
    bounds = sorted((*np.lib.array_utils.byte_bounds(a), at) for at, a in enumerate(arrays))
    low, high, first = bounds[0]
    for start, end, _ in bounds:
        if start >= high:
            return None
        high = max(high, end)
    size = arrays[0].itemsize
    places = [(a.ctypes.data - low, *a.strides) for a in arrays]
    if len({a.dtype for a in arrays}) > 1 or any(number % size for place in places for number in place):
        return None
    forwards: Any = (*(slice(None, None, -1 if stride < 0 else 1) for stride in arrays[first].strides), ...)
    corner = arrays[first][forwards]
    row = np.lib.stride_tricks.as_strided(corner, ((high - low) // size,), (size,))
    return row, [tuple(number // size for number in place) for place in places]
