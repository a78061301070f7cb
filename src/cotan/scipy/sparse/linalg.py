"""Solving sparse systems. Derivatives come from `A x = b`, and not from the iterations."""

from cotan._scipy.sparse.linalg.direct import factorized, spsolve
from cotan._scipy.sparse.linalg.iterative import bicgstab, cg, gmres
from cotan._scipy.sparse.linalg.operators import LinearOperator, aslinearoperator

__all__ = ["LinearOperator", "aslinearoperator", "bicgstab", "cg", "factorized", "gmres", "spsolve"]
