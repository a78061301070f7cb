"""Ops that make, measure and rearrange tensors."""

from collections.abc import Sequence

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing import shapes
from cotan._formats.importing.arithmetic import larger, smaller
from cotan._formats.importing.broadcasting import expand
from cotan._formats.importing.folded import constant_value, from_elements
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.specialising import known_ints, maybe_sizes, scalars_in, shape_in, sizes_in
from cotan._formats.importing.table import ALL
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.reductions import axes_of
from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Size
from cotan._ops import movement
from cotan._ops.checks import measure, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.indexing import Gather
from cotan._ops.movement import reshape, transpose


@OPS.op("Identity", moves=(0,))
def identity(node: Node, x: Tensor) -> list[Tensor]:
    return [x]


@OPS.op("Shape")
def shape(node: Node, x: Tensor) -> Tensor:
    return from_elements(list(shape_of(x)[node.get("start") : node.get("end")]))


@OPS.op("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return from_elements(type_of(x).size)


@OPS.op("ConstantOfShape")
def filled(node: Node, shape: Tensor) -> Tensor:
    value = node.get("value", np.zeros((), np.float32))
    return movement.full(shape_in(shape), value.item(), value.dtype)


@OPS.op("Range", settings=ALL)
def progression(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return shapes.arange(start, limit, delta)


@OPS.op("EyeLike")
def eye(node: Node, x: Tensor) -> Tensor:
    return xp.eye(x.shape[0], x.shape[1], k=node["k"], dtype=node.get("dtype") or x.dtype)


@OPS.op("Reshape", moves=(0,))
def reshaped(node: Node, x: Tensor, shape: Tensor | None = None) -> Tensor:
    shape = from_elements(node["shape"]) if shape is None else shape  # an attribute before opset 5
    return shapes.reshape(x, shape, zero_copies=not node.get("allowzero"))


@OPS.op("Flatten", moves=(0,))
def flatten(node: Node, x: Tensor) -> Tensor:
    shape, axis = shape_of(x), node["axis"]
    return reshape(x, (sizes.product(shape[:axis]), sizes.product(shape[axis:])))


@OPS.op("Squeeze", moves=(0,))
def squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return shapes.squeeze(x, axes_of(node, axes, x.ndim))


@OPS.op("Unsqueeze", moves=(0,))
def unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    added = len(node["axes"]) if axes is None else int(axes.size)
    return movement.insert_axes(x, axes_of(node, axes, x.ndim + added))


@OPS.op("Transpose", moves=(0,))
def permute(node: Node, x: Tensor) -> Tensor:
    return transpose(x, node.get("perm") or range(x.ndim)[::-1])


@OPS.op("Expand", moves=(0,))
def expanded(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return expand(x, shape_in(shape), "expand")


@OPS.op("Tile", moves=(0,))
def tile(node: Node, x: Tensor, repeats: Tensor, axis: Tensor | None = None) -> Tensor:
    counts = shape_in(repeats)
    if axis is not None:  # before opset 6
        counts = movement.replaced((1,) * x.ndim, axis_of(known_ints(axis, "the axis")[0], x.ndim), counts[0])
    return shapes.tile(x, counts)


@OPS.op("Concat", moves=ALL)
def concat(node: Node, *parts: Tensor) -> Tensor:
    # PyTorch exports empty placeholders, whose other axes need not fit.
    parts = tuple(x for x in parts if shape_of(x) != (0,)) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    axis = axis_of(node.get("axis", 1), parts[0].ndim)
    return movement.concat([x for x in parts if shape_of(x)[axis] != 0] or parts[:1], axis)


@OPS.op("Split", moves=(0,))
def split(node: Node, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    axis, count = axis_of(node.get("axis", 0), x.ndim), len(node.outputs)
    length, lengths = shape_of(x)[axis], node.get("split") if given is None else shape_in(given)
    if not lengths and node.get("num_outputs") is None:
        lengths = [sizes.floordiv(length, count)] * count
    elif not lengths:
        each = sizes.ceildiv(length, count)
        lengths = [smaller(each, larger(length - each * at, 0)) for at in range(count)]
    if len(lengths) != count:
        raise ShapeError(f"{len(lengths)} pieces cannot be {count} outputs")
    return shapes.pieces(x, axis, lengths)


@OPS.op("Slice", moves=(0,))
def sliced(node: Node, x: Tensor, *operands: Tensor) -> Tensor:
    starts, ends, axes, steps = (*operands, None, None, None, None)[:4]
    bounds: list[Sequence[Size | Tensor]]
    if starts is None or ends is None:
        bounds = [node["starts"], node["ends"]]
    else:
        bounds = [maybe_sizes(bound) or scalars_in(bound) for bound in (starts, ends)]
    chosen = range(len(bounds[0])) if axes is None and not node.get("axes") else axes_of(node, axes, x.ndim)
    strides = [1] * len(chosen) if steps is None else known_ints(steps, "the steps")
    for axis, start, end, step in zip(chosen, bounds[0], bounds[1], strides, strict=True):
        if isinstance(start, Tensor) or isinstance(end, Tensor):
            first, last = (bound if isinstance(bound, Tensor) else size_value(bound) for bound in (start, end))
            x = _slice_by_data(x, axis, first, last, step)
        else:
            length = shape_of(x)[axis]
            if step < 0 and sizes.at_most(start, -1):  # ONNX clamps a start to 0 where Python would give nothing
                start = larger(start, -length)
            x = shapes.slice_axis(x, axis, start, end, step)
    return x


def _slice_by_data(x: Tensor, axis: int, start: Tensor, end: Tensor, step: int) -> Tensor:
    length = size_value(shape_of(x)[axis])
    start, end = (xp.where(bound < 0, bound + length, bound) for bound in (start, end))
    last = length if step > 0 else length - 1
    start, end = xp.minimum(xp.maximum(start, 0), last), xp.minimum(xp.maximum(end, -1 if step < 0 else 0), last)
    return Gather(axis)(x, start + step * iota(measure(xp.maximum(-((start - end) // step), 0))))


@OPS.op("Pad", settings=(2,))
def pad(
    node: Node, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    widths = node.get("pads", node.get("paddings")) if pads is None else sizes_in(pads)
    chosen = range(x.ndim) if axes is None else axes_of(node, axes, x.ndim)
    fill = node.get("value", 0) if value is None or value.size == 0 else value
    if isinstance(fill, Tensor):
        fixed = constant_value(fill)
        fill = reshape(fill, ()) if fixed is None else fixed.item()
    if not isinstance(fill, Tensor) and fill == 0:
        fill = 0  # which pads by index arithmetic alone
    pairs = dict(zip(chosen, zip(widths[: len(chosen)], widths[len(chosen) :], strict=True), strict=True))
    added = [[as_dim(larger(width, 0)) for width in pairs.get(axis, (0, 0))] for axis in range(x.ndim)]
    if node["mode"] != "constant":  # only what is left is mirrored or repeated
        return xp.pad(_cropped(x, pairs), added, node["mode"])
    return _cropped(xp.pad(x, added, constant_values=fill), pairs) if x.ndim else x


def _cropped(x: Tensor, widths: dict[int, tuple[Size, Size]]) -> Tensor:
    """`x` less what the negative widths take off."""
    for axis, pair in widths.items():
        length, (before, after) = shape_of(x)[axis], (larger(-width, 0) for width in pair)
        require_size(length - before - after, "cannot crop {} elements from an axis of {}", before + after, length)
        x = movement.slice_axis(x, axis, before, larger(length - before - after, 0))
    return x


@OPS.op("Trilu")
def triangle(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    rows, columns = shape_of(x)[-2:]
    diagonal, offset = iota(columns) - movement.insert_axes(iota(rows), [1]), 0 if k is None else reshape(k, ())
    return xp.where(diagonal >= offset if node["upper"] else diagonal <= offset, x, np.zeros((), x.dtype).item())


@OPS.op("DepthToSpace")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    (n, depth, h, w), block = shape_of(x), node["blocksize"]
    c = depth // block**2
    if node.get("mode", "DCR") == "DCR":
        x = transpose(shapes.reshape_to(x, (n, block, block, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = transpose(shapes.reshape_to(x, (n, c, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (n, c, h * block, w * block))


@OPS.op("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    (n, c, h, w), block = shape_of(x), node["blocksize"]
    x = shapes.reshape_to(x, (n, c, h // block, block, w // block, block))
    x = transpose(x, (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(x, (n, c * block**2, h // block, w // block))
