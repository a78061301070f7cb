"""Values to the tensors of a layout, and back.

Union(Known(None), Number(float64))      None is [0, 0.0], and 2.5 is [1, 2.5]: a tag, and each member's tensors
Stacked(Number(float64))                 [1.5, 2.5] is [2, 2, [1.5, 2.5]]: its length, its greatest, and a column
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import TensorType
from cotan._njit.compilation import Region
from cotan._njit.flow import layouts
from cotan._njit.flow.layouts import Block, Boundary, Copy, Known, Layout, Number, Parts, Rows, Stacked, Union, ViewOf
from cotan._njit.flow.ops import emit_branch
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import plain, size_of
from cotan._njit.values.objects import UNDEFINED, Choice, Instance, List, put_together, take_apart
from cotan._njit.values.views import Axis, View
from cotan._ops.creation import constant, size_value, weak
from cotan._ops.elementwise import cast, convert
from cotan._ops.movement import concat, full, insert_axes, pad_axis

Slot = tuple[Hashable, ...]  # the path to a part of a layout
_SCALAR_INT = Block(INT64, ())


def blocks(layout: Layout) -> list[Block]:
    """The type of each tensor."""
    match layout:
        case Number(dtype):
            return [Block(dtype, ())]
        case Block():
            return [layout]
        case Parts(_, parts):
            return [block for part in parts for block in blocks(part)]
        case ViewOf(numbers=inner) | Copy(contents=inner):
            return blocks(inner)
        case Union(members):
            return [_SCALAR_INT, *(block for member in members for block in blocks(member))]
        case Stacked(item, room):
            own = blocks(item)
            shapes = [_SCALAR_INT for block in own for _ in block.shape]
            return [_SCALAR_INT, _SCALAR_INT, *(Block(block.dtype, (room, *block.shape)) for block in own + shapes)]
    return []


def blank(layout: Layout) -> list[Tensor]:
    return [full([0 if n is None else n for n in block.shape], 0, block.dtype) for block in blocks(layout)]


def new_inputs(region: Region, layout: Layout) -> list[Tensor]:
    shapes = [(block.dtype, [sizes.fresh_size() if n is None else n for n in block.shape]) for block in blocks(layout)]
    return [region.trace.new_input(TensorType(tuple(shape), dtype)) for dtype, shape in shapes]


class Packer:
    """Packs the values that leave one region, and notes which objects it copied."""

    def __init__(self, boundary: Boundary) -> None:
        self.boundary = boundary
        self.originals: dict[Slot, set[Mutable]] = {}
        self.has_repeats = False  # may a list that it stacked hold one object twice?

    def pack(self, layout: Layout, value: Any, slot: Slot = ()) -> list[Tensor]:
        if value is UNDEFINED or isinstance(layout, Known):
            return blank(layout)
        if isinstance(value, Choice):
            return self._choice(layout, value, slot)
        match layout:
            case Number(dtype):
                return [convert(plain(value), dtype)]
            case Parts(_, parts):
                items: Any = take_apart(value)
                return [x for at, pair in enumerate(zip(parts, items[1])) for x in self.pack(*pair, (*slot, at))]
            case ViewOf():
                return self.pack(layout.numbers, value.view.numbers)
            case Copy(_, contents):
                self.originals.setdefault(slot, set()).add(value.storage if isinstance(value, Array) else value)
                if isinstance(value, List) and isinstance(value.value, Rows):
                    self.originals.setdefault((*slot, "items"), set()).add(value.items)
                return [value.read()] if isinstance(value, Array) else self.pack(contents, value.read(), (*slot, "*"))
            case Union(members):
                chosen: Any = layouts.member_for(members, self.boundary.describe(value), self.boundary.copying)
                packed = [
                    self.pack(x, value if at == chosen else UNDEFINED, (*slot, at)) for at, x in enumerate(members)
                ]
                return [constant(chosen), *(x for part in packed for x in part)]
            case Stacked(item):
                rows = self.rows(item, value, slot[:-1])
                return [convert(rows.length, INT64), convert(rows.most, INT64), *rows.columns]
        raise AssertionError(layout)

    def _choice(self, layout: Layout, choice: Choice, slot: Slot) -> list[Tensor]:
        arms = []
        for option in choice.options:
            with (region := Region()).entered():
                arms.append((region, self.pack(layout, option, slot)))
        return emit_branch(choice.tag, arms)

    def rows(self, item: Layout, items: Rows | Sequence[Any], slot: Slot = ()) -> Rows:
        """The contents of a list as `Rows` of `item`. The list at `slot` counts as a copy of each array in it."""
        if isinstance(items, Rows) and items.item != layouts.NOTHING:
            return _converted(items, item)
        packer = Packer(layouts.ITEMS)
        values = () if isinstance(items, Rows) else items
        packed = [packer.pack(item, value, (at,)) for at, value in enumerate(values)]
        self.has_repeats |= any(isinstance(b, tuple) and a[0] != b[0] for a, b in find_aliasing(packer, None))
        self.originals.setdefault((*slot, "items"), set()).update(*packer.originals.values())
        if not packed:
            return Rows(item, tuple(blank(Stacked(item))[2:]), 0, 0)
        packed = [[*row, *(size_value(size) for x in row for size in shape_of(x))] for row in packed]
        columns = tuple(joined([insert_axes(x, [0]) for x in column]) for column in zip(*packed))
        return Rows(item, columns, len(packed), len(packed))


def widened(parts: Sequence[Tensor]) -> list[Tensor]:
    """Each with all its axes but the first padded to the longest."""
    parts = list(parts)
    for axis in range(1, parts[0].ndim):
        longest = reduce(sizes.maximum, (shape_of(x)[axis] for x in parts))
        parts = [pad_axis(x, axis, 0, longest) for x in parts]
    return parts


def joined(parts: Sequence[Tensor]) -> Tensor:
    return concat(widened(parts), 0)


def _converted(rows: Rows, item: Layout) -> Rows:
    if rows.item == item:
        return rows
    if _outline(rows.item) != _outline(item):
        return _restacked(rows, item)
    wanted = blocks(Stacked(item))[2:]
    return Rows(item, tuple(cast(x, block.dtype) for x, block in zip(rows.columns, wanted)), rows.length, rows.most)


def _restacked(rows: Rows, item: Layout) -> Rows:
    """Items that were all empty lists have no columns yet. Zeros are empty lists in any layout."""
    if rows.item not in (Copy(List, Parts(list, ())), Copy(List, Stacked(layouts.NOTHING))):
        refuse(
            "a list whose length depends on data gets items of different kinds",
            hint="give it numbers, tuples of one length, or arrays of one dtype and rank",
        )
    return Rows(item, tuple(blank(Stacked(item, size_of(rows.most)))[2:]), rows.length, rows.most)


def _outline(layout: Layout) -> Any:
    match layout:
        case Parts(_, parts) | Union(parts):
            return getattr(layout, "kind", None), *map(_outline, parts)
        case Copy(contents=inner) | Stacked(inner):
            return type(layout), _outline(inner)
        case Block(dtype, shape):
            return dtype, len(shape)
    return Number if isinstance(layout, Number) else layout


class Unpacker:
    """Makes values of tensors, and notes the objects that it made."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors: Iterator[Tensor] = iter(tensors)
        self.copies: dict[Slot, Mutable] = {}

    def unpack(self, layout: Layout, slot: Slot = ()) -> Any:
        match layout:
            case Known(value):
                return value
            case Number(_, is_weak):
                x = next(self.tensors)
                return weak(x) if is_weak else Tensor(x._data, x._key)
            case Parts(kind, parts):
                return put_together(kind, [self.unpack(part, (*slot, at)) for at, part in enumerate(parts)])
            case ViewOf(storage, alongs, is_read_only):
                source, starts, steps, lengths = self.unpack(layout.numbers)
                axes = tuple(map(Axis, alongs, steps, map(size_of, lengths)))
                return Array(storage, View(tuple(map(size_of, source)), starts, axes), is_read_only)
            case Copy(_, Block(in_c_order=order)):
                array = Array.new(next(self.tensors), order)
                self.copies[slot] = array.storage
                return array
            case Copy(kind, contents):
                make = kind if issubclass(kind, Mutable) else partial(Instance, kind=kind)
                self.copies[slot] = copy = make(self.unpack(contents, (*slot, "*")))
                if isinstance(copy, List):
                    self.copies[*slot, "items"], copy.may_repeat = copy.items, True
                return copy
            case Union(members):
                tag = next(self.tensors)
                return Choice(tag, tuple(self.unpack(member, (*slot, at)) for at, member in enumerate(members)))
            case Stacked(item):
                length, most, *columns = (next(self.tensors) for _ in blocks(layout))
                return Rows(item, tuple(columns), weak(length), weak(most))
        raise AssertionError(layout)


Aliasing = dict[tuple[Slot, Slot | Mutable], frozenset[Hashable]]  # which copies may be which objects, and why


def find_aliasing(packer: Packer, join: Hashable) -> Aliasing:
    """For each copy: the objects that outlive the region, and the other copies, that Python may have had there."""
    found: Aliasing = {}
    for slot, originals in packer.originals.items():
        for original in originals:
            for other, joins in [(original, frozenset[Hashable]()), *original.aliases.items()]:
                aliases: list[Any] = [x for x, them in packer.originals.items() if x != slot and other in them]
                if packer.boundary.is_outside(other):
                    aliases.append(other)
                for alias in aliases:
                    found[slot, alias] = found.get((slot, alias), frozenset([join])) | joins
    return found


def record_aliasing(unpacker: Unpacker, aliasing: Aliasing, owners: dict[Slot, Mutable]) -> None:
    """`owners` are the older lists whose contents were packed, by slot."""
    made = owners | unpacker.copies
    for (slot, alias), joins in aliasing.items():
        other = alias if isinstance(alias, Mutable) else made.get(alias)
        if slot in made and other is not None:
            made[slot].add_alias(other, joins)
