"""Terms of entropies and divergences. Where `x` is 0 their infinite slope in `x` is taken as 0."""

import math

from cotan._array.dtypes import finfo
from cotan._array.special.ufunc import ufunc
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import where
from cotan._ops.functions import composite, isnan, log, log1p
from cotan._ops.movement import StopGradient
from cotan._ops.polynomials import horner


def _inside(x: Tensor, y: Tensor, edge: float) -> Tensor:
    """`y`, but with a logarithm of 0 where `x` is 0 and the logarithm would not be finite."""
    return where((x == 0) & ((y <= edge) | (y == math.inf)), edge + 1, y)


_xlogy = composite(
    "xlogy",
    lambda x, y: x * log(_inside(x, y, 0)),
    lambda x, y: log(_inside(x, y, 0)),
    lambda x, y: x / _inside(x, y, 0),
)


@ufunc
def xlogy(x: Tensor, y: Tensor, /) -> Tensor:
    """`x * log(y)`, and 0 where `x` is."""
    return _xlogy(x, y)


@ufunc
def xlog1py(x: Tensor, y: Tensor, /) -> Tensor:
    """`x * log1p(y)`, and 0 where `x` is."""
    return x * log1p(_inside(x, y, -1))


@ufunc
def entr(x: Tensor, /) -> Tensor:
    """`-x * log(x)`."""
    return where(x < 0, -math.inf, -_xlogy(abs(x), abs(x)))


def _log_ratio(x: Tensor, y: Tensor) -> Tensor:
    ratio = x / y
    in_range = (ratio >= finfo(x).smallest_normal) & (ratio < math.inf)
    return where(abs(x - y) < y / 2, log1p((x - y) / y), where(in_range, log(ratio), log(x) - log(y)))


def _smooth_log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """`_log_ratio`, with the derivatives of `log(x) - log(y)`, which form no power of the ratio."""
    difference = log(x) - log(y)
    vanishing = where(abs(difference) < math.inf, difference - StopGradient()(difference), 0)
    return _log_ratio(StopGradient()(x), StopGradient()(y)) + vanishing


def _kl_div(x: Tensor, y: Tensor) -> Tensor:
    # With v = (x - y) / (x + y) the logarithm is 2 atanh(v), whose first term cancels against x - y.
    v = (x - y) / y / (x / y + 1)
    series = (x - y) * v + x * (2 * v**3 * horner([1 / odd for odd in range(3, 27, 2)], v * v))
    return where(abs(v) < 0.2, series, x * _log_ratio(x, y) - (x - y))


_positive_rel_entr = composite(
    "rel_entr", lambda x, y: x * _log_ratio(x, y), lambda x, y: _smooth_log_ratio(x, y) + 1, lambda x, y: -x / y
)
_positive_kl_div = composite(
    "kl_div",
    _kl_div,
    _smooth_log_ratio,
    lambda x, y: where(abs(x - y) < y / 2, (y - x) / y, 1 - x / y),
)


def _are_positive(x: Tensor, y: Tensor) -> Tensor:
    return (x > 0) & (y > 0) | isnan(x) | isnan(y)


@ufunc
def rel_entr(x: Tensor, y: Tensor, /) -> Tensor:
    """`x * log(x / y)`."""
    valid = _are_positive(x, y)
    inner = _positive_rel_entr(where(valid, x, 1), where(valid, y, 1))
    return where(valid, inner, where((x == 0) & (y >= 0), x * 0, math.inf))


@ufunc
def kl_div(x: Tensor, y: Tensor, /) -> Tensor:
    """`x * log(x / y) - x + y`."""
    valid = _are_positive(x, y)
    inner = _positive_kl_div(where(valid, x, 1), where(valid, y, 1))
    return where(valid, inner, where((x == 0) & (y >= 0), y - x, math.inf))
