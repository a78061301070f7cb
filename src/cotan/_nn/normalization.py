"""Normalising layers, as functions."""

from typing import Any

from numpy.typing import ArrayLike

from cotan._array import namespace as xp
from cotan._array.arguments import Axes, one_axis, real_operand, sorted_axes
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import DType
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.sizes import Shape, product
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, result_dtype
from cotan._ops.functions import sqrt
from cotan._ops.movement import broadcasts_to, insert_axes, reshape


def _affine(x: Tensor, dtype: DType, scale: Any, bias: Any, axes: tuple[int, ...], context: str) -> Tensor:
    """`x * scale + bias`, where those lie along `axes`, rounded to what `dtype` and theirs promote to."""
    scale = _along(scale, shape_of(x), axes, f"{context}: scale")
    bias = _along(bias, shape_of(x), axes, f"{context}: bias")
    dtype = result_dtype(dtype.type(0), *(part for part in (scale, bias) if part is not None))
    x = x if scale is None else x * scale
    return cast(x if bias is None else x + bias, dtype)


def _along(parameter: ArrayLike | None, shape: Shape, axes: tuple[int, ...], context: str) -> Tensor | None:
    """A scalar, or a parameter with the lengths of `axes`, ready to broadcast against `shape`."""
    if parameter is None:
        return None
    parameter = as_tensor(parameter)
    if parameter.ndim != len(axes):
        return broadcasts_to(parameter, shape, context)
    parameter = broadcasts_to(parameter, tuple(shape[axis] for axis in axes), context)
    return insert_axes(parameter, [axis for axis in range(len(shape)) if axis not in axes])


def layer_norm(
    x: ArrayLike, scale: ArrayLike | None = None, bias: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-5
) -> Tensor:
    """Shift and scale `x` to mean 0 and variance 1 over some axes, and then apply a scale and a bias.

    Args:
        x: Real numbers.
        scale: A factor: a scalar, or a tensor with the lengths of `axis`.
        bias: A term to add, of the same kind.
        axis: The axis or axes to normalise over.
        eps: What is added to the variance before its root is taken.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ShapeError: If `x` lacks an axis, or `scale` or `bias` does not fit.

    Example:
        >>> print(ct.nn.layer_norm([[1.0, 3.0], [10.0, 50.0]]).round(3))
        [[-1.  1.]
         [-1.  1.]]
    """
    x, dtype = real_operand(x, "layer_norm")
    axes = sorted_axes(axis, x, "layer_norm")
    centred = x - xp.mean(x, axes, keepdims=True)
    normal = centred * (1 / sqrt(xp.mean(centred * centred, axes, keepdims=True) + eps))
    return _affine(normal, dtype, scale, bias, axes, "layer_norm")


def rms_norm(x: ArrayLike, scale: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-5) -> Tensor:
    """Scale `x` to a mean square of 1 over some axes, without shifting it, and then apply a scale.

    Args:
        x: Real numbers.
        scale: A factor: a scalar, or a tensor with the lengths of `axis`.
        axis: The axis or axes to normalise over.
        eps: What is added to the mean square before its root is taken.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ShapeError: If `x` lacks an axis, or `scale` does not fit.

    Example:
        >>> print(ct.nn.rms_norm([1.0, 7.0]).round(3))
        [0.2 1.4]
    """
    x, dtype = real_operand(x, "rms_norm")
    axes = sorted_axes(axis, x, "rms_norm")
    normal = x * (1 / sqrt(xp.mean(x * x, axes, keepdims=True) + eps))
    return _affine(normal, dtype, scale, None, axes, "rms_norm")


def group_norm(
    x: ArrayLike, groups: int, scale: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> Tensor:
    """Shift and scale each run of channels of each example to mean 0 and variance 1 (Wu and He, 2018).

    Args:
        x: The data, `[batch, channels, ...]`.
        groups: The number of runs.
        scale: A factor for each channel.
        bias: A term to add to each channel.
        eps: What is added to the variance before its root is taken.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ShapeError: If `groups` does not divide the channels, or `scale` or `bias` does not fit.

    Example:
        >>> print(ct.nn.group_norm([[1.0, 3.0, 10.0, 30.0]], 2).round(3))
        [[-1.  1. -1.  1.]]
    """
    x, dtype = real_operand(x, "group_norm")
    shape = shape_of(x)
    if x.ndim < 2 or groups < 1 or (isinstance(shape[1], int) and shape[1] % groups):
        raise ShapeError(f"group_norm: {type_of(x)} is not [batch, channels, ...] in {groups} equal groups")
    batch, channels, *rest = shape
    shape = (batch, channels // groups * groups, *rest)
    x = conform(x, shape, "group_norm: channels")
    normal = reshape(layer_norm(reshape(x, (batch, groups, channels // groups * product(rest))), eps=eps), shape)
    return _affine(normal, dtype, scale, bias, (1,), "group_norm")


def batch_statistics(x: ArrayLike, axis: int = 1) -> tuple[Tensor, Tensor]:
    """Compute the statistics that `batch_norm` uses, from which you can keep running averages.

    Args:
        x: Real numbers.
        axis: The axis of the channels.

    Returns:
        The mean and the variance of each channel, over all other axes. The variance is divided by the count.

    Raises:
        ShapeError: If `x` lacks the axis.

    Example:
        >>> print(*ct.nn.batch_statistics([[1.0, 10.0], [3.0, 20.0]]))
        [ 2. 15.] [ 1. 25.]
    """
    x, _ = real_operand(x, "batch_norm")
    axis = one_axis(axis, x, "batch_norm")
    others = [other for other in range(x.ndim) if other != axis]
    mean = xp.mean(x, others)
    centred = x - insert_axes(mean, others)
    return mean, xp.mean(centred * centred, others)


def batch_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    axis: int = 1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel by a mean and a variance, and then apply a scale and a bias.

    It keeps no running averages. Make those from `batch_statistics`, and pass them in when evaluating.

    Args:
        x: Real numbers.
        scale: A factor for each channel.
        bias: A term to add to each channel.
        mean: The mean of each channel, by default that of this batch.
        variance: The variance of each channel, by default that of this batch.
        axis: The axis of the channels.
        eps: What is added to the variance before its root is taken.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ValueError: If only one of `mean` and `variance` is given.
        ShapeError: If `x` lacks the axis, or another argument does not fit the channels.

    Example:
        >>> print(ct.nn.batch_norm([[1.0, 10.0], [3.0, 20.0]]).round(3))
        [[-1. -1.]
         [ 1.  1.]]
    """
    if (mean is None) != (variance is None):
        raise ArgumentError("batch_norm: takes both mean and variance, or neither")
    x, dtype = real_operand(x, "batch_norm")
    shape, axes = shape_of(x), sorted_axes(axis, x, "batch_norm")
    others = [other for other in range(x.ndim) if other not in axes]
    mean, variance = (
        insert_axes(conform(cast(as_tensor(part), x.dtype), (shape[axis],), "batch_norm: mean or variance"), others)
        for part in (batch_statistics(x, axis) if mean is None else (mean, variance))
    )
    normal = (x - mean) * (1 / sqrt(variance + eps))
    return _affine(normal, dtype, scale, bias, axes, "batch_norm")
