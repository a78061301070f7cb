"""Matrix products, softmax and normalisations."""

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, elementwise, reduce, root
from cotan._formats.importing.broadcasting import broadcast_batches, broadcast_to
from cotan._formats.importing.products import broadcast_einsum
from cotan._formats.importing.shapes import axis_of, reshape_to
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.reductions import widened
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32
from cotan._linalg import systems
from cotan._nn import normalization, probabilities
from cotan._ops.checks import conform
from cotan._ops.movement import insert_axes, reshape
from cotan._ops.sliding import slide


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return xp.matmul(*broadcast_batches(a, b))


@OPS.op("MatMul")
def product(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@OPS.op("Gemm")
def general_product(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    y = matmul(a.mT if node["transA"] and a.ndim > 1 else a, b.mT if node["transB"] else b)
    y = y if node["alpha"] == 1 else y * node["alpha"]
    if c is not None and node["beta"] != 0:
        y = y + broadcast_to(c if node["beta"] == 1 else c * node["beta"], shape_of(y), "the bias")
    return cast(y, a.dtype)


@OPS.op("Einsum")
def einsum(node: Node, *operands: Tensor) -> Tensor:
    return cast(broadcast_einsum(node["equation"], operands), operands[0].dtype)


@OPS.op("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return cast(systems.det(widened(x)), x.dtype)


@OPS.op("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    axis, shape = axis_of(node["axis"], x.ndim), shape_of(x)
    axes = (axis,) if node.opset >= 13 else tuple(range(axis, x.ndim))  # older opsets flatten from the axis on
    if node.op != "Hardmax":
        return (probabilities.softmax if node.op == "Softmax" else probabilities.log_softmax)(x, axes)
    rows = reshape(x, (*shape[:axis], sizes.product(shape[a] for a in axes), *shape[axes[-1] + 1 :]))
    return reshape(xp.one_hot(xp.argmax(rows, axis), rows.shape[axis], axis, dtype=x.dtype), shape)


def per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    """A parameter for axis 1 of `x`, or for its axes from 1 on, ready to broadcast."""
    parameter = conform(parameter, shape_of(x)[1 : 1 + parameter.ndim], "a parameter per channel")
    return insert_axes(cast(parameter, x.dtype), range(parameter.ndim, x.ndim - 1))


@OPS.op("BatchNormalization", settings=(3, 4))
def batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    wide, running = widened(x) if x.ndim > 1 else insert_axes(widened(x), [1]), []
    if node.get("training_mode") or (node.opset < 14 and any(node.proto.output[1:])):
        others, keep = tuple(axis for axis in range(wide.ndim) if axis != 1), node["momentum"]
        batch = xp.mean(wide, others), xp.var(wide, others)
        running = [cast(old * keep + new * (1 - keep), old.dtype) for old, new in zip((mean, variance), batch)]
        mean, variance = batch
    # The factor and the shift depend on weights alone, so they are worked out once.
    factor = widened(scale) / xp.sqrt(widened(variance) + node["epsilon"])
    y = wide * per_channel(factor, wide) + per_channel(bias - mean * factor, wide)
    return [reshape(cast(y, x.dtype), shape_of(x)), *running]


@OPS.op("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    normal = normalization.layer_norm(widened(x), axis=tuple(range(2, x.ndim)), eps=node["epsilon"])
    return cast(normal * per_channel(scale, normal) + per_channel(bias, normal), x.dtype)


@OPS.op("GroupNormalization")
def group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    (batch, channels, *rest), groups = shape_of(x), node["num_groups"]
    grouped = reshape_to(widened(x), (batch, groups, channels // groups, *rest))
    normal = normalization.layer_norm(grouped, axis=tuple(range(2, grouped.ndim)), eps=node["epsilon"])
    if node.opset >= 21:  # before that, the scale and the bias were per group
        normal = reshape(normal, shape_of(x))
    return reshape(cast(normal * per_channel(scale, normal) + per_channel(bias, normal), x.dtype), shape_of(x))


@OPS.op("LayerNormalization")
def layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    axes, wide = tuple(range(axis_of(node["axis"], x.ndim), x.ndim)), widened(x)
    y = elementwise("multiply", cast(normalization.layer_norm(wide, axis=axes, eps=node["epsilon"]), x.dtype), scale)
    y = y if bias is None else elementwise("add", y, bias)
    if len(node.outputs) == 1:
        return [y]
    statistics = xp.mean(wide, axes, keepdims=True), 1 / xp.sqrt(xp.var(wide, axes, keepdims=True) + node["epsilon"])
    return [y, *(cast(part, FLOAT32) for part in statistics)]


@OPS.op("LpNormalization")
def lp_normalize(node: Node, x: Tensor) -> Tensor:
    norm = root(reduce("add", abs(widened(x)) ** node["p"], [axis_of(node["axis"], x.ndim)], True), node["p"])
    return cast(xp.where(norm == 0, 0, x / xp.where(norm == 0, 1, norm)), x.dtype)


@OPS.op("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    size, squares = node["size"], xp.moveaxis(widened(x) ** 2, 1, -1)
    windows = slide(shape_of(squares)[-1:], size, 1, [((size - 1) // 2, size // 2)], 1, "LRN").view(squares)
    total = xp.moveaxis(reduce("add", windows, [x.ndim]), -1, 1)
    return cast(x / (node["bias"] + node["alpha"] / size * total) ** node["beta"], x.dtype)
