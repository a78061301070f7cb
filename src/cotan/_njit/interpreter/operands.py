"""Values as the operands of cotan's functions, and their results as values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cotan._array.creation import arange
from cotan._core.tensor import Tensor
from cotan._njit.boundary.packages import is_scipy_class
from cotan._njit.flow import lists
from cotan._njit.flow.control import resolving
from cotan._njit.flow.layouts import Number, Rows
from cotan._njit.flow.stacking import stacked
from cotan._njit.values.arrays import Array
from cotan._njit.values.numbers import NUMBERS, plain
from cotan._njit.values.objects import Choice, Dict, Handle, Instance, List, Range, Text, put_together, take_apart
from cotan._ops.creation import as_tensor
from cotan._scipy.messages import Message


def to_tensors(value: Any) -> Any:
    """Arrays become tensors, in plain containers."""
    if isinstance(value, Array):
        return value.read()
    if isinstance(value, Range):
        return arange(value.start, value.stop, value.step)
    if isinstance(value, List) and isinstance(rows := value.read(), Rows):
        is_short = isinstance(rows.length, int) and rows.length <= 8 and isinstance(rows.item, Number)
        return [lists.get(value, at) for at in range(rows.length)] if is_short else stacked(rows)
    if isinstance(value, List | Dict):
        value = value.read()
    if isinstance(value, Choice):
        return to_tensors(lists.merged_number(value))
    if isinstance(value, tuple | list | dict | slice):
        kind, parts = take_apart(value) or (None, ())
        return put_together(kind, [to_tensors(part) for part in parts])
    return plain(value)


def operand(value: Any) -> Any:
    """A number as it is, and anything else as a tensor."""
    return plain(value) if isinstance(value, NUMBERS) else as_tensor(to_tensors(value))


def from_tensors(result: Any, in_c_order: bool = True) -> Any:
    """Tensors become new arrays, except that one with no axes is a scalar."""
    if isinstance(result, np.ndarray):
        return Array.new(as_tensor(result), result.flags.c_contiguous)
    if isinstance(result, Tensor):
        return Array.new(result, in_c_order or result.ndim < 2) if result.ndim else result
    if isinstance(result, Handle):
        return result._value
    if isinstance(result, Message):
        return Text(result.wording, (result.status,))
    if is_scipy_class(type(result)):
        return Instance({name: from_tensors(x, in_c_order=False) for name, x in vars(result).items()}, type(result))
    if isinstance(result, range):
        return Range(result.start, result.stop, result.step)
    if isinstance(result, tuple | list | dict):
        kind, parts = take_apart(result) or (None, ())
        contents = put_together(kind, [from_tensors(part, in_c_order) for part in parts])
        return contents if isinstance(result, tuple) else (List if isinstance(result, list) else Dict)(contents)
    return result


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif apart := take_apart(value.value if isinstance(value, List) else value):
        for part in apart[1]:
            yield from arrays_in(part)


def are_in_c_order(*values: Any) -> bool:
    return all(array.in_c_order for array in arrays_in(values))


def as_array(value: Any) -> Array:
    """`np.asarray(value)`."""
    return value if isinstance(value, Array) else resolving(lambda x: Array.new(as_tensor(to_tensors(x))), value)
