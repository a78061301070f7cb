"""Roots and fixed points, compiled and differentiated implicitly. See docs/solvers.md."""

from cotan._scipy.optimize.scalar import brentq, fixed_point, newton
from cotan._scipy.optimize.systems import fsolve, root

__all__ = ["brentq", "fixed_point", "fsolve", "newton", "root"]
