"""`gammaln` on arrays, and its derivatives to any order."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64, FLOATS
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._ops.elementwise import cast, elementwise, times_slope
from cotan._ops.polynomials import Values, horner

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # as a head and a tail


def _cotangent_derivative(order: int) -> list[float]:
    """The derivative of `cot(t)` as a polynomial in `cot(t)`, lowest power first."""
    coefficients = np.array([0.0, 1.0])
    for _ in range(order):
        coefficients = np.convolve([-1, 0, -1], coefficients[1:] * np.arange(1, len(coefficients)))
    return coefficients.tolist()


def _polygamma(order: int, x: Values, call: Callable[..., Values]) -> Values:
    """By recurrence, Stirling's series and reflection (DLMF 5.15), with `call(name, ...)` for NumPy's functions."""
    v, steps = call("where", x < 0, 1 - x, x), 10 + order
    passed = sum((1 / (v + step if step else v)) ** (order + 1) for step in reversed(range(steps)))
    w = 1 / (v + steps)
    series = [b * math.factorial(2 * j + order - 1) / math.factorial(2 * j) for j, b in enumerate(BERNOULLI, 1)]
    tail = w ** (order + 1) * (math.factorial(order) / 2 + w * horner(series, w * w))
    leading = float(math.factorial(order - 1)) * w**order if order else -call("log", v + steps)
    mirrored = -(float(math.factorial(order)) * passed + tail + leading)
    fraction = x - call("rint", x)
    pole = math.pi ** (order + 1) * horner(_cotangent_derivative(order), 1 / call("tan", math.pi * fraction))
    # At a pole of even order the two sides disagree in sign.
    reflected = mirrored - pole if order % 2 else call("where", fraction == 0, math.nan, mirrored - pole)
    return call("where", x < 0, reflected, -mirrored if order % 2 else mirrored)


def polygamma_reference(order: int, x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _polygamma(order, x.astype(FLOAT64), lambda name, *xs: getattr(np, name)(*xs)).astype(x.dtype)


@cache
def _taylor_series(order: int, centre: float) -> list[float]:
    """Of the derivative of `gammaln` of this order about one of its zeros, where other formulas cancel."""
    return [0, *(float(polygamma_reference(order + k - 1, np.array(centre))) / math.factorial(k) for k in range(1, 29))]


def digamma_reference(x: np.ndarray) -> np.ndarray:
    (head, tail), x = _DIGAMMA_ROOT, x.astype(FLOAT64)
    out, near = np.array(polygamma_reference(0, x)), abs(x - head) < 0.35
    if near.any():
        out[near] = horner(_taylor_series(1, head), x[near] - head - tail)
    return out


def _lgamma(x: float) -> float:
    return math.inf if x > 2.5e305 or (x <= 0 and (math.isinf(x) or x == math.floor(x))) else math.lgamma(x)


def gammaln_reference(x: np.ndarray) -> np.ndarray:
    x = x.astype(FLOAT64)
    out, near = np.empty_like(x), abs(x - 1.5) < 1
    out[~near] = [_lgamma(value) for value in x[~near].tolist()]
    if near.any():
        zero = np.rint(x[near])
        offset = x[near] - zero
        out[near] = horner(_taylor_series(0, 2.0), offset) - np.where(zero == 1, np.log1p(offset), 0)
    return out


@define_op
class Polygamma(Primitive):
    """The derivative of `digamma` of this order, which is at least 1."""

    order: int

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype not in FLOATS:
            raise DTypeError(f"polygamma: is not defined for {x.dtype}")
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return polygamma_reference(self.order, x)

    def jvp(self, at: Site, tangent: Tensor) -> Sequence[Maybe]:
        return self.vjp(at, tangent)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [times_slope(grad, Polygamma(self.order + 1)(*at.inputs), at.masked)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        return [cast(_polygamma(self.order, cast(x, FLOAT64), elementwise), x.dtype)]
