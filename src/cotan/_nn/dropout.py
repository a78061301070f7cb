"""Dropout."""

from numpy.typing import ArrayLike

from cotan._array.arguments import real_operand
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
    """Set random elements to 0, and scale up the rest so that the expected value stays as it is.

    Args:
        x: Real numbers.
        rate: The probability that an element is set to 0.
        key: A key of `ct.random`. Use a new one for each call.
        training: If False, `x` is returned as it is.
        shape: The shape of the random mask, which broadcasts to `x`. An axis of length 1 is dropped or kept as a whole.

    Returns:
        A tensor in the shape of `x`.

    Raises:
        ValueError: If `rate` is a Python number outside 0 to 1.
        ShapeError: If `shape` does not broadcast to `x`.

    Example:
        >>> print(ct.unique(ct.nn.dropout(np.ones(100), 0.75, ct.random.key(0))))
        [0. 4.]
    """
    if isinstance(rate, (int, float)) and not 0 <= rate <= 1:
        raise ArgumentError(f"dropout: the rate must be between 0 and 1, not {rate}")
    if not training:
        return snapshot(as_tensor(x))
    x, dtype = real_operand(x, "dropout")
    chance = convert(1 - rate, x.dtype)
    kept = broadcasts_to(random.bernoulli(key, chance, shape_of(x) if shape is None else shape), shape_of(x), "dropout")
    return cast(where(kept, x * (1 / where(chance == 0, 1, chance)), 0), dtype)
