"""NumPy's and SciPy's other functions. Most are cotan's, on the arrays' tensors; those that write are here."""

import inspect
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cotan._array import dispatch
from cotan._array import namespace as xp
from cotan._core.dim import Dim, as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import DType, as_dtype
from cotan._ir.errors import DTypeError
from cotan._njit.boundary.packages import package_of
from cotan._njit.flow import lists
from cotan._njit.flow.control import resolving
from cotan._njit.flow.iteration import collect, unpacked
from cotan._njit.flow.layouts import Number, Rows
from cotan._njit.flow.stacking import concatenated, stacked
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.attributes import get_attribute
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.operands import are_in_c_order, arrays_in, as_array, from_tensors, operand, to_tensors
from cotan._njit.interpreter.registry import FALLBACKS, attribute, implements, method
from cotan._njit.interpreter.subscripts import get_item
from cotan._njit.library import prelude
from cotan._njit.library.cotan_functions import to_argument
from cotan._njit.library.numpy_views import MAYBE_A_VIEW, flat, maybe_a_view
from cotan._njit.library.support import as_python, integers, interpreted, scalar
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array, with_known_units
from cotan._njit.values.errors import check, natively
from cotan._njit.values.numbers import NUMBERS, dtype_of
from cotan._njit.values.objects import Intrinsic, List, Range, is_constant
from cotan._numpy import arranging, writing
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, convert
from cotan._ops.movement import replaced

# On constants any other function may run in NumPy. These read files or clocks, change settings, or draw.
_IMPURE = ("load", "save", "from", "genfromtxt", "memmap", "set", "datetime", "random", "testing", "ctypeslib", "io")
_CALLS_FUNCTIONS = np.apply_along_axis, np.apply_over_axes, np.fromfunction, np.mask_indices, np.piecewise


def _counterpart(function: Any) -> Callable[..., Any] | None:
    """cotan's function, taking NumPy's arguments."""
    ufunc = getattr(function, "__self__", function)
    try:
        if isinstance(ufunc, np.ufunc):
            name = "__call__" if ufunc is function else function.__name__
            dispatch.ufunc_counterpart(ufunc, name)
            return partial(dispatch.array_ufunc, None, ufunc, name)
        dispatch.counterpart_of(function)
    except (DTypeError, AttributeError):
        return None
    return lambda *args, **kwargs: dispatch.array_function(None, function, (), args, kwargs)  # type: ignore[arg-type]


def _numpy_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    ufunc = function if isinstance(function, np.ufunc) else None
    counterpart = _counterpart(function)
    args, outs = _without_out(function, args, kwargs.pop("out", None)) if counterpart else (args, ())
    chosen = kwargs.pop("where", True) if ufunc else True
    if is_constant((args, kwargs)) and (counterpart is None or ufunc or function in (np.prod, np.finfo, np.iinfo)):
        result = _in_numpy(function, args, kwargs)
    elif counterpart is None:
        name = getattr(function, "__qualname__", function.__name__)
        refuse(f"{package_of(function)}'s {name} is not available", hint="write it with loops or other functions")
    else:
        lower = to_argument if function in _CALLS_FUNCTIONS else to_tensors
        operands = [operand(x) if ufunc else lower(x) for x in args]
        if ufunc and len(operands) == 2 and not ufunc.signature and all(getattr(x, "ndim", 0) for x in operands):
            operands = [with_known_units(x, shape_of(y)) for x, y in (operands, operands[::-1])]
        result = counterpart(*operands, **{name: lower(x) for name, x in kwargs.items()})
    if all(out is None for out in outs):
        is_weak = isinstance(result, Tensor | Dim) and numbers.is_weak(result) and function is not np.size
        return from_tensors(convert(result, dtype_of(result)) if is_weak else result, are_in_c_order(args))
    if not isinstance(result, tuple):
        return _stored(result, outs[0], chosen)
    return tuple(_stored(part, out, chosen) for part, out in itertools.zip_longest(result, outs))


def _without_out(function: Any, args: tuple[Any, ...], out: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arguments, and apart from them the arrays that are to take the results, given by position or by name."""
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        return args[: function.nin], args[function.nin :]
    with suppress(ValueError):  # it has no signature, or no such parameter
        ufunc = getattr(function, "__self__", None)
        ours = dispatch.ufunc_counterpart(ufunc, function.__name__) if isinstance(ufunc, np.ufunc) else function
        at = [x.name for x in inspect.signature(ours).parameters.values() if x.kind < x.VAR_POSITIONAL].index("out")
        if at < len(args):
            return replaced(args, at, None), (args[at],)
    return args, out if isinstance(out, tuple) else (out,)


def _stored(result: Any, out: Array | None, chosen: Any) -> Any:
    if out is None:
        return from_tensors(result)
    result = as_tensor(result)
    operators.store_result(out, result if chosen is True else xp.where(operand(chosen), result, out.read()))
    return out


def _in_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    words = [*(getattr(function, "__module__", None) or "").split("."), function.__name__]
    if any(word.startswith(_IMPURE) for word in words):
        refuse(f"cannot compile a call to {function.__name__}", hint="call it outside the function")
    with np.errstate(all="ignore"):
        return natively(function, *args, **kwargs)


def _numpy_fallback(function: Any) -> Callable[..., Any] | None:
    function = getattr(function, "stands_for", function) if package_of(function) == "cotan" else function
    is_class = isinstance(function, type)
    if is_class and issubclass(function, np.number | np.bool_):
        return partial(resolving, partial(_converted, function))
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    if is_ufunc and function.__name__ == "at":
        return partial(resolving, partial(_changing, function))
    is_function = package_of(function) in ("numpy", "scipy") and hasattr(function, "__name__")
    if is_ufunc or (is_function and not (is_class and issubclass(function, BaseException))):
        return partial(resolving, partial(_numpy_call, function))
    return None


FALLBACKS.insert(0, _numpy_fallback)


def _converted(kind: type, x: Any = 0) -> Any:
    """`np.float32(x)`."""
    if isinstance(x, NUMBERS) and is_constant(x):
        with np.errstate(all="ignore"):
            return natively(kind, x)
    return from_tensors(numbers.stored(operand(x), as_dtype(kind)))


def _changing(function: Any, target: Any, /, *args: Any, **kwargs: Any) -> None:
    """A function that changes its first argument, as `np.put` does, changes a tensor, which is then written back."""
    ours = function if package_of(function) == "cotan" else _counterpart(function)
    if ours is None or not isinstance(target, Array):
        refuse(f"cannot compile this call to {function.__name__}", hint="give it an array, or write it as a loop")
    x = xp.copy(target.read())
    ours(x, *to_tensors(args), **to_tensors(kwargs))
    target.write(x)


for _name in ("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"):
    for _function in (getattr(np, _name), getattr(writing, _name)):
        implements(_function)(partial(_changing, _function))


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    lengths = integers(shape[0] if len(shape) == 1 else shape)
    return interpreted(prelude.combinations_of)(*(Range(0, n, 1) for n in lengths)) if lengths else ((),)


@implements(np.nditer)
def _nditer(x: Any, /) -> Any:
    if not as_array(x).in_c_order or any(not isinstance(a.step, int) or a.step < 0 for a in as_array(x).view.axes):
        refuse("the order of np.nditer depends on how memory is laid out", hint="use x.flat or np.ndindex")
    return flat(as_array(x))


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a = as_array(a) if sorter is None else get_item(as_array(a), sorter)
    if isinstance(v, NUMBERS) and side in ("left", "right"):  # it reads a few elements, so it must not copy the view
        return interpreted(prelude.place_in_sorted)(a, v, side == "right")
    return from_tensors(xp.searchsorted(a.read(), operand(v), side=side))


def _joining(function: Any, arrays: Any, *args: Any, **kwargs: Any) -> Any:
    """Of a list whose length depends on data."""
    rows = arrays.read() if isinstance(arrays, List) else None
    if not isinstance(rows, Rows) or isinstance(rows.item, Number):
        return _numpy_call(function, arrays, *args, **kwargs)
    axis, *others = args or [kwargs.pop("axis", 0)]
    if others or kwargs or not isinstance(axis, int):
        refuse("a list whose length depends on data is joined with options", hint="give at most a constant axis")
    are_vectors = len(rows.columns[0].shape) == 2
    if function is np.stack or (are_vectors and function in (np.vstack, np.column_stack)):
        check(numbers.binary("gt", rows.length, 0), ValueError, "need at least one array to stack")
        return Array.new(xp.moveaxis(stacked(rows), 0, 1 if function is np.column_stack else axis))
    is_by_columns = function in (np.hstack, np.column_stack) and not are_vectors
    return Array.new(concatenated(rows, 1 if is_by_columns else axis))


for _function in (np.column_stack, np.concatenate, np.hstack, np.stack, np.vstack):
    implements(_function)(partial(_joining, _function))


@implements(np.einsum)
def _einsum(*args: Any, out: Any = None, **options: Any) -> Any:
    result, arrays = xp.einsum(*to_tensors(args), **options), list(arrays_in(args))
    if out is not None:
        operators.store_result(out, result)
        return out
    return maybe_a_view(result, arrays[0]) if len(arrays) == 1 and result.ndim else from_tensors(result, False)


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Array:
    x = as_array(filt)
    return maybe_a_view(arranging.trim_zeros(x.read(), trim, to_tensors(axis)), x)


def _unless_identity(function: Any, identity: int, a: Any, n: Any = 1, *args: Any, **kwargs: Any) -> Any:
    """`np.diff(a, 0)` and `matrix_power(a, 1)` are `a` itself."""
    result = _numpy_call(function, a, n, *args, **kwargs)
    return a if isinstance(a, Array) and numbers.binary("eq", n, identity) is True else result


implements(np.diff)(partial(_unless_identity, np.diff, 0))
implements(np.linalg.matrix_power)(partial(_unless_identity, np.linalg.matrix_power, 1))


def _grid(function: Any, *vectors: Any, **options: Any) -> Any:
    """The results of `np.ix_`, and of `np.meshgrid(..., copy=False)`, are views of the vectors."""
    grids = _numpy_call(function, *vectors, **options)
    if function is np.ix_ or not options.get("copy", True):
        for grid, x in zip(unpacked(grids), vectors):
            if isinstance(x, Array) and x.dtype == grid.dtype:
                grid.storage.stands_for(x.storage, MAYBE_A_VIEW)
    return grids


for _function in (np.ix_, np.meshgrid):
    implements(_function)(partial(_grid, _function))


@implements(np.real_if_close)
def _real_if_close(a: Any, tol: Any = 100) -> Array:
    if as_array(a).dtype.kind == "c":
        refuse("the dtype that real_if_close gives depends on the values", hint="take .real")
    return as_array(a)


@implements(np.nan_to_num, xp.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = xp.nan_to_num(operand(x), nan=nan, posinf=posinf, neginf=neginf)
    if copy or not isinstance(x, Array):
        return from_tensors(result, are_in_c_order(x))
    x.write(result)
    return x


def _python_dtype(x: Array) -> DType:
    return as_dtype(type(x.dtype.type(0).item()))


@method("array number", "item")
def _item(x: Any, *index: Any) -> Any:
    x, key = as_array(x), index[0] if len(index) == 1 else index
    if not index:
        check(numbers.binary("eq", operators.size(x), 1), ValueError, "can only convert an array of size 1")
    element = get_item(x, key) if index and isinstance(key, tuple) else flat(x).get(key if index else 0)
    return as_python(element, _python_dtype(x))


@method("array number", "tolist")
def _tolist(x: Any) -> Any:
    if not isinstance(x, Array) or not x.ndim:
        return _item(x)
    if x.ndim > 1:
        return collect(call(map, Intrinsic(_tolist), x))
    return List(lists.of_vector(cast(x.read(), _python_dtype(x)), is_weak=True))


def _as_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(getattr(np, name), x, *args, **kwargs)


def _of_complex(name: str, x: Any) -> Any:
    return get_attribute(x if isinstance(x, NUMBERS) else as_array(x), name)


for _name in (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod", "cumsum", "dot", "max",
    "mean", "min", "nonzero", "prod", "put", "repeat", "round", "searchsorted", "std", "sum", "take", "trace", "var",
):  # fmt: skip
    method("array number", _name)(partial(_as_method, _name))
implements(np.imag)(partial(_of_complex, "imag"))
implements(np.isscalar)(lambda x: isinstance(x, (*NUMBERS, str)))
implements(np.ndenumerate)(lambda x: interpreted(prelude.with_positions)(as_array(x)))
implements(np.real)(partial(_of_complex, "real"))
method("array", "conj", "conjugate")(lambda x: call(np.conj, x) if x.dtype.kind == "c" else x)
method("array", "fill")(lambda x, value: resolving(lambda value: x.write(scalar(value)), value))
method("array", "compress")(lambda x, condition, *args, **kwargs: call(np.compress, condition, x, *args, **kwargs))
method("array", "partition")(lambda x, *args, **kwargs: x.write(call(np.partition, x, *args, **kwargs).read()))
method("array", "sort")(lambda x, axis=-1, kind=None, stable=None: x.write(xp.sort(x.read(), axis=axis)))
attribute("array number", "dtype")(lambda x: as_array(x).dtype)
attribute("array number", "shape")(lambda x: tuple(map(as_dim, as_array(x).shape)))
attribute("array number", "ndim")(lambda x: as_array(x).ndim)
attribute("array number", "size")(lambda x: operators.size(as_array(x)))
attribute("array number", "itemsize")(lambda x: as_array(x).dtype.itemsize)
attribute("array number", "nbytes")(lambda x: operators.size(as_array(x)) * as_array(x).dtype.itemsize)
