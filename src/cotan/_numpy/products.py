"""Products of stacks of matrices with stacks of vectors."""

from typing import Any

from cotan._array.arguments import tensor
from cotan._array.products import matmul
from cotan._core.tensor import Tensor
from cotan._ops.functions import adjoint


def matvec(x1: Any, x2: Any, /) -> Tensor:
    """Each matrix of `x1` times the vector on the last axis of `x2`."""
    return tensor(matmul(x1, tensor(x2)[..., None])[..., 0])


def vecmat(x1: Any, x2: Any, /) -> Tensor:
    """The conjugate of the vector on the last axis of `x1`, times each matrix of `x2`."""
    return tensor(matmul(adjoint(tensor(x1))[..., None, :], x2)[..., 0, :])
