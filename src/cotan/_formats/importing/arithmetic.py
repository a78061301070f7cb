"""Elementwise functions, casts and reductions that broadcast as the frameworks do, and keep sizes symbolic."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cotan._core.dim import decide_equal, decide_nonnegative
from cotan._core.tensor import Tensor
from cotan._formats.importing.broadcasting import broadcast
from cotan._formats.importing.folded import from_elements, is_symbolic, lift, whole_elements
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, DType, kind
from cotan._ir.sizes import Size
from cotan._ops import elementwise as pointwise
from cotan._ops import reduction


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def smaller(a: Size, b: Size) -> Size:
    """The minimum, as one of the two if the call being traced can say which, since that keeps shapes simple."""
    first = decide_nonnegative(b - a)
    return sizes.minimum(a, b) if first is None else a if first else b


def larger(a: Size, b: Size) -> Size:
    first = decide_nonnegative(a - b)
    return sizes.maximum(a, b) if first is None else a if first else b


def _truncated_quotient(a: Size, b: Size) -> Size | None:
    rising, positive = decide_nonnegative(a), decide_nonnegative(b)
    if rising is None or positive is None:
        return None
    quotient = sizes.floordiv(a if rising else -a, b if positive else -b)
    return quotient if rising == positive else -quotient


# Each gives None where it cannot tell.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "divide": sizes.exact_quotient,
    "floor_divide": sizes.floordiv,
    "truncate_divide": _truncated_quotient,
    "remainder": sizes.mod,
    "fmod": lambda a, b: sizes.mod(a, b) if decide_nonnegative(a) and decide_nonnegative(b) else None,
    "minimum": smaller,
    "maximum": larger,
    "absolute": lambda a: larger(a, -a),
    "where": lambda chosen, a, b: a if chosen else b,
    **dict.fromkeys(("floor", "ceil", "rint", "trunc"), lambda a: a),
}
_COMPARISONS: dict[str, Callable[[Size, Size], bool | None]] = {
    "equal": decide_equal,
    "not_equal": lambda a, b: _negated(decide_equal(a, b)),
    "less": lambda a, b: decide_nonnegative(b - a - 1),
    "less_equal": lambda a, b: decide_nonnegative(b - a),
    "greater": lambda a, b: decide_nonnegative(a - b - 1),
    "greater_equal": lambda a, b: decide_nonnegative(a - b),
}


def _on_sizes(function: str, operands: tuple[Tensor, ...]) -> Tensor | None:
    rule = _ON_SIZES.get(function) or _COMPARISONS.get(function)
    arrays = whole_elements(operands) if rule and any(map(is_symbolic, operands)) else None
    if rule is None or arrays is None:
        return None
    results = np.array(np.frompyfunc(rule, len(arrays), 1)(*arrays), object)
    if any(result is None for result in results.flat):
        return None
    return from_elements(results, BOOL if function in _COMPARISONS else operands[-1].dtype)


def elementwise(function: str, *operands: Tensor) -> Tensor:
    """A function of cotan's elementwise table, or `truncate_divide`, which is C's division of integers."""
    if (folded := _on_sizes(function, operands)) is not None:
        return folded
    aligned = broadcast([lift(x) for x in operands], function)
    if function == "truncate_divide":
        a, b = aligned
        return (a - pointwise.elementwise("fmod", a, b)) // b
    return pointwise.elementwise(function, *aligned)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if is_symbolic(x) and dtype == BOOL:
        return elementwise("not_equal", x, from_elements(0, x.dtype))
    if is_symbolic(x) and dtype.itemsize >= 4 and kind(dtype) in "if":
        return from_elements(x.elements, dtype)
    return pointwise.cast(x, dtype)


def root(total: Tensor, p: float) -> Tensor:
    """`total ** (1 / p)`, whose gradient at 0 is 0, as that of a norm is."""
    if p == 1:
        return total
    safe = pointwise.where(total == 0, 1, total)
    return pointwise.where(total == 0, 0, pointwise.elementwise("sqrt", safe) if p == 2 else safe ** (1 / p))


def reduce(combiner: str, x: Tensor, axes: Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
    """Fold `axes`, which are not negative, by `add`, `multiply`, `maximum` or `minimum`."""
    axes = sorted(set(range(x.ndim) if axes is None else axes))
    if is_symbolic(x) and len(axes) == x.ndim:
        total = functools.reduce(_ON_SIZES[combiner], x.elements.flat)
        return from_elements(np.full((1,) * x.ndim if keepdims else (), total, object), x.dtype)
    return reduction.reduce(combiner, x, axes, keepdims)
