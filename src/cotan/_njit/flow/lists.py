"""Lists. One whose length is known holds its items as they are; any other holds copies of them, stacked as `Rows`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64
from cotan._njit.compilation import current
from cotan._njit.flow.control import fork, switch
from cotan._njit.flow.layouts import ITEMS, NOTHING, Block, Layout, Number, Rows, unify_items
from cotan._njit.flow.packing import Packer, Unpacker, blocks, joined, widened
from cotan._njit.lines import refuse
from cotan._njit.values.errors import check, fail
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import (
    NUMBERS,
    as_int,
    binary,
    both,
    dtype_of,
    extreme,
    is_weak,
    select,
    size_of,
    traced,
)
from cotan._njit.values.objects import Choice, List, options_of
from cotan._njit.values.views import position, slice_bounds
from cotan._ops.checks import conform
from cotan._ops.creation import iota, weak
from cotan._ops.elementwise import convert
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import Identity, pad_axis, slice_axis, stack

IN_A_LIST = "in a list"  # why an object and a list's items may alias; no tag can tell those apart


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


def merged_number(choice: Choice) -> Tensor:
    """A number that may have one of several types, in a type that holds them all."""
    if not all(isinstance(x, NUMBERS) for x in options_of(choice)):
        refuse("an item of this list is of another kind on another path", hint="put the items in a tuple")
    layout: Any = reduce(unify_items, map(ITEMS.describe, options_of(choice)))
    return fork(choice, lambda x: convert(x, layout.dtype))


def of_vector(x: Tensor, is_weak: bool) -> Rows:
    count = as_dim(shape_of(x)[0])
    return Rows(Number(x.dtype, is_weak), (Identity()(x),), count, count)


def as_rows(items: List, item: Layout = NOTHING) -> Rows:
    """The contents, stacked, in a layout that also holds `item`."""
    contents = items.read()
    own = [contents.item] if isinstance(contents, Rows) else map(ITEMS.describe, contents)
    return _stacked(items, unify_items(reduce(unify_items, own, NOTHING), item), contents)


def _stacked(owner: List, item: Layout, contents: Any) -> Rows:
    packer = Packer(ITEMS)
    rows = packer.rows(item, contents)
    owner.may_repeat |= packer.has_repeats
    for original in set().union(*packer.originals.values()):
        owner.items.stands_for(original, IN_A_LIST)
    return rows


def filled(rows: Rows) -> list[Tensor]:
    """The columns without their spare rows."""
    return [slice_axis(column, 0, 0, size_of(rows.length)) for column in rows.columns]


def _position(rows: Rows, index: Any) -> Tensor:
    """It is checked against the length, so that what reads no item does not depend on the columns."""
    index = as_int(index)
    at = select(binary("lt", index, 0), binary("add", index, rows.length), index)
    check(both(binary("ge", at, 0), binary("lt", at, rows.length)), IndexError, "list index out of range")
    if rows.item == NOTHING:
        fail(IndexError, "list index out of range")
    return convert(at, INT64)


def get(items: List, index: Any) -> Any:
    rows = items.read()
    if not isinstance(rows, Rows):
        return pick(rows, index)
    own, at = blocks(rows.item), _position(rows, index)
    tensors = [Gather(0)(column, at) for column in rows.columns]
    lengths = iter(tensors[len(own) :])
    unpacker = Unpacker([_trimmed(x, block, [next(lengths) for _ in block.shape]) for x, block in zip(tensors, own)])
    item = unpacker.unpack(rows.item)
    for copy in unpacker.copies.values():
        copy.stands_for(items.items, IN_A_LIST)
        copy.after_write = partial(
            _write_through, items, items.rearrangements, at, item, list(unpacker.copies.values())
        )
    return item


def _trimmed(x: Tensor, block: Block, lengths: Sequence[Tensor]) -> Tensor:
    for axis, (size, count) in enumerate(zip(block.shape, lengths)):
        x = slice_axis(x, axis, 0, size_of(count) if size is None else size)
    return x


def _write_through(items: List, rearrangements: int, at: Tensor, item: Any, parts: list[Mutable], before: Any) -> None:
    """`rows[i][j] = v` wrote to a copy. If that is surely item `at` and no other, it goes back, and both are fresh."""
    if items.rearrangements == rearrangements and not items.may_repeat:
        stale = current().stale
        for fresh in (items.items, *parts):
            if fresh not in before:
                stale.pop(fresh, None)
        _put_row(items, at, item)


def _note_new_item(items: List, value: Any) -> None:
    """An object that is older than this step of a loop, or is in the list already, may be in it twice."""
    packer = Packer(ITEMS)
    packer.pack(ITEMS.describe(value), value)
    step = max((region.born for region in current().regions if region.is_loop), default=0)
    for original in set().union(*packer.originals.values()):
        items.may_repeat |= (items.born < step and original.born < step) or bool(original.aliases)


def _put_row(items: List, at: Tensor, value: Any) -> None:
    rows = as_rows(items, ITEMS.describe(value))
    pairs = [widened(pair) for pair in zip(rows.columns, _stacked(items, rows.item, [value]).columns)]
    columns = tuple(Scatter(0, None, unique=True)(column, row[0], at) for column, row in pairs)
    items.write(Rows(rows.item, columns, rows.length, rows.most))


def put(items: List, index: Any, value: Any) -> None:
    contents = items.read()
    if not isinstance(contents, Rows):
        at = position(index, len(contents))
        if isinstance(at, int):
            return items.write([*contents[:at], value, *contents[at + 1 :]])
        if not all(isinstance(x, NUMBERS) for x in contents):
            return switch(traced(at), [partial(put, items, k, value) for k in range(len(contents))])
    _note_new_item(items, value)
    items.rearrangements += 1
    _put_row(items, _position(as_rows(items), index), value)


def append(items: List, value: Any) -> None:
    contents = items.read()
    if not isinstance(contents, Rows):
        return items.write([*contents, value])
    _note_new_item(items, value)
    if items.room is None:
        return _concatenate(items, List([value]))
    count = binary("add", contents.length, 1)
    items.write(Rows(contents.item, contents.columns, count, extreme("maximum", contents.most, count)))
    _put_row(items, convert(contents.length, INT64), value)


def extend(items: List, more: List) -> None:
    if not isinstance(more.read(), Rows):
        for value in more.read():
            append(items, value)
    else:
        items.may_repeat = True
        _concatenate(items, more)


def _concatenate(items: List, more: List) -> None:
    rows = as_rows(items, as_rows(more).item)
    new = as_rows(more, rows.item)
    items.items.stands_for(more.items, IN_A_LIST)
    columns = [joined(pair) for pair in zip(filled(rows), filled(new))]
    _store(items, rows.item, columns, binary("add", rows.length, new.length))


def _store(items: List, item: Layout, columns: Sequence[Tensor], count: Any) -> None:
    old = as_rows(items, item)
    if items.room is not None:
        pairs = map(widened, zip(old.columns, columns))
        columns = [Scatter(0, None, unique=True)(room, new, iota(shape_of(new)[0])) for room, new in pairs]
    items.write(Rows(item, tuple(columns), count, extreme("maximum", old.most, count)))


def reserve(items: List, item: Layout, room: Any) -> None:
    """Give the list `room` rows, which must be enough for as long as `items.room` is set."""
    rows, items.room = as_rows(items, item), room
    items.set(Rows(rows.item, tuple(pad_axis(x, 0, 0, room) for x in filled(rows)), rows.length, rows.most))


def replace(items: List, new: List) -> None:
    """`items[:] = new`, where `new` is a list that the program does not have."""
    items.rearrangements += 1
    if not isinstance(items.read(), Rows) and not isinstance(new.read(), Rows):
        return items.write(new.read())
    rows = as_rows(new, as_rows(items).item)
    items.items.stands_for(new.items, IN_A_LIST)
    items.may_repeat |= new.may_repeat
    _store(items, rows.item, filled(rows), rows.length)


def drop_last(items: List) -> None:
    old = items.read()
    items.rearrangements += 1
    items.write(Rows(old.item, old.columns, old.length - 1, old.most) if isinstance(old, Rows) else old[:-1])


def sliced(items: List, part: slice) -> List:
    contents = items.read()
    bounds = slice_bounds(part)
    if not isinstance(contents, Rows) and all(x is None or isinstance(x, int) for x in bounds):
        return List(contents[slice(*bounds)])
    return rearranged(items, lambda column: column[slice(*bounds)])


def rearranged(items: List, change: Callable[[Tensor], Tensor]) -> List:
    """A new list, with `change` applied to each column."""
    rows = as_rows(items)
    if rows.item == NOTHING:
        return List([])
    if not rows.columns:
        refuse("a list of constants has a length that depends on data", hint="count them in an int")
    first, *others = map(change, filled(rows))
    count = shape_of(first)[0]
    columns = Identity()(first), *(conform(x, (count, *shape_of(x)[1:]), "list") for x in others)
    result = List(Rows(rows.item, columns, as_dim(count), as_dim(count)))
    result.items.stands_for(items.items, IN_A_LIST)
    result.may_repeat = True
    return result
