"""The tables that the library fills in: what stands for each function, method and attribute."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from cotan._njit.flow.control import resolving

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[int, tuple[Any, Callable[..., Any]]] = {}  # by the identity of what is called, whatever its name
BY_NAME: dict[str, Callable[..., Any]] = {}  # for packages that may not be installed
METHODS: dict[tuple[str, str], Callable[..., Any]] = {}  # by the kind of value and the name
ATTRIBUTES: dict[tuple[str, str], Callable[[Any], Any]] = {}
INDEXERS: dict[int, Callable[[Any], Any]] = {}  # for the likes of np.mgrid, by identity
FALLBACKS: list[Callable[[Any], Callable[..., Any] | None]] = []  # each knows a whole family of functions


def implements(*originals: Any, takes_choices: bool = False) -> Callable[[F], F]:
    """Unless it `takes_choices`, the function is traced once for each option of a `Choice` among its arguments."""

    def register(function: F) -> F:
        def resolved(*args: Any, **kwargs: Any) -> Any:
            return resolving(function, *args, **kwargs)

        for original in originals:
            if isinstance(original, str):
                BY_NAME[original] = function if takes_choices else resolved
            else:
                FUNCTIONS[id(original)] = original, function if takes_choices else resolved
        return function

    return register


def method(kinds: str, *names: str) -> Callable[[F], F]:
    return _entered(METHODS, kinds, names)


def attribute(kinds: str, *names: str) -> Callable[[F], F]:
    return _entered(ATTRIBUTES, kinds, names)


def _entered(table: dict[tuple[str, str], Any], kinds: str, names: tuple[str, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update({(kind, name): function for kind in kinds.split() for name in names})
        return function

    return register


def implementation_of(function: Any) -> Callable[..., Any] | None:
    if id(function) in FUNCTIONS:
        return FUNCTIONS[id(function)][1]
    for name, found in BY_NAME.items():
        module, _, path = name.partition(":")
        target = sys.modules.get(module)
        for part in path.split("."):
            target = getattr(target, part, None)
        if target is not None and (target is function or (callable(target) and target == function)):
            return found
    return next(filter(None, (fallback(function) for fallback in FALLBACKS)), None)
