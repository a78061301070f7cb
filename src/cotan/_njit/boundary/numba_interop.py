"""What Numba's decorators leave behind, read without importing Numba."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._njit.compilation import Options
from cotan._njit.syntax.signatures import declared, parse_signature
from cotan._njit.values.arrays import Array
from cotan._njit.values.numbers import NUMBERS, dtype_of
from cotan._njit.values.objects import List


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(f"numba.{module}"), name, ()))


def is_dispatcher(value: Any) -> bool:
    return _is(value, "core.dispatcher", "Dispatcher")


def is_ufunc(value: Any) -> bool:
    return _is(value, "np.ufunc.dufunc", "DUFunc")


def is_typed_list(value: Any) -> bool:
    return _is(value, "typed.typedlist", "List")


def is_typed_dict(value: Any) -> bool:
    return _is(value, "typed.typeddict", "Dict")


def options_of(given: dict[str, Any], signatures: Any = ()) -> Options:
    listed = signatures if isinstance(signatures, list) else [signatures] if signatures else []
    variables = tuple((name, declared(kind)) for name, kind in given.get("locals", {}).items())
    return Options(
        bool(given.get("fastmath")),
        given.get("error_model") or "python",
        tuple(map(parse_signature, listed)),
        variables,
    )


def dispatcher_options(function: Any, changes: dict[str, Any], signatures: Any) -> Options:
    """One that compiles on demand lists the signatures that it has met, which were never declared."""
    signatures = signatures or ([] if function._can_compile else list(function.nopython_signatures))
    return options_of({**function.targetoptions, "locals": function.locals, **changes}, signatures)


def as_numpy_type(value: Any) -> Any:
    """`numba.float64` serves as `np.float64` does, for a dtype and as a conversion."""
    if _is(value, "core.types", "Number") or _is(value, "core.types", "Boolean"):
        return np.dtype(value.name).type
    return value


def overloads_of(function: Any) -> list[Callable[..., Any]]:
    """The functions that `numba.extending.overload` was given for this one."""
    registry = getattr(sys.modules.get("numba.core.typing.templates"), "builtin_registry", None)
    kinds = [kind for target, kind in getattr(registry, "globals", ()) if target is function]
    return [t._overload_func for kind in kinds for t in getattr(kind, "templates", ()) if hasattr(t, "_overload_func")]


def numba_type(value: Any) -> Any:
    """The type by which an overload chooses its implementation."""
    numba = sys.modules["numba"]
    if isinstance(value, Array):
        layout = "C" if value.storage.in_c_order and value.view.stride() == 1 else "A"
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, layout)
    if isinstance(value, NUMBERS):
        return numba.from_dtype(dtype_of(value))
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types([numba_type(item) for item in value], type(value))
    if isinstance(value, List):
        items = value.read()
        first = numba_type(items[0]) if isinstance(items, list) and items else numba.types.float64
        return numba.types.List(numba.from_dtype(items.item.dtype) if hasattr(items, "item") else first)
    try:
        return numba.typeof(value)
    except ValueError:
        return numba.types.pyobject
