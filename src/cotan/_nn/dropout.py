"""Dropout."""

from numpy.typing import ArrayLike

from cotan._array.operands import real_operand
from cotan._core.tensor import Tensor, shape_of, snapshot
from cotan._ir.errors import ArgumentError
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, convert, where
from cotan._ops.movement import broadcasts_to
from cotan._random import samplers as random
from cotan._random.samplers import ShapeLike


def dropout(
    x: ArrayLike, rate: float | Tensor, key: ArrayLike, training: bool = True, shape: ShapeLike | None = None
) -> Tensor:
    """Zero each element with probability `rate`, and scale up the rest so that the mean stays as it is.

    The mask has `shape`, if that is given, and broadcasts to `x`.
    """
    if isinstance(rate, (int, float)) and not 0 <= rate <= 1:
        raise ArgumentError(f"dropout: the rate must be between 0 and 1, not {rate}")
    if not training:
        return snapshot(as_tensor(x))
    x, dtype = real_operand(x, "dropout")
    chance = convert(1 - rate, x.dtype)
    kept = broadcasts_to(random.bernoulli(key, chance, shape_of(x) if shape is None else shape), shape_of(x), "dropout")
    return cast(where(kept, x * (1 / where(chance == 0, 1, chance)), 0), dtype)
