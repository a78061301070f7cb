"""NumPy's function and ufunc protocols: a call to NumPy or `scipy.special` with a tensor runs cotan's function."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from cotan._array import namespace
from cotan._array.arguments import tensor
from cotan._array.numpy_only import NUMPY_ONLY
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, read
from cotan._core.tree import map_leaves
from cotan._ir.errors import DTypeError
from cotan._ops.movement import insert_axes

_WAY_OUT = "compose it from cotan's functions, or pass np.asarray(x) if it needs no gradient and is not traced"


def _on_arrays(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(lambda x: np.asarray(x) if isinstance(x, Tensor) else x, (args, kwargs))
    return function(*args, **kwargs)


# These return no array, so they may have the values, unless reading those is itself refused.
_CONSUMERS = frozenset(
    [
        "array2string",
        "array_repr",
        "array_str",
        "copyto",
        "may_share_memory",
        "save",
        "savetxt",
        "savez",
        "savez_compressed",
        "shares_memory",
    ]
)
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape"}
_NO_EFFECT = frozenset({"assume_unique", "kind", "overwrite_input", "subok"})  # they choose an algorithm or a class
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": namespace.sum,
    "multiply": namespace.prod,
    "maximum": namespace.max,
    "minimum": namespace.min,
    "logical_and": namespace.all,
    "logical_or": namespace.any,
    "logaddexp": namespace.logsumexp,
}
_ACCUMULATIONS: dict[str, Callable[..., Tensor]] = {"add": namespace.cumsum, "multiply": namespace.cumprod}
_FOLDS = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}
_SIZE_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "floor_divide": "floordiv", "remainder": "mod", "power": "pow",
}  # fmt: skip
_SIZE_COMPARISONS = {
    "equal": ("eq", "eq"), "not_equal": ("ne", "ne"), "less": ("lt", "gt"), "greater": ("gt", "lt"),
    "less_equal": ("le", "ge"), "greater_equal": ("ge", "le"),
}  # fmt: skip


def _lacking(name: str) -> DTypeError:
    return DTypeError(f"{name} is not available for cotan's tensors", hint=_WAY_OUT)


def _by_name(name: str) -> Callable[..., Any] | None:
    return NUMPY_ONLY.get(name) or getattr(namespace, name, None)


@cache
def counterpart_of(function: Any) -> Callable[..., Any]:
    module, name = function.__module__, function.__name__
    found = None
    if module == "numpy":
        found = partial(_on_arrays, function) if name in _CONSUMERS else _by_name(name)
    elif module in ("numpy.linalg", "numpy.fft"):
        found = getattr(importlib.import_module(module.replace("numpy", "cotan")), name, None)
    if found is None:
        raise _lacking(f"{module}.{name}")
    return found


@cache
def _by_position(function: Any) -> list[str]:
    """NumPy's names for the parameters that cotan takes by position alone."""
    try:
        theirs, ours = inspect.signature(function).parameters, inspect.signature(counterpart_of(function)).parameters
    except ValueError:  # before NumPy 2.4, the functions written in C have no signature
        return []
    return [name for name, own in zip(theirs, ours.values()) if own.kind is own.POSITIONAL_ONLY]


def _store(result: Tensor, out: Any, name: str) -> Any:
    """Honour `out=`, which is also how NumPy spells `array += tensor`."""
    (target,) = out if isinstance(out, tuple) else (out,)
    if isinstance(target, Tensor):
        target[...] = result
    else:
        np.copyto(target, read(result, f"the out= array of numpy.{name}"))
    return target


def array_function(self: Tensor, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    counterpart = counterpart_of(function)
    if not kwargs or function.__name__ in _CONSUMERS:
        return counterpart(*args, **kwargs)
    options = {_RENAMED.get(name, name): value for name, value in kwargs.items() if name not in _NO_EFFECT}
    for name in _by_position(function)[len(args) :]:
        if name not in options:
            break
        args += (options.pop(name),)
    out = options.pop("out", None)
    result = counterpart(*args, **options)
    return result if out is None else _store(result, out, function.__name__)


def _outer(function: Callable[..., Tensor], a: Any, b: Any) -> Tensor:
    a, b = tensor(a), tensor(b)
    return function(insert_axes(a, range(a.ndim, a.ndim + b.ndim)), b)


@cache
def ufunc_counterpart(ufunc: np.ufunc, method: str) -> Callable[..., Any]:
    name, found = ufunc.__name__, None
    if getattr(np, name, None) is ufunc:
        owner, found = "numpy.", _by_name(name)
    elif getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        from cotan._array.special import special_function

        owner, found = "scipy.special.", special_function(name)
    else:
        owner = "the ufunc "
    if found is not None and method != "__call__":
        fold = _FOLDS.get(method, {}).get(name)
        found = partial(_outer, found) if method == "outer" else None if fold is None else partial(fold, axis=0)
    if found is None:
        raise _lacking(f"{owner}{name}.{method}".removesuffix(".__call__"))
    return found


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    function = ufunc_counterpart(ufunc, method)
    if not kwargs:
        return function(*inputs)
    out, dtype = kwargs.pop("out", None), kwargs.pop("dtype", None)
    chosen = kwargs.pop("where", True) if method == "__call__" else True
    if method == "__call__" and ufunc.signature is None and kwargs:
        raise _lacking(f"{ufunc.__name__}({', '.join(f'{name}=' for name in kwargs)})")
    result = function(*[x if dtype is None else namespace.astype(x, dtype) for x in inputs], **kwargs)
    if chosen is not True:
        result = namespace.where(chosen, result, 0 if out is None else out[0])
    return result if out is None else _store(result, out, ufunc.__name__)


def size_ufunc(self: Dim, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`np.sqrt(n)` for a symbolic `n`. NumPy's scalars spell their operators this way too, and those stay `Dim`'s."""
    name = ufunc.__name__
    own = _SIZE_OPERATORS.get(name)
    pair = _SIZE_COMPARISONS.get(name, own and (own, f"r{own}"))
    if pair and method == "__call__" and not kwargs:
        other, operator = (inputs[1], pair[0]) if inputs[0] is self else (inputs[0], pair[1])
        if isinstance(other, (np.generic, np.ndarray)) and not other.ndim and (not own or other.dtype.kind in "iu"):
            return getattr(self, f"__{operator}__")(other.item())
    return array_ufunc(self, ufunc, method, *inputs, **kwargs)
