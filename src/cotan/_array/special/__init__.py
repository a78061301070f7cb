"""SciPy's special-function ufuncs, composed from the elementwise functions. Only `scipy.special` reaches them."""

import math
from collections.abc import Callable

import numpy as np

from cotan._array.arguments import inexact
from cotan._array.special import entropy, gamma, losses, normal, powers
from cotan._core.tensor import Tensor
from cotan._ops.elementwise import promote, where
from cotan._ops.functions import (
    Formula,
    cbrt,
    digamma,
    erf,
    erfc,
    exp2,
    expit,
    expm1,
    gammaln,
    in_float64,
    log,
    log1p,
    logaddexp,
)


def _logit(p: Tensor) -> Tensor:
    return where(abs(p - 0.5) < 0.25, log1p(2 * p - 1) - log1p(1 - 2 * p), log(p) - log1p(-p))


_FORMULAS: dict[str, Formula] = {
    "beta": in_float64(gamma.beta),
    "betaln": in_float64(gamma.betaln),
    "boxcox": powers.boxcox,
    "boxcox1p": powers.boxcox1p,
    "cbrt": cbrt,
    "entr": entropy.entr,
    "erf": erf,
    "erfc": erfc,
    "erfcx": in_float64(normal.erfcx),
    "erfinv": normal.erfinv,
    "exp10": lambda x: 10**x,
    "exp2": exp2,
    "expit": expit,
    "expm1": expm1,
    "exprel": powers.exprel,
    "gamma": in_float64(gamma.gamma),
    "gammaln": gammaln,
    "gammasgn": gamma.gammasgn,
    "huber": losses.huber,
    "kl_div": entropy.kl_div,
    "log1p": log1p,
    "log_expit": lambda x: -logaddexp(-x, 0),
    "log_ndtr": in_float64(normal.log_ndtr),
    "loggamma": lambda x: where(x < 0, math.nan, gammaln(x)),
    "logit": _logit,
    "ndtr": normal.ndtr,
    "ndtri": normal.ndtri,
    "pseudo_huber": losses.pseudo_huber,
    "psi": digamma,
    "rel_entr": entropy.rel_entr,
    "xlog1py": entropy.xlog1py,
    "xlogy": entropy.xlogy,
}


def special_function(name: str) -> Callable[..., Tensor] | None:
    def apply(*operands: object) -> Tensor:
        with np.errstate(all="ignore"):  # SciPy's are silent too
            return _FORMULAS[name](*map(inexact, promote(*operands)))

    return apply if name in _FORMULAS else None
