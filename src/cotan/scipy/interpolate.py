"""SciPy's interpolation."""

from cotan._scipy.interpolate.spline import CubicSpline
from cotan._scipy.interpolate.spline import from_scipy as _from_scipy  # noqa: F401

__all__ = ["CubicSpline"]
