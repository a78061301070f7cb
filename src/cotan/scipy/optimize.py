"""Roots and fixed points, compiled. Their derivatives come from the equation, and not from the iterations."""

from cotan._scipy.optimize.scalar import brentq, fixed_point, newton
from cotan._scipy.optimize.systems import fsolve, root

__all__ = ["brentq", "fixed_point", "fsolve", "newton", "root"]
