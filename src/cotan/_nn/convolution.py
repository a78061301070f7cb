"""Convolutions and pools on `[batch, channels, ...]`."""

from numpy.typing import ArrayLike

from cotan._array.operands import mean, real_operand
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
    """Slide the filters `[out, in / groups, ...]` over `[batch, in, ...]`, without flipping them.

    `padding` is a number, "same", "valid", or for each axis a number or a `(below, above)` pair; a negative one crops.
    `dilation` spaces out the filters and `input_dilation` the data.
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
    """The transpose of `conv` with these filters and settings, so the filters are `[in, out / groups, ...]`.

    `padding` is cut off the result; "same" leaves `stride` outputs for each input. `output_padding` lengthens it above.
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
    """The maximum of each window, ignoring the padding. Of tied elements, the first takes the gradient."""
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
    """The mean of each window. The padding counts as zeros, unless `count_include_pad` is off."""
    x, dtype = real_operand(x, "avg_pool")
    at = _pool(x, window, stride, padding, dilation, "avg_pool")
    rank = len(at.window)
    axes = range(x.ndim, x.ndim + rank)
    if count_include_pad:
        return cast(mean(at.view(x), axes, keepdims=False), dtype)
    counts = reduce("add", at.view(full(shape_of(x)[2:], 1, x.dtype)), range(rank, 2 * rank))
    return cast(reduce("add", at.view(x), axes) / counts, dtype)
