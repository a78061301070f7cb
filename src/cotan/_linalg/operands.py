"""Reading the matrices that users pass."""

from cotan._array.arguments import inexact, tensor
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import DType, arithmetic_dtype
from cotan._ir.errors import LinAlgError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast


class MatrixShapeError(ShapeError, LinAlgError):
    """A shape that is not that of a matrix, which NumPy counts among its errors of linear algebra."""


def stack_of_matrices(x: object, context: str, square: bool = False) -> Tensor:
    x = tensor(x)
    shape = shape_of(x)
    if x.ndim < 2:
        raise MatrixShapeError(f"{context}: {show_shape(shape)} is not a matrix", "add axes with x[None] or reshape")
    if square and decide_equal(*shape[-2:]) is False:
        raise MatrixShapeError(f"{context}: {show_shape(shape)} is not square", "lstsq, pinv and svd take any matrix")
    side = shape[-1] if isinstance(shape[-1], int) else shape[-2]
    return conform(x, (*shape[:-2], side, side), context) if square else x


def in_working_precision(x: object, context: str, square: bool = True) -> tuple[Tensor, DType]:
    """Matrices in the dtype that the work is done in, and the dtype of the results."""
    x = inexact(stack_of_matrices(x, context, square))
    return cast(x, arithmetic_dtype(x.dtype)), x.dtype


def in_storage_precision(result: Tensor, dtype: DType) -> Tensor:
    """A result, back in half precision if the matrix came in it."""
    return cast(result, dtype) if result.dtype == arithmetic_dtype(dtype) else result
