"""Recurrent networks over `[time, ..., features]`, with PyTorch's layout of the weights."""

from typing import Any

from numpy.typing import ArrayLike

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Shape
from cotan._nn.dense import linear
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert, result_dtype
from cotan._ops.functions import sigmoid, tanh
from cotan._ops.movement import full, slice_axis
from cotan._transforms.api.control_flow import scan


def _prepare(
    xs: ArrayLike, w_input: ArrayLike, w_hidden: ArrayLike, bias: ArrayLike | None, gates: int, context: str
) -> tuple[Tensor, Tensor, Shape]:
    """The inputs' share of every step's gates, the recurrent weights, and the shape of a state."""
    xs, w_input, w_hidden = map(as_tensor, (xs, w_input, w_hidden))
    if xs.ndim < 2 or w_input.ndim != 2 or w_hidden.ndim != 2:
        raise ShapeError(
            f"{context}: cannot run over {type_of(xs)} with the weights {type_of(w_input)} and {type_of(w_hidden)}",
            hint=f"pass [time, ..., features], [{gates} * hidden, features] and [{gates} * hidden, hidden]",
        )
    hidden, dtype = shape_of(w_hidden)[1], result_dtype(xs, w_input, w_hidden, 1.0)
    w_input = conform(convert(w_input, dtype), (gates * hidden, shape_of(xs)[-1]), f"{context}: w_input")
    w_hidden = conform(w_hidden, (gates * hidden, hidden), f"{context}: w_hidden")
    return linear(xs, w_input, bias, context), w_hidden, (*shape_of(xs)[1:-1], hidden)


def _initial_state(given: Any, shape: Shape, like: Tensor, context: str) -> Tensor:
    if given is None:
        return full(shape, 0, like.dtype)
    return conform(convert(given, like.dtype), shape, f"{context}: state")


def _gates(x: Tensor, count: int, shape: Shape) -> list[Tensor]:
    return [slice_axis(x, x.ndim - 1, gate * shape[-1], shape[-1]) for gate in range(count)]


def lstm(
    xs: ArrayLike,
    w_input: ArrayLike,
    w_hidden: ArrayLike,
    bias: ArrayLike | None = None,
    state: Any = None,
    reverse: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Run a long short-term memory over a sequence, as one compiled loop.

    The rows of the weights are the input, forget, cell and output gates, as in PyTorch.

    Args:
        xs: The sequence, `[time, ..., features]`.
        w_input: The weights of the inputs, `[4 * hidden, features]`.
        w_hidden: Those of the state, `[4 * hidden, hidden]`.
        bias: A vector `[4 * hidden]`. For PyTorch's weights, it is the sum of their two biases.
        state: The first `(h, c)`, each `[..., hidden]`. By default they are zeros.
        reverse: Whether to go from the last step to the first. The outputs stay in the order of `xs`.

    Returns:
        `(hs, (h, c))`, which are the `h` of every step as `[time, ..., hidden]`, and the last state.

    Raises:
        ShapeError: If the shapes do not fit.

    Example:
        >>> hs, (h, c) = ct.nn.lstm(np.ones((5, 3)), np.ones((4 * 2, 3)), np.ones((4 * 2, 2)))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """
    from_inputs, w_hidden, shape = _prepare(xs, w_input, w_hidden, bias, 4, "lstm")

    def step(carry: tuple[Tensor, Tensor], from_input: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        h, c = carry
        input_gate, forget_gate, candidate, output_gate = _gates(from_input + linear(h, w_hidden), 4, shape)
        c = sigmoid(forget_gate) * c + sigmoid(input_gate) * tanh(candidate)
        h = sigmoid(output_gate) * tanh(c)
        return (h, c), h

    h, c = (None, None) if state is None else state
    first = _initial_state(h, shape, from_inputs, "lstm"), _initial_state(c, shape, from_inputs, "lstm")
    last, hs = scan(step, first, from_inputs, reverse=reverse)
    return hs, last


def gru(
    xs: ArrayLike,
    w_input: ArrayLike,
    w_hidden: ArrayLike,
    bias: ArrayLike | None = None,
    hidden_bias: ArrayLike | None = None,
    state: Any = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """Run a gated recurrent unit over a sequence, as one compiled loop.

    The rows of the weights are the reset, update and new gates, as in PyTorch.

    Args:
        xs: The sequence, `[time, ..., features]`.
        w_input: The weights of the inputs, `[3 * hidden, features]`.
        w_hidden: Those of the state, `[3 * hidden, hidden]`.
        bias: A vector `[3 * hidden]`, added to the product with the inputs.
        hidden_bias: Another, added to the product with the state before the reset gate scales that.
        state: The first `h`, `[..., hidden]`. By default it is zeros.
        reverse: Whether to go from the last step to the first. The outputs stay in the order of `xs`.

    Returns:
        `(hs, h)`, which are the state after every step as `[time, ..., hidden]`, and the last one.

    Raises:
        ShapeError: If the shapes do not fit.

    Example:
        >>> hs, h = ct.nn.gru(np.ones((5, 3)), np.ones((3 * 2, 3)), np.ones((3 * 2, 2)))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """
    from_inputs, w_hidden, shape = _prepare(xs, w_input, w_hidden, bias, 3, "gru")
    hidden_bias = None if hidden_bias is None else convert(hidden_bias, from_inputs.dtype)

    def step(h: Tensor, from_input: Tensor) -> tuple[Tensor, Tensor]:
        x_reset, x_update, x_new = _gates(from_input, 3, shape)
        h_reset, h_update, h_new = _gates(linear(h, w_hidden, hidden_bias, "gru"), 3, shape)
        reset, update = sigmoid(x_reset + h_reset), sigmoid(x_update + h_update)
        new = tanh(x_new + reset * h_new)
        h = new + update * (h - new)
        return h, h

    last, hs = scan(step, _initial_state(state, shape, from_inputs, "gru"), from_inputs, reverse=reverse)
    return hs, last
