"""SciPy's names, signatures, defaults and result fields, compiled and differentiable in every float argument."""

import importlib as _importlib
import typing as _typing

__all__ = ["integrate", "interpolate", "linalg", "optimize", "sparse", "special", "stats"]

if _typing.TYPE_CHECKING:
    from cotan.scipy import integrate, interpolate, linalg, optimize, sparse, special, stats
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in __all__:
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
