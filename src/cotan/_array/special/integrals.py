"""Functions that are defined by an integral or a sum: exponential and elliptic integrals, Owen's T, and zeta."""

import math

from cotan._array.special.ufunc import ufunc, wide_ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import trunc
from cotan._ops.special import special


@ufunc
def exp1(x: Tensor, /) -> Tensor:
    """The integral of `exp(-x t) / t` over `t > 1`."""
    return special("exp1", x)


@ufunc
def expi(x: Tensor, /) -> Tensor:
    """The principal value of the integral of `exp(t) / t` over `t < x`."""
    return special("expi", x)


@ufunc
def expn(n: Tensor, x: Tensor, /) -> Tensor:
    """The integral of `exp(-x t) / t**n` over `t > 1`, for a whole `n`."""
    return where(trunc(n) < 0, math.nan, special("expn", trunc(n), x))


@ufunc
def ellipk(m: Tensor, /) -> Tensor:
    """The complete elliptic integral of the first kind, of the parameter `m = k**2`."""
    return special("ellipk", m)


@ufunc
def ellipkm1(p: Tensor, /) -> Tensor:
    """`ellipk(1 - p)`."""
    return special("ellipkm1", p)


@ufunc
def ellipe(m: Tensor, /) -> Tensor:
    """The complete elliptic integral of the second kind."""
    return special("ellipe", m)


@ufunc
def owens_t(h: Tensor, a: Tensor, /) -> Tensor:
    """The probability of `x > h` and `0 < y < a x`, for standard normal `x` and `y`."""
    return special("owens_t", h, a)


@ufunc
def _zeta(x: Tensor, q: Tensor, /) -> Tensor:
    """Hurwitz's, which is the sum of `(q + n)**-x`."""
    return special("zeta", x, q)


@ufunc
def _riemann_zeta(x: Tensor, /) -> Tensor:
    """Riemann's, on the whole real line."""
    return special("riemann_zeta", x)


@wide_ufunc
def zetac(x: Tensor, /) -> Tensor:
    """`zeta(x) - 1`."""
    return where(x > 1, special("zeta", x, 2), special("riemann_zeta", where(x > 1, 0, x)) - 1)
