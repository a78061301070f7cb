"""Telling the libraries' functions, which stand for themselves, from the user's, whose source is compiled."""

import enum
import types
from typing import Any

_LIBRARIES = frozenset(
    {"builtins", "cmath", "cotan", "math", "ml_dtypes", "numba", "numpy", "operator", "random", "scipy"}
)


def package_of(value: Any) -> str:
    if isinstance(value, types.FunctionType):  # `__module__` may have been copied from what it wraps
        return str(value.__globals__.get("__name__")).partition(".")[0]
    if isinstance(value, types.MethodType):
        return package_of(value.__func__)
    named = isinstance(value, type | types.BuiltinFunctionType)
    module = value.__name__ if isinstance(value, types.ModuleType) else (value if named else type(value)).__module__
    return (module or type(getattr(value, "__self__", None)).__module__).partition(".")[0].lstrip("_")


def is_library(value: Any) -> bool:
    return package_of(value) in _LIBRARIES


def is_scipy_class(kind: type) -> bool:
    """One of `ct.scipy`'s, such as a spline or a solver's result. An instance is no more than its attributes."""
    return kind.__module__.startswith("cotan._scipy.") and not issubclass(kind, tuple | enum.Enum)


def is_fixed(value: Any) -> bool:
    """A library's function, or an object such as `np.mgrid`. Its other objects, such as sparse matrices, are data."""
    is_helper = type(value) is object or type(value).__module__.startswith(
        ("numpy.lib", "numba.core", "cotan._numpy.grids")
    )
    return is_library(value) and (callable(value) or is_helper) and not is_scipy_class(type(value))
