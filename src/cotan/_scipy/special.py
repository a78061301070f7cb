"""The functions of `scipy.special` that are not ufuncs."""

import math
import operator
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, inexact, some_axes
from cotan._array.special import gamma, integrals
from cotan._array.special.ufunc import real_operands
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._nn import probabilities
from cotan._ops.elementwise import cast, promote, where
from cotan._ops.functions import digamma, exp, floor, gammaln, log, logaddexp, masked_multiply, sign, trunc
from cotan._ops.movement import StopGradient, insert_axes
from cotan._ops.polygamma import Polygamma
from cotan._ops.reduction import reduce

_HIGHEST_UNROLLED_ORDER = 8  # of polygamma, up to which its formula is quicker than zeta's loop


def logsumexp(a: Any, axis: Axes = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """`log(sum(b * exp(a)))` without overflow. With `return_sign`, the logarithm of its size, and its sign."""
    if b is None and not return_sign:
        return xp.logsumexp(xp.atleast_1d(inexact(a)), axis, keepdims=keepdims)
    a, b = (xp.atleast_1d(inexact(x)) for x in xp.broadcast_arrays(*promote(a, 1.0 if b is None else b)))
    axes = some_axes(axis, a, "logsumexp")
    top = reduce("maximum", where(b == 0, -math.inf, xp.real(StopGradient()(a))), axes)
    shift = where(xp.isfinite(top), top, 0)
    with np.errstate(all="ignore"):
        total = reduce("add", masked_multiply(b, exp(a - insert_axes(shift, axes))), axes)
        is_empty = top == -math.inf  # there the gradient is 0
        result = where(is_empty, top, log(where(is_empty, 1, abs(total) if return_sign else total)) + shift)
    results = [insert_axes(x, axes) if keepdims else x for x in (result, sign(total))]
    return tuple(results) if return_sign else results[0]


def softmax(x: Any, axis: Axes = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, or by default over all elements."""
    return probabilities.softmax(x, axis)


def log_softmax(x: Any, axis: Axes = None) -> Tensor:
    """`x - logsumexp(x)` along `axis`, or by default over all elements."""
    return probabilities.log_softmax(x, axis)


def softplus(x: Any) -> Tensor:
    """`log(1 + exp(x))`."""
    return logaddexp(*real_operands("softplus", x), 0)


def zeta(x: Any, q: Any = None) -> Tensor:
    """Riemann's zeta function, or with `q` that of Hurwitz: the sum of `(q + n)**-x` for `n` from 0."""
    return integrals._riemann_zeta(x) if q is None else integrals._zeta(x, q)


def polygamma(n: Any, x: Any) -> Tensor:
    """The derivative of `digamma` of the whole order `n`."""
    (x,) = real_operands("polygamma", x)
    if isinstance(n, int | np.integer) and 0 <= n <= _HIGHEST_UNROLLED_ORDER:
        return Polygamma(int(n))(x) if n else digamma(x)
    n, wide = trunc(cast(inexact(n), FLOAT64)), cast(x, FLOAT64)
    with np.errstate(all="ignore"):
        higher = (2 * (n % 2) - 1) * factorial(n) * zeta(where(n == 0, 1, n) + 1, wide)
        return cast(where(n == 0, digamma(wide), higher), x.dtype)


def multigammaln(a: Any, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`. It is NaN unless `a > (d - 1) / 2`."""
    (a,) = real_operands("multigammaln", a)
    if not isinstance(d, int | np.integer | float) or d != int(d) or d < 1:
        raise ArgumentError(f"multigammaln: the dimension is {d!r}", hint="pass a positive Python int")
    d = int(d)
    terms = gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return where(a > (d - 1) / 2, xp.sum(terms, axis=-1) + d * (d - 1) / 4 * math.log(math.pi), math.nan)


def _exactly(context: str, function: Any, *operands: Any) -> int:
    try:
        whole = [operator.index(x) for x in operands]
    except TypeError:
        raise UnsupportedError(f"{context}: exact=True takes Python ints", hint="use exact=False for arrays") from None
    return function(*whole) if min(whole) >= 0 else 0


def factorial(n: Any, exact: bool = False) -> Any:
    """`gamma(n + 1)`, and 0 for a negative `n`. With `exact`, a Python int from a Python int."""
    if exact:
        return _exactly("factorial", math.factorial, n)
    (n,) = real_operands("factorial", n)
    wide = where(n < 0, 0, cast(n, FLOAT64))
    with np.errstate(all="ignore"):
        return cast(where(n < 0, 0, gamma.whole_where(wide == floor(wide), gamma.gamma(wide + 1))), n.dtype)


def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    """The number of ways to choose `k` of `N` things. With `exact`, a Python int from Python ints."""
    if exact:
        return _exactly("comb", (lambda n, k: math.comb(max(n + k - 1, 0), k)) if repetition else math.comb, N, k)
    N, k = real_operands("comb", N, k)
    N = where((N == 0) & (k == 0), 0, N + k - 1) if repetition else N
    return where((k <= N) & (k >= 0), gamma.binom(N, k), 0)


def perm(N: Any, k: Any, exact: bool = False) -> Any:
    """The number of ways to arrange `k` of `N` things. With `exact`, a Python int from Python ints."""
    if exact:
        return _exactly("perm", math.perm, N, k)
    N, k = real_operands("perm", N, k)
    return where((k <= N) & (k >= 0), gamma.poch(N - k + 1, k), 0)
