"""Convolutions and pools."""

import math
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.arithmetic import cast, larger, reduce, root
from cotan._formats.importing.shapes import reshape_to
from cotan._formats.importing.specialising import known_ints, shape_in
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.reductions import widened
from cotan._ir import sizes
from cotan._ir.dtypes import identity
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Shape, Size
from cotan._nn import convolution
from cotan._ops.creation import constant, iota
from cotan._ops.indexing import checked_index, scatter
from cotan._ops.movement import full, insert_axes, reshape, transpose
from cotan._ops.sliding import slide
from cotan._transforms.api.derivatives import vjp

Pairs = list[tuple[Size, Size]]


def steps(node: Node, name: str, rank: int) -> list[int]:
    return node.get(name) or [1] * rank


def explicit_pads(node: Node, rank: int) -> Pairs:
    pads = (node.get("auto_pad") != "VALID" and node.get("pads")) or [0] * (2 * rank)
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _spans(node: Node, window: Shape) -> list[Size]:
    return [(size - 1) * step + 1 for size, step in zip(window, steps(node, "dilations", len(window)), strict=True)]


def _halved(total: Size, more_above: bool) -> tuple[Size, Size]:
    half = sizes.floordiv(total, 2)
    return (half, total - half) if more_above else (total - half, half)


def _padding(node: Node, lengths: Shape, window: Shape) -> Pairs:
    mode, rank = node.get("auto_pad", "NOTSET"), len(lengths)
    if not mode.startswith("SAME"):
        return explicit_pads(node, rank)
    return [
        _halved(sizes.maximum((sizes.ceildiv(length, stride) - 1) * stride + span - length, 0), mode == "SAME_UPPER")
        for length, stride, span in zip(lengths, steps(node, "strides", rank), _spans(node, window), strict=True)
    ]


def _as_dims(pairs: Pairs) -> list[tuple[Any, Any]]:
    return [(as_dim(below), as_dim(above)) for below, above in pairs]


@OPS.op("Conv")
def convolve(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    rank = x.ndim - 2
    padding = "same" if node["auto_pad"] == "SAME_UPPER" else _as_dims(_padding(node, shape_of(x)[2:], shape_of(w)[2:]))
    return convolution.conv(
        x, w, bias, steps(node, "strides", rank), padding, steps(node, "dilations", rank), node["group"]
    )


@OPS.op("ConvTranspose")
def transposed_convolution(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    rank, lengths = x.ndim - 2, shape_of(x)[2:]
    strides, extras = steps(node, "strides", rank), node.get("output_padding") or [0] * rank
    wanted, pairs = node.get("output_shape"), explicit_pads(node, rank)
    if not wanted and node["auto_pad"].startswith("SAME"):
        wanted = [length * stride for length, stride in zip(lengths, strides)]
    if wanted:
        axes = zip(lengths, strides, extras, _spans(node, shape_of(w)[2:]), wanted[-rank:])
        totals = [stride * (length - 1) + extra + span - size for length, stride, extra, span, size in axes]
        pairs = [_halved(larger(total, 0), node["auto_pad"] == "SAME_UPPER") for total in totals]
        extras = [as_dim(extra + larger(-total, 0)) for extra, total in zip(extras, totals)]
    dilations = steps(node, "dilations", rank)
    return convolution.conv_transpose(x, w, bias, strides, _as_dims(pairs), dilations, node["group"], extras)


class _Pool:
    """A pool's settings. In `ceil_mode`, `padding` reaches beyond the `declared` one to complete the last window."""

    def __init__(self, node: Node, x: Tensor) -> None:
        self.lengths, self.window = shape_of(x)[2:], node["kernel_shape"]
        self.strides, self.dilations = (steps(node, name, x.ndim - 2) for name in ("strides", "dilations"))
        self.declared = self.padding = _padding(node, self.lengths, self.window)
        if node.get("ceil_mode") and not node["auto_pad"].startswith("SAME"):
            self.padding = []
            for length, stride, span, (below, above) in zip(
                self.lengths, self.strides, _spans(node, self.window), self.declared
            ):
                # A window may not start in the padding above.
                last = sizes.minimum(
                    sizes.ceildiv(length + below + above - span, stride), sizes.floordiv(length + below - 1, stride)
                )
                self.padding.append((below, last * stride + span - length - below))

    def windows(self, x: Tensor, fill: Any = None, padding: Pairs | None = None) -> Tensor:
        """`x` as `[..., *positions, *window]`."""
        lengths, pairs = shape_of(x)[-len(self.lengths) :], _as_dims(padding or self.padding)
        sliding = slide(lengths, self.window, self.strides, pairs, self.dilations, "pool")
        return sliding.view(x, None if fill is None else constant(fill, x.dtype))

    def sums(self, x: Tensor, padding: Pairs | None = None) -> Tensor:
        return reduce("add", self.windows(x, None, padding), range(x.ndim, x.ndim + len(self.lengths)))


@OPS.op("MaxPool")
def max_pool(node: Node, x: Tensor) -> list[Tensor]:
    pool = _Pool(node, x)
    y = convolution.max_pool(x, pool.window, pool.strides, _as_dims(pool.padding), pool.dilations)
    if not node.gives(1):
        return [y]
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if node.get("storage_order") else range(x.ndim)
    numbers = transpose(reshape(iota(type_of(x).size), shape_of(transpose(x, order))), order)
    values, numbers = (
        reshape(pool.windows(part, fill), (*shape_of(y), math.prod(pool.window)))
        for part, fill in ((x, identity("maximum", x.dtype)), (numbers, -1))
    )
    hits = ((values == insert_axes(y, [y.ndim])) | (values != values)) & (numbers >= 0)
    return [y, reshape(xp.take_along_axis(numbers, xp.argmax(hits, -1, keepdims=True), -1), shape_of(y))]


@OPS.op("AveragePool")
def average_pool(node: Node, x: Tensor) -> Tensor:
    pool, counts_padding = _Pool(node, x), bool(node.get("count_include_pad"))
    if pool.padding == pool.declared or not counts_padding:
        counts_all = counts_padding or all(pair == (0, 0) for pair in pool.padding)
        return convolution.avg_pool(x, pool.window, pool.strides, _as_dims(pool.padding), pool.dilations, counts_all)
    # What `ceil_mode` adds is not counted by PyTorch or ONNX Runtime, but is by ONNX's reference code. An undilated
    # pool of this kind comes from PyTorch; nothing says what a dilated one means.
    if set(pool.dilations) != {1} and not all(sizes.at_most(a[1], b[1]) for a, b in zip(pool.padding, pool.declared)):
        raise UnsupportedError(
            "runtimes disagree on the divisor of a dilated window that ceil_mode lets overhang",
            "set count_include_pad to 0, or give the overhang as explicit pads",
        )
    wide = widened(x)
    counted = full([length + sum(pair) for length, pair in zip(pool.lengths, pool.declared)], 1, wide.dtype)
    beyond: Pairs = [(0, whole[1] - declared[1]) for whole, declared in zip(pool.padding, pool.declared)]
    return cast(pool.sums(wide) / pool.sums(counted, beyond), x.dtype)


@OPS.op("LpPool")
def lp_pool(node: Node, x: Tensor) -> Tensor:
    return cast(root(_Pool(node, x).sums(abs(widened(x)) ** node["p"]), node["p"]), x.dtype)


@OPS.op("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    axes = tuple(range(2, x.ndim))
    if node.op == "GlobalLpPool":
        return cast(root(reduce("add", abs(widened(x)) ** node["p"], axes, True), node["p"]), x.dtype)
    return xp.mean(x, axes, keepdims=True) if node.op == "GlobalAveragePool" else reduce("maximum", x, axes, True)


@OPS.op("MaxUnpool")
def max_unpool(node: Node, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    rank = x.ndim - 2
    axes = zip(shape_of(x)[2:], steps(node, "strides", rank), node["kernel_shape"], explicit_pads(node, rank))
    natural = (*shape_of(x)[:2], *((length - 1) * stride + size - sum(pair) for length, stride, size, pair in axes))
    target = natural if shape is None else shape_in(shape)
    total = sizes.product(target)
    return reshape(scatter(full([total], 0, x.dtype), x, [checked_index(indices, total, 0)], None), target)


@OPS.op("Col2Im")
def columns_to_image(node: Node, columns: Tensor, image: Tensor, block: Tensor) -> Tensor:
    lengths, window = shape_in(image), known_ints(block, "the block shape")
    rank, (batch, depth, _) = len(window), shape_of(columns)
    pads = explicit_pads(node, rank)
    sliding = slide(lengths, window, steps(node, "strides", rank), pads, steps(node, "dilations", rank), "Col2Im")
    channels = depth // math.prod(window)
    blocks = reshape_to(columns, (batch, channels, *window, *sliding.positions))
    # Adding the blocks into an image is the transpose of reading them from one.
    _, add_up = vjp(sliding.view, full((batch, channels, *lengths), 0, columns.dtype))
    return add_up(transpose(blocks, (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))))[0]
