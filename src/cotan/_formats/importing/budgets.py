"""How much memory loading may spend on a file's say-so: a few bytes can ask for gigabytes."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from cotan._core.primitive import TooLarge
from cotan._ir.errors import UnsupportedError
from cotan._ops.creation import LITERAL_LIMIT

UNLISTED_LIMIT = 1 << 24  # elements that a file's constants have, in all, beyond an allowance for each listed value
OVERLAP_LIMIT = 4  # how many times over the tensors that a model reads from a file of data may cover it
_ALLOWED_PER_VALUE = 1024
_FOLDED_PER_OP = 1 << 20
_FOLDED_PER_TRACE = 1 << 25
_FOLDED_PER_STORED = 8  # a weight may be cast, shifted, scaled and transposed before it is used


class FillBudget:
    """For the constants of one file that list only some of their elements."""

    def __init__(self) -> None:
        self.used = 0

    def take(self, count: int, listed: int, described: str) -> None:
        used = self.used + max(count - _ALLOWED_PER_VALUE * listed, 0)
        if used > UNLISTED_LIMIT:
            raise UnsupportedError(
                f"{described} with only {listed:,} of its values listed, which takes the file past the limit of "
                f"{UNLISTED_LIMIT:,} elements to fill in",
                "store it in full, or feed it with ct.load(..., inputs=)",
            )
        self.used = used


class FoldingBudget:
    """For the results of the ops that run on constants during one trace. What does not fit runs with the model."""

    def __init__(self) -> None:
        self.left = _FOLDED_PER_TRACE
        self.counted: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

    def largest_result(self, operands: Sequence[np.ndarray]) -> int:
        dense = [x for x in operands if all(stride or size == 1 for stride, size in zip(x.strides, x.shape))]
        largest = max(_FOLDED_PER_OP, sum(x.size for x in dense))
        if any(x.size > largest for x in operands):  # a broadcast: an op may well copy it
            raise TooLarge
        self.left += _FOLDED_PER_STORED * self._count(dense)
        return max(min(largest, self.left), LITERAL_LIMIT)

    def take(self, results: Sequence[np.ndarray]) -> None:
        self.left -= self._count(results)

    def _count(self, arrays: Sequence[np.ndarray]) -> int:
        """The elements of those that have not been counted yet, small ones aside."""
        new = {id(x): x for x in arrays if x.size > LITERAL_LIMIT and id(x) not in self.counted}
        self.counted.update(new)
        return sum(x.size for x in new.values())
