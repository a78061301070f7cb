"""Calling one of cotan's functions with the arguments of NumPy's, which has more parameters and other names.

np.std(x, 0, None, None, 1)    becomes    ct.std(x, 0, None, ddof=1)
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, read
from cotan._core.tree import flatten
from cotan._ir.errors import DTypeError

_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape"}
# These choose an algorithm, a class or a layout in memory, unless cotan's function has a use for them.
_NO_EFFECT = frozenset({"assume_unique", "copy", "kind", "like", "order", "overwrite_input", "sorted", "subok"})
_BY_POSITION = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


class Translation(NamedTuple):
    shared: float  # how many leading arguments mean the same to both
    positional: list[str]  # NumPy's names
    unnamed: list[str]  # NumPy's names for what cotan takes by position alone
    defaults: dict[str, Any]  # NumPy's
    keywords: frozenset[str]  # cotan's
    takes_any: bool


@cache
def translation(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Translation:
    own = list(inspect.signature(ours).parameters.values())
    try:
        given = list(inspect.signature(theirs).parameters.values())
    except ValueError:  # before NumPy 2.4, the functions written in C have no signature
        given = [x.replace(default=x.empty) for x in own]
    shared: float = 0
    for their, our in zip(given, own):
        if our.kind is our.VAR_POSITIONAL:
            shared = math.inf
        is_same = our.kind is our.POSITIONAL_ONLY or our.name == _RENAMED.get(their.name, their.name)
        if not is_same or their.kind not in _BY_POSITION or our.kind not in _BY_POSITION:
            break
        shared += 1
    return Translation(
        shared,
        [x.name for x in given if x.kind in _BY_POSITION],
        [their.name for their, our in zip(given, own) if our.kind is our.POSITIONAL_ONLY],
        {x.name: x.default for x in given if x.default is not x.empty},
        frozenset(x.name for x in own if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)),
        any(x.kind is x.VAR_KEYWORD for x in own),
    )


def call_as(theirs: Callable[..., Any], ours: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`ours`, given the arguments of a call to `theirs`."""
    plan, name = translation(theirs, ours), theirs.__name__
    if len(args) <= plan.shared and not kwargs:
        return ours(*args)
    if len(args) > plan.shared:
        shared = int(plan.shared)
        if len(args) > len(plan.positional):
            raise DTypeError(f"{name}: takes {len(plan.positional)} arguments by position, not {len(args)}")
        args, kwargs = args[:shared], dict(zip(plan.positional[shared:], args[shared:]), **kwargs)
    rest, options, out = dict(kwargs), {}, None
    for key in plan.unnamed[len(args) :]:
        if key not in rest:
            break
        args += (rest.pop(key),)
    for key, value in rest.items():
        if key in plan.defaults and value is plan.defaults[key]:
            continue
        if (own := _RENAMED.get(key, key)) in plan.keywords or plan.takes_any:
            options[own] = value
        elif key == "out":
            out = value
        elif key == "casting":
            check_casting(args[0], rest.get("dtype", args[-1] if name == "astype" else None), value, name)
        elif key not in _NO_EFFECT:
            raise lacking_keyword(name, key)
    result = ours(*args, **options)
    return result if out is None else store(result, out, name)


def lacking_keyword(name: str, key: str) -> DTypeError:
    hint = "leave it out, or pass np.asarray(x) if it needs no gradient and is not traced"
    return DTypeError(f"{name}: {key}= is not available for cotan's tensors", hint)


def check_casting(operands: Any, dtype: Any, casting: Any, name: str) -> None:
    for x in flatten(operands)[0] if dtype is not None else ():
        if hasattr(x, "dtype") and not np.can_cast(x.dtype, dtype, casting):
            raise DTypeError(f"{name}: casting={casting!r} does not let {x.dtype} become {np.dtype(dtype)}")


def store(result: Tensor, out: Any, name: str) -> Any:
    """Honour `out=`, which is also how NumPy spells `array += tensor`."""
    (target,) = out if isinstance(out, tuple) else (out,)
    if isinstance(target, Tensor):
        target[...] = result
    elif target is not None:
        np.copyto(target, read(result, f"the out= array of numpy.{name}"))
    return result if target is None else target
