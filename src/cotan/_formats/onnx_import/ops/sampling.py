"""Resizing, and reading images at fractional positions."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.resize import cubic_weight, interpolate, nearest, source_positions
from cotan._formats.importing.shapes import along, reshape_to
from cotan._formats.importing.specialising import known, known_ints, shape_in
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.indexing import positions
from cotan._formats.onnx_import.ops.maths import clipped
from cotan._formats.onnx_import.ops.reductions import axes_of, widened
from cotan._formats.onnx_import.ops.windows import explicit_pads, steps
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, FLOAT64, INEXACT, INT64
from cotan._ir.errors import FormatError
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, measure, valid_size
from cotan._ops.contraction import contract
from cotan._ops.creation import iota, size_value
from cotan._ops.indexing import Gather
from cotan._ops.movement import broadcast_to, insert_axes, move_axis, replaced, reshape
from cotan._ops.sliding import slide


def _scaled_length(length: Size, scale: float) -> Size:
    """`floor(length * scale)` in float32, where 10 * 0.7 is 7 but 100 * 0.53 falls short of 53."""
    if isinstance(length, int):
        return valid_size(int(np.float32(length) * np.float32(scale)), "resize")
    ratio = Fraction(scale).limit_denominator(128)
    # With so small a shortfall, every product that is meant to be whole rounds to that number.
    if np.float32(float(ratio)) == np.float32(scale) and ratio - Fraction(scale) <= ratio / 2**25:
        return sizes.floordiv(length * ratio.numerator, ratio.denominator)
    return measure(cast(xp.astype(size_value(length), FLOAT32) * scale, INT64))


def _targets(
    node: Node, lengths: list[Size], scales: Tensor | None, wanted: Tensor | None
) -> list[tuple[Size, float | None]]:
    """Each axis's new length, and its scale unless that is just the ratio of the lengths."""
    if wanted is None or shape_of(wanted) == (0,):
        if scales is not None:
            factors = known(scales, "the scales").tolist()
        else:
            factors = node["scales"] if node.opset >= 7 else [1, 1, node["height_scale"], node["width_scale"]]
        return [(_scaled_length(length, scale), scale) for length, scale in zip(lengths, factors, strict=True)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return [(size, None) for size in shape_in(wanted)]
    fixed = [int(as_dim(length)) for length in lengths]
    ratios = [Fraction(size, length) for size, length in zip(known_ints(wanted, "the sizes"), fixed, strict=True)]
    scale = {"not_larger": min, "not_smaller": max}[policy](ratios)
    return [(int(scale * length + 0.5), float(scale)) for length in fixed]


def _cropped_positions(length: Size, size: Size, start: Tensor, end: Tensor) -> Tensor:
    at, last, steps = (cast(x, FLOAT64) for x in (iota(size), size_value(length - 1), size_value(size - 1)))
    return (
        xp.where(steps > 0, at * (end - start) * last / xp.maximum(steps, 1), (end - start) * last / 2) + start * last
    )


def _repeated(x: Tensor, axis: int, times: int) -> Tensor:
    """Each element several times, as a view."""
    spread = insert_axes(x, [axis + 1])
    spread = broadcast_to(spread, replaced(shape_of(spread), axis + 1, times))
    return reshape(spread, replaced(shape_of(x), axis, shape_of(x)[axis] * times))


@OPS.op("Resize", "Upsample", settings=(1, 2))
def resize(node: Node, x: Tensor, *operands: Tensor | None) -> Tensor:
    is_old = node.op == "Upsample" or node.opset < 11
    given = (None, *operands) if is_old else operands  # the older forms take no region
    region, scales, wanted = (*given, None, None, None)[:3]
    axes, dtype = axes_of(node, None, x.ndim) or range(x.ndim), x.dtype
    transform, mode = node.get("coordinate_transformation_mode", "asymmetric"), node["mode"].removeprefix("bi")
    targets = _targets(node, [shape_of(x)[axis] for axis in axes], scales, wanted)
    inside = []
    for number, (axis, (size, scale)) in enumerate(zip(axes, targets, strict=True)):
        length = shape_of(x)[axis]
        rounding = node.get("nearest_mode", "ceil" if (scale or 1) < 1 else "floor")
        times = sizes.exact_quotient(size, length)
        times = times if isinstance(times, int) and scale in (None, times) else None
        if transform == "tf_crop_and_resize":
            if region is None:
                raise FormatError("tf_crop_and_resize needs a region of interest")
            bounds = cast(region, FLOAT64)
            at = _cropped_positions(length, size, bounds[number], bounds[number + len(axes)])
            inside.append(along((at >= 0) & (at <= size_value(length - 1)), axis, x.ndim))
        elif times == 1:
            continue
        elif times and (mode, transform, rounding) == ("nearest", "asymmetric", "floor"):
            x = _repeated(x, axis, times)
            continue
        else:
            # Which neighbour is nearest can turn on how the quotient by a stored scale rounds in float32.
            at = source_positions(transform, length, size, scale, FLOAT32 if scale and mode == "nearest" else FLOAT64)
        if mode == "nearest":
            x = nearest(x, axis, at, rounding)
            continue
        stretch = max(1 / (scale or int(as_dim(size)) / int(as_dim(length))), 1) if node.get("antialias") else 1
        cubic = {"linear": None, "cubic": node.get("cubic_coeff_a")}[mode]
        x = interpolate(x, axis, at, cubic, stretch, bool(node.get("exclude_outside")))
    for mask in inside:
        x = xp.where(mask, x, node["extrapolation_value"])
    if x.dtype in INEXACT and dtype not in INEXACT:
        x = clipped(xp.round(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return cast(x, dtype)


def weighted_taps(
    images: Tensor, which: Tensor, at: Sequence[Tensor], mode: str = "linear", edge: str = "zeros", corners: bool = True
) -> list[Tensor]:
    """The terms that sum to channels-last `images[which]` at fractional positions, given as a tensor per axis."""
    taps = [_taps(position, length, mode, edge, corners) for position, length in zip(at, shape_of(images)[1:])]
    terms = []
    for choice in itertools.product(*taps):
        indices, weights = zip(*choice)
        weight = math.prod(weights[1:], start=weights[0])
        terms.append(Gather(0)(images, which, *indices) * insert_axes(weight, [weight.ndim]))
    return terms


def _within(at: Tensor, length: Size, edge: str, corners: bool) -> Tensor:
    """A position brought into the image, unless the image has zeros around it."""
    last = cast(size_value(length - 1), at.dtype)
    if edge == "reflection":
        low, span = (0.0, last) if corners else (-0.5, last + 1)
        at = low + span - abs((at - low) % xp.where(span > 0, 2 * span, 1) - span)
    return at if edge == "zeros" else clipped(at, 0, last)


def _taps(at: Tensor, length: Size, mode: str, edge: str, corners: bool) -> list[tuple[Tensor, Tensor]]:
    """The indices that a position reads along one axis, with their weights. `Gather` reads 0 outside."""
    if mode == "cubic":
        below = xp.floor(at)
        taps = [
            (_within(below + k, length, edge, corners), cubic_weight(abs(below + k - at), -0.75)) for k in range(-1, 3)
        ]
    else:
        at = _within(at, length, edge, corners)
        below = xp.floor(at)
        taps = (
            [(xp.round(at), xp.ones_like(at))]
            if mode == "nearest"
            else [(below, 1 - (at - below)), (below + 1, at - below)]
        )
    return [(cast(clipped(index, -1, 2**31), INT64), weight) for index, weight in taps]


@OPS.op("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    corners, grid = bool(node["align_corners"]), cast(grid, widened(x).dtype)
    at = [
        (grid[..., -1 - axis] + 1) * (length - 1) / 2 if corners else ((grid[..., -1 - axis] + 1) * length - 1) / 2
        for axis, length in enumerate(x.shape[2:])
    ]
    which = positions((shape_of(x)[0], *shape_of(grid)[1:-1]), 0)
    images = move_axis(widened(x), 1, x.ndim - 1)
    y = reduce(add, weighted_taps(images, which, at, node["mode"].removeprefix("bi"), node["padding_mode"], corners))
    return cast(move_axis(y, x.ndim - 1, 1), x.dtype)


@OPS.op("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    """ONNX's own definition of this op fails for a batch of 1."""
    batch, _, *lengths = shape_in(size)
    rank, wide = len(lengths), widened(theta)
    wide = conform(wide, (batch, rank, rank + 1), "theta")
    grid = insert_axes(wide[..., rank], range(1, rank + 1))
    for axis, length in enumerate(lengths):
        at, count = cast(iota(length), wide.dtype), cast(size_value(length), wide.dtype)
        at = 2 * at / xp.maximum(count - 1, 1) - 1 if node["align_corners"] else (2 * at + 1) / count - 1
        grid = grid + insert_axes(wide[..., rank - 1 - axis], range(1, rank + 1)) * along(at, 1 + axis, rank + 2)
    return cast(grid, theta.dtype)


@OPS.op("DeformConv")
def deformable_convolution(
    node: Node, x: Tensor, w: Tensor, offsets: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    (batch, channels, *lengths), (filters, depth, *window) = shape_of(x), shape_of(w)
    rank, parts, groups = len(window), node["offset_group"], node["group"]
    strides, dilations = steps(node, "strides", rank), steps(node, "dilations", rank)
    sliding = slide(tuple(lengths), window, strides, explicit_pads(node, rank), dilations, "DeformConv")
    grid = (batch * parts, *window, *sliding.positions)
    offsets = reshape_to(offsets, (batch * parts, *window, rank, *sliding.positions))
    at = [
        xp.take(offsets, axis, axis=1 + rank)
        + cast(positions(grid, 1 + axis) * dilations[axis] + positions(grid, 1 + rank + axis) * strides[axis], x.dtype)
        - sliding.below[axis]
        for axis in range(rank)
    ]
    images = move_axis(reshape_to(x, (batch * parts, channels // parts, *lengths)), 1, x.ndim - 1)
    columns = reduce(add, weighted_taps(images, positions(grid, 0), at))
    columns = columns if mask is None else columns * reshape_to(mask, (*grid, 1))
    taps, places = depth * sizes.product(window), sizes.product(sliding.positions)
    columns = reshape_to(move_axis(columns, len(grid), 1), (batch, groups, taps, places))
    y = contract(columns, "ngkp", reshape_to(w, (groups, filters // groups, taps)), "gok", "ngop")
    y = reshape(y, (batch, filters, *sliding.positions))
    return y if bias is None else y + along(bias, 1, y.ndim)
