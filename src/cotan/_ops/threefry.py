"""The block cipher behind random numbers: Threefry-2x32 with 20 rounds.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._core.primitive import Primitive, apply
from cotan._core.tensor import Tensor
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.movement import with_lanes

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _encrypt(k0: Any, k1: Any, x0: Any, x1: Any) -> list[Any]:
    """Works on arrays and on tensors."""
    keys = k0, k1, k0 ^ k1 ^ _PARITY
    x0, x1 = x0 + k0, x1 + k1
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << distance) | (x1 >> (32 - distance))) ^ x0
        x0, x1 = x0 + keys[block % 3], x1 + (keys[(block + 1) % 3] + block)
    return [x0, x1]


@define_op
class Threefry(Primitive):
    """Two words of noise from two of key and two of counter. All are uint32 tensors of one shape."""

    differentiable = False

    def infer(self, *words: TensorType) -> Sequence[TensorType]:
        if words != (TensorType(words[0].shape, np.dtype("uint32")),) * 4:
            raise DTypeError(f"threefry: takes four uint32 tensors of one shape, not {list(words)}")
        return words[:2]

    def reference(self, *words: np.ndarray) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return _encrypt(*words)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return apply(self, with_lanes(inputs, batched, size))

    def expand(self, *words: Tensor) -> Sequence[Tensor]:
        return _encrypt(*words)
