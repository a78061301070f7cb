"""Optimisers on trees of parameters. Their state is a tree too, so a whole training step compiles."""

from dataclasses import dataclass
from typing import Any

from cotan._core import tree
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, shape_of, type_of
from cotan._ir.dtypes import FLOAT32, FLOAT64, INEXACT, INT64, arithmetic_dtype
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor, constant, weak
from cotan._ops.elementwise import cast, convert, where
from cotan._ops.functions import sqrt
from cotan._ops.movement import full
from cotan._optim.masks import Mask

Rate = Any  # a number, or a function from the count of steps taken to a number
Number = float | Tensor  # a hyperparameter may be traced or differentiated
Moved = tuple[Tensor, list[Tensor]]  # a parameter and its running averages


def _is_off(setting: Number) -> bool:
    """Is it 0 for sure? A term that is left out would drop the gradient in its factor."""
    is_fixed = not isinstance(setting, Tensor) or (is_concrete(setting) and not is_differentiated(setting))
    return is_fixed and not setting


def _weak(setting: Number) -> Number:
    """As a Python number would, it leaves float32 parameters in float32."""
    return setting if type(setting) in (int, float) else weak(convert(setting, FLOAT64))


class Optimizer:
    """A rule that moves params along their gradients. `sgd`, `adam` and `adamw` make one.

    It holds only its settings. What changes from step to step is in a state that you pass in and get back, so a whole
    training step can be compiled. A numeric setting may be a tensor, so `grad` and `vmap` can tune it.

    Example:
        >>> optimizer, params = ct.optim.sgd(0.25), {"w": 8.0}
        >>> state = optimizer.init(params)
        >>> for _ in range(3):
        ...     grads = ct.grad(lambda params: params["w"] ** 2)(params)
        ...     params, state = optimizer.step(params, grads, state)
        >>> print(params["w"], state["step"])
        1.0 3
    """

    learning_rate: Rate
    weight_decay: Number
    averages: tuple[str, ...]  # the names of the running averages in the state
    _decayed: Mask
    _frozen: Mask

    def _update(
        self, p: Tensor, g: Tensor, averages: list[Tensor], rate: Tensor, decay: Number, count: Tensor
    ) -> Moved:
        """One parameter after step number `count`, counted from 1."""
        raise NotImplementedError

    def init(self, params: Any) -> dict[str, Any]:
        """Make the state for a first step.

        Args:
            params: A tree of float or complex tensors, such as a layer or `model.trainable`.

        Returns:
            A dict with the count of steps under "step", and a tree like `params` for each running average.

        Raises:
            ValueError: If `frozen` does not fit `params`.
            TypeError: If a param that needs a running average holds integers.
        """
        leaves, structure = tree.flatten(params)
        frozen = self._frozen.flags(params)

        def zeros(p: Any, is_frozen: bool) -> Tensor:
            if is_frozen:
                return full((0,), 0, FLOAT32)
            p = _parameter(p)
            return full(shape_of(p), 0, arithmetic_dtype(p.dtype))

        averages = {name: structure.unflatten(map(zeros, leaves, frozen)) for name in self.averages}
        return {"step": constant(0, INT64)} | averages

    def step(self, params: Any, grads: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Take one step. No argument is changed.

        Args:
            params: The tree to move. Each leaf keeps its dtype.
            grads: Its gradient, a tree like it.
            state: What `init` or the last step gave.

        Returns:
            The new `(params, state)`.

        Raises:
            ValueError: If `grads`, `state` or a mask is another tree than `params`.
            ShapeError: If a gradient has another shape than its param.
            TypeError: If a param that is not frozen holds integers.
        """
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
        names = tree.leaf_names(structure, "params")
        frozen, decayed = self._frozen.flags(params), self._decayed.flags(params)
        moved: list[Moved] = []
        for name, is_frozen, decays, p, g, *averages in zip(names, frozen, decayed, leaves, *others):
            if is_frozen:
                moved.append((p, averages))
                continue
            p = _parameter(p)
            dtype, decay = arithmetic_dtype(p.dtype), self.weight_decay if decays else 0.0
            context = f"optimiser step of {name}"
            g, *averages = (conform(convert(x, dtype), shape_of(p), context) for x in (g, *averages))
            new, averages = self._update(convert(p, dtype), g, averages, rate, decay, count)
            moved.append((cast(new, p.dtype), [cast(average, dtype) for average in averages]))
        trees = {name: structure.unflatten(own[at] for _, own in moved) for at, name in enumerate(self.averages)}
        return structure.unflatten(p for p, _ in moved), {"step": taken + 1} | trees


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
    weight_decay: Number
    _decayed: Mask
    _frozen: Mask
    momentum: Number
    nesterov: bool
    averages: tuple[str, ...]

    def _update(
        self, p: Tensor, g: Tensor, averages: list[Tensor], rate: Tensor, decay: Number, count: Tensor
    ) -> Moved:
        g = g if _is_off(decay) else g + _weak(decay) * p
        if not averages:
            return p - rate * g, []
        momentum = _weak(self.momentum)
        velocity = momentum * averages[0] + g
        return p - rate * (g + momentum * velocity if self.nesterov else velocity), [velocity]


@dataclass(frozen=True)
class _Adam(Optimizer):
    learning_rate: Rate
    weight_decay: Number
    _decayed: Mask
    _frozen: Mask
    b1: Number
    b2: Number
    eps: Number
    averages: tuple[str, ...] = ("mean", "square")

    def __post_init__(self) -> None:
        if not all(0 <= b < 1 for b in (self.b1, self.b2) if not isinstance(b, Tensor) or is_concrete(b)):
            raise ArgumentError(f"adam: b1 and b2 must be at least 0 and under 1, not {self.b1} and {self.b2}")

    def _update(
        self, p: Tensor, g: Tensor, averages: list[Tensor], rate: Tensor, decay: Number, count: Tensor
    ) -> Moved:
        m, v = averages
        b1, b2, eps = map(_weak, (self.b1, self.b2, self.eps))
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * _squared(g)
        p = p if _is_off(decay) else p * (1 - rate * _weak(decay))
        # The slope of the root at 0 is infinite, and would spoil a gradient through the step.
        size = where(v == 0, 0, sqrt(v * (1 / (1 - b2**count))))
        return p - rate / (1 - b1**count) * m / (size + eps), [m, v]


def sgd(
    learning_rate: Rate,
    momentum: Number = 0.0,
    nesterov: bool = False,
    weight_decay: Number = 0.0,
    mask: Any = True,
    frozen: Any = False,
) -> Optimizer:
    """Make an optimiser for gradient descent, with or without momentum.

    Args:
        learning_rate: A number, or a schedule: a function of the count of steps taken.
        momentum: The share of the velocity that each step keeps. The step then follows
            `velocity = momentum * velocity + gradient`.
        nesterov: Whether it follows `gradient + momentum * velocity` instead.
        weight_decay: The multiple of each param that is added to its gradient.
        mask: Which params decay, as for `adamw`.
        frozen: Which params do not move, as for `adamw`.

    Returns:
        An `Optimizer`.

    Raises:
        TypeError: If a leaf of `mask` or `frozen` is no bool.

    Example:
        >>> optimizer = ct.optim.sgd(0.5, momentum=0.5)
        >>> w, state = optimizer.step(0.0, 1.0, optimizer.init(0.0))
        >>> print(w, optimizer.step(w, 1.0, state)[0])
        -0.5 -1.25
    """
    averages = () if _is_off(momentum) else ("velocity",)
    masks = Mask.of(mask, "mask"), Mask.of(frozen, "frozen")
    return _SGD(learning_rate, weight_decay, *masks, momentum, nesterov, averages)


def adam(
    learning_rate: Rate, b1: Number = 0.9, b2: Number = 0.999, eps: Number = 1e-8, frozen: Any = False
) -> Optimizer:
    """Make an Adam optimiser (Kingma and Ba, 2015), which scales each element's step by the size of its gradients.

    Args:
        learning_rate: A number, or a schedule: a function of the count of steps taken.
        b1: The share of the running mean of the gradient that each step keeps.
        b2: The same for the running mean of its square.
        eps: What is added to the root of that mean square before dividing by it.
        frozen: Which params do not move, as for `adamw`.

    Returns:
        An `Optimizer`.

    Raises:
        ValueError: Unless `b1` and `b2` are at least 0 and under 1.
        TypeError: If a leaf of `frozen` is no bool.

    Example:
        >>> optimizer, w = ct.optim.adam(0.1), np.zeros(2)
        >>> w, state = optimizer.step(w, np.array([1000.0, -0.01]), optimizer.init(w))
        >>> print(w.round(4))
        [-0.1  0.1]
    """
    return adamw(learning_rate, b1, b2, eps, 0.0, frozen=frozen)


def adamw(
    learning_rate: Rate,
    b1: Number = 0.9,
    b2: Number = 0.999,
    eps: Number = 1e-8,
    weight_decay: Number = 0.01,
    mask: Any = True,
    frozen: Any = False,
) -> Optimizer:
    """Make an Adam optimiser with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        learning_rate: A number, or a schedule: a function of the count of steps taken.
        b1: The share of the running mean of the gradient that each step keeps.
        b2: The same for the running mean of its square.
        eps: What is added to the root of that mean square before dividing by it.
        weight_decay: Each step first multiplies a param by `1 - learning_rate * weight_decay`.
        mask: Which params decay. It is a tree of bools like the params, in which one bool may stand for a whole
            subtree, or a function from the params to such a tree.
        frozen: Which params do not move, in the same form. They take no room in the state.

    Returns:
        An `Optimizer`.

    Raises:
        ValueError: Unless `b1` and `b2` are at least 0 and under 1.
        TypeError: If a leaf of `mask` or `frozen` is no bool.

    Example:
        >>> optimizer = ct.optim.adamw(0.5, weight_decay=0.5, mask={"w": True, "b": False})
        >>> params = {"w": 1.0, "b": 1.0}
        >>> params, state = optimizer.step(params, {"w": 0.0, "b": 0.0}, optimizer.init(params))
        >>> print(params["w"], params["b"])
        0.75 1.0
    """
    return _Adam(learning_rate, weight_decay, Mask.of(mask, "mask"), Mask.of(frozen, "frozen"), b1, b2, eps)
