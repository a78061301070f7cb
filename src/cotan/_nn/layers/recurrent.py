"""Recurrent layers."""

from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array import namespace as xp
from cotan._array.trees import dataclass
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT32, as_dtype
from cotan._nn.layers.feedforward import lecun_uniform
from cotan._nn.recurrent import gru, lstm
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._random import samplers as random


def _gate_weights(key: ArrayLike, gates: int, inputs: int, hidden: int, dtype: DTypeLike) -> tuple[Tensor, Tensor]:
    """Those of the inputs and those of the state."""
    first, second = random.split(key)
    return lecun_uniform(first, (gates * hidden, inputs), dtype), lecun_uniform(second, (gates * hidden, hidden), dtype)


@dataclass(eq=False)
class LSTM:
    """A layer that runs `nn.lstm` with these weights. `init` makes one.

    Attributes:
        w_input: A matrix `[4 * hidden, inputs]`.
        w_hidden: A matrix `[4 * hidden, hidden]`.
        bias: A vector `[4 * hidden]`.

    Example:
        >>> layer = ct.nn.LSTM.init(ct.random.key(0), 3, 2)
        >>> hs, (h, c) = layer(np.ones((5, 3), np.float32))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with uniform random weights.

        The forget gate's bias is 1, so that memory lasts from the start (Jozefowicz et al., 2015). The others are 0.

        Args:
            key: A key of `ct.random`.
            inputs: The number of features of each step.
            hidden: The length of the state.
            dtype: The type of the weights.
        """
        w_input, w_hidden = _gate_weights(key, 4, inputs, hidden, dtype)
        return cls(w_input, w_hidden, cast(iota(4 * hidden) // hidden == 1, as_dtype(dtype)))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run over `[time, ..., inputs]`, and give `(hs, (h, c))`. The arguments are those of `nn.lstm`."""
        return lstm(xs, self.w_input, self.w_hidden, self.bias, state, reverse)


@dataclass(eq=False)
class GRU:
    """A layer that runs `nn.gru` with these weights. `init` makes one.

    Attributes:
        w_input: A matrix `[3 * hidden, inputs]`.
        w_hidden: A matrix `[3 * hidden, hidden]`.
        bias: A vector `[3 * hidden]`, for the inputs.
        hidden_bias: Another, for the state.

    Example:
        >>> layer = ct.nn.GRU.init(ct.random.key(0), 3, 2)
        >>> hs, h = layer(np.ones((5, 3), np.float32))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor
    hidden_bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with uniform random weights, and biases of 0.

        Args:
            key: A key of `ct.random`.
            inputs: The number of features of each step.
            hidden: The length of the state.
            dtype: The type of the weights.
        """
        w_input, w_hidden = _gate_weights(key, 3, inputs, hidden, dtype)
        return cls(w_input, w_hidden, xp.zeros(3 * hidden, dtype), xp.zeros(3 * hidden, dtype))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, Tensor]:
        """Run over `[time, ..., inputs]`, and give `(hs, h)`. The arguments are those of `nn.gru`."""
        return gru(xs, self.w_input, self.w_hidden, self.bias, self.hidden_bias, state, reverse)
