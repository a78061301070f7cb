"""Sparse matrices coming from SciPy, and crossing the edge of compiled code."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optree

from cotan._core.tensor import Tensor, shape_of
from cotan._core.tree import NAMESPACE
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import ShapeError
from cotan._ops.creation import as_tensor
from cotan._ops.movement import full
from cotan._scipy.sparse import formats as formats  # fills in CLASSES
from cotan._scipy.sparse.base import CLASSES, Stored


def from_scipy(matrix: Any, kind: type | None = None, convert: Callable[[Any], Any] = as_tensor) -> Stored:
    """`matrix` needs only the attributes of an instance of `kind`. Other formats than ours come in compressed rows."""
    is_matrix = issubclass(kind or type(matrix), sys.modules["scipy.sparse"].spmatrix)
    if len(shape := matrix.shape) != 2:
        raise ShapeError(f"sparse: a matrix has two axes, so its shape cannot be {shape}", hint="reshape it")
    if (matrix.format, is_matrix) not in CLASSES:
        matrix = matrix.tocsr()
    ours = CLASSES[matrix.format, is_matrix]
    if matrix.format == "dia":
        return ours._of(convert(matrix.data), [matrix.offsets], shape)
    return ours._of(convert(matrix.data), [convert(getattr(matrix, name)) for name in ours._index_names], shape)


class Whole:
    """A tree of all that may differ between matrices which one piece of code serves. Put together, it is the matrix."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix if isinstance(matrix, Stored) else from_scipy(matrix, convert=lambda array: array)

    def take_apart(self) -> tuple[list[Any], tuple[Any, ...]]:
        own, kind = vars(self.matrix), type(self.matrix)
        indices, shape = [own[name] for name in kind._index_names], (*self.matrix._extents(), 0)
        ruler = np.empty(sizes.as_ints(shape), BOOL) if sizes.is_static(shape) else full(shape, False, BOOL)
        if kind.format == "dia":
            return [own["data"], ruler], (kind, *indices)
        return [own["data"], ruler, *indices], (kind,)

    @staticmethod
    def put_together(fixed: tuple[Any, ...], leaves: Iterable[Any]) -> Stored:
        (kind, *offsets), (data, ruler, *indices) = fixed, leaves
        return kind._of(data, [*offsets, *indices], (shape_of(ruler) if isinstance(ruler, Tensor) else ruler.shape)[:2])


optree.register_pytree_node(Whole, Whole.take_apart, Whole.put_together, namespace=NAMESPACE)
