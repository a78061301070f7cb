"""SciPy's special-function ufuncs, composed from the elementwise functions. Only `scipy.special` reaches them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array.arguments import inexact
from cotan._array.elementwise import (
    cbrt,
    copysign,
    digamma,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    gammaln,
    log,
    log1p,
    logaddexp,
    minimum,
    sqrt,
)
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ops.elementwise import cast, elementwise, promote, where
from cotan._ops.functions import define

_ROOT_TWO, _LOG_ROOT_TAU, _HALF_ROOT_PI = math.sqrt(2), math.log(math.tau) / 2, math.sqrt(math.pi) / 2
_FAR = 20  # from here on, the asymptotic series of the normal tail has converged


def _in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For formulas that cancel, or underflow early, in float32."""
    return lambda *xs: cast(function(*(cast(x, FLOAT64) for x in xs)), xs[0].dtype)


def _ndtr(x: Tensor) -> Tensor:
    return erfc(-x / _ROOT_TWO) / 2


def _tail_series(x: Tensor) -> Tensor:
    """`ndtr(-x)` over `pdf(x) / x`, for a large `x`."""
    step, total = 1 / (x * x), 1
    for odd in range(19, 0, -2):
        total = 1 - odd * step * total  # type: ignore[assignment]
    return total  # type: ignore[return-value]


def _log_ndtr(x: Tensor) -> Tensor:
    far, negative = x < -_FAR, x < 0
    distance, near = where(far, -x, _FAR), where(far, 0, x)
    tail = _ndtr(where(negative, near, -near))
    asymptote = log(_tail_series(distance) / distance) - distance * distance / 2 - _LOG_ROOT_TAU
    return where(far, asymptote, where(negative, log(where(negative, tail, 1)), log1p(-tail)))


def _erfcx(x: Tensor) -> Tensor:
    far = x > _FAR
    distance, near = where(far, x, _FAR), where(far, 0, x)
    return where(far, _tail_series(distance * _ROOT_TWO) / (distance * math.sqrt(math.pi)), exp(near**2) * erfc(near))


def _lower_quantile(p: Tensor) -> Tensor:
    """The normal quantile of `p <= 1/2`, by Newton's method on `log_ndtr`, which is concave and so converges."""
    target = log(p)
    x = math.sqrt(2 * math.log(2)) - sqrt(-2 * target)
    for _ in range(6):
        value = _log_ndtr(x)
        x = x - (value - target) * exp(value + x * x / 2 + _LOG_ROOT_TAU)
    return where(p == 0, -math.inf, x)


def _erf_root(y: Tensor, tail: Tensor) -> Tensor:
    """The `x` with `erf(x) = y`, given `tail = (1 - abs(y)) / 2` too."""
    x = where(abs(y) < 1e-4, y * _HALF_ROOT_PI, copysign(_lower_quantile(tail) / _ROOT_TWO, y))
    return where(abs(y) < 0.5, x - (erf(x) - y) * exp(x * x) * _HALF_ROOT_PI, x)


def _inverse(name: str, slope: Callable[..., Tensor], solve: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """An entry of the elementwise table, so that derivatives use `slope` and never see the iteration."""

    def reference(x: np.ndarray) -> np.ndarray:
        with recording_into(None), np.errstate(all="ignore"):
            return _in_float64(solve)(Tensor(x))._data

    return define(name, slope, reference=reference, promotes_like=np.cbrt, expand=_in_float64(solve))


_erfinv = _inverse("erfinv", lambda out: exp(out * out) * _HALF_ROOT_PI, lambda y: _erf_root(y, (1 - abs(y)) / 2))
_ndtri = _inverse(
    "ndtri",
    lambda out: exp(out * out / 2 + _LOG_ROOT_TAU),
    lambda p: _erf_root(2 * p - 1, minimum(p, 1 - p)) * _ROOT_TWO,
)


def _gammasgn(x: Tensor) -> Tensor:
    return where(x < 0, where(x == floor(x), math.nan, 1 - 2 * (floor(x) % 2)), where(x == x, copysign(1, x), x))


def _gamma(x: Tensor) -> Tensor:
    return _gammasgn(x) * exp(gammaln(x))


def _betaln(a: Tensor, b: Tensor) -> Tensor:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _times_log(x: Tensor, y: Tensor, logarithm: Callable[[Tensor], Tensor], edge: float) -> Tensor:
    """`x * logarithm(y)`, but 0 where `x` is 0 and the logarithm is not finite."""
    return x * logarithm(where((x == 0) & ((y <= edge) | (y == math.inf)), edge + 1, y))


def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return _times_log(x, y, log, 0)


def _rel_entr(x: Tensor, y: Tensor) -> Tensor:
    valid = (x > 0) & (y > 0) | (x != x) | (y != y)
    top, bottom = where(valid, x, 1), where(valid, y, 1)
    logarithm = where(abs(top - bottom) < bottom / 2, log1p((top - bottom) / bottom), log(top / bottom))
    return where(valid | ((x == 0) & (y >= 0)), x * logarithm, math.inf)


def _exprel(x: Tensor) -> Tensor:
    near = abs(x) < 0.01
    small, large = where(near, x, 0), where(near, 1, x)
    series = 1 + small / 2 * (1 + small / 3 * (1 + small / 4 * (1 + small / 5 * (1 + small / 6 * (1 + small / 7)))))
    return where(near, series, where(x == math.inf, x, expm1(large) / large))


def _box_cox(logarithm: Tensor, power: Tensor) -> Tensor:
    edge = (abs(logarithm) == math.inf) & (power != 0)
    inner = where(abs(logarithm) == math.inf, 0, logarithm)
    return where(edge, expm1(power * logarithm) / where(edge, power, 1), logarithm * _exprel(power * inner))


def _huber(delta: Tensor, r: Tensor) -> Tensor:
    return where(delta < 0, math.inf, where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2)))


def _pseudo_huber(delta: Tensor, r: Tensor) -> Tensor:
    ratio = r / where(delta == 0, 1, delta)
    return where(
        delta < 0,
        math.inf,
        where((delta == 0) | ((delta != delta) & (r == 0)), 0, r * r / (1 + sqrt(1 + ratio * ratio))),
    )


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "beta": _in_float64(lambda a, b: _gammasgn(a) * _gammasgn(b) * _gammasgn(a + b) * exp(_betaln(a, b))),
    "betaln": _in_float64(_betaln),
    "boxcox": lambda x, power: _box_cox(log(x), power),
    "boxcox1p": lambda x, power: _box_cox(log1p(x), power),
    "cbrt": cbrt,
    "entr": lambda x: where(x < 0, -math.inf, -_xlogy(abs(x), abs(x))),
    "erf": erf,
    "erfc": erfc,
    "erfcx": _in_float64(_erfcx),
    "erfinv": _erfinv,
    "exp10": lambda x: 10**x,
    "exp2": exp2,
    "expit": lambda x: elementwise("sigmoid", x),
    "expm1": expm1,
    "exprel": _exprel,
    "gamma": _in_float64(_gamma),
    "gammaln": gammaln,
    "gammasgn": _gammasgn,
    "huber": _huber,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "log1p": log1p,
    "log_expit": lambda x: -logaddexp(-x, 0),
    "log_ndtr": _in_float64(_log_ndtr),
    "loggamma": lambda x: where(x < 0, math.nan, gammaln(x)),
    "logit": lambda p: where(abs(p - 0.5) < 0.25, log1p(2 * p - 1) - log1p(1 - 2 * p), log(p / (1 - p))),
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    "pseudo_huber": _pseudo_huber,
    "psi": digamma,
    "rel_entr": _rel_entr,
    "xlog1py": lambda x, y: _times_log(x, y, log1p, -1),
    "xlogy": _xlogy,
}


def special_function(name: str) -> Callable[..., Tensor] | None:
    def apply(*operands: Any) -> Tensor:
        with np.errstate(all="ignore"):  # SciPy's are silent too
            return _FORMULAS[name](*map(inexact, promote(*operands)))

    return apply if name in _FORMULAS else None
