"""Differential equations and integrals, compiled and differentiable."""

from cotan._scipy.integrate.ivp import solve_ivp
from cotan._scipy.integrate.odeint import odeint
from cotan._scipy.integrate.quadrature import quad
from cotan._scipy.integrate.samples import cumulative_trapezoid, simpson, trapezoid

__all__ = ["cumulative_trapezoid", "odeint", "quad", "simpson", "solve_ivp", "trapezoid"]
