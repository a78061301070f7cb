"""The ops of object detectors."""

import functools
import math

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, reduce
from cotan._formats.importing.suppression import greedy_picks, intersection_over_union
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.maths import clipped
from cotan._formats.onnx_import.ops.sampling import weighted_taps
from cotan._ir.dtypes import INT64
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, measure
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.movement import insert_axes, move_axis, reshape
from cotan._transforms.control.loop import run_loop


def _scalar(x: Tensor | None, default: float) -> Tensor:
    return constant(default) if x is None or shape_of(x) == (0,) else reshape(x, ())


@OPS.op("NonMaxSuppression", settings=(3, 4), folds=False)
def suppress(node: Node, boxes: Tensor, scores: Tensor, *options: Tensor | None) -> Tensor:
    most, limit, floor = map(_scalar, (*options, None, None, None), (0, 0.0, -math.inf))
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    corners = (first - second / 2, first + second / 2) if node["center_point_box"] else (first, second)
    picks, count = greedy_picks(scores, intersection_over_union(*corners), most, limit, floor)[0], shape_of(scores)[2]
    image, kind, turn = xp.nonzero(picks < size_value(count))
    return xp.stack([image, kind, Gather(0)(picks, image, kind, turn)], 1)


@OPS.op("RoiAlign", folds=False)
def align_regions(node: Node, x: Tensor, regions: Tensor, owners: Tensor) -> Tensor:
    images, bins = move_axis(x, 1, 3), (node["output_height"], node["output_width"])
    is_centred = node.get("coordinate_transformation_mode") == "half_pixel"

    def points(start: Tensor, end: Tensor, count: int, length: Size) -> tuple[Tensor, Tensor]:
        """The `[bin, sample]` positions along an axis, and which of them count."""
        each = (end - start if is_centred else xp.maximum(end - start, 1)) / count
        samples = node["sampling_ratio"] or measure(cast(xp.maximum(xp.ceil(each), 0), INT64))
        within = (cast(iota(samples), x.dtype) + 0.5) * each / cast(size_value(samples), x.dtype)
        at = start + insert_axes(cast(iota(count), x.dtype), [1]) * each + within
        limit = cast(size_value(length), x.dtype)
        return clipped(at, 0, limit - 1), (at >= -1) & (at <= limit)

    def pool(_: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        left, top, right, bottom = xp.unstack(rows[0] * node["spatial_scale"] - (0.5 if is_centred else 0.0))
        ys, y_counts = (insert_axes(part, [2, 3]) for part in points(top, bottom, bins[0], shape_of(x)[2]))
        xs, x_counts = points(left, right, bins[1], shape_of(x)[3])
        counts = insert_axes(y_counts & x_counts, [4])
        corners, samples = weighted_taps(images, rows[1], [ys, xs]), size_value(shape_of(ys)[1] * shape_of(xs)[1])
        # In "max" mode, ONNX takes the largest of the four weighted corners rather than their sum.
        combiner = {"avg": "add", "max": "maximum"}[node["mode"]]
        values = xp.where(counts, functools.reduce(getattr(xp, combiner), corners), 0)
        pooled = reduce(combiner, values, [1, 3])
        pooled = pooled / cast(xp.maximum(samples, 1), x.dtype) if combiner == "add" else pooled
        return [], [xp.where(samples > 0, pooled, 0)]

    count = shape_of(regions)[0]
    owners = checked_index(conform(owners, (count,), "batch_indices"), shape_of(x)[0], 0)
    return move_axis(run_loop(pool, [], [regions, owners], count).stacked[0], 3, 1)
