"""Convolutions, pools, resizing, and moving blocks between space, batch and depth."""

import functools
from collections.abc import Callable
from typing import Any

from cotan._core.dim import as_dim, decide_equal
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing import resize
from cotan._formats.importing.specialising import known_ints
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.ops.networks import channel_axis
from cotan._formats.tensorflow_import.ops.shapes import pairs_in
from cotan._formats.tensorflow_import.table import OPS, dtype_in, shape_in
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INT64
from cotan._nn import convolution
from cotan._ops import functions
from cotan._ops.checks import conform, valid_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, where
from cotan._ops.movement import broadcast_to, insert_axes, move_axis, pad_axis, replaced, reshape, slice_axis, transpose
from cotan._ops.reduction import reduce
from cotan._ops.sliding import slide


def _spatial(node: Node, values: Any) -> list[Any]:
    """The entries for the spatial axes, of a list that has one for each axis of the data."""
    return list(values[2:] if node.attributes.get("data_format", "NHWC").startswith("NC") else values[1:-1])


def _geometry(node: Node, rank: int) -> dict[str, Any]:
    padding = node.attribute("padding")
    if padding == "EXPLICIT":
        flat = node.attribute("explicit_paddings")
        padding = _spatial(node, list(zip(flat[::2], flat[1::2])))
    strides, dilations = (_spatial(node, node.attributes.get(name) or [1] * rank) for name in ("strides", "dilations"))
    return {"stride": strides, "padding": padding, "dilation": dilations}


def _channels_first(node: Node, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    axis = channel_axis(node, x)
    return move_axis(function(move_axis(x, axis, 1)), 1, axis)


def _filters(node: Node, w: Tensor) -> Tensor:
    """From `[..., in, out]` to `[out, in, ...]`. A depthwise `[..., in, multiplier]` has one input for each output."""
    if node.op.startswith("Depthwise"):
        w = reshape(w, (*shape_of(w)[:-2], 1, sizes.product(shape_of(w)[-2:])))
    return transpose(w, [w.ndim - 1, w.ndim - 2, *range(w.ndim - 2)])


def _groups(node: Node, channels: sizes.Size, w: Tensor) -> Any:
    share = shape_of(w)[-2]
    if node.op.startswith("Depthwise"):
        return as_dim(share)
    return 1 if decide_equal(channels, share) is not False else int(as_dim(sizes.floordiv(channels, share)))


@OPS.op("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(node: Node, x: Tensor, w: Tensor) -> Tensor:
    groups = _groups(node, shape_of(x)[channel_axis(node, x)], w)
    return _channels_first(
        node, x, lambda x: convolution.conv(x, _filters(node, w), groups=groups, **_geometry(node, x.ndim))
    )


@OPS.op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def conv_transpose(node: Node, dims: Tensor, w: Tensor, y: Tensor) -> Tensor:
    shape, geometry = shape_in(dims), _geometry(node, y.ndim)
    whole = len(shape) == y.ndim  # or else it has the spatial sizes alone
    lengths = tuple(_spatial(node, shape)) if whole else shape
    groups = _groups(node, shape[channel_axis(node, y)] if whole else shape_of(w)[-2], w)
    at = slide(lengths, shape_of(w)[:-2], geometry["stride"], geometry["padding"], geometry["dilation"], node.op)
    covered = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(at.positions, at.strides, at.window, at.dilation)]
    geometry["padding"] = [(below, total - below - n) for below, total, n in zip(at.below, covered, lengths)]

    def transposed(y: Tensor) -> Tensor:
        y = conform(y, shape_of(y)[:2] + at.positions, node.op)
        x = convolution.conv_transpose(y, _filters(node, w), groups=groups, **geometry)
        return conform(x, shape_of(x)[:2] + lengths, node.op)

    return _channels_first(node, y, transposed)


@OPS.op("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(node: Node, x: Tensor, *settings: Tensor) -> Tensor:
    window, strides = [known_ints(x, "a pool's window") for x in settings] or map(node.attribute, ("ksize", "strides"))
    axis, padding = channel_axis(node, x), _geometry(node, x.ndim)["padding"]
    function: Callable[..., Tensor] = convolution.max_pool
    if node.op.startswith("Avg"):
        function = functools.partial(convolution.avg_pool, count_include_pad=padding == "VALID")
    if any(values[at] != 1 for values in (window, strides) for at in (0, axis)):  # every axis is then a spatial one
        pooled = function(insert_axes(x, [0, 1]), window, strides, padding)
        return reshape(pooled, shape_of(pooled)[2:])
    return _channels_first(node, x, lambda x: function(x, _spatial(node, window), _spatial(node, strides), padding))


@OPS.op("MaxPoolWithArgmax")
def pool_with_positions(node: Node, x: Tensor) -> list[Tensor]:
    """Each maximum, and the flat position in `x` of the first element that gives it."""
    pooled, first = pool(node, x), 0 if node.attributes.get("include_batch_in_index", False) else 1
    places = broadcast_to(reshape(iota(sizes.product(shape_of(x)[first:])), shape_of(x)[first:]), shape_of(x))
    at = slide(shape_of(x), node.attribute("ksize"), node.attribute("strides"), node.attribute("padding"), 1, node.op)
    past = size_value(sizes.product(shape_of(x)))
    hits = at.view(x) == insert_axes(pooled, range(4, 8))
    found = reduce("minimum", where(hits, at.view(places, past), past), range(4, 8))
    return [pooled, cast(found, dtype_in(node, "Targmax", INT64))]


def _source_positions(node: Node, length: sizes.Size, size: sizes.Size) -> Tensor:
    """Where each result lies among `length` elements, rounded as TensorFlow's float32 arithmetic rounds it."""
    at, old, new = (cast(x, FLOAT32) for x in (iota(size), size_value(length), size_value(size)))
    if node.attributes.get("align_corners", False):
        return at * where(new > 1, (old - 1) / where(new > 1, new - 1, 1), 0)
    return (at + 0.5 if node.attributes.get("half_pixel_centers", False) else at) * (old / new)


@OPS.op("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
def resample(node: Node, x: Tensor, size: Tensor) -> Tensor:
    for axis, length in zip((1, 2), shape_in(size), strict=True):
        positions = _source_positions(node, shape_of(x)[axis], length)
        if node.op == "ResizeNearestNeighbor":
            rounding = "round_prefer_ceil" if node.attributes.get("align_corners", False) else "floor"
            x = resize.nearest(x, axis, positions, rounding)
        else:
            centred = node.attributes.get("half_pixel_centers", False)
            x, positions, cubic = cast(x, FLOAT32), positions - 0.5 if centred else positions, None
            if node.op == "ResizeBicubic":  # whose weights come from a table of 1024 steps
                positions, cubic = functions.rint(positions * 1024) / 1024, -0.5 if centred else -0.75
            x = resize.interpolate(x, axis, positions, cubic, inside_only=centred and cubic is not None)
    return x


def _blocks(node: Node, given: Tensor | None) -> list[int]:
    return [node.attribute("block_size")] * 2 if given is None else known_ints(given, "the shape of a block")


@OPS.op("SpaceToBatchND", "SpaceToBatch")
def space_to_batch(node: Node, x: Tensor, *settings: Tensor) -> Tensor:
    blocks, counts = _blocks(node, settings[0] if len(settings) > 1 else None), []
    for axis, (block, (below, above)) in enumerate(zip(blocks, pairs_in(settings[-1]), strict=True), 1):
        x = pad_axis(x, axis, below, below + shape_of(x)[axis] + above)
        counts.append(sizes.floordiv(shape_of(x)[axis], block))
        x = conform(x, replaced(shape_of(x), axis, counts[-1] * block), node.op)
    batch, rest, end = shape_of(x)[0], shape_of(x)[len(blocks) + 1 :], 2 * len(blocks) + 1
    x = reshape(x, [batch, *(size for pair in zip(counts, blocks) for size in pair), *rest])
    x = transpose(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim)])
    return reshape(x, [batch * sizes.product(blocks), *counts, *rest])


@OPS.op("BatchToSpaceND", "BatchToSpace")
def batch_to_space(node: Node, x: Tensor, *settings: Tensor) -> Tensor:
    blocks = _blocks(node, settings[0] if len(settings) > 1 else None)
    rank, (whole, *others) = len(blocks), shape_of(x)
    batch = sizes.floordiv(whole, sizes.product(blocks))
    x = reshape(conform(x, (batch * sizes.product(blocks), *others), node.op), [*blocks, batch, *others])
    x = transpose(
        x, [rank, *(at for axis in range(rank) for at in (rank + 1 + axis, axis)), *range(2 * rank + 1, x.ndim)]
    )
    x = reshape(x, [batch, *(count * block for count, block in zip(others, blocks)), *others[rank:]])
    for axis, (_, (below, above)) in enumerate(zip(blocks, pairs_in(settings[-1]), strict=True), 1):
        x = slice_axis(x, axis, below, valid_size(shape_of(x)[axis] - below - above, node.op))
    return x


@OPS.op("SpaceToDepth", "DepthToSpace")
def shuffle_pixels(node: Node, x: Tensor) -> Tensor:
    block, axis = node.attribute("block_size"), channel_axis(node, x)
    x = move_axis(x, axis, 3)
    batch, height, width, depth = shape_of(x)
    if node.op == "SpaceToDepth":
        height, width = sizes.floordiv(height, block), sizes.floordiv(width, block)
        x = conform(x, (batch, height * block, width * block, depth), node.op)
        split, joined = (batch, height, block, width, block, depth), (batch, height, width, block * block * depth)
    else:
        depth = sizes.floordiv(depth, block * block)
        x = conform(x, (batch, height, width, block * block * depth), node.op)
        split, joined = (batch, height, width, block, block, depth), (batch, height * block, width * block, depth)
    return move_axis(reshape(transpose(reshape(x, split), (0, 1, 3, 2, 4, 5)), joined), 3, axis)
