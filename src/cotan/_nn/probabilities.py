"""Softmax, and the loss that is made of it."""

from numpy.typing import ArrayLike

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, check_choice, real_operand, sorted_axes
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import INEXACT, INT64
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.sizes import product
from cotan._ops.checks import Assert, conform
from cotan._ops.creation import as_tensor, iota, size_value
from cotan._ops.elementwise import cast, convert, where
from cotan._ops.functions import exp, log, masked_multiply, maximum
from cotan._ops.movement import insert_axes, reshape
from cotan._ops.reduction import reduce
from cotan._ops.softmax import Softmax, below_maximum, total_weight


def softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """Turn scores into probabilities: `exp(x)`, scaled to sum to 1. Large scores do not overflow.

    Args:
        x: Real numbers.
        axis: The axis or axes to sum over.

    Returns:
        Floats in the shape of `x`. A row of nothing but `-inf` gives zeros.

    Raises:
        ShapeError: If `x` lacks an axis.

    Example:
        >>> print(ct.nn.softmax([1000.0, 1000.0, -np.inf]))
        [0.5 0.5 0. ]
    """
    x, dtype = real_operand(x, "softmax")
    return cast(Softmax(sorted_axes(axis, x, "softmax"))(x), dtype)


def log_softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """Compute the logarithm of `softmax`, which stays finite where a probability underflows.

    Args:
        x: Real numbers.
        axis: The axis or axes to sum over.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ShapeError: If `x` lacks an axis.

    Example:
        >>> ct.nn.log_softmax([0.0, -1000.0]).tolist()
        [0.0, -1000.0]
    """
    x, dtype = real_operand(x, "log_softmax")
    axes = sorted_axes(axis, x, "log_softmax")
    shifted = below_maximum(x, axes)
    return cast(shifted - log(total_weight(exp(shifted), axes)), dtype)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float | Tensor = 0.0,
) -> Tensor:
    """Compute the loss of a classifier: minus the logarithm of the probability that it gives each label.

    Args:
        logits: The scores before `softmax`, with the classes on the last axis.
        labels: A class number for each row, or float probabilities in the shape of `logits`.
        reduction: "mean" or "sum" over the rows, or "none".
        ignore_index: A label that marks padding. Its rows have loss 0 and are left out of the mean, which is 0 if no
            row remains.
        label_smoothing: The share of each label to spread evenly over all classes.

    Returns:
        A scalar, or with "none" the loss of each row.

    Raises:
        IndexError: If any other label is negative or too large.
        ShapeError: If `labels` does not fit `logits`.
        ValueError: For another `reduction`, a smoothing outside 0 to 1, or `ignore_index` with float labels.

    Example:
        >>> print(ct.nn.cross_entropy(np.zeros((2, 4)), [3, -100], ignore_index=-100).round(3))  # log(4)
        1.386
    """
    check_choice(reduction, ("mean", "sum", "none"), "cross_entropy: reduction")
    if not isinstance(label_smoothing, Tensor) and not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}")
    logits, dtype = real_operand(logits, "cross_entropy")
    labels, last = as_tensor(labels), sorted_axes(-1, logits, "cross_entropy")
    shape, soft = shape_of(logits), labels.dtype in INEXACT
    if labels.ndim != (logits.ndim if soft else logits.ndim - 1):
        raise ShapeError(
            f"cross_entropy: labels {type_of(labels)} do not fit logits {type_of(logits)}",
            hint="give an integer for each row of logits, or float probabilities in the shape of logits",
        )
    labels = conform(labels, shape if soft else shape[:-1], "cross_entropy: labels")
    if ignore_index is None:
        losses = _row_losses(logits, labels, label_smoothing)
        count = size_value(product(shape[:-1]))
    elif soft:
        raise ArgumentError(f"cross_entropy: ignore_index needs class numbers as labels, not {type_of(labels)}")
    else:
        kept = cast(labels, INT64) != ignore_index
        # Padding may hold anything, and must not put a NaN in the gradient.
        logits, labels = where(insert_axes(kept, last), logits, 0), where(kept, cast(labels, INT64), 0)
        losses = where(kept, _row_losses(logits, labels, label_smoothing), 0)
        count = maximum(reduce("add", cast(kept, INT64)), 1)
    if reduction != "none":
        losses = reduce("add", losses)
    return cast(losses / cast(count, losses.dtype) if reduction == "mean" else losses, dtype)


def _row_losses(logits: Tensor, labels: Tensor, smoothing: float | Tensor) -> Tensor:
    shape, last = shape_of(logits), [logits.ndim - 1]
    if labels.dtype in INEXACT:
        losses = -reduce("add", masked_multiply(cast(labels, logits.dtype), log_softmax(logits)), last)
    else:
        shifted = below_maximum(logits, last)
        # A comparison and a sum fuse into the pass over each row, where a gather's gradient would not.
        is_label = insert_axes(_checked_labels(labels, logits), last) == iota(shape[-1])
        picked = reduce("add", where(is_label, shifted, 0), last)
        losses = reshape(log(total_weight(exp(shifted), last)), shape[:-1]) - picked
    if not isinstance(smoothing, Tensor) and not smoothing:
        return losses
    share, even = convert(smoothing, logits.dtype), -xp.mean(log_softmax(logits), last)
    return masked_multiply(1 - share, losses) + masked_multiply(share, even)


def _checked_labels(labels: Tensor, logits: Tensor) -> Tensor:
    labels, classes = cast(labels, INT64), size_value(shape_of(logits)[-1])
    low, high = reduce("minimum", labels), reduce("maximum", labels)
    hint = "if it marks padding, pass it as ignore_index="
    check = Assert("index", "cross_entropy: the label {} is out of range for {} classes", hint)
    return check(labels, (low >= 0) & (high < classes), where(low < 0, low, high), classes)
