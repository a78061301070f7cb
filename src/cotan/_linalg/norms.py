"""Norms, and the other public functions that summarise a matrix. A norm's gradient at 0 is 0."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._array import products, reductions
from cotan._array.arguments import Axes, inexact, some_axes, tensor
from cotan._array.euclidean import euclidean_norm, may_look_first, safe_magnitude, unit_for
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import arithmetic_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._linalg.decompositions import svdvals
from cotan._linalg.matrices import diagonal_of
from cotan._linalg.operands import in_storage_precision, stack_of_matrices
from cotan._linalg.systems import inv
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import maximum
from cotan._ops.movement import StopGradient, insert_axes, transpose
from cotan._ops.reduction import reduce


def _root_of_powers(x: Tensor, axes: Sequence[int], order: float) -> Tensor:
    if order > 2:
        total = reduce("add", abs(x) ** order, axes)
    else:  # the power has no finite slope at 0
        total = reduce("add", where(x == 0, 0 if order > 0 else math.inf, where(x == 0, 1, abs(x)) ** order), axes)
    vanishes = total == (0 if order > 0 else math.inf)
    safe = where(vanishes, 1, total)
    return where(vanishes, 0, safe ** (1 / order))


def _rescaled_root_of_powers(x: Tensor, axes: Sequence[int], order: float) -> Tensor:
    bound = safe_magnitude(x.dtype, order)
    if may_look_first([x]):
        with np.errstate(over="ignore", under="ignore"):
            plain = _root_of_powers(x, axes, order)
        if ((plain._data > 1 / bound) & (plain._data < bound)).all():
            return plain
    leading = reduce("maximum" if order > 0 else "minimum", abs(StopGradient()(x)), axes)
    unit = unit_for(leading, order)
    return _root_of_powers(x * insert_axes(1 / unit, axes), axes, order) * unit


def _over_vectors(x: Tensor, axes: Sequence[int], order: float) -> Tensor:
    if order == math.inf:
        return maximum(reduce("maximum", abs(x), axes), 0)  # the 0 is for a vector with no elements
    if order == -math.inf:
        return reductions.min(abs(x), axes)
    if order == 0:
        return reduce("add", cast(x != 0, abs(x).dtype), axes)
    if order == 1:
        return reduce("add", abs(x), axes)
    return euclidean_norm([x], axes) if order == 2 else _rescaled_root_of_powers(x, axes, order)


def _over_matrices(x: Tensor, rows: int, columns: int, order: float | str) -> Tensor:
    if order in ("fro", "f"):
        return _over_vectors(x, (rows, columns), 2)
    a = transpose(x, [*(axis for axis in range(x.ndim) if axis not in (rows, columns)), rows, columns])
    last = [a.ndim - 2]
    if order in ("nuc", 2, -2):
        values = svdvals(a)
        values = where(values == 0, 0, values)  # as for `abs`
        if order == "nuc":
            return reduce("add", values, last)
    elif order in (1, -1, math.inf, -math.inf):
        values = reduce("add", abs(a), [a.ndim - 2 if order in (1, -1) else a.ndim - 1])
    else:
        raise ArgumentError(f"matrix_norm: there is no order {order!r}", 'use "fro", "nuc", or ±1, ±2 or ±inf')
    return maximum(reduce("maximum", values, last), 0) if order in (1, 2, math.inf) else reductions.min(values, last)


def _norm(x: Tensor, axes: tuple[int, ...], order: float | str, keepdims: bool, of_matrices: bool) -> Tensor:
    x = inexact(x)
    wide = cast(x, arithmetic_dtype(x.dtype))
    if of_matrices:
        result = _over_matrices(wide, axes[0], axes[1], order)
    elif isinstance(order, str):
        raise ArgumentError(f"vector_norm: there is no order {order!r}", hint="use a number")
    else:
        result = _over_vectors(wide, axes, float(order))
    return in_storage_precision(insert_axes(result, axes) if keepdims else result, x.dtype)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord, axis) ** (1 / ord)`, or its limit."""
    x = tensor(x)
    return _norm(x, some_axes(axis, x, "vector_norm"), ord, keepdims, of_matrices=False)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """A norm of each matrix: "fro", "nuc", the extreme column sum (±1), singular value (±2) or row sum (±inf)."""
    x = stack_of_matrices(x, "matrix_norm")
    return _norm(x, (x.ndim - 2, x.ndim - 1), "fro" if ord is None else ord, keepdims, of_matrices=True)


def norm(x: Any, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis or `matrix_norm` over two. With no `ord`, the root of the sum of squares."""
    x = tensor(x)
    axes = some_axes(axis, x, "norm")
    if ord is not None and len(axes) not in (1, 2):
        raise ShapeError(f"norm: an order needs one or two axes of {show_shape(shape_of(x))}", "use vector_norm")
    return _norm(x, axes, 2 if ord is None else ord, keepdims, of_matrices=ord is not None and len(axes) == 2)


def cond(x: Any, p: float | str | None = None) -> Tensor:
    """The condition number in the norm `p`, by default the ratio of the extreme singular values.

    For any other order than 2 and -2, a singular matrix raises `LinAlgError`.
    """
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    values = svdvals(x)
    high, low = reductions.max(values, -1), reductions.min(values, -1)
    return where(high == 0, math.inf, low / high if p == -2 else high / low)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix, or the one `offset` places above it."""
    return diagonal_of(stack_of_matrices(x, "diagonal"), operator.index(offset))


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of `diagonal(x, offset=offset)`."""
    return reductions.sum(diagonal_of(stack_of_matrices(x, "trace"), operator.index(offset)), -1, dtype)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The product of each element of the vector `x1` with each of the vector `x2`."""
    a, b = tensor(x1), tensor(x2)
    if a.ndim != 1 or b.ndim != 1:
        shapes = f"{show_shape(shape_of(a))} and {show_shape(shape_of(b))}"
        raise ShapeError(f"linalg.outer: {shapes} are not both vectors", hint="ct.outer flattens its arguments")
    return products.outer(a, b)
