"""Methods that are written with things built on their own class, and so are defined in a module above it."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def implements(cls: type, method: str) -> Callable[[F], F]:
    """Make a function the `method` that `cls` declares or inherits. The package's `__init__` imports its module."""
    assert hasattr(cls, method), (cls, method)

    def install(function: F) -> F:
        setattr(cls, method, function)
        return function

    return install
