"""What the patterns of several layers share."""

from collections.abc import Sequence

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Made
from cotan._ir import sizes
from cotan._ir.sizes import Shape
from cotan._ops.reduction import Reduce

LOWEST = np.finfo(np.float32).min
LAYER_OPSET = 23  # which has Attention and RMSNormalization


def kept_shape(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape_of(x)))


def averaged(past: History, made: Made) -> tuple[Tensor, tuple[int, ...], Shape] | None:
    """What a sum over a count is the mean of, its axes, and its shape."""
    if not (pair := past.operands(made, "divide")) or pair[1].ndim:
        return None
    op, operands = past.made(past.unshaped(pair[0]))
    if not isinstance(op, Reduce) or op.combiner != "add":
        return None
    count = sizes.product(shape_of(operands[0])[axis] for axis in op.axes)
    return (operands[0], op.axes, shape_of(pair[0])) if past.number(pair[1]) == count else None
