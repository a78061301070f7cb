"""Attention, with its masks as terms of a sum, which runtimes take far quicker than a `Where` over all the scores."""

import math
from typing import NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.onnx_export.history import History, Producer
from cotan._formats.onnx_export.layers.shared import LAYER_OPSET, LOWEST
from cotan._formats.onnx_export.operators import onnx, pointwise
from cotan._formats.onnx_export.rules import as_matrices, softmax
from cotan._ir.dtypes import INT32, INT64
from cotan._ops.checks import broadcast_shapes
from cotan._ops.contraction import Contract
from cotan._ops.elementwise import cast, where
from cotan._ops.movement import broadcast_to, reshape, transpose
from cotan._ops.reduction import reduce
from cotan._ops.softmax import Softmax
from cotan._transforms.control.branch import run_branch


class _Scores(NamedTuple):
    """`where(visible, products, 0) + bias`. The bias has all the masks, so it is -inf where a key is not visible."""

    products: Tensor
    bias: Tensor | None = None
    visible: Tensor | None = None


def attention(history: History, last: Producer, opset: int) -> Tensor | None:
    """`softmax(products with masks) @ values`."""
    mixing, operands = last
    if not isinstance(mixing, Contract) or mixing.summed != mixing.left[-1:] or not _keeps_order(mixing):
        return None
    weights, values = operands
    normalising, scores = history.producer(history.before_reshapes(weights))
    if not isinstance(normalising, Softmax) or normalising.axes != (scores[0].ndim - 1,):
        return None
    shape = shape_of(scores[0])
    if shape[-1] != shape_of(weights)[-1] or (found := _taken_apart(history, scores[0])) is None:
        return None
    products, bias, visible = found
    if bias is not None:
        bias = broadcast_to(bias, broadcast_shapes([shape_of(bias), (1,) * (len(shape) - 1) + shape[-1:]], "mask"))
    mixed = _one_attention(history, mixing, products, bias, weights, values) if opset >= LAYER_OPSET else None
    if mixed is None:
        masked = products if bias is None else products + bias
        mixed = mixing(reshape(pointwise("Softmax", masked, axis=-1), shape_of(weights)), values)
    if bias is None:
        return mixed
    # The queries that see no key are found from the masks, which are small.
    blind = reduce("add", cast(bias != -math.inf, INT32), [bias.ndim - 1], keepdims=True) == 0
    if shape != shape_of(weights):
        blind = reshape(broadcast_to(blind, (*shape[:-1], 1)), (*shape_of(weights)[:-1], 1))
    quick = where(blind, 0, mixed)
    if visible is None:
        return quick

    def exactly() -> list[Tensor]:
        selected = where(visible, _recomputed(history, products), 0) + bias
        return [mixing(reshape(softmax(normalising, selected), shape_of(weights)), values)]

    # Adding -inf does not hide a product that is NaN or infinite. That shows as NaN in the result.
    total = reduce("add", quick)
    return run_branch(cast(total == total, INT64), [exactly, lambda: [quick]])[0]


def _taken_apart(history: History, scores: Tensor) -> _Scores | None:
    """`where(causal, q @ k + alibi, -inf)` has the products `q @ k` and the bias `where(causal, alibi, -inf)`."""
    if isinstance(history.producer(_unscaled(history, scores)[0]).op, Contract):
        return _Scores(scores)

    def inside(y: Tensor) -> _Scores | None:
        return _taken_apart(history, y) if shape_of(y) == shape_of(scores) else None

    choice = history.operands_of(scores, "where")
    if choice and not choice[2].ndim and history.number(choice[2]) == -math.inf and (found := inside(choice[1])):
        # Selected and not added, as an earlier term may be NaN or infinite where it is hidden.
        bias = where(choice[0], 0 if found.bias is None else found.bias, choice[2])
        return _Scores(found.products, bias, choice[0] if found.visible is None else found.visible & choice[0])
    for y, term in history.producer(scores).either_order("add"):
        if found := inside(y):
            return found._replace(bias=term if found.bias is None else found.bias + term)
    return None


def _unscaled(history: History, y: Tensor) -> tuple[Tensor, Producer]:
    """`y` from before it was reshaped, and multiplied or divided by a scalar, and that last op if there is one."""
    last = history.producer(y := history.before_reshapes(y))
    pair = last.operands_of("multiply") or last.operands_of("divide")
    return (history.before_reshapes(pair[0]), last) if pair and not pair[1].ndim else (y, Producer())


def _recomputed(history: History, products: Tensor) -> Tensor:
    """The products once more, for a branch. Outside it, ONNX's `Attention` does without them."""
    plain, (scaling, scaled) = _unscaled(history, products)
    scoring, operands = history.producer(plain)
    again = scoring(*operands)
    return reshape(again if scaling is None else scaling(again, scaled[1]), shape_of(products))


def _one_attention(
    history: History, mixing: Contract, products: Tensor, bias: Tensor | None, weights: Tensor, values: Tensor
) -> Tensor | None:
    """As the operator `Attention`, if the operands are `[batch, heads, time, dim]`."""
    plain, (scaling, scaled) = _unscaled(history, products)
    scoring, operands = history.producer(plain)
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
