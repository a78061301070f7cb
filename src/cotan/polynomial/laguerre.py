"""Laguerre series, as in `numpy.polynomial.laguerre`."""

from cotan._numpy.series import LAGUERRE as _basis

__all__ = [
    "lagadd", "lagder", "lagdiv", "lagfit", "lagfromroots", "laggrid2d", "lagint", "lagmul", "lagmulx", "lagpow",
    "lagroots", "lagsub", "lagval", "lagval2d", "lagvander",
]  # fmt: skip

lagadd = _basis.add
lagder = _basis.der
lagdiv = _basis.div
lagfit = _basis.fit
lagfromroots = _basis.fromroots
laggrid2d = _basis.grid2d
lagint = _basis.int
lagmul = _basis.mul
lagmulx = _basis.mulx
lagpow = _basis.pow
lagroots = _basis.roots
lagsub = _basis.sub
lagval = _basis.val
lagval2d = _basis.val2d
lagvander = _basis.vander
