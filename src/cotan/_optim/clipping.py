"""The norm of a whole tree of gradients, and clipping by it."""

from typing import Any

from cotan._array.arguments import inexact
from cotan._array.euclidean import euclidean_norm
from cotan._core import tree
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT32, arithmetic_dtype
from cotan._ops.creation import as_tensor, constant
from cotan._ops.elementwise import cast, where


def global_norm(grads: Any) -> Tensor:
    """Compute the Euclidean norm of all the leaves of a tree together.

    Args:
        grads: A tree of tensors, arrays and numbers.

    Returns:
        A real scalar, in float32 at least. It is 0 for a tree with no leaves.

    Example:
        >>> print(ct.optim.global_norm({"w": np.array([1.0, 2.0]), "b": 2.0}))
        3.0
    """
    leaves = [cast(x, arithmetic_dtype(x.dtype)) for x in map(inexact, tree.flatten(grads)[0])]
    return euclidean_norm(leaves) if leaves else constant(0, FLOAT32)


def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """Scale down a tree of gradients whose `global_norm` is too large, keeping its direction.

    Args:
        grads: A tree of float or complex tensors.
        max_norm: The largest norm to let through.

    Returns:
        A tree like `grads`, with the same dtypes.

    Example:
        >>> print(*ct.optim.clip_by_global_norm([6.0, 8.0], 5.0))
        3.0 4.0
    """
    norm = global_norm(grads)
    factor = where(norm <= max_norm, 1, max_norm / where(norm == 0, 1, norm))
    return tree.map_leaves(lambda g: cast(g * factor, g.dtype), tree.map_leaves(as_tensor, grads))
