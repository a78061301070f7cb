"""The incomplete gamma and beta functions, their inverses, and the distribution functions that are made of them."""

import math

from cotan._array.special.ufunc import ufunc, wide_ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, expit, floor, log, trunc
from cotan._ops.special import special


@ufunc
def gammainc(a: Tensor, x: Tensor, /) -> Tensor:
    """The regularised lower incomplete gamma function."""
    return special("gammainc", a, x)


@ufunc
def gammaincc(a: Tensor, x: Tensor, /) -> Tensor:
    """`1 - gammainc(a, x)`."""
    return special("gammaincc", a, x)


@wide_ufunc
def gammaincinv(a: Tensor, y: Tensor, /) -> Tensor:
    """The `x` for which `gammainc(a, x)` is `y`."""
    return exp(special("log_gammaincinv", a, y))


@wide_ufunc
def gammainccinv(a: Tensor, y: Tensor, /) -> Tensor:
    """The `x` for which `gammaincc(a, x)` is `y`."""
    return exp(special("log_gammainccinv", a, y))


@ufunc
def betainc(a: Tensor, b: Tensor, x: Tensor, /) -> Tensor:
    """The regularised incomplete beta function."""
    return special("betainc", a, b, x)


@ufunc
def betaincc(a: Tensor, b: Tensor, x: Tensor, /) -> Tensor:
    """`1 - betainc(a, b, x)`."""
    return special("betaincc", a, b, x)


@wide_ufunc
def betaincinv(a: Tensor, b: Tensor, y: Tensor, /) -> Tensor:
    """The `x` for which `betainc(a, b, x)` is `y`."""
    return expit(special("logit_betaincinv", a, b, y))


@wide_ufunc
def betainccinv(a: Tensor, b: Tensor, y: Tensor, /) -> Tensor:
    """The `x` for which `betaincc(a, b, x)` is `y`."""
    return expit(-special("logit_betaincinv", b, a, y))


@ufunc
def stdtr(df: Tensor, t: Tensor, /) -> Tensor:
    """The distribution function of Student's t."""
    return special("stdtr", df, t)


@ufunc
def stdtrit(df: Tensor, p: Tensor, /) -> Tensor:
    """The `t` for which `stdtr(df, t)` is `p`."""
    return special("stdtrit", df, p)


@wide_ufunc
def chdtr(v: Tensor, x: Tensor, /) -> Tensor:
    """The distribution function of chi-squared with `v` degrees of freedom."""
    return gammainc(v / 2, x / 2)


@wide_ufunc
def chdtrc(v: Tensor, x: Tensor, /) -> Tensor:
    """`1 - chdtr(v, x)`."""
    return gammaincc(v / 2, x / 2)


@wide_ufunc
def chdtri(v: Tensor, p: Tensor, /) -> Tensor:
    """The `x` for which `chdtrc(v, x)` is `p`."""
    return 2 * gammainccinv(v / 2, p)


@wide_ufunc
def gdtr(a: Tensor, b: Tensor, x: Tensor, /) -> Tensor:
    """The distribution function of the gamma distribution with the rate `a` and the shape `b`."""
    return where(x < 0, math.nan, gammainc(b, a * x))


@wide_ufunc
def gdtrc(a: Tensor, b: Tensor, x: Tensor, /) -> Tensor:
    """`1 - gdtr(a, b, x)`."""
    return where(x < 0, math.nan, gammaincc(b, a * x))


@wide_ufunc
def fdtr(dfn: Tensor, dfd: Tensor, x: Tensor, /) -> Tensor:
    """The distribution function of Fisher's F."""
    return exp(special("log_betainc_expit", dfn / 2, dfd / 2, _fisher_logit(dfn, dfd, x)))


@wide_ufunc
def fdtrc(dfn: Tensor, dfd: Tensor, x: Tensor, /) -> Tensor:
    """`1 - fdtr(dfn, dfd, x)`."""
    return exp(special("log_betainc_expit", dfd / 2, dfn / 2, -_fisher_logit(dfn, dfd, x)))


@wide_ufunc
def fdtri(dfn: Tensor, dfd: Tensor, p: Tensor, /) -> Tensor:
    """The `x` for which `fdtr(dfn, dfd, x)` is `p`."""
    return exp(special("logit_betaincinv", dfn / 2, dfd / 2, p) - log(dfn / dfd))


@wide_ufunc
def pdtr(k: Tensor, m: Tensor, /) -> Tensor:
    """The probability of at most `k` in Poisson's distribution with the mean `m`."""
    return where(k < 0, math.nan, gammaincc(floor(k) + 1, m))


@wide_ufunc
def pdtrc(k: Tensor, m: Tensor, /) -> Tensor:
    """`1 - pdtr(k, m)`."""
    return where(k < 0, math.nan, gammainc(floor(k) + 1, m))


@wide_ufunc
def bdtr(k: Tensor, n: Tensor, p: Tensor, /) -> Tensor:
    """The probability of at most `k` successes in `n` trials."""
    return where(k < 0, math.nan, betaincc(floor(k) + 1, trunc(n) - floor(k), _unless_all(k, n, p)))


@wide_ufunc
def bdtrc(k: Tensor, n: Tensor, p: Tensor, /) -> Tensor:
    """`1 - bdtr(k, n, p)`."""
    return betainc(
        where(k < 0, 0, floor(k) + 1), trunc(n) - floor(k), where((k < 0) & (p == 0), 1, _unless_all(k, n, p))
    )


@wide_ufunc
def nbdtr(k: Tensor, n: Tensor, p: Tensor, /) -> Tensor:
    """The probability of at most `k` failures before `n` successes."""
    return where(k < 0, math.nan, betainc(trunc(n), trunc(k) + 1, p))


@wide_ufunc
def nbdtrc(k: Tensor, n: Tensor, p: Tensor, /) -> Tensor:
    """`1 - nbdtr(k, n, p)`."""
    return where(k < 0, math.nan, betaincc(trunc(n), trunc(k) + 1, p))


def _unless_all(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """`p`, but below 1 where `k` counts every trial, and even a certain success cannot exceed it."""
    return where((floor(k) == trunc(n)) & (p == 1), 0, p)


def _fisher_logit(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    log_ratio = log(dfn / dfd)
    return where(abs(log_ratio) < math.inf, log(x) + log_ratio, math.nan)
