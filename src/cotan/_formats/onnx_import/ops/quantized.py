"""Quantising to whole bytes or more, and products of such integers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, elementwise, reduce
from cotan._formats.importing.broadcasting import aligned_with
from cotan._formats.importing.folded import constant_value
from cotan._formats.importing.shapes import axis_of, reshape_to
from cotan._formats.onnx_import.files import dtype_of
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.layers import matmul
from cotan._formats.onnx_import.ops.reductions import widened
from cotan._formats.onnx_import.ops.windows import convolve
from cotan._formats.onnx_import.straight_through import Levels, as_floats, with_derivative_of
from cotan._ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType
from cotan._ops.checks import require_size
from cotan._ops.creation import constant, iota
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, insert_axes


def _spread(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or zero point for the whole of `x`, along an axis, or for blocks of it, ready to broadcast."""
    if all(size == 1 for size in shape_of(parameter)) or not -x.ndim <= axis < x.ndim:
        return reshape_to(parameter, ())
    axis = axis_of(axis, x.ndim)
    length = shape_of(x)[axis]
    if block:
        require_size(shape_of(parameter)[axis] * block - length, "there are too few scales for the blocks")
        parameter = Gather(axis)(parameter, iota(length) // block)
    elif parameter.ndim == 1:
        parameter = insert_axes(parameter, range(1, x.ndim - axis))
    return aligned_with(parameter, shape_of(x), "a scale or zero point")


def _centred(x: Tensor, zero: Tensor | None, axis: int, block: int = 0) -> Tensor:
    y = cast(x, INT32) if zero is None else cast(x, INT32) - cast(_spread(zero, x, axis, block), INT32)
    return Levels(y, x.unrounded) if isinstance(x, Levels) else y


def _centred_bytes(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """`_centred`, in a form that shows the compiler that 16 bits hold the result."""
    y = _centred(x, zero, axis)
    if zero is None or max(x.dtype.itemsize, zero.dtype.itemsize) > 1:
        return y
    narrow = cast(cast(y, np.dtype("int16")), INT32)
    return Levels(narrow, x.unrounded) if isinstance(x, Levels) else narrow


def _recoded(x: Tensor, zero: Tensor | None, axis: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """Bytes as levels of `dtype` and their zero point, both in int32. They differ by as much as they did."""
    shift = int(np.iinfo(dtype).min) - int(np.iinfo(x.dtype).min)
    zero = constant(0, INT32) if zero is None else cast(_spread(zero, x, axis), INT32)
    return cast(cast(cast(x, INT32) + shift, dtype) if shift else x, INT32), zero + shift


def _is_zero(x: Tensor) -> bool:
    return (array := constant_value(x)) is not None and not array.any()


def _product_of_bytes(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """The product of centred matrices from that of unsigned by signed bytes, which processors have instructions for.

    `sum((a - u) * (b - v))` is `sum(a * b) - u * sum(b - v) - v * sum(a)`, also where int32 wraps.
    """
    has_offset = b.dtype != INT8 or not (b_zero is None or _is_zero(b_zero))
    (a, u), (b, v) = _recoded(a, a_zero, -2, UINT8), _recoded(b, b_zero, -1, INT8)
    columns = reduce("add", b - v if has_offset else b, [b.ndim - 2], True)
    y = elementwise("subtract", matmul(a, b), elementwise("multiply", u, columns))
    if has_offset:
        y = elementwise("subtract", y, elementwise("multiply", v, reduce("add", a, [a.ndim - 1], True)))
    return y


def _saturated(scaled: Tensor, zero: Tensor | int, dtype: DType, unrounded: Tensor | None = None) -> Levels:
    """The levels. Their gradient is that of `unrounded`, by default `scaled` where it is in range and else 0."""
    limits, rounded = np.iinfo(dtype), xp.round(widened(scaled)) + zero
    if unrounded is None:
        unrounded = xp.where((rounded >= limits.min) & (rounded <= limits.max), scaled, 0)
    return Levels(cast(xp.clip(rounded, limits.min, limits.max), dtype), cast(unrounded, FLOAT32))


def _as_product(y: Tensor, product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """`y`, which is the bilinear `product` of int32 tensors. That is taken in floats only for a derivative."""
    varied = [as_floats(x) for x in (a, b) if isinstance(x, Levels)]

    def in_floats(*varied: Tensor) -> Tensor:
        rest = iter(varied)
        return product(*(next(rest) if isinstance(x, Levels) else cast(x, FLOAT32) for x in (a, b)))

    return Levels(y, with_derivative_of(cast(y, FLOAT32), in_floats, *varied)) if varied else y


@OPS.op("QuantizeLinear", settings=(1,))
def quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    place = node.get("axis", 1), node.get("block_size", 0)
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    scaled = as_floats(x, precision) / cast(_spread(scale, x, *place), precision)
    if zero is None:
        return _saturated(scaled, 0, node.get("output_dtype") or UINT8)
    return _saturated(scaled, _spread(zero, x, *place), zero.dtype)


@OPS.op("DequantizeLinear", settings=(1,))
def dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    place = node.get("axis", 1), node.get("block_size", 0)
    y = as_floats(_centred(x, zero, *place)) * _spread(scale, x, *place)
    return cast(y, node.get("output_dtype") or scale.dtype)


@OPS.op("DynamicQuantizeLinear")
def quantize_by_range(node: Node, x: Tensor) -> list[Tensor]:
    # A gradient through the range would be the sum of all the rounding errors, put on two elements.
    low, high = xp.min(StopGradient()(x), initial=0), xp.max(StopGradient()(x), initial=0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = cast(xp.clip(xp.round(-low / scale), 0, 255), UINT8)
    scaled = x / scale
    return [_saturated(scaled, zero, UINT8, unrounded=scaled), scale, zero]


@OPS.op("MatMulInteger")
def integer_product(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    centred = _centred_bytes(a, a_zero, -2), _centred_bytes(b, b_zero, -1)
    are_bytes = all(x.ndim > 1 and x.dtype in (INT8, UINT8) for x in (a, b))
    return _as_product(_product_of_bytes(a, b, a_zero, b_zero) if are_bytes else matmul(*centred), matmul, *centred)


@OPS.op("ConvInteger")
def integer_convolution(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    centred = _centred_bytes(x, x_zero, 1), _centred_bytes(w, w_zero, 0)
    return _as_product(convolve(node, *centred), partial(convolve, node), *centred)


@OPS.op("QLinearMatMul", settings=(1, 4, 6))
def quantized_product(node: Node, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    y = integer_product(node, a, b, a_zero, b_zero)
    factor = widened(_spread(a_scale, y, -2)) * widened(_spread(b_scale, y, -1)) / widened(_spread(scale, y, -2))
    return _saturated(as_floats(y, FLOAT64) * factor, _spread(zero, y, -2), zero.dtype)


@OPS.op("QLinearConv", settings=(1, 4, 6))
def quantized_convolution(node: Node, *operands: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = operands[:8]
    bias = operands[8] if len(operands) > 8 else None
    y = integer_convolution(node, x, w, x_zero, w_zero)
    if bias is not None:
        twin = as_floats(y) + _spread(as_floats(bias), y, 1)
        y = Levels(y + _spread(bias, y, 1), twin)
    factor = _spread(x_scale, y, 1) * _spread(w_scale, y, 1) / _spread(scale, y, 1)
    return _saturated(as_floats(y) * factor, _spread(zero, y, 1), zero.dtype)
