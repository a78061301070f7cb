"""The NumPy functions, methods and attributes whose result is, or may be, a view of the array that they are given."""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cotan._array import namespace as xp
from cotan._array.shapes import completed_shape
from cotan._core.dim import as_dim, decide_equal
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.dtypes import as_dtype
from cotan._njit.compilation import current
from cotan._njit.flow.iteration import Items, Proxy, unpacked
from cotan._njit.interpreter.operands import as_array, to_tensors
from cotan._njit.interpreter.operators import size
from cotan._njit.interpreter.registry import attribute, implements, method
from cotan._njit.interpreter.subscripts import get_item, set_item
from cotan._njit.library.support import integers, shape_from
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.numbers import NUMBERS, binary, extreme, size_of
from cotan._njit.values.objects import List
from cotan._njit.values.views import Axis, plus, position, times
from cotan._ops.elementwise import Bitcast, cast, elementwise
from cotan._ops.movement import reshape

MAYBE_A_VIEW = "maybe a view"  # why two storages may alias, where it depends on the layout of NumPy's memory


def maybe_a_view(result: Tensor, original: Array) -> Array:
    """A copy, which is right as long as neither is read after the other is written."""
    copy = Array.new(result, in_c_order=result.ndim < 2)
    copy.storage.stands_for(original.storage, MAYBE_A_VIEW)
    return copy


def on_array(*names: str, is_method: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Implements NumPy's functions of these names, whose first argument may be anything that makes an array."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def converted(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            return function(as_array(x), *args, **kwargs)

        implements(*(getattr(np, name) for name in names))(converted)
        if is_method:
            method("array number", names[0])(converted)
        return function

    return register


def _axes(value: Any, rank: int) -> tuple[int, ...]:
    return natively(normalize_axis_tuple, [operator.index(x) for x in integers(value)], rank)


@on_array("reshape")
def reshaped(x: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order == "F":
        return transposed(reshaped(transposed(x), tuple(integers(shape)[::-1]), copy=copy))
    if order != "C":
        refuse(f"order={order!r} depends on how memory is laid out", hint="use 'C' or 'F'")
    wanted = completed_shape(x.shape, tuple(map(size_of, integers(shape))))
    is_regular = x.storage.in_c_order or [n for n in wanted if n != 1] == [n for n in x.shape if n != 1]
    if is_regular and not copy and (view := x.view.reshaped(wanted)):
        return x.viewed(view)
    result = reshape(x.read(), wanted)
    return Array.new(result) if copy or (len(wanted) == 1 and _is_fixed(x)) else maybe_a_view(result, x)


def _is_fixed(x: Array) -> bool:
    """Are its strides all known, so that what cannot be proved of them is false?"""
    numbers = [n for axis in x.view.flattened().axes for n in (axis.step, axis.length)]
    return x.storage.in_c_order and all(type(n) is int for n in numbers) and 0 not in x.shape


def _contiguous(x: Array) -> Array:
    """`x` if its memory is in C order with no gaps, and otherwise a copy."""
    if x.storage.in_c_order and type(stride := x.view.stride()) is int and stride == 1:
        return x
    copy = Array.new(x.read())
    if not _is_fixed(x):
        copy.storage.stands_for(x.storage, MAYBE_A_VIEW)
    return copy


@on_array("ravel", is_method=True)
def _ravel(x: Array, order: str = "C") -> Array:
    return _ravel(transposed(x)) if order == "F" else reshaped(_contiguous(x), size(x), order)


@on_array("transpose", "permute_dims")
def transposed(x: Array, axes: Any = None) -> Array:
    order = range(x.ndim)[::-1] if axes is None else _axes(axes, x.ndim)
    if len(order) != x.ndim:
        fail(ValueError, "axes don't match array")
    return x.viewed(x.view.transposed(order))


def _permuting(function: Callable[..., Any], x: Array, *args: Any, **kwargs: Any) -> Array:
    """NumPy says where the axes go, of an empty array whose lengths are their numbers."""
    return transposed(x, natively(function, np.empty(range(x.ndim)), *to_tensors(args), **to_tensors(kwargs)).shape)


for _name in ("matrix_transpose", "moveaxis", "rollaxis", "swapaxes"):
    on_array(_name, is_method=_name == "swapaxes")(partial(_permuting, getattr(np, _name)))


@on_array("expand_dims")
def _expand_dims(x: Array, axis: Any) -> Array:
    rank = x.ndim + len(integers(axis))
    return get_item(x, (*(None if at in _axes(axis, rank) else slice(None) for at in range(rank)), ...))


@on_array("squeeze", is_method=True)
def _squeeze(x: Array, axis: Any = None) -> Array:
    if axis is None:
        if None in (units := [decide_equal(n, 1) for n in x.shape]):
            refuse("which axes have length 1 depends on data", hint="give squeeze the axis")
        axis = tuple(at for at, is_unit in enumerate(units) if is_unit)
    for at in (axes := _axes(axis, x.ndim)):
        check(binary("eq", as_dim(x.shape[at]), 1), ValueError, "cannot squeeze out an axis whose length is not 1")
    return get_item(x, (*(0 if at in axes else slice(None) for at in range(x.ndim)), ...))


@on_array("flip")
def _flip(x: Array, axis: Any = None) -> Array:
    axes = range(x.ndim) if axis is None else _axes(axis, x.ndim)
    return get_item(x, tuple(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim)))


@on_array("rot90")
def _rot90(x: Array, k: Any = 1, axes: Any = (0, 1)) -> Array:
    first, second = _axes(axes, x.ndim)
    for _ in range(operator.index(k) % 4):
        x = _permuting(np.swapaxes, _flip(x, second), first, second)
    return x


def _at_least(rank: int, *values: Any) -> Any:
    def expanded(x: Array) -> Array:
        before = (None,) * (min(rank, 2) - x.ndim)
        return x if x.ndim >= rank else get_item(x, (*before, ..., *(None,) * (rank == 3)))

    results = tuple(expanded(as_array(x)) for x in values)
    return results[0] if len(results) == 1 else results


@on_array("broadcast_to")
def _broadcast_to(x: Array, shape: Any) -> Array:
    wanted = shape_from(shape)
    if len(wanted) < x.ndim:
        fail(ValueError, "the array has more axes than the shape that it is broadcast to")
    axes = [*[Axis(None, 0, 1)] * (len(wanted) - x.ndim), *x.view.axes]
    for at, ((along, step, own), length) in enumerate(zip(axes, wanted)):
        if own != length:
            is_unit = binary("eq", as_dim(own), 1)
            fits = numbers.either(is_unit, binary("eq", as_dim(own), as_dim(length)))
            check(fits, ValueError, "the array does not broadcast to this shape")
            axes[at] = Axis(None if is_unit is True else along, numbers.select(is_unit, 0, step), length)
    return Array(x.storage, x.view._replace(axes=tuple(axes)), is_read_only=True)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*values: Any) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in values]
    shape = xp.broadcast_shapes(*(tuple(map(as_dim, x.shape)) for x in arrays))
    return tuple(x if x.shape == shape_from(shape) else _broadcast_to(x, shape) for x in arrays)


@on_array("diagonal", is_method=True)
def _diagonal(x: Array, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    pair, offset = _axes((axis1, axis2), x.ndim), numbers.as_int(offset)
    x = transposed(x, (*(at for at in range(x.ndim) if at not in pair), *pair))
    view = get_item(x, (..., *(slice(extreme("maximum", k, 0), None) for k in (-offset, offset)))).view.flattened()
    *others, rows, columns = view.axes
    along = Axis(0, plus(rows.step, columns.step), sizes.minimum(rows.length, columns.length))
    return Array(x.storage, view._replace(axes=(*others, along)), is_read_only=True)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Array:
    x, widths = as_array(x), shape_from(window_shape)
    view = x.view.flattened()
    axes = list(view.axes)
    for at, width in zip(range(x.ndim) if axis is None else _axes(axis, x.ndim), widths, strict=True):
        spare = axes[at].length - width
        check(binary("ge", as_dim(spare), 0), ValueError, "window shape cannot be larger than input array shape")
        axes.append(axes[at]._replace(length=width))
        axes[at] = axes[at]._replace(length=sizes.maximum(spare + 1, 0))
    return Array(x.storage, view._replace(axes=tuple(axes)), is_read_only=True)


def _split(is_even: bool, x: Array, indices_or_sections: Any, axis: Any = 0) -> List:
    (axis,), cuts = _axes(axis, x.ndim), indices_or_sections
    if isinstance(cuts, NUMBERS):
        count = operator.index(cuts)  # type: ignore[arg-type]
        each, spare = (binary(name, as_dim(x.shape[axis]), count) for name in ("floordiv", "mod"))
        check(not is_even or binary("eq", spare, 0), ValueError, "array split does not result in an equal division")
        cuts = tuple(plus(times(each, k), extreme("minimum", spare, k)) for k in range(1, count))
    bounds = [None, *integers(cuts), None]
    return List([get_item(x, (*[slice(None)] * axis, slice(a, b))) for a, b in itertools.pairwise(bounds)])


def _write_part(name: str, part: Array, x: Array, stale_before: Any) -> None:
    """`z.real[i] = v` wrote to a copy, which goes back into `z`."""
    stale = current().stale
    if x.storage not in stale_before:
        del stale[x.storage]
    parts = {"real": xp.real(x.read()), "imag": xp.imag(x.read()), name: part.read()}
    x.write(elementwise("complex", *parts.values()))
    del stale[part.storage]


def _part(name: str, x: Array) -> Array:
    if x.dtype.kind == "c":
        part = maybe_a_view(getattr(xp, name)(x.read()), x)
        part.storage.after_write = partial(_write_part, name, part, x)
        return part
    return x if name == "real" else Array(Array.new(xp.zeros_like(x.read())).storage, x.view.whole(x.shape), True)


@method("array number", "view")
def _view(value: Any, dtype: Any = None) -> Any:
    x = as_array(value)
    if dtype is None or as_dtype(dtype) == x.dtype:
        return x.viewed(x.view) if x is value else value
    result = Bitcast(as_dtype(dtype))(x.read())
    return maybe_a_view(result, x) if x is value else result


@on_array("copy")
def _copy(x: Array, order: str | None = "K", dtype: Any = None) -> Array:
    y = x.read() if dtype is None else cast(x.read(), as_dtype(dtype))
    return transposed(Array.new(xp.transpose(y))) if order == "F" else Array.new(y, order == "C" or x.in_c_order)


@implements(np.array)
def _array(value: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0) -> Array:
    if not isinstance(value, Array):
        x = _copy(Array.new(xp.array(to_tensors(value), dtype)), order)
    elif copy or (dtype is not None and as_dtype(dtype) != value.dtype):
        x = _copy(value, order, dtype)
    elif order == "F":
        x = transposed(_contiguous(transposed(value)))
    else:
        x = _contiguous(value) if order == "C" else value
    return x if x.ndim >= ndmin else get_item(x, (*(None,) * (ndmin - x.ndim), ...))


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.astype)
@method("array number", "astype")
def _astype(x: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
    if isinstance(x, Array):
        return _array(x, dtype, copy=copy or None, order=order)
    return cast(numbers.traced(x), as_dtype(dtype))


@method("array number", "reshape")
def _reshape(x: Any, *shape: Any, **options: Any) -> Array:
    return reshaped(as_array(x), shape if len(shape) > 1 else shape[0], **options)


@attribute("array", "flat")
def flat(x: Array) -> Proxy:
    """The elements in C order, whatever their strides."""

    def place(index: Any) -> tuple[Any, ...]:
        at, indices = position(index, sizes.product(x.shape)), []
        for length in map(as_dim, reversed(x.shape[1:])):
            at, rest = (binary(name, at, length) for name in ("floordiv", "mod"))
            indices.append(rest)
        return (at, *reversed(indices))[: x.ndim]

    def get(key: Any) -> Any:
        return get_item(x, place(key)) if isinstance(key, NUMBERS) else get_item(Array.new(xp.ravel(x.read())), key)

    def put(key: Any, value: Any) -> None:
        if isinstance(key, NUMBERS):
            return set_item(x, place(key), value)
        set_item(row := Array.new(xp.ravel(x.read())), key, value)
        x.write(reshape(row.read(), x.shape))

    return Proxy(Items(lambda: size(x), get), get, put)


on_array("diag")(lambda x, k=0: _diagonal(x, k) if x.ndim == 2 else Array.new(xp.diag(x.read(), k)))
on_array("fliplr")(partial(_flip, axis=1))
on_array("flipud")(partial(_flip, axis=0))
on_array("split", "vsplit")(partial(_split, True))
on_array("array_split")(partial(_split, False))
on_array("hsplit")(lambda x, cuts: _split(True, x, cuts, int(x.ndim > 1)))
on_array("dsplit")(partial(_split, True, axis=2))
on_array("unstack")(lambda x, axis=0: tuple(unpacked(_permuting(np.moveaxis, x, axis, 0))))
for _rank in (1, 2, 3):
    implements(getattr(np, f"atleast_{_rank}d"))(partial(_at_least, _rank))
implements(np.ascontiguousarray)(lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1))
method("array", "copy")(lambda x, order="C": _copy(x, order))
method("array number", "flatten")(lambda x, order="C": Array.new(_ravel(as_array(x), order).read()))
method("array", "transpose")(lambda x, *axes: transposed(x, axes if len(axes) > 1 else axes[0] if axes else None))
implements(np.linalg.diagonal)(lambda x, *, offset=0: _diagonal(as_array(x), offset, -2, -1))
implements(np.linalg.matrix_transpose)(lambda x: _permuting(np.matrix_transpose, as_array(x)))
attribute("array", "T")(transposed)
attribute("array", "mT")(partial(_permuting, np.matrix_transpose))
attribute("array", "real")(partial(_part, "real"))
attribute("array", "imag")(partial(_part, "imag"))
