"""Reading what users pass: tensors, axes and shapes."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cotan._core.dim import as_size, is_sequence
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._core.tree import flatten, map_leaves
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT, INT64, is_bfloat16
from cotan._ir.errors import ArgumentError, AxisError, DTypeError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import measure, valid_size
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, result_dtype
from cotan._ops.movement import reshape

Axes = int | Iterable[int] | None


def tensor(x: Any) -> Tensor:
    """`x` as a new, strong tensor of the function being traced, so it may be returned and then assigned into."""
    if type(x) is not Tensor:
        x = as_tensor(x)
    trace = state.trace
    return Tensor(x._data if trace is None else trace.value(x), x._key)


def inexact(x: Any) -> Tensor:
    """`tensor(x)`, with integers and bools as float64."""
    x = tensor(x)
    return x if x.dtype in INEXACT else cast(x, result_dtype(x, 1.0))


def is_plain(x: Tensor) -> bool:
    """Is `x` real, with nothing recording? Then NumPy may do a whole job in one call."""
    return type(x._data) is np.ndarray and not state.busy


def in_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own result as tensors, if all the tensors given are plain. It takes one pass where ops take several.

    Otherwise None, as also where NumPy refuses, so that the general path words the error.
    """
    leaves, structure = flatten((args, kwargs))
    if state.busy or state.most_elements is not None:
        return None
    if not all(is_plain(x) and not is_bfloat16(x.dtype) for x in leaves if isinstance(x, Tensor)):
        return None
    given: Any = structure.unflatten([tensor(x)._data[()] if isinstance(x, Tensor) else x for x in leaves])
    try:
        return map_leaves(lambda result: Tensor(np.asarray(result)), function(*given[0], **given[1]))
    except (IndexError, TypeError, ValueError):
        return None


def is_traced(x: Any) -> bool:
    return isinstance(x, Tensor) and not is_concrete(x)


def flattened(x: Tensor) -> Tensor:
    return reshape(x, (sizes.product(shape_of(x)),))


def one_axis(axis: Any, x: Tensor, context: str, added: int = 0) -> int:
    """An axis of `x`, or of a result with `added` more, counted from the front."""
    rank = len(x._data.shape) + added
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise AxisError(f"{context}: axis {axis} is out of range for {type_of(x)}")
    return axis % rank


def some_axes(axes: Any, x: Tensor, context: str, added: int = 0) -> tuple[int, ...]:
    """One axis, several, or for None all of them, in the order given."""
    if axes is None:
        return tuple(range(x.ndim))
    found = tuple([one_axis(axis, x, context, added) for axis in several(axes)])
    if len(set(found)) < len(found):
        raise ArgumentError(f"{context}: the axes {axes} name one axis twice")
    return found


def along(x: Any, axis: Any, context: str) -> tuple[Tensor, int]:
    """A tensor and its axis, where None stands for all its elements in a row."""
    x = tensor(x)
    return (flattened(x), 0) if axis is None else (x, one_axis(axis, x, context))


def several(values: Any) -> tuple[Any, ...]:
    if type(values) is tuple:
        return values
    return tuple(values) if type(values) is not int and is_sequence(values) else (values,)


def one_size(value: Any) -> Size:
    """An int or a `Dim` as a size. A traced integer gives a data-dependent one."""
    if not is_traced(value):
        return as_size(value)
    if value.ndim or value.dtype.kind not in "iu":
        raise DTypeError(f"a size must be an integer scalar, not {type_of(value)}")
    return measure(cast(value, INT64))


def one_length(value: Any, context: str) -> Size:
    return value if type(value) is int and value >= 0 else valid_size(one_size(value), context)


def new_shape(shape: Any, context: str) -> Shape:
    return tuple([one_length(size, context) for size in several(shape)])


def check_device(device: Any, context: str) -> None:
    if device not in (None, "cpu", state.device):
        hint = "move the result with .to_device, or make it inside ct.jit(..., device=...)"
        raise ArgumentError(f"{context}: this makes tensors on 'cpu', not {device!r}", hint)
