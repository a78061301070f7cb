"""What the patterns of several layers share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Producer
from cotan._ir import sizes
from cotan._ir.sizes import Shape
from cotan._ops.reduction import Reduce

LOWEST = np.finfo(np.float32).min
LAYER_OPSET = 23  # which has Attention and RMSNormalization


def kept_shape(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape_of(x)))


class Mean(NamedTuple):
    x: Tensor
    axes: tuple[int, ...]
    shape: Shape  # of the result, which may keep those axes


def as_mean(history: History, last: Producer) -> Mean | None:
    """If the op is `sum(x, axes) / count`."""
    if not (pair := last.operands_of("divide")) or pair[1].ndim:
        return None
    op, operands = history.producer(history.before_reshapes(pair[0]))
    if not isinstance(op, Reduce) or op.combiner != "add":
        return None
    count = sizes.product(shape_of(operands[0])[axis] for axis in op.axes)
    return Mean(operands[0], op.axes, shape_of(pair[0])) if history.number(pair[1]) == count else None
