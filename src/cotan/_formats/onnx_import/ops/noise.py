"""The random ops. Each draws from a key of its own, which comes from the key of the call."""

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.folded import constant_value
from cotan._formats.importing.specialising import maybe_known
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._ir.dtypes import BOOL, FLOAT32, arithmetic_dtype
from cotan._ir.errors import ShapeError
from cotan._ops.checks import Assert
from cotan._ops.creation import constant
from cotan._ops.elementwise import where
from cotan._ops.movement import full, insert_axes, reshape
from cotan._random import samplers


def _key(node: Node, is_needed: Tensor | bool = True) -> Tensor:
    assert node.noise is not None
    message = f"model: the {node.op} node {node.name!r} draws random numbers, but the call has no key"
    check = Assert("value", message.replace("{}", "{ }"), "call model(feeds, key=ct.random.key(0))")
    return check(node.noise.key, where(is_needed, node.noise.is_given, True))


@OPS.op("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", folds=False)
def draw(node: Node, like: Tensor | None = None) -> Tensor:
    shape = node["shape"] if like is None else shape_of(like)
    dtype = node.get("dtype") or (FLOAT32 if like is None else like.dtype)
    if "Uniform" in node.op:
        return samplers.uniform(_key(node), shape, dtype, node["low"], node["high"])
    return cast(node["mean"] + node["scale"] * samplers.normal(_key(node), shape, arithmetic_dtype(dtype)), dtype)


@OPS.op("Bernoulli", folds=False)
def flip_coins(node: Node, chances: Tensor) -> Tensor:
    return cast(samplers.bernoulli(_key(node), chances), node.get("dtype") or chances.dtype)


@OPS.op("Multinomial", folds=False)
def draw_classes(node: Node, logits: Tensor) -> Tensor:
    if logits.ndim != 2:
        raise ShapeError(f"takes [batch, classes], not {logits.ndim} axes")
    shape = shape_of(logits)[0], node["sample_size"]
    return cast(samplers.categorical(_key(node), insert_axes(logits, [1]), shape=shape), node["dtype"])


@OPS.op("Dropout", settings=(1,), folds=False)
def dropout(node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Tensor]:
    mask_dtype = BOOL if node.opset >= 10 else x.dtype
    rate = constant(node.get("ratio", 0.5), FLOAT32) if ratio is None else reshape(ratio, ())
    is_off = training is not None and (mode := maybe_known(training)) is not None and not mode.item()
    if node.noise is None or is_off or (ratio is not None and np.all(constant_value(ratio) == 0)):
        return [x, full(shape_of(x), 1, mask_dtype)]
    rate = cast(rate if training is None else where(reshape(training, ()), rate, 0), arithmetic_dtype(x.dtype))
    kept = samplers.bernoulli(_key(node, rate != 0), 1 - rate, shape_of(x))
    return [cast(where(kept, x / (1 - rate), 0), x.dtype), cast(kept, mask_dtype)]
