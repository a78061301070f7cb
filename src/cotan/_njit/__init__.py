"""Plain Python as cotan's graphs: a partial evaluator of syntax trees, over the tracer. See docs/plain-python.md."""

from cotan._njit.function import njit
from cotan._njit.library import (  # noqa: F401 (they fill the registry)
    containers,
    maths,
    numba_functions,
    numpy_creation,
    numpy_functions,
    random,
    scipy_functions,
)
from cotan._njit.library.builtins import prange
from cotan._njit.vectorize import vectorize

__all__ = ["njit", "prange", "vectorize"]
