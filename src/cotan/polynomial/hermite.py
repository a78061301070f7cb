"""Series of the physicists' Hermite polynomials, as in `numpy.polynomial.hermite`."""

from cotan._numpy.series import HERMITE as _basis

__all__ = [
    "hermadd", "hermder", "hermdiv", "hermfit", "hermfromroots", "hermgrid2d", "hermint", "hermmul", "hermmulx",
    "hermpow", "hermroots", "hermsub", "hermval", "hermval2d", "hermvander",
]  # fmt: skip

hermadd = _basis.add
hermder = _basis.der
hermdiv = _basis.div
hermfit = _basis.fit
hermfromroots = _basis.fromroots
hermgrid2d = _basis.grid2d
hermint = _basis.int
hermmul = _basis.mul
hermmulx = _basis.mulx
hermpow = _basis.pow
hermroots = _basis.roots
hermsub = _basis.sub
hermval = _basis.val
hermval2d = _basis.val2d
hermvander = _basis.vander
