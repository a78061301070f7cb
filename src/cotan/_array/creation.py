"""Making tensors: from other objects, filled with one value, and as ranges and grids."""

import math
import typing
from typing import Any

import numpy as np

from cotan._array import regions
from cotan._array.arguments import check_choice, check_device, flattened, new_shape, one_axis, one_length, tensor
from cotan._array.devices import DLPACK_CUDA, borrowed, moved
from cotan._array.views import unread, viewing
from cotan._core.dim import Dim, as_dim, as_size
from cotan._core.state import state
from cotan._core.tensor import OnDevice, Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, INT64, DType, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.sizes import Shape, Size
from cotan._ops import movement
from cotan._ops.checks import measure
from cotan._ops.creation import (
    LITERAL_LIMIT,
    PYTHON_SCALARS,
    _holds_tensors,
    as_tensor,
    constant,
    iota,
    size_value,
    unmasked,
)
from cotan._ops.elementwise import cast, convert, elementwise, result_dtype, where

__all__ = [
    "arange", "array", "asarray", "copy", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "identity",
    "linspace", "logspace", "meshgrid", "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip


def _owning(array: np.ndarray) -> Tensor:
    """A tensor of an array that no caller has."""
    array = array.astype(as_dtype(array.dtype), copy=False)
    return constant(array) if array.size <= LITERAL_LIMIT and state.trace is not None else tensor(Tensor(array))


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a tensor. A writable array is copied unless `copy=False`, which promises that it will not change."""
    if device is not None or (copy and isinstance(obj, Tensor) and isinstance(obj._data, OnDevice)):
        is_there = isinstance(obj, Tensor) and isinstance(obj._data, OnDevice)
        x = moved(asarray(obj, dtype, copy=None if is_there else copy), device, "asarray", copy)
        return obj if copy is False and isinstance(obj, Tensor) else x
    obj, dtype = unmasked(obj), None if dtype is None else as_dtype(dtype)
    if copy is False:
        shared = obj if isinstance(obj, Tensor) else Tensor(np.asarray(obj, copy=False))
        if shared.dtype != as_dtype(shared.dtype if dtype is None else dtype):
            raise ArgumentError(f"asarray: converting {shared.dtype} takes a copy", hint="leave out copy=False")
        return shared
    if not copy and isinstance(obj, Tensor) and (dtype is None or dtype == obj.dtype):
        return viewing(obj, tensor(unread(obj)), (regions.index, ...), assignable=True)
    if dtype is None:
        return tensor(np.array(obj) if copy and isinstance(obj, np.ndarray) else obj)
    if isinstance(obj, (list, tuple)) and _holds_tensors(obj):
        return movement.stack([asarray(item, dtype) for item in obj])
    if obj is None or isinstance(obj, (Tensor, Dim)):
        return tensor(convert(obj, dtype))
    return _owning(np.array(obj, dtype))


def array(obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    """A new tensor with the values of `obj`, which may be nested lists of tensors."""
    x = asarray(obj, dtype, copy=copy)
    return movement.insert_axes(x, range(ndmin - x.ndim))


def copy(x: Any, /) -> Tensor:
    """The same values in a tensor of their own, which may be assigned into."""
    x = as_tensor(x)
    return tensor(x) if isinstance(x._data, OnDevice) else movement.Identity()(x)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's array: on the CPU a copy unless `copy=False`, on the GPU only with `copy=True`."""
    if not isinstance(x, Tensor) and hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] == DLPACK_CUDA:
        x = borrowed(x)
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), device=device, copy=copy)


def _filled(shape: Shape, value: Any, dtype: DType) -> Tensor:
    if state.trace is None and type(value) in PYTHON_SCALARS and sizes.is_static(shape):
        return Tensor(np.full(typing.cast("tuple[int, ...]", shape), value, dtype))
    return movement.broadcast_to(tensor(convert(value, dtype)), shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of `shape` in which every element is `fill_value`."""
    check_device(device, "full")
    dtype = result_dtype(fill_value) if dtype is None else as_dtype(dtype)
    return _filled(new_shape(shape, "full"), fill_value, dtype)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    check_device(device, "zeros")
    return _filled(new_shape(shape, "zeros"), 0, as_dtype(dtype))


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    check_device(device, "ones")
    return _filled(new_shape(shape, "ones"), 1, as_dtype(dtype))


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """The same as `zeros`."""
    return zeros(shape, dtype, device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """`full`, with the shape and dtype of `x`."""
    check_device(device, "full_like")
    like = x if isinstance(x, np.ndarray) else as_tensor(unread(x))._data
    shape = like.shape if shape is None else new_shape(shape, "full_like")
    return _filled(shape, fill_value, as_dtype(like.dtype if dtype is None else dtype))


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Zeros with the shape and dtype of `x`."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Ones with the shape and dtype of `x`."""
    return full_like(x, 1, dtype, shape=shape, device=device)


def empty_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """The same as `zeros_like`."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def diagonal_numbers(rows: Size, columns: Size) -> Tensor:
    """A matrix that says which diagonal each element is on, counting upwards from the main one."""
    return iota(columns) - movement.reshape(iota(rows), (rows, 1))


def eye(n_rows: Any, n_cols: Any = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A matrix with ones on its `k`th diagonal."""
    check_device(device, "eye")
    rows = one_length(n_rows, "eye")
    columns = rows if n_cols is None else one_length(n_cols, "eye")
    return cast(diagonal_numbers(rows, columns) == k, as_dtype(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def progression(start: Size, step: int, count: Size) -> Tensor:
    positions = iota(count) if step == 1 else iota(count) * step
    return positions if start == 0 else positions + as_dim(start)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Tensor:
    """The values from `start` up to but excluding `stop`. The bounds may be sizes or traced."""
    check_device(device, "arange")
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = start, stop, step
    if isinstance(step, (int, float, np.number)) and step == 0:
        raise ArgumentError("arange: the step cannot be 0")
    whole = isinstance(step, (int, np.integer)) and all(isinstance(x, (int, np.integer, Dim)) for x in bounds)
    if not _holds_tensors(bounds) and not (whole and state.trace is not None):
        return _owning(np.arange(start, stop, step, dtype=dtype))
    if whole:
        distance = (as_size(stop) - as_size(start)) * (1 if step > 0 else -1)
        values = progression(as_size(start), int(step), sizes.maximum(sizes.ceildiv(distance, abs(int(step))), 0))
    else:
        if any(as_tensor(x).ndim for x in bounds):
            raise DTypeError("arange: the bounds and the step must be scalars")
        exact = result_dtype(*bounds) not in INEXACT
        first, last, stride = (convert(x, INT64 if exact else FLOAT64) for x in bounds)
        count = -((first - last) // stride) if exact else elementwise("ceil", (last - first) / stride)
        values = first + stride * iota(measure(elementwise("maximum", cast(count, INT64), 0)))
    return values if dtype is None else cast(values, as_dtype(dtype))


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`."""
    check_device(device, "linspace")
    count, working = one_length(num, "linspace"), result_dtype(start, stop, 1.0)
    start, stop = convert(start, working), convert(stop, working)
    gaps = as_dim(sizes.maximum(count - 1 if endpoint else count, 1))
    step = (stop - start) / gaps
    positions = movement.reshape(iota(count), (count,) + (1,) * step.ndim)
    values = start + cast(positions, working) * step
    if endpoint:
        values = where(positions == gaps, stop, values)
    if dtype is not None:
        values = cast(elementwise("floor", values) if np.dtype(dtype).kind in "iu" else values, as_dtype(dtype))
    values = movement.move_axis(values, 0, one_axis(axis, values, "linspace"))
    if not retstep:
        return values
    return values, where(size_value(count) > (1 if endpoint else 0), step, math.nan)


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    powers = linspace(start, stop, num, endpoint)
    powers = movement.insert_axes(powers, range(1, as_tensor(base).ndim + 2 - powers.ndim))
    values = elementwise("power", base, powers)
    return asarray(movement.move_axis(values, 0, one_axis(axis, values, "logspace")), dtype)


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> list[Tensor]:
    """Coordinate grids from vectors. With "xy" indexing the first two axes are swapped, as in a plot."""
    check_choice(indexing, ("xy", "ij"), "meshgrid: indexing")
    vectors = [flattened(tensor(x)) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [movement.insert_axes(x, set(axes) - {axis}) for x, axis in zip(vectors, axes)]
    shape = [shape_of(vectors[axis])[0] for axis in axes]
    return grids if sparse else [movement.broadcast_to(grid, shape) for grid in grids]
