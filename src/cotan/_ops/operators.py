"""Python's arithmetic, comparison and bitwise operators on tensors."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.sparse import Sparse, adopted, is_sparse
from cotan._core.tensor import Tensor, WeakTensor, is_plain_data, snapshot
from cotan._ir.dtypes import BOOL, INEXACT, INT8, INT64
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, weak
from cotan._ops.elementwise import Elementwise, cast, convert, elementwise, on_floats, result_dtype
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


def _power_operator(base: Any, exponent: Any) -> Tensor:
    """NumPy's `x ** 2` is `square(x)`, which differs from `power` in making int8 of bools."""
    squares_bools = type(exponent) is int and exponent == 2 and type(base) is Tensor and base.dtype == BOOL
    return cast(base, INT8) if squares_bools else power(base, exponent)


def _as_python_computes(x: Any, counts_bools: bool) -> Any:
    """An operand among nothing but Python scalars. There `True + True` is 2, and an int above int64 keeps its value."""
    if type(x) is not WeakTensor:
        return x
    if x.dtype == BOOL and counts_bools:
        return weak(cast(x, INT64))
    return snapshot(x) if x.dtype.kind == "u" else x


def _with_sparse(name: str, left: Any, right: Any) -> Any:
    """SciPy scales its own matrices by a tensor that is as good as an array. The rest is left to cotan's."""
    x, other = (left, right) if isinstance(left, Tensor) else (right, left)
    if name in ("add", "sub", "mul", "truediv") and is_sparse(other) and not isinstance(other, Sparse):
        is_scipys = name in ("mul", "truediv") and is_plain_data(x)
        return NotImplemented if is_scipys else getattr(operator, name)(adopted(left), adopted(right))
    return NotImplemented


def _operator(name: str, function: Callable[[Any, Any], Tensor], counts_bools: bool) -> tuple[Any, Any]:
    """A method and its reflection. An op is applied with NumPy's promotion and broadcasting."""
    ufunc = function if isinstance(function, Elementwise) and function.is_float_ufunc else None
    if isinstance(function, Elementwise):
        function = partial(elementwise, function.name)

    def forward(left: Any, right: Any) -> Any:
        if ufunc and (out := on_floats(ufunc, left, right)) is not None:
            return out
        if type(left) is Tensor and type(right) in _COMMON:
            return function(left, right)
        if not isinstance(right, _OPERANDS) or not isinstance(left, _OPERANDS):
            return _with_sparse(name, left, right)
        if type(left) not in _WEAK or type(right) not in _WEAK:
            return function(left, right)
        return weak(function(_as_python_computes(left, counts_bools), _as_python_computes(right, counts_bools)))

    return forward, lambda right, left: forward(left, right)


def _unary(function: Callable[[Tensor], Tensor], counts_bools: bool) -> Any:
    return lambda x: weak(function(_as_python_computes(x, counts_bools))) if type(x) is WeakTensor else function(x)


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": Elementwise("add"),
    "sub": Elementwise("subtract"),
    "mul": Elementwise("multiply"),
    "truediv": Elementwise("divide"),
    "floordiv": Elementwise("floor_divide"),
    "mod": Elementwise("remainder"),
    "pow": _power_operator,
    "and": Elementwise("bitwise_and"),
    "or": Elementwise("bitwise_or"),
    "xor": Elementwise("bitwise_xor"),
    "lshift": Elementwise("left_shift"),
    "rshift": Elementwise("right_shift"),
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
        for prefix, method in zip(("", "r"), _operator(name, function, name not in ("and", "or", "xor"))):
            setattr(Tensor, f"__{prefix}{name}__", method)
    for name, comparison in _COMPARISONS.items():
        setattr(Tensor, f"__{name}__", _operator(name, Elementwise(comparison), False)[0])
    for name, unary in _UNARY.items():
        setattr(Tensor, f"__{name}__", _unary(unary, name != "invert"))
    Tensor.__hash__ = None  # type: ignore[assignment, method-assign]


_install()
