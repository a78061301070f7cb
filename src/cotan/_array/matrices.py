"""Diagonals and triangles."""

from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import one_length, some_axes, tensor
from cotan._array.creation import diagonal_numbers, progression
from cotan._array.reductions import sum
from cotan._array.searching import nonzero
from cotan._array.views import unread, viewing
from cotan._core.dim import as_dim, as_size
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ShapeError
from cotan._ops.elementwise import cast, convert, where
from cotan._ops.indexing import Gather
from cotan._ops.movement import pad_axis, transpose

__all__ = ["diag", "diag_indices", "diagonal", "trace", "tri", "tril", "tril_indices", "triu", "triu_indices"]


def diagonal(x: Any, /, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, `offset` places above the main one, as a last axis."""
    y, offset = tensor(unread(x)), as_size(offset)
    axes = some_axes((axis1, axis2), y, "diagonal")
    y = transpose(y, [*(axis for axis in range(y.ndim) if axis not in axes), *axes])
    (rows, columns), down, across = shape_of(y)[-2:], sizes.maximum(-offset, 0), sizes.maximum(offset, 0)
    count = sizes.maximum(sizes.minimum(rows - down, columns - across), 0)
    result = Gather(y.ndim - 2)(y, progression(down, 1, count), progression(across, 1, count))
    return viewing(x, result, (regions.diagonal, (offset, *axes)))


def trace(x: Any, /, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def diag(x: Any, /, k: Any = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or a square matrix with a vector on that diagonal."""
    if tensor(unread(x)).ndim == 2:
        return diagonal(x, k)
    y, offset = tensor(x), as_size(k)
    if y.ndim != 1:
        raise ShapeError(f"diag: takes a vector or a matrix, not {type_of(y)}", hint="use ct.diagonal or ct.vmap")
    size = shape_of(y)[0] + sizes.maximum(offset, -offset)
    row = pad_axis(y, 0, sizes.maximum(offset, 0), size)
    return where(diagonal_numbers(size, size) == as_dim(offset), row, convert(0, y.dtype))


def _numbered(x: Tensor, context: str) -> Tensor:
    if not x.ndim:
        raise ShapeError(f"{context}: takes a matrix, not {type_of(x)}")
    rows, columns = shape_of(x)[-2:] if x.ndim > 1 else shape_of(x) * 2  # a vector is each row of a square
    return diagonal_numbers(rows, columns)


def tril(x: Any, /, k: Any = 0) -> Tensor:
    """`x` with zeros above the `k`th diagonal of its last two axes."""
    x = tensor(x)
    return where(_numbered(x, "tril") <= k, x, convert(0, x.dtype))


def triu(x: Any, /, k: Any = 0) -> Tensor:
    """`x` with zeros below the `k`th diagonal of its last two axes."""
    x = tensor(x)
    return where(_numbered(x, "triu") >= k, x, convert(0, x.dtype))


def _grid(rows: Any, columns: Any, context: str) -> Tensor:
    return diagonal_numbers(one_length(rows, context), one_length(rows if columns is None else columns, context))


def tri(n: Any, m: Any = None, /, k: Any = 0, dtype: Any = None) -> Tensor:
    """A matrix with ones on and below its `k`th diagonal."""
    return cast(_grid(n, m, "tri") <= k, as_dtype(dtype))


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements that `tril` keeps."""
    is_static = all(isinstance(value, int | None) for value in (n, k, m))
    return nonzero(np.tri(n, m, k, bool) if is_static else _grid(n, m, "tril_indices") <= k)


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements that `triu` keeps."""
    is_static = all(isinstance(value, int | None) for value in (n, k, m))
    return nonzero(~np.tri(n, m, k - 1, bool) if is_static else _grid(n, m, "triu_indices") >= k)


def diag_indices(n: Any, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal."""
    return tuple(progression(0, 1, one_length(n, "diag_indices")) for _ in range(ndim))
