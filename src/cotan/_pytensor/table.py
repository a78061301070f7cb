"""The rule for each of PyTensor's ops. They go by name, as classes move between its releases."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_FAMILIES = {"pytensor.sparse": "sparse.", "pytensor.scalar": "scalar.", "pytensor.": "", "pymc.": "pymc."}
_IMPLEMENTATIONS = ("perform", "impl", "rng_fn", "rng_fn_scipy")  # a subclass with one of these is another op
_DELEGATING = ("RandomVariable", "scalar.ScalarOp")  # but the rules of these bases look at the subclass


class Rule(NamedTuple):
    """`translate(node, *inputs)` gives the value of a node's output, or a list of them."""

    translate: Callable[..., Any]
    shaping: slice = slice(0)  # the inputs whose elements may decide a shape
    folds: bool = True  # on known inputs, PyTensor's own Python code is run instead


RULES: dict[str | type, Rule] = {}
SCALAR_RULES: dict[str | type, Callable[..., Any]] = {}  # each takes the op, its results' dtypes, and values


def rule(*names: str, shaping: slice = slice(0), folds: bool = True) -> Callable[[F], F]:
    def register(translate: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(translate, shaping, folds)))
        return translate

    return register


@functools.cache
def name_of(kind: type) -> str | None:
    """The name that rules know a class by, if it is PyTensor's or PyMC's."""
    return next(
        (family + kind.__name__ for start, family in _FAMILIES.items() if kind.__module__.startswith(start)), None
    )


def is_a(op: Any, *names: str) -> bool:
    return any(name_of(kind) in names for kind in type(op).__mro__)


def _find(op: Any, rules: dict[str | type, Any]) -> Any:
    """The rule of the nearest base class that has one, unless a class on the way there computes something else."""
    is_changed = False
    for kind in type(op).__mro__:
        found = rules.get(kind) or rules.get(name_of(kind) or "")
        if found and (not is_changed or name_of(kind) in _DELEGATING):
            return found
        is_changed = is_changed or any(name in vars(kind) for name in _IMPLEMENTATIONS)
    return None


def find_rule(op: Any) -> Rule | None:
    return _find(op, RULES)


def find_scalar_rule(op: Any) -> Callable[..., Any] | None:
    return _find(op, SCALAR_RULES)
