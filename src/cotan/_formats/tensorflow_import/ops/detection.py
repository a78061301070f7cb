"""The ops of object detectors: cropping boxes out of images, and suppressing boxes that overlap."""

import math
from functools import partial

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.suppression import Overlaps, greedy_picks, intersection_over_union
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, bounded, dtype_in, length_in, shape_in, with_equal_sizes
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INT32, INT64
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Shape, Size
from cotan._ir.source import keeping_roundings
from cotan._ops.checks import conform
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, full, insert_axes, pad_axis, reshape, slice_axis
from cotan._transforms.api.derivatives import vjp


def _shaped(node: Node, x: Tensor, shape: Shape) -> Tensor:
    return conform(with_equal_sizes(x, shape), shape, node.op)


def _sample_positions(start: Tensor, end: Tensor, count: Size, length: Size) -> Tensor:
    """`[boxes, count]`, rounded as TensorFlow rounds them, which decides whether the last is inside the image."""
    last, steps = (cast(size_value(size - 1), FLOAT32) for size in (length, count))
    with keeping_roundings():
        spread = start * last + cast(iota(count), FLOAT32) * ((end - start) * last / xp.maximum(steps, 1))
        return xp.where(steps > 0, spread, 0.5 * (start + end) * last)


def _cropped(node: Node, images: Tensor, boxes: Tensor, owners: Tensor, size: Shape) -> Tensor:
    if images.ndim != 4:
        raise ShapeError(f"takes images [batch, height, width, depth], not {type_of(images)}")
    (batch, *lengths, _), count = shape_of(images), shape_of(boxes)[0]
    boxes, owners = _shaped(node, boxes, (count, 4)), bounded(node, _shaped(node, owners, (count,)), batch)
    at = [_sample_positions(boxes[:, a : a + 1], boxes[:, a + 2 : a + 3], size[a], lengths[a]) for a in (0, 1)]
    ys, xs = insert_axes(at[0], [2]), insert_axes(at[1], [1])
    inside = (ys >= 0) & (ys <= size_value(lengths[0] - 1)) & (xs >= 0) & (xs <= size_value(lengths[1] - 1))

    def pixels(y: Tensor, x: Tensor) -> Tensor:
        return cast(Gather(0)(images, insert_axes(owners, [1, 2]), cast(y, INT64), cast(x, INT64)), FLOAT32)

    def between(low: Tensor, high: Tensor, at: Tensor) -> Tensor:
        return low + (high - low) * insert_axes(at - xp.floor(at), [3])

    if node.attributes.get("method", "bilinear") == "nearest":
        found = pixels(*(xp.floor(at) + (at - xp.floor(at) >= 0.5) for at in (ys, xs)))
    else:
        top, bottom = (
            between(pixels(y, xp.floor(xs)), pixels(y, xp.ceil(xs)), xs) for y in (xp.floor(ys), xp.ceil(ys))
        )
        found = between(top, bottom, ys)
    return xp.where(insert_axes(inside, [3]), found, node.attributes.get("extrapolation_value", 0.0))


@OPS.op("CropAndResize", settings=(1,))
def crop(node: Node, images: Tensor, boxes: Tensor, owners: Tensor, size: Tensor) -> Tensor:
    return _cropped(node, images, boxes, owners, shape_in(size))


@OPS.op("CropAndResizeGradImage", settings=(1,))
def spread_crops(node: Node, grads: Tensor, boxes: Tensor, owners: Tensor, dims: Tensor) -> Tensor:
    blank = full(shape_in(dims), 0, dtype_in(node, "T", FLOAT32))
    crops, pull_back = vjp(lambda images: _cropped(node, images, boxes, owners, shape_of(grads)[1:3]), blank)
    return pull_back(_shaped(node, grads, shape_of(crops)))[0]


@OPS.op("CropAndResizeGradBoxes", settings=(2,))
def box_slopes(node: Node, grads: Tensor, images: Tensor, boxes: Tensor, owners: Tensor) -> Tensor:
    crops, pull_back = vjp(lambda boxes: _cropped(node, images, boxes, owners, shape_of(grads)[1:3]), boxes)
    return pull_back(_shaped(node, grads, shape_of(crops)))[0]


_SUPPRESSIONS = "NonMaxSuppression", *(f"NonMaxSuppressionV{n}" for n in (2, 3, 4, 5)), "NonMaxSuppressionWithOverlaps"


@OPS.op(*_SUPPRESSIONS, settings=(3, 4, 5), folds=False)
def suppress(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    limit: Tensor | None = None,
    floor: Tensor | None = None,
    sigma: Tensor | None = None,
) -> list[Tensor]:
    count = shape_of(boxes)[0]
    scores = _shaped(node, scores, (count,))
    if node.op.endswith("Overlaps"):
        overlaps: Overlaps = partial(Gather(0), StopGradient()(_shaped(node, boxes, (count, count))), iota(count))
    else:
        boxes = insert_axes(_shaped(node, boxes, (count, 4)), [0, 1])
        overlaps = intersection_over_union(boxes[..., :2], boxes[..., 2:])
    limit = constant(node.attributes.get("iou_threshold", 0.5)) if limit is None else limit
    floor = constant(-math.inf) if floor is None else floor
    picks, found = (x[0, 0] for x in greedy_picks(insert_axes(scores, [0, 1]), overlaps, most, limit, floor, sigma))
    own, taken = Gather(0)(scores, picks), shape_of(picks)[0]
    found = found + xp.where(xp.isfinite(own), (own - StopGradient()(own)) * _shrinking(found, own), 0)
    if node.attributes.get("pad_to_max_output_size", False):
        room = length_in(most)
        picks, found = (Gather(0)(x, iota(room)) for x in (picks, found))
    valid = [cast(size_value(taken), INT32)] if node.op.endswith(("V4", "V5")) else []
    return [cast(picks, INT32), *([] if sigma is None else [found]), *valid]


def _shrinking(found: Tensor, own: Tensor) -> Tensor:
    """The factor by which a score has shrunk, through which its gradient passes."""
    return StopGradient()(xp.where(found == own, 1, found / own))


@OPS.op("CombinedNonMaxSuppression", settings=(4, 5), folds=False)
def suppress_by_class(
    node: Node, boxes: Tensor, scores: Tensor, per_class: Tensor, in_all: Tensor, limit: Tensor, floor: Tensor
) -> list[Tensor]:
    """`boxes` is `[images, boxes, classes or 1, 4]`, and `scores` is `[images, boxes, classes]`."""
    images, count, classes = shape_of(scores)
    kinds = 1 if boxes.shape[2] == 1 else classes
    boxes, scores = xp.moveaxis(_shaped(node, boxes, (images, count, kinds, 4)), 2, 1), scores.mT
    overlaps = intersection_over_union(boxes[..., :2], boxes[..., 2:])
    picks, found = greedy_picks(scores, overlaps, per_class, limit, floor)
    turns, room = shape_of(picks)[2], length_in(in_all)
    if node.attributes.get("pad_per_class", False):
        room = sizes.minimum(room, length_in(per_class) * classes)
    picks, found = (reshape(x, (images, classes * turns)) for x in (picks, found))
    is_pick = picks < size_value(count)
    order = xp.argsort(xp.where(is_pick, -found, math.nan), axis=1)
    order = pad_axis(slice_axis(order, 1, 0, sizes.minimum(room, classes * turns)), 1, 0, room)
    valid = xp.minimum(xp.sum(is_pick, 1), size_value(room))
    image, kept = insert_axes(iota(images), [1]), iota(room) < insert_axes(valid, [1])
    kind, box = order // xp.maximum(size_value(turns), 1), Gather(0)(picks, image, order)
    corners = Gather(0)(boxes, image, kind if kinds != 1 else constant(0), box)
    corners = xp.clip(corners, 0, 1) if node.attributes.get("clip_boxes", True) else corners
    results = Gather(0)(scores, image, kind, box), cast(kind, FLOAT32)
    return [xp.where(insert_axes(kept, [2]), corners, 0), *(xp.where(kept, x, 0) for x in results), cast(valid, INT32)]
