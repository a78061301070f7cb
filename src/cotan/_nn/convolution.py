"""Convolutions and pools on `[batch, channels, ...]`."""

from numpy.typing import ArrayLike

from cotan._array import namespace as xp
from cotan._array.arguments import real_operand
from cotan._core.dim import Dim, as_size
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import identity
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, require_size, valid_size
from cotan._ops.convolution import Convolve
from cotan._ops.creation import as_tensor, constant
from cotan._ops.elementwise import cast, promote
from cotan._ops.movement import full, replaced, reshape
from cotan._ops.reduction import reduce
from cotan._ops.sliding import Padding, PerAxis, Sliding, padding_pairs, per_axis, slide, steps_per_axis
from cotan._ops.windows import WindowMaximum


def _spatial_rank(x: Tensor, context: str) -> int:
    if x.ndim < 3:
        raise ShapeError(
            f"{context}: {type_of(x)} is not [batch, channels, ...] with a spatial axis",
            hint="add the missing axes, as in x[None]",
        )
    return x.ndim - 2


def _grouped(x: Tensor, w: Tensor, groups: Size | Dim, transposed: bool, context: str) -> tuple[Tensor, Tensor]:
    """The data and the filters, each with an axis for the groups."""
    groups = as_size(groups)
    if isinstance(groups, int) and groups < 1:
        raise ArgumentError(f"{context}: groups must be positive, not {groups}")
    layout = "[in, out / groups, ...]" if transposed else "[out, in / groups, ...]"
    mismatch = ShapeError(
        f"{context}: the data {show_shape(shape_of(x))} and the filters {show_shape(shape_of(w))} "
        f"do not fit with groups={groups}",
        hint=f"data is [batch, in, ...] and filters are {layout}, and groups divides both in and out",
    )
    if w.ndim != x.ndim:
        raise mismatch
    share = sizes.floordiv(shape_of(w)[0], groups)
    channels = share if transposed else shape_of(w)[1]
    try:
        w = conform(w, replaced(shape_of(w), 0, groups * share), f"{context}: filters")
        x = conform(x, replaced(shape_of(x), 1, groups * channels), f"{context}: data")
    except ShapeError:
        raise mismatch from None
    batch, _, *lengths = shape_of(x)
    return reshape(x, (batch, groups, channels, *lengths)), reshape(w, (groups, share, *shape_of(w)[1:]))


def _ungrouped(y: Tensor, bias: ArrayLike | None, context: str) -> Tensor:
    batch, groups, share, *positions = shape_of(y)
    y = reshape(y, (batch, groups * share, *positions))
    if bias is None:
        return y
    bias = conform(as_tensor(bias), (groups * share,), f"{context}: bias")
    return y + reshape(bias, (groups * share, *[1] * len(positions)))


def _dilated(length: Size, step: int) -> Size:
    return sizes.maximum((length - 1) * step + 1, 0)


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    input_dilation: PerAxis = 1,
) -> Tensor:
    """Slide filters over one spatial axis or more, without flipping them.

    A stride or a dilation is one number, or one for each spatial axis.

    Args:
        x: The data, `[batch, in, ...]`.
        w: The filters, `[out, in / groups, ...]`.
        bias: A vector `[out]` to add.
        stride: The distance between the positions of a filter.
        padding: The zeros around the data: a number, or for each axis a number or a `(below, above)` pair. A negative
            one crops. "valid" is 0, and "same" gives `ceil(n / stride)` outputs, with an odd zero above.
        dilation: The distance between the elements of a filter.
        groups: The number of runs of channels that are convolved separately.
        input_dilation: The distance between the elements of the data, which zeros fill.

    Returns:
        A tensor `[batch, out, ...]`. An axis where the filter fits nowhere has length 0.

    Raises:
        ShapeError: If `x` has no spatial axis, or the filters, `groups` or `bias` do not fit it.
        ValueError: If a setting does not fit the spatial axes, or a stride or a dilation is not positive.

    Example:
        >>> x, w = np.array([[[1.0, 2.0, 4.0, 8.0]]]), np.array([[[-1.0, 1.0]]])
        >>> print(ct.nn.conv(x, w), ct.nn.conv(x, w, padding="same"))
        [[[1. 2. 4.]]] [[[ 1.  2.  4. -8.]]]
    """
    x, w = promote(x, w)
    spacing = steps_per_axis(input_dilation, _spatial_rank(x, "conv"), "conv: input_dilation")
    x, w = _grouped(x, w, groups, False, "conv")
    at = slide(tuple(map(_dilated, shape_of(x)[3:], spacing)), shape_of(w)[3:], stride, padding, dilation, "conv")
    return _ungrouped(Convolve(at.positions, at.strides, at.dilation, at.padded, at.below, spacing)(x, w), bias, "conv")


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_padding: PerAxis = 0,
) -> Tensor:
    """Apply the transpose of `conv`: each element of `x` adds a scaled copy of the filter to the result.

    Each setting is one number, or one for each spatial axis.

    Args:
        x: The data, `[batch, in, ...]`.
        w: The filters, `[in, out / groups, ...]`.
        bias: A vector `[out]` to add.
        stride: The distance between those copies.
        padding: How much to cut off the ends of the result, spelled as for `conv`. "same" leaves `stride` outputs for
            each input.
        dilation: The distance between the elements of a filter.
        groups: The number of runs of channels that are convolved separately.
        output_padding: How much to lengthen the result at its upper end.

    Returns:
        A tensor `[batch, out, ...]`.

    Raises:
        ShapeError: If `x` has no spatial axis, or the filters, `groups` or `bias` do not fit it.
        ValueError: If a setting does not fit the spatial axes, or a stride or a dilation is not positive.

    Example:
        >>> print(ct.nn.conv_transpose(np.array([[[1.0, 2.0]]]), np.array([[[1.0, 3.0]]]), stride=2))
        [[[1. 3. 2. 6.]]]
    """
    context = "conv_transpose"
    x, w = promote(x, w)
    rank = _spatial_rank(x, context)
    x, w = _grouped(x, w, groups, True, context)
    strides = steps_per_axis(stride, rank, f"{context}: stride")
    dilation = steps_per_axis(dilation, rank, f"{context}: dilation")
    extras = per_axis(output_padding, rank, f"{context}: output_padding")
    for size in shape_of(w)[3:]:
        require_size(size - 1, f"{context}: a window cannot have length {{}}", size)
    overhangs = [step * (size - 1) + 1 - stride for step, size, stride in zip(dilation, shape_of(w)[3:], strides)]
    pairs = padding_pairs(padding, tuple(sizes.maximum(overhang, 0) for overhang in overhangs), context)
    if isinstance(padding, str) and padding.lower() == "same":  # a window shorter than the stride leaves a gap above
        pairs = [(below, overhang - below) for (below, _), overhang in zip(pairs, overhangs)]
    lengths = tuple(
        valid_size(count * stride + overhang - below - above + extra, context)
        for count, stride, overhang, (below, above), extra in zip(shape_of(x)[3:], strides, overhangs, pairs, extras)
    )
    forward = Convolve(shape_of(x)[3:], strides, dilation, below=tuple(below for below, _ in pairs))
    return _ungrouped(forward.transposed(x, w, lengths), bias, context)


def _pool(
    x: Tensor, window: PerAxis, stride: PerAxis | None, padding: Padding, dilation: PerAxis, context: str
) -> Sliding:
    _spatial_rank(x, context)
    return slide(shape_of(x)[2:], window, window if stride is None else stride, padding, dilation, context)


def max_pool(
    x: ArrayLike, window: PerAxis, stride: PerAxis | None = None, padding: Padding = 0, dilation: PerAxis = 1
) -> Tensor:
    """Take the maximum of each window. Of tied elements, the first takes the gradient.

    Each setting is one number, or one for each spatial axis.

    Args:
        x: The data, `[batch, channels, ...]`.
        window: The length of the window.
        stride: The distance between windows, by default their length.
        padding: Spelled as for `conv`. It holds `-inf`, or the least integer.
        dilation: The distance between the elements of a window.

    Returns:
        A tensor `[batch, channels, ...]`.

    Raises:
        ShapeError: If `x` has no spatial axis.
        ValueError: If a setting does not fit the spatial axes, or is out of range.

    Example:
        >>> print(ct.nn.max_pool(np.array([[[1.0, 5.0, 3.0, 2.0]]]), 2))
        [[[5. 3.]]]
    """
    x = as_tensor(x)
    at = _pool(x, window, stride, padding, dilation, "max_pool")
    return WindowMaximum(len(at.window))(at.view(x, constant(identity("maximum", x.dtype), x.dtype)))


def avg_pool(
    x: ArrayLike,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    count_include_pad: bool = True,
) -> Tensor:
    """Take the mean of each window.

    Each setting is one number, or one for each spatial axis.

    Args:
        x: The data, `[batch, channels, ...]`.
        window: The length of the window.
        stride: The distance between windows, by default their length.
        padding: Spelled as for `conv`.
        dilation: The distance between the elements of a window.
        count_include_pad: Whether the padding counts, as zeros. If not, each mean is over the data alone.

    Returns:
        Floats `[batch, channels, ...]`.

    Raises:
        ShapeError: If `x` has no spatial axis.
        ValueError: If a setting does not fit the spatial axes, or is out of range.

    Example:
        >>> print(ct.nn.avg_pool(np.array([[[1.0, 5.0, 3.0, 1.0]]]), 2))
        [[[3. 2.]]]
    """
    x, dtype = real_operand(x, "avg_pool")
    at = _pool(x, window, stride, padding, dilation, "avg_pool")
    rank = len(at.window)
    axes = range(x.ndim, x.ndim + rank)
    if count_include_pad:
        return cast(xp.mean(at.view(x), axes), dtype)
    counts = reduce("add", at.view(full(shape_of(x)[2:], 1, x.dtype)), range(rank, 2 * rank))
    return cast(reduce("add", at.view(x), axes) / counts, dtype)
