"""A list of `Rows` as one tensor."""

from collections.abc import Iterator

from numpy.lib.array_utils import normalize_axis_index

from cotan._array import joining
from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64
from cotan._njit.flow.layouts import NOTHING, Block, Copy, Layout, Number, Parts, Rows, Stacked
from cotan._njit.flow.lists import filled
from cotan._njit.flow.packing import blocks
from cotan._njit.lines import refuse
from cotan._njit.values.errors import check
from cotan._njit.values.numbers import binary, size_of
from cotan._ops.creation import iota
from cotan._ops.movement import full, slice_axis


def stacked(rows: Rows) -> Tensor:
    """What `np.array` makes of the list."""
    if rows.item == NOTHING:
        return full((0,), 0, FLOAT64)
    columns, count = filled(rows), len(blocks(rows.item))
    tensors, shapes = iter(columns[:count]), iter(columns[count:])

    def gathered(layout: Layout) -> Tensor:
        match layout:
            case Number():
                return next(tensors)
            case Copy(contents=Block(_, shape)):
                return _regular(next(tensors), shape, iter([next(shapes) for _ in shape]))
            case Copy(contents=Stacked(Number())):
                lengths, _, _ = next(tensors), next(tensors), next(shapes)
                return _regular(next(tensors), (None,), iter([lengths]))
            case Copy(contents=Parts(_, parts)) | Parts(_, parts) if parts:
                return joining.stack([gathered(part) for part in parts], 1)
        refuse("this list cannot become an array", hint="give it numbers, or tuples, lists or arrays of numbers")

    return gathered(rows.item)


def _regular(column: Tensor, shape: tuple[object, ...], lengths: Iterator[Tensor]) -> Tensor:
    for axis, (size, own) in enumerate(zip(shape, lengths), 1):
        if size is None:
            longest = own.max(initial=0)
            check((own == longest).all(), ValueError, "the items of the list differ in shape")
            column = slice_axis(column, axis, 0, size_of(longest))
    return column


def concatenated(rows: Rows, axis: int = 0) -> Tensor:
    """`np.concatenate`, of arrays that may differ in length."""
    check(binary("gt", rows.length, 0), ValueError, "need at least one array to concatenate")
    if not isinstance(rows.item, Copy) or not isinstance(block := rows.item.contents, Block) or not block.shape:
        refuse("only a list of arrays can be joined, if its length depends on data", hint="append arrays to it")
    (column, *lengths), axis = filled(rows), normalize_axis_index(axis, len(block.shape))
    column = _regular(column, (*block.shape[:axis], 0, *block.shape[axis + 1 :]), iter(lengths))
    column = xp.moveaxis(column, axis + 1, 1)
    if block.shape[axis] is None:
        column = column[iota(shape_of(column)[1]) < lengths[axis][:, None]]
    else:
        column = column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])
    return xp.moveaxis(column, 0, axis)
