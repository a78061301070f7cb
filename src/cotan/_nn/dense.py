"""The affine map of a dense layer, which the recurrent ones use too."""

from numpy.typing import ArrayLike

from cotan._core.tensor import Tensor, shape_of
from cotan._ops.checks import conform
from cotan._ops.contraction import contract
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import promote


def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, context: str = "linear") -> Tensor:
    """`x @ weight.T + bias`."""
    x, weight = promote(x, weight)
    rows = range(x.ndim - 1)
    y = contract(x, [*rows, "in"], weight, ["out", "in"], [*rows, "out"], context)
    return y if bias is None else y + conform(as_tensor(bias), shape_of(y)[-1:], f"{context}: bias")
