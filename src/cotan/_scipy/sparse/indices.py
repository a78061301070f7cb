"""Work on the indices of a sparse matrix. It is done while tracing if they are known, and with the data otherwise."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from cotan._array.sets import unique_inverse
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT32, INT64
from cotan._ir.errors import DTypeError, PatternError, ShapeError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size
from cotan._ops.checks import Assert
from cotan._ops.creation import as_tensor, size_value
from cotan._ops.cumulative import Cumulative
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import full, reshape, slice_axis, zeros
from cotan._ops.reduction import reduce
from cotan._transforms.engine.known import Constants

BAD_PATTERN = "a sparse matrix has an index outside its shape, or an indptr that does not rise from 0 to len(data)"
BAD_PATTERN_HINT = "check the indices and the shape that it was made with"


def folding(*operands: Tensor | Size) -> AbstractContextManager[None]:
    """Inside this, ops run at once if all the operands are known."""
    are_known = all(is_concrete(x) if isinstance(x, Tensor) else isinstance(x, int) for x in operands)
    return recording_into(None) if are_known else nullcontext()


def length(x: Tensor) -> Size:
    return shape_of(x)[0]


def index_vector(given: Any, name: str) -> Tensor:
    """A user's indices, as real values if they can be worked out."""
    x = as_tensor(np.asarray(given) if isinstance(given, range) or _is_plain_list(given) else given)
    if x.ndim != 1:
        raise ShapeError(f"sparse: {name} must be a vector, not {type_of(x)}")
    if x.dtype.kind not in "iu" and length(x) != 0:
        raise DTypeError(f"sparse: {name} must be integers, not {type_of(x)}", hint="convert them with astype")
    known = None if is_concrete(x) else Constants().array(x)
    return x if known is None else Tensor(known)


def _is_plain_list(given: Any) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(item, int | np.integer) for item in given)


def stored(x: Tensor, *bounds: Size) -> Tensor:
    """Indices that are known to be within `bounds`, in 32 bits if those allow."""
    with folding(x):
        return cast(x, INT32 if all(sizes.at_most(bound, np.iinfo(INT32).max) for bound in bounds) else INT64)


def checked(x: Tensor, is_valid: Tensor) -> Tensor:
    if not is_concrete(is_valid):
        return Assert("index", BAD_PATTERN, BAD_PATTERN_HINT)(x, is_valid)
    if not is_valid._data:
        raise PatternError(BAD_PATTERN, BAD_PATTERN_HINT)
    return x


def within(x: Tensor, extent: Size) -> Tensor:
    """`x` as int64, checked to be in `range(extent)`."""
    with folding(x, extent):
        x = cast(x, INT64)
        return checked(x, (reduce("minimum", x) >= 0) & (reduce("maximum", x) < size_value(extent)))


def spans_data(indptr: Tensor, count: Size) -> Tensor:
    first, last = (reshape(slice_axis(indptr, 0, at, 1), ()) for at in (0, length(indptr) - 1))
    return (first == 0) & (cast(last, INT64) == size_value(count))


def rising(indptr: Tensor, count: Size) -> Tensor:
    """`indptr` as int64, checked to rise from 0 to `count`."""
    with folding(indptr, count):
        indptr, rows = cast(indptr, INT64), length(indptr) - 1
        rises = reduce("minimum", slice_axis(indptr, 0, 0, rows) <= slice_axis(indptr, 0, 1, rows))
        return checked(indptr, rises & spans_data(indptr, count))


def _running_counts(positions: Tensor, total: Size) -> Tensor:
    """For each number in `range(total)`, how many of `positions` are at most that."""
    counts = Scatter(0, "add")(full((total,), 0, INT64), full(shape_of(positions), 1, INT64), positions)
    return Cumulative("add", 0)(counts)


def rows_of(indptr: Tensor, count: Size) -> Tensor:
    """The row of each of `count` entries: `[0, 2, 2, 3]` gives `[0, 0, 2]`."""
    with folding(indptr, count):
        return _running_counts(rising(indptr, count), count) - 1


def take(values: Tensor, positions: Tensor) -> Tensor:
    """`values[positions]`, with 0 for a position out of range."""
    return Gather(0)(values, positions)


def summed_into(total: Size, values: Tensor, positions: Tensor) -> Tensor:
    return Scatter(0, "add")(zeros(TensorType((total, *shape_of(values)[1:]), values.dtype)), values, positions)


def compressed(values: Tensor, rows: Tensor, columns: Tensor, shape: tuple[Size, Size]) -> tuple[Tensor, ...]:
    """The data, indices and indptr of entries in any order. Duplicates are summed, and each row is sorted."""
    with folding(rows, columns, *shape):
        width = size_value(shape[1])
        keys, slots = unique_inverse(rows * width + columns)
        bounds = *shape, length(values)
        indices = stored(keys % width, *bounds)
        indptr = stored(_running_counts(keys // width + 1, shape[0] + 1), *bounds)
    is_in_order = is_concrete(slots) and np.array_equal(slots._data, np.arange(len(slots._data)))
    return values if is_in_order else summed_into(length(keys), values, slots), indices, indptr
