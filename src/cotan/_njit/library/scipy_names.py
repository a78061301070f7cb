"""Finding what `ct.scipy` has for a function, a class or an object of SciPy's, by its identity."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any


def public_names(value: Any) -> list[str]:
    """Where the parts of SciPy that are loaded have `value`, such as `sparse.linalg.cg`."""
    modules = [name for name in list(sys.modules) if name.startswith("scipy.") and "._" not in name]
    return [
        f"{module.removeprefix('scipy.')}.{name}"
        for module in sorted(modules, key=len)
        for name, member in getattr(sys.modules[module], "__dict__", {}).items()
        if member is value
    ]


def _ours(path: str) -> Any:
    found: Any = importlib.import_module("cotan.scipy")
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def counterpart_of(value: Any) -> Any:
    """None if there is none. A method, as of `scipy.stats.norm`, is that of its owner's counterpart."""
    found = next((ours for ours in map(_ours, public_names(value)) if ours is not None), None)
    if found is None and isinstance(value, types.MethodType):
        return getattr(counterpart_of(value.__self__), value.__name__, None)
    return found


def conversion_of(kind: type) -> Callable[[type, Any], Any] | None:
    """For a class of SciPy's: `_from_scipy(kind, instance)` of the nearest module of `ct.scipy` that has one.

    That makes cotan's object from the instance's attributes and its methods that take no arguments, or gives None.
    """
    package, *path = kind.__module__.split(".")
    hooks = (_ours(".".join([*path[:depth], "_from_scipy"])) for depth in range(len(path), 0, -1))
    return next(filter(None, hooks), None) if package == "scipy" else None
