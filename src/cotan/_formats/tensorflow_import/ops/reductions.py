"""Reductions over axes and over segments, running ones, and sorting."""

import math

from cotan._array.sets import unique_all
from cotan._array.sorting import argsort, top_k
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, elementwise, reduce, root
from cotan._formats.importing.folded import from_elements
from cotan._formats.tensorflow_import.arrays import end_of
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, axes_in, axis_in, bounded, dtype_in, shape_in
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT, INT32, INT64, DType, arithmetic_dtype, float_limits, identity
from cotan._ir.sizes import Size
from cotan._ops import functions
from cotan._ops.checks import conform, require_size
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import flip, full, insert_axes
from cotan._ops.reduction import ArgReduce

_COMBINERS = {"Sum": "add", "Prod": "multiply", "Max": "maximum", "Min": "minimum", "Any": "maximum", "All": "minimum"}


@OPS.op(*_COMBINERS)
def fold(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    return reduce(_COMBINERS[node.op], x, axes_in(axes, x.ndim), node.attributes.get("keep_dims", False))


def _quotient(total: Tensor, count: Tensor) -> Tensor:
    return elementwise("divide" if total.dtype in INEXACT else "truncate_divide", total, cast(count, total.dtype))


@OPS.op("Mean")
def mean(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    chosen = axes_in(axes, x.ndim)
    wide = cast(x, arithmetic_dtype(x.dtype) if x.dtype in INEXACT else INT64)
    total = reduce("add", wide, chosen, node.attributes.get("keep_dims", False))
    return cast(_quotient(total, from_elements(sizes.product(shape_of(x)[axis] for axis in chosen))), x.dtype)


@OPS.op("EuclideanNorm")
def norm(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    squares = x * functions.conj(x)
    total = reduce("add", squares, axes_in(axes, x.ndim), node.attributes.get("keep_dims", False))
    return cast(root(total, 2), x.dtype)


@OPS.op("L2Loss")
def half_sum_of_squares(node: Node, x: Tensor) -> Tensor:
    return 0.5 * reduce("add", x * x, range(x.ndim))


@OPS.op("ArgMax", "ArgMin")
def position(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    along = axis_in(axis, x.ndim)
    require_size(shape_of(x)[along] - 1, f"the axis {along} is empty")
    return cast(ArgReduce(_COMBINERS[node.op[3:]], along)(x), dtype_in(node, "output_type", INT64))


@OPS.op("Cumsum", "Cumprod")
def running(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    along, combiner = axis_in(axis, x.ndim), _COMBINERS[node.op[3:].title()]
    backward = node.attributes.get("reverse", False)
    totals = Cumulative(combiner, along)(flip(x, along) if backward else x)
    if node.attributes.get("exclusive", False):
        totals = shifted(totals, along, identity(combiner, x.dtype))
    return flip(totals, along) if backward else totals


@OPS.op("TopK", "TopKV2")
def largest(node: Node, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    values, indices = top_k(x, node.attribute("k") if k is None else as_dim(shape_in(k)[0]))
    return [values, cast(indices, dtype_in(node, "index_type", INT32))]


@OPS.op("Unique", "UniqueWithCounts")
def unique(node: Node, x: Tensor) -> list[Tensor]:
    """In the order in which the values first appear."""
    values, firsts, inverse, counts = unique_all(x)
    order, dtype = argsort(firsts), dtype_in(node, "out_idx", INT32)
    values, counts = (Gather(0)(column, order) for column in (values, counts))
    return [values, cast(Gather(0)(argsort(order), inverse), dtype), cast(counts, dtype)]


def _furthest(kind: str, dtype: DType) -> float:
    """What an empty segment holds: the combiner's identity, or the nearest finite number."""
    start = identity(_COMBINERS[kind], dtype)
    return math.copysign(float(float_limits(dtype).max), start) if math.isinf(start) else start


def _segments(node: Node, kind: str, x: Tensor, ids: Tensor, count: Size, start: float) -> tuple[Tensor, Tensor]:
    """Each segment's rows combined, from `start`, and how many they are. A negative id drops its row."""
    ids = conform(cast(ids, INT64), shape_of(x)[: ids.ndim], node.op)
    ids = where(ids < 0, -1, bounded(node, where(ids < 0, 0, ids), sizes.maximum(count, 1)))
    combined = scatter(full((count, *shape_of(x)[ids.ndim :]), start, x.dtype), x, [ids], _COMBINERS[kind])
    members = scatter(full((count,), 0, INT64), full((), 1, INT64), [ids], "add")
    return combined, insert_axes(members, range(1, combined.ndim))


@OPS.op(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")))
def unsorted_segments(node: Node, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    kind = node.op.removeprefix("UnsortedSegment")
    return _segments(node, kind, x, ids, shape_in(count)[0], _furthest(kind, x.dtype))[0]


@OPS.op(*(f"Segment{kind}" for kind in ("Sum", "Prod", "Max", "Min", "Mean")))
def sorted_segments(node: Node, x: Tensor, ids: Tensor, count: Tensor | None = None) -> Tensor:
    kind = node.op.split("Segment")[1].removesuffix("WithNum")
    combiner = kind if kind in _COMBINERS else "Sum"
    length = end_of(ids) if count is None else shape_in(count)[0]
    combined, members = _segments(node, combiner, x, ids, length, identity(_COMBINERS[combiner], x.dtype))
    if kind in ("Max", "Min"):
        return where(members > 0, combined, 0)
    members = cast(where(members > 0, members, 1), x.dtype)
    return (
        combined if kind in _COMBINERS else _quotient(combined, members if kind == "Mean" else functions.sqrt(members))
    )


@OPS.op(*(f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def sparse_segments(node: Node, x: Tensor, rows: Tensor, ids: Tensor, count: Tensor | None = None) -> Tensor:
    return sorted_segments(node, Gather(0)(x, bounded(node, rows, shape_of(x)[0])), ids, count)
