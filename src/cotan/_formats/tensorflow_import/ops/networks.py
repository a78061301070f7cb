"""Products, normalisation and losses."""

from cotan._array.products import matmul
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.broadcasting import broadcast, broadcast_batches
from cotan._formats.importing.products import broadcast_einsum
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.ops.algebra import adjoint
from cotan._formats.tensorflow_import.table import OPS, bounded, with_equal_sizes
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32
from cotan._ir.errors import ShapeError
from cotan._nn import normalization, probabilities
from cotan._ops import functions
from cotan._ops.checks import conform
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast
from cotan._ops.movement import full, insert_axes, move_axis
from cotan._ops.reduction import reduce
from cotan._ops.sliding import slide


def channel_axis(node: Node, x: Tensor) -> int:
    return 1 if node.attributes.get("data_format", "NHWC").startswith("NC") else x.ndim - 1


@OPS.op("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def product(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def oriented(x: Tensor, transposed: str, adjoined: str) -> Tensor:
        if x.ndim < 2:
            raise ShapeError(f"{type_of(x)} is not a matrix")
        x = cast(x, node.attributes.get("Tout", x.dtype))
        if node.attributes.get(adjoined, False):
            return adjoint(x)
        return move_axis(x, x.ndim - 1, x.ndim - 2) if node.attributes.get(transposed, False) else x

    a, b = broadcast_batches(oriented(a, "transpose_a", "adj_x"), oriented(b, "transpose_b", "adj_y"), node.op)
    return matmul(with_equal_sizes(a, shape_of(a)[:-1] + shape_of(b)[-2:-1]), b)


@OPS.op("Einsum")
def sum_of_products(node: Node, *operands: Tensor) -> Tensor:
    return broadcast_einsum(node.attribute("equation"), operands)


@OPS.op("BiasAdd", "BiasAddV1")
def add_bias(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    axis = channel_axis(node, x)
    x = conform(x, (*shape_of(x)[:axis], *shape_of(bias), *shape_of(x)[axis + 1 :]), node.op)
    return x + insert_axes(bias, range(1, x.ndim - axis))


@OPS.op("BiasAddGrad")
def sum_per_channel(node: Node, x: Tensor) -> Tensor:
    return reduce("add", x, set(range(x.ndim)) - {channel_axis(node, x)})


@OPS.op("Softmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    return probabilities.softmax(x)


@OPS.op("LogSoftmax")
def log_softmax(node: Node, x: Tensor) -> Tensor:
    return probabilities.log_softmax(x)


@OPS.op("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Node, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The loss of each row, and its gradient in the logits."""
    if node.op.startswith("Sparse"):
        classes = shape_of(logits)[-1]
        labels = cast(insert_axes(bounded(node, labels, classes), [1]) == iota(classes), logits.dtype)
    logits, labels = broadcast([logits, labels], node.op)
    losses = -reduce("add", functions.masked_multiply(labels, probabilities.log_softmax(logits)), [1])
    return [losses, probabilities.softmax(logits) - labels]


@OPS.op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", settings=(3, 4))
def batch_norm(node: Node, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    axis, epsilon = channel_axis(node, x), node.attributes.get("epsilon", 1e-4)
    running = [mean, variance]
    if node.attributes.get("is_training", True):
        mean, variance = normalization.batch_statistics(x, axis)
        count = sizes.product(size for other, size in enumerate(shape_of(x)) if other != axis)
        correction = cast(size_value(count), mean.dtype) / cast(size_value(sizes.maximum(count - 1, 1)), mean.dtype)
        new, share = [mean, variance * correction], node.attributes.get("exponential_avg_factor", 1.0)
        running = new if share == 1 else [(1 - share) * old + share * now for old, now in zip(running, new)]
    y = normalization.batch_norm(x, scale, offset, mean, variance, axis, epsilon)
    return [cast(y, x.dtype), *running, mean, variance, full((), 0, FLOAT32)]


@OPS.op("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    radius, given = node.attributes.get("depth_radius", 5), node.attributes
    squares = slide(shape_of(x)[-1:], 2 * radius + 1, 1, radius, 1, node.op).view(x * x)
    total = given.get("bias", 1.0) + given.get("alpha", 1.0) * reduce("add", squares, [x.ndim])
    return x * total ** -given.get("beta", 0.5)
