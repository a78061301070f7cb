"""The functions of `numpy.polynomial` on series, whose coefficients run from the lowest degree up.

Zeros at the high end of a result stay, so that shapes are fixed and each coefficient has its gradient. Roots are always
complex, and a fit does not warn of a low rank.
"""

from cotan.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

__all__ = ["chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial"]
