"""Choosing among values and functions, and mapping a function over an axis."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import along, flattened, integers, is_traced, one_axis, several, tensor
from cotan._core.dim import is_sequence
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._numpy.support import within
from cotan._ops.elementwise import convert, promote, where
from cotan._ops.movement import broadcast_to, full, insert_axes, move_axis, reshape
from cotan._transforms.api.control_flow import cond
from cotan._transforms.api.vmap import vmap


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice whose condition is the first to hold."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(f"select: there are {len(condlist)} conditions for {len(choicelist)} choices")
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def choose(x: Any, /, choices: Any, *, mode: str = "raise") -> Tensor:
    """For each element, that of the choice whose number `x` has there."""
    is_list = isinstance(choices, list | tuple)
    options = xp.stack(xp.broadcast_arrays(*promote(*choices))) if is_list else tensor(choices)
    if not options.ndim:
        raise ShapeError(f"choose: the choices need an axis, and are {type_of(options)}")
    numbers = within(integers(x, "choose"), shape_of(options)[0], mode, "choose")
    options = insert_axes(options, range(1, numbers.ndim + 2 - options.ndim))
    return tensor(xp.take_along_axis(options, insert_axes(numbers, range(options.ndim - numbers.ndim)), 0)[0])


def compress(condition: Any, x: Any, /, axis: int | None = None) -> Tensor:
    """The slices along `axis` for which `condition`, which may be shorter, holds."""
    if xp.ndim(condition) != 1:
        raise ShapeError(f"compress: the condition must be a vector, not {type_of(tensor(condition))}")
    x, axis = along(x, axis, "compress")
    return xp.take(x, xp.nonzero(condition)[0], axis)


def extract(condition: Any, x: Any, /) -> Tensor:
    """The elements for which `condition` holds, both being flattened."""
    return compress(flattened(tensor(condition)), x)


def piecewise(x: Any, /, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Tensor:
    """Each function of the elements that its condition picks. The last that holds wins; a spare one takes the rest.

    A function sees those elements alone, as a vector. A number may stand for it.
    """
    x = tensor(x)
    is_one = not is_sequence(condlist) or (x.ndim > 0 and not is_sequence(condlist[0]))
    masks = [broadcast_to(tensor(convert(each, BOOL)), shape_of(x)) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~xp.any(xp.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ArgumentError(f"piecewise: there are {len(funclist)} functions for {len(masks)} conditions")
    row = flattened(x)

    def with_piece(function: Callable[..., Any], mask: Tensor, result: Tensor) -> Tensor:
        (places,) = xp.nonzero(mask)
        return result.at[places].set(function(row[places].copy(), *args, **kwargs))

    result = full(shape_of(row), 0, x.dtype)
    for mask, piece in zip(map(flattened, masks), funclist):
        if not callable(piece):
            result = result.at[mask].set(piece)
        elif is_traced(mask):
            result = cond(xp.any(mask), partial(with_piece, piece, mask), lambda result: result, result)
        elif xp.any(mask):
            result = with_piece(piece, mask, result)
    return reshape(result, shape_of(x))


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    """`func1d` of each vector along `axis`, whose place the axes of its result take.

    Uncompiled, it is called for each vector and may branch on the values. Otherwise it is mapped, as by `vmap`.
    """
    x = tensor(arr)
    axis = one_axis(axis, x, "apply_along_axis")
    x = move_axis(x, axis, x.ndim - 1)
    *others, length = shape_of(x)
    rows = reshape(x, (sizes.product(others), length))

    def of_row(row: Tensor) -> Tensor:
        return tensor(func1d(row.copy(), *args, **kwargs))

    is_looped = state.trace is None and is_concrete(rows) and len(rows) > 0
    results = xp.stack(map(of_row, rows)) if is_looped else vmap(of_row)(rows)
    results, added = reshape(results, (*others, *shape_of(results)[1:])), results.ndim - 1
    return tensor(xp.moveaxis(results, range(-added, 0), range(axis, axis + added)))


def apply_over_axes(func: Callable[[Tensor, int], Any], x: Any, /, axes: Any) -> Tensor:
    """`func(x, axis)` for each of `axes` in turn. An axis that it removes is put back, with length 1."""
    x = tensor(x)
    for axis in [one_axis(axis, x, "apply_over_axes") for axis in several(axes)]:
        result = tensor(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ShapeError(f"apply_over_axes: the function made {type_of(result)} of {type_of(x)}")
        x = result if result.ndim == x.ndim else insert_axes(result, [axis])
    return x
