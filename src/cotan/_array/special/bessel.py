"""The Bessel functions."""

from cotan._array.special.ufunc import ufunc
from cotan._core.tensor import Tensor
from cotan._ops.functions import trunc
from cotan._ops.special import special


@ufunc
def jv(v: Tensor, z: Tensor, /) -> Tensor:
    """The Bessel function of the first kind, of any real order."""
    return special("jv", v, z)


@ufunc
def yv(v: Tensor, z: Tensor, /) -> Tensor:
    """The Bessel function of the second kind."""
    return special("yv", v, z)


@ufunc
def iv(v: Tensor, z: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind."""
    return special("iv", v, z)


@ufunc
def ive(v: Tensor, z: Tensor, /) -> Tensor:
    """`iv(v, z) * exp(-abs(z))`."""
    return special("ive", v, z)


@ufunc
def kv(v: Tensor, z: Tensor, /) -> Tensor:
    """The modified Bessel function of the second kind."""
    return special("kv", v, z)


@ufunc
def kve(v: Tensor, z: Tensor, /) -> Tensor:
    """`kv(v, z) * exp(z)`."""
    return special("kve", v, z)


@ufunc
def yn(n: Tensor, x: Tensor, /) -> Tensor:
    """`yv` of a whole order."""
    return special("yv", trunc(n), x)


@ufunc
def kn(n: Tensor, x: Tensor, /) -> Tensor:
    """`kv` of a whole order."""
    return special("kv", trunc(n), x)


@ufunc
def j0(x: Tensor, /) -> Tensor:
    """`jv(0, x)`."""
    return special("j0", x)


@ufunc
def y0(x: Tensor, /) -> Tensor:
    """`yv(0, x)`."""
    return special("y0", x)


@ufunc
def i0(x: Tensor, /) -> Tensor:
    """`iv(0, x)`."""
    return special("i0", x)


@ufunc
def i0e(x: Tensor, /) -> Tensor:
    """`ive(0, x)`."""
    return special("i0e", x)


@ufunc
def k0(x: Tensor, /) -> Tensor:
    """`kv(0, x)`."""
    return special("k0", x)


@ufunc
def k0e(x: Tensor, /) -> Tensor:
    """`kve(0, x)`."""
    return special("k0e", x)


@ufunc
def j1(x: Tensor, /) -> Tensor:
    """`jv(1, x)`."""
    return special("j1", x)


@ufunc
def y1(x: Tensor, /) -> Tensor:
    """`yv(1, x)`."""
    return special("y1", x)


@ufunc
def i1(x: Tensor, /) -> Tensor:
    """`iv(1, x)`."""
    return special("i1", x)


@ufunc
def i1e(x: Tensor, /) -> Tensor:
    """`ive(1, x)`."""
    return special("i1e", x)


@ufunc
def k1(x: Tensor, /) -> Tensor:
    """`kv(1, x)`."""
    return special("k1", x)


@ufunc
def k1e(x: Tensor, /) -> Tensor:
    """`kve(1, x)`."""
    return special("k1e", x)
