"""Importing this defines every function, and the ops that files and kernels know by name."""

from cotan._array.special import (  # noqa: F401
    bessel,
    elementary,
    entropy,
    gamma,
    incomplete,
    integrals,
    lambert,
    losses,
    normal,
    powers,
)
from cotan._array.special.ufunc import UFUNCS as UFUNCS
