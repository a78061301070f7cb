"""Views of windows, the pools over them, and other means."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Producer
from cotan._formats.onnx_export.layers.shared import LOWEST, as_mean, kept_shape
from cotan._formats.onnx_export.operators import onnx, vector
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ops.creation import Constant
from cotan._ops.elementwise import cast, where
from cotan._ops.movement import Pad, Slice, reshape, slice_axis
from cotan._ops.reduction import Reduce, reduce
from cotan._ops.windows import Affine, WindowMaximum, window_steps
from cotan._transforms.control.branch import run_branch


class _Windows(NamedTuple):
    """A pool's view of `[batch, channels, ...]`, which is already padded."""

    view: Affine
    x: Tensor
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


def sliced_view(history: History, last: Producer) -> Tensor | None:
    """A slice of a view of windows as one view: `windows(x)[::100]` gathers only every hundredth window."""
    part, operands = last
    if not isinstance(part, Slice) or not isinstance((inner := history.producer(operands[0])).op, Affine):
        return None
    view, (x,) = inner
    starts = [start + sum(map(operator.mul, row, part.starts)) for start, row in zip(view.starts, view.steps)]
    steps = [tuple(map(operator.mul, row, part.steps)) for row in view.steps]
    return Affine(tuple(starts), tuple(steps), part.shape)(x)


def mean_of(history: History, last: Producer) -> Tensor | None:
    if (mean := as_mean(history, last)) is None:
        return None
    x, axes, shape = mean
    if (windows := _windows(history, x)) and axes == tuple(range(windows.x.ndim, x.ndim)):
        return None if (pooled := _average_pool(history, windows)) is None else reshape(pooled, shape)
    if not all(sizes.nonnegative(shape_of(x)[axis] - 1) for axis in axes):  # runtimes give 0 for no elements
        return None
    return reshape(onnx("ReduceMean", kept_shape(x, axes), x, vector(axes)), shape)


def pool(history: History, last: Producer) -> Tensor | None:
    op, operands = last
    if not isinstance(op, (WindowMaximum, Reduce)) or (windows := _windows(history, operands[0])) is None:
        return None
    if op == WindowMaximum(len(windows.window)):
        return _max_pool(history, windows)
    is_sum = op == Reduce("add", tuple(range(windows.x.ndim, operands[0].ndim)))
    pooled = _average_pool(history, windows) if is_sum else None
    return None if pooled is None else pooled * math.prod(windows.window)


def _windows(history: History, y: Tensor) -> _Windows | None:
    view, operands = history.producer(y)
    if not isinstance(view, Affine) or not 3 <= (x := operands[0]).ndim <= 5 or y.ndim != 2 * x.ndim - 2:
        return None
    strides = tuple(view.steps[axis][axis] for axis in range(2, x.ndim))
    dilations = tuple(view.steps[axis][x.ndim + axis - 2] for axis in range(2, x.ndim))
    is_pool = view.steps == window_steps(x.ndim, strides, dilations) and min(strides + dilations) > 0
    is_whole = set(view.starts) == {0} and view.shape[:2] == shape_of(x)[:2]
    if is_pool and is_whole and sizes.is_static(window := view.shape[x.ndim :]):
        return _Windows(view, x, sizes.as_ints(window), strides, dilations)
    return None


def _unpadded(history: History, padded: Tensor, window: Sequence[int]) -> tuple[Tensor, tuple[int, ...]] | None:
    """The tensor before zeros were put around it, and the `pads`, if a pool can take them."""
    op, operands = history.producer(padded)
    if not isinstance(op, Pad) or set(op.steps) != {1} or op.shape[:2] != shape_of(operands[0])[:2]:
        return None
    above = [total - start - length for total, start, length in zip(op.shape, op.starts, shape_of(operands[0]))]
    pads = (*op.starts[2:], *above[2:])
    fits = all(isinstance(pad, int) and 0 <= pad < size for pad, size in zip(pads, [*window, *window]))
    return (operands[0], sizes.as_ints(pads)) if fits else None


def _average_pool(history: History, windows: _Windows) -> Tensor | None:
    if set(windows.dilations) != {1}:
        return None
    x, pads = _unpadded(history, windows.x, windows.window) or (windows.x, ())
    return _pooled("AveragePool", windows, x, pads, count_include_pad=1)


def _max_pool(history: History, windows: _Windows) -> Tensor:
    """Runtimes pass over a NaN, and take -inf for the lowest number, so such data go the long way."""
    x, pads = windows.x, tuple[int, ...]()
    choice = history.operands_of(x, "where")
    is_masked = bool(choice) and history.number(choice[2]) == -math.inf and shape_of(choice[1]) == shape_of(x)
    if is_masked and set(windows.dilations) == {1} and (found := _unpadded(history, choice[1], windows.window)):
        x, pads = found if _marks_inside(history, choice[0], *found) else (x, pads)
    pooled = _pooled("MaxPool", windows, x, pads, dilations=windows.dilations)
    data = choice[1] if is_masked and not pads else x
    total = reduce("add", onnx("GlobalAveragePool", kept_shape(data, range(2, x.ndim)), data))
    is_plain = total - total == 0
    if data is not x:  # a window may be all padding
        is_plain = is_plain & (onnx("ReduceMin", (), pooled, keepdims=0) > LOWEST)

    def exactly() -> list[Tensor]:
        padded = where(choice[0], history.producer(choice[1]).op(x), -math.inf) if pads else x
        return [reduce("maximum", windows.view(padded), range(x.ndim, len(windows.view.shape)))]

    return run_branch(cast(is_plain, INT64), [exactly, lambda: [pooled]])[0]


def _marks_inside(history: History, mask: Tensor, x: Tensor, pads: tuple[int, ...]) -> bool:
    """Is `mask` true at the elements of `x`, and false at its padding?"""
    (op, operands), lengths = history.producer(mask), shape_of(x)[2:]
    below, above = pads[: len(lengths)], pads[len(lengths) :]
    if isinstance(op, Constant) and sizes.is_static(lengths):
        return np.array_equal(op.value.array, np.pad(np.ones(sizes.as_ints(lengths), bool), [*zip(below, above)]))
    padding = Pad(below, (1,) * len(lengths), tuple(a + n + b for a, n, b in zip(below, lengths, above)))
    return op == padding and shape_of(operands[0]) == lengths and history.number(operands[0]) is True


def _pooled(op_type: str, windows: _Windows, x: Tensor, pads: tuple[int, ...], **settings: Any) -> Tensor:
    view, padded, window, strides, dilations = windows
    found = [(n - d * (k - 1) - 1) // s + 1 for n, d, k, s in zip(shape_of(padded)[2:], dilations, window, strides)]
    settings |= {"kernel_shape": window, "strides": strides, "pads": pads or (0,) * (2 * len(window))}
    y = onnx(op_type, (*shape_of(x)[:2], *found), x, **settings)
    for axis in range(2, x.ndim):
        y = slice_axis(y, axis, 0, view.shape[axis])
    return y
