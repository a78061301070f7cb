"""Power series, as in `numpy.polynomial.polynomial`."""

from cotan._numpy.series import POWERS as _basis

__all__ = [
    "polyadd", "polyder", "polydiv", "polyfit", "polyfromroots", "polygrid2d", "polyint", "polymul", "polymulx",
    "polypow", "polyroots", "polysub", "polyval", "polyval2d", "polyvander",
]  # fmt: skip

polyadd = _basis.add
polyder = _basis.der
polydiv = _basis.div
polyfit = _basis.fit
polyfromroots = _basis.fromroots
polygrid2d = _basis.grid2d
polyint = _basis.int
polymul = _basis.mul
polymulx = _basis.mulx
polypow = _basis.pow
polyroots = _basis.roots
polysub = _basis.sub
polyval = _basis.val
polyval2d = _basis.val2d
polyvander = _basis.vander
