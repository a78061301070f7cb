"""The methods and operators of `Tensor` that need the array namespace."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cotan._array import creation, dtypes, elementwise, indexing, joining, products, reductions, searching, shapes
from cotan._array.arguments import check_device, tensor
from cotan._array.views import viewing
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, WeakTensor, peek, read, shape_of, type_of
from cotan._ir.dtypes import INEXACT, kind
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast

_KINDS = {"b": 0, "u": 1, "i": 2, "f": 3, "c": 4}  # NumPy's "same_kind" rule lets a value move up this list
_IN_PLACE = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    """`x += v` is `x = x + v`, keeping the shape and dtype as NumPy does."""
    combine = getattr(operator, f"__{name}__")

    def method(x: Tensor, other: Any) -> Tensor:
        result = combine(x, other)
        if type(x) is WeakTensor or type_of(result) == type_of(x):
            return result
        hint = "write x = x + v, and so on, to let it change"
        if _KINDS[kind(result.dtype)] > _KINDS[kind(x.dtype)]:
            raise DTypeError(f"{name} in place: {type_of(x)} cannot hold {result.dtype}", hint)
        try:
            return cast(conform(result, shape_of(x), f"{name} in place"), x.dtype)
        except ShapeError:
            raise ShapeError(
                f"{name} in place: {type_of(x)} cannot become {show_shape(shape_of(result))}", hint
            ) from None

    return method


def _rows(x: Tensor) -> Iterator[Tensor]:
    if not x.ndim:
        raise DTypeError("a tensor with no axes cannot be iterated over")
    return (x[i] for i in range(len(x)))


def _reshape(x: Tensor, *shape: Any, **options: Any) -> Tensor:
    return shapes.reshape(x, *([shape] if len(shape) > 1 else shape), **options)


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    return shapes.permute_dims(x, *([axes] if len(axes) > 1 else axes))


def _as_python(x: Tensor) -> np.ndarray:
    return (read if x.dtype in INEXACT else peek)(x, "a Python number")


def _to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    check_device(device, "to_device")
    return tensor(x)


def _round(x: Tensor, ndigits: int | None = None) -> Any:
    return int(elementwise.round(x)) if ndigits is None else elementwise.round(x, ndigits)


_FUNCTIONS = {
    creation: "copy",
    dtypes: "astype",
    elementwise: "clip conj conjugate round",
    indexing: "take",
    joining: "repeat",
    products: "dot",
    reductions: "all any argmax argmin cumprod cumsum max mean min prod std sum var",
    searching: "nonzero",
    shapes: "ravel squeeze swapaxes",
}
_METHODS: dict[str, Any] = {
    **{name: getattr(module, name) for module, names in _FUNCTIONS.items() for name in names.split()},
    **{f"__i{name}__": _in_place(name) for name in _IN_PLACE},
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__iter__": _rows,
    "__contains__": lambda x, value: bool(reductions.any(x == value)),
    "__matmul__": products.matmul,
    "__rmatmul__": lambda x, other: products.matmul(other, x),
    "__divmod__": elementwise.divmod,
    "__rdivmod__": lambda x, other: elementwise.divmod(other, x),
    "__round__": _round,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": lambda x, order="C": shapes.ravel(tensor(x), order),
    "item": lambda x, *position: _as_python(x).item(*position),
    "tolist": lambda x: _as_python(x).tolist(),
    "to_device": _to_device,
    "at": property(indexing.At),
    "T": property(shapes.permute_dims),
    "mT": property(shapes.matrix_transpose),
    "real": property(lambda x: viewing(x, elementwise.real(x))),
    "imag": property(lambda x: viewing(x, elementwise.imag(x))),
    "device": property(lambda x: "cpu"),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: as_dim(type_of(x).nbytes)),
    "__array_priority__": 100,
}

for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
