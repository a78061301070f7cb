"""Reductions, running sums and sorting."""

from collections.abc import Callable, Sequence

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, reduce, root
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.specialising import known_ints, shape_in
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, INT64, arithmetic_dtype
from cotan._ops.checks import require_size
from cotan._ops.creation import iota
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import flip, full, move_axis, reshape, slice_axis
from cotan._transforms.api.control_flow import scan

_COMBINERS = {"ReduceSum": "add", "ReduceProd": "multiply", "ReduceMax": "maximum", "ReduceMin": "minimum"}


def widened(x: Tensor) -> Tensor:
    """`x` in the float dtype that sums of it are taken in."""
    return cast(x, arithmetic_dtype(x.dtype) if x.dtype in INEXACT else FLOAT64)


_COMPOSED: dict[str, Callable[[Tensor, tuple[int, ...], bool], Tensor]] = {
    "ReduceMean": lambda x, axes, keep: xp.mean(widened(x), axes, keepdims=keep),
    "ReduceL1": lambda x, axes, keep: reduce("add", abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: root(reduce("add", widened(x) ** 2, axes, keep), 2),
    "ReduceSumSquare": lambda x, axes, keep: reduce("add", x * x, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: xp.log(reduce("add", widened(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: xp.logsumexp(widened(x), axes, keepdims=keep),
}


def axes_of(node: Node, operand: Tensor | None, rank: int) -> list[int]:
    """The axes that an op takes as an attribute in older opsets, and as an operand in newer ones."""
    given: Sequence[int] = node.get("axes", ()) if operand is None else known_ints(operand, "the axes")
    return [axis_of(axis, rank) for axis in given]


@OPS.op(*_COMBINERS, *_COMPOSED)
def reduction(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = tuple(sorted(set(axes_of(node, axes, x.ndim))))
    if not chosen and not node.get("noop_with_empty_axes"):
        chosen = tuple(range(x.ndim))
    if node.op in _COMBINERS:
        return reduce(_COMBINERS[node.op], x, chosen, bool(node["keepdims"]))
    return cast(_COMPOSED[node.op](x, chosen, bool(node["keepdims"])), x.dtype)


@OPS.op("ArgMax", "ArgMin")
def position_of_extreme(node: Node, x: Tensor) -> Tensor:
    axis, find = axis_of(node["axis"], x.ndim), xp.argmax if node.op == "ArgMax" else xp.argmin
    if node.get("select_last_index"):
        return x.shape[axis] - 1 - find(flip(x, axis), axis, keepdims=bool(node["keepdims"]))
    return find(x, axis, keepdims=bool(node["keepdims"]))


@OPS.op("CumSum", "CumProd")
def running(node: Node, x: Tensor, along: Tensor) -> Tensor:
    axis, multiplies = axis_of(known_ints(along, "the axis")[0], x.ndim), node.op == "CumProd"
    x = Cumulative("multiply" if multiplies else "add", axis)(flip(x, axis) if node["reverse"] else x)
    x = shifted(x, axis, int(multiplies)) if node["exclusive"] else x
    return flip(x, axis) if node["reverse"] else x


@OPS.op("TopK")
def top_k(node: Node, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    axis, count = axis_of(node["axis"], x.ndim), node["k"] if k is None else shape_in(k)[0]
    length = shape_of(x)[axis]
    require_size(length - count, "cannot take the top {} of {} elements", count, length)
    order = xp.argsort(x, axis=axis, descending=bool(node.get("largest", 1)), stable=True)
    indices = slice_axis(order, axis, 0, count)
    return [xp.take_along_axis(x, indices, axis), indices]


@OPS.op("Unique")
def unique(node: Node, x: Tensor) -> list[Tensor]:
    if node.get("axis") is None:
        axis, x = 0, xp.reshape(x, -1)
    else:
        axis = axis_of(node["axis"], x.ndim)
    count, *rest = shape_of(move_axis(x, axis, 0))
    rows = reshape(move_axis(x, axis, 0), (count, sizes.product(rest)))

    def by_column(order: Tensor, column: Tensor) -> tuple[Tensor, None]:
        return Gather(0)(order, xp.argsort(Gather(0)(column, order), stable=True)), None

    order, _ = scan(by_column, iota(count), rows.T, reverse=True)
    ranked = Gather(0)(rows, order)
    opens = reduce("maximum", ranked != shifted(ranked, 0, 0), [1]) | (iota(count) == 0)
    (starts,) = xp.nonzero(opens)
    first, groups = Gather(0)(order, starts), Cumulative("add", 0)(cast(opens, INT64)) - 1
    if not node["sorted"]:
        by_appearance = xp.argsort(first)
        first, groups = Gather(0)(first, by_appearance), Gather(0)(xp.argsort(by_appearance), groups)
    inverse = scatter(full([count], 0, INT64), groups, [order], None)
    return [Gather(axis)(x, first), first, inverse, xp.bincount(groups, length=as_dim(shape_of(first)[0]))]
