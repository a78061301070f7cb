"""SciPy's names for the elementwise functions, and small formulas of them."""

import math

from cotan._array.special.ufunc import complex_ufunc, ufunc
from cotan._core.tensor import Tensor
from cotan._ops import functions as fn
from cotan._ops.elementwise import where


@ufunc
def cbrt(x: Tensor, /) -> Tensor:
    """The real cube root."""
    return fn.cbrt(x)


@complex_ufunc
def exp2(x: Tensor, /) -> Tensor:
    """`2**x`."""
    return fn.exp2(x)


@complex_ufunc
def exp10(x: Tensor, /) -> Tensor:
    """`10**x`."""
    return 10**x


@complex_ufunc
def expm1(x: Tensor, /) -> Tensor:
    """`exp(x) - 1`."""
    return fn.expm1(x)


@complex_ufunc
def log1p(x: Tensor, /) -> Tensor:
    """`log(1 + x)`."""
    return fn.log1p(x)


@ufunc
def cosm1(x: Tensor, /) -> Tensor:
    """`cos(x) - 1`."""
    return -2 * fn.sin(x / 2) ** 2


@ufunc
def erf(x: Tensor, /) -> Tensor:
    """The error function."""
    return fn.erf(x)


@ufunc
def erfc(x: Tensor, /) -> Tensor:
    """`1 - erf(x)`."""
    return fn.erfc(x)


@ufunc
def gammaln(x: Tensor, /) -> Tensor:
    """`log(abs(gamma(x)))`."""
    return fn.gammaln(x)


@ufunc
def loggamma(x: Tensor, /) -> Tensor:
    """`log(gamma(x))`, and NaN for a negative `x`."""
    return where(x < 0, math.nan, fn.gammaln(x))


@ufunc
def psi(x: Tensor, /) -> Tensor:
    """The digamma function, which is the derivative of `gammaln`."""
    return fn.digamma(x)


@ufunc
def expit(x: Tensor, /) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return fn.expit(x)


@ufunc
def log_expit(x: Tensor, /) -> Tensor:
    """`log(expit(x))`."""
    return -fn.logaddexp(-x, 0)


@ufunc
def logit(p: Tensor, /) -> Tensor:
    """The inverse of `expit`."""
    return where(abs(p - 0.5) < 0.25, fn.log1p(2 * p - 1) - fn.log1p(1 - 2 * p), fn.log(p) - fn.log1p(-p))
