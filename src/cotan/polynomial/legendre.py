"""Legendre series, as in `numpy.polynomial.legendre`."""

from cotan._numpy.series import LEGENDRE as _basis

__all__ = [
    "legadd", "legder", "legdiv", "legfit", "legfromroots", "leggrid2d", "legint", "legmul", "legmulx", "legpow",
    "legroots", "legsub", "legval", "legval2d", "legvander",
]  # fmt: skip

legadd = _basis.add
legder = _basis.der
legdiv = _basis.div
legfit = _basis.fit
legfromroots = _basis.fromroots
leggrid2d = _basis.grid2d
legint = _basis.int
legmul = _basis.mul
legmulx = _basis.mulx
legpow = _basis.pow
legroots = _basis.roots
legsub = _basis.sub
legval = _basis.val
legval2d = _basis.val2d
legvander = _basis.vander
