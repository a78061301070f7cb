"""What the layers below `ct.scipy.sparse` know of sparse matrices: how to tell one, and how to take it apart."""

import importlib
import sys
from collections.abc import Callable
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


def _conversions() -> Any:
    return importlib.import_module("cotan._scipy.sparse.conversions")


def adopted(x: Any) -> Any:
    """One of SciPy's matrices as cotan's, and anything else as it is."""
    return _conversions().from_scipy(x) if is_sparse(x) and not isinstance(x, Sparse) else x


def _flatten_as(value: Any, change: Callable[[Any], Any]) -> tuple[list[Any], tree.Structure]:
    leaves, structure = tree.flatten(value, is_sparse)
    return tree.flatten(structure.unflatten([change(x) if is_sparse(x) else x for x in leaves]))


def flatten_adopting(value: Any) -> tuple[list[Any], tree.Structure]:
    """`tree.flatten`, with SciPy's matrices taken for cotan's."""
    leaves, structure = tree.flatten(value)
    return _flatten_as(value, adopted) if any(map(is_sparse, leaves)) else (leaves, structure)


def flatten_whole(value: Any) -> tuple[list[Any], tree.Structure]:
    """For the edge of compiled code: a sparse matrix's indices and shape are leaves too, so any pattern will do."""
    leaves, structure = tree.flatten(value, is_sparse)
    return _flatten_as(value, _conversions().Whole) if any(map(is_sparse, leaves)) else (leaves, structure)
