"""NumPy's function and ufunc protocols: a call to NumPy or `scipy.special` with a tensor runs cotan's function."""

import importlib
import re
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeVar

import numpy as np

from cotan._array import namespace
from cotan._array.arguments import is_plain, tensor
from cotan._array.numpy_arguments import call_as, lacking_keyword, store, translation
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, WeakTensor, is_concrete
from cotan._core.tree import map_leaves
from cotan._ir.errors import DTypeError
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert

F = TypeVar("F", bound=Callable[..., Any])

_WAY_OUT = "compose it from cotan's functions, or pass np.asarray(x) if it needs no gradient and is not traced"


def _on_arrays(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(lambda x: np.asarray(x) if isinstance(x, Tensor) else x, (args, kwargs))
    return function(*args, **kwargs)


# These return no array, so they may have the values, unless reading those is itself refused.
_CONSUMERS = frozenset({
    "array2string", "array_repr", "array_str", "may_share_memory", "save", "savetxt", "savez", "savez_compressed",
    "shares_memory",
})  # fmt: skip
_UNRELATED = frozenset({"load", "vectorize"})  # cotan's functions of these names are not NumPy's
_UFUNC_METHODS = "accumulate", "at", "outer", "reduce", "reduceat"
# For a ufunc, the methods of `Dim` that stand for it when the size is on the left and on the right.
_SIZE_ARITHMETIC = {
    "add": ("add", "radd"), "subtract": ("sub", "rsub"), "multiply": ("mul", "rmul"), "power": ("pow", "rpow"),
    "floor_divide": ("floordiv", "rfloordiv"), "remainder": ("mod", "rmod"),
}  # fmt: skip
_SIZE_COMPARISONS = {
    "equal": ("eq", "eq"), "not_equal": ("ne", "ne"), "less": ("lt", "gt"), "greater": ("gt", "lt"),
    "less_equal": ("le", "ge"), "greater_equal": ("ge", "le"),
}  # fmt: skip


def _lacking(name: str) -> DTypeError:
    return DTypeError(f"{name} is not available for cotan's tensors", hint=_WAY_OUT)


def _giving_ndarrays(name: str) -> Callable[..., Any]:
    """SciPy and matplotlib call the likes of `atleast_1d` on what users hand them, and expect ndarrays back."""

    def call(*arrays: Any) -> Any:
        if all(is_plain(x) for x in arrays if isinstance(x, Tensor)):
            return getattr(np, name)(*map(np.array, arrays))
        return getattr(namespace, name)(*arrays)

    return call


def _giving_bool(function: Callable[..., Tensor]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return bool(result) if is_concrete(result) else result

    return call


def _exported(module: str, name: str) -> Any:
    """What `cotan` has at the place of a function of NumPy's. It may lie in a layer above, and load only now."""
    found: Any = sys.modules["cotan"]
    for part in (*module.removesuffix(".lib.stride_tricks").split(".")[1:], name):
        found = getattr(found, part, None)
    return found


@cache
def counterpart_of(function: Any) -> Callable[..., Any]:
    module, name = function.__module__, function.__name__
    if module == "numpy" and name in _CONSUMERS:
        return partial(_on_arrays, function)
    if module == "numpy" and name in ("atleast_1d", "atleast_2d", "broadcast_arrays"):
        return _giving_ndarrays(name)
    is_shared = re.fullmatch(r"numpy(|\.fft|\.linalg|\.lib\.stride_tricks|\.polynomial\.\w+)", module or "")
    found = _exported(module, name) if is_shared and name not in _UNRELATED else None
    if found is None:
        raise _lacking(f"{module}.{name}")
    return _giving_bool(found) if name in ("allclose", "array_equal", "array_equiv") else found


def array_function(self: Tensor, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    return call_as(function, counterpart_of(function), args, kwargs)


def as_method(name: str) -> Callable[..., Any]:
    """The method of `Tensor` that is cotan's function `name`, and takes the arguments of NumPy's method too."""
    theirs, ours = getattr(np, name), getattr(namespace, name)

    @wraps(ours)
    def method(*args: Any, **kwargs: Any) -> Any:
        plan = translation(theirs, ours)
        if len(args) <= plan.shared and plan.keywords.issuperset(kwargs):
            return ours(*args, **kwargs)
        return call_as(theirs, ours, args, kwargs)

    return method


@cache
def ufunc_counterpart(ufunc: np.ufunc, method: str) -> Callable[..., Any]:
    name, found = ufunc.__name__, None
    if getattr(np, name, None) is ufunc:
        owner, found = "numpy.", _exported("numpy", name)
    elif getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        from cotan._array.special import special_function

        owner, found = "scipy.special.", special_function(name)
    else:
        owner = "the ufunc "
    if found is None:
        raise _lacking(f"{owner}{name}.{method}".removesuffix(".__call__"))
    if method == "__call__":
        return found
    return partial(getattr(importlib.import_module("cotan._numpy.ufuncs"), method), ufunc)


def with_ufunc_methods(function: F) -> F:
    """Give an elementwise function of two operands `reduce` and the other methods of its namesake in NumPy."""
    ufunc = getattr(np, function.__name__)

    def bound(method: str) -> Callable[..., Any]:
        def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(ufunc, method)(x if method == "at" else tensor(x), *args, **kwargs)

        vars(call)["stands_for"] = getattr(ufunc, method)  # which `njit` compiles in its place
        return call

    vars(function).update({method: bound(method) for method in _UFUNC_METHODS})
    return function


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    function = ufunc_counterpart(ufunc, method)
    if not kwargs:
        return function(*inputs)
    name, out, chosen = ufunc.__name__, kwargs.pop("out", None), True
    if method == "__call__":
        dtype, casting, chosen = kwargs.pop("dtype", None), kwargs.pop("casting", "unsafe"), kwargs.pop("where", True)
        inputs = inputs if dtype is None else _for_result(ufunc, inputs, np.dtype(dtype), casting)
        kwargs = {key: value for key, value in kwargs.items() if key not in ("order", "subok")}
    if method != "outer" and (unknown := kwargs.keys() - translation(function, function).keywords):
        raise lacking_keyword(name, min(unknown))
    results = function(*inputs, **kwargs)
    results = [results] if ufunc.nout == 1 else list(results)
    for at, target in enumerate(out if isinstance(out, tuple) else (out,) * ufunc.nout):
        if chosen is not True:
            results[at] = namespace.where(chosen, results[at], False if target is None else target)
        results[at] = store(results[at], target, name)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _for_result(ufunc: np.ufunc, inputs: tuple[Any, ...], dtype: np.dtype, casting: Any) -> tuple[Any, ...]:
    """The inputs as the ufunc takes them when its result is to have `dtype`."""
    kinds = [type(x.dtype.type(0).item()) if type(x) is WeakTensor else x.dtype for x in map(as_tensor, inputs)]
    given = [np.dtype(bool) if kind is bool else kind for kind in kinds]
    wanted = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return tuple(
        map(convert, inputs, ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted, casting=casting))
    )


def size_ufunc(self: Dim, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`np.sqrt(n)` for a symbolic `n`. NumPy's scalars spell their operators this way too, and those stay `Dim`'s."""
    is_comparison = ufunc.__name__ in _SIZE_COMPARISONS
    pair = (_SIZE_COMPARISONS if is_comparison else _SIZE_ARITHMETIC).get(ufunc.__name__)
    if pair and method == "__call__" and not kwargs:
        other, operator = (inputs[1], pair[0]) if inputs[0] is self else (inputs[0], pair[1])
        is_scalar = isinstance(other, (np.generic, np.ndarray)) and not other.ndim
        if is_scalar and (is_comparison or other.dtype.kind in "iu"):
            return getattr(self, f"__{operator}__")(other.item() if is_comparison else other[()])
    return array_ufunc(self, ufunc, method, *inputs, **kwargs)
