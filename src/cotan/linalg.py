"""Linear algebra on matrices and stacks of them: the Array API's extension, and more of NumPy's and SciPy's.

Matrices of float16 and bfloat16 are computed in float32. Where a function takes `errors`, "nan" gives NaN for a
singular or indefinite matrix in place of `LinAlgError`, so that one such matrix does not fail a whole stack.
"""

from cotan._array.products import cross, matmul, tensordot, vecdot
from cotan._array.shapes import matrix_transpose
from cotan._ir.errors import LinAlgError
from cotan._linalg.decompositions import eig, eigh, eigvals, eigvalsh, lstsq, matrix_rank, pinv, qr, svd, svdvals
from cotan._linalg.exponential import expm
from cotan._linalg.norms import cond, diagonal, matrix_norm, norm, outer, trace, vector_norm
from cotan._linalg.systems import (
    cholesky,
    det,
    inv,
    matrix_power,
    multi_dot,
    slogdet,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
