"""Series of the probabilists' Hermite polynomials, as in `numpy.polynomial.hermite_e`."""

from cotan._numpy.series import HERMITE_E as _basis

__all__ = [
    "hermeadd", "hermeder", "hermediv", "hermefit", "hermefromroots", "hermegrid2d", "hermeint", "hermemul",
    "hermemulx", "hermepow", "hermeroots", "hermesub", "hermeval", "hermeval2d", "hermevander",
]  # fmt: skip

hermeadd = _basis.add
hermeder = _basis.der
hermediv = _basis.div
hermefit = _basis.fit
hermefromroots = _basis.fromroots
hermegrid2d = _basis.grid2d
hermeint = _basis.int
hermemul = _basis.mul
hermemulx = _basis.mulx
hermepow = _basis.pow
hermeroots = _basis.roots
hermesub = _basis.sub
hermeval = _basis.val
hermeval2d = _basis.val2d
hermevander = _basis.vander
