"""LSTM, GRU and RNN, as loops whose products with the inputs are taken beforehand."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.indexing import checked_lengths
from cotan._formats.onnx_import.ops.maths import ACTIVATIONS, clipped
from cotan._ir.errors import UnsupportedError
from cotan._nn.activations import sigmoid
from cotan._ops.checks import conform
from cotan._ops.creation import iota, size_value
from cotan._ops.movement import full, insert_axes, move_axis, stack
from cotan._transforms.control.loop import run_loop

Activation = Callable[..., Tensor]


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * xp.tanh(beta * x)


_ACTIVATIONS: dict[str, Activation] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "tanh": xp.tanh,
    "sigmoid": sigmoid,
    "affine": _affine,
    "scaledtanh": _scaled_tanh,
}


@dataclass
class _Cell:
    """One direction of a layer. Each step takes `x @ W.T` plus the input bias, and the state."""

    node: Node
    recurrent: Tensor  # [hidden, gates * hidden]
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]

    def activate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else clipped(x, -limit, limit))

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activate(0, x + h @ self.recurrent + self.bias)]

    def gru(self, x: Tensor, h: Tensor) -> list[Tensor]:
        x_update, x_reset, x_new = xp.split(x, 3, 1)
        if self.node.get("linear_before_reset"):
            h_update, h_reset, h_new = xp.split(h @ self.recurrent + self.bias, 3, 1)
            h_new = self.activate(0, x_reset + h_reset) * h_new
        else:
            gates = 2 * h.shape[1]
            h_update, h_reset = xp.split(h @ self.recurrent[:, :gates] + self.bias[:gates], 2, 1)
            h_new = (self.activate(0, x_reset + h_reset) * h) @ self.recurrent[:, gates:] + self.bias[gates:]
        update = self.activate(0, x_update + h_update)
        return [(1 - update) * self.activate(1, x_new + h_new) + update * h]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        enter, leave, forget, new = xp.split(x + h @ self.recurrent + self.bias, 4, 1)
        if self.peepholes is not None:
            on_enter, on_leave, on_forget = xp.split(self.peepholes, 3)
            enter, forget = enter + on_enter * c, forget + on_forget * c
        enter = self.activate(0, enter)
        c = (1 - enter if self.node["input_forget"] else self.activate(0, forget)) * c + enter * self.activate(1, new)
        if self.peepholes is not None:
            leave = leave + on_leave * c
        return [self.activate(0, leave) * self.activations[2](c), c]


_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _activations(node: Node, directions: int) -> list[Activation]:
    """Each takes as many of the node's alphas and betas as it needs, in order."""
    supplies = {name: list(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    found: list[Activation] = []
    for name in node.get("activations") or _DEFAULT_ACTIVATIONS[node.op] * directions:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"cotan has no activation {name!r}")
        function = _ACTIVATIONS[name.lower()]
        wanted = [key for key in inspect.signature(function).parameters if supplies.get(key)]
        found.append(partial(function, **{key: supplies[key].pop(0) for key in wanted}))
    return found


def _unrolled(cell: _Cell, xs: Tensor, state: list[Tensor], live: Tensor | None, reverse: bool) -> list[Tensor]:
    """The outputs and the last state. Where `live` is false the state stands still and the output is 0."""

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = getattr(cell, cell.node.op.lower())(rows[0], *state)
        if live is None:
            return new, new[:1]
        return [xp.where(rows[1], a, b) for a, b in zip(new, state)], [xp.where(rows[1], new[0], 0)]

    final, ys = run_loop(step, state, [xs] if live is None else [xs, live], shape_of(xs)[0], reverse=reverse)
    return [*ys, *final]


@OPS.op("RNN", "GRU", "LSTM", folds=False)
def layer(node: Node, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Tensor]:
    biases, lengths, h, c, peepholes = (*optional, *[None] * 5)[:5]
    direction = node["direction"] if "direction" in node.given else "forward"  # the first GRU misspells its default
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    batch_first, starts = node.get("layout"), [h, c] if node.op == "LSTM" else [h]
    if batch_first:
        x, starts = move_axis(x, 0, 1), [None if start is None else move_axis(start, 0, 1) for start in starts]
    time, batch, _ = shape_of(x)
    shape = len(reversals), batch, shape_of(r)[2]
    state = [full(shape, 0, x.dtype) if start is None else conform(start, shape, "the state") for start in starts]
    live = None
    if lengths is not None:
        lengths = checked_lengths(conform(lengths, (batch,), "sequence_lens"), size_value(time))
        live = insert_axes(insert_axes(iota(time), [1]) < lengths, [2])
        x = xp.where(live, x, 0)  # the padding may hold anything
    biases = full((len(reversals), 2 * shape_of(r)[1]), 0, x.dtype) if biases is None else biases
    activations, count = _activations(node, len(reversals)), len(_DEFAULT_ACTIVATIONS[node.op])
    results = []
    for at, reverse in enumerate(reversals):
        input_bias, bias = xp.split(biases[at], 2)
        cell = _Cell(node, r[at].T, bias, None if peepholes is None else peepholes[at], activations[at * count :])
        results.append(_unrolled(cell, x @ w[at].T + input_bias, [part[at] for part in state], live, reverse))
    y, *final = [stack(parts, parts[0].ndim - 2) for parts in zip(*results)]
    return [move_axis(y, 2, 0), *(move_axis(part, 1, 0) for part in final)] if batch_first else [y, *final]
