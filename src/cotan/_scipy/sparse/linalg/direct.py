"""`spsolve`: SciPy's SuperLU factorises, and cotan differentiates."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._core.dim import decide_equal
from cotan._core.sparse import adopted, is_sparse
from cotan._core.tensor import Tensor, shape_of, snapshot, type_of
from cotan._ir.dtypes import FLOAT32
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, result_dtype
from cotan._ops.movement import reshape
from cotan._scipy.sparse.construction import as_sparse
from cotan._scipy.sparse.formats import csr_array
from cotan._transforms.api.debugging import callback
from cotan._transforms.custom.linear_solve import solve_implicitly, trace_on

_ORDERINGS = None, "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD"


class _Latest(threading.local):
    """A solve and its derivatives come one after another, and share the factors."""

    key: tuple[Any, ...] = ()
    factors: Any = None


_latest = _Latest()


def _solved(ordering: str | None, trans: str, matrix: Any, b: np.ndarray) -> np.ndarray:
    import scipy.sparse.linalg

    if not b.size:
        return b
    arrays = [x._data for x in (matrix._values(), *matrix._indices())]
    key = ordering, matrix.format, matrix.shape, *[(x.dtype, x.tobytes()) for x in arrays]
    if key != _latest.key:
        _latest.key, _latest.factors = (), None
        try:
            _latest.factors = scipy.sparse.linalg.splu(matrix.to_scipy().tocsc(), ordering)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
        _latest.key = key
    if _latest.factors is not None:
        return _latest.factors.solve(b, trans)
    if not b.any() and trans == "H":
        return b  # a lane whose result is not used
    warnings.warn("spsolve: the matrix is singular", scipy.sparse.linalg.MatrixRankWarning, stacklevel=2)
    return np.full_like(b, np.nan)


# Compiled code is found by the identity of what it calls.
_SOLVERS = {(ordering, trans): partial(_solved, ordering, trans) for ordering in _ORDERINGS for trans in "NH"}


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """`x` with `A x = b`, for a vector or a matrix `b`, by sparse LU. A singular matrix gives a warning and NaN."""
    if permc_spec not in _ORDERINGS:
        raise ArgumentError(f"spsolve: permc_spec cannot be {permc_spec!r}", hint=f"use one of {_ORDERINGS[1:]}")
    matrix: Any = as_sparse(A)
    right = adopted(b).toarray() if is_sparse(b) else snapshot(as_tensor(b))
    m, n = matrix._extents()
    if right.ndim not in (1, 2) or decide_equal(m, n) is False or decide_equal(m, shape_of(right)[0]) is False:
        raise ShapeError(
            f"spsolve: needs a square matrix and as many rows, not {list(matrix.shape)} and {type_of(right)}"
        )
    right = reshape(right, shape_of(right)[:1]) if shape_of(right)[1:] == (1,) else right
    right = conform(right, (m, *shape_of(right)[1:]), "spsolve")
    dtype = np.result_type(result_dtype(matrix._values(), right, 1.0), FLOAT32)
    matrix, right = matrix.astype(dtype), cast(right, dtype)

    def solver(trans: str, right: Tensor) -> list[Tensor]:
        return [callback(_SOLVERS[permc_spec, trans], right, matrix, right)]

    solve, adjoint_solve = (trace_on(partial(solver, trans), [right]) for trans in "NH")
    product = trace_on(lambda x: [conform(matrix @ x, shape_of(x), "spsolve")], [right])
    (x,) = solve_implicitly(product, [right], solve, solve, adjoint_solve)
    return csr_array(x).tocsc() if is_sparse(b) and x.ndim == 2 else x


def factorized(A: Any) -> Callable[[Any], Tensor]:
    """The function from `b` to `spsolve(A, b)` in the shape of `b`. Calls in a row share the factors."""
    matrix = as_sparse(A).copy()
    return lambda b: spsolve(matrix, b)[:, None] if np.shape(b)[1:] == (1,) else spsolve(matrix, b)
