"""Quantising to whole bytes or more, and products of such integers."""

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.shapes import axis_of
from cotan._formats.onnx_import.files import dtype_of
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.layers import matmul
from cotan._formats.onnx_import.ops.reductions import widened
from cotan._formats.onnx_import.ops.windows import convolve
from cotan._ir.dtypes import FLOAT32, FLOAT64, INT32, UINT8, DType
from cotan._ops.checks import conform, require_size
from cotan._ops.creation import iota
from cotan._ops.indexing import Gather
from cotan._ops.movement import insert_axes, reshape


def _spread(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or zero point for the whole of `x`, along an axis, or for blocks of it, ready to broadcast."""
    if all(size == 1 for size in shape_of(parameter)):
        return reshape(parameter, ())
    axis = axis_of(axis, x.ndim)
    length = shape_of(x)[axis]
    if block:
        require_size(shape_of(parameter)[axis] * block - length, "there are too few scales for the blocks")
        return Gather(axis)(parameter, iota(length) // block)
    if parameter.ndim > 1:
        return parameter
    return insert_axes(conform(parameter, (length,), "a scale or zero point"), range(1, x.ndim - axis))


def _centred(x: Tensor, zero: Tensor | None, axis: int, block: int = 0) -> Tensor:
    return cast(x, INT32) if zero is None else cast(x, INT32) - cast(_spread(zero, x, axis, block), INT32)


def _saturated(scaled: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    limits = np.iinfo(dtype)
    return cast(xp.clip(xp.round(widened(scaled)) + zero, limits.min, limits.max), dtype)


@OPS.op("QuantizeLinear", settings=(1,))
def quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    place = node.get("axis", 1), node.get("block_size", 0)
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    scaled = cast(x, precision) / cast(_spread(scale, x, *place), precision)
    if zero is None:
        return _saturated(scaled, 0, node.get("output_dtype") or UINT8)
    return _saturated(scaled, _spread(zero, x, *place), zero.dtype)


@OPS.op("DequantizeLinear", settings=(1,))
def dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    place = node.get("axis", 1), node.get("block_size", 0)
    y = cast(_centred(x, zero, *place), FLOAT32) * _spread(scale, x, *place)
    return cast(y, node.get("output_dtype") or scale.dtype)


@OPS.op("DynamicQuantizeLinear")
def quantize_by_range(node: Node, x: Tensor) -> list[Tensor]:
    low, high = xp.min(x, initial=0), xp.max(x, initial=0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, UINT8)
    return [_saturated(x / scale, zero, UINT8), scale, zero]


@OPS.op("MatMulInteger")
def integer_product(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@OPS.op("ConvInteger")
def integer_convolution(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return convolve(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0))


@OPS.op("QLinearMatMul", settings=(1, 4, 6))
def quantized_product(node: Node, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    y = integer_product(node, a, b, a_zero, b_zero)
    factor = widened(_spread(a_scale, y, -2)) * widened(_spread(b_scale, y, -1)) / widened(_spread(scale, y, -2))
    return _saturated(cast(y, FLOAT64) * factor, _spread(zero, y, -2), zero.dtype)


@OPS.op("QLinearConv", settings=(1, 4, 6))
def quantized_convolution(node: Node, *operands: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    y = convolve(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias)
    factor = _spread(x_scale, y, 1) * _spread(w_scale, y, 1) / _spread(scale, y, 1)
    return _saturated(cast(y, FLOAT32) * factor, _spread(zero, y, 1), zero.dtype)
