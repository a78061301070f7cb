"""The functions of `numpy.polynomial` on series, whose coefficients run from the lowest degree up."""

from cotan.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

__all__ = ["chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial"]
