"""Reading what users pass: tensors, axes, shapes and options. `context` names the function in an error."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from cotan._core.dim import as_size, is_sequence
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._core.tree import flatten, map_leaves
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOATS, INEXACT, INT64, DType, arithmetic_dtype, is_bfloat16
from cotan._ir.errors import ArgumentError, AxisError, DTypeError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, measure, valid_size
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, convert, result_dtype
from cotan._ops.movement import reshape
from cotan._ops.reduction import reduce

Axes = int | Iterable[int] | None


def tensor(x: Any) -> Tensor:
    """`x` as a new tensor of the function being traced, which may be returned and assigned into. It is never weak."""
    if type(x) is not Tensor:
        x = as_tensor(x)
    trace = state.trace
    return Tensor(x._data if trace is None else trace.value(x), x._key)


def inexact(x: Any) -> Tensor:
    """`tensor(x)`, with integers and bools as float64."""
    x = tensor(x)
    return x if x.dtype in INEXACT else cast(x, result_dtype(x, 1.0))


def real_operand(x: Any, context: str) -> tuple[Tensor, DType]:
    """`x` as floats to compute in, and the dtype that the result should have."""
    x = as_tensor(x)
    dtype = result_dtype(x, 1.0)
    if dtype not in FLOATS:
        raise DTypeError(f"{context}: is not defined for {type_of(x)}", hint="pass real numbers")
    return convert(x, arithmetic_dtype(dtype)), dtype


def integers(x: Any, context: str) -> Tensor:
    """`x` as int64. An empty list counts, though it converts to floats."""
    x = tensor(x)
    if x.dtype.kind not in "iub" and type_of(x).size != 0:
        raise DTypeError(f"{context}: takes integers, not {type_of(x)}", hint="convert with astype")
    return cast(x, INT64)


def is_plain(x: Tensor) -> bool:
    """Does `x` hold an array, with no trace or tape recording? Then NumPy may do a whole job in one call."""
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
        raise AxisError(f"{context}: the axes {axes} name one axis of {type_of(x)} twice")
    return found


def sorted_axes(axes: Any, x: Tensor, context: str) -> tuple[int, ...]:
    return tuple(sorted(some_axes(axes, x, context)))


def along(x: Any, axis: Any, context: str) -> tuple[Tensor, int]:
    """A tensor and its axis, where None stands for all its elements in a row."""
    x = tensor(x)
    return (flattened(x), 0) if axis is None else (x, one_axis(axis, x, context))


def on_axis(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis: `x[on_axis(2, i)]` is `x[:, :, i]`."""
    return (*[slice(None)] * axis, key)


def several(values: Any) -> tuple[Any, ...]:
    """One value or a sequence of them, as a tuple."""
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


def checked(x: Tensor, holds: Any, problem: str, hint: str | None = None) -> Tensor:
    """`x`, if `holds` is true everywhere. Otherwise a `ValueError`, which compiled code raises as it runs."""
    return Assert("value", problem, hint)(x, reduce("minimum", cast(tensor(holds), BOOL)))


def check_choice(value: Any, options: Sequence[Any], name: str) -> None:
    if value not in options:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def check_device(device: Any, context: str) -> None:
    if device not in (None, "cpu", state.device):
        hint = "move the result with .to_device, or make it inside ct.jit(..., device=...)"
        raise ArgumentError(f"{context}: this makes tensors on 'cpu', not {device!r}", hint)
