"""The methods and operators of `Tensor` that need the array namespace."""

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cotan._array import dispatch, einops, elementwise, exchange, indexing, namespace, regions
from cotan._array.arguments import tensor
from cotan._array.devices import device_of, moved
from cotan._array.numpy_arguments import check_casting
from cotan._array.views import note_operator_in_place, viewing
from cotan._core.dim import Dim, as_dim
from cotan._core.tensor import Tensor, WeakTensor, peek, read, shape_of, type_of
from cotan._ir.dtypes import INEXACT, as_dtype, kind
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ops.checks import conform
from cotan._ops.elementwise import Bitcast, cast

_KINDS = {"b": 0, "u": 1, "i": 2, "f": 3, "c": 4}  # NumPy's "same_kind" rule lets a value move up this list
_IN_PLACE = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    """`x += v` is `x = x + v`, keeping the shape and dtype as NumPy does."""
    combine = getattr(operator, f"__{name}__")

    def method(x: Tensor, other: Any) -> Tensor:
        result = combine(x, other)
        if type(x) is WeakTensor:
            return result
        old, new = x._data, result._data
        if new.shape != old.shape or new.dtype != old.dtype:
            result = _fitted(result, x, f"{name} in place")
        note_operator_in_place(x, result)
        return result

    return method


def _fitted(result: Tensor, x: Tensor, context: str) -> Tensor:
    hint = "write x = x + v, and so on, to let it change"
    if _KINDS[kind(result.dtype)] > _KINDS[kind(x.dtype)]:
        raise DTypeError(f"{context}: {type_of(x)} cannot hold {result.dtype}", hint)
    try:
        return cast(conform(result, shape_of(x), context), x.dtype)
    except ShapeError:
        raise ShapeError(f"{context}: {type_of(x)} cannot become {show_shape(shape_of(result))}", hint) from None


def _rows(x: Tensor) -> Iterator[Tensor]:
    if not x.ndim:
        raise DTypeError("a tensor with no axes cannot be iterated over")
    return (x[i] for i in range(len(x)))


def _reshape(x: Tensor, *shape: Any, **options: Any) -> Tensor:
    return namespace.reshape(x, *([shape] if len(shape) > 1 else shape), **options)


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    return namespace.permute_dims(x, *([axes] if len(axes) > 1 else axes))


def _as_python(x: Tensor) -> np.ndarray:
    return (read if x.dtype in INEXACT else peek)(x, "a Python number")


def _to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    return moved(tensor(x), device, "to_device")


def _round(x: Tensor, ndigits: int | None = None) -> Any:
    return int(namespace.round(x)) if ndigits is None else namespace.round(x, ndigits)


def _astype(
    x: Tensor,
    dtype: Any,
    /,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Tensor:
    if casting != "unsafe":
        check_casting(x, dtype, casting, "astype")
    return namespace.astype(x, dtype, copy=copy, device=device)


def _sort(x: Tensor, /, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    x[...] = namespace.sort(x, operator.index(axis))


def _partition(x: Tensor, /, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    x[...] = np.partition(x, kth, operator.index(axis))


def _fill(x: Tensor, /, value: Any) -> None:
    x[...] = namespace.reshape(value, ()) if isinstance(value, Tensor | np.ndarray | list | tuple) else value


def _view(x: Tensor, /, dtype: Any = None) -> Tensor:
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if dtype != x.dtype and dtype in INEXACT and x.dtype in INEXACT:
        raise DTypeError(f"view: reading {x.dtype} as {dtype} would drop a gradient", "use astype, or real and imag")
    return x[...] if dtype == x.dtype else viewing(x, Bitcast(dtype)(tensor(x)), (regions.index, ...))


def _set_flat(x: Tensor, values: Any) -> None:
    x.flat[:] = values


_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "copy", "cumprod", "cumsum", "diagonal", "dot", "max", "mean",
    "min", "nonzero", "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take",
    "trace", "var",
)  # fmt: skip
_METHODS: dict[str, Any] = {
    **{name: dispatch.as_method(name) for name in _FUNCTIONS},
    **{f"__i{name}__": _in_place(name) for name in _IN_PLACE},
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__iter__": _rows,
    "__contains__": lambda x, value: bool(namespace.any(x == value)),
    "__matmul__": namespace.matmul,
    "__rmatmul__": lambda x, other: namespace.matmul(other, x),
    "__divmod__": namespace.divmod,
    "__rdivmod__": lambda x, other: namespace.divmod(other, x),
    "__round__": _round,
    "argpartition": lambda x, /, kth, axis=-1, kind="introselect": np.argpartition(x, kth, axis),
    "astype": _astype,
    "choose": lambda x, /, choices, out=None, mode="raise": np.choose(x, choices, out, mode),
    "compress": lambda x, /, condition, axis=None, out=None: np.compress(condition, x, axis, out),
    "conj": namespace.conj,
    "conjugate": namespace.conj,
    "fill": _fill,
    "flat": property(lambda x: importlib.import_module("cotan._numpy.writing").Flat(x), _set_flat),
    "partition": _partition,
    "put": lambda x, /, indices, values, mode="raise": np.put(x, indices, values, mode),
    "sort": _sort,
    "tobytes": lambda x, /, order="C": read(x, "bytes").tobytes("F" if order == "F" else "C"),
    "view": _view,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": lambda x, order="C": namespace.ravel(tensor(x), order),
    "item": lambda x, *position: _as_python(x).item(*position),
    "tolist": lambda x: _as_python(x).tolist(),
    "to_device": _to_device,
    "at": property(indexing.At),
    "T": property(namespace.permute_dims),
    "mT": property(namespace.matrix_transpose),
    "real": property(namespace.real),
    "imag": property(namespace.imag),
    "device": property(device_of),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: as_dim(type_of(x).nbytes)),
    "__reversed__": lambda x: _rows(x[::-1]),
    "__copy__": namespace.copy,
    "__deepcopy__": lambda x, memo: namespace.copy(x),
    "__reduce__": exchange.pickled,
    "__dlpack__": exchange.to_dlpack,
    "__dlpack_device__": exchange.dlpack_device,
    "__array_namespace__": exchange.array_namespace,
    "__array_function__": dispatch.array_function,
    "__array_ufunc__": dispatch.array_ufunc,
}

for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
for _name in elementwise.__all__:
    if getattr(getattr(np, _name, None), "nin", 0) == 2:
        dispatch.with_ufunc_methods(getattr(elementwise, _name))
Dim.__array_ufunc__ = dispatch.size_ufunc
einops.introduce()
