"""SciPy inside `njit`: a call of `scipy.X.f` is a call of `ct.scipy.X.f`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from cotan._njit.boundary.guard import Read
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.boundary.packages import package_of
from cotan._njit.compilation import current
from cotan._njit.flow.control import resolving
from cotan._njit.interpreter.registry import FALLBACKS
from cotan._njit.library.cotan_functions import cotan_call, to_argument
from cotan._njit.library.scipy_names import conversion_of, counterpart_of, public_names
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.heap import Mutable
from cotan._njit.values.objects import Foreign, Handle
from cotan._scipy.bands import Pattern


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A solver hands its `args` on to the user's function, which must get the very same objects."""
    if inspect.isfunction(function) and "args" in (signature := inspect.signature(function)).parameters:
        bound = signature.bind(*args, **kwargs)
        extra = bound.arguments.get("args")
        if isinstance(extra, tuple) and signature.parameters["args"].kind is not inspect.Parameter.VAR_POSITIONAL:
            bound.arguments["args"] = tuple(Handle(x) if isinstance(x, Array | Mutable | Foreign) else x for x in extra)
        for name in bound.arguments.keys() & {"jac", "jac_sparsity"}:
            bound.arguments[name] = _as_pattern(bound.arguments[name])
        args, kwargs = bound.args, bound.kwargs
    return cotan_call(function, *args, **kwargs)


def _as_pattern(value: Any) -> Any:
    """Where the caller's matrix has entries shapes the code, so each call checks that those are the same."""
    inputs = current().inputs
    read = inputs.origin(value) if isinstance(value, Array | Foreign) else None
    if read is None or len(getattr(read.value, "shape", ())) != 2 or (pattern := Pattern.of(read.value)) is None:
        return value
    inputs.guard.require(f"{inputs.guard.constant(Pattern.of)}({read.name}) == {inputs.guard.constant(pattern)}")
    return pattern


def _missing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It may be a method of an object of the caller's, such as a sparse matrix, that cotan has a class for."""
    owner, name = args[0] if args else None, getattr(function, "__name__", "")
    if isinstance(owner, Foreign) and getattr(type(owner.value), name, None) is function:
        if conversion_of(type(owner.value)) and getattr(to_argument(owner), name, None):
            return cotan_call(lambda ours, /, *rest, **more: getattr(ours, name)(*rest, **more), *args, **kwargs)
        _refuse(f"{type(owner.value).__name__}.{name}")
    if inspect.ismethod(function) and (owners := public_names(function.__self__)):
        _refuse(f"{owners[0]}.{name}")
    _refuse(next(iter(public_names(function)), name or type(function).__name__))


def _refuse(name: str) -> NoReturn:
    refuse(f"scipy's {name} is not available", hint="write it with what ct.scipy has, or call it through ct.callback")


def _scipy_fallback(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, np.ufunc) or (isinstance(function, type) and issubclass(function, BaseException)):
        return None  # ufuncs dispatch to cotan, as NumPy's do
    if package_of(function) == "cotan" and getattr(function, "__module__", "").startswith("cotan._scipy."):
        return partial(resolving, partial(_call, function))
    if package_of(function) != "scipy":
        return None
    if (ours := counterpart_of(function)) is not None:
        return partial(resolving, partial(_call, ours))
    if any(name.startswith("special.") for name in public_names(function)):
        return None  # these are pure, so SciPy itself serves for constants
    return partial(resolving, partial(_missing, function))


def _import_object(inputs: Inputs, read: Read) -> Any:
    """One that the caller made, such as a spline, is data even if it can be called."""
    if not conversion_of(type(read.value)) or isinstance(read.value, tuple) or public_names(read.value):
        return None
    inputs.guard.require_type(read)
    return Foreign(read.value, read)


FALLBACKS.insert(0, _scipy_fallback)
IMPORTERS.append(_import_object)
