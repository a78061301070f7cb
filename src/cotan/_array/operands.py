"""Reading the arguments that the network functions have in common."""

import operator
from collections.abc import Sequence
from typing import Any

from cotan._core.dim import as_dim, as_sizes
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import FLOATS, DType, arithmetic_dtype
from cotan._ir.errors import AxisError, DTypeError
from cotan._ir.sizes import product
from cotan._ops.creation import as_tensor, size_value
from cotan._ops.elementwise import cast, convert, result_dtype
from cotan._ops.reduction import reduce


def real_operand(x: Any, context: str) -> tuple[Tensor, DType]:
    """`x` as floats to compute in, and the dtype that the result should have."""
    x = as_tensor(x)
    dtype = result_dtype(x, 1.0)
    if dtype not in FLOATS:
        raise DTypeError(f"{context}: is not defined for {type_of(x)}", hint="pass real numbers")
    return convert(x, arithmetic_dtype(dtype)), dtype


def sorted_axes(axis: Any, x: Tensor, context: str) -> tuple[int, ...]:
    """One axis, several, or None for all of them."""
    given = range(x.ndim) if axis is None else [operator.index(as_dim(a)) for a in as_sizes(axis)]
    axes = {a % x.ndim for a in given if -x.ndim <= a < x.ndim}
    if len(axes) != len(given):
        raise AxisError(f"{context}: axis={axis} does not name distinct axes of {type_of(x)}")
    return tuple(sorted(axes))


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    count = size_value(product(shape_of(x)[axis] for axis in axes))
    return reduce("add", x, axes, keepdims) / cast(count, x.dtype)
