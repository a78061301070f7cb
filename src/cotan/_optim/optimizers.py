"""Optimisers on trees of parameters. Their state is a tree too, so a whole training step compiles."""

from dataclasses import dataclass
from typing import Any

from cotan._array.arguments import inexact
from cotan._array.euclidean import euclidean_norm
from cotan._core import tree
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, shape_of, type_of
from cotan._ir.dtypes import FLOAT32, FLOAT64, INEXACT, INT64, arithmetic_dtype
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor, constant, weak
from cotan._ops.elementwise import cast, convert, where
from cotan._ops.functions import sqrt
from cotan._ops.movement import full

Rate = Any  # a number, or a function from the count of steps taken to a number
Number = float | Tensor  # a hyperparameter may be traced or differentiated


def _is_off(setting: Number) -> bool:
    """Is it 0 for sure? A term that is left out would drop the gradient in its factor."""
    is_fixed = not isinstance(setting, Tensor) or (is_concrete(setting) and not is_differentiated(setting))
    return is_fixed and not setting


def _weak(setting: Number) -> Number:
    """As a Python number would, it leaves float32 parameters in float32."""
    return setting if type(setting) in (int, float) else weak(convert(setting, FLOAT64))


class Optimizer:
    """`state = opt.init(params)`, and then `params, state = opt.step(params, grads, state)`.

    The state is a dict: the count of steps under "step", and a tree like the parameters for each running average.
    """

    learning_rate: Rate
    averages: tuple[str, ...]

    def _update(self, p: Tensor, g: Tensor, rate: Tensor, count: Tensor, *averages: Tensor) -> tuple[Tensor, ...]:
        """One parameter and its averages after step number `count`, counted from 1."""
        raise NotImplementedError

    def init(self, params: Any) -> dict[str, Any]:
        def zeros(p: Any) -> Tensor:
            return full(shape_of(p := _parameter(p)), 0, arithmetic_dtype(p.dtype))

        return {"step": constant(0, INT64)} | {name: tree.map_leaves(zeros, params) for name in self.averages}

    def step(self, params: Any, grads: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        leaves, structure = tree.flatten(params)
        if missing := [name for name in self.averages if name not in state]:
            raise ArgumentError(
                f"optimiser step: the state has no {missing[0]!r}",
                "take it from the init of an optimiser of this kind, whose momentum is not a plain 0",
            )
        others = [_leaves_like(structure, grads, "grads")]
        others += [_leaves_like(structure, state[name], f"state[{name!r}]") for name in self.averages]
        taken = as_tensor(state["step"])
        rate = self.learning_rate(taken) if callable(self.learning_rate) else self.learning_rate
        rate, count = (weak(convert(x, FLOAT64)) for x in (rate, taken + 1))
        rows = []
        for name, p, *parts in zip(tree.leaf_names(structure, "params"), map(_parameter, leaves), *others):
            dtype = arithmetic_dtype(p.dtype)
            g, *averages = (conform(convert(x, dtype), shape_of(p), f"optimiser step of {name}") for x in parts)
            moved, *averages = self._update(convert(p, dtype), g, rate, count, *averages)
            rows.append([cast(moved, p.dtype), *(cast(average, dtype) for average in averages)])
        params, *trees = (structure.unflatten([row[i] for row in rows]) for i in range(1 + len(self.averages)))
        return params, {"step": taken + 1} | dict(zip(self.averages, trees))


def _parameter(p: Any) -> Tensor:
    p = as_tensor(p)
    if p.dtype not in INEXACT:
        raise DTypeError(f"an optimiser cannot move a parameter of type {type_of(p)}", hint="keep it out of params")
    return p


def _leaves_like(structure: tree.Structure, other: Any, name: str) -> list[Any]:
    try:
        return structure.flatten_up_to(other)
    except ValueError:
        found = tree.show_structure(tree.flatten(other)[1])
        raise ArgumentError(
            f"optimiser step: params is {tree.show_structure(structure)}, but {name} is {found}"
        ) from None


def _squared(x: Tensor) -> Tensor:
    magnitude = abs(x) if x.dtype.kind == "c" else x
    return magnitude * magnitude


@dataclass(frozen=True)
class _SGD(Optimizer):
    learning_rate: Rate
    momentum: Number
    nesterov: bool
    weight_decay: Number
    averages: tuple[str, ...]

    def _update(self, p: Tensor, g: Tensor, rate: Tensor, count: Tensor, *averages: Tensor) -> tuple[Tensor, ...]:
        g = g if _is_off(self.weight_decay) else g + _weak(self.weight_decay) * p
        if not averages:
            return (p - rate * g,)
        momentum = _weak(self.momentum)
        velocity = momentum * averages[0] + g
        return p - rate * (g + momentum * velocity if self.nesterov else velocity), velocity


@dataclass(frozen=True)
class _Adam(Optimizer):
    learning_rate: Rate
    b1: Number
    b2: Number
    eps: Number
    weight_decay: Number
    averages: tuple[str, ...] = ("mean", "square")

    def __post_init__(self) -> None:
        if not all(0 <= b < 1 for b in (self.b1, self.b2) if not isinstance(b, Tensor) or is_concrete(b)):
            raise ArgumentError(f"adam: b1 and b2 must be at least 0 and under 1, not {self.b1} and {self.b2}")

    def _update(self, p: Tensor, g: Tensor, rate: Tensor, count: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        b1, b2, eps = map(_weak, (self.b1, self.b2, self.eps))
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * _squared(g)
        p = p if _is_off(self.weight_decay) else p * (1 - rate * _weak(self.weight_decay))
        # The slope of the root at 0 is infinite, and would spoil a gradient through the step.
        size = where(v == 0, 0, sqrt(v * (1 / (1 - b2**count))))
        return p - rate / (1 - b1**count) * m / (size + eps), m, v


def sgd(learning_rate: Rate, momentum: Number = 0.0, nesterov: bool = False, weight_decay: Number = 0.0) -> Optimizer:
    """Gradient descent. `learning_rate` is a number or a schedule."""
    return _SGD(learning_rate, momentum, nesterov, weight_decay, () if _is_off(momentum) else ("velocity",))


def adam(learning_rate: Rate, b1: Number = 0.9, b2: Number = 0.999, eps: Number = 1e-8) -> Optimizer:
    """Adam (Kingma and Ba, 2015). `learning_rate` is a number or a schedule."""
    return _Adam(learning_rate, b1, b2, eps, 0.0)


def adamw(
    learning_rate: Rate, b1: Number = 0.9, b2: Number = 0.999, eps: Number = 1e-8, weight_decay: Number = 0.01
) -> Optimizer:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""
    return _Adam(learning_rate, b1, b2, eps, weight_decay)


def global_norm(grads: Any) -> Tensor:
    """The Euclidean norm of all the leaves together."""
    leaves = [cast(x, arithmetic_dtype(x.dtype)) for x in map(inexact, tree.flatten(grads)[0])]
    return euclidean_norm(leaves) if leaves else constant(0, FLOAT32)


def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """The tree, scaled down if need be so that its `global_norm` is at most `max_norm`."""
    norm = global_norm(grads)
    factor = where(norm <= max_norm, 1, max_norm / where(norm == 0, 1, norm))
    return tree.map_leaves(lambda g: cast(g * factor, g.dtype), tree.map_leaves(as_tensor, grads))
