"""Which elements of a tensor its views would share in NumPy, found by taking those views of an array of no values.

A region is the steps that lead to it from the tensor that owns the memory: `u[1:].T` is `(index, slice(1, None))` and
then `(np.transpose, (1, 0))`. Steps are only recorded as views are made. They are run when a question is asked.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, has_data, peek
from cotan._ir import sizes
from cotan._ir.graph import TensorType, Value

Step = tuple[Callable[..., np.ndarray], Any]  # a function of an array, and its other argument
Region = tuple[Step, ...]


def index(array: np.ndarray, key: Any) -> np.ndarray:
    """`array[key]`, as a view even of one element."""
    return array[key if has_ellipsis(key) else (*key, ...) if isinstance(key, tuple) else (key, ...)]


def has_ellipsis(key: Any) -> bool:
    return key is ... or (isinstance(key, tuple) and any(item is ... for item in key))


def holds_arrays(key: Any) -> bool:
    """Is this an advanced index, which gathers or scatters?"""
    if isinstance(key, tuple):
        return any(isinstance(item, tuple) or holds_arrays(item) for item in key)
    return isinstance(key, (list, range)) or getattr(key, "ndim", 0) > 0


def reshaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return np.zeros(shape, array.dtype)  # NumPy copies


def raveled(array: np.ndarray, _: None) -> np.ndarray:
    return array.reshape(-1) if array.flags.c_contiguous else np.zeros(array.size, array.dtype)


def diagonal(array: np.ndarray, offset_and_axes: tuple[int, int, int]) -> np.ndarray:
    return array.diagonal(*offset_and_axes)


def windows(array: np.ndarray, widths_and_axes: tuple[Any, Any]) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(array, *widths_and_axes)


def rearranged(array: np.ndarray, subscripts: tuple[Any, Any]) -> np.ndarray:
    """An `einsum` of one operand that sums nothing."""
    return np.einsum(array, *map(list, subscripts))


class _Sample:
    """The memory of a tensor for one guess at what is traced. It is never touched but to mark a gather or a scatter.

    Symbolic sizes take their likely values. Traced integers count 1, 2, ... or -1, -2, ... in the order met, so
    `u[i]` meets `u[i]` and `u[:]` under both guesses, but neither `u[j]` nor `u[0]`.
    """

    def __init__(self, owner: TensorType, sign: int) -> None:
        self.sign = sign
        self.integers: dict[Value, int] = {}
        self.views: dict[int, np.ndarray] = {}  # by step, so that a copy on the way to two regions is made once
        self.memory = np.zeros(self.concrete(owner.shape), np.complex64 if owner.dtype.kind == "c" else bool)

    def concrete(self, item: Any) -> Any:
        if isinstance(item, (tuple, list)):
            return (tuple if isinstance(item, tuple) else list)(map(self.concrete, item))
        if isinstance(item, slice):
            return slice(*self.concrete((item.start, item.stop, item.step)))
        if isinstance(item, (Dim, sizes.Poly)):
            return sizes.estimate(item._size if isinstance(item, Dim) else item)
        if not isinstance(item, Tensor):
            return item
        if has_data(item):
            return peek(Tensor(item._data), "an index")[()]
        if item.dtype == bool:  # a traced mask may hold anywhere
            return np.broadcast_to(True, self.concrete(item._data.shape))
        if item.ndim:  # and so may traced indices
            return slice(None)
        return self.sign * self.integers.setdefault(item._data, len(self.integers) + 1)

    def view(self, region: Region) -> np.ndarray:
        array = self.memory
        for step in region:
            if id(step) not in self.views:
                self.views[id(step)] = step[0](array, self.concrete(step[1]))
            array = self.views[id(step)]
        return array


def _samples(owner: TensorType) -> Iterator[_Sample]:
    yield (first := _Sample(owner, 1))
    if first.integers:
        yield _Sample(owner, -1)


def _holds(question: Callable[[_Sample], bool], owner: TensorType) -> bool:
    try:
        return all(map(question, _samples(owner)))
    except (IndexError, ValueError, MemoryError):  # the guess does not fit, so nothing is known
        return False


def overlap(owner: TensorType, written: Region, read: Region, gathers: bool) -> bool:
    """Do the regions share an element? If `gathers`, the last step of one or both indexes with arrays."""

    def by_address(sample: _Sample) -> bool:
        return np.shares_memory(sample.view(written), sample.view(read))

    def by_marking(sample: _Sample) -> bool:
        is_indexed = bool(written) and written[-1][0] is index
        target, key = (sample.view(written[:-1]), written[-1][1]) if is_indexed else (sample.view(written), ...)
        target[sample.concrete(key)] = 1 + 1j if target.dtype.kind == "c" else 1
        return bool(sample.view(read).any())

    return _holds(by_marking if gathers else by_address, owner)


def ends_in_copy(owner: TensorType, region: Region) -> bool:
    """Is the last step a change of shape that NumPy cannot make without copying?"""
    if region[-1][0] not in (reshaped, raveled):
        return False
    return _holds(lambda sample: not np.may_share_memory(sample.view(region), sample.view(region[:-1])), owner)


def covers(owner: TensorType, outer: Region, inner: Region) -> bool:
    """Is all of `inner` plainly within `outer`: the same view, or inside one block of memory?"""

    def question(sample: _Sample) -> bool:
        a, b = sample.view(outer), sample.view(inner)
        (low, high), (start, end) = map(np.lib.array_utils.byte_bounds, (a, b))
        return low <= start and end <= high and (a.flags.forc or (a.shape, a.strides) == (b.shape, b.strides))

    return _holds(question, owner)
