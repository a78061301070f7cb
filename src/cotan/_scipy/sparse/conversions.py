"""Sparse matrices coming from SciPy, and crossing the edge of compiled code."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._core.tree import register
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ShapeError
from cotan._ops.creation import as_tensor
from cotan._ops.movement import full
from cotan._scipy.sparse import formats as formats  # fills in CLASSES
from cotan._scipy.sparse.base import CLASSES, Stored, extents


def _parts(matrix: Any, kind: type) -> tuple[Any, Any, list[Any], tuple[Any, ...]]:
    """Our class for one of SciPy's, and the data, indices and shape. Formats that we lack come in compressed rows."""
    is_matrix = issubclass(kind, sys.modules["scipy.sparse"].spmatrix)
    if len(shape := matrix.shape) != 2:
        raise ShapeError(f"sparse: a matrix has two axes, so its shape cannot be {shape}", hint="reshape it")
    if (matrix.format, is_matrix) not in CLASSES:
        matrix = matrix.tocsr()
    ours = CLASSES[matrix.format, is_matrix]
    if ours.format == "dia":
        return ours, matrix.data, [matrix.offsets.astype(INT64).tobytes()], shape
    return ours, matrix.data, [getattr(matrix, name) for name in ours._index_names], shape


def from_scipy(matrix: Any, kind: type | None = None) -> Stored:
    """`matrix` needs only the attributes of an instance of `kind`."""
    ours, data, indices, shape = _parts(matrix, kind or type(matrix))
    return ours._of(as_tensor(data), indices if ours.format == "dia" else map(as_tensor, indices), extents(shape))


class Whole:
    """A tree of all that may differ between matrices which one piece of code serves. Put together, it is the matrix."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def take_apart(self) -> tuple[list[Any], tuple[Any, ...]]:
        if issubclass(kind := type(self.matrix), Stored):
            own = vars(self.matrix)
            data, indices, (m, n) = own["data"], [own[name] for name in kind._index_names], own["shape"]
        else:
            kind, data, indices, (m, n) = _parts(self.matrix, kind)
        # An array with no elements carries the shape, so that `jit` may make its sizes symbolic.
        ruler = np.empty((m, n, 0), BOOL) if type(m) is type(n) is int else full((*extents((m, n)), 0), False, BOOL)
        return ([data, ruler], (kind, *indices)) if kind.format == "dia" else ([data, ruler, *indices], (kind,))

    @staticmethod
    def put_together(fixed: tuple[Any, ...], leaves: Iterable[Any]) -> Stored:
        (kind, *offsets), (data, ruler, *indices) = fixed, leaves
        return kind._of(data, [*offsets, *indices], (shape_of(ruler) if isinstance(ruler, Tensor) else ruler.shape)[:2])


register(Whole, Whole.take_apart, Whole.put_together)
