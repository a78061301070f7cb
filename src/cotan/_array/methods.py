"""The methods and operators of `Tensor` that need the array namespace. Importing this installs them.

`_core/members.pyi` declares them for editors and type checkers.
"""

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


def _as_python(x: Tensor) -> np.ndarray:
    return (read if x.dtype in INEXACT else peek)(x, "a Python number")


def _round(x: Tensor, ndigits: int | None = None) -> Any:
    return int(namespace.round(x)) if ndigits is None else namespace.round(x, ndigits)


def _flat(x: Tensor) -> Any:
    return importlib.import_module("cotan._numpy.writing").Flat(x)  # which lies in a layer above


def _set_flat(x: Tensor, values: Any) -> None:
    x.flat[:] = values


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Install the function on `Tensor`, under its own name."""
    function.__qualname__ = f"Tensor.{function.__name__}"
    setattr(Tensor, function.__name__, function)
    return function


@_method
def reshape(x: Tensor, *shape: Any, **options: Any) -> Tensor:
    """The same elements in `shape`, given as one tuple or size by size. The options are those of `ct.reshape`."""
    return namespace.reshape(x, *([shape] if len(shape) > 1 else shape), **options)


@_method
def transpose(x: Tensor, *axes: Any) -> Tensor:
    """This tensor with its axes in the order `axes`, by default reversed."""
    return namespace.permute_dims(x, *([axes] if len(axes) > 1 else axes))


@_method
def flatten(x: Tensor, order: str = "C") -> Tensor:
    """All the elements in a row, as a tensor of their own."""
    return namespace.ravel(tensor(x), order)


@_method
def astype(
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
    """This tensor converted to `dtype`. `order` and `subok` have no effect."""
    if casting != "unsafe":
        check_casting(x, dtype, casting, "astype")
    return namespace.astype(x, dtype, copy=copy, device=device)


@_method
def view(x: Tensor, /, dtype: Any = None) -> Tensor:
    """The same bits as another dtype of that width. One of the two must be an integer, and neither `bool`."""
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if dtype != x.dtype and dtype in INEXACT and x.dtype in INEXACT:
        raise DTypeError(f"view: reading {x.dtype} as {dtype} would drop a gradient", "use astype, or real and imag")
    return x[...] if dtype == x.dtype else viewing(x, Bitcast(dtype)(tensor(x)), (regions.index, ...))


@_method
def to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    """This tensor on "cpu" or "cuda"."""
    return moved(tensor(x), device, "to_device")


@_method
def item(x: Tensor, *position: Any) -> Any:
    """One element as a Python number. It raises `TraceError` for a traced or differentiated tensor."""
    return _as_python(x).item(*position)


@_method
def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers. It raises as `item` does."""
    return _as_python(x).tolist()


@_method
def tobytes(x: Tensor, /, order: str = "C") -> bytes:
    """The bytes of the elements. It raises as `item` does."""
    return read(x, "bytes").tobytes("F" if order == "F" else "C")


@_method
def fill(x: Tensor, /, value: Any) -> None:
    """`x[...] = value`."""
    x[...] = namespace.reshape(value, ()) if isinstance(value, Tensor | np.ndarray | list | tuple) else value


@_method
def sort(x: Tensor, /, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    """`x[...] = ct.sort(x, axis)`."""
    x[...] = namespace.sort(x, operator.index(axis))


# The next five call NumPy, whose dispatch finds cotan's function in the layer above.


@_method
def partition(x: Tensor, /, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    """`x[...] = ct.partition(x, kth, axis)`."""
    x[...] = np.partition(x, kth, operator.index(axis))


@_method
def argpartition(x: Tensor, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Any:
    """The indices that give `ct.partition`."""
    return np.argpartition(x, kth, axis)


@_method
def choose(x: Tensor, /, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    """For each element, that of the choice whose number this tensor has there."""
    return np.choose(x, choices, out, mode)


@_method
def compress(x: Tensor, /, condition: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices along `axis` for which `condition` holds."""
    return np.compress(condition, x, axis, out)


@_method
def put(x: Any, /, indices: Any, values: Any, mode: Any = "raise") -> None:
    """`ct.put`, which changes this tensor."""
    np.put(x, indices, values, mode)


_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "copy", "cumprod", "cumsum", "diagonal", "dot", "max", "mean",
    "min", "nonzero", "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take",
    "trace", "var",
)  # fmt: skip
_MEMBERS: dict[str, Any] = {
    **{name: dispatch.as_method(name) for name in _FUNCTIONS},
    "conj": namespace.conj,
    "conjugate": namespace.conj,
    "at": property(indexing.At, doc="`x.at[key].set(values)`, `add` and so on give an updated copy."),
    "flat": property(_flat, _set_flat, doc="The elements in a row, to read, to iterate over and to assign into."),
    "T": property(namespace.permute_dims, doc="This tensor with its axes reversed."),
    "mT": property(namespace.matrix_transpose, doc="This tensor with its last two axes exchanged."),
    "real": property(namespace.real),
    "imag": property(namespace.imag),
    "device": property(device_of, doc='Where the elements are: "cpu" or "cuda".'),
    "itemsize": property(lambda x: x.dtype.itemsize, doc="The bytes of one element."),
    "nbytes": property(lambda x: as_dim(type_of(x).nbytes), doc="The bytes of all the elements: an int, or a `Dim`."),
    **{f"__i{name}__": _in_place(name) for name in _IN_PLACE},
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__iter__": _rows,
    "__reversed__": lambda x: _rows(x[::-1]),
    "__contains__": lambda x, value: bool(namespace.any(x == value)),
    "__matmul__": namespace.matmul,
    "__rmatmul__": lambda x, other: namespace.matmul(other, x),
    "__divmod__": namespace.divmod,
    "__rdivmod__": lambda x, other: namespace.divmod(other, x),
    "__round__": _round,
    "__copy__": namespace.copy,
    "__deepcopy__": lambda x, memo: namespace.copy(x),
    "__reduce__": exchange.pickled,
    "__dlpack__": exchange.to_dlpack,
    "__dlpack_device__": exchange.dlpack_device,
    "__array_namespace__": exchange.array_namespace,
    "__array_function__": dispatch.array_function,
    "__array_ufunc__": dispatch.array_ufunc,
}

for _name, _member in _MEMBERS.items():
    setattr(Tensor, _name, _member)
for _name in elementwise.__all__:
    if getattr(getattr(np, _name, None), "nin", 0) == 2:
        dispatch.with_ufunc_methods(getattr(elementwise, _name))
Dim.__array_ufunc__ = dispatch.size_ufunc
einops.introduce()
