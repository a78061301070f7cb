"""`LinearOperator`: a matrix that is known by its products."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array.arguments import tensor
from cotan._core.dim import as_dim, decide_equal
from cotan._core.sparse import adopted, is_sparse
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import trace_function
from cotan._ir.dtypes import FLOAT64, as_dtype
from cotan._ir.errors import ArgumentError, ShapeError, TraceError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, result_dtype
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.movement import or_zeros, reshape, zeros
from cotan._scipy.sparse.base import extents
from cotan._transforms.api.debugging import callback
from cotan._transforms.api.vmap import vmap
from cotan._transforms.engine.linearize import record

Product = Callable[[Any], Any]


class LinearOperator:
    """A matrix of `shape` that is given by `matvec`, or by `_matvec` in a subclass.

    The functions are traced, so whatever they close over has a derivative. Without `rmatvec`, products with the
    adjoint are derived from `matvec`.
    """

    ndim = 2
    __array_ufunc__ = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        is_subclass = type(self) is not LinearOperator
        (self._set_type if is_subclass else self._set_functions)(*args, **kwargs)  # type: ignore[operator]

    def _set_type(self, dtype: Any, shape: Any) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.shape = tuple(map(as_dim, extents(shape)))

    def _set_functions(
        self,
        shape: Any,
        matvec: Product,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: Any = None,
        rmatmat: Product | None = None,
    ) -> None:
        self._set_type(dtype, shape)
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        vars(self).update({name: function for name, function in given.items() if function is not None})

    def _has(self, name: str) -> bool:
        return name in vars(self) or getattr(type(self), name) is not getattr(LinearOperator, name)

    def _matvec(self, x: Tensor) -> Any:
        if not self._has("_matmat"):
            raise ArgumentError("LinearOperator: there is no product", hint="pass matvec=, or define _matvec")
        return self._matmat(x[:, None])

    def _rmatvec(self, x: Tensor) -> Any:
        if self._has("_adjoint"):
            return self._adjoint().matvec(x)
        if self._has("_rmatmat"):
            return self._rmatmat(x[:, None])
        origin = zeros(TensorType(extents(self.shape)[1:], result_dtype(x, 1.0)))
        tape, inputs, y = record(self.matvec, [origin], [True])
        if y.dtype != origin.dtype and np.can_cast(origin.dtype, y.dtype):
            return self._rmatvec(cast(x, y.dtype))
        return or_zeros(tape.backward([y], [cast(x, y.dtype)], inputs)[0], origin)

    def _matmat(self, x: Tensor) -> Any:
        return vmap(self.matvec, 1, 1)(x)

    def _rmatmat(self, x: Tensor) -> Any:
        return vmap(self.rmatvec, 1, 1)(x)

    def _adjoint(self) -> LinearOperator:
        return LinearOperator(self.shape[::-1], self.rmatvec, self.matvec, self.rmatmat, self.dtype, self.matmat)

    def _apply(self, name: str, x: Any) -> Tensor:
        (m, n), x = extents(self.shape[::-1] if name.startswith("r") else self.shape), tensor(x)
        is_vector, columns = name.endswith("vec"), shape_of(x)[1:]
        has_rank = x.ndim > 0 and columns in ((), (1,)) if is_vector else x.ndim == 2
        if not has_rank or decide_equal(shape_of(x)[0], n) is False:
            raise ShapeError(f"{name}: an operator of the shape {self.shape} does not fit {type_of(x)}")
        x = conform(x, (n, *columns), name)
        y = as_tensor(getattr(self, f"_{name}")(reshape(x, (n,)) if is_vector else x))
        y = reshape(y, (type_of(y).size,)) if is_vector else y
        context = f"the result of {name}, of an operator of the shape {self.shape}"
        y = conform(y, (m,) if is_vector else (m, *columns), context)
        return tensor(reshape(y, (m, *columns)))

    def matvec(self, x: Any) -> Tensor:
        """The product with a vector, or with a matrix of one column."""
        return self._apply("matvec", x)

    def rmatvec(self, x: Any) -> Tensor:
        """The product with the conjugate transpose."""
        return self._apply("rmatvec", x)

    def matmat(self, X: Any) -> Tensor:
        """The product with a dense matrix."""
        return self._apply("matmat", X)

    def rmatmat(self, X: Any) -> Tensor:
        """The product of the conjugate transpose with a dense matrix."""
        return self._apply("rmatmat", X)

    def adjoint(self) -> LinearOperator:
        """The conjugate transpose, as an operator."""
        return self._adjoint()

    def transpose(self) -> LinearOperator:
        """The transpose, as an operator."""
        products = (functools.partial(_conjugated, times) for times in (self.rmatvec, self.matvec))
        return LinearOperator(self.shape[::-1], *products, dtype=self.dtype)

    H = property(adjoint)
    T = property(transpose)

    def dot(self, x: Any) -> Any:
        """The product with a vector, a matrix, a number or another operator."""
        if isinstance(x, LinearOperator) or is_sparse(x):
            other = aslinearoperator(x)
            if self.shape[1] != other.shape[0]:
                raise ShapeError(f"dot: operators of the shapes {self.shape} and {other.shape} do not fit")
            return LinearOperator(
                (self.shape[0], other.shape[1]),
                lambda v: self.matvec(other.matvec(v)),
                lambda v: other.rmatvec(self.rmatvec(v)),
            )
        if not (x := as_tensor(x)).ndim:
            return LinearOperator(self.shape, lambda v: x * self.matvec(v), lambda v: conjugate(x) * self.rmatvec(v))
        return self.matvec(x) if x.ndim == 1 else self.matmat(x)

    __call__ = __mul__ = __matmul__ = dot

    def __rmul__(self, x: Any) -> Any:
        if is_sparse(x):
            return aslinearoperator(x).dot(self)
        return self.T.dot(x.T).T if (x := as_tensor(x)).ndim else self.dot(x)

    __rmatmul__ = __rmul__

    def __truediv__(self, x: Any) -> LinearOperator:
        return self.dot(1 / x)

    def __neg__(self) -> LinearOperator:
        return self.dot(-1)

    def __add__(self, x: Any) -> LinearOperator:
        if self.shape != (other := aslinearoperator(x)).shape:
            raise ShapeError(f"add: operators of the shapes {self.shape} and {other.shape} do not fit")
        return LinearOperator(
            self.shape, lambda v: self.matvec(v) + other.matvec(v), lambda v: self.rmatvec(v) + other.rmatvec(v)
        )

    def __sub__(self, x: Any) -> LinearOperator:
        return self + -aslinearoperator(x)

    def __pow__(self, p: int) -> LinearOperator:
        if operator.index(p) < 0 or self.shape[0] != self.shape[1]:
            raise ArgumentError(f"an operator of the shape {self.shape} has no power {p}")
        return functools.reduce(operator.matmul, [self] * p, LinearOperator(self.shape, tensor, tensor))

    def __repr__(self) -> str:
        return f"<{self.shape[0]}x{self.shape[1]} {type(self).__name__}>"


def _conjugated(times: Product, x: Tensor) -> Tensor:
    return conjugate(times(conjugate(x)))


def aslinearoperator(A: Any) -> LinearOperator:
    """A dense or sparse matrix, or anything with `shape` and `matvec`, as a `LinearOperator`."""
    if isinstance(A, LinearOperator):
        return A
    scipy = sys.modules.get("scipy.sparse.linalg")
    if scipy is not None and isinstance(A, scipy.LinearOperator):
        return _from_scipy(A)
    if hasattr(A, "matvec"):
        return LinearOperator(A.shape, A.matvec, getattr(A, "rmatvec", None), dtype=getattr(A, "dtype", None))
    a = adopted(A) if is_sparse(A) else as_tensor(A)
    if a.ndim != 2:
        raise ShapeError(f"an operator is a matrix, and cannot have the shape {a.shape}")
    times, adjoint_times = functools.partial(operator.matmul, a), functools.partial(_conjugated, lambda x: a.T @ x)
    return LinearOperator(a.shape, times, adjoint_times, times, a.dtype, adjoint_times)


def _from_scipy(theirs: Any) -> LinearOperator:
    """Its `_matvec` is traced if it can be. If it needs arrays, as `spilu(A).solve` does, it is called back."""
    dtype = np.result_type(theirs.dtype or FLOAT64, np.float32 if theirs.dtype == np.float32 else FLOAT64)
    m, n = theirs.shape
    try:
        trace_function(lambda x: [as_tensor(theirs._matvec(x))], [TensorType((n,), dtype)])
    except (TraceError, TypeError, ValueError, AttributeError):
        pass
    else:
        return LinearOperator(theirs.shape, theirs._matvec, dtype=dtype)
    theirs.matvec(np.zeros(n, dtype))  # this raises if it closes over a tensor whose gradient would be dropped

    def called_back(function: Product, size: int, x: Tensor) -> Tensor:
        wide = np.result_type(dtype, x.dtype)
        return callback(function, TensorType((size,), wide), cast(x, wide))

    def rmatvec(x: Tensor) -> Tensor:
        try:
            theirs.rmatvec(np.zeros(m, dtype))
        except NotImplementedError:
            raise UnsupportedError("this LinearOperator of SciPy's has no adjoint", hint="give it rmatvec=") from None
        return called_back(theirs.rmatvec, n, x)

    return LinearOperator(theirs.shape, functools.partial(called_back, theirs.matvec, m), rmatvec, dtype=dtype)
