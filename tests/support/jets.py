"""Exact values with their first and second derivatives, in mpmath: the oracle of the accuracy sweep."""

import mpmath as mp
import numpy as np


class Jet:
    """A number, its gradient and its Hessian."""

    def __init__(self, value, gradient, hessian):
        self.value, self.gradient, self.hessian = value, gradient, hessian

    @classmethod
    def variables(cls, point):
        count = len(point)
        return [cls(x, np.eye(count, dtype=object)[i], np.zeros((count, count), object)) for i, x in enumerate(point)]

    def chain(self, value, slope, curvature):
        hessian = self.hessian * slope + np.outer(self.gradient, self.gradient) * curvature
        return Jet(value, self.gradient * slope, hessian)

    def __add__(self, other):
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.gradient, self.hessian)
        return Jet(self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian)

    def __mul__(self, other):
        if not isinstance(other, Jet):
            return Jet(self.value * other, self.gradient * other, self.hessian * other)
        cross = np.outer(self.gradient, other.gradient)
        hessian = self.hessian * other.value + other.hessian * self.value + cross + cross.T
        return Jet(self.value * other.value, self.gradient * other.value + other.gradient * self.value, hessian)

    def __pow__(self, n):
        return self.chain(self.value**n, n * self.value ** (n - 1), n * (n - 1) * self.value ** (n - 2))

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * (other**-1 if isinstance(other, Jet) else 1 / mp.mpf(other))

    def __rtruediv__(self, other):
        return self**-1 * other

    def __abs__(self):
        return self * mp.sign(self.value)

    __radd__, __rmul__ = __add__, __mul__


def lifted(function, slope, curvature):
    """A function of jets. `slope` takes the argument and the value, and `curvature` the slope too."""

    def apply(x):
        value = function(x.value)
        first = slope(x.value, value)
        return x.chain(value, first, curvature(x.value, value, first))

    return apply


def _erfc(x):
    """mpmath's own overflows past 1e154, where two terms of the series are a thousand bits."""
    if abs(x) < 1e100:
        return mp.erfc(x)
    series = mp.hyp2f0(0.5, 1, -1 / x**2, force_series=True)
    return 2 if x < 0 else mp.exp(-x * x) / (x * mp.sqrt(mp.pi)) * series


def _polygamma(order, x):
    if x > 0:
        return mp.psi(order, x)
    pole = mp.pi * mp.cospi(x) / mp.sinpi(x) if order % 2 == 0 else -(mp.pi**2) / mp.sinpi(x) ** 2
    return (-1) ** order * mp.psi(order, 1 - x) - pole * (2 * mp.pi**2 / mp.sinpi(x) ** 2 if order == 2 else 1)


def _bell(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)


def _ndtri(p):
    tail = min(p, 1 - p)
    if tail > 0.01:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    root = mp.findroot(lambda x: mp.log(mp.ncdf(x) / tail), -mp.sqrt(-2 * mp.log(tail)) + 0.5)
    return root if p < 0.5 else -root


exp = lifted(mp.exp, lambda x, y: y, lambda x, y, d: y)
expm1 = lifted(mp.expm1, lambda x, y: mp.exp(x), lambda x, y, d: d)
log = lifted(mp.log, lambda x, y: 1 / x, lambda x, y, d: -d * d)
log1p = lifted(mp.log1p, lambda x, y: 1 / (1 + x), lambda x, y, d: -d * d)
sqrt = lifted(mp.sqrt, lambda x, y: y / (2 * x), lambda x, y, d: -d / (2 * x))
cbrt = lifted(lambda x: mp.sign(x) * mp.cbrt(abs(x)), lambda x, y: y / (3 * x), lambda x, y, d: -2 * d / (3 * x))
sin = lifted(mp.sin, lambda x, y: mp.cos(x), lambda x, y, d: -y)
cos = lifted(mp.cos, lambda x, y: -mp.sin(x), lambda x, y, d: -y)
tan = lifted(mp.tan, lambda x, y: mp.sec(x) ** 2, lambda x, y, d: 2 * y * d)
sinh = lifted(mp.sinh, lambda x, y: mp.cosh(x), lambda x, y, d: y)
cosh = lifted(mp.cosh, lambda x, y: mp.sinh(x), lambda x, y, d: y)
tanh = lifted(mp.tanh, lambda x, y: mp.sech(x) ** 2, lambda x, y, d: -2 * y * d)
sigmoid = lifted(mp.sigmoid, lambda x, y: y * mp.sigmoid(-x), lambda x, y, d: -d * mp.tanh(x / 2))
asin = lifted(mp.asin, lambda x, y: 1 / mp.sqrt(1 - x * x), lambda x, y, d: x * d**3)
acos = lifted(mp.acos, lambda x, y: -1 / mp.sqrt(1 - x * x), lambda x, y, d: x * d**3)
atan = lifted(mp.atan, lambda x, y: 1 / (1 + x * x), lambda x, y, d: -2 * x * d * d)
asinh = lifted(mp.asinh, lambda x, y: 1 / mp.sqrt(1 + x * x), lambda x, y, d: -x * d**3)
acosh = lifted(mp.acosh, lambda x, y: 1 / (mp.sqrt(x - 1) * mp.sqrt(x + 1)), lambda x, y, d: -x * d**3)
atanh = lifted(mp.atanh, lambda x, y: 1 / (1 - x * x), lambda x, y, d: 2 * x * d * d)
erf = lifted(mp.erf, lambda x, y: _bell(x), lambda x, y, d: -2 * x * d)
erfc = lifted(_erfc, lambda x, y: -_bell(x), lambda x, y, d: -2 * x * d)
erfinv = lifted(mp.erfinv, lambda x, y: 1 / _bell(y), lambda x, y, d: 2 * y * d * d)
ndtri = lifted(_ndtri, lambda x, y: 1 / mp.npdf(y), lambda x, y, d: y * d * d)
gammaln = lifted(lambda x: mp.loggamma(x).real, lambda x, y: _polygamma(0, x), lambda x, y, d: _polygamma(1, x))
digamma = lifted(lambda x: _polygamma(0, x), lambda x, y: _polygamma(1, x), lambda x, y, d: _polygamma(2, x))
