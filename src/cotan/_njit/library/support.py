"""What the library's modules share."""

import inspect
from collections.abc import Callable
from typing import Any

from cotan._ir.dtypes import DType
from cotan._ir.sizes import Shape
from cotan._njit.compilation import current
from cotan._njit.flow.iteration import unpacked
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.operands import to_tensors
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail
from cotan._njit.values.numbers import NUMBERS, as_int, size_of, traced
from cotan._njit.values.objects import Choice, is_constant
from cotan._ops.checks import valid_size
from cotan._ops.creation import weak
from cotan._ops.elementwise import cast


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the prelude, on values."""

    def run(*args: Any, **kwargs: Any) -> Any:
        inspect.signature(function).bind(*args, **kwargs)  # what it lacks is refused, and is no error of the user's
        return call(current().inputs.own_function(function), *args, **kwargs)

    return run


def scalar(x: Any) -> Any:
    """A number, or the element of an array with no axes."""
    if isinstance(x, Array) and x.ndim:
        fail(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    if isinstance(x, Array):
        return x.read()
    if not isinstance(x, NUMBERS) and not is_constant(x):
        refuse("a number is needed here", hint="pass a number")
    return x


def as_python(x: Any, dtype: DType) -> Any:
    return weak(cast(traced(x), dtype))


def integers(value: Any) -> list[Any]:
    """One integer or several."""
    is_one = isinstance(value, (*NUMBERS, Choice)) or (isinstance(value, Array) and not value.ndim)
    return [as_int(to_tensors(x)) for x in ([value] if is_one else unpacked(value))]


def shape_from(value: Any) -> Shape:
    return tuple(valid_size(size_of(x), "shape") for x in integers(value))
