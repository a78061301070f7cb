"""Attention, with its masks as terms of a sum."""

import math

import numpy as np

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.onnx_export.history import History, Made
from cotan._formats.onnx_export.layers.shared import LAYER_OPSET, LOWEST
from cotan._formats.onnx_export.operators import onnx, pointwise
from cotan._formats.onnx_export.rules import as_matrices
from cotan._ir.dtypes import INT32
from cotan._ops.checks import broadcast_shapes
from cotan._ops.contraction import Contract
from cotan._ops.elementwise import cast, where
from cotan._ops.movement import broadcast_to, reshape, transpose
from cotan._ops.reduction import reduce
from cotan._ops.softmax import Softmax


def attention(past: History, made: Made, opset: int) -> Tensor | None:
    """`softmax(products with masks) @ v`. The rows that see no key are found from the masks, which are small."""
    mixing, operands = made
    if not isinstance(mixing, Contract) or mixing.summed != mixing.left[-1:] or not _keeps_order(mixing):
        return None
    weights, values = operands
    softmax, scores = past.made(past.unshaped(weights))
    if not isinstance(softmax, Softmax) or softmax.axes != (scores[0].ndim - 1,):
        return None
    shape = shape_of(scores[0])
    if shape[-1] != shape_of(weights)[-1] or (found := _unmasked(past, scores[0])) is None:
        return None
    products, bias = found
    if bias is not None:
        bias = broadcast_to(bias, broadcast_shapes([shape_of(bias), (1,) * (len(shape) - 1) + shape[-1:]], "mask"))
    mixed = _one_attention(past, mixing, products, bias, weights, values) if opset >= LAYER_OPSET else None
    if mixed is None:
        masked = products if bias is None else products + bias
        mixed = mixing(reshape(pointwise("Softmax", masked, axis=-1), shape_of(weights)), values)
    if bias is None:
        return mixed
    blind = reduce("add", cast(bias != -math.inf, INT32), [bias.ndim - 1], keepdims=True) == 0
    if shape != shape_of(weights):
        blind = reshape(broadcast_to(blind, (*shape[:-1], 1)), (*shape_of(weights)[:-1], 1))
    return where(blind, 0, mixed)


def _unmasked(past: History, scores: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """The products of queries and keys, and the masks as one term to add to them."""
    if isinstance(past.made(_unscaled(past, scores)[0])[0], Contract):
        return scores, None

    def inside(y: Tensor) -> tuple[Tensor, Tensor | None] | None:
        return _unmasked(past, y) if shape_of(y) == shape_of(scores) else None

    choice = past.of(scores, "where")
    if choice and not choice[2].ndim and past.number(choice[2]) == -math.inf and (found := inside(choice[1])):
        # Selected and not added, as an earlier term may be NaN or infinite where it is hidden.
        return found[0], where(choice[0], 0 if found[1] is None else found[1], choice[2])
    for y, term in past.either_way(past.made(scores), "add"):
        if found := inside(y):
            return found[0], term if found[1] is None else found[1] + term
    return None


def _unscaled(past: History, y: Tensor) -> tuple[Tensor, Made]:
    """`y` from before it was reshaped, and multiplied or divided by a scalar, and that last op if there is one."""
    made = past.made(y := past.unshaped(y))
    pair = past.operands(made, "multiply") or past.operands(made, "divide")
    return (past.unshaped(pair[0]), made) if pair and not pair[1].ndim else (y, (None, ()))


def _one_attention(
    past: History, mixing: Contract, products: Tensor, bias: Tensor | None, weights: Tensor, values: Tensor
) -> Tensor | None:
    plain, (scaling, scaled) = _unscaled(past, products)
    scoring, operands = past.made(plain)
    (q, k), v = as_matrices(scoring, *operands), as_matrices(mixing, weights, values)[1]
    *outer, queries, keys = shape = shape_of(weights)
    if not _keeps_order(scoring) or len(outer) != 2 or {q.ndim, v.ndim} != {4} or shape_of(plain) != shape:
        return None
    q = q if scaling is None else scaling(q, scaled[1])
    masks = []
    if bias is not None:
        # ONNX Runtime takes the lowest number for -inf, but a row of nothing else has even weights.
        bias = where(bias == LOWEST, np.nextafter(LOWEST, 0), bias)
        bias = bias if shape_of(products) == shape else reshape(broadcast_to(bias, shape_of(products)), shape)
        masks = [broadcast_to(bias, (*shape_of(bias)[:2], queries, keys))]
    result = mixing.infer(type_of(weights), type_of(values)).shape
    return onnx("Attention", result, q, transpose(k, (0, 1, 3, 2)), v, *masks, scale=1.0)


def _keeps_order(op: Contract) -> bool:
    """Is it a stack of products of matrices, whose result has the axes of the left one and then a column?"""
    rows = [label for label in op.left if label not in op.right]
    return len(op.summed) == 1 == len(rows) and op.result[:-1] == op.left[:-1] and rows[0] == op.left[-2]
