"""Chebyshev series, as in `numpy.polynomial.chebyshev`."""

from cotan._numpy.series import CHEBYSHEV as _basis

__all__ = [
    "chebadd", "chebder", "chebdiv", "chebfit", "chebfromroots", "chebgrid2d", "chebint", "chebmul", "chebmulx",
    "chebpow", "chebroots", "chebsub", "chebval", "chebval2d", "chebvander",
]  # fmt: skip

chebadd = _basis.add
chebder = _basis.der
chebdiv = _basis.div
chebfit = _basis.fit
chebfromroots = _basis.fromroots
chebgrid2d = _basis.grid2d
chebint = _basis.int
chebmul = _basis.mul
chebmulx = _basis.mulx
chebpow = _basis.pow
chebroots = _basis.roots
chebsub = _basis.sub
chebval = _basis.val
chebval2d = _basis.val2d
chebvander = _basis.vander
