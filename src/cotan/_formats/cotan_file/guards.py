"""What keeps a file's ops inside their buffers.

While tracing, the function that builds an op makes sure that it is in range, and the op trusts it. A file has had no
such caller. So each of those conditions is stated here, and is proved, or else checked when the code runs.

For `slice(x, starts=[4], shape=[2])` of an `x` of length `n`, the margins to the two ends are `4` and `n - 6`. The
first is not negative. The second becomes a check, or refuses the file if `n` is a number below 6.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from cotan._array.sorting import ArgSort, SearchSorted, Sort
from cotan._core.tensor import Tensor
from cotan._formats.cotan_file.container import check
from cotan._formats.cotan_file.vocabulary import MOST_ELEMENTS
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64
from cotan._ir.graph import Node, Op, TensorType
from cotan._ir.sizes import Monomial, Shape, Size
from cotan._linalg.fourier import Irfft
from cotan._linalg.singular import Pinv
from cotan._ops.checks import Assert, CheckSize, broadcast_shapes
from cotan._ops.convolution import Convolve
from cotan._ops.creation import size_value
from cotan._ops.cumulative import Recurrence
from cotan._ops.elementwise import Cast, Elementwise, cast
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import Pad, Reshape, Slice
from cotan._ops.polygamma import Polygamma
from cotan._ops.softmax import Softmax
from cotan._ops.updating import UpdateSlice
from cotan._ops.windows import Affine, Matrix, OverlapAdd, WindowMaximum, reach
from cotan._scipy.sparse.products import SparseProduct
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop
from cotan._transforms.custom.linear_solve import LinearSolve
from cotan._transforms.custom.ops import Custom

_HINT = "the model does not fit inputs of these sizes, or its file was tampered with"
_MOST_ORDER = 64


class Bounds(NamedTuple):
    """Each of `margins` is at least 0, unless one of `counts` is 0 so that no element is touched."""

    margins: Sequence[Size] = ()
    counts: Shape = ()
    offsets: Sequence[Size] = ()  # further sizes that the op computes, which must not overflow


def is_guard(op: Op) -> bool:
    return isinstance(op, Assert) and op.hint == _HINT


def _view(starts: Shape, steps: Matrix, view: Shape, whole: Shape) -> Bounds:
    ends = [reach(start, row, view) for start, row in zip(starts, steps)]
    margins = [margin for (low, high), size in zip(ends, whole) for margin in (low, size - 1 - high)]
    return Bounds(margins, view, [step * count for row in steps for step, count in zip(row, view)])


def _window(op: Slice | Pad | UpdateSlice, view: Shape, whole: Shape) -> Bounds:
    steps = tuple(tuple(step if at == row else 0 for at in range(len(view))) for row, step in enumerate(op.steps))
    return _view(op.starts, steps, view, whole)


def _reshape(op: Reshape, x: TensorType) -> Bounds:
    excess = sizes.product(op.shape) - x.size
    return Bounds([excess, -excess])


def _convolve(op: Convolve, x: TensorType, w: TensorType) -> Bounds:
    rank, window = len(op.positions), w.shape[3:]
    check(len(op.strides) == len(op.dilation) == rank > 0, "strides and dilation need a number for each axis")
    check(len(op.padded) == len(op.below) == len(op.spacing) in (0, rank), "padding needs a number for each axis")
    check(min(op.strides + op.dilation + op.spacing) > 0, "a step is not positive")
    check(all(map(sizes.nonnegative, op.padded)) or not sizes.is_static(op.padded), "a padded size is negative")
    moves = [(s * p, d * k) for s, p, d, k in zip(op.strides, op.positions, op.dilation, window)]
    lasts = [a + b - s - d for (a, b), s, d in zip(moves, op.strides, op.dilation)]
    spread = [step * size for step, size in zip(op.spacing, x.shape[3:])]
    offsets = [*(move for pair in moves for move in pair), *spread, sizes.product(x.shape[:3] + op.padded)]
    return Bounds(
        [size - 1 - last for size, last in zip(op.padded or x.shape[3:], lasts)], op.positions + window, offsets
    )


def _indices(indices: Sequence[TensorType]) -> None:
    picked = broadcast_shapes([index.shape for index in indices], "index")
    fits = all(a in (1, b) for index in indices for a, b in zip(index.shape[::-1], picked[::-1]))
    check(fits, "the indices do not broadcast")


def _loop(op: Loop, *inputs: TensorType) -> Bounds:
    check(min(op.captures, op.carries) >= 0 and op.captures + op.carries <= len(inputs), "too few operands")
    check(op.checkpoints is None or op.checkpoints > 0, "checkpoints is not positive")
    return Bounds([] if op.length is None else [op.length])


def _linear_solve(op: LinearSolve, *inputs: TensorType) -> None:
    check(0 <= op.captures <= len(inputs), "too few operands")
    vector = list(inputs[op.captures :])
    for graph in filter(None, [op.matvec, op.body, op.tangent_solve, op.adjoint_solve]):
        results = graph.output_types[: len(vector) if graph is op.body else None]
        check(graph.input_types == list(inputs) and results == vector, "a graph is not from a vector to a vector")


def _axes(x: TensorType, *axes: int) -> None:
    check(sorted(set(axes)) == list(axes) and all(0 <= axis < x.rank for axis in axes), f"{x} has no axes {axes}")


def _softmax(op: Softmax, x: TensorType) -> None:
    _axes(x, *op.axes)
    check(x.dtype in (FLOAT32, FLOAT64), f"it is not defined for {x.dtype}")


# For each op whose `infer` leaves something to its callers. An entry raises, or gives what remains to be shown.
CONDITIONS: dict[type[Op], Callable[..., Bounds | None]] = {
    Slice: lambda op, x: _window(op, op.shape, x.shape),
    Pad: lambda op, x: _window(op, x.shape, op.shape),
    UpdateSlice: lambda op, x, values: _window(op, values.shape, x.shape),
    Affine: lambda op, x: _view(op.starts, op.steps, op.shape, x.shape),
    OverlapAdd: lambda op, x: _view(op.starts, op.steps, x.shape, op.shape),
    Reshape: _reshape,
    Convolve: _convolve,
    Gather: lambda op, x, *indices: _indices(indices),
    Scatter: lambda op, x, values, *indices: _indices(indices),
    Loop: _loop,
    LinearSolve: _linear_solve,
    Custom: lambda op, *inputs: check(0 <= op.captures <= len(inputs), "too few operands"),
    Elementwise: lambda op, *inputs: check(len(inputs) == len(op.rules.partials), "the wrong number of operands"),
    Recurrence: lambda op, a, b: check(a == b, f"{a} and {b} differ"),
    WindowMaximum: lambda op, x: check(0 <= op.rank <= x.rank, f"{x} has no windows of rank {op.rank}"),
    Softmax: _softmax,
    Sort: lambda op, x: _axes(x, op.axis),
    ArgSort: lambda op, x: _axes(x, op.axis),
    SearchSorted: lambda op, table, values: check(table.dtype == values.dtype, f"{table} and {values} differ in dtype"),
    Polygamma: lambda op, x: check(1 <= op.order <= _MOST_ORDER, f"the order is not between 1 and {_MOST_ORDER}"),
    SparseProduct: lambda op, first, second, indices, indptr: Bounds([op.columns, indptr.size - 1]),
    Irfft: lambda op, x: Bounds([op.length - 1]),
    Pinv: lambda op, a, cutoff: check(cutoff.shape in ((), a.shape[:-2]), f"{cutoff} is no cutoff for {a}"),
    CheckSize: lambda op: check(len(op.details) <= 2, "more than two details"),
}


def bounds_of(op: Op, inputs: Sequence[TensorType]) -> Bounds:
    return (CONDITIONS[type(op)](op, *inputs) if type(op) in CONDITIONS else None) or Bounds()


def guarded(op: Op, inputs: list[Tensor], bounds: Bounds, results: Sequence[TensorType]) -> list[Tensor]:
    """The inputs, the first of them behind a check of what cannot be proved. No pass can move an op above its input."""
    lengths = [size for type in results for size in type.shape] + list(op.padded if isinstance(op, Convolve) else ())
    conditions = [size_value(size) >= 0 for size in dict.fromkeys(lengths) if not sizes.nonnegative(size)]
    margins = [] if 0 in bounds.counts else [size for size in bounds.margins if not sizes.nonnegative(size)]
    counts = [size for size in bounds.counts if not sizes.nonnegative(size - 1)]
    check(counts or all(isinstance(size, sizes.Poly) for size in margins), "it would leave its buffer")
    if margins:
        inside = reduce(operator.and_, [size_value(size) >= 0 for size in margins])
        conditions.append(reduce(operator.or_, [size_value(size) == 0 for size in counts], inside))
    if isinstance(op, Branch) and not (len(op.branches) > 1 and _is_from_bool(inputs[0])):
        conditions.append((inputs[0] >= 0) & (inputs[0] < len(op.branches)))
    if not conditions:
        return inputs
    ok, message = reduce(operator.and_, conditions), f"{op.name}: would reach outside its tensors"
    if not inputs:
        Assert("shape", message, _HINT, always=True)(ok, ok)
        return inputs
    # The derivative of an update touches the same window, and may run where the update itself is not needed.
    return [Assert("shape", message, _HINT, always=isinstance(op, UpdateSlice))(inputs[0], ok), *inputs[1:]]


def _is_from_bool(index: Tensor) -> bool:
    node: Node | None = index._data.node
    return node is not None and type(node.op) is Cast and node.inputs[0].dtype == BOOL


def guard_magnitude(monomial: Monomial, coefficient: int) -> None:
    """Proofs are about integers, and code computes in 64 bits. So each term of a size is also computed as a float."""
    term = reduce(operator.mul, [abs(cast(size_value(atom.poly), FLOAT64)) for atom in monomial])
    ok = term <= MOST_ELEMENTS / coefficient
    Assert("shape", "a size of this model is too large to count", _HINT, always=True)(ok, ok)
