"""Softmax, and the loss and the attention that are made of it."""

import math

from numpy.typing import ArrayLike

from cotan._array.arguments import Axes
from cotan._array.operands import mean, real_operand, sorted_axes
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import BOOL, INEXACT, INT64, arithmetic_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.checks import Assert, broadcast_shapes, conform
from cotan._ops.contraction import contract
from cotan._ops.creation import as_tensor, iota, size_value, weak
from cotan._ops.elementwise import cast, convert, result_dtype, where
from cotan._ops.functions import exp, log, masked_multiply
from cotan._ops.movement import broadcast_to, broadcasts_to, insert_axes, reshape
from cotan._ops.reduction import reduce
from cotan._ops.softmax import Softmax, below_maximum, total_weight


def softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """`exp(x)` scaled to sum to 1 over one axis or several. A row of nothing but `-inf` gives zeros."""
    x, dtype = real_operand(x, "softmax")
    return cast(Softmax(sorted_axes(axis, x, "softmax"))(x), dtype)


def log_softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    x, dtype = real_operand(x, "log_softmax")
    axes = sorted_axes(axis, x, "log_softmax")
    shifted = below_maximum(x, axes)
    return cast(shifted - log(total_weight(exp(shifted), axes)), dtype)


def cross_entropy(logits: ArrayLike, labels: ArrayLike, reduction: str = "mean") -> Tensor:
    """The negative log-likelihood of `labels` under `logits`, whose last axis holds the classes.

    Labels are class numbers, or probabilities in the shape of `logits`. `reduction` is "mean", "sum" or "none".
    """
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"cross_entropy: reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    logits, dtype = real_operand(logits, "cross_entropy")
    labels, last = as_tensor(labels), sorted_axes(-1, logits, "cross_entropy")
    shape, soft = shape_of(logits), labels.dtype in INEXACT
    if labels.ndim != (logits.ndim if soft else logits.ndim - 1):
        raise ShapeError(
            f"cross_entropy: labels {type_of(labels)} do not fit logits {type_of(logits)}",
            hint="give an integer for each row of logits, or float probabilities in the shape of logits",
        )
    labels = conform(labels, shape if soft else shape[:-1], "cross_entropy: labels")
    if soft:
        losses = -reduce("add", masked_multiply(cast(labels, logits.dtype), log_softmax(logits)), last)
    else:
        shifted = below_maximum(logits, last)
        # A comparison and a sum fuse into the pass over each row, where a gather's gradient would not.
        picked = reduce("add", where(insert_axes(_checked(labels, logits), last) == iota(shape[-1]), shifted, 0), last)
        losses = reshape(log(total_weight(exp(shifted), last)), shape[:-1]) - picked
    if reduction != "none":
        losses = reduce("add", losses) if reduction == "sum" else mean(losses, range(losses.ndim), keepdims=False)
    return cast(losses, dtype)


def _checked(labels: Tensor, logits: Tensor) -> Tensor:
    labels, classes = cast(labels, INT64), size_value(shape_of(logits)[-1])
    low, high = reduce("minimum", labels), reduce("maximum", labels)
    check = Assert("index", "cross_entropy: the label {} is out of range for {} classes")
    return check(labels, (low >= 0) & (high < classes), where(low < 0, low, high), classes)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: ArrayLike | None = None,
) -> Tensor:
    """Scaled dot-product attention on `[..., time, dim]`, whose leading axes broadcast.

    A boolean `mask` is true where a query may look, and a float one is added to the scores. With `causal`, query `i`
    sees keys up to `i`. A query that sees no key gives zeros. `scale` is `1 / sqrt(dim)` unless given.
    """
    q, k, v = map(as_tensor, (q, k, v))
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ShapeError(f"attention: {type_of(q)}, {type_of(k)} and {type_of(v)} each need a time and a dim axis")
    dtype = result_dtype(q, k, v, 1.0)
    outer = broadcast_shapes([shape_of(x)[:-2] for x in (q, k, v)], "attention")
    q, k, v = (broadcast_to(convert(x, arithmetic_dtype(dtype)), outer + shape_of(x)[-2:]) for x in (q, k, v))
    heads, dim = range(len(outer)), shape_of(q)[-1]
    if scale is None:
        scale = max(dim, 1) ** -0.5 if isinstance(dim, int) else weak(size_value(dim)) ** -0.5
    q = cast(q * scale, q.dtype)
    scores = contract(q, [*heads, *"id"], k, [*heads, *"jd"], [*heads, *"ij"], "attention: q and k")
    if mask is not None:
        mask = broadcasts_to(as_tensor(mask), shape_of(scores), "attention: mask")
        additive = mask.dtype in INEXACT
        scores = scores + cast(mask, scores.dtype) if additive else where(cast(mask, BOOL), scores, -math.inf)
    if causal:
        queries, keys = shape_of(scores)[-2:]
        scores = where(iota(keys) <= insert_axes(iota(queries), [1]), scores, -math.inf)
    mixed = contract(softmax(scores), [*heads, *"ij"], v, [*heads, *"jd"], [*heads, *"id"], "attention: weights and v")
    return cast(mixed, dtype)
