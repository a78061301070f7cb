"""The functions that transforms return. Unlike closures, they can be pickled."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

# The parameters and the result of a user's function, which its transforms keep.
P = ParamSpec("P")
R = TypeVar("R")


def importable_name(function: object) -> str | None:
    """The name under which its module holds `function`, as it does after a decorator. Pickle stores just that."""
    name = getattr(function, "__qualname__", "")
    try:
        found = operator.attrgetter(name)(sys.modules[getattr(function, "__module__", "")])
    except (KeyError, AttributeError):
        return None
    return name if found is function else None


class Transformed(functools.partial[Any]):
    """Calls `function`, the result of `transform(fun, *options)`, and pickles as that call. It has `fun`'s name."""

    __slots__ = ("_recipe",)
    _recipe: tuple[Callable[..., Any], tuple[object, ...]]

    def __new__(
        cls, function: Callable[..., Any], transform: Callable[..., Any], fun: Callable[..., Any], *options: object
    ) -> Self:
        self = super().__new__(cls, function)
        self._recipe = transform, (fun, *options)
        functools.update_wrapper(self, fun)
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        transform, (fun, *_) = self._recipe
        return f"{getattr(transform, 'func', transform).__name__}({fun!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:  # type: ignore[override]
        return importable_name(self) or self._recipe

    def __deepcopy__(self, memo: object) -> Self:
        return self  # as for any function
