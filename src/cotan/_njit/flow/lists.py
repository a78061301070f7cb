"""Lists. One whose length is known holds its items as they are; any other holds them stacked, as `Rows`."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from cotan._array import joining
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64
from cotan._njit.flow.control import fork, switch
from cotan._njit.flow.layouts import ITEMS, NOTHING, Block, Copy, Layout, Number, Parts, Rows, Stacked, unify_items
from cotan._njit.flow.packing import Packer, Unpacker, blocks, joined
from cotan._njit.lines import refuse
from cotan._njit.values.errors import check, fail
from cotan._njit.values.numbers import NUMBERS, as_int, binary, dtype_of, is_weak, size_of, traced
from cotan._njit.values.objects import Choice, List, options_of
from cotan._njit.values.views import position
from cotan._ops.checks import conform
from cotan._ops.creation import weak
from cotan._ops.elementwise import convert
from cotan._ops.movement import Identity, full, slice_axis, stack

IN_A_LIST = "in a list"  # why an array and a list are twins; no tag can tell those apart


def length(items: List) -> Any:
    contents = items.read()
    return contents.length if isinstance(contents, Rows) else len(contents)


def pick(options: Sequence[Any], index: Any) -> Any:
    """`options[index]`, for a tuple or a list of known length."""
    at = position(index, len(options))
    if isinstance(at, int):
        return options[at]
    if not options:
        fail(IndexError, "the sequence is empty")
    if all(isinstance(x, NUMBERS) for x in options):
        if len(options) > 4 and len({(dtype_of(x), is_weak(x)) for x in options}) == 1:
            x = stack([traced(x) for x in options])[at]
            return weak(x) if is_weak(options[0]) else x
        return switch(traced(at), [partial(lambda x: x, x) for x in options])
    return Choice(traced(at), tuple(options))


def as_rows(items: List, item: Layout = NOTHING) -> Rows:
    """The contents, stacked, in a layout that also holds `item`."""
    contents = items.read()
    own = [contents.item] if isinstance(contents, Rows) else map(ITEMS.describe, contents)
    return _stacked(items, unify_items(reduce(unify_items, own, NOTHING), item), contents)


def _stacked(owner: List, item: Layout, contents: Any) -> Rows:
    packer = Packer(ITEMS)
    rows = packer.rows(item, contents)
    for original in set().union(*packer.originals.values()):
        owner.copies(original, IN_A_LIST)
    return rows


def of_vector(x: Tensor, is_weak: bool) -> Rows:
    return Rows(Number(x.dtype, is_weak), (Identity()(x),), as_dim(shape_of(x)[0]))


def _filled(rows: Rows) -> list[Tensor]:
    return list(rows.columns)


def get(items: List, index: Any) -> Any:
    rows = items.read()
    if not isinstance(rows, Rows):
        return pick(rows, index)
    if rows.item == NOTHING:
        fail(IndexError, "list index out of range")
    own, at = blocks(rows.item), _position(rows, index)
    tensors = [column[at] for column in rows.columns]
    lengths = iter(tensors[len(own) :])
    unpacker = Unpacker([_trimmed(x, block, [next(lengths) for _ in block.shape]) for x, block in zip(tensors, own)])
    item = unpacker.unpack(rows.item)
    for copy in unpacker.copies.values():
        copy.copies(items, IN_A_LIST)
    return item


def _position(rows: Rows, index: Any) -> Any:
    return position(index, shape_of(rows.columns[0])[0] if rows.columns else size_of(rows.length))


def _trimmed(x: Tensor, block: Block, lengths: Sequence[Tensor]) -> Tensor:
    for axis, (size, count) in enumerate(zip(block.shape, lengths)):
        x = slice_axis(x, axis, 0, size_of(count) if size is None else size)
    return x


def put(items: List, index: Any, value: Any) -> None:
    contents = items.read()
    if not isinstance(contents, Rows):
        at = position(index, len(contents))
        if isinstance(at, int):
            return items.write([*contents[:at], value, *contents[at + 1 :]])
        if not all(isinstance(x, NUMBERS) for x in contents):
            return switch(traced(at), [partial(put, items, k, value) for k in range(len(contents))])
    rows = as_rows(items, ITEMS.describe(value))
    at, columns = _position(rows, index), []
    for column, row in zip(rows.columns, _stacked(items, rows.item, [value]).columns):
        if shape_of(column)[1:] != shape_of(row)[1:]:
            both, count = joined([column, row]), shape_of(column)[0]
            column, row = slice_axis(both, 0, 0, count), slice_axis(both, 0, count, 1)
        columns.append(column.at[at].set(row[0]))
    items.write(Rows(rows.item, tuple(columns), rows.length))


def extend(items: List, more: List) -> None:
    if not isinstance(items.read(), Rows) and not isinstance(more.read(), Rows):
        return items.write([*items.read(), *more.read()])
    rows = as_rows(items, as_rows(more).item)
    new = as_rows(more, rows.item)
    for original in list(more.twins):
        items.copies(original, IN_A_LIST)
    columns = tuple(joined(pair) for pair in zip(rows.columns, new.columns))
    items.write(Rows(rows.item, columns, binary("add", rows.length, new.length)))


def append(items: List, value: Any) -> None:
    extend(items, List([value]))


def sliced(items: List, part: slice) -> List:
    contents = items.read()
    bounds = [None if x is None else as_int(x) for x in (part.start, part.stop, part.step)]
    if not isinstance(contents, Rows) and all(x is None or isinstance(x, int) for x in bounds):
        return List(contents[slice(*bounds)])
    return rearranged(items, lambda column: column[slice(*bounds)])


def rearranged(items: List, change: Any) -> List:
    """A new list, with `change` applied to each column."""
    rows = as_rows(items)
    if rows.item == NOTHING:
        return List([])
    if not rows.columns:
        refuse("a list of constants has a length that depends on data", hint="count them in an int")
    first, *others = (change(column) for column in _filled(rows))
    count = shape_of(first)[0]
    columns = first, *(conform(x, (count, *shape_of(x)[1:]), "list") for x in others)
    result = List(Rows(rows.item, columns, as_dim(count)))
    if any(block.shape for block in blocks(rows.item)):
        result.copies(items, IN_A_LIST)
    return result


def as_tensor(items: List) -> Tensor:
    """What `np.array` makes of a list of `Rows`."""
    rows = items.read()
    if rows.item == NOTHING:
        return full((0,), 0, FLOAT64)
    own, columns = blocks(rows.item), _filled(rows)
    count = shape_of(columns[0])[0] if columns else 0
    tensors = iter(conform(x, (count, *shape_of(x)[1:]), "list") for x in columns[: len(own)])
    lengths = iter(columns[len(own) :])

    def gathered(layout: Layout) -> Tensor:
        match layout:
            case Number():
                return next(tensors)
            case Copy(contents=Block()):
                return _regular(next(tensors), lengths)
            case Copy(contents=Stacked(Number())):
                next(tensors)
                return _regular(next(tensors), lengths)
            case Copy(contents=Parts(_, parts)) | Parts(_, parts) if parts:
                return joining.stack([gathered(part) for part in parts], 1)
        refuse("this list cannot become an array", hint="give it numbers, or tuples, lists or arrays of numbers")

    return gathered(rows.item)


def _regular(column: Tensor, lengths: Any) -> Tensor:
    for size in shape_of(column)[1:]:
        check((next(lengths) == as_dim(size)).all(), ValueError, "the items of the list differ in shape")
    return column


def merged_number(choice: Choice) -> Tensor:
    """A number that may have one of several types, in a type that holds them all."""
    if not all(isinstance(x, NUMBERS) for x in options_of(choice)):
        refuse("an item of this list is of another kind on another path", hint="put the items in a tuple")
    layout: Any = reduce(unify_items, map(ITEMS.describe, options_of(choice)))
    return fork(choice, lambda x: convert(x, layout.dtype))


def replace(items: List, new: List) -> None:
    """`items[:] = new`, where `new` is a list that the program does not have."""
    twins = [twin for twin in new.twins if twin is not items]
    items.write(new.read())
    for twin in twins:
        items.copies(twin, IN_A_LIST)


def drop_last(items: List) -> None:
    replace(items, sliced(items, slice(-1)))
