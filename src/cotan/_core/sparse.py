"""What the layers below `ct.scipy.sparse` know of sparse matrices: how to tell one, and how to take it apart."""

import functools
import importlib
import operator
import sys
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.tensor import Tensor

_DENSE = frozenset({Tensor, np.ndarray, float, int, tuple, list, dict})


class Sparse:
    """The base of cotan's sparse classes. As a tree, one has its data for a leaf and its pattern in its structure."""


def is_sparse(x: object) -> bool:
    """One of cotan's or of SciPy's."""
    if type(x) in _DENSE:
        return False
    scipy = sys.modules.get("scipy.sparse")
    return isinstance(x, Sparse) or (scipy is not None and scipy.issparse(x))


@functools.cache
def _conversions() -> Any:
    return importlib.import_module("cotan._scipy.sparse.conversions")


def adopted(x: Any) -> Any:
    """One of SciPy's matrices as cotan's, and anything else as it is."""
    return _conversions().from_scipy(x) if is_sparse(x) and not isinstance(x, Sparse) else x


def flatten_adopting(value: Any) -> tuple[list[Any], tree.Structure]:
    """`tree.flatten`, with SciPy's matrices taken for cotan's."""
    leaves, structure = tree.flatten(value)
    return (
        tree.flatten(structure.unflatten(map(adopted, leaves))) if any(map(is_sparse, leaves)) else (leaves, structure)
    )


def flatten_whole(value: Any) -> tuple[list[Any], tree.Structure]:
    """For the edge of compiled code: a sparse matrix's indices and shape are leaves too, so any pattern will do."""
    leaves, structure = tree.flatten(value, is_sparse)
    opened = [_conversions().Whole(x) if is_sparse(x) else x for x in leaves]
    return (leaves, structure) if all(map(operator.is_, opened, leaves)) else tree.flatten(structure.unflatten(opened))
