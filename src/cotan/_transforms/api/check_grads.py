"""`check_grads`: derivatives against central differences, along seeded random directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import COMPLEX128, INEXACT, DType, float_limits
from cotan._ir.errors import ArgumentError, DTypeError, UnsupportedError
from cotan._support.lists import cut, pick, spread
from cotan._transforms.api.derivatives import jvp, vjp
from cotan._transforms.api.trees import flatten_tensors

Flat = Callable[..., list[Tensor]]


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Check the derivatives of `f` against central differences, along random directions with a fixed seed.

    Args:
        f: A function of trees that returns a tree.
        args: A tuple of its arguments. Those that are integers or bools are held fixed.
        order: The highest order of derivative to check.
        modes: A sequence of "fwd", "rev" or both. By default it is both, or reverse mode alone where `f` has no
            forward derivative.
        atol: The absolute tolerance. By default it follows the least precise dtype, as the next two do.
        rtol: The relative tolerance. The estimated error of the differences is allowed on top of both.
        eps: The step of the differences.

    Raises:
        AssertionError: If a derivative is wrong. The message names it, and gives both values.
        TypeError: If `args` is no tuple or list, or holds no floats.
        ValueError: If `order` is below 1, or `modes` is empty or names another mode.

    Example:
        >>> ct.check_grads(ct.sin, (0.5,), order=2)
        >>> ct.check_grads(lambda x: x * ct.stop_gradient(x), (0.5,))
        Traceback (most recent call last):
        AssertionError: check_grads: along a random direction the vjp of f is ..., but finite differences give ...
    """
    if not isinstance(args, (tuple, list)):
        raise DTypeError("check_grads: args must be a tuple", hint="write ct.check_grads(f, (x,))")
    if order < 1 or (modes is not None and not (modes and {"fwd", "rev"}.issuperset(modes))):
        raise ArgumentError(f"check_grads: order is at least 1 and modes are 'fwd' and 'rev', not {order} and {modes}")
    leaves, structure = tree.flatten(tuple(args))
    tensors = flatten_tensors(leaves)[0]
    varied = [x.dtype in INEXACT for x in tensors]
    if True not in varied:
        raise DTypeError("check_grads: no argument has a derivative", hint="pass floats")

    def flat(*inputs: Tensor) -> list[Tensor]:
        given = [leaf if x is None else x for leaf, x in zip(leaves, spread(inputs, varied))]
        return [y for y in flatten_tensors(f(*structure.unflatten(given)))[0] if y.dtype in INEXACT]

    _Checker(modes, atol, rtol, eps, np.random.default_rng(0)).check(flat, pick(tensors, varied), order, "f")


@dataclass
class _Checker:
    modes: Sequence[str] | None
    atol: float | None
    rtol: float | None
    eps: float | None
    random: np.random.Generator

    def direction(self, like: Sequence[Tensor]) -> list[Tensor]:
        def draw(x: Tensor) -> np.ndarray:
            real, imaginary = self.random.standard_normal((2, *x.shape))
            return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real).astype(x.dtype)

        return [Tensor(draw(x)) for x in like]

    def check(self, f: Flat, inputs: list[Tensor], order: int, name: str) -> None:
        outputs, tangents = f(*inputs), self.direction(inputs)
        slopes, slack = self.differences(f, inputs, tangents, outputs)

        def pushed(*xs: Tensor) -> list[Tensor]:
            return jvp(f, xs[: len(inputs)], xs[len(inputs) :])[1]

        def pulled(*xs: Tensor) -> list[Tensor]:
            primals, seeds = cut(xs, len(inputs))
            return list(vjp(f, *primals)[1](seeds))

        if self.modes is None or "rev" in self.modes:
            cotangents = self.direction(outputs)
            found = sum(_dot(g, t) for g, t in zip(pulled(*inputs, *cotangents), tangents))
            expected = sum(_dot(c, slope) for c, slope in zip(cotangents, slopes))
            # The errors of the elements are independent, so they add in quadrature.
            allowed = sum(np.linalg.norm(_wide(c) * room) for c, room in zip(cotangents, slack))
            _compare(found, expected, allowed, f"the vjp of {name}")
            if order > 1:
                self.check(pulled, [*inputs, *cotangents], order - 1, f"the vjp of {name}")
        if self.modes is None or "fwd" in self.modes:
            try:
                results = pushed(*inputs, *tangents)
            except UnsupportedError:
                if self.modes is None:
                    return
                raise
            for result, slope, room in zip(results, slopes, slack):
                _compare(_wide(result), slope, room, f"the jvp of {name}")
            if order > 1:
                self.check(pushed, [*inputs, *tangents], order - 1, f"the jvp of {name}")

    def differences(
        self, f: Flat, inputs: list[Tensor], tangents: list[Tensor], outputs: list[Tensor]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The slope of each output along `tangents`, and how far from it a right derivative may be."""
        precision = max(_precision(x.dtype) for x in [*inputs, *outputs])
        step = self.eps or precision ** (1 / 3)

        def moved(distance: float) -> list[np.ndarray]:
            return [_wide(y) for y in f(*(x + distance * t for x, t in zip(inputs, tangents)))]

        def slopes(distance: float) -> list[np.ndarray]:
            return [(a - b) / (2 * distance) for a, b in zip(moved(distance), moved(-distance))]

        fine, slack = slopes(step), []
        for slope, coarse, y in zip(fine, slopes(2 * step), outputs):
            rounding = 10 * precision / step * (1 + _largest(_wide(y))) if self.atol is None else self.atol
            relative = step * _largest(slope) if self.rtol is None else self.rtol * abs(slope)
            # Where f is smooth, doubling the step moves the slope by three times its error.
            slack.append(rounding + relative + 0.9 * abs(slope - coarse))
        return fine, slack


def _precision(dtype: DType) -> float:
    return float(float_limits(dtype).eps)


def _wide(x: Any) -> np.ndarray:
    return np.asarray(x).astype(COMPLEX128)


def _largest(array: np.ndarray) -> float:
    return float(np.max(abs(array), initial=0))


def _dot(a: Any, b: Any) -> float:
    return float(np.vdot(_wide(a), _wide(b)).real)


def _compare(found: Any, expected: Any, allowed: Any, name: str) -> None:
    wrong = ~(np.abs(found - expected) <= allowed)
    if wrong.any():
        a, b = (np.real_if_close(np.asarray(x)[wrong][0]) for x in (found, expected))
        raise AssertionError(f"check_grads: along a random direction {name} is {a}, but finite differences give {b}")
