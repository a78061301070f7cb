"""Python's arithmetic, comparison and bitwise operators on tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, WeakTensor
from cotan._ir.dtypes import INEXACT
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, weak
from cotan._ops.elementwise import convert, elementwise, result_dtype
from cotan._ops.movement import Identity, full

_WEAK = (*PYTHON_SCALARS, WeakTensor, Dim)
_COMMON = frozenset({Tensor, float, int})
_OPERANDS = (Tensor, np.ndarray, np.generic, list, tuple, *_WEAK)


def power(base: Any, exponent: Any) -> Tensor:
    """`base ** exponent`, by multiplication where the exponent is a small whole Python number."""
    if type(exponent) not in (int, float) or exponent not in (-2, -1, 0, 1, 2, 3, 4):
        return elementwise("power", base, exponent)
    x = convert(base, result_dtype(base, exponent))
    if x.dtype not in INEXACT and exponent < 0:
        return elementwise("power", x, exponent)
    if exponent == 0:
        return full(x._data.shape, 1, x.dtype)
    if exponent == 1:
        return Identity()(x)
    if exponent < 0:
        inverse = elementwise("divide", 1, x)
        return inverse if exponent == -1 else inverse * inverse
    square = x * x
    return square if exponent == 2 else square * x if exponent == 3 else square * square


def _operator(function: Callable[[Any, Any], Tensor]) -> tuple[Any, Any]:
    def forward(left: Any, right: Any) -> Any:
        if type(left) is Tensor and type(right) in _COMMON:
            return function(left, right)
        if not isinstance(right, _OPERANDS) or not isinstance(left, _OPERANDS):
            return NotImplemented
        result = function(left, right)
        # As in Python, arithmetic on nothing but scalars gives a scalar.
        return weak(result) if type(left) in _WEAK and type(right) in _WEAK else result

    return forward, lambda right, left: forward(left, right)


def _named(name: str) -> Callable[[Any, Any], Tensor]:
    return partial(elementwise, name)


def _unary(function: Callable[[Tensor], Tensor]) -> Any:
    return lambda x: weak(function(x)) if type(x) is WeakTensor else function(x)


_ARITHMETIC = {
    "add": _named("add"),
    "sub": _named("subtract"),
    "mul": _named("multiply"),
    "truediv": _named("divide"),
    "floordiv": _named("floor_divide"),
    "mod": _named("remainder"),
    "pow": power,
    "and": _named("bitwise_and"),
    "or": _named("bitwise_or"),
    "xor": _named("bitwise_xor"),
    "lshift": _named("left_shift"),
    "rshift": _named("right_shift"),
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "neg": lambda x: elementwise("negative", x),
    "abs": lambda x: elementwise("absolute", x),
    "invert": lambda x: elementwise("invert", x),
    "pos": lambda x: Identity()(as_tensor(x)),
}


def _install() -> None:
    for name, function in _ARITHMETIC.items():
        for prefix, method in zip(("", "r"), _operator(function)):
            setattr(Tensor, f"__{prefix}{name}__", method)
    for name, comparison in _COMPARISONS.items():
        setattr(Tensor, f"__{name}__", _operator(_named(comparison))[0])
    for name, unary in _UNARY.items():
        setattr(Tensor, f"__{name}__", _unary(unary))
    Tensor.__hash__ = None  # type: ignore[assignment, method-assign]


_install()
